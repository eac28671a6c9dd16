//! Reads what a held database client would read, and leaves all of it there for the client.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::time::{Duration, Instant};

use bstr::BString;
use rustix::event::PollFlags;
use rustix::net::{RecvFlags, SocketType};
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use warden_policy::sql::{HeldClient, MAX_SQL};
use warden_sys::{Pid, poll, process, procfs};

/// How long the writers of a client's pipes have to finish, all together.
const WRITER_TIMEOUT: Duration = Duration::from_secs(2);
const NULL_DEVICE: u64 = libc::makedev(1, 3);

/// From its present position. One byte more than is judged shows that there is too much.
fn rest_of_file(mut file: &File) -> io::Result<Vec<u8>> {
    let start = file.stream_position()?;
    let length = file.metadata()?.len().saturating_sub(start);
    let mut content = vec![0; length.min(MAX_SQL as u64 + 1) as usize];
    file.read_exact_at(&mut content, start)?;
    Ok(content)
}

/// Only once the other end has closed is it known that nothing will follow.
fn await_end(stream: &File, deadline: Instant) -> io::Result<()> {
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let [events] = poll([Some((stream.as_fd(), PollFlags::RDHUP))], Some(left))?;
        if events.intersects(PollFlags::HUP | PollFlags::RDHUP) {
            return Ok(());
        }
        if left.is_zero() || !events.is_empty() {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
}

fn content_of_pipe(source: &File, deadline: Instant) -> io::Result<Vec<u8>> {
    // With more room a writer of a long script can finish. Without it, that script is not seen.
    if await_end(source, Instant::now()).is_err() {
        let _ = pipe::fcntl_setpipe_size(source, MAX_SQL);
        await_end(source, deadline)?;
    }
    let length = rustix::io::ioctl_fionread(source)? as usize;
    let (copy, sink) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
    pipe::fcntl_setpipe_size(&sink, pipe::fcntl_getpipe_size(source)?)?;
    if length > 0 && pipe::tee(source, &sink, length, SpliceFlags::NONBLOCK)? != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut content = vec![0; length];
    File::from(copy).read_exact(&mut content)?;
    Ok(content)
}

/// Node gives its children a socket where others give a pipe.
fn content_of_socket(source: &File, deadline: Instant) -> io::Result<Vec<u8>> {
    if rustix::net::sockopt::socket_type(source)? != SocketType::STREAM {
        return Err(io::ErrorKind::Unsupported.into());
    }
    await_end(source, deadline)?;
    let length = (rustix::io::ioctl_fionread(source)? as usize).min(MAX_SQL + 1);
    let mut content = vec![0; length];
    let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
    if length > 0 && rustix::net::recv(source, &mut content[..], flags)?.0 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(content)
}

pub struct Client {
    pid: Pid,
    deadline: Instant,
    /// A program is judged under each of its names, and its input is read once.
    inputs: RefCell<HashMap<i32, Option<BString>>>,
}

impl Client {
    pub fn new(pid: Pid) -> Self {
        Self {
            pid,
            deadline: Instant::now() + WRITER_TIMEOUT,
            inputs: RefCell::default(),
        }
    }

    fn read_ahead(&self, descriptor: i32) -> io::Result<Vec<u8>> {
        let source = File::from(process::descriptor(self.pid, descriptor)?);
        let about = source.metadata()?;
        match about.file_type() {
            kind if kind.is_file() => rest_of_file(&source),
            kind if kind.is_fifo() => content_of_pipe(&source, self.deadline),
            kind if kind.is_socket() => content_of_socket(&source, self.deadline),
            kind if kind.is_char_device() && about.rdev() == NULL_DEVICE => Ok(Vec::new()),
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

impl HeldClient for Client {
    fn input(&self, descriptor: i32) -> Option<BString> {
        let mut inputs = self.inputs.borrow_mut();
        let read = || self.read_ahead(descriptor).ok().map(BString::from);
        inputs.entry(descriptor).or_insert_with(read).clone()
    }

    fn variable(&self, name: &str) -> Option<BString> {
        let entries = procfs::strings(self.pid, "environ").ok()?;
        entries.iter().find_map(|entry| {
            let value = entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?;
            Some(value.into())
        })
    }
}
