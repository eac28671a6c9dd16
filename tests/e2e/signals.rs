//! A signal fails no call that it would not fail unguarded, whatever handlers a program has.

use crate::rig::{FLOORS, Job, KERNELS, Rig, UNATTENDED, USER_POLICY, assert_same, kill, until};

/// Dash's handler for `SIGCHLD` lacks `SA_RESTART`, and it takes a folder that it cannot open for an empty one.
const COPY_LOOP: &str = r#"rm -f src/*/*.out
for d in src/*; do for f in "$d"/*.txt; do [ -e "$f" ] || continue; cp "$f" "$f.out" & done; done; wait
ls src/*/*.out | wc -l"#;

fn with_fixture() -> Rig {
    let rig = Rig::new();
    rig.compile("signals", include_str!("../fixtures/signals.c"));
    rig
}

#[track_caller]
fn is_as_bare(rig: &Rig, floor: &str, case: &str) -> String {
    let script = format!("rm -rf trial; mkdir trial; cd trial; ../signals {case}");
    let bare = rig.sh(&script).ok();
    assert_same(
        &rig.start_guarded(floor, &script).finish().ok(),
        &bare,
        &format!("{case} with {floor:?}"),
    );
    bare
}

/// Does `check` in user mode, and then in system mode.
fn in_both_modes(rig: &Rig, check: impl Fn()) {
    check();
    kill(&rig.daemon(), libc::SIGTERM);
    let _service = rig.serve("");
    check();
}

#[test]
fn a_shell_loop_with_background_jobs_skips_no_file() {
    let rig = Rig::new();
    rig.sh("mkdir -p src/{1..20}; touch src/{1..20}/{a,b,c}.txt")
        .ok();
    rig.write("loop.sh", COPY_LOOP);
    in_both_modes(&rig, || {
        let counts = rig
            .sh(&format!(
                "{UNATTENDED} dash -c 'for n in 1 2 3 4 5; do . ./loop.sh; done'"
            ))
            .ok();
        assert_eq!(counts, ["60"; 5].join("\n"));
    });
}

#[test]
fn ruby_renames_while_its_children_end() {
    let rig = Rig::new();
    let code = "File.write('a', ''); 200.times { Process.detach(spawn('true')); File.rename('a', 'b'); File.rename('b', 'a') }";
    rig.write("rename.rb", code);
    rig.sh(&format!("{UNATTENDED} ruby --disable-gems rename.rb"))
        .ok();
}

#[test]
fn no_kind_of_trapped_call_fails_in_any_thread_or_child() {
    let rig = with_fixture();
    for floor in FLOORS {
        assert_eq!(
            is_as_bare(&rig, floor, "storm"),
            format!("failures 0, child 0, caught {}", libc::SIGALRM)
        );
    }
    kill(&rig.daemon(), libc::SIGTERM);
    let _service = rig.serve("");
    is_as_bare(&rig, "", "storm");
}

#[test]
fn a_call_that_really_blocks_is_still_interrupted() {
    let rig = with_fixture();
    for floor in FLOORS {
        assert_eq!(
            is_as_bare(&rig, floor, "blocking")
                .matches("Interrupted")
                .count(),
            6
        );
    }
}

#[test]
#[cfg_attr(
    target_arch = "aarch64",
    ignore = "AARCH64 HIDES THE ARGUMENTS OF SUCH A CALL FROM THE GATE"
)]
fn an_ignored_signal_disturbs_no_wait_and_shortens_no_write() {
    let printed = is_as_bare(&with_fixture(), "", "ignored");
    assert!(
        printed.contains("epoll_wait: 0") && printed.contains("read 4194304, wrong 0"),
        "{printed}"
    );
}

#[test]
fn a_child_runs_even_if_its_followed_parent_ends_first() {
    let rig = Rig::new();
    // On one CPU, and with the lowest priority, the child is often not scheduled until its parent has gone.
    for _ in 0..20 {
        assert_eq!(
            rig.sh(&format!(
                "{UNATTENDED} taskset 1 chrt --idle 0 dash -c 'echo ran &' | cat"
            ))
            .ok(),
            "ran"
        );
    }
}

#[test]
fn job_control_stops_and_continues_a_followed_process() {
    let code = "import signal, time
child = os.fork()
while child == 0: time.sleep(0.01)
for number, options in [(signal.SIGSTOP, os.WUNTRACED), (signal.SIGCONT, os.WCONTINUED), (signal.SIGTERM, 0)]:
    os.kill(child, number); print(os.waitpid(child, options)[1])";
    let rig = Rig::new();
    assert_eq!(rig.python(UNATTENDED, code).ok(), rig.python("", code).ok());
}

#[test]
fn the_gate_makes_way_for_debuggers_and_the_leak_sanitizer() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "[process]\ntrace = \"allow\"\n");
    let leak = "#include <signal.h>\n#include <stdlib.h>\nvoid on(int signal) {}\n\
        int main() { sigaction(SIGINT, &(struct sigaction){.sa_handler = on}, 0); for (int n = 0; n < 9; n++) malloc(7); }";
    rig.write("leak.c", leak);
    rig.sh("cc -w -fsanitize=leak -o leak leak.c").ok();
    for kernel in KERNELS {
        rig.start_guarded(kernel, "./leak")
            .finish()
            .says("detected memory leaks");
        rig.start_guarded(kernel, "strace -f dash -c 'cat file; true'")
            .finish()
            .exits(0)
            .says("openat(");
    }
    // Each of the two ways to begin, by a process that has a handler.
    let code = "import signal
libc = ctypes.CDLL(None, use_errno=True); TRACEME, ATTACH = 0, 16
for request in [TRACEME, ATTACH]:
    child = os.fork()
    if child == 0:
        if request == TRACEME: assert libc.ptrace(TRACEME, 0, 0, 0) == 0; os.kill(os.getpid(), signal.SIGSTOP)
        signal.pause()
    if request == ATTACH: assert libc.ptrace(ATTACH, child, 0, 0) == 0
    print(os.WIFSTOPPED(os.waitpid(child, 0)[1])); os.kill(child, signal.SIGKILL)";
    assert_eq!(rig.python(UNATTENDED, code).ok(), "True\nTrue");
}

fn tracer_of(job: &Job) -> i32 {
    warden_sys::procfs::status(job.printed(0).lines().next().unwrap().parse().unwrap())
        .unwrap()
        .tracer
}

#[test]
fn a_followed_process_outlives_its_gate_and_the_next_one_follows_it() {
    let rig = Rig::new();
    rig.sh("mkdir -p src/{1..20}; touch src/{1..20}/{a,b,c}.txt; mkfifo ../go")
        .ok();
    rig.write("loop.sh", COPY_LOOP);
    let _service = rig.serve("");
    let job = rig.start(&format!(
        "{UNATTENDED} dash -c 'ls > /dev/null; echo $$; read go; . ./loop.sh' 0<> ../go"
    ));
    until("it has said which", || {
        job.printed(0).contains('\n').then_some(())
    });
    let first = tracer_of(&job);
    assert_ne!(first, 0);
    kill(&rig.active_run()["gate_pid"], libc::SIGKILL);
    until("it is followed again", || {
        (![0, first].contains(&tracer_of(&job))).then_some(())
    });
    rig.sh("echo > ../go").ok();
    assert!(job.finish().ok().ends_with("\n60"));
}

#[test]
fn a_crash_that_leaves_no_core_file_says_why() {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    let rig = Rig::new();
    let raise = "setrlimit(RLIMIT_CORE, &(struct rlimit){-1, -1});";
    rig.compile(
        "crash",
        &format!("#include <sys/resource.h>\nint main(int n) {{ if (n > 1) {raise} abort(); }}"),
    );
    assert!(
        !rig.guarded("ulimit -Sc 0; ./crash")
            .stderr
            .contains("core file")
    );
    for script in [
        "ulimit -c unlimited; ./crash; true",
        "ulimit -Sc 0; ./crash raising; true",
    ] {
        let is_explained = rig
            .guarded(script)
            .stderr
            .contains("refused the core file of crash");
        // A dump that goes to a program or a socket is not the run's to write, and works.
        assert_eq!(is_explained, !pattern.starts_with(['|', '@']), "{script}");
    }
}
