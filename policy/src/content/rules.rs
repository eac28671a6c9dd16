//! The `[[content]]` tables: which keys of a harness's settings can make it run code.

use std::collections::BTreeSet;

use serde_json::Value;
use toml::Spanned;
use warden_protocol::{Layer, text};

use crate::format::{Content, Error};
use crate::glob;
use crate::lists::{Lists, Reading};

pub(crate) struct ContentRule {
    pub(super) files: Lists,
    ask: Vec<String>,
    free: Option<Vec<String>>,
}

/// Each value that is no table, under its keys joined by dots. An empty one says nothing.
fn leaves(key: String, value: Value, found: &mut BTreeSet<(String, String)>) {
    match value {
        Value::Object(table) => {
            for (name, value) in table {
                leaves(
                    if key.is_empty() {
                        name
                    } else {
                        format!("{key}.{name}")
                    },
                    value,
                    found,
                );
            }
        }
        Value::Array(list) if list.is_empty() => {}
        value => _ = found.insert((key, value.to_string())),
    }
}

/// Only a whole line of plain ASCII counts, since harnesses differ in where any other comment ends.
fn without_comment_lines(text: &str) -> String {
    let is_comment = |line: &str| {
        line.trim_ascii().starts_with("//")
            && line
                .trim_ascii()
                .bytes()
                .all(|byte| (b' '..=b'~').contains(&byte))
    };
    text.lines()
        .filter(|line| !is_comment(line))
        .collect::<Vec<_>>()
        .join("\n")
}

fn settings(path: &[u8], content: &[u8]) -> Option<BTreeSet<(String, String)>> {
    let (text, mut found) = (
        str::from_utf8(content).ok()?.trim_start_matches('\u{feff}'),
        BTreeSet::new(),
    );
    let value: Value = match () {
        _ if text.trim().is_empty() => return Some(found),
        _ if path.ends_with(b".toml") => toml::from_str(text).ok()?,
        _ => serde_json::from_str(&without_comment_lines(text)).ok()?,
    };
    value
        .is_object()
        .then(|| leaves(String::new(), value, &mut found))?;
    Some(found)
}

/// How much of the changed settings a card shows, in bytes.
pub(crate) const MAX_SHOWN_SETTINGS: usize = 2048;

impl ContentRule {
    /// Also protects its files, through `protected`.
    pub fn new(
        rule: &Spanned<Content>,
        reading: &Reading<'_>,
        protected: &mut Lists,
    ) -> Result<Self, Error> {
        if reading.origin.layer != Layer::Builtin {
            return Err(Error::at(
                reading.source,
                rule.span().start,
                "only a built-in fragment can have [[content]]",
            ));
        }
        let (
            Content {
                files: written,
                ask,
                free,
            },
            mut files,
        ) = (rule.get_ref(), Lists::default());
        files.add(written, reading, false)?;
        protected.add(written, reading, false)?;
        let workspace = glob::escape(
            reading
                .context
                .workspace
                .as_ref()
                .map_or(b"$WORKDIR", |top| top),
        );
        let placed = |keys: &[String]| {
            keys.iter()
                .map(|key| key.replace("$WORKDIR", &String::from_utf8_lossy(&workspace)))
                .collect()
        };
        Ok(Self {
            files,
            ask: placed(ask),
            free: free.as_deref().map(placed),
        })
    }

    fn matters(&self, key: &str) -> bool {
        let is_in = |patterns: &[String]| {
            patterns
                .iter()
                .any(|pattern| glob::matches_word(pattern.as_bytes(), key.as_bytes()))
        };
        is_in(&self.ask) || self.free.as_ref().is_some_and(|free| !is_in(free))
    }

    pub(super) fn objection(&self, path: &[u8], old: &[u8], new: &[u8]) -> Option<String> {
        let Some(new) = settings(path, new) else {
            return Some("warden cannot read these settings".into());
        };
        let old = settings(path, old).unwrap_or_default();
        let added = new
            .difference(&old)
            .filter(|(key, _)| self.matters(key))
            .map(|(key, value)| format!("{key} = {value}"));
        let is_gone =
            |key: &&String| self.matters(key) && !new.iter().any(|(kept, _)| kept == *key);
        let removed = old
            .difference(&new)
            .map(|(key, _)| key)
            .filter(is_gone)
            .map(|key| format!("no {key}"));
        let changes = warden_protocol::mask::masked(&text::visible(
            added.chain(removed).collect::<Vec<_>>().join("; "),
        ));
        (!changes.is_empty()).then(|| {
            format!(
                "it could make the harness run code later, outside the guard: {}",
                text::shortened(changes, MAX_SHOWN_SETTINGS)
            )
        })
    }
}
