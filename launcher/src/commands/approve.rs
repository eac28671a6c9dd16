//! `warden approve` and `warden deny`: answering cards from another terminal.

use std::io::{self, BufRead, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use warden_protocol::{Answer, Card, Client, Kind, Reply, Request, daemon, unexpected};
use warden_sys::signals::Signals;
use warden_sys::{poll, readable};

use super::{print, print_json};
use crate::cli::{Approve, Output};
use crate::say;
use crate::terminal::{Feed, Prompt, Terminal, card};

/// Answers a card. Returns it, and whether a call was still waiting.
pub fn send_answer(id: &str, answer: Answer) -> Result<(Card, bool)> {
    let mut client = Client::find()?
        .with_context(|| format!("no card {} is waiting", warden_protocol::text::visible(id)))?;
    let Reply::Answered { card, delivered } = client.request(&Request::Answer {
        card: id.into(),
        answer,
    })?
    else {
        return Err(unexpected().into());
    };
    Ok((*card, delivered))
}

fn answer_and_report(id: &str, answer: Answer, output: Output) -> Result<u8> {
    let (card, delivered) = send_answer(id, answer)?;
    if output.json {
        print_json(
            &json!({ "id": card.id, "run": card.run, "answer": answer, "delivered": delivered }),
        )?;
    } else {
        say(card::outcome(&card, answer, delivered));
    }
    Ok(0)
}

pub fn deny(id: &str, output: Output) -> Result<u8> {
    answer_and_report(id, Answer::Deny, output)
}

fn list(output: Output) -> Result<u8> {
    let cards = match Client::find()?
        .map(|mut client| client.request(&Request::Cards))
        .transpose()?
    {
        Some(Reply::Cards(cards)) => cards,
        Some(_) => return Err(unexpected().into()),
        None => Vec::new(),
    };
    if output.json {
        print_json(&cards)?;
    } else if cards.is_empty() {
        say("no card is waiting");
    }
    for waiting in cards.iter().filter(|_| !output.json) {
        print(card::render(waiting, card::Style::PLAIN).join("\n") + "\n")?;
    }
    Ok(0)
}

pub fn approve(options: Approve) -> Result<u8> {
    match options.id.as_deref() {
        Some("list") => list(options.output),
        Some(id) => answer_and_report(id, options.answer(), options.output),
        None => {
            let inside = daemon::connect()?.welcome.inside;
            ensure!(inside.is_none(), "this cannot be done from inside a run");
            let mut feed = Feed::new(None);
            feed.wait_until_registered()?;
            say("waiting for cards; Ctrl-C ends this");
            match Terminal::find()?.filter(|_| io::stdin().is_terminal() && !options.output.json) {
                Some(terminal) => answer_on_terminal(feed, terminal, None).map(|_| 0),
                None => announce(feed, options.output),
            }
        }
    }
}

/// With no terminal to answer on, cards are printed as they come, and answered by their ids.
fn announce(mut feed: Feed, output: Output) -> Result<u8> {
    let mut seen = Vec::new();
    loop {
        for new in feed.cards.iter().filter(|card| !seen.contains(&card.id)) {
            match output.json {
                true => print_json(new)?,
                false => print(format_args!(
                    "{}\nAnswer with `warden approve {1}` or `warden deny {1}`.\n",
                    card::render(new, card::Style::PLAIN).join("\n"),
                    new.id
                ))?,
            }
        }
        seen = feed.cards.iter().map(|card| card.id.clone()).collect();
        let [news] = poll([feed.pollable()], feed.timeout())?;
        feed.update(!news.is_empty());
    }
}

/// With `only`, it shows cards of that kind until the function says that it is over. Gives false if it is interrupted.
pub fn answer_on_terminal(
    mut feed: Feed,
    mut terminal: Terminal,
    mut only: Option<(Kind, &mut dyn FnMut() -> bool)>,
) -> Result<bool> {
    let signals = Signals::catch(&[libc::SIGTERM, libc::SIGHUP, libc::SIGINT])?;
    terminal.lock();
    let mut prompt: Option<Prompt> = None;
    let mut withdrawn = None;
    loop {
        if let Some((kind, is_over)) = &mut only {
            feed.cards.retain(|card| card.question.kind == *kind);
            if is_over() {
                terminal.write(b"\r\n");
                return Ok(true);
            }
        }
        if prompt
            .take_if(|shown| !shown.is_current(&feed.cards))
            .is_some()
        {
            terminal.write(b"\r\n  It was answered elsewhere, has expired or has changed.\r\n");
            withdrawn = Some(Instant::now());
        }
        if let (None, Some(next)) = (&prompt, feed.next_card()) {
            terminal.take_raw(false)?;
            terminal.write(b"\r\n");
            prompt = Some(Prompt::show(next.clone(), &terminal, withdrawn));
        }
        if prompt.is_none() {
            terminal.restore();
        }
        let timeout = [
            feed.timeout(),
            (prompt.is_some() || only.is_some()).then_some(Duration::from_millis(100)),
        ]
        .into_iter()
        .flatten()
        .min();
        let [news, keys, signal] = poll(
            [feed.pollable(), readable(&terminal), readable(&signals)],
            timeout,
        )?;
        let typed = if keys.is_empty() {
            Some(Vec::new())
        } else {
            terminal.read()
        };
        let Some(typed) = typed.filter(|typed| signal.is_empty() && !typed.contains(&0x03)) else {
            terminal.write(b"\r\n");
            return Ok(false);
        };
        if let Some((shown, answer)) = prompt.as_mut().and_then(|shown| {
            shown
                .feed(&typed, &terminal)
                .map(|answer| (shown.card.clone(), answer))
        }) {
            let report = match send_answer(&shown.id, answer) {
                Ok((card, delivered)) => {
                    feed.cards.retain(|other| other.id != card.id);
                    card::outcome(&card, answer, delivered)
                }
                Err(error) => card::failure(&error),
            };
            terminal.write(format!("\r\n  {report}\r\n").as_bytes());
            prompt = None;
        }
        feed.update(!news.is_empty());
    }
}

/// Reads a line from the terminal, in lower case, or gives `None` if there is none. Keys typed ahead do not count.
pub fn ask(question: &str) -> Result<Option<String>> {
    let Some(terminal) = Terminal::find()?.filter(Terminal::is_foreground) else {
        return Ok(None);
    };
    terminal.discard_input();
    terminal.write(question.as_bytes());
    let mut line = Vec::new();
    io::BufReader::new(terminal.file()).read_until(b'\n', &mut line)?;
    Ok(Some(if line.is_empty() {
        "no".into()
    } else {
        String::from_utf8_lossy(line.trim_ascii()).to_lowercase()
    }))
}

pub fn confirm(question: &str) -> Result<Option<bool>> {
    Ok(ask(&format!("{question} [y/N] "))?.map(|answer| answer == "y" || answer == "yes"))
}
