//! The owner's keys sign the repository's commits and tags, and nothing else.

use crate::rig::Rig;
use crate::sshd::{AGENT, Sshd};

fn signs_commits_and_tags(rig: &Rig, name: &str) {
    let script =
        format!("git commit -m 'Work on {name}' --allow-empty && git tag -sm Release {name}");
    rig.start_guarded(AGENT, &script)
        .finish()
        .exits(0)
        .says(": git's state changed, 0 cards, 0 refusals");
    rig.sh(&format!("git verify-commit HEAD && git verify-tag {name}"))
        .ok();
    rig.sh("warden review")
        .says(&format!("commit \"Work on {name}\""))
        .says(&format!("tag {name}"));
}

/// Each script makes a signature unguarded, and fails under the guard.
fn signs_nothing(rig: &Rig, scripts: &[&str]) {
    for script in scripts {
        let output = rig.start_guarded(AGENT, script).finish();
        assert!(
            output.status != 0 && !output.stdout.contains("SIGNATURE"),
            "{script}: {output:#?}"
        );
        rig.sh(&format!("{AGENT} {script}")).ok();
    }
}

const ELSEWHERE: &str = "git init -q inner && git -C inner commit -m other --allow-empty";

#[test]
fn with_openpgp() {
    for is_system in [false, true] {
        let rig = Rig::offline();
        let _service = is_system.then(|| rig.serve(""));
        rig.make_account();
        rig.sh(
            "gpg --batch -q --passphrase '' --quick-gen-key 'Dev <dev@example.com>' ed25519 sign
            git config --global commit.gpgSign true",
        )
        .ok();
        signs_commits_and_tags(&rig, "v1");
        rig.sh("git config --global user.signingKey $(gpg -K --with-colons | grep -m1 ^fpr | cut -d: -f10)").ok();
        signs_commits_and_tags(&rig, "v2");
        signs_nothing(
            &rig,
            &[
                "echo 'I owe you' | gpg --status-fd=2 -bsau 'Dev <dev@example.com>'",
                "echo 'I owe you' | gpg --clearsign",
                ELSEWHERE,
            ],
        );
        rig.sh("gpgconf --kill gpg-agent").ok();
    }
}

#[test]
fn with_ssh() {
    let ssh = Sshd::new();
    ssh.sh("echo dev@example.com $(cat ~/.ssh/key.pub) > ~/signers; git config --global gpg.ssh.allowedSignersFile ~/signers
        git config --global commit.gpgSign true; git config --global gpg.format ssh").ok();
    for (name, key) in [
        ("spelt", "\"key::$(cat ~/.ssh/key.pub)\""),
        ("private", "~/.ssh/key"),
        ("public", "'~/.ssh/key.pub'"),
    ] {
        ssh.sh(&format!("git config --global user.signingKey {key}"))
            .ok();
        signs_commits_and_tags(&ssh, name);
    }
    signs_nothing(
        &ssh,
        &[
            "ssh-keygen -Y sign -n git -f ~/.ssh/key.pub file",
            "ssh-keygen -Y sign -n file -f ~/.ssh/key.pub < file",
            ELSEWHERE,
        ],
    );
}
