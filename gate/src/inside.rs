//! What a run finds at the daemon's socket: its own gate, which only checks.

use std::io;
use std::os::fd::AsFd;

use warden_protocol::{Channel, PATIENCE, Reply, Request, VERSION, Welcome};
use warden_sys::notify::Call;

use crate::Gate;

impl Gate {
    pub(crate) fn serve_inside(&self, call: Call) {
        let connected = Channel::pair().and_then(|(ours, theirs)| {
            call.add_descriptor(theirs.as_fd(), Some(call.args[0] as i32), true)?;
            ours.stream().set_write_timeout(Some(PATIENCE))?;
            Ok(ours)
        });
        match connected {
            Ok(channel) => {
                call.finish(Ok(0));
                let _ = self.converse(channel);
            }
            Err(error) => call.finish(Err(error)),
        }
    }

    fn converse(&self, mut channel: Channel) -> io::Result<()> {
        channel.send(&Reply::Welcome(Welcome {
            version: VERSION,
            mode: self.mode,
            inside: Some(self.run.clone()),
        }))?;
        loop {
            let reply = match channel.receive_within(PATIENCE)? {
                Request::Check(check) => Reply::Checked(self.policy().check(&check, &self.machine)),
                _ => Reply::Error("this cannot be done from inside a run".into()),
            };
            channel.send(&reply)?;
        }
    }
}
