//! The commands that a client carries out itself. One that is not known here is unreadable.

use bstr::ByteSlice;
use warden_policy::sql::{Action, Base, Dialect, Harm};

use crate::splitter::{self, Piece};
use crate::statements;

/// Commands that show something, set how it is shown, or connect. psql's `\d…` and `\l…` are added to these.
const HARMLESS_IN_PSQL: &str = "? a bind c C connect conninfo copyright crosstabview echo elif else encoding endif \
    errverbose f g gdesc getenv gset gx h H help html if o out p print pset q qecho quit r reset restrict s set sf sf+ sv \
    sv+ t T timing unrestrict unset warn watch x z";
const HARMLESS_IN_MYSQL: &str = r"charset connect exit help nopager notee nowarning prompt quit rehash status tee use warnings
    \# \? \C \R \T \h \n \p \q \r \s \t \u";
const HARMLESS_IN_SQLITE: &str = "backup bail binary changes clone crlf databases dbconfig dbinfo dump echo eqp exit \
    expert explain fullschema header headers help indexes indices limit lint log mode nullvalue once output print prompt quit \
    recover save scanstats schema separator sha3sum show stats table tables timeout timer trace version vfsinfo width";

fn is_listed(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|known| known == name)
}

/// A file's name as one argument, unless a variable, an escape or a program has a part in it.
fn include(argument: &[u8], base: Base) -> Action {
    let name = match argument {
        [b'\'', name @ .., b'\''] | [b'"', name @ .., b'"'] => name,
        _ if !argument.iter().any(u8::is_ascii_whitespace) => argument,
        _ => return Action::Unreadable,
    };
    if name.find_byteset(b"'\"`\\|").is_some() || name.starts_with(b":") {
        return Action::Unreadable;
    }
    Action::Includes(name.into(), base)
}

/// `\copy` takes what `COPY` does, but a file's name needs no quotes.
fn psql_copy(arguments: &[u8]) -> Option<Action> {
    let text = [b"COPY ", arguments].concat();
    match splitter::split(Dialect::Postgresql, &text).as_slice() {
        [(_, Piece::Statement(text))] => statements::copy_action(text),
        _ => Some(Action::Unreadable),
    }
}

fn psql(name: &str, arguments: &[u8]) -> Option<Action> {
    // Text in backquotes, and after a bar, goes to a shell. A variable with a semicolon would add statements where it is used.
    let starts_shell = arguments.contains(&b'`') || arguments.starts_with(b"|");
    let hides_statements = name == "set" && arguments.find_byteset(b";\\").is_some();
    let describes = name.starts_with('d') || (name.starts_with('l') && !name.starts_with("lo_"));
    match name {
        "i" | "include" => Some(include(arguments, Base::Client)),
        "ir" | "include_relative" => Some(include(arguments, Base::Script)),
        _ if name.eq_ignore_ascii_case("copy") => psql_copy(arguments),
        _ if starts_shell || hides_statements => Some(Action::Unreadable),
        _ if describes || is_listed(HARMLESS_IN_PSQL, name) => None,
        _ => Some(Action::Unreadable),
    }
}

fn mysql(name: &str, arguments: &[u8]) -> Option<Action> {
    let name = if name.starts_with('\\') {
        name.to_owned()
    } else {
        name.to_ascii_lowercase()
    };
    match name.as_str() {
        "source" | "\\." => Some(include(arguments, Base::Client)),
        // Another command may follow on the same line.
        _ if is_listed(HARMLESS_IN_MYSQL, &name) && !arguments.contains(&b'\\') => None,
        _ => Some(Action::Unreadable),
    }
}

fn sqlite(name: &str, arguments: &[u8]) -> Option<Action> {
    let is_short_for = |whole: &str, least: usize| name.len() >= least && whole.starts_with(name);
    if is_short_for("read", 3) {
        Some(include(arguments, Base::Client))
    } else if is_short_for("restore", 3) {
        Some(Action::Harms(Harm::Drops, ".restore".into()))
    } else if is_short_for("import", 3) {
        Some(Action::Harms(Harm::Changes, ".import".into()))
    } else if is_short_for("open", 2) && arguments.contains_str("-new") {
        Some(Action::Harms(Harm::Drops, ".open --new".into()))
    } else if is_short_for("open", 2) {
        Some(Action::OpensAnother)
    } else if is_listed(HARMLESS_IN_SQLITE, name) && !arguments.contains(&b'|') {
        None
    } else {
        Some(Action::Unreadable)
    }
}

pub fn action(dialect: Dialect, command: &[u8]) -> Option<Action> {
    let end = command.iter().position(u8::is_ascii_whitespace);
    let (name, arguments) = command.split_at(end.unwrap_or(command.len()));
    let (name, arguments) = (name.to_str_lossy(), arguments.trim_ascii());
    match dialect {
        Dialect::Postgresql => psql(name.trim_start_matches('\\'), arguments),
        Dialect::Mysql => mysql(&name, arguments),
        Dialect::Sqlite => sqlite(name.trim_start_matches('.'), arguments),
        Dialect::Generic | Dialect::Other => Some(Action::Unreadable),
    }
}
