//! A workspace on a file system that ignores letter case, as a Windows drive under WSL does.

use crate::rig::{Job, PROJECT, Rig, UID, UNATTENDED, USER_POLICY, until};

/// Puts the project on NTFS, for as long as the job lasts.
fn on_ntfs(rig: &Rig) -> Job {
    rig.as_root("truncate -s 16M /run/disk && mkntfs -qF /run/disk")
        .ok();
    let options = format!("no_detach,ignore_case,allow_other,uid={UID},gid={UID}");
    let driver = Job::start(rig.command(
        0,
        &[],
        &format!("cd /; exec lowntfs-3g -o {options} /run/disk {PROJECT}"),
    ));
    until("it is mounted", || {
        (!rig.path("file").exists()).then_some(())
    });
    rig.sh("git init -q; mkdir .warden Private; echo TOKEN=1 | tee .env > Private/key; echo open > Open.txt")
        .ok();
    driver
}

#[test]
fn no_other_spelling_gets_past_a_restriction() {
    let rig = Rig::new();
    let _driver = on_ntfs(&rig);
    rig.write(USER_POLICY, "files.deny = ['$WORKDIR/Private']\n");
    let guarded = |script: &str| rig.sh(&format!("{UNATTENDED} sh -c '{script}'"));
    rig.write(".env", "TOKEN=Hk29sLq7Zr41\n");
    for path in [".ENV", ".Env"] {
        let shown = guarded(&format!("cat {path}")).ok();
        assert!(
            shown.starts_with("TOKEN=") && !shown.contains("Hk29sLq7Zr41"),
            "{shown}"
        );
    }
    for path in ["private/KEY", "PRIVATE/key"] {
        let script = format!("read line < {path} && echo $line");
        assert_eq!(rig.sh(&script).ok(), "TOKEN=1");
        assert_eq!(guarded(&script).says("refused reading").stdout, "");
        assert_ne!(rig.sh(&format!("warden check file {path} read")).status, 0);
    }
    for (script, planted) in [
        ("echo x > .GIT/hooks/pre-commit", ".git/hooks/pre-commit"),
        ("echo x > .git/HOOKS/pre-push", ".git/hooks/pre-push"),
        ("echo x > .Warden/policy.toml", ".warden/policy.toml"),
        (
            "mkdir -p .CLAUDE/Hooks; echo x > .CLAUDE/Hooks/start",
            ".claude/hooks/start",
        ),
        (
            "mkdir sub; echo gitdir: ../elsewhere > sub/.GIT",
            "sub/.git",
        ),
        (
            "mkdir -p made/hooks new; echo x > made/hooks/pre-commit; mv made new/.Git",
            "new/.git/hooks/pre-commit",
        ),
    ] {
        guarded(script).says("warden: refused");
        assert!(!rig.path(planted).exists(), "{script}");
        rig.sh(&format!("{script}; rm {planted}")).ok();
    }
    let work =
        "cat OPEN.TXT && git add open.txt && git commit -qm work && git remote add origin ../other";
    assert_eq!(guarded(work).ok(), "open");
}

#[test]
fn elsewhere_another_case_is_another_file() {
    let rig = Rig::new();
    rig.write(".env", "TOKEN=1\n");
    rig.write(".ENV", "plain\n");
    assert_eq!(rig.sh(&format!("{UNATTENDED} cat .ENV")).ok(), "plain");
}
