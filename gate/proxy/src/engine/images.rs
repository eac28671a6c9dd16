//! Serves requests about images. A run may use all that are there, and change the names that it has given.

use serde_json::{Map, Value};
use warden_policy::containers::{Reach, Thing};

use super::client::Reply;
use super::failure::{Failure, Outcome, UNKNOWN_ENDPOINT, if_found, unfit};
use super::names::RUN_LABEL;
use super::networks::ROUTER_REPOSITORY;
use super::privileges::namespace;
use super::query::Query;
use super::session::{Call, Session, items, text};
use crate::gate::lock;

const MAX_REFERENCE: usize = 400;
const DEFAULT_REGISTRY: &str = "docker.io";
/// Podman reads `TRANSPORT:PATH` from the machine's files.
const TRANSPORTS: [&str; 9] = [
    "containers-storage",
    "dir",
    "docker-archive",
    "docker-daemon",
    "oci",
    "oci-archive",
    "ostree",
    "sif",
    "tarball",
];
const BUILD_PARAMETERS: &str = "buildargs cachefrom cpuperiod cpuquota cpusetcpus cpushares dockerfile extrahosts forcerm labels memory \
    memswap networkmode nocache platform pull q rm shmsize squash t target ulimits version";

pub fn checked(reference: &str) -> Outcome<&str> {
    let is_plain = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_.-:@".contains(&byte))
    };
    let has_transport = reference
        .split_once(':')
        .is_some_and(|(start, _)| TRANSPORTS.contains(&start));
    if !reference.split('/').all(is_plain) || has_transport || reference.len() > MAX_REFERENCE {
        return unfit(format!("`{reference}` is no name of an image"));
    }
    Ok(reference)
}

fn registry_of(reference: &str) -> String {
    match reference.split_once('/') {
        Some(("index.docker.io" | "registry-1.docker.io", _)) => DEFAULT_REGISTRY.into(),
        Some((first, _))
            if first.contains(['.', ':'])
                || first == "localhost"
                || first != first.to_lowercase() =>
        {
            first.to_lowercase()
        }
        _ => DEFAULT_REGISTRY.into(),
    }
}

/// The one spelling of a name, which has a tag.
fn short_name(reference: &str) -> String {
    let name = reference.strip_prefix("docker.io/").unwrap_or(reference);
    let name = name.strip_prefix("library/").unwrap_or(name);
    let has_tag = name
        .rsplit('/')
        .next()
        .is_some_and(|last| last.contains(':'));
    if has_tag {
        name.into()
    } else {
        format!("{name}:latest")
    }
}

/// The name that two parameters give.
fn named_by(query: &Query, repository: &str) -> Outcome<Option<String>> {
    let Some(repository) = query.get(repository) else {
        return Ok(None);
    };
    let name = match query.get("tag") {
        Some(tag) if tag.contains('/') => return unfit(format!("`{tag}` is no tag")),
        Some(digest) if digest.contains(':') => format!("{repository}@{digest}"),
        // The parameter takes the place of a tag in the name.
        Some(tag) => match repository
            .rsplit_once(':')
            .filter(|(_, end)| !end.contains('/'))
        {
            Some((untagged, _)) => format!("{untagged}:{tag}"),
            None => format!("{repository}:{tag}"),
        },
        None => repository.into(),
    };
    checked(&name)?;
    Ok(Some(name))
}

fn is_own_name(session: &Session, name: &str) -> bool {
    lock(&session.shared.images).contains(&short_name(name))
}

/// Makes a name the run's if no image has it. Otherwise gives what taking it would reach.
async fn claim(session: &Session, name: &str) -> Outcome<Option<Reach>> {
    let name = short_name(checked(name)?);
    if name.contains(ROUTER_REPOSITORY) {
        return unfit(format!(
            "the name {ROUTER_REPOSITORY} is kept for warden's own image"
        ));
    }
    if !is_own_name(session, &name)
        && if_found(session.get(&format!("/images/{name}/json")).await)?.is_some()
    {
        return Ok(Some(Reach::Owners(Thing::Image, name)));
    }
    lock(&session.shared.images).insert(name);
    Ok(None)
}

/// What changing the image with this name or id would reach.
async fn reach_of(session: &Session, name: &str) -> Outcome<Option<Reach>> {
    let image = session.get(&format!("/images/{name}/json")).await?;
    let names: Vec<_> = items(&image["RepoTags"]).iter().map(text).collect();
    let is_own = match names[..] {
        [] => image["Config"]["Labels"][RUN_LABEL] == session.shared.settings.run,
        _ if names
            .iter()
            .any(|known| short_name(known) == short_name(name)) =>
        {
            is_own_name(session, name)
        }
        _ => names.iter().all(|name| {
            is_own_name(session, name.strip_prefix("localhost/").unwrap_or(name))
                || is_own_name(session, name)
        }),
    };
    Ok((!is_own).then(|| Reach::Owners(Thing::Image, name.into())))
}

/// Pulls or imports.
pub async fn create(session: &Session, call: Call) -> Outcome<Reply> {
    let query = call.query("fromImage fromSrc repo tag message changes platform")?;
    let target = format!("/images/create{query}");
    match (named_by(&query, "fromImage")?, query.get("fromSrc")) {
        (Some(name), None) => {
            session
                .gate
                .permit([Reach::Pull(registry_of(&name))])
                .await?;
            claim(session, &name).await?;
            session.pass(&call, &target).await
        }
        (None, Some("-")) => {
            if let Some(name) = named_by(&query, "repo")? {
                session.gate.permit(claim(session, &name).await?).await?;
            }
            session.upload(call, &target).await
        }
        _ => unfit("an image is pulled from a registry, or imported from the request's own body"),
    }
}

pub async fn build(session: &Session, call: Call) -> Outcome<Reply> {
    let query = call.query(BUILD_PARAMETERS)?;
    if query.get("version").is_some_and(|version| version != "1") {
        return unfit("warden does not pass on BuildKit's protocol; set DOCKER_BUILDKIT=0");
    }
    // Podman would read one that is anywhere on the machine, at a URL, or in a list of JSON.
    if query.get("dockerfile").is_some_and(|file| {
        file.starts_with('/')
            || file.contains([':', '['])
            || file.split('/').any(|part| part == "..")
    }) {
        return unfit("the Dockerfile must be in the build's own folder");
    }
    let mut reaches = vec![Reach::Build];
    reaches.extend(
        query
            .get("networkmode")
            .filter(|mode| !["default", "bridge"].contains(mode))
            .and_then(|mode| namespace("network", mode)),
    );
    for name in query.all("t") {
        reaches.extend(claim(session, name).await?);
    }
    let labels: Option<Map<String, Value>> =
        serde_json::from_str(query.get("labels").unwrap_or("{}"))
            .map_err(|error| Failure::Unfit(format!("its labels cannot be read: {error}")))?;
    let mut labels = labels.unwrap_or_default();
    session.mark(&mut labels);
    session.gate.permit(reaches).await?;
    let query = query
        .with("labels", Value::from(labels).to_string())
        .with("forcerm", "1");
    session.upload(call, &format!("/build{query}")).await
}

/// `path` is what follows `/images/`. A name may have slashes.
pub async fn serve(session: &Session, call: Call, path: &str) -> Outcome<Reply> {
    let (name, action) = path.rsplit_once('/').unwrap_or(("", path));
    let target = |parameters| {
        Outcome::Ok(format!(
            "/images/{}{}",
            checked(path)?,
            call.query(parameters)?
        ))
    };
    match (call.0.method().as_str(), name, action) {
        ("GET", "", "json") => {
            session
                .pass(&call, &target("all filters digests shared-size manifests")?)
                .await
        }
        ("GET", "", "get") => {
            call.query("names")?
                .all("names")
                .try_for_each(|name| checked(name).map(drop))?;
            session.pass(&call, &target("names")?).await
        }
        ("GET", _, "json" | "history" | "get") => {
            session.pass(&call, &target("manifests platform")?).await
        }
        ("POST", "", "create") => create(session, call).await,
        ("POST", "", "load") => {
            let target = target("quiet")?;
            session.gate.permit([Reach::Load]).await?;
            session.upload(call, &target).await
        }
        ("POST", _, "push") => {
            let target = target("tag platform")?;
            let pushed = named_by(&call.query("tag platform")?.with("name", name), "name")?;
            session.gate.permit(pushed.map(Reach::Push)).await?;
            session.pass(&call, &target).await
        }
        ("POST", _, "tag") => {
            let target = target("repo tag force")?;
            let mut reaches = Vec::from_iter(reach_of(session, checked(name)?).await?);
            if let Some(new) = named_by(&call.query("repo tag force")?, "repo")? {
                reaches.extend(claim(session, &new).await?);
            }
            session.gate.permit(reaches).await?;
            session.pass(&call, &target).await
        }
        ("DELETE", ..) => {
            let target = target("force noprune")?;
            session.gate.permit(reach_of(session, path).await?).await?;
            session.pass(&call, &target).await
        }
        _ => unfit(UNKNOWN_ENDPOINT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_to_the_registry_that_an_engine_would_ask() {
        for (name, registry) in [
            ("postgres:16", "docker.io"),
            ("team/app", "docker.io"),
            ("index.docker.io/team/app", "docker.io"),
            ("images.example.com/app", "images.example.com"),
            ("localhost:5000/app", "localhost:5000"),
            ("Builder/app", "builder"),
        ] {
            assert_eq!(registry_of(name), registry);
        }
    }

    #[test]
    fn a_name_cannot_be_a_path_or_another_endpoint() {
        for name in [
            "docker-archive:/etc/x",
            "oci:x",
            "a/../../containers/x",
            "a?b",
            "a%2fb",
            "/a",
            "",
        ] {
            assert!(checked(name).is_err(), "{name}");
        }
    }
}
