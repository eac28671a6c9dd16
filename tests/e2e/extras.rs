//! `warden-extras`, which `warden` becomes for contracts, MCP and the doctor.

use crate::rig::Rig;

const COMMANDS: [&str; 7] = [
    "contract", "workflow", "recipe", "template", "mcp", "doctor", "elevate",
];

#[test]
fn its_commands_have_help_pages_and_completions_as_wardens_own() {
    let rig = Rig::offline();
    let list = rig.sh("warden --help").ok();
    rig.sh("warden generate share").ok();
    for name in COMMANDS {
        let help = rig.sh(&format!("warden {name} --help")).ok();
        assert!(help.contains(&format!("Usage: warden {name}")), "{help}");
        assert!(list.contains(help.lines().next().unwrap()), "{name}");
        assert_eq!(rig.sh(&format!("warden help {name}")).ok(), help);
        assert!(
            rig.path(&format!("share/man/man1/warden-{name}.1"))
                .exists()
        );
        rig.sh(&format!("warden {name} --no-such-flag")).exits(2);
    }
    rig.sh("warden help contract run").says("--pin-file");
    let completions = rig.read("share/bash-completion/completions/warden");
    assert!(completions.contains("--pin-file") && completions.contains("--files"));
}

#[test]
fn it_is_found_in_libexec_by_a_run_too_and_only_its_commands_miss_it() {
    let rig = Rig::offline();
    // No run is granted this folder.
    rig.as_root(
        "set -e; mkdir -p ~/opt/bin ~/opt/libexec/warden; cd ~/opt
        for name in $(cd ../../bin; echo warden*); do
            case $name in warden-*) to=libexec/warden/$name ;; *) to=bin/$name ;; esac
            touch $to; mount --bind ../../bin/$name $to
        done",
    )
    .ok();
    let packaged = |script: &str| format!("PATH=~/opt/bin:/usr/bin:/bin; {script}");
    assert_eq!(
        rig.approving(&packaged("warden contract run -- echo one"))
            .ok(),
        "one"
    );
    for files in ["brokered", "kernel"] {
        rig.sh(&packaged(&format!(
            "warden run --files {files} -- bash -c 'warden elevate; exit'"
        )))
        .exits(0)
        .says("pkg.apt.install");
    }

    rig.as_root("cd ~/opt/libexec/warden; umount warden-extras && rm warden-extras")
        .ok();
    rig.sh(&packaged("warden recipe list"))
        .exits(1)
        .says("warden-extras is missing; install warden again");
    rig.sh(&packaged("warden run -- true")).ok();
}
