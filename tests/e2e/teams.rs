//! Reviewers and auditors on a shared machine.

use serde_json::{Value, json};

use crate::device::{Device, answer, opened};
use crate::rig::{Job, Output, Rig, SYSTEM_POLICY, USER_POLICY, until};

const POLICY: &str = "
journal.auditors = ['group:audit']
[[command]]
match = 'git push **'
verdict = 'ask'
approvers = ['group:review']
";
const PUSH: &str = "git push origin main";

/// The rig's own user is `nobody`. `carol` reviews, `dave` audits, and `bob` does neither.
fn team(policy: &str) -> (Rig, Job) {
    let rig = Rig::offline();
    rig.as_root("groupadd review; groupadd audit; useradd -G review carol; useradd -G audit dave; useradd bob").ok();
    rig.sh("git init -q --bare .git/remote; git remote add origin .git/remote")
        .ok();
    let service = rig.serve(policy);
    (rig, service)
}

fn by(rig: &Rig, user: &str, script: &str) -> Output {
    rig.as_root(&format!(
        "cd /; setpriv --reuid {user} --regid {user} --init-groups {script}"
    ))
}

fn is_pushed(rig: &Rig) -> bool {
    rig.sh("git -C .git/remote rev-parse -q --verify main")
        .status
        == 0
}

#[test]
fn a_push_needs_a_reviewer_and_a_reset_only_its_owner() {
    let (rig, _service) = team(POLICY);
    rig.write(
        USER_POLICY,
        "command = [{ match = 'git push origin main', verdict = 'allow' }]",
    );
    let _owner = rig.approver();
    let job = rig.start_guarded(
        "",
        &format!(
            "git reset --hard; {PUSH}; echo refused; until [ -e go ]; do sleep .05; done; {PUSH}"
        ),
    );
    assert_eq!(rig.card()["user"], "nobody");
    assert_eq!(
        by(&rig, "carol", "warden approve list --json").json(),
        json!([])
    );
    rig.answer("approve");
    job.expect("refused");
    assert!(
        job.printed(1).contains("It needs a yes from: group:review"),
        "{}",
        job.printed(1)
    );

    let id = rig.cards()[0]["id"].as_str().unwrap().to_owned();
    rig.sh(&format!("warden approve {id}"))
        .exits(1)
        .says("group:review");
    by(&rig, "bob", &format!("warden approve {id}"))
        .exits(1)
        .says("no card");
    by(&rig, "carol", "warden approve list")
        .says("of nobody")
        .says(PUSH);
    assert!(!is_pushed(&rig) && !rig.has_work());
    by(&rig, "carol", &format!("warden approve {id}")).exits(0);
    // The yes is for the commits, so other work meanwhile does not void it.
    rig.make_work();
    rig.write("go", "");
    job.finish().exits(0);
    assert!(is_pushed(&rig));

    let seen = by(&rig, "carol", "warden audit query --approver carol").ok();
    assert!(
        seen.lines().count() == 1 && seen.contains(PUSH) && seen.contains("nobody"),
        "{seen}"
    );
    assert_eq!(
        by(&rig, "carol", "warden audit query --user nobody").ok(),
        seen
    );
    assert_eq!(by(&rig, "bob", "warden audit query").ok(), "");
}

#[test]
fn a_yes_to_one_command_of_a_script_is_none_to_another_with_other_approvers() {
    let (rig, _service) = team(POLICY);
    let _owner = rig.approver();
    let script = format!("git reset --hard; {PUSH}");
    rig.write(
        "call.json",
        json!({ "tool_name": "Bash", "tool_input": { "command": script } }).to_string(),
    );
    let job = rig.start_guarded(
        "",
        &format!("warden hook claude < call.json && {{ {script}; }}"),
    );
    rig.answer("approve");
    job.finish().exits(126).says("group:review");
    assert!(!rig.has_work() && !is_pushed(&rig));
}

#[test]
fn a_reviewers_phone_gets_the_cards_that_they_may_answer() {
    let (rig, _service) = team(POLICY);
    let [carol, bob, own] =
        ["carol", "bob", "nobody"].map(|user| Device::paired(&rig, 0, &format!("--user {user}")));
    let job = rig.start_guarded("", &format!("git reset --hard; {PUSH}"));
    let reset = own.card();
    assert_eq!(carol.view()["cards"], json!([]));
    assert_eq!(carol.send(answer(&reset, "once"))["outcome"], "refused");
    own.send(answer(&reset, "deny"));

    let push = carol.card();
    assert_eq!(
        (&opened(&push)["user"], &opened(&push)["may_approve"]),
        (&json!("nobody"), &json!(true))
    );
    assert_eq!(
        (bob.view()["cards"].clone(), carol.view()["runs"].clone()),
        (json!([]), json!([]))
    );
    assert_eq!(own.send(answer(&own.card(), "once"))["outcome"], "refused");
    assert_eq!(carol.send(answer(&push, "always"))["outcome"], "refused");
    // Whoever has left the group cannot answer what they still see.
    rig.as_root("gpasswd -d carol review").ok();
    assert_eq!(carol.send(answer(&push, "once"))["outcome"], "refused");
    rig.as_root("gpasswd -a carol review").ok();
    assert!(!is_pushed(&rig));
    assert_eq!(carol.send(answer(&push, "once"))["outcome"], "done");
    job.finish().exits(0);
    assert!(is_pushed(&rig));
    assert_eq!(carol.view()["history"][0]["what"], PUSH);
    assert_eq!(carol.view()["history"].as_array().unwrap().len(), 1);
    rig.sh("warden audit verify")
        .exits(0)
        .says("of carol signed 1 yes");
}

#[test]
fn an_auditor_reads_everything_and_changes_nothing() {
    let (rig, _service) = team(POLICY);
    let _owner = rig.approver();
    let device = Device::paired(&rig, 0, "--user nobody");
    let job = rig.start_guarded("", "git reset --hard");
    let card = rig.card();
    let (id, run) = (card["id"].as_str().unwrap(), card["run"].as_str().unwrap());
    for (command, shown) in [
        ("warden runs", "nobody"),
        ("warden approve list", id),
        ("warden audit query", run),
        ("warden audit summary", "nobody"),
        ("wardend devices", "nobody"),
        ("wardend metrics", "warden_cards_waiting 1"),
    ] {
        by(&rig, "dave", command).exits(0).says(shown);
        assert!(
            !by(&rig, "bob", command).stdout.contains(shown),
            "{command}"
        );
    }
    let revoke = format!(
        "wardend devices revoke {}",
        device.view()["device"]["id"].as_str().unwrap()
    );
    for command in [
        &format!("warden approve {id}"),
        &format!("warden deny {id}"),
        &format!("warden stop {run}"),
        &format!("warden pause {run}"),
        &revoke,
        "wardend halt",
        "wardend rotate-key",
        "wardend acknowledge",
    ] {
        by(&rig, "dave", command).exits(1);
    }
    by(&rig, "dave", "warden deny --all").says("denied 0");
    rig.answer("approve");
    job.finish().exits(0);
}

#[test]
fn lint_rejects_what_the_daemon_would() {
    let (rig, _service) = team("");
    for (policy, cause) in [
        (
            "approval.approvers = ['group:nosuch']",
            "policy.toml:1: this machine knows no group:nosuch",
        ),
        ("journal.auditors = ['user:nosuch']", "knows no user:nosuch"),
        ("journal.auditors = ['owner']", "an auditor is written"),
        (
            &POLICY.replace("review", "nosuch"),
            "policy.toml:3: this machine knows no group:nosuch",
        ),
        (&POLICY.replace("'ask'", "'deny'"), "only a rule that asks"),
    ] {
        std::fs::write(SYSTEM_POLICY, policy).unwrap();
        rig.sh("warden policy lint").exits(1).says(cause);
        rig.as_root("wardend reload").exits(1).says(cause);
        rig.as_root("wardend status").exits(1).says(cause);
    }
    std::fs::write(SYSTEM_POLICY, POLICY).unwrap();
    rig.as_root("wardend reload && wardend status").exits(0);
    rig.write(USER_POLICY, POLICY);
    rig.sh("warden policy lint")
        .exits(1)
        .says("only the system policy");
}

#[test]
fn a_halt_stops_every_agent_and_outlasts_the_daemon() {
    let (rig, service) = team("");
    let job = rig.start_guarded("", "echo started; sleep 600");
    job.expect("started");
    rig.as_root("wardend halt -m 'a leaked key'")
        .exits(0)
        .says("stopped 1 run");
    job.finish().says("was stopped");
    drop(service);
    let _service = rig.serve("");
    rig.guarded("touch ran")
        .exits(125)
        .says("a leaked key")
        .says("--lift");
    rig.sh(r#"echo '{"tool_name": "Bash", "tool_input": {"command": "ls"}}' | warden hook claude"#)
        .exits(2)
        .says("halted");
    rig.sh("wardend status").exits(1).says("a leaked key");
    rig.sh("wardend halt --lift").exits(1).says("needs root");
    assert!(!rig.path("ran").exists());
    rig.as_root("wardend halt --lift").exits(0);
    rig.guarded("touch ran").exits(0);
    assert_eq!(
        rig.as_root("warden audit export --event halt,halt_lifted")
            .json()
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn the_journal_has_changed_files_undos_applies_and_trust() {
    let rig = Rig::new();
    let of = |run: &str, event: &str| -> Vec<Value> {
        let entries = until(event, || {
            Some(rig.entries(&format!("--run {run} --event {event}")))
                .filter(|entries| !entries.is_empty())
        });
        entries
            .iter()
            .map(|entry| json!([entry["what"], entry["files"]]))
            .collect()
    };
    rig.write("old", "");
    let run = rig
        .guarded("echo > new; echo > brief; rm brief old; echo x > file; git add new")
        .run();
    assert_eq!(
        of(&run, "files_changed"),
        [
            json!(["created", ["new"]]),
            json!(["deleted", ["old"]]),
            json!(["modified", [".git", "file"]])
        ]
    );
    rig.sh("warden undo --yes").ok();
    assert!(of(&run, "undo")[0].to_string().contains("\"new\""));

    let (run, _) = rig.isolated("echo > made");
    assert_eq!(of(&run, "files_changed"), [json!(["created", ["made"]])]);
    rig.sh(&format!("warden apply --yes && warden discard {run}"))
        .ok();
    assert_eq!(
        (&of(&run, "apply")[0][1], of(&run, "discard").len()),
        (&json!(["made"]), 1)
    );

    rig.write(".warden/policy.toml", "files.read = ['~/notes.txt']");
    rig.sh("warden policy trust --yes; warden audit query --event policy_trust --user nobody")
        .says("· + files.read ~/notes.txt")
        .exits(0);
    rig.sh("warden audit query --user root")
        .says("no entry matches");
}

#[test]
fn a_rotated_key_leaves_the_old_entries_verifying() {
    let rig = Rig::new();
    rig.guarded("true").ok();
    let key_file = "../.local/state/warden/journal/journal.key";
    let (old_key, before) = (
        rig.read(key_file),
        rig.sh("warden audit verify --json").json(),
    );
    let first = &rig.entries("")[0];
    let anchor = format!("{}:{}", first["seq"], first["hash"].as_str().unwrap());
    // While others write and verify.
    rig.sh("warden run -- sh -c 'for n in $(seq 300); do /bin/true; done' & for n in 1 2 3; do warden audit verify & wardend rotate-key || exit; done; wait").exits(0);
    for _ in 0..2 {
        let after = rig.sh("warden audit verify --json").exits(0).json();
        assert_eq!(
            (
                &after["earlierKeys"][0]["key"],
                after["earlierKeys"].as_array().unwrap().len()
            ),
            (&before["key"], 3)
        );
        assert_eq!(after["alerts"], json!([]));
        crate::rig::kill(&rig.daemon(), libc::SIGKILL);
        rig.guarded("true").ok();
    }
    assert_ne!(rig.read(key_file), old_key);
    rig.sh(&format!("warden audit verify --anchor {anchor}"))
        .exits(0);
    rig.sh(&format!("warden audit verify --anchor {anchor}0"))
        .exits(2)
        .says("64 digits");
    rig.sh(&format!(
        "warden audit verify --anchor {}:{}",
        first["seq"],
        "0".repeat(64)
    ))
    .exits(22)
    .says("was rewritten");
}

#[test]
fn summaries_and_metrics_count_and_keep_names_as_text() {
    let rig = Rig::new();
    let rules: String = (0..120)
        .map(|number| format!("[[command]]\nmatch = 'id {number}'\nverdict = 'deny'\n"))
        .collect();
    rig.write("../a\"b\\\n\u{1b}.toml", rules);
    rig.sh("warden run --policy ~/a*.toml -- sh -c 'for n in $(seq 0 119); do id $n; done; git reset --hard'");
    rig.answer("approve");
    let summary = rig.sh("warden audit summary --json").json();
    let counts = &summary["user"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["user"] == "nobody")
        .unwrap();
    assert_eq!(
        ["runs", "cards", "approved", "declined", "refusals"]
            .map(|name| counts[name].as_u64().unwrap()),
        [1, 1, 1, 0, 121]
    );
    assert_eq!(
        summary["day"]
            .as_array()
            .unwrap()
            .iter()
            .map(|day| day["refusals"].as_u64().unwrap())
            .sum::<u64>(),
        121
    );
    let table = rig
        .sh("warden audit summary --by user,rule --status denied --event exec")
        .ok();
    assert!(
        table.lines().count() == 122 && !table.contains('\u{1b}'),
        "{table}"
    );

    let metrics = rig.sh("wardend metrics").ok();
    assert_eq!(metrics.matches("warden_rule_refusals_total{").count(), 101);
    assert!(
        metrics
            .lines()
            .all(|line| line.starts_with("warden_") || line.starts_with("# ")),
        "{metrics}"
    );
    for line in [
        "warden_refusals_total{user=\"nobody\"} 121",
        "warden_card_wait_seconds_count 1",
        "warden_answers_total{outcome=\"approved\"} 1",
        r#"a\"b\\"#,
    ] {
        assert!(metrics.contains(line), "{line}: {metrics}");
    }
    let hash = || {
        rig.sh("wardend reload; wardend metrics | grep '^warden_policy_info'")
            .ok()
    };
    let before = hash();
    rig.write(USER_POLICY, "files.read = ['~/notes.txt']");
    assert_ne!(hash(), before);
}

#[test]
fn a_launch_passes_on_the_secrets_that_it_names() {
    let rig = Rig::new();
    let script = "env BOT_TOKEN=one OTHER_TOKEN=two warden run --pass 'BOT_*' -- sh -c 'echo $BOT_TOKEN$OTHER_TOKEN'";
    assert_eq!(rig.sh(script).ok(), "one");
    let _service = rig.serve("locked = true");
    assert_eq!(rig.sh(script).says("BOT_TOKEN").ok(), "");
}
