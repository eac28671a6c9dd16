//! Discards the volumes that a run's containers have left.

use std::path::Path;

use anyhow::{Context, Result};
use warden_host::as_path;
use warden_host::volumes::Volumes;
use warden_protocol::text;

pub struct Kept(Vec<Volumes>);

impl Kept {
    pub fn of(state: &Path, runs: &[String]) -> Result<Self> {
        let is_id = |run: &&String| run.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Ok(Self(
            runs.iter()
                .filter(is_id)
                .map(|run| Volumes::of(state, run))
                .collect::<Result<_, _>>()?,
        ))
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|volumes| volumes.names.len()).sum()
    }

    pub fn discard(self) -> Result<()> {
        for mut volumes in self.0 {
            while let Some(name) = volumes.names.pop() {
                warden_proxy::engine::remove_volume(as_path(&volumes.engine), &name).with_context(
                    || {
                        format!(
                            "cannot remove the volume {} from the engine at {}",
                            text::visible(&name),
                            text::visible(&volumes.engine)
                        )
                    },
                )?;
                volumes.save()?;
            }
        }
        Ok(())
    }
}
