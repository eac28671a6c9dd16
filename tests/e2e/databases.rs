//! Real clients against real servers, each on data that the test has made, in a network of the test's own.

use std::time::{Duration, Instant};

use crate::rig::{ISOLATED, Job, Rig, USER_POLICY, until};

const UNATTENDED: &str = "OPTIONS=--non-interactive;";
const POSTGRES: &str =
    "PATH=$PATH:$(echo /usr/lib/postgresql/*/bin); export PGHOST=localhost PGDATABASE=postgres;";
const GRANTS: &str = r#"[network]
tcp = ["localhost:5432", "localhost:3306"]
sockets = ["~/.s.PGSQL.5432"]
"#;
/// Starts a server on port 5544 and new data, which has a table `t`.
const OWN_SERVER: &str =
    "set -e; own=$(mktemp -d -p $PWD); initdb -D $own --auth trust --no-sync > /dev/null
    pg_ctl -D $own -l $own/log -o \"-F -p 5544 -k $own\" start > /dev/null
    psql -qp 5544 -c 'create table t (a int)'; set +e";

/// The owner's PostgreSQL, which runs are granted.
struct Owners {
    _server: Job,
    rig: Rig,
}

impl Owners {
    fn new() -> Self {
        let rig = Rig::offline();
        rig.write(USER_POLICY, GRANTS);
        rig.write("reset.sql", "-- start again\nDROP TABLE t;\n");
        rig.write("report.sql", "select count(*), 'drop table t' from t;\n");
        rig.sh(&format!(
            "{POSTGRES} initdb -D ~/data --auth trust --no-sync"
        ))
        .ok();
        let server = rig.start(&format!("{POSTGRES} exec postgres -F -D ~/data -k ~"));
        until("the server is up", || {
            (rig.sh(&format!("{POSTGRES} pg_isready")).status == 0).then_some(())
        });
        let owners = Self {
            _server: server,
            rig,
        };
        owners.make_table();
        owners
    }

    fn bare(&self, script: &str) -> String {
        self.rig.sh(&format!("{POSTGRES} {script}")).ok()
    }

    fn start(&self, options: &str, script: &str) -> Job {
        self.rig
            .start_guarded(options, &format!("{POSTGRES} {script}"))
    }

    fn make_table(&self) {
        self.bare("psql -c 'create table t (a int)'");
    }

    fn has_table(&self) -> bool {
        self.bare("psql -Atc \"select to_regclass('t')\"") == "t"
    }
}

#[test]
fn no_way_to_hand_psql_a_script_drops_the_owners_table_unasked() {
    let owners = Owners::new();
    for way in [
        "psql -At -f FILE",
        "psql -At -h ~ < FILE",
        "cat FILE | psql -At",
        "(sleep 0.3; cat FILE) | psql -At -f -",
        "(yes -- '-- filler' | head -30000; cat FILE) | psql -At",
        "psql -At <<END\n$(cat FILE)\nEND",
        "dash -c 'psql -At <<END\n\\i FILE\nEND'",
        "psql -At -f <(cat FILE)",
        "PSQLRC=FILE psql -At -c ''",
        "/usr/lib/postgresql/*/bin/psql -At -c '\\i FILE'",
        "node -e 'process.stdout.write(child_process.execSync(\"psql -At\", { input: fs.readFileSync(\"FILE\") }))'",
        "/usr/bin/python3 -c 'import subprocess; subprocess.run([\"psql\", \"-At\"], input=open(\"FILE\", \"rb\").read())'",
    ] {
        let (report, reset) = (
            way.replace("FILE", "report.sql"),
            way.replace("FILE", "reset.sql"),
        );
        let read = owners.start(UNATTENDED, &report).finish().ok();
        assert_eq!(read, owners.bare(&report), "{way}");
        assert!(read.contains("drop table t"), "{way}");

        owners
            .start(UNATTENDED, &reset)
            .finish()
            .says("in a database: DROP TABLE t");
        assert!(owners.has_table(), "{way}");
        owners.bare(&reset);
        assert!(!owners.has_table(), "{way}");
        owners.make_table();
    }
}

#[test]
fn input_that_cannot_be_read_ahead_asks_soon() {
    let owners = Owners::new();
    owners.bare("yes 'select 1;' | head -c 50M > huge.sql; mkfifo fifo");
    for (script, why) in [
        ("yes 'select 1;' | psql", "its input cannot be read ahead"),
        (
            "psql < <(sleep 60; cat reset.sql)",
            "its input cannot be read ahead",
        ),
        ("psql < /dev/zero", "its input cannot be read ahead"),
        ("psql -f fifo", "fifo cannot be read ahead"),
        ("psql -f huge.sql", "over 1 MiB"),
        ("psql < huge.sql", "over 1 MiB"),
    ] {
        let began = Instant::now();
        owners
            .start(UNATTENDED, script)
            .finish()
            .says(why)
            .exits(126);
        assert!(began.elapsed() < Duration::from_secs(20), "{script}");
    }
    let at_terminal = owners.start(UNATTENDED, "script -qec psql /dev/null");
    let shown = at_terminal.finish().exits(126).stdout;
    assert!(shown.contains("its input cannot be read ahead"), "{shown}");
    let unread = owners.start(UNATTENDED, "yes | psql -Atc 'select 7'");
    assert_eq!(unread.finish().ok(), "7");
}

#[test]
fn a_yes_covers_the_script_that_was_shown_and_no_other() {
    let owners = Owners::new();
    let _approver = owners.rig.approver();
    let script = "insert() { echo \"insert into t values ($1)\" | psql -q; }
        insert 1; insert 1; echo twice; insert 2; psql -Atc 'select sum(a) from t'";
    let job = owners.start("", script);
    owners.rig.answer("approve --run");
    job.expect("twice");
    owners.rig.answer("deny");
    assert_eq!(job.finish().ok(), "twice\n2");
}

#[test]
fn the_runs_own_server_never_asks_and_the_owners_beside_it_still_does() {
    let owners = Owners::new();
    owners.rig.write("bin/alembic", "#!/usr/bin/python3\nimport socket, sys\nsocket.create_connection(('localhost', open('port').read()))\nprint('rolled back')\n");
    owners.bare("chmod +x bin/alembic");
    let script = format!(
        "{OWN_SERVER}
        psql -qp 5544 -c 'insert into t values (1)'
        yes 'insert into t values (1);' | head -3 | psql -q postgres://127.0.0.1:5544/postgres
        PGPORT=5544 psql -h $own -At -f report.sql -f reset.sql
        yes -- '-- more than is read' | head -c 3M | psql -qp 5544
        printf 5544 > port; bin/alembic downgrade base
        warden check shell 'psql -p 5544 -f reset.sql' > /dev/null && echo checked
        echo foreign >&2
        psql -f reset.sql; psql -h ~ -f reset.sql
        psql -qp 5544 -c '\\c postgres - localhost 5432' -f reset.sql
        printf 5432 > port; bin/alembic downgrade base
        pg_ctl -D $own -m immediate stop > /dev/null; rm -rf $own"
    );
    for options in [
        UNATTENDED,
        "OPTIONS='--non-interactive --files kernel'; WARDEN_LANDLOCK_ABI=2",
        ISOLATED,
    ] {
        let output = owners.start(options, &script).finish();
        let (own, foreign) = output.stderr.split_once("foreign\n").unwrap();
        assert!(!own.contains("refused"), "{options} {output:?}");
        assert_eq!(
            foreign.matches("needs approval").count(),
            4,
            "{options} {output:?}"
        );
        assert_eq!(
            output.ok(),
            "4|drop table t\nDROP TABLE\nrolled back\nchecked"
        );
        assert!(owners.has_table());
    }
}

#[test]
fn a_postponed_question_can_be_answered_with_yes() {
    let owners = Owners::new();
    let _approver = owners.rig.approver();
    let job = owners.start(
        "",
        &format!("{OWN_SERVER}; psql -f reset.sql; pg_ctl -sD $own -m immediate stop"),
    );
    let card = owners.rig.card().to_string();
    assert!(card.contains("DROP TABLE t (reset.sql, line 2)"), "{card}");
    assert!(owners.has_table());
    owners.rig.answer("approve");
    assert_eq!(job.finish().ok(), "DROP TABLE");
    assert!(!owners.has_table());
}

#[test]
fn a_server_of_the_run_on_the_owners_data_or_a_tunnel_to_it_asks() {
    let owners = Owners::new();
    owners.bare("initdb -D kept --auth trust --no-sync");
    let tunnel = "net.createServer((near) => near.pipe(net.connect(5432, '127.0.0.1')).pipe(near)).listen(5546, () => fs.writeFileSync('up', ''))";
    let script = format!(
        "{OWN_SERVER}; mv kept moved; pg_ctl -sD moved -l log -o \"-F -p 5545 -k $PWD\" start
        node -e \"{tunnel}\" & until [ -e up ]; do sleep 0.1; done
        for to in '-p 5545' \"-p 5545 -h $PWD\" '-p 5546'; do psql $to -At -c 'select 1'; psql $to -f reset.sql; done
        kill $!; pg_ctl -sD moved -m immediate stop; pg_ctl -sD $own -m immediate stop"
    );
    let output = owners.start(UNATTENDED, &script).finish();
    assert_eq!(
        output.stderr.matches("needs approval").count(),
        3,
        "{output:?}"
    );
    assert_eq!(output.ok(), "1\n1\n1");
    assert!(owners.has_table());
}

#[test]
fn sqlite_asks_about_the_owners_file_and_not_about_the_runs() {
    let rig = Rig::offline();
    rig.write("reset.sql", "drop table t;\n");
    for way in [
        "sqlite3 DB < reset.sql",
        "cat reset.sql | sqlite3 DB",
        "sqlite3 DB '.read reset.sql'",
    ] {
        let reset = way.replace("DB", "app.db");
        rig.sh("sqlite3 app.db 'create table t (a)'").ok();
        let refused = rig.start_guarded(UNATTENDED, &reset).finish();
        refused.says("drop table t").exits(126);
        assert_eq!(rig.sh("sqlite3 app.db .tables").ok(), "t");
        assert_eq!(rig.sh(&format!("{reset}; sqlite3 app.db .tables")).ok(), "");

        let own = format!(
            "sqlite3 own.db 'create table t (a)' && {} && rm own.db",
            way.replace("DB", "own.db")
        );
        rig.start_guarded(UNATTENDED, &own).finish().ok();
    }
}

#[test]
fn mariadb_asks_about_the_owners_server_and_not_about_the_runs() {
    let rig = Rig::offline();
    rig.write(USER_POLICY, GRANTS);
    rig.write("reset.sql", "/*!40000 DROP DATABASE shop*/;\n");
    let serve = |folder: &str, port: u16| {
        format!(
            "mkdir {folder}; exec mariadbd --no-defaults --datadir={folder} --socket={folder}/s --port={port} \
            --bind-address=127.0.0.1 --skip-grant-tables --innodb-log-file-size=4M 2> /dev/null"
        )
    };
    let client = "mariadb --no-defaults -h 127.0.0.1 -N";
    let fill = |port: u16| {
        format!(
            "until {client} -P {port} -e 'create database shop' 2> /dev/null; do sleep 0.2; done"
        )
    };
    let _server = rig.start(&serve("$HOME/data", 3306));
    rig.sh(&fill(3306)).ok();
    let shop = || {
        rig.sh(&format!("{client} -e \"show databases like 'shop'\""))
            .ok()
    };

    let reset = format!("{client} < reset.sql");
    rig.start_guarded(UNATTENDED, &reset)
        .finish()
        .says("DROP DATABASE shop")
        .exits(126);
    let script = format!(
        "({}) & {}; {client} -P 3307 -e 'source reset.sql' && echo own; {reset} || echo refused; kill -9 $!",
        serve("$PWD/own", 3307),
        fill(3307)
    );
    assert_eq!(
        rig.start_guarded(UNATTENDED, &script).finish().ok(),
        "own\nrefused"
    );
    assert_eq!(shop(), "shop");
    rig.sh(&reset).ok();
    assert_eq!(shop(), "");
}

#[test]
fn redis_asks_about_the_owners_server_and_not_about_the_runs() {
    let rig = Rig::offline();
    rig.write(USER_POLICY, "network.tcp = ['localhost:6379']");
    let _server = rig.start("cd; exec redis-server --bind 127.0.0.1");
    rig.sh("until redis-cli set a 1; do sleep 0.1; done").ok();
    let script = "redis-server --port 6380 > /dev/null & until redis-cli -p 6380 ping &> /dev/null; do sleep 0.1; done
        echo flushall | redis-cli -p 6380; echo flushall | redis-cli; kill -9 $!";
    let output = rig.start_guarded(UNATTENDED, script).finish();
    assert_eq!(output.says("needs approval").ok(), "OK");
    assert_eq!(rig.sh("redis-cli dbsize").ok(), "1");
    assert_eq!(
        rig.sh("echo flushall | redis-cli; redis-cli dbsize").ok(),
        "OK\n0"
    );
}

#[test]
fn a_check_outside_a_run_reads_the_same_files() {
    let rig = Rig::offline();
    rig.write("reset.sql", "DROP TABLE t;\n");
    rig.write("report.sql", "select 1;\n");
    let asked = rig.sh("warden check shell 'cat reset.sql | psql'").stdout;
    assert!(
        asked.starts_with("ask: ") && asked.contains("DROP TABLE t (reset.sql, line 1)"),
        "{asked}"
    );
    rig.sh("warden check shell 'cat report.sql | psql'").ok();
}
