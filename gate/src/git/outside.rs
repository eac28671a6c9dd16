//! One of the owner's programs, run outside the guard while a process of the run is held in its place.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::event::PollFlags;
use warden_sys::{Pid, poll, process, readable};

/// How often the held process is checked for having been given up.
const HEARTBEAT: Duration = Duration::from_millis(50);

/// It is killed when dropped.
pub struct Outside {
    pub child: Child,
    exit: OwnedFd,
}

/// Waits until `source` has something to read, for as long as the held process waits.
pub fn await_input(source: &OwnedFd, is_waiting: &dyn Fn() -> bool) -> io::Result<()> {
    while poll([readable(source)], Some(HEARTBEAT))?[0].is_empty() {
        if !is_waiting() {
            return Err(io::Error::other("its caller has gone"));
        }
    }
    Ok(())
}

impl Outside {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let child = command.spawn()?;
        Ok(Self {
            exit: process::open(child.id() as Pid)?,
            child,
        })
    }

    /// Reads the next piece of `source`. It is empty at the end, and once the program has ended.
    pub fn read(&self, source: &OwnedFd, is_waiting: &dyn Fn() -> bool) -> io::Result<Vec<u8>> {
        while is_waiting() {
            let [input, ended] = poll([readable(source), readable(&self.exit)], Some(HEARTBEAT))?;
            if input.intersects(PollFlags::IN | PollFlags::HUP) {
                let mut piece = vec![0; 64 << 10];
                let length = rustix::io::read(source, &mut piece)?;
                piece.truncate(length);
                return Ok(piece);
            }
            if !ended.is_empty() {
                break;
            }
        }
        Ok(Vec::new())
    }

    /// Its exit status.
    pub fn finish(mut self, is_waiting: &dyn Fn() -> bool) -> io::Result<u8> {
        drop(self.child.stdin.take());
        await_input(&self.exit, is_waiting)?;
        Ok(self.child.wait()?.code().map_or(u8::MAX, |code| code as u8))
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
