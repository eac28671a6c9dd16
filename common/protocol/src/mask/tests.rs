//! Each line of `cases.txt` is a text, with `«` and `»` around what must be hidden of it.

use super::shell::is_syntax;
use super::{is_secret_variable, masked};
use crate::text;

const CASES: &str = include_str!("cases.txt");

struct Case {
    text: String,
    expected: String,
}

fn cases() -> impl Iterator<Item = Case> {
    CASES
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("# "))
        .map(|line| {
            let pieces = line.split(['«', '»']).enumerate();
            let expected = pieces
                .map(|(index, piece)| if index % 2 == 0 { piece } else { "***" })
                .collect();
            Case {
                text: line.replace(['«', '»'], ""),
                expected,
            }
        })
}

fn assert_all(wrap: fn(&str) -> String) {
    let mut wrong = Vec::new();
    for case in cases() {
        let shown = masked(&wrap(&case.text));
        if shown != wrap(&case.expected) || masked(&shown) != shown {
            wrong.push(format!("{}\n  gave {shown}", case.text));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn secrets_are_hidden_and_everything_else_stays_readable() {
    assert_all(str::to_owned);
}

#[test]
fn the_same_holds_inside_a_script_that_is_an_argument() {
    assert_all(|script| text::command_line(&["sh", "-c", &format!("cd /srv\n{script}\nmake all")]));
}

#[test]
fn no_text_panics_or_loses_a_character_that_a_shell_acts_on() {
    let pieces: Vec<&str> = CASES
        .split_inclusive([' ', '=', ':', '\'', '"', '/', '\\', '$'])
        .collect();
    let mut state = 18_u64;
    let mut below = |bound: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    let syntax = |text: &str| String::from_iter(text.matches(is_syntax));
    for _ in 0..5000 {
        let mut text = String::new();
        for _ in 0..4 {
            text.extend(pieces[below(pieces.len())..].iter().take(below(6)).copied());
        }
        assert_eq!(syntax(&masked(&text)), syntax(&text), "{text}");
    }
}

#[test]
fn variables_are_secrets_by_name_or_by_value() {
    let named = "SSHPASS DBPASS DB_PASS DB_PASS_PROD PASS PGPASSWORD MYSQL_PWD DBPWD SMTP_PW RUBY_PASS BW_SESSION \
        OP_SESSION_my SLACK_WEBHOOK_URL DISCORD_WEBHOOK GITHUB_TOKEN GH_PAT STRIPE_KEY API_KEY_2 REDISCLI_AUTH \
        SECRET_KEY_BASE npm_config__authToken BORG_PASSPHRASE WIFI_PSK ERLANG_COOKIE WALLET_MNEMONIC VAULT_SECRET_ID \
        AUTH_HEADER AUTHORIZATION";
    for name in named.split_whitespace() {
        assert!(is_secret_variable(name, "hunter2"), "{name}");
    }
    for (name, value) in [
        ("DATABASE_URL", "postgres://ann:hunter2@db.example.com/shop"),
        ("DATABASE_URL", "postgres://ann:a&b(c@db.example.com/shop"),
        ("FTP_PASSWORD", "/abc"),
        ("DB", "Server=db;Uid=ann;Pwd=hunter2;"),
        ("NOTIFY", "https://hooks.slack.com/services/T01/B02/abcdef"),
        ("DEPLOY_HOOK_URL", "https://ci.example.com/deploy/abc"),
        (
            "SENTRY_DSN",
            "https://0123456789abcdef0123456789abcdef@o1.example.com/2",
        ),
        ("AOC_SESSION", "53616c7465645f5f0123456789abcdef"),
        (
            "DEPLOY",
            "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----",
        ),
        ("ACCOUNT", r#"{"user": "ann", "client_secret": "hunter2"}"#),
        ("OTEL_EXPORTER_OTLP_HEADERS", "api-key=hunter2"),
        ("JAVA_OPTS", "-Xmx1g -Ddb.password=hunter2"),
        ("MINE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
    ] {
        assert!(is_secret_variable(name, value), "{name}={value}");
    }
}

#[test]
fn look_alikes_are_no_secrets() {
    let variables = "XDG_SESSION_ID=c2 XDG_SESSION_TYPE=wayland DESKTOP_SESSION=ubuntu GDMSESSION=ubuntu \
        SESSION_MANAGER=local/box:@/tmp/.ICE-unix/2,unix/box:/tmp/.ICE-unix/2 RAILS_SESSION=cookie_store \
        DBUS_SESSION_BUS_ADDRESS=unix:path=/run/user/1000/bus,guid=0123456789abcdef0123456789abcdef \
        WT_SESSION=5720ee6d-6474-47b0-88db-fa7e10e60d37 STARSHIP_SESSION_KEY=1234567890123456 \
        ATUIN_SESSION=0190f3a1b2c37d4e8f90a1b2c3d4e5f6 COMPASS_DIR=styles COMPASS=north BYPASS_CACHE=yes \
        CACHE_BYPASS=all PASSENGER_APP_ENV=test PASS_THROUGH=all FIRST_PASS=quick SSH_ASKPASS=ksshaskpass \
        PWD=/data2 OLDPWD=/data2 PASSWORD_STORE_DIR=store PGPASSFILE=pgpass TOKENIZERS_PARALLELISM=no \
        MAX_TOKEN_COUNT=4096 WEBHOOK_PORT=8080 SORT_KEY=name KEYMAP=us MONKEY=see GIT_AUTHOR_NAME=Ann SSH_AUTH_SOCK=/tmp/a/b \
        GIT_COMMIT=0123456789abcdef0123456789abcdef01234567 BUILD_ID=wJalrXUtnFEMIxK7MDENGxbPxRfiCYEXAMPLE \
        DATABASE_URL=postgres://ann@localhost:5432/shop LS_COLORS=rs=0:di=01;34:*.key=00;90:*.pass=01;31";
    for variable in variables.split_whitespace() {
        let (name, value) = variable.split_once('=').unwrap();
        assert!(!is_secret_variable(name, value), "{variable}");
    }
}
