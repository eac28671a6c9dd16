//! The endpoints that a run may use.

use hyper::StatusCode;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use serde_json::json;
use warden_policy::containers::Thing;
use warden_proxy_client::engine::Question;

use super::client::{Reply, whole};
use super::failure::{Failure, Outcome, UNKNOWN_ENDPOINT, unfit};
use super::session::{Call, Session};
use super::{containers, creation, images, listing, networks, volumes};

/// What `/info` says of the owner's company proxy, whose address may hold a password.
const PRIVATE_FIELDS: [&str; 2] = ["HttpProxy", "HttpsProxy"];

/// Gives `/v1.41` and the rest.
fn split_version(path: &str) -> (&str, &str) {
    let end = path.strip_prefix("/v1.").and_then(|rest| {
        let (minor, _) = rest.split_once('/')?;
        minor.parse::<u8>().ok().map(|_| "/v1.".len() + minor.len())
    });
    path.split_at(end.unwrap_or(0))
}

fn no_content() -> Reply {
    let mut reply = Reply::new(whole(""));
    *reply.status_mut() = StatusCode::NO_CONTENT;
    reply
}

async fn route(session: &Session, call: Call, path: &str) -> Outcome<Reply> {
    let method = call.0.method().clone();
    let parts: Vec<_> = path.split('/').skip(1).collect();
    match (method.as_str(), &parts[..]) {
        ("GET" | "HEAD", ["_ping"]) => {
            let mut reply = session.pass(&call, "/_ping").await?;
            reply
                .headers_mut()
                .insert("builder-version", HeaderValue::from_static("1"));
            Ok(reply)
        }
        ("GET", ["version"] | ["version", ""]) => session.pass(&call, "/version").await,
        ("GET", ["info"]) => {
            let mut info = session.get("/info").await?;
            if let Some(fields) = info.as_object_mut() {
                fields.retain(|name, _| !PRIVATE_FIELDS.contains(&name.as_str()));
            }
            session.show(&info)
        }
        ("GET", ["events"]) => listing::events(session, &call).await,

        ("GET", ["containers", "json"]) => listing::list(session, &call, Thing::Container).await,
        ("POST", ["containers", "create"]) => creation::create(session, call).await,
        ("POST", ["containers", "prune"]) => {
            listing::prune(session, &call, Thing::Container, "ContainersDeleted").await
        }
        (_, ["containers", name]) => containers::serve(session, call, name, "").await,
        // A list gives each name with a slash before it, and some clients use it so.
        (_, ["containers", name, action] | ["containers", "", name, action]) => {
            containers::serve(session, call, name, &format!("/{action}")).await
        }
        (_, ["exec", id, action]) => containers::serve_exec(session, call, id, action).await,

        ("GET", ["volumes"]) => listing::list(session, &call, Thing::Volume).await,
        ("POST", ["volumes", "create"]) => volumes::create(session, call).await,
        ("POST", ["volumes", "prune"]) => {
            listing::prune(session, &call, Thing::Volume, "VolumesDeleted").await
        }
        ("GET", ["volumes", name]) => {
            session.show(&session.own(Thing::Volume, name).await?.details)
        }
        ("DELETE", ["volumes", name]) => {
            let query = call.query("force")?;
            let volume = session.obtain(Thing::Volume, name).await?;
            session
                .pass(&call, &format!("/volumes/{}{query}", volume.name()))
                .await
        }

        ("GET", ["networks"] | ["networks", ""]) => {
            listing::list(session, &call, Thing::Network).await
        }
        ("POST", ["networks", "create"]) => networks::create(session, call).await,
        ("POST", ["networks", "prune"]) => {
            listing::prune(session, &call, Thing::Network, "NetworksDeleted").await
        }
        ("GET", ["networks", name]) => networks::inspect(session, &call, name).await,
        ("POST", ["networks", name, action @ ("connect" | "disconnect")]) => {
            networks::change_membership(session, call, name, action).await
        }
        ("DELETE", ["networks", name]) => {
            networks::remove(session, session.obtain(Thing::Network, name).await?.name()).await?;
            Ok(no_content())
        }

        // What is unused there is the owner's as well, so a run frees none of it.
        ("POST", ["images" | "build", "prune"]) => session.show(&json!({ "SpaceReclaimed": 0 })),
        ("POST", ["build"]) => images::build(session, call).await,
        (_, ["images", rest @ ..]) => images::serve(session, call, &rest.join("/")).await,
        _ => unfit(UNKNOWN_ENDPOINT),
    }
}

/// A failure is answered as an engine's error is, so that the client prints it.
pub async fn serve(mut session: Session, call: Call) -> Reply {
    let whole_path = percent_decode_str(call.0.uri().path())
        .decode_utf8_lossy()
        .into_owned();
    let (version, path) = split_version(&whole_path);
    session.version = version.into();
    let what = format!("{} {path}", call.0.method());
    let changes = !call.0.method().is_safe();
    let outcome = route(&session, call, path).await;
    if changes {
        session.shared.may_have_stored.notify_one();
    }
    let failure = match outcome {
        Ok(reply) => return reply,
        Err(Failure::Unfit(reason)) => {
            let recorded = session
                .gate
                .ask(Question::Refuse {
                    what,
                    reason: reason.clone(),
                })
                .await;
            recorded.err().unwrap_or(Failure::Unfit(reason))
        }
        Err(failure) => failure,
    };
    let (status, message) = failure.into_parts();
    session
        .reply(status, &json!({ "message": message }))
        .unwrap_or_else(|_| no_content())
}
