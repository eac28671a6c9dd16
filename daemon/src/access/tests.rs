//! Every request against every sort of caller, with made-up facts.

use serde_json::{Value, json};
use warden_policy::format::Approver;
use warden_protocol::{Answer, Mode, Request, Way};
use warden_sys::Pid;
use warden_sys::socket::Peer;

use super::check::{Facts, authorize, authorize_device};
use super::table::polkit_action;
use crate::approvers::{Accounts, Approvers, Rights};
use crate::caller::{Ancestry, Caller, ROOT, Transport};

const OWNER: u32 = 1000;
const STRANGER: u32 = 1001;
const LAUNCHER_PID: Pid = 10;
const GATE_PID: Pid = 11;
const OTHER_PID: Pid = 12;
const ALL_OUTSIDE: &str = "root owner launcher stranger";

/// A daemon with one run, `run`, which has a terminal and one card, `card`.
struct Fake {
    mode: Mode,
    approvers: Approvers,
}

impl Fake {
    fn new(mode: Mode) -> Self {
        Self {
            mode,
            approvers: Approvers(vec![Accounts::every_way()]),
        }
    }

    fn with_approvers(list: &[Approver]) -> Self {
        Self {
            mode: Mode::System,
            approvers: Approvers(vec![Accounts::resolve(list).unwrap()]),
        }
    }
}

impl Facts for Fake {
    fn mode(&self) -> Mode {
        self.mode
    }

    fn daemon_uid(&self) -> u32 {
        if self.mode == Mode::System {
            ROOT
        } else {
            OWNER
        }
    }

    fn run_owner(&self, run: &str) -> Option<u32> {
        (run == "run").then_some(OWNER)
    }

    fn is_launcher(&self, run: &str, pid: Pid) -> bool {
        run == "run" && pid == LAUNCHER_PID
    }

    fn is_gate(&self, run: &str, pid: Pid) -> bool {
        run == "run" && pid == GATE_PID
    }

    fn is_auditor(&self, _: &Caller) -> bool {
        false
    }

    fn reaches(&self, card: &str, users: &[u32]) -> Option<bool> {
        (card == "card").then_some(users.contains(&OWNER))
    }

    fn rights(&self, card: &str, caller: &Caller) -> Option<Rights> {
        let is_terminal = caller.peer.pid == LAUNCHER_PID;
        Some(Rights::new(
            caller,
            (card == "card").then_some(OWNER)?,
            self.approvers.clone(),
            is_terminal,
        ))
    }
}

fn caller(uid: u32, pid: Pid, ancestry: Ancestry, transport: Transport) -> Caller {
    let peer = Peer {
        pid,
        uid,
        gid: uid,
        groups: Vec::new(),
    };
    Caller {
        peer,
        transport,
        ancestry,
    }
}

fn parse(request: &Value) -> Request {
    serde_json::from_value(request.clone()).unwrap_or_else(|error| panic!("{request}: {error}"))
}

/// The names of the callers who may send the request.
fn allowed(request: &Value, transport: Transport, facts: &Fake) -> String {
    let callers = [
        ("root", ROOT, OTHER_PID, Ancestry::OutsideRuns),
        ("owner", OWNER, OTHER_PID, Ancestry::OutsideRuns),
        ("launcher", OWNER, LAUNCHER_PID, Ancestry::OutsideRuns),
        ("stranger", STRANGER, OTHER_PID, Ancestry::OutsideRuns),
        ("gate", OWNER, GATE_PID, Ancestry::InsideRun),
        ("agent", OWNER, OTHER_PID, Ancestry::InsideRun),
        ("root-agent", ROOT, OTHER_PID, Ancestry::InsideRun),
        ("hidden", OWNER, OTHER_PID, Ancestry::Unknown),
    ];
    let mut names = Vec::new();
    for (name, uid, pid, ancestry) in callers {
        if authorize(
            parse(request),
            &caller(uid, pid, ancestry, transport),
            facts,
        )
        .is_ok()
        {
            names.push(name);
        }
    }
    names.join(" ")
}

fn answer(answer: Answer) -> Value {
    json!({"answer": {"card": "card", "answer": answer}})
}

/// Each request, with who may send it to the system daemon on the socket, and who on the bus.
fn expectations() -> Vec<(Value, &'static str, &'static str)> {
    let question = json!({"timeout_seconds": 1, "question": {
        "key": "", "kind": "tool", "what": "", "program": "", "folder": "", "rule": "", "reason": "",
        "risk": "low", "parents": [], "environment": [], "grants": "",
    }});
    let launch = json!({"command": "", "folder": "", "terminal": false});
    let action = json!({"action": "", "parameters": {}, "argv": [], "reason": "", "chooser": ""});
    let note = |event: &str| json!({"note": {"time": "2026-01-01T00:00:00Z", "event": event, "status": "ok"}});
    let check = warden_protocol::Check::Network {
        url: "https://example.com".into(),
    };
    let owners = "root owner launcher";
    vec![
        (json!("system_policy"), ALL_OUTSIDE, ""),
        (json!({"launch": {"launch": launch}}), ALL_OUTSIDE, ""),
        (json!({"attach": {"run": "run"}}), "gate", ""),
        (json!({"attach": {"run": "other"}}), "", ""),
        (
            json!({"finish": {"run": "run", "status": 0, "lingering": false}}),
            "launcher",
            "",
        ),
        (json!({"present": {"run": "run"}}), "launcher", ""),
        (json!({"connect": {"run": "run"}}), owners, ""),
        (json!({"connect": {"run": "other"}}), "", ""),
        (json!({"control": "resume"}), "", ""),
        (json!({"history": {"run": "run"}}), ALL_OUTSIDE, ""),
        (json!("runs"), ALL_OUTSIDE, ALL_OUTSIDE),
        (json!({"stop": {"run": "run"}}), owners, owners),
        (json!({"stop": {"run": "other"}}), "", ""),
        (json!("cards"), ALL_OUTSIDE, ALL_OUTSIDE),
        (json!({"watch": {}}), ALL_OUTSIDE, ALL_OUTSIDE),
        (answer(Answer::Once), owners, owners),
        (answer(Answer::Deny), owners, owners),
        (
            json!({"answer": {"card": "other", "answer": "deny"}}),
            "",
            "",
        ),
        (json!({"ask": question}), ALL_OUTSIDE, ""),
        (json!({"post": question}), ALL_OUTSIDE, ""),
        (json!({"collect": {"key": ""}}), ALL_OUTSIDE, ""),
        (json!({"elevate": {"wish": action}}), ALL_OUTSIDE, ""),
        (
            json!({"elevate": {"wish": action, "run": "run"}}),
            "gate",
            "",
        ),
        (json!({"check": check}), "", ALL_OUTSIDE),
        (json!("status"), ALL_OUTSIDE, ALL_OUTSIDE),
        (json!("reload"), ALL_OUTSIDE, ALL_OUTSIDE),
        (json!("acknowledge"), "root", ""),
        (json!({"query": {}}), ALL_OUTSIDE, ""),
        (json!({"recall": "last"}), ALL_OUTSIDE, ""),
        (json!("verify"), ALL_OUTSIDE, ""),
        (json!("flush"), ALL_OUTSIDE, ""),
        (note("check"), ALL_OUTSIDE, ""),
        (note("answer"), "", ""),
        (note("run_start"), "", ""),
        (json!({"pair": {"uids": [OWNER]}}), "root", ""),
        (json!("claim"), ALL_OUTSIDE, ""),
        (json!({"confirm": {}}), ALL_OUTSIDE, ""),
        (json!("devices"), ALL_OUTSIDE, ""),
        (
            json!({"rename": {"device": "", "name": ""}}),
            ALL_OUTSIDE,
            "",
        ),
        (json!({"revoke": {"device": ""}}), ALL_OUTSIDE, ""),
    ]
}

#[test]
fn the_system_daemon_takes_each_request_from_just_these_callers() {
    let facts = Fake::new(Mode::System);
    for (request, on_socket, on_bus) in expectations() {
        assert_eq!(
            allowed(&request, Transport::Socket, &facts),
            on_socket,
            "{request}"
        );
        assert_eq!(
            allowed(&request, Transport::Bus, &facts),
            on_bus,
            "on the bus: {request}"
        );
    }
}

#[test]
fn a_users_daemon_hears_no_stranger_and_its_user_is_its_administrator() {
    let facts = Fake::new(Mode::User);
    for (request, in_system_mode, _) in expectations() {
        let expected = match in_system_mode {
            ALL_OUTSIDE | "root" => "root owner launcher",
            same => same,
        };
        assert_eq!(
            allowed(&request, Transport::Socket, &facts),
            expected,
            "{request}"
        );
    }
}

#[test]
fn polkit_is_asked_about_each_request_on_the_bus_that_changes_something() {
    let requests = expectations()
        .into_iter()
        .map(|(request, ..)| parse(&request));
    let mut actions: Vec<_> = requests
        .filter_map(|request| polkit_action(&request))
        .collect();
    actions.dedup();
    assert_eq!(actions, ["stop", "answer", "reload"]);
}

#[test]
fn a_yes_needs_an_approver_and_a_no_only_the_owner() {
    for (way, approvers) in [
        (Way::Terminal, "root launcher"),
        (Way::Owner, "root owner"),
        (Way::Device, ""),
    ] {
        let facts = Fake::with_approvers(&[Approver::Way(way)]);
        assert_eq!(
            allowed(&answer(Answer::Once), Transport::Socket, &facts),
            approvers
        );
        assert_eq!(
            allowed(&answer(Answer::Deny), Transport::Socket, &facts),
            "root owner launcher"
        );
    }
}

#[test]
fn an_approver_from_a_group_may_say_yes_but_write_no_rule_for_the_owner() {
    let facts = Fake::with_approvers(&[Approver::Group("root".into())]);
    let mut member = caller(
        STRANGER,
        OTHER_PID,
        Ancestry::OutsideRuns,
        Transport::Socket,
    );
    let may = |caller: &Caller, given| authorize(parse(&answer(given)), caller, &facts).is_ok();
    assert!(!may(&member, Answer::Once));
    member.peer.groups.push(0);
    assert!(may(&member, Answer::Once) && may(&member, Answer::Deny));
    assert!(!may(&member, Answer::Always) && !may(&member, Answer::AlwaysFolder));
}

#[test]
fn a_refusal_does_not_tell_a_stranger_whether_a_run_or_a_card_exists() {
    let stranger = caller(
        STRANGER,
        OTHER_PID,
        Ancestry::OutsideRuns,
        Transport::Socket,
    );
    let error = |request| {
        authorize(request, &stranger, &Fake::new(Mode::System))
            .err()
            .unwrap()
            .to_string()
    };
    let stop = |run: &str| error(Request::Stop { run: run.into() });
    let deny = |card: &str| {
        error(Request::Answer {
            message: None,
            card: card.into(),
            answer: Answer::Deny,
        })
    };
    assert_eq!(stop("other").replace("other", "run"), stop("run"));
    assert_eq!(deny("other").replace("other", "card"), deny("card"));
}

#[test]
fn a_device_acts_only_on_the_runs_and_cards_of_its_users() {
    for (operation, is_open_to_all) in [
        (json!({"op": "sync"}), true),
        (json!({"op": "push", "details": false}), true),
        (json!({"op": "stop", "run": "run"}), false),
        (
            json!({"op": "answer", "card": "card", "hash": "", "answer": "deny"}),
            false,
        ),
    ] {
        let operation = serde_json::from_value(operation).unwrap();
        let may =
            |users: &[u32]| authorize_device(&operation, users, &Fake::new(Mode::System)).is_ok();
        assert!(may(&[STRANGER, OWNER]));
        assert_eq!(may(&[STRANGER]), is_open_to_all);
        assert_eq!(may(&[ROOT]), is_open_to_all);
    }
}
