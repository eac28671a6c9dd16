//! `warden contract`: approval, drift, limits, and what a contract enforces.

use serde_json::json;

use crate::device::{Device, answer};
use crate::internet::Internet;
use crate::pty::Screen;
use crate::rig::{Output, Rig, UID};

pub const RUN: &str = "warden contract run";
const CI: &str = "warden contract run --non-interactive";

impl Rig {
    /// Runs a command that asks for an approval, which the owner gives from elsewhere.
    #[track_caller]
    pub fn approving(&self, script: &str) -> Output {
        let first = self.sh(script);
        let Some((_, card)) = first
            .stderr
            .split_once("no terminal; run it on one, or give `")
        else {
            return first;
        };
        self.sh(card.split('`').next().unwrap()).ok();
        self.sh(script)
    }
}

#[test]
fn a_typed_approval_is_reused_exactly() {
    let rig = Rig::new();
    rig.sh(&format!("{CI} -- echo one")).exits(10);
    rig.sh(&format!("{RUN} -- echo one")).exits(17);
    for (keys, status) in [("approve\r", 11), ("\x03", 11), ("APPROVE\r", 0)] {
        let mut screen =
            Screen::start(&rig, &format!("{RUN} --trust reviewed_internal 'echo one'"));
        screen.expect("risk: green");
        screen.expect("Type APPROVE");
        screen.send(keys);
        assert_eq!(screen.finish(), Some(status));
    }
    let again = format!("{CI} --trust reviewed_internal");
    assert_eq!(rig.sh(&format!("{again} -- echo one")).ok(), "one");
    assert_eq!(
        rig.sh(&format!("{again} --json -- echo one"))
            .exits(0)
            .json()["worker"]["stdout"],
        "one\n"
    );
    let drifted = rig
        .sh(&format!("{again} --json -- echo two"))
        .exits(12)
        .json();
    assert_eq!(
        drifted["drift"]["diffs"][0]["description"],
        r#"contract.args: ["one"] -> ["two"]"#
    );
    rig.sh(&format!("{again} --write .. -- echo one"))
        .exits(12)
        .says("contract.writablePaths");
    let events = rig.sh(&format!("{again} --json-stream -- echo one")).ok();
    let events = events
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["event"].clone());
    assert_eq!(
        json!(Vec::from_iter(events)),
        json!([
            "execution_start",
            "step_started",
            "step_completed",
            "execution_end",
            null
        ])
    );
    rig.sh(&format!("{RUN} 'ls | wc'")).exits(1).says("--shell");

    let audit = "warden audit --path .warden/audit.jsonl";
    assert_eq!(
        rig.sh(&format!(
            "{audit} query --status drift_detected,approval_denied | wc -l"
        ))
        .ok(),
        "4"
    );
    assert_eq!(rig.entries("--status drift_detected").len(), 2);
    rig.sh(&format!("{audit} verify")).ok();
    rig.sh(&format!("sed -i '$d' .warden/audit.jsonl; {audit} verify"))
        .exits(22);
}

#[test]
fn a_manifest_counts_by_its_signature_until_it_is_revoked() {
    let rig = Rig::offline();
    let (phone, job) = (
        Device::paired(&rig, UID, ""),
        rig.start(&format!("{RUN} -- cat file")),
    );
    phone.send(answer(&phone.card(), "once"));
    job.finish().ok();
    assert!(rig.sh("warden audit verify").ok().contains("signed 1 yes"));
    let key = rig.sh("warden contract key").ok();
    rig.sh(
        "git add .warden && git commit -qm approval && git clone -q . ~/elsewhere && mkdir ~/ci",
    )
    .ok();
    // Another state folder has none of the approver's keys, as in CI.
    let ci = format!("cd ~/elsewhere; XDG_STATE_HOME=~/ci {CI}");
    rig.sh(&format!("{ci} -- cat file"))
        .exits(10)
        .says("is not trusted");
    assert_eq!(
        rig.sh(&format!("{ci} --trusted-key {key} -- cat file"))
            .ok(),
        "committed"
    );
    rig.sh(&format!(
        "{ci} --approved-manifest .warden/approved.json -- cat file"
    ))
    .ok();
    rig.sh(&format!(
        "{ci} --approved-manifest .warden/approved.json --trusted-key {} -- cat file",
        "1".repeat(64)
    ))
    .exits(10);
    rig.sh(&format!(
        r"sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' .warden/approved.json; {CI} -- cat file"
    ))
    .ok();
    rig.sh(&format!(
        "sed -i 's/\"file\"/\"work\"/' .warden/approved.json; {RUN} -- cat work"
    ))
    .exits(10)
    .says("signature");
    rig.sh(&format!(
        "git checkout -q .warden; warden contract revoke; git checkout -q .warden; {CI} -- cat file"
    ))
    .exits(10)
    .says("revoked");
}

#[test]
fn a_run_cannot_approve_its_own() {
    let rig = Rig::new();
    let typed = format!("script -qec '{RUN} -- true' /dev/null <<< APPROVE");
    rig.guarded(&typed).exits(16);
    rig.sh(&format!("{RUN} -- true")).exits(17);
    assert_ne!(
        rig.guarded(&format!(
            "warden approve {}",
            rig.card()["id"].as_str().unwrap()
        ))
        .status,
        0
    );
    assert!(!rig.path(".warden/approved.json").exists());
    rig.write(
        crate::rig::USER_POLICY,
        "[approval]\napprovers = [\"device\"]\n",
    );
    let mut screen = Screen::start(&rig, &format!("{RUN} -- true"));
    screen.expect("Type APPROVE");
    screen.send("APPROVE\r");
    screen.expect("warden: ");
    screen.send("no\r");
    assert_eq!(screen.finish(), Some(11));
    rig.write(crate::rig::USER_POLICY, "");
    rig.sh(&typed).ok();
}

#[test]
fn paths_variables_and_programs_are_enforced() {
    let rig = Rig::new();
    rig.write("out/kept", "");
    rig.write("try.sh", "for f in out/new file .warden/approved.json /tmp/contract-$$; do (echo x >> $f) 2>&- && echo wrote $f; done; echo x > $TMPDIR/x; rm -f /tmp/contract-$$");
    assert_eq!(
        rig.approving(&format!("{RUN} --write out -- sh try.sh"))
            .ok(),
        "wrote out/new"
    );
    rig.sh("warden audit --path .warden/audit.jsonl query --status denied | grep -q project/file")
        .ok();
    assert_eq!(
        rig.approving(&format!("{RUN} -- sh try.sh")).ok(),
        "wrote out/new\nwrote file"
    );
    rig.approving(&format!("{RUN} --read out --write out -- cat file"))
        .exits(13)
        .says("Permission denied");

    let shown = rig.approving(&format!(
        "A=1 B=2 {RUN} --env-allow A --env C=3 --shell 'echo $A-$B-$C'"
    ));
    assert_eq!(shown.ok(), "1--3");
    let listed = rig.approving(&format!(
        "{RUN} --allow-binary head --shell 'head -1 file; cat file'"
    ));
    assert_eq!(listed.exits(13).stdout, "uncommitted work\n");
    rig.approving(&format!("{RUN} --children deny -- sh -c 'ls; true'"))
        .says("refused `ls`");

    rig.write(
        "package.json",
        r#"{"scripts": {"test": "node -e \"require('fs').writeFileSync('report', 'ok')\""}}"#,
    );
    rig.approving(&format!("{RUN} -- npm test")).ok();
    assert_eq!(rig.read("report"), "ok");
    // The approval is the answer to what the policy would ask.
    rig.approving(&format!("{RUN} -- git reset --hard"))
        .says("risk: red")
        .ok();
    assert_eq!(rig.read("file"), "committed\n");
}

#[test]
fn the_network_is_enforced() {
    let net = Internet::new("[network]\ntcp = [\"a.example.com:443\"]\n");
    let fetch = "--shell 'curl -sf https://a.example.com/; curl -sf https://b.example.com/; true'";
    for (flags, arrived) in [
        ("", "GET a.example.com/\n"),
        ("--network deny", ""),
        (
            "--network deny --host b.example.com:443",
            "GET b.example.com/\n",
        ),
    ] {
        net.approving(&format!("{RUN} {flags} {fetch}")).ok();
        assert_eq!(
            net.arrived()
                .lines()
                .filter(|line| line.starts_with("GET"))
                .map(|line| format!("{line}\n"))
                .collect::<String>(),
            arrived
        );
    }
}

#[test]
fn a_time_out_ends_the_whole_tree_and_only_a_contract_retries() {
    let rig = Rig::new();
    rig.approving(&format!(
        "{RUN} --timeout 1 --shell 'setsid sleep 60 & echo $! > pid; sleep 60'"
    ))
    .exits(15);
    assert!(!crate::rig::is_alive(
        rig.read("pid").trim().parse().unwrap()
    ));
    let left = rig
        .approving(&format!("{RUN} --shell 'sleep 60 & echo $! > pid'"))
        .exits(0);
    assert!(!(left.stdout + &left.stderr).contains("go on in the background"));
    crate::rig::until("it ends", || {
        (!crate::rig::is_alive(rig.read("pid").trim().parse().unwrap())).then_some(())
    });
    rig.approving(&format!("{RUN} --shell 'echo once >> tries; exit 3'"))
        .exits(13);
    let result = rig
        .approving(&format!(
            "{RUN} --json --retries 1 --shell 'echo twice >> tries; exit 3'"
        ))
        .exits(13)
        .json();
    assert_eq!(
        json!([
            result["attempt"],
            result["worker"]["exitCode"],
            rig.read("tries")
        ]),
        json!([2, 3, "once\ntwice\ntwice\n"])
    );
    rig.approving(&format!("{RUN} --validator ndjson -- true"))
        .exits(18);
    let polite = "--shell 'trap \"exit 0\" TERM; echo waiting; sleep 60 & wait'";
    let started = "grep -q waiting ~/output || ! kill -0 $!";
    rig.approving(&format!(
        "{RUN} {polite} > ~/output & until {started}; do sleep .05; done; kill $!; wait $!"
    ))
    .exits(19)
    .says("interrupted");
}

#[test]
fn pins_limits_and_the_lock_hold() {
    let rig = Rig::new();
    rig.write(
        "job.sh",
        "echo started; until test -e go; do sleep .05; done; echo more >> job.sh",
    );
    let job = "--pin --pin-file job.sh --max-runs 2 -- sh job.sh";
    rig.approving(&format!("touch go; {RUN} {job}"))
        .exits(13)
        .says("Permission denied");
    let first = rig.start(&format!("rm go; {CI} {job}"));
    first.expect("started");
    rig.sh(&format!("{CI} {job}")).exits(21);
    rig.write("go", "");
    first.finish().exits(13);
    rig.sh(&format!("{CI} {job}"))
        .exits(20)
        .says("max_runs_exhausted");
    rig.sh(&format!("echo '{{}}' | tee .warden/counters/*; {CI} {job}"))
        .exits(20)
        .says("corrupt");
    rig.sh(&format!("echo >> job.sh; {CI} {job}"))
        .exits(16)
        .says("pinned");

    rig.approving(&format!("{RUN} --max-per-minute 1 -- true"))
        .ok();
    rig.sh(&format!("{CI} --max-per-minute 1 -- true"))
        .exits(20)
        .says("rate_limit_exceeded");
    rig.sh(&format!("{CI} -- true"))
        .exits(12)
        .says("runtimeLimits");
    rig.sh(&format!("{CI} --valid-until 2020-01-01 -- true"))
        .exits(20)
        .says("time_window_expired");
    rig.sh(&format!("{CI} --allowed-window 9-5 -- true"))
        .exits(20)
        .says("allowedWindow");
    rig.sh(&format!(
        "{CI} --allowed-window $(date -d +2hours +%R)-$(date -d +3hours +%R) -- true"
    ))
    .exits(20)
    .says("outside_allowed_window");
}

#[test]
fn a_manifest_of_guardrail_is_imported_after_a_review() {
    let rig = Rig::new();
    let contract = json!({ "command": "cat", "args": ["file"], "cwd": "/srv/app", "writablePaths": ["/srv/app"], "childProcessPolicy": "deny", "networkPolicy": "undeclared" });
    let manifest = json!({ "version": 1, "tool": "guardrail", "projectRoot": "/srv/app", "contract": contract });
    rig.write(".guardrail/approved.json", manifest.to_string());
    rig.sh(&format!(
        "{CI} --manifest .guardrail/approved.json -- cat file"
    ))
    .exits(10)
    .says("import");
    assert_eq!(
        rig.approving("warden contract import")
            .says("cat file")
            .ok(),
        ""
    );
    assert_eq!(
        rig.sh(&format!("{CI} -- cat file")).ok(),
        "uncommitted work"
    );
}
