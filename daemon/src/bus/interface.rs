//! The methods, properties and signals of `org.warden.Warden1`. Their comments go out with the introspection data.

use std::sync::Arc;

use warden_protocol::{Answer, Check, Checked, Reply, ServiceStatus, text, unexpected};
use zbus::fdo::{DBusProxy, Error, Result};
use zbus::message::Header;
use zbus::object_server::SignalEmitter;
use zbus::{Connection, interface};

use super::access::{Visit, authorise};
use super::signals::Subscribers;
use super::values::{Dictionary, dictionary, string};
use crate::state::Daemon;

/// The longest argument, in bytes.
const MAX_ARGUMENT: usize = warden_policy::shell::MAX_TEXT;
/// Ids are much shorter.
const MAX_ID: usize = 64;

pub struct Warden {
    pub daemon: Arc<Daemon>,
    pub subscribers: Subscribers,
}

/// The decision, the reason and the rule.
type Verdict = (String, String, String);

fn within(limit: usize, argument: &str) -> Result<&str> {
    match argument.len() <= limit {
        true => Ok(argument),
        false => Err(Error::InvalidArgs(format!(
            "an argument is longer than {limit} bytes"
        ))),
    }
}

impl Warden {
    async fn visit(&self, bus: &Connection, header: &Header<'_>) -> Result<Visit> {
        Visit::begin(&self.daemon, bus, header).await
    }

    async fn status(&self, bus: &Connection, header: Option<Header<'_>>) -> Result<ServiceStatus> {
        let header = header.ok_or_else(|| Error::Failed("this depends on who asks".into()))?;
        self.visit(bus, &header)
            .await?
            .carry_out(|daemon, caller| Ok(daemon.status(caller)))
            .await
    }

    async fn check(
        &self,
        bus: &Connection,
        header: &Header<'_>,
        check: Check,
        folder: &str,
    ) -> Result<Verdict> {
        let (visit, folder) = (
            self.visit(bus, header).await?,
            within(MAX_ARGUMENT, folder)?.into(),
        );
        let Checked {
            decision,
            reason,
            rule,
            ..
        } = visit
            .carry_out(|daemon, caller| daemon.check(caller, check, folder))
            .await?;
        Ok((decision.name().into(), string(&reason), string(&rule)))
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
        let runs = self
            .visit(bus, &header)
            .await?
            .carry_out(|daemon, caller| Ok(daemon.runs(caller)))
            .await?;
        Ok((runs.iter().map(dictionary).collect(),))
    }

    /// The waiting cards of your runs, and any others that you may approve.
    #[zbus(out_args("cards"))]
    async fn list_cards(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
    ) -> Result<(Vec<Dictionary>,)> {
        let cards = self
            .visit(bus, &header)
            .await?
            .carry_out(|daemon, caller| Ok(daemon.cards(caller, None)))
            .await?;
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
        let (visit, card) = (
            self.visit(bus, &header).await?,
            within(MAX_ID, card)?.to_owned(),
        );
        let answer = Answer::ALL
            .into_iter()
            .find(|known| known.name().eq_ignore_ascii_case(answer));
        let known = || {
            format!(
                "the answer is one of: {}",
                Answer::ALL.map(Answer::name).join(", ")
            )
        };
        let answer = answer.ok_or_else(|| Error::InvalidArgs(known()))?;
        authorise(
            bus,
            &header,
            "answer",
            &[("card", &text::visible(&card)), ("answer", answer.name())],
        )
        .await?;
        let answered =
            visit.carry_out(
                move |daemon, caller| match daemon.answer(caller, &card, answer)? {
                    Reply::Answered { delivered, .. } => Ok((delivered,)),
                    _ => Err(unexpected().into()),
                },
            );
        answered.await
    }

    /// Ends a run with all its processes.
    async fn stop_run(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
        run: &str,
    ) -> Result<()> {
        let (visit, run) = (
            self.visit(bus, &header).await?,
            within(MAX_ID, run)?.trim().to_lowercase(),
        );
        authorise(bus, &header, "stop", &[("run", &text::visible(&run))]).await?;
        visit
            .carry_out(move |daemon, caller| daemon.stop(caller, &run))
            .await
    }

    /// Reads the policy again, for every live run too. A file with an error leaves the last good policy in force.
    #[zbus(out_args("runs", "errors"))]
    async fn reload(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] header: Header<'_>,
    ) -> Result<(u32, Vec<String>)> {
        let visit = self.visit(bus, &header).await?;
        authorise(bus, &header, "reload", &[]).await?;
        let reloaded = visit.carry_out(|daemon, caller| match daemon.reload(caller, true) {
            Reply::Reloaded { runs, failures } => Ok((
                runs as u32,
                failures.iter().map(|failure| string(failure)).collect(),
            )),
            _ => Err(unexpected().into()),
        });
        reloaded.await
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
        let visit = self.visit(bus, &header).await?;
        let Some(sender) = header.sender().map(|sender| sender.to_owned()) else {
            return Ok(());
        };
        let emitter = emitter.into_owned().set_destination(sender.clone().into());
        self.subscribers
            .add(sender.to_string(), visit, emitter)
            .await
            .map_err(|error| Error::Failed(error.to_string()))?;
        // It may have left before it was listed.
        if !DBusProxy::new(bus)
            .await?
            .name_has_owner(sender.clone().into())
            .await?
        {
            self.subscribers.remove(&sender);
        }
        Ok(())
    }

    /// Ends what Subscribe began. Leaving the bus does too.
    async fn unsubscribe(&self, #[zbus(header)] header: Header<'_>) {
        header
            .sender()
            .iter()
            .for_each(|sender| self.subscribers.remove(sender));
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
