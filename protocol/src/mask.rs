//! Hides tokens and passwords in a command line before it is shown or stored.

const MASK: &str = "***";
/// An option, variable or header whose name ends so has a secret for a value.
const SECRET_NAMES: [&str; 13] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "pass",
    "apikey",
    "api-key",
    "api_key",
    "access_key",
    "access-key",
    "secret_key",
    "_auth",
];
/// How the tokens of well-known services begin.
const TOKEN_PREFIXES: [&str; 19] = [
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "sk-",
    "sk_live_",
    "rk_live_",
    "xoxb-",
    "xoxp-",
    "npm_",
    "pypi-",
    "hf_",
    "AKIA",
    "ASIA",
    "AIza",
    "eyJ",
];

/// Whether a variable looks as if it held a secret, by its name or by its value.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    let name = name.to_lowercase();
    let words: Vec<&str> = name.split(['_', '-']).collect();
    let last = words.last().copied().unwrap_or_default();
    let is_named = ["key", "pat", "auth", "pass", "pwd", "credentials"].contains(&last) && words.len() > 1
        || words.iter().any(|word| {
            ["token", "secret", "password", "passwd", "passphrase", "apikey"]
                .iter()
                .any(|end| word.ends_with(end))
        });
    let is_setting = ["", "true", "false", "0", "1"].contains(&value)
        || ["file", "path", "dir", "url", "command"].contains(&last)
        || value.starts_with('/') && value.contains('.');
    // A path may have any word in it.
    (is_named && !is_setting) || (!value.starts_with('/') && value.len() < 4096 && masked(value) != value)
}

/// A secret is a run of these. It stops at anything that a shell acts on, so a mask cannot hide a command.
fn is_token_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-.+/~!#%^*".contains(character)
}

fn ends_with(text: &str, ending: &str) -> bool {
    let start = text.len().checked_sub(ending.len());
    start.is_some_and(|start| text.as_bytes()[start..].eq_ignore_ascii_case(ending.as_bytes()))
}

/// Whether `word` is a secret, judging by the text around it.
fn is_secret(before: &str, word: &str, after: &str) -> bool {
    let unquoted = before.trim_end_matches(['\'', '"', '\\']);
    let name = unquoted.trim_end_matches([' ', '=', ':', '\'', '"', '\\']);
    let (separator, last) = (&unquoted[name.len()..], name.rsplit([' ', '\'']).next().unwrap_or_default());
    let is_value = separator.contains(['=', ':']) || (last.starts_with('-') && !word.starts_with('-'));
    let is_login = separator == ":"
        && (after.starts_with('@') && last.contains("://") || {
            let option = name[..name.len() - last.len()].trim_end_matches([' ', '\'']);
            ends_with(option, " -u") || ends_with(option, " --user")
        });
    let looks_issued = word.len() >= 20
        && word.contains(|character: char| character.is_ascii_digit() || character.is_ascii_uppercase());
    (is_value && SECRET_NAMES.iter().any(|secret| ends_with(name, secret)))
        || [": bearer", ": basic", ": token", ":bearer", "sshpass -p"]
            .iter()
            .any(|scheme| ends_with(name, scheme))
        || (is_login && !word.bytes().all(|byte| byte.is_ascii_digit()))
        || (looks_issued && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
}

/// `text` with `***` for each secret in it.
pub fn masked(text: &str) -> String {
    let (mut shown, mut at) = (String::with_capacity(text.len()), 0);
    while let Some(start) = text[at..].find(is_token_character).map(|offset| at + offset) {
        let end = text[start..]
            .find(|character| !is_token_character(character))
            .map_or(text.len(), |length| start + length);
        let context =
            (start.saturating_sub(128)..=start).find(|&from| text.is_char_boundary(from)).unwrap_or(start);
        shown.push_str(&text[at..start]);
        shown.push_str(if is_secret(&text[context..start], &text[start..end], &text[end..]) {
            MASK
        } else {
            &text[start..end]
        });
        at = end;
    }
    shown + &text[at..]
}

#[cfg(test)]
mod tests {
    use super::masked;

    #[test]
    fn secrets_are_hidden() {
        for (text, expected) in [
            ("deploy --token abc123 prod", "deploy --token *** prod"),
            ("deploy --api-key=abc123", "deploy --api-key=***"),
            ("env DB_PASSWORD=hunter2 make", "env DB_PASSWORD=*** make"),
            ("curl -H 'Authorization: Bearer abc.def'", "curl -H 'Authorization: Bearer ***'"),
            ("curl -u ann:hunter2 example.com", "curl -u ann:*** example.com"),
            ("git clone https://ann:hunter2@example.com/r", "git clone https://ann:***@example.com/r"),
            ("curl 'example.com/?access_token=abc&page=2'", "curl 'example.com/?access_token=***&page=2'"),
            ("echo ghp_0123456789abcdefghij", "echo ***"),
        ] {
            assert_eq!(masked(text), expected);
        }
    }

    #[test]
    fn everything_else_stays_readable() {
        for text in
            ["git commit -m 'fix the token parser'", "docker run -u 1000:1000 x", "x --token $(rm -rf é)"]
        {
            assert_eq!(masked(text), text);
        }
    }
}
