//! All that a review says of a run, from the journal, the undo store and the daemon.

use anyhow::Result;
use serde::Serialize;
use warden_client::gate::{active_runs, waiting_cards};
use warden_layer::Mark;
use warden_policy::resources::{amount, describe};
use warden_protocol::text::counted;
use warden_protocol::{Card, Changes, Checkpoint, Effect, Resource, Run};
use warden_undo::Record;

use crate::commands::changes::Chosen;
use crate::commands::diff::changes_in;
use crate::commands::history::{History, Prompt, Refusals};
use crate::commands::recorded::named_run;
use crate::commands::runs::Listed;

/// The most bytes of patches in one review.
const PATCH_BUDGET: usize = 8 << 20;

#[derive(Serialize)]
pub struct Account {
    #[serde(rename = "run")]
    pub id: String,
    pub command: String,
    pub folder: String,
    pub started: jiff::Timestamp,
    pub state: String,
    #[serde(flatten)]
    pub history: History,
    #[serde(flatten)]
    pub changes: Changes,
    pub checkpoints: Vec<Checkpoint>,
    pub questions: Vec<Card>,
    /// What this review lacks, and what is left to do.
    pub warnings: Vec<String>,
}

/// How much a prompt led to, in a few words.
pub fn effort(prompt: &Prompt) -> String {
    match prompt.tool_calls() {
        0 => counted(prompt.programs, "program"),
        calls => counted(calls, "call"),
    }
}

pub fn title_of(prompt: &Prompt) -> &str {
    prompt.text.as_deref().unwrap_or("(from the start)")
}

impl Account {
    pub fn gather(chosen: &Chosen, has_patches: bool) -> Result<Self> {
        let id = chosen.id.clone();
        let live = active_runs()?.into_iter().find(|run| run.id == id);
        let mut history = History::of(&id)?;
        let listed = match live {
            Some(run) => Listed::live(run),
            None => Listed::ended(Run {
                exit_status: history.exit_status,
                ..named_run(&id)?.run
            }),
        };
        if let Some(state) = &listed.state {
            history.usage = state.usage;
        }
        let mut questions = waiting_cards()?;
        questions.retain(|card| {
            card.run == id
                || history
                    .refusals
                    .iter()
                    .any(|group| group.card.as_ref() == Some(&card.id))
        });
        let mut refusals = std::mem::take(&mut history.refusals);
        for group in &mut refusals {
            if let Some(gone) = group
                .card
                .take_if(|id| !questions.iter().any(|card| card.id == *id))
            {
                group.remedy = history.fate_of(&gone).into();
            }
        }
        history.refusals = refusals;
        let checkpoints = match (&chosen.layer, &chosen.record) {
            (Some(layer), _) => layer.checkpoints(),
            (_, None) if chosen.loss.is_none() => {
                vec![warden_undo::start_checkpoint(listed.run.started)]
            }
            (_, record) => record.as_ref().map(Record::checkpoints).unwrap_or_default(),
        };
        for prompt in &mut history.prompts {
            prompt
                .checkpoint
                .take_if(|id| !checkpoints.iter().any(|kept| kept.id == *id));
        }
        let mut warnings = Vec::from_iter(chosen.loss.clone());
        warnings.extend(
            chosen
                .store
                .unfinished(&id)
                .map(|unfinished| unfinished.advice(&id)),
        );
        if let Some(layer) = &chosen.layer {
            warnings.extend(layer.damage());
            if layer.marked(Mark::Settled).is_none() {
                warnings.push(format!(
                    "this run is isolated, so its changes are in its layer: `warden apply {id}` takes them, and `warden discard {id}` drops them"
                ));
            }
        }
        if !history.is_complete {
            warnings.push(
                "the journal has dropped the start of this run, so its first steps are missing"
                    .into(),
            );
        }
        let mut changes = changes_in(
            chosen,
            chosen.record.as_ref(),
            has_patches.then_some(PATCH_BUDGET),
        )?;
        // The workspace's own come first.
        changes
            .changes
            .sort_by_key(|change| change.path.starts_with('/'));
        Ok(Self {
            changes,
            state: listed.standing(),
            command: listed.run.launch.command,
            folder: listed.run.launch.folder,
            started: listed.run.started,
            id,
            history,
            checkpoints,
            questions,
            warnings,
        })
    }

    /// Those that are not among the questions.
    pub fn plain_refusals(&self) -> impl Iterator<Item = &Refusals> {
        self.history
            .refusals
            .iter()
            .filter(|group| group.card.is_none())
    }

    pub fn work(&self) -> String {
        let prompts = &self.history.prompts;
        let counts = [
            (
                prompts
                    .iter()
                    .filter(|prompt| prompt.text.is_some())
                    .count(),
                "prompt",
            ),
            (prompts.iter().map(Prompt::tool_calls).sum(), "tool call"),
            (
                prompts.iter().map(|prompt| prompt.programs).sum(),
                "program",
            ),
        ];
        let parts = counts.into_iter().filter(|(count, _)| *count > 0);
        parts
            .map(|(count, thing)| counted(count, thing))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn change_counts(&self) -> String {
        let mut parts = Vec::new();
        for (effect, done) in [
            (Effect::Modified, "changed"),
            (Effect::Created, "created"),
            (Effect::Deleted, "deleted"),
        ] {
            let files = self
                .changes
                .changes
                .iter()
                .filter(|change| change.change == effect && !change.is_folder);
            let count = files.count();
            if count > 0 {
                parts.push(format!("{} {done}", counted(count, "file")));
            }
        }
        if !self.changes.git.is_empty() {
            parts.push("git's state changed".into());
        }
        if parts.is_empty() {
            "no saved file changed".into()
        } else {
            parts.join(", ")
        }
    }

    pub fn usage(&self) -> String {
        let usage = &self.history.usage;
        let time = |seconds| amount(Resource::Time, seconds);
        let mut parts = vec![
            time(usage.seconds),
            format!("CPU {}", time(usage.cpu_seconds)),
        ];
        // A run can be over before it is first measured.
        if usage.peak_processes > 0 {
            parts.push(format!(
                "memory {}",
                amount(Resource::Memory, usage.peak_memory)
            ));
            parts.push(describe(Resource::Processes, usage.peak_processes));
        }
        parts.push(format!("disk {}", amount(Resource::Disk, usage.disk)));
        parts.push(describe(Resource::Requests, usage.requests));
        parts.join(", ")
    }
}
