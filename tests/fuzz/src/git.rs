//! Git's settings, pointers and index, and the settings of harnesses, which are judged in the same way.

use warden_policy::NoFacts;
use warden_policy::content::Role;

use crate::fixture::{DEFAULT, PROJECT, assert_printable};

pub fn config(content: &[u8]) {
    let objection = |file: &str, role, old: &[u8]| {
        DEFAULT.content_objection(
            format!("{PROJECT}/{file}").as_bytes(),
            role,
            old,
            content,
            &NoFacts,
        )
    };
    let files = [
        (".git/config", Role::Settings),
        ("sub/.git", Role::Pointer),
        (".claude/settings.json", Role::Harness),
    ];
    for (file, role) in files {
        objection(file, role, b"")
            .iter()
            .for_each(|reason| assert_printable(reason));
    }
    let is_readable = warden_policy::git::parse(content).is_some();
    assert_eq!(
        objection(".git/config", Role::Settings, content).is_none(),
        is_readable
    );
}

pub fn index(index: &[u8]) {
    if let Some(parsed) = warden_policy::git::Index::parse(index) {
        parsed
            .for_each(|entry| assert!(entry.path.len() < index.len() && !entry.path.contains(&0)));
    }
}
