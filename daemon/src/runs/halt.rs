//! The switch that keeps every agent stopped, over restarts and reboots.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::storage::durable;
use crate::util::Lock;

pub struct Halt {
    file: PathBuf,
    /// What each launch is told.
    notice: Lock<Option<String>>,
}

impl Halt {
    /// A file that cannot be read counts as a halt.
    pub fn open(file: PathBuf) -> Self {
        let notice = durable::load(&file)
            .unwrap_or_else(|error| Some(format!("all agents are halted, since {error:#}")));
        Self {
            file,
            notice: Lock::new(notice),
        }
    }

    pub fn notice(&self) -> Option<String> {
        self.notice.lock().clone()
    }

    pub fn ensure_lifted(&self) -> Result<()> {
        match self.notice() {
            Some(notice) => {
                bail!("{notice}; an administrator's `wardend halt --lift` lets them start again")
            }
            None => Ok(()),
        }
    }

    /// It takes effect even on a full disk.
    pub fn set(&self, notice: Option<String>) -> Result<()> {
        let mut current = self.notice.lock();
        *current = notice;
        durable::save(&self.file, &*current).context("that holds only until wardend stops")
    }
}
