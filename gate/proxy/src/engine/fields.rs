//! Reads a JSON body, and keeps the fields that a [`Shape`] lists.
//!
//! An engine takes the last of two equal keys, and a key in any letter case. Here either is refused.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::failure::{Failure, Outcome, unfit};

pub enum Nested {
    /// An object, or a list of them.
    Objects(&'static Shape),
    /// An object whose keys are names of the client's.
    ByName(&'static Shape),
}

/// Names are separated by spaces.
pub struct Shape {
    pub plain: &'static str,
    /// Those that clients send, and that warden sets itself or that mean nothing here.
    pub dropped: &'static str,
    pub nested: &'static [(&'static str, Nested)],
}

/// A value in which no object has a key twice.
struct Unambiguous(Value);

struct UnambiguousVisitor;

impl<'de> Visitor<'de> for UnambiguousVisitor {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(Unambiguous(item)) = items.next_element()? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some((key, Unambiguous(value))) = entries.next_entry::<String, _>()? {
            if object.insert(key.clone(), value).is_some() {
                return Err(de::Error::custom(format!("the key {key} is there twice")));
            }
        }
        Ok(object.into())
    }
}

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(UnambiguousVisitor).map(Self)
    }
}

/// Clients send each field that they know, set or not. One that is not set is left out, whatever it is.
fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_set) => !is_set,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_unset),
    }
}

impl Shape {
    pub const fn of(plain: &'static str) -> Self {
        Self {
            plain,
            dropped: "",
            nested: &[],
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        let listed = self
            .plain
            .split_whitespace()
            .chain(self.dropped.split_whitespace());
        listed.chain(self.nested.iter().map(|(name, _)| *name))
    }

    /// Whether the field stays. `path` is its whole name.
    fn sift_field(&self, key: &str, value: &mut Value, path: &str) -> Outcome<bool> {
        if let Some((_, nested)) = self.nested.iter().find(|(name, _)| *name == key) {
            match (nested, &mut *value) {
                (Nested::ByName(shape), Value::Object(named)) => {
                    named
                        .values_mut()
                        .try_for_each(|value| shape.sift(value, path))?;
                }
                (Nested::Objects(shape) | Nested::ByName(shape), value) => {
                    shape.sift(value, path)?
                }
            }
            return Ok(!value.is_null());
        }
        if self.names().any(|name| name == key) {
            return Ok(!value.is_null() && self.plain.split_whitespace().any(|name| name == key));
        }
        if let Some(name) = self.names().find(|name| name.eq_ignore_ascii_case(key)) {
            return unfit(format!("the field {path} must be spelt {name}"));
        }
        if is_unset(value) {
            return Ok(false);
        }
        unfit(format!("warden does not pass on the field {path}"))
    }

    fn sift(&self, value: &mut Value, path: &str) -> Outcome<()> {
        match value {
            Value::Null => Ok(()),
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.sift(item, path)),
            Value::Object(fields) => {
                for (key, mut value) in std::mem::take(fields) {
                    let path = [path, &key].join(".");
                    if self.sift_field(&key, &mut value, path.trim_start_matches('.'))? {
                        fields.insert(key, value);
                    }
                }
                Ok(())
            }
            _ => unfit(format!("the field {path} must be an object")),
        }
    }

    pub fn read<T: DeserializeOwned>(&self, body: &[u8]) -> Outcome<T> {
        let malformed = |error| Failure::Unfit(format!("its body cannot be read: {error}"));
        let body = if body.is_empty() { b"{}" } else { body };
        let Unambiguous(mut value) = serde_json::from_slice(body).map_err(malformed)?;
        if !value.is_object() {
            return unfit("its body must be an object");
        }
        self.sift(&mut value, "")?;
        serde_json::from_value(value).map_err(malformed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::shapes::CONTAINER;

    fn read(body: &str) -> Result<Value, String> {
        CONTAINER
            .read(body.as_bytes())
            .map_err(|failure| failure.into_parts().1)
    }

    #[test]
    fn only_listed_fields_are_kept() {
        let body = r#"{"Image": "a", "name": "b", "Cmd": null, "Later": false, "HostConfig": {"Links": [], "Init": true}}"#;
        assert_eq!(
            read(body),
            Ok(json!({"Image": "a", "HostConfig": {"Init": true}}))
        );
    }

    #[test]
    fn a_field_that_an_engine_would_read_otherwise_is_refused() {
        let deep = format!(r#"{{"Cmd": {}{}}}"#, "[".repeat(500), "]".repeat(500));
        for (body, reason) in [
            (
                r#"{"HostConfig": {"privileged": true}}"#,
                "must be spelt Privileged",
            ),
            (r#"{"HostConfig": {}, "Host\u0043onfig": {}}"#, "twice"),
            (
                r#"{"HostConfig": {"Bindſ": ["/:/host"]}}"#,
                "HostConfig.Bindſ",
            ),
            (r#"{"Privileged": true}"#, "the field Privileged"),
            (
                r#"{"HostConfig": {"Mounts": [{"type": "bind"}]}}"#,
                "must be spelt Type",
            ),
            (r#"{"HostConfig": 1}"#, "must be an object"),
            ("{} {}", "trailing"),
            (&deep, "recursion limit"),
        ] {
            assert!(
                read(body).is_err_and(|error| error.contains(reason)),
                "{body}: {:?}",
                read(body)
            );
        }
    }
}
