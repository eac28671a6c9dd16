//! Bounds what the braces in a file stand for. They multiply, and a workspace's file is anyone's.

use toml::Spanned;
use warden_protocol::Source;

use super::{Document, Error, Files, Network, Text, Words};
use crate::{command, glob};

/// How many more patterns than it spells out one file may come to.
const MAX_CHOICES: usize = 1 << 16;

impl Document {
    /// Each pattern for a path, a host, a request or a name, with its offset.
    fn globs(&self) -> impl Iterator<Item = (usize, &String)> {
        let Files {
            read,
            write,
            scratch,
            settings,
            ask,
            masked,
            secret,
            keep,
            mute,
            unsaved,
            packages,
            deny,
            sign_in,
            autoload,
            shared,
        } = &self.files;
        let Network {
            deny: denied,
            mute: muted,
            tcp,
            sockets,
            http,
        } = &self.network;
        let files = [
            read, write, scratch, settings, ask, masked, secret, keep, mute, unsaved, packages,
            deny, sign_in, autoload, shared,
        ];
        let names = [
            &self.tools.allow,
            &self.tools.ask,
            &self.tools.deny,
            &self.environment.pass,
            &self.environment.withhold,
        ];
        let requests = http
            .iter()
            .flat_map(|rule| rule.get_ref().requests.iter().chain([&rule.get_ref().deny]));
        let lists = files
            .into_iter()
            .chain([denied, muted, tcp, sockets])
            .chain(names)
            .chain(requests);
        let hosts = http
            .iter()
            .map(|rule| (rule.span().start, &rule.get_ref().host));
        let bound = self
            .credential
            .iter()
            .map(|rule| (rule.span().start, &rule.get_ref().host));
        let unmasked = self.unmask.iter().flat_map(|rule| {
            let written = rule.get_ref();
            [&written.file]
                .into_iter()
                .chain(&written.program)
                .chain(&written.host)
                .map(|text| (rule.span().start, text))
        });
        let folders = self
            .command
            .iter()
            .flat_map(|rule| at(rule, [&rule.get_ref().folders]));
        let programs = self
            .program
            .iter()
            .flat_map(|rule| at(rule, [&rule.get_ref().name, &rule.get_ref().aliases]));
        let listed = lists
            .flatten()
            .map(|text: &Text| (text.span().start, text.get_ref()));
        listed
            .chain(hosts)
            .chain(bound)
            .chain(unmasked)
            .chain(folders)
            .chain(programs)
    }

    /// The same for commands, whose words may be quoted.
    fn command_patterns(&self) -> impl Iterator<Item = (usize, &String)> {
        let rules = self.command.iter().flat_map(|rule| {
            let written = rule.get_ref();
            at(
                rule,
                [&written.patterns, &written.unless, &written.unless_parent],
            )
        });
        rules.chain(
            self.effect
                .iter()
                .flat_map(|rule| at(rule, [&rule.get_ref().patterns, &rule.get_ref().unless])),
        )
    }

    pub(super) fn check_braces(&self, source: &Source) -> Result<(), Error> {
        let has_braces = |(_, written): &(usize, &String)| written.contains('{');
        let globs = self
            .globs()
            .filter(has_braces)
            .map(|(at, written)| (at, glob::choices(written.as_bytes())));
        let commands = self
            .command_patterns()
            .filter(has_braces)
            .map(|(at, written)| {
                let words = command::words(written).unwrap_or_default();
                (
                    at,
                    words
                        .iter()
                        .map(|word| glob::choices(word))
                        .fold(1, usize::saturating_mul),
                )
            });
        let mut room = MAX_CHOICES;
        for (at, choices) in globs.chain(commands) {
            room = room.checked_sub(choices - 1).ok_or_else(|| {
                Error::at(
                    source,
                    at,
                    format!("the braces in one file may add at most {MAX_CHOICES} patterns"),
                )
            })?;
        }
        Ok(())
    }
}

fn at<'a, T, const N: usize>(
    rule: &Spanned<T>,
    lists: [&'a Words; N],
) -> impl Iterator<Item = (usize, &'a String)> + use<'a, T, N> {
    let offset = rule.span().start;
    lists
        .into_iter()
        .flat_map(|words| words.iter())
        .map(move |word| (offset, word))
}
