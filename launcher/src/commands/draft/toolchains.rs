//! Offers the fragments of the toolchains that a project uses.

use std::path::Path;

use anyhow::Result;
use warden_client::output::say;
use warden_client::terminal::ask;
use warden_policy::builtin;

/// What an answer picks from `found`: numbers or names. `None` if it is not understood.
fn picked(answer: &str, found: &[&'static str]) -> Option<Vec<&'static str>> {
    let pick = |word: &str| match word.parse::<usize>() {
        Ok(number) => found.get(number.checked_sub(1)?).copied(),
        Err(_) => found.iter().copied().find(|name| *name == word),
    };
    match answer {
        "" | "y" | "yes" | "all" => Some(found.into()),
        "n" | "no" | "none" => Some(Vec::new()),
        _ => {
            let chosen: Vec<_> = answer
                .split([' ', ','])
                .filter(|word| !word.is_empty())
                .map(pick)
                .collect::<Option<_>>()?;
            Some(
                found
                    .iter()
                    .copied()
                    .filter(|name| chosen.contains(name))
                    .collect(),
            )
        }
    }
}

pub fn choose(folders: &[&Path], takes_all: bool) -> Result<Vec<&'static str>> {
    let is_here = |marker: &&String| folders.iter().any(|folder| folder.join(marker).exists());
    let detected = builtin::toolchains()
        .filter_map(|(name, markers)| Some((name, markers.iter().find(is_here)?)));
    let (found, markers): (Vec<_>, Vec<_>) = detected.unzip();
    if takes_all || found.is_empty() {
        return Ok(found);
    }
    let lines = found
        .iter()
        .zip(markers)
        .zip(1..)
        .map(|((name, marker), number)| format!("  {number}  {name:<8}{marker}\n"));
    let mut question = format!(
        "warden: this project uses these toolchains:\n{}Include their fragments?",
        lines.collect::<String>()
    );
    loop {
        let Some(answer) = ask(&format!(
            "{question} Enter for all, numbers for some, n for none: "
        ))?
        else {
            say(format_args!(
                "found {}, and no terminal to ask on; --yes includes their fragments",
                found.join(", ")
            ));
            return Ok(Vec::new());
        };
        match picked(&answer, &found) {
            Some(chosen) => return Ok(chosen),
            None => question = "That is not on the list.".into(),
        }
    }
}
