//! How projects share the undo store, and what is said of a run whose record is not there.

use crate::rig::{HOME, PROJECT, Rig, STATE, USER_POLICY};

/// Returns the run's id, and what warden said.
fn run_in(rig: &Rig, folder: &str, script: &str) -> (String, String) {
    let said = rig
        .start_guarded(&format!("cd ~/{folder};"), script)
        .finish()
        .exits(0)
        .stderr;
    (said[12..20].to_owned(), said)
}

#[test]
fn the_heaviest_project_is_pruned_first_and_each_drop_is_announced() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "[undo]\nmax_size = \"350KB\"\n");
    rig.write("../heavy/big", vec![b'x'; 100_000]);
    let light =
        ["echo one > file", "echo two > file"].map(|script| run_in(&rig, "project", script).0);
    let heavy = [(); 5].map(|()| run_in(&rig, "heavy", "echo >> big"));

    let (first, _) = &heavy[0];
    let line = format!(
        "dropped the undo data of 1 run to keep to [undo] max_size: {first} in {HOME}/heavy\n"
    );
    let (by, _) = heavy
        .iter()
        .find(|(_, said)| said.contains(&line))
        .expect("no run announced it");
    let entry = &rig.entries("--event undo_dropped")[0];
    assert_eq!(entry["what"], format!("the undo data of run {first}"));
    assert_eq!([&entry["run"], &entry["rule"]], [by, "[undo] max_size"]);
    for command in ["diff", "undo --yes"] {
        rig.sh(&format!("warden {command} {first}"))
            .exits(1)
            .says(&format!("dropped during run {by}"));
    }
    rig.sh(&format!(
        "warden undo --yes {} && warden undo --yes {}",
        light[1], light[0]
    ))
    .ok();
    assert!(rig.has_work());
}

#[test]
fn a_projects_only_record_goes_last_and_never_in_silence() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "[undo]\nmax_size = \"400KB\"\n");
    rig.write("big", vec![b'x'; 200_000]);
    rig.write("../other/small", vec![b'x'; 50_000]);
    rig.write("../other/large", vec![b'x'; 300_000]);
    let (only, _) = run_in(&rig, "project", "echo >> big");
    for _ in 0..5 {
        run_in(&rig, "other", "echo >> small");
    }
    rig.sh("warden diff").exits(0).says("big");

    let (_, said) = run_in(&rig, "other", "echo >> large");
    assert!(said.contains(&format!("{only} in {PROJECT}")), "{said}");
    rig.sh("warden undo --yes").exits(1).says("no longer saved");
}

#[test]
fn a_record_that_is_dropped_for_its_age_is_announced() {
    let rig = Rig::new();
    let (old, _) = run_in(&rig, "project", "echo agent > file");
    rig.sh(&format!(
        "mkdir ~/other; touch -d '15 days ago' {STATE}/undo/{old}"
    ))
    .ok();
    let (_, said) = run_in(&rig, "other", "true");
    assert!(
        said.contains(&format!("to keep to [undo] max_age: {old} in {PROJECT}")),
        "{said}"
    );
    assert!(!run_in(&rig, "other", "true").1.contains("dropped"));
    assert_eq!(rig.entries("--event undo_dropped").len(), 1);
    rig.sh("warden diff").exits(1).says("[undo] max_age");
}

#[test]
fn a_dropped_record_that_is_listed_by_its_id_alone_is_explained() {
    let rig = Rig::new();
    rig.write(&format!("{STATE}/undo-dropped"), "0123abcd\n");
    rig.sh("warden diff 0123abcd")
        .exits(1)
        .says("no longer saved");
}

#[test]
fn root_is_told_how_to_reach_another_accounts_run() {
    let rig = Rig::new();
    let _service = rig.serve("");
    let (run, _) = run_in(&rig, "project", "echo agent > file");
    let advice =
        format!("`sudo -u nobody env XDG_STATE_HOME={HOME}/.local/state warden diff {run}`");
    for command in [
        format!("diff {run}"),
        format!("undo --yes {run}"),
        "diff --json".into(),
    ] {
        rig.as_root(&format!("HOME=/var/lib/rig/root warden {command}"))
            .exits(1)
            .says(&advice);
        rig.as_root(&format!("warden {command}"))
            .exits(1)
            .says("`sudo -u nobody`");
    }
    rig.sh(&format!(
        "env -u HOME XDG_STATE_HOME={HOME}/.local/state warden diff {run}"
    ))
    .exits(0)
    .says("+agent");
}

#[test]
fn a_run_with_another_state_folder_or_with_kernel_files_does_not_pass_for_unchanged() {
    for is_system in [false, true] {
        let rig = Rig::new();
        let _service = is_system.then(|| rig.serve(""));
        run_in(&rig, "project", "true");
        let said = rig
            .start_guarded("XDG_STATE_HOME=~/state", "echo agent > file")
            .finish()
            .exits(0)
            .stderr;
        let run = &said[12..20];
        let advice = match is_system {
            true => format!("`XDG_STATE_HOME={HOME}/state warden diff {run}`"),
            false => "XDG_STATE_HOME".into(),
        };
        for command in ["diff", "undo --yes"] {
            rig.sh(&format!("warden {command} {run}"))
                .exits(1)
                .says(&advice);
        }
        rig.sh(&format!("XDG_STATE_HOME=~/state warden diff {run}"))
            .exits(0)
            .says("+agent");
        if !is_system {
            crate::rig::kill(
                &rig.sh("XDG_STATE_HOME=~/state wardend status --json")
                    .json()["pid"],
                libc::SIGTERM,
            );
        }

        rig.sh("warden run --files kernel -- touch other").ok();
        rig.sh("warden diff").exits(1).says("--files kernel");
    }
}
