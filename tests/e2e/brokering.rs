//! Brokered calls give what the kernel would.

use crate::rig::{KERNELS, Rig, UNATTENDED, assert_same};

/// `WARDEN_SEEDS` tries more.
#[test]
fn random_calls_give_the_same_results_and_tree_and_undo_restores_the_first() {
    let rig = Rig::new();
    rig.tree(".");
    let fixture = "/usr/bin/python3 - < ~/bin/file_calls.py";
    for seed in 0..std::env::var("WARDEN_SEEDS").map_or(12, |seeds| seeds.parse().unwrap()) {
        let calls = |guard: &str| {
            rig.as_root("rm -rf ~/trial").ok();
            rig.sh(&format!(
                "mkdir ~/trial; cd ~/trial; {fixture} calls {} 150",
                seed + 1_000_000
            ))
            .ok();
            let first = rig.tree("~/trial");
            let results = rig
                .sh(&format!("cd ~/trial; {guard} {fixture} calls {seed} 400"))
                .ok();
            (
                first,
                results + &rig.as_root(&format!("cd ~/trial; {fixture} tree")).ok(),
            )
        };
        let ((_, bare), (first, guarded)) = (
            calls(""),
            calls(&format!("{} {UNATTENDED}", KERNELS[seed % 2])),
        );
        let same = |what: &str, one: &str, other: &str| {
            assert_same(one, other, &format!("seed {seed}, {what}"))
        };
        same("bare and guarded", &bare, &guarded);
        let last = rig.tree("~/trial");
        rig.sh("cd ~/trial; warden undo --yes").ok();
        same("undone", &first, &rig.tree("~/trial"));
        rig.sh("cd ~/trial; warden undo --yes").ok();
        same("redone", &last, &rig.tree("~/trial"));
    }
}

/// Python installs its handlers without `SA_RESTART`. Three signals come from a timer and from a child.
const STORM: &str = "import atexit, os, signal, time
caught = set()
for number in [signal.SIGALRM, signal.SIGUSR1, signal.SIGRTMIN]: signal.signal(number, lambda number, _: caught.add(number))
parent = os.getpid(); sender = os.fork()
while sender == 0: os.kill(parent, signal.SIGUSR1); time.sleep(0.0003); os.kill(parent, signal.SIGRTMIN); time.sleep(0.0003)
signal.setitimer(0, 0.0005, 0.0005)
while len(caught) < 3: time.sleep(0.001)
atexit.register(lambda: (signal.setitimer(0, 0), os.kill(sender, signal.SIGKILL), os.wait()))
";

#[test]
fn random_calls_give_the_same_results_under_a_storm_of_signals() {
    let rig = Rig::new();
    rig.tree(".");
    rig.write(
        "../bin/stormy.py",
        [STORM, include_str!("../fixtures/file_calls.py")].concat(),
    );
    let compare = |seed: usize, options: &str| {
        let calls = |guard: &str, script: &str| {
            rig.as_root("rm -rf ~/trial").ok();
            let calls = format!(
                "mkdir ~/trial; cd ~/trial; {guard} /usr/bin/python3 - calls {seed} 600 < ~/bin/{script}"
            );
            rig.sh(&calls).ok()
                + &rig
                    .as_root("cd ~/trial; /usr/bin/python3 ~/bin/file_calls.py tree")
                    .ok()
        };
        let guard = format!(
            "{} warden run --non-interactive {options} --",
            KERNELS[seed % 2]
        );
        assert_same(
            &calls("", "file_calls.py"),
            &calls(&guard, "stormy.py"),
            &format!("seed {seed}"),
        );
    };
    let seeds = std::env::var("WARDEN_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(|seed| compare(seed, ""));
    compare(seeds, "--files kernel");
    crate::rig::kill(&rig.daemon(), libc::SIGTERM);
    let _service = rig.serve("");
    (seeds..seeds + 2).for_each(|seed| compare(seed, ""));
}

#[track_caller]
fn is_as_bare(rig: &Rig, code: &str) {
    let code = format!(
        "def attempt(call):\n try: print(call())\n except OSError as error: print(error.errno)\n{code}"
    );
    let trial = |guard: &str| {
        rig.python(
            &format!("rm -rf trial; mkdir trial; cd trial; {guard}"),
            &code,
        )
        .ok()
    };
    assert_same(&trial(UNATTENDED), &trial(""), "guarded and bare");
}

#[test]
fn loops_long_names_and_bad_addresses_get_the_kernels_answers() {
    is_as_bare(
        &Rig::new(),
        r#"
os.symlink('loop', 'loop'); open('l0', 'w')
for n in range(41): os.symlink(f'l{n}', f'l{n + 1}')
for name in ['loop', 'loop/x', 'l40', 'l41', 'x' * 255, 'x' * 256, './' * 2047 + 'x', './' * 2048 + 'x', '', '/', '..', 'l0/..', 'no/../x', '/usr/x', '/etc/shadow']:
    attempt(lambda: open(name, 'a').close()); attempt(lambda: os.mkdir(name)); attempt(lambda: os.rename(name, 'l0/x'))
libc = ctypes.CDLL(None, use_errno=True)
for call in [libc.open, libc.mkdir, libc.unlink, libc.chmod]: print(call(ctypes.c_void_p(8), 0), ctypes.get_errno())
how = lambda *words: (ctypes.c_uint64 * 3)(*words)
for name, flags, mode, resolve in [(b'new', 65, 0o600, 8), (b'../x', 65, 0o600, 8), (b'/in', 65, 0o600, 16), (b'l1', 1, 0, 4), (b'l0', 1, 7, 0)]:
    fd = libc.syscall(437, -100, name, how(flags, mode, resolve), 24); print(fd < 0 and ctypes.get_errno())
os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone'); attempt(lambda: open('x', 'w'))
print(sorted(os.listdir('..')))"#,
    );
}

#[test]
fn a_tree_deeper_than_any_path_is_made_and_undone() {
    let rig = Rig::new();
    let descend =
        "for _ in range(40):\n os.makedirs('d' * 200, exist_ok=True); os.chdir('d' * 200)\n";
    rig.python(
        UNATTENDED,
        &format!("{descend}open('f', 'w').write('first')"),
    )
    .ok();
    rig.python(
        UNATTENDED,
        &format!("{descend}os.rename('f', 'g'); os.chmod('g', 0o400); print(open('g').read())"),
    )
    .exits(0)
    .says("first");
    rig.sh("warden undo --yes").ok();
    assert_eq!(
        rig.python(
            "",
            &format!("{descend}print(os.listdir(), open('f').read())")
        )
        .ok(),
        "['f'] first"
    );
}

#[test]
fn descriptors_sockets_fifos_and_ptys_work() {
    is_as_bare(
        &Rig::new(),
        r#"
import signal, subprocess, threading
subprocess.run('exec > log; echo one >> /dev/stdout; echo two >> /dev/fd/1', shell=True); print(open('log').read())
for name in ['relative', os.getcwd() + '/absolute', '/dev/shm/%d' % os.getpid()]:
    server = socket.socket(socket.AF_UNIX); server.bind(name); server.listen()
    socket.socket(socket.AF_UNIX).connect(name); print(server.getsockname() == name); os.unlink(name)
os.mkfifo('fifo'); waiting = threading.Thread(target=lambda: open('fifo', 'w').write('through')); waiting.start()
os.mkdir('meanwhile'); print(open('fifo').read())
signal.signal(signal.SIGALRM, lambda *_: os.stat('alarm')); signal.setitimer(0, 0.1); attempt(lambda: open('fifo', 'w'))
master, slave = os.openpty(); name = os.ttyname(slave); os.close(slave); open(name, 'w').write('x'); print(os.read(master, 1))"#,
    );
}

#[test]
fn a_waiting_call_takes_a_signal_and_is_restarted_or_not_as_its_handler_says() {
    is_as_bare(
        &Rig::new(),
        r#"
import select, signal
libc = ctypes.CDLL(None, use_errno=True); os.mkfifo('fifo')
for number, restarts in [(signal.SIGUSR1, False), (signal.SIGUSR1, True), (signal.SIGALRM, True)]:
    signal.signal(number, lambda *_: None); signal.siginterrupt(number, not restarts)
    (handled, wakeup), (returned, pending) = os.pipe2(os.O_NONBLOCK), os.pipe()
    signal.set_wakeup_fd(wakeup)
    if os.fork() == 0:
        # Signals come until the call returns. One that is restarted gets its reader after ten were handled.
        os.close(pending); count = 0
        while not select.select([returned], [], [], 0.01)[0]:
            os.kill(os.getppid(), number); select.select([handled], [], []); count += len(os.read(handled, 1))
            if restarts and count == 10: os.open('fifo', os.O_RDONLY | os.O_NONBLOCK)
        os._exit(0)
    print(libc.open(b'fifo', os.O_WRONLY) < 0 and ctypes.get_errno()); os.close(pending); os.wait()"#,
    );
}

#[test]
fn a_lease_holds_up_only_the_change_that_breaks_it() {
    let code = "import signal, time
signal.signal(signal.SIGIO, signal.SIG_IGN); leased = os.open('file', os.O_RDWR); fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print('leased', flush=True)
while fcntl.fcntl(leased, fcntl.F_GETLEASE) == fcntl.F_WRLCK: time.sleep(0.01)
os.mkdir('../breaking')
while not os.path.exists('read'): time.sleep(0.01)";
    let rig = Rig::new();
    rig.write("../bin/lease.py", format!("import fcntl, os\n{code}"));
    let holder = rig.start("exec /usr/bin/python3 ~/bin/lease.py");
    holder.expect("leased");
    let job = rig.start_guarded(
        "",
        "echo new > file & until [ -e ../breaking ]; do sleep 0.01; done; cat .git/HEAD; wait",
    );
    job.expect("refs/heads/main");
    assert_eq!(
        std::fs::metadata(rig.path("file")).unwrap().len(),
        "uncommitted work\n".len() as u64
    );
    rig.write("read", "");
    holder.finish().ok();
    job.finish().ok();
    rig.sh("warden undo --yes").ok();
    assert!(rig.has_work());
}

#[test]
fn what_was_just_written_can_be_run_and_a_workspace_may_lie_in_a_scratch_folder() {
    let rig = Rig::new();
    rig.tmpfs("/tmp", "mode=1777");
    let script = "for n in $(seq 100); do cp /bin/true t && ./t && cp t /tmp/t && /tmp/t && rm t /tmp/t || exit; done; echo new > kept";
    rig.sh("mkdir /tmp/work; echo old > /tmp/work/kept").ok();
    rig.start_guarded("cd /tmp/work;", script)
        .finish()
        .exits(0)
        .says("1 file changed, 0 cards, 0 refusals");
    assert_eq!(
        rig.sh("cd /tmp/work; warden undo --yes >&2; cat kept").ok(),
        "old"
    );
}
