//! How much is hidden of a value that stands where a secret would.

use super::scan::{end_of_run, is_among};
use super::shell::is_syntax;

const SETTINGS: &str = "true false yes no on off null none nil default stdin required optional -";
/// These begin a value that says where the secret is kept.
const REFERENCES: [&str; 12] = [
    "$(", "${", "`", "{{", "<", "env:", "file:", "fd:", "id=", "src=", "source=", "type=",
];
/// A longer value with spaces or operators in it is more likely code than a password.
const MAX_PASSPHRASE: usize = 200;

pub fn is_base64(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '+' | '/' | '=')
}

/// Whether a program made `value` up: it has a long stretch of letters mixed with digits or with capitals.
pub fn looks_random(value: &str) -> bool {
    let is_mixed = |piece: &str| {
        let digits = piece.bytes().filter(u8::is_ascii_digit).count();
        let capitals = piece.bytes().filter(u8::is_ascii_uppercase).count();
        let has_mixed_case = capitals * 4 >= piece.len() && capitals < piece.len();
        piece.len() >= 10 && (digits >= 2 || has_mixed_case)
    };
    value.len() >= 16
        && value
            .split(|character: char| !character.is_ascii_alphanumeric())
            .any(is_mixed)
}

pub fn is_path(value: &str) -> bool {
    let Some((first, rest)) = value.split_once('/') else {
        return is_among(value, "~ . ..");
    };
    let capitals = value.bytes().filter(u8::is_ascii_uppercase).count();
    if value.len() >= 20 && value.chars().all(is_base64) && capitals * 5 >= value.len() {
        return false;
    }
    match first {
        "~" | "." | ".." => true,
        "" => {
            rest.contains(['/', '.'])
                || !rest.contains(|character: char| character.is_ascii_digit())
        }
        _ => {
            let extension = rest.rsplit_once('.').map_or("", |(_, extension)| extension);
            (1..=5).contains(&extension.len())
                && extension.bytes().all(|byte| byte.is_ascii_lowercase())
        }
    }
}

fn is_variable(value: &str) -> bool {
    let Some(name) = value.strip_prefix('$') else {
        return false;
    };
    let is_name = name
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || character == '_');
    let has_one_case =
        name == name.to_uppercase() || name.chars().all(|character| !character.is_ascii_digit());
    is_name && has_one_case
}

fn is_public(value: &str) -> bool {
    let is_small_number = value.len() <= 2 && value.bytes().all(|byte| byte.is_ascii_digit());
    is_small_number
        || is_among(&value.to_ascii_lowercase(), SETTINGS)
        || REFERENCES.iter().any(|start| value.starts_with(start))
        || is_variable(value)
        || is_path(value.trim_start_matches('@'))
        || value.contains("://")
}

/// Whether a value could be taken for commands or statements, if its quotes are not what they seem.
fn may_be_code(value: &str) -> bool {
    if value.len() > MAX_PASSPHRASE
        || ["$(", "${", "`", "\n", "\\n"]
            .iter()
            .any(|sign| value.contains(sign))
    {
        return true;
    }
    let has_operator = value.contains([';', '&', '|', '<', '>', '(', ')', '"']);
    let has_space = value.contains(' ');
    let has_path_or_option = value.contains('/') || value.contains(" -") || value.contains(" ~");
    (has_operator && has_space) || ((has_operator || has_space) && has_path_or_option)
}

/// The length of the value that `text` starts with, where no quotes say how far it goes.
pub fn bare_length(text: &str) -> usize {
    let mut value = &text[..end_of_run(text, 0, |character| {
        character == '$' || !is_syntax(character)
    })];
    value = value.split("${").next().unwrap_or_default();
    // In `a.password=x,image=y` another setting follows.
    if let Some((first, rest)) = value.split_once(',')
        && rest.trim_end_matches('=').contains(['=', ':'])
    {
        value = first;
    }
    if let Some((login, host)) = value.rsplit_once('@')
        && host.trim_end_matches('.').contains(['.', ':'])
        && !host.contains(char::is_uppercase)
    {
        value = login;
    }
    value.trim_end_matches([',', '}', ']']).len()
}

/// How many bytes to hide at the start of `value`, which quotes or the ends of an argument delimit.
pub fn secret_length(value: &str) -> usize {
    if is_public(value) {
        0
    } else if may_be_code(value) {
        bare_length(value)
    } else {
        value.len()
    }
}
