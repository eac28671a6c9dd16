//! Policy files, trust, reloading and `warden check`, through the real programs.

use serde_json::json;

use crate::rig::{Rig, STATE, USER_POLICY};

const DENY_ID: &str = "[[command]]\nmatch = \"id **\"\nverdict = \"deny\"\n";

#[test]
fn a_broken_policy_names_file_line_and_cause_and_nothing_runs() {
    let rig = Rig::new();
    for file in [USER_POLICY, ".warden/policy.toml"] {
        rig.write(file, "version = 1\n\n[files]\nwirte = []\n");
        for (command, status) in [
            ("run -- touch ran", 125),
            ("policy lint", 1),
            ("policy show", 1),
            ("check shell ls", 16),
        ] {
            rig.sh(&format!("warden {command}"))
                .exits(status)
                .says("policy.toml:4: unknown key `wirte`; did you mean `write`?");
        }
        rig.write(file, "");
    }
    rig.sh("warden run --policy missing.toml -- touch ran")
        .exits(125)
        .says("does not exist");
    rig.sh("rm .warden/policy.toml; mkfifo .warden/policy.toml; warden run -- touch ran")
        .exits(125)
        .says("not a regular file");
    assert!(!rig.path("ran").exists());
}

#[test]
fn check_gives_statuses_and_json_with_no_daemon() {
    let rig = Rig::new();
    for (arguments, status) in [
        ("shell 'cargo build'", 0),
        ("shell 'git reset --hard'", 10),
        ("shell 'sudo id'", 16),
        ("shell - <<< 'rm -rf ~'", 10),
        ("file src/main.rs write", 0),
        ("file .env read", 10),
        ("file '~/.ssh/id_ed25519' read", 16),
        ("file .warden/policy.toml write", 16),
        ("network https://example.com/", 10),
        ("network 'not a url'", 16),
    ] {
        let answer = rig
            .sh(&format!("warden check --json {arguments}"))
            .exits(status)
            .json();
        assert_eq!(
            json!([answer["allowed"], answer["requiresApproval"]]),
            json!([status == 0, status == 10])
        );
        assert!(
            answer["reason"]
                .as_str()
                .is_some_and(|reason| !reason.is_empty())
        );
    }
    rig.sh("ln -s ~/.ssh/id_ed25519 innocent; warden check file innocent read")
        .exits(16);
    assert!(!rig.path(STATE).exists());
}

#[test]
fn a_workspace_narrows_at_once_and_widens_only_as_trusted() {
    let rig = Rig::new();
    let widening = "include = [\"more.toml\"]\n[files]\nread = [\"~/notes.txt\"]\n";
    rig.write(".warden/more.toml", DENY_ID);
    rig.write(".warden/policy.toml", widening);
    rig.guarded("id").exits(126);
    rig.guarded("cat ~/notes.txt")
        .exits(1)
        .says("is not trusted");
    rig.sh("warden policy show").says("not in force until");
    rig.sh("warden policy trust")
        .exits(17)
        .says("+ files.read ~/notes.txt");
    rig.sh("warden policy trust --yes").ok();
    rig.guarded("cat ~/notes.txt").ok();
    rig.write(".warden/more.toml", format!("{DENY_ID}# edited\n"));
    rig.guarded("cat ~/notes.txt").exits(1);
}

#[test]
fn a_narrowing_that_a_run_removes_holds_until_the_owner_agrees() {
    let rig = Rig::new();
    rig.write(".warden/policy.toml", DENY_ID);
    rig.python(
        "warden run --files kernel --",
        "os.remove('.warden/policy.toml')",
    )
    .ok();
    rig.guarded("id").exits(126).says("earlier version");
    rig.sh("warden policy trust --yes")
        .exits(0)
        .says("- command.deny id **");
    rig.guarded("id").ok();
}

#[test]
fn an_allowlist_runs_only_what_it_names() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "mode = \"allowlist\"\ninclude = [\"git\"]\n[[command]]\nmatch = \"{bash,ls,cp,ln} **\"\nverdict = \"allow\"\n");
    rig.guarded("ls && git status").ok();
    for script in [
        "id",
        "cp /usr/bin/id ./ls && ./ls",
        "ln -sf /usr/bin/id ./git && ./git",
        "(exec -a ls id)",
    ] {
        rig.guarded(script).exits(126).says("allowlist");
    }
    rig.guarded("git reset --hard")
        .exits(126)
        .says("nobody is at hand");
}

#[test]
fn reload_reaches_live_runs_and_a_bad_file_keeps_the_last_good_policy() {
    let rig = Rig::new();
    let job = rig.start_guarded("", "for step in 1 2 3; do id > /dev/null; echo step $step: $?; until [ -e go$step ]; do sleep 0.05; done; done");
    job.expect("step 1: 0");
    rig.write(USER_POLICY, DENY_ID);
    rig.sh("wardend reload; touch go1").ok();
    job.expect("step 2: 126");
    rig.write(USER_POLICY, "[[command]\n");
    rig.sh("wardend reload")
        .exits(1)
        .says("kept the last good policy")
        .says("policy.toml:1");
    rig.sh("wardend status; touch go2 go3")
        .says("last good one");
    job.finish().says("step 3: 126");
}

#[test]
fn show_gives_each_rules_source() {
    let rig = Rig::new();
    rig.write(USER_POLICY, format!("\n{DENY_ID}"));
    let shown = rig.sh("warden policy show --json").json();
    let rule = shown["rules"]
        .as_array()
        .unwrap()
        .iter()
        .find(|rule| rule["value"] == "id **")
        .unwrap();
    assert_eq!(
        json!([rule["layer"], rule["file"], rule["line"]]),
        json!(["user", USER_POLICY, 2])
    );
    rig.write("../other.toml", "[files]\nread = [\"~/.ssh/**\"]\n");
    rig.sh("warden policy lint ~/other.toml")
        .exits(0)
        .says("other.toml:2: this grant has no effect");
    rig.sh("warden run --policy ~/other.toml -- id").ok();
}
