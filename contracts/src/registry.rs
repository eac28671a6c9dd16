//! Where a recipe is installed from, and the static folder that one is published to.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use url::Url;
use warden_protocol::text;

use crate::json;
use crate::library::Library;
use crate::recipe::{Recipe, is_kebab};

const INDEX: &str = "v1/recipes/index.json";

pub enum Place {
    File(PathBuf),
    Web(Url),
}

fn way(category: &str, id: &str, version: &str) -> String {
    format!("v1/recipes/{category}/{id}/versions/{version}.json")
}

/// A path, an HTTPS URL, or `github://OWNER/REPO/PATH@COMMIT`.
pub fn place(source: &str, library: &Library) -> Result<Place> {
    if !source.contains("://") {
        return Ok(Place::File(source.into()));
    }
    let url = Url::parse(source).context("it is no URL")?;
    ensure!(["https", "github"].contains(&url.scheme()), "a recipe is downloaded only over HTTPS");
    library.ensure_trusted(url.as_str())?;
    let Some(rest) = url.as_str().strip_prefix("github://") else { return Ok(Place::Web(url)) };
    let is_commit = |commit: &str| {
        (7..=40).contains(&commit.len()) && commit.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    match rest.rsplit_once('@').map(|(path, commit)| (Vec::from_iter(path.splitn(3, '/')), commit)) {
        Some((parts, commit)) if parts.len() == 3 && is_commit(commit) => Ok(Place::Web(
            format!("https://raw.githubusercontent.com/{}/{}/{commit}/{}", parts[0], parts[1], parts[2])
                .parse()?,
        )),
        _ => bail!(
            "write it as github://OWNER/REPO/PATH@COMMIT, with 7 to 40 hexadecimal digits; a branch can move"
        ),
    }
}

/// Where a registry has `CATEGORY/ID@VERSION`, and that id and version.
pub fn coordinate<'a>(
    written: &'a str,
    registry: &str,
    library: &Library,
) -> Result<(Place, &'a str, &'a str)> {
    let parts = written.split_once('/').and_then(|(category, rest)| Some((category, rest.split_once('@')?)));
    let is_sound = |(category, (id, version)): &(&str, (&str, &str))| {
        is_kebab(category) && is_kebab(id) && semver::Version::parse(version).is_ok()
    };
    let (category, (id, version)) = parts
        .filter(is_sound)
        .with_context(|| format!("`{}` is not of the form CATEGORY/ID@VERSION", text::visible(written)))?;
    Ok((
        place(&format!("{}/{}", registry.trim_end_matches('/'), way(category, id, version)), library)?,
        id,
        version,
    ))
}

/// Adds a recipe to a registry. A version that is there keeps its content.
pub fn publish(recipe: &Recipe, registry: &Path) -> Result<PathBuf> {
    let (id, version, index_file) = (&recipe.fields.id, &recipe.fields.version, registry.join(INDEX));
    let way = way(recipe.category(), id, version);
    let file = registry.join(&way);
    let is_same = |present: Value| {
        json::without(&present, &["signature"]) == json::without(&recipe.document, &["signature"])
    };
    ensure!(
        !file.exists() || is_same(json::read(&file)?),
        "{id}@{version} is published with other content; give it a new version"
    );
    let index = if index_file.exists() { json::read(&index_file)? } else { json!({ "recipes": [] }) };
    let mut entries: Vec<Value> =
        json::typed(&index["recipes"]).with_context(|| format!("{}: recipes", text::path(&index_file)))?;
    entries.retain(|entry| entry["path"] != way);
    let mut entry = json::without(&recipe.summary(), &["sourcePath", "channel"]);
    entry["path"] = way.into();
    entries.push(entry);
    json::write(&file, &recipe.document)?;
    json::write(&index_file, &json!({ "version": 1, "recipes": entries })).map(|()| file)
}
