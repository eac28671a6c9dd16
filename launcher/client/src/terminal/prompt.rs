//! Takes the answer to a card. Only a letter and Enter, typed after a pause, count as one: keys
//! typed ahead, a sentence in mid-flow, a paste and a terminal's replies to queries never do.

use std::time::{Duration, Instant};

use warden_protocol::{Answer, Card, MAX_MESSAGE};

use super::card::{self, Screen, Style};
use super::device::Terminal;

/// How long the keyboard must have been quiet before a key can begin an answer.
const QUIET: Duration = Duration::from_millis(400);
/// How long after a card has been withdrawn the owner's keys may still be meant for it.
const REACTION: Duration = Duration::from_millis(1500);
pub(super) const CTRL_C: u8 = 0x03;
/// The parameters of `CSI … ~` between which a terminal sends pasted text.
const PASTE_START: u16 = 200;
const PASTE_END: u16 = 201;
/// A smaller terminal is taken to have this size.
const MIN_COLUMNS: u16 = 40;
const MIN_ROWS: u16 = 24;
/// The rows that a card needs beside its command.
const FIXED_ROWS: u16 = 16;
/// The rows beneath a card, for its answers.
const PROMPT_ROWS: u16 = 5;
/// Each answer's word, whose first letter is enough.
pub(super) const CHOICES: [(&str, &str, Answer); 6] = [
    ("yes", "yes, once", Answer::Once),
    ("run", "this run", Answer::Run),
    ("always", "always", Answer::Always),
    ("folder", "the folder, this run", Answer::Folder),
    ("keep", "keep the folder, always", Answer::AlwaysFolder),
    ("no", "deny", Answer::Deny),
];

/// The word for a no with a sentence for the agent.
const TELL: &str = "tell";

/// An answer, and with a no the owner's words for the agent.
pub struct Response {
    pub answer: Answer,
    pub message: Option<String>,
}

impl From<Answer> for Response {
    fn from(answer: Answer) -> Self {
        Self {
            answer,
            message: None,
        }
    }
}

/// Sorts input into keys and escape sequences.
#[derive(Default)]
struct Keys {
    keys: Vec<char>,
    is_pasting: bool,
}

impl vte::Perform for Keys {
    fn print(&mut self, key: char) {
        self.keys.push(if self.is_pasting { '\0' } else { key });
    }

    fn execute(&mut self, byte: u8) {
        self.print(byte.into());
    }

    fn csi_dispatch(&mut self, parameters: &vte::Params, _: &[u8], _: bool, action: char) {
        match (action, parameters.iter().next()) {
            ('~', Some([PASTE_START])) => self.is_pasting = true,
            ('~', Some([PASTE_END])) => self.is_pasting = false,
            _ => {}
        }
    }
}

pub struct Prompt {
    pub card: Card,
    style: Style,
    parser: vte::Parser,
    keys: Keys,
    /// When keys begin to count, if none is pressed until then.
    ready_at: Instant,
    is_ready: bool,
    typed: String,
    /// Present once the owner has chosen to tell the agent why not.
    message: Option<String>,
    columns: usize,
}

impl Prompt {
    /// Draws the card from where the cursor is. The terminal must be raw. `withdrawn` is when a card last went
    /// from the screen unanswered.
    pub fn show(mut card: Card, terminal: &Terminal, withdrawn: Option<Instant>) -> Self {
        terminal.discard_input();
        let size = terminal.size();
        let columns = usize::from(size.ws_col.max(MIN_COLUMNS));
        let free_rows = usize::from(size.ws_row.max(MIN_ROWS) - FIXED_ROWS);
        // A third of the free rows is left for other fields that wrap.
        let room = columns * free_rows * 2 / 3;
        let style = Style {
            colour: std::env::var_os("NO_COLOR").is_none(),
            room,
            screen: Some(Screen {
                columns,
                rows: usize::from(size.ws_row.max(MIN_ROWS) - PROMPT_ROWS),
            }),
        };
        card.question.withdraw_rules(|always| !style.fits(always));
        let choices: Vec<_> = CHOICES
            .iter()
            .filter(|(.., answer)| card.offers(*answer))
            .chain(&[(TELL, "deny, and tell why", Answer::Deny)])
            .map(|(word, meaning, _)| {
                format!(
                    "{} {meaning}",
                    style.paint(card::BOLD, &format!("[{}]", &word[..1]))
                )
            })
            .collect();
        terminal.write(
            format!(
                "{}\r\n\r\n  {}\r\n",
                card::render(&card, style).join("\r\n"),
                choices
                    .chunks(if choices.len() > 4 { 3 } else { 4 })
                    .map(|row| row.join("   "))
                    .collect::<Vec<_>>()
                    .join("\r\n  ")
            )
            .as_bytes(),
        );
        let quiet = Instant::now() + QUIET;
        let ready_at = withdrawn.map_or(quiet, |time| quiet.max(time + REACTION));
        let prompt = Self {
            card,
            style,
            parser: vte::Parser::new(),
            keys: Keys::default(),
            ready_at,
            is_ready: false,
            typed: String::new(),
            message: None,
            columns,
        };
        prompt.draw_input(terminal);
        prompt
    }

    /// Whether the owner has paused since the card came, so that their keys are meant for it.
    pub fn has_attention(&self) -> bool {
        self.is_ready
    }

    /// Whether its card still waits, for the same run and with the same stakes.
    pub fn is_current(&self, cards: &[Card]) -> bool {
        let Card {
            id,
            run,
            run_active,
            question,
            ..
        } = &self.card;
        cards.iter().any(|card| {
            card.id == *id
                && card.run == *run
                && card.run_active == *run_active
                && !card.question.briefing.has_other_stakes(&question.briefing)
        })
    }

    /// Takes another answer, after one that has failed.
    pub fn start_over(&mut self, terminal: &Terminal) {
        self.disturb();
        self.draw_input(terminal);
    }

    fn disturb(&mut self) {
        self.typed.clear();
        self.message = None;
        self.is_ready = false;
        self.ready_at = self.ready_at.max(Instant::now() + QUIET);
    }

    fn draw_input(&self, terminal: &Terminal) {
        let line = if let Some(message) = &self.message {
            const LABEL: &str = "Tell the agent: ";
            let hidden = message
                .chars()
                .count()
                .saturating_sub(self.columns - LABEL.len() - 3);
            LABEL.chars().chain(message.chars().skip(hidden)).collect()
        } else if self.is_ready {
            format!("Type a letter, then Enter: {}", self.typed)
        } else {
            self.style.paint(card::DIM, "…")
        };
        terminal.write(format!("\r\x1b[K  {line}").as_bytes());
    }

    fn words(&self) -> impl Iterator<Item = (&'static str, Answer)> {
        let words = CHOICES.into_iter().map(|(word, _, answer)| (word, answer));
        let words = words.chain([
            ("once", Answer::Once),
            ("deny", Answer::Deny),
            (TELL, Answer::Deny),
        ]);
        words.filter(|(_, answer)| self.card.offers(*answer))
    }

    fn press(&mut self, key: char) -> Option<Response> {
        if let Some(message) = &mut self.message {
            match key {
                '\r' | '\n' => {
                    return Some(Response {
                        answer: Answer::Deny,
                        message: self.message.take(),
                    });
                }
                '\x7f' | '\x08' => _ = message.pop(),
                _ if key.is_control() || message.chars().count() >= MAX_MESSAGE => {}
                _ => message.push(key),
            }
            return None;
        }
        let longer = format!("{}{}", self.typed, key.to_ascii_lowercase());
        match key {
            '\r' | '\n' if self.is_ready => {
                let chosen = self
                    .words()
                    .find(|(word, _)| self.typed == *word || self.typed == word[..1]);
                self.typed.clear();
                match chosen? {
                    (TELL, _) => self.message = Some(String::new()),
                    (_, answer) => return Some(answer.into()),
                }
            }
            '\x7f' | '\x08' if self.is_ready => _ = self.typed.pop(),
            _ if self.is_ready && self.words().any(|(word, _)| word.starts_with(&longer)) => {
                self.typed = longer
            }
            _ => self.disturb(),
        }
        None
    }

    /// Takes what has been typed. Call it with nothing now and then, so that it notices the pause.
    pub fn feed(&mut self, input: &[u8], terminal: &Terminal) -> Option<Response> {
        let before = (self.is_ready, self.typed.clone(), self.message.clone());
        // A no needs no care.
        if input == [CTRL_C] || (input == b"\x1b" && self.is_ready) {
            return Some(Answer::Deny.into());
        }
        // Keys that are read late may have been typed early, so only a look that finds none ends the pause.
        self.is_ready |= input.is_empty() && Instant::now() >= self.ready_at;
        self.parser.advance(&mut self.keys, input);
        let answer = std::mem::take(&mut self.keys.keys)
            .into_iter()
            .find_map(|key| self.press(key));
        if answer.is_none() && before != (self.is_ready, self.typed.clone(), self.message.clone()) {
            self.draw_input(terminal);
        }
        answer
    }
}
