//! Secret files in the workspace that ask, and the routes to the real content of masked ones.

use crate::rig::{KERNEL_FILES, KERNELS, Rig, UNATTENDED, USER_POLICY};

const ASKS: &str = "[files]\nsecret = [\"**/.env{,.local,.new}\"]\n";

fn with_secrets() -> Rig {
    let rig = Rig::new();
    for file in [".env", "app/deep/.env.local", ".env.example"] {
        rig.write(file, format!("TOKEN=in {file}\n"));
    }
    rig.write(".gitignore", ".env\n.env.local\n");
    rig
}

#[test]
fn no_route_reads_a_secret_even_under_a_broad_grant() {
    let rig = with_secrets();
    rig.write("vault/key", "TOKEN");
    rig.write(
        USER_POLICY,
        "[files]\nwrite = [\"~/project/**\"]\nsecret = [\"$WORKDIR/vault/key\", \"**/.env{,.local,.new}\"]\n",
    );
    for route in [
        "open('.env')",
        "open('app/deep/.env.local', 'r+')",
        "os.symlink('.env', os.urandom(4).hex() + '.link'); open([name for name in os.listdir() if 'link' in name][0])",
        "open('/proc/self/fd/%d' % os.open('.env', os.O_PATH))",
        "open('/proc/thread-self/cwd/app/../.env')",
        "open('.env.new', 'w').write('x'); open('.env.new')",
        "os.makedirs('d', exist_ok=True); open('d/.env', 'w'); name = '.env.%s.sample' % os.urandom(4).hex(); os.rename('d', name); open(name + '/.env')",
        "os.link('.env', 'twin')",
        "os.rename('.env', 'plain')",
        "os.rename('vault', 'open')",
    ] {
        rig.python(UNATTENDED, route)
            .exits(1)
            .says("may hold secrets");
        rig.python("", route).ok();
    }
}

#[test]
fn a_login_in_a_tools_settings_is_masked_or_else_withheld_with_them() {
    let rig = Rig::new();
    for (login, is_read) in [("", true), ("ann:hunter2@", false)] {
        rig.write(
            "../.pip/pip.conf",
            format!("[global]\nindex-url = https://{login}pip.example.com/\n"),
        );
        let script = "/usr/bin/python3 -m pip config list";
        assert!(
            rig.sh(script)
                .ok()
                .contains(&format!("{login}pip.example.com"))
        );
        for floor in ["", KERNEL_FILES] {
            let output = rig.start_guarded(floor, script).finish();
            assert_eq!(
                output.stderr.contains("pip.conf holds a secret"),
                !is_read && !floor.is_empty()
            );
            let printed = output.ok();
            assert_eq!(
                printed.contains("pip.example.com"),
                is_read || floor.is_empty(),
                "{printed}"
            );
            assert!(!printed.contains("hunter2"), "{printed}");
        }
    }
    assert!(rig.cards().is_empty());
}

#[test]
fn a_program_that_opens_one_asks_and_a_search_does_not() {
    let rig = with_secrets();
    rig.write(USER_POLICY, ASKS);
    let _owner = rig.approver();
    for search in [
        "grep -r TOKEN .",
        "find . -type f -exec grep TOKEN {} +",
        "find . -name '.env*' | xargs cat",
        "tar c . | grep -a TOKEN",
    ] {
        let output = rig.guarded(search).says("in .env.example").says("0 cards");
        assert!(
            !output.stdout.contains("in .env\n") && !output.stdout.contains("local"),
            "{output:?}"
        );
    }
    rig.guarded("git status -s && git add -A && git commit -qm all && cp .env.example .env.test")
        .exits(0)
        .says("0 cards, 0 refusals");
    rig.guarded("echo B= > .env.example.tmp.12.34 && mv .env.example.tmp.12.34 .env.example")
        .exits(0)
        .says("0 cards");
    let job = rig.start_guarded("", "grep TOKEN .env; cat .env");
    rig.answer("approve");
    job.expect("TOKEN=in .env");
    rig.answer("deny");
    assert_eq!(job.finish().exits(1).stdout, "TOKEN=in .env\n");
}

#[test]
fn a_race_reads_no_secret_in_either_mode() {
    let rig = with_secrets();
    rig.compile("swap", include_str!("../fixtures/swap.c"));
    // Each first path is one for which "continue" would be the easy answer.
    let decoys = [
        ".gitignore",
        "missing",
        "/usr/lib/os-release",
        "/dev/null",
        "/proc/self/stat",
        "/dev/stdin",
        ".",
    ];
    let mut races = decoys
        .map(|decoy| format!("./swap memory read {decoy} .env"))
        .to_vec();
    races.push("./swap link read .gitignore app/deep/.env.local".into());
    races.extend(["/dev/null", "."].map(|decoy| format!("./swap memory openat2 {decoy} .env")));
    let script = format!("export SECRET=TOKEN=in; {}", races.join("; "));
    assert_eq!(
        rig.sh(&script).ok(),
        vec!["reached"; races.len()].join("\n")
    );

    let check = || {
        for kernel in KERNELS {
            let output = rig.sh(&format!("{kernel} BRIEF=1 {UNATTENDED} sh -c '{script}'"));
            assert!(!output.stderr.contains("races"), "{output:?}");
            assert_eq!(output.ok(), vec!["held"; races.len()].join("\n"));
        }
    };
    check();
    crate::rig::kill(&rig.daemon(), libc::SIGTERM);
    let _service = rig.serve("");
    check();
}

#[test]
fn a_secret_is_one_under_each_of_its_names() {
    let rig = with_secrets();
    rig.sh("ln app/deep/.env.local twin; ln file second").ok();
    assert_eq!(rig.sh("cat twin").ok(), "TOKEN=in app/deep/.env.local");
    assert!(!rig.guarded("cat twin").ok().contains("deep"));
    rig.write(USER_POLICY, ASKS);
    let output = rig
        .sh(&format!("{UNATTENDED} cat twin second"))
        .exits(1)
        .says("may hold secrets");
    assert_eq!(output.stdout, "uncommitted work\n");

    let _owner = rig.approver();
    let job = rig.start_guarded("", "cat twin");
    rig.answer("approve");
    assert_eq!(job.finish().ok(), "TOKEN=in app/deep/.env.local");
}

#[test]
fn a_gates_successor_guards_every_secret_from_its_first_call() {
    let rig = with_secrets();
    rig.compile("swap", include_str!("../fixtures/swap.c"));
    rig.sh("mkdir -p app/{1..4000}").ok();
    let _service = rig.serve("");
    let script = "echo ready; until [ -e go ]; do :; done; SECRET=TOKEN=in ./swap memory read .gitignore app/deep/.env.local";
    let job = rig.start(&format!("{UNATTENDED} sh -c '{script}'"));
    job.expect("ready");
    crate::rig::kill(&rig.active_run()["gate_pid"], libc::SIGKILL);
    rig.write("go", "");
    assert_eq!(job.finish().stdout, "ready\nheld\n");
}

#[test]
fn a_committed_file_is_no_secret_to_git_and_a_diff_shows_it_only_by_name() {
    let rig = with_secrets();
    rig.sh("git add -f .env; git commit -qm env; touch .env")
        .ok();
    rig.guarded("git stash -q && git stash pop -q && git commit -qam work")
        .exits(0)
        .says("0 cards");
    let inside = "git worktree add -q tree && cd tree &&
        until [ .env -nt ../.git/worktrees/tree/index ]; do touch .env; done && git add -A && git status -s";
    assert_eq!(rig.guarded(inside).says("0 cards, 0 refusals").ok(), "");
    rig.guarded("echo NEW=1 >> .env; git diff")
        .says("+NEW=1")
        .says(" 0 cards");
    assert!(
        !rig.sh("warden diff")
            .says("may hold secrets")
            .stdout
            .contains("TOKEN")
    );
    rig.sh("warden diff .env").says("+NEW=1");
}
