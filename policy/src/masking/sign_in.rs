//! A harness's refresh token: where its file has it, and the request that trades it for a new one (RFC 6749, section 6).

use serde_json::{Map, Value};
use url::form_urlencoded;

use super::field::Fields;
use crate::Policy;
use crate::hosts::Endpoint;

const FIELD: &str = "refresh_token";
const GRANT: &str = "grant_type";

/// The harness's own token is at the top of the file, or in a table there. Those of its MCP servers lie deeper, and
/// are renewed at hosts that no profile knows.
pub(super) fn fields(text: &str) -> Fields {
    let top: Map<String, Value> = serde_json::from_str(text).unwrap_or_default();
    let mut fields = Fields::default();
    for table in top.values().filter_map(Value::as_object).chain([&top]) {
        for name in [FIELD, "refreshToken", "refresh"] {
            let token = table.get(name).and_then(Value::as_str).unwrap_or_default();
            for (at, _) in text.match_indices(&format!("\"{token}\"")) {
                fields.add(name, at + 1..at + 1 + token.len(), false);
            }
        }
    }
    fields.list.sort_by_key(|field| field.value.start);
    fields
}

/// The body of a request for a new token.
pub enum Renewal {
    Json(Map<String, Value>),
    Form(Vec<(String, String)>),
}

impl Renewal {
    /// Gives `None` for any other body.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let renewal = match serde_json::from_slice(body) {
            Ok(table) => Self::Json(table),
            Err(_) => Self::Form(form_urlencoded::parse(body).into_owned().collect()),
        };
        (renewal.field(GRANT) == Some(FIELD)).then_some(renewal)
    }

    fn field(&self, name: &str) -> Option<&str> {
        match self {
            Self::Json(table) => table.get(name)?.as_str(),
            Self::Form(pairs) => pairs
                .iter()
                .find(|(key, _)| key == name)
                .map(|(_, value)| value.as_str()),
        }
    }

    pub fn token(&self) -> Option<&str> {
        self.field(FIELD)
    }

    /// The same request, with another token.
    pub fn with_token(self, token: &str) -> String {
        match self {
            Self::Json(mut table) => {
                table.insert(FIELD.into(), token.into());
                Value::from(table).to_string()
            }
            Self::Form(pairs) => {
                let others = pairs.iter().filter(|(key, _)| key != FIELD);
                form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(others)
                    .append_pair(FIELD, token)
                    .finish()
            }
        }
    }

    /// The response to it, with what `stand_in` gives in the place of the new token.
    pub fn masked_response(response: &[u8], stand_in: impl FnOnce(&str) -> String) -> Vec<u8> {
        let mut table: Map<String, Value> = serde_json::from_slice(response).unwrap_or_default();
        let Some(Value::String(token)) = table.get_mut(FIELD).filter(|token| *token != "") else {
            return response.into();
        };
        *token = stand_in(token);
        Value::from(table).to_string().into()
    }
}

impl Policy {
    /// Whether the harness gets a new refresh token from this host.
    pub fn renews_at(&self, to: &Endpoint) -> bool {
        self.renewal_hosts.iter().any(|host| host.matches(to))
    }

    /// Whether the run sees a placeholder for the refresh token in this file.
    pub fn hides_refresh_token(&self, path: &[u8]) -> bool {
        !self.renewal_hosts.is_empty() && self.sign_in(path).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_harnesss_own_token_is_found() {
        let text = r#"{"mcpOAuth": {"docs": {"refreshToken": "theirs"}}, "own": {"accessToken": "a", "refreshToken": "ours"}}"#;
        let found: Vec<_> = fields(text)
            .list
            .into_iter()
            .map(|field| &text[field.value])
            .collect();
        assert_eq!(found, ["ours"]);
        assert!(fields("not JSON").list.is_empty());
    }

    #[test]
    fn a_request_keeps_its_form() {
        let swapped = |body: &str| {
            Renewal::parse(body.as_bytes()).map(|renewal| renewal.with_token("1//real"))
        };
        assert_eq!(
            swapped("refresh_token=x&grant_type=refresh_token").unwrap(),
            "grant_type=refresh_token&refresh_token=1%2F%2Freal"
        );
        assert!(
            swapped(r#"{"grant_type": "refresh_token", "refresh_token": "x"}"#)
                .unwrap()
                .contains(r#""refresh_token":"1//real""#)
        );
        assert!(swapped("refresh_token=x&grant_type=password").is_none());
    }
}
