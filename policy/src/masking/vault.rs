//! The secrets that one run has come across, each with its placeholder and its place.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use bstr::{BStr, BString, ByteSlice};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
pub use warden_protocol::Slot;

use super::field::ascii;
use super::format::Format;
use super::placeholder::placeholder;
use super::secrets::{Finding, Survey};

/// A shorter text is found by chance.
const MIN_TRACED: usize = 8;
/// From this length on, even plain words are no chance.
const MIN_PLAIN_TRACED: usize = 16;
const KEPT_NOTE: &str = "# warden kept this value, since an edit moved its placeholder:";

/// One addition to a vault. A gate's successor learns them again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Lesson {
    Secret(Slot),
    /// The digest of a value or of a whole file that the run wrote itself, and that is no secret from it.
    Written(String),
}

pub struct Vault {
    key: Vec<u8>,
    /// By placeholder.
    slots: BTreeMap<BString, BTreeSet<Slot>>,
    written: HashSet<String>,
    fresh: Vec<Lesson>,
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Whether finding this text elsewhere means something. `postgres` is a password, a user and a scheme.
fn is_distinctive(text: &[u8]) -> bool {
    let has = |class: fn(&u8) -> bool| text.iter().any(class);
    let is_mixed =
        has(u8::is_ascii_digit) || (has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase));
    text.len()
        >= if is_mixed {
            MIN_TRACED
        } else {
            MIN_PLAIN_TRACED
        }
}

fn overlaps(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

fn occurrences<'a>(content: &'a [u8], text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
    content.find_iter(text).map(|at| at..at + text.len())
}

/// A placeholder has the length of its value, so no offset moves.
fn with_values(written: &[u8], places: &[(Range<usize>, &Slot)]) -> Vec<u8> {
    let mut content = written.to_vec();
    for (range, slot) in places {
        content[range.clone()].copy_from_slice(&slot.value);
    }
    content
}

impl Vault {
    /// The same `key` gives the same placeholders.
    pub fn new(key: Vec<u8>) -> Self {
        Self {
            key,
            slots: BTreeMap::new(),
            written: HashSet::new(),
            fresh: Vec::new(),
        }
    }

    pub fn learn(&mut self, lesson: Lesson) {
        let is_new = match &lesson {
            Lesson::Secret(slot) => self
                .slots
                .entry(placeholder(&self.key, &slot.value))
                .or_default()
                .insert(slot.clone()),
            Lesson::Written(digest) => self.written.insert(digest.clone()),
        };
        if is_new {
            self.fresh.push(lesson);
        }
    }

    /// Learns the value that is to follow `old` in its place. Gives the placeholder.
    pub fn replace(&mut self, old: &Slot, value: &[u8]) -> BString {
        self.learn(Lesson::Secret(Slot {
            value: value.into(),
            ..old.clone()
        }));
        placeholder(&self.key, value)
    }

    /// What it has learnt since the last call.
    pub fn take_lessons(&mut self) -> Vec<Lesson> {
        std::mem::take(&mut self.fresh)
    }

    fn slots_of<'a>(&'a self, file: &'a [u8]) -> impl Iterator<Item = (&'a BString, &'a Slot)> {
        let all = self
            .slots
            .iter()
            .flat_map(|(placeholder, slots)| slots.iter().map(move |slot| (placeholder, slot)));
        all.filter(move |(_, slot)| slot.file == file)
    }

    /// Every secret that it has, in each of its places.
    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.slots.values().flatten()
    }

    /// Whether `file` has held a secret during this run.
    pub fn knows(&self, file: &[u8]) -> bool {
        self.slots_of(file).next().is_some()
    }

    /// Whether `content` has one of the real values of `file`.
    pub fn finds_value(&self, file: &[u8], content: &[u8]) -> bool {
        self.slots_of(file).any(|(_, slot)| {
            !slot.is_borrowed && is_distinctive(&slot.value) && content.contains_str(&slot.value)
        })
    }

    /// How many secrets it has.
    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// The placeholders in `text`, each with the places of its value in files.
    pub fn placeholders_in(&self, text: &[u8]) -> Vec<(BString, Vec<Slot>)> {
        let mut found = Vec::new();
        for (placeholder, slots) in &self.slots {
            if placeholder.len() >= MIN_TRACED && text.contains_str(placeholder) {
                let in_files: Vec<_> = slots
                    .iter()
                    .filter(|slot| !slot.file.is_empty())
                    .cloned()
                    .collect();
                if !in_files.is_empty() {
                    found.push((placeholder.clone(), in_files));
                }
            }
        }
        found
    }

    fn is_placeholder(&self, value: &[u8]) -> bool {
        self.slots.contains_key(BStr::new(value))
    }

    fn is_runs_own(&self, file: &[u8], value: &[u8]) -> bool {
        self.written.contains(&digest(value))
            && !self.slots_of(file).any(|(_, slot)| slot.value == value)
    }

    /// Where the values that are known as secrets stand in `content`, beside those in `taken`.
    fn known_values(
        &self,
        content: &[u8],
        survey: &Survey,
        mut taken: Vec<Range<usize>>,
    ) -> Vec<Finding> {
        let mut values: Vec<&BString> = self
            .slots
            .values()
            .filter_map(|slots| Some(&slots.first()?.value))
            .collect();
        values.retain(|value| is_distinctive(value) && !self.is_placeholder(value));
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        taken.extend(survey.local_logins.iter().cloned());
        let mut found = Vec::new();
        for range in values
            .into_iter()
            .flat_map(|value| occurrences(content, value))
        {
            if !taken.iter().any(|other| overlaps(other, &range)) {
                taken.push(range.clone());
                found.push(Finding {
                    key: survey.key_at(range.start).into(),
                    range,
                });
            }
        }
        found
    }

    /// `content` as a run may see it, or `None` if it cannot be masked with certainty. What the owner has `committed`
    /// at that path is no secret.
    pub fn mask(
        &mut self,
        file: &[u8],
        format: Format,
        content: &[u8],
        committed: &[u8],
    ) -> Option<Vec<u8>> {
        if content == committed || self.written.contains(&digest(content)) {
            return Some(content.to_vec());
        }
        let survey = Survey::of(format, content);
        if !survey.is_certain {
            return None;
        }
        let published = Survey::of(format, committed);
        let is_committed = |value: &[u8]| {
            published
                .findings
                .iter()
                .any(|finding| committed[finding.range.clone()] == *value)
        };
        let mut secrets = survey.findings.clone();
        secrets.retain(|finding| {
            let value = &content[finding.range.clone()];
            !self.is_placeholder(value) && !self.is_runs_own(file, value) && !is_committed(value)
        });
        let mut shown = content.to_vec();
        let mut hide = |vault: &mut Self, Finding { key, range }: Finding, is_borrowed| {
            let value = BString::from(&content[range.clone()]);
            shown[range].copy_from_slice(&placeholder(&vault.key, &value));
            vault.learn(Lesson::Secret(Slot {
                file: file.into(),
                key,
                value,
                is_borrowed,
            }));
        };
        for finding in secrets.clone() {
            hide(self, finding, false);
        }
        // The harness needs the rest of its sign-in as it is.
        if format == Format::SignIn {
            return Some(shown);
        }
        let taken = secrets
            .iter()
            .map(|finding| finding.range.clone())
            .collect();
        for finding in self.known_values(content, &survey, taken) {
            let value = &content[finding.range.clone()];
            let is_borrowed = !secrets
                .iter()
                .any(|own| content[own.range.clone()] == *value);
            hide(self, finding, is_borrowed);
        }
        Some(shown)
    }

    /// Whether every secret of `file` in `content` is also found when that is read as `format`.
    pub fn stays_hidden(&self, file: &[u8], content: &[u8], format: Format) -> bool {
        let survey = Survey::of(format, content);
        let mut values = self
            .slots_of(file)
            .filter(|(_, slot)| !slot.is_borrowed)
            .map(|(_, slot)| &slot.value);
        values.all(|value| {
            !content.contains_str(value)
                || occurrences(content, value).any(|range| survey.hides(&range))
        })
    }

    /// Where `written` has a placeholder of `file` under its own key.
    fn places<'a>(
        &'a self,
        file: &'a [u8],
        format: Format,
        written: &[u8],
    ) -> Vec<(Range<usize>, &'a Slot)> {
        let survey = Survey::of(format, written);
        let mut slots: Vec<_> = self.slots_of(file).collect();
        slots.sort_by_key(|(placeholder, _)| std::cmp::Reverse(placeholder.len()));
        let mut places: Vec<(Range<usize>, &Slot)> = Vec::new();
        for (placeholder, slot) in slots {
            for range in occurrences(written, placeholder) {
                let is_meant = placeholder.len() >= MIN_TRACED
                    || survey.findings.iter().any(|finding| finding.range == range);
                if is_meant
                    && survey.key_at(range.start) == slot.key
                    && !places.iter().any(|(other, _)| overlaps(other, &range))
                {
                    places.push((range, slot));
                }
            }
        }
        places
    }

    /// What is to be stored when a run writes this to `file`. It fails, with their keys, where values would be lost.
    ///
    /// A value comes back only where a later run would not see it either.
    pub fn restore(
        &mut self,
        file: &[u8],
        format: Format,
        written: &[u8],
    ) -> Result<Vec<u8>, Vec<String>> {
        let mut places = self.places(file, format, written);
        let mut content = loop {
            let content = with_values(written, &places);
            let survey = Survey::of(format, &content);
            let hidden: Vec<&BString> = places
                .iter()
                .filter(|(range, _)| survey.hides(range))
                .map(|(_, slot)| &slot.value)
                .collect();
            let before = places.len();
            places.retain(|(range, slot)| {
                let is_traced = is_distinctive(&slot.value)
                    && (slot.is_borrowed || hidden.contains(&&slot.value));
                survey.hides(range)
                    || (is_traced
                        && !survey
                            .local_logins
                            .iter()
                            .any(|login| overlaps(login, range)))
            });
            if places.len() == before {
                break content;
            }
        };
        let lost = self.displaced(file, format, written, &content);
        if !lost.is_empty() {
            content = with_kept_values(format, content, &lost)
                .ok_or_else(|| Vec::from_iter(lost.iter().map(|slot| slot.key.clone())))?;
        }
        Ok(content)
    }

    /// The secrets of `file` that `content` has only as placeholders.
    fn displaced(&self, file: &[u8], format: Format, written: &[u8], content: &[u8]) -> Vec<Slot> {
        let text = ascii(written);
        let is_word = |placeholder: &BString| {
            text.split(|next: char| next.is_whitespace() || "=\"'".contains(next))
                .any(|word| placeholder == word)
        };
        let survey = Survey::of(format, content);
        let mut lost: Vec<Slot> = Vec::new();
        for (placeholder, slot) in self.slots_of(file) {
            let is_there = if placeholder.len() >= MIN_TRACED {
                written.contains_str(placeholder)
            } else {
                is_word(placeholder)
            };
            let is_kept = occurrences(content, &slot.value).any(|range| survey.hides(&range));
            if is_there
                && !is_kept
                && !slot.is_borrowed
                && !self.is_placeholder(&slot.value)
                && !lost.iter().any(|known| known.value == slot.value)
            {
                lost.push(slot.clone());
            }
        }
        lost
    }

    /// Notes that the run itself wrote this for `file`, so that it reads its own values back.
    pub fn note_written(&mut self, file: &[u8], format: Format, written: &[u8]) {
        if !self
            .slots_of(file)
            .any(|(_, slot)| written.contains_str(&slot.value))
        {
            self.learn(Lesson::Written(digest(written)));
        }
        for finding in Survey::of(format, written).findings {
            let value = &written[finding.range];
            if !self.is_placeholder(value) {
                self.learn(Lesson::Written(digest(value)));
            }
        }
    }
}

/// `content` with a comment for each lost value, if the format has comments and they are masked in turn.
fn with_kept_values(format: Format, mut content: Vec<u8>, lost: &[Slot]) -> Option<Vec<u8>> {
    if !matches!(format, Format::Dotenv | Format::Shell) {
        return None;
    }
    let line_end = if content.contains_str("\r\n") {
        "\r\n"
    } else {
        "\n"
    };
    if !content.ends_with(b"\n") {
        content.extend(line_end.bytes());
    }
    let mut ranges = Vec::new();
    for slot in lost {
        let quote = if slot.value.contains(&b'\'') {
            '"'
        } else {
            '\''
        };
        let key = if Survey::of(format, &[slot.key.as_bytes(), b"=", &slot.value].concat())
            .findings
            .is_empty()
        {
            "SECRET"
        } else {
            &slot.key
        };
        content.extend(format!("{KEPT_NOTE}{line_end}# {key}={quote}").bytes());
        ranges.push(content.len()..content.len() + slot.value.len());
        content.extend(slot.value.iter());
        content.extend(format!("{quote}{line_end}").bytes());
    }
    let survey = Survey::of(format, &content);
    ranges
        .iter()
        .all(|range| survey.hides(range))
        .then_some(content)
}
