//! The rule that "always" writes. It is offered only where it allows what the card shows, and no more.

use warden_protocol::{AllowRule, Always, text};

use crate::{Category, Facts, FileKind, Policy, Subject, Verdict, edit, holds_secret, paths};

/// The longest rule that a card shows whole, in bytes.
const MAX_RULE: usize = 1000;
/// The folders of a home in which all programs keep their settings and data.
const SHARED_FOLDERS: [&str; 6] = [
    ".config",
    ".cache",
    ".local/share",
    ".local/state",
    ".var/app",
    "snap",
];
/// The variables that move those.
const SHARED_VARIABLES: [&str; 5] = [
    "XDG_CONFIG_HOME",
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "XDG_RUNTIME_DIR",
];

/// `path` as text, if that loses nothing.
fn lossless(path: &[u8]) -> Option<String> {
    let shown = text::visible(path);
    (shown.as_bytes() == path).then_some(shown)
}

impl Policy {
    /// Whether a folder holds too much for one key to grant: a home, all programs' settings, or `/etc` and its like.
    pub fn is_too_wide(&self, folder: &[u8], facts: &dyn Facts) -> bool {
        let context = &self.context;
        if matches!(
            paths::ancestors(folder).nth(1),
            None | Some(b"/" | b"/home")
        ) {
            return true;
        }
        let in_home = SHARED_FOLDERS
            .iter()
            .map(|name| paths::attach(&context.home, name.as_bytes()));
        let moved = SHARED_VARIABLES
            .iter()
            .filter_map(|name| context.variables.get(*name).cloned());
        in_home
            .chain(moved.filter(|place| place.starts_with(b"/")))
            .any(|place| {
                paths::is_within(&place, folder) || paths::is_within(&facts.resolve(&place), folder)
            })
    }

    /// The verdict's grant, where that can be made to allow its target alone.
    fn exact_rule(&self, verdict: &Verdict, facts: &dyn Facts) -> Option<AllowRule> {
        let grant = verdict.allow_rule.clone()?;
        let is_exact = match (&verdict.subject, &grant) {
            // A rule for a folder's path is one for all in it.
            // An install's rule is for all of its places.
            (Subject::File { .. }, AllowRule::Write(pattern)) if pattern.starts_with("~/{") => {
                false
            }
            (Subject::File { path, .. }, _) => {
                path.exact().is_some_and(|path| match facts.kind(path) {
                    Some(kind) => kind != FileKind::Folder,
                    None => !self.is_too_wide(path, facts),
                })
            }
            (Subject::Folder { path, .. }, _) => !self.is_too_wide(path, facts),
            (
                Subject::Command {
                    words,
                    folder: place,
                },
                AllowRule::Command {
                    pattern, folder, ..
                },
            ) => {
                let rule = AllowRule::Command {
                    pattern: pattern.clone(),
                    folder: folder.clone(),
                    same_target: true,
                };
                return words
                    .iter()
                    .chain([place])
                    .all(|word| word.exact().is_some())
                    .then_some(rule);
            }
            // `mcp__NAME` stands for a whole server.
            (_, AllowRule::Tool(name)) => {
                !name.starts_with("mcp__") || name.matches("__").count() > 1
            }
            _ => true,
        };
        // A list's entries are read without the blanks around them.
        let is_padded = match &grant {
            AllowRule::Read(entry)
            | AllowRule::Write(entry)
            | AllowRule::Socket(entry)
            | AllowRule::Container(entry)
            | AllowRule::Tool(entry) => entry.trim() != entry,
            _ => false,
        };
        (is_exact && !is_padded).then_some(grant)
    }

    /// The one rule that would answer all of these objections in this project. `file` is the user's policy.
    pub fn always(&self, objections: &[Verdict], file: &[u8], facts: &dyn Facts) -> Option<Always> {
        let (first, others) = objections.split_first()?;
        let grant = self.exact_rule(first, facts)?;
        if others
            .iter()
            .any(|other| self.exact_rule(other, facts).as_ref() != Some(&grant))
        {
            return None;
        }
        let leaves_host = first.category != Category::Push
            && (first.covers.names(&Category::FirstHost) || first.covers.names(&Category::Hosts));
        let always = self
            .always_with(grant, file, facts)
            .filter(|_| !first.subject.holds_secret())?;
        Some(Always {
            leaves_host,
            ..always
        })
    }

    /// This rule for this project, if it is fit to be kept in `file`.
    pub fn always_with(
        &self,
        mut grant: AllowRule,
        file: &[u8],
        facts: &dyn Facts,
    ) -> Option<Always> {
        if let AllowRule::Command { same_target, .. } = &mut grant {
            *same_target = true;
        }
        if holds_secret(&grant) || edit::describe(&grant).len() > MAX_RULE {
            return None;
        }
        // Git would carry the rule to everyone who has a clone.
        if self.is_in_workspace(&facts.resolve(file)) {
            return None;
        }
        Some(Always {
            file: lossless(file)?,
            project: lossless(self.context.project())?,
            grant,
            leaves_host: false,
        })
    }
}
