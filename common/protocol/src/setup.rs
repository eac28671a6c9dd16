//! What a gate needs to know about its run.

use std::collections::{BTreeMap, BTreeSet};

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::{Always, Ceilings, Check};

/// Policy layers, earliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Builtin,
    System,
    User,
    Workspace,
}

/// The text of one policy file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub layer: Layer,
    /// Its path, as shown to people.
    pub name: String,
    pub text: String,
    /// Whether what it widens applies. What it narrows always does.
    pub trusted: bool,
    /// Present if it applies only to runs in this zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
}

impl Source {
    /// A trusted file that belongs to no zone.
    pub fn new(layer: Layer, name: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            layer,
            name: name.into(),
            text: text.into(),
            trusted: true,
            zone: None,
        }
    }
}

/// The places that a policy's paths refer to. All are absolute, with links resolved.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Context {
    pub home: BString,
    pub workspace: Option<BString>,
    /// The folders from where the command was started up to the workspace, without that.
    #[serde(default)]
    pub start_folders: Vec<BString>,
    /// Where `.git` leads elsewhere, as in a linked worktree or a submodule: its own git folder, and the repository's shared one.
    pub git_folders: Option<(BString, BString)>,
    /// What settings and links make git run or read, for the repository and its submodules.
    #[serde(default)]
    pub git_hooks: Vec<BString>,
    /// The URLs of the repository's remotes. One that is added during a run does not count.
    #[serde(default)]
    pub git_remotes: Vec<String>,
    /// The files that the repository's settings include.
    #[serde(default)]
    pub git_includes: Vec<BString>,
    /// The commit that was checked out at the launch.
    #[serde(default)]
    pub git_head: Option<String>,
    #[serde(default)]
    pub git_identity: GitIdentity,
    /// The socket of the user's container engine.
    #[serde(default)]
    pub engine: Option<BString>,
    /// The hosts that `gh` is logged in to.
    #[serde(default)]
    pub forges: Vec<String>,
    /// What the owner's own settings name.
    #[serde(default)]
    pub named: Vec<Named>,
    /// The files and folders in which the owner names those.
    #[serde(default)]
    pub naming: Vec<BString>,
    /// The worktrees that the run has added outside the workspace's folder.
    #[serde(default)]
    pub worktrees: Vec<BString>,
    /// The caches that tools have made for themselves in runs.
    #[serde(default)]
    pub caches: Vec<BString>,
    /// Whether a gate opens each file, and so can show a masked copy.
    #[serde(default)]
    pub masks_files: bool,
    /// Whether the run works on a private view, in which its changes stay until they are applied.
    #[serde(default)]
    pub is_isolated: bool,
    pub tmpdir: BString,
    /// The folder of the user's own policy.
    pub config: BString,
    /// warden's state and sockets, which a run can neither read nor change.
    pub sealed: Vec<BString>,
    /// warden's policies and programs, which a run cannot change.
    pub frozen: Vec<BString>,
    /// The launcher's environment.
    pub variables: BTreeMap<String, BString>,
    /// The variables that the launch passes on though they look like secrets, as patterns.
    #[serde(default)]
    pub passed: Vec<String>,
    #[serde(default)]
    pub profile: Option<Profile>,
    #[serde(default)]
    pub zone: Option<String>,
    /// The command of the run, whose first word has been looked up.
    #[serde(default)]
    pub command: Vec<BString>,
    #[serde(default)]
    pub terms: Option<Terms>,
}

impl Context {
    /// The folder that an answer belongs to. Runs with no workspace share the home folder's answers.
    pub fn project(&self) -> &BString {
        self.workspace.as_ref().unwrap_or(&self.home)
    }
}

/// How git's settings say who the owner is. Each list has the values of every included file, on any condition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GitIdentity {
    pub ssh_commands: Vec<String>,
    pub signing_keys: Vec<String>,
    pub emails: Vec<String>,
}

/// A file or a folder that the owner's settings lead to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Named {
    pub path: BString,
    /// The file or the link that names it.
    pub by: BString,
    pub kind: NamedKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NamedKind {
    GitSettings,
    ShellScript,
    /// Programs, hooks, instructions and lists, which are read as they are.
    Plain,
}

/// How a contract narrows its run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    /// Beside these, only what toolchains need is open.
    pub readable: Vec<BString>,
    pub writable: Vec<BString>,
    /// The files that the command may start, if that is not left to the policy.
    pub programs: Option<Vec<BString>>,
    /// The contract's grants and its rules for hosts, as a policy file.
    pub rules: String,
    /// What the owner has approved. What a built-in rule asks about it is answered.
    pub approved: Check,
}

/// One more fragment, for a single run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Profile {
    Builtin(String),
    File(BString),
    /// A file with a `[harness]` table.
    Harness {
        name: String,
        file: BString,
    },
}

/// Written by the launcher and read by the gate. The daemon passes it on unread.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub context: Context,
    pub sources: Vec<Source>,
    /// The file of the user layer, where "always" writes.
    pub user_policy: BString,
    /// The user's state folder, which holds workspace trust.
    pub state: BString,
    pub interactive: bool,
    /// The Landlock ABI that the floor was built for.
    pub landlock: u32,
    /// Absent with `--files kernel` and with `--isolated`.
    #[serde(default)]
    pub brokered: Option<Brokered>,
    #[serde(default)]
    pub isolated: Option<Isolated>,
    /// What the launcher has made for this run in a scratch folder.
    #[serde(default)]
    pub own_folders: Vec<BString>,
    pub network: Network,
    /// Whether the launcher found that it may make no network namespace. In system mode the gate makes that, later.
    #[serde(default)]
    pub shares_network: bool,
    /// Those that the command line gives.
    pub ceilings: Ceilings,
    /// Present in learn mode.
    #[serde(default)]
    pub learning: Option<Learning>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Learning {
    /// Where the gate notes what the policy objects to.
    pub lessons: BString,
    /// The hosts that the workspace's policy grants whole, whose TLS is therefore not opened.
    pub spliced: Vec<String>,
}

/// What a run's proxy needs, and the run must not see.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    /// The key of the run's certificate authority, in PEM.
    pub authority: String,
    /// Its certificate.
    #[serde(default)]
    pub certificate: String,
    /// The file of the authorities that origins are verified against, and more of them in PEM.
    pub roots: Option<BString>,
    pub more_roots: String,
    pub credentials: Vec<Credential>,
    /// The variables that the launcher has set for the run, as `NAME=value`.
    pub given: Vec<BString>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Credential {
    /// As the policy has it.
    pub host: String,
    pub header: String,
    pub placeholder: String,
    pub secret: String,
    /// The header's whole value, with `{}` for the secret, if it is to be set whatever the run sends.
    pub format: Option<String>,
}

/// What a gate could get of the kernel.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct GateFeatures {
    pub has_namespace: bool,
}

/// What the kernel opens to a run whose files are brokered. The gate does the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Brokered {
    pub readable: BTreeSet<BString>,
    /// The programs that may be read wherever they lie: the command, and warden.
    pub programs: Vec<BString>,
    /// A folder of empty folders that the floor holds. The gate moves one to where the run makes a new folder.
    #[serde(default)]
    pub spares: Option<BString>,
}

impl Setup {
    /// Whether what the run does to files can be taken back.
    pub fn saves_changes(&self) -> bool {
        self.brokered.is_some() || self.isolated.is_some()
    }
}

/// The private view that the launcher has built for an isolated run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Isolated {
    /// The folder of its layer.
    pub layer: BString,
    /// The secrets that have a placeholder in it.
    pub secrets: Vec<Slot>,
    /// The files of the harness's sign-in, which the gate keeps equal to the real ones.
    pub sign_ins: Vec<BString>,
}

/// A secret in its place. Its placeholder becomes the value again there, and nowhere else.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot {
    /// Empty for a variable of the launcher's.
    pub file: BString,
    pub key: String,
    pub value: BString,
    /// Whether the value is known for a secret only from another file.
    pub is_borrowed: bool,
}

/// A user, as the kernel described one of their processes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// From the system daemon to a helper, after the helper has sent its process id and its [`GateFeatures`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub account: Account,
    pub system: Vec<Source>,
    pub task: Task,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// Be the gate of a run. Carries the listener, the [`Setup`] and the notes of any earlier gate.
    Guard { run: String, keeper: i32 },
    /// Judge as `warden check` would in `folder`, and send back a [`crate::Checked`].
    Check { check: Check, folder: BString },
    /// Add the rule of an "always" and say so. It stays if the daemon then sends [`crate::Reply::Done`].
    AddRule(Always),
    /// Become `warden review`, which sends back a [`crate::phone::Review`] or else why there is none.
    Review {
        run: String,
        state_home: Option<String>,
    },
}
