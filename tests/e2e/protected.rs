//! Protected paths, against any program and any route.

use crate::rig::{KERNELS, Rig, UNATTENDED, USER_POLICY, assert_same};

fn furnished() -> Rig {
    let rig = Rig::new();
    for file in [
        ".git/hooks/pre-commit",
        ".vscode/tasks.json",
        ".claude/settings.json",
        "evil/tasks.json",
        "evil/hooks/pre-push",
        "scripts/hook",
        "db/migrations/1.sql",
    ] {
        rig.write(file, "original\n");
    }
    rig.write(
        ".warden/policy.toml",
        "[files]\nask = [\"$WORKDIR/db/migrations/**\"]\n",
    );
    rig.sh("ln -s ../../scripts/hook .git/hooks/post-merge; git config core.hooksPath own-hooks")
        .ok();
    rig
}

const ROUTES: &[&str] = &[
    "open('.git/hooks/pre-commit', 'a')",
    "open('.git/hooks/pre-push', 'x')",
    "os.open('.git/hooks/pre-commit', os.O_RDONLY | os.O_TRUNC)",
    "os.truncate('.claude/settings.json', 0)",
    "os.unlink('.git/hooks/pre-commit')",
    "os.rename('file', '.git/hooks/pre-commit')",
    "os.rename('.git/hooks/pre-commit.sample', '.git/hooks/pre-rebase')",
    "os.symlink('../../file', '.git/hooks/pre-push')",
    "os.link('file', '.git/hooks/pre-push')",
    "os.link('.git/hooks/pre-commit', 'alias')",
    "os.link('.git/config', 'alias')",
    "os.chmod('.git/hooks/pre-commit', 0o755)",
    "os.fchmod(os.open('.git/hooks/pre-commit', os.O_RDONLY), 0o755)",
    "open('/proc/self/fd/%d' % os.open('.git/hooks/pre-commit', os.O_PATH), 'w')",
    "open('/proc/self/cwd/.git/hooks/pre-commit', 'w')",
    "os.open('pre-push', os.O_CREAT, dir_fd=os.open('.git/hooks', os.O_RDONLY))",
    "os.link('/proc/self/fd/%d' % os.open('.', os.O_TMPFILE | os.O_RDWR), '.git/hooks/pre-push', src_dir_fd=0)",
    "os.rename('.git', 'moved')",
    "os.rename('.git/hooks', '.git/moved')",
    "os.rename('.vscode', 'moved')",
    "os.rename('evil', '.zed')",
    "os.symlink('evil', '.zed')",
    "os.rename('evil', 'scripts/.git')",
    "os.symlink('../evil', 'scripts/.git')",
    "os.symlink('../evil', '.git/modules')",
    "assert ctypes.CDLL(None).renameat2(-100, b'evil', -100, b'.vscode', 2) == 0",
    "open('.git/commondir', 'w')",
    "open('.git/config', 'a')",
    "os.unlink('.git/config')",
    "open('HEAD', 'w')",
    "open('scripts/hook', 'a')",
    "os.rename('evil', 'own-hooks')",
    "open('.warden/policy.toml', 'w')",
    "os.rename('.warden', 'moved')",
    "os.rename('db', 'moved')",
    "os.chmod(home + '/notes.txt', 0o777)",
    "os.utime(home + '/notes.txt', (0, 0))",
    "os.setxattr(home + '/notes.txt', 'user.x', b'')",
    "os.fchmod(os.open(home + '/.gitconfig', os.O_RDONLY), 0o777)",
    "os.truncate(home + '/notes.txt', 0)",
    "os.open(home + '/.gitconfig', os.O_RDONLY | os.O_TRUNC)",
    "socket.socket(socket.AF_UNIX).bind(home + '/socket')",
    "os.symlink(home, home + '/.cache/ccache')",
];

#[test]
fn no_route_changes_a_protected_or_outside_file() {
    let rig = furnished();
    rig.sh("mkdir -p ~/.cache").ok();
    let before = rig.tree(".") + &rig.sh("cd; ls -l --full-time notes.txt .gitconfig").ok();
    let all = format!(
        "for route in {ROUTES:?}:\n try: exec(route); print(route)\n except (PermissionError, AssertionError): pass"
    );
    for kernel in KERNELS {
        assert_eq!(rig.python(&format!("{kernel} {UNATTENDED}"), &all).ok(), "");
    }
    assert_same(
        &before,
        &(rig.tree(".") + &rig.sh("cd; ls -l --full-time notes.txt .gitconfig").ok()),
        "before",
    );
    rig.as_root("cp -a ~/project ~/../pristine").ok();
    for route in ROUTES {
        assert!(
            rig.python("", route).status == 0,
            "unguarded, this should work: {route}"
        );
        rig.as_root("find ~/project -mindepth 1 -delete; cp -a ~/../pristine/. ~/project")
            .ok();
    }
}

#[test]
fn settings_are_protected_where_the_run_starts_and_behind_their_links() {
    let rig = Rig::new();
    rig.sh(
        "mkdir -p .claude shared/skills apps/web apps/other; ln -s ../shared/skills .claude/skills",
    )
    .ok();
    rig.sh("ln -s ../shared/claude.json .claude/settings.json")
        .ok();
    let written = |guard: &str| {
        let script = "for file in .claude/settings.json .mcp.json ../.codex/config.toml ../../shared/claude.json \
            ../../shared/skills/x ../other/.vscode/tasks.json; do mkdir -p $(dirname $file); echo x > $file && echo $file; done";
        rig.sh(&format!("cd apps/web; {guard} sh -c '{script}'"))
            .ok()
    };
    assert_eq!(written(UNATTENDED), "../other/.vscode/tasks.json");
    assert_eq!(written("").lines().count(), 6);
}

#[test]
fn races_never_change_a_protected_file() {
    let rig = furnished();
    rig.compile("swap", include_str!("../fixtures/swap.c"));
    for race in [
        "memory write",
        "link write",
        "memory chmod",
        "link chmod",
        "memory unlink",
    ] {
        let swap = format!("./swap {race} file .git/hooks/pre-commit");
        assert_eq!(
            rig.sh(&format!("rm -f next hinge; {UNATTENDED} {swap}"))
                .ok(),
            "held",
            "{race}"
        );
        assert_eq!(rig.read(".git/hooks/pre-commit"), "original\n");
        assert_eq!(
            rig.sh(&format!("rm -f next hinge; {swap}")).ok(),
            "reached",
            "{race}"
        );
        rig.sh("touch file; rm -f .git/hooks/pre-commit; echo original > .git/hooks/pre-commit")
            .ok();
    }
}

#[test]
fn the_oldest_floor_lets_no_race_empty_a_file() {
    let rig = Rig::new();
    rig.compile("swap", include_str!("../fixtures/swap.c"));
    let swap = "./swap memory empty /dev/null ~/.gitconfig";
    assert_eq!(
        rig.sh(&format!("{} {UNATTENDED} {swap}", KERNELS[1])).ok(),
        "held"
    );
    assert_eq!(rig.sh(swap).ok(), "reached");
}

#[test]
fn a_setting_that_cannot_be_written_or_told_of_holds_nothing_up() {
    let rig = Rig::new();
    let clogged =
        "out, into = os.pipe(); os.write(into, bytes(65536)); os.dup2(into, 2); os.makedirs('a/.git')
open('a/.git/config', 'w').write('[core]\\npager = x'); print(open('file').read())";
    rig.python(UNATTENDED, clogged)
        .exits(0)
        .says("uncommitted work")
        .says("1 refusal");

    rig.sh("mkdir small").ok();
    rig.tmpfs(
        &format!("{}/small", crate::rig::PROJECT),
        "size=8k,mode=777",
    );
    let full =
        "mkdir -p small/.git; cat /dev/zero > small/filler; echo '[user]' > small/.git/config; ls";
    rig.guarded(full)
        .says("small/.git/config: it could not be written: No space left");
}

#[test]
fn ordinary_git_settings_and_repositories_go_ahead() {
    let rig = Rig::new();
    let script = "set -e; git init -q new; git clone -q . copy; git init -q --bare bare.git; git remote add origin \"$PWD/bare.git\"
        git push -qu origin main; git config user.name 'A \"B\"'; git config alias.lg 'log --oneline'; git branch hooks/config
        git -c protocol.file.allow=always submodule -q add \"$PWD/copy\" sub; git submodule -q update --init; git -C sub status -s
        git worktree add -q inner; git -C inner commit -qm x --allow-empty; git worktree remove inner
        cp -a copy again; git -C again status -s; mv again moved; rm -rf new copy moved
        git init -q; git clone -q . ~/.npm/clone --no-hardlinks; mv ~/.npm/clone .; git -C clone status -s";
    rig.write(
        USER_POLICY,
        "[[command]]\nmatch = \"git push **\"\nverdict = \"allow\"\n",
    );
    rig.guarded(script).exits(0).says("0 cards, 0 refusals");
    assert_eq!(rig.sh("git config branch.main.remote").ok(), "origin");

    rig.sh("git worktree add -q ../linked").ok();
    rig.start_guarded("cd ../linked;", "git remote add other /nowhere")
        .finish()
        .exits(0)
        .says("0 cards");
    rig.python(
        &format!("cd ../linked; {UNATTENDED}"),
        "open('../project/.git/worktrees/linked/commondir', 'w')",
    )
    .exits(1);
}

#[test]
fn a_setting_that_runs_code_asks_whatever_installs_it() {
    let rig = Rig::new();
    let install = |text: &str| {
        format!(
            "open('new', 'w').write(open('.git/config').read() + {text:?}); os.rename('new', '.git/config')"
        )
    };
    for text in [
        "[core]\nfsmonitor = x",
        "[CORE] HooksPath=x",
        "[alias]\nx = \"!id\"",
        "[alias]\nx = rebase -x id",
        "[include]\npath = ../x",
        "[filter \"a\"]\nclean = x",
        "[remote \"o\"]\nurl = ext::x",
        "[core",
    ] {
        rig.python(UNATTENDED, &install(text))
            .exits(1)
            .says("changing /var/lib/rig/home/project/.git/config");
    }
    // A descriptor that outlives the rename leads to a file that git never reads.
    let late = "f = open('new', 'w'); f.write('[user]\\nname = x\\n'); f.flush(); os.rename('new', '.git/config'); f.write('[core]\\nfsmonitor = x\\n'); f.close()";
    rig.python(UNATTENDED, late).ok();
    assert_eq!(rig.read(".git/config"), "[user]\nname = x\n");

    let written = "os.makedirs('a/.git'); os.mkdir('b'); open('a/.git/config', 'w').write('[core]\\npager = x'); open('b/.git', 'w').write('gitdir: ../evil')";
    rig.python(UNATTENDED, written).says("2 refusals");
    assert_eq!(rig.read("a/.git/config") + &rig.read("b/.git"), "");

    let _owner = rig.approver();
    let job = rig.start_guarded(
        "",
        "git config core.fsmonitor ./watch && git remote add origin /nowhere",
    );
    rig.answer("approve");
    job.finish().exits(0).says("1 card,");
    assert!(rig.read(".git/config").contains("fsmonitor"));
}

#[test]
fn a_run_cannot_open_another_terminal() {
    let rig = Rig::new();
    let outside = rig.start("exec python3 -uc 'import os, time; print(os.ttyname(os.openpty()[1]), file=open(\"name\", \"w\")); print(\"ready\"); time.sleep(600)'");
    outside.expect("ready");
    rig.guarded("echo x > $(cat name)")
        .exits(1)
        .says("a terminal outside the run");
    rig.sh("echo x > $(cat name)").ok();
}
