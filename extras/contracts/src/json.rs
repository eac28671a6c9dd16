//! Reading, hashing and writing the JSON files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use warden_host::files;
use warden_journal::signing;
use warden_policy::format;
use warden_policy::regex::Regex;
use warden_protocol::text;

pub const MAX_SIZE: usize = 1 << 20;
pub(crate) const MAX_FILES: usize = 10_000;

pub fn parse(bytes: &[u8]) -> Result<Value> {
    ensure!(
        bytes.len() <= MAX_SIZE,
        "it is longer than {MAX_SIZE} bytes"
    );
    ensure!(
        !bytes.starts_with(b"\xff\xfe") && !bytes.starts_with(b"\xfe\xff"),
        "it is UTF-16; save it as UTF-8"
    );
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
        .context("it is not JSON")
}

pub fn read(path: &Path) -> Result<Value> {
    let bytes = warden_host::read_regular(path, MAX_SIZE as u64 + 1);
    bytes
        .map_err(Into::into)
        .and_then(|bytes| parse(&bytes))
        .with_context(|| format!("cannot read {}", text::path(path)))
}

/// What a folder holds, or nothing if it cannot be read.
pub(crate) fn list(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.take(MAX_FILES).map(|entry| entry.path()).collect()
}

/// An error names the field.
pub fn typed<T: DeserializeOwned>(value: &Value) -> Result<T> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| anyhow!(text::shortened(text::visible(error.to_string()), 400)))
}

/// The keys of a table that warden has no use for. Files from Guardrail have some.
pub type Others = serde_json::Map<String, Value>;

/// Refuses a key that looks like one of the `known`: ignored, it would drop the bound that it was meant to set.
pub fn refuse_misspelt(others: &Others, known: &str) -> Result<()> {
    for key in others.keys() {
        let is_close = |name: &&str| {
            strsim::jaro_winkler(&key.to_lowercase(), name) > 0.85
                && key.len().abs_diff(name.len()) <= 3
        };
        if let Some(meant) = format::nearest(key, known.split_whitespace()).filter(is_close) {
            bail!(
                "unknown key `{}`; did you mean `{meant}`?",
                text::visible(key)
            );
        }
    }
    Ok(())
}

pub fn write(path: &Path, value: &Value) -> Result<()> {
    let text = serde_json::to_string_pretty(value)? + "\n";
    files::save(&std::path::absolute(path)?, text.as_bytes())
        .with_context(|| format!("cannot write {}", text::path(path)))
}

/// No blanks, and keys in the order of their UTF-16 code units, as JavaScript sorts them.
pub fn canonical(value: &Value) -> String {
    match value {
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(canonical).collect::<Vec<_>>().join(",")
        ),
        Value::Object(table) => {
            let mut fields: Vec<_> = table.iter().collect();
            fields.sort_by(|(one, _), (other, _)| one.encode_utf16().cmp(other.encode_utf16()));
            let field = |(key, value): (&String, _)| {
                format!("{}:{}", Value::from(key.as_str()), canonical(value))
            };
            format!(
                "{{{}}}",
                fields.into_iter().map(field).collect::<Vec<_>>().join(",")
            )
        }
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        scalar => scalar.to_string(),
    }
}

pub fn hash(value: &Value) -> String {
    signing::hash(canonical(value))
}

/// The table without these keys.
pub fn without(table: &Value, keys: &[&str]) -> Value {
    let kept = table
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !keys.contains(&key.as_str()));
    Value::Object(
        kept.map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
    )
}

/// Lays `over` on `base`: tables key by key, and anything else whole.
pub fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, over) => *base = over.clone(),
    }
}

/// Every string in a value, at any depth.
pub(crate) fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(table) => table.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

/// A string as it is, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

pub fn regex(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|cause| {
        anyhow!(
            "`{}` is no regular expression: {cause}",
            text::visible(pattern)
        )
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_sort_as_in_javascript() {
        let value =
            serde_json::json!({ "\u{ff5e}": [1.0, 1.5, null], "\u{1f600}": "é/\n", "a": {} });
        assert_eq!(
            super::canonical(&value),
            "{\"a\":{},\"\u{1f600}\":\"é/\\n\",\"\u{ff5e}\":[1,1.5,null]}"
        );
    }
}
