//! A lost key, a damaged journal or another lost file shows in every status, until the owner acknowledges it.

use serde_json::{Value, json};

use crate::device::Device;
use crate::rig::{Rig, STATE, UID, USER_POLICY, kill, until};

/// Goes before a command that works on the journal's files.
fn in_journal(command: &str) -> String {
    format!("cd {STATE}/journal; {command}")
}

/// A journal of several files, and no daemon.
fn with_journal() -> Rig {
    let rig = Rig::offline();
    rig.write(USER_POLICY, "[journal]\nmax_size = \"200KB\"\n");
    for _ in 0..3 {
        rig.guarded("for n in $(seq 80); do /bin/true $n; done")
            .ok();
    }
    stop(&rig);
    rig
}

fn stop(rig: &Rig) {
    kill(&rig.daemon(), libc::SIGTERM);
}

fn alerts(rig: &Rig) -> Value {
    rig.sh("wardend status --json").json()["alerts"].take()
}

#[track_caller]
fn assert_status_and_verify_say(rig: &Rig, text: &str) {
    assert!(
        alerts(rig).to_string().contains(text),
        "{text} is not in {}",
        alerts(rig)
    );
    rig.sh("wardend status")
        .says(text)
        .says("wardend acknowledge");
    rig.sh("warden audit verify").says(text);
}

#[track_caller]
fn assert_healthy(rig: &Rig) {
    let launch = rig.guarded("true").exits(0);
    assert!(!launch.stderr.contains("acknowledge"), "{launch:?}");
    let status = rig.sh("wardend status --json").json();
    assert_eq!(
        json!([status["alerts"], status["journal_error"]]),
        json!([[], null])
    );
    rig.sh("warden audit verify").ok();
}

#[test]
fn after_a_lost_key_old_entries_verify_and_every_status_says_so() {
    let rig = with_journal();
    let public = format!("{STATE}/journal/journal.pub");
    let another = format!("echo warden-ed25519-private-v1 {} >", "7".repeat(64));
    for (round, (spoil, mishap)) in [
        ("rm", "removed"),
        ("echo nonsense >", "damaged"),
        (&another, "replaced"),
    ]
    .into_iter()
    .enumerate()
    {
        let before = rig.sh("warden audit verify --json").exits(0).json();
        let public_keys = rig.read(&public);
        rig.sh(&in_journal(&format!("{spoil} journal.key"))).ok();
        let text = format!("journal.key, was {mishap}");
        assert_status_and_verify_say(&rig, &text);

        rig.guarded("true").exits(0).says(&text);
        stop(&rig);
        rig.guarded("true").exits(0).says(&text);
        assert_status_and_verify_say(&rig, &text);
        assert!(
            rig.sh("wardend status --json").json()["journal_error"]
                .as_str()
                .unwrap()
                .contains(&text)
        );
        let after = rig.sh("warden audit verify --json").exits(0).json();
        assert!(
            after["entries"].as_u64() > before["entries"].as_u64() && after["key"] != before["key"]
        );
        assert_eq!(
            after["earlierKeys"][round],
            json!({ "key": before["key"], "lastEntry": before["entries"] })
        );
        assert!(rig.read(&public).starts_with(&public_keys));

        rig.sh("wardend acknowledge").exits(0).says(&text);
        assert_healthy(&rig);
        rig.sh("warden audit verify")
            .says("Its key changed after entry");
        stop(&rig);
    }
    assert_eq!(
        rig.sh(&in_journal("cat journal.key.damaged-*")).ok(),
        "nonsense"
    );
    assert_eq!(rig.entries("--event alert_acknowledged").len(), 3);
}

#[test]
fn what_can_be_written_again_is_and_the_status_says_so() {
    let rig = with_journal();
    let key = rig.sh("warden audit verify --json").json()["key"].take();
    for (is_running, spoil, text) in [
        (false, "rm journal.pub", "journal.pub was removed"),
        (false, "echo > journal.pub", "journal.pub was damaged"),
        (true, "rm journal.key", "journal.key was removed"),
        (true, "echo > journal.pub", "journal.pub was damaged"),
        (true, "rm journal.head", "the head cannot be read"),
    ] {
        if is_running {
            rig.sh("warden run -- true; warden audit verify").ok();
        }
        rig.sh(&in_journal(spoil)).ok();
        if !is_running {
            rig.guarded("true").exits(0).says(text);
        }
        assert_status_and_verify_say(&rig, text);
        assert_eq!(
            rig.sh("warden audit verify --json").exits(0).json()["key"],
            key
        );
        assert_eq!(
            rig.sh("wardend acknowledge --json").exits(0).json()["set_aside"],
            Value::Null
        );
        stop(&rig);
        assert_healthy(&rig);
        stop(&rig);
    }
}

#[test]
fn damage_shows_until_the_journal_is_set_aside_whole() {
    let rig = with_journal();
    rig.sh(&format!("cp -a {STATE} ~/sound")).ok();
    let oldest = "$(ls journal-*.jsonl | head -1)";
    for spoil in [
        "sed -i '$d' journal.jsonl",
        "rm journal.jsonl",
        "rm journal.head",
        "printf X | dd of=journal.jsonl bs=1 seek=30 conv=notrunc",
        &format!("sed -i '2s/exec/file/' {oldest}"),
        &format!("rm {oldest}"),
    ] {
        for is_running in [false, true] {
            // The daemon writes a head that it holds again.
            if is_running && spoil == "rm journal.head" {
                continue;
            }
            rig.sh(&format!("rm -r {STATE}; cp -a ~/sound {STATE}"))
                .ok();
            assert_healthy(&rig);
            if !is_running {
                stop(&rig);
            }
            rig.sh(&in_journal(spoil)).ok();
            assert_ne!(alerts(&rig), json!([]), "{spoil}");
            rig.guarded("true").ok();
            stop(&rig);
            rig.guarded("true").exits(0).says("wardend acknowledge");
            rig.sh("warden audit verify").exits(22);

            let evidence = rig.sh(&in_journal("cat journal*.jsonl")).ok();
            let folder = rig.sh("wardend acknowledge --json").exits(0).json()["set_aside"].take();
            let folder = folder.as_str().unwrap();
            assert!(
                rig.sh(&format!("cd {folder}; cat journal*.jsonl"))
                    .ok()
                    .starts_with(&evidence)
            );
            rig.sh(&format!(
                "warden audit verify --path {folder}/journal.jsonl"
            ))
            .exits(22);
            assert_healthy(&rig);
            assert_eq!(rig.entries("--event journal_set_aside").len(), 1);
            stop(&rig);
        }
    }
}

#[test]
fn without_its_head_the_entries_still_verify() {
    let rig = with_journal();
    let entries = rig.sh("warden audit verify --json").json()["entries"].take();
    rig.sh(&in_journal("rm journal.head")).ok();
    assert_eq!(
        rig.sh("warden audit verify --json").exits(22).json()["entries"],
        entries
    );
    assert_eq!(
        rig.sh("warden run -- true; warden audit verify --json")
            .exits(22)
            .json()["entries"],
        entries
    );
}

#[test]
fn a_journal_that_is_gone_altogether_is_missed() {
    let rig = Rig::offline();
    for spoil in ["rm -r ../journal", "rm -r *"] {
        for is_running in [false, true] {
            assert_healthy(&rig);
            if !is_running {
                stop(&rig);
            }
            rig.sh(&in_journal(spoil)).ok();
            assert_status_and_verify_say(&rig, "journal");
            rig.guarded("true").exits(0).says("wardend acknowledge");
            rig.sh("wardend acknowledge").ok();
        }
    }
    assert_healthy(&rig);
}

#[test]
fn the_doctor_and_the_phone_tell_of_it_and_lost_devices_are_missed() {
    let rig = Rig::offline();
    let device = Device::paired(&rig, UID, "");
    assert_eq!(device.view()["alerts"], json!([]));
    stop(&rig);
    rig.sh(&in_journal("rm journal.key")).ok();
    rig.sh("warden doctor")
        .says("GUARD.FAULT")
        .says("journal.key, was removed");
    rig.guarded("true").ok();
    until("the phone is told", || {
        device.view()["alerts"][0]
            .as_str()?
            .contains("journal.key")
            .then_some(())
    });
    rig.sh("wardend acknowledge").ok();
    stop(&rig);

    rig.sh(&format!("rm -r {STATE}/phone")).ok();
    rig.guarded("true")
        .exits(0)
        .says("devices.json was removed");
    assert_status_and_verify_say(&rig, "web.json was removed");
    assert_eq!(rig.entries("--event alert").len(), 2);
}

#[test]
fn the_service_tells_systemd_and_only_root_acknowledges() {
    let rig = Rig::offline();
    let service = rig.serve("");
    rig.guarded("true").ok();
    kill(&rig.daemon(), libc::SIGTERM);
    drop(service);
    rig.as_root("rm /var/lib/warden/journal/journal.key").ok();
    let manager = std::os::unix::net::UnixDatagram::bind("/run/notify").unwrap();
    manager.set_nonblocking(true).unwrap();
    let service =
        crate::rig::Job::start(rig.command(0, &[], "NOTIFY_SOCKET=/run/notify exec wardend serve"));
    service.expect("serving at");
    let next_line = || {
        let mut message = [0; 2048];
        let length = manager.recv(&mut message).ok()?;
        let message = String::from_utf8_lossy(&message[..length]);
        message
            .lines()
            .find_map(|line| line.strip_prefix("STATUS="))
            .map(String::from)
    };
    assert!(until("systemd is told", next_line).contains("journal.key, was removed"));
    assert_status_and_verify_say(&rig, "journal.key, was removed");
    rig.sh("wardend acknowledge").exits(1).says("needs root");
    rig.as_root("wardend acknowledge").ok();
    until("the line is clear", || {
        next_line().filter(|line| !line.contains("alert"))
    });
}

#[test]
fn approvals_outlast_the_key_that_signed_them() {
    let rig = Rig::new();
    rig.approving("warden contract run -- true").ok();
    let old = rig.sh("warden contract key").ok();
    rig.sh(&format!("rm {STATE}/approver.key")).ok();
    assert_ne!(rig.sh("warden contract key").says("was removed").ok(), old);
    rig.sh("warden contract run --non-interactive -- true").ok();
}
