//! The entries of `[containers] allow`, as people type them.

use warden_protocol::Source;

use crate::format::{Document, Error, nearest};
use crate::paths;

/// What follows an entry's first word.
#[derive(Clone, Copy)]
enum Argument {
    None,
    /// The engine tells letter case apart.
    Exact,
    Caseless,
    Capability,
    Path,
}

const KINDS: [(&str, Argument); 17] = [
    ("build", Argument::None),
    ("load", Argument::None),
    ("privileged", Argument::None),
    ("pull", Argument::Caseless),
    ("namespace", Argument::Caseless),
    ("capability", Argument::Capability),
    ("mount", Argument::Path),
    ("mount-read-only", Argument::Path),
    ("push", Argument::Exact),
    ("device", Argument::Exact),
    ("security-option", Argument::Exact),
    ("log-driver", Argument::Exact),
    ("volume-driver", Argument::Exact),
    ("container", Argument::Exact),
    ("volume", Argument::Exact),
    ("network", Argument::Exact),
    ("image", Argument::Exact),
];

/// Gives one form for all that mean the same, or says what is wrong.
pub(super) fn canonical(entry: &str, home: &[u8]) -> Result<String, String> {
    let entry = entry.trim();
    let (word, rest) = entry.split_once(' ').unwrap_or((entry, ""));
    let known = KINDS
        .iter()
        .find(|(kind, _)| kind.eq_ignore_ascii_case(word));
    let Some((kind, argument)) = known else {
        let hint = nearest(word, KINDS.iter().map(|(kind, _)| *kind))
            .map(|near| format!("; did you mean `{near}`?"));
        return Err(format!(
            "`{word}` is nothing that a container can be allowed{}",
            hint.unwrap_or_default()
        ));
    };
    let rest = match (argument, rest.trim_start()) {
        (Argument::None, "") => return Ok((*kind).into()),
        (Argument::None, _) => return Err(format!("`{kind}` takes nothing after it")),
        (_, "") => {
            return Err(format!(
                "`{kind}` needs what it is for after it, as its card shows"
            ));
        }
        (Argument::Exact, rest) => rest.into(),
        (Argument::Caseless, rest) => rest.to_lowercase(),
        (Argument::Capability, rest) => rest.to_uppercase().trim_start_matches("CAP_").into(),
        (Argument::Path, rest) => {
            let path = paths::expand_home(home, rest.as_bytes());
            if !path.starts_with(b"/") {
                return Err(format!("the path of `{entry}` must begin with / or ~/"));
            }
            paths::join(b"/", &path).to_string()
        }
    };
    Ok(format!("{kind} {rest}"))
}

pub(crate) fn validate(source: &Source, document: &Document, home: &[u8]) -> Result<(), Error> {
    for entry in &document.containers.allow {
        canonical(entry.get_ref(), home)
            .map_err(|problem| Error::at(source, entry.span().start, problem))?;
    }
    Ok(())
}
