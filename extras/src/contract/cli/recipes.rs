//! The command line of `warden recipe`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use warden_client::args::{Output, named};
use warden_contracts::risk::Level;

#[derive(Args)]
pub struct Recipes {
    #[command(subcommand)]
    pub action: Recipe,
    /// Look for recipes here too
    #[arg(long, value_name = "FOLDER", global = true)]
    pub recipe_search_dir: Vec<PathBuf>,
    /// Trust this public key, or those in this file
    #[arg(
        long,
        value_name = "KEY|FILE",
        env = "WARDEN_TRUSTED_KEYS",
        value_delimiter = ',',
        global = true
    )]
    pub trusted_key: Vec<String>,
    #[command(flatten)]
    pub form: Output,
}

/// What a new recipe says of itself.
#[derive(Args)]
pub struct Label {
    /// Its id
    #[arg(long)]
    pub name: Option<String>,
    /// Its category
    #[arg(long)]
    pub category: Option<String>,
    /// What it does
    #[arg(long)]
    pub description: Option<String>,
    /// Its version
    #[arg(long)]
    pub version: Option<String>,
    /// Who wrote it
    #[arg(long)]
    pub author: Option<String>,
}

#[derive(Subcommand)]
pub enum Recipe {
    /// List the recipes that can be run here
    List(Wanted),
    /// Write a new recipe with one step
    #[command(mut_arg("name", |name| name.required(true)))]
    Create {
        #[command(flatten)]
        label: Label,
        /// low, medium or high
        #[arg(long, value_parser = named::<Level>, default_value = "medium")]
        risk: Level,
        /// The file [default: NAME.recipe.json]
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Check a recipe; exits 1 if it has a mistake
    Validate {
        /// The recipe
        file: PathBuf,
    },
    /// Sign a recipe, and write it with its hash
    Pack {
        /// The recipe
        file: PathBuf,
        /// The file [default: ID.packed.json beside the recipe]
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Check a pack's hash and signature; exits 1 if it was edited
    Inspect {
        /// The pack
        file: PathBuf,
    },
    /// Install a recipe for yourself
    Install {
        /// A path, an HTTPS URL, github://OWNER/REPO/PATH@COMMIT, or CATEGORY/ID@VERSION
        source: String,
        /// The folder or HTTPS URL of the registry that has it
        #[arg(long, value_name = "ROOT")]
        registry: Option<String>,
        /// Replace other content of the same version
        #[arg(long)]
        overwrite: bool,
    },
    /// List the versions of a recipe
    Versions {
        /// The recipe
        id: String,
    },
    /// Write a recipe in which one carries the command of another
    Compose {
        /// The one that carries
        #[arg(long, value_name = "ID")]
        transport: String,
        /// The step that carries [default: its last]
        #[arg(long, value_name = "ID")]
        transport_step: Option<String>,
        /// The one that is carried
        #[arg(long, value_name = "ID")]
        exec: String,
        /// The file
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        label: Label,
    },
    /// Sign a recipe, or an approved command, and add it to a registry folder
    Publish {
        /// The recipe [default: the approved command]
        #[arg(required_unless_present = "name")]
        file: Option<PathBuf>,
        /// The approved command [default: .warden/approved.json]
        #[arg(long, value_name = "FILE", conflicts_with = "file")]
        manifest: Option<PathBuf>,
        #[command(flatten)]
        publication: Publication,
    },
    /// Write or read a registry
    #[command(subcommand)]
    Registry(Registry),
}

#[derive(Args)]
pub struct Publication {
    /// The registry
    #[arg(long, value_name = "FOLDER", required_unless_present = "dry_run")]
    pub registry: Option<PathBuf>,
    /// Only print the recipe
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub label: Label,
}

#[derive(Subcommand)]
pub enum Registry {
    /// Add every recipe that can be run here to a registry folder, with the signature that it has
    Export {
        /// The registry
        folder: PathBuf,
    },
    /// List the recipes of a registry
    List {
        /// Its folder or HTTPS URL
        root: String,
    },
}

#[derive(Args)]
pub struct Wanted {
    /// Only this category
    #[arg(long)]
    pub category: Option<String>,
    /// Only with this tag
    #[arg(long)]
    pub tag: Option<String>,
    /// Only with this in the id, name or description
    #[arg(long, value_name = "TEXT")]
    pub search: Option<String>,
    /// Only low, medium or high
    #[arg(long, value_parser = named::<Level>)]
    pub risk: Option<Level>,
    /// Only verified or community
    #[arg(long, value_parser = ["verified", "community"], ignore_case = true)]
    pub channel: Option<String>,
}
