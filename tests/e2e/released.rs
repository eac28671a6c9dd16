//! What the released commit 360b131 stored opens whole, and can be used.
//!
//! `tests/fixtures/released/make` made the archive, and shows what is in it. Its keys are throw-aways.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::device::{Device, answer, opened};
use crate::rig::{HOME, Job, Rig, STATE, UID, UNATTENDED, USER_POLICY};

const ARCHIVE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/fixtures/released/360b131.tar.gz"
);
const DEFINITIONS: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/fixtures/released/360b131-definitions.tar.gz"
);
const PAIRED_SEED: [u8; 32] = [1; 32];
const REVOKED_SEED: [u8; 32] = [2; 32];
const USER_APP: &str = "https://127.0.0.1:8443/";
const CONTRACT: &str = "warden contract run --non-interactive";

fn unpack(rig: &Rig, folders: &str) {
    rig.as_root(&format!(
        "tar -xzf '{ARCHIVE}' -C / --numeric-owner --warning=no-timestamp {folders}"
    ))
    .ok();
}

/// A machine with the released home folder. No run has started on it.
fn unpacked() -> Rig {
    let rig = Rig::offline();
    rig.as_root("find . -mindepth 1 -delete").ok();
    unpack(&rig, &HOME[1..]);
    // Unpacked files have new inodes, and git would write each of them anew at a reset.
    rig.sh("git update-index -q --refresh").ok();
    rig
}

/// The same after the changelog's step for a deny that begins with a variable that may be unset.
fn released() -> Rig {
    let rig = unpacked();
    rig.write(
        USER_POLICY,
        rig.read(USER_POLICY).replace("${ARCHIVE}", "${ARCHIVE:-}"),
    );
    rig
}

/// The same without its waiting cards, which count or not by today's date.
fn released_without_cards() -> Rig {
    let rig = released();
    rig.sh(&format!("rm {STATE}/cards/*")).ok();
    rig
}

/// What the release printed, which the archive holds too.
fn printed(rig: &Rig, name: &str) -> Vec<Value> {
    serde_json::from_str(&rig.read(&format!("../{name}"))).unwrap()
}

/// Every field of `old` is in `new` with the same value. `new` may have more.
#[track_caller]
fn assert_holds(new: &Value, old: &Value) {
    match old.as_object() {
        Some(fields) => fields
            .iter()
            .for_each(|(name, value)| assert_holds(&new[name], value)),
        None => assert_eq!(new, old),
    }
}

/// Goes before a command, which then sees the clock as it was when the archive was made.
fn back_then(rig: &Rig) -> String {
    rig.tmpfs("/dev/shm", "mode=1777");
    let made: Timestamp = rig.read("../made").trim().parse().unwrap();
    format!(
        "export LD_PRELOAD='/usr/$LIB/faketime/libfaketimeMT.so.1' FAKETIME={:+} \
        FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1;",
        made.duration_since(Timestamp::now()).as_secs()
    )
}

#[test]
fn the_policy_decides_as_it_did() {
    let rig = released_without_cards();
    rig.sh("warden policy lint").ok();
    for (check, status) in [
        ("file ~/notes/open.txt read", 0),
        ("file ~/notes/open.txt write", 10),
        ("file ~/notes/private/closed.txt read", 16),
        ("file ~/notes/private/shared.txt read", 0),
        ("file ~/vault/gold read", 16),
        ("file ~/library/book.txt read", 0),
        ("file ~/reviews/one write", 10),
        ("--zone review file ~/reviews/one write", 0),
        ("shell 'make deploy now'", 16),
        ("network https://ads.tracker.example/", 16),
        ("network https://api.example.com/v1/orders", 0),
        ("network https://api.example.com/v1/admin/users", 16),
        ("shell 'git push origin main'", 10),
    ] {
        assert_eq!(
            rig.sh(&format!("warden check {check}")).status,
            status,
            "{check}"
        );
    }
    // The rule that an "always" wrote.
    rig.sh("cd ~/other; warden check shell 'git push origin main'")
        .ok();
    rig.sh("ARCHIVE=~/notes warden check file ~/notes/open.txt read")
        .exits(16);
    let script = "cat ~/notes/open.txt; cat ~/notes/private/closed.txt; echo $TEST_TOKEN-$COLOUR";
    assert_eq!(
        rig.start_guarded("TEST_TOKEN=a COLOUR=b", script)
            .finish()
            .ok(),
        "open\na-"
    );
}

#[test]
fn a_deny_that_begins_with_a_variable_holds_or_stops_the_launch() {
    let rig = unpacked();
    rig.sh("ARCHIVE=~/notes warden run -- cat ~/notes/open.txt")
        .exits(126);
    rig.sh("warden policy show").exits(0).says("${ARCHIVE}/**");
    rig.sh("warden run -- true")
        .exits(125)
        .says("${ARCHIVE} is not set")
        .says("${ARCHIVE:-}");
}

#[test]
fn trust_holds_and_so_does_a_narrowing_that_was_removed() {
    let rig = released_without_cards();
    rig.sh(&format!("{UNATTENDED} touch ~/shared/new")).ok();
    rig.sh(&format!("cd ~/other; {UNATTENDED} cat ledger"))
        .exits(126)
        .says("earlier version");
    rig.sh(&format!(
        "echo '# edited' >> .warden/policy.toml; {UNATTENDED} touch ~/shared/more"
    ))
    .exits(1);
}

#[test]
fn the_journal_verifies_whole_and_goes_on_under_its_key() {
    let rig = released_without_cards();
    let (old, new) = (printed(&rig, "entries.json"), rig.entries(""));
    assert!(old.len() == new.len() && old[0]["seq"].as_u64().unwrap() > 1);
    old.iter()
        .zip(&new)
        .for_each(|(old, new)| assert_holds(new, old));
    let before = rig.sh("warden audit verify --json").exits(0).json();
    assert_eq!(before["devices"][0]["approved"], 1);
    rig.sh("warden why $(cat ~/changing-run)")
        .exits(0)
        .says("git clean -fd");

    rig.guarded("/bin/echo later").ok();
    let after = rig.sh("warden audit verify --json").exits(0).json();
    let public_key = rig.read(&format!("{STATE}/journal/journal.pub"));
    assert!(after["key"] == before["key"] && public_key.contains(before["key"].as_str().unwrap()));
    assert!(
        rig.entries("")
            .iter()
            .any(|entry| entry["prev"] == old.last().unwrap()["hash"])
    );
    assert_eq!(
        rig.sh("wardend status --json").exits(0).json()["journal_error"],
        Value::Null
    );
}

#[test]
fn a_paired_device_still_answers_and_a_revoked_one_does_not() {
    let rig = released_without_cards();
    let job = rig.start_guarded("", "git reset --hard");
    let device = Device::with_seed(USER_APP, PAIRED_SEED);
    let card = device.card();
    let listed = rig.sh("wardend devices --json").json();
    assert_eq!(
        json!([listed[0]["name"], listed[0]["key"], listed[1]]),
        json!(["Pocket", device.public(), null])
    );
    // The device has pinned the daemon's key.
    let entries = printed(&rig, "entries.json");
    let signed = entries
        .iter()
        .find(|entry| entry["proof"].is_object())
        .unwrap();
    assert_eq!(card["key"], signed["proof"]["card"]["key"]);
    assert_eq!(device.view()["history"][0]["what"], "git push origin main");

    let revoked = Device::with_seed(USER_APP, REVOKED_SEED);
    assert_eq!(revoked.send(answer(&card, "once"))["cause"], "revoked");
    assert_eq!(device.send(answer(&card, "once"))["outcome"], "done");
    job.finish().ok();
    assert_eq!(
        rig.sh("warden audit verify --json").exits(0).json()["devices"][0]["approved"],
        2
    );
}

#[test]
fn the_app_keeps_the_certificate_that_the_phone_trusts() {
    let rig = released_without_cards();
    let stored = rig.read(&format!("{STATE}/phone/web.json"));
    let _daemon = rig.start(&format!("{} exec wardend serve", back_then(&rig)));
    Device::with_seed(USER_APP, PAIRED_SEED).send(json!({ "op": "sync" }));
    let served = rig
        .sh("openssl s_client -connect 127.0.0.1:8443 < /dev/null | openssl x509")
        .ok();
    assert!(
        served.lines().count() > 3 && served.lines().all(|line| stored.contains(line)),
        "{served}"
    );
}

#[test]
fn waiting_cards_are_listed_and_their_answers_count() {
    let rig = released();
    let back_then = back_then(&rig);
    let sh = |script: &str| rig.sh(&format!("{back_then} {script}"));
    let daemon = rig.start(&format!("{back_then} exec wardend serve"));
    daemon.expect("serving at");
    let (old, new) = (printed(&rig, "cards.json"), rig.cards());
    assert!(old.len() == 3 && new.len() == 3, "{new:#?}");
    for (old, new) in old.iter().zip(&new) {
        for field in [
            "id", "run", "created", "expires", "kind", "what", "folder", "reason", "risk",
        ] {
            assert_eq!(new[field], old[field]);
        }
    }
    let [command, file, contract] = [0, 1, 2].map(|index| old[index]["id"].as_str().unwrap());

    rig.make_work();
    sh(&format!("warden approve {command}")).ok();
    sh("PATH=/var/lib/rig/bin:/usr/bin warden run -- git reset --hard").ok();
    assert!(!rig.has_work());
    sh(&format!("warden approve {file} --always")).ok();
    assert!(rig.read(USER_POLICY).contains("far.txt"));
    assert_eq!(
        sh(&format!("{UNATTENDED} cat ~/elsewhere/far.txt")).ok(),
        "far"
    );
    sh(&format!("warden approve {contract}")).ok();
    assert_eq!(
        sh("warden contract run --manifest .warden/later.json -- echo later").ok(),
        "later"
    );
    assert_eq!(rig.cards(), [] as [Value; 0]);
}

#[test]
fn manifests_hold_and_counters_count_on() {
    let rig = released_without_cards();
    let audit = "warden audit --path .warden/audit.jsonl verify --json";
    let before = rig.sh(audit).exits(0).json();
    assert_eq!(
        rig.sh("warden contract key").ok(),
        rig.read("../approver-key").trim()
    );
    // Two of its three runs are used up.
    assert_eq!(
        rig.sh(&format!("{CONTRACT} --max-runs 3 -- echo counted"))
            .ok(),
        "counted"
    );
    rig.sh(&format!("{CONTRACT} --max-runs 3 -- echo counted"))
        .exits(20)
        .says("max_runs_exhausted");
    rig.sh(&format!("{CONTRACT} --max-runs 3 -- echo other"))
        .exits(12);
    rig.sh(&format!(
        "{CONTRACT} --manifest .warden/old.json -- echo old"
    ))
    .exits(10)
    .says("revoked");
    rig.sh("warden recipe inspect ~/other/greet.packed.json")
        .ok();
    let after = rig.sh(audit).exits(0).json();
    assert!(
        after["key"] == before["key"] && after["entries"].as_u64() > before["entries"].as_u64()
    );
}

#[test]
fn approved_definitions_run_as_they_were_approved() {
    let rig = Rig::new();
    rig.as_root(&format!(
        "tar -xzf '{DEFINITIONS}' --warning=no-timestamp; chown -R {UID}:{UID} ."
    ))
    .ok();
    rig.write("../.config/warden/trusted-keys", rig.read("key"));
    let run = |what: &str| rig.sh(&format!("{CONTRACT} {what}"));
    let recoloured = run("--json --trust reviewed_internal -- echo production");
    assert_eq!(recoloured.exits(0).json()["riskLevel"], "red");
    run("--trust generated -- echo production").exits(12);
    assert_eq!(
        run("--template templates/where.json").ok(),
        format!("{HOME}/project")
    );
    rig.sh("warden template diff --template templates/where.json")
        .ok();
    assert_eq!(
        run("--recipe braces --allow-unverified").ok(),
        "{{user.name}}"
    );
    let bundled = run("--recipe git-branch-cleanup --json");
    assert_eq!(bundled.exits(0).json()["sourcePath"], "bundled");

    let flow = "warden workflow run --definition workflows/old.json";
    let revoke =
        "warden contract revoke /var/lib/rig/home/project/.warden/workflows/default.approved.json";
    rig.sh(&format!("{flow} --non-interactive"))
        .exits(0)
        .says(revoke);
    assert!(rig.path("workflows/near").exists() && !rig.path("far").exists());
    rig.sh(&format!(
        "sed -i s/near/next/ workflows/old.json; {flow} --non-interactive"
    ))
    .exits(12);
    rig.sh(revoke).ok();
    rig.approving(flow).ok();
    assert!(rig.path("far").exists());
}

#[test]
fn undo_data_shows_the_changes_and_takes_them_back() {
    let rig = released_without_cards();
    let diff = rig.sh("warden diff $(cat ~/changing-run)").exits(0);
    diff.says("-uncommitted work")
        .says("+changed")
        .says("-doomed")
        .says("made/new.txt");
    rig.sh("warden undo --yes $(cat ~/changing-run)").ok();
    assert!(rig.has_work());
    let tree = "find . -mindepth 1 -name '.[a-z]*' -prune -o -printf '%P %y %m\\n' | LC_ALL=C sort";
    assert_eq!(
        rig.sh(tree).ok(),
        "doomed.txt f 644\nfile f 644\nlink l 777\nsrc d 755\nsrc/old d 755\nsrc/old/kept.txt f 644\ntool.sh f 644"
    );
    let content =
        "cat doomed.txt src/old/kept.txt; readlink link; git log --format=%s; git status -s -uno";
    assert_eq!(rig.sh(content).ok(), "doomed\nkept\nfile\nfirst\n M file");
}

#[test]
fn the_service_keeps_its_policy_journal_and_device() {
    let rig = released_without_cards();
    unpack(&rig, "etc/warden var/lib/warden");
    rig.as_root("wardend serve --check").ok();
    let service = Job::start(rig.command(0, &[], "exec wardend serve"));
    service.expect("serving at");
    rig.sh(&format!("{UNATTENDED} id"))
        .exits(126)
        .says("site.toml");
    // The lock stands against the user's own rule for this command.
    let job = rig.start("cd ~/other; exec warden run -- git push origin main");
    let device = Device::with_seed("https://127.0.0.1:843/", PAIRED_SEED);
    let card = device.card();
    assert_eq!(opened(&card)["what"], "git push origin main");
    device.send(answer(&card, "deny"));
    job.finish().exits(126);
    assert_eq!(
        rig.as_root("warden audit verify --json").exits(0).json()["devices"][0]["denied"],
        2
    );
}
