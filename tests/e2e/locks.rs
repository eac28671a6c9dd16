//! A locked system policy holds under every option of the launcher.

use crate::rig::{HOME, Rig, SYSTEM_POLICY, UNATTENDED, USER_POLICY, kill};

const RULES: &str = "files.deny = ['$WORKDIR/ledger', '~/notes.txt']\n";

fn set_system_policy(text: &str) {
    std::fs::create_dir_all("/etc/warden").unwrap();
    std::fs::write(SYSTEM_POLICY, text).unwrap();
}

/// Reads a file by a program that names it in no argument.
fn read(path: &str) -> String {
    format!("sh -c 'read line < {path} && echo $line'")
}

#[test]
fn no_option_reads_what_it_denies() {
    for is_system in [false, true] {
        let rig = Rig::offline();
        rig.make_account();
        rig.write("ledger", "private notes\n");
        rig.write("../open.toml", "files.read = ['/**']\n");
        rig.write(
            "../.config/warden/zones.toml",
            "zone.open.files.read = ['/**']\n",
        );
        let (ledger, notes) = (read("ledger"), read(&format!("{HOME}/notes.txt")));
        // Each of these gets past the same rules with no lock.
        let ways_round = [
            (
                format!("warden run --files kernel -- {ledger}"),
                125,
                "--files kernel cannot keep to it",
            ),
            (
                format!("warden policy draft --print -- {ledger}"),
                125,
                "the system policy is locked",
            ),
            (
                format!("cd; HOME=/run/away {UNATTENDED} {notes}"),
                2,
                "refused reading",
            ),
        ];
        rig.as_root("install -d -o 65534 /run/away").ok();
        let _service = is_system.then(|| rig.serve(RULES));
        set_system_policy(RULES);
        for (script, ..) in &ways_round {
            rig.sh(script).exits(0).says("private notes");
        }
        set_system_policy(&format!("locked = true\n{RULES}"));
        if is_system {
            rig.as_root("wardend reload").ok();
        }
        for (script, status, reason) in &ways_round {
            let output = rig.sh(script).exits(*status).says(reason);
            assert!(!(output.stdout + &output.stderr).contains("private notes"));
        }
        for prefix in [
            "warden run --policy ~/open.toml",
            "warden run --profile ~/open.toml",
            "warden run --profile claude",
            "warden run --zone open",
            "WARDEN_LANDLOCK_ABI=2 warden run",
            "TMPDIR=~ CARGO_HOME=~ JAVA_HOME=~ warden run",
        ] {
            for script in [&ledger, &notes] {
                rig.sh(&format!("{prefix} -- {script}"))
                    .exits(2)
                    .says("refused reading");
            }
        }
        if !is_system {
            kill(
                &rig.sh("HOME=/run/away wardend status --json").json()["pid"],
                libc::SIGTERM,
            );
        }
    }
}

#[test]
fn learn_mode_keeps_to_a_locked_rule() {
    let rig = Rig::new();
    set_system_policy("command = [{ match = 'git reset **', verdict = 'ask', locked = true }]\n");
    let draft = rig
        .sh("warden policy draft --print -- sh -c 'cat ~/notes.txt; git reset --hard'")
        .exits(126);
    assert!(
        rig.has_work()
            && draft.stdout.contains("notes.txt")
            && draft
                .stderr
                .contains("exec git reset --hard: the policy asks first"),
        "{draft:?}"
    );
}

#[test]
fn a_contracts_approval_answers_nothing_that_a_locked_policy_asks() {
    let rig = Rig::new();
    let contract = "warden contract run --non-interactive -- git reset --hard";
    rig.approving("warden contract run -- git reset --hard")
        .ok();
    rig.make_work();
    set_system_policy("locked = true\n");
    rig.sh(contract).says("refused `git reset --hard`");
    assert!(rig.has_work());
    set_system_policy("");
    rig.sh(contract).ok();
    assert!(!rig.has_work());
}

#[test]
fn lint_show_and_check_say_what_a_lock_leaves_out() {
    let rig = Rig::new();
    set_system_policy("locked = true\n");
    rig.write(
        USER_POLICY,
        "command = [{ match = 'git reset --hard', verdict = 'allow' }]\n",
    );
    rig.sh("warden policy lint")
        .exits(0)
        .says("policy.toml:1: this grant has no effect");
    rig.sh("warden policy show")
        .exits(0)
        .says("since the system policy is locked");
    rig.sh("warden check shell 'git reset --hard'").exits(10);
}
