//! Git's own files: which of them steer it, and which settings make it run code.

use bstr::{BString, ByteSlice};
use warden_protocol::{Context, text};

use crate::command::shown;
use crate::content::Role;
use crate::{Facts, Policy, glob, paths};

/// Settings whose value git runs, or that lead it to other settings or files. In lower case.
const RUNS_CODE: &str = "*command *cmd *program *helper *editor *.pager pager.* *hook hook.* *.path \
    core.{hookspath,fsmonitor,askpass,gitproxy,worktree} init.templatedir diff.{external,tool,guitool} *.textconv \
    merge.{tool,guitool,*.driver} filter.* interactive.difffilter remote.*.{uploadpack,receivepack,vcs} protocol.*allow \
    sendemail.*smtpserver imap.tunnel {web,help}.browser man.* instaweb.* lfs.{customtransfer,extension}.* \
    lfs.*standalonetransferagent";
/// The subcommands that an alias may stand for. None takes a command among its arguments.
const PLAIN_ALIASES: &str = "add blame branch checkout cherry-pick commit describe diff log ls-files merge mv reflog \
    remote reset restore rev-parse revert rm shortlog show stash status switch tag worktree";

/// The role of a protected file that git writes in ordinary work.
pub(crate) fn role(path: &[u8], context: &Context) -> Option<Role> {
    let role = match paths::name(path) {
        b".git" => return Some(Role::Pointer),
        b"commondir" => Role::Pointer,
        b"config" | b"config.worktree" => Role::Settings,
        _ => return None,
    };
    let way = paths::relative(path, folder_of(path, context)?)?;
    (!way.split_str("/").any(|step| step == b"hooks")).then_some(role)
}

/// The git folder that `path` is, or lies in.
pub fn folder_of<'a>(path: &'a [u8], context: &Context) -> Option<&'a [u8]> {
    let is_shared = |folder: &[u8]| {
        context
            .git_folders
            .as_ref()
            .is_some_and(|(_, shared)| shared == folder)
    };
    paths::ancestors(path).find(|folder| folder.ends_with(b"/.git") || is_shared(folder))
}

/// For a run in a linked worktree: the git folder of the worktree that `path` is, or lies in.
pub fn worktree_of<'a>(path: &'a [u8], context: &Context) -> Option<&'a [u8]> {
    let (own, _) = context
        .git_folders
        .as_ref()
        .filter(|(own, shared)| own != shared)?;
    let list = paths::ancestors(own).nth(1);
    paths::ancestors(path).find(|folder| paths::ancestors(folder).nth(1) == list)
}

/// One `section.subsection.name = value`.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub key: BString,
    pub value: BString,
}

/// After the `[`. Only the two forms that git itself writes are taken.
fn section(text: &mut &[u8]) -> Option<Vec<u8>> {
    let mut name = take(text, |byte| {
        byte.is_ascii_alphanumeric() || b"-.".contains(&byte)
    })
    .to_ascii_lowercase();
    if !take(text, |byte| b" \t".contains(&byte)).is_empty() {
        *text = text.strip_prefix(b"\"")?;
        name.push(b'.');
        loop {
            name.push(match *text.split_off_first()? {
                b'"' => break,
                b'\\' => *text.split_off_first().filter(|byte| **byte != b'\n')?,
                b'\n' => return None,
                byte => byte,
            });
        }
    }
    *text = text.strip_prefix(b"]")?;
    Some(name)
}

/// After the `=`.
fn value(text: &mut &[u8]) -> Option<BString> {
    let (mut value, mut is_quoted) = (Vec::new(), false);
    while let Some(&byte) = text.split_off_first().filter(|byte| **byte != b'\n') {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'#' | b';' if !is_quoted => _ = take(text, |byte| byte != b'\n'),
            b'\\' => match *text.split_off_first()? {
                b'\n' => {}
                b'n' => value.push(b'\n'),
                b't' => value.push(b'\t'),
                b'b' => value.push(8),
                plain @ (b'\\' | b'"') => value.push(plain),
                _ => return None,
            },
            _ => value.push(byte),
        }
    }
    (!is_quoted).then(|| value.trim_ascii().into())
}

fn take<'a>(text: &mut &'a [u8], wanted: impl Fn(u8) -> bool) -> &'a [u8] {
    text.split_off(..text.iter().take_while(|byte| wanted(**byte)).count())
        .unwrap_or_default()
}

/// The settings in a file, or `None` if git might read it otherwise.
pub fn parse(content: &[u8]) -> Option<Vec<Setting>> {
    let content = content
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(content)
        .replace("\r\n", "\n");
    let (mut text, mut current, mut settings) = (content.as_slice(), Vec::new(), Vec::new());
    while let Some(&first) = text.first() {
        match first {
            b' ' | b'\t' | b'\n' => text = &text[1..],
            b'#' | b';' => _ = take(&mut text, |byte| byte != b'\n'),
            b'[' => {
                text = &text[1..];
                current = section(&mut text)?;
            }
            _ => {
                let name = take(&mut text, |byte| {
                    byte.is_ascii_alphanumeric() || byte == b'-'
                })
                .to_ascii_lowercase();
                take(&mut text, |byte| b" \t".contains(&byte));
                let value = match text.split_off_first() {
                    None | Some(b'\n') => "true".into(),
                    Some(b'=') => value(&mut text)?,
                    Some(_) => return None,
                };
                settings.push(Setting {
                    key: [&current[..], b".", &name].concat().into(),
                    value,
                });
            }
        }
    }
    (!content.contains(&0)).then_some(settings)
}

impl Setting {
    /// Whether git could come to run a command because of it.
    pub fn runs_code(&self) -> bool {
        let (key, value) = (self.key.to_ascii_lowercase(), &self.value);
        let is = |keys: &str| {
            keys.split_whitespace()
                .any(|known| glob::matches_word(known.as_bytes(), &key))
        };
        let is_switch = ["true", "false"]
            .iter()
            .any(|switch| value.eq_ignore_ascii_case(switch.as_bytes()));
        let names_helper = |url: &[u8]| {
            url.split_str("/")
                .next()
                .is_some_and(|head| head.contains_str("::") && !head.contains(&b'['))
        };
        match () {
            _ if is("alias.*") => {
                !PLAIN_ALIASES
                    .split_whitespace()
                    .any(|plain| value.split_str(" ").next() == Some(plain.as_bytes()))
                    || value.contains_str("--output")
            }
            _ if is("submodule.*.update") => value.starts_with(b"!"),
            _ if is("*.url *.pushurl branch.*remote") => names_helper(value),
            _ if is("url.*") => names_helper(&key),
            _ if is("core.fsmonitor pager.* filter.*.required") && is_switch => false,
            _ => is(RUNS_CODE) && !is("submodule.*.path"),
        }
    }
}

/// The settings that run code and that `new` adds to `old`, or `None` if `new` cannot be read.
fn risky_additions(old: &[u8], new: &[u8]) -> Option<Vec<Setting>> {
    let risky = |settings: Vec<Setting>| settings.into_iter().filter(Setting::runs_code);
    let known: Vec<_> = risky(parse(old).unwrap_or_default()).collect();
    Some(
        risky(parse(new)?)
            .filter(|setting| !known.contains(setting))
            .collect(),
    )
}

impl Policy {
    /// Whether the workspace's own repository is steered by this file.
    pub fn steers_own_repository(&self, path: &[u8]) -> bool {
        let top = self
            .context
            .workspace
            .as_ref()
            .map(|top| paths::attach(top, b".git"));
        let mut folders = top.iter().chain(
            self.context
                .git_folders
                .iter()
                .flat_map(|(own, shared)| [own, shared]),
        );
        top.as_ref().is_some_and(|top| top == path)
            || folders.any(|folder| paths::ancestors(path).nth(1) == Some(folder))
    }

    pub(crate) fn git_objection(
        &self,
        path: &[u8],
        role: Role,
        old: &[u8],
        new: &[u8],
        facts: &dyn Facts,
    ) -> Option<String> {
        let is_own = self.steers_own_repository(path);
        if role == Role::Pointer {
            let is_safe = !is_own && self.is_safe_pointer(path, new, facts);
            return (!is_safe).then(|| {
                format!(
                    "it would lead git to other settings and hooks: {}",
                    shown(new.trim_ascii())
                )
            });
        }
        let Some(mut added) = risky_additions(old, new) else {
            return Some("warden cannot read these git settings".into());
        };
        // A submodule's git folder names its work tree.
        let is_inside = |value: &[u8]| {
            self.is_in_workspace(&facts.resolve(&paths::attach(&paths::join(path, b".."), value)))
        };
        added
            .retain(|Setting { key, value }| is_own || key != "core.worktree" || !is_inside(value));
        let settings: Vec<_> = added
            .iter()
            .map(|Setting { key, value }| format!("{} = {}", shown(key), shown(value)))
            .collect();
        (!added.is_empty()).then(|| {
            format!(
                "git would later run this, outside the guard: {}",
                text::shortened(settings.join("; "), 2048)
            )
        })
    }
}
