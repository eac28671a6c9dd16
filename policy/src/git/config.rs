//! Reads git's settings, and knows which of them make it run code.

use bstr::{BString, ByteSlice};

use crate::glob;

/// Settings whose value git runs, or that lead it to other settings or files. In lower case.
const RUNS_CODE: &str = "*command *cmd *program *helper *editor *.pager pager.* *hook hook.* *.path \
    core.{hookspath,fsmonitor,askpass,gitproxy,worktree} init.templatedir diff.{external,tool,guitool} *.textconv \
    merge.{tool,guitool,*.driver} filter.* interactive.difffilter remote.*.{uploadpack,receivepack,vcs} protocol.*allow \
    sendemail.*smtpserver imap.tunnel {web,help}.browser man.* instaweb.* lfs.{customtransfer,extension}.* \
    lfs.*standalonetransferagent";
/// The subcommands that an alias may stand for. None takes a command among its arguments.
const PLAIN_ALIASES: &str = "add blame branch checkout cherry-pick commit describe diff log ls-files merge mv reflog \
    remote reset restore rev-parse revert rm shortlog show stash status switch tag worktree";

/// What `git lfs install` sets.
const LFS_FILTERS: [&str; 5] = [
    "git-lfs clean -- %f",
    "git-lfs smudge -- %f",
    "git-lfs smudge --skip -- %f",
    "git-lfs filter-process",
    "git-lfs filter-process --skip",
];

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
        if is("alias.*") {
            let subcommand = value.split_str(" ").next();
            let is_plain = PLAIN_ALIASES
                .split_whitespace()
                .any(|plain| subcommand == Some(plain.as_bytes()));
            return !is_plain || value.contains_str("--output");
        }
        if is("submodule.*.update") {
            return value.starts_with(b"!");
        }
        if is("*.url *.pushurl branch.*remote") {
            return names_helper(value);
        }
        if is("url.*") {
            return names_helper(&key);
        }
        if is("core.fsmonitor pager.* filter.*.required") && is_switch {
            return false;
        }
        if is("filter.lfs.{clean,smudge,process}") && LFS_FILTERS.iter().any(|usual| value == usual)
        {
            return false;
        }
        is(RUNS_CODE) && !is("submodule.*.path")
    }
}

/// The settings that run code and that `new` adds to `old`, or `None` if `new` cannot be read.
pub(super) fn risky_additions(old: &[u8], new: &[u8]) -> Option<Vec<Setting>> {
    let risky = |settings: Vec<Setting>| settings.into_iter().filter(Setting::runs_code);
    let known: Vec<_> = risky(parse(old).unwrap_or_default()).collect();
    Some(
        risky(parse(new)?)
            .filter(|setting| !known.contains(setting))
            .collect(),
    )
}
