//! The two repositories in which an apply runs git: the owner's, and a scratch one for the run's refs and objects.
//!
//! The scratch one has settings of warden's own, so nothing that the run has written is ever read as a setting.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use bstr::{BString, ByteSlice};
use tempfile::TempDir;
use warden_host::tools::Toolchains;
use warden_host::{Machine, as_path, bytes_of};
use warden_layer::{Layer, Repository, Snapshot, beneath};
use warden_policy::{Policy, paths};
use warden_protocol::text;

const MAX_REF_FILE: u64 = 256 << 20;
/// An apply runs none of the owner's hooks and helpers either, since those may run files of the run's.
const SETTINGS: [&str; 4] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.commitGraph=false",
    "log.showSignature=false",
];
/// These would lead git to another repository.
const REDIRECTING: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
];

/// The name of an object, in hexadecimal.
pub type ObjectId = String;

/// What the names of a repository stand for.
#[derive(Default)]
pub struct Refs {
    pub all: BTreeMap<BString, ObjectId>,
    /// The branch that is checked out, or else `HEAD`.
    pub current: BString,
    pub head: Option<ObjectId>,
}

/// One line of git's raw diff.
pub struct Difference {
    pub mode: String,
    pub object: ObjectId,
    pub path: BString,
}

#[derive(Clone)]
pub struct Git {
    program: PathBuf,
    folder: PathBuf,
    variables: Vec<(&'static str, PathBuf)>,
}

impl Git {
    pub fn real(repository: &Repository, policy: &Policy) -> Result<Self> {
        let program = Toolchains::new(policy, &Machine::default()).find_program("git");
        let top = as_path(&repository.top);
        Ok(Self {
            program: program
                .context("git is not installed, or only where a run could change it")?,
            folder: top.into(),
            variables: vec![
                ("GIT_DIR", as_path(&repository.own).into()),
                ("GIT_WORK_TREE", top.into()),
            ],
        })
    }

    pub fn with(&self, name: &'static str, value: impl Into<PathBuf>) -> Self {
        let mut git = self.clone();
        git.variables.push((name, value.into()));
        git
    }

    /// The same, with this folder as its work tree.
    pub fn in_tree(&self, folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            ..self.with("GIT_WORK_TREE", folder)
        }
    }

    /// Runs it with the words of `fixed` and then `given`, whether or not it succeeds.
    pub fn attempt(&self, fixed: &str, given: &[&[u8]], input: &[u8]) -> Result<Output> {
        let mut command = Command::new(&self.program);
        for name in REDIRECTING {
            command.env_remove(name);
        }
        command
            .current_dir(&self.folder)
            .envs([
                ("LC_ALL", "C"),
                ("GIT_NO_REPLACE_OBJECTS", "1"),
                ("GIT_NO_LAZY_FETCH", "1"),
                ("GIT_ALLOW_PROTOCOL", ""),
            ])
            .envs(self.variables.iter().map(|(name, value)| (name, value)))
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
            .args(fixed.split(' '))
            .args(given.iter().map(|word| OsStr::from_bytes(word)));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let stdin = child.stdin.take();
        Ok(std::thread::scope(|scope| {
            // If git ends without reading, its status says why.
            scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
            child.wait_with_output()
        })?)
    }

    pub fn feed(&self, fixed: &str, given: &[&[u8]], input: &[u8]) -> Result<Vec<u8>> {
        let output = self.attempt(fixed, given, input)?;
        let name = fixed.split(' ').next().unwrap_or_default();
        ensure!(
            output.status.success(),
            "git {name} has failed: {}",
            text::visible(output.stderr.trim_ascii())
        );
        Ok(output.stdout)
    }

    pub fn line(&self, fixed: &str, given: &[&[u8]]) -> Result<String> {
        Ok(self
            .feed(fixed, given, b"")?
            .trim_ascii()
            .to_str_lossy()
            .into())
    }

    pub fn refs(&self) -> Result<Refs> {
        let listed = self.feed(
            "for-each-ref --format=%(objectname):%(symref):%(refname)",
            &[],
            b"",
        )?;
        let plain = listed.lines().filter_map(|line| line.split_once_str("::"));
        let branch = self.feed("symbolic-ref --quiet HEAD", &[], b"");
        Ok(Refs {
            all: plain
                .map(|(object, name)| (name.into(), object.to_str_lossy().into()))
                .collect(),
            current: branch.map_or("HEAD".into(), |branch| branch.trim_ascii().into()),
            head: self
                .line("rev-parse --verify --quiet HEAD^{commit}", &[])
                .ok(),
        })
    }

    pub fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool> {
        let output = self.attempt(
            "merge-base --is-ancestor",
            &[older.as_bytes(), newer.as_bytes()],
            b"",
        )?;
        Ok(output.status.success())
    }

    /// What the paths have afterwards, by a command that prints a raw diff.
    pub fn differences(
        &self,
        fixed: &str,
        given: &[&[u8]],
        input: &[u8],
    ) -> Result<Vec<Difference>> {
        let output = self.feed(
            &format!("{fixed} --raw -z --no-abbrev --no-renames"),
            given,
            input,
        )?;
        let mut fields = output.split_str("\0");
        let mut found = Vec::new();
        while let Some(about) = fields.find(|field| field.trim_ascii().starts_with(b":")) {
            let about = about.to_str_lossy();
            if let ([_, mode, _, object, _], Some(path)) = (
                &about.split_whitespace().collect::<Vec<_>>()[..],
                fields.next(),
            ) {
                found.push(Difference {
                    mode: (*mode).into(),
                    object: (*object).into(),
                    path: path.into(),
                });
            }
        }
        Ok(found)
    }

    /// The commit, or else the tree of no commit.
    pub fn or_empty(&self, commit: Option<&ObjectId>) -> Result<ObjectId> {
        commit
            .cloned()
            .map_or_else(|| self.line("hash-object -t tree --stdin", &[]), Ok)
    }
}

/// Holds the run's objects, and can read the owner's too.
pub struct Scratch {
    pub folder: TempDir,
    pub git: Git,
}

impl Scratch {
    pub fn new(
        layer: &Layer,
        repository: &Repository,
        real: &Git,
        present: &Snapshot,
    ) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("scratch-")
            .tempdir_in(&layer.folder)?;
        let objects = folder.path().join("objects");
        let store = paths::attach(&repository.shared, b"objects");
        for (path, _) in beneath(present, &store).filter(|(_, node)| node.size().is_some()) {
            let way = &path[store.len() + 1..];
            let is_pack = way.starts_with(b"pack/pack-")
                && (way.ends_with(b".pack") || way.ends_with(b".idx"));
            if is_pack || way.get(2) == Some(&b'/') {
                let link = objects.join(as_path(way));
                fs::create_dir_all(link.parent().unwrap_or(&objects))?;
                fs::hard_link(layer.folder.join("view").join(as_path(&path[1..])), link)?;
            }
        }
        let frozen = layer
            .header
            .objects
            .iter()
            .position(|known| known.0 == store);
        let frozen = frozen.map(|number| bytes_of(layer.folder.join(format!("objects/{number}"))));
        fs::create_dir_all(objects.join("info"))?;
        fs::write(
            objects.join("info/alternates"),
            bstr::join("\n", [store].into_iter().chain(frozen)),
        )?;

        let mut settings = String::from("[core]\nrepositoryformatversion = 1\n[extensions]\n");
        settings += &format!(
            "objectformat = {}\n",
            real.line("rev-parse --show-object-format", &[])?
        );
        if as_path(&repository.shared).join("reftable").exists() {
            settings += "refstorage = reftable\n";
        }
        fs::write(folder.path().join("config"), settings)?;
        let git = Git {
            program: real.program.clone(),
            folder: folder.path().into(),
            variables: vec![
                ("GIT_OBJECT_DIRECTORY", objects),
                ("GIT_CONFIG_GLOBAL", "/dev/null".into()),
                ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ],
        };
        let mut scratch = Self { folder, git };
        scratch.git = scratch.with_refs(layer, repository, present, "present")?;
        Ok(scratch)
    }

    /// Git for a git folder, of this name, that has the refs which `snapshot` has.
    pub fn with_refs(
        &self,
        layer: &Layer,
        repository: &Repository,
        snapshot: &Snapshot,
        name: &str,
    ) -> Result<Git> {
        let folder = self.folder.path().join(name);
        let put = |way: &[u8], content: &[u8]| -> io::Result<()> {
            let file = folder.join(as_path(way));
            fs::create_dir_all(file.parent().unwrap_or(&folder))?;
            fs::write(file, content)
        };
        fs::create_dir_all(folder.join("refs"))?;
        fs::copy(self.folder.path().join("config"), folder.join("config"))?;
        let Repository { own, shared, .. } = repository;
        if let Ok(shallow) = fs::read(as_path(shared).join("shallow")) {
            put(b"shallow", &shallow)?;
        }
        let files = [(own, "HEAD"), (shared, "packed-refs")]
            .map(|(top, name)| (top, paths::attach(top, name.as_bytes())));
        let in_folders = ["refs", "reftable"].into_iter().flat_map(|name| {
            beneath(snapshot, &paths::attach(shared, name.as_bytes()))
                .map(|(path, _)| (shared, path.clone()))
        });
        for (top, path) in files.into_iter().chain(in_folders) {
            if let Some(node) = snapshot.get(&path)
                && let Some(content) = layer.bytes(node, MAX_REF_FILE)?
            {
                put(&path[top.len() + 1..], &content)?;
            }
        }
        Ok(self.git.with("GIT_DIR", folder))
    }
}
