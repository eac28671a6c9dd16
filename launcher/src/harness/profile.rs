//! A harness, as its profile describes it.

use std::path::Path;

use anyhow::{Context, Result};
use warden_host::harness::{find_profile, table};
use warden_policy::format::harness::{self as format, Moment};
use warden_protocol::places::UserFolders;
use warden_protocol::{Profile, text};

/// How long a harness is told to wait for its hook. One that gives up lets the tool run, so the hook ends sooner.
pub const HOOK_SECONDS: u64 = 600;
pub const MOMENTS: [Moment; 2] = [Moment::Tool, Moment::Prompt];

pub struct Harness {
    pub(super) name: String,
    pub profile: Profile,
    pub(super) table: format::Harness,
}

impl Harness {
    /// Gives `None` for a fragment that is no harness's.
    pub(super) fn of(profile: &Profile) -> Result<Option<Self>> {
        let (Profile::Builtin(name) | Profile::Harness { name, .. }) = profile else {
            return Ok(None);
        };
        Ok(table(profile)?.map(|table| Self {
            name: name.clone(),
            profile: profile.clone(),
            table,
        }))
    }

    /// By the name or the file of its profile.
    pub fn find(name: &Path) -> Result<Self> {
        // A hook may be started in a folder that has been deleted.
        let folder = std::env::current_dir().unwrap_or_default();
        let profile = find_profile(name, &folder, &UserFolders::find()?.config)?;
        Self::of(&profile)?
            .with_context(|| format!("the profile `{}` has no [harness] table", text::path(name)))
    }

    pub(super) fn event(&self, moment: Moment) -> &str {
        let hook = &self.table.hook;
        match moment {
            Moment::Tool => hook.tool_event.as_deref().unwrap_or("PreToolUse"),
            Moment::Prompt => hook.prompt_event.as_deref().unwrap_or("UserPromptSubmit"),
        }
    }

    pub(super) fn takes_news(&self, moment: Moment) -> bool {
        self.table.hook.takes_news.contains(&moment)
    }

    /// The line for a shell that calls the hook.
    pub(super) fn hook_command(&self, moment: Moment) -> Result<String> {
        let program = std::env::current_exe().context("cannot find warden's own file")?;
        let program = text::shell_word(program.to_str().context("warden's own path is not UTF-8")?);
        let name = match &self.profile {
            Profile::Harness { file, .. } => {
                str::from_utf8(file).context("the profile's path is not UTF-8")?
            }
            _ => &self.name,
        };
        let on_failure = match moment {
            // Any status but 2 lets the tool run, so the shell turns each failure into that.
            Moment::Tool => {
                "{ [ $? = 2 ] || echo 'warden: its hook failed, so this is refused.' >&2; exit 2; }"
            }
            Moment::Prompt => "true",
        };
        Ok(format!(
            "{program} hook {} || {on_failure}",
            text::shell_word(name)
        ))
    }
}
