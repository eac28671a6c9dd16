//! Gives runs, cards and the status on the bus the same keys as `--json` does.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use zbus::Variant;

pub type Dictionary = BTreeMap<String, Variant<'static>>;

fn entries(fields: serde_json::Map<String, Value>) -> Dictionary {
    fields
        .into_iter()
        .filter_map(|(key, value)| Some((key, variant(value)?)))
        .collect()
}

/// A zero byte would cost the daemon its connection.
pub fn string(text: &str) -> String {
    text.replace('\0', "\\x00")
}

fn variant(value: Value) -> Option<Variant<'static>> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => number.as_i64()?.into(),
        Value::String(text) => string(&text).into(),
        Value::Array(items) => items
            .iter()
            .filter_map(Value::as_str)
            .map(string)
            .collect::<Vec<_>>()
            .into(),
        Value::Object(fields) => entries(fields).into(),
    })
}

/// A field that is null is left out.
pub fn dictionary(value: &impl Serialize) -> Dictionary {
    match serde_json::to_value(value) {
        Ok(Value::Object(fields)) => entries(fields),
        _ => Dictionary::new(),
    }
}
