//! The tables about commands: `[[command]]`, `[[program]]` and `[[effect]]`.

use serde::{Deserialize, Serialize};
use warden_protocol::{ApproverList, Decision, Risk};

use super::Words;
use super::settings::Approver;
use crate::sql::Dialect;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Command {
    #[serde(default, rename = "match")]
    pub patterns: Words,
    pub regex: Option<String>,
    pub verdict: Decision,
    pub reason: Option<String>,
    #[serde(default)]
    pub risk: Risk,
    pub category: Option<String>,
    pub covers: Option<Vec<String>>,
    #[serde(default)]
    pub unless: Words,
    #[serde(default)]
    pub unless_parent: Words,
    /// A regular expression that an argument or the standard input must match.
    pub text: Option<String>,
    #[serde(default)]
    pub when: Vec<Condition>,
    /// The folders in which the rule applies.
    #[serde(default, rename = "in")]
    pub folders: Words,
    /// A later layer's rule with a wildcard overrules this one only if it has one of these words.
    #[serde(default)]
    pub named_by: Words,
    #[serde(default)]
    pub locked: bool,
    /// Who may say yes, in the place of those under `[approval]`.
    pub approvers: Option<Vec<Approver>>,
}

impl Command {
    /// A rule with approvers of its own would be of no use if the user could allow what it asks.
    pub fn is_locked(&self) -> bool {
        self.locked || self.approvers.is_some()
    }

    pub fn approver_list(&self) -> ApproverList {
        let names = |list: &Vec<Approver>| {
            list.iter()
                .map(Approver::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        };
        self.approvers
            .as_ref()
            .map_or(ApproverList::General, |list| {
                ApproverList::OfRule(names(list))
            })
    }
}

/// Something about a command that its words alone do not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    DeletesOutside,
    DeletesWorkspace,
    DeletesUnknown,
    RunsDownload,
    /// An operand after the first names a file, and no branch.
    NamesFile,
    /// Its folder is no cache, and no scratch folder that the run made.
    InLastingFolder,
    /// It is in no run, or an operand is not a URL whose requests the run's proxy judges one by one.
    Uninspected,
    /// It is in no run.
    Unguarded,
    /// The run has changed no variable that says what it acts on, such as `KUBECONFIG`.
    SameTarget,
    /// Its SQL changes rows, definitions or rights, or cannot be read.
    ChangesData,
    /// Its SQL drops a database, a table, a column or all of a table's rows, or cannot be read.
    DropsData,
    /// It may connect to another server than a database that the run started on data that the run made.
    ForeignServer,
    /// It may reach a container engine whose requests warden does not judge one by one.
    Unfiltered,
}

impl Condition {
    pub(crate) fn is_about_sql(&self) -> bool {
        matches!(self, Self::ChangesData | Self::DropsData)
    }

    /// Whether it can hold for a program that no `[[effect]]` describes.
    pub(crate) fn needs_no_effect(&self) -> bool {
        matches!(
            self,
            Self::NamesFile
                | Self::InLastingFolder
                | Self::Uninspected
                | Self::Unguarded
                | Self::SameTarget
                | Self::ForeignServer
                | Self::Unfiltered
        )
    }
}

/// How a program reads its arguments.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Program {
    /// Programs, or a program and its subcommand.
    pub name: Words,
    /// Other names of the first program. These may be globs.
    pub aliases: Words,
    /// Separated by spaces: the spellings of one option joined by `|`, `=` if it takes a value,
    /// and `=?` if it takes one only in the same word.
    pub options: String,
    /// Options that count only before the first operand.
    pub leading: String,
    /// `-name` is one long option, as in Go programs.
    pub single_dash: bool,
    /// The first argument is options even without a dash, as in `tar xf`.
    pub bundled: bool,
    /// From this operand on, nothing is an option.
    pub stop: Option<usize>,
    /// After one of these, nothing is an option.
    pub stop_after: Words,
    /// The option that changes the folder.
    pub chdir: Option<String>,
}

/// What a command does with its arguments. Each list holds selectors, such as `2..` or `-o`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Effect {
    #[serde(rename = "match")]
    pub patterns: Words,
    pub unless: Words,
    pub reads: Words,
    pub writes: Words,
    pub deletes: Words,
    /// Folders that it goes through, and may read nothing of.
    pub walks: Words,
    /// What it reads, writes or deletes includes everything beneath.
    pub recursive: bool,
    /// A command that it starts.
    pub runs: Words,
    /// A command that the same process carries out.
    pub becomes: Words,
    /// Shell text that it runs.
    pub shell: Words,
    pub shell_file: Words,
    /// Code in another language that it runs.
    pub code: Words,
    pub code_file: Words,
    /// Addresses that it connects to.
    pub fetches: Words,
    /// Where it puts content that nobody has read.
    pub downloads: Words,
    /// The language of a database client. The keys below need it.
    pub dialect: Option<Dialect>,
    /// SQL that it runs.
    pub sql: Words,
    pub sql_file: Words,
    /// Variables that name a file of SQL. These are no selectors.
    pub sql_variable: Words,
    /// The database file that the SQL acts on.
    pub database: Words,
}
