//! A throw-away machine for one test: a mount namespace with its own /etc, /run and /var/lib, and in
//! it a home folder with a git repository that has uncommitted work.

use std::cell::Cell;
use std::fs;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::chown;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::Value;
use warden_protocol::places;

pub const UID: u32 = 65534;
pub const ROOT: &str = "/var/lib/rig";
pub const HOME: &str = "/var/lib/rig/home";
pub const PROJECT: &str = "/var/lib/rig/home/project";
pub const STATE: &str = "/var/lib/rig/home/.local/state/warden";
pub const USER_POLICY: &str = "/var/lib/rig/home/.config/warden/policy.toml";
pub const SYSTEM_POLICY: &str = "/etc/warden/policy.toml";
/// This kernel's own Landlock, and the oldest that warden supports.
pub const KERNELS: [&str; 2] = ["", "WARDEN_LANDLOCK_ABI=2"];
pub const KERNEL_FILES: &str = "OPTIONS='--files kernel';";
pub const ISOLATED: &str = "OPTIONS='--isolated --non-interactive';";
/// Both ways to guard files, on both kernels.
pub const FLOORS: [&str; 4] = [
    KERNELS[0],
    KERNELS[1],
    KERNEL_FILES,
    "OPTIONS='--files kernel'; WARDEN_LANDLOCK_ABI=2",
];
pub const UNATTENDED: &str = "warden run --non-interactive --";
const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

thread_local! {
    static HAS_HAD_RIG: Cell<bool> = const { Cell::new(false) };
}

/// A folder beside the build's own.
pub fn built(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(name)
}

/// The folder with warden's programs: `WARDEN_BIN`, or else a fresh build.
fn programs() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        std::env::var_os("WARDEN_BIN")
            .map(PathBuf::from)
            .unwrap_or_else(|| {
                let built = Command::new(env!("CARGO"))
                    .args(["build", "--quiet", "--workspace", "--bins"])
                    .status();
                assert!(built.unwrap().success());
                self::built("debug")
            })
    })
}

/// Mounts each program of the folder `build` in the rig's `bin`, read-only, so that no test has to copy one.
fn install_programs(build: &fs::File) {
    for name in places::COMMANDS.iter().chain(places::HELPERS) {
        let source = format!("/proc/self/fd/{}/{name}", build.as_raw_fd());
        let target = format!("{ROOT}/bin/{name}");
        fs::File::create(&target).unwrap();
        let bind = |flags| {
            let (source, target) = (source.as_str(), target.as_str());
            mount(Some(source), target, None::<&str>, flags, None::<&str>)
                .unwrap_or_else(|error| panic!("cannot mount the program {name}: {error}"));
        };
        bind(MsFlags::MS_BIND);
        bind(MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY);
    }
}

#[derive(Debug)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout.trim_end().into()
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text) || self.stdout.contains(text),
            "expected {text:?} in {self:#?}"
        );
        self
    }

    /// The id in a run's first line.
    #[track_caller]
    pub fn run(&self) -> String {
        let (_, rest) = self
            .stderr
            .split_once("warden: run ")
            .unwrap_or_else(|| panic!("no run: {self:#?}"));
        rest[..8].into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:#?}"))
    }
}

#[track_caller]
pub fn until<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    within(WAIT_TIMEOUT, what, attempt)
}

#[track_caller]
fn within<T>(timeout: Duration, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + timeout;
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// As `assert_eq`, for long texts: it shows only the first lines that differ.
#[track_caller]
pub fn assert_same(one: &str, other: &str, what: &str) {
    let difference = one
        .lines()
        .zip(other.lines().chain([""]))
        .find(|(one, other)| one != other);
    assert!(one == other, "{what}: {difference:#?}");
}

pub fn is_alive(pid: i32) -> bool {
    warden_sys::procfs::stat(pid).is_ok_and(|process| !process.is_zombie)
}

pub fn kill(pid: &Value, signal: i32) {
    let pid = pid.as_i64().unwrap() as i32;
    warden_sys::process::kill(pid, signal);
    // Its first thread may end before the others, and a gate takes calls on another.
    let threads = || std::fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count);
    until("it is gone", || {
        (!is_alive(pid) && threads() <= 1).then_some(())
    });
}

/// A command in the background. It is killed when dropped.
pub struct Job {
    pub child: Child,
    output: [fs::File; 2],
}

impl Job {
    pub fn start(mut command: Command) -> Self {
        let file = || {
            fs::File::from(
                rustix::fs::memfd_create("output", rustix::fs::MemfdFlags::CLOEXEC).unwrap(),
            )
        };
        let output = [file(), file()];
        output
            .iter()
            .for_each(|file| rustix::fs::fcntl_setfl(file, rustix::fs::OFlags::APPEND).unwrap());
        command
            .stdin(Stdio::null())
            .stdout(output[0].try_clone().unwrap())
            .stderr(output[1].try_clone().unwrap());
        Self {
            child: command.spawn().unwrap(),
            output,
        }
    }

    /// Its output (0) or its errors (1) so far.
    pub fn printed(&self, index: usize) -> String {
        let mut bytes = Vec::new();
        let path = format!("/proc/self/fd/{}", self.output[index].as_raw_fd());
        fs::File::open(path)
            .unwrap()
            .read_to_end(&mut bytes)
            .unwrap();
        String::from_utf8_lossy(&bytes).into()
    }

    #[track_caller]
    pub fn expect(&self, text: &str) {
        until(&format!("it prints {text:?}"), || {
            (self.printed(0) + &self.printed(1))
                .contains(text)
                .then_some(())
        });
    }

    #[track_caller]
    pub fn finish(self) -> Output {
        self.finish_within(WAIT_TIMEOUT)
    }

    #[track_caller]
    pub fn finish_within(mut self, timeout: Duration) -> Output {
        let status = within(timeout, "it exits", || self.child.try_wait().unwrap());
        let status = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Output {
            status,
            stdout: self.printed(0),
            stderr: self.printed(1),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            warden_sys::process::kill(-(self.child.id() as i32), libc::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

pub struct Rig;

impl Rig {
    /// Moves the calling thread into the new namespace.
    pub fn new() -> Self {
        assert!(
            rustix::process::geteuid().is_root(),
            "THESE TESTS NEED ROOT, to make a mount namespace: use scripts/test"
        );
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
        mount(
            None::<&str>,
            "/",
            None::<&str>,
            MsFlags::MS_REC | MsFlags::MS_PRIVATE,
            None::<&str>,
        )
        .unwrap();
        // Overlays stack only two deep, and an earlier rig of this thread has left one.
        if HAS_HAD_RIG.replace(true) {
            umount2("/etc", MntFlags::MNT_DETACH).unwrap();
        }
        // Opened now, since the mounts below may hide the build folder.
        let build = fs::File::open(programs()).unwrap();
        let rig = Self;
        for folder in ["/run", "/var/lib"] {
            rig.tmpfs(folder, "mode=755");
        }
        for folder in [
            "bin",
            "etc",
            "work",
            "home/project",
            "home/.ssh",
            "home/.config/warden",
        ] {
            fs::create_dir_all(Path::new(ROOT).join(folder)).unwrap();
        }
        let layers = format!("lowerdir=/etc,upperdir={ROOT}/etc,workdir={ROOT}/work");
        mount(
            Some("overlay"),
            "/etc",
            Some("overlay"),
            MsFlags::empty(),
            Some(layers.as_str()),
        )
        .unwrap();
        // Hides an installed service. These removals reach only the overlay.
        let _ = (
            fs::remove_dir_all("/etc/warden"),
            fs::remove_file("/etc/systemd/system/wardend.service"),
        );
        for units in ["/usr/lib/systemd/system", "/usr/local/lib/systemd/system"]
            .into_iter()
            .filter(|units| Path::new(units).exists())
        {
            rig.tmpfs(units, "mode=755");
        }
        install_programs(&build);
        rig.as_root(&format!("chown -R {UID}:{UID} {HOME}")).ok();
        rig.write(
            "../.gitconfig",
            "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n",
        );
        rig.write("../.ssh/id_ed25519", "not a real key\n");
        rig.write("../notes.txt", "private notes\n");
        rig.sh("git init -q && echo committed > file && git add file && git commit -qm first")
            .ok();
        rig.make_work();
        rig
    }

    /// The same, with a network of its own that has only loopback.
    pub fn offline() -> Self {
        let rig = Self::new();
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
        rig.as_root("ip link set lo up").ok();
        rig
    }

    /// Starts the system service by hand.
    pub fn serve(&self, policy: &str) -> Job {
        fs::create_dir_all("/etc/warden").unwrap();
        fs::write(SYSTEM_POLICY, policy).unwrap();
        let service = Job::start(self.command(0, &[], "exec wardend serve"));
        service.expect("serving at");
        service
    }

    pub fn tmpfs(&self, folder: &str, options: &str) {
        mount(
            Some("tmpfs"),
            folder,
            Some("tmpfs"),
            MsFlags::empty(),
            Some(options),
        )
        .unwrap();
    }

    /// For programs that take the home folder or the shell from `/etc/passwd`, as sshd and Java do.
    pub fn make_account(&self) {
        self.as_root(&format!(
            "sed -i 's,^nobody:.*,nobody:*:{UID}:{UID}::{HOME}:/bin/sh,' /etc/passwd"
        ))
        .ok();
    }

    pub fn make_work(&self) {
        self.write("file", "uncommitted work\n");
    }

    pub fn has_work(&self) -> bool {
        self.read("file") == "uncommitted work\n"
    }

    pub fn path(&self, path: &str) -> PathBuf {
        Path::new(PROJECT).join(path)
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// Writes a file as the user.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        let missing: Vec<_> = path
            .ancestors()
            .take_while(|place| !place.exists())
            .map(Path::to_owned)
            .collect();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        missing
            .iter()
            .for_each(|place| chown(place, Some(UID), Some(UID)).unwrap());
    }

    /// Bash as `uid`, in the project, in a session of its own.
    pub fn command(&self, uid: u32, setsid: &[&str], script: &str) -> Command {
        let mut command = Command::new("setsid");
        // Tests that were started in the background would pass on an ignored SIGINT.
        let shell = ["env", "--default-signal", "bash", "-c", script];
        command
            .args(setsid)
            .args(shell)
            .uid(uid)
            .gid(uid)
            .current_dir(PROJECT)
            .env_clear();
        let search_path = format!("{ROOT}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin");
        command.envs([
            ("HOME", HOME),
            ("PATH", &search_path),
            ("LANG", "C.UTF-8"),
            ("TERM", "xterm"),
        ]);
        command
    }

    pub fn start(&self, script: &str) -> Job {
        Job::start(self.command(UID, &[], script))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Output {
        self.start(script).finish()
    }

    #[track_caller]
    pub fn as_root(&self, script: &str) -> Output {
        Job::start(self.command(0, &[], script)).finish()
    }

    /// Starts `script` under the guard, with `prefix` before the word `warden`.
    pub fn start_guarded(&self, prefix: &str, script: &str) -> Job {
        let mut command = self.command(
            UID,
            &[],
            &format!("{prefix} exec warden run $OPTIONS -- bash -c \"$SCRIPT\""),
        );
        command.env("SCRIPT", script);
        Job::start(command)
    }

    #[track_caller]
    pub fn guarded(&self, script: &str) -> Output {
        self.start_guarded("", script).finish()
    }

    /// Runs `script` in a view of its own, and gives the run's id and what it printed.
    #[track_caller]
    pub fn isolated(&self, script: &str) -> (String, String) {
        let output = self.start_guarded(ISOLATED, script).finish().exits(0);
        (output.run(), output.stdout.trim_end().into())
    }

    /// Runs Python after `prefix`. Command rules cannot see what it does.
    #[track_caller]
    pub fn python(&self, prefix: &str, code: &str) -> Output {
        let prelude = "import ctypes, fcntl, os, resource, shutil, socket, sys, termios\nhome = os.environ['HOME']";
        self.write("../bin/script.py", format!("{prelude}\n{code}\n"));
        self.sh(&format!("{prefix} /usr/bin/python3 - < ~/bin/script.py"))
    }

    /// Every name, mode, time, content and attribute beneath a folder.
    pub fn tree(&self, folder: &str) -> String {
        self.write(
            "../bin/file_calls.py",
            include_str!("../fixtures/file_calls.py"),
        );
        self.as_root(&format!(
            "cd {folder}; /usr/bin/python3 ~/bin/file_calls.py tree times"
        ))
        .ok()
    }

    /// An owner who is at hand, and answers by id.
    pub fn approver(&self) -> Job {
        let job = self.start("exec warden approve");
        job.expect("waiting for cards");
        job
    }

    pub fn cards(&self) -> Vec<Value> {
        self.sh("warden approve list --json")
            .json()
            .as_array()
            .unwrap()
            .clone()
    }

    #[track_caller]
    pub fn card(&self) -> Value {
        until("a card comes", || self.cards().into_iter().next())
    }

    /// Answers the next card with `warden ANSWER ID`.
    #[track_caller]
    pub fn answer(&self, answer: &str) {
        self.sh(&format!(
            "warden {answer} {}",
            self.card()["id"].as_str().unwrap()
        ))
        .ok();
    }

    #[track_caller]
    pub fn active_run(&self) -> Value {
        until("a run is active", || {
            self.sh("warden runs --json")
                .json()
                .as_array()
                .unwrap()
                .first()
                .cloned()
        })
    }

    pub fn entries(&self, filters: &str) -> Vec<Value> {
        self.sh(&format!("warden audit export {filters}"))
            .exits(0)
            .json()
            .as_array()
            .unwrap()
            .clone()
    }

    pub fn daemon(&self) -> Value {
        self.sh("wardend status --json").json()["pid"].clone()
    }

    /// Gives the user this build's Rust toolchain, and returns the prefix that puts it on their path.
    pub fn lend_rust(&self) -> &'static str {
        let sysroot = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"))
            .args(["--print", "sysroot"])
            .output();
        let sysroot = String::from_utf8(sysroot.unwrap().stdout).unwrap();
        self.sh("mkdir -p ~/.rustup/toolchains/stable ~/.cargo")
            .ok();
        self.as_root(&format!(
            "mount --bind '{}' ~/.rustup/toolchains/stable",
            sysroot.trim()
        ))
        .ok();
        "PATH=~/.rustup/toolchains/stable/bin:$PATH"
    }

    /// Gives the user a folder of [`built`] under the same name in their home, to read.
    pub fn lend(&self, name: &str) {
        self.lend_folder(&built(name), name);
    }

    /// Gives the user one of this repository's npm packages, as `~/.npm-global`.
    pub fn lend_package(&self, name: &str) {
        self.lend_folder(
            &Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("node_modules")
                .join(name),
            ".npm-global",
        );
    }

    fn lend_folder(&self, folder: &Path, name: &str) {
        self.sh(&format!("mkdir ~/{name}")).ok();
        self.as_root(&format!(
            "mount --bind -o ro '{}' ~/{name}",
            folder.display()
        ))
        .ok();
    }

    pub fn compile(&self, name: &str, source: &str) {
        self.write(&format!("{name}.c"), source);
        self.sh(&format!("cc -w -pthread -o {name} {name}.c")).ok();
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let status = self.sh("wardend status --json");
        if let Some(pid) = serde_json::from_str::<Value>(&status.stdout)
            .ok()
            .and_then(|status| status["pid"].as_i64())
        {
            warden_sys::process::kill(pid as i32, libc::SIGTERM);
        }
    }
}
