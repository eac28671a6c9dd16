//! The methods, properties and signals of `org.warden.Warden1`. Their comments go out with the introspection data.

use std::sync::Arc;

use warden_protocol::{Answer, Assignment, Check, Reply, Request, ServiceStatus, Task, unexpected};
use zbus::fdo::{DBusProxy, Error, Result};
use zbus::message::Header;
use zbus::object_server::SignalEmitter;
use zbus::{Connection, interface};

use super::call::{Call, failed};
use super::subscriptions::{Change, Subscriptions};
use super::values::{Dictionary, dictionary, string};
use crate::parts::Parts;

/// The longest argument, in bytes.
const MAX_ARGUMENT: usize = warden_policy::shell::MAX_TEXT;
/// Ids are much shorter.
const MAX_ID: usize = 64;

pub struct Warden {
    pub parts: Arc<Parts>,
    pub subscriptions: Subscriptions,
}

/// The decision, the reason and the rule.
type Verdict = (String, String, String);

fn within(limit: usize, argument: &str) -> Result<&str> {
    if argument.len() > limit {
        return Err(Error::InvalidArgs(format!(
            "an argument is longer than {limit} bytes"
        )));
    }
    Ok(argument)
}

fn parse_answer(name: &str) -> Result<Answer> {
    let answer = Answer::ALL
        .into_iter()
        .find(|known| known.name().eq_ignore_ascii_case(name));
    answer.ok_or_else(|| {
        let known = Answer::ALL.map(Answer::name).join(", ");
        Error::InvalidArgs(format!("the answer is one of: {known}"))
    })
}

fn delivery(reply: Reply) -> Result<(bool,)> {
    match reply {
        Reply::Answered { delivered, .. } => Ok((delivered,)),
        _ => Err(failed(unexpected())),
    }
}

impl Warden {
    async fn request(
        &self,
        bus: &Connection,
        header: &Header<'_>,
        request: Request,
    ) -> Result<Reply> {
        let (call, request) = Call::begin(&self.parts, bus, header, request).await?;
        call.handle(request).await
    }

    async fn status(&self, bus: &Connection, header: Option<Header<'_>>) -> Result<ServiceStatus> {
        let header = header.ok_or_else(|| Error::Failed("this depends on who asks".into()))?;
        match self.request(bus, &header, Request::Status).await? {
            Reply::Status(status) => Ok(*status),
            _ => Err(failed(unexpected())),
        }
    }

    /// Has a helper judge as the caller, so that root reads none of their files.
    async fn check(
        &self,
        bus: &Connection,
        header: &Header<'_>,
        check: Check,
        folder: &str,
    ) -> Result<Verdict> {
        let folder = within(MAX_ARGUMENT, folder)?.into();
        let (call, _) =
            Call::begin(&self.parts, bus, header, Request::Check(check.clone())).await?;
        let assignment = Assignment {
            account: call.caller.account(),
            system: self
                .parts
                .config
                .settings()
                .system
                .clone()
                .unwrap_or_default(),
            task: Task::Check { check, folder },
        };
        let reply = call.in_thread(move |call| {
            call.parts
                .helpers
                .take()?
                .request(&assignment, "the check gave no answer")
        });
        let Reply::Checked(checked) = reply.await? else {
            return Err(failed(unexpected()));
        };
        Ok((
            checked.decision.name().into(),
            string(&checked.reason),
            string(&checked.rule),
        ))
    }
}

#[interface(name = "org.warden.Warden1")]
impl Warden {
    /// The state of the service, with the keys that wardend status prints as JSON.
    #[zbus(out_args("status"))]
    async fn get_status(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
    ) -> Result<(Dictionary,)> {
        Ok((dictionary(&self.status(bus, Some(header)).await?),))
    }

    /// Your active runs, or every user's for root.
    #[zbus(out_args("runs"))]
    async fn list_runs(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
    ) -> Result<(Vec<Dictionary>,)> {
        let Reply::Runs(runs) = self.request(bus, &header, Request::Runs).await? else {
            return Err(failed(unexpected()));
        };
        Ok((runs.iter().map(dictionary).collect(),))
    }

    /// The waiting cards of your runs, and any others that you may approve.
    #[zbus(out_args("cards"))]
    async fn list_cards(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
    ) -> Result<(Vec<Dictionary>,)> {
        let Reply::Cards(cards) = self.request(bus, &header, Request::Cards).await? else {
            return Err(failed(unexpected()));
        };
        Ok((cards.iter().map(dictionary).collect(),))
    }

    /// Answers a card with deny, once, run, always, folder or always_folder. Says whether a call was still waiting for it.
    #[zbus(out_args("delivered"))]
    async fn answer_card(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
        card: &str,
        answer: &str,
    ) -> Result<(bool,)> {
        let request = Request::Answer {
            card: within(MAX_ID, card)?.into(),
            answer: parse_answer(answer)?,
            message: None,
        };
        delivery(self.request(bus, &header, request).await?)
    }

    /// Says no to a card, with a sentence for the agent. Says whether a call was still waiting for it.
    #[zbus(out_args("delivered"))]
    async fn deny_card(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
        card: &str,
        message: &str,
    ) -> Result<(bool,)> {
        let request = Request::Answer {
            card: within(MAX_ID, card)?.into(),
            answer: Answer::Deny,
            message: Some(within(MAX_ARGUMENT, message)?.into()),
        };
        delivery(self.request(bus, &header, request).await?)
    }

    /// Ends a run with all its processes.
    async fn stop_run(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
        run: &str,
    ) -> Result<()> {
        let run = within(MAX_ID, run)?.trim().to_lowercase();
        self.request(bus, &header, Request::Stop { run }).await?;
        Ok(())
    }

    /// Reads the policy again, for every live run too. A file with an error leaves the last good policy in force.
    #[zbus(out_args("runs", "errors"))]
    async fn reload(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
    ) -> Result<(u32, Vec<String>)> {
        let Reply::Reloaded { runs, failures } =
            self.request(bus, &header, Request::Reload).await?
        else {
            return Err(failed(unexpected()));
        };
        Ok((
            runs as u32,
            failures.iter().map(|failure| string(failure)).collect(),
        ))
    }

    /// Your policy's verdict on shell text in a folder: allow, ask or deny. Nothing runs.
    #[zbus(out_args("verdict", "reason", "rule"))]
    async fn check_shell(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
        text: &str,
        folder: &str,
    ) -> Result<(String, String, String)> {
        let check = Check::Shell {
            text: within(MAX_ARGUMENT, text)?.into(),
            folder: folder.into(),
        };
        self.check(bus, &header, check, folder).await
    }

    /// The same for a path, where access is read or write.
    #[zbus(out_args("verdict", "reason", "rule"))]
    async fn check_file(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
        path: &str,
        access: &str,
        folder: &str,
    ) -> Result<(String, String, String)> {
        let write = access.eq_ignore_ascii_case("write");
        if !write && !access.eq_ignore_ascii_case("read") {
            return Err(Error::InvalidArgs("the access is read or write".into()));
        }
        let check = Check::File {
            program: None,
            path: within(MAX_ARGUMENT, path)?.into(),
            write,
            folder: folder.into(),
        };
        self.check(bus, &header, check, folder).await
    }

    /// The same for a URL.
    #[zbus(out_args("verdict", "reason", "rule"))]
    async fn check_network(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
        url: &str,
        folder: &str,
    ) -> Result<(String, String, String)> {
        self.check(
            bus,
            &header,
            Check::Network {
                url: within(MAX_ARGUMENT, url)?.into(),
            },
            folder,
        )
        .await
    }

    /// The number and hash of the journal's last entry, and the key that verifies it.
    #[zbus(out_args("entry", "hash", "public_key"))]
    async fn get_journal_head(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
    ) -> Result<(u64, String, String)> {
        let status = self.status(bus, Some(header)).await?;
        Ok((
            status.journal_entries,
            status.journal_head,
            status.journal_key,
        ))
    }

    /// Has CardAdded and CardSettled sent to this connection. It then counts as an approver at hand.
    async fn subscribe(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
        #[zbus(signal_emitter)] emitter: SignalEmitter<'_>,
    ) -> Result<()> {
        let (call, _) =
            Call::begin(&self.parts, bus, &header, Request::Watch { run: None }).await?;
        let Some(sender) = header.sender().map(|sender| sender.to_owned()) else {
            return Ok(());
        };
        let emitter = emitter.into_owned().set_destination(sender.clone().into());
        let emit = move |change: Change<'_>| match change {
            Change::Added(card) => zbus::block_on(Self::card_added(
                &emitter,
                &card.id,
                &card.run,
                dictionary(card),
            )),
            Change::Settled { card, outcome } => {
                zbus::block_on(Self::card_settled(&emitter, &card.id, &card.run, outcome))
            }
        };
        self.subscriptions
            .add(sender.to_string(), call, emit)
            .await
            .map_err(failed)?;
        // It may have left before it was listed.
        if !DBusProxy::new(bus)
            .await?
            .name_has_owner(sender.clone().into())
            .await?
        {
            self.subscriptions.remove(&sender);
        }
        Ok(())
    }

    /// Ends what Subscribe began. Leaving the bus does too.
    async fn unsubscribe(&self, #[zbus(header)] header: Header<'_>) {
        if let Some(sender) = header.sender() {
            self.subscriptions.remove(sender);
        }
    }

    /// A card has come that you can see.
    #[zbus(signal)]
    pub async fn card_added(
        emitter: &SignalEmitter<'_>,
        card: &str,
        run: &str,
        details: Dictionary,
    ) -> zbus::Result<()>;

    /// A card has gone: deny, once, run, always or expired; unknown if you may no longer see it.
    #[zbus(signal)]
    pub async fn card_settled(
        emitter: &SignalEmitter<'_>,
        card: &str,
        run: &str,
        outcome: &str,
    ) -> zbus::Result<()>;

    /// The version of wardend.
    #[zbus(property(emits_changed_signal = "const"))]
    fn version(&self) -> &str {
        env!("CARGO_PKG_VERSION")
    }

    /// How many runs ListRuns would give you.
    #[zbus(property(emits_changed_signal = "false"))]
    async fn active_runs(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Option<Header<'_>>,
    ) -> Result<u32> {
        Ok(self.status(bus, header).await?.runs as u32)
    }

    /// How many cards ListCards would give you.
    #[zbus(property(emits_changed_signal = "false"))]
    async fn waiting_cards(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Option<Header<'_>>,
    ) -> Result<u32> {
        Ok(self.status(bus, header).await?.cards as u32)
    }

    /// What is wrong with the journal or its key, or empty.
    #[zbus(property(emits_changed_signal = "false"))]
    async fn journal_error(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Option<Header<'_>>,
    ) -> Result<String> {
        Ok(string(
            &self
                .status(bus, header)
                .await?
                .journal_error
                .unwrap_or_default(),
        ))
    }

    /// What has happened to the journal, its keys and the other stored files, until root acknowledges it.
    #[zbus(property(emits_changed_signal = "false"))]
    async fn alerts(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Option<Header<'_>>,
    ) -> Result<Vec<String>> {
        Ok(self
            .status(bus, header)
            .await?
            .alerts
            .iter()
            .map(|alert| string(alert))
            .collect())
    }

    /// Why the last reload kept the earlier policy, or empty.
    #[zbus(property(emits_changed_signal = "false"))]
    async fn policy_error(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Option<Header<'_>>,
    ) -> Result<String> {
        Ok(string(
            &self
                .status(bus, header)
                .await?
                .policy_error
                .unwrap_or_default(),
        ))
    }
}
