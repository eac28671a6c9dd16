//! Policy files, the patterns for paths in them, and their editing.

use warden_policy::edit::Editor;
use warden_policy::format::Document;
use warden_policy::paths::{self, PathPattern};
use warden_policy::{Access, NoFacts};
use warden_protocol::{AllowRule, Check};

use crate::fixture::{DEFAULT, PROJECT, assert_printable, compile, context, halves, source};

/// A pattern, and on the next line a path.
pub fn paths(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (written, path) = halves(&text);
    let (context, path) = (context(), paths::join(b"/", format!("/{path}").as_bytes()));
    assert_eq!(paths::join(b"/", &path), path);
    for pattern in PathPattern::expand(written, &context).unwrap_or_default() {
        assert!(pattern.covers(&path) || !pattern.matches(&path));
        pattern.passes_through(&path);
    }
    // What "always" and a draft write for a path has to grant it.
    for exact in [paths::exact(&path), paths::portable(&path, &context)]
        .into_iter()
        .flatten()
    {
        let patterns = PathPattern::expand(&exact, &context).unwrap();
        assert!(
            matches!(&patterns[..], [only] if only.literal && only.base == path),
            "{patterns:?}"
        );
    }
    assert_printable(
        &DEFAULT
            .path(input, Access::Write, &NoFacts)
            .subject
            .to_string(),
    );
}

pub fn policy(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    let policy = match compile(text) {
        Ok(policy) => policy,
        Err(error) => return assert_printable(&error.to_string()),
    };
    let folder = || PROJECT.into();
    for check in [
        Check::Shell {
            text: "git push -f origin main; make deploy; rm -r ~/a*".into(),
            folder: folder(),
        },
        Check::File {
            program: None,
            path: "../notes/private/a.txt".into(),
            write: true,
            folder: folder(),
        },
        Check::Network {
            url: "https://api.example.com/v1/admin/a".into(),
        },
        Check::Tool {
            name: "mcp__docs__search".into(),
            of_server: true,
            remote_effect: None,
        },
    ] {
        assert_printable(&policy.check(&check, &NoFacts).reason);
    }
}

/// The text of each kind of grant, and from the next line on a policy file.
pub fn edit(input: &[u8]) {
    let Ok((word, text)) = str::from_utf8(input).map(halves) else {
        return;
    };
    let (Ok(_), Ok(mut editor)) = (Document::parse(&source(text)), Editor::open(text)) else {
        return;
    };
    let is_sound = |editor: &Editor| {
        let text = editor.text();
        assert_eq!(Document::parse(&source(&text)).err(), None, "{text}");
    };
    let grants = [
        AllowRule::Read(word.into()),
        AllowRule::Write(word.into()),
        AllowRule::Socket(word.into()),
        AllowRule::Tcp(word.into()),
        AllowRule::Tool(word.into()),
        AllowRule::Command {
            pattern: word.into(),
            folder: word.into(),
            same_target: true,
        },
        AllowRule::Http {
            host: "api.example.com".into(),
            request: Some(word.into()),
        },
        AllowRule::Trace,
    ];
    let added = Vec::from_iter(
        grants
            .iter()
            .filter(|grant| editor.add(grant, Some("a comment")).is_ok()),
    );
    let _ = editor.suggest(&[(word.into(), "a reason")]);
    is_sound(&editor);
    let mut editor = Editor::open(&editor.text()).unwrap();
    added
        .into_iter()
        .for_each(|grant| assert!(editor.remove(grant).is_some(), "{grant:?}"));
    is_sound(&editor);
}
