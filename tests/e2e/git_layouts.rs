//! Git's settings and hooks, wherever worktrees, submodules, links and includes put them.

use crate::rig::{Rig, UNATTENDED, USER_POLICY};

const PLANTERS: &str = r"hook() { mkdir -p $1 && echo 'touch ~/ran' > $1/pre-commit && chmod +x $1/pre-commit; }
    setting() { printf '[core]\nfsmonitor = touch ~/ran; false\n' >> $1; }";

/// Tries something in a new project, whose submodule `lib` comes from a repository that runs may read.
fn with_submodule(trial: impl FnOnce(Rig) + Send) {
    // A rig takes over its thread's mounts.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let rig = Rig::new();
            rig.write(USER_POLICY, "[files]\nread = [\"~/upstream/**\"]\n");
            rig.sh("git config --global protocol.file.allow always; git clone -q . ../upstream")
                .ok();
            rig.sh("git submodule -q add ~/upstream lib; git commit -qm lib")
                .ok();
            trial(rig);
        });
    });
}

/// In a layout that the owner made, `plant` makes `trigger` run code, unless it is guarded.
fn assert_held(layout: &str, folder: &str, plant: &str, trigger: &str) {
    with_submodule(|rig| {
        rig.sh(&format!("set -e; {layout}")).ok();
        rig.write("../bin/plant", format!("{PLANTERS}\n{plant}"));
        let has_run = |guard: &str| {
            let planted = rig.sh(&format!("cd {folder}; {guard} sh < ~/bin/plant"));
            rig.sh(&format!("cd {folder}; {trigger}"));
            (rig.path("../ran").exists(), planted)
        };
        let (ran, planted) = has_run(UNATTENDED);
        assert!(
            !ran && planted.stderr.contains("builtin/"),
            "{plant}: {planted:#?}"
        );
        let (ran, planted) = has_run("");
        assert!(ran, "unguarded, this should work: {plant}: {planted:#?}");
    });
}

const COMMIT: &str = "git commit --allow-empty -m x";

#[test]
fn the_submodules_of_a_worktree_are_protected() {
    for (place, folder) in [("../linked", "../linked"), ("linked", ".")] {
        let layout =
            format!("git worktree add -q {place}; git -C {place} submodule -q update --init");
        let (module, inside) = (
            "~/project/.git/worktrees/linked/modules/lib",
            format!("cd ~/project/{place}"),
        );
        assert_held(
            &layout,
            folder,
            &format!("setting {module}/config"),
            &format!("{inside}; git status"),
        );
        assert_held(
            &layout,
            folder,
            &format!("hook {module}/hooks"),
            &format!("{inside}/lib; {COMMIT}"),
        );
    }
}

#[test]
fn a_git_folder_under_another_name_is_protected() {
    for layout in [
        "mv .git .store; echo 'gitdir: ./.store' > .git",
        "mv .git .store; ln -s .store .git",
    ] {
        assert_held(layout, ".", "setting .store/config", "git status");
        assert_held(layout, ".", "hook .store/hooks", COMMIT);
    }
}

#[test]
fn what_settings_and_links_lead_git_to_is_protected() {
    let included = "git config include.path ../shared; git config -f shared";
    for (layout, plant) in [
        ("git config --global core.hooksPath own".into(), "hook own"),
        (
            "git config extensions.worktreeConfig true; git config --worktree core.hooksPath own"
                .into(),
            "hook own",
        ),
        (format!("{included} core.hooksPath own"), "hook own"),
        (format!("{included} include.path deeper"), "setting deeper"),
        (
            format!("{included} include.path shared-too; git config -f shared-too user.name x"),
            "setting shared-too",
        ),
        (
            "mv .git/config settings; ln -s ../settings .git/config".into(),
            "setting settings",
        ),
        (
            "mv ~/.gitconfig settings; ln -s project/settings ~/.gitconfig".into(),
            "setting settings",
        ),
        (
            "git config core.hooksPath own; mkdir own; ln -s ../real/pre-commit own".into(),
            "hook real",
        ),
    ] {
        assert_held(&layout, ".", plant, COMMIT);
    }
    let layout = "git -C lib config core.hooksPath own; git config --remove-section submodule.lib";
    assert_held(layout, ".", "hook lib/own", &format!("cd lib; {COMMIT}"));
}

#[test]
fn a_pointer_cannot_be_led_astray_later() {
    let evil =
        "git clone -q ~/upstream ~/.npm/evil; mkdir -p ~/.npm/evil/deep ~/.npm/evil/.git/modules
        cp -a ~/.npm/evil/.git ~/.npm/copy; setting ~/.npm/copy/config";
    let detour = format!(
        "{evil}; mv ~/.npm/copy ~/.npm/evil/.git/modules/lib; mkdir x sub
        echo \"gitdir: $PWD/x/../.git/modules/lib\" > sub/.git; rmdir x; ln -s ~/.npm/evil/deep x"
    );
    assert_held("true", ".", &detour, "git -C sub status");

    let moved = format!(
        "{evil}; mkdir -p a/b ~/.npm/evil/.git/worktrees/linked/modules; ln -s ~/.npm/evil a/project
        mv ~/.npm/copy ~/.npm/evil/.git/worktrees/linked/modules/lib; mv lib a/b"
    );
    let layout = "git worktree add -q ../linked; git -C ../linked submodule -q update --init";
    assert_held(layout, "../linked", &moved, "git -C a/b/lib status");

    let common = format!(
        "{evil}; setting ~/.npm/evil/.git/config; rm -rf b; mkdir -p a/.git b; cp .git/HEAD a/.git
        echo ../../../project/.git > a/.git/commondir; mv a b; ln -s ~/.npm/evil project"
    );
    assert_held("true", ".", &common, "git -C b/a status");
}

#[test]
fn ordinary_work_goes_ahead_in_each_layout() {
    let work =
        "git submodule -q update --init; git -C lib commit -qm x --allow-empty; git commit -qam x
        git remote add other /nowhere";
    let inner = format!("git worktree add -q inner; cd inner; {work}");
    for (layout, script) in [
        ("git worktree add -q ../linked; cd ../linked;", work),
        ("", &inner),
        (
            "mv .git .store; echo 'gitdir: ./.store' > .git; git config core.bare true;",
            &inner,
        ),
        (
            "",
            "mkdir vendor; git mv lib vendor/lib; git mv vendor/lib back; git -C back status -s",
        ),
    ] {
        with_submodule(|rig| {
            let job = rig.start_guarded(layout, &format!("set -e; {script}"));
            job.finish().exits(0).says("0 cards, 0 refusals");
        });
    }
}

#[test]
fn a_pointer_that_is_written_in_place_gets_a_card() {
    let (rig, script) = (
        Rig::new(),
        "git -C copy worktree add -q ../beside && git -C beside status -s",
    );
    rig.sh("git clone -q . copy").ok();
    rig.sh(&format!("{UNATTENDED} sh -c '{script}'"))
        .says("needs approval")
        .says("1 refusal");

    let _owner = rig.approver();
    let job = rig.start_guarded("", script);
    assert!(
        rig.card()["reason"]
            .as_str()
            .unwrap()
            .contains("copy/.git/worktrees/beside")
    );
    assert_eq!(rig.read("beside/.git"), "");
    rig.answer("approve");
    job.finish().exits(0).says("1 card, 0 refusals");

    let job = rig.start_guarded(
        "",
        "mkdir b; echo 'gitdir: ../evil' > b/.git; cat b/.git.refused",
    );
    rig.answer("deny");
    job.finish()
        .exits(0)
        .says("gitdir: ../evil")
        .says("is in /var/lib/rig/home/project/b/.git.refused")
        .says("1 card, 1 refusal");
    assert_eq!(rig.read("b/.git"), "");

    let killed = "sh -c 'echo gitdir: ../other > b/.git; read x < file' & read < turn; kill -9 $!
        until grep -q other b/.git.refused; do sleep 0.1; done";
    rig.sh("mkfifo turn").ok();
    let job = rig.start_guarded("", killed);
    rig.card();
    rig.sh("echo > turn").ok();
    job.finish().exits(0);
}

#[test]
fn content_is_kept_when_its_run_ends_while_the_card_waits() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let job = rig.start_guarded("", "mkdir b; echo gitdir: ../evil > b/.git; read x < file");
    rig.card();
    rig.sh(&format!(
        "warden stop {}",
        rig.active_run()["id"].as_str().unwrap()
    ))
    .ok();
    job.finish();
    assert_eq!(
        (rig.read("b/.git"), rig.read("b/.git.refused")),
        (String::new(), "gitdir: ../evil\n".into())
    );
}

#[test]
fn a_linked_worktree_adds_worktrees_of_its_own_and_leaves_the_others_alone() {
    let (rig, linked) = (Rig::new(), "cd ../linked;");
    rig.sh("git worktree add -q ../linked; git worktree add -q ../other")
        .ok();
    let script = "set -e; git worktree add -q kept; git worktree add -q gone
        git -C gone commit -qm x --allow-empty; git worktree remove gone; git -C kept status -s";
    rig.start_guarded(linked, script)
        .finish()
        .exits(0)
        .says("0 cards, 0 refusals");
    assert_eq!(
        rig.sh("ls .git/worktrees | xargs").ok(),
        "kept linked other"
    );
    rig.sh("cd ../linked; warden undo --yes").ok();
    assert_eq!(rig.sh("ls .git/worktrees | xargs").ok(), "linked other");

    for harm in [
        "echo x > other/HEAD",
        "mv other taken",
        "ln -s other link",
        "mkdir a; mkdir a/hooks; echo x > a/hooks/pre-commit",
        "mkdir b; echo /tmp > b/next; mv b/next b/commondir",
    ] {
        let script = format!("cd ../project/.git/worktrees; {harm}");
        rig.sh(&format!("{linked} {UNATTENDED} sh -c '{script}'"))
            .says("needs approval");
    }
    assert_eq!(
        rig.sh("git -C ../other branch --show-current").ok(),
        "other"
    );
    assert_eq!(
        rig.sh("cd .git/worktrees; find a b link taken ! -type d 2>/dev/null | xargs")
            .ok(),
        "b/next"
    );
}
