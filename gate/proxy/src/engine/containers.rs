//! Serves what is done to a container that is there, and to the commands that run in it.

use hyper::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use warden_policy::containers::{Reach, Thing};
use warden_policy::paths;
use warden_proxy_client::engine::Question;

use super::client::Reply;
use super::creation::keep_assignments;
use super::failure::{Outcome, UNKNOWN_ENDPOINT, unfit};
use super::names::{Found, checked};
use super::plan::Plan;
use super::session::{Call, Session, text};
use super::{inventory, listing, ports, shapes};

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "PascalCase")]
struct Exec {
    privileged: bool,
    env: Vec<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

struct Container<'a> {
    session: &'a Session,
    found: Found,
    plan: Plan,
}

impl Container<'_> {
    fn target(&self, action: &str, call: &Call, parameters: &str) -> Outcome<String> {
        Ok(format!(
            "/containers/{}{action}{}",
            self.found.id(),
            call.query(parameters)?
        ))
    }

    fn movable_sources(&self) -> Vec<String> {
        self.plan
            .sources
            .iter()
            .filter(|source| source.is_movable)
            .map(|source| source.path.clone())
            .collect()
    }

    /// The running containers that have a folder above one of these paths.
    async fn others_above(&self, sources: &[String]) -> Outcome<Vec<String>> {
        let is_above = |folder: &str| {
            sources
                .iter()
                .any(|path| paths::is_beneath(path.as_bytes(), folder.as_bytes()))
        };
        let mut others = inventory::running(self.session).await?;
        others.retain(|other| {
            other["State"] == "running"
                && other["Id"] != self.found.id()
                && Plan::of(&other["Labels"])
                    .sources
                    .iter()
                    .any(|source| is_above(&source.path))
        });
        Ok(others
            .iter()
            .map(|other| text(&other["Id"]).into())
            .collect())
    }

    /// The engine follows links in a mount's source at each start. So nothing that could put one there runs meanwhile.
    async fn start_steadily(
        &self,
        call: &Call,
        target: &str,
        sources: Vec<String>,
    ) -> Outcome<Reply> {
        let session = self.session;
        let _alone = session.shared.starts.write().await;
        let others = self.others_above(&sources).await?;
        let started = async {
            for other in &others {
                session.order(&format!("/containers/{other}/pause")).await?;
            }
            // It may have a folder above its own source, too.
            if self.found.details["State"]["Running"] == true && target.contains("/restart") {
                session.order(&target.replace("/restart", "/stop")).await?;
            }
            session.gate.ask(Question::Hold(sources.clone())).await?;
            session.pass(call, target).await
        };
        let started = started.await;
        let released = session.gate.ask(Question::Release(sources)).await;
        if started.is_ok() && released.is_err() {
            let _ = session
                .order(&format!("/containers/{}/kill", self.found.id()))
                .await;
        }
        for other in &others {
            let _ = session.order(&format!("/containers/{other}/unpause")).await;
        }
        let reply = started?;
        released.map(|_| reply)
    }

    async fn start(&self, call: &Call, target: &str) -> Outcome<Reply> {
        let session = self.session;
        session.gate.ask(Question::Refresh).await?;
        let sources = self.movable_sources();
        let reply = if sources.is_empty() {
            let _shared = session.shared.starts.read().await;
            session.pass(call, target).await?
        } else {
            self.start_steadily(call, target, sources).await?
        };
        session.shared.has_started.notify_one();
        if !self.plan.ports.is_empty() {
            ports::open_for(session, self.found.id()).await?;
        }
        Ok(reply)
    }

    async fn stop(&self, call: &Call, target: &str) -> Outcome<Reply> {
        let reply = self.session.pass(call, target).await?;
        if !self.plan.ports.is_empty() {
            ports::update(self.session).await?;
        }
        Ok(reply)
    }

    async fn copy(&self, call: Call) -> Outcome<Reply> {
        if !self.movable_sources().is_empty() {
            return unfit(
                "to copy, the engine would mount this container's folders again; use the folder that it has mounted",
            );
        }
        let target = self.target("/archive", &call, "path noOverwriteDirNonDir copyUIDGID")?;
        if call.0.method() == Method::PUT {
            return self.session.upload(call, &target).await;
        }
        self.session.pass(&call, &target).await
    }

    async fn make_exec(&self, mut call: Call) -> Outcome<Reply> {
        let session = self.session;
        let (_, mut exec): (_, Exec) = call.json("", &shapes::EXEC).await?;
        keep_assignments(&mut exec.env);
        session
            .gate
            .permit(exec.privileged.then_some(Reach::Privileged))
            .await?;
        session.gate.ask(Question::Refresh).await?;
        let made = session
            .post(
                &format!("/containers/{}/exec", self.found.id()),
                &serde_json::to_value(exec)?,
            )
            .await?;
        session.reply(StatusCode::CREATED, &made)
    }

    async fn rename(&self, call: &Call) -> Outcome<Reply> {
        let query = call.query("name")?;
        let name = query.get("name").unwrap_or_default();
        // One of the owner's would become the run's, and be removed with it.
        if !self.found.is_own {
            return unfit("a run renames only its own containers");
        }
        let query = query.clone().with("name", self.session.own_name(name)?);
        self.session
            .pass(
                call,
                &format!("/containers/{}/rename{query}", self.found.id()),
            )
            .await
    }
}

/// What a request does to a container, with the parameters that it may have.
enum Action {
    Inspect,
    Stats,
    /// Needs no more than the right to the container.
    Plain(&'static str),
    Start(&'static str),
    Stop(&'static str),
    Unpause,
    Attach,
    Copy,
    Exec,
    Rename,
}

fn action_of(method: &Method, action: &str) -> Option<Action> {
    Some(match (method.as_str(), action) {
        ("GET", "/json") => Action::Inspect,
        ("GET", "/logs") => {
            Action::Plain("follow stdout stderr since until timestamps tail details")
        }
        ("GET", "/stats") => Action::Stats,
        ("GET", "/top" | "/changes" | "/export") | ("POST", "/pause") => Action::Plain(""),
        ("POST", "/wait") => Action::Plain("condition"),
        ("POST", "/resize") => Action::Plain("h w"),
        ("POST", "/start") => Action::Start("detachKeys"),
        ("POST", "/restart") => Action::Start("t signal"),
        ("POST", "/stop" | "/kill") => Action::Stop("t signal"),
        ("DELETE", "") => Action::Stop("v force"),
        ("POST", "/unpause") => Action::Unpause,
        ("POST", "/attach") => Action::Attach,
        ("GET" | "HEAD" | "PUT", "/archive") => Action::Copy,
        ("POST", "/exec") => Action::Exec,
        ("POST", "/rename") => Action::Rename,
        _ => return None,
    })
}

/// `ending` is the rest of the path, with its slash.
pub async fn serve(session: &Session, call: Call, name: &str, ending: &str) -> Outcome<Reply> {
    let Some(action) = action_of(call.0.method(), ending) else {
        return unfit(UNKNOWN_ENDPOINT);
    };
    let found = session.obtain(Thing::Container, name).await?;
    let plan = if found.is_own {
        Plan::of(&found.details["Config"]["Labels"])
    } else {
        Plan::default()
    };
    let mut container = Container {
        session,
        found,
        plan,
    };
    match action {
        Action::Inspect => {
            call.query("size")?;
            ports::show_in_details(session, &container.plan, &mut container.found.details).await;
            session.show(&container.found.details)
        }
        Action::Stats => {
            let target = container.target(ending, &call, "stream one-shot")?;
            let reply = session.pass(&call, &target).await?;
            Ok(listing::show_lines(session, reply, |_, _| true))
        }
        Action::Plain(parameters) => {
            session
                .pass(&call, &container.target(ending, &call, parameters)?)
                .await
        }
        Action::Start(parameters) => {
            container
                .start(&call, &container.target(ending, &call, parameters)?)
                .await
        }
        Action::Stop(parameters) => {
            container
                .stop(&call, &container.target(ending, &call, parameters)?)
                .await
        }
        Action::Unpause => {
            let _shared = session.shared.starts.read().await;
            session
                .pass(&call, &container.target(ending, &call, "")?)
                .await
        }
        Action::Attach => {
            let target = container.target(
                ending,
                &call,
                "detachKeys logs stream stdin stdout stderr hijack",
            )?;
            session.attach(call, &target, None).await
        }
        Action::Copy => container.copy(call).await,
        Action::Exec => container.make_exec(call).await,
        Action::Rename => container.rename(&call).await,
    }
}

pub async fn serve_exec(
    session: &Session,
    mut call: Call,
    id: &str,
    action: &str,
) -> Outcome<Reply> {
    let place = format!("/exec/{}", checked(id)?);
    let details = session.get(&format!("{place}/json")).await?;
    session
        .obtain(Thing::Container, text(&details["ContainerID"]))
        .await?;
    match (call.0.method().as_str(), action) {
        ("GET", "json") => session.show(&details),
        ("POST", "resize") => {
            session
                .pass(&call, &format!("{place}/resize{}", call.query("h w")?))
                .await
        }
        ("POST", "start") => {
            let (_, body): (_, Value) = call.json("", &shapes::EXEC_START).await?;
            session
                .attach(call, &format!("{place}/start"), Some(&body))
                .await
        }
        _ => unfit(UNKNOWN_ENDPOINT),
    }
}
