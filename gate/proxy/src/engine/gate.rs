//! Asks the gate, on the channel of one client.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use anyhow::anyhow;
use warden_policy::containers::Reach;
use warden_protocol::Channel;
use warden_proxy_client::engine::{Answer, Question};

use super::failure::{Failure, Outcome};
use crate::gate::lock;

#[derive(Clone)]
pub struct Gate(Arc<Mutex<Channel>>);

pub fn unexpected<T>() -> Outcome<T> {
    Err(anyhow!("the gate's answer does not fit the question").into())
}

impl Gate {
    pub fn new(socket: OwnedFd) -> Self {
        Self(Arc::new(Channel::new(socket.into()).into()))
    }

    async fn exchange(&self, question: Question) -> Outcome<(Answer, Option<OwnedFd>)> {
        let channel = Arc::clone(&self.0);
        let exchange = move || {
            let mut channel = lock(&channel);
            channel.send(&question)?;
            match channel.receive()? {
                Answer::Refused(line) => Err(Failure::Refused(line)),
                answer => Ok((answer, channel.next_descriptor().ok())),
            }
        };
        tokio::task::spawn_blocking(exchange).await?
    }

    pub async fn ask(&self, question: Question) -> Outcome<Answer> {
        Ok(self.exchange(question).await?.0)
    }

    pub async fn socket(&self, question: Question) -> Outcome<OwnedFd> {
        self.exchange(question).await?.1.map_or_else(unexpected, Ok)
    }

    pub async fn permit(&self, reaches: impl IntoIterator<Item = Reach>) -> Outcome<()> {
        let reaches: Vec<_> = reaches.into_iter().collect();
        if !reaches.is_empty() {
            self.ask(Question::Permit(reaches)).await?;
        }
        Ok(())
    }
}
