//! `warden check`: the verdict, with nothing run.

use std::io::{self, Read};

use anyhow::{Context, Result};
use serde_json::json;
use warden_client::consult::consult;
use warden_client::output::{print, print_json, say};
use warden_client::project::Project;
use warden_host::bytes_of;
use warden_policy::shell;
use warden_protocol::{Check, Checked, Consultation, Decision, exit};

use crate::cli::{self, FileAccess, Subject};
use crate::harness::{self, Harness, news, tools};

fn consultation(subject: &Subject) -> Result<Consultation> {
    let folder = bytes_of(std::env::current_dir().context("cannot find the current folder")?);
    let check = match subject {
        Subject::Shell { text } if text == "-" => {
            let mut text = Vec::new();
            io::stdin()
                .take(shell::MAX_TEXT as u64 + 1)
                .read_to_end(&mut text)?;
            Check::Shell {
                text: text.into(),
                folder,
            }
        }
        Subject::Shell { text } => Check::Shell {
            text: bytes_of(text),
            folder,
        },
        Subject::File {
            path,
            access,
            program,
        } => Check::File {
            program: program.as_ref().map(bytes_of),
            path: bytes_of(path),
            write: *access == FileAccess::Write,
            folder,
        },
        Subject::Network { url } => Check::Network {
            url: url.to_string_lossy().into_owned(),
        },
        Subject::Tool { harness, name } => {
            let harness = Harness::find(harness)?;
            let input = harness::read_input()?;
            return Ok(Consultation {
                checks: tools::checks(&harness, name, &input, &folder)?,
                tool: Some(name.clone()),
                call: Some(tools::describe(&harness, name, &input)),
                ..Consultation::default()
            });
        }
    };
    Ok(Consultation {
        checks: vec![check],
        ..Consultation::default()
    })
}

fn decide(options: &cli::Check) -> Result<Checked> {
    let consultation = Consultation {
        wait_seconds: options.wait,
        asker: "warden check".into(),
        ..consultation(&options.subject)?
    };
    let is_recorded =
        options.record || options.wait.is_some() || matches!(options.subject, Subject::Tool { .. });
    let place = || {
        let mut project = Project::with(&options.choice)?;
        if let Subject::Tool { harness, .. } = &options.subject {
            project.default_to(&Harness::find(harness)?.profile);
        }
        Ok(project)
    };
    consult(consultation, is_recorded, &options.choice, place).map(news::into_refusal)
}

pub fn check(options: cli::Check) -> Result<u8> {
    let as_json = options.output.json;
    let Checked {
        decision,
        reason,
        rule,
        advice,
        ..
    } = decide(&options).unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        Checked::failed(format!("{error:#}"))
    });
    if as_json {
        let allowed = decision == Decision::Allow;
        let asks = decision == Decision::Ask;
        print_json(
            &json!({ "allowed": allowed, "reason": reason, "requiresApproval": asks, "verdict": decision, "rule": rule, "advice": advice }),
        )?;
    } else {
        print(format_args!("{}: {reason} ({rule})", decision.name()))?;
    }
    Ok(match decision {
        Decision::Allow => 0,
        Decision::Ask => exit::ASK,
        Decision::Deny => exit::DENY,
    })
}
