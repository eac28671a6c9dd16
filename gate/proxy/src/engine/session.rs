//! One client's requests: what they share with the run's others, and how they reach the engine.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, UPGRADE};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Notify, OnceCell, RwLock};
use warden_proxy_client::engine::{Question, Settings};

use super::client::{self, Body, Reply, streamed, whole};
use super::failure::{Failure, Outcome};
use super::fields::Shape;
use super::gate::Gate;
use super::query::Query;
use super::wiring::{Networks, Published};

/// The longest body of JSON, in bytes.
const MAX_BODY: usize = 1 << 20;
/// The only headers of a client's that the engine gets.
const LOGIN_HEADERS: [&str; 2] = ["x-registry-auth", "x-registry-config"];

/// What differs between engines.
#[derive(Clone, Copy)]
pub struct Traits {
    pub is_podman: bool,
    pub limits_memory: bool,
    pub limits_processes: bool,
}

pub struct Shared {
    pub settings: Settings,
    /// For what no client asks for.
    pub upkeep: Gate,
    traits: OnceCell<Traits>,
    pub networks: Networks,
    pub published: Published,
    /// The names that the run has given to images, and that none had before.
    pub images: Mutex<HashSet<String>>,
    /// The volumes that the run has made, which includes those that the engine has named.
    pub volumes: Mutex<HashSet<String>>,
    /// Held for reading by what sets a container going, and for writing by what needs that none is.
    pub starts: RwLock<()>,
    pub has_started: Notify,
    /// Says that the size of the run's containers or volumes may have changed.
    pub may_have_stored: Notify,
}

impl Shared {
    pub fn new(settings: Settings, upkeep: Gate) -> Self {
        Self {
            volumes: Mutex::new(settings.volumes.iter().cloned().collect()),
            settings,
            upkeep,
            traits: OnceCell::new(),
            networks: Networks::default(),
            published: Published::default(),
            images: Mutex::default(),
            starts: RwLock::default(),
            has_started: Notify::new(),
            may_have_stored: Notify::new(),
        }
    }
}

#[derive(Clone)]
pub struct Session {
    pub shared: Arc<Shared>,
    pub gate: Gate,
    /// As the client's path begins, such as `/v1.41`. It may be empty.
    pub version: String,
}

/// A client's request.
pub struct Call(pub Request<Incoming>);

impl Call {
    pub fn query(&self, listed: &str) -> Outcome<Query> {
        Query::read(self.0.uri().query().unwrap_or_default(), listed, &[])
    }

    pub async fn json<T: DeserializeOwned>(
        &mut self,
        listed: &str,
        shape: &Shape,
    ) -> Outcome<(Query, T)> {
        let fields: Vec<_> = shape.names().collect();
        let query = Query::read(self.0.uri().query().unwrap_or_default(), listed, &fields)?;
        let body = Limited::new(self.0.body_mut(), MAX_BODY).collect().await;
        let body = body.map_err(|_| {
            Failure::Unfit(format!(
                "its body is cut short, or longer than {MAX_BODY} bytes"
            ))
        })?;
        Ok((query, shape.read(&body.to_bytes())?))
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// An engine's response, as it comes.
pub fn passed_on(response: Response<Incoming>) -> Reply {
    let mut reply = response.map(streamed);
    for name in [CONNECTION, TRANSFER_ENCODING] {
        reply.headers_mut().remove(name);
    }
    reply
}

impl Session {
    pub fn for_upkeep(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            gate: shared.upkeep.clone(),
            version: String::new(),
        }
    }

    pub fn head(&self, method: Method, target: &str) -> Builder {
        client::head(method, &format!("{}{target}", self.version))
    }

    pub async fn send(&self, request: Request<Body>) -> Outcome<Response<Incoming>> {
        client::send(self.gate.socket(Question::Engine).await?, request).await
    }

    /// A request whose answer is read whole. One that is no JSON is null.
    pub async fn call(&self, method: Method, target: &str, body: Option<&Value>) -> Outcome<Value> {
        let response = self
            .send(client::with_json(self.head(method, target), body)?)
            .await?;
        Ok(serde_json::from_slice(&client::read(response).await?).unwrap_or_default())
    }

    pub async fn get(&self, target: &str) -> Outcome<Value> {
        self.call(Method::GET, target, None).await
    }

    pub async fn post(&self, target: &str, body: &Value) -> Outcome<Value> {
        self.call(Method::POST, target, Some(body)).await
    }

    /// A `POST` with no body.
    pub async fn order(&self, target: &str) -> Outcome<()> {
        self.call(Method::POST, target, None).await.map(drop)
    }

    pub async fn delete(&self, target: &str) -> Outcome<()> {
        self.call(Method::DELETE, target, None).await.map(drop)
    }

    pub async fn traits(&self) -> Outcome<Traits> {
        let find = || async {
            let (version, info) = (self.get("/version").await?, self.get("/info").await?);
            Ok(Traits {
                is_podman: items(&version["Components"])
                    .iter()
                    .any(|part| text(&part["Name"]).contains("Podman")),
                limits_memory: info["MemoryLimit"] == true,
                limits_processes: info["PidsLimit"] == true,
            })
        };
        self.shared.traits.get_or_try_init(find).await.copied()
    }

    fn head_for(&self, call: &Call, target: &str) -> Builder {
        let mut head = self.head(call.0.method().clone(), target);
        for name in LOGIN_HEADERS {
            if let Some(value) = call.0.headers().get(name) {
                head = head.header(name, value);
            }
        }
        head
    }

    /// Sends the client's method to `target` with no body, and streams the answer.
    pub async fn pass(&self, call: &Call, target: &str) -> Outcome<Reply> {
        Ok(passed_on(
            self.send(client::with_json(self.head_for(call, target), None)?)
                .await?,
        ))
    }

    /// The same, with the client's archive.
    pub async fn upload(&self, call: Call, target: &str) -> Outcome<Reply> {
        let head = self.head_for(&call, target);
        Ok(passed_on(
            self.send(client::with_archive(head, streamed(call.0.into_body()))?)
                .await?,
        ))
    }

    /// Joins the client to a process's input and output, if both it and the engine switch protocols.
    pub async fn attach(&self, call: Call, target: &str, body: Option<&Value>) -> Outcome<Reply> {
        let mut head = self.head(Method::POST, target);
        if call.0.headers().contains_key(UPGRADE) {
            head = head.header(CONNECTION, "Upgrade").header(UPGRADE, "tcp");
        }
        let mut response = self.send(client::with_json(head, body)?).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(passed_on(response));
        }
        let (engine, client) = (
            hyper::upgrade::on(&mut response),
            hyper::upgrade::on(call.0),
        );
        tokio::spawn(async move {
            let (mut engine, mut client) =
                (TokioIo::new(engine.await?), TokioIo::new(client.await?));
            tokio::io::copy_bidirectional(&mut client, &mut engine).await?;
            anyhow::Ok(())
        });
        Ok(response.map(|_| whole("")))
    }

    /// JSON for the client, in which things have the names that it gave them.
    pub fn reply(&self, status: StatusCode, value: &Value) -> Outcome<Reply> {
        // Podman writes this for a network that has no gateway, and Docker's client cannot read it.
        let body = self
            .shown(&format!("{value}\n"))
            .replace(r#""Gateway":"<nil>""#, r#""Gateway":"""#);
        let head = Response::builder()
            .status(status)
            .header(CONTENT_TYPE, "application/json");
        Ok(head.header(CONTENT_LENGTH, body.len()).body(whole(body))?)
    }

    pub fn show(&self, value: &Value) -> Outcome<Reply> {
        self.reply(StatusCode::OK, value)
    }
}
