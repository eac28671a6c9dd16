//! The gate of a system-mode run: how the daemon starts one, and how it stops being root.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use warden_gate::Post;
use warden_host::Snapshot;
use warden_policy::Policy;
use warden_protocol::{Channel, Client, Layer, Mode, Orders, PATIENCE, Setup, places};
use warden_sys::{Pid, creds};

/// The largest setup, in bytes: the policy files and the environment of a run.
const MAX_SETUP: u64 = 64 << 20;

/// A gate process that waits for its orders.
pub struct Recruit {
    channel: Channel,
    pid: Pid,
}

/// Keeps one gate started ahead of the next run, which then need not wait for that.
#[derive(Default)]
pub struct Recruiter(Mutex<Option<Recruit>>);

fn recruit() -> Result<Recruit> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_write_timeout(Some(PATIENCE))?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("wardend").arg("gate").env_clear().current_dir("/").process_group(0);
    let gate =
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn().context("cannot start a gate")?;
    Ok(Recruit { channel: Channel::new(ours), pid: gate.id() as Pid })
}

impl Recruiter {
    fn spare(&self) -> MutexGuard<'_, Option<Recruit>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn replenish(&self) {
        if self.spare().is_none() {
            let recruit = recruit().ok();
            *self.spare() = recruit;
        }
    }

    pub fn start_gate(&self, orders: &Orders, descriptors: &[BorrowedFd<'_>]) -> Result<Pid> {
        let send = |recruit: Recruit| {
            anyhow::Ok(recruit.channel.send_with(orders, descriptors).map(|()| recruit.pid)?)
        };
        let spare = self.spare().take();
        spare.and_then(|spare| send(spare).ok()).map_or_else(|| send(recruit()?), Ok)
    }
}

/// Takes its orders from standard input, becomes the run's user, and only then reads what that user sent.
pub fn become_gate() -> Result<()> {
    let mut channel = Channel::new(std::io::stdin().as_fd().try_clone_to_owned()?.into());
    warden_policy::builtin::prepare()?;
    let Orders { run, keeper, uid, gid, groups, mut system } = match channel.receive() {
        // The daemon has gone, and never needed this gate.
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Ok(()),
        orders => orders.context("only the wardend service starts a gate")?,
    };
    let [listener, setup] = channel.descriptors()?;
    creds::become_user(uid, gid, &groups).context("cannot become the run's user")?;

    let setup = File::from(setup);
    let length = setup.metadata()?.len();
    ensure!(length <= MAX_SETUP, "the run's setup is larger than {MAX_SETUP} bytes");
    let mut bytes = vec![0; length as usize];
    setup.read_exact_at(&mut bytes, 0)?;
    let setup: Setup = serde_json::from_slice(&bytes)?;
    system.extend(setup.sources.iter().filter(|source| source.layer > Layer::System).cloned());
    let policy =
        creds::as_plain_user(|| Policy::compile(&system, setup.context.clone(), &Snapshot::default()))??;
    let connect = Box::new(|| Ok(Client::connect(&places::system_socket())?.channel));
    warden_gate::serve(Post {
        run,
        mode: Mode::System,
        setup,
        policy,
        listener,
        keeper,
        lifeline: None,
        connect,
    })
}
