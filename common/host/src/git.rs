//! Asks the real git about a repository that a run can change.
//!
//! A repository's settings can make git start filters and helpers. So this git runs under Landlock, and can neither
//! change a file nor start any other program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use bstr::{BString, ByteSlice};
use landlock::{
    ABI, Access, AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus,
};
use warden_policy::{Facts, PolicyView};
use warden_sys::{Pid, mounts};

use crate::as_path;
use crate::tools::{RunningTool, Toolchains};

/// The dynamic loaders of glibc and musl, which the kernel starts for git.
const LOADERS: [&str; 4] = [
    "/lib64/ld-linux-x86-64.so.2",
    "/lib/ld-linux-aarch64.so.1",
    "/lib/ld-musl-x86_64.so.1",
    "/lib/ld-musl-aarch64.so.1",
];
const VARIABLES: [(&str, &str); 6] = [
    ("LC_ALL", "C"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_ALLOW_PROTOCOL", ""),
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_GRAFT_FILE", "/dev/null/none"),
];
const SETTINGS: [&str; 4] = [
    "core.fsmonitor=false",
    "core.quotePath=false",
    "core.commitGraph=false",
    "log.showSignature=false",
];

pub struct Git<'a> {
    tools: Toolchains<'a>,
    folder: BString,
    /// A process in the isolated view in which git is to look, if there is one.
    view_holder: Option<Pid>,
    deadline: Option<Instant>,
}

/// Confines the calling thread, and with it all that the thread starts.
fn confine(git: &Path, root: &str) -> anyhow::Result<()> {
    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V3))?
        .create()?
        .add_rule(PathBeneath::new(
            PathFd::new(root)?,
            AccessFs::ReadFile | AccessFs::ReadDir,
        ))?
        .add_rule(PathBeneath::new(
            PathFd::new("/dev/null")?,
            AccessFs::ReadFile | AccessFs::WriteFile,
        ))?;
    for program in LOADERS
        .iter()
        .map(Path::new)
        .chain([git])
        .flat_map(PathFd::new)
    {
        ruleset = ruleset.add_rule(PathBeneath::new(program, AccessFs::Execute))?;
    }
    anyhow::ensure!(
        ruleset.restrict_self()?.ruleset != RulesetStatus::NotEnforced,
        "this kernel has no Landlock"
    );
    Ok(())
}

impl<'a> Git<'a> {
    pub fn at(folder: &[u8], policy: &'a dyn PolicyView, facts: &'a dyn Facts) -> Self {
        Self {
            tools: Toolchains::new(policy, facts),
            folder: folder.into(),
            view_holder: facts.view_holder(),
            deadline: None,
        }
    }

    /// Whatever is asked of it fails once this time has passed.
    pub fn until(self, deadline: Instant) -> Self {
        Self {
            deadline: Some(deadline),
            ..self
        }
    }

    /// What git prints for the words of `fixed` and then `given`, if it succeeds.
    pub fn output(&self, fixed: &str, given: &[BString]) -> Option<Vec<u8>> {
        let deadline = self.deadline;
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return None;
        }
        let program = self.tools.find_program("git")?;
        let mut command = self.tools.command("git")?;
        let folder = as_path(&self.folder);
        let root = match self.view_holder {
            Some(holder) => {
                mounts::start_in_namespace_of(&mut command, holder, folder).ok()?;
                format!("/proc/{holder}/root")
            }
            None => {
                command.current_dir(folder);
                "/".into()
            }
        };
        command.envs(VARIABLES);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        command
            .args(fixed.split(' '))
            .args(given.iter().map(|word| OsStr::from_bytes(word)));
        std::thread::scope(|scope| {
            let confined = std::thread::Builder::new().spawn_scoped(scope, || {
                confine(&program, &root).ok()?;
                RunningTool::start(&mut command)?.until(deadline).output()
            });
            confined.ok()?.join().ok()?
        })
    }

    /// The same, as the one line that it prints.
    pub fn line(&self, fixed: &str, given: &[BString]) -> Option<BString> {
        Some(
            self.output(fixed, given)?
                .trim_end_with(|end| end == '\n')
                .into(),
        )
    }

    /// The object that a name such as `HEAD~1` or `HEAD:README.md` stands for.
    pub fn object(&self, name: impl Into<BString>) -> Option<BString> {
        self.line(
            "rev-parse --verify --quiet --end-of-options",
            &[name.into()],
        )
    }

    pub fn blob(&self, name: impl Into<BString>) -> Option<Vec<u8>> {
        self.output("cat-file blob", &[self.object(name)?])
    }

    /// The files that git lists with `--raw -z --no-renames`: the blob before, the blob after, and the path.
    pub fn raw_changes(&self, fixed: &str, given: &[BString]) -> Option<Vec<[BString; 3]>> {
        let output = self.output(&format!("{fixed} --raw -z --no-abbrev --no-renames"), given)?;
        let mut fields = output
            .split_str("\0")
            .filter(|field| !field.trim_ascii().is_empty());
        let mut changes = Vec::new();
        while let Some(about) = fields.next() {
            let [_, _, before, after, _] =
                about.trim_ascii().split_str(" ").collect::<Vec<_>>()[..]
            else {
                return None;
            };
            changes.push([before, after, fields.next()?].map(BString::from));
        }
        Some(changes)
    }
}
