//! Fetching and pushing over ssh, with keys that the run never gets.

use crate::rig::{KERNEL_FILES, USER_POLICY};
use crate::sshd::{AGENT, Sshd};

#[test]
fn a_fetch_from_a_remote_goes_ahead_and_nothing_else_gets_the_keys() {
    for is_system in [false, true] {
        let ssh = Sshd::new();
        let _service = is_system.then(|| ssh.serve(""));
        ssh.sh("git config --global url.git.example.com:.insteadOf work:; git remote add short work:own.git").ok();
        for floor in ["", KERNEL_FILES] {
            let job = ssh.start_guarded(
                &format!("{AGENT} {floor}"),
                "git fetch origin && git ls-remote short",
            );
            job.finish().exits(0).says("refs/heads/main");
            assert!(ssh.entries("--status denied").is_empty());
        }
        for script in [
            "git ls-remote git.example.com:other.git",
            "ssh git.example.com true",
            "echo 0000 | ssh git.example.com \"git-receive-pack 'own.git'\"",
            "git ls-remote --upload-pack='touch ran; git-upload-pack' origin",
            "ssh-add -L",
            "cat ~/.ssh/key",
        ] {
            let output = ssh.run(script);
            assert!(
                output.status != 0 && output.stdout.is_empty(),
                "{script}: {output:#?}"
            );
            assert!(!output.stderr.contains("read = [\"~/.ssh"), "{output:#?}");
            assert!(!ssh.path("../ran").exists());
            ssh.sh(&format!("{AGENT} {script}; rm -f ~/ran")).ok();
        }
    }
}

#[test]
fn a_push_is_one_card_and_always_holds() {
    let ssh = Sshd::new();
    let _owner = ssh.approver();
    let push =
        |subject: &str| format!("git commit -qm {subject} --allow-empty; git push -q origin main");
    for (subject, answer) in [("once", "approve"), ("always", "approve --always")] {
        let job = ssh.start_guarded(AGENT, &push(subject));
        ssh.answer(answer);
        job.finish().exits(0).says(" 1 card, 0 refusals");
        assert_eq!(ssh.branches(), format!("main {subject}"));
    }
    ssh.run(&push("unasked")).exits(0).says(" 0 cards");
    assert_eq!(ssh.branches(), "main unasked");
}

#[test]
fn forcing_and_deleting_need_a_rule_that_names_them() {
    let ssh = Sshd::new();
    let rule = |pattern: &str| format!("[[command]]\nmatch = \"{pattern}\"\nverdict = \"allow\"\n");
    ssh.write(USER_POLICY, rule("git push origin **"));
    ssh.run("git push -q origin main:spare; git commit -q --amend -m amended")
        .exits(0)
        .says(" 0 cards");
    for script in [
        "git push origin main --force",
        "git push origin +main",
        "git push origin :spare",
        "git push origin --delete spare",
        "git config remote.origin.push +main:main; git push origin",
    ] {
        assert_ne!(ssh.run(script).says(" 1 card").status, 0, "{script}");
        assert_eq!(ssh.branches(), "main first\nspare first", "{script}");
    }
    ssh.write(USER_POLICY, "[[command]]\nmatch = [\"git push origin **\", \"git push --force origin fix/*\"]\nverdict = \"allow\"\n");
    ssh.run("git push --force origin main").exits(126);
    ssh.write(USER_POLICY, rule("git push --force origin **"));
    ssh.run("git push --force origin main")
        .exits(0)
        .says(" 0 cards");
    assert_eq!(ssh.branches(), "main amended\nspare first");
}

#[test]
fn one_setting_lets_runs_push_their_own_branches_and_never_by_force() {
    let ssh = Sshd::new();
    ssh.sh("git branch owners; git -C ~/own.git branch theirs")
        .ok();
    ssh.write(USER_POLICY, "[git]\npush_run_branches = true\n");
    ssh.run("git switch -qc fix; git push -qu origin fix")
        .exits(0)
        .says(" 0 cards");
    ssh.run("git commit -qam second; git push -q")
        .exits(0)
        .says(" 0 cards");
    for script in [
        "git push origin owners",
        "git push origin fix:main",
        "git branch theirs; git push origin theirs",
        "git commit -q --amend -m third; git push -f origin fix",
        "git push origin :fix",
    ] {
        assert_ne!(ssh.run(script).says(" 1 card").status, 0, "{script}");
        assert_eq!(
            ssh.branches(),
            "fix second\nmain first\ntheirs first",
            "{script}"
        );
    }
}
