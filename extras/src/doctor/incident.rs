//! The record of one fault: what was found, what was tried, and how it ended.

use serde::Serialize;
use warden_client::output::say;
use warden_doctor::{RuledOut, Symptom};
use warden_protocol::elevation::Effect;
use warden_protocol::text;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Proposed,
    Resolved,
    /// The symptom went away while its card waited.
    Cleared,
    /// Every action that could help has been tried.
    Unresolved,
    /// No action can help.
    NeedsTechnician,
    Declined,
}

#[derive(Serialize)]
pub struct Attempt {
    pub action: String,
    pub argv: Vec<String>,
    pub chosen_by: String,
    pub reason: String,
    /// Absent if the card was never raised, or has closed by itself.
    pub result: Option<Effect>,
    pub output: String,
}

#[derive(Serialize)]
pub struct Incident {
    pub symptom: Symptom,
    pub state: State,
    pub findings: Vec<String>,
    /// The finding that belongs on a card.
    #[serde(skip)]
    pub headline: Option<String>,
    pub ruled_out: Vec<RuledOut>,
    pub attempts: Vec<Attempt>,
    /// What a model said and was refused, or why it said that no action helps.
    pub notes: Vec<String>,
}

impl State {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Resolved | Self::Cleared)
    }

    pub fn needs_person(self) -> bool {
        matches!(self, Self::Unresolved | Self::NeedsTechnician)
    }

    fn in_words(self) -> &'static str {
        match self {
            Self::Proposed => "proposed",
            Self::Resolved => "resolved",
            Self::Cleared => "cleared",
            Self::Unresolved => "unresolved, and needs a person",
            Self::NeedsTechnician => "needs a person",
            Self::Declined => "declined",
        }
    }
}

impl Incident {
    pub fn new(symptom: &Symptom) -> Self {
        Self {
            symptom: symptom.clone(),
            state: State::NeedsTechnician,
            findings: Vec::new(),
            headline: None,
            ruled_out: Vec::new(),
            attempts: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Says a line about it. The line may hold text from anywhere.
    pub fn tell(&self, line: &str) {
        say(format_args!(
            "{}: {}",
            self.symptom.code,
            text::visible(line)
        ));
    }

    pub fn note(&mut self, note: &str) {
        self.tell(note);
        self.notes.push(text::visible(note));
    }

    pub fn add_findings(&mut self, findings: Vec<String>) {
        for finding in findings {
            if !self.findings.contains(&finding) {
                self.tell(&format!("  {finding}"));
                self.findings.push(finding);
            }
        }
    }

    pub fn tell_ending(&self) {
        if self.state.needs_person() {
            for RuledOut { action, reason } in &self.ruled_out {
                self.tell(&format!("  not {action}: {reason}"));
            }
        }
        self.tell(&format!(
            "{}: {}",
            self.symptom.detail,
            self.state.in_words()
        ));
    }
}
