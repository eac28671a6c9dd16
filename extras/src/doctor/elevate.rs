//! `warden elevate`: asks the service for one listed action, and shows its card.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use warden_actions::{Action, Catalogue};
use warden_client::args::Output;
use warden_client::output::{print, print_json, say};
use warden_client::project::Project;
use warden_client::terminal::{Feed, Terminal, answer_on_terminal};
use warden_protocol::elevation::{Effect, Elevated, Elevation};
use warden_protocol::{Kind, Mode, Reply, Request, daemon, exit, text, unexpected};
use warden_sys::{poll, readable};

/// The action whose card only tells of a fault.
pub const NOTICE: &str = "doctor.notice";
const MAX_REASON: usize = 1000;
/// How often a waiting card is checked for having become pointless.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Elevate {
    /// The action [default: list them]
    action: Option<String>,
    /// Its parameters
    #[arg(value_name = "KEY=VALUE")]
    parameters: Vec<String>,
    /// Why it is needed, for the card
    #[arg(long, default_value = "no reason was given")]
    reason: String,
    #[command(flatten)]
    output: Output,
}

pub fn elevation(
    action: &Action,
    parameters: BTreeMap<String, String>,
    reason: &str,
    chooser: &str,
) -> Result<Elevation> {
    let argv = action.render(&action.argv, &parameters)?;
    let reason = text::shortened(reason.into(), MAX_REASON);
    Ok(Elevation {
        action: action.id.clone(),
        parameters,
        argv,
        reason,
        chooser: chooser.into(),
        approvers: None,
    })
}

/// Waits for the result. While the card is open, `is_moot` can close it, which gives `None`.
pub fn request(
    elevation: &Elevation,
    is_moot: &mut dyn FnMut() -> bool,
) -> Result<Option<Elevated>> {
    let mut client = daemon::connect()?;
    let is_inside = client.welcome.inside.is_some();
    let shows_card = client.welcome.mode == Mode::System && !is_inside && io::stdin().is_terminal();
    let mut at_terminal = None;
    if shows_card && let Some(terminal) = Terminal::find()? {
        let mut feed = Feed::new(None);
        feed.wait_until_registered()?;
        at_terminal = Some((feed, terminal));
    }
    // Inside a run, its gate adds these.
    let approvers = if is_inside {
        None
    } else {
        Project::here()?.approvers()?
    };
    client.channel.send(&Request::Elevate {
        elevation: Elevation {
            approvers,
            ..elevation.clone()
        },
        run: None,
    })?;
    let channel = &client.channel;
    let mut is_withdrawn = false;
    let mut is_over = |wait| {
        if !is_withdrawn && is_moot() {
            // The daemon closes a card that is still open, and else finishes what was approved.
            is_withdrawn = channel.stream().shutdown(std::net::Shutdown::Write).is_ok();
        }
        poll([readable(channel)], Some(wait)).map_or(true, |[reply]| !reply.is_empty())
    };
    if let Some((feed, terminal)) = at_terminal {
        let mask = warden_sys::signals::Mask::block(&[])?;
        let has_ended = answer_on_terminal(
            feed,
            terminal,
            Some((Kind::Action, &mut || is_over(Duration::ZERO))),
        )?;
        mask.restore()?;
        anyhow::ensure!(has_ended, "interrupted");
    }
    while !is_over(POLL_INTERVAL) {}
    match client.reply()? {
        Reply::Elevated(Elevated {
            result: Effect::Refused,
            ..
        }) if is_withdrawn => Ok(None),
        Reply::Elevated(elevated) => Ok(Some(elevated)),
        _ => Err(unexpected().into()),
    }
}

pub fn in_words(result: Effect) -> &'static str {
    match result {
        Effect::Worked => "it worked",
        Effect::DidNotWork => "it did not work",
        Effect::CouldNotTell => "it ran, and warden could not tell whether it worked",
        Effect::Refused => "it was refused",
        Effect::Declined => "it was not approved",
        Effect::NobodyAtHand => "it needs an approval, and nobody is at hand",
    }
}

pub fn elevate(
    Elevate {
        action,
        parameters,
        reason,
        output,
    }: Elevate,
) -> Result<u8> {
    let catalogue = Catalogue::load()?;
    let Some(id) = action else {
        let usage = |action: &Action| {
            action
                .parameters
                .keys()
                .fold(action.id.clone(), |line, name| format!("{line} {name}=…"))
        };
        let rows = Vec::from_iter(
            catalogue
                .0
                .iter()
                .map(|action| [usage(action), action.effect.clone()].map(text::visible)),
        );
        if output.json {
            print_json(&catalogue.0)?;
        } else {
            print(text::table(&rows).trim_end())?;
        }
        return Ok(0);
    };
    let pair = |pair: &String| {
        pair.split_once('=')
            .map(|(key, value)| (key.into(), value.into()))
            .context("write each parameter as KEY=VALUE")
    };
    let wanted = catalogue.find(&id).and_then(|action| {
        elevation(
            action,
            parameters.iter().map(pair).collect::<Result<_>>()?,
            &reason,
            "the asker",
        )
    });
    let Elevated {
        result,
        output: printed,
    } = match &wanted {
        Ok(elevation) => request(elevation, &mut || false)?.context("the card was withdrawn")?,
        Err(error) => Elevated {
            result: Effect::Refused,
            output: format!("{error:#}"),
        },
    };
    for line in printed.lines() {
        say(text::visible(line));
    }
    say(in_words(result));
    if output.json {
        print_json(
            &json!({ "action": id, "argv": wanted.ok().map(|elevation| elevation.argv), "result": result, "output": printed }),
        )?;
    }
    Ok(match result {
        Effect::Worked | Effect::CouldNotTell => 0,
        Effect::DidNotWork => warden_protocol::Status::ValidationFailed.exit_code(),
        Effect::Refused => exit::DENY,
        Effect::Declined => exit::DECLINED,
        Effect::NobodyAtHand => exit::ASK,
    })
}
