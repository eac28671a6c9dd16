//! Installing a tool into the home folder, which is one question however many files it takes.

use bstr::{BString, ByteSlice};
use warden_protocol::{AllowRule, Decision};

use super::objection::{Extent, FileObjection};
use crate::paths::{self, PathPattern};
use crate::{Access, Category, Policy, Verdict};

/// The programs that install tools, and where they put them.
const INSTALLERS: [(&str, &[&str]); 7] = [
    (
        "uv",
        &[
            "${XDG_DATA_HOME:-~/.local/share}/uv",
            "${UV_TOOL_DIR}",
            "${UV_TOOL_BIN_DIR}",
            "${XDG_BIN_HOME:-~/.local/bin}",
        ],
    ),
    (
        "pip pip3",
        &["${PYTHONUSERBASE:-~/.local}/{bin,lib,include,etc/jupyter,share/{man,doc,jupyter}}"],
    ),
    (
        "pipx",
        &[
            "~/.local/{bin,pipx,share/man}",
            "${XDG_DATA_HOME:-~/.local/share}/pipx",
            "${XDG_STATE_HOME:-~/.local/state}/pipx",
        ],
    ),
    (
        "cargo",
        &["${CARGO_HOME:-~/.cargo}/{bin,.crates.toml,.crates2.json}"],
    ),
    ("go", &["${GOPATH:-~/go}/bin", "${GOBIN}"]),
    (
        "npm npm-cli.js",
        &[
            "${PATH}/../{bin,lib,share/man}",
            "~/.{local,npm-global}/{bin,lib,share/man}",
        ],
    ),
    (
        "pnpm pnpm.cjs pnpm.mjs yarn yarn.js bun",
        &[
            "${PNPM_HOME:-~/.local/share/pnpm}",
            "~/.{yarn/bin,config/yarn/global,bun/{bin,install}}",
        ],
    ),
];
const VERBS: [&[u8]; 6] = [
    b"install",
    b"i",
    b"add",
    b"upgrade",
    b"update",
    b"reinstall",
];
/// An interpreter and its options may come before the installer's name.
const MAX_LEADING: usize = 4;

/// One question for all that an installer changes.
pub struct Install {
    pub verdict: Verdict,
    /// What a yes opens to it.
    pub places: Vec<BString>,
}

impl Policy {
    /// The question to ask in the place of `objection`, if a command with these words is installing a tool.
    pub fn install(&self, words: &[BString], objection: &FileObjection) -> Option<Install> {
        let FileObjection { path, verdict, .. } = objection;
        if objection.access() != Access::Write
            || verdict.category != Category::Ungranted
            || verdict.decision != Decision::Ask
        {
            return None;
        }
        // npm rewrites its command line into one word.
        let words: Vec<&[u8]> = words
            .iter()
            .flat_map(|word| word.fields_with(char::is_whitespace))
            .collect();
        let is_started = |names: &str| {
            words.iter().take(MAX_LEADING).any(|word| {
                names
                    .split(' ')
                    .any(|name| name.as_bytes() == paths::name(word))
            })
        };
        let (_, written) = INSTALLERS.iter().find(|(names, _)| is_started(names))?;
        let patterns = written
            .iter()
            .flat_map(|place| PathPattern::expand(place, &self.context))
            .flatten();
        let mut places: Vec<BString> = patterns
            .map(|pattern| pattern.base)
            .filter(|place| paths::is_beneath(place, &self.context.home))
            .collect();
        places.sort();
        places.dedup();
        let is_on_the_way =
            |place: &BString| objection.extent == Extent::Tree && paths::is_beneath(place, path);
        if !words.iter().any(|word| VERBS.contains(word))
            || !places
                .iter()
                .any(|place| paths::is_within(path, place) || is_on_the_way(place))
        {
            return None;
        }
        let ways: Option<Vec<String>> = places
            .iter()
            .map(|place| paths::exact(paths::relative(place, &self.context.home)?))
            .collect();
        let rule = ways
            .filter(|_| verdict.allow_rule.is_some())
            .map(|ways| AllowRule::Write(format!("~/{{{}}}", ways.join(","))));
        let reason = "it installs a program that you may later run outside the guard".into();
        Some(Install {
            verdict: Verdict {
                reason,
                allow_rule: rule,
                muted: false,
                ..verdict.clone()
            },
            places,
        })
    }
}
