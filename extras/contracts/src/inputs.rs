//! The typed inputs of recipes and templates, and how they get into arguments.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use warden_protocol::text;

use crate::json;

pub const MAX_LENGTH: usize = 4096;
const MAX_ITEMS: usize = 100;
const MAX_SEGMENTS: usize = 20;
const INPUT_KEYS: &str = "type default required pattern enum min max approval_mode item_validator max_items rules content_hash base_dir_input";
const RULE_KEYS: &str = "must_be_relative deny_segments allowed_roots max_depth allowed_extensions";

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    #[default]
    String,
    Integer,
    Boolean,
    #[serde(alias = "array")]
    List,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalMode {
    Exact,
    Enum,
    StringPattern,
    Range,
    List,
    ReviewEachTime,
    InteractiveMessage,
    PathPolicy,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct PathRules {
    must_be_relative: bool,
    deny_segments: Vec<String>,
    allowed_roots: Vec<String>,
    max_depth: Option<usize>,
    allowed_extensions: Vec<String>,
    #[serde(flatten)]
    others: json::Others,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Input {
    #[serde(rename = "type")]
    kind: Type,
    default: Option<Value>,
    required: Option<bool>,
    pattern: Option<String>,
    #[serde(rename = "enum")]
    choices: Option<Vec<Value>>,
    /// The only one that it may have.
    value: Option<Value>,
    min: Option<i64>,
    max: Option<i64>,
    pub approval_mode: Option<ApprovalMode>,
    item_validator: Option<Box<Input>>,
    max_items: Option<usize>,
    rules: Option<PathRules>,
    pub content_hash: bool,
    pub base_dir_input: Option<String>,
    #[serde(flatten)]
    others: json::Others,
}

pub type Inputs = BTreeMap<String, Input>;

#[derive(Default)]
pub struct Resolved {
    pub values: Map<String, Value>,
    /// What is allowed, and worth a second look.
    pub flagged: Vec<String>,
}

impl PathRules {
    fn check(&self, path: &str, flagged: &mut Vec<String>) -> Result<()> {
        let segments: Vec<_> = path
            .split('/')
            .filter(|segment| !["", "."].contains(segment))
            .collect();
        ensure!(
            !path.is_empty() && !path.starts_with('-'),
            "a path is not empty, and does not begin with a dash"
        );
        ensure!(
            !(self.must_be_relative && path.starts_with(['/', '~'])),
            "the path must be relative"
        );
        ensure!(
            segments.len() <= MAX_SEGMENTS,
            "a path has at most {MAX_SEGMENTS} segments"
        );
        let enclosed = format!("/{}/", segments.join("/"));
        let mut denied = self
            .deny_segments
            .iter()
            .map(|denied| denied.trim_matches('/'))
            .chain([".."]);
        if let Some(segment) =
            denied.find(|denied| !denied.is_empty() && enclosed.contains(&format!("/{denied}/")))
        {
            bail!("the path may not have `{segment}` in it");
        }
        let is_rooted = |root: &String| {
            Path::new(".")
                .join(path)
                .starts_with(Path::new(".").join(root))
        };
        let doubts = [
            (
                !self.allowed_roots.is_empty() && !self.allowed_roots.iter().any(is_rooted),
                "is outside the usual folders",
            ),
            (
                self.max_depth.is_some_and(|depth| segments.len() > depth),
                "is unusually deep",
            ),
            (
                !self.allowed_extensions.is_empty()
                    && !self
                        .allowed_extensions
                        .iter()
                        .any(|end| path.ends_with(end)),
                "has an unusual extension",
            ),
        ];
        flagged.extend(
            doubts
                .into_iter()
                .filter(|(holds, _)| *holds)
                .map(|(_, doubt)| format!("{path} {doubt}")),
        );
        Ok(())
    }
}

impl Input {
    fn is_list(&self) -> bool {
        self.kind == Type::List || self.approval_mode == Some(ApprovalMode::List)
    }

    /// Refuses a bound that would have no effect.
    fn validate_bounds(&self) -> Result<()> {
        json::refuse_misspelt(&self.others, INPUT_KEYS)?;
        if let Some(key) = RULE_KEYS
            .split(' ')
            .find(|key| self.others.contains_key(*key))
        {
            bail!("`{key}` belongs inside `rules`");
        }
        let has_range = self.min.is_some() || self.max.is_some();
        ensure!(
            !has_range || self.kind != Type::String || self.is_list(),
            "`min` and `max` are for an integer"
        );
        if let Some(rules) = &self.rules {
            json::refuse_misspelt(&rules.others, RULE_KEYS).context("rules")?;
        }
        if let Some(item) = &self.item_validator {
            item.validate_bounds().context("item_validator")?;
        }
        Ok(())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        self.validate_bounds()?;
        let is_bounded =
            self.pattern.is_some() || self.choices.is_some() || self.approval_mode.is_some();
        ensure!(
            self.kind != Type::String || is_bounded,
            "a string needs `pattern`, `enum` or `approval_mode`"
        );
        let patterns = self
            .pattern
            .iter()
            .chain(self.item_validator.iter().flat_map(|item| &item.pattern));
        for pattern in patterns {
            json::regex(pattern)?;
        }
        if let Some(value) = &self.default
            && !value.is_null()
        {
            self.accept(value, &mut Vec::new()).context("default")?;
        }
        Ok(())
    }

    fn scalar(&self, given: &Value, flagged: &mut Vec<String>) -> Result<Value> {
        ensure!(
            !given.is_array() && !given.is_object(),
            "it takes one value"
        );
        let text = json::plain(given);
        ensure!(
            text.chars().count() <= MAX_LENGTH && !text.contains('\0'),
            "a value has at most {MAX_LENGTH} characters, and no zero byte"
        );
        let value = match self.kind {
            Type::Boolean => text
                .trim()
                .to_lowercase()
                .parse::<bool>()
                .ok()
                .context("it must be true or false")?
                .into(),
            Type::Integer => {
                let number = text
                    .trim()
                    .parse::<i64>()
                    .ok()
                    .context("it must be an integer")?;
                let least = self.min.unwrap_or(i64::MIN);
                let most = self.max.unwrap_or(i64::MAX);
                ensure!(
                    (least..=most).contains(&number),
                    "it must be from {least} to {most}"
                );
                number.into()
            }
            _ => Value::from(text.as_str()),
        };
        if let Some(choices) = self
            .choices
            .as_ref()
            .filter(|choices| !choices.contains(&value))
        {
            bail!(
                "it must be one of: {}",
                choices
                    .iter()
                    .map(json::plain)
                    .collect::<Vec<_>>()
                    .join(", ")
            );
        }
        if let Some(only) = &self.value
            && self.approval_mode == Some(ApprovalMode::Exact)
        {
            ensure!(*only == value, "it must be {only}");
        }
        if let Some(pattern) = &self.pattern {
            ensure!(
                json::regex(pattern)?.is_match(&text),
                "it does not match {pattern}"
            );
        }
        if self.approval_mode == Some(ApprovalMode::PathPolicy) || self.rules.is_some() {
            self.rules
                .clone()
                .unwrap_or_default()
                .check(&text, flagged)?;
        }
        Ok(value)
    }

    fn accept(&self, given: &Value, flagged: &mut Vec<String>) -> Result<Value> {
        if !self.is_list() {
            return self.scalar(given, flagged);
        }
        let items = given
            .as_array()
            .map_or(std::slice::from_ref(given), Vec::as_slice);
        let most = self.max_items.unwrap_or(MAX_ITEMS).min(MAX_ITEMS);
        ensure!(items.len() <= most, "it takes at most {most} values");
        items
            .iter()
            .map(|item| {
                self.item_validator
                    .as_deref()
                    .unwrap_or(self)
                    .scalar(item, flagged)
            })
            .collect()
    }
}

/// `NAME=VALUE` pairs. A name that comes again makes a list.
pub fn from_pairs(pairs: &[String]) -> Result<Map<String, Value>> {
    let mut given = Map::new();
    for pair in pairs {
        let (name, value) = pair
            .split_once('=')
            .with_context(|| format!("`{}` is not of the form NAME=VALUE", text::visible(pair)))?;
        match given.entry(name.trim()).or_insert(Value::Null) {
            slot @ Value::Null => *slot = value.into(),
            Value::Array(items) => items.push(value.into()),
            first => *first = vec![first.take(), value.into()].into(),
        }
    }
    Ok(given)
}

pub fn resolve(inputs: &Inputs, given: &Map<String, Value>) -> Result<Resolved> {
    if let Some(unknown) = given.keys().find(|name| !inputs.contains_key(*name)) {
        bail!(
            "there is no input `{unknown}`; there are: {}",
            inputs.keys().cloned().collect::<Vec<_>>().join(", ")
        );
    }
    let mut resolved = Resolved::default();
    for (name, input) in inputs {
        let value = match given
            .get(name)
            .or(input.default.as_ref())
            .filter(|value| !value.is_null())
        {
            Some(value) => input
                .accept(value, &mut resolved.flagged)
                .with_context(|| format!("input `{name}`"))?,
            None if input.required == Some(false) => continue,
            None => bail!("input `{name}` is required"),
        };
        resolved.values.insert(name.clone(), value);
    }
    Ok(resolved)
}

/// Text in pieces: each is plain text, and then the name of an input if one follows.
fn pieces(mut text: &str) -> Vec<(&str, Option<&str>)> {
    let mut found = Vec::new();
    let mut from = 0;
    while let Some(start) = text[from..].find("{{").map(|at| from + at) {
        let inside = text[start + 2..]
            .split_once("}}")
            .and_then(|(inner, rest)| Some((inner.trim().strip_prefix("inputs.")?, rest)));
        match inside {
            Some((name, rest)) => {
                found.push((&text[..start], Some(name)));
                (text, from) = (rest, 0);
            }
            None => from = start + 1,
        }
    }
    found.push((text, None));
    found
}

pub(crate) fn names_in(text: &str) -> impl Iterator<Item = &str> {
    pieces(text).into_iter().filter_map(|(_, name)| name)
}

impl Resolved {
    /// What an argument becomes: one argument, or for a list that stands alone, one for each item. A value is never read again.
    /// `--option={{inputs.name}}` is left out where that input is empty.
    pub(crate) fn fill(&self, argument: &str) -> Vec<String> {
        let pieces = pieces(argument);
        if let [("", Some(name)), ("", None)] = pieces[..] {
            let value = self.values.get(name).map(|value| {
                value
                    .as_array()
                    .map_or(std::slice::from_ref(value), Vec::as_slice)
            });
            return value.unwrap_or_default().iter().map(json::plain).collect();
        }
        let is_unset = |name: &str| self.values.get(name).is_none_or(|value| value == "");
        if matches!(pieces[..], [(option, Some(name)), ("", None)] if option.starts_with("--") && option.ends_with('=') && is_unset(name))
        {
            return Vec::new();
        }
        let shown = |name: &str| match self.values.get(name) {
            Some(Value::Array(items)) => {
                items.iter().map(json::plain).collect::<Vec<_>>().join(",")
            }
            value => value.map(json::plain).unwrap_or_default(),
        };
        vec![
            pieces
                .into_iter()
                .map(|(plain, name)| plain.to_owned() + &name.map(shown).unwrap_or_default())
                .collect(),
        ]
    }

    /// Fills every string of a value. Outside a list, the items of a list are joined with commas.
    pub(crate) fn fill_all(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.fill(text).join(",").into(),
            Value::Array(items) => {
                let each = |item: &Value| match item.as_str() {
                    Some(text) => self.fill(text).into_iter().map(Into::into).collect(),
                    None => vec![item.clone()],
                };
                items.iter().flat_map(each).collect()
            }
            Value::Object(table) => table
                .iter()
                .map(|(key, value)| (key.clone(), self.fill_all(value)))
                .collect(),
            other => other.clone(),
        }
    }

    /// A `skip_if`: an input, one after `!`, or one compared with `==` or `!=`.
    pub(crate) fn holds(&self, condition: &Value, inputs: &Inputs) -> Result<bool> {
        let written = match condition {
            Value::Bool(holds) => return Ok(*holds),
            Value::Object(test) => format!(
                "{} == {}",
                json::plain(&condition["input"]),
                test.get("equals").map_or("true".into(), json::plain)
            ),
            other => json::plain(other),
        };
        let written = written.replace("{{", "").replace("}}", "");
        let comparison = [("!=", false), ("==", true)]
            .into_iter()
            .find_map(|(sign, wanted)| Some((written.split_once(sign)?, wanted)));
        let ((name, other), wanted) =
            comparison.unwrap_or_else(|| match written.trim().strip_prefix('!') {
                Some(name) => ((name, "true"), false),
                None => ((&written, "true"), true),
            });
        let name = name.trim().trim_start_matches("inputs.");
        let other = other
            .trim_start_matches('=')
            .trim()
            .trim_matches(['"', '\'']);
        ensure!(
            inputs.contains_key(name),
            "skip_if: `{written}` names no input"
        );
        Ok((self.values.get(name).map(json::plain).unwrap_or_default() == other) == wanted)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_denied_segment_may_have_several_steps() {
        let rules = super::PathRules {
            deny_segments: vec!["secret/keys".into()],
            ..Default::default()
        };
        let passes = ["a/secret/./keys/b", "a/../b", "secret/keyset"]
            .map(|path| rules.check(path, &mut Vec::new()).is_ok());
        assert_eq!(passes, [false, false, true]);
    }

    #[test]
    fn a_value_never_splits_an_argument_or_names_another_input() {
        let values = json!({ "a": "x y {{inputs.b}}", "b": ["1", "2 3"] })
            .as_object()
            .cloned()
            .unwrap_or_default();
        let resolved = super::Resolved {
            values,
            flagged: Vec::new(),
        };
        assert_eq!(
            resolved.fill("--to={{ inputs.a }}{{other}}"),
            ["--to=x y {{inputs.b}}{{other}}"]
        );
        assert_eq!(resolved.fill("{{inputs.b}}"), ["1", "2 3"]);
    }
}
