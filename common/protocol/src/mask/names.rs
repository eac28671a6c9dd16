//! What the name of an option, variable, header or setting says about its value.

use super::scan::is_among;

/// Compared without case or punctuation, so `apikey` stands for `API_KEY`, `api-key` and `apiKey`.
const SECRET_ENDINGS: &str = "token secret password passwd passphrase passcode apikey accesskey secretkey privatekey \
    authkey accountkey adminkey appkey applicationkey encryptionkey licensekey masterkey presharedkey sessionkey \
    signingsecret storagekey subscriptionkey secretkeybase secretstring secretbinary masterauth mnemonic oauth2bearer sonarlogin";
/// These count only as a whole word at the end.
const SECRET_WORDS: &str = "pw psk otp totp jwt pat";
/// Words and phrases that end in `pass` or `pwd` and name no password.
const LOOK_ALIKES: &str = "askpass bypass compass surpass trespass overpass underpass multipass singlepass onepass \
    twopass firstpass secondpass lowpass highpass bandpass renderpass subpass proxypass mustpass shouldpass oldpwd";
/// Tokens that stand for a page of results or a piece of text.
const PUBLIC_TOKENS: &str =
    "pagetoken nexttoken continuationtoken startingtoken eostoken bostoken padtoken";
/// Keys that name or order things, and those that are meant to be shown.
const PUBLIC_KEYS: &str = "publickey pubkey publishablekey usersigningkey cachekey sortkey primarykey foreignkey partitionkey \
    routingkey objectkey s3key projectkey idempotencykey";
const AMBIGUOUS_WORDS: &str = "key auth session sessionid phpsessid jsessionid sid sig signature credential credentials creds salt";
/// An option that starts so is a switch, as `--no-password` is.
const SWITCHES: &str =
    "no ask with without use show skip prompt require generate reset print enable disable";

#[derive(Clone, Copy, PartialEq)]
pub enum Secrecy {
    Public,
    /// The value is a secret if it looks random, and otherwise a setting: `key=name`.
    Ambiguous,
    Secret,
}

/// The words of `SOME_NAME`, `some-name` or `someName`, in lower case.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len());
    let mut follows_lower_case = false;
    for character in name.chars() {
        if follows_lower_case && character.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_ascii_alphanumeric() {
            character.to_ascii_lowercase()
        } else {
            ' '
        });
        follows_lower_case = character.is_ascii_lowercase();
    }
    spaced.split_ascii_whitespace().map(String::from).collect()
}

pub fn is_public_key(name: &str) -> bool {
    let joined = words(name).concat();
    PUBLIC_KEYS
        .split_ascii_whitespace()
        .any(|ending| joined.ends_with(ending))
}

pub fn secrecy(name: &str) -> Secrecy {
    // `TOKEN2` and `API_KEY_2` are of a kind with the first.
    let name = name.trim_end_matches(|character: char| character.is_ascii_digit());
    let words = words(name);
    let joined = words.concat();
    let last = words.last().map_or("", String::as_str);
    let ends_in = |endings: &str| {
        endings
            .split_ascii_whitespace()
            .any(|ending| joined.ends_with(ending))
    };
    if ends_in("pass pwd") {
        // `DB_PASS` is no `bypass`, but `RUBY_PASS` would be one without its underscore.
        let phrase = words[words.len().saturating_sub(2)..].concat();
        let is_look_alike = LOOK_ALIKES
            .split_ascii_whitespace()
            .any(|word| last.ends_with(word) || phrase == word);
        return if is_look_alike {
            Secrecy::Public
        } else {
            Secrecy::Secret
        };
    }
    if ends_in(SECRET_ENDINGS) {
        return if ends_in(PUBLIC_TOKENS) {
            Secrecy::Public
        } else {
            Secrecy::Secret
        };
    }
    if is_among(last, SECRET_WORDS) || (last == "auth" && name.contains('_')) {
        return Secrecy::Secret;
    }
    if is_among(last, AMBIGUOUS_WORDS) && !is_public_key(name) {
        return Secrecy::Ambiguous;
    }
    Secrecy::Public
}

/// Whether the argument after this one is a secret, as after `--token`.
pub fn is_secret_option(option: &str) -> bool {
    option.starts_with('-')
        && !option.contains(['=', '/', ' '])
        && secrecy(option) == Secrecy::Secret
        && !words(option)
            .first()
            .is_some_and(|first| is_among(first, SWITCHES))
}
