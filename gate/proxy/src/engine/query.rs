//! Reads a request's query, and keeps the parameters that are listed.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use url::form_urlencoded;

use super::failure::{Failure, Outcome, unfit};

/// What clients send for a parameter that is not set.
const UNSET: [&str; 7] = ["", "0", "false", "False", "null", "{}", "[]"];
/// Those that an engine reads as a list.
const REPEATABLE: [&str; 4] = ["t", "changes", "names", "extrahosts"];

#[derive(Clone, Default)]
pub struct Query(Vec<(String, String)>);

/// The two ways in which clients write the values of one filter.
#[derive(Deserialize)]
#[serde(untagged)]
enum FilterValues {
    List(Vec<String>),
    Set(BTreeMap<String, bool>),
}

pub type Filters = BTreeMap<String, Vec<String>>;

impl Query {
    /// `listed` are separated by spaces. `ignored` are the fields of the body, which one client repeats in the query.
    pub fn read(written: &str, listed: &str, ignored: &[&str]) -> Outcome<Self> {
        let mut query = Self::default();
        for (key, value) in form_urlencoded::parse(written.as_bytes()) {
            match listed
                .split_whitespace()
                .find(|name| name.eq_ignore_ascii_case(&key))
            {
                Some(name) if name != key && !ignored.contains(&&*key) => {
                    return unfit(format!("the parameter {key} must be spelt {name}"));
                }
                Some(name) if name == key => {
                    if query.0.iter().any(|(known, _)| known == name) && !REPEATABLE.contains(&name)
                    {
                        return unfit(format!("the parameter {key} is there twice"));
                    }
                    query.0.push((key.into(), value.into()));
                }
                _ if ignored.contains(&&*key) || UNSET.contains(&&*value) => {}
                _ => return unfit(format!("warden does not pass on the parameter {key}")),
            }
        }
        Ok(query)
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let values = self
            .0
            .iter()
            .filter(move |(key, value)| key == name && !value.is_empty());
        values.map(|(_, value)| value.as_str())
    }

    pub fn get<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).next()
    }

    pub fn with(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0.retain(|(key, _)| key != name);
        self.0.push((name.into(), value.into()));
        self
    }

    pub fn filters(&self) -> Outcome<Filters> {
        let written: BTreeMap<String, FilterValues> =
            serde_json::from_str(self.get("filters").unwrap_or("{}"))
                .map_err(|error| Failure::Unfit(format!("its filters cannot be read: {error}")))?;
        let listed = |(key, values)| match values {
            FilterValues::List(values) => (key, values),
            FilterValues::Set(values) => (key, values.into_keys().collect()),
        };
        Ok(written.into_iter().map(listed).collect())
    }

    pub fn with_filters(self, filters: &Filters) -> Outcome<Self> {
        let as_set =
            |values: &Vec<String>| values.iter().map(|value| (value.clone(), true)).collect();
        let written: BTreeMap<_, BTreeMap<_, _>> = filters
            .iter()
            .map(|(key, values)| (key, as_set(values)))
            .collect();
        Ok(self.with("filters", serde_json::to_string(&written)?))
    }
}

/// With its question mark.
impl fmt::Display for Query {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        write!(
            out,
            "?{}",
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(&self.0)
                .finish()
        )
    }
}
