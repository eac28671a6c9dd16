//! The files with which a profile has its harness call the hook.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use serde_json::Value;
use warden_host::as_path;
use warden_policy::format::harness::Moment;
use warden_policy::paths::PathPattern;
use warden_protocol::{Context, text};

use super::profile::Harness;

/// What a launch adds for the hook.
#[derive(Default)]
pub struct Additions {
    pub arguments: Vec<String>,
    pub variables: Vec<(String, String)>,
}

impl Harness {
    fn filled(&self, template: &str) -> Result<String> {
        let quoted = |moment| anyhow::Ok(Value::from(self.hook_command(moment)?).to_string());
        Ok(template
            .replace("{{tool_hook}}", &quoted(Moment::Tool)?)
            .replace("{{prompt_hook}}", &quoted(Moment::Prompt)?))
    }

    /// The files that `warden setup` writes, each with its content.
    pub(super) fn installed_files(&self, context: &Context) -> Result<Vec<(PathBuf, String)>> {
        let hook = &self.table.hook;
        let mut files = Vec::new();
        for (name, place) in &hook.install {
            let patterns = PathPattern::expand(place, context)
                .map_err(|cause| anyhow!(text::visible(cause)))?;
            let file = patterns.first().filter(|pattern| pattern.rest.is_none());
            let file =
                file.with_context(|| format!("`{}` names no one file", text::visible(place)))?;
            files.push((
                as_path(&file.base).into(),
                self.filled(hook.files.get(name).map_or("", String::as_str))?,
            ));
        }
        Ok(files)
    }

    /// Writes the files into the run's own `folder`, unless the harness finds them by itself.
    pub(super) fn plug_in(&self, folder: &Path, context: &Context) -> Result<Additions> {
        let installed = self.installed_files(context)?;
        let is_there = |(file, content): &(PathBuf, String)| {
            std::fs::read(file).is_ok_and(|found| found == content.as_bytes())
        };
        if !installed.is_empty() && installed.iter().all(is_there) {
            return Ok(Additions::default());
        }
        let hook = &self.table.hook;
        for (name, template) in &hook.files {
            File::create_new(folder.join(name))?.write_all(self.filled(template)?.as_bytes())?;
        }
        let fill = |template: &str| {
            anyhow::Ok(
                self.filled(template)?
                    .replace("{{folder}}", &folder.to_string_lossy()),
            )
        };
        Ok(Additions {
            arguments: hook
                .arguments
                .iter()
                .map(|word| fill(word))
                .collect::<Result<_>>()?,
            variables: hook
                .variables
                .iter()
                .map(|(name, value)| Ok((name.clone(), fill(value)?)))
                .collect::<Result<_>>()?,
        })
    }
}
