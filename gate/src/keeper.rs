//! The gate's way to its run's keeper, whose standard input is a mailbox.

use std::io;
use std::os::fd::BorrowedFd;

use warden_protocol::KeeperMail;
use warden_sys::{Pid, process, socket};

pub fn post(keeper: Pid, mail: &KeeperMail, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mailbox = process::descriptor(keeper, libc::STDIN_FILENO)?;
    socket::send(mailbox, &serde_json::to_vec(mail)?, descriptors)
}
