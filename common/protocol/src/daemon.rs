//! Reaching the daemon, and starting the user's own where no service is installed.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::places::{self, UserFolders};
use crate::{
    Client, RECONNECTS, REPLY_TIMEOUT, Reply, Request, Source, is_cut_off, machine_name, text,
    unexpected,
};

/// Each try to start the daemon waits this much longer than the one before.
const BACKOFF_STEP: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_millis(100);
/// By this try a daemon of this machine's that has the lock has recorded that.
const SETTLED_ATTEMPT: u32 = 10;

/// `wardend` beside this program, else on the search path.
fn program() -> Result<PathBuf> {
    let beside = crate::places::command("wardend")?;
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let elsewhere = std::env::split_paths(&search_path)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join("wardend"));
    let found = [beside]
        .into_iter()
        .chain(elsewhere)
        .find(|path| path.is_file());
    found.context("wardend is neither beside warden nor on PATH; install both programs")
}

fn start() -> Result<()> {
    let mut command = Command::new(program()?);
    command
        .args(["serve", "--user", "--detach"])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut starter = command.spawn().context("cannot start wardend")?;
    // The daemon closes this pipe once it is ready.
    let complaint = starter
        .stderr
        .take()
        .map(std::io::read_to_string)
        .transpose()?
        .unwrap_or_default();
    let _ = starter.wait();
    ensure!(complaint.is_empty(), "{}", text::visible(complaint.trim()));
    Ok(())
}

/// A socket in a shared home folder leads to a daemon only on the machine that made it.
fn check_machine() -> Result<()> {
    let state = UserFolders::find()?.state;
    if let Some(machine) = machine_name::other(&state) {
        bail!(
            "{} is in use by warden on the machine {machine}, and serves one machine at a time. \
             Set XDG_STATE_HOME to a folder of yours on this machine's own disk",
            text::path(&state)
        );
    }
    Ok(())
}

/// The daemon, started if it is the user's own and not running.
pub fn connect() -> Result<Client> {
    let deadline = Instant::now() + REPLY_TIMEOUT;
    for attempt in 0.. {
        if let Some(client) = Client::find()? {
            return Ok(client);
        }
        if Instant::now() > deadline {
            break;
        }
        if attempt >= SETTLED_ATTEMPT {
            check_machine()?;
        }
        // Another one holds the lock: it is starting, or on its way out.
        std::thread::sleep(MAX_BACKOFF.min(BACKOFF_STEP * attempt));
        start()?;
    }
    bail!("wardend was started and does not answer")
}

/// The daemon if it is running, or has to be started because an earlier one has left questions.
pub fn with_cards() -> Result<Option<Client>> {
    if let Some(client) = Client::find()? {
        return Ok(Some(client));
    }
    let kept = std::fs::read_dir(UserFolders::find()?.state.join(places::CARDS_FOLDER));
    kept.is_ok_and(|mut cards| cards.next().is_some())
        .then(connect)
        .transpose()
}

/// Makes a request that may be repeated, of the daemon's successor too if it goes away meanwhile.
pub fn insist(
    client: &mut Client,
    request: &Request,
    descriptors: &[BorrowedFd<'_>],
) -> Result<Reply> {
    for _ in 0..RECONNECTS {
        match client.request_with(request, descriptors) {
            Err(error) if is_cut_off(&error) => *client = connect()?,
            reply => return Ok(reply?),
        }
    }
    bail!("wardend keeps going away")
}

/// The system layer, if a service holds it.
pub fn system_policy(client: &mut Client) -> Result<Option<Vec<Source>>> {
    match insist(client, &Request::SystemPolicy, &[])? {
        Reply::SystemPolicy(sources) => Ok(sources),
        _ => Err(unexpected().into()),
    }
}

/// The command that writes a run's review for a device on `channel`, as the user who starts it.
pub fn review_command(
    run: &str,
    state_home: Option<&str>,
    channel: OwnedFd,
) -> std::io::Result<Command> {
    let mut command = Command::new(places::command("warden")?);
    command
        .args(["review", "--for-device", "--", run])
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(channel);
    command.envs(state_home.map(|folder| ("XDG_STATE_HOME", folder)));
    Ok(command)
}
