//! One `[[unmask]]` table.

use bstr::BString;
use toml::Spanned;

use crate::format::{Error, Unmask};
use crate::hosts::HostPattern;
use crate::lists::Reading;
use crate::origin::Origin;
use crate::paths::PathPattern;

pub(super) enum Recipient {
    /// A name, or a path with its links followed.
    Program(BString),
    Host {
        key: String,
        host: HostPattern,
    },
}

pub(crate) struct UnmaskRule {
    files: Vec<PathPattern>,
    pub(super) recipient: Recipient,
    pub(super) origin: Origin,
}

impl UnmaskRule {
    pub fn new(rule: &Spanned<Unmask>, reading: &Reading<'_>) -> Result<Self, Error> {
        let origin = reading.origin.at(rule);
        let fail = |cause: String| Error::at(reading.source, origin.offset, cause);
        let Unmask {
            file,
            program,
            key,
            host,
        } = rule.get_ref();
        let recipient = match (program, key, host) {
            (Some(program), None, None) if !program.contains('/') => {
                Recipient::Program(program.as_str().into())
            }
            (Some(program), None, None) => {
                let places = reading.patterns(program, origin.offset, true)?;
                Recipient::Program(
                    places
                        .last()
                        .map(|place| place.base.clone())
                        .unwrap_or_default(),
                )
            }
            (None, Some(key), Some(host)) => Recipient::Host {
                key: key.clone(),
                host: HostPattern::parse(host).map_err(fail)?,
            },
            _ => {
                return Err(fail(
                    "an [[unmask]] needs either `program`, or `key` and `host`".into(),
                ));
            }
        };
        Ok(Self {
            files: reading.patterns(file, origin.offset, true)?,
            recipient,
            origin,
        })
    }

    pub(super) fn is_for(&self, path: &[u8]) -> bool {
        self.files.iter().any(|file| file.matches(path))
    }
}
