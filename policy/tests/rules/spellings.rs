//! Patterns as people type them match as meant, or stop everything with the cause.

use warden_policy::{Access, NoFacts, Policy};
use warden_protocol::Decision::{Allow, Ask, Deny};
use warden_protocol::Layer::User;
use warden_protocol::{Check, Context, Decision};

use crate::common::{expect, layers, source};

fn list(key: &str, entries: &[&str]) -> Policy {
    let entries: Vec<_> = entries
        .iter()
        .map(|entry| toml::Value::from(*entry).to_string())
        .collect();
    let policy = layers(&[(User, &format!("{key} = [{}]", entries.join(", ")))]);
    policy.ensure_no_flaw().unwrap();
    policy
}

fn reading(policy: &Policy, path: &str) -> Decision {
    policy
        .file(format!("/home/dev/{path}").as_bytes(), Access::Read)
        .decision
}

#[test]
fn paths() {
    for written in [
        "~/notes/{other, private}/**",
        "~/notes/{ private , other }",
        "~/notes/{other,\tprivate}",
        "~/notes/private ",
        "~/notes/priv* ",
        "~/notes/private\u{a0}",
        "~/notes/private\u{200b}/**",
        "~/notes/private /**",
        "~/notes/{other|private}",
        "~/notes/(other|private)/**",
        "~/notes/other, ~/notes/private",
        "~/notes/other ~/notes/private",
        "~/*//private",
        "~/*/./private/.",
        "**/private/key\n",
    ] {
        let policy = list("files.deny", &[written]);
        assert_eq!(
            [
                reading(&policy, "notes/private/key"),
                reading(&policy, "notes/open")
            ],
            [Deny, Ask],
            "{written:?}"
        );
    }
    let policy = list(
        "files.read",
        &["~/{notes, My Books}/**", "!~/notes/private "],
    );
    assert_eq!(
        ["notes/a", "My Books/a", "notes/private/a"].map(|path| reading(&policy, path)),
        [Allow, Allow, Ask]
    );
    assert_eq!(
        reading(&list("files.secret", &["**/{*.a, *.b}"]), "project/x.b"),
        Ask
    );
    assert_eq!(
        list("network.deny", &["/run/{a, b}.sock "])
            .socket(b"/run/b.sock")
            .decision,
        Deny
    );
}

#[test]
fn what_is_written_keeps_its_meaning_and_no_grant_spreads_to_another_name() {
    assert_eq!(reading(&list("files.deny", &["~/odd "]), "odd "), Deny);
    let policy = list("files.read", &["~/odd ", r"~/\{a\, b\}", "~/c, ~/d"]);
    assert_eq!(
        ["odd ", "{a, b}"].map(|path| reading(&policy, path)),
        [Allow; 2]
    );
    assert_eq!(
        ["odd", "b", "{a,b}", "c", "d"].map(|path| reading(&policy, path)),
        [Ask; 5]
    );
}

#[test]
fn hosts_and_requests() {
    for (written, url) in [
        ("{a, b}.example.com", "https://b.example.com/"),
        ("{a|b}.example.com", "https://b.example.com/"),
        ("a.example.com,b.example.com", "https://b.example.com/"),
        ("*.a.example, *.b.example", "https://x.b.example/"),
        ("*.example.com.", "https://b.example.com/"),
        ("*.bücher.example", "https://x.bücher.example/"),
        ("{127.0.0.1,b.example}", "http://localhost:81/"),
        ("127.*", "http://127.0.0.1:81/"),
    ] {
        let policy = list("network.deny", &[written]);
        assert_eq!(
            [url, "https://c.example.org/"].map(|url| policy.url(url, &NoFacts).decision),
            [Deny, Ask],
            "{written}"
        );
    }
    assert_eq!(
        list("network.tcp", &["{a, b}.example:22"])
            .url("ssh://b.example:22", &NoFacts)
            .decision,
        Allow
    );
    let policy = layers(&[(
        User,
        "[[network.http]]\nhost = '{a, b}.example'\ndeny = ['* /(admin|root)/**']",
    )]);
    assert_eq!(
        ["root/x", "open"].map(|path| policy
            .url(&format!("https://b.example/{path}"), &NoFacts)
            .decision),
        [Deny, Allow]
    );
}

#[test]
fn variables_and_tools() {
    for written in [
        "{SIZE, COLOUR}",
        "SIZE,COLOUR",
        "SIZE COLOUR",
        "$COLOUR",
        "${COLOUR}",
        "COLOUR=*",
        "colour",
    ] {
        let policy = list("environment.withhold", &[written]);
        assert!(
            policy.withholds("COLOUR", "red") && !policy.withholds("SHAPE", "round"),
            "{written}"
        );
    }
    assert!(!list("environment.pass", &["{A_TOKEN, B_TOKEN}"]).withholds("B_TOKEN", "x"));
    assert!(list("environment.pass", &["*_TOKEN", "! B_TOKEN"]).withholds("B_TOKEN", "x"));
    let tool = Check::Tool {
        name: "mcp__mail__send".into(),
        of_server: true,
        remote_effect: None,
    };
    for written in [
        "mcp__mail__{read, send}",
        "WebSearch, mcp__mail",
        "MCP__Mail__Send",
        "mcp__mail__(read|send)",
    ] {
        assert_eq!(
            list("tools.deny", &[written])
                .check(&tool, &NoFacts)
                .decision,
            Deny,
            "{written}"
        );
    }
}

#[test]
fn commands() {
    for (written, command) in [
        ("make –force **", "make --force all"),
        ("make (deploy|ship) **", "make ship"),
        ("make deploy|ship", "make ship"),
        ("make deploy, make ship", "make ship"),
        ("Make deploy", "make deploy"),
        ("make\u{200b} deploy", "make deploy"),
        ("make “big job”", "make 'big job'"),
        ("make ~", "make /home/dev"),
        ("make $HOME/x", "make ~/x"),
        ("make ${WORKDIR}/x", "make /home/dev/project/x"),
    ] {
        let policy = layers(&[(
            User,
            &format!("[[command]]\nmatch = '{written}'\nverdict = 'deny'"),
        )]);
        expect(&policy, Deny, &[command]);
        expect(&policy, Allow, &["make test"]);
    }
    let rule = "[[command]]\nmatch = 'make **'\nverdict = 'deny'\nin = '~/{other, project} '";
    expect(&layers(&[(User, rule)]), Deny, &["make"]);
    let spaced = "[[command]]\nmatch = 'make {deploy, ship} **'\nverdict = 'deny'";
    assert!(crate::common::compile(&[source(User, spaced)]).is_err());
}

#[test]
fn a_restriction_whose_meaning_cannot_be_told_is_a_flaw() {
    let variables = [("EMPTY", ""), ("RELATIVE", "vault"), ("TILDE", "~/vault")];
    let context = Context {
        home: "/home/dev".into(),
        variables: variables
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
        ..Context::default()
    };
    let compile = |text| Policy::compile(&[source(User, text)], context.clone(), &NoFacts).unwrap();
    for (text, cause) in [
        (
            "files.deny = ['${VAULT}/**']",
            "policy.toml:1: ${VAULT} is not set",
        ),
        ("files.secret = ['${EMPTY}/key']", "is not set"),
        ("files.ask = ['${RELATIVE}']", "is not an absolute path"),
        ("files.keep = ['${VAULT-~/vault}']", "is not set"),
        ("files.read = ['~/**', '!${VAULT}']", "is not set"),
        ("network.deny = ['${RUNTIME}/bus']", "is not set"),
        (
            "command = [{ match = 'make', verdict = 'deny', in = '${VAULT}' }]",
            "is not set",
        ),
        (
            "command = [{ match = '${TOOLS}/deploy', verdict = 'ask' }]",
            "is not set",
        ),
        ("files.deny = ['~/key{1..3}']", "sequence"),
        ("files.deny = ['~/key[[:digit:]]']", "named class"),
        ("network.deny = ['{a,b.example.com']", "would match nothing"),
        ("network.deny = ['me@*.example.com']", "would match no host"),
        ("tools.deny = ['Bash(rm:*)']", "would match no tool"),
        ("environment.withhold = ['{A,B']", "would match nothing"),
    ] {
        let flaw = compile(text).ensure_no_flaw().expect_err(text).to_string();
        assert!(flaw.contains(cause), "{text}: {flaw}");
    }
    let sound = "files.read = ['${VAULT}']\nfiles.deny = ['${VAULT:-}/**', '${TILDE}/**', '!${VAULT}/open']";
    compile(sound).ensure_no_flaw().unwrap();
    assert_eq!(reading(&compile(sound), "vault/key"), Deny);
}
