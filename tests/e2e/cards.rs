//! Cards, answered by id from a second terminal.

use crate::rig::{Rig, USER_POLICY, kill, until};

#[test]
fn the_command_waits_and_a_yes_runs_it_once() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let job = rig.start_guarded(
        "",
        "GIT_DIR=.git git reset --hard; echo again > file; git reset --hard; echo status $?",
    );
    let card = rig.card();
    assert!(rig.has_work());
    assert_eq!(
        (&card["what"], &card["risk"], &card["waiting"]),
        (&"git reset --hard".into(), &"high".into(), &true.into())
    );
    assert_eq!(card["environment"][0], "GIT_DIR=.git");
    assert!(card["parents"][0].as_str().unwrap().starts_with("bash -c"));
    rig.answer("approve");
    rig.answer("deny");
    job.finish().says("status 126").says("The owner said no");
    assert_eq!(rig.read("file"), "again\n");
    let answers: Vec<_> = rig
        .entries("--event answer")
        .iter()
        .map(|entry| entry["answer"].clone())
        .collect();
    assert_eq!(answers, ["once", "deny"]);
}

#[test]
fn this_run_covers_the_same_command_and_no_other_run() {
    let rig = Rig::new();
    let owner = rig.approver();
    let job = rig.start_guarded(
        "",
        "git checkout-index -f file && git checkout-index -f file && echo twice && git checkout-index -f",
    );
    rig.answer("approve --run");
    job.expect("twice");
    assert_eq!(rig.card()["what"], "git checkout-index -f");
    rig.answer("deny");
    job.finish().exits(126);
    drop(owner);
    rig.guarded("git checkout-index -f file").exits(126);
}

#[test]
fn always_writes_the_narrowest_rule_and_keeps_the_rest_of_the_file() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "# mine\nversion = 1\n");
    rig.sh("git init -q ../other").ok();
    let owner = rig.approver();
    let job = rig.start_guarded("", "git checkout-index -f '*.o'");
    rig.answer("approve --always");
    job.finish().says("is not in the cache");
    drop(owner);
    assert!(rig.read(USER_POLICY).starts_with("# mine\nversion = 1\n"));
    rig.guarded("git checkout-index -f '*.o'").says(" 0 cards");
    for wider in [
        "git checkout-index -f a.o",
        "git checkout-index -fq '*.o'",
        "git checkout-index -f",
        "cd ../other; git checkout-index -f '*.o'",
    ] {
        rig.guarded(wider).exits(126);
    }
}

#[test]
fn with_nobody_at_hand_it_is_refused_at_once_and_a_late_yes_covers_one_retry() {
    let rig = Rig::new();
    let refused = rig.guarded("git reset --hard").exits(126);
    let card = rig.card();
    refused.says(&format!("warden approve {}", card["id"].as_str().unwrap()));
    assert_eq!(card["waiting"], false);
    rig.answer("approve");
    rig.guarded("git reset --hard HEAD").exits(126);
    rig.guarded("git reset --hard").ok();
    rig.make_work();
    rig.guarded("git reset --hard").exits(126);
    assert!(rig.has_work());
}

#[test]
fn a_card_outlives_a_command_that_its_harness_timed_out() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let script = "cue() { until [ -e $1 ]; do sleep 0.05; done; }
        timeout 600 git reset --hard & cue expire; kill -ALRM $!; wait $!; echo status $?
        cue go; git reset --hard";
    let job = rig.start_guarded("", script);
    rig.card();
    rig.write("expire", "");
    job.expect("status 124");
    until("the call is withdrawn", || {
        (rig.card()["waiting"] == false).then_some(())
    });
    rig.answer("approve --always");
    rig.write("go", "");
    job.finish().ok();
    assert!(!rig.has_work() && rig.read(USER_POLICY).contains("git reset --hard"));
}

#[test]
fn equal_questions_share_a_card_and_hold_up_nothing_else() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let job = rig.start_guarded(
        "",
        "for i in 1 2 3; do git checkout-index -fq && echo cleaned & done
        until [ $(pgrep --count --runstates t --session 0 --exact git) = 3 ]; do sleep 0.05; done
        /bin/echo went on; wait",
    );
    job.expect("went on");
    rig.card();
    assert_eq!(rig.cards().len(), 1);
    rig.answer("approve");
    assert_eq!(job.finish().ok().matches("cleaned").count(), 3);
}

#[test]
fn a_yes_covers_the_helpers_of_that_process_tree_only() {
    let rig = Rig::new();
    rig.write(
        ".git/hooks/pre-push",
        "#!/bin/sh\ngit push -q --no-verify remote main:copy; git reset --hard; exit 0\n",
    );
    rig.sh("chmod +x .git/hooks/pre-push; git init -q --bare remote")
        .ok();
    let _owner = rig.approver();
    let job = rig.start_guarded(
        "",
        "git push -q remote main && echo pushed; git push remote main:later",
    );
    for (expected, answer) in [
        ("git push", "approve"),
        ("git reset", "deny"),
        ("main:later", "deny"),
    ] {
        assert!(
            rig.card()["what"].as_str().unwrap().contains(expected),
            "{}",
            rig.card()
        );
        rig.answer(answer);
    }
    job.finish().says("pushed");
    assert!(rig.has_work());
}

#[test]
fn an_unanswered_card_refuses_its_call_and_is_kept() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "[approval]\ntimeout = \"1s\"\n");
    let _owner = rig.approver();
    rig.guarded("git reset --hard")
        .exits(126)
        .says("did not answer in time");
    assert!(rig.has_work());
    assert_eq!(rig.card()["waiting"], false);
}

#[test]
fn a_command_that_waits_dies_with_its_gate() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let job = rig.start_guarded("", "git reset --hard");
    rig.card();
    kill(&rig.active_run()["gate_pid"], libc::SIGKILL);
    assert_ne!(job.finish().status, 0);
    assert!(rig.has_work());
}

#[test]
fn an_agents_text_stays_text_and_its_tokens_are_masked() {
    let rig = Rig::new();
    rig.guarded("git checkout-index -f $'\\e[2J\\n\\u202e' --token=hunter2")
        .exits(126);
    for command in [
        "approve list",
        "why",
        "audit query",
        "audit export --format csv",
        "runs --all",
    ] {
        let shown = rig.sh(&format!("warden {command}")).ok();
        assert!(
            !shown.contains(['\x1b', '\u{202e}'])
                && !shown.contains("hunter2")
                && shown.contains("checkout-index"),
            "{command}: {shown}"
        );
    }
}
