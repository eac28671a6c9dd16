//! What a device asks for that has to wait for another process. Each errand has a thread, so that cards never wait for one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use warden_protocol::phone::{Outcome, Review};
use warden_protocol::{Assignment, Channel, Mode, Task, daemon, text};

use super::ended_runs::EndedRuns;
use super::refusals::Refusal;
use super::replies::Addressee;
use crate::devices::Paired;
use crate::helpers::{Helpers, account_of};
use crate::runs::{LiveRun, Runs};
use crate::util::{Lock, Notifier};

const MAX_ERRANDS: usize = 8;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(25);
/// In bytes. `warden review` keeps well below it.
const MAX_REVIEW: usize = 256 << 10;

pub struct Errands {
    /// Reports each errand that ends.
    pub changes: Notifier,
    mode: Mode,
    runs: Arc<Runs>,
    ended: Arc<EndedRuns>,
    helpers: Arc<Helpers>,
    under_way: AtomicUsize,
    refreshing: AtomicUsize,
    finished: Lock<Vec<(Addressee, Outcome)>>,
}

impl Errands {
    pub fn new(mode: Mode, runs: Arc<Runs>, ended: Arc<EndedRuns>, helpers: Arc<Helpers>) -> Self {
        Self {
            changes: Notifier::default(),
            mode,
            runs,
            ended,
            helpers,
            under_way: 0.into(),
            refreshing: 0.into(),
            finished: Lock::default(),
        }
    }

    /// Its outcome comes from [`Self::take_finished`].
    pub fn start(
        self: &Arc<Self>,
        to: Addressee,
        work: impl FnOnce(&Self) -> Result<Outcome> + Send + 'static,
    ) -> Result<()> {
        ensure!(
            self.under_way.load(Ordering::SeqCst) < MAX_ERRANDS,
            "too many requests are under way; try again in a moment"
        );
        self.spawn(
            |errands| &errands.under_way,
            |errands| {
                let outcome = work(errands).unwrap_or_else(|error| Refusal::from(error).outcome());
                errands.finished.lock().push((to, outcome));
            },
        )
    }

    fn spawn(
        self: &Arc<Self>,
        counter: fn(&Self) -> &AtomicUsize,
        work: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<()> {
        let errands = Arc::clone(self);
        counter(self).fetch_add(1, Ordering::SeqCst);
        let started = std::thread::Builder::new().spawn(move || {
            work(&errands);
            counter(&errands).fetch_sub(1, Ordering::SeqCst);
            errands.changes.notify();
        });
        if started.is_err() {
            counter(self).fetch_sub(1, Ordering::SeqCst);
        }
        Ok(started.map(drop)?)
    }

    pub fn take_finished(&self) -> Vec<(Addressee, Outcome)> {
        std::mem::take(&mut self.finished.lock())
    }

    /// Has the gates of the device's runs say how far those have got.
    pub fn refresh_runs(self: &Arc<Self>, device: &Paired) -> Result<()> {
        if self.is_refreshing() {
            return Ok(());
        }
        let mut runs = self.runs.of_users(|uid| device.answers_for(uid));
        runs.retain(|run| run.is_active() && run.activity.lock().claim_refresh());
        if runs.is_empty() {
            return Ok(());
        }
        self.spawn(
            |errands| &errands.refreshing,
            move |_| runs.iter().for_each(|run| LiveRun::refresh(run)),
        )
    }

    pub fn is_refreshing(&self) -> bool {
        self.refreshing.load(Ordering::SeqCst) > 0
    }

    /// A process of the run's user makes it, since the system daemon reads no user's files.
    pub fn review(&self, device: &Paired, id: &str) -> Result<Outcome> {
        let live = self
            .runs
            .get(id)
            .map(|run| (run.uid, run.record().run.launch.state_home));
        let ended = || {
            self.ended
                .all()
                .into_iter()
                .find(|ended| ended.run.id == id)
                .map(|ended| (ended.run.uid, ended.state_home))
        };
        let (uid, state_home) = live
            .or_else(ended)
            .filter(|(uid, _)| device.answers_for(*uid))
            .with_context(|| format!("there is no recent run {}", text::visible(id)))?;
        let mut channel = match self.mode {
            Mode::System => {
                let helper = self.helpers.take()?;
                let task = Task::Review {
                    run: id.into(),
                    state_home,
                };
                helper.assign(
                    &Assignment {
                        account: account_of(uid),
                        system: Vec::new(),
                        task,
                    },
                    &[],
                )?;
                helper.channel
            }
            Mode::User => {
                let (ours, theirs) = Channel::pair()?;
                daemon::review_command(
                    id,
                    state_home.as_deref(),
                    theirs.stream().try_clone()?.into(),
                )?
                .spawn()?;
                ours
            }
        };
        channel.set_limit(MAX_REVIEW);
        let review: Result<Box<Review>, String> = channel
            .receive_within(REVIEW_TIMEOUT)
            .context("the review was not made")?;
        Ok(Outcome::Review {
            review: review.map_err(|problem| anyhow!(problem))?,
        })
    }
}
