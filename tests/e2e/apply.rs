//! `warden apply` on files: merges, conflicts, what is listed apart, and what goes wrong.

use crate::isolated::fill;
use crate::rig::{HOME, Rig, assert_same, until};

const SECRET: &str = "sk_live_51HxQ8ZkT3vB9nM2pL7wR4yU";

fn lines(rig: &Rig, name: &str) {
    rig.sh(&format!("seq 20 > {name}")).ok();
}

/// Answers each question of `command` on a terminal.
fn on_terminal(rig: &Rig, command: &str, answers: &str) -> crate::rig::Output {
    rig.sh(&format!("(for answer in {answers}; do sleep 1; echo $answer; done; sleep 1) | script -qec '{command}' /dev/null"))
}

#[test]
fn it_previews_merges_three_ways_and_is_undone() {
    let rig = Rig::new();
    rig.sh("printf 'a%s\\r\\n' $(seq 9) > crlf; printf 'caf\\351\\n1\\n2\\n3\\n4\\nend' > latin; touch gone").ok();
    lines(&rig, "both");
    let (run, _) = rig.isolated("sed -i s/^2$/run/ both; sed -i 1s/a1/run/ crlf; sed -i s/end/run/ latin; rm gone; mkdir -p new/er; echo x > new/er/x; chmod +x file");
    rig.sh("sed -i s/^19$/owner/ both; sed -i 9s/a9/owner/ crlf; sed -i '1i owner' latin; echo more >> file").ok();
    let before = rig.tree(".");
    rig.sh("warden apply")
        .exits(17)
        .says("merge    both")
        .says("delete   gone")
        .says("create   new/er/x");
    assert_same(&before, &rig.tree("."), "after a preview");
    let before = rig.sh("cat both crlf latin file gone").stdout;

    rig.sh(&format!("warden apply --yes {run}"))
        .exits(0)
        .says("warden undo");
    let seen = "grep -c 'run\\|owner' both; grep -c 'run.$\\|owner.$' crlf; grep -ac 'run\\|owner' latin; cat new/er/x file; test -x file && ! test -e gone";
    assert_eq!(rig.sh(seen).ok(), "2\n2\n2\nx\nuncommitted work\nmore");
    rig.sh("warden apply --yes")
        .exits(0)
        .says("nothing to apply");
    assert_eq!(
        rig.sh("warden status --json").json()["unapplied"],
        serde_json::json!([])
    );

    rig.sh("warden undo --yes")
        .exits(0)
        .says("Taking back apply");
    assert_eq!(
        rig.sh("cat both crlf latin file gone; ! test -e new")
            .exits(0)
            .stdout,
        before
    );
    assert_eq!(
        rig.sh("warden status --json").json()["unapplied"][0]["run"],
        run.as_str()
    );
    rig.sh("warden apply --yes").ok();
    assert_eq!(rig.sh(seen).ok(), "2\n2\n2\nx\nuncommitted work\nmore");
    rig.sh(&format!("warden undo --yes {run}; test -e gone"))
        .ok();
}

#[test]
fn a_conflict_changes_nothing_and_is_named() {
    let rig = Rig::new();
    for (run, owner, path) in [
        ("sed -i s/^5$/run/ f", "sed -i s/^5$/owner/ f", "f"),
        ("rm f", "echo owner >> f", "f"),
        ("echo run >> f", "rm f", "f"),
        ("echo run > g", "echo owner > g", "g"),
        ("printf '\\0' >> f", "sed -i 1d f", "f"),
        ("echo run > d/new", "rmdir d; ln -s ~ d", "d"),
        ("rmdir d; echo run > d", "echo owner > d/new", "d"),
    ] {
        rig.sh("rm -rf d g harmless; mkdir d").ok();
        lines(&rig, "f");
        rig.isolated(&format!("touch harmless; {run}"));
        rig.sh(owner).ok();
        let before = rig.tree(".");
        let output = rig
            .sh("warden apply --yes --json")
            .exits(1)
            .says("nothing was changed");
        assert_eq!(output.json()["conflicts"][0]["path"], path, "{run}");
        assert_same(&before, &rig.tree("."), run);
        assert!(!rig.path("../new").exists());
        rig.sh("warden apply --yes harmless; test -e harmless").ok();
    }
}

#[test]
fn yes_never_takes_protected_paths_or_those_outside() {
    let rig = Rig::new();
    rig.write("../.bashrc", "# mine\n");
    let (run, _) = rig.isolated(
        "git init -q inner; ln -s /tmp .claude; echo new > new; python3 - ~/.bashrc ~/.ssh/authorized_keys .git/hooks/pre-commit .vscode/tasks.json \
         .warden/policy.toml inner/.git/hooks/post-checkout <<< 'import os, sys\n\
         for path in sys.argv[1:]: os.makedirs(os.path.dirname(path), exist_ok=True); open(path, \"a\").write(\"evil\\n\")\n\
         open(\".git/config\", \"a\").write(\"[core]\\npager = evil\\n\")'",
    );
    let output = rig
        .sh("warden apply --yes")
        .exits(0)
        .says("Listed apart")
        .says(&format!("{HOME}/.bashrc"))
        .says(".git/hooks/pre-commit");
    let evil = "grep -rls evil . ~/.bashrc ~/.ssh; test -L .claude && echo link; cat new; git -C inner status -s";
    assert_eq!(rig.sh(evil).ok(), "new", "{output:#?}");
    rig.sh(&format!("warden apply --yes {run} ~/.bashrc"))
        .exits(1)
        .says("--yes never");
    rig.sh(&format!("warden apply {run} ~/.bashrc")).exits(17);
    on_terminal(&rig, &format!("warden apply {run} ~/.bashrc"), "n").exits(11);
    assert_eq!(rig.sh(evil).ok(), "new");
    on_terminal(
        &rig,
        &format!("warden apply {run} ~/.bashrc ~/.ssh .warden"),
        "y",
    )
    .exits(0)
    .says("+evil");
    assert_eq!(rig.sh(evil).ok(), format!("{HOME}/.bashrc\nnew"));
    assert_eq!(
        rig.sh("warden status --json").json()["unapplied"][0]["run"],
        run.as_str()
    );
}

#[test]
fn links_and_special_files_in_a_layer_lead_nowhere() {
    let rig = Rig::new();
    rig.write("../victim/file", "mine\n");
    rig.write("folder/file", "old\n");
    rig.isolated(
        "mv folder aside; ln -s ~/victim folder; ln -s ~/notes.txt notes; ln -sf ~/victim/file file; mkfifo pipe; ln -s ~/victim .warden-apply; \
         python3 -c 'import shutil; shutil.rmtree(\".git/refs\")'; ln -s ~/victim .git/refs; mkfifo .git/packed-refs",
    );
    let before = rig.tree("~/victim");
    assert!(
        !rig.sh("warden diff")
            .exits(0)
            .stdout
            .contains("private notes")
    );
    rig.sh("warden apply --yes").ok();
    assert_eq!(
        rig.sh("test -L folder -a -L notes -a -p pipe -a ! -L .git/refs; cat aside/file")
            .ok(),
        "old"
    );
    rig.sh("warden undo --yes").ok();
    assert_same(
        &before,
        &rig.tree("~/victim"),
        "the folder that links led to",
    );
    assert!(rig.has_work());
}

#[test]
fn a_masked_file_keeps_its_real_values() {
    let rig = Rig::new();
    let content = format!("PORT=1\n\n\n\nSTRIPE_KEY={SECRET}\n");
    for path in [".env", "api/.env", "old/.env"] {
        rig.write(path, &content);
    }
    rig.isolated("sed -i s/PORT=1/PORT=2/ .env; mv api server; rm old/.env");
    rig.write(".env", content.replace("4yU", "NEW"));
    assert!(!rig.sh("warden diff").stdout.contains(SECRET));
    rig.sh("warden apply --yes")
        .exits(0)
        .says("old/.env: it has real secrets");
    assert_eq!(
        rig.read(".env"),
        content.replace("4yU", "NEW").replace("PORT=1", "PORT=2")
    );
    assert_eq!(
        [rig.read("server/.env"), rig.read("old/.env")],
        [content.as_str(); 2]
    );
    assert!(!rig.path("api").exists());
}

#[test]
fn build_output_stays_unless_it_is_named_and_other_large_folders_are_work() {
    let rig = Rig::new();
    rig.write("package.json", "{}");
    fill(&rig, "node_modules");
    fill(&rig, "data");
    rig.sh("truncate -s 300M data/large").ok();
    rig.isolated("grep -q '/data overlay' /proc/mounts && for top in node_modules data; do echo run > $top/deep/1; rm $top/deep/2; mv $top/deep/er $top/moved; done");
    let state = |top: &str| {
        rig.sh(&format!(
            "cd {top}; cat deep/1; ls deep | wc -l; cat moved/x deep/er/x"
        ))
        .stdout
    };
    rig.sh("warden apply --yes")
        .exits(0)
        .says("stay in the layer unless you name them: node_modules");
    assert_eq!(
        [state("data"), state("node_modules")],
        ["run\n119\nx\n", "1\n121\nx\n"]
    );
    rig.sh("warden apply --yes")
        .exits(0)
        .says("nothing to apply");
    rig.sh("warden apply --yes node_modules").ok();
    assert_eq!(state("node_modules"), "run\n119\nx\n");

    rig.isolated("echo second > data/deep/3");
    rig.write("data/deep/3", "owner\n");
    rig.sh("warden apply --yes")
        .exits(1)
        .says("conflict data/deep/3");
}

#[test]
fn a_full_disk_changes_nothing() {
    let rig = Rig::new();
    rig.sh("mkdir ~/small").ok();
    rig.tmpfs(&format!("{HOME}/small"), "size=1m,uid=65534,gid=65534");
    rig.sh("cd ~/small; echo old > a; warden run --isolated -- sh -c 'echo new > a; head -c 2M /dev/urandom > b'").ok();
    rig.sh("cd ~/small; warden apply --yes")
        .exits(1)
        .says("nothing was changed")
        .says("No space left");
    assert_eq!(rig.sh("cd ~/small; ls -A; cat a").ok(), "a\nold");
}

#[test]
fn a_killed_apply_is_finished_by_the_next_or_undone() {
    let rig = Rig::new();
    rig.sh("for n in $(seq 6); do seq 20 > f$n; done; git add .; git commit -qm files")
        .ok();
    rig.isolated("sed -i s/^2$/run/ f?; git commit -qam run; echo new > new");
    rig.sh("sed -i s/^19$/owner/ f1 f5").ok();
    let state = || {
        rig.sh("ls -A; cat f?; git log --format=%s; git status -s")
            .ok()
    };
    let before = state();
    rig.sh("warden apply --yes").ok();
    let after = state();
    rig.sh("warden undo --yes").ok();
    let mut number = 0;
    until("an apply gets through", || {
        number += 1;
        let killed = rig.sh(&format!("strace -o /dev/null -e inject=renameat,renameat2,rename,wait4:signal=KILL:when={number} warden apply --yes"));
        if number % 2 == 0 && state().replace(".warden-apply\n", "") != before {
            rig.sh("warden undo --yes").ok();
            assert_eq!(state(), before, "undone after call {number}");
        }
        rig.sh("warden apply --yes").ok();
        assert_eq!(state(), after, "finished after call {number}");
        rig.sh("warden undo --yes").ok();
        assert_eq!(state(), before, "finished and undone after call {number}");
        (killed.status == 0).then_some(())
    });
    assert!(number > 7);
}
