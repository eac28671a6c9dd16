//! `warden review`: a run's night on one screen, as one page, or as JSON.

mod account;
mod device;
mod menu;
mod page;
mod screen;

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use warden_client::output::{print, say};
use warden_client::terminal::card::Style;
use warden_protocol::text;

use self::account::Account;
use self::screen::Size;
use super::changes::Chosen;
use super::diff::print_changes;
use crate::cli::Review;

/// The mode of a page, which holds the project's code.
const PRIVATE: u32 = 0o600;

fn write_page(account: &Account, path: &Path) -> Result<()> {
    let file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(PRIVATE)
        .open(path)?;
    if file.metadata()?.is_file() {
        let mut start = Vec::new();
        (&file)
            .take(page::START.len() as u64)
            .read_to_end(&mut start)?;
        ensure!(
            start.is_empty() || start == page::START.as_bytes(),
            "it exists, and is no earlier review"
        );
        file.set_permissions(Permissions::from_mode(PRIVATE))?;
        file.set_len(0)?;
        (&file).rewind()?;
    }
    let mut out = BufWriter::new(file);
    page::write(account, &mut out)?;
    Ok(out.flush()?)
}

pub fn review(options: Review) -> Result<u8> {
    let Review {
        run,
        all,
        html,
        for_device,
        output,
    } = options;
    if for_device {
        let review = device::review(run.as_deref()).map_err(|error| format!("{error:#}"));
        print(serde_json::to_string(&review)?)?;
        return Ok(0);
    }
    let chosen = Chosen::run(run.as_deref())?;
    let account = Account::gather(&chosen, all || html.is_some() || output.json)?;
    if let Some(path) = html {
        write_page(&account, &path)
            .with_context(|| format!("cannot write {}", text::path(&path)))?;
        say(format_args!(
            "wrote the review of run {} to {}",
            chosen.id,
            text::path(&path)
        ));
    } else if output.json {
        let mut out = BufWriter::new(io::stdout().lock());
        serde_json::to_writer(&mut out, &account).map_err(io::Error::from)?;
        writeln!(out)?;
        out.flush()?;
    } else if all {
        screen::print(&account, Size::ENDLESS)?;
        print_changes(&account.changes, Style::of_output())?;
    } else if io::stdin().is_terminal() && io::stdout().is_terminal() {
        menu::offer(account)?;
    } else {
        screen::print(&account, Size::of_output())?;
        screen::print_commands(&account)?;
    }
    Ok(0)
}
