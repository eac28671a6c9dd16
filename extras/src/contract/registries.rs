//! Recipes on their way to and from a registry.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};
use warden_client::args::Output;
use warden_contracts::library::Library;
use warden_contracts::recipe::Recipe;
use warden_contracts::registry::{self, Place};
use warden_contracts::risk::Level;
use warden_contracts::{Site, json};
use warden_protocol::mask::is_secret_variable;
use warden_protocol::text;

use super::printing::table;
use crate::http;

/// The document, and a name for where it was.
fn read(place: Place) -> Result<(Value, String)> {
    match place {
        Place::File(file) => Ok((json::read(&file)?, text::path(&file))),
        Place::Web(url) => {
            let document =
                http::download(&url, json::MAX_SIZE).and_then(|bytes| json::parse(&bytes));
            Ok((document.with_context(|| url.to_string())?, url.into()))
        }
    }
}

pub fn fetch(source: &str, registry: Option<&str>, library: &Library) -> Result<Recipe> {
    let at = |place| {
        read(place).and_then(|(document, name)| Recipe::new(document, &name, &library.keys))
    };
    let Some(registry) = registry else {
        return at(registry::place(source, library)?);
    };
    let (place, id, version) = registry::coordinate(source, registry, library)?;
    let recipe = at(place).with_context(|| {
        format!("{id}@{version} cannot be had; `warden recipe registry list` shows what the registry has")
    })?;
    ensure!(
        recipe.fields.id == id && recipe.fields.version == version,
        "the registry has another recipe under that name"
    );
    Ok(recipe)
}

pub fn list(root: &str, library: &Library, output: Output) -> Result<u8> {
    let (index, name) = read(registry::index(root, library)?)?;
    let entries = registry::entries(&index).context(name)?;
    output.show(
        &json!(entries),
        table(
            &entries,
            ["category", "id", "version", "risk_level", "description"],
        ),
    )
}

pub fn export(recipes: &[Recipe], folder: &Path, output: Output) -> Result<u8> {
    let count = registry::publish(recipes, folder)?.len();
    let folder = text::path(folder);
    output.show(
        &json!({ "status": "exported", "path": folder, "count": count }),
        format_args!("Wrote {} to {folder}", text::counted(count, "recipe")),
    )
}

/// The name of a variable that is set to what looks like a secret.
fn written_secret(written: &Value) -> Option<&str> {
    let variables = ["env", "inject"]
        .into_iter()
        .filter_map(|key| written[key].as_object())
        .flatten();
    let is_secret = |(name, value): &(&String, &Value)| {
        value
            .as_str()
            .is_some_and(|value| !value.contains("{{") && is_secret_variable(name, value))
    };
    let mut inner = written
        .as_array()
        .into_iter()
        .flatten()
        .chain(written.as_object().into_iter().flat_map(Map::values));
    variables
        .filter(is_secret)
        .map(|(name, _)| name.as_str())
        .next()
        .or_else(|| inner.find_map(written_secret))
}

/// For what was written to run here, and is about to become a recipe.
pub fn ensure_shareable(written: &Value, risk: Level, site: &Site) -> Result<()> {
    ensure!(
        risk != Level::Red,
        "its risk is red, so it is not published"
    );
    let whole = written.to_string();
    let home = text::path(&site.user.home);
    let goes_on =
        |after: &str| after.starts_with(|next: char| next.is_alphanumeric() || "-_".contains(next));
    ensure!(
        whole.split(&home).skip(1).all(goes_on),
        "it names your home folder, {home}"
    );
    if let Some(name) = written_secret(written) {
        bail!("it sets {}, which looks like a secret", text::visible(name));
    }
    Ok(())
}
