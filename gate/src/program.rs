//! The facts of a program that is about to start.

use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use bstr::BString;
use warden_policy::{Facts, paths};
use warden_protocol::text;
use warden_sys::notify::Call;
use warden_sys::trace::Start;
use warden_sys::{Pid, process, procfs};

use crate::support::errno;

/// The size of a pointer in the list of arguments.
const POINTER: usize = 8;
/// The kernel puts no more words before a script's name, for interpreters that are scripts themselves.
const MAX_INTERPRETER_WORDS: usize = 9;
/// More than the kernel accepts for one exec.
const MAX_ARGUMENT_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Program {
    pub pid: Pid,
    pub invoked: BString,
    pub file: BString,
    pub image: BString,
    pub arguments: Vec<BString>,
    pub folder: BString,
}

pub fn link(pid: Pid, name: &str) -> io::Result<BString> {
    let target = procfs::link(pid, name)?;
    Ok(target.strip_suffix(b" (deleted)").unwrap_or(&target).into())
}

impl Program {
    /// What the kernel has loaded into a process at its exec stop.
    pub fn loaded(pid: Pid, Start { arguments, invoked }: Start) -> io::Result<Self> {
        let arguments = arguments.into_iter().map(BString::from).collect();
        Ok(Self {
            pid,
            invoked: invoked.into(),
            file: link(pid, "exe")?,
            image: format!("/proc/{pid}/exe").into(),
            arguments,
            folder: link(pid, "cwd")?,
        })
    }

    /// What an `execve` asks for. Another thread can change it after this look.
    pub fn requested(call: &Call, facts: &dyn Facts) -> io::Result<Self> {
        let (pid, at) = (
            procfs::status(call.tid)?.process,
            usize::from(call.number == libc::SYS_execveat),
        );
        let folder = link(pid, "cwd")?;
        let base = if at == 1 && call.args[0] as i32 >= 0 {
            link(pid, &format!("fd/{}", call.args[0] as i32))?
        } else {
            folder.clone()
        };
        let invoked = paths::attach(&base, &process::read_string(call.tid, call.args[at])?);
        let (mut arguments, mut size, mut next) = (Vec::new(), 0, call.args[at + 1]);
        while next != 0 {
            let address =
                u64::from_ne_bytes(call.read(next, POINTER)?.try_into().unwrap_or_default());
            if address == 0 {
                break;
            }
            let argument = process::read_string(call.tid, address)?;
            (size, next) = (
                size + argument.len() + POINTER,
                next.wrapping_add(POINTER as u64),
            );
            if size > MAX_ARGUMENT_BYTES {
                return Err(errno(libc::E2BIG));
            }
            arguments.push(argument.into());
        }
        Ok(Self {
            pid,
            file: facts.resolve(&invoked),
            image: invoked.clone(),
            invoked,
            arguments,
            folder,
        })
    }

    /// The command as it was typed: for a script, without the interpreter that the kernel put first.
    pub fn command_line(&self) -> String {
        let is_script = self
            .arguments
            .first()
            .is_some_and(|first| paths::name(first) != paths::name(&self.invoked));
        let mut words = self.arguments.iter().take(MAX_INTERPRETER_WORDS).skip(1);
        match words.position(|word| *word == self.invoked) {
            Some(before) if is_script => text::command_line(&self.arguments[before + 1..]),
            _ => text::command_line(&self.arguments),
        }
    }

    pub fn parent(&self) -> Option<Vec<BString>> {
        let parent = procfs::stat(self.pid).ok()?.parent;
        let name = paths::name(&link(parent, "exe").ok()?).into();
        Some(
            [name]
                .into_iter()
                .chain(
                    procfs::strings(parent, "cmdline")
                        .ok()?
                        .into_iter()
                        .skip(1)
                        .map(BString::from),
                )
                .collect(),
        )
    }

    pub fn pipe(&self, fd: i32) -> Option<u64> {
        let file = std::fs::metadata(format!("/proc/{}/fd/{fd}", self.pid)).ok()?;
        file.file_type().is_fifo().then(|| file.ino())
    }
}
