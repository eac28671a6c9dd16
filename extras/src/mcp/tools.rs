//! What each tool does.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use warden_client::args::Choice;
use warden_client::consult::consult;
use warden_client::project::Project;
use warden_contracts::grant::{Grant, Pin, Tool, bare};
use warden_contracts::plan::Service;
use warden_contracts::recipe::{self, Recipe};
use warden_contracts::template::Template;
use warden_contracts::{Site, Stop, Subject, json, limits};
use warden_host::bytes_of;
use warden_protocol::{
    Answer, Check, Consultation, Decision, Details, EventName, Outcome, Request, Status, text,
};

use super::catalogue::{self, Arguments, GRANT_STATUS};
use crate::contract::cli::Search;
use crate::contract::guarded::Guarded;
use crate::contract::report::{self, Report};
use crate::contract::runner::{self, RunOptions};
use crate::contract::{approval, templates};
use crate::http;

const DEFAULT_CARD_SECONDS: u64 = 24 * 3600;
const MAX_CARD_SECONDS: u64 = 7 * 24 * 3600;
/// The bounds of an HTTP request where the grant sets none.
const DEFAULT_MAX_BODY: usize = 64 << 10;
const DEFAULT_MAX_TIMEOUT_MS: u64 = 5000;
const MAX_RESPONSE: usize = 256 << 10;

/// Shows a form on the agent's host, and gives the answer if there is one.
type Elicit<'a> = &'a dyn Fn(&str) -> Option<bool>;

struct Refusal {
    code: String,
    message: String,
    correction: String,
}

impl Refusal {
    fn new(code: &str, message: impl std::fmt::Display, correction: &str) -> Self {
        Self {
            code: code.into(),
            message: format!("{message:#}"),
            correction: correction.into(),
        }
    }

    fn ungranted(error: anyhow::Error) -> Self {
        Self::new(
            "delegation_denied",
            error,
            "Keep to what warden_grant_status lists; only the operator can widen it.",
        )
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::new(
            "invalid_request",
            error,
            "Correct what the message names, and call again.",
        )
    }
}

impl From<Stop> for Refusal {
    fn from(stop: Stop) -> Self {
        match stop.status {
            Status::InternalError => anyhow!(stop.reason).into(),
            status => Self::new(&text::name_of(&status), stop.reason, "Tell the operator."),
        }
    }
}

pub struct Tools {
    file: PathBuf,
    agent: String,
    folder: PathBuf,
    services: Mutex<HashMap<String, (Guarded, Service)>>,
}

/// One call, which the grant allows.
struct Call<'a> {
    grant: &'a Grant,
    tool: &'a Tool,
    site: Site,
    arguments: Arguments,
    agent: &'a str,
    elicit: Elicit<'a>,
}

impl Call<'_> {
    fn check(&self, check: Check) -> Result<Value> {
        let consultation = Consultation {
            call: None,
            checks: vec![check],
            tool: None,
            wait_seconds: None,
            asker: self.agent.into(),
        };
        let found = consult(consultation, true, &Choice::default(), || {
            Project::at(self.site.folder.clone(), &Choice::default())
        })?;
        Ok(json!({
            "allowed": found.decision == Decision::Allow, "requiresApproval": found.decision == Decision::Ask, "verdict": found.decision,
            "reason": found.reason, "rule": found.rule,
        }))
    }

    fn request(&self, pin: &Pin) -> Result<recipe::Request, Refusal> {
        let Arguments {
            inputs, env_allow, ..
        } = &self.arguments;
        pin.check(inputs).map_err(Refusal::ungranted)?;
        if let Some(name) = env_allow.iter().find(|name| !pin.env_allow.contains(name)) {
            return Err(Refusal::ungranted(anyhow!(
                "the grant does not list the variable {name}"
            )));
        }
        Ok(recipe::Request {
            inputs: inputs.clone(),
            env_allow: pin.env_allow.clone(),
            allow_unverified: pin.allow_unverified,
            trust: None,
            flags: json!({}),
        })
    }

    /// Gives the id of the card.
    fn post_card(&self, subject: &Subject) -> Result<String, Refusal> {
        approval::ensure_possible(subject)?;
        let seconds = self
            .arguments
            .expires_in_seconds
            .unwrap_or(DEFAULT_CARD_SECONDS)
            .clamp(1, MAX_CARD_SECONDS);
        let question = approval::question(subject, self.agent, "one run of this", &self.site)?;
        Ok(approval::post(&question, seconds)?)
    }

    fn ask_owner(&self, subject: &Subject) -> Result<Value, Refusal> {
        let card = self.post_card(subject)?;
        Ok(
            json!({ "status": "pending", "approval_request_id": card, "next": format!("The owner answers with `warden approve {card}`, or on a paired device.") }),
        )
    }

    /// Uses up the owner's yes.
    fn authorise(&self, subject: &Subject) -> Result<(), Refusal> {
        let key = subject.question(self.agent, "", &self.site).key;
        let card = self.arguments.approval_request_id.clone();
        let names_card = card.is_some();
        // The daemon answers with a no whenever it has neither a yes nor a waiting card.
        match approval::settle(&Request::Collect { key, card })? {
            Outcome::Answered(Answer::Deny) if names_card => {
                let why =
                    "that request was denied, has expired, was used, or is for something else";
                return Err(Refusal::new(
                    "approval_request_denied",
                    why,
                    "Request a new approval.",
                ));
            }
            Outcome::Answered(Answer::Deny) if self.grant.allows_elicitation() => {
                match (self.elicit)(&approval::review(subject)) {
                    Some(true) => return Ok(()),
                    Some(false) => {
                        return Err(Refusal::new(
                            "host_approval_denied",
                            "it was not approved",
                            "Do not try again.",
                        ));
                    }
                    None => {}
                }
            }
            Outcome::Answered(answer) if answer != Answer::Deny => return Ok(()),
            _ => {}
        }
        let card = self.post_card(subject)?;
        let correction = format!(
            "Ask the owner to give `warden approve {card}`, then call again with approval_request_id {card}."
        );
        Err(Refusal::new(
            "approval_required",
            "the grant does not pin this, and the owner has not yet approved it",
            &correction,
        ))
    }

    fn run(&self, subject: &Subject, is_pinned: bool) -> Result<Value, Refusal> {
        approval::ensure_possible(subject)?;
        let _held = limits::lock(&subject.hash, &self.site)?;
        if !is_pinned || subject.is_single_use {
            self.authorise(subject)?;
        }
        let mut report = Report::new(subject.kind, Some(subject), &self.site);
        let ending = runner::execute(subject, RunOptions::default(), &mut report);
        let (status, mut result) = report.finish(ending);
        result["ok"] = (status == Status::Success).into();
        Ok(result)
    }

    fn recipe(&self, name: &str) -> Result<Value, Refusal> {
        let site = &self.site;
        let library = Search::default().library(site)?;
        if self.arguments.recipe.is_empty() {
            let listed = library
                .all()
                .0
                .into_iter()
                .filter(|recipe| self.tool.recipe_pin(&recipe.fields.id).is_ok());
            return Ok(
                json!({ "recipes": Vec::from_iter(listed.map(|recipe| Recipe::summary(&recipe))) }),
            );
        }
        let recipe = library.find(&self.arguments.recipe)?;
        let pin = self
            .tool
            .recipe_pin(&recipe.fields.id)
            .map_err(Refusal::ungranted)?;
        let hash = recipe.hash();
        match name {
            "recipe_describe" => Ok(
                json!({ "recipe": recipe.summary(), "inputs": recipe.document["inputs"], "steps": recipe.document["steps"] }),
            ),
            "recipe_prepare" => {
                let (_, mut found) = recipe.dry_run(&self.request(&pin)?, &library, site)?;
                found["grant_snippet"] = json!({ "recipes": { &recipe.fields.id: { "recipe_hash": hash, "inputs": self.exact_inputs() } } });
                Ok(found)
            }
            "recipe_request_approval" => {
                self.ask_owner(&recipe.subject(&self.request(&pin)?, &library, site)?)
            }
            _ => {
                let subject = recipe.subject(&self.request(&pin)?, &library, site)?;
                // The hash of a recipe covers only the name of one that it carries, so that must be verified.
                let carries_unknown =
                    subject.fields["composedRecipes"] != json!([]) && pin.allow_unverified;
                self.run(&subject, pin.hash == Some(hash) && !carries_unknown)
            }
        }
    }

    fn exact_inputs(&self) -> Value {
        self.arguments
            .inputs
            .iter()
            .map(|(name, value)| (name.clone(), json!({ "exact": value })))
            .collect()
    }

    fn template(&self) -> Result<Value, Refusal> {
        let Arguments {
            action, template, ..
        } = &self.arguments;
        let site = &self.site;
        let tool = self.tool.action(action).map_err(Refusal::ungranted)?;
        let path = std::path::Path::new(template);
        if !site
            .absolute(&site.portable(path, &site.folder)?)
            .starts_with(&self.grant.root)
        {
            return Err(Refusal::ungranted(anyhow!(
                "the template lies outside the grant"
            )));
        }
        let template = Template::find(path, &site.own("templates"), site)?;
        let pin = tool
            .template_pin(template.name())
            .map_err(Refusal::ungranted)?;
        let subject = || Ok::<_, Refusal>(template.subject(&self.request(&pin)?, site)?);
        match action.as_str() {
            "describe" => Ok(template.summary()),
            "prepare" => {
                let mut found = templates::simulation(&subject()?);
                found["grant_snippet"] = json!({ "templates": { template.name(): { "template_hash": template.hash(), "inputs": self.exact_inputs() } } });
                Ok(found)
            }
            "request_approval" => self.ask_owner(&subject()?),
            "run" => {
                let subject = subject()?;
                self.run(
                    &subject,
                    pin.hash
                        .as_ref()
                        .is_some_and(|hash| *hash == template.hash() || *hash == subject.hash),
                )
            }
            _ => {
                Err(anyhow!("action: it must be describe, prepare, request_approval or run").into())
            }
        }
    }

    fn http(&self) -> Result<Value, Refusal> {
        let Arguments {
            url,
            method,
            headers,
            body,
            timeout_ms,
            ..
        } = &self.arguments;
        let url = url.parse().context("url")?;
        let method = method.as_deref().unwrap_or("GET").to_uppercase();
        let most_bytes = self.tool.max_body_bytes.unwrap_or(DEFAULT_MAX_BODY);
        let most_time = self.tool.max_timeout_ms.unwrap_or(DEFAULT_MAX_TIMEOUT_MS);
        self.tool
            .check_request(&url, &method, headers)
            .map_err(Refusal::ungranted)?;
        if body.len() > most_bytes || timeout_ms.is_some_and(|time| time > most_time) {
            return Err(Refusal::ungranted(anyhow!(
                "the grant allows a body of {most_bytes} bytes, and {most_time} ms"
            )));
        }
        let exchange = async {
            let client = http::client(Duration::from_millis(timeout_ms.unwrap_or(most_time)))
                .no_proxy()
                .build()?;
            let request = headers.iter().fold(
                client.request(method.parse()?, url),
                |request, (name, value)| request.header(name, value),
            );
            let response = request.body(body.clone()).send().await?;
            let headers: Value = response
                .headers()
                .iter()
                .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())))
                .collect();
            let status = response.status().as_u16();
            let (body, is_cut) = http::body(response, MAX_RESPONSE).await?;
            anyhow::Ok(
                json!({ "status": status, "headers": headers, "body": String::from_utf8_lossy(&body), "truncated": is_cut }),
            )
        };
        let done = tokio::runtime::Handle::current().block_on(exchange);
        done.map_err(|error| Refusal::new("request_failed", error, "See whether the server is up."))
    }
}

impl Tools {
    pub fn new(file: PathBuf, agent: String, folder: PathBuf) -> Result<Self> {
        let tools = Self {
            file,
            agent,
            folder,
            services: Mutex::default(),
        };
        tools.grant()?;
        Ok(tools)
    }

    /// It is read anew each time, so that an edit takes effect at once.
    pub fn grant(&self) -> Result<Grant> {
        Grant::read(&self.file, &self.agent, &self.folder)
    }

    pub fn stop_services(&self) {
        for (_, (guarded, service)) in self
            .services
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .drain()
        {
            let _ = runner::stop_service(guarded, &service);
        }
    }

    fn service(&self, name: &str, call: &Call<'_>) -> Result<Value, Refusal> {
        let id = &call.arguments.service_id;
        let site = &Site::at(&call.grant.root)?.writing_within(&call.grant.root);
        let service = call
            .grant
            .service(call.tool, id, site)
            .map_err(Refusal::ungranted)?;
        let mut services = self.services.lock().unwrap_or_else(PoisonError::into_inner);
        let has_ended = match services.get(id) {
            Some((guarded, _)) => guarded.has_ended(Duration::ZERO)?,
            None => true,
        };
        if (has_ended || name == "service_stop")
            && let Some((guarded, service)) = services.remove(id)
        {
            runner::stop_service(guarded, &service)?;
        }
        if has_ended && name == "service_start" {
            service.start.check_pins(site)?;
            let started = runner::start_service(&service, std::slice::from_ref(&self.file), site)?;
            let guarded = started.ok_or_else(|| {
                Refusal::new("service_failed", "it ended at once", "Tell the operator.")
            })?;
            services.insert(id.clone(), (guarded, service));
        }
        Ok(
            json!({ "service_id": id, "running": services.contains_key(id), "run": services.get(id).map(|(guarded, _)| &guarded.run) }),
        )
    }

    fn dispatch(&self, name: &str, given: &Value, elicit: Elicit<'_>) -> Result<Value, Refusal> {
        let grant = &self.grant().map_err(Refusal::ungranted)?;
        if name == GRANT_STATUS {
            return Ok(grant.status());
        }
        let parse = || {
            ensure!(
                given.to_string().len() <= json::MAX_SIZE,
                "the arguments are longer than {} bytes",
                json::MAX_SIZE
            );
            json::typed::<Arguments>(given)
        };
        let arguments = parse()?;
        let (tool, folder) = grant
            .tool(name, arguments.repo_path.as_deref())
            .map_err(Refusal::ungranted)?;
        if let Some(missing) = catalogue::required(name)
            .find(|argument| given[argument].as_str().is_none_or(str::is_empty))
        {
            return Err(anyhow!("{missing}: it is missing").into());
        }
        let site = Site::at(&folder)?.writing_within(&grant.root);
        let call = Call {
            grant,
            tool,
            site,
            arguments,
            agent: &self.agent,
            elicit,
        };
        let Arguments {
            command,
            path,
            access,
            url,
            ..
        } = &call.arguments;
        let folder = bytes_of(folder);
        match name {
            "check_shell" => Ok(call.check(Check::Shell {
                text: command.as_str().into(),
                folder,
            })?),
            "check_file" => Ok(call.check(Check::File {
                program: None,
                path: path.as_str().into(),
                write: !access.eq_ignore_ascii_case("read"),
                folder,
            })?),
            "check_network" => Ok(call.check(Check::Network { url: url.clone() })?),
            "recipe_describe" | "recipe_prepare" | "recipe_request_approval" | "run_recipe" => {
                call.recipe(name)
            }
            "template" => call.template(),
            "service_start" | "service_stop" | "service_status" => self.service(name, &call),
            "http_request" => call.http(),
            _ => Err(anyhow!("there is no such tool").into()),
        }
    }

    /// The result has `ok`, which is false after a refusal or a failure.
    pub fn call(&self, name: &str, arguments: &Value, elicit: Elicit<'_>) -> Value {
        let outcome = self.dispatch(bare(name), arguments, elicit);
        let clean = |words: &str| Some(text::shortened(text::visible(words), text::MAX_SHOWN));
        let reason = outcome
            .as_ref()
            .err()
            .and_then(|refusal| clean(&refusal.message));
        let (event, status) = if outcome.is_ok() {
            (EventName::McpToolAllowed, Status::Allowed)
        } else {
            (EventName::McpToolDenied, Status::Denied)
        };
        let details = Details {
            what: clean(name),
            program: clean(&self.agent),
            reason,
            ..Details::default()
        };
        if let Err(error) =
            Site::at(&self.folder).and_then(|site| report::record(event, status, details, &site))
        {
            warden_client::output::say(format_args!("the call was not recorded: {error:#}"));
        }
        let mut result = json!({ "ok": outcome.is_ok() });
        let fields = match outcome {
            Ok(fields) => fields,
            Err(Refusal {
                code,
                message,
                correction,
            }) => json!({ "code": code, "message": message, "correction": correction }),
        };
        json::merge(&mut result, &fields);
        result
    }
}
