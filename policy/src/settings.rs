//! Whether a tool's settings file holds a credential.

use bstr::ByteSlice;
use warden_protocol::mask::masked;

const CREDENTIAL_WORDS: [&str; 11] = [
    "token",
    "password",
    "passphrase",
    "secret",
    "_auth",
    "authident",
    "oauth",
    "bearer",
    "apikey",
    "api_key",
    "api-key",
];

/// A commented-out key with no value, as tools write them into a first settings file.
fn is_blank_example(line: &str) -> bool {
    let key = line.trim().strip_suffix([':', '=']).unwrap_or_default();
    key.starts_with(['#', ';', '-']) && !key.contains([':', '='])
}

/// As in `https://name:word@host/`.
fn has_login(line: &str) -> bool {
    line.split("://").skip(1).any(|url| {
        let authority = url.split(['/', ' ']).next().unwrap_or_default();
        authority
            .rsplit_once('@')
            .is_some_and(|(login, _)| login.contains(':'))
    })
}

pub(crate) fn holds_credential(content: &[u8]) -> bool {
    content
        .to_str_lossy()
        .lines()
        .filter(|line| !is_blank_example(line))
        .any(|line| {
            let lower = line.to_ascii_lowercase();
            CREDENTIAL_WORDS.iter().any(|word| lower.contains(word))
                || has_login(line)
                || masked(line) != line
        })
}

#[cfg(test)]
mod tests {
    use super::holds_credential;

    #[test]
    fn a_credential_counts_however_it_is_written() {
        for content in [
            "//npm.example.com/:_authToken=abc",
            "# _auth=YW5uOmh1bnRlcjI=",
            "password =\n  hunter2",
            "[global]\r\nindex-url = https://ann:1234@pip.example.com/simple\r\n",
            "channels:\n  - https://ann:pa$$@conda.example.com",
            ":sources:\n- https://abc:@gems.example.com/",
            "url = \"https://ghp_0123456789abcdefghij@example.com/\"",
            "build --remote_header=x-api-key=abc",
        ] {
            assert!(holds_credential(content.as_bytes()), "{content}");
        }
    }

    #[test]
    fn a_mirror_or_a_blank_example_does_not() {
        for content in [
            "@own:registry=https://npm.example.com:8443/@own/",
            "index-url = https://ann@pip.example.com:8443/simple",
            "-- username:\r\n-- password:\r\n-- password-command:\r\n",
        ] {
            assert!(!holds_credential(content.as_bytes()), "{content}");
        }
    }
}
