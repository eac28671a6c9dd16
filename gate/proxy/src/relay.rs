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
const LARGE_PIPE: usize = 1 << 20;
/// After this long with nothing to carry, a connection gives up its pipe.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

async fn copy(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    loop {
        from.readable().await?;
        if copy_while_busy(from, to).await?.is_break() {
            let _ = rustix::net::shutdown(to, Shutdown::Write);
            return Ok(());
        }
    }
}

/// Breaks at the end of the data.
async fn copy_while_busy(from: &TcpStream, to: &TcpStream) -> io::Result<ControlFlow<()>> {
    let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    let flags = SpliceFlags::NONBLOCK | SpliceFlags::MOVE;
    let mut total = 0;
    loop {
        let filling = from.async_io(Interest::READABLE, || {
            Ok(pipe::splice(from, None, &writer, None, LARGE_PIPE, flags)?)
        });
        let Ok(held) = timeout(IDLE_TIMEOUT, filling).await else {
            return Ok(ControlFlow::Continue(()));
        };
        let mut held = held?;
        if held == 0 {
            return Ok(ControlFlow::Break(()));
        }
        if total < LARGE_PIPE && total + held >= LARGE_PIPE {
            let _ = pipe::fcntl_setpipe_size(&writer, LARGE_PIPE);
        }
        total = LARGE_PIPE.min(total + held);
        while held > 0 {
            held -= to
                .async_io(Interest::WRITABLE, || {
                    Ok(pipe::splice(&reader, None, to, None, held, flags)?)
                })
                .await?;
        }
    }
}

/// Makes closing the socket show as a failure, and not as the end of its data.
pub fn reset_on_close(socket: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
}

/// A peer may close before it has read all. What it has sent by then must still arrive, so that is no failure.
async fn copy_until_closed(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    match copy(from, to).await {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub async fn splice(one: &TcpStream, other: &TcpStream) -> io::Result<()> {
    let _ = other.set_nodelay(true);
    let result = tokio::try_join!(copy_until_closed(one, other), copy_until_closed(other, one));
    if result.is_err() {
        reset_on_close(one);
        reset_on_close(other);
    }
    result.map(drop)
}
