//! A client's end of a connection to the daemon.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::path::Path;

use crate::places::{self, UserFolders};
use crate::{Channel, Mode, REPLY_TIMEOUT, Reply, Request, VERSION, Welcome, text};

/// How many daemons in a row may go away before a client gives up.
pub const RECONNECTS: usize = 8;

pub struct Client {
    pub channel: Channel,
    pub welcome: Welcome,
}

/// The error for a reply of the wrong sort.
pub fn unexpected() -> io::Error {
    io::Error::other("wardend gave an unexpected reply")
}

/// The error for a peer that speaks another version of the protocol, with what to do about it.
fn other_version(welcome: &Welcome) -> io::Error {
    let age = if welcome.version < VERSION {
        "an older"
    } else {
        "a newer"
    };
    if welcome.inside.is_some() {
        return io::Error::other(format!(
            "this run was started by {age} version of warden; end it, and start it again"
        ));
    }
    let advice = match welcome.mode {
        Mode::System => "Use the warden that was installed with it, or upgrade the service".into(),
        Mode::User => format!(
            "Let its runs finish, stop it with `pkill -x -u {} wardend`, and try again",
            rustix::process::geteuid().as_raw()
        ),
    };
    io::Error::other(format!("it is {age} version of wardend. {advice}"))
}

/// Whether the daemon went away in the middle of a conversation.
pub fn is_cut_off(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe
    )
}

impl Client {
    /// Connects to the daemon at `socket`, which must belong to root or to the caller.
    pub fn connect(socket: &Path) -> io::Result<Self> {
        let mut channel = Channel::connect(socket)?;
        let owner = warden_sys::socket::peer(&channel)?.uid;
        if owner != 0 && owner != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(format!(
                "it is served by another user (uid {owner})"
            )));
        }
        match channel.receive_within(REPLY_TIMEOUT)? {
            Reply::Welcome(welcome) if welcome.version == VERSION => Ok(Self { channel, welcome }),
            Reply::Welcome(welcome) => Err(other_version(&welcome)),
            Reply::Error(problem) => Err(io::Error::other(problem)),
            _ => Err(unexpected()),
        }
    }

    /// The system service where one is installed, else the user's own daemon if it is running.
    pub fn find() -> io::Result<Option<Self>> {
        if places::system_service_installed() {
            let socket = places::system_socket();
            let down = |error: io::Error| {
                let advice = "see `systemctl status wardend`";
                io::Error::other(format!(
                    "the wardend service does not answer at {}: {error}; {advice}",
                    socket.display()
                ))
            };
            // Its socket outlasts a daemon that is restarting.
            for _ in 0..RECONNECTS {
                match Self::connect(&socket) {
                    Ok(client) => return Ok(Some(client)),
                    Err(error) if is_cut_off(&error) => {}
                    Err(error) => return Err(down(error)),
                }
            }
            return Err(down(ErrorKind::ConnectionReset.into()));
        }
        let socket = UserFolders::find()?.socket();
        match Self::connect(&socket) {
            Ok(client) => Ok(Some(client)),
            // It went idle just as we connected.
            Err(error) if is_cut_off(&error) => Ok(None),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::ConnectionRefused
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(io::Error::other(format!(
                "cannot reach wardend at {}: {error}",
                text::path(socket)
            ))),
        }
    }

    /// The next reply. One that reports an error becomes an error.
    pub fn reply(&mut self) -> io::Result<Reply> {
        match self.channel.receive()? {
            Reply::Error(problem) => Err(io::Error::other(problem)),
            reply => Ok(reply),
        }
    }

    pub fn request(&mut self, request: &Request) -> io::Result<Reply> {
        self.request_with(request, &[])
    }

    pub fn request_with(
        &mut self,
        request: &Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<Reply> {
        self.channel.send_with(request, descriptors)?;
        self.reply()
    }
}
