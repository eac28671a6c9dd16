//! Which host a file of settings keeps a secret for.

use bstr::ByteSlice;

/// The hosts of the URLs in `text`, which may lack a scheme as those in an `.npmrc` do.
fn hosts_in(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_str("//").skip(1).filter_map(|rest| {
        let authority = rest.split(|byte| b"/\"' \t\r\n".contains(byte)).next()?;
        let place = authority.rsplit_str("@").next()?;
        place.split_str(":").next().filter(|host| !host.is_empty())
    })
}

/// Whether `host` is the only one on the line that has `value`, or in its section if that line names none.
pub fn is_kept_for(settings: &[u8], value: &[u8], host: &str) -> bool {
    let lines: Vec<&[u8]> = settings.lines().collect();
    let mut sections = lines.chunk_by(|_, next| !next.trim_ascii_start().starts_with(b"["));
    sections.any(|section| {
        section
            .iter()
            .filter(|line| line.contains_str(value))
            .any(|line| {
                let mut named: Vec<&[u8]> = hosts_in(line).collect();
                if named.is_empty() {
                    named.extend(section.iter().flat_map(|line| hosts_in(line)));
                }
                !named.is_empty()
                    && named
                        .iter()
                        .all(|name| name.eq_ignore_ascii_case(host.as_bytes()))
            })
    })
}

#[cfg(test)]
mod tests {
    use super::is_kept_for;

    #[test]
    fn a_secret_is_kept_only_for_the_host_that_it_stands_with() {
        let npmrc = "registry=https://a.example/\r\n//a.example/:_authToken=FIRST\r\n//b.example:8443/:_authToken=SECOND\r\n_auth=LOOSE\r\n";
        let git = "[http \"https://a.example/\"]\n\textraheader = bearer FIRST\n[github]\n\ttoken = SECOND\n";
        let pip = "[global]\nindex-url = https://me:FIRST@a.example.net/simple\n";
        for (settings, value, host, is_kept) in [
            (npmrc, "FIRST", "a.example", true),
            (npmrc, "SECOND", "b.example", true),
            (npmrc, "SECOND", "a.example", false),
            (npmrc, "LOOSE", "a.example", false),
            (git, "FIRST", "a.example", true),
            (git, "SECOND", "a.example", false),
            (pip, "FIRST", "a.example.net", true),
            (pip, "FIRST", "a.example", false),
        ] {
            assert_eq!(
                is_kept_for(settings.as_bytes(), value.as_bytes(), host),
                is_kept,
                "{value} for {host}"
            );
        }
    }
}
