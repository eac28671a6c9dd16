//! The thread whose file call is being served.

use std::io;
use std::os::fd::OwnedFd;

use bstr::BString;
use rustix::fs::Mode;
use warden_policy::operations::Actor;
use warden_sys::notify::Call;
use warden_sys::procfs;

use super::outcome::Halt;

#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub call: &'a Call,
    /// False on the thread that receives calls.
    pub may_wait: bool,
}

impl Caller<'_> {
    /// Has the call tried again on a worker, unless it is on one.
    pub fn need_to_wait(&self) -> Result<(), Halt> {
        if self.may_wait {
            Ok(())
        } else {
            Err(Halt::Slow)
        }
    }

    /// Where its `root` or `cwd` in `/proc` leads.
    pub fn open_link(&self, name: &str) -> io::Result<OwnedFd> {
        let folder = procfs::open_link(self.call.tid, name)?;
        self.call.confirm()?;
        Ok(folder)
    }

    /// The folder that a relative path starts from.
    pub fn start_folder(&self, descriptor: i32) -> io::Result<OwnedFd> {
        if descriptor == libc::AT_FDCWD {
            self.open_link("cwd")
        } else {
            self.call.descriptor(descriptor)
        }
    }

    /// Makes something under the caller's umask. A default access list overrides that, so the kernel must apply it.
    pub fn with_umask<T>(&self, make: impl FnOnce() -> T) -> io::Result<T> {
        let own = rustix::process::umask(Mode::from_raw_mode(procfs::umask(self.call.tid)?));
        let made = make();
        rustix::process::umask(own);
        Ok(made)
    }
}

impl Actor for Caller<'_> {
    fn program(&self) -> Option<BString> {
        procfs::link(self.call.tid, "exe").ok().map(BString::from)
    }

    fn arguments(&self) -> Vec<BString> {
        let words = procfs::strings(self.call.tid, "cmdline").unwrap_or_default();
        words.into_iter().map(BString::from).collect()
    }
}
