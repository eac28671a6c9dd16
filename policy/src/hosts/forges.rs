//! GitHub's API, as `gh` uses it. Reading about the repository's own remotes goes ahead, with the owner's token.

use bstr::BString;
use serde::Deserialize;
use warden_protocol::{Context, Decision, Risk, text};

use super::graphql;
use super::names::Endpoint;
use crate::git::remotes::SshAddress;
use crate::{Policy, Subject, Verdict, paths};

pub const PUBLIC_FORGE: &str = "github.com";
/// What `gh` gets for a token that is in no file.
pub const FORGE_PLACEHOLDER: &str = "warden-gh-placeholder";
/// These tell of the account and the service, and of no repository.
const GENERAL_PATHS: [&str; 5] = ["", "/", "/user", "/rate_limit", "/meta"];
const MAX_SHOWN_QUERY: usize = 600;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GraphqlRequest {
    query: String,
    #[serde(default)]
    variables: serde_json::Value,
    #[serde(rename = "operationName")]
    _operation: Option<String>,
}

/// Where `gh` keeps its hosts and, with no key ring, their tokens.
pub fn forge_login_file(context: &Context) -> BString {
    let folder = |name: &str| {
        context
            .variables
            .get(name)
            .filter(|folder| folder.starts_with(b"/"))
    };
    let usual = folder("XDG_CONFIG_HOME").map_or_else(
        || paths::attach(&context.home, b".config/gh"),
        |folder| paths::attach(folder, b"gh"),
    );
    paths::join(folder("GH_CONFIG_DIR").unwrap_or(&usual), b"hosts.yml")
}

/// Whether `host` is the forge, lies under it, or is an alias such as `github-work`, which is no other domain.
fn is_ssh_name_of(forge: &str, host: &str) -> bool {
    let label = forge.split('.').next().unwrap_or(forge);
    let after_name = host.strip_prefix(forge).or(host.strip_prefix(label));
    host.ends_with(&format!(".{forge}")) || after_name.is_some_and(|rest| !rest.contains('.'))
}

impl Policy {
    pub fn is_forge_login(&self, path: &[u8]) -> bool {
        path.ends_with(b"/hosts.yml") && forge_login_file(&self.context) == path
    }

    /// The forge whose API is at `to`.
    pub fn forge_at(&self, to: &Endpoint) -> Option<&str> {
        let is_there = |forge: &&String| match forge.as_str() {
            PUBLIC_FORGE => to.host.strip_prefix("api.") == Some(PUBLIC_FORGE),
            own_server => to.host == own_server,
        };
        self.context
            .forges
            .iter()
            .find(is_there)
            .filter(|_| to.port == 443 && self.lends_identity())
            .map(String::as_str)
    }

    /// `owner/name` of each remote there, in lower case.
    fn repositories_on(&self, forge: &str) -> Vec<String> {
        let on_forge = |url: &String| match SshAddress::of(url) {
            Some(address) => is_ssh_name_of(forge, address.host()).then_some(address.path),
            None => Endpoint::of_url(url)
                .filter(|(to, _)| to.host == forge)
                .map(|(_, url)| url.path().to_owned()),
        };
        let paths = self.context.git_remotes.iter().filter_map(on_forge);
        let names = paths.map(|path| {
            path.trim_matches('/')
                .trim_end_matches(".git")
                .to_lowercase()
        });
        names
            .filter(|name| name.matches('/').count() == 1)
            .collect()
    }

    /// Whether this request, or else any, only reads about the repository's remotes.
    pub fn is_forge_read(&self, to: &Endpoint, request: Option<(&str, &str)>) -> bool {
        let Some(forge) = self.forge_at(to) else {
            return false;
        };
        let repositories = self.repositories_on(forge);
        let Some((method, path)) = request else {
            return !repositories.is_empty();
        };
        let prefix = if forge == PUBLIC_FORGE { "" } else { "/api/v3" };
        let Some(path) = path.strip_prefix(prefix).map(str::to_lowercase) else {
            return false;
        };
        let is_about =
            |name: &String| paths::is_within(path.as_bytes(), format!("/repos/{name}").as_bytes());
        matches!(method, "GET" | "HEAD")
            && (GENERAL_PATHS.contains(&path.as_str()) || repositories.iter().any(is_about))
    }

    /// Whether only its body can tell what this request does.
    pub fn is_forge_query(&self, to: &Endpoint, method: &str, path: &str) -> bool {
        method == "POST"
            && ["/graphql", "/api/graphql"].contains(&path)
            && self.forge_at(to).is_some()
    }

    /// The verdict on sending the owner's token with a request. `body` is that of a GraphQL request, if it is known.
    pub fn forge_request(
        &self,
        to: &Endpoint,
        method: &str,
        path: &str,
        body: Option<&[u8]>,
    ) -> Verdict {
        let subject = Subject::Request {
            to: to.clone(),
            method: method.into(),
            path: path.into(),
        };
        let verdict = |decision, reason: &str| Verdict::new(decision, subject.clone(), reason);
        if let Some(origin) = self.rule_listing(to, method, path) {
            return self.ruled(verdict(Decision::Allow, "the policy allows it"), origin);
        }
        let repositories = self.repositories_on(self.forge_at(to).unwrap_or_default());
        let query = body.and_then(|body| serde_json::from_slice::<GraphqlRequest>(body).ok());
        let only_reads = |query: &GraphqlRequest| {
            graphql::only_reads(&query.query, &query.variables, &repositories)
        };
        if self.is_forge_read(to, Some((method, path))) || query.as_ref().is_some_and(only_reads) {
            return verdict(
                Decision::Allow,
                "it reads about one of the repository's own remotes",
            );
        }
        let reason = "with your token, it changes something or reads about another repository";
        if !self.is_forge_query(to, method, path) {
            return self.unmatched(
                verdict(Decision::Ask, reason),
                Some(self.request_rule(to, method, path)),
            );
        }
        // A rule cannot tell one query from another.
        let shown = query.map_or("a query that warden cannot read".into(), |query| {
            format!("{} {}", query.query, query.variables)
        });
        let shown = text::shortened(
            text::visible(shown.split_whitespace().collect::<Vec<_>>().join(" ")),
            MAX_SHOWN_QUERY,
        );
        Verdict {
            risk: Risk::High,
            ..verdict(Decision::Ask, &format!("{reason}: {shown}"))
        }
    }
}
