//! Checks the proxy's questions about one connection, and puts those that fit it to its judge.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use warden_policy::hosts::{Endpoint, canonical};
use warden_policy::requests::normalised;
use warden_protocol::text;

use crate::judge::Judge;
use crate::messages::{Access, Answer, Destination, MAX_METHOD, Question, Refusal, shortened};

const UNFIT: &str = "warden: the proxy's question does not fit this connection\n";

pub struct Connection {
    destination: Destination,
    judge: Arc<dyn Judge>,
    /// The host that the proxy asked about. It never changes.
    to: OnceLock<Endpoint>,
    is_host_allowed: AtomicBool,
}

fn require(fits: bool) -> Result<(), Refusal> {
    if fits { Ok(()) } else { Err(UNFIT.into()) }
}

/// Whether a request is in the one form that the policy's rules are written for.
fn is_well_formed(method: &str, path: &str) -> bool {
    (1..=MAX_METHOD).contains(&method.len())
        && method.bytes().all(|byte| byte.is_ascii_graphic())
        && !path.bytes().any(|byte| byte.is_ascii_control())
        && normalised(path).is_ok_and(|normal| normal == path)
}

fn printable(words: &str) -> String {
    text::visible(shortened(words))
}

impl Connection {
    pub fn new(destination: Destination, judge: Arc<dyn Judge>) -> Self {
        Self {
            destination,
            judge,
            to: OnceLock::new(),
            is_host_allowed: AtomicBool::new(false),
        }
    }

    /// May wait for the owner.
    pub fn answer(&self, question: Question) -> Answer {
        self.try_answer(question).unwrap_or_else(Answer::Refused)
    }

    /// Tells the program why its connection ends, if it is known where that leads.
    pub fn report(&self, problem: &str) {
        match (self.to.get(), &self.destination) {
            (Some(to), _) | (None, Destination::Host { to, .. }) => self.judge.report(to, problem),
            (None, Destination::Proxy | Destination::Greeted(_) | Destination::Resolver) => {}
        }
    }

    fn try_answer(&self, question: Question) -> Result<Answer, Refusal> {
        let judge = &self.judge;
        match question {
            Question::Host(to) => {
                require(self.may_lead_to(&to))?;
                require(self.to.set(to.clone()).is_ok())?;
                let passage = judge.host(&to)?;
                self.is_host_allowed.store(true, Ordering::SeqCst);
                return Ok(Answer::Passage(passage));
            }
            Question::Request(request) => {
                require(is_well_formed(&request.method, &request.path))?;
                require(
                    request
                        .written_path
                        .iter()
                        .all(|written| normalised(written).is_ok_and(|path| path == request.path)),
                )?;
                return Ok(Answer::Admission(
                    judge.request(self.allowed_host()?, &request)?,
                ));
            }
            Question::Redirected(url) => {
                self.allowed_host()?;
                judge.redirected(&url);
            }
            Question::Renewed(response) => {
                self.allowed_host()?;
                return Ok(Answer::Body(judge.renewed(&response)));
            }
            Question::HostUnread => {
                return Ok(Answer::Passage(judge.host_unread(self.allowed_host()?)?));
            }
            Question::MayProbe => {
                return Ok(Answer::MayProbe(judge.may_probe(self.allowed_host()?)));
            }
            Question::Refuse(reason) => return Err(judge.refuse(self.host()?, &printable(&reason))),
            Question::Opaque => judge.opaque(self.allowed_host()?)?,
            Question::Address(address) => {
                require(self.may_be_at(address))?;
                judge.address(self.allowed_host()?, address)?;
            }
            Question::Recheck(access) => {
                if let Access::Request { method, path } = &access {
                    require(is_well_formed(method, path))?;
                }
                judge.recheck(self.allowed_host()?, &access)?;
            }
            Question::GiveUpInspecting { has_failed } => {
                judge.give_up_inspecting(self.host()?, has_failed);
            }
            Question::Report(problem) => judge.report(self.host()?, &printable(&problem)),
        }
        Ok(Answer::Done)
    }

    fn may_lead_to(&self, named: &Endpoint) -> bool {
        match &self.destination {
            Destination::Host { to, aliases, .. } => {
                named.port == to.port && (named.host == to.host || aliases.contains(&named.host))
            }
            Destination::Resolver => false,
            Destination::Greeted(port) if named.port != *port => false,
            Destination::Proxy | Destination::Greeted(_) => {
                canonical(&named.host).is_some_and(|host| host == named.host)
            }
        }
    }

    fn may_be_at(&self, found: IpAddr) -> bool {
        match self.destination {
            Destination::Host {
                address: Some(used),
                ..
            } => found == used,
            _ => true,
        }
    }

    fn host(&self) -> Result<&Endpoint, Refusal> {
        self.to.get().ok_or_else(|| UNFIT.into())
    }

    fn allowed_host(&self) -> Result<&Endpoint, Refusal> {
        require(self.is_host_allowed.load(Ordering::SeqCst))?;
        self.host()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use crate::messages::{Admission, Request};
    use warden_policy::hosts::Passage;

    use super::*;

    /// Allows all but `denied.example`, and keeps what reached it.
    #[derive(Default)]
    struct Recorder(Mutex<Vec<String>>);

    impl Recorder {
        fn allow(&self, what: String) -> Result<(), Refusal> {
            self.0.lock().unwrap().push(what);
            Ok(())
        }
    }

    impl Judge for Recorder {
        fn host(&self, to: &Endpoint) -> Result<Passage, Refusal> {
            if to.host == "denied.example" {
                return Err("denied".into());
            }
            self.allow(to.with_port()).map(|()| Passage::Inspected)
        }
        fn opaque(&self, _: &Endpoint) -> Result<(), Refusal> {
            self.allow("opaque".into())
        }
        fn address(&self, _: &Endpoint, address: IpAddr) -> Result<(), Refusal> {
            self.allow(address.to_string())
        }
        fn request(&self, to: &Endpoint, request: &Request) -> Result<Admission, Refusal> {
            self.allow(format!("{} {}{}", request.method, to.host, request.path))?;
            Ok(Admission::NeedsBody)
        }
        fn redirected(&self, _: &str) {}
        fn renewed(&self, response: &[u8]) -> Vec<u8> {
            response.into()
        }
        fn host_unread(&self, to: &Endpoint) -> Result<Passage, Refusal> {
            self.host(to)
        }
        fn may_probe(&self, _: &Endpoint) -> bool {
            false
        }
        fn give_up_inspecting(&self, _: &Endpoint, _: bool) {}
        fn refuse(&self, _: &Endpoint, reason: &str) -> Refusal {
            reason.into()
        }
        fn recheck(&self, _: &Endpoint, _: &Access) -> Result<(), Refusal> {
            self.allow("recheck".into())
        }
        fn report(&self, _: &Endpoint, problem: &str) {
            self.allow(problem.into()).unwrap();
        }
    }

    fn endpoint(host: &str, port: u16) -> Endpoint {
        let host = host.into();
        Endpoint { host, port }
    }

    fn host(name: &str) -> Question {
        Question::Host(endpoint(name, 443))
    }

    fn get(path: &str) -> Question {
        Question::Request(Request {
            is_secure: true,
            method: "GET".into(),
            path: path.into(),
            ..Request::default()
        })
    }

    /// Which of `questions` reach the judge.
    fn judged(destination: Destination, questions: Vec<Question>) -> Vec<String> {
        let recorder = Arc::new(Recorder::default());
        let connection = Connection::new(destination, recorder.clone());
        for question in questions {
            connection.answer(question);
        }
        recorder.0.lock().unwrap().clone()
    }

    #[test]
    fn a_connection_is_judged_only_for_where_the_program_connected() {
        let destination = Destination::Host {
            to: endpoint("192.0.2.1", 443),
            address: Some([192, 0, 2, 1].into()),
            aliases: vec!["alias.example".into()],
        };
        let questions = vec![
            host("bank.example"),
            Question::Host(endpoint("alias.example", 22)),
            host("alias.example"),
            host("192.0.2.1"),
            Question::Address([192, 0, 2, 2].into()),
            Question::Address([192, 0, 2, 1].into()),
            get("/"),
        ];
        assert_eq!(
            judged(destination, questions),
            ["alias.example:443", "192.0.2.1", "GET alias.example/"]
        );
    }

    #[test]
    fn no_request_is_judged_unless_its_host_was_allowed() {
        let questions = vec![
            get("/"),
            host("denied.example"),
            get("/"),
            Question::Opaque,
            host("api.example"),
            get("/"),
        ];
        assert_eq!(judged(Destination::Proxy, questions), [""; 0]);
    }

    #[test]
    fn names_and_paths_must_be_in_their_one_form_and_text_is_made_printable() {
        let questions = vec![
            host("API.example."),
            host("api.example"),
            get("/v1/../admin"),
            get("/%61dmin"),
            get("/a\nb"),
            Question::Report("\x1b[2J".into()),
            Question::Report("a".repeat(5000)),
        ];
        assert_eq!(
            judged(Destination::Proxy, questions),
            ["api.example:443", "\\x1b[2J", &"a".repeat(1024)]
        );
    }
}
