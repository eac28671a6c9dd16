//! Which environment variables hold a secret.

use super::names::{self, Secrecy};
use super::scan::is_among;
use super::{masked, values};

/// These make a secret of a variable wherever they stand in its name, as in `SECRET_KEY_BASE`.
const SECRET_WORDS: [&str; 6] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "apikey",
];
/// A variable that ends so says something about a secret, and is none.
const SETTING_WORDS: &str = "file path dir url uri endpoint command cmd helper name type count limit length ttl \
    timeout expiry expiration enabled";
/// Password managers keep the key to an open vault in `NAME_SESSION`.
const VAULTS: &str = "bw op fastlane";
/// Desktops, terminals and shells, whose sessions have random names that open nothing.
const TERMINALS: &str =
    "xdg dbus desktop gnome kde konsole term iterm wt atuin starship mcfly zellij tmux posh mise";
/// A variable with such a word may look random without being secret.
const PUBLIC_WORDS: &str = "id uuid hash sha sha256 digest checksum integrity fingerprint public pub pubkey publishable \
    cert commit revision version";
const MIN_RANDOM_VALUE: usize = 32;

fn is_named_as_secret(name: &str, words: &[String], value: &str) -> bool {
    let has = |wanted: &str| words.iter().any(|word| word == wanted);
    let (Some(first), Some(last)) = (words.first(), words.last()) else {
        return false;
    };
    if words.iter().any(|word| word.ends_with("webhook")) || (has("hook") && value.contains("://"))
    {
        // Whoever has a webhook's address can post to it.
        if is_among(last, "url uri hook endpoint")
            || last.ends_with("webhook")
            || value.contains("://")
        {
            return true;
        }
    }
    if is_among(last, SETTING_WORDS) || name == "PWD" {
        return false;
    }
    if has("session") && is_among(first, VAULTS) {
        return true;
    }
    if is_among(first, TERMINALS) && has("session") {
        return false;
    }
    let has_secret_word = words
        .iter()
        .any(|word| SECRET_WORDS.iter().any(|end| word.ends_with(end)));
    let is_key = words.len() > 1
        && is_among(last, "key auth credentials creds cookie pin")
        && !names::is_public_key(name);
    let is_login =
        is_among(last, "authorization secrets cookie cookies") || (has("auth") && has("header"));
    match names::secrecy(name) {
        Secrecy::Secret => true,
        _ if has_secret_word || is_key || is_login => true,
        _ if last.ends_with("key") && !names::is_public_key(name) => values::looks_random(value),
        Secrecy::Ambiguous => values::looks_random(value),
        // As in `DB_PASS_PROD`.
        Secrecy::Public => {
            words
                .windows(2)
                .any(|pair| is_among(&pair.concat(), "dbpass apikey accesskey privatekey"))
                && last != "id"
        }
    }
}

/// Base64 that mixes capitals, small letters and digits, as keys do and as names, paths and hashes do not.
fn is_random_key(value: &str) -> bool {
    let count = |class: fn(&u8) -> bool| value.bytes().filter(class).count();
    value.len() >= MIN_RANDOM_VALUE
        && value
            .chars()
            .all(|character| values::is_base64(character) || "-_".contains(character))
        && count(u8::is_ascii_uppercase) * 4 >= value.len()
        && count(u8::is_ascii_lowercase) * 5 >= value.len()
        && count(u8::is_ascii_digit) > 0
        && values::looks_random(value)
}

/// Whether a variable looks as if it held a secret, by its name or by its value.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    // A path may have any word in it.
    let is_path = value
        .strip_prefix('/')
        .is_some_and(|rest| rest.contains(['/', '.']))
        && values::is_path(value);
    if is_path || value.is_empty() || is_among(value, "true false 0 1") {
        return false;
    }
    let words = names::words(name);
    let may_look_random = words
        .iter()
        .any(|word| is_among(word, PUBLIC_WORDS) || is_among(word, TERMINALS));
    is_named_as_secret(name, &words, value)
        || (is_random_key(value) && !may_look_random)
        || masked(value) != value
}

/// In a file of settings, a name that ends so describes a secret or points to one.
const FILE_SETTING_WORDS: &str = "algorithm backend provider method mode header prefix issuer audience lifetime \
    seconds minutes hours days rounds size field signingkey program";

/// Names for values that may look random and open nothing.
const PLACE_WORDS: &str = "host hostname domain bucket name arn region project image tag model branch certificate colors lineage signingkey";

/// Whether the name of a setting in a file says that its whole value is a secret.
pub fn is_secret_setting(name: &str, value: &str) -> bool {
    let words = names::words(name);
    let last = words.last().map_or("", String::as_str);
    let is_switch = is_among(
        &value.to_ascii_lowercase(),
        "true false yes no on off null none 0 1",
    );
    let is_path = value.starts_with(['/', '.', '~']) && values::is_path(value);
    if is_switch || is_path || is_among(last, FILE_SETTING_WORDS) || words.concat() == "signingkey"
    {
        return false;
    }
    // As in `TOKEN_REFRESH=3600`.
    let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
    if is_number && value.len() <= 6 {
        return names::secrecy(name) == Secrecy::Secret || last == "pin";
    }
    let holds_key = words.concat().ends_with("keydata") || words.concat().ends_with("authident");
    holds_key || is_among(last, "salt pepper seed") || is_named_as_secret(name, &words, value)
}

/// Whether a setting is a secret by the look of its value, whatever its name fails to say.
pub fn is_unnamed_secret(name: &str, value: &str) -> bool {
    let is_public = names::words(name)
        .iter()
        .any(|word| is_among(word, PUBLIC_WORDS) || is_among(word, PLACE_WORDS));
    let is_one_word =
        !value.contains(|character: char| character.is_whitespace() || ":;$".contains(character));
    // Base64 has slashes too, but a name with slashes has few capitals.
    let is_name = value.contains('/')
        && value.bytes().filter(u8::is_ascii_uppercase).count() * 5 < value.len();
    !is_public && is_one_word && !is_name && !values::is_path(value) && values::looks_random(value)
}
