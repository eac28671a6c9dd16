//! The project in which contracts are given, and how a manifest names paths so that it fits another checkout.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use bstr::BString;
use sha2::{Digest, Sha256};
use warden_host::{Machine, as_path, bytes_of};
use warden_policy::{Facts, paths};
use warden_protocol::places::UserFolders;
use warden_protocol::{Context, text};

use crate::Edition;

#[derive(Clone)]
pub struct Site {
    /// The workspace, which holds `.warden`.
    pub root: PathBuf,
    /// Where the command was given.
    pub folder: PathBuf,
    pub user: UserFolders,
    pub context: Context,
    /// What a step of a definition may write, unless it says otherwise. With none, that is the step's own folder.
    pub writable: Option<PathBuf>,
    pub edition: Edition,
}

impl Site {
    pub fn at(folder: &Path) -> Result<Self> {
        let user = UserFolders::find()?;
        let context = warden_host::discover(folder, &user, &user.config.join("policy.toml"));
        let root = context
            .workspace
            .as_ref()
            .map_or(folder, |top| as_path(top))
            .to_owned();
        Ok(Self {
            writable: context.workspace.as_ref().map(|_| root.clone()),
            edition: Edition::Current,
            root,
            folder: folder.into(),
            user,
            context,
        })
    }

    pub fn here() -> Result<Self> {
        Self::at(&std::env::current_dir().context("cannot find the current folder")?)
    }

    /// The same, as it was for the approvals of 0.1.0.
    pub fn in_first_edition(&self) -> Self {
        Self {
            writable: None,
            edition: Edition::First,
            ..self.clone()
        }
    }

    /// The same, where no step writes above `top` by default.
    pub fn writing_within(mut self, top: &Path) -> Self {
        if self.writable.is_some() && top.starts_with(&self.root) {
            self.writable = Some(top.into());
        }
        self
    }

    /// The `writablePaths` of a definition's step that runs in `folder`, and names none.
    pub(crate) fn usual_writable(&self, folder: &Path) -> String {
        let folder = self.resolve(&bytes_of(folder), &self.folder);
        match &self.writable {
            Some(top) if as_path(&folder).starts_with(top) => top.to_string_lossy().into(),
            _ => ".".into(),
        }
    }

    pub fn own(&self, name: &str) -> PathBuf {
        self.root.join(".warden").join(name)
    }

    fn resolve(&self, written: &[u8], from: &Path) -> BString {
        let path = paths::attach(
            &bytes_of(from),
            &paths::expand_home(&self.context.home, written),
        );
        Machine::default().resolve(&path)
    }

    /// A path as a manifest has it: with no links, and from the project or the home folder if it lies there or beside it.
    pub fn portable(&self, written: impl AsRef<Path>, from: &Path) -> Result<String> {
        let path = self.resolve(&bytes_of(written.as_ref()), from);
        let root = bytes_of(&self.root);
        let above = paths::ancestors(&root)
            .nth(1)
            .filter(|above| !paths::is_within(&self.context.home, above));
        let places = [
            ("", Some(root.as_slice())),
            ("../", above),
            ("~/", Some(&self.context.home)),
        ];
        let (token, rest) = places
            .into_iter()
            .find_map(|(token, place)| Some((token, paths::relative(&path, place?)?)))
            .unwrap_or(("", &path));
        let rest = str::from_utf8(rest).with_context(|| {
            format!(
                "{} is not UTF-8, so no manifest can hold it",
                text::visible(&path)
            )
        })?;
        Ok(match (token, rest) {
            ("", "") => ".".into(),
            ("", rest) if rest.starts_with('~') => format!("./{rest}"),
            _ => format!("{token}{rest}"),
        })
    }

    pub fn absolute(&self, portable: &str) -> PathBuf {
        as_path(&self.resolve(portable.as_bytes(), &self.root)).into()
    }

    /// The SHA-256 of a file's content.
    pub fn digest(path: &Path) -> Result<String> {
        let read = || {
            ensure!(path.metadata()?.is_file(), "it is no regular file");
            let mut file = File::open(path)?;
            let mut digest = Sha256::new();
            let mut buffer = vec![0; 64 << 10];
            loop {
                match file.read(&mut buffer)? {
                    0 => return Ok(hex::encode(digest.finalize())),
                    length => digest.update(&buffer[..length]),
                }
            }
        };
        read().with_context(|| format!("cannot hash {}", text::path(path)))
    }
}
