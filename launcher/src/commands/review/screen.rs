//! A review as lines of text, cut to fit one screen.

use crate::commands::history::Incident;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use jiff::Timestamp;
use unicode_truncate::UnicodeTruncateStr;
use warden_client::output;
use warden_client::terminal::card::{self, Style};
use warden_protocol::Status;
use warden_protocol::text::{self, local_time, name_of};

use super::account::{Account, effort, title_of};
use crate::commands::changes::closing_note;
use crate::commands::diff::heading;
use crate::commands::history::times;

/// Beneath the review: two lines on what to do next, and the shell's prompt.
const ROWS_BELOW: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub struct Size {
    rows: usize,
    columns: usize,
}

impl Size {
    pub const ENDLESS: Self = Self {
        rows: usize::MAX,
        columns: usize::MAX,
    };
    /// A smaller terminal, or none, is taken to have this size.
    const SMALLEST: Self = Self {
        rows: 24,
        columns: 80,
    };

    pub fn of_output() -> Self {
        rustix::termios::tcgetwinsize(io::stdout()).map_or(Self::SMALLEST, |size| Self {
            rows: usize::from(size.ws_row).max(Self::SMALLEST.rows),
            columns: usize::from(size.ws_col).max(Self::SMALLEST.columns),
        })
    }

    fn fit(self, line: &str) -> String {
        if line.unicode_truncate(self.columns).0 == line {
            return line.into();
        }
        format!("{}…", line.unicode_truncate(self.columns - 1).0)
    }
}

/// Which of a section's lines stay when not all fit.
#[derive(Clone, Copy)]
enum Keep {
    First,
    Last,
}

struct Section {
    title: String,
    colour: &'static str,
    lines: Vec<String>,
    keep: Keep,
    /// How many lines it gets at each turn, when the screen is shared out.
    weight: usize,
    shown: usize,
}

impl Section {
    fn new(
        title: impl Into<String>,
        lines: impl IntoIterator<Item = String>,
        keep: Keep,
        weight: usize,
    ) -> Self {
        Self {
            title: title.into(),
            colour: card::BOLD,
            lines: lines.into_iter().collect(),
            keep,
            weight,
            shown: 0,
        }
    }

    fn urgent(self) -> Self {
        Self {
            colour: card::BOLD_YELLOW,
            ..self
        }
    }

    fn heading(&self) -> String {
        match self.lines.len() - self.shown {
            0 => self.title.clone(),
            hidden => format!("{} ({hidden} not shown)", self.title),
        }
    }

    fn shown_lines(&self) -> &[String] {
        match self.keep {
            Keep::First => &self.lines[..self.shown],
            Keep::Last => &self.lines[self.lines.len() - self.shown..],
        }
    }
}

pub fn clock(time: Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system())
        .strftime("%H:%M")
        .to_string()
}

fn steps(account: &Account, has_calls: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for prompt in &account.history.prompts {
        let checkpoint = prompt
            .checkpoint
            .map(|id| format!("#{id}"))
            .unwrap_or_default();
        lines.push(format!(
            "{checkpoint:>4} {} {:>9}  {}",
            clock(prompt.time),
            effort(prompt),
            title_of(prompt)
        ));
        for call in prompt.calls.iter().filter(|_| has_calls) {
            let tool = call
                .tool
                .as_ref()
                .map(|tool| format!("{tool}: "))
                .unwrap_or_default();
            let status = match call.status {
                Status::Allowed => String::new(),
                other => format!("({}) ", name_of(&other)),
            };
            lines.push(format!(
                "       {}  {status}{tool}{}",
                clock(call.time),
                call.what
            ));
        }
    }
    lines
}

/// Questions and refusals are numbered in one series, by which the menu picks them.
fn sections(account: &Account, is_whole: bool) -> Vec<Section> {
    let history = &account.history;
    let questions = account.questions.iter().zip(1..);
    let questions = questions.map(|(card, number)| {
        format!(
            "{number:>4} card {}  {}",
            card.id,
            text::visible(&card.question.what)
        )
    });
    let refusals = account
        .plain_refusals()
        .zip(account.questions.len() + 1..)
        .map(|(group, number)| {
            let others = match group.others.len() {
                0 => String::new(),
                _ if is_whole => format!(", {}", group.others.join(", ")),
                _ => " and others".into(),
            };
            format!(
                "{number:>4} {}{others}{}: {}",
                group.what,
                times(group.count),
                group.reason
            )
        });
    let indented = |line: String| format!("     {line}");
    let irreversible = history
        .irreversible
        .iter()
        .map(|item| indented(format!("{} {item}", clock(item.time))));
    let timed = |incidents: &[Incident]| -> Vec<String> {
        incidents
            .iter()
            .map(|incident| indented(format!("{} {}", clock(incident.time), incident.what)))
            .collect()
    };
    let changes = account
        .changes
        .changes
        .iter()
        .filter(|change| !change.is_folder)
        .map(heading);
    let changes = changes
        .chain(closing_note(&account.changes))
        .filter(|_| !is_whole)
        .map(indented);
    let mut sections = vec![
        Section::new("Waiting for you", questions, Keep::First, 3).urgent(),
        Section::new("Undo cannot take back", irreversible, Keep::Last, 3).urgent(),
        Section::new(
            "Look at these files",
            timed(&history.attention),
            Keep::Last,
            2,
        )
        .urgent(),
        Section::new("Interruptions", timed(&history.incidents), Keep::Last, 1).urgent(),
        Section::new(
            "Signed with your key",
            timed(&history.signatures),
            Keep::Last,
            1,
        ),
        Section::new("Containers", timed(&history.containers), Keep::Last, 1),
        Section::new("Refused", refusals, Keep::First, 1),
        Section::new(
            format!("What it did: {}", account.work()),
            steps(account, is_whole),
            Keep::Last,
            3,
        ),
    ];
    sections.retain(|section| !section.lines.is_empty());
    sections.push(Section::new(
        format!("Changes: {}", account.change_counts()),
        changes,
        Keep::First,
        1,
    ));
    sections
}

/// Returns how many rows are left.
fn share_out(sections: &mut [Section], mut rows: usize) -> usize {
    loop {
        let before = rows;
        for section in sections.iter_mut() {
            let more = section
                .weight
                .min(section.lines.len() - section.shown)
                .min(rows);
            section.shown += more;
            rows -= more;
        }
        if rows == before {
            return rows;
        }
    }
}

pub fn print(account: &Account, size: Size) -> Result<()> {
    let style = Style::of_output();
    let mut out = BufWriter::new(io::stdout().lock());
    let Account {
        id,
        state,
        command,
        started,
        warnings,
        ..
    } = account;
    let title = format!(
        "Run {id}, started {}, {state}: {command}",
        local_time(*started)
    );
    writeln!(out, "{}", style.paint(card::BOLD, &size.fit(&title)))?;
    writeln!(out, "{}", size.fit(&format!("Used {}", account.usage())))?;
    let mut used = 2;
    for warning in warnings {
        let line = format!("Note: {warning}.");
        used += line.len().div_ceil(size.columns);
        writeln!(out, "{}", style.paint(card::YELLOW, &line))?;
    }
    let mut sections = sections(account, size == Size::ENDLESS);
    let rows = size.rows.saturating_sub(used + sections.len() + ROWS_BELOW);
    let has_gaps = share_out(&mut sections, rows) > sections.len();
    let gap = if has_gaps { "\n" } else { "" };
    for section in &sections {
        writeln!(
            out,
            "{gap}{}",
            style.paint(section.colour, &size.fit(&section.heading()))
        )?;
        for line in section.shown_lines() {
            writeln!(out, "{}", size.fit(line))?;
        }
    }
    write!(out, "{gap}")?;
    Ok(out.flush()?)
}

/// What to do next, where there is no menu.
pub fn print_commands(account: &Account) -> Result<()> {
    let id = &account.id;
    let answer = if account.questions.is_empty() {
        ""
    } else {
        "`warden approve CARD` answers. "
    };
    output::print(format_args!(
        "{answer}`warden undo --to N {id}` goes back to #N."
    ))?;
    output::print(format_args!(
        "`warden review --all {id}` has each call and diff; --html FILE makes a page."
    ))
}
