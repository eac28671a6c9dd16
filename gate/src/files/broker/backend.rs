//! Serves each file call: at once where it can, and on a worker where it must wait.

use super::stand_ins::StandIns;
use crate::secrets::Traces;
use std::time::Duration;
use warden_host::as_path;
use warden_host::marks::Marks;

use anyhow::Result;
use rustix::fs::OFlags;
use warden_policy::Policy;
use warden_protocol::Brokered;
use warden_sys::notify::Call;
use warden_undo::Saver;

use super::cards::Cards;
use super::changes::Changes;
use super::floor::Floor;
use super::hard_links::LinkedSecrets;
use super::history::History;
use super::judge::FileJudge;
use super::log::ChangeLog;
use super::moves::Mover;
use super::open::Opener;
use super::read::DirectReads;
use super::shared_memory::SharedMemory;
use super::stages::Stages;
use super::{alter, names, special, watcher};
use crate::approvals::Approvals;
use crate::files::backend::FileBackend;
use crate::files::caller::Caller;
use crate::files::calls::Request;
use crate::files::outcome::{Done, Halt, fail};
use crate::files::resolve::Resolver;
use crate::notes::Notes;
use crate::signals::waits::Waits;
use crate::support::forever;
use crate::workers::Workers;

/// How many things one call may ask about.
const MAX_QUESTIONS: usize = 32;

pub struct Broker {
    approvals: &'static Approvals,
    workers: &'static Workers,
    waits: &'static Waits,
    changes: &'static Changes,
    stages: &'static Stages,
    floor: Floor,
    history: History,
    cards: Cards,
    direct_reads: DirectReads,
    linked_secrets: LinkedSecrets,
    shared_memory: SharedMemory,
    stand_ins: StandIns,
    traces: Traces,
    marks: Marks,
}

impl Broker {
    pub fn start(
        floor: &Brokered,
        approvals: &'static Approvals,
        notes: &'static Notes,
        workers: &'static Workers,
        waits: &'static Waits,
    ) -> Result<&'static Self> {
        let changes = forever(Changes::new(ChangeLog::new(approvals.run, approvals.view)?));
        let stages = forever(Stages::new(approvals, changes));
        watcher::start(changes, stages)?;
        Ok(forever(Self {
            approvals,
            workers,
            waits,
            changes,
            stages,
            floor: Floor::new(floor),
            history: History::new(notes)?,
            cards: Cards::default(),
            direct_reads: DirectReads::new(approvals.view),
            linked_secrets: LinkedSecrets::default(),
            shared_memory: SharedMemory::new(notes)?,
            stand_ins: StandIns::default(),
            traces: Traces::default(),
            marks: Marks::new(as_path(&approvals.run.setup.state)),
        }))
    }

    fn judge<'a>(
        &'a self,
        policy: &'a Policy,
        caller: Caller<'a>,
        request: &'a Request,
    ) -> FileJudge<'a> {
        let Self {
            approvals,
            floor,
            history,
            shared_memory,
            marks,
            ..
        } = self;
        FileJudge {
            policy,
            caller,
            request,
            approvals,
            floor,
            history,
            shared_memory,
            marks,
        }
    }

    fn attempt(&self, judge: &FileJudge<'_>) -> Result<Done, Halt> {
        let Self {
            changes,
            stages,
            cards,
            direct_reads,
            linked_secrets,
            ..
        } = self;
        stages.ask_about_doubted(judge, cards)?;
        let resolver = &Resolver {
            approvals: self.approvals,
            view: self.approvals.view,
            caller: judge.caller,
        };
        match judge.request {
            Request::Open(open) => {
                return Opener {
                    judge,
                    resolver,
                    changes,
                    stages,
                    cards,
                    direct_reads,
                    linked_secrets,
                }
                .open(open);
            }
            Request::PtyPeer(master, flags) => {
                return special::pty_peer(judge.caller.call, *master, *flags);
            }
            Request::Harmless => return Ok(Done::Continue),
            Request::Make(name, node) => names::make(judge, resolver, changes, name, node)?,
            Request::Remove(name, flags) => names::remove(judge, resolver, changes, name, *flags)?,
            Request::Rename(from, to, flags) => Mover {
                judge,
                resolver,
                changes,
            }
            .rename(from, to, *flags)?,
            Request::Link(from, to) => Mover {
                judge,
                resolver,
                changes,
            }
            .link(from, to)?,
            Request::Alter(target, alteration) => alter::alter(
                judge,
                resolver,
                changes,
                &self.stand_ins,
                target,
                alteration,
            )?,
        }
        Ok(Done::Succeeded)
    }

    /// After each yes the call is judged afresh, since its files may have changed while the card waited.
    fn serve_on_worker(&self, call: &Call, request: &Request) -> Result<Done, Halt> {
        for _ in 0..MAX_QUESTIONS {
            self.approvals.rules.follow_edits(Duration::ZERO);
            self.stages.settle_closed();
            let policy = self.approvals.rules.policy();
            let judge = self.judge(
                &policy,
                Caller {
                    call,
                    may_wait: true,
                },
                request,
            );
            match self.attempt(&judge) {
                Ok(Done::Pending(file, flags)) => {
                    let opened = special::open_when_ready(call, &file, flags)?;
                    if file.kind().is_file() && flags.intersects(OFlags::RWMODE | OFlags::TRUNC) {
                        self.changes.take_turn().log.undo.opened(&file, flags);
                        self.changes.log().wake_watcher();
                    }
                    return Ok(opened);
                }
                Ok(Done::AwaitsWriter(fifo, flags)) => {
                    return special::await_writer(call, fifo, flags);
                }
                Err(Halt::Objects(objection)) if self.cards.is_overruled(&judge, &objection)? => {}
                result => return result,
            }
        }
        fail(libc::EACCES)
    }

    fn reply(&self, call: Call, result: Result<Done, Halt>) {
        match result {
            Ok(Done::Continue) => call.proceed(),
            Ok(Done::Succeeded) => call.finish(Ok(0)),
            Ok(Done::Opened(file, flags)) => {
                call.finish_with(file, flags.contains(OFlags::CLOEXEC))
            }
            Ok(Done::StandIn(copy, real, flags)) => {
                self.stand_ins
                    .hand_over(call, copy, *real, flags.contains(OFlags::CLOEXEC))
            }
            Err(Halt::Failed(error)) => {
                tracing::debug!(thread = call.tid, %error, "the file call fails");
                self.waits.finish(call, Err(error));
            }
            Ok(Done::Pending(..) | Done::AwaitsWriter(..)) | Err(Halt::Slow | Halt::Objects(_)) => {
                call.fail(libc::EACCES)
            }
        }
    }

    /// Journals the files that a placeholder has got into.
    fn trace_placeholders(&self) {
        let Approvals {
            secrets,
            rules,
            view,
            link,
            ..
        } = *self.approvals;
        if secrets.is_empty() {
            return;
        }
        let changed = self.changes.take_turn().log.undo.paths().cloned().collect();
        for event in self
            .traces
            .search(changed, secrets, &rules.policy(), view.facts())
        {
            link.record(event);
        }
    }

    fn journal_changes(&self) -> anyhow::Result<()> {
        let Approvals { run, link, .. } = *self.approvals;
        let store = warden_undo::Store::new(warden_host::as_path(&run.setup.state));
        if let Some(record) = store.record(&run.id)? {
            crate::files::account::record_changes(link, record.changed_files()?);
        }
        Ok(())
    }

    fn enforce_retention(&self) {
        let max_age = self.approvals.rules.policy().undo.age;
        self.changes
            .log()
            .retention
            .enforce(max_age, self.approvals.link);
    }
}

impl FileBackend for Broker {
    fn serve(&'static self, call: Call) {
        if [libc::SYS_fstat, libc::SYS_newfstatat, libc::SYS_statx].contains(&call.number) {
            return self.stand_ins.serve_status(call);
        }
        let request = match Request::read(&call) {
            Ok(request) => request,
            Err(error) => return call.finish(Err(error)),
        };
        let policy = self.approvals.rules.policy();
        let caller = Caller {
            call: &call,
            may_wait: false,
        };
        match self.attempt(&self.judge(&policy, caller, &request)) {
            Ok(Done::Pending(..)) | Err(Halt::Slow | Halt::Objects(_)) => {
                self.workers.run(move || {
                    let result = self.serve_on_worker(&call, &request);
                    self.reply(call, result);
                })
            }
            Ok(Done::AwaitsWriter(fifo, flags)) => self.workers.run(move || {
                let result = special::await_writer(&call, fifo, flags);
                self.reply(call, result);
            }),
            result => self.reply(call, result),
        }
    }

    fn saves_changes(&self) -> bool {
        true
    }

    fn floor_holds(&self, path: &[u8]) -> bool {
        self.floor.holds(path)
    }

    fn with_log(&self, work: &mut dyn FnMut(&mut Saver)) {
        self.stages.settle_closed();
        work(&mut self.changes.take_turn().log.undo);
        self.changes.log().wake_watcher();
    }

    fn adopt(&self, path: &[u8]) {
        self.changes.take_turn().log.adopt(path);
    }

    fn time_to_upkeep(&self) -> Option<Duration> {
        self.stages.time_to_next_look()
    }

    fn upkeep(&self) {
        self.stages.settle_closed();
    }

    fn flush(&self) {
        self.stages.settle_closed();
        self.trace_placeholders();
        // The launcher waits for this flush, and then announces what was dropped.
        self.enforce_retention();
    }

    fn end(&self) {
        self.stages.settle_last(&mut self.changes.take_turn().log);
        self.trace_placeholders();
        self.approvals
            .secrets
            .uncommitted
            .hand_on(&self.approvals.rules.policy());
        let mut turn = self.changes.take_turn();
        // `warden` stands in for a gate that fails here.
        if let Err(error) = turn.log.seal() {
            tracing::warn!(%error, "the undo record is not complete");
        }
        if let Err(error) = self.journal_changes() {
            tracing::warn!(%error, "the journal lacks the files that were changed");
        }
        self.enforce_retention();
    }
}
