//! One JSON document a line over a Unix stream, with descriptors alongside.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use serde::Serialize;
use serde::de::DeserializeOwned;
use warden_sys::socket;

/// The longest message, in bytes.
pub const MAX_FRAME: usize = 8 << 20;
/// How long a peer may take to finish a message that it has begun, or to accept one.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// The most bytes that one read takes.
const READ_SIZE: usize = 16 << 10;

pub struct Channel {
    stream: UnixStream,
    buffer: Vec<u8>,
    /// How much of `buffer` is known to hold no line end.
    searched: usize,
    descriptors: Vec<OwnedFd>,
    limit: usize,
}

fn invalid(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream,
            buffer: Vec::new(),
            searched: 0,
            descriptors: Vec::new(),
            limit: MAX_FRAME,
        }
    }

    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(left, right)| (Self::new(left), Self::new(right)))
    }

    pub fn connect(path: &Path) -> io::Result<Self> {
        let stream = socket::by_short_name(path, UnixStream::connect)?;
        stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
        Ok(Self::new(stream))
    }

    /// Refuses incoming messages longer than `limit` bytes.
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    pub fn stream(&self) -> &UnixStream {
        &self.stream
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        socket::send(&self.stream, &line, descriptors)
    }

    /// Waits for the next message for as long as it takes to begin.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        if self.buffer.is_empty() {
            self.fill()?;
        }
        self.receive_within(REPLY_TIMEOUT)
    }

    pub fn receive_within<T: DeserializeOwned>(&mut self, timeout: Duration) -> io::Result<T> {
        let deadline = Instant::now() + timeout;
        loop {
            if let Some(message) = self.buffered()? {
                return Ok(message);
            }
            let left = deadline
                .checked_duration_since(Instant::now())
                .ok_or(io::ErrorKind::TimedOut)?;
            if !warden_sys::poll([warden_sys::readable(&self.stream)], Some(left))?[0].is_empty() {
                self.fill()?;
            }
        }
    }

    /// Reads once. For event loops: call it when the channel polls readable, then drain `buffered`.
    pub fn fill(&mut self) -> io::Result<()> {
        let mut chunk = [0; READ_SIZE];
        let length = socket::receive(&self.stream, &mut chunk, &mut self.descriptors)?;
        self.buffer.extend_from_slice(&chunk[..length]);
        if length == 0 {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the connection was closed",
            ));
        }
        if self.descriptors.len() > socket::MAX_DESCRIPTORS {
            return Err(invalid("too many descriptors"));
        }
        Ok(())
    }

    /// The next message that has arrived whole.
    pub fn buffered<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let end = self.buffer[self.searched..]
            .find_byte(b'\n')
            .map(|offset| self.searched + offset);
        if end.unwrap_or(self.buffer.len()) > self.limit {
            return Err(invalid(format!(
                "a message is longer than {} bytes",
                self.limit
            )));
        }
        let Some(end) = end else {
            self.searched = self.buffer.len();
            return Ok(None);
        };
        let message = serde_json::from_slice(&self.buffer[..end]).map_err(invalid);
        self.buffer.drain(..=end);
        self.searched = 0;
        message.map(Some)
    }

    /// The oldest descriptor that has not been taken.
    pub fn next_descriptor(&mut self) -> io::Result<OwnedFd> {
        if self.descriptors.is_empty() {
            return Err(invalid("expected a descriptor"));
        }
        Ok(self.descriptors.remove(0))
    }

    /// The descriptors received so far, which must be exactly `N`.
    pub fn descriptors<const N: usize>(&mut self) -> io::Result<[OwnedFd; N]> {
        std::mem::take(&mut self.descriptors)
            .try_into()
            .map_err(|_| invalid(format!("expected {N} descriptors")))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
