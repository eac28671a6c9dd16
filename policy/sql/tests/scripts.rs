//! Scripts as each client would read them. None is ever run.

use std::time::{Duration, Instant};

use warden_policy::sql::Dialect::{Generic, Mysql, Postgresql, Sqlite};
use warden_policy::sql::{Action, Base, Dialect, Harm, MAX_SQL};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Worst {
    Nothing,
    Changes,
    Unreadable,
    Drops,
}

fn actions(dialect: Dialect, script: &str) -> Vec<Action> {
    let steps = warden_sql::read(dialect, script.as_bytes());
    steps.into_iter().map(|step| step.action).collect()
}

fn worst(dialect: Dialect, script: &str) -> Worst {
    let rank = |action| match action {
        Action::Harms(Harm::Drops, _) => Worst::Drops,
        Action::Harms(Harm::Changes, _) => Worst::Changes,
        Action::Unreadable => Worst::Unreadable,
        Action::Includes(..) | Action::OpensAnother => Worst::Nothing,
    };
    let ranks = actions(dialect, script).into_iter().map(rank);
    ranks.max().unwrap_or(Worst::Nothing)
}

/// Each script must give the same with CRLF and a byte-order mark, and plain SQL also in capitals.
#[track_caller]
fn expect(dialect: Dialect, wanted: Worst, scripts: &[&str]) {
    let mut wrong = Vec::new();
    for script in scripts {
        let mut forms = vec![
            script.to_string(),
            format!("\u{feff}{}", script.replace('\n', "\r\n")),
        ];
        if !script.contains(['\\', '.']) {
            forms.push(script.to_uppercase());
        }
        for form in forms {
            if worst(dialect, &form) != wanted {
                wrong.push((actions(dialect, &form), form));
            }
        }
    }
    assert!(wrong.is_empty(), "not {wanted:?}: {wrong:#?}");
}

#[test]
fn reading_and_adding_pass_whatever_their_strings_and_comments_say() {
    expect(
        Postgresql,
        Worst::Nothing,
        &[
            "",
            "select 'a; drop table t'; -- ; drop table t\n/* /* */ ; drop table t */ select 1",
            "select $x$; drop table t; $$ $x$, e'\\'; drop table t', \"a;drop\" from t",
            "with recent as (select * from t) select update_time::date from recent for update",
            "begin; set local search_path = a; show all; table t; values (1); commit",
            "explain delete from t; explain analyze select 1; vacuum (analyze) t; analyze",
            "create table a (id int references b on delete cascade); create unique index on a (id)",
            "copy t to stdout; copy (select 1) to stdout with csv",
            "\\copy (select * from t) to out.csv csv header\n\\copy t to 'out.csv'",
            "\\dt+ public.*\n\\x\n\\set on 1\nselect * from :name where a = :'b' \\gx\n\\l",
            "select a[1:n] from t; select from where typo",
            "set standard_conforming_strings = on",
        ],
    );
    expect(
        Mysql,
        Worst::Nothing,
        &[
            "use shop\nshow create table t\\G select \"a\\\"; drop table t\" # ; drop table t",
            "/*M!999999\\- enable the sandbox mode */\n/*!40101 set names utf8 */; describe `a;drop`",
            "show full processlist; show grants; show index from t; set @a = 1; status",
        ],
    );
    expect(
        Sqlite,
        Worst::Nothing,
        &[
            ".mode csv\n.schema drop\npragma journal_mode=wal; pragma table_info(t); select [a;drop table t] from t",
            "create virtual table f using fts5(a); explain query plan select 1",
        ],
    );
}

#[test]
fn a_drop_is_found_behind_whatever_precedes_it() {
    let anywhere = [
        "drop table t",
        "/* tidy */drop/**/table t",
        "select 1;drop\ntable if exists t",
        "select 'it''s'; drop database d",
        "-- it's\ndelete from t",
        "alter table t drop column a",
        "drop table t with syntax that no parser has",
    ];
    for dialect in [Postgresql, Mysql, Sqlite, Generic] {
        expect(dialect, Worst::Drops, &anywhere);
    }
    expect(
        Postgresql,
        Worst::Drops,
        &[
            "select '\\'; drop table t; --'",
            "select a$b$; truncate t; select $b$",
            "with gone as (delete from t returning *) select count(*) from gone",
            "explain (analyze, buffers) delete from t",
            "prepare p as delete from t",
            "create table b as with gone as (delete from t returning *) select * from gone",
            "copy (delete from t returning *) to stdout",
            "\\copy (delete from t returning *) to gone.csv",
            "select 1 \\g\ndrop table t",
            "\\echo it \\\\ drop table t",
            "drop \\echo hi\ntable t",
            "select 1 \\; drop owned by a",
            "copy t from stdin;\nit's\n\\.\ndrop schema s cascade;",
            "-- old line end\rdrop table t",
        ],
    );
    expect(
        Mysql,
        Worst::Drops,
        &[
            "/*!50001 drop table t */;",
            "select 1--1; drop table t",
            "select 1\\g drop table t",
            "use shop; drop table t",
            "delimiter $$\nselect 1$$ drop table t$$",
            "create or replace table t (a int)",
        ],
    );
    expect(
        Sqlite,
        Worst::Drops,
        &[
            "# it's\ndrop table t",
            "select 1\ngo\ndrop table t",
            "with a as (select 1 where 1) delete from t",
            ".rest old.db",
        ],
    );
}

#[test]
fn changes_are_told_from_drops() {
    expect(
        Postgresql,
        Worst::Changes,
        &[
            "insert into t values ('drop table t')",
            "update only t as a set b = 1",
            "delete from t where id = 1",
            "merge into t using s on t.id = s.id when matched then delete",
            "alter table t add a int; alter table t drop constraint c; drop index i",
            "grant all on t to a; create role b",
            "create function f() returns void as $$ delete from t; $$ language sql",
            "create or replace view v as select 1",
            "do $$ begin execute 'drop table t'; end $$; call tidy()",
            "select pg_catalog.pg_terminate_backend(pid) from pg_stat_activity",
            "\\copy t from 'rows to load.csv'",
        ],
    );
    expect(
        Mysql,
        Worst::Changes,
        &[
            "replace into t values (1)",
            "rename table a to b",
            "set global read_only = 1",
            "set @@global.read_only = 1",
            "load data infile 'a' into table t",
            "execute p",
            "reset master",
        ],
    );
}

#[test]
fn what_cannot_be_followed_is_unreadable() {
    expect(
        Postgresql,
        Worst::Unreadable,
        &[
            "select 'drop table ' || name from names \\gexec",
            "select 'open",
            "select 1 /* open",
            ":statement;",
            "\\set a '1; drop table t'\nselect :a",
            "\\i :file",
            "\\! dropdb shop",
            "set standard_conforming_strings = off",
            "copy t to program 'sh'",
            "d\0r\0o\0p\0",
            "not sql at all",
        ],
    );
    expect(
        Mysql,
        Worst::Unreadable,
        &["system ls", "\\! ls", "delimiter"],
    );
    expect(
        Sqlite,
        Worst::Unreadable,
        &[".read '|gen'", ".shell ls", "pragma writable_schema=on"],
    );
    expect(
        Generic,
        Worst::Unreadable,
        &[
            "select 1 drop table t",
            "create table a (b int) delete from t",
            "select '\\'; drop table t; --'",
        ],
    );
}

#[test]
fn included_files_are_named() {
    for (dialect, script, base) in [
        (Postgresql, "\\x \\i a.sql\r\n", Base::Client),
        (Postgresql, "\\include_relative 'a.sql'", Base::Script),
        (Mysql, "SOURCE a.sql;", Base::Client),
        (Mysql, "\\. a.sql", Base::Client),
        (Sqlite, ".rea \"a.sql\"", Base::Client),
    ] {
        assert_eq!(
            actions(dialect, script),
            [Action::Includes("a.sql".into(), base)],
            "{script}"
        );
    }
}

#[test]
fn a_step_has_its_line_and_quotes_no_string() {
    let script = b"select '\n';\n\n/*\n*/ ALTER USER ann PASSWORD 'hush'";
    let steps = warden_sql::read(Postgresql, script);
    assert_eq!(steps.len(), 1);
    assert_eq!(steps[0].line, 5);
    assert_eq!(
        steps[0].action,
        Action::Harms(Harm::Changes, "ALTER USER ann PASSWORD".into())
    );
}

#[test]
fn deep_long_and_repetitive_scripts_end_soon_and_hide_no_drop() {
    let pieces = [
        "(",
        "1+",
        "not ",
        "cast(",
        "case when ",
        "array[",
        "(select ",
        "1 union select ",
        "a.",
        "f(a,",
        "1 in (",
        "* from (",
        "interval ",
        "a join (",
        "$a",
        "\\x",
        "\n/",
    ];
    for dialect in [Postgresql, Mysql, Sqlite] {
        for piece in pieces {
            for count in [20, 45, 4000, 30_000] {
                let script = format!("select {}1\n; drop table t", piece.repeat(count));
                let began = Instant::now();
                assert!(worst(dialect, &script) >= Worst::Unreadable, "{piece}");
                assert!(
                    began.elapsed() < Duration::from_secs(10),
                    "{count} of {piece}"
                );
            }
        }
    }
    assert_eq!(
        worst(Postgresql, &" ".repeat(MAX_SQL + 1)),
        Worst::Unreadable
    );
}

#[test]
fn a_script_that_is_cut_anywhere_is_read_without_a_panic() {
    let script = "é\\set a 'b\\'' \\\\ /*!1 */ /*M! $a$ $ e'\\ \"\" [é] `` :'a' :\n.read \"\ndelimiter é\ncopy t from stdin;\n\\.\\copy é to é\n--";
    for dialect in [Postgresql, Mysql, Sqlite, Generic] {
        for start in 0..script.len() {
            for end in start..=script.len() {
                // A panic would give one step, on the first line.
                let cut = [b"\ndrop table t;\n", &script.as_bytes()[start..end]].concat();
                assert_eq!(warden_sql::read(dialect, &cut)[0].line, 2, "{start}..{end}");
            }
        }
    }
}
