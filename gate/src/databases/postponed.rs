//! Questions about a database that wait until their command connects to a server that is not the run's own.

use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use warden_host::as_path;
use warden_policy::grants::ProcessId;
use warden_protocol::Layer;
use warden_sys::address::unix_name;
use warden_sys::diag::{self, Server};
use warden_sys::notify::Call;
use warden_sys::{Pid, procfs};

use super::own_servers::OwnServers;
use crate::approvals::Approvals;
use crate::attempt::Attempt;
use crate::interruptions::is_waiting;
use crate::net::{PROXY, canonical, serves};
use crate::notes::{Note, Notes};
use crate::run::{identity, is_alive};
use crate::sockets::Destination;
use crate::support::{errno, lock};

/// Tools look names up, check for updates and report their use. None of that is a database's protocol.
const OTHER_PORTS: [u16; 3] = [53, 80, 443];

#[derive(Clone, Serialize, Deserialize)]
struct Question {
    process: ProcessId,
    attempt: Attempt,
    /// A client tries each address of a host, and one no is enough.
    is_refused: bool,
}

impl Note for Question {
    const TOPIC: &str = "postponed";
}

pub struct Postponed {
    pub servers: &'static OwnServers,
    approvals: &'static Approvals,
    notes: &'static Notes,
    questions: Mutex<Vec<Question>>,
}

impl Postponed {
    pub fn new(servers: &'static OwnServers, notes: &'static Notes) -> io::Result<Self> {
        let mut questions = notes.read::<Question>()?;
        questions.retain(|question| is_alive(question.process));
        Ok(Self {
            servers,
            approvals: servers.approvals,
            notes,
            questions: Mutex::new(questions),
        })
    }

    /// Keeps the question of a program that is about to start. If this fails, it must be asked now.
    pub fn add(&self, attempt: Attempt) -> io::Result<()> {
        let question = Question {
            process: identity(&procfs::stat(attempt.pid)?),
            attempt,
            is_refused: false,
        };
        self.notes.add(&question)?;
        let mut questions = lock(&self.questions);
        questions.retain(|earlier| is_alive(earlier.process));
        questions.push(question);
        Ok(())
    }

    /// Asks the questions of the caller and of those above it, if the connection `is_foreign` to that process.
    fn ask(&self, call: &Call, is_foreign: impl Fn(Pid) -> io::Result<bool>) -> io::Result<()> {
        let is_above = self.approvals.run.lineage_test(call.tid);
        let open = lock(&self.questions).clone();
        for question in open.into_iter().filter(|each| is_above(each.process)) {
            if !is_foreign(question.process.pid)? {
                continue;
            }
            let is_approved = !question.is_refused
                && (self
                    .approvals
                    .decide(question.attempt.clone(), &|| is_waiting(call)))
                .is_ok();
            let mut questions = lock(&self.questions);
            if is_approved {
                questions.retain(|each| {
                    each.process != question.process || each.attempt.exact != question.attempt.exact
                });
                continue;
            }
            for each in questions.iter_mut() {
                each.is_refused |= each.process == question.process;
            }
            return Err(errno(libc::EACCES));
        }
        Ok(())
    }

    fn is_foreign_address(&self, wanted: SocketAddr) -> io::Result<bool> {
        let net = self.servers.net;
        if wanted == PROXY || OTHER_PORTS.contains(&wanted.port()) {
            return Ok(false);
        }
        if !wanted.ip().is_loopback() && !wanted.ip().is_unspecified() {
            return Ok(true);
        }
        if self
            .servers
            .addresses()
            .iter()
            .any(|own| serves(*own, wanted))
        {
            return Ok(false);
        }
        // Where nothing listens there is nothing to ask about.
        let listeners = net.own_listeners()?;
        Ok(listeners.iter().any(|(server, _)| serves(*server, wanted))
            || net.is_published(wanted)
            || net.leaves_run(wanted)?)
    }

    /// Fails if a TCP connection needs a yes that it does not get.
    pub fn before_tcp(&self, call: &Call, wanted: SocketAddr) -> io::Result<()> {
        self.ask(call, |_| self.is_foreign_address(canonical(wanted)))
    }

    fn is_foreign_socket(&self, asked: &[u8], to: &Destination, tool: Pid) -> io::Result<bool> {
        let (Some(asked), Some(pinned)) = (unix_name(asked), unix_name(&to.address)) else {
            return Ok(false);
        };
        if !to.is_within_floor {
            // The built-in grants are for looking up users and groups.
            let policy = self.approvals.rules.policy();
            let verdict = policy.bound_socket(asked, None, self.approvals.view.facts());
            return Ok(!(verdict.is_allowed() && verdict.layer() == Some(Layer::Builtin)));
        }
        let inode = std::fs::metadata(as_path(pinned))
            .map(|file| file.ino() as u32)
            .ok();
        let is_it = |server: &&Server| match inode {
            Some(inode) => server.file.is_some_and(|(_, number)| number == inode),
            None => server.name == pinned,
        };
        // A tool may talk to its own helpers.
        let tree = [vec![tool], procfs::descendants(tool)].concat();
        let is_harmless = |server: &Server| {
            self.servers.hold_socket(server.inode)
                || tree
                    .iter()
                    .any(|pid| procfs::holds_socket(*pid, server.inode))
        };
        Ok(!diag::unix_servers()?.iter().filter(is_it).any(is_harmless))
    }

    /// The same for a Unix socket, whose address the program gave as `asked`.
    pub fn before_unix(&self, call: &Call, asked: &[u8], to: &Destination) -> io::Result<()> {
        self.ask(call, |tool| self.is_foreign_socket(asked, to, tool))
    }
}
