//! Adds grants to a policy file and takes them out, leaving its comments and order alone.

use toml_edit::{Array, DocumentMut, Item, RawString, Table, TableLike, Value};
use warden_protocol::{AllowRule, text};

use crate::format::VERSION;

const MARK: &str = "\u{feff}";
/// Follows each commented rule that a draft has written.
const TAG: &str = "# warden draft:";
const SAME_TARGET: &str = "same-target";
const NO_POLICY: &str = "the file is not a warden policy";

/// A TOML string on one line, in which nothing is hidden.
fn quoted(plain: &str) -> String {
    let escaped = |character: char| match (character, character as u32) {
        ('"' | '\\', _) => format!("\\{character}"),
        _ if text::visible(character.to_string()).starts_with(character) => character.into(),
        (_, code @ ..=0xffff) => format!("\\u{code:04x}"),
        (_, code) => format!("\\U{code:08x}"),
    };
    format!("\"{}\"", plain.chars().map(escaped).collect::<String>())
}

fn string(plain: &str) -> Value {
    quoted(plain).parse().unwrap_or_else(|_| plain.into())
}

fn raw(decoration: Option<&RawString>) -> String {
    decoration
        .and_then(RawString::as_str)
        .unwrap_or_default()
        .into()
}

/// Takes what stands between the last entry and the bracket, up to its last line end.
fn take_tail(list: &mut Array) -> String {
    let mut tail = raw(Some(list.trailing()));
    if let Some(last) = list
        .len()
        .checked_sub(1)
        .filter(|_| !list.trailing_comma())
        .and_then(|at| list.get_mut(at))
    {
        tail = raw(last.decor().suffix()) + &tail;
        last.decor_mut().set_suffix("");
    }
    list.set_trailing_comma(true);
    tail.trim_end().into()
}

fn position(list: &Array, entry: &str) -> Option<usize> {
    list.iter()
        .position(|present| present.as_str() == Some(entry))
}

/// Each new entry gets a line of its own.
fn push(list: &mut Array, entry: &str, comment: Option<&str>) {
    let tail = take_tail(list);
    list.push_formatted(string(entry).decorated(tail + "\n  ", ""));
    list.set_trailing(
        comment
            .map(|comment| format!(" # {comment}"))
            .unwrap_or_default()
            + "\n",
    );
}

/// The comments before the entry stay, and the one on its line goes with it.
fn pull(list: &mut Array, at: usize) {
    let before = raw(list.remove(at).decor().prefix()).trim_end().to_owned();
    let joined = |after: String| before + &after[after.find('\n').unwrap_or(0)..];
    match list.get_mut(at) {
        Some(next) => {
            let prefix = joined(raw(next.decor().prefix()));
            next.decor_mut().set_prefix(prefix);
        }
        None => list.set_trailing(joined(raw(Some(list.trailing())))),
    }
}

/// The table, the key and the entry, for the grants that are one string in a list.
fn entry_of(grant: &AllowRule) -> Option<(&'static str, &'static str, &String)> {
    match grant {
        AllowRule::Read(path) => Some(("files", "read", path)),
        AllowRule::Write(path) => Some(("files", "write", path)),
        AllowRule::Socket(path) => Some(("network", "sockets", path)),
        AllowRule::Container(entry) => Some(("containers", "allow", entry)),
        AllowRule::Tool(name) => Some(("tools", "allow", name)),
        AllowRule::Tcp(place) => Some(("network", "tcp", place)),
        _ => None,
    }
}

fn rules(list: &mut Item) -> Vec<&mut dyn TableLike> {
    match list {
        Item::ArrayOfTables(rules) => rules.iter_mut().map(|rule| rule as _).collect(),
        Item::Value(Value::Array(rules)) => rules
            .iter_mut()
            .filter_map(|rule| Some(rule.as_inline_table_mut()? as _))
            .collect(),
        _ => Vec::new(),
    }
}

fn append(list: &mut Item, fields: impl IntoIterator<Item = (&'static str, Value)>) -> Option<()> {
    let rule: Table = fields.into_iter().collect();
    match list {
        Item::ArrayOfTables(rules) => rules.push(rule),
        inline => inline.as_array_mut()?.push(rule.into_inline_table()),
    }
    Some(())
}

fn take_out(list: &mut Item, is_meant: impl Fn(&dyn TableLike) -> bool) -> Option<()> {
    let at = rules(list).into_iter().rposition(|rule| is_meant(rule))?;
    match list {
        Item::ArrayOfTables(rules) => _ = rules.remove(at),
        inline => _ = inline.as_array_mut()?.remove(at),
    }
    Some(())
}

fn says(rule: &dyn TableLike, key: &str, text: &str) -> bool {
    rule.get(key).and_then(Item::as_str) == Some(text)
}

fn requests_of<'a>(list: &'a mut Item, host: &str) -> impl Iterator<Item = &'a mut Array> {
    let of_host = rules(list)
        .into_iter()
        .filter(move |rule| says(*rule, "host", host));
    of_host.filter_map(|rule| rule.get_mut("requests")?.as_array_mut())
}

fn suggestion(place: &str, why: &str) -> String {
    format!("# {}, {TAG} {why}", quoted(place))
}

pub struct Editor {
    document: DocumentMut,
    has_mark: bool,
    has_crlf: bool,
}

impl Editor {
    /// An empty text becomes a new file.
    pub fn open(text: &str) -> Result<Self, String> {
        let (fresh, body) = (
            format!("version = {VERSION}\n"),
            text.trim_start_matches(MARK).replace("\r\n", "\n"),
        );
        let document = if body.trim().is_empty() {
            &fresh
        } else {
            &body
        }
        .parse();
        let document =
            document.map_err(|error: toml_edit::TomlError| error.message().to_owned())?;
        Ok(Self {
            document,
            has_mark: text.starts_with(MARK),
            has_crlf: text.contains("\r\n"),
        })
    }

    pub fn text(&self) -> String {
        let text = format!("{}{}", if self.has_mark { MARK } else { "" }, self.document);
        if self.has_crlf {
            text.replace('\n', "\r\n")
        } else {
            text
        }
    }

    /// The item under this key, made as `empty` if it is missing.
    fn slot(&mut self, table: &str, key: &str, empty: Item) -> Option<&mut Item> {
        let mut fresh = Table::new();
        fresh.set_implicit(true);
        let holder = self.document.entry(table).or_insert(fresh.into());
        let empty = if holder.is_inline_table() && !empty.is_value() {
            Array::new().into()
        } else {
            empty
        };
        Some(holder.as_table_like_mut()?.entry(key).or_insert(empty))
    }

    fn list(&mut self, table: &str, key: &str) -> Option<&mut Array> {
        self.slot(table, key, Array::new().into())?.as_array_mut()
    }

    fn insert(&mut self, grant: &AllowRule, comment: Option<&str>) -> Option<()> {
        match grant {
            AllowRule::Trace => *self.slot("process", "trace", string("").into())? = "allow".into(),
            AllowRule::Command {
                pattern,
                folder,
                same_target,
            } => {
                let mut fields = vec![("match", string(pattern)), ("in", string(folder))];
                if *same_target {
                    fields.push(("when", Array::from_iter([SAME_TARGET]).into()));
                }
                fields.push(("verdict", string("allow")));
                append(
                    self.document.entry("command").or_insert(toml_edit::array()),
                    fields,
                )?
            }
            AllowRule::Unmask { file, key, host } => append(
                self.document.entry("unmask").or_insert(toml_edit::array()),
                [
                    ("file", string(file)),
                    ("key", string(key)),
                    ("host", string(host)),
                ],
            )?,
            AllowRule::Http { host, request } => {
                let hosts = self.slot("network", "http", toml_edit::array())?;
                if request.is_none() || requests_of(hosts, host).next().is_none() {
                    let requests = request.iter().map(|_| ("requests", Array::new().into()));
                    append(hosts, [("host", string(host))].into_iter().chain(requests))?;
                }
                if let Some(request) = request {
                    push(requests_of(hosts, host).next()?, request, comment);
                }
            }
            _ => {
                let (table, key, entry) = entry_of(grant)?;
                let list = self.list(table, key)?;
                if position(list, entry).is_none() {
                    push(list, entry, comment);
                }
            }
        }
        Some(())
    }

    pub fn add(&mut self, grant: &AllowRule, comment: Option<&str>) -> Result<(), String> {
        self.insert(grant, comment).ok_or_else(|| NO_POLICY.into())
    }

    /// Takes a grant out. Gives `None` if the file does not have it in the form that [`Self::add`] writes.
    pub fn remove(&mut self, grant: &AllowRule) -> Option<()> {
        let root = self.document.as_table_mut();
        match grant {
            AllowRule::Trace => {
                let process = root
                    .get_mut("process")?
                    .as_table_like_mut()
                    .filter(|table| says(*table, "trace", "allow"))?;
                process.remove("trace").map(drop)
            }
            AllowRule::Command {
                pattern, folder, ..
            } => take_out(root.get_mut("command")?, |rule| {
                says(rule, "match", pattern)
                    && says(rule, "in", folder)
                    && says(rule, "verdict", "allow")
            }),
            AllowRule::Http { host, request } => {
                let hosts = root
                    .get_mut("network")?
                    .as_table_like_mut()?
                    .get_mut("http")?;
                let found =
                    |list: &mut Array| position(list, request.as_ref()?).map(|at| pull(list, at));
                requests_of(hosts, host).find_map(found)?;
                let is_emptied = |rule: &dyn TableLike| {
                    let requests = rule.get("requests").and_then(Item::as_array);
                    says(rule, "host", host)
                        && rule.len() == 2
                        && requests.is_some_and(Array::is_empty)
                };
                take_out(hosts, is_emptied).or(Some(()))
            }
            _ => {
                let (table, key, entry) = entry_of(grant)?;
                let table = root.get_mut(table)?.as_table_like_mut()?;
                let list = table.get_mut(key)?.as_array_mut()?;
                pull(list, position(list, entry)?);
                let (is_empty, written) = (list.is_empty(), list.to_string());
                if is_empty
                    && !(raw(table.key(key)?.leaf_decor().prefix()) + &written).contains('#')
                {
                    table.remove(key);
                }
                Some(())
            }
        }
    }

    pub fn include(&mut self, fragments: &[&str]) -> Result<(), String> {
        for fragment in fragments {
            let list = self
                .document
                .entry("include")
                .or_insert(Array::new().into())
                .as_array_mut()
                .ok_or(NO_POLICY)?;
            list.push(*fragment);
        }
        Ok(())
    }

    /// Adds a `tcp` entry behind a `#` for each host and port, with why it is there, unless that line is present.
    pub fn suggest(&mut self, places: &[(String, &str)]) -> Result<(), String> {
        let present = self.document.to_string();
        for line in places
            .iter()
            .map(|(place, why)| suggestion(place, why))
            .filter(|line| !present.contains(line))
        {
            let list = self.list("network", "tcp").ok_or(NO_POLICY)?;
            let tail = take_tail(list);
            list.set_trailing(format!("{tail}\n  {line}\n"));
        }
        Ok(())
    }
}

/// `text` without the commented rules that a draft once wrote, other than these.
pub fn without_stale_suggestions(text: &str, places: &[(String, &str)]) -> String {
    let kept: Vec<_> = places
        .iter()
        .map(|(place, why)| suggestion(place, why))
        .collect();
    let is_stale = |line: &str| {
        line.starts_with("# \"") && line.contains(TAG) && !kept.iter().any(|own| own == line)
    };
    text.split_inclusive('\n')
        .filter(|line| !is_stale(line.trim()))
        .collect()
}

/// The table under this key, which is made if it is missing.
fn subtable<'a>(holder: &'a mut Table, key: &str) -> Result<&'a mut Table, String> {
    let mut fresh = Table::new();
    fresh.set_implicit(true);
    let table = holder.entry(key).or_insert(fresh.into()).as_table_mut();
    table.ok_or_else(|| format!("`{key}` is not written as a table with a [header]"))
}

/// The text of a policy file with `grant` added to the rules of the project in this folder.
pub fn with_grant(text: &str, project: &str, grant: &AllowRule) -> Result<String, String> {
    let mut editor = Editor::open(text)?;
    let rules = subtable(subtable(&mut editor.document, "project")?, project)?;
    let mut part = Editor {
        document: std::mem::take(rules).into(),
        has_mark: false,
        has_crlf: false,
    };
    part.add(grant, None)?;
    *rules = part.document.into_table();
    Ok(editor.text())
}

/// The grant as one line of a policy file, to stand above its first table.
pub fn describe(grant: &AllowRule) -> String {
    match grant {
        AllowRule::Http { host, request } => {
            let requests = request
                .as_ref()
                .map(|request| format!(", requests = [{}]", quoted(request)));
            format!(
                "network.http = [{{ host = {}{} }}]",
                quoted(host),
                requests.unwrap_or_default()
            )
        }
        AllowRule::Trace => "process.trace = \"allow\"".into(),
        AllowRule::Unmask { file, key, host } => {
            format!(
                "unmask = [{{ file = {}, key = {}, host = {} }}]",
                quoted(file),
                quoted(key),
                quoted(host)
            )
        }
        AllowRule::Command {
            pattern,
            folder,
            same_target,
        } => {
            let when = if *same_target {
                format!(" when = [\"{SAME_TARGET}\"],")
            } else {
                String::new()
            };
            format!(
                "command = [{{ match = {}, in = {},{when} verdict = \"allow\" }}]",
                quoted(pattern),
                quoted(folder)
            )
        }
        _ => entry_of(grant)
            .map(|(table, key, entry)| format!("{table}.{key} = [{}]", quoted(entry)))
            .unwrap_or_default(),
    }
}
