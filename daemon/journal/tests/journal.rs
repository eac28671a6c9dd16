//! The journal under tampering, crashes and rotation.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use ed25519_dalek::SigningKey;
use serde_json::json;
use warden_journal::signing::{hash, signed};
use warden_journal::{Journal, Limits};
use warden_protocol::phone::{self, Presence};
use warden_protocol::{Details, Event, EventName, Link, Recall, Status, Verification};

const ROOMY: Limits = Limits {
    file: 1 << 30,
    total: 1 << 31,
};

fn events(count: usize) -> Vec<Event> {
    vec![
        Event::now(
            EventName::Exec,
            Status::Allowed,
            Details {
                what: Some("ls".into()),
                ..Details::default()
            }
        );
        count
    ]
}

fn filled(limits: Limits, writes: usize) -> (tempfile::TempDir, PathBuf, Journal) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.jsonl");
    let mut journal = Journal::open(&path, limits).unwrap();
    (0..writes).for_each(|_| journal.append(events(3)).unwrap());
    journal.sync().unwrap();
    (folder, path, journal)
}

fn verify(path: &Path) -> Verification {
    warden_journal::read(path, path, |_| ControlFlow::Continue(()))
}

#[test]
fn any_changed_byte_is_found_on_its_line() {
    let (_folder, path, _) = filled(ROOMY, 3);
    let (original, mut random) = (fs::read(&path).unwrap(), fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        let (mut bytes, at) = (original.clone(), random.usize(..original.len()));
        bytes[at] ^= 1 << random.u8(..8);
        fs::write(&path, bytes).unwrap();
        let line = original[..at].iter().filter(|&&byte| byte == b'\n').count() as u64 + 1;
        assert_eq!(verify(&path).fault.unwrap().line, Some(line));
    }
}

#[test]
fn a_chain_rewritten_without_the_key_does_not_verify() {
    let ((_a, path, _), (_b, forged, _)) = (filled(ROOMY, 2), filled(ROOMY, 2));
    fs::copy(&forged, &path).unwrap();
    assert!(verify(&path).fault.unwrap().problem.contains("signature"));
    fs::copy(forged.with_extension("head"), path.with_extension("head")).unwrap();
    assert!(verify(&path).fault.unwrap().problem.contains("head"));
}

#[test]
fn a_crash_at_any_point_of_a_write_loses_only_that_write() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..20 {
        let (_folder, path, mut journal) = filled(ROOMY, 1);
        journal.append(events(2)).unwrap();
        let whole = fs::read(&path).unwrap().len();
        journal.append(events(2)).unwrap();
        let bytes = fs::read(&path).unwrap();
        let torn = &bytes[..random.usize(whole + 1..bytes.len())];
        fs::write(&path, torn).unwrap();
        assert_eq!((verify(&path).fault, verify(&path).entries), (None, 5));

        Journal::open(&path, ROOMY).unwrap();
        assert_eq!((verify(&path).fault, verify(&path).entries), (None, 6));
        assert_eq!(
            fs::read(path.with_extension("torn-5")).unwrap(),
            torn[whole..]
        );
    }
}

#[test]
fn a_restart_does_not_launder_a_cut_tail() {
    for also_remove_head in [false, true] {
        let (_folder, path, _) = filled(ROOMY, 2);
        let text = fs::read_to_string(&path).unwrap();
        fs::write(
            &path,
            text.split_inclusive('\n').take(3).collect::<String>(),
        )
        .unwrap();
        if also_remove_head {
            fs::remove_file(path.with_extension("head")).unwrap();
        }
        Journal::open(&path, ROOMY).unwrap();
        assert_eq!(verify(&path).fault.unwrap().line, Some(4));
    }
}

#[test]
fn rotation_keeps_the_chain_and_a_removed_file_shows() {
    let limits = Limits::for_total(32_000);
    let (folder, path, _) = filled(limits, 100);
    Journal::open(&path, limits)
        .unwrap()
        .append(events(1))
        .unwrap();
    assert_eq!(verify(&path).fault, None);
    let files = fs::read_dir(folder.path())
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let rotated: Vec<_> = files
        .filter(|file| file.to_str().unwrap().contains("journal-"))
        .collect();
    assert!((2..8).contains(&rotated.len()));
    for file in rotated {
        let aside = file.with_extension("aside");
        fs::rename(&file, &aside).unwrap();
        assert!(verify(&path).fault.is_some());
        fs::rename(aside, file).unwrap();
    }
}

#[test]
fn an_entry_is_kept_pruned_or_lost() {
    let (_folder, _, mut journal) = filled(Limits::for_total(32_000), 0);
    let mut heads = Vec::new();
    for _ in 0..100 {
        journal.append(events(3)).unwrap();
        heads.push(Link {
            seq: journal.entries(),
            hash: journal.last_hash().into(),
        });
    }
    let mut found: Vec<_> = heads.iter().map(|head| journal.presence(head)).collect();
    found.dedup();
    assert_eq!(found, [Presence::Pruned, Presence::Kept]);
    let (_other, _, rewritten) = filled(ROOMY, 50);
    assert!(
        heads
            .iter()
            .all(|head| rewritten.presence(head) == Presence::Lost)
    );
}

#[test]
fn the_journals_own_key_cannot_make_up_a_devices_answer() {
    let (device, daemon) = (
        SigningKey::from_bytes(&[1; 32]),
        SigningKey::from_bytes(&[2; 32]),
    );
    let time = "2026-01-01T00:00:00Z";
    let card = json!({
        "id": "c", "run": "r", "uid": 0, "user": "", "created": time, "expires": time, "waiting": true, "question": "",
        "kind": "command", "what": "ls", "program": "", "folder": "/", "rule": "", "reason": "", "risk": "low",
        "parents": [], "environment": [], "grants": "", "may_approve": true,
    });
    let card = signed(&daemon, phone::CARD, card.to_string());
    let request = json!({
        "v": 1, "nonce": "", "expires": time, "op": "answer", "card": "c", "hash": hash(&card.text), "answer": "once",
    });
    let request = signed(&device, phone::REQUEST, request.to_string());
    let honest = json!({
        "time": time, "event": "answer", "status": "approved", "run": "r", "uid": 0, "what": "ls", "folder": "/",
        "card": "c", "answer": "once", "device": request.key, "proof": { "card": card, "request": request },
    });
    let fault = |event: String| {
        let (_folder, path, mut journal) = filled(ROOMY, 0);
        journal
            .append(vec![serde_json::from_str(&event).unwrap()])
            .unwrap();
        verify(&path).fault
    };
    assert_eq!(fault(honest.to_string()), None);
    for (from, to) in [
        ("\"ls\"", "\"rm\""),
        ("\"once\"", "\"run\""),
        ("once", "run"),
        ("\"proof\"", "\"no\""),
    ] {
        assert!(
            fault(honest.to_string().replace(from, to))
                .unwrap()
                .problem
                .contains("device signed")
        );
    }
}

#[test]
fn a_run_is_recalled_whole_across_blocks_and_files() {
    let (_folder, path, mut journal) = filled(
        Limits {
            file: 3 << 20,
            total: 1 << 30,
        },
        1,
    );
    let event = |name, status, run: &str, uid, what: String| {
        let details = Details {
            what: Some(what),
            workspace: Some(format!("/{run}")),
            ..Details::default()
        };
        Event::now(name, status, details).of_run(run, uid)
    };
    let starts = [("a", 1), ("b", 1), ("c", 2)]
        .map(|(run, uid)| event(EventName::RunStart, Status::Ok, run, uid, String::new()));
    journal.append(starts.into()).unwrap();
    let (mut random, mut refused) = (fastrand::Rng::with_seed(3), Vec::new());
    for number in 0..60 {
        let (run, is_refused) = (["a", "b"][random.usize(..2)], random.bool());
        let what = format!(
            r#"{number} "run":"a" {}"#,
            "x".repeat(random.usize(..150_000))
        );
        refused.extend((run == "a" && is_refused).then(|| what.clone()));
        let status = if is_refused {
            Status::Denied
        } else {
            Status::Allowed
        };
        journal
            .append(vec![event(EventName::Exec, status, run, 1, what)])
            .unwrap();
    }
    let recalled = |wanted: Recall| {
        let mut found = Vec::new();
        let keep = |entry: warden_protocol::Entry| {
            found.insert(0, entry.event);
            Ok(())
        };
        warden_journal::recall(&path, &wanted, |entry| entry.event.uid == Some(1), keep).unwrap();
        found
    };
    let runs =
        |wanted| Vec::from_iter(recalled(wanted).into_iter().map(|event| event.run.unwrap()));
    assert!(
        recalled(Recall::Refusals("a".into()))
            .into_iter()
            .map(|event| event.details.what.unwrap())
            .eq(refused)
    );
    assert_eq!(runs(Recall::LatestStart), ["b"]);
    assert_eq!(runs(Recall::LatestStartIn(Some("/a".into()))), ["a"]);
    assert_eq!(runs(Recall::Start("a".into())), ["a"]);
    assert!(
        runs(Recall::Start("c".into())).is_empty() && runs(Recall::LatestStartIn(None)).is_empty()
    );
}

#[test]
fn an_intact_journal_opens_with_nothing_written() {
    let (_folder, path, journal) = filled(ROOMY, 2);
    drop(journal);
    fs::create_dir(path.with_extension("head.draft")).unwrap();
    assert_eq!(Journal::open(&path, ROOMY).unwrap().entries(), 6);
}

#[test]
fn a_later_key_cannot_vouch_for_entries_in_the_name_of_an_earlier_one() {
    let ((_a, path, owners), (_b, forged, _)) = (filled(ROOMY, 1), filled(ROOMY, 1));
    let public = |path: &Path| fs::read_to_string(path.with_extension("pub")).unwrap();
    // Only the last of the three forged entries is signed.
    let keys = format!("{}{} from 3\n", public(&path), public(&forged).trim());
    assert!(keys.contains(&owners.public_key()));
    fs::write(forged.with_extension("pub"), keys).unwrap();
    assert!(
        verify(&forged)
            .fault
            .unwrap()
            .problem
            .contains("has not signed it")
    );
}

#[test]
fn a_change_of_key_that_a_crash_cut_short_is_still_recorded() {
    let (_folder, path, journal) = filled(ROOMY, 2);
    drop(journal);
    let files =
        [path.clone(), path.with_extension("head")].map(|file| (fs::read(&file).unwrap(), file));
    fs::remove_file(path.with_extension("key")).unwrap();
    Journal::open(&path, ROOMY).unwrap();
    files
        .iter()
        .for_each(|(content, file)| fs::write(file, content).unwrap());
    let findings = Journal::open(&path, ROOMY).unwrap().take_findings();
    assert!(matches!(
        findings[..],
        [Event {
            event: EventName::JournalKeyChanged,
            ..
        }]
    ));
    let found = verify(&path);
    assert_eq!(
        (found.fault, found.entries, found.earlier_keys.len()),
        (None, 7, 1)
    );
}

#[test]
fn its_own_writing_never_makes_a_journal_suspect() {
    let (_folder, _, mut journal) = filled(Limits::for_total(32_000), 0);
    for round in 0..200 {
        journal.append(events(3)).unwrap();
        if round % 3 > 0 {
            journal.sync().unwrap();
        }
        journal.inspect().unwrap();
        assert!(
            !journal.take_suspicion() && journal.take_findings().is_empty(),
            "round {round}"
        );
    }
}

#[test]
fn appends_go_on_during_a_sync_and_a_slow_sync_does_not_move_the_head_back() {
    let limits = Limits {
        file: 2000,
        total: 1 << 30,
    };
    let (_folder, path, mut journal) = filled(limits, 1);
    journal.append(events(1)).unwrap();
    let first = journal.begin_sync();
    journal.append(events(1)).unwrap();
    journal.finish_sync(first.run().unwrap());
    assert_eq!((journal.synced().seq, journal.entries()), (4, 5));

    // The file is rotated several times before this one gets to the disk.
    let slow = journal.begin_sync();
    for _ in 0..20 {
        journal.append(events(3)).unwrap();
    }
    journal.sync().unwrap();
    let head = fs::read(path.with_extension("head")).unwrap();
    journal.finish_sync(slow.run().unwrap());
    assert_eq!(fs::read(path.with_extension("head")).unwrap(), head);
    assert_eq!(journal.synced().seq, 65);
    let report = verify(&path);
    assert_eq!((report.entries, report.fault), (65, None));
}
