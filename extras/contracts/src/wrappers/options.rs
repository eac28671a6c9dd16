//! The options with which a step calls a wrapper.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use warden_protocol::text;

use crate::inputs::Resolved;

/// Each by its name without the dashes. One whose input is unset has no value.
pub struct Options(BTreeMap<String, Vec<String>>);

impl Options {
    /// Only what the definition itself writes can be an option, so no input turns into one.
    pub fn read(written: &[String], known: &str, resolved: &Resolved) -> Result<Self> {
        let mut options = BTreeMap::<_, Vec<_>>::new();
        let mut current = None;
        for word in written {
            if let Some(name) = word.strip_prefix("--") {
                ensure!(
                    known.split_whitespace().any(|known| known == name),
                    "it has no option `{}`",
                    text::visible(word)
                );
                current = Some(options.entry(name.to_owned()).or_default());
                continue;
            }
            let Some(values) = &mut current else {
                bail!("`{}` follows no option", text::visible(word));
            };
            let filled = resolved.fill(word).into_iter();
            values.extend(filled.filter(|value| !value.is_empty()));
        }
        Ok(Self(options))
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.last().map(String::as_str)
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.value(name)
            .with_context(|| format!("--{name} is missing"))
    }

    /// Items are separate arguments, or have commas between them.
    pub fn list(&self, name: &str) -> Vec<&str> {
        let values = self.0.get(name).into_iter().flatten();
        values
            .flat_map(|value| value.split(','))
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .collect()
    }

    pub fn is_on(&self, name: &str) -> bool {
        matches!(self.value(name), Some("true" | "1"))
    }
}
