//! One run's `warden-proxy filter`, and the private folder with all that its containers get from the gate.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use warden_host::as_path;
use warden_host::volumes::{CONTAINERS_FOLDER, Volumes};
use warden_protocol::{Channel, REPLY_TIMEOUT, places};
use warden_proxy_client::Program;
use warden_proxy_client::engine::{FILTER, Handover, Settings};
use warden_proxy_client::messages::{MAX_MESSAGE, Started};
use warden_sys::{Pid, process, socket};

use super::judge::{Judge, Parts};
use super::mounts::{Mounts, as_text};
use super::router::Router;
use crate::approvals::Approvals;
use crate::controls::Controls;
use crate::net::Net;
use crate::notes::Notes;
use crate::run::Run;
use crate::support::{forever, lock};

/// How many connections to the engine a run may have at once.
const MAX_CLIENTS: usize = 256;
/// How long the engine may take to remove the run's containers.
const END_TIMEOUT: Duration = Duration::from_secs(60);
/// The router's program may need any of these.
const LIBRARIES: [&str; 5] = ["/lib", "/lib64", "/usr/lib", "/nix/store", "/gnu/store"];

pub struct Filter {
    parts: Parts,
    handovers: Mutex<Channel>,
    /// Closes when the filter has exited.
    exit: Mutex<mpsc::Receiver<()>>,
    clients: AtomicUsize,
    folder: PathBuf,
}

/// Any user of a container may connect. On the machine, only the owner can enter its folder.
fn listen(path: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path);
    let listener = socket::by_short_name(path, UnixListener::bind)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

fn write_authorities(run: &Run, file: &Path) -> io::Result<()> {
    let network = &run.setup.network;
    let roots = network
        .roots
        .as_ref()
        .map(|roots| fs::read(as_path(roots)))
        .transpose()?
        .unwrap_or_default();
    let parts = [
        &roots,
        network.more_roots.as_bytes(),
        network.certificate.as_bytes(),
    ];
    fs::write(file, parts.join(&b'\n'))?;
    fs::set_permissions(file, Permissions::from_mode(0o644))
}

/// The kernel kills the filter when the thread that has started it ends, so that thread waits for it.
fn spawn(program: Arc<Program>, input: UnixStream) -> io::Result<(Pid, mpsc::Receiver<()>)> {
    let (starting, started) = mpsc::channel();
    let (running, exit) = mpsc::channel::<()>();
    thread::Builder::new().spawn(move || {
        let child = program
            .command()
            .arg(FILTER)
            .stdin(OwnedFd::from(input))
            .stdout(std::process::Stdio::null())
            .spawn();
        match child {
            Ok(mut child) => {
                let _ = starting.send(Ok(child.id() as Pid));
                let _ = child.wait();
            }
            Err(error) => _ = starting.send(Err(error)),
        }
        drop(running);
    })?;
    Ok((started.recv().map_err(io::Error::other)??, exit))
}

impl Filter {
    pub fn start(
        program: Arc<Program>,
        approvals: &'static Approvals,
        controls: &'static Controls,
        net: &'static Net,
        notes: &'static Notes,
    ) -> io::Result<&'static Self> {
        let run = approvals.run;
        let state = as_path(&run.setup.state);
        let folder = state.join(CONTAINERS_FOLDER).join(&run.id);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let [engine_socket, router_socket, authorities] =
            ["engine.sock", "router.sock", "authorities.pem"].map(|name| folder.join(name));
        write_authorities(run, &authorities)?;
        let (from_containers, from_router) = (listen(&engine_socket)?, listen(&router_socket)?);
        let mut volumes = Volumes::of(state, &run.id)?;
        volumes.engine = run.setup.context.engine.clone().unwrap_or_default();

        let (mut channel, theirs) = Channel::pair()?;
        channel.stream().set_write_timeout(Some(REPLY_TIMEOUT))?;
        let (pid, exit) = spawn(program, theirs.stream().try_clone()?)?;
        drop(theirs);
        channel.send(&Settings {
            run: run.id.clone(),
            landlock: run.setup.landlock,
            program: as_text(&places::helper("warden-proxy")?)?,
            libraries: LIBRARIES
                .into_iter()
                .filter(|folder| Path::new(folder).is_dir())
                .map(Into::into)
                .collect(),
            router_socket: as_text(&router_socket)?,
            authorities: as_text(&authorities)?,
            volumes: volumes.names.clone(),
        })?;
        channel
            .receive_within::<Started>(REPLY_TIMEOUT)?
            .map_err(io::Error::other)?;

        let mounts = forever(Mounts::new(
            approvals,
            controls.checkpoints.files,
            notes,
            &folder,
            as_text(&engine_socket)?,
        )?);
        let parts = Parts {
            approvals,
            controls,
            mounts,
            router: Router::new(net, from_router, pid),
            volumes: volumes.into(),
            filter: pid,
        };
        let filter = forever(Self {
            parts,
            handovers: channel.into(),
            exit: exit.into(),
            clients: AtomicUsize::new(0),
            folder,
        });
        filter.hand_over(&Handover::Upkeep, None, pid)?;
        thread::Builder::new().spawn(move || mounts.keep_refreshing())?;
        thread::Builder::new().spawn(move || {
            for client in from_containers.incoming().flatten() {
                let _ = filter.add_client(client.into(), pid);
            }
        })?;
        Ok(filter)
    }

    /// Gives the filter a channel, and answers it in the name of the process `pid`.
    fn hand_over(
        &'static self,
        handover: &Handover,
        client: Option<OwnedFd>,
        pid: Pid,
    ) -> io::Result<()> {
        let (mut ours, theirs) = Channel::pair()?;
        ours.set_limit(2 * MAX_MESSAGE);
        let sockets: Vec<_> = client
            .iter()
            .map(AsFd::as_fd)
            .chain([theirs.as_fd()])
            .collect();
        lock(&self.handovers).send_with(handover, &sockets)?;
        thread::Builder::new().spawn(move || {
            self.clients.fetch_add(1, Ordering::SeqCst);
            let _ = Judge::new(&self.parts, pid).serve(ours);
            self.clients.fetch_sub(1, Ordering::SeqCst);
        })?;
        Ok(())
    }

    pub fn add_client(&'static self, client: OwnedFd, pid: Pid) -> io::Result<()> {
        if self.clients.load(Ordering::SeqCst) > MAX_CLIENTS {
            return Err(io::Error::other(format!(
                "it has reached its limit of {MAX_CLIENTS} connections at once"
            )));
        }
        self.hand_over(&Handover::Client, Some(client), pid)
    }

    pub fn end(&self) {
        self.parts.router.close_ports();
        let exit = lock(&self.exit);
        if lock(&self.handovers).send(&Handover::End).is_err() {
            self.parts.record_left_behind("warden's filter had ended");
        } else if exit.recv_timeout(END_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            process::kill(self.parts.filter, libc::SIGKILL);
            self.parts
                .record_left_behind("the engine did not answer in time");
        }
        self.parts.mounts.end();
        let _ = fs::remove_dir_all(&self.folder);
    }
}
