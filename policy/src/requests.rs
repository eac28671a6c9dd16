//! The method and path of a request: their one spelling, and the patterns that rules name them with.

use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::glob;

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

#[derive(Clone, Debug)]
pub(crate) struct RequestPattern {
    method: String,
    path: String,
    /// The path as a client would send it.
    encoded: String,
    /// The path as lenient servers would read it.
    loose: [String; 2],
}

/// The path that is both judged and sent: no dot segments, no doubled slashes, and no needless escapes.
pub fn normalised(path: &str) -> Result<String, &'static str> {
    let mut steps: Vec<String> = Vec::new();
    for step in path
        .strip_prefix('/')
        .ok_or("its path does not begin with a slash")?
        .split('/')
    {
        let mut pieces = step.split('%');
        let mut plain = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let digits = piece
                .get(..2)
                .filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
            match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
                Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                    plain.extend([byte.into()].into_iter().chain(piece[2..].chars()))
                }
                Some(_) => plain.extend(["%", piece]),
                None => plain.extend(["%25", piece]),
            }
        }
        // An empty last step stands for a final slash.
        steps.pop_if(|last| last.is_empty());
        match plain.as_str() {
            "." => {}
            ".." => drop(steps.pop()),
            _ if loosest(&plain).split('/').any(|part| part == "..") => {
                return Err("servers differ on whether its path climbs out of a folder");
            }
            _ => {
                steps.push(plain);
                continue;
            }
        }
        steps.push(String::new());
    }
    Ok(format!("/{}", steps.join("/")))
}

/// A path as the most lenient server would read it.
fn loosest(path: &str) -> String {
    let once = percent_decode_str(path).decode_utf8_lossy();
    let twice = percent_decode_str(&once).decode_utf8_lossy().to_lowercase();
    let steps = twice
        .split(['/', '\\'])
        .map(|step| step.split([';', '\0']).next().unwrap_or_default());
    steps
        .filter(|step| !matches!(*step, "" | "."))
        .flat_map(|step| ["/", step])
        .collect()
}

/// Whether a request only fetches from a git repository. `rest` is its path beneath the repository's.
pub(crate) fn is_git_fetch(method: &str, rest: &str) -> bool {
    let rest = rest.strip_prefix(".git").unwrap_or(rest);
    match method {
        "GET" | "HEAD" => {
            ["/info/refs", "/HEAD"].contains(&rest)
                || ["/objects/", "/info/lfs/", "/gitlab-lfs/"]
                    .iter()
                    .any(|folder| rest.starts_with(folder))
        }
        _ => method == "POST" && ["/git-upload-pack", "/info/lfs/objects/batch"].contains(&rest),
    }
}

/// The same for a registry, whose files may lie anywhere on its host.
pub(crate) fn is_download(method: &str, rest: Option<&str>) -> bool {
    let is_audit = |rest: &str| {
        let kind = rest.strip_prefix("/-/npm/v1/security/");
        method == "POST" && matches!(kind, Some("advisories/bulk" | "audits/quick" | "audits"))
    };
    matches!(method, "GET" | "HEAD")
        || rest.is_some_and(|rest| is_audit(rest) || is_git_fetch(method, rest))
}

/// The pattern that matches this request and no other.
pub(crate) fn exact(method: &str, path: &str) -> String {
    String::from_utf8_lossy(&glob::escape(format!("{method} {path}").as_bytes())).into()
}

fn fits(pattern: &str, path: &str) -> bool {
    let is_whole = pattern
        .strip_suffix("/**")
        .is_some_and(|folder| glob::matches_path(folder.as_bytes(), path.as_bytes()));
    is_whole || glob::matches_path(pattern.as_bytes(), path.as_bytes())
}

impl RequestPattern {
    pub fn parse(written: &str) -> Result<Self, String> {
        match written.split_whitespace().collect::<Vec<_>>()[..] {
            [method, path] if path.starts_with('/') => {
                glob::validate(path.as_bytes()).map(|()| Self {
                    method: method.to_uppercase(),
                    path: path.into(),
                    encoded: utf8_percent_encode(path, CONTROLS).to_string(),
                    loose: [
                        path.to_lowercase().trim_end_matches('/').into(),
                        loosest(path),
                    ],
                })
            }
            _ => Err(format!(
                "`{written}` is not a request; write a method and a path, such as \"GET /v1/**\""
            )),
        }
    }

    /// Refuses the ways of writing a request that would deny nothing.
    pub fn validate_as_deny(&self) -> Result<(), String> {
        let Self { method, path, .. } = self;
        let is_placeholder = |step: &&str| {
            step.starts_with(':')
                || (step.starts_with('{') && step.ends_with('}') && !step.contains(','))
        };
        let is_several = method.contains('|') || (method.contains(',') && !method.contains('{'));
        let meant = METHODS
            .iter()
            .find(|known| strsim::damerau_levenshtein(known, method) == 1);
        match (
            path.split('/').find(is_placeholder),
            meant.filter(|_| !method.contains(['*', '?'])),
        ) {
            _ if is_several || method == "ANY" || method == "ALL" => Err(format!(
                "`{method}` is no method; write `*` for all, or `{{POST,DELETE}}` for some"
            )),
            (_, Some(meant)) => Err(format!("`{method}` is no method; did you mean `{meant}`?")),
            (Some(step), _) => Err(format!(
                "`{step}` matches only itself; write `*` for any one step"
            )),
            _ if path
                .split_once('?')
                .is_some_and(|(_, query)| query.contains('=')) =>
            {
                Err(format!(
                    "a rule does not see the query in `{path}`; leave it out"
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn is_everything(&self) -> bool {
        self.method == "*" && self.path == "/**"
    }

    fn has_method(&self, method: &str) -> bool {
        glob::matches_word(self.method.as_bytes(), method.as_bytes())
            || (self.method == "GET" && method == "HEAD")
    }

    pub fn matches(&self, method: &str, path: &str) -> bool {
        self.has_method(method) && fits(&self.encoded, path)
    }

    /// For a deny: whether any server might take the request for one that matches.
    pub fn may_match(&self, method: &str, path: &str) -> bool {
        let fits_loosely = |path: String| self.loose.iter().any(|pattern| fits(pattern, &path));
        self.has_method(&method.to_uppercase())
            && (fits(&self.path, path) || fits_loosely(loosest(path)))
    }
}
