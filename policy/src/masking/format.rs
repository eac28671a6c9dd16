//! The kinds of file that can be masked.

use bstr::ByteSlice;

use crate::paths;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// `NAME=value` lines, and nothing else.
    Dotenv,
    Shell,
    /// INI, TOML, YAML, HCL, JSON, XML and their like.
    Settings,
    /// Keys and certificates between `BEGIN` and `END` lines.
    Pem,
    /// One secret and nothing else.
    Token,
    /// A harness's credentials, of which only the refresh token is masked.
    SignIn,
}

const BY_ENDING: [(Format, &str); 4] = [
    (
        Format::Shell,
        ".envrc .envrc.local .sh .bash .zsh .fish bashrc profile _login _logout _aliases zshrc zshenv zlogin huskyrc",
    ),
    (
        Format::Settings,
        ".json .yml .yaml .toml .xml .ini .conf .cfg .properties .tfvars .tfstate .tfstate.backup npmrc yarnrc pypirc \
         config config.local config.worktree _tokens credentials",
    ),
    (Format::Pem, ".pem .key id_rsa id_dsa id_ecdsa id_ed25519"),
    (Format::Token, "token master.key"),
];

impl Format {
    /// The format that a file's name stands for, if it says.
    pub fn by_name(path: &[u8]) -> Option<Self> {
        let name = paths::name(path).to_ascii_lowercase();
        let name = name.trim_with(|mark| mark == '~' || mark == '#');
        let has_ending = |(_, endings): &&(Self, &str)| {
            endings
                .split_whitespace()
                .any(|ending| name.ends_with(ending.as_bytes()))
        };
        let listed = BY_ENDING
            .iter()
            .rfind(has_ending)
            .map(|(format, _)| *format);
        if name.starts_with(b".env.") && listed != Some(Self::Settings) {
            return Some(Self::Dotenv);
        }
        listed.or(name.ends_with(b".env").then_some(Self::Dotenv))
    }
}
