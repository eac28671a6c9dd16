//! The options that many commands take.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::Value;

use crate::output::{print, print_json};

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// Prints the document or the words, and gives the exit status of success.
    pub fn show(self, document: &Value, words: impl std::fmt::Display) -> Result<u8> {
        if self.json {
            print_json(document)?;
        } else {
            print(words)?;
        }
        Ok(0)
    }
}

#[derive(Args, Clone, Default)]
pub struct Choice {
    /// Use this file in place of your own policy
    #[arg(long, value_name = "FILE", global = true)]
    pub policy: Option<PathBuf>,
    /// Add a fragment: a built-in one, one in your `profiles` or `fragments` folder, or a file
    #[arg(long, value_name = "NAME|PATH", global = true)]
    pub profile: Option<PathBuf>,
    /// Add one of the zones in zones.toml
    #[arg(long, value_name = "NAME", global = true)]
    pub zone: Option<String>,
}

/// Parses an option's value as the enum variant of that name.
pub fn named<T: serde::de::DeserializeOwned>(name: &str) -> Result<T, String> {
    serde_json::from_value(name.trim().to_lowercase().replace('-', "_").into())
        .map_err(|error| error.to_string())
}
