//! `warden review`: a run's night on one screen, as one page, or as JSON.

mod account;
mod menu;
mod page;
mod screen;

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use warden_client::output::say;
use warden_client::terminal::card::Style;
use warden_protocol::text;

use self::account::Account;
use self::screen::Size;
use super::changes::Chosen;
use super::diff::print_changes;
use crate::cli::Review;

fn write_page(account: &Account, path: &Path) -> io::Result<()> {
    // It holds the project's code.
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)?;
    let mut out = BufWriter::new(file);
    page::write(account, &mut out)?;
    out.flush()
}

pub fn review(options: Review) -> Result<u8> {
    let Review {
        run,
        all,
        html,
        output,
    } = options;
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
