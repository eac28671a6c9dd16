//! What a user can choose widens nothing under a locked system policy.

use bstr::BString;
use warden_policy::{Access, Facts, Policy};
use warden_protocol::Decision::{Allow, Ask, Deny};
use warden_protocol::Layer::{System, User};
use warden_protocol::{Context, Decision, Profile};

use crate::common::{PROJECT, shell, source};

struct Account;

impl Facts for Account {
    fn account_home(&self) -> Option<BString> {
        Some("/home/dev".into())
    }
}

/// What `decide` gives without the lock, and with it.
fn both(
    system: &str,
    user: &str,
    choose: fn(&mut Context),
    decide: fn(&Policy) -> Decision,
) -> [Decision; 2] {
    [false, true].map(|locked| {
        let mut context = Context {
            home: "/home/dev".into(),
            workspace: Some(PROJECT.into()),
            tmpdir: "/tmp".into(),
            ..Context::default()
        };
        choose(&mut context);
        let sources = [
            source(System, &format!("locked = {locked}\n{system}")),
            source(User, user),
        ];
        decide(&Policy::compile(&sources, context, &Account).unwrap())
    })
}

fn reading(policy: &Policy, path: &str) -> Decision {
    policy.file(path.as_bytes(), Access::Read).decision
}

#[test]
fn no_include_or_profile_adds_to_an_allowlist() {
    let git = |policy: &Policy| shell(policy, "git status").decision;
    let allowlist = "mode = 'allowlist'";
    assert_eq!(
        both(allowlist, "include = ['git']", |_| {}, git),
        [Allow, Deny]
    );
    assert_eq!(
        both(
            allowlist,
            "",
            |context| context.profile = Some(Profile::Builtin("git".into())),
            git
        ),
        [Allow, Deny]
    );
    assert_eq!(
        both("mode = 'allowlist'\ninclude = ['git']", "", |_| {}, git),
        [Allow, Allow]
    );
}

#[test]
fn a_harnesses_profile_serves_that_harness_alone() {
    let settings = |policy: &Policy| reading(policy, "/home/dev/.claude/history.jsonl");
    fn profile(context: &mut Context, program: &str) {
        context.profile = Some(Profile::Builtin("claude".into()));
        context.command = vec![program.into()];
    }
    assert_eq!(
        both(
            "",
            "",
            |context| profile(context, "/usr/bin/claude"),
            settings
        ),
        [Allow, Allow]
    );
    assert_eq!(
        both("", "", |context| profile(context, "/usr/bin/cat"), settings),
        [Allow, Ask]
    );
    assert_eq!(
        both("", "include = ['claude']", |_| {}, settings),
        [Allow, Ask]
    );
}

#[test]
fn scratch_folders_and_descriptions_of_programs_are_grants_too() {
    let delete = |policy: &Policy| shell(policy, "rm -rf /srv/data/old").decision;
    assert_eq!(
        both("", "files.scratch = ['/srv/data/**']", |_| {}, delete),
        [Allow, Ask]
    );
    let rule = "command = [{ match = '*ctl --force **', verdict = 'deny' }]";
    let described = "program = [{ name = 'sitectl', options = '-n=' }]";
    assert_eq!(
        both(
            rule,
            described,
            |_| {},
            |policy| shell(policy, "sitectl -n --force").decision
        ),
        [Allow, Deny]
    );
}

#[test]
fn no_variable_moves_a_restriction() {
    let elsewhere = |context: &mut Context| {
        context.home = "/tmp/home".into();
        context.workspace = Some("/home/dev".into());
        context.variables.insert("VAULT".into(), "/nowhere".into());
    };
    let system = "files.deny = ['~/private', '${VAULT:-~/vault}']\ncommand = [{ match = 'make ~/x', verdict = 'deny' }]";
    assert_eq!(
        both(system, "", elsewhere, |policy| reading(
            policy,
            "/home/dev/private/a"
        )),
        [Allow, Deny]
    );
    assert_eq!(
        both(system, "", elsewhere, |policy| reading(
            policy,
            "/home/dev/vault/a"
        )),
        [Allow, Deny]
    );
    assert_eq!(
        both(system, "", elsewhere, |policy| reading(
            policy,
            "/home/dev/.aws/credentials"
        ))[1],
        Deny
    );
    assert_eq!(
        both(system, "", elsewhere, |policy| shell(
            policy,
            "make /home/dev/x"
        )
        .decision),
        [Allow, Deny]
    );
}
