//! `warden doctor ask`: a problem in the owner's own words.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use warden_actions::Type;
use warden_client::args::Choice;
use warden_client::consult::consult;
use warden_client::output::say;
use warden_client::project::Project;
use warden_client::terminal::confirm;
use warden_doctor::Endpoint;
use warden_host::bytes_of;
use warden_protocol::elevation::Elevation;
use warden_protocol::{Check, Decision, text};

use super::elevate;
use super::incident::Doctor;
use super::model::{Advice, Consultation};

const MAX_WORDS: usize = 2000;
/// With no model: the beginnings of words, and the action and unit that they suggest.
const HINTS: [(&str, &str, Option<&str>); 5] = [
    ("print", "sys.service.restart", Some("cups")),
    ("bluetooth", "sys.service.restart", Some("bluetooth")),
    ("dns resolv lookup", "net.dns.flush", None),
    ("clock time", "time.resync", None),
    ("disk space full", "sys.tmp.clean", None),
];

impl Doctor {
    /// A unit or an interface must be one that was measured here.
    fn ensure_real(&self, elevation: &Elevation) -> Result<()> {
        let action = self.catalogue.find(&elevation.action)?;
        let units = self
            .monitor
            .readings
            .get("sys.services")
            .and_then(|reading| reading.value.as_array());
        for (name, value) in &elevation.parameters {
            let exists = match action.parameters.get(name) {
                Some(Type::Service) => units
                    .into_iter()
                    .flatten()
                    .any(|unit| unit["Id"] == *value || unit["Id"] == format!("{value}.service")),
                Some(Type::Interface) => {
                    std::path::Path::new("/sys/class/net").join(value).exists()
                }
                _ => true,
            };
            ensure!(
                exists,
                "this machine has no {name} {} that the doctor watches",
                text::visible(value)
            );
        }
        Ok(())
    }

    fn by_hints(&self, words: &str) -> Option<Elevation> {
        let lower = words.to_lowercase();
        let is_meant = |starts: &str| {
            starts
                .split(' ')
                .any(|start| lower.split_whitespace().any(|word| word.starts_with(start)))
        };
        HINTS
            .into_iter()
            .filter(|(starts, ..)| is_meant(starts))
            .find_map(|(_, id, unit)| {
                let action = self
                    .catalogue
                    .find(id)
                    .ok()
                    .filter(|action| action.is_installed())?;
                let elevation = elevate::elevation(
                    action,
                    unit.map(|unit| ("unit".into(), unit.into()))
                        .into_iter()
                        .collect(),
                    words,
                    "the rules",
                )
                .ok()?;
                self.ensure_real(&elevation).ok().map(|()| elevation)
            })
    }

    fn carry_out(&self, elevation: &Elevation) -> Result<Value> {
        say(format_args!(
            "proposed by {}: {}",
            elevation.chooser,
            text::command_line(&elevation.argv)
        ));
        let ending = if self.repairs {
            elevate::request(elevation, &mut || false)?
        } else {
            None
        };
        if let Some(ending) = &ending {
            say(format_args!(
                "{} {}",
                elevate::in_words(ending.result),
                text::visible(&ending.output)
            ));
        }
        Ok(
            json!({ "state": "proposed", "action": elevation.action, "argv": elevation.argv, "chosen_by": elevation.chooser, "reason": elevation.reason, "result": ending.map(|ending| ending.result) }),
        )
    }

    pub fn answer(&self, words: &str, cloud: Option<&Endpoint>) -> Result<Value> {
        ensure!(
            words.len() <= MAX_WORDS,
            "describe it in at most {MAX_WORDS} bytes"
        );
        let actions = Vec::from_iter(
            self.catalogue
                .0
                .iter()
                .filter(|action| action.is_installed()),
        );
        let units = self
            .monitor
            .readings
            .get("sys.services")
            .and_then(|reading| reading.value.as_array());
        let units = Vec::from_iter(
            units
                .into_iter()
                .flatten()
                .map(|unit| [&unit["Id"], &unit["ActiveState"]]),
        );
        let problem =
            json!({ "owner_says": words, "symptoms": self.monitor.symptoms(), "services": units });
        let models = [
            (cloud, "the cloud model", true),
            (self.model.as_ref(), "the local model", false),
        ];
        for (endpoint, name, is_cloud) in models {
            let Some(endpoint) = endpoint else {
                continue;
            };
            let consultation =
                Consultation::new(endpoint, &problem, &actions, &BTreeMap::new(), is_cloud);
            if is_cloud {
                say(format_args!(
                    "this would be sent to {}, with the form of the answer:\n{}",
                    text::visible(&endpoint.url),
                    text::visible(consultation.body["messages"].to_string())
                ));
                if confirm("Send it?")? != Some(true) {
                    say("nothing was sent");
                    continue;
                }
            }
            let follow = |(why, advice): (String, Advice<'_>)| {
                say(format_args!("{name} says: {why}"));
                match advice {
                    Advice::Action(action, parameters) => {
                        let elevation = elevate::elevation(action, parameters, &why, name)?;
                        self.ensure_real(&elevation).map(|()| Ok(elevation))
                    }
                    Advice::Technician => Ok(Err(
                        json!({ "state": "needs_technician", "chosen_by": name, "reason": why }),
                    )),
                    Advice::OwnCommand(argv) => run_own(&argv).map(Err),
                }
            };
            match consultation.send().and_then(follow) {
                Ok(Ok(elevation)) => return self.carry_out(&elevation),
                Ok(Err(ending)) => return Ok(ending),
                Err(error) => say(format_args!(
                    "the answer of {name} is refused: {}",
                    text::visible(format!("{error:#}"))
                )),
            }
        }
        let Some(elevation) = self.by_hints(words) else {
            say("no listed action fits that");
            return Ok(json!({ "state": "needs_technician", "chosen_by": "the rules" }));
        };
        self.carry_out(&elevation)
    }
}

/// A command that a model has made up. It is screened, shown and guarded, and never counts as a repair.
fn run_own(argv: &[String]) -> Result<Value> {
    ensure!(
        !rustix::process::geteuid().is_root(),
        "a model's own command never runs as root"
    );
    let line = Vec::from_iter(argv.iter().map(|word| text::shell_word(word))).join(" ");
    let checks = vec![Check::Shell {
        text: line.into(),
        folder: bytes_of(std::env::current_dir()?),
    }];
    let consultation = warden_protocol::Consultation {
        call: None,
        checks,
        tool: None,
        wait_seconds: None,
        asker: "warden doctor".into(),
    };
    let found = consult(consultation, true, &Choice::default(), Project::here)?;
    if found.decision != Decision::Allow {
        bail!(
            "the policy objects to its own command `{}`: {}",
            text::command_line(argv),
            found.reason
        );
    }
    say(format_args!(
        "this is the model's own command, and no reviewed action: {}",
        text::command_line(argv)
    ));
    let mut exit_status = None;
    if confirm("Run it under the guard?")? == Some(true) {
        let status = std::process::Command::new(warden_protocol::places::command("warden")?)
            .args(["run", "--"])
            .args(argv)
            .stdout(std::io::stderr())
            .status()
            .context("cannot run it")?;
        exit_status = status.code();
        say("it has run; whether it helped is not verified");
    } else {
        say("it was not run");
    }
    Ok(json!({
        "state": "unresolved", "chosen_by": "the cloud model", "own_command": argv,
        "exit_status": exit_status, "verified": false,
    }))
}
