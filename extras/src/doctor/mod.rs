//! `warden doctor`: reports on the machine, and proposes listed actions for what is wrong.

mod ask;
mod choice;
pub mod elevate;
mod guard;
mod incident;
mod model;
mod own_command;
mod report;
mod treatment;
mod watch;

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use warden_actions::Catalogue;
use warden_client::args::Output;
use warden_client::output::{print_json, say};
use warden_doctor::collectors::{self, collector};
use warden_doctor::{Machine, Monitor, Settings};

use self::incident::{Incident, State};
use self::treatment::Doctor;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    question: Option<Question>,
    /// Keep watching, and raise a card for each new symptom
    #[arg(long)]
    watch: bool,
    /// Raise cards even with no terminal, for a phone or `warden approve`
    #[arg(long, global = true)]
    repair: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Question {
    /// Describe a problem in your own words
    Ask {
        /// What is wrong
        #[arg(required = true)]
        words: Vec<String>,
    },
}

fn survey() -> Result<Monitor> {
    let settings = Settings::load()?;
    ensure!(
        settings
            .model
            .iter()
            .all(|model| model::is_local(&model.url)),
        "doctor.toml: [model] must be on this machine; put any other under [cloud]"
    );
    let machine = Machine {
        root: "/".into(),
        settings,
    };
    let own = collector("guard", 30, "the kernel, wardend", 1.0, guard::guard);
    let mut monitor = Monitor::new(machine.into(), collectors::ALL.into_iter().chain([own]));
    monitor.survey();
    Ok(monitor)
}

pub fn doctor(options: Options) -> Result<u8> {
    let json = options.output.json;
    let mut doctor = Doctor {
        catalogue: Catalogue::load()?,
        monitor: survey()?,
        repairs: options.repair || options.watch || (io::stdin().is_terminal() && !json),
    };
    let symptoms = doctor.monitor.symptoms();
    if let Some(Question::Ask { words }) = options.question {
        let answer = ask::answer(&mut doctor, &words.join(" "))?;
        if json {
            print_json(&report::document(
                &doctor.monitor,
                &answer.symptoms,
                &answer.incidents,
            ))?;
        }
        return Ok(report::status(answer.is_symptom_left));
    }
    if !json {
        report::show(&doctor.monitor, &symptoms)?;
    }
    if options.watch {
        if json {
            print_json(&report::document(
                &doctor.monitor,
                &symptoms,
                &[] as &[Incident],
            ))?;
        }
        return watch::watch(doctor.monitor, json);
    }
    let incidents = doctor.treat_all(&symptoms)?;
    if json {
        print_json(&report::document(&doctor.monitor, &symptoms, &incidents))?;
    } else if !doctor.repairs
        && incidents
            .iter()
            .any(|incident| incident.state == State::Proposed)
    {
        say("nothing was changed; `warden doctor --repair` raises a card for each proposal");
    }
    Ok(report::status(
        incidents.iter().any(|incident| !incident.state.is_over()),
    ))
}
