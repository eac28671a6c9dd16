//! Asks the gate. One socket carries the questions of all connections.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use warden_policy::hosts::{Endpoint, Passage};
use warden_protocol::Channel;
use warden_proxy_client::messages::{
    Access, Addresses, Answer, ConnectionId, FromGate, FromProxy, MAX_QUESTIONS, Question,
    QuestionId, Refusal, shortened,
};
use warden_proxy_client::messages::{Admission, Request};

const UNANSWERED: &str = "warden: the connection cannot be judged\n";

struct Pending {
    answer: oneshot::Sender<Answer>,
    /// Held until the gate has answered, even if nobody waits for the answer any more.
    _permit: Option<OwnedSemaphorePermit>,
}

pub struct Gate {
    channel: Mutex<Channel>,
    pending: Mutex<HashMap<QuestionId, Pending>>,
    next_id: AtomicU64,
    permits: Arc<Semaphore>,
    policy_changes: watch::Sender<()>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gate {
    pub fn new(channel: Channel) -> Self {
        Self {
            channel: channel.into(),
            pending: Mutex::default(),
            next_id: AtomicU64::default(),
            permits: Semaphore::new(MAX_QUESTIONS).into(),
            policy_changes: watch::Sender::new(()),
        }
    }

    /// Delivers what the gate sends, until it has gone. This thread never writes, so the gate never waits for it.
    pub fn listen(&self, mut channel: Channel) -> io::Result<()> {
        loop {
            match channel.receive()? {
                FromGate::PolicyChanged => self.policy_changes.send_replace(()),
                FromGate::Answer(id, answer) => {
                    if let Some(pending) = lock(&self.pending).remove(&id) {
                        let _ = pending.answer.send(answer);
                    }
                }
            }
        }
    }

    /// Blocks its thread.
    pub fn look_up(&self, name: &str) -> Option<Addresses> {
        let (id, answer) = self.expect_answer(None);
        self.send(&FromProxy::LookUp(id, name.into())).ok()?;
        match answer.blocking_recv() {
            Ok(Answer::Addresses(addresses)) => addresses,
            _ => None,
        }
    }

    /// Blocks its thread.
    pub fn may_forward(&self, name: &str) -> bool {
        let (id, answer) = self.expect_answer(None);
        self.send(&FromProxy::MayForward(id, name.into())).is_ok()
            && matches!(answer.blocking_recv(), Ok(Answer::MayForward(true)))
    }

    fn expect_answer(
        &self,
        permit: Option<OwnedSemaphorePermit>,
    ) -> (QuestionId, oneshot::Receiver<Answer>) {
        let id = QuestionId(self.next_id.fetch_add(1, Ordering::Relaxed));
        let (sender, receiver) = oneshot::channel();
        let pending = Pending {
            answer: sender,
            _permit: permit,
        };
        lock(&self.pending).insert(id, pending);
        (id, receiver)
    }

    fn send(&self, message: &FromProxy) -> io::Result<()> {
        lock(&self.channel).send(message)
    }

    async fn ask(&self, connection: ConnectionId, question: Question) -> Option<Answer> {
        let permit = Arc::clone(&self.permits).acquire_owned().await.ok()?;
        let (id, answer) = self.expect_answer(Some(permit));
        self.send(&FromProxy::Ask(id, connection, question)).ok()?;
        answer.await.ok()
    }
}

/// The gate, as it judges one connection. The gate keeps the connection open until this is dropped.
///
/// The methods are those of `warden_proxy_client::Judge`. Any answer but the expected one is a refusal.
pub struct Judge {
    gate: Arc<Gate>,
    connection: ConnectionId,
}

fn refusal(answer: Option<Answer>) -> Refusal {
    match answer {
        Some(Answer::Refused(refusal)) => refusal,
        _ => UNANSWERED.into(),
    }
}

impl Judge {
    pub fn new(gate: Arc<Gate>, connection: ConnectionId) -> Self {
        Self { gate, connection }
    }

    pub fn policy_changes(&self) -> watch::Receiver<()> {
        self.gate.policy_changes.subscribe()
    }

    async fn ask(&self, question: Question) -> Option<Answer> {
        self.gate.ask(self.connection, question).await
    }

    async fn permit(&self, question: Question) -> Result<(), Refusal> {
        match self.ask(question).await {
            Some(Answer::Done) => Ok(()),
            other => Err(refusal(other)),
        }
    }

    pub async fn host(&self, to: &Endpoint) -> Result<Passage, Refusal> {
        match self.ask(Question::Host(to.clone())).await {
            Some(Answer::Passage(passage)) => Ok(passage),
            other => Err(refusal(other)),
        }
    }

    pub async fn host_unread(&self) -> Result<Passage, Refusal> {
        match self.ask(Question::HostUnread).await {
            Some(Answer::Passage(passage)) => Ok(passage),
            other => Err(refusal(other)),
        }
    }

    pub async fn opaque(&self) -> Result<(), Refusal> {
        self.permit(Question::Opaque).await
    }

    pub async fn address(&self, address: IpAddr) -> Result<(), Refusal> {
        self.permit(Question::Address(address)).await
    }

    pub async fn request(&self, request: Request) -> Result<Admission, Refusal> {
        match self.ask(Question::Request(request)).await {
            Some(Answer::Admission(admission)) => Ok(admission),
            other => Err(refusal(other)),
        }
    }

    pub async fn redirected(&self, url: &str) {
        self.ask(Question::Redirected(url.into())).await;
    }

    pub async fn renewed(&self, response: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        match self.ask(Question::Renewed(response)).await {
            Some(Answer::Body(body)) => Ok(body),
            other => Err(refusal(other)),
        }
    }

    pub async fn may_probe(&self) -> bool {
        let answer = self.ask(Question::MayProbe).await;
        matches!(answer, Some(Answer::MayProbe(true)))
    }

    pub async fn give_up_inspecting(&self, has_failed: bool) {
        self.ask(Question::GiveUpInspecting { has_failed }).await;
    }

    pub async fn refuse(&self, reason: &str) -> Refusal {
        refusal(self.ask(Question::Refuse(shortened(reason))).await)
    }

    pub async fn recheck(&self, access: Access) -> Result<(), Refusal> {
        self.permit(Question::Recheck(access)).await
    }

    pub async fn report(&self, problem: &str) {
        self.ask(Question::Report(shortened(problem))).await;
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        let _ = self.gate.send(&FromProxy::Closed(self.connection));
    }
}
