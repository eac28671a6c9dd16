//! The shell reader, and the judge of a program's arguments.

use bstr::BString;
use warden_policy::{Exec, NoFacts, Verdict};
use warden_protocol::Check;

use crate::fixture::{DEFAULT, PROJECT, assert_printable};

fn check(verdict: &Verdict) {
    assert!(!verdict.reason.is_empty());
    assert_printable(&verdict.subject.to_string());
    assert_printable(&verdict.reason);
}

pub fn shell(text: &[u8]) {
    let verdicts = DEFAULT.verdicts(
        &Check::Shell {
            text: text.into(),
            folder: PROJECT.into(),
        },
        &NoFacts,
    );
    assert!(!verdicts.is_empty());
    verdicts.iter().for_each(check);
}

/// A space or a zero byte ends an argument.
pub fn exec(line: &[u8]) {
    let separator = if line.contains(&0) { 0 } else { b' ' };
    let arguments = Vec::from_iter(line.split(|byte| *byte == separator).map(BString::from));
    let file = [b"/usr/bin/", &arguments[0][..]].concat();
    let exec = Exec {
        invoked: &file,
        file: &file,
        image: &file,
        arguments: &arguments,
        folder: PROJECT.as_bytes(),
        parent: &|| Some(arguments[1..].to_vec()),
        is_redirected: &|_| false,
        reads_download: line.len().is_multiple_of(2),
        client: None,
    };
    DEFAULT
        .exec(&exec, &NoFacts)
        .objections
        .iter()
        .for_each(check);
}
