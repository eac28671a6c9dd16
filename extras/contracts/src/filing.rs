//! Where an approval is kept when the caller names no file.

use std::path::{Path, PathBuf};

use anyhow::Result;
use warden_journal::signing;

use crate::{Site, json};

const SUFFIX: &str = ".approved.json";
const MAX_STEM_LENGTH: usize = 60;
const PATH_HASH_LENGTH: usize = 8;

pub fn of_command(site: &Site) -> PathBuf {
    site.own("approved.json")
}

pub fn of_recipe(id: &str, site: &Site) -> PathBuf {
    site.own(&format!("recipes/{id}{SUFFIX}"))
}

pub fn of_template(name: &str, site: &Site) -> PathBuf {
    site.own(&format!("templates/{name}{SUFFIX}"))
}

/// Each definition has a file of its own, since two may have one name. `hash` is its `workflowHash`.
pub fn of_workflow(definition: &Path, name: &str, hash: &str, site: &Site) -> Result<PathBuf> {
    let path = site.portable(definition, &site.folder)?;
    let stem = Path::new(&path).file_stem().unwrap_or_default();
    let stem = String::from_iter(stem.to_string_lossy().chars().take(MAX_STEM_LENGTH));
    let folder = site.own("workflows");
    let own = folder.join(format!(
        "{stem}-{}{SUFFIX}",
        &signing::hash(&path)[..PATH_HASH_LENGTH]
    ));
    if own.exists() {
        return Ok(own);
    }
    // 0.1.0 kept one file for all workflows.
    let shared = folder.join(format!("default{SUFFIX}"));
    if json::read(&shared).is_ok_and(|manifest| manifest["workflow"]["name"] == name) {
        return Ok(shared);
    }
    // A definition that was renamed keeps its approval.
    let mut others = json::list(&folder);
    others.sort();
    let of_same_content = others
        .into_iter()
        .find(|file| json::read(file).is_ok_and(|manifest| manifest["workflowHash"] == hash));
    Ok(of_same_content.unwrap_or(own))
}
