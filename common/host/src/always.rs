//! Adds the rule of an "always" to the user's policy, and takes it out again if the answer does not come to count.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use rustix::fs::Access;
use rustix::io::Errno;
use warden_policy::{Facts, NoFacts, Policy, edit};
use warden_protocol::{Always, Context, Layer, Source};

use crate::{Machine, as_path, files};

/// A rule that is on disk.
pub struct AddedRule {
    file: PathBuf,
    before: String,
    after: String,
}

/// A rule in a file that does not compile would allow nothing.
fn ensure_compiles(always: &Always, text: &str) -> Result<()> {
    let context = Context {
        home: "/home/user".into(),
        tmpdir: "/tmp".into(),
        workspace: Some(always.project.as_str().into()),
        ..Context::default()
    };
    Policy::compile(
        &[Source::new(Layer::User, &always.file, text)],
        context,
        &NoFacts,
    )?;
    Ok(())
}

/// The file is replaced and not written to, which its own mode would not stop.
fn ensure_writable(file: &Path) -> Result<()> {
    match rustix::fs::access(file, Access::WRITE_OK) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(io::Error::from(error).into()),
    }
}

impl AddedRule {
    pub fn add(always: &Always) -> Result<Self> {
        Self::try_add(always).with_context(|| format!("cannot add the rule to {}", always.file))
    }

    fn try_add(always: &Always) -> Result<Self> {
        ensure!(always.file.starts_with('/'), "its path is not absolute");
        let file = as_path(&Machine::default().resolve(always.file.as_bytes())).to_owned();
        ensure_writable(&file)?;
        files::rewrite(&file, |before| {
            ensure_compiles(always, before)?;
            let after = edit::with_grant(before, &always.project, &always.grant)
                .map_err(|cause| anyhow!(cause))?;
            ensure_compiles(always, &after)?;
            Ok((
                after.clone(),
                Self {
                    file: file.clone(),
                    before: before.into(),
                    after,
                },
            ))
        })
    }

    /// Puts the earlier text back, unless the file has been edited since.
    pub fn take_back(self) -> Result<()> {
        files::rewrite(&self.file, |text| {
            ensure!(
                text == self.after,
                "the policy has been edited since the rule was added"
            );
            Ok((self.before.clone(), ()))
        })
    }
}
