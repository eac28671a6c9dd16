//! Passes bytes both ways between two sockets, without copying them.

use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

use rustix::net::Shutdown;
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// A pipe grows to this once as much has gone through it. Each user has only so many pages for pipes.
const WIDE: usize = 1 << 20;
/// After this long with nothing to carry, a connection gives up its pipe.
const IDLE: Duration = Duration::from_secs(1);

async fn pour(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    loop {
        from.readable().await?;
        if pour_while_busy(from, to).await?.is_break() {
            let _ = rustix::net::shutdown(to, Shutdown::Write);
            return Ok(());
        }
    }
}

/// Breaks at the end of the data.
async fn pour_while_busy(from: &TcpStream, to: &TcpStream) -> io::Result<ControlFlow<()>> {
    let ((outlet, inlet), flags) = (
        pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?,
        SpliceFlags::NONBLOCK | SpliceFlags::MOVE,
    );
    let mut total = 0;
    loop {
        let filling = from.async_io(Interest::READABLE, || {
            Ok(pipe::splice(from, None, &inlet, None, WIDE, flags)?)
        });
        let Ok(held) = timeout(IDLE, filling).await else {
            return Ok(ControlFlow::Continue(()));
        };
        let mut held = held?;
        if held == 0 {
            return Ok(ControlFlow::Break(()));
        }
        if total < WIDE && total + held >= WIDE {
            let _ = pipe::fcntl_setpipe_size(&inlet, WIDE);
        }
        total = WIDE.min(total + held);
        while held > 0 {
            held -= to
                .async_io(Interest::WRITABLE, || {
                    Ok(pipe::splice(&outlet, None, to, None, held, flags)?)
                })
                .await?;
        }
    }
}

/// Makes closing the socket show as a failure, and not as the end of its data.
pub fn spoil(socket: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
}

pub async fn splice(one: &TcpStream, other: &TcpStream) -> io::Result<()> {
    let _ = other.set_nodelay(true);
    // A peer may close before it has read all. What it has sent by then must still arrive.
    let forth = |from, to| async move {
        pour(from, to).await.or_else(|error| {
            if error.kind() == io::ErrorKind::BrokenPipe {
                Ok(())
            } else {
                Err(error)
            }
        })
    };
    tokio::try_join!(forth(one, other), forth(other, one))
        .map(drop)
        .inspect_err(|_| [one, other].into_iter().for_each(spoil))
}
