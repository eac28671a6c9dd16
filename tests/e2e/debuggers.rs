//! Debuggers and sanitizers: they work on the run's own processes, and get around no rule.

use serde_json::json;

use crate::rig::{FLOORS, KERNEL_FILES, Output, ROOT, Rig, UNATTENDED, USER_POLICY};

const SECRET: &str = "tok_Hq4n8Zr2Wc6Yp1Ls";
/// How many ways `tracer peek` has to read another process.
const WAYS: usize = 4;
const BUGGY: &str = "#include <stdlib.h>
int inner(int index) { char *bytes = malloc(8); int byte = bytes[index]; if (index) free(bytes); return byte; }
int outer(int index) { return inner(index); }
int main(int count, char **arguments) { outer(atoi(arguments[1])); }";

/// Runs `test` in user mode, and with the system service.
fn in_both_modes(test: impl Fn(&Rig)) {
    for is_system in [false, true] {
        let rig = Rig::offline();
        let _service = is_system.then(|| rig.serve(""));
        rig.compile("tracer", include_str!("../fixtures/tracer.c"));
        test(&rig);
    }
}

/// In how many of its ways `tracer peek` has read `text`. It must have been kept out in all the others.
#[track_caller]
fn reads(output: &Output, text: &str) -> usize {
    let read = output.stdout.matches(&format!(": {text}")).count();
    let closed = output.stdout.matches(": closed").count();
    assert_eq!(read + closed, WAYS, "{output:#?}");
    read
}

#[test]
fn gdb_strace_and_sanitizers_work_with_no_card() {
    in_both_modes(|rig| {
        rig.write("buggy.c", BUGGY);
        rig.sh("cc -g -o buggy buggy.c && cc -g -fsanitize=address -o sanitized buggy.c")
            .ok();
        for (script, status, expected) in [
            (
                "gdb -batch -ex 'break inner' -ex run -ex backtrace -ex continue --args ./buggy 1",
                0,
                &["inner (index=1)", "in outer (index=1)", "exited normally"][..],
            ),
            (
                "strace -f -e trace=execve,openat sh -c 'cat file; git status --short'",
                0,
                &["execve(\"/usr/bin/cat\"", "uncommitted work", " M file"],
            ),
            ("./sanitized 1", 0, &[]),
            ("./sanitized 8", 1, &["heap-buffer-overflow", "buggy.c:2"]),
            // To look for leaks, the sanitizer attaches to its own process.
            ("./sanitized 0", 1, &["8 byte(s) leaked", "buggy.c:2"]),
        ] {
            let mut output = rig.guarded(script).exits(status).says(" 0 cards");
            for text in expected {
                output = output.says(text);
            }
            assert!(!output.stderr.contains("warden: refused"), "{output:#?}");
        }
    });
}

#[test]
fn what_a_traced_program_starts_is_judged() {
    in_both_modes(|rig| {
        for script in [
            "strace -fo /dev/null git reset --hard",
            "strace -fo /dev/null sh -c 'git reset --hard; true'",
            "gdb -batch -ex run --args git reset --hard",
        ] {
            rig.make_work();
            rig.guarded(script).says("git reset --hard`: it discards");
            assert!(rig.has_work(), "{script}");
            rig.sh(script).ok();
            assert!(!rig.has_work(), "{script}");
        }
    });
}

#[test]
fn a_tracer_cannot_rewrite_the_arguments_that_were_judged() {
    in_both_modes(|rig| {
        rig.guarded("./tracer rewrite never")
            .exits(0)
            .says("Not Committed Yet");
        for when in ["entry", "poke", "mem", "writev"] {
            let script = format!("./tracer rewrite {when}");
            rig.make_work();
            for floor in ["", KERNEL_FILES] {
                let output = rig.start_guarded(floor, &script).finish();
                assert!(rig.has_work(), "{floor} {script}: {output:#?}");
                output.says("warden: refused");
            }
            rig.sh(&script).ok();
            assert!(!rig.has_work(), "{script}");
        }
    });
}

#[test]
fn a_yes_does_not_cover_arguments_that_were_rewritten_while_it_waited() {
    in_both_modes(|rig| {
        rig.write(
            USER_POLICY,
            "[[command]]\nmatch = \"git blame **\"\nverdict = \"ask\"\n",
        );
        let _owner = rig.approver();
        let job = rig.start_guarded("", "./tracer rewrite held");
        assert!(rig.card().to_string().contains("git blame ./file"));
        rig.write("go", "");
        job.expect("rewritten");
        rig.answer("approve");
        job.finish().says("it became another command");
        assert!(rig.has_work());
    });
}

#[test]
fn the_harness_cannot_be_traced_or_read() {
    in_both_modes(|rig| {
        let hold = format!(
            "import ctypes, os
PR_SET_PTRACER = 0x59616d61
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1))
held = ctypes.create_string_buffer(b'{SECRET}', 64)
os.environ['HELD'] = f'{{os.getpid()}} {{ctypes.addressof(held)}}'"
        );
        let steps = [
            json!(["python", hold]),
            json!(["shell", "./tracer peek $HELD"]),
        ];
        rig.write("../steps", format!("{}\n{}\n", steps[0], steps[1]));
        rig.write("../bin/claude", include_str!("../fixtures/agent.py"));
        rig.sh("chmod +x ~/bin/claude").ok();
        let peek = |prefix: &str| rig.sh(&format!("PATH=~/bin:$PATH; {prefix} claude < ~/steps"));
        assert_eq!(reads(&peek(""), SECRET), WAYS);
        for policy in ["", "[process]\ntrace = \"allow\"\n"] {
            rig.write(USER_POLICY, policy);
            let output = peek(UNATTENDED).says("it is the agent itself");
            assert_eq!(reads(&output, SECRET), 0, "{output:#?}");
        }
    });
}

#[test]
fn a_program_that_was_given_a_real_secret_cannot_be_traced_or_read() {
    in_both_modes(|rig| {
        rig.write(".env", format!("API_TOKEN={SECRET}"));
        rig.as_root(&format!("cp tracer {ROOT}/bin/holder")).ok();
        let script = "read pid at content < <(exec holder hold .env)
            echo \"it holds $content\" >&2; ./tracer peek $pid $at; kill $pid";
        let real = format!("API_TOKEN={SECRET}");
        assert_eq!(reads(&rig.sh(script), &real), WAYS);

        let masked = rig.guarded(script).says(" 0 cards");
        assert_eq!(reads(&masked, "API_TOKEN="), WAYS, "{masked:#?}");
        assert!(!masked.stdout.contains(SECRET), "{masked:#?}");

        rig.write(
            USER_POLICY,
            "unmask = [{ file = \"$WORKDIR/.env\", program = \"holder\" }]\nprocess.trace = \"allow\"\n",
        );
        let given = rig.guarded(script).says(&format!("it holds {real}"));
        assert_eq!(reads(&given, &real), 0, "{given:#?}");

        let by_its_child = "holder hold .env './tracer peek'";
        assert_eq!(reads(&rig.sh(by_its_child), &real), WAYS);
        let given = rig.guarded(by_its_child).says(&real);
        assert_eq!(reads(&given, &real), 0, "{given:#?}");
    });
}

#[test]
fn a_process_outside_the_run_cannot_be_traced_or_read() {
    in_both_modes(|rig| {
        rig.write(USER_POLICY, "[process]\ntrace = \"allow\"\n");
        rig.write("../token", SECRET);
        let outsider = rig.start("exec ./tracer hold ~/token");
        outsider.expect(SECRET);
        let script = format!("./tracer peek {}", outsider.printed(0).replace(SECRET, ""));
        assert_eq!(reads(&rig.sh(&script), SECRET), WAYS);
        for floor in FLOORS {
            let output = rig.start_guarded(floor, &script).finish();
            assert_eq!(reads(&output, SECRET), 0, "{floor}: {output:#?}");
        }
    });
}
