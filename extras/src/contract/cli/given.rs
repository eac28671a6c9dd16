//! The options with which a recipe, template or workflow is found and given its inputs.

use std::path::PathBuf;

use clap::Args;
use warden_client::args::named;
use warden_contracts::risk::Trust;

/// What a recipe, template or workflow is given.
#[derive(Args, Default)]
pub struct Given {
    /// An input; a repeated name makes a list
    #[arg(long, value_name = "NAME=VALUE")]
    pub input: Vec<String>,
    /// Pass this variable on
    #[arg(long, value_name = "NAME")]
    pub env_allow: Vec<String>,
    /// Accept recipes that no trusted key has signed
    #[arg(long)]
    pub allow_unverified: bool,
    /// Where it comes from: reviewed_internal, pinned_external, generated or unknown
    #[arg(long, value_name = "CLASS", value_parser = named::<Trust>)]
    pub trust: Option<Trust>,
    #[command(flatten)]
    pub search: Search,
}

#[derive(Args, Default)]
pub struct Search {
    /// Look for recipes here too
    #[arg(long, value_name = "FOLDER")]
    pub recipe_search_dir: Vec<PathBuf>,
    /// Trust this public key, or those in this file
    #[arg(
        long,
        value_name = "KEY|FILE",
        env = "WARDEN_TRUSTED_KEYS",
        value_delimiter = ','
    )]
    pub trusted_key: Vec<String>,
}
