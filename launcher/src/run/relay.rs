//! Joins the run's own pty to the real terminal, and puts cards in front of it.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustix::event::PollFlags;
use rustix::fs::{FileType, OFlags};
use rustix::pty::OpenptFlags;
use rustix::termios::{self, OptionalActions};
use warden_client::terminal::{Prompt, Terminal, card, send_response};
use warden_sys::{poll, readable};

use super::cards::RunCards;

/// How much output is kept while a card is up. After that the run waits.
const MAX_HELD: usize = 4 << 20;
/// How long input may lie unread before it is taken to be meant for the run.
const UNCLAIMED: Duration = Duration::from_millis(150);
const TICK: Duration = Duration::from_millis(100);
/// After this long with no key, the owner is no longer typing.
const TYPING_PAUSE: Duration = Duration::from_secs(2);
const BACKSPACE: u8 = 0x7f;
const READ_SIZE: usize = 16 << 10;
/// How many reads of output are still shown when the terminal is handed back.
const MAX_LAST_READS: usize = 64;
/// How long a full-screen program gets to notice a change of size.
const REDRAW_DELAY: Duration = Duration::from_millis(50);

/// Ends any escape sequence that the run left open, and whatever else could hide or garble a card.
const RESET: &[u8] = b"\x18\x1b\\\x1b[?2026l\x1b[0m\x0f\x1b(B\x1b[r\x1b[?6l\x1b[?7h\x1b[2J\x1b[H";
const ENTER_ALTERNATE: &[u8] = b"\x1b[?1049h";
const LEAVE_ALTERNATE: &[u8] = b"\x1b[?1049l";
/// Plain keys for the card, where the run has turned on kitty's keyboard protocol.
const PUSH_KEYBOARD: &[u8] = b"\x1b[>0u";
const POP_KEYBOARD: &[u8] = b"\x1b[<u";

/// A new pty that starts out like the real terminal.
pub struct Pty {
    master: File,
    pub slave: OwnedFd,
    /// Whether the run has the keyboard from the start. In a pipeline or in the background others
    /// may want it, so the run gets it only once it tries to use it.
    pub has_keyboard: bool,
}

fn is_piped() -> bool {
    let kind = rustix::fs::fstat(rustix::stdio::stdout())
        .map(|file| FileType::from_raw_mode(file.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::Socket))
}

impl Pty {
    pub fn like(terminal: &Terminal) -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = rustix::pty::openpt(flags)?;
        rustix::pty::unlockpt(&master)?;
        let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
        // In the background, the settings are those of the shell's line editor.
        if terminal.is_foreground() {
            termios::tcsetattr(&slave, OptionalActions::Now, &termios::tcgetattr(terminal)?)?;
        }
        termios::tcsetwinsize(&slave, terminal.size())?;
        rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK)?;
        Ok(Self {
            master: master.into(),
            slave,
            has_keyboard: terminal.is_foreground() && !is_piped() && io::stdin().is_terminal(),
        })
    }
}

pub struct Relay {
    terminal: Terminal,
    pty: Pty,
    cards: Option<RunCards>,
    prompt: Option<Prompt>,
    /// When a card last went from the screen with no answer from here.
    withdrawn: Option<Instant>,
    /// Keys that the run has not taken yet.
    input: Vec<u8>,
    /// When the owner last added to a line that they have not ended.
    last_typed: Option<Instant>,
    /// What they went on typing as a card came. The run gets it when the card has gone.
    interrupted: Vec<u8>,
    /// Output that waits for a card to go.
    held: Vec<u8>,
    is_alternate: bool,
    unread_since: Option<Instant>,
    /// The card that the owner was last told about while we were in the background.
    announced: Option<String>,
    pub is_hung_up: bool,
}

impl Relay {
    pub fn new(terminal: Terminal, pty: Pty, cards: Option<RunCards>) -> Self {
        let mut relay = Self {
            terminal,
            pty,
            cards,
            prompt: None,
            withdrawn: None,
            input: Vec::new(),
            last_typed: None,
            interrupted: Vec::new(),
            held: Vec::new(),
            is_alternate: false,
            unread_since: None,
            announced: None,
            is_hung_up: false,
        };
        relay.resume();
        relay
    }

    pub fn has_keyboard(&self) -> bool {
        self.pty.has_keyboard
    }

    /// Gives the run the keyboard. Returns false if it is not ours to give.
    pub fn claim_keyboard(&mut self) -> bool {
        self.pty.has_keyboard |= self.terminal.is_foreground();
        self.resume();
        self.terminal.is_raw()
    }

    /// Takes the terminal, as far as job control allows: at the start, and after `fg` or `bg`.
    pub fn resume(&mut self) {
        self.terminal.lock();
        if self.terminal.is_foreground() && (self.pty.has_keyboard || self.prompt.is_some()) {
            let _ = self.terminal.take_raw(is_piped());
        }
        self.resize();
    }

    /// Hands the terminal back as it was, with all output so far on it.
    pub fn release(&mut self) {
        self.close_card();
        // Bounded, since a process in the background may never stop writing.
        for _ in 0..MAX_LAST_READS {
            if !self.copy_output() {
                break;
            }
        }
        self.terminal.restore();
        self.terminal.unlock();
    }

    pub fn resize(&self) {
        let _ = termios::tcsetwinsize(&self.pty.master, self.terminal.size());
    }

    fn show_output(&mut self, bytes: &[u8]) {
        let entered = bytes.rfind(ENTER_ALTERNATE);
        let left = bytes.rfind(LEAVE_ALTERNATE);
        if entered != left {
            self.is_alternate = entered > left;
        }
        self.terminal.write(bytes);
    }

    /// Returns whether there was any.
    fn copy_output(&mut self) -> bool {
        let mut buffer = [0; READ_SIZE];
        let length = self.pty.master.read(&mut buffer).unwrap_or(0);
        match self.prompt {
            Some(_) => self.held.extend_from_slice(&buffer[..length]),
            None => self.show_output(&buffer[..length]),
        }
        length > 0
    }

    fn close_card(&mut self) {
        if self.prompt.take().is_none() {
            return;
        }
        self.terminal.write(
            &[
                POP_KEYBOARD,
                if self.is_alternate {
                    RESET
                } else {
                    LEAVE_ALTERNATE
                },
            ]
            .concat(),
        );
        self.terminal.discard_input();
        self.input.append(&mut self.interrupted);
        let held = std::mem::take(&mut self.held);
        self.show_output(&held);
        if !self.pty.has_keyboard {
            self.terminal.restore();
        }
        // The card took the place of a full-screen program's picture. A change of size has it drawn again.
        if self.is_alternate {
            let size = self.terminal.size();
            let _ = termios::tcsetwinsize(
                &self.pty.master,
                termios::Winsize {
                    ws_col: size.ws_col.saturating_sub(1),
                    ..size
                },
            );
            std::thread::sleep(REDRAW_DELAY);
            self.resize();
        }
    }

    fn update_card(&mut self) {
        let Some(cards) = self.cards.as_ref().map(RunCards::pressing) else {
            return;
        };
        match &self.prompt {
            Some(shown) if shown.is_current(&cards) => return,
            Some(_) => self.withdrawn = Some(Instant::now()),
            None => {}
        }
        let next = cards.into_iter().min_by_key(|card| !card.waiting);
        self.close_card();
        let Some(card) = next else { return };
        if !self.terminal.is_foreground() {
            if self.announced.replace(card.id.clone()).as_ref() != Some(&card.id) {
                self.terminal.write(
                    format!(
                        "\r\nwarden: a run waits for you; use `fg`, or `warden approve {}`\r\n",
                        card.id
                    )
                    .as_bytes(),
                );
            }
        } else if self.terminal.take_raw(is_piped()).is_ok() {
            self.copy_output();
            self.last_typed
                .take_if(|time| time.elapsed() > TYPING_PAUSE);
            let enter = if self.is_alternate {
                b""
            } else {
                ENTER_ALTERNATE
            };
            self.terminal
                .write(&[b"\x18\x1b\\", enter, RESET, PUSH_KEYBOARD, b"\x07"].concat());
            self.prompt = Some(Prompt::show(card, &self.terminal, self.withdrawn));
        }
    }

    fn take_keys(&mut self, keys: &[u8]) {
        let Some(prompt) = &mut self.prompt else {
            if let Some(cards) = &mut self.cards {
                cards.note_keys(keys);
            }
            if let Some(last) = keys.last() {
                self.last_typed = (*last != b'\r').then(Instant::now);
            }
            return self.input.extend_from_slice(keys);
        };
        if prompt.has_attention() {
            self.last_typed = None;
        } else if self.last_typed.is_some() {
            // The card has come in mid-sentence. Enter could send that unfinished, and so is left out.
            self.last_typed
                .take_if(|_| keys.iter().any(|key| b"\r\n\x1b\x03".contains(key)));
            self.interrupted.extend(
                keys.iter()
                    .take_while(|key| !key.is_ascii_control() || **key == BACKSPACE),
            );
        }
        let Some(response) = prompt.feed(keys, &self.terminal) else {
            return;
        };
        let id = prompt.card.id.clone();
        match send_response(&id, response) {
            Ok(_) => {
                if let Some(RunCards { feed, .. }) = &mut self.cards {
                    feed.cards.retain(|card| card.id != id);
                }
                self.close_card();
            }
            Err(error) => {
                self.terminal
                    .write(format!("\r\n  {}\r\n", card::failure(&error)).as_bytes());
                prompt.start_over(&self.terminal);
            }
        }
    }

    /// Relays until one of `others` is readable, or the run comes to need the keyboard.
    pub fn step(&mut self, others: [BorrowedFd<'_>; 2]) -> io::Result<[bool; 2]> {
        self.update_card();
        let is_foreground = self.terminal.is_foreground();
        if is_foreground && self.pty.has_keyboard && !self.terminal.is_raw() {
            self.resume();
        }
        // Input that no other program takes is for a run that waits for it with `poll`.
        let watches = is_foreground && !self.terminal.is_raw() && io::stdin().is_terminal();
        let listens = !self.is_hung_up
            && self.input.is_empty()
            && (self.terminal.is_raw() || (watches && self.unread_since.is_none()));
        let mut pty_events = PollFlags::empty();
        pty_events.set(PollFlags::IN, self.held.len() < MAX_HELD);
        pty_events.set(PollFlags::OUT, !self.input.is_empty());
        // A shell's `fg` sends no signal to a job that is running, so in the background we look.
        let ticks = self.prompt.is_some() || self.unread_since.is_some() || !is_foreground;
        let timeout = if ticks {
            Some(TICK)
        } else {
            self.cards.as_ref().and_then(|cards| cards.feed.timeout())
        };
        let wanted = [
            readable(&others[0]),
            readable(&others[1]),
            if listens {
                readable(&self.terminal)
            } else {
                None
            },
            Some((self.pty.master.as_fd(), pty_events)),
            self.cards.as_ref().and_then(|cards| cards.feed.pollable()),
        ];
        let [first, second, keys, pty, news] = poll(wanted, timeout)?;

        if pty.contains(PollFlags::IN) {
            self.copy_output();
        }
        if keys.contains(PollFlags::HUP) {
            self.is_hung_up = true;
        } else if self.terminal.is_raw() {
            let typed = if keys.is_empty() {
                Some(Vec::new())
            } else {
                self.terminal.read()
            };
            self.is_hung_up |= typed.is_none();
            self.take_keys(&typed.unwrap_or_default());
        } else if !keys.is_empty() {
            self.unread_since = Some(Instant::now());
        }
        if self
            .unread_since
            .take_if(|since| since.elapsed() > UNCLAIMED)
            .is_some()
            && !poll([readable(&self.terminal)], Some(Duration::ZERO))?[0].is_empty()
        {
            self.claim_keyboard();
        }
        if !self.input.is_empty() {
            let taken = self.pty.master.write(&self.input).unwrap_or(0);
            self.input.drain(..taken);
        }
        if let Some(RunCards { feed, .. }) = &mut self.cards {
            feed.update(!news.is_empty());
        }
        Ok([!first.is_empty(), !second.is_empty()])
    }
}
