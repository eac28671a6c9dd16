//! The gate opens every file that a run reads. That must not show, and must give the run nothing of the gate's.

use crate::rig::{KERNELS, Rig, UNATTENDED, assert_same, kill};

#[track_caller]
fn is_as_bare(rig: &Rig, code: &str) {
    let prefix = "rm -rf trial; mkdir trial; cd trial;";
    let bare = rig.python(prefix, code).ok();
    for kernel in KERNELS {
        assert_same(
            &rig.python(&format!("{prefix} {kernel} {UNATTENDED}"), code)
                .ok(),
            &bare,
            "guarded and bare",
        );
    }
}

#[test]
fn a_process_sees_itself_in_proc_and_sets_its_own_threads() {
    let code = r#"
import threading
libc = ctypes.CDLL(None, use_errno=True)
def look():
    first = lambda path: int(open(path).read().split()[0])
    print(first('/proc/self/stat') == os.getpid(), first('/proc/thread-self/stat') == threading.get_native_id())
    print(libc.pthread_setname_np(ctypes.c_ulong(threading.main_thread().ident), b'renamed'), open('/proc/self/comm').read())
thread = threading.Thread(target=look); thread.start(); thread.join()
open('/proc/self/oom_score_adj', 'w').write('900'); print(open('/proc/self/oom_score_adj').read())
print('python' in open('/proc/self/maps').read(), b'HOME=' in open('/proc/self/environ', 'rb').read(), '0' in os.listdir('/proc/self/fd'))
word = ctypes.c_char(b'a'); os.pwrite(os.open('/proc/self/mem', os.O_RDWR), b'b', ctypes.addressof(word)); print(word.value)
print(open('/proc/mounts').read() == open('/proc/self/mounts').read(), open('/proc/sys/kernel/ostype').read())"#;
    let rig = Rig::new();
    is_as_bare(&rig, code);
    kill(&rig.daemon(), libc::SIGTERM);
    let _service = rig.serve("");
    is_as_bare(&rig, code);
    let undumpable = "ctypes.CDLL(None).prctl(4, 0); print('python' in open('/proc/self/maps').read(), '0' in os.listdir('/proc/self/fd'))
open('made', 'w').write('x'); print(open('made').read(), os.system('true'), open('/dev/stdin').read())";
    is_as_bare(&rig, undumpable);
}

#[test]
fn of_other_processes_it_sees_only_what_is_public() {
    let rig = Rig::new();
    let owners = rig.start("echo up; TOKEN=hidden exec sleep 600");
    owners.expect("up");
    let code = |pids: &str| {
        format!(
            "for pid in {pids}:
 for name in ['environ', 'maps', 'mem', 'auxv', 'pagemap', 'fdinfo', 'fdinfo/0', 'fd/0', 'cwd/file', 'root/etc/passwd', 'task/%d/environ' % pid]:
  try: os.open('/proc/%d/%s' % (pid, name), os.O_RDONLY); print(pid, name)
  except PermissionError: pass
 assert open('/proc/%d/cmdline' % pid).read() and open('/proc/%d/status' % pid).read()"
        )
    };
    let owner = format!("[{}]", owners.child.id());
    assert_eq!(rig.python("", &code(&owner)).ok().lines().count(), 11);
    // The keeper, then the gate or the launcher.
    let above = "[os.getppid(), int(open('/proc/%d/stat' % os.getppid()).read().split()[3])]";
    let check = || {
        assert_eq!(
            rig.python(
                UNATTENDED,
                &code(&format!("{owner} + {above} + [{}]", std::process::id()))
            )
            .ok(),
            ""
        );
        let script = format!("echo 900 > /proc/{}/oom_score_adj", owners.child.id());
        rig.guarded(&script)
            .exits(1)
            .says("only the names, the memory and a few limits of its own");
        rig.guarded("ps -e -o pid,args")
            .exits(0)
            .says("sleep 600")
            .says("0 refusals");
    };
    check();
    kill(&rig.daemon(), libc::SIGTERM);
    let _service = rig.serve("");
    check();
}

#[test]
fn a_secret_in_the_command_line_of_another_process_is_masked() {
    let rig = Rig::new();
    let owners =
        rig.start("echo up; exec sh -c 'sleep 600; true' deploy --password hunter2 production");
    owners.expect("up");
    let script = format!("ps -ww -o args {}", owners.child.id());
    crate::rig::until("it has started", || {
        rig.sh(&script).ok().contains("\nsh -c").then_some(())
    });
    rig.sh(&script).says("--password hunter2 production");
    rig.guarded(&script).says("--password *** production");
}

#[test]
fn an_open_that_fails_for_want_of_a_descriptor_creates_and_empties_nothing() {
    let code =
        "open('kept', 'w').write('content'); resource.setrlimit(resource.RLIMIT_NOFILE, (6, 6))
held = [os.dup(0) for _ in range(3)]
for name in ['kept', 'new']:
    try: open(name, 'w')
    except OSError as error: print(error.errno)
os.close(held[0]); open('last', 'w'); print(sorted(os.listdir()), os.path.getsize('kept'))";
    is_as_bare(&Rig::new(), code);
}

#[test]
fn pipes_fifos_devices_and_the_terminal_open_as_they_do_unguarded() {
    is_as_bare(
        &Rig::new(),
        r#"
import pty, subprocess
os.mkfifo('one'); os.mkfifo('two')
# Neither side writes until both FIFOs are open.
subprocess.run('(exec 3> one 4< two; echo there >&3; head -1 <&4) & exec 3< one 4> two; head -1 <&3; echo back >&4; wait', shell=True)
subprocess.run(': > one & cat one; echo empty', shell=True)
subprocess.run(['bash', '-c', 'cat <(echo substituted) /dev/null; echo piped | cat /dev/stdin; head -c9 /dev/urandom | wc -c'])
for path, flags in [('/etc/passwd', 0), ('/etc/passwd', os.O_NONBLOCK), ('.', os.O_DIRECTORY), ('/dev/zero', 0), ('one', os.O_NONBLOCK)]:
    fd = os.open(path, flags); print(fd, fcntl.fcntl(fd, fcntl.F_GETFL), os.get_inheritable(fd))
try: open('/dev/tty')
except OSError as error: print(error.errno)
sys.stdout.flush(); child, master = pty.fork()
if child == 0: os._exit(len(open('/dev/tty').readline()))
os.write(master, b'typed\n'); print(os.waitpid(child, 0)[1])
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
try: open('/etc/passwd')
except OSError as error: print(error.errno)"#,
    );
}

#[test]
fn a_services_gate_has_no_capability_in_effect_between_calls() {
    let rig = Rig::new();
    let _service = rig.serve("");
    let job = rig.start_guarded("", "cat file; exec sleep 600");
    job.expect("uncommitted work");
    let gate = rig.active_run()["gate_pid"].clone();
    let sets = |name: &str| {
        rig.as_root(&format!(
            "cat /proc/{gate}/task/*/status | grep {name} | sort -u"
        ))
        .ok()
    };
    assert_eq!(sets("CapPrm"), "CapPrm:\t0000000000080000");
    crate::rig::until("the gate is idle", || {
        (sets("CapEff") == "CapEff:\t0000000000000000").then_some(())
    });
}
