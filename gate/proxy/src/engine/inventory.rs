//! Finds all that the run has made.

use serde_json::Value;
use warden_policy::containers::Thing;

use super::failure::Outcome;
use super::names::RUN_LABEL;
use super::query::{Filters, Query};
use super::session::{Session, items, text};

pub fn name_in_list(item: &Value) -> &str {
    item["Names"][0]
        .as_str()
        .unwrap_or(text(&item["Name"]))
        .trim_start_matches('/')
}

/// The query's filters, with the engine's names for what they name.
pub async fn translated_filters(session: &Session, query: &Query) -> Outcome<Filters> {
    let mut filters = query.filters()?;
    // Any one of a key's values may match, so an id can stay as it is.
    for key in ["container", "network", "volume"] {
        if let Some(names) = filters.get_mut(key) {
            let own_names = names.iter().filter_map(|name| session.own_name(name).ok());
            names.extend(own_names.collect::<Vec<_>>());
        }
    }
    for key in ["before", "since"] {
        for name in filters.get_mut(key).into_iter().flatten() {
            *name = session.own(Thing::Container, name).await?.id().into();
        }
    }
    for pattern in filters.get_mut("name").into_iter().flatten() {
        if let Some(rest) = pattern.strip_prefix('^') {
            *pattern = format!(
                "^/?{}{}",
                session.prefix(),
                rest.trim_start_matches(['/', '?'])
            );
        }
    }
    Ok(filters)
}

/// The run's own that the query's filters pick.
pub async fn own(session: &Session, thing: Thing, query: Query) -> Outcome<Vec<Value>> {
    let mut filters = translated_filters(session, &query).await?;
    let path = match thing {
        Thing::Container => {
            filters
                .entry("label".into())
                .or_default()
                .push(format!("{RUN_LABEL}={}", session.shared.settings.run));
            "/containers/json".into()
        }
        _ => format!("/{thing}s"),
    };
    let listed = session
        .get(&format!("{path}{}", query.with_filters(&filters)?))
        .await?;
    let listed = items(if thing == Thing::Volume {
        &listed["Volumes"]
    } else {
        &listed
    });
    Ok(listed
        .iter()
        .filter(|item| session.is_own(thing, name_in_list(item)))
        .cloned()
        .collect())
}

/// Paused ones too.
pub async fn running(session: &Session) -> Outcome<Vec<Value>> {
    let mut all = own(session, Thing::Container, Query::default().with("all", "1")).await?;
    all.retain(|container| ["running", "paused"].contains(&text(&container["State"])));
    Ok(all)
}
