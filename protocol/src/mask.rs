//! Hides tokens and passwords in a command line before it is shown or stored.

const MASK: &str = "***";
/// An option, variable or header whose name ends so has a secret for a value.
const SECRET_NAMES: [&str; 14] = [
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
    "mysql_pwd",
];
/// Commands, and what stands before their password. MySQL's is joined to its option.
const PASSWORD_OPTIONS: [(&str, &str); 10] = [
    ("mysql ", " -p"),
    ("mysqldump ", " -p"),
    ("mysqladmin ", " -p"),
    ("mariadb ", " -p"),
    ("mongosh ", " -p "),
    ("redis-cli ", " -a "),
    ("sqlcmd ", " -P "),
    ("docker login ", " -p "),
    ("podman login ", " -p "),
    ("az login ", " -p "),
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

/// What `text` starts with that is no part of its first word: an option, or the slashes before a URL's user name.
fn lead(before: &str, text: &str) -> &'static str {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "_-:".contains(character);
    let is_user = |rest: &str| rest.trim_start_matches(is_plain).starts_with('@');
    if before.ends_with(':') && text.strip_prefix("//").is_some_and(is_user) {
        "//"
    } else if text.starts_with("-p") && ends_with_password_option(&format!("{before}-p")) {
        "-p"
    } else {
        ""
    }
}

/// Whether `before` ends in a command's short option for a password.
fn ends_with_password_option(before: &str) -> bool {
    PASSWORD_OPTIONS.iter().any(|(name, option)| {
        before.ends_with(option)
            && before.rsplit([';', '&', '|', '\n']).next().is_some_and(|command| command.contains(name))
    })
}

/// Whether `word` is written as a path, and is not Base64 that happens to start with a slash.
fn is_path(word: &str) -> bool {
    let is_base64 = word.len() >= 20
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
        && word.bytes().filter(u8::is_ascii_uppercase).count() * 5 >= word.len();
    !is_base64 && matches!(word.split('/').next(), Some("" | "~" | "." | ".."))
}

/// Whether `word` is a secret, judging by the text around it.
fn is_secret(before: &str, word: &str, after: &str) -> bool {
    let unquoted = before.trim_end_matches(['\'', '"', '\\']);
    // Otherwise the card for `rm -rf -- --token ~/docs` would not show what is deleted.
    if unquoted.ends_with(' ') && is_path(word) {
        return false;
    }
    let name = unquoted.trim_end_matches([' ', '=', ':', '\'', '"', '\\']);
    let (separator, last) = (&unquoted[name.len()..], name.rsplit([' ', '\'']).next().unwrap_or_default());
    let is_value = separator.contains(['=', ':']) || (last.starts_with('-') && !word.starts_with('-'));
    let is_login = separator == ":"
        && (after.starts_with('@') && last.contains("://") || {
            let option = name[..name.len() - last.len()].trim_end_matches([' ', '\'']);
            ends_with(option, " -u") || ends_with(option, " --user")
        });
    let past_digits = word.trim_start_matches(|character: char| character.is_ascii_digit());
    let is_port_or_id = past_digits.is_empty() || (past_digits.starts_with('/') && word.ends_with('/'));
    let looks_issued = word.len() >= 20
        && word.contains(|character: char| character.is_ascii_digit() || character.is_ascii_uppercase());
    (is_value && SECRET_NAMES.iter().any(|secret| ends_with(name, secret)))
        || [": bearer", ": basic", ": token", ":bearer", "sshpass -p"]
            .iter()
            .any(|scheme| ends_with(name, scheme))
        || (is_login && !is_port_or_id)
        // In `docker run --name mysql -p3306:3306` the option is Docker's.
        || (ends_with_password_option(unquoted) && !word.is_empty() && !after.starts_with(':'))
        || (looks_issued && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
}

/// `text` with `***` for each secret in it.
pub fn masked(text: &str) -> String {
    let (mut shown, mut at) = (String::with_capacity(text.len()), 0);
    while let Some(start) = text[at..].find(is_token_character).map(|offset| at + offset) {
        let context =
            (start.saturating_sub(128)..=start).find(|&from| text.is_char_boundary(from)).unwrap_or(start);
        let start = start + lead(&text[context..start], &text[start..]).len();
        let end = text[start..]
            .find(|character| !is_token_character(character))
            .map_or(text.len(), |length| start + length);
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
            (
                "git clone https://ghp_0123456789abcdefghij@example.com/r",
                "git clone https://***@example.com/r",
            ),
            ("https://ghp_0123456789abcdefghij:x-oauth-basic@example.com", "https://***:***@example.com"),
            ("redis-cli -u redis://:hunter2@example.com", "redis-cli -u redis://:***@example.com"),
            ("curl 'example.com/?access_token=abc&page=2'", "curl 'example.com/?access_token=***&page=2'"),
            ("mysql -u root -phunter2 -e 'drop table a'", "mysql -u root -p*** -e 'drop table a'"),
            ("docker exec db mysqldump -p'hunter2' shop", "docker exec db mysqldump -p'***' shop"),
            ("MYSQL_PWD=hunter2 mysql", "MYSQL_PWD=*** mysql"),
            ("redis-cli -a hunter2 flushall", "redis-cli -a *** flushall"),
            ("docker login -u ann -p hunter2 example.com", "docker login -u ann -p *** example.com"),
            ("deploy --secret /JalrXUtnFEMI/K7MDENG/bPxRfiCY", "deploy --secret ***"),
            ("deploy --password='/hunter2'", "deploy --password='***'"),
            ("echo ghp_0123456789abcdefghij", "echo ***"),
        ] {
            assert_eq!(masked(text), expected);
        }
    }

    #[test]
    fn everything_else_stays_readable() {
        for text in [
            "git commit -m 'fix the token parser'",
            "docker run -u 1000:1000 x",
            "mysql -u root -p shop",
            "rm -rf -- --pass /home/ann/Documents/Photos2026 token: '../my docs' --secret ~ --token .",
            "docker run --name mysql -p3306:3306 x",
            "redis-cli ping; cp -a src copy",
            "x --token $(rm -rf é)",
            "npm view --registry https://example.com:8443/@own/",
            "curl https://sk-0123456789abcdefghij.example.com#@example.org",
        ] {
            assert_eq!(masked(text), text);
        }
    }
}
