//! Takes the owner's answers, to cards and to plain questions.

use std::io::{self, BufRead};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warden_protocol::{Answer, Card, Kind, Reply, Request, daemon, unexpected};
use warden_sys::signals::Signals;
use warden_sys::{poll, readable};

use super::card;
use super::device::Terminal;
use super::feed::Feed;
use super::prompt::{CHOICES, CTRL_C, Prompt, Response};

/// How often a prompt is told that no key has come.
const TICK: Duration = Duration::from_millis(100);

/// Answers a card. Returns it, and whether a call was still waiting.
pub fn send_answer(id: &str, answer: Answer) -> Result<(Card, bool)> {
    send_response(id, answer.into())
}

/// The same, with what else the owner has said.
pub fn send_response(id: &str, Response { answer, message }: Response) -> Result<(Card, bool)> {
    let mut client = daemon::with_cards()?
        .with_context(|| format!("no card {} is waiting", warden_protocol::text::visible(id)))?;
    let Reply::Answered { card, delivered } = client.request(&Request::Answer {
        card: id.into(),
        answer,
        message,
    })?
    else {
        return Err(unexpected().into());
    };
    Ok((*card, delivered))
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
        let mut timeout = feed.timeout();
        if prompt.is_some() || only.is_some() {
            timeout = Some(timeout.unwrap_or(TICK).min(TICK));
        }
        let [news, keys, signal] = poll(
            [feed.pollable(), readable(&terminal), readable(&signals)],
            timeout,
        )?;
        let typed = if keys.is_empty() {
            Some(Vec::new())
        } else {
            terminal.read()
        };
        let Some(typed) = typed.filter(|typed| signal.is_empty() && !typed.contains(&CTRL_C))
        else {
            terminal.write(b"\r\n");
            return Ok(false);
        };
        if let Some(shown) = &mut prompt
            && let Some(response) = shown.feed(&typed, &terminal)
        {
            let answer = response.answer;
            let report = match send_response(&shown.card.id, response) {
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
fn read_line(question: &str) -> Result<Option<String>> {
    let Some(terminal) = Terminal::find()?.filter(Terminal::is_foreground) else {
        return Ok(None);
    };
    terminal.discard_input();
    terminal.write(question.as_bytes());
    let mut line = Vec::new();
    io::BufReader::new(terminal.file()).read_until(b'\n', &mut line)?;
    Ok(Some(String::from_utf8_lossy(&line).to_lowercase()))
}

/// The same without spaces around it. The end of input counts as "no".
pub fn ask(question: &str) -> Result<Option<String>> {
    Ok(read_line(question)?.map(|line| {
        if line.is_empty() {
            "no".into()
        } else {
            line.trim().into()
        }
    }))
}

pub fn confirm(question: &str) -> Result<Option<bool>> {
    Ok(ask(&format!("{question} [y/N] "))?.map(|answer| answer == "y" || answer == "yes"))
}

/// Asks for the answer to a card that has just been printed. `None` leaves it waiting.
pub fn choose_answer(card: &Card) -> Result<Option<Answer>> {
    let offered: Vec<_> = CHOICES
        .iter()
        .filter(|(.., answer)| card.offers(*answer))
        .collect();
    let choices: Vec<_> = offered
        .iter()
        .map(|(word, meaning, _)| format!("[{}] {meaning}", &word[..1]))
        .collect();
    let question = format!(
        "\n  {}\n  Type a letter, or Enter alone to leave it: ",
        choices.join("   ")
    );
    let typed = read_line(&question)?.unwrap_or_default();
    let typed = typed.trim();
    let chosen = offered
        .iter()
        .find(|(word, ..)| typed == *word || typed == &word[..1]);
    Ok(chosen.map(|(.., answer)| *answer))
}
