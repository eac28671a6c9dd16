//! The addresses of a repository's remotes.

use bstr::ByteSlice;

use super::config::Setting;

fn is_in(setting: &Setting, section: &str, names: &[&str]) -> bool {
    setting.key.starts_with(section.as_bytes())
        && names
            .iter()
            .any(|name| setting.key.ends_with(name.as_bytes()))
}

/// Whether git takes this for another machine's address, and not for a path.
pub fn is_url(address: &str) -> bool {
    address
        .split('/')
        .next()
        .is_some_and(|start| start.contains(':'))
}

/// The URLs that one section of git's settings gives, as they are written.
pub fn written<'a>(settings: &'a [Setting], section: &'a str) -> impl Iterator<Item = String> + 'a {
    let urls = settings
        .iter()
        .filter(move |setting| is_in(setting, section, &[".url", ".pushurl"]));
    urls.map(|setting| setting.value.to_string())
        .filter(|url| is_url(url))
}

/// One `url.BASE.insteadOf = START`.
pub struct Rewrite {
    base: String,
    start: String,
}

impl Rewrite {
    pub fn all(settings: &[Setting]) -> impl Iterator<Item = Self> + '_ {
        let rules = settings
            .iter()
            .filter(|setting| is_in(setting, "url.", &[".insteadof", ".pushinsteadof"]));
        rules.filter_map(|Setting { key, value }| {
            let (base, _) = key.strip_prefix(b"url.")?.rsplit_once_str(".")?;
            Some(Self {
                base: base.as_bstr().to_string(),
                start: value.to_string(),
            })
        })
    }

    pub fn apply(&self, url: &str) -> Option<String> {
        Some(format!("{}{}", self.base, url.strip_prefix(&self.start)?))
    }
}

impl std::fmt::Display for Rewrite {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} instead of {}", self.base, self.start)
    }
}

/// Where a URL leads over ssh, in the words that git gives `ssh`.
#[derive(Clone, Debug, PartialEq)]
pub struct SshAddress {
    /// `HOST` or `USER@HOST`.
    pub login: String,
    pub port: Option<String>,
    pub path: String,
}

impl SshAddress {
    pub fn of(url: &str) -> Option<Self> {
        let Some((scheme, rest)) = url.split_once("://") else {
            let (login, path) = url.split_once(':').filter(|_| is_url(url))?;
            return Some(Self {
                login: login.into(),
                port: None,
                path: path.into(),
            });
        };
        if !["ssh", "git+ssh", "ssh+git"].contains(&scheme) {
            return None;
        }
        let (place, path) = rest.split_at(rest.find('/')?);
        let (login, port) = match place.rsplit_once(':') {
            Some((login, port)) if !port.contains(']') => (login, Some(port.into())),
            _ => (place, None),
        };
        let path = if path.starts_with("/~") {
            &path[1..]
        } else {
            path
        };
        Some(Self {
            login: login.replace(['[', ']'], ""),
            port,
            path: path.into(),
        })
    }

    pub fn host(&self) -> &str {
        self.login.rsplit('@').next().unwrap_or_default()
    }
}
