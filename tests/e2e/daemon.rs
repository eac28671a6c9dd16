//! A user's daemon: its start, its death, and clients that misbehave.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::rig::{Rig, STATE, is_alive, kill, until};

#[test]
fn many_first_runs_at_once_share_one_daemon() {
    let rig = Rig::new();
    rig.sh("wardend status").exits(3);
    let jobs: Vec<_> = (0..12).map(|_| rig.start("warden run -- true")).collect();
    jobs.into_iter().for_each(|job| drop(job.finish().ok()));
    assert_eq!(rig.entries("--event run_end --status ok").len(), 12);
    rig.sh("warden audit verify").ok();
}

#[test]
fn an_idle_daemon_sleeps_and_leaves_with_its_socket() {
    let rig = Rig::new();
    rig.guarded("true").ok();
    let first = rig.daemon();
    let switches = format!("cat /proc/{first}/task/*/status | grep ctxt_switches");
    // Time passing is the subject: two seconds must go by without a wake-up.
    until("none of its threads wakes", || {
        (rig.sh(&format!(
            "a=$({switches}); sleep 2; [ \"$a\" = \"$({switches})\" ]"
        ))
        .status
            == 0)
            .then_some(())
    });
    rig.sh(&format!("rm {STATE}/wardend.sock")).ok();
    until("it has left", || {
        (!is_alive(first.as_i64().unwrap() as i32)).then_some(())
    });
    rig.guarded("true").ok();
}

#[test]
fn a_run_outlives_its_daemon_and_nothing_runs_unjudged() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let job = rig.start_guarded("", "git reset --hard; echo status $?; ls file");
    let first = rig.card();
    kill(&rig.daemon(), libc::SIGKILL);
    until("it is asked again", || {
        rig.cards()
            .into_iter()
            .find(|card| card["id"] == first["id"] && card["waiting"] == true)
    });
    assert!(rig.has_work());
    rig.answer("deny");
    assert_eq!(job.finish().ok(), "status 126\nfile");
    assert_eq!(rig.entries("--event run_end --status ok").len(), 1);
    rig.sh("warden audit verify").ok();
}

#[test]
fn a_malformed_oversized_or_stalled_client_costs_only_its_own_connection() {
    let rig = Rig::new();
    rig.guarded("true").ok();
    let (daemon, connect) = (rig.daemon(), || {
        UnixStream::connect(format!("{STATE}/wardend.sock")).unwrap()
    });
    let mut stalled: Vec<_> = (0..200).map(|_| connect()).collect();
    stalled[0].write_all(b"{\"answ").unwrap();
    let launch =
        br#"{"launch":{"launch":{"command":"","folder":"","workspace":null,"terminal":false},"gate":1}}"#;
    for message in [
        &b"\xff\x00garbage"[..],
        &[b'['; 100_000],
        &vec![b' '; 1 << 20],
        br#"{"attach":{"run":"x"}}"#,
        launch,
    ] {
        let (mut client, mut reply) = (connect(), Vec::new());
        let _ = client.write_all(&[message, b"\n"].concat());
        let _ = client.shutdown(std::net::Shutdown::Write);
        let _ = client.read_to_end(&mut reply);
        assert!(String::from_utf8_lossy(&reply).contains("\"error\""));
    }
    rig.guarded("true").ok();
    assert_eq!(rig.daemon(), daemon);
}

#[test]
fn a_full_disk_allows_nothing_until_there_is_room_again() {
    let rig = Rig::new();
    rig.sh(&format!("mkdir -p {STATE}")).ok();
    rig.tmpfs(STATE, "size=256k,uid=65534,mode=700");
    let _owner = rig.approver();
    let job = rig.start_guarded("", "until [ -e go ]; do :; done; while /bin/true; do :; done; echo halted; until /bin/true; do :; done 2>/dev/null");
    rig.active_run();
    rig.sh(&format!("cat /dev/zero > {STATE}/filler; touch go"))
        .ok();
    job.expect("halted");
    job.expect("could not be recorded");
    rig.sh("warden run -- touch ran")
        .exits(125)
        .says("No space left");
    rig.as_root(&format!("mount -o remount,size=64m {STATE}"))
        .ok();
    job.finish().ok();
    rig.sh("warden audit verify").ok();
}
