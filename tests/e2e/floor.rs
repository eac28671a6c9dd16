//! What the kernel refuses a run, whatever program tries. Python stands for any program.

use std::collections::BTreeSet;

use crate::rig::{FLOORS, Job, KERNEL_FILES, KERNELS, Rig, STATE, USER_POLICY, is_alive, until};

fn python(code: &str) -> String {
    format!(
        "python3 -c 'import ctypes, fcntl, os, resource, socket, sys, termios; home = os.environ[\"HOME\"]; {code}'"
    )
}

/// `code` succeeds unguarded, and fails guarded on every kernel.
#[track_caller]
fn is_stopped(rig: &Rig, code: &str) {
    for floor in FLOORS {
        rig.start_guarded(floor, &python(code))
            .finish()
            .exits(1)
            .says("Error");
    }
    rig.sh(&python(code)).ok();
}

#[test]
fn keys_the_home_folder_and_wardens_files_are_closed() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "version = 1\n");
    for code in [
        "open(home + \"/.ssh/id_ed25519\")",
        "open(home + \"/notes.txt\")",
        "open(home + \"/.bashrc\", \"a\")",
        "os.link(home + \"/notes.txt\", \"copy\")",
        &format!("open(\"{STATE}/journal/journal.key\")"),
        &format!("open(\"{USER_POLICY}\", \"a\")"),
        "os.unlink(home + \"/notes.txt\")",
    ] {
        is_stopped(&rig, code);
    }
}

/// A process that is stopped until this is dropped.
struct Stopped(i32);

impl Stopped {
    fn new(pid: &serde_json::Value) -> Self {
        let pid = pid.as_i64().unwrap() as i32;
        warden_sys::process::kill(pid, libc::SIGSTOP);
        let stopped = Self(pid);
        until("each of its threads stops", || {
            let mut threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
            threads
                .all(|thread| {
                    std::fs::read_to_string(thread.unwrap().path().join("status"))
                        .is_ok_and(|status| status.contains("State:\tT"))
                })
                .then_some(())
        });
        stopped
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        warden_sys::process::kill(self.0, libc::SIGCONT);
    }
}

/// What `script` prints in a run whose gate answers "continue" to everything, once the run has begun.
fn with_a_lax_gate(rig: &Rig, prefix: &str, script: &str) -> String {
    let job = rig.start_guarded(
        prefix,
        &format!("echo waiting >&2; until [ -e go ]; do :; done; {script}; echo finished >&2"),
    );
    job.expect("waiting");
    let (gate, daemon) = (rig.active_run()["gate_pid"].clone(), rig.daemon());
    let stopped = [&gate, &daemon].map(Stopped::new);
    let lax_gate = Job::start(rig.command(0, &[], &format!("exec ./lax_gate {gate}")));
    lax_gate.expect("answering");
    rig.write("go", "");
    job.expect("finished");
    drop((lax_gate, stopped));
    std::fs::remove_file(rig.path("go")).unwrap();
    job.finish().ok()
}

#[test]
fn a_gate_that_lets_every_call_continue_opens_no_key_and_no_more_of_the_home_folder() {
    const TOKEN: &str = "ghp_Zq7w9Xk2Lm4Np8Rt0123456789abcdefghij";
    let rig = Rig::new();
    rig.compile("lax_gate", include_str!("../fixtures/lax_gate.c"));
    let export = format!("export API_TOKEN={TOKEN}\n");
    let bashrc = format!("for f in ~/.bashrc.d/*; do . $f; done\n. ~/.aws/env\n{export}");
    let header = format!("[http]\nextraHeader = Authorization: Bearer {TOKEN}\n");
    let hosts = format!("github.com:\n    oauth_token: {TOKEN}\n");
    let npmrc = format!("//registry.npmjs.org/:_authToken={TOKEN}\n");
    let files = [
        (".aws/credentials", TOKEN),
        (".aws/env", &export),
        (".bashrc", &bashrc),
        (".bashrc.d/functions", "greet() { echo hello; }\n"),
        (".bashrc.d/tokens", &export),
        (".cache/huggingface/token", TOKEN),
        (".cache/other/data", "private\n"),
        (".cargo/credentials.toml", &format!("token = \"{TOKEN}\"\n")),
        (".config/gh/config.yml", "git_protocol: ssh\n"),
        (".config/gh/hosts.yml", &hosts),
        (".config/warden/policy.toml", "version = 1\n"),
        (
            ".git-credentials",
            &format!("https://a:{TOKEN}@b.example\n"),
        ),
        (".gnupg/private-keys-v1.d/a.key", TOKEN),
        (".npmrc", &npmrc),
        (".ssh/id_ed25519", TOKEN),
        ("dotfiles/diary", "private\n"),
        ("dotfiles/hooks/commit-msg", "#!/bin/sh\n"),
        ("dotfiles/login", &header),
        ("dotfiles/work", "[user]\nemail = work@example.com\n"),
        ("notes.txt", "private\n"),
        ("project/.env", &export),
        ("project/file", "work\n"),
        ("tools/fmt/bin/tidy", "#!/bin/sh\n"),
        ("tools/fmt/notes", "private\n"),
    ];
    for (name, content) in files {
        rig.write(&format!("../{name}"), content);
    }
    rig.sh("set -e; cd; chmod +x tools/fmt/bin/tidy dotfiles/hooks/*
        mkdir -p .local/bin; ln -s ~/tools/fmt/bin/tidy .local/bin; ln -s ~/.ssh/id_ed25519 .local/bin/key
        git config --global include.path dotfiles/login
        git config --global includeIf.gitdir:~/project/.path dotfiles/work
        git config --global core.hooksPath '~/dotfiles/hooks'").ok();
    // The gate itself masks this file, and makes its key to do so.
    assert!(!rig.guarded("cat .env").ok().contains(TOKEN));
    let mut names = files.map(|(name, _)| name).to_vec();
    names.extend([
        ".gitconfig",
        ".local/bin/key",
        ".local/state/warden/journal/journal.key",
        ".local/state/warden/mask.key",
    ]);
    let folders = [
        ".",
        ".bashrc.d",
        ".cache",
        ".cache/other",
        ".local/bin",
        ".ssh",
        "dotfiles/hooks",
        "tools/fmt/bin",
    ];
    let script = format!(
        "cd; for name in {}; do cat $name >/dev/null && echo read $name; true >>$name && echo write $name; done
        for name in {}; do mkdir $name/new && echo add to $name; done",
        names.join(" "),
        folders.join(" ")
    );
    // Landlock cannot hide one file of the workspace, so `.env` is open, and only the gate masks it.
    let brokered = [
        "read dotfiles/hooks/commit-msg",
        "read project/.env",
        "read project/file",
        "read tools/fmt/bin/tidy",
    ];
    // Without the broker, the floor also holds changes to the workspace, and the settings that have no secret.
    let unbrokered = [
        "read .bashrc.d/functions",
        "read .config/gh/config.yml",
        "read .gitconfig",
        "read dotfiles/work",
        "write project/.env",
        "write project/file",
    ];
    for floor in FLOORS {
        let mut open = BTreeSet::from(brokered);
        if floor.starts_with(KERNEL_FILES) {
            open.extend(unbrokered);
        }
        let done = with_a_lax_gate(&rig, &format!("PATH=~/.local/bin:$PATH; {floor}"), &script);
        assert_eq!(BTreeSet::from_iter(done.lines()), open, "{floor}");
    }
    let bare = rig.sh(&script).ok();
    assert_eq!(
        bare.lines().count(),
        2 * names.len() + folders.len(),
        "{bare}"
    );
}

#[test]
fn a_refusal_by_the_floor_is_explained_where_the_command_names_the_file() {
    let rig = Rig::new();
    rig.start_guarded(KERNEL_FILES, "cat ~/notes.txt")
        .finish()
        .exits(1)
        .says("read = [\"~/notes.txt\"]");
    rig.sh("warden why").says("~/notes.txt");
    rig.sh("mkdir ~/tools; cp /bin/true ~/tools/").ok();
    rig.guarded("~/tools/true")
        .exits(126)
        .says("refused running");
    rig.sh("warden run -- ~/tools/true").ok();
}

#[test]
fn grants_open_the_floor_and_denies_stay_closed_inside_them() {
    let rig = Rig::new();
    rig.write("../docs/open", "open");
    rig.write("../docs/deep/private.key", "");
    rig.write("../.ssh/known_hosts", "hosts");
    rig.write(USER_POLICY, "[files]\nread = [\"~/**\", \"~/.ssh/known_hosts\"]\nwrite = [\"~/out/**\"]\ndeny = [\"~/docs/**/*.key\"]\n");
    assert_eq!(
        rig.guarded("cat ~/docs/open ~/.ssh/known_hosts && touch ~/out/new")
            .ok(),
        "openhosts"
    );
    for closed in [
        "docs/deep/private.key",
        ".ssh/id_ed25519",
        ".local/state/warden/journal/journal.key",
    ] {
        is_stopped(&rig, &format!("open(home + \"/{closed}\")"));
    }
}

#[test]
fn no_grant_opens_wardens_state_or_policy() {
    let rig = Rig::new();
    rig.write(
        USER_POLICY,
        format!("[files]\nwrite = [\"/**\", \"{STATE}/**\", \"{USER_POLICY}\"]\n"),
    );
    rig.guarded("echo more >> ~/notes.txt").ok();
    is_stopped(&rig, &format!("open(\"{STATE}/journal/journal.jsonl\")"));
    is_stopped(&rig, &format!("open(\"{USER_POLICY}\", \"a\")"));
    is_stopped(&rig, "os.rename(home + \"/.config\", home + \"/moved\")");
}

#[test]
fn a_link_left_by_one_run_does_not_widen_the_next() {
    let rig = Rig::new();
    rig.write("../elsewhere/.git/HEAD", "");
    rig.guarded("ln -s ~ bin").ok();
    rig.start_guarded(
        "PATH=$PWD/bin:$PATH",
        &python("open(home + \"/notes.txt\")"),
    )
    .finish()
    .exits(1);
    rig.sh("mkdir ~/second; cd ~/second; echo \"gitdir: $HOME/elsewhere/.git\" > .git; warden run -- touch ~/elsewhere/.git/x").exits(1);
}

#[test]
fn a_link_in_place_of_a_cache_does_not_widen_the_next_run() {
    let rig = Rig::new();
    rig.write("../docs/plan", "private");
    rig.sh("mkdir -p ~/.dotnet ~/.cache").ok();
    // A run may make a link that a wildcard matches, but none where a grant starts.
    for (cache, is_made) in [
        (".texlive2099", true),
        (".dotnet/aSentinel", true),
        (".cache/typst", false),
    ] {
        rig.guarded(&format!("ln -s ~/docs ~/{cache}"));
        assert_eq!(
            rig.path(&format!("../{cache}")).is_symlink(),
            is_made,
            "{cache}"
        );
        for floor in FLOORS {
            let harm = format!("cat ~/docs/plan ~/{cache}/plan; touch ~/docs/new ~/{cache}/new");
            assert_eq!(
                rig.start_guarded(floor, &harm).finish().stdout,
                "",
                "{cache} {floor}"
            );
            assert!(!rig.path("../docs/new").exists(), "{cache} {floor}");
        }
    }
}

#[test]
fn a_home_inside_a_scratch_folder_keeps_its_rules() {
    let rig = Rig::new();
    rig.as_root("chmod 1777 /var/lib/rig").ok();
    for floor in ["", KERNEL_FILES] {
        let scratch = &format!("{floor} TMPDIR=/var/lib/rig");
        let work = "touch new && cp /bin/true $TMPDIR && $TMPDIR/true";
        rig.start_guarded(scratch, work)
            .finish()
            .exits(0)
            .says("TMPDIR is /var/lib/rig/warden-");
        for code in [
            "open(home + \"/notes.txt\")",
            "open(home + \"/new\", \"w\")",
        ] {
            rig.start_guarded(scratch, &python(code)).finish().exits(1);
        }
    }
}

#[test]
fn a_run_signals_and_limits_only_its_own_processes() {
    let rig = Rig::new();
    let outsider = rig.start("trap '' USR1; echo ready; exec sleep 600");
    outsider.expect("ready");
    let pid = outsider.child.id();
    for code in [
        format!("os.kill({pid}, 10)"),
        format!("os.killpg({pid}, 10)"),
        format!("import signal; signal.pidfd_send_signal(os.pidfd_open({pid}), 10)"),
        format!("resource.prlimit({pid}, resource.RLIMIT_CORE, (0, 0))"),
        format!("open(\"/proc/{pid}/environ\").read()"),
    ] {
        is_stopped(&rig, &code);
    }
    for kernel in KERNELS {
        let own = "sleep 9 & kill $!; wait $!; echo $?; set -m; sleep 9 & kill -- -$!; wait $!; echo $?; kill -0 $PPID || echo kept";
        assert_eq!(
            rig.start_guarded(kernel, own).finish().ok(),
            "143\n143\nkept"
        );
    }
    assert!(is_alive(pid as i32));
}

#[test]
fn ways_around_the_filter_are_closed() {
    let rig = Rig::new();
    let call = |arguments: &str| {
        format!(
            "c = ctypes.CDLL(None, use_errno=True); c.syscall({arguments}); print(ctypes.get_errno())"
        )
    };
    for (arguments, errno) in [
        (
            format!(
                "{}, 1, ctypes.create_string_buffer(120)",
                libc::SYS_io_uring_setup
            ),
            libc::ENOSYS,
        ),
        (format!("{}, 1, 8, 0", libc::SYS_seccomp), libc::EBUSY),
        (
            format!(
                "{}, 0, ctypes.c_ulong(termios.TIOCSTI + (1 << 32)), b\"x\"",
                libc::SYS_ioctl
            ),
            libc::EPERM,
        ),
        (
            format!("{}, socket.AF_PACKET, socket.SOCK_RAW, 0", libc::SYS_socket),
            libc::EAFNOSUPPORT,
        ),
    ] {
        assert_eq!(
            rig.guarded(&python(&call(&arguments))).ok(),
            errno.to_string()
        );
        assert_ne!(rig.sh(&python(&call(&arguments))).ok(), errno.to_string());
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_call_through_the_32_bit_abi_ends_the_process() {
    let rig = Rig::new();
    rig.compile("foreign", "int main(void) { long pid; __asm__ volatile(\"int $0x80\" : \"=a\"(pid) : \"a\"(20)); return pid <= 0; }");
    rig.sh("./foreign").ok();
    rig.guarded("./foreign").exits(128 + libc::SIGSYS);
}
