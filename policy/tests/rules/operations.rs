//! Operations on files, and the exceptions for who does them.

use bstr::BString;
use warden_policy::operations::{Actor, FileFacts, FileOp, FileRequest, FileRuling, Rewrite};
use warden_policy::{Access, Category, Exception, NoFacts, Policy, Rule, Subject};
use warden_protocol::{Check, Decision, Layer};

use crate::common::{PROJECT, layers};

/// A command line, whose first word is the program.
struct Process(&'static str);

impl Actor for Process {
    fn program(&self) -> Option<BString> {
        self.arguments().first().cloned()
    }

    fn arguments(&self) -> Vec<BString> {
        self.0.split(' ').map(BString::from).collect()
    }
}

#[derive(Default)]
struct File {
    is_runs_own: bool,
    link_target: Option<&'static [u8]>,
}

impl FileFacts for File {
    fn is_born_in_run(&self) -> bool {
        self.is_runs_own
    }

    fn was_made_by_run(&self, _path: &[u8]) -> bool {
        self.is_runs_own
    }

    fn link_target(&self) -> Option<&[u8]> {
        self.link_target
    }
}

const OWNERS: File = File {
    is_runs_own: false,
    link_target: None,
};
const RUNS: File = File {
    is_runs_own: true,
    link_target: None,
};
const CAT: Process = Process("/usr/bin/cat");

fn absolute(path: &str) -> BString {
    warden_policy::paths::attach(PROJECT.as_bytes(), path.as_bytes())
}

fn rule_on(policy: &Policy, actor: &Process, op: FileOp, path: &str, file: &File) -> FileRuling {
    policy.rule_on_file(FileRequest {
        op,
        path: &absolute(path),
        actor,
        file,
        facts: &NoFacts,
    })
}

/// `None` stands for an objection.
#[track_caller]
fn exception(ruling: FileRuling) -> Option<Exception> {
    assert!(
        !matches!(ruling, FileRuling::Granted),
        "no exception was needed"
    );
    match ruling {
        FileRuling::Excepted(exception) => Some(exception),
        _ => None,
    }
}

#[test]
fn a_verdict_has_its_subject_rule_and_category_as_values() {
    let policy = layers(&[(Layer::User, "\n[files]\nask = [\"$WORKDIR/Makefile\"]")]);
    let verdict = rule_on(&policy, &CAT, FileOp::Write, "Makefile", &OWNERS)
        .objection()
        .unwrap()
        .verdict;
    assert_eq!(
        verdict.subject,
        Subject::file(&absolute("Makefile"), Access::Write)
    );
    assert_eq!(verdict.category, Category::Guarded);
    assert!(
        matches!(verdict.rule, Rule::Written(place) if place.line == 3 && place.layer == Layer::User)
    );
}

#[test]
fn only_ssh_reads_its_settings_and_never_a_key_or_what_a_person_denies() {
    let ssh = Process("/usr/bin/ssh");
    let policy = layers(&[(Layer::User, "[files]\ndeny = [\"~/.ssh/known_hosts\"]")]);
    let read = |actor, name| {
        exception(rule_on(
            &policy,
            actor,
            FileOp::Read,
            &format!("/home/dev/.ssh/{name}"),
            &OWNERS,
        ))
    };
    assert_eq!(read(&ssh, "config"), Some(Exception::SshSettings));
    assert_eq!(read(&CAT, "config"), None);
    assert_eq!(read(&ssh, "id_ed25519"), None);
    assert_eq!(read(&ssh, "known_hosts"), None);
}

#[test]
fn a_check_and_the_listing_see_the_exceptions() {
    let policy = layers(&[]);
    let check = |program: Option<&str>| {
        let path = "/home/dev/.ssh/config".into();
        policy.check(
            &Check::File {
                path,
                write: false,
                folder: PROJECT.into(),
                program: program.map(Into::into),
            },
            &NoFacts,
        )
    };
    assert_eq!(check(None).decision, Decision::Deny);
    assert_eq!(check(Some("/usr/bin/ssh")).rule, "exception ssh-settings");
    let listed = policy
        .listing()
        .into_iter()
        .filter(|rule| rule.key == "files.exception");
    assert_eq!(listed.count(), Exception::ALL.len());
}

#[test]
fn a_secret_is_a_fixture_only_if_the_run_made_it_outside_the_project() {
    let policy = layers(&[]);
    let read = |path, file| exception(rule_on(&policy, &CAT, FileOp::Read, path, file));
    assert_eq!(read("/tmp/test/.env", &RUNS), Some(Exception::TestFixture));
    assert_eq!(read("/tmp/test/.env", &OWNERS), None);
    assert_eq!(read(".env", &RUNS), None);
}

#[test]
fn git_may_probe_and_may_not_lose_its_own_settings() {
    let policy = layers(&[]);
    let change = |op, path, file| exception(rule_on(&policy, &CAT, op, path, file));
    assert_eq!(
        change(FileOp::ToggleExecute, ".git/config", &OWNERS),
        Some(Exception::GitModeProbe)
    );
    assert_eq!(
        change(FileOp::ToggleExecute, ".git/hooks/pre-commit", &OWNERS),
        None
    );
    assert_eq!(
        change(FileOp::Remove, "vendor/a/.git/config", &OWNERS),
        Some(Exception::HarmlessRemoval)
    );
    assert_eq!(change(FileOp::Remove, ".git/config", &OWNERS), None);
    assert_eq!(
        change(FileOp::MakeFolder, ".git/hooks", &OWNERS),
        Some(Exception::EmptyFolder)
    );
    assert_eq!(change(FileOp::Create, ".git/hooks/pre-commit", &RUNS), None);
    let probe = File {
        link_target: Some(b"testing"),
        ..File::default()
    };
    assert_eq!(
        change(FileOp::CreateLink, ".git/tAbCdEf", &probe),
        Some(Exception::GitLinkProbe)
    );
    assert_eq!(change(FileOp::CreateLink, ".git/hooks", &probe), None);
}

#[test]
fn only_husky_has_its_hooks_judged_by_content() {
    let policy = layers(&[(Layer::Builtin, "[files]\nask = [\"$WORKDIR/.husky/_\"]")]);
    let hook = absolute(".husky/_/pre-commit");
    let rewrite = Rewrite::Open {
        truncates: true,
        reads: false,
    };
    assert!(policy.is_judged_on_close(
        &Process("/usr/bin/node node_modules/.bin/husky"),
        &hook,
        rewrite
    ));
    assert!(!policy.is_judged_on_close(&Process("/usr/bin/node build.js"), &hook, rewrite));
}

#[test]
fn a_secret_may_move_only_to_a_name_that_is_as_closed() {
    let policy = layers(&[]);
    let path = &absolute(".env");
    let read = FileRequest {
        op: FileOp::Read,
        path,
        actor: &CAT,
        file: &OWNERS,
        facts: &NoFacts,
    };
    assert!(policy.exposure(read, &absolute("app/.env")).is_none());
    assert!(policy.exposure(read, &absolute("notes.txt")).is_some());
    assert!(policy.exposure(read, b"/tmp/.env").is_some());
}
