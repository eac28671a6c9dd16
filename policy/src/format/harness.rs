//! The `[harness]` table, which makes a fragment the profile of an agent. `docs/profiles.md` is the reference.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;
use warden_protocol::{Layer, Source};

use super::reading::Error;
use super::words::Words;
use crate::glob;
use crate::hosts::HostPattern;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Harness {
    /// They go before those that the owner gives.
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub api: Vec<Api>,
    /// The hosts at which it trades the refresh token of its sign-in for a new one.
    pub renews_at: Vec<String>,
    pub hook: Hook,
    pub tool: Vec<Spanned<Tool>>,
    /// How the names begin of the tools that MCP servers provide.
    pub server_tools: Words,
    /// The same for servers that the harness's maker runs, and that no guard sees.
    pub hosted_tools: Words,
}

/// A model API.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Api {
    pub address: Option<String>,
    /// The variables that give it another address.
    pub moved_by: Words,
    /// The variables of its keys, each with the headers that it is sent in.
    pub keys: BTreeMap<String, Words>,
    /// Further hosts that get those keys. That does not allow them.
    pub keys_also_for: Vec<String>,
    /// Whether it is opened only if one of those variables is set.
    pub optional: bool,
}

/// When a harness calls its hook.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Moment {
    /// Before a tool call.
    Tool,
    /// When the owner has given a prompt.
    Prompt,
}

/// How a hook tells its harness of a refusal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Refusing {
    /// Status 2, and the reason on standard error.
    #[default]
    Status,
    /// Status 0, and a `permissionDecision` on standard output.
    Json,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hook {
    pub tool_event: Option<String>,
    pub prompt_event: Option<String>,
    pub refuses_by: Refusing,
    /// When the harness passes on to its model what a hook prints that has no objection.
    pub takes_news: Vec<Moment>,
    /// What a launch adds so that the harness calls the hook. The files are by name.
    pub files: BTreeMap<String, String>,
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// Where `warden setup` puts which of the files.
    pub install: BTreeMap<String, String>,
}

/// What some tools do. Each key but `names` and `asks` lists the fields of the input that say on what.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    pub names: Words,
    pub runs: Words,
    /// The folder of what it runs.
    #[serde(rename = "in")]
    pub folder: Words,
    /// Into a running program, which may be a shell.
    pub types: Words,
    pub reads: Words,
    /// Through a file or a folder, which is the current one if it is not given.
    pub searches: Words,
    pub lists: Words,
    pub writes: Words,
    /// It reads and writes.
    pub edits: Words,
    pub patches: Words,
    /// A URL, or a text with some in it.
    pub fetches: Words,
    /// What it does beyond this machine, for which it asks.
    pub asks: Option<String>,
}

/// The first `{{NAME}}` in `text` that is not among the known ones.
fn unknown_mark<'a>(text: &'a str, known: &[&str]) -> Option<&'a str> {
    let is_name = |name: &&str| {
        !name.trim().is_empty()
            && name
                .trim()
                .bytes()
                .all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte))
    };
    let marks = text
        .split("{{")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once("}}")?.0));
    marks.filter(is_name).find(|name| !known.contains(name))
}

impl Harness {
    /// The first entry that names this tool.
    pub fn tool_named(&self, name: &str) -> Option<&Tool> {
        let is_named = |tool: &&Tool| {
            tool.names
                .iter()
                .any(|pattern| glob::matches_word(pattern.as_bytes(), name.as_bytes()))
        };
        self.tool.iter().map(Spanned::get_ref).find(is_named)
    }

    fn problem(&self) -> Option<String> {
        let Hook { files, install, .. } = &self.hook;
        let mut variables = self.variables.keys().chain(self.hook.variables.keys());
        let mut addresses = self.api.iter().flat_map(|api| &api.address);
        let is_web = |address: &str| {
            url::Url::parse(address)
                .is_ok_and(|url| url.scheme().starts_with("http") && url.has_host())
        };
        if let Some(name) = variables.find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return Some(format!("`{name}` is no name of a variable"));
        }
        if let Some(address) = addresses.find(|address| !is_web(address)) {
            return Some(format!(
                "`{address}` is no address such as https://api.example.com"
            ));
        }
        if let Some(name) = files
            .keys()
            .find(|name| name.is_empty() || name.starts_with('.') || name.contains(['/', '\0']))
        {
            return Some(format!("`{name}` is no plain name of a file"));
        }
        if let Some(name) = install.keys().find(|name| !files.contains_key(*name)) {
            return Some(format!(
                "`install` names `{name}`, which is not among the hook's `files`"
            ));
        }
        let Hook {
            arguments,
            variables,
            ..
        } = &self.hook;
        let mut marks = files
            .values()
            .filter_map(|text| unknown_mark(text, &["tool_hook", "prompt_hook"]));
        let mut others = arguments
            .iter()
            .chain(variables.values())
            .filter_map(|text| unknown_mark(text, &["folder"]));
        if let Some(mark) = marks.next().or(others.next()) {
            return Some(format!(
                "`{{{{{mark}}}}}` stands for nothing here; a file has {{{{tool_hook}}}} and {{{{prompt_hook}}}}, and an argument or a variable has {{{{folder}}}}"
            ));
        }
        let mut headers = self
            .api
            .iter()
            .flat_map(|api| api.keys.values())
            .flat_map(|headers| headers.iter());
        if let Some(header) = headers.find(|header| header.contains([':', ' '])) {
            return Some(format!("`{header}` is no name of a header"));
        }
        let mut names = self
            .tool
            .iter()
            .flat_map(|tool| tool.get_ref().names.iter());
        if let Some(cause) = names.find_map(|name| glob::validate(name.as_bytes()).err()) {
            return Some(cause);
        }
        self.renews_at
            .iter()
            .find_map(|host| HostPattern::parse(host).err())
    }
}

pub(super) fn validate(table: &Spanned<Harness>, source: &Source) -> Result<(), Error> {
    let (harness, at) = (table.get_ref(), table.span().start);
    if source.layer == Layer::Workspace {
        return Err(Error::at(
            source,
            at,
            "a workspace's policy cannot have a [harness] table",
        ));
    }
    if let Some(tool) = harness
        .tool
        .iter()
        .find(|tool| tool.get_ref().names.is_empty())
    {
        return Err(Error::at(source, tool.span().start, "a tool needs `names`"));
    }
    harness
        .problem()
        .map_or(Ok(()), |cause| Err(Error::at(source, at, cause)))
}
