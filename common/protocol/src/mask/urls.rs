//! Secrets in addresses: the login before a host, and the part of a webhook's path that is its key.

use std::ops::Range;

use super::marks::Marks;
use super::scan::{is_among, runs};
use super::shell::is_syntax;
use super::values;

/// Hosts whose addresses are secrets, how their paths start, and how many further segments are not secret.
const WEBHOOKS: [(&str, &str, usize); 10] = [
    ("hooks.slack.com", "/services/", 2),
    ("hooks.slack.com", "/triggers/", 2),
    ("hooks.slack.com", "/workflows/", 2),
    ("discord.com", "/api/webhooks/", 1),
    ("discordapp.com", "/api/webhooks/", 1),
    ("webhook.office.com", "/webhookb2/", 2),
    ("hooks.zapier.com", "/hooks/catch/", 1),
    ("maker.ifttt.com", "/trigger/", 3),
    ("hc-ping.com", "/", 0),
    ("conda.anaconda.org", "/t/", 0),
];

/// A password may hold these few characters unescaped, though a shell acts on them.
fn is_address(character: char) -> bool {
    !is_syntax(character) || character == '$'
}

/// The secret in the login that `address` starts with, which is what follows `://`.
fn login_secret(address: &str) -> Option<Range<usize>> {
    let authority = address.split(['/', '?', '#']).next()?;
    let login = match authority.rsplit_once('@') {
        Some((login, _)) => login,
        // What follows the colon is no port, so it is a password with a slash in it.
        None if authority.split_once(':')?.1.contains(char::is_alphabetic)
            && !authority.starts_with('[') =>
        {
            address.split_once('@')?.0
        }
        None => return None,
    };
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let is_token = values::looks_random(user) && !user.contains('.');
    if is_token && (password.is_empty() || is_among(password, "x-oauth-basic x")) {
        return Some(0..login.len());
    }
    let is_variable = password.starts_with('$') && values::secret_length(password) == 0;
    (!is_variable).then_some(login.len() - password.len()..login.len())
}

/// The secret in the path of `address`, which starts with a host.
fn path_secret(address: &str, has_scheme: bool) -> Option<Range<usize>> {
    let address = address.split(['?', '#']).next()?;
    let (authority, path) = address.split_at(address.find('/')?);
    let host = authority.split(':').next()?;
    let segment_at = |rest: &str| {
        let start = address.len() - rest.len();
        start..start + rest.find('/').unwrap_or(rest.len())
    };
    if host == "api.telegram.org" {
        return Some(segment_at(path.split_once(':')?.1));
    }
    for (known, start, public) in WEBHOOKS {
        if let Some(rest) = path.strip_prefix(start)
            && host.ends_with(known)
        {
            return rest.splitn(public + 1, '/').nth(public).map(segment_at);
        }
    }
    // Chat servers that people run themselves.
    let (folder, last) = path.rsplit_once('/')?;
    let is_webhook = has_scheme && is_among(folder.rsplit('/').next()?, "hooks webhook");
    (is_webhook && values::looks_random(last) && !last.contains('.')).then(|| segment_at(last))
}

pub fn mark(text: &str, marks: &mut Marks) {
    let mut hide = |start: usize, secret: Option<Range<usize>>| {
        if let Some(secret) = secret {
            marks.hide(text, start + secret.start..start + secret.end);
        }
    };
    for run in runs(text, is_address) {
        let word = &text[run.clone()];
        // Go's MySQL driver: `user:password@tcp(host)/name`.
        if word.ends_with("@tcp") && text[run.end..].starts_with('(') {
            hide(run.start, login_secret(word));
        }
        let mut start = run.start;
        for (index, address) in word.split("://").enumerate() {
            if index > 0 {
                hide(start, login_secret(address));
            }
            hide(start, path_secret(address, index > 0));
            start += address.len() + "://".len();
        }
    }
    mark_odd_passwords(text, marks);
}

/// A password with `&`, `;` or a bracket in it, where the whole text is one address.
fn mark_odd_passwords(text: &str, marks: &mut Marks) {
    let Some((scheme, address)) = text.split_once("://") else {
        return;
    };
    if !text.contains(|character: char| character.is_whitespace() || "'\"`\\".contains(character))
        && !scheme.contains(is_syntax)
        && let Some(secret) = login_secret(address)
    {
        let start = scheme.len() + "://".len() + secret.start;
        marks.hide(text, start..start + values::secret_length(&address[secret]));
    }
}
