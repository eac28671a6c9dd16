//! A command that a cloud model has made up.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use warden_client::args::Choice;
use warden_client::consult::consult;
use warden_client::output::say;
use warden_client::project::Project;
use warden_client::terminal::confirm;
use warden_host::bytes_of;
use warden_protocol::{Check, Decision, text};

/// It is screened, shown and guarded, and never counts as a repair.
pub fn run(argv: &[String]) -> Result<Value> {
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
