//! `warden generate`: manual pages and completions, from the same definitions as `--help`.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;

// The other programs' command lines are read from here, so that neither carries a generator.
#[allow(dead_code)]
#[path = "../../launcher/src/cli/mod.rs"]
mod warden;
#[allow(dead_code)]
#[path = "../../daemon/src/cli.rs"]
mod wardend;

const POLICY_MANUAL: &str = include_str!("../../docs/policy.md");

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
    for subcommand in command.get_subcommands() {
        if !subcommand.is_hide_set() {
            write_pages(subcommand, section, folder)?;
        }
    }
    Ok(())
}

/// `warden`'s command line, with the commands of `extras` in the places that it keeps for them.
fn whole_command_line(extras: &Command) -> Command {
    warden::Cli::command().mut_subcommands(|listed| {
        match extras.find_subcommand(listed.get_name()) {
            Some(defined) => defined.clone().display_order(listed.get_display_order()),
            None => listed,
        }
    })
}

/// Markdown with each table as a list, which a narrow terminal can wrap.
fn without_tables(markdown: &str) -> String {
    let mut result = String::new();
    let mut headings = Vec::new();
    for line in markdown.lines() {
        let Some(row) = line.strip_prefix('|') else {
            headings.clear();
            result.extend([line, "\n"]);
            continue;
        };
        let cells: Vec<&str> = row
            .trim_end_matches('|')
            .split(" |")
            .map(str::trim)
            .collect();
        if headings.is_empty() {
            headings = row.split('|').map(str::trim).collect();
        } else if let [key, others @ ..] = &cells[..]
            && *key != "---"
        {
            let labelled = others
                .iter()
                .zip(&headings[1..])
                .filter(|(cell, _)| !cell.is_empty());
            let described: Vec<_> = labelled
                .map(|(cell, heading)| match others.len() {
                    1 => cell.to_string(),
                    _ => format!("*{heading}:* {cell}"),
                })
                .collect();
            result += &format!(
                "- **{key}**: {}\n\n",
                described.join(". ").replace("\\|", "|")
            );
        }
    }
    result
}

/// The manual's page on the policy, under the heading that `man` and `apropos` expect.
fn policy_page() -> String {
    let name = "# NAME\n\nwarden-policy - what warden lets a run do, asks about and refuses\n\n";
    let (_title, body) = POLICY_MANUAL.split_once('\n').unwrap_or_default();
    let body = without_tables(body).replace("\n## ", "\n# ");
    mandown::convert(&format!("{name}# DESCRIPTION\n{body}"), "warden-policy", 5)
}

pub fn generate(extras: &Command, share: &Path) -> Result<u8> {
    for (command, section) in [
        (whole_command_line(extras), "1"),
        (wardend::Cli::command(), "8"),
    ] {
        let mut command = command
            .disable_help_subcommand(true)
            .after_long_help("The manual is in /usr/share/doc/warden.");
        let name = command.get_name().to_owned();
        let pages = share.join(format!("man/man{section}"));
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
    let pages = share.join("man/man5");
    fs::create_dir_all(&pages)?;
    fs::write(pages.join("warden-policy.5"), policy_page())?;
    Ok(0)
}
