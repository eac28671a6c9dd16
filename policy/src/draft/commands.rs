//! The rule for a command that a run started.

use bstr::BString;
use warden_protocol::AllowRule;
use warden_protocol::mask::masked;

use crate::command::quoted;
use crate::{Policy, paths};

impl Policy {
    /// `None` for one with a secret among its arguments, which does not belong in a shared file.
    pub(super) fn command_grant(
        &self,
        words: &[BString],
        folder: &[u8],
        is_unlisted: bool,
    ) -> Option<AllowRule> {
        let (name, arguments) = words.split_first()?;
        // Its arguments mean nothing to any rule, and differ from one build to the next.
        if is_unlisted && !self.has_rules_for(name) {
            return Some(AllowRule::Command {
                pattern: format!("{} **", quoted(name)?),
                folder: "/**".into(),
                same_target: false,
            });
        }
        let word = |word: &BString| match paths::by_place(word, &self.context) {
            ("$TMPDIR/", _) if is_unlisted => Some("$TMPDIR/*".into()),
            (token, rest) if !rest.is_empty() => Some(format!("{token}{}", quoted(rest)?)),
            _ => quoted(word),
        };
        let pattern = [quoted(name)]
            .into_iter()
            .chain(arguments.iter().map(word))
            .collect::<Option<Vec<_>>>()?
            .join(" ");
        let folder = paths::portable(folder, &self.context)?;
        let folder = folder
            .strip_suffix('/')
            .filter(|place| !place.is_empty())
            .unwrap_or(&folder)
            .into();
        (masked(&pattern) == pattern).then_some(AllowRule::Command {
            pattern,
            folder,
            same_target: false,
        })
    }
}
