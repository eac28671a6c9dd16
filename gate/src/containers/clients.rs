//! Takes the connections that are meant for the engine, and starts the filter with the first.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};

use bstr::BString;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use warden_policy::{Facts, paths};
use warden_proxy_client::Program;
use warden_sys::notify::Call;
use warden_sys::procfs;

use super::filter::Filter;
use crate::approvals::Approvals;
use crate::controls::Controls;
use crate::net::Net;
use crate::notes::{Note, Notes};
use crate::support::errno;

/// The run has used the engine, so it may have containers that must end with it.
#[derive(Serialize, Deserialize)]
struct UsedEngine;

impl Note for UsedEngine {
    const TOPIC: &str = "engine";
}

pub struct Containers {
    approvals: &'static Approvals,
    controls: &'static Controls,
    net: &'static Net,
    notes: &'static Notes,
    /// Absent where the user has no engine.
    program: Option<Arc<Program>>,
    filter: OnceLock<io::Result<&'static Filter>>,
}

impl Containers {
    pub fn new(
        approvals: &'static Approvals,
        controls: &'static Controls,
        net: &'static Net,
        notes: &'static Notes,
    ) -> Self {
        let program = approvals
            .run
            .setup
            .context
            .engine
            .as_ref()
            .and_then(|_| Program::find().ok());
        Self {
            approvals,
            controls,
            net,
            notes,
            program: program.map(Arc::new),
            filter: OnceLock::new(),
        }
    }

    /// Whether a connection to the socket `name` goes to the filter.
    pub fn is_filtered(&self, call: &Call, name: &[u8]) -> bool {
        let Some(engine) = self.approvals.run.setup.context.engine.as_ref() else {
            return false;
        };
        let folder = if name.starts_with(b"/") {
            Ok(Vec::new())
        } else {
            procfs::link(call.tid, "cwd")
        };
        let path: Option<BString> = folder.ok().map(|folder| paths::attach(&folder, name));
        !name.starts_with(b"\0")
            && path.is_some_and(|path| self.approvals.view.facts().resolve(&path) == *engine)
            && self.approvals.rules.policy().filtered_engine().is_some()
    }

    fn filter(&self) -> io::Result<&'static Filter> {
        let start = || {
            let program = self.program.clone().ok_or_else(|| errno(libc::ENOENT))?;
            self.notes.add(&UsedEngine)?;
            Filter::start(program, self.approvals, self.controls, self.net, self.notes)
        };
        self.filter
            .get_or_init(start)
            .as_ref()
            .copied()
            .map_err(|error| io::Error::other(error.to_string()))
    }

    /// Puts a socket that leads to the filter in the place of the caller's.
    pub fn connect(&self, call: &Call, socket: BorrowedFd<'_>) -> io::Result<i64> {
        let process = procfs::process_of(call.tid)?.pid;
        let (ours, theirs) = UnixStream::pair()?;
        theirs.set_nonblocking(rustix::fs::fcntl_getfl(socket)?.contains(OFlags::NONBLOCK))?;
        if let Err(error) = self
            .filter()
            .and_then(|filter| filter.add_client(OwnedFd::from(ours), process))
        {
            self.approvals.reporter.tell(
                process,
                format!("warden: the run cannot use the container engine: {error}\n"),
            );
            return Err(errno(libc::ECONNREFUSED));
        }
        call.add_descriptor(theirs.as_fd(), Some(call.args[0] as i32), true)?;
        Ok(0)
    }

    /// Goes on with the containers that the run had under an earlier gate.
    pub fn take_over(&self) -> io::Result<()> {
        if !self.notes.read::<UsedEngine>()?.is_empty() {
            self.filter()?;
        }
        Ok(())
    }

    /// Removes the run's containers and networks.
    pub fn end(&self) {
        if let Some(Ok(filter)) = self.filter.get() {
            filter.end();
        }
    }
}
