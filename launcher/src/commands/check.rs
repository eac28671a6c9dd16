//! `warden check`: the verdict, with nothing run.

use std::io::{self, Read};

use anyhow::Result;
use serde_json::json;
use warden_host::{Machine, bytes_of};
use warden_policy::shell;
use warden_protocol::{Check, Checked, Client, Decision, Reply, Request, daemon, exit, unexpected};

use super::{print, print_json};
use crate::cli::{self, FileAccess, Subject};
use crate::project::Project;
use crate::say;

fn request(subject: Subject, project: &Project) -> Result<Check> {
    let folder = bytes_of(&project.folder);
    Ok(match subject {
        Subject::Shell { text } if text == "-" => {
            let mut text = Vec::new();
            io::stdin().take(shell::MAX_TEXT as u64 + 1).read_to_end(&mut text)?;
            Check::Shell { text: text.into(), folder }
        }
        Subject::Shell { text } => Check::Shell { text: bytes_of(text), folder },
        Subject::File { path, access } => {
            let check = Check::File { path: bytes_of(path), write: access == FileAccess::Write, folder };
            warden_host::with_home(check, &project.context.home)?
        }
        Subject::Network { url } => Check::Network { url: url.to_string_lossy().into_owned() },
    })
}

/// Inside a run its gate answers, from the policy in force there. Elsewhere no daemon is needed,
/// though a running service has the last good system layer.
fn decide(options: cli::Check) -> Result<Checked> {
    let mut project = Project::with(&options.choice)?;
    let check = request(options.subject, &project)?;
    let system = match Client::find().ok().flatten() {
        Some(mut gate) if gate.welcome.inside.is_some() => {
            let cli::Choice { policy, profile, zone } = options.choice;
            anyhow::ensure!(
                policy.or(profile).is_none() && zone.is_none(),
                "--policy, --profile and --zone cannot be used from inside a run"
            );
            let Reply::Checked(checked) = gate.request(&Request::Check(check))? else {
                return Err(unexpected().into());
            };
            return Ok(checked);
        }
        Some(mut client) => daemon::system_policy(&mut client)?,
        None => None,
    };
    let layers = project.layers(system)?;
    Ok(project.compile(&layers.sources)?.check(&check, &Machine::default()))
}

pub fn check(options: cli::Check) -> Result<u8> {
    let as_json = options.output.json;
    let Checked { decision, reason, rule } = decide(options).unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        Checked { decision: Decision::Deny, reason: format!("{error:#}"), rule: "errors deny".into() }
    });
    if as_json {
        let (allowed, asks) = (decision == Decision::Allow, decision == Decision::Ask);
        print_json(
            &json!({ "allowed": allowed, "reason": reason, "requiresApproval": asks, "verdict": decision, "rule": rule }),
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
