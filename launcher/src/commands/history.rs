//! What a run did, summed up from its entries in the journal.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_client::journal;
use warden_protocol::{AllowRule, Answer, CheckpointId, EventName, Status, Usage, text};

/// So many of the latest calls are listed. All are counted.
const MAX_LISTED: usize = 100_000;
/// How many bytes of a call's subject are kept.
const MAX_SUBJECT: usize = 300;
/// How many different subjects a group of refusals names.
const MAX_EXAMPLES: usize = 20;

/// The part of an entry that is needed. A night has too many of them to read each whole.
#[derive(Deserialize)]
struct Entry<'a> {
    time: Timestamp,
    event: EventName,
    status: Status,
    #[serde(borrow, default)]
    what: Cow<'a, str>,
    #[serde(borrow, default)]
    reason: Cow<'a, str>,
    #[serde(borrow, default)]
    rule: Cow<'a, str>,
    #[serde(borrow, default)]
    remedy: Cow<'a, str>,
    tool: Option<String>,
    card: Option<String>,
    answer: Option<Answer>,
    allow: Option<AllowRule>,
    #[serde(default)]
    muted: bool,
    irreversible: Option<String>,
    checkpoint: Option<CheckpointId>,
    exit_status: Option<u8>,
    usage: Option<Usage>,
}

impl Entry<'_> {
    fn subject(&self) -> String {
        text::shortened(text::visible(&*self.what), MAX_SUBJECT)
    }

    fn incident(&self) -> Incident {
        Incident {
            time: self.time,
            what: format!("{}: {}", self.subject(), text::visible(&*self.reason)),
        }
    }
}

#[derive(Serialize)]
pub struct Call {
    pub time: Timestamp,
    /// Absent for a program that the run started.
    pub tool: Option<String>,
    pub what: String,
    pub status: Status,
}

/// One prompt of the owner's, and what followed it. What came before the first has no text.
#[derive(Default, Serialize)]
pub struct Prompt {
    pub time: Timestamp,
    pub text: Option<String>,
    pub checkpoint: Option<CheckpointId>,
    /// How often each tool was called.
    pub tools: BTreeMap<String, usize>,
    pub programs: usize,
    /// Its tool calls or, in a run with no hook, its programs.
    pub calls: Vec<Call>,
}

/// Something that went ahead, and that undo cannot take back.
#[derive(Serialize)]
pub struct Irreversible {
    /// When it was last done.
    pub time: Timestamp,
    pub what: String,
    pub reason: String,
    pub count: usize,
}

/// The refusals that one rule would allow, or that have one cause and no such rule.
#[derive(Serialize)]
pub struct Refusals {
    /// The subject of the latest.
    pub what: String,
    pub others: Vec<String>,
    pub count: usize,
    pub reason: String,
    pub rule: String,
    pub remedy: String,
    pub card: Option<String>,
    pub allow: Option<AllowRule>,
}

/// Something that happened once, such as reaching a ceiling.
#[derive(Serialize)]
pub struct Incident {
    pub time: Timestamp,
    pub what: String,
}

/// Its lists are oldest first.
#[derive(Default, Serialize)]
pub struct History {
    pub prompts: Vec<Prompt>,
    pub irreversible: Vec<Irreversible>,
    /// The most frequent first.
    pub refusals: Vec<Refusals>,
    pub incidents: Vec<Incident>,
    /// The commits and tags that were signed with the owner's key.
    pub signatures: Vec<Incident>,
    /// The containers that it made, and the volumes that it has left.
    pub containers: Vec<Incident>,
    /// The files that a placeholder got into, and the owner's changes that a hook did not put back.
    pub attention: Vec<Incident>,
    pub usage: Usage,
    #[serde(skip)]
    pub exit_status: Option<u8>,
    /// By their cards.
    #[serde(skip)]
    answers: HashMap<String, Answer>,
    /// False if the journal has dropped its start.
    #[serde(rename = "complete")]
    pub is_complete: bool,
}

pub fn times(count: usize) -> String {
    if count > 1 {
        format!(" ({count} times)")
    } else {
        String::new()
    }
}

impl fmt::Display for Irreversible {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}: {}", self.what, times(self.count), self.reason)
    }
}

impl Prompt {
    pub fn tool_calls(&self) -> usize {
        self.tools.values().sum()
    }
}

pub fn is_of_a_call(event: EventName) -> bool {
    use EventName::{Check, Exec, File, Network, Socket, Trace};
    matches!(event, Exec | File | Socket | Network | Trace | Check)
}

#[derive(PartialEq, Eq, Hash)]
enum RefusalGroup {
    Card(String),
    Allowable(AllowRule),
    Rule(String, String),
}

/// Takes entries newest first.
#[derive(Default)]
struct Reader {
    history: History,
    /// It gets its text when its own entry is reached.
    prompt: Prompt,
    listed: usize,
    has_tools: bool,
    irreversible: HashMap<String, usize>,
    refusals: HashMap<RefusalGroup, usize>,
}

impl Reader {
    fn add_call(&mut self, entry: &Entry<'_>) {
        let tool = entry.tool.as_ref().map(text::visible);
        match &tool {
            Some(tool) => *self.prompt.tools.entry(tool.clone()).or_default() += 1,
            None => self.prompt.programs += 1,
        }
        if tool.is_some() && !self.has_tools {
            self.has_tools = true;
            self.listed = 0;
            for prompt in self.history.prompts.iter_mut().chain([&mut self.prompt]) {
                prompt.calls.clear();
            }
        }
        if self.listed < MAX_LISTED && tool.is_some() == self.has_tools {
            self.listed += 1;
            self.prompt.calls.push(Call {
                time: entry.time,
                tool,
                what: entry.subject(),
                status: entry.status,
            });
        }
    }

    fn add_irreversible(&mut self, entry: &Entry<'_>, reason: &str) {
        let all = &mut self.history.irreversible;
        let place = *self
            .irreversible
            .entry(entry.what.to_string())
            .or_insert(all.len());
        match all.get_mut(place) {
            Some(known) => known.count += 1,
            None => all.push(Irreversible {
                time: entry.time,
                what: entry.subject(),
                reason: text::visible(reason),
                count: 1,
            }),
        }
    }

    fn add_refusal(&mut self, entry: Entry<'_>) {
        let group = match (&entry.card, &entry.allow) {
            (Some(card), _) => RefusalGroup::Card(card.clone()),
            (_, Some(rule)) => RefusalGroup::Allowable(rule.clone()),
            _ => RefusalGroup::Rule(entry.rule.to_string(), entry.reason.to_string()),
        };
        let all = &mut self.history.refusals;
        let place = *self.refusals.entry(group).or_insert(all.len());
        let what = entry.subject();
        let Some(known) = all.get_mut(place) else {
            let [reason, rule, remedy] =
                [entry.reason, entry.rule, entry.remedy].map(|words| text::visible(&*words));
            // A check's reason begins with its subject.
            let reason = reason
                .strip_prefix(&format!("{what}: "))
                .unwrap_or(&reason)
                .into();
            all.push(Refusals {
                what,
                others: Vec::new(),
                count: 1,
                reason,
                rule,
                remedy,
                card: entry.card,
                allow: entry.allow,
            });
            return;
        };
        known.count += 1;
        if known.others.len() < MAX_EXAMPLES && known.what != what && !known.others.contains(&what)
        {
            known.others.push(what);
        }
    }

    fn add_incident(&mut self, time: Timestamp, what: &str) {
        self.history.incidents.push(Incident {
            time,
            what: text::visible(what),
        });
    }

    fn close_prompt(&mut self, text: Option<String>, checkpoint: Option<CheckpointId>) {
        let mut prompt = Prompt {
            text,
            checkpoint,
            ..std::mem::take(&mut self.prompt)
        };
        prompt.calls.reverse();
        if prompt.text.is_some() || !prompt.tools.is_empty() || self.history.prompts.is_empty() {
            self.history.prompts.push(prompt);
        }
    }

    fn add(&mut self, entry: Entry<'_>) {
        self.prompt.time = entry.time;
        match entry.event {
            EventName::RunStart => self.history.is_complete = true,
            EventName::RunEnd => {
                self.history.exit_status = entry.exit_status;
                self.history.usage = entry.usage.unwrap_or_default();
            }
            EventName::Prompt => self.close_prompt(Some(entry.subject()), entry.checkpoint),
            EventName::Answer => self
                .history
                .answers
                .extend(entry.card.clone().zip(entry.answer)),
            EventName::Exec => self.add_call(&entry),
            EventName::Check if entry.tool.is_some() => self.add_call(&entry),
            EventName::Ceiling => self.add_incident(
                entry.time,
                &format!("{}, since {}", entry.what, entry.reason),
            ),
            EventName::Rewind => {
                self.add_incident(entry.time, &format!("the files went {}", entry.what))
            }
            EventName::Container if entry.status == Status::Failed => {
                self.history.incidents.push(entry.incident())
            }
            EventName::Container => self.history.containers.push(entry.incident()),
            EventName::Signature => self.history.signatures.push(entry.incident()),
            EventName::Placeholder | EventName::NotRestored => {
                self.history.attention.push(entry.incident())
            }
            EventName::JournalLimited => self.add_incident(
                entry.time,
                "the journal left entries out, so this review lacks them",
            ),
            EventName::Action if entry.status != Status::Denied => {
                self.add_irreversible(&entry, "it was done as root")
            }
            _ => {}
        }
        match (entry.status, &entry.irreversible) {
            (Status::Denied, _) if is_of_a_call(entry.event) && !entry.muted => {
                self.add_refusal(entry)
            }
            (Status::Allowed | Status::Approved, Some(reason)) => {
                self.add_irreversible(&entry, reason)
            }
            _ => {}
        }
    }
}

impl History {
    /// What became of a refusal whose card has gone.
    pub fn fate_of(&self, card: &str) -> &'static str {
        match self.answers.get(card) {
            Some(Answer::Deny) => "The owner has since said no, and the next try asks again.",
            Some(Answer::Once) => {
                "The owner has since said yes to one try, with the same commits and content."
            }
            Some(Answer::Run | Answer::Folder) => "The owner has since said yes for that run.",
            Some(Answer::Always | Answer::AlwaysFolder) => {
                "The owner has since allowed it in this project."
            }
            None => "Its question is no longer waiting.",
        }
    }

    pub fn of(run: &str) -> Result<Self> {
        let mut reader = Reader::default();
        journal::history(run, |line| {
            if let Ok(entry) = serde_json::from_str(line) {
                reader.add(entry);
            }
        })?;
        reader.close_prompt(None, Some(0));
        let mut history = reader.history;
        history.prompts.reverse();
        history.irreversible.reverse();
        history.incidents.reverse();
        history.signatures.reverse();
        history.containers.reverse();
        history.attention.reverse();
        history.refusals.reverse();
        history
            .refusals
            .sort_by_key(|group| std::cmp::Reverse(group.count));
        Ok(history)
    }
}
