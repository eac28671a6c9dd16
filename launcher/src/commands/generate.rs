//! What the installer asks of `warden`: the names of the helpers, and manual pages and completions from the same definitions as `--help`.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use warden_protocol::places;

// Read from here, so that the program that runs as root carries no generator.
#[allow(dead_code)]
#[path = "../../../daemon/src/cli.rs"]
mod wardend;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/", ""),
    (Shell::Zsh, "zsh/site-functions/_", ""),
    (Shell::Fish, "fish/vendor_completions.d/", ".fish"),
];

fn write_pages(command: &Command, section: &str, folder: &Path) -> Result<()> {
    let source = format!("warden {}", env!("CARGO_PKG_VERSION"));
    clap_mangen::Man::new(command.clone())
        .section(section)
        .source(source)
        .generate_to(folder)?;
    let mut shown = command
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_pages(command, section, folder))
}

pub fn generate(share: &Path) -> Result<u8> {
    for (command, section) in [
        (crate::cli::Cli::command(), "1"),
        (wardend::Cli::command(), "8"),
    ] {
        let mut command = command
            .disable_help_subcommand(true)
            .after_long_help("The manual is in /usr/share/doc/warden.");
        let (name, pages) = (
            command.get_name().to_owned(),
            share.join(format!("man/man{section}")),
        );
        command.build();
        fs::create_dir_all(&pages)?;
        write_pages(&command, section, &pages)?;
        for (shell, before, after) in COMPLETIONS {
            let file = share.join(format!("{before}{name}{after}"));
            fs::create_dir_all(file.parent().unwrap_or(share))?;
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, &name, &mut script);
            fs::write(file, script)?;
        }
    }
    Ok(0)
}

pub fn list_helpers() -> Result<u8> {
    writeln!(io::stdout(), "{}", places::HELPERS.join("\n"))?;
    Ok(0)
}
