//! Where recipes are found, and where they are installed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use semver::Version;
use serde::Deserialize;
use warden_host::files;
use warden_protocol::{Layer, Source, text};

use crate::manifest::Keyring;
use crate::recipe::{FindRecipe, Recipe};
use crate::{Site, json};

macro_rules! bundled {
    ($($id:literal)*) => { [$(include_str!(concat!("../recipes/", $id, ".recipe.json"))),*] };
}

const BUNDLED: [&str; 25] = bundled! {
    "git-branch-cleanup" "git-clone-allowed" "git-commit" "git-commit-from-plan" "git-commit-amend"
    "git-push" "git-force-push-safe" "gh-open-pr" "gh-release" "github-pr-merge"
    "terraform-plan-only" "infra-deploy" "npm-install" "npm-publish" "dep-upgrade"
    "pip-install" "docker-build" "docker-push" "openclaw-wrapper" "openclaw-fix-tests"
    "openclaw-debug-ci" "openclaw-deploy" "claude-exec" "codex-exec" "cmux-claude-exec"
};
const MAX_FILES: usize = 10_000;

/// `recipes.toml`, beside the user's policy.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    version: Option<u32>,
    /// A download's address must begin with one of these.
    trusted_sources: Vec<String>,
    roots: Vec<PathBuf>,
}

pub struct Library {
    pub keys: Keyring,
    folders: Vec<PathBuf>,
    installed: PathBuf,
    settings_file: PathBuf,
    trusted_sources: Vec<String>,
}

fn version_of(recipe: &Recipe) -> Option<Version> {
    Version::parse(&recipe.fields.version).ok()
}

pub(crate) fn list(folder: &Path) -> Vec<PathBuf> {
    folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .take(MAX_FILES)
        .map(|entry| entry.path())
        .collect()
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
            .collect();
        Ok(Self {
            keys,
            folders,
            installed,
            settings_file,
            trusted_sources,
        })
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
        let bundled = BUNDLED.iter().filter_map(|text| {
            Recipe::new(json::parse(text.as_bytes()).ok()?, "bundled", &self.keys).ok()
        });
        recipes.extend(bundled.map(|recipe| Recipe {
            is_verified: true,
            ..recipe
        }));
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

    /// `ID`, which means its newest version, or `ID@VERSION`.
    pub fn find(&self, name: &str) -> Result<Recipe> {
        let (id, version) = match name.split_once('@') {
            Some((id, version)) => (id, Some(version)),
            None => (name, None),
        };
        let (mut recipes, broken) = self.all();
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
                "{id}@{} is both {} and {}, and the two differ",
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
        for text in super::BUNDLED {
            assert_eq!(
                crate::recipe::mistakes(&serde_json::from_str(text).unwrap()),
                [""; 0],
                "{text}"
            );
        }
    }
}
