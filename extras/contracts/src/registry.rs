//! Where a recipe is installed from, and the static folder that one is published to.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};
use url::Url;
use warden_host::files;
use warden_protocol::text;

use crate::json::{self, list};
use crate::library::{Library, files_in};
use crate::manifest::Keyring;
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
    ensure!(
        ["https", "github"].contains(&url.scheme()),
        "a recipe is downloaded only over HTTPS"
    );
    library.ensure_trusted(url.as_str())?;
    let Some(rest) = url.as_str().strip_prefix("github://") else {
        return Ok(Place::Web(url));
    };
    let is_commit = |commit: &str| {
        (7..=40).contains(&commit.len()) && commit.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    match rest
        .rsplit_once('@')
        .map(|(path, commit)| (Vec::from_iter(path.splitn(3, '/')), commit))
    {
        Some((parts, commit)) if parts.len() == 3 && is_commit(commit) => Ok(Place::Web(
            format!(
                "https://raw.githubusercontent.com/{}/{}/{commit}/{}",
                parts[0], parts[1], parts[2]
            )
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
    let parts = written
        .split_once('/')
        .and_then(|(category, rest)| Some((category, rest.split_once('@')?)));
    let is_sound = |(category, (id, version)): &(&str, (&str, &str))| {
        is_kebab(category) && is_kebab(id) && semver::Version::parse(version).is_ok()
    };
    let (category, (id, version)) = parts.filter(is_sound).with_context(|| {
        format!(
            "`{}` is not of the form CATEGORY/ID@VERSION",
            text::visible(written)
        )
    })?;
    Ok((
        beneath(registry, &way(category, id, version), library)?,
        id,
        version,
    ))
}

fn beneath(registry: &str, way: &str, library: &Library) -> Result<Place> {
    place(
        &format!("{}/{way}", registry.trim_end_matches('/')),
        library,
    )
}

/// Where a registry lists its recipes.
pub fn index(registry: &str, library: &Library) -> Result<Place> {
    beneath(registry, INDEX, library)
}

/// What an index says of each recipe.
pub fn entries(index: &Value) -> Result<Vec<Value>> {
    ensure!(
        index["version"].is_null() || index["version"] == 1,
        "version: this warden reads version 1"
    );
    ensure!(index["recipes"].is_array(), "recipes: the list is missing");
    let entries: Vec<Map<String, Value>> = json::typed(&index["recipes"]).context("recipes")?;
    Ok(entries
        .into_iter()
        .map(Value::Object)
        .flat_map(by_version)
        .collect())
}

/// An index of Guardrail's has one entry for all the versions of a recipe.
fn by_version(entry: Value) -> Vec<Value> {
    let Some(versions) = entry["versions"].as_array() else {
        return vec![entry];
    };
    let shared = json::without(&entry, &["versions", "latest_version"]);
    let [category, id] = ["category", "id"].map(|key| json::plain(&entry[key]));
    let of_version = |version: &Value| {
        let mut one = shared.clone();
        one["version"] = version.clone();
        one["path"] = way(&category, &id, &json::plain(version)).into();
        one
    };
    versions.iter().map(of_version).collect()
}

fn entry(recipe: &Recipe) -> Value {
    let mut entry = json::without(&recipe.summary(), &["sourcePath", "channel"]);
    entry["path"] = way(recipe.category(), &recipe.fields.id, &recipe.fields.version).into();
    entry
}

/// The entries of a registry that has no index.
fn entries_of_files(registry: &Path) -> Result<Vec<Value>> {
    let categories = list(&registry.join("v1/recipes"));
    let mut files = Vec::from_iter(
        categories
            .iter()
            .flat_map(|category| list(category))
            .flat_map(|id| files_in(&id)),
    );
    files.sort();
    files
        .iter()
        .map(|file| Ok(entry(&Recipe::read(file, &Keyring::default())?)))
        .collect()
}

/// Adds all these recipes to a registry, or none, and gives their files. A version that is there keeps its content.
pub fn publish(recipes: &[Recipe], registry: &Path) -> Result<Vec<PathBuf>> {
    ensure!(
        !text::path(registry).contains("://"),
        "a registry is written to a folder; copy that to your server"
    );
    let _lock = files::lock_folder(registry)
        .with_context(|| format!("cannot write in {}", text::path(registry)))?;
    let index_file = registry.join(INDEX);
    let mut documents = BTreeMap::new();
    let mut entries = if index_file.exists() {
        entries(&json::read(&index_file)?).with_context(|| text::path(&index_file))?
    } else {
        entries_of_files(registry)?
    };
    for recipe in recipes {
        let id = &recipe.fields.id;
        let version = &recipe.fields.version;
        let way = way(recipe.category(), id, version);
        let file = registry.join(&way);
        let present = match documents.remove(&file) {
            None if file.exists() => Some(json::read(&file)?),
            earlier => earlier,
        };
        let content = |document| json::without(document, &["signature"]);
        ensure!(
            present
                .iter()
                .all(|present| content(present) == content(&recipe.document)),
            "{id}@{version} is published with other content; give it a new version"
        );
        // An unsigned copy does not take the place of a signed one.
        let is_signed = recipe.document["signature"].is_string();
        let kept = if is_signed { None } else { present.clone() };
        documents.insert(file, kept.unwrap_or_else(|| recipe.document.clone()));
        entries.retain(|entry| entry["path"] != way);
        entries.push(entry(recipe));
    }
    let index = json!({ "version": 1, "recipes": entries });
    let is_readable = |document: &Value| format!("{document:#}").len() < json::MAX_SIZE;
    ensure!(
        documents.values().chain([&index]).all(is_readable),
        "a recipe or the index would be longer than {} bytes",
        json::MAX_SIZE
    );
    for (file, document) in documents.iter().chain([(&index_file, &index)]) {
        json::write(file, document)?;
        // A web server reads it under an account of its own.
        fs::set_permissions(file, Permissions::from_mode(0o644))?;
    }
    Ok(documents.into_keys().collect())
}
