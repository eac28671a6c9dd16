//! What the policy learns about a database client's script.
//!
//! The parser is in `warden-sql`, and arrives through [`crate::Facts::sql_reader`]. So a program that judges no command,
//! as the daemon does not, links none of it.

use bstr::BString;
use serde::Deserialize;

/// The most SQL that is read for one command, in bytes and with all that it includes.
pub const MAX_SQL: usize = 1 << 20;

pub type Reader = fn(Dialect, &[u8]) -> Vec<Step>;

/// A server's SQL, together with the commands of its usual client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Postgresql,
    Mysql,
    Sqlite,
    Generic,
    /// No SQL, as for Redis. Its scripts are only gathered, for the `text` of rules to search.
    Other,
}

/// A statement or a client's command that bears on a verdict.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// Where it starts, counting from 1.
    pub line: usize,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// With the statement's first words, which hold no string.
    Harms(Harm, String),
    /// It runs another script.
    Includes(BString, Base),
    /// It turns to another database file than the one that the command names.
    OpensAnother,
    /// What it does cannot be told.
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// It changes rows, definitions, rights or the server.
    Changes,
    /// It drops a database, a table or a column, or all of a table's rows.
    Drops,
}

/// Where a relative path starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Client,
    Script,
}

/// What a gate can find out about a client that it holds. Finding it out may take a while.
pub trait HeldClient {
    /// All that the client would read from a descriptor, if that can be seen.
    fn input(&self, descriptor: i32) -> Option<BString>;
    fn variable(&self, name: &str) -> Option<BString>;
}
