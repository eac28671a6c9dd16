//! The wall clock jumps. libfaketime moves it for warden and its runs alone.

use crate::internet::Internet;
use crate::rig::{HOME, Job, Rig, USER_POLICY};

/// Goes before a command, which then sees the clock that [`jump`] sets.
fn faked(rig: &Rig) -> String {
    rig.tmpfs("/dev/shm", "mode=1777");
    jump(rig, "+0");
    format!(
        "export LD_PRELOAD='/usr/$LIB/faketime/libfaketimeMT.so.1' FAKETIME_TIMESTAMP_FILE={HOME}/project/offset \
        FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1;"
    )
}

fn jump(rig: &Rig, offset: &str) {
    rig.write("next", offset);
    std::fs::rename(rig.path("next"), rig.path("offset")).unwrap();
}

fn approver(rig: &Rig, faked: &str) -> Job {
    let job = rig.start(&format!("{faked} exec warden approve"));
    job.expect("waiting for cards");
    job
}

#[test]
fn a_wait_runs_out_on_time_when_the_clock_is_put_back() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "approval.timeout = \"2s\"");
    let faked = faked(&rig);
    let _owner = approver(&rig, &faked);
    let job = rig.start_guarded(&faked, "git reset --hard");
    let card = rig.card();
    jump(&rig, "-400d");
    job.finish().exits(126);
    assert!(rig.has_work() && rig.card()["id"] == card["id"]);
    rig.sh("warden audit verify").ok();
}

#[test]
fn a_jump_ahead_ends_the_wait_and_keeps_the_card_and_the_run_goes_on() {
    let rig = Rig::new();
    let faked = faked(&rig);
    let _owner = approver(&rig, &faked);
    let job = rig.start_guarded(
        &faked,
        "for try in 1 2; do git reset -q --hard; echo $try: $?; until [ -e go ]; do sleep .1; done; done",
    );
    let first = rig.card();
    jump(&rig, "+400d");
    job.expect("1: 126");
    assert_eq!(rig.card()["id"], first["id"]);
    assert!(rig.has_work());
    jump(&rig, "-400d");
    rig.answer("approve");
    rig.write("go", "");
    assert_eq!(job.finish().ok(), "1: 126\n2: 0");
    rig.sh("warden audit verify; warden undo --yes")
        .exits(0)
        .says("intact");
    assert!(rig.has_work());
}

#[test]
fn the_proxys_certificates_hold_after_a_jump_either_way() {
    let net =
        Internet::new("[[network.http]]\nhost = \"api.example.com\"\nrequests = [\"GET /**\"]");
    let faked = faked(&net);
    // The server's own certificate is good for the next thirty days.
    jump(&net, "+15d");
    let script = "for offset in +15d +28d +1d; do echo $offset > next; mv next offset; curl -sS https://api.example.com/; echo; done";
    assert_eq!(
        net.start_guarded(&faked, script).finish().ok(),
        ["hello over 2.0"; 3].join("\n")
    );
}
