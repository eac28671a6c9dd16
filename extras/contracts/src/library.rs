//! Where recipes are found, and where they are installed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use semver::Version;
use serde::Deserialize;
use warden_host::files;
use warden_protocol::{Layer, Source, text};

use crate::json::{self, MAX_FILES, list};
use crate::manifest::Keyring;
use crate::recipe::{FindRecipe, Recipe};
use crate::{Edition, Site, bundled};

/// `recipes.toml`, beside the user's policy.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    version: Option<u32>,
    /// A download's address must begin with one of these.
    trusted_sources: Vec<String>,
    roots: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Library {
    edition: Edition,
    pub keys: Keyring,
    folders: Vec<PathBuf>,
    installed: PathBuf,
    settings_file: PathBuf,
    trusted_sources: Vec<String>,
}

fn version_of(recipe: &Recipe) -> Option<Version> {
    Version::parse(&recipe.fields.version).ok()
}

/// The files in a folder that may be recipes: `ID.recipe.json`, and `ID/VERSION.json`.
pub(crate) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let is_version = |file: &PathBuf| {
        file.file_name()
            .and_then(|name| Version::parse(name.to_str()?.strip_suffix(".json")?).ok())
            .is_some()
    };
    let found = |path: PathBuf| {
        if path.to_string_lossy().ends_with(".recipe.json") {
            return vec![path];
        }
        list(&path).into_iter().filter(is_version).collect()
    };
    list(folder)
        .into_iter()
        .flat_map(found)
        .take(MAX_FILES)
        .collect()
}

/// The folders that Guardrail's settings name, in the project and in the home folder.
fn guardrail_roots(site: &Site) -> Result<Vec<PathBuf>> {
    let mut roots = Vec::new();
    for base in [&site.root, &site.user.home] {
        let file = base.join(".guardrail/config.json");
        if site.edition == Edition::First || !file.exists() {
            continue;
        }
        let settings = json::read(&file)?;
        for key in ["default_recipe_roots", "recipe_roots"] {
            let named: Option<Vec<PathBuf>> = json::typed(&settings[key])
                .with_context(|| format!("{}: {key}", text::path(&file)))?;
            roots.extend(named.into_iter().flatten().map(|root| base.join(root)));
        }
    }
    Ok(roots)
}

impl Library {
    pub fn new(search: &[PathBuf], keys: Keyring, site: &Site) -> Result<Self> {
        let settings_file = site.user.config.join("recipes.toml");
        let installed = site.user.config.join("recipes");
        let source = Source::new(
            Layer::User,
            text::path(&settings_file),
            files::read(&settings_file)?.unwrap_or_default(),
        );
        let Settings {
            version,
            trusted_sources,
            roots,
        } = warden_policy::format::parse(&source)?;
        ensure!(
            version.is_none_or(|version| version == 1),
            "{}: this warden reads version 1",
            source.name
        );
        let of_project = ["recipes", "node_modules/.guardrail/recipes"]
            .into_iter()
            .flat_map(|way| [site.folder.join(way), site.root.join(way)]);
        let of_user = roots
            .iter()
            .map(|root| site.absolute(&root.to_string_lossy()))
            .chain([installed.clone(), site.user.home.join(".guardrail/recipes")]);
        let folders = search
            .iter()
            .map(|folder| site.folder.join(folder))
            .chain(of_project)
            .chain(of_user)
            .chain(guardrail_roots(site)?)
            .collect();
        Ok(Self {
            edition: site.edition,
            keys,
            folders,
            installed,
            settings_file,
            trusted_sources,
        })
    }

    /// The same, with the recipes of one more folder.
    pub(crate) fn with_folder(&self, folder: PathBuf) -> Self {
        let mut library = self.clone();
        if self.edition == Edition::Current {
            library.folders.push(folder);
        }
        library
    }

    fn bundled(&self) -> Vec<Recipe> {
        bundled::documents()
            .filter_map(|document| Recipe::new(document, bundled::SOURCE, &self.keys).ok())
            .map(|recipe| Recipe {
                is_verified: true,
                ..recipe
            })
            .collect()
    }

    /// Every recipe by id and version, and each file that is none, with why.
    pub fn all(&self) -> (Vec<Recipe>, Vec<(PathBuf, anyhow::Error)>) {
        let mut recipes = Vec::new();
        let mut broken = Vec::new();
        for file in self.folders.iter().flat_map(|folder| files_in(folder)) {
            match Recipe::read(&file, &self.keys) {
                Ok(recipe) => recipes.push(recipe),
                Err(error) => broken.push((file, error)),
            }
        }
        let takes_place_of = |own: &Recipe, bundled: &Recipe| {
            own.fields.id == bundled.fields.id
                && own.fields.version == bundled.fields.version
                && own.hash() != bundled.hash()
        };
        let mut bundled = self.bundled();
        bundled.retain(|bundled| !recipes.iter().any(|own| takes_place_of(own, bundled)));
        // Of two with the same content, the first is kept.
        recipes.splice(..0, bundled);
        recipes.sort_by_cached_key(|recipe| {
            (
                recipe.fields.id.clone(),
                version_of(recipe),
                !recipe.is_verified,
            )
        });
        recipes.dedup_by(|one, other| one.hash() == other.hash());
        (recipes, broken)
    }

    /// `ID`, which means its newest version, or `ID@VERSION`. A bundled one is taken if no other fits, or after `bundled/`.
    pub fn find(&self, name: &str) -> Result<Recipe> {
        let (wanted, (mut recipes, broken)) = match name.split_once('/') {
            Some((bundled::SOURCE, rest)) => (rest, (self.bundled(), Vec::new())),
            _ => (name, self.all()),
        };
        let (id, version) = match wanted.split_once('@') {
            Some((id, version)) => (id, Some(version)),
            None => (wanted, None),
        };
        // An older version must not stand in for one that is broken.
        let is_meant = |file: &Path| {
            file.ends_with(format!("{id}.recipe.json")) || file.with_file_name("").ends_with(id)
        };
        if let Some((_, error)) = broken.into_iter().find(|(file, _)| is_meant(file)) {
            return Err(error);
        }
        recipes.retain(|recipe| {
            recipe.fields.id == id && version.is_none_or(|version| recipe.fields.version == version)
        });
        if self.edition == Edition::Current && !recipes.iter().all(Recipe::is_bundled) {
            recipes.retain(|recipe| !recipe.is_bundled());
        }
        let recipe = recipes.pop().with_context(|| {
            format!(
                "there is no recipe {}; `warden recipe list` shows those that there are",
                text::visible(name)
            )
        })?;
        if let Some(twin) = recipes
            .last()
            .filter(|twin| twin.fields.version == recipe.fields.version)
        {
            bail!(
                "{id}@{} is both {} and {}, and the two differ; remove one, or give its file to --recipe",
                recipe.fields.version,
                twin.source,
                recipe.source
            );
        }
        Ok(Recipe {
            requested: version.map(Into::into),
            ..recipe
        })
    }

    pub fn ensure_trusted(&self, address: &str) -> Result<()> {
        let is_beneath = |source: &String| {
            address
                .strip_prefix(source.trim_end_matches('/'))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        ensure!(
            self.trusted_sources.iter().any(is_beneath),
            "{} is not beneath any of `trusted_sources` in {}",
            text::visible(address),
            text::path(&self.settings_file)
        );
        Ok(())
    }

    /// Gives the file, and whether it is new.
    pub fn install(&self, recipe: &Recipe, overwrites: bool) -> Result<(PathBuf, bool)> {
        let file = self.installed.join(format!(
            "{}/{}.json",
            recipe.fields.id, recipe.fields.version
        ));
        if json::read(&file).is_ok_and(|present| present == recipe.document) {
            return Ok((file, false));
        }
        ensure!(
            overwrites || !file.exists(),
            "{} has other content; pass --overwrite to replace it",
            text::path(&file)
        );
        json::write(&file, &recipe.document)?;
        Ok((file, true))
    }
}

impl FindRecipe for Library {
    fn find(&self, name: &str) -> Result<Recipe> {
        Library::find(self, name)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_bundled_recipe_is_valid() {
        assert_eq!(crate::bundled::documents().count(), 25);
        for document in crate::bundled::documents() {
            assert_eq!(crate::recipe::lint(&document), [""; 0], "{document}");
        }
    }
}
