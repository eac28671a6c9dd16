//! Adds a grant to a policy file, leaving its comments and order alone.

use toml_edit::{Array, DocumentMut, Item, Table, Value, value};
use warden_protocol::Grant;

use crate::format::VERSION;

fn section<'a>(document: &'a mut DocumentMut, name: &str) -> Option<&'a mut dyn toml_edit::TableLike> {
    document.entry(name).or_insert(toml_edit::table()).as_table_like_mut()
}

fn push(document: &mut DocumentMut, name: &str, key: &str, entry: &str) -> Option<()> {
    let list = section(document, name)?.entry(key).or_insert(value(Array::new())).as_array_mut()?;
    if !list.iter().any(|present| present.as_str() == Some(entry)) {
        list.push(entry);
    }
    Some(())
}

fn command(pattern: &str, folder: &str) -> Table {
    let fields = [("match", pattern), ("in", folder), ("verdict", "allow")];
    fields.into_iter().map(|(key, text)| (key, value(text))).collect()
}

fn append(rules: &mut Item, rule: Table) -> Option<()> {
    match rules {
        Item::ArrayOfTables(rules) => rules.push(rule),
        inline => inline.as_array_mut()?.push(rule.into_inline_table()),
    }
    Some(())
}

fn insert(document: &mut DocumentMut, grant: &Grant) -> Option<()> {
    match grant {
        Grant::Read(path) => push(document, "files", "read", path)?,
        Grant::Write(path) => push(document, "files", "write", path)?,
        Grant::Socket(path) => push(document, "network", "sockets", path)?,
        Grant::Trace => drop(section(document, "process")?.insert("trace", value("allow"))),
        Grant::Tcp(place) => push(document, "network", "tcp", place)?,
        Grant::Http { host, request } => {
            let requests = request.iter().map(|request| ("requests", value(Array::from_iter([request]))));
            let rule = [("host", value(host))].into_iter().chain(requests).collect();
            append(section(document, "network")?.entry("http").or_insert(toml_edit::array()), rule)?
        }
        Grant::Command { pattern, folder } => {
            append(document.entry("command").or_insert(toml_edit::array()), command(pattern, folder))?
        }
    }
    Some(())
}

/// The text of a policy file with `grant` added. An empty text becomes a new file.
pub fn with_grant(text: &str, grant: &Grant) -> Result<String, String> {
    let fresh = format!("version = {VERSION}\n");
    let mut document: DocumentMut = if text.trim().is_empty() { &fresh } else { text }
        .parse()
        .map_err(|error: toml_edit::TomlError| error.message().to_owned())?;
    insert(&mut document, grant).ok_or("the file is not a warden policy")?;
    let edited = document.to_string();
    Ok(if text.contains("\r\n") { edited.replace("\r\n", "\n").replace('\n', "\r\n") } else { edited })
}

/// The grant on one line, as it would be typed.
pub fn describe(grant: &Grant) -> String {
    let quoted = |text: &str| warden_protocol::text::visible(Value::from(text).to_string());
    match grant {
        Grant::Read(path) => format!("[files] read = [{}]", quoted(path)),
        Grant::Write(path) => format!("[files] write = [{}]", quoted(path)),
        Grant::Socket(path) => format!("[network] sockets = [{}]", quoted(path)),
        Grant::Tcp(place) => format!("[network] tcp = [{}]", quoted(place)),
        Grant::Http { host, request } => {
            let requests = request.as_ref().map(|request| format!(", requests = [{}]", quoted(request)));
            format!("[[network.http]] host = {}{}", quoted(host), requests.unwrap_or_default())
        }
        Grant::Trace => "[process] trace = \"allow\"".into(),
        Grant::Command { pattern, .. } => {
            format!("[[command]] match = {}, verdict = \"allow\"", quoted(pattern))
        }
    }
}
