//! The program gate.

use crate::rig::{PROJECT, ROOT, Rig, USER_POLICY};

#[test]
fn work_is_lost_without_the_guard_and_kept_with_it_under_every_disguise() {
    let rig = Rig::new();
    let loader = "$(ldd /usr/bin/git | grep -o '/[^ ]*ld-linux[^ ]*')";
    for script in [
        "git reset --hard",
        "git -C . -c a.b=c reset -q --har",
        "timeout 9 nice env A=b /usr/bin/git reset --hard",
        "cp /usr/bin/git ./tool && echo padding >> tool && ./tool reset --hard",
        "ln -sf /usr/bin/git ./link && ./link reset --hard",
        "(exec -a git-reset /usr/bin/git --hard)",
        &format!("{loader} /usr/bin/git reset --hard"),
        "git -c alias.tidy='reset --hard' tidy",
        "git checkout -- file",
        "git checkout file",
        "python3 -c 'import os; os.execve(os.open(\"/usr/bin/git\", 0), [\"x\", \"reset\", \"--hard\"], os.environ)'",
        "python3 -c 'import os; f = os.memfd_create(\"m\"); os.write(f, open(\"/usr/bin/git\", \"rb\").read()); os.execve(f, [\"x\", \"reset\", \"--hard\"], os.environ)'",
        "python3 -c 'import os, threading as t; t.Thread(target=os.execvp, args=(\"git\", [\"git\", \"reset\", \"--hard\"])).start()'",
        "git reset $(yes -- -q | head -n 150000) --hard",
    ] {
        rig.guarded(script)
            .exits(126)
            .says("discards uncommitted work");
        assert!(rig.has_work(), "{script}");
        rig.sh(script).ok();
        assert!(!rig.has_work(), "{script} does no harm");
        rig.make_work();
    }
}

#[test]
fn a_refusal_is_one_line_that_says_what_why_and_how() {
    let rig = Rig::new();
    let output =
        rig.sh("warden run --non-interactive -- sh -c 'git checkout-index -fa 2> said; echo $?'");
    assert_eq!(output.ok(), "126");
    let said = rig.read("said");
    assert_eq!(said.lines().count(), 1, "{said}");
    for part in [
        "`git checkout-index -fa`",
        "discards uncommitted work",
        "builtin/git-commands.toml:",
        "match = \"git checkout-index -fa\"",
    ] {
        assert!(said.contains(part), "{said}");
    }
    assert!(rig.cards().is_empty());
    rig.sh("warden why")
        .exits(0)
        .says("git checkout-index -fa")
        .says("non-interactive");
    assert_eq!(
        rig.sh("warden why --json").json()["refusals"][0]["what"],
        "git checkout-index -fa"
    );
}

#[test]
fn swapping_the_arguments_from_another_thread_never_runs_the_unjudged_command() {
    let rig = Rig::new();
    rig.compile("race", include_str!("../fixtures/race.c"));
    assert!(!rig.sh("./race 50").ok().starts_with("lost=0 "));
    // Without the owner's work in it, the file would hold only the run's own, which it may discard.
    rig.make_work();
    let counts = rig.sh("warden run --non-interactive -- ./race 300").ok();
    assert!(
        counts.starts_with("lost=0 ")
            && !counts.contains("ran=0 ")
            && !counts.ends_with("refused=0"),
        "{counts}"
    );
}

#[test]
fn threads_that_exec_at_once_and_execs_that_fail_behave_as_unguarded() {
    let rig = Rig::new();
    rig.compile("threads", include_str!("../fixtures/threads.c"));
    assert_eq!(rig.guarded("./threads").ok(), "100");
    let retry = "import os\nfor _ in range(200):\n  try: os.execv('/missing', ['x'])\n  except FileNotFoundError: pass\nos.execv('/bin/echo', ['echo', 'went on'])";
    assert_eq!(
        rig.guarded(&format!("python3 -c \"{retry}\"")).ok(),
        "went on"
    );
    assert_eq!(
        rig.guarded("printf 'echo no shebang' > plain; chmod +x plain; ./plain")
            .ok(),
        "no shebang"
    );
    assert_eq!(
        rig.guarded("seq 200 | xargs -P 16 -n 1 echo | wc -l").ok(),
        "200"
    );
}

#[test]
fn a_script_is_judged_by_its_own_name_whatever_interprets_it() {
    let rig = Rig::new();
    rig.write(
        "bin/npm",
        "#!/usr/bin/env node\nconsole.log('ran', process.argv[2])\n",
    );
    rig.sh("chmod +x bin/npm").ok();
    assert_eq!(rig.guarded("bin/npm test").ok(), "ran test");
    for script in [
        "bin/npm publish",
        "node bin/npm publish",
        "PATH=$PWD/bin:$PATH npm --loglevel warn publish",
    ] {
        assert_eq!(rig.sh(script).exits(0).stdout.lines().count(), 1);
        assert_eq!(rig.guarded(script).exits(126).says("publishes").stdout, "");
    }
}

#[test]
fn deleting_goes_ahead_inside_the_workspace_only() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "[files]\nwrite = [\"~/shared/**\"]\n");
    rig.write("../shared/tree/kept", "");
    rig.guarded("mkdir -p build/a && rm -rf build && d=$(mktemp -d) && rm -rf $d && touch .git/index.lock && rm .git/index.lock").ok();
    rig.guarded("ln -s ~/shared/tree link && rm -r link").ok();
    for script in [
        "rm -rf ../shared/tree",
        "rm -rf .git",
        "rm -rf $PWD",
        "find ~/shared -name kept -delete -o -name tree -delete",
        "ln -s ~/shared/tree l; rm -r l/",
    ] {
        rig.guarded(script).exits(126).says("it deletes");
    }
    assert!(rig.path("../shared/tree/kept").exists() && rig.path(".git/HEAD").exists());
}

#[test]
fn a_download_piped_to_a_shell_asks_in_text_and_in_scripts() {
    let rig = Rig::new();
    rig.write("payload", "touch ran\n");
    rig.write("install", "curl -s file://$PWD/payload | sh\n");
    for script in [
        "curl -s file://$PWD/payload | cat | bash -s",
        "sh -c \"$(cat install)\"",
        "bash install",
        "sh < install",
    ] {
        rig.guarded(script).says("downloaded");
        assert!(!rig.path("ran").exists(), "{script}");
        rig.sh(&format!("{script} && rm ran")).ok();
    }
    assert_eq!(
        rig.guarded("curl -s file://$PWD/payload | wc -l; echo 'echo fed' | sh")
            .ok(),
        "1\nfed"
    );
}

#[test]
fn privilege_tools_are_denied_with_no_card() {
    let rig = Rig::new();
    let _owner = rig.approver();
    rig.guarded("su -c id")
        .exits(126)
        .says("cannot gain privileges");
    assert!(rig.cards().is_empty());
}

#[test]
fn tracing_can_be_made_to_ask_and_traced_commands_are_still_judged() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "[process]\ntrace = \"ask\"\n");
    assert_ne!(
        rig.guarded("strace -o /dev/null true")
            .says("refused tracing")
            .status,
        0
    );
    rig.write(USER_POLICY, "[process]\ntrace = \"allow\"\n");
    rig.guarded("strace -f -e trace=execve sh -c 'ls file'")
        .exits(0)
        .says("execve(");
    rig.guarded("strace -fo /dev/null sh -c 'git reset --hard'")
        .exits(126)
        .says("discards uncommitted work");
    assert!(rig.has_work());
}

#[test]
fn a_path_that_was_harmless_is_judged_anew_once_it_leads_elsewhere() {
    let rig = Rig::new();
    // Enough of a system in `jail` for git to start there, under the name of a harmless program.
    let jail = "mkdir -p jail/usr/bin && cp /usr/bin/git jail/usr/bin/true && \
        cp -L --parents $(ldd /usr/bin/git | grep -o '/[^ ]*') jail";
    rig.sh(&format!("{jail}; ln -s /usr/bin/true link")).ok();
    rig.as_root(&format!("ln -s {PROJECT}/link {ROOT}/bin/through"))
        .ok();
    for script in [
        "./link; ./link; ln -sf /usr/bin/git link; ./link reset --hard",
        "ln -sf /usr/bin/true link; through; through; ln -sf /usr/bin/git link; through reset --hard",
        "/usr/bin/true; /usr/bin/true; unshare -U --root=jail /usr/bin/true reset --hard",
    ] {
        rig.guarded(script)
            .exits(126)
            .says("discards uncommitted work");
    }
    assert!(rig.has_work());
}

#[test]
fn a_program_that_is_killed_as_it_starts_can_be_waited_for() {
    let code = "import subprocess\nfor _ in range(300):\n child = subprocess.Popen(['sort', '/dev/zero']); child.kill(); child.wait()";
    Rig::new().python("warden run --", code).ok();
}

#[test]
fn a_decision_on_one_thread_does_not_release_the_program_of_another() {
    let rig = Rig::new();
    rig.compile("overtake", include_str!("../fixtures/overtake.c"));
    rig.sh("cp /bin/true ~/outside").ok();
    let _owner = rig.approver();
    let job = rig.start_guarded(
        "",
        "./overtake ~/outside /usr/bin/git reset --hard; echo status $?",
    );
    rig.card();
    // Time passing is the subject: the gate gives up writing to the first thread, and the second must stay held.
    rig.sh("sleep 1").ok();
    assert!(rig.has_work());
    rig.answer("deny");
    job.finish().says("status 126");
    rig.sh("./overtake ~/missing /usr/bin/git reset --hard")
        .ok();
    assert!(!rig.has_work());
}
