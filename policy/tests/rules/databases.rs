//! Database clients and migration tools in shell text, on a machine with a few scripts.

use warden_policy::{Facts, FileKind, Verdict, sql};
use warden_protocol::Check;
use warden_protocol::Decision::{self, Allow, Ask};

use crate::common::{PROJECT, layers};

const FILES: [(&str, &str); 10] = [
    ("/home/dev/project/.env", "update: hush"),
    ("/home/dev/project/wipe.redis", "\u{feff}FlushAll\r\n"),
    ("/home/dev/project/wipe.js", "db.orders.drop()"),
    ("/home/dev/project/report.sql", "select count(*) from t;"),
    (
        "/home/dev/project/reset.sql",
        "begin;\nDROP TABLE t;\ncommit;",
    ),
    ("/home/dev/project/db/all.sql", "\\ir parts/../one.sql"),
    ("/home/dev/project/db/one.sql", "\\i reset.sql"),
    ("/home/dev/project/loop.sql", "\\i loop.sql\n\\i loop.sql"),
    ("/home/dev/project/seed.sql", "insert into t values (1);"),
    ("/home/dev/private.sql", "drop table hush;"),
];

enum Place {
    NoRun,
    Run,
    RunWithDatabase,
}

impl Facts for Place {
    fn kind(&self, path: &[u8]) -> Option<FileKind> {
        (path.ends_with(b"/app.db") || self.read(path).is_some()).then_some(FileKind::Other)
    }

    fn is_readable(&self, path: &[u8]) -> bool {
        self.kind(path).is_some()
    }

    fn read_up_to(&self, path: &[u8], _: u64) -> Option<Vec<u8>> {
        let (_, content) = FILES.iter().find(|(name, _)| name.as_bytes() == path)?;
        Some(content.as_bytes().into())
    }

    fn is_in_run(&self) -> bool {
        !matches!(self, Self::NoRun)
    }

    fn watches_databases(&self) -> bool {
        self.is_in_run()
    }

    fn has_own_database(&self) -> bool {
        matches!(self, Self::RunWithDatabase)
    }

    fn sql_reader(&self) -> Option<sql::Reader> {
        Some(warden_sql::read)
    }
}

fn verdict(place: &Place, text: &str) -> Verdict {
    let check = Check::Shell {
        text: text.into(),
        folder: PROJECT.into(),
    };
    Verdict::sum(layers(&[]).verdicts(&check, place))
}

#[track_caller]
fn expect(place: &Place, decision: Decision, texts: &[&str]) {
    let mut wrong = texts.to_vec();
    wrong.retain(|text| verdict(place, text).decision != decision);
    assert!(wrong.is_empty(), "not {decision:?}: {wrong:#?}");
}

#[test]
fn sql_is_judged_wherever_a_client_takes_it_from() {
    let ways = [
        "psql -f FILE",
        "psql -h localhost -1qf FILE shop",
        "psql --file=./FILE",
        "psql shop < FILE",
        "cat report.sql FILE | psql",
        "cat report.sql | cat FILE - | psql -f -",
        "psql -f <(cat FILE)",
        "psql -c '\\i FILE'",
        "psql <<END\nselect 1;\n\\i FILE\nEND",
        "cat FILE > /tmp/copy.sql; psql -f /tmp/copy.sql",
        "PSQLRC=FILE psql -c 'select 1'",
        "cd db && sh -c 'psql -f ../FILE'",
        "mysql -uroot -psecret shop < FILE",
        "mariadb -p -e 'source FILE'",
        "mysql --init-command='source FILE' -e 'select 1'",
        "sqlite3 app.db < FILE",
        "sqlite3 -header app.db '.read FILE'",
        "sqlite3 -init FILE app.db .quit",
        "sqlite3 --cmd '.read FILE' app.db",
        "sqlcmd -S db -i FILE",
        "cockroach sql --insecure < FILE",
    ];
    for (file, decision) in [("reset.sql", Ask), ("report.sql", Allow)] {
        let texts = ways.map(|way| way.replace("FILE", file));
        expect(
            &Place::NoRun,
            decision,
            &texts.each_ref().map(String::as_str),
        );
    }
}

#[test]
fn what_cannot_be_seen_asks_unless_the_client_does_not_read_it() {
    expect(
        &Place::NoRun,
        Ask,
        &[
            "gunzip -c dump.gz | psql",
            "psql -f missing.sql",
            "psql -f loop.sql",
            "psql -c \"$(./generate)\"",
            "sed -i s/select/delete/ report.sql; psql -f report.sql",
            "echo 'drop table t;' > a.sql; echo 'select 1' >> a.sql; psql -f a.sql",
            "echo 'select 1' >> reset.sql; psql -f reset.sql",
            "psql -v 'a=1; drop table t' -f report.sql",
            "./generate | sqlite3 app.db",
            "sqlite3 :memory: \"attach 'app.db' as a; drop table a.t\"",
        ],
    );
    expect(
        &Place::NoRun,
        Allow,
        &[
            "yes | psql -c 'select 1'; yes | psql -l; yes | psql --version",
            "yes | mysql -e 'select 1'; yes | sqlite3 -header -box app.db .tables",
            "for t in $(./tables); do psql -c \"select count(*) from $t\"; done",
            "./generate | sqlite3; ./generate | sqlite3 :memory:; ./generate | sqlite3 -readonly app.db",
            "sqlite3 app.db < seed.sql",
        ],
    );
}

#[test]
fn the_scripts_of_clients_without_sql_are_searched() {
    expect(
        &Place::NoRun,
        Ask,
        &[
            "redis-cli -n 2 < wipe.redis",
            "./generate | redis-cli --pipe",
            "mongosh --quiet shop wipe.js",
            "mongo -f wipe.js",
            "cat wipe.js | mongosh shop",
        ],
    );
    expect(
        &Place::NoRun,
        Allow,
        &[
            "yes | redis-cli --raw ping; yes | redis-cli --scan",
            "echo 'get a' | redis-cli",
            "yes | mongosh --eval 'db.orders.find()'",
        ],
    );
}

#[test]
fn a_verdict_names_the_statement_and_offers_no_rule_for_a_file() {
    let included = verdict(&Place::NoRun, "psql -f seed.sql -f db/all.sql");
    let wanted = ": DROP TABLE t (reset.sql, line 2), insert into t values (seed.sql, line 1)";
    assert!(included.reason.ends_with(wanted), "{}", included.reason);
    assert_eq!(included.allow_rule, None);
    assert!(
        verdict(&Place::NoRun, "psql -c 'drop table t'")
            .allow_rule
            .is_some()
    );

    for text in ["psql -f ~/private.sql", "psql -f .env"] {
        let private = verdict(&Place::NoRun, text);
        assert_eq!(private.decision, Ask);
        assert!(!private.reason.contains("hush"), "{}", private.reason);
    }
}

#[test]
fn in_a_run_a_check_leaves_to_the_gate_what_only_the_gate_can_know() {
    let known = [
        "psql -f reset.sql",
        "echo 'drop table t' | psql",
        "rails db:rollback",
    ];
    expect(&Place::Run, Ask, &known);
    expect(&Place::RunWithDatabase, Allow, &known);
    expect(
        &Place::Run,
        Allow,
        &[
            "pg_ctl start -D data && psql -f reset.sql",
            "./generate | sqlite3 app.db",
            "sqlite3 new.db < reset.sql",
        ],
    );
    expect(
        &Place::RunWithDatabase,
        Ask,
        &["sqlite3 app.db < reset.sql", "supabase db reset"],
    );
}

#[test]
fn migration_tools_ask_where_they_drop_or_roll_back() {
    expect(
        &Place::NoRun,
        Ask,
        &[
            "bin/rails db:rollback STEP=2",
            "bundle exec rake db:migrate:down:primary VERSION=1",
            "rails db:migrate VERSION=0",
            "python manage.py migrate shop zero",
            "python -m django migrate shop 0003_prices",
            "uv run alembic -c a.ini downgrade -1",
            "flask --app shop db downgrade",
            "npx knex migrate:rollback --all",
            "pnpm knex migrate:down",
            "npx sequelize-cli db:migrate:undo:all",
            "npx typeorm -d source.ts migration:revert",
            "php artisan migrate:rollback",
            "php bin/console doctrine:database:drop --force",
            "goose -dir db postgres \"$URL\" down",
            "migrate -path db -database postgres://localhost/a down 1",
            "dbmate rollback",
            "cargo sqlx migrate revert",
            "diesel migration redo",
            "./mvnw flyway:clean",
            "./gradlew :db:flywayClean",
            "liquibase rollback-count 1",
            "mix ecto.rollback",
            "dotnet ef database update 0",
        ],
    );
    expect(
        &Place::NoRun,
        Allow,
        &[
            "rails db:migrate; rails db:migrate:status",
            "python manage.py migrate; python manage.py migrate shop zero --plan",
            "alembic upgrade head; alembic downgrade head:base --sql",
            "npx knex migrate:latest; goose up; dbmate status; diesel migration run",
            "./mvnw clean test; ./gradlew clean; cargo test; mix ecto.migrate",
        ],
    );
}
