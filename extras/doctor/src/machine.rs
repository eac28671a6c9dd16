//! What collectors read: a tree of files, and the output of programs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use warden_protocol::text;

use crate::Settings;

pub struct Machine {
    /// `/`, or a fixture.
    pub root: PathBuf,
    pub settings: Settings,
}

impl Machine {
    /// Where an absolute path of that machine is.
    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Empty if there is no such file.
    pub(crate) fn text(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&std::fs::read(self.root.join(path)).unwrap_or_default())
            .trim()
            .into()
    }

    pub(crate) fn number(&self, path: impl AsRef<Path>) -> Option<f64> {
        self.text(path).parse().ok()
    }

    /// The entries of a folder, each with its name, in order.
    pub(crate) fn list(&self, folder: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
        let entries = self
            .root
            .join(folder)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let mut found =
            Vec::from_iter(entries.map(|entry| (text::path(entry.file_name()), entry.path())));
        found.sort();
        found
    }

    /// What one of systemd's programs prints, or `None` on a machine that systemd does not run.
    pub(crate) fn ask_systemd(&self, argv: &[&str]) -> Result<Option<String>> {
        if !self.root.join("run/systemd/system").exists() {
            return Ok(None);
        }
        let output = Command::new(argv[0])
            .args(&argv[1..])
            .env("LC_ALL", "C")
            .env("SYSTEMD_COLORS", "0")
            .stdin(Stdio::null())
            .output()?;
        ensure!(
            output.status.success(),
            "{}: {}",
            argv[0],
            text::visible(output.stderr.trim_ascii())
        );
        Ok(Some(String::from_utf8_lossy(&output.stdout).into()))
    }
}
