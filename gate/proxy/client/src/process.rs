//! One running `warden-proxy`, and the connections that it has been handed.

use crate::judge::Names;
use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use warden_protocol::{Channel, REPLY_TIMEOUT, places};

use crate::connection::Connection;
use crate::judge::Judge;
use crate::messages::{
    Answer, ConnectionId, Destination, FromGate, FromProxy, Handover, MAX_MESSAGE, MAX_NAME,
    MAX_QUESTIONS, Question, QuestionId, Settings, Started, shortened,
};
use crate::sync::lock;

const NAME: &str = "warden-proxy";
/// The proxy's whole environment. These change how the C library looks names up.
const RESOLVER_VARIABLES: [&str; 2] = ["LOCALDOMAIN", "RES_OPTIONS"];
const LOST: &str = "the connection was cut, because warden's proxy ended; connect again";

/// The proxy's file. It is held from the gate's start, so that an upgrade gives no old gate a new proxy.
pub struct Program(OwnedFd);

impl Program {
    pub fn find() -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let file = rustix::fs::open(places::helper(NAME)?, flags, Mode::empty())?;
        Ok(Self(file))
    }

    /// With no variable, and nowhere to write errors to.
    pub fn command(&self) -> Command {
        let mut command = Command::new(format!("/proc/self/fd/{}", self.0.as_raw_fd()));
        command
            .arg0(NAME)
            .env_clear()
            .current_dir("/")
            .stderr(Stdio::null());
        command
    }

    fn spawn(&self, input: UnixStream, output: UnixStream) -> io::Result<Child> {
        let mut command = self.command();
        for name in RESOLVER_VARIABLES {
            if let Some(value) = std::env::var_os(name) {
                command.env(name, value);
            }
        }
        command
            .stdin(OwnedFd::from(input))
            .stdout(OwnedFd::from(output))
            .spawn()
    }
}

/// Closes a connection so that its peer sees a failure, and not the end of the data.
pub fn reset(socket: TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO));
}

/// A connection that the proxy serves.
struct Open {
    /// The gate's copy. With it, the death of the proxy does not pass for the end of the data.
    socket: TcpStream,
    /// Absent for a connection from outside.
    outgoing: Option<Arc<Connection>>,
}

#[derive(Default)]
struct Table {
    open: HashMap<ConnectionId, Open>,
    has_ended: bool,
}

pub struct Process {
    child: Mutex<Child>,
    answers: Mutex<Channel>,
    handovers: Mutex<Channel>,
    /// Shutting this down ends [`Process::serve`].
    questions: UnixStream,
    table: Mutex<Table>,
    next_id: AtomicU64,
    unanswered: AtomicUsize,
}

impl Process {
    /// Starts a proxy, and waits until it has confined itself. Also gives the channel for [`Process::serve`].
    ///
    /// The kernel kills the proxy when the calling thread ends.
    pub fn start(program: &Program, settings: &Settings) -> io::Result<(Arc<Self>, Channel)> {
        let (questions, input) = UnixStream::pair()?;
        let (handovers, output) = UnixStream::pair()?;
        questions.set_write_timeout(Some(REPLY_TIMEOUT))?;
        handovers.set_write_timeout(Some(REPLY_TIMEOUT))?;
        let mut channel = Channel::new(questions.try_clone()?);
        channel.set_limit(MAX_MESSAGE);
        let process = Self {
            answers: Channel::new(questions.try_clone()?).into(),
            handovers: Channel::new(handovers).into(),
            questions,
            table: Mutex::default(),
            next_id: AtomicU64::default(),
            unanswered: AtomicUsize::default(),
            child: program.spawn(input, output)?.into(),
        };
        let started = channel
            .send(settings)
            .and_then(|()| channel.receive_within::<Started>(REPLY_TIMEOUT));
        let error = match started {
            Ok(Ok(())) => return Ok((Arc::new(process), channel)),
            Ok(Err(problem)) => {
                io::Error::other(warden_protocol::text::visible(shortened(&problem)))
            }
            Err(error) => error,
        };
        process.end();
        Err(error)
    }

    /// Answers the proxy until it ends, or breaks the protocol.
    pub fn serve(self: &Arc<Self>, mut channel: Channel, names: &dyn Names) {
        while let Ok(message) = channel.receive() {
            match message {
                FromProxy::Ask(id, connection, question) => {
                    if self.unanswered.fetch_add(1, Ordering::SeqCst) >= MAX_QUESTIONS {
                        return;
                    }
                    let Some(connection) = self.outgoing(connection) else {
                        return;
                    };
                    self.ask(id, connection, question);
                }
                FromProxy::LookUp(_, name) | FromProxy::MayForward(_, name)
                    if name.len() > MAX_NAME =>
                {
                    return;
                }
                FromProxy::LookUp(id, name) => {
                    self.send(&FromGate::Answer(
                        id,
                        Answer::Addresses(names.look_up(&name)),
                    ));
                }
                FromProxy::MayForward(id, name) => {
                    self.send(&FromGate::Answer(
                        id,
                        Answer::MayForward(names.may_forward(&name)),
                    ));
                }
                FromProxy::Closed(connection) => {
                    let closed = lock(&self.table).open.remove(&connection);
                    drop(closed);
                }
            }
        }
    }

    /// Kills the proxy, and resets the connections that it had.
    pub fn end(&self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
        let mut table = lock(&self.table);
        table.has_ended = true;
        let lost = std::mem::take(&mut table.open);
        drop(table);
        for open in lost.into_values() {
            open.fail(LOST);
        }
    }

    pub fn send(&self, message: &FromGate) {
        if lock(&self.answers).send(message).is_err() {
            self.give_up();
        }
    }

    pub fn hand_over(&self, handover: &Handover, sockets: &[BorrowedFd<'_>]) {
        if lock(&self.handovers).send_with(handover, sockets).is_err() {
            self.give_up();
        }
    }

    pub fn add_outgoing(&self, socket: TcpStream, destination: Destination, judge: Arc<dyn Judge>) {
        let id = self.new_id();
        let outgoing = Some(Arc::new(Connection::new(destination.clone(), judge)));
        if let Some(copy) = self.add(id, Open { socket, outgoing }) {
            self.hand_over(&Handover::Outgoing(id, destination), &[copy.as_fd()]);
        }
    }

    /// `inner` is a socket where the run's are, which is not connected yet.
    pub fn add_incoming(&self, socket: TcpStream, inner: OwnedFd, server: SocketAddr) {
        let id = self.new_id();
        let outgoing = None;
        if let Some(copy) = self.add(id, Open { socket, outgoing }) {
            let sockets = [copy.as_fd(), inner.as_fd()];
            self.hand_over(&Handover::Incoming(id, server), &sockets);
        }
    }

    /// How many connections from outside are open.
    pub fn incoming(&self) -> usize {
        let table = lock(&self.table);
        let open = table.open.values();
        open.filter(|open| open.outgoing.is_none()).count()
    }

    fn new_id(&self) -> ConnectionId {
        ConnectionId(self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    /// Gives a copy of the socket for the proxy, or else fails the connection.
    fn add(&self, id: ConnectionId, open: Open) -> Option<TcpStream> {
        let copy = match open.socket.try_clone() {
            Ok(copy) => copy,
            Err(error) => {
                open.fail(&format!("cannot pass the connection on: {error}"));
                return None;
            }
        };
        let mut table = lock(&self.table);
        if table.has_ended {
            drop(table);
            open.fail(LOST);
            return None;
        }
        table.open.insert(id, open);
        Some(copy)
    }

    fn outgoing(&self, id: ConnectionId) -> Option<Arc<Connection>> {
        lock(&self.table).open.get(&id)?.outgoing.clone()
    }

    /// Each question gets a thread, since it may wait for a card and must hold up no other.
    fn ask(self: &Arc<Self>, id: QuestionId, connection: Arc<Connection>, question: Question) {
        let process = Arc::clone(self);
        let judging = move || {
            let answer = connection.answer(question);
            drop(connection);
            process.answer(id, answer);
        };
        if let Err(error) = std::thread::Builder::new().spawn(judging) {
            let refusal = format!("warden: the connection cannot be judged: {error}\n");
            self.answer(id, Answer::Refused(refusal));
        }
    }

    fn answer(&self, id: QuestionId, answer: Answer) {
        self.unanswered.fetch_sub(1, Ordering::SeqCst);
        self.send(&FromGate::Answer(id, answer));
    }

    /// A proxy that misses a message cannot go on.
    fn give_up(&self) {
        let _ = self.questions.shutdown(Shutdown::Both);
    }
}

impl Open {
    fn fail(self, problem: &str) {
        if let Some(connection) = &self.outgoing {
            connection.report(problem);
        }
        reset(self.socket);
    }
}
