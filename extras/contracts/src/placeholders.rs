//! Finds `{{GROUP.NAME}}` in the text of a definition. Other braces, such as Go's `{{.Id}}`, are plain text.

use serde_json::Value;

use crate::json;

#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Inputs,
    State,
    Wrapper,
    Unknown,
}

pub struct Placeholder<'a> {
    pub group: Group,
    pub name: &'a str,
    /// All that is between the braces.
    pub written: &'a str,
}

fn parse(written: &str) -> Option<Placeholder<'_>> {
    let is_name = |text: &str| {
        !text.is_empty()
            && text
                .chars()
                .all(|next| next.is_alphanumeric() || "_-.".contains(next))
    };
    let (group, name) = written.split_once('.')?;
    let group = match group {
        "inputs" => Group::Inputs,
        "state" => Group::State,
        "bundled_wrapper" => Group::Wrapper,
        _ if is_name(group) && is_name(name) => Group::Unknown,
        _ => return None,
    };
    Some(Placeholder {
        group,
        name,
        written,
    })
}

pub fn in_text(text: &str) -> impl Iterator<Item = Placeholder<'_>> {
    text.split("{{")
        .skip(1)
        .filter_map(|rest| parse(rest.split_once("}}")?.0.trim_start_matches('{').trim()))
}

pub fn in_value(value: &Value) -> impl Iterator<Item = Placeholder<'_>> {
    json::strings(value).into_iter().flat_map(in_text)
}
