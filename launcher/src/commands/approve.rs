//! `warden approve` and `warden deny`: answering cards from another terminal.

use std::io::{self, IsTerminal};

use anyhow::Result;
use serde_json::json;
use warden_client::args::Output;
use warden_client::consult::ensure_outside_run;
use warden_client::gate::waiting_cards;
use warden_client::output::{print, print_json, say};
use warden_client::terminal::{Feed, Response, Terminal, answer_on_terminal, card, send_response};
use warden_protocol::text::counted;
use warden_protocol::{Answer, daemon};
use warden_sys::poll;

use super::runs::is_callers;
use crate::cli::Approve;

fn answer_and_report(id: &str, response: Response, output: Output) -> Result<u8> {
    let answer = response.answer;
    let (card, delivered) = send_response(id, response)?;
    if output.json {
        print_json(
            &json!({ "id": card.id, "run": card.run, "answer": answer, "delivered": delivered }),
        )?;
    } else {
        say(card::outcome(&card, answer, delivered));
    }
    Ok(0)
}

/// With no `id`, every card of the caller's.
pub fn deny(id: Option<String>, message: Option<String>, output: Output) -> Result<u8> {
    let no = || Response {
        answer: Answer::Deny,
        message: message.clone(),
    };
    if let Some(id) = id {
        return answer_and_report(&id, no(), output);
    }
    let mut denied = Vec::new();
    for card in waiting_cards()?
        .into_iter()
        .filter(|card| is_callers(card.uid))
    {
        match send_response(&card.id, no()) {
            Ok(_) => denied.push(card.id),
            Err(error) if waiting_cards()?.iter().any(|other| other.id == card.id) => {
                return Err(error);
            }
            // It has gone meanwhile.
            Err(_) => {}
        }
    }
    if output.json {
        print_json(&json!({ "denied": denied }))?;
    } else {
        say(format_args!("denied {}", counted(denied.len(), "card")));
    }
    Ok(0)
}

fn list(output: Output) -> Result<u8> {
    let cards = waiting_cards()?;
    if output.json {
        print_json(&cards)?;
    } else if cards.is_empty() {
        say("no card is waiting");
    } else {
        for waiting in &cards {
            print(card::render(waiting, card::Style::PLAIN).join("\n") + "\n")?;
        }
    }
    Ok(0)
}

pub fn approve(options: Approve) -> Result<u8> {
    match options.id.as_deref() {
        Some("list") => list(options.output),
        Some(id) => answer_and_report(id, options.answer().into(), options.output),
        None => {
            ensure_outside_run(Some(&daemon::connect()?))?;
            let mut feed = Feed::new(None);
            feed.wait_until_registered()?;
            say("waiting for cards; Ctrl-C ends this");
            if let Some(terminal) = Terminal::find()?
                && io::stdin().is_terminal()
                && !options.output.json
            {
                answer_on_terminal(feed, terminal, None)?;
                return Ok(0);
            }
            announce(feed, options.output)
        }
    }
}

/// With no terminal to answer on, cards are printed as they come, and answered by their ids.
fn announce(mut feed: Feed, output: Output) -> Result<u8> {
    let mut seen = Vec::new();
    loop {
        for new in feed.cards.iter().filter(|card| !seen.contains(&card.id)) {
            if output.json {
                print_json(new)?;
            } else {
                print(format_args!(
                    "{}\nAnswer with `warden approve {1}` or `warden deny {1}`.\n",
                    card::render(new, card::Style::PLAIN).join("\n"),
                    new.id
                ))?;
            }
        }
        seen = feed.cards.iter().map(|card| card.id.clone()).collect();
        let [news] = poll([feed.pollable()], feed.timeout())?;
        feed.update(!news.is_empty());
    }
}
