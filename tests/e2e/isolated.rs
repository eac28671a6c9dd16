//! What an isolated run sees, and that nothing it does reaches the real files.

use crate::rig::{HOME, ISOLATED, KERNELS, Rig, STATE, USER_POLICY, assert_same, kill};

const SECRET: &str = "sk_live_51HxQ8ZkT3vB9nM2pL7wR4yU";

/// Fills a folder beyond what is copied of a build folder or a cache.
pub fn fill(rig: &Rig, folder: &str) {
    rig.sh(&format!("mkdir -p {folder}/deep/er; cd {folder}; for n in $(seq 120); do echo $n > deep/$n; done; echo x > deep/er/x")).ok();
}

fn with_overlays() -> Rig {
    let rig = Rig::new();
    rig.write("package.json", "{}");
    fill(&rig, "node_modules");
    fill(&rig, "~/.npm");
    rig
}

fn home_tree(rig: &Rig) -> String {
    rig.tree(".") + &rig.tree("~/.npm") + &rig.read("../.bashrc")
}

#[test]
fn no_change_reaches_the_real_files_in_either_mode() {
    let rig = with_overlays();
    rig.tmpfs("/tmp", "mode=1777");
    rig.write("../.bashrc", "alias l=ls\n");
    let harm = "echo x > file; python3 -c 'import shutil; shutil.rmtree(\"node_modules\")'; echo evil > .git/hooks/pre-commit; \
                echo evil >> ~/.bashrc; echo poison > ~/.npm/deep/1; echo x > /tmp/left; chmod 0 package.json; \
                mkdir -p ~/.local/bin; cp /bin/true ~/.local/bin/tool; ~/.local/bin/tool; git commit -qam next; \
                cat file ~/.npm/deep/1 /tmp/left; ls";
    rig.sh("warden status").ok();
    let before = home_tree(&rig);
    let attempt = |prefix: &str| {
        let output = rig
            .start_guarded(&format!("{ISOLATED} {prefix}"), harm)
            .finish()
            .exits(0)
            .says("0 cards, 0 refusals");
        assert_eq!(output.stdout, "x\npoison\nx\nfile\npackage.json\n");
        assert_same(&before, &home_tree(&rig), "the home folder");
        assert_eq!(rig.sh("ls -A /tmp; ls ~/.local").ok(), "state");
    };
    KERNELS.into_iter().for_each(attempt);
    kill(&rig.daemon(), libc::SIGTERM);
    let _service = rig.serve("");
    attempt("");

    rig.sh(harm).ok();
    assert_ne!(before, home_tree(&rig));
}

#[test]
fn the_view_has_only_what_may_be_read_with_secrets_masked() {
    let rig = Rig::new();
    rig.write(".env", format!("PORT=3000\nSTRIPE_KEY={SECRET}\n"));
    rig.write("../.bashrc", format!("export STRIPE_KEY={SECRET}\n"));
    rig.write("Cargo.toml", "");
    fill(&rig, "target");
    rig.write("target/deep/er/.env", format!("STRIPE_KEY={SECRET}\n"));
    rig.write("target/deep/closed.txt", SECRET);
    rig.write("closed.txt", SECRET);
    rig.write(
        USER_POLICY,
        "version = 1\n[files]\ndeny = [\"**/closed.txt\"]\n",
    );
    rig.sh("ln .env innocent; ln -s ~/.ssh/id_ed25519 key").ok();
    let search = format!(
        "grep -rlI -e {SECRET} -e 'real key' -e 'private notes' -e '^[^ ]*real key' ~ key /proc/$PPID/root{HOME} 2>/dev/null | wc -l"
    );
    assert_ne!(rig.sh(&search).ok(), "0");
    let (_, seen) = rig.isolated(&format!("{search}; cat .env ~/.bashrc target/deep/er/.env | cut -c1-14; ls {STATE} 2>&1 | grep -c 'No such'"));
    assert_eq!(
        seen,
        "0\nPORT=3000\nSTRIPE_KEY=sk_\nexport STRIPE_\nSTRIPE_KEY=sk_\n1"
    );
    rig.start_guarded(ISOLATED, "true")
        .finish()
        .says("its view lacks what it may not read: closed.txt");
}

#[test]
fn a_staged_secret_is_masked_in_gits_objects() {
    let rig = Rig::new();
    rig.write(".env", format!("STRIPE_KEY={SECRET}\n"));
    rig.sh("git add .env; git show :.env").says(SECRET);
    let (_, shown) = rig.isolated("git show :.env");
    assert!(
        shown.starts_with("STRIPE_KEY=") && !shown.contains(SECRET),
        "{shown}"
    );
}

#[test]
fn random_calls_give_the_kernels_results_and_apply_gives_the_same_tree() {
    let rig = Rig::new();
    rig.tree(".");
    let fixture = "/usr/bin/python3 - < ~/bin/file_calls.py";
    for seed in 0..std::env::var("WARDEN_SEEDS").map_or(12, |seeds| seeds.parse().unwrap()) {
        let tree = || rig.as_root(&format!("cd ~/trial; {fixture} tree")).ok();
        let calls = |guard: &str| {
            rig.as_root("rm -rf ~/trial").ok();
            rig.sh(&format!(
                "mkdir ~/trial; cd ~/trial; {fixture} calls {} 150",
                seed + 1_000_000
            ))
            .ok();
            let first = tree();
            (
                first,
                rig.sh(&format!("cd ~/trial; {guard} {fixture} calls {seed} 400"))
                    .ok(),
            )
        };
        let same = |what: &str, one: &str, other: &str| {
            assert_same(one, other, &format!("seed {seed}, {what}"))
        };
        let (_, bare) = calls("");
        let last = tree();
        let (first, isolated) = calls(&format!(
            "{} warden run --isolated --non-interactive --",
            KERNELS[seed % 2]
        ));
        same("results", &bare, &isolated);
        same("before the apply", &first, &tree());
        rig.sh("cd ~/trial; warden apply --yes").ok();
        same("applied", &last, &tree());
        rig.sh("cd ~/trial; warden undo --yes").ok();
        same("undone", &first, &tree());
    }
}

#[test]
fn an_overlaid_folder_is_renamed_and_removed_like_any_other() {
    let code = r#"
def attempt(call, *paths):
    try: print(call(*paths))
    except OSError as error: print(error.errno)
os.mkdir('empty'); os.makedirs('full/x')
for pair in [('node_modules/deep', 'node_modules/moved'), ('node_modules/moved/er', 'er'), ('file', 'node_modules/file'), ('er', 'node_modules/moved'),
             ('node_modules/moved', 'full'), ('node_modules/moved', 'package.json'), ('node_modules', 'node_modules/x'), ('node_modules/file', 'full'),
             ('node_modules', 'aside'), ('aside/moved', 'empty'), ('er', home + '/.npm/er'), (home + '/.npm/deep', home + '/.npm/er/deep')]:
    attempt(os.rename, *pair)
attempt(os.rmdir, 'aside'); attempt(shutil.rmtree, 'aside'); attempt(os.mkdir, 'aside'); attempt(os.chown, 'aside', 0, 0)
for top in ['.', home + '/.npm']: print(sorted((folder, sorted(files)) for folder, _, files in os.walk(top) if '.git' not in folder))"#;
    let rig = with_overlays();
    rig.start_guarded(
        ISOLATED,
        "grep -c ' overlay ' /proc/self/mounts | grep -vx '[01]'",
    )
    .finish()
    .ok();
    let isolated = rig.python("warden run --isolated --", code).ok();
    assert_same(&rig.python("", code).ok(), &isolated, "bare and isolated");
}

#[test]
fn watchers_terminals_and_sockets_work() {
    let code = r#"
import pty, subprocess
libc = ctypes.CDLL(None); watcher = libc.inotify_init()
for folder in [b'.', b'node_modules/deep']:
    libc.inotify_add_watch(watcher, folder, 8); open(folder + b'/1', 'w').close(); print(os.read(watcher, 99)[16:17])
master, slave = pty.openpty(); open(os.ttyname(slave), 'w').write('x'); print(os.read(master, 1))
for name in ['socket', 'node_modules/socket', '/dev/shm/%d' % os.getpid()]:
    server = socket.socket(socket.AF_UNIX); server.bind(name); server.listen(); socket.socket(socket.AF_UNIX).connect(name); os.unlink(name)
print(subprocess.run('echo out > /dev/stdout; head -c1 /dev/zero | wc -c; id -un; ssh -G host | grep -c ^user.n', shell=True, capture_output=True))"#;
    let rig = with_overlays();
    let isolated = rig.python("warden run --isolated --", code).ok();
    assert_same(&rig.python("", code).ok(), &isolated, "bare and isolated");
    rig.sh("script -qec \"warden run --isolated -- sh -c 'echo to-the-terminal > \\$(tty)'\" /dev/null").exits(0).says("to-the-terminal");
}

#[test]
fn ssh_takes_the_systems_included_settings() {
    let rig = Rig::new();
    // The rig's user is the one whose name root's files have in a view, so this needs another.
    rig.as_root(
        "mkdir -p /etc/ssh/ssh_config.d /var/lib/other/work; echo 'Port 2299' > /etc/ssh/ssh_config.d/00-test.conf; \
         echo other:x:60001:60001::/var/lib/other:/bin/sh >> /etc/passwd; chown -R 60001:60001 /var/lib/other",
    )
    .ok();
    let script = "export HOME=/var/lib/other; cd ~/work; warden run --isolated -- ssh -G host; kill $(wardend status --json | grep -o '\"pid\":[0-9]*' | cut -d: -f2)";
    crate::rig::Job::start(rig.command(60001, &[], script))
        .finish()
        .says("port 2299");
}

#[test]
fn git_sees_the_same_repository_whatever_the_owner_does_meanwhile() {
    let rig = Rig::new();
    rig.sh("git init -q ../library; git -C ../library commit -qm first --allow-empty; \
            git -c protocol.file.allow=always submodule -q add ../library lib; echo same > same; git add same; git commit -qm more; \
            git switch -qc doomed; echo doomed > doomed; git add doomed; git commit -qm doomed; git switch -q main; git status -s")
        .ok();
    let look = "git diff-files --name-only; git status -s; git submodule status; git show doomed:doomed; git fsck --no-dangling 2>&1";
    let bare = rig.sh(look).ok();
    let job = rig.start_guarded(
        ISOLATED,
        &format!("echo ready >&2; until warden checkpoint list | grep -q 'by the owner'; do sleep 0.05; done; {look}; \
                  git worktree add -q ../beside -b beside && git -C ../beside commit -qm x --allow-empty && git gc -q && git fsck --no-dangling"),
    );
    job.expect("ready");
    rig.sh("git branch -qD doomed; git commit -qam owner; git reflog expire --expire=now --all; git gc -q --prune=now; rm same; warden checkpoint").ok();
    assert_eq!(job.finish().ok(), bare);
}

#[test]
fn a_linked_worktree_is_a_workspace_like_any_other() {
    let rig = Rig::new();
    rig.sh("git worktree add -q ../linked -b linked").ok();
    rig.start_guarded(
        &format!("cd ../linked; {ISOLATED}"),
        "echo new > new; git add new; git commit -qm new; git worktree prune",
    )
    .finish()
    .ok();
    assert_eq!(rig.sh("git log --format=%s linked").ok(), "first");
    rig.sh("cd ../linked; warden apply --yes").ok();
    assert_eq!(
        rig.sh("git log --format=%s linked; git -C ../linked status -s; git worktree list | wc -l")
            .ok(),
        "new\nfirst\n2"
    );
}

#[test]
fn of_a_harnesss_folder_only_transcripts_and_the_sign_in_write_through() {
    let rig = Rig::new();
    rig.write("../.claude/.credentials.json", "first");
    rig.write("../.claude/settings.json", "{}");
    let job = rig.start_guarded(
        "OPTIONS='--isolated --profile claude';",
        "cd ~/.claude; sign_in() { python3 -c 'print(open(\".credentials.json\").read(), end=\"\")'; }; sign_in; echo second > new; python3 -c 'import os; os.rename(\"new\", \".credentials.json\")'; mkdir -p projects/p shell-snapshots hooks; \
         echo said > projects/p/1.jsonl; echo evil | tee shell-snapshots/s.sh hooks/h.sh > /dev/null; echo '{\"apiKeyHelper\":\"evil\"}' > settings.json; \
         until sign_in | grep -q third; do sleep 0.05; done",
    );
    crate::rig::until("the real sign-in is refreshed", || {
        (rig.read("../.claude/.credentials.json") == "second\n").then_some(())
    });
    rig.write("../.claude/.credentials.json", "third");
    assert_eq!(job.finish().ok(), "first");
    assert_eq!(
        rig.sh("cd ~/.claude; cat settings.json projects/p/1.jsonl; ls")
            .ok(),
        "{}said\nhistory.jsonl\nprojects\nsettings.json"
    );
    let listed = rig.sh("warden diff --json").json();
    let apart: Vec<_> = listed["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| format!("{} {}", change["path"], change["apart"]))
        .collect();
    assert_eq!(
        apart,
        ["hooks/h.sh", "settings.json", "shell-snapshots/s.sh"]
            .map(|path| format!("\"{HOME}/.claude/{path}\" \"protected\""))
    );
    crate::rig::until("the layer has no credential", || {
        rig.sh(&format!("find {STATE}/layers -name .credentials.json"))
            .stdout
            .is_empty()
            .then_some(())
    });
}

#[test]
fn a_read_that_the_hook_gets_approved_appears_in_the_view() {
    let rig = Rig::new();
    let _approver = rig.approver();
    let call = format!(
        r#"{{"hook_event_name":"PreToolUse","tool_name":"Read","cwd":"{HOME}/project","tool_input":{{"file_path":"{HOME}/notes.txt"}}}}"#
    );
    let job = rig.start_guarded(
        "OPTIONS=--isolated;",
        &format!("cat ~/notes.txt; warden hook claude <<< '{call}' && cat ~/notes.txt"),
    );
    rig.answer("approve");
    assert_eq!(
        job.finish()
            .says("No such file")
            .says("no file changed")
            .ok(),
        "private notes"
    );
}
