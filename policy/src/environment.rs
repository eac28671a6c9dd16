//! Which of the launcher's variables a run gets, and the secrets that are bound to a host instead.

use warden_protocol::Source;
use warden_protocol::mask::is_secret_variable;

use crate::Policy;
use crate::command::Role;
use crate::format::{Credential, Document, Error, Text};
use crate::hosts::HostPattern;
use crate::lists::entry_for;
use crate::spelling::fits_name;

pub(crate) fn validate(source: &Source, document: &Document) -> Result<(), Error> {
    for credential in &document.credential {
        let (
            Credential {
                host,
                header,
                env,
                file,
                systemd,
                format,
            },
            at,
        ) = (credential.get_ref(), credential.span().start);
        let host_error = HostPattern::parse(host).err().or_else(|| {
            host.trim()
                .starts_with('*')
                .then_some(())
                .filter(|()| host.matches('.').count() < 2)
                .map(|()| format!("`{host}` is too wide for a credential"))
        });
        let is_word = |name: &String| {
            !name.is_empty()
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let problem = match () {
            _ if !is_word(header) || !env.iter().all(is_word) => {
                Some("`header` and `env` are names, such as \"Authorization\" and \"API_TOKEN\"")
            }
            _ if file.is_some() && systemd.is_some() => {
                Some("a credential comes from `file` or `systemd`, not both")
            }
            _ if file
                .as_ref()
                .is_some_and(|file| !file.starts_with('/') && !file.starts_with("~/")) =>
            {
                Some("a credential's `file` begins with / or ~/")
            }
            _ if env.is_none() && (format.is_none() || (file.is_none() && systemd.is_none())) => {
                Some("a credential needs `env`, or else `format` and a `file` or `systemd`")
            }
            _ if format.as_ref().is_some_and(|format| !format.contains("{}")) => {
                Some("`format` needs {} where the secret goes")
            }
            _ => None,
        };
        host_error
            .or(problem.map(Into::into))
            .map_or(Ok(()), |cause| Err(Error::at(source, at, cause)))?;
    }
    Ok(())
}

impl Policy {
    /// Each written document, and whether what it widens applies.
    fn written(&self) -> impl Iterator<Item = (&Document, bool)> {
        self.sources
            .iter()
            .filter_map(|(source, document)| Some((document.as_ref()?, source.trusted)))
    }

    pub fn credentials(&self) -> impl Iterator<Item = &Credential> {
        self.written()
            .filter(|(_, widens)| *widens)
            .flat_map(|(document, _)| &document.credential)
            .map(toml::Spanned::get_ref)
    }

    pub fn withholds(&self, name: &str, value: &str) -> bool {
        let names = |list: &[Text], role| {
            entry_for(list, |pattern| fits_name(pattern, name, role)).is_some()
        };
        let is_passed = || {
            let by_launch = self
                .context
                .passed
                .iter()
                .any(|pattern| fits_name(pattern, name, Role::Permits));
            (by_launch && !self.locked)
                || self.written().any(|(document, widens)| {
                    widens && names(&document.environment.pass, Role::Permits)
                })
        };
        self.written()
            .any(|(document, _)| names(&document.environment.withhold, Role::Restricts))
            || (is_secret_variable(name, value) && !is_passed())
    }
}
