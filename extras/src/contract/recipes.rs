//! `warden recipe`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use warden_client::args::Output;
use warden_client::output::{print, say};
use warden_contracts::library::Library;
use warden_contracts::recipe::{self, PURPOSE, Recipe};
use warden_contracts::{Site, json, manifest, registry};
use warden_protocol::text;

use super::approval::approved_command;
use super::cli::{self, Label, Publication, Search, Wanted};
use super::printing::{create, table};
use super::registries;

impl Label {
    fn put_on(&self, mut document: Value, library: &Library) -> Result<Recipe> {
        let Self {
            name,
            category,
            description,
            version,
            author,
        } = self;
        let fields = [
            ("id", name),
            ("name", name),
            ("category", category),
            ("description", description),
            ("version", version),
            ("author", author),
        ];
        for (key, value) in fields {
            if let Some(value) = value {
                document[key] = value.as_str().into();
            }
        }
        Recipe::new(
            json::without(&document, &["signature"]),
            "the new recipe",
            &library.keys,
        )
    }
}

impl Publication {
    pub(super) fn publish(
        &self,
        document: Value,
        library: &Library,
        site: &Site,
        output: Output,
    ) -> Result<u8> {
        let recipe = signed(self.label.put_on(document, library)?, site)?;
        let registry = match &self.registry {
            Some(registry) if !self.dry_run => registry,
            _ => {
                print(format_args!("{:#}", recipe.document))?;
                return Ok(0);
            }
        };
        let file = String::from_iter(
            registry::publish(&[recipe], registry)?
                .iter()
                .map(text::path),
        );
        output.show(
            &json!({ "status": "published", "path": file }),
            format_args!("Wrote {file}"),
        )
    }
}

impl Wanted {
    fn admits(&self, recipe: &Recipe) -> bool {
        let fields = &recipe.fields;
        let is = |wanted: &Option<String>, value: &str| {
            wanted
                .as_ref()
                .is_none_or(|wanted| wanted.eq_ignore_ascii_case(value))
        };
        let words = format!("{} {} {}", fields.id, fields.name, fields.description).to_lowercase();
        is(&self.category, recipe.category())
            && is(&self.channel, recipe.channel())
            && (self.tag.is_none() || fields.tags.iter().any(|tag| is(&self.tag, tag)))
            && self.risk.is_none_or(|risk| risk == fields.risk_level)
            && self
                .search
                .as_ref()
                .is_none_or(|wanted| words.contains(&wanted.to_lowercase()))
    }
}

fn signed(mut recipe: Recipe, site: &Site) -> Result<Recipe> {
    recipe.document["signature"] =
        manifest::signature(&manifest::own_key(site)?, PURPOSE, &recipe.document).into();
    Ok(recipe)
}

/// Every recipe, after a word on each file that is none.
fn valid_recipes(library: &Library) -> Vec<Recipe> {
    let (recipes, broken) = library.all();
    for (_, error) in broken {
        say(format_args!("{error:#}"));
    }
    recipes
}

fn list(wanted: &Wanted, library: &Library, output: Output) -> Result<u8> {
    let found = Vec::from_iter(
        valid_recipes(library)
            .iter()
            .filter(|recipe| wanted.admits(recipe))
            .map(Recipe::summary),
    );
    let words = if found.is_empty() {
        "No recipe matches.".into()
    } else {
        table(
            &found,
            ["id", "version", "risk_level", "channel", "description"],
        )
    };
    output.show(&json!(found), words)
}

fn validate(file: &Path, output: Output) -> Result<u8> {
    let document = json::read(file).and_then(recipe::unpacked);
    let errors = document
        .as_ref()
        .map_or_else(|error| vec![format!("{error:#}")], recipe::lint);
    if let Ok(document) = document
        && errors.is_empty()
    {
        let found = json!({ "valid": true, "id": document["id"], "version": document["version"] });
        return output.show(&found, "The recipe is valid.");
    }
    output.show(
        &json!({ "valid": false, "errors": errors }),
        errors.join("\n"),
    )?;
    Ok(warden_protocol::exit::FAILURE)
}

fn inspect(file: &Path, library: &Library, output: Output) -> Result<u8> {
    let pack = json::read(file)?;
    let document = pack
        .get("recipe")
        .with_context(|| format!("{} is no pack: it has no `recipe`", text::path(file)))?;
    let computed = recipe::content_hash(document);
    let signer = manifest::signer(PURPOSE, document);
    let is_whole = pack["content_hash"] == computed && signer.is_ok();
    let signer = signer.ok().flatten();
    let is_trusted = signer.as_ref().is_some_and(|key| library.keys.has(key));
    let words = match &signer {
        _ if !is_whole => "It was edited after it was packed.".into(),
        Some(key) => format!(
            "It is whole, and signed by {key}, which you {}.",
            if is_trusted { "trust" } else { "do not trust" }
        ),
        None => "It is whole, and not signed.".into(),
    };
    let found = json!({
        "recipe": document, "verified": is_whole, "contentHash": pack["content_hash"], "computedHash": computed,
        "packedAt": pack["packed_at"], "signer": signer, "trusted": is_trusted,
    });
    output.show(&found, words).map(|_| u8::from(!is_whole))
}

pub fn recipe(
    cli::Recipes {
        action,
        recipe_search_dir,
        trusted_key,
        form,
    }: cli::Recipes,
) -> Result<u8> {
    let site = &Site::here()?;
    let library = &Search {
        recipe_search_dir,
        trusted_key,
    }
    .library(site)?;
    match action {
        cli::Recipe::List(wanted) => list(&wanted, library, form),
        cli::Recipe::Create {
            label,
            risk,
            output,
        } => {
            let run = json!({ "command": "echo", "args": ["hello"], "mode": "structured" });
            let recipe = label.put_on(
                recipe::skeleton(
                    label.name.as_deref().unwrap_or_default(),
                    "custom",
                    risk,
                    run,
                ),
                library,
            )?;
            create(
                &output.unwrap_or_else(|| format!("{}.recipe.json", recipe.fields.id).into()),
                &recipe.document,
                form,
            )
        }
        cli::Recipe::Validate { file } => validate(&file, form),
        cli::Recipe::Pack { file, output } => {
            let Recipe {
                document, fields, ..
            } = signed(Recipe::read(&file, &library.keys)?, site)?;
            let hash = recipe::content_hash(&document);
            let now = jiff::Timestamp::now();
            let file =
                output.unwrap_or_else(|| file.with_file_name(format!("{}.packed.json", fields.id)));
            let is_free =
                !file.exists() || json::read(&file).is_ok_and(|old| old.get("packed_at").is_some());
            ensure!(
                is_free,
                "{} exists already, and is no pack",
                text::path(&file)
            );
            json::write(
                &file,
                &json!({ "schema_version": 1, "recipe": document, "content_hash": hash, "packed_at": now, "immutable": true }),
            )?;
            form.show(
                &json!({ "status": "packed", "path": text::path(&file), "contentHash": hash }),
                format_args!("Wrote {}", text::path(&file)),
            )
        }
        cli::Recipe::Inspect { file } => inspect(&file, library, form),
        cli::Recipe::Install {
            source,
            registry,
            overwrite,
        } => {
            let recipe = registries::fetch(&source, registry.as_deref(), library)?;
            let (file, is_new) = library.install(&recipe, overwrite)?;
            let fields = &recipe.fields;
            let found = json!({ "installed": is_new, "id": fields.id, "version": fields.version, "channel": recipe.channel(), "path": text::path(file) });
            let state = if is_new {
                "is installed"
            } else {
                "was installed already"
            };
            form.show(
                &found,
                format_args!(
                    "{}@{} ({}) {state}.",
                    fields.id,
                    fields.version,
                    recipe.channel()
                ),
            )
        }
        cli::Recipe::Versions { id } => {
            let found = library
                .all()
                .0
                .into_iter()
                .filter(|recipe| recipe.fields.id == id);
            let mut versions = Vec::from_iter(found.map(|recipe| recipe.fields.version));
            versions.dedup();
            form.show(
                &json!({ "id": id, "versions": versions }),
                if versions.is_empty() {
                    "There is none.".into()
                } else {
                    versions.join("\n")
                },
            )
        }
        cli::Recipe::Compose {
            transport,
            transport_step,
            exec,
            output,
            mut label,
        } => {
            let transport = library.find(&transport)?;
            let exec = library.find(&exec)?;
            label
                .name
                .get_or_insert_with(|| format!("{}-{}", transport.fields.id, exec.fields.id));
            create(
                &output,
                &label
                    .put_on(
                        transport.carrying(&exec, transport_step.as_deref())?,
                        library,
                    )?
                    .document,
                form,
            )
        }
        cli::Recipe::Publish {
            file: Some(file),
            publication,
            ..
        } => publication.publish(
            Recipe::read(&file, &library.keys)?.document,
            library,
            site,
            form,
        ),
        cli::Recipe::Publish {
            file: None,
            manifest,
            publication,
        } => {
            let (run, manifest) = approved_command(manifest, site)?;
            let risk = json::typed(&manifest["riskAssessment"]["riskLevel"])?;
            registries::ensure_shareable(&run, risk, site)?;
            let name = publication.label.name.as_deref().unwrap_or_default();
            publication.publish(
                recipe::skeleton(name, "custom", risk, run),
                library,
                site,
                form,
            )
        }
        cli::Recipe::Registry(cli::Registry::Export { folder }) => {
            registries::export(&valid_recipes(library), &folder, form)
        }
        cli::Recipe::Registry(cli::Registry::List { root }) => {
            registries::list(&root, library, form)
        }
    }
}
