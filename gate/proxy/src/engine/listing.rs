//! Lists, prunes and reports on what the run has made, and on nothing else.

use bstr::ByteSlice;
use http_body_util::BodyExt;
use hyper::body::{Bytes, Frame};
use serde_json::{Value, json};
use warden_policy::containers::Thing;

use super::client::Reply;
use super::failure::{Outcome, unfit};
use super::inventory::{name_in_list, own, translated_filters};
use super::query::Query;
use super::session::{Call, Session, text};
use super::{networks, ports};

/// A longer line of the engine's events or statistics is dropped.
const MAX_LINE: usize = 4 << 20;

pub async fn list(session: &Session, call: &Call, thing: Thing) -> Outcome<Reply> {
    let parameters = if thing == Thing::Container {
        "all limit size filters trunc_cmd"
    } else {
        "filters"
    };
    let mut listed = own(session, thing, call.query(parameters)?).await?;
    for item in &mut listed {
        match thing {
            Thing::Container => ports::show_in_summary(session, item).await,
            Thing::Network => networks::hide_router(session, item),
            Thing::Volume | Thing::Image => {}
        }
    }
    match thing {
        Thing::Volume => session.show(&json!({ "Volumes": listed, "Warnings": [] })),
        _ => session.show(&listed.into()),
    }
}

/// Removes them one by one. The engine refuses each that is in use.
pub async fn prune(session: &Session, call: &Call, thing: Thing, field: &str) -> Outcome<Reply> {
    let mut filters = call.query("filters")?.filters()?;
    let takes_named = filters.remove("all").is_some();
    if let Some(other) = filters.keys().find(|key| *key != "label") {
        return unfit(format!("warden does not prune by the filter {other}"));
    }
    let mut deleted = Vec::new();
    for item in own(
        session,
        thing,
        Query::default().with("all", "1").with_filters(&filters)?,
    )
    .await?
    {
        let name = name_in_list(&item);
        let removal = match thing {
            Thing::Volume if !takes_named && name.starts_with(&session.prefix()) => continue,
            Thing::Network if name == networks::default_name(session) => continue,
            Thing::Network => networks::remove(session, name).await,
            _ => session.delete(&format!("/{thing}s/{name}")).await,
        };
        if removal.is_ok() {
            deleted.push(name.to_owned());
        }
    }
    session.show(&json!({ field: deleted, "SpaceReclaimed": 0 }))
}

fn is_own_event(session: &Session, line: &[u8]) -> bool {
    let event: Value = serde_json::from_slice(line).unwrap_or_default();
    let actor = &event["Actor"];
    match text(&event["Type"]) {
        "container" => session.is_own(Thing::Container, text(&actor["Attributes"]["name"])),
        "network" => session.is_own(Thing::Network, text(&actor["Attributes"]["name"])),
        "volume" => session.is_own(Thing::Volume, text(&actor["ID"])),
        _ => false,
    }
}

pub async fn events(session: &Session, call: &Call) -> Outcome<Reply> {
    let query = call.query("since until filters")?;
    let filters = translated_filters(session, &query).await?;
    let target = format!("/events{}", query.with_filters(&filters)?);
    let reply = session.pass(call, &target).await?;
    Ok(show_lines(session, reply, is_own_event))
}

/// Streams the wanted lines of a reply, with the names that the run knows.
pub fn show_lines(
    session: &Session,
    reply: Reply,
    is_wanted: fn(&Session, &[u8]) -> bool,
) -> Reply {
    let (session, mut pending) = (session.clone(), Vec::new());
    let sift = move |frame: Frame<Bytes>| {
        pending.extend(frame.into_data().unwrap_or_default());
        let end = pending.rfind_byte(b'\n').map_or(0, |last| last + 1);
        let own = pending[..end]
            .lines_with_terminator()
            .filter(|line| is_wanted(&session, line));
        let shown: String = own
            .map(|line| session.shown(&line.to_str_lossy()))
            .collect();
        pending.drain(
            ..if pending.len() > MAX_LINE {
                pending.len()
            } else {
                end
            },
        );
        Frame::data(Bytes::from(shown))
    };
    let (mut head, body) = reply.into_parts();
    head.headers.remove(hyper::header::CONTENT_LENGTH);
    Reply::from_parts(head, body.map_frame(sift).boxed())
}
