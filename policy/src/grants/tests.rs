use std::sync::{Arc, Mutex};
use std::time::Duration;

use warden_protocol::Decision;

use super::store::{EDITING_TIME, HOOK_LIFETIME};
use super::*;
use crate::hosts::Endpoint;
use crate::operations::{FileObjection, FileOp};
use crate::{Category, Covers, NoFacts, Subject, Verdict, Word};

const SHELL: ProcessId = ProcessId { pid: 7, started: 1 };
const INSIDE: Lineage<'static> = &|process| process == SHELL;
const OUTSIDE: Lineage<'static> = &|_| false;

/// The clock and the log, which outlive a gate.
#[derive(Clone, Default)]
struct World(Arc<Mutex<(Duration, Vec<String>)>>);

impl Clock for World {
    fn now(&self) -> Duration {
        self.0.lock().unwrap().0
    }
}

impl GrantLog for World {
    fn append(&self, change: &GrantChange) {
        self.0
            .lock()
            .unwrap()
            .1
            .push(serde_json::to_string(change).unwrap());
    }
}

impl World {
    fn wait(&self, time: Duration) {
        self.0.lock().unwrap().0 += time;
    }

    fn start_gate(&self) -> Grants {
        let logged = self.0.lock().unwrap().1.clone();
        let earlier = logged
            .iter()
            .map(|line| serde_json::from_str(line).unwrap());
        Grants::new(Box::new(self.clone()), Box::new(self.clone()), earlier)
    }
}

fn ask(subject: Subject) -> Verdict {
    Verdict::new(Decision::Ask, subject, "it asks")
}

fn command(line: &str) -> Verdict {
    let words = line
        .split(' ')
        .map(|word| Word::Exact(word.into()))
        .collect();
    ask(Subject::Command {
        words,
        folder: Word::Exact("/work".into()),
    })
}

fn file(op: FileOp, path: &str) -> FileObjection {
    FileObjection::new(
        path.as_bytes(),
        op,
        ask(Subject::file(path.as_bytes(), op.access())),
    )
}

fn host(name: &str) -> Endpoint {
    Endpoint {
        host: name.into(),
        port: 443,
    }
}

fn for_shell(scope: Scope) -> Grant {
    Grant::new(scope, Holder::Tree(SHELL), Reason::Card)
}

#[test]
fn a_yes_to_a_file_covers_that_file_that_reason_and_that_holder() {
    let mut grants = World::default().start_gate();
    let read = file(FileOp::Read, "/notes/a");
    grants.add(for_shell(Scope::Files(FileScope::of(&read))));
    assert!(grants.covers_file(&read, INSIDE, &NoFacts));
    assert!(!grants.covers_file(&read, OUTSIDE, &NoFacts));

    let secret = Verdict {
        category: Category::Secret,
        ..read.verdict.clone()
    };
    let denied = Verdict {
        decision: Decision::Deny,
        ..read.verdict.clone()
    };
    for other in [
        file(FileOp::Write, "/notes/a"),
        file(FileOp::Read, "/notes/ab"),
        file(FileOp::Read, "/notes/a/b"),
        FileObjection::new(b"/notes/a", FileOp::Read, secret),
        FileObjection::new(b"/notes/a", FileOp::Read, denied),
    ] {
        assert!(!grants.covers_file(&other, INSIDE, &NoFacts), "{other:?}");
    }
}

#[test]
fn a_yes_to_deleting_does_not_cover_writing() {
    let mut grants = World::default().start_gate();
    grants.allow_deleting(SHELL, &["/old/*.log".into()], &NoFacts);
    assert!(grants.covers_file(&file(FileOp::Remove, "/old/a.log"), INSIDE, &NoFacts));
    assert!(!grants.covers_file(&file(FileOp::Write, "/old/a.log"), INSIDE, &NoFacts));
    assert!(!grants.covers_file(&file(FileOp::Remove, "/other"), INSIDE, &NoFacts));
}

#[test]
fn a_yes_to_a_host_does_not_cover_a_private_address_behind_it() {
    let mut grants = World::default().start_gate();
    let to = host("a.example");
    grants.add(for_shell(Scope::Host(to.clone())));
    assert!(grants.covers_host(&to, &ask(Subject::Host(to.clone())), INSIDE));
    let address = Subject::Address {
        to: to.clone(),
        address: [10, 0, 0, 1].into(),
    };
    assert!(!grants.covers_host(&to, &ask(address), INSIDE));
}

#[test]
fn a_push_gets_one_host_whichever_gate_serves_it() {
    let world = World::default();
    let push = Verdict {
        covers: Covers::Only(vec![Category::FirstHost]),
        ..command("git push")
    };
    world.start_gate().add(for_shell(Scope::Verdict(push)));
    assert!(
        !world
            .start_gate()
            .claim_first_host(&host("a.example"), OUTSIDE)
    );
    assert!(
        world
            .start_gate()
            .claim_first_host(&host("a.example"), INSIDE)
    );

    let mut grants = world.start_gate();
    assert!(!grants.claim_first_host(&host("b.example"), INSIDE));
    assert!(grants.covers_host(
        &host("a.example"),
        &ask(Subject::Host(host("a.example"))),
        INSIDE
    ));
}

#[test]
fn an_announced_command_runs_once_whichever_gate_serves_it() {
    let world = World::default();
    let reset = [command("git reset --hard")];
    world.start_gate().announce(&reset);
    assert!(
        !world
            .start_gate()
            .spend_announced(&[command("git reset --hard HEAD~9")])
    );
    assert!(world.start_gate().spend_announced(&reset));
    assert!(!world.start_gate().spend_announced(&reset));
}

#[test]
fn a_yes_to_a_hook_runs_out_and_one_to_a_contract_does_not() {
    let world = World::default();
    let mut grants = world.start_gate();
    grants.announce(&[command("npm publish")]);
    grants.announce_contract(vec![command("git push")]);
    world.wait(HOOK_LIFETIME - 2 * EDITING_TIME);
    assert!(grants.has_announced(&[command("npm publish")]));
    world.wait(2 * EDITING_TIME);
    assert!(!grants.spend_announced(&[command("npm publish")]));
    assert!(grants.spend_announced(&[command("git push")]));
}

#[test]
fn an_announced_file_covers_one_edit_with_its_temporary_file() {
    let world = World::default();
    let write = file(FileOp::Write, "/notes/a");
    let mut grants = world.start_gate();
    grants.announce(std::slice::from_ref(&write.verdict));
    assert!(grants.covers_file(&file(FileOp::Create, "/notes/a.tmp1"), OUTSIDE, &NoFacts));
    assert!(!grants.covers_file(&file(FileOp::Create, "/notes/b"), OUTSIDE, &NoFacts));

    let mut successor = world.start_gate();
    assert!(successor.covers_file(&write, OUTSIDE, &NoFacts));
    world.wait(EDITING_TIME);
    assert!(!successor.covers_file(&write, OUTSIDE, &NoFacts));
}

#[test]
fn a_grant_goes_with_its_holder_and_one_for_the_run_stays() {
    let mut grants = World::default().start_gate();
    grants.add(for_shell(Scope::Verdict(command("git clean -f"))));
    grants.add(Grant::new(
        Scope::Question("key".into()),
        Holder::Run,
        Reason::Card,
    ));
    assert!(grants.covers(&command("git clean -f"), INSIDE));
    grants.prune(|_| false);
    assert!(!grants.covers(&command("git clean -f"), INSIDE));
    assert!(grants.answers("key") && !grants.answers("other"));
}
