//! `wardend app export`. The web helper has the app's files, so it writes them.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use warden_protocol::places;

use crate::cli::AppAction;

pub fn app(AppAction::Export { folder }: AppAction) -> Result<u8> {
    let error = Command::new(places::helper("warden-web")?)
        .arg(folder)
        .exec();
    Err(error).context("cannot start warden-web")
}
