//! The `ssh` that git starts for a remote. warden runs it outside the guard, with arguments of its own.

use bstr::{BString, ByteSlice};

use super::remotes::SshAddress;
use crate::{Facts, Policy, command, glob, paths};

/// Options that git and harnesses add, and that the ssh outside does without.
const DROPPED_SETTINGS: [&str; 6] = [
    "sendenv=git_protocol",
    "batchmode",
    "connecttimeout",
    "stricthostkeychecking",
    "loglevel",
    "serveralive",
];
/// They come first, since of two values for a setting ssh takes the first.
const FIXED_OPTIONS: [&str; 9] = [
    "-T",
    "-a",
    "-x",
    "-oBatchMode=yes",
    "-oClearAllForwardings=yes",
    "-oPermitLocalCommand=no",
    "-oRemoteCommand=none",
    "-oSendEnv=GIT_PROTOCOL",
    "-oEscapeChar=none",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Fetch,
    Push,
}

impl Service {
    fn command(self, address: &SshAddress) -> String {
        let program = match self {
            Self::Fetch => "git-upload-pack",
            Self::Push => "git-receive-pack",
        };
        format!(
            "{program} '{}'",
            address.path.replace('\'', r"'\''").replace('!', r"'\!'")
        )
    }
}

#[derive(Clone, Debug)]
pub struct SshCall {
    pub service: Service,
    pub url: String,
    address: SshAddress,
    /// Those of the owner's own `core.sshCommand`.
    options: Vec<BString>,
}

impl SshCall {
    /// The arguments for the real ssh. None of them is the run's.
    pub fn arguments(&self) -> Vec<BString> {
        let mut words: Vec<BString> = FIXED_OPTIONS.map(BString::from).into();
        words.extend(self.options.iter().cloned());
        words.extend(
            self.address
                .port
                .iter()
                .map(|port| format!("-p{port}").into()),
        );
        words.extend([
            "--".into(),
            self.address.login.as_str().into(),
            self.service.command(&self.address).into(),
        ]);
        words
    }

    pub fn host(&self) -> &str {
        self.address.host()
    }
}

/// The port among the options that git adds. Gives `None` if there is any other that matters.
fn port_among(mut options: &[BString]) -> Option<Option<String>> {
    let is_dropped = |setting: &[u8]| {
        DROPPED_SETTINGS
            .iter()
            .any(|name| setting.to_ascii_lowercase().starts_with(name.as_bytes()))
    };
    let mut port = None;
    while let Some(option) = options.split_off_first() {
        match option.as_slice() {
            b"-4" | b"-6" | b"-q" => {}
            b"-p" => port = Some(options.split_off_first()?.to_string()),
            b"-o" if is_dropped(options.split_off_first()?) => {}
            [b'-', b'o', setting @ ..] if is_dropped(setting) => {}
            _ => return None,
        }
    }
    Some(port)
}

impl Policy {
    /// The options of each of the owner's ssh commands, unless one of them names a file that a run can change.
    fn owners_ssh_options(&self, facts: &dyn Facts) -> Vec<Vec<BString>> {
        let home = &self.context.home;
        let facts = facts.real().unwrap_or(facts);
        let is_steerable = |word: &BString| {
            let path = &word[word.find_byteset(b"/~").unwrap_or(word.len())..];
            word.contains_str("./")
                || (!path.is_empty()
                    && self.is_open_to_change(&facts.resolve(&paths::expand_home(home, path)))
                    && path != b"/dev/null")
        };
        let mut all = vec![Vec::new()];
        for written in &self.context.git_identity.ssh_commands {
            let written = written.replace("${HOME}", "~").replace("$HOME", "~");
            let words = command::words(&written).unwrap_or_default();
            let options: Vec<BString> = words
                .iter()
                .skip(1)
                .map(|word| paths::expand_home(home, &glob::unescape(word)))
                .collect();
            if !options.iter().any(is_steerable) {
                all.push(options);
            }
        }
        all.sort_by_key(|options| std::cmp::Reverse(options.len()));
        all
    }

    /// What an `ssh` with these arguments does, if it is git's for one of these `urls`.
    pub fn ssh_call(
        &self,
        arguments: &[BString],
        urls: &[String],
        facts: &dyn Facts,
    ) -> Option<SshCall> {
        let [options @ .., login, command] = arguments else {
            return None;
        };
        let options: Vec<BString> = options
            .iter()
            .map(|word| paths::expand_home(&self.context.home, word))
            .collect();
        let (own, port) = self.owners_ssh_options(facts).into_iter().find_map(|own| {
            let port = port_among(options.strip_prefix(&own[..])?)?;
            Some((own, port))
        })?;
        for url in urls {
            let Some(address) = SshAddress::of(url)
                .filter(|address| *login == address.login && address.port == port)
            else {
                continue;
            };
            if let Some(service) = [Service::Fetch, Service::Push]
                .into_iter()
                .find(|service| *command == service.command(&address))
            {
                return Some(SshCall {
                    service,
                    url: url.clone(),
                    address,
                    options: own,
                });
            }
        }
        None
    }
}
