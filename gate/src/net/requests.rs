//! Works out what one request needs: which verdict it goes by, and which of the owner's secrets go with it.

use bstr::{BString, ByteSlice};
use warden_policy::git::push::Updates;
use warden_policy::grants::{Grant, Holder, Reason, Scope};
use warden_policy::hosts::{Endpoint, FORGE_PLACEHOLDER, LOCALHOST, PUBLIC_FORGE};
use warden_policy::masking::{Format, Renewal, Slot, is_kept_for};
use warden_policy::{Facts, Policy, Rule, Subject, Verdict, git};
use warden_protocol::{Credential, Decision};
use warden_proxy_client::Refusal;
use warden_proxy_client::messages::{self, Request};
use warden_sys::Pid;

use super::hosts::Hosts;
use crate::approvals::Approvals;
use crate::attempt::Attempt;
use crate::git::pushes;

const HTTP_PORT: u16 = 80;
const RECEIVE_PACK: &str = "/git-receive-pack";

/// A placeholder in one of a request's headers.
struct Sent {
    header: String,
    placeholder: BString,
    slots: Vec<Slot>,
}

impl Sent {
    fn credential(&self) -> Option<Credential> {
        let secret = self.slots.first()?.value.to_str().ok()?.into();
        Some(Credential {
            header: self.header.clone(),
            placeholder: self.placeholder.to_string(),
            secret,
            ..Credential::default()
        })
    }
}

pub struct RequestJudge<'a> {
    pub approvals: &'a Approvals,
    pub hosts: &'a Hosts,
    pub policy: &'a Policy,
    pub pid: Pid,
    pub to: &'a Endpoint,
    pub request: &'a Request,
    pub is_waiting: &'a dyn Fn() -> bool,
}

/// What a request comes to, once the secrets in it have been settled.
pub struct Plan {
    /// It has yet to be enforced, unless it is absent.
    pub verdict: Option<Verdict>,
    pub credentials: Vec<Credential>,
}

impl RequestJudge<'_> {
    fn facts(&self) -> &dyn Facts {
        self.approvals.view.facts()
    }

    pub fn needs_body(&self) -> bool {
        let Request {
            method, path, body, ..
        } = self.request;
        body.is_none()
            && (self.policy.is_forge_query(self.to, method, path)
                || (method == "POST"
                    && (path.ends_with(RECEIVE_PACK) || self.policy.renews_at(self.to))))
    }

    /// What is to be sent, if this trades the placeholder of the harness's refresh token. It comes with that token's place.
    pub fn renewal(&self) -> Option<(messages::Renewal, Slot)> {
        let body = self.request.body.as_ref().filter(|body| {
            body.is_whole && self.policy.renews_at(self.to) && self.may_carry_secrets()
        })?;
        let renewal = Renewal::parse(&body.bytes)?;
        let token = renewal.token()?;
        let found = self.approvals.secrets.placeholders_in(token.as_bytes());
        let (_, slots) = found
            .into_iter()
            .find(|(placeholder, _)| placeholder == token)?;
        let slot = slots
            .into_iter()
            .find(|slot| self.policy.hides_refresh_token(&slot.file))?;
        let secret = slot.value.to_string();
        Some((
            messages::Renewal {
                body: renewal.with_token(&secret),
                secret,
            },
            slot,
        ))
    }

    /// A run must not get a secret sent in the clear by leaving out an `s`.
    fn may_carry_secrets(&self) -> bool {
        self.request.is_secure
            || self.to.host == LOCALHOST
            || (self.to.port != HTTP_PORT && !self.to.is_web())
    }

    fn placeholders(&self) -> Vec<Sent> {
        let mut found = Vec::new();
        for (header, value) in self
            .request
            .headers
            .iter()
            .filter(|_| self.may_carry_secrets())
        {
            let in_header = self.approvals.secrets.placeholders_in(value.as_bytes());
            found.extend(in_header.into_iter().map(|(placeholder, slots)| Sent {
                header: header.clone(),
                placeholder,
                slots,
            }));
        }
        found
    }

    fn allowed(&self, reason: &str) -> Verdict {
        let Request { method, path, .. } = self.request;
        Verdict::new(
            Decision::Allow,
            Subject::Request {
                to: self.to.clone(),
                method: method.clone(),
                path: path.clone(),
            },
            reason,
        )
    }

    /// The URL of the remote that this is a fetch from, or a push to that has its permit.
    fn remote(&self, verdict: &mut Verdict) -> Result<Option<String>, Refusal> {
        let Request {
            method, path, body, ..
        } = self.request;
        let permit = self
            .approvals
            .grants
            .lock()
            .push_permit(&self.approvals.run.lineage_test(self.pid));
        let urls = permit
            .as_ref()
            .map_or(&self.policy.context().git_remotes, |permit| &permit.urls);
        let Some((url, rest)) = Policy::repository_at(urls, self.to, path) else {
            return Ok(None);
        };
        let is_fetch = matches!(
            (method.as_str(), rest),
            ("GET", "/info/refs") | ("POST", "/git-upload-pack")
        );
        match (&permit, body) {
            (Some(permit), Some(body)) if rest == RECEIVE_PACK => pushes::check(
                self.approvals,
                self.pid,
                permit,
                url,
                &Updates::parse(&body.bytes),
                self.is_waiting,
            )?,
            (Some(_), _) if is_fetch || rest.starts_with("/info/lfs/") => {}
            _ => return Ok((is_fetch && verdict.is_allowed()).then(|| url.clone())),
        }
        if !verdict.is_allowed() {
            *verdict = self.allowed("it is part of a push that was allowed");
        }
        Ok(Some(url.clone()))
    }

    /// Whether the owner's own settings keep this secret for this host, as an `.npmrc` does for its registry.
    fn is_kept_for_host(&self, sent: &Sent) -> bool {
        let is_settings = |file: &[u8]| {
            !self.policy.is_open_to_change(file)
                || git::folder_of(file, self.policy.context()).is_some()
        };
        let stands_with_host = |slot: &Slot| {
            self.approvals
                .view
                .facts()
                .owners()
                .read(&slot.file)
                .is_some_and(|content| is_kept_for(&content, &slot.value, &self.to.host))
        };
        sent.slots.iter().any(|slot| {
            is_settings(&slot.file)
                && self.policy.mask_format(&slot.file) == Format::Settings
                && stands_with_host(slot)
        })
    }

    /// Has a secret bound to the host, asking the owner if need be. `host_asks` says that the card is for the host too.
    fn bind(&self, sent: &Sent, host_asks: bool) -> Result<(), Refusal> {
        let mut verdict = self.policy.sending(&sent.slots, self.to);
        if verdict.is_allowed()
            || self
                .approvals
                .grants
                .lock()
                .covers_secret(&sent.placeholder, self.to)
        {
            return Ok(());
        }
        if host_asks {
            verdict.reason += "; no rule allows this host either";
        }
        let mut attempt = Attempt::by(self.pid, verdict);
        // The same question from any program of the run is the same card.
        attempt.exact.push(sent.placeholder.clone());
        attempt.grants = Some(
            "the requests to this host that carry this secret in a header, until the run ends"
                .into(),
        );
        attempt.irreversible = Some("that host has the real value now".into());
        self.approvals
            .decide(attempt, self.is_waiting)
            .map_err(|refused| refused.line)?;
        self.approvals.grants.add(Grant::new(
            Scope::Secret(sent.placeholder.clone(), self.to.clone()),
            Holder::Run,
            Reason::Card,
        ));
        Ok(())
    }

    /// The owner's token for a forge, if the request has its placeholder. That is taken out of `sent`.
    fn forge_token(&self, sent: &mut Vec<Sent>) -> Option<Credential> {
        let forge = self
            .policy
            .forge_at(self.to)
            .filter(|_| self.request.is_secure)?;
        if let Some(at) = sent.iter().position(|sent| {
            sent.slots
                .iter()
                .any(|slot| self.policy.is_forge_login(&slot.file))
        }) {
            return sent.remove(at).credential();
        }
        let has_placeholder = self
            .request
            .headers
            .iter()
            .any(|(_, value)| value.contains(FORGE_PLACEHOLDER));
        if has_placeholder && forge == PUBLIC_FORGE {
            self.hosts.logins.for_forge(self.policy, self.facts())
        } else {
            None
        }
    }

    /// `verdict` is the policy's on the request alone, and no denial.
    pub fn plan(&self, mut verdict: Verdict) -> Result<Plan, Refusal> {
        let Request {
            method,
            path,
            body,
            is_secure,
            ..
        } = self.request;
        let mut credentials = self.hosts.credentials(self.to, *is_secure);
        let mut sent = self.placeholders();
        let remote = self.remote(&mut verdict)?;
        if let Some(url) = &remote
            && credentials.is_empty()
            && self.may_carry_secrets()
            && self.policy.lends_identity()
            && !self
                .request
                .headers
                .iter()
                .any(|(name, _)| name == "authorization")
        {
            credentials.extend(self.hosts.logins.for_remote(url, self.policy, self.facts()));
        }
        let token = self.forge_token(&mut sent);
        if token.is_some()
            || (!verdict.is_allowed() && self.policy.is_forge_query(self.to, method, path))
        {
            let query = body
                .as_ref()
                .filter(|body| body.is_whole)
                .map(|body| body.bytes.as_slice());
            verdict = self.policy.forge_request(self.to, method, path, query);
        }
        credentials.extend(token);
        let is_download = remote.is_some() || verdict.rule == Rule::Registry;
        let host_asks = !verdict.is_allowed() && matches!(verdict.subject, Subject::Host(_));
        for sent in &sent {
            if !(is_download && self.is_kept_for_host(sent)) {
                self.bind(sent, host_asks)?;
            }
            credentials.extend(sent.credential());
        }
        Ok(Plan {
            verdict: (!host_asks || sent.is_empty()).then_some(verdict),
            credentials,
        })
    }
}
