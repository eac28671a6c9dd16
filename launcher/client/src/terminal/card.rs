//! A card as lines of text.

use std::io::IsTerminal;

use jiff::Timestamp;
use warden_policy::edit;
use warden_protocol::{Always, Answer, Briefing, Card, Kind, Question, Risk, Undo, text};

// The terminal's codes for how text looks.
pub const BOLD: &str = "1";
pub const DIM: &str = "2";
pub const RED: &str = "31";
pub const GREEN: &str = "32";
pub const YELLOW: &str = "33";
pub const CYAN: &str = "36";
const BOLD_REVERSED: &str = "1;7";
const BOLD_RED: &str = "1;31";
pub const BOLD_YELLOW: &str = "1;33";

/// So many characters of a card's subject are repeated after its answer.
const MAX_ECHOED: usize = 200;

/// Where a field's value begins.
const VALUE_COLUMN: usize = 11;
/// So many lines of the stakes are shown, however full the screen is.
const MIN_STAKES: usize = 3;
const MORE: &str = "`warden approve list` in another terminal shows more of it";

/// The part of a terminal that a card has.
#[derive(Clone, Copy)]
pub struct Screen {
    pub columns: usize,
    pub rows: usize,
}

#[derive(Clone, Copy)]
pub struct Style {
    pub colour: bool,
    /// The most characters of the command, and of any other field, that fit.
    pub room: usize,
    /// With none, no line is broken and nothing is folded.
    pub screen: Option<Screen>,
}

impl Style {
    pub const PLAIN: Self = Self {
        colour: false,
        room: usize::MAX,
        screen: None,
    };

    /// Whether the screen has room for all of this rule.
    pub fn fits(self, always: &Always) -> bool {
        edit::describe(&always.grant).len() <= self.room
    }

    /// For standard output.
    pub fn of_output() -> Self {
        Self {
            colour: std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none(),
            ..Self::PLAIN
        }
    }

    pub fn paint(self, code: &str, text: &str) -> String {
        if self.colour {
            format!("\x1b[{code}m{text}\x1b[0m")
        } else {
            text.into()
        }
    }
}

/// What a card's heading says of how long it lasts.
fn time_left(card: &Card) -> String {
    let seconds_to =
        |time: Timestamp| time.duration_since(Timestamp::now()).as_secs_f64().ceil() as u64;
    let waits_for = if card.waiting {
        seconds_to(card.waits_until)
    } else {
        0
    };
    match (card.question.kind, waits_for) {
        (Kind::Action, _) => String::new(),
        (Kind::Ceiling, _) => " · the run is paused".into(),
        (Kind::Contract, _) => format!(" · {} min left", seconds_to(card.expires).div_ceil(60)),
        (_, 0) if card.run_active => " · kept until you answer".into(),
        (_, 0) => format!(
            " · kept for {} h",
            seconds_to(card.expires).div_ceil(60 * 60)
        ),
        (_, seconds) => format!(" · waits {} min, and is then kept", seconds.div_ceil(60)),
    }
}

/// The lines of a card as they are put together. Everything that the agent chose is escaped once more here.
struct Sheet {
    style: Style,
    lines: Vec<String>,
}

impl Sheet {
    /// `text` in lines that fit beside `indent` columns, broken between words.
    fn wrapped(&self, text: &str, indent: usize) -> Vec<String> {
        match self.style.screen {
            Some(screen) => {
                let options = textwrap::Options::new(screen.columns - indent - 1)
                    .word_splitter(textwrap::WordSplitter::NoHyphenation);
                textwrap::wrap(text, options)
                    .into_iter()
                    .map(String::from)
                    .collect()
            }
            None => vec![text.into()],
        }
    }

    fn add_whole(&mut self, mut label: &str, value: &str) {
        for line in self.wrapped(value, VALUE_COLUMN) {
            self.lines.push(format!(
                "  {} {line}",
                self.style.paint(DIM, &format!("{label:8}"))
            ));
            label = "";
        }
    }

    /// Nothing is cut without saying so.
    fn add(&mut self, label: &str, value: &str) {
        self.add_whole(
            label,
            &text::shortened(text::visible(value), self.style.room / 4),
        );
    }

    fn add_subject(&mut self, question: &Question) {
        let what = text::shortened(text::visible(&question.what), self.style.room);
        for line in self.wrapped(&what, 2) {
            self.lines
                .push(format!("  {}", self.style.paint(BOLD, &line)));
        }
        if what.len() < question.what.len() {
            self.lines.push(format!("  ({MORE})"));
        }
        self.lines.push(String::new());
        self.add("why", &question.reason);
    }

    /// On a screen, at most `room` lines of them.
    fn stakes(&self, briefing: &Briefing, room: usize) -> Vec<String> {
        let mut sheet = Self {
            style: self.style,
            lines: Vec::new(),
        };
        let unknown = briefing
            .stakes_incomplete
            .then_some("warden could not measure all of it");
        let lines = unknown
            .into_iter()
            .chain(briefing.stakes.iter().map(String::as_str));
        for (number, line) in lines.enumerate() {
            sheet.add_whole(
                if number == 0 { "at stake" } else { "" },
                &text::visible(line),
            );
        }
        for (number, line) in briefing.diff.iter().enumerate() {
            sheet.add_whole(if number == 0 { "diff" } else { "" }, &text::visible(line));
        }
        if sheet.lines.len() > room {
            sheet.lines.truncate(room - 1);
            sheet.add_whole("", &format!("… {MORE}"));
        }
        sheet.lines
    }

    /// Under a harness, a screen leaves out the shells that it wraps a command in.
    fn add_origin(&mut self, card: &Card) {
        let question = &card.question;
        let Briefing {
            agent, tool_call, ..
        } = &question.briefing;
        let is_folded = self.style.screen.is_some() && tool_call.is_some();
        if let Some(agent) = agent {
            let project = question
                .project
                .as_ref()
                .map(|project| format!(", in {project}"));
            self.add("agent", &format!("{agent}{}", project.unwrap_or_default()));
        }
        if let Some(call) = tool_call {
            self.add("call", call);
        }
        if agent.is_none() || question.project.as_ref() != Some(&question.folder) {
            self.add("in", &question.folder);
        }
        if let Some(reviewers) = &card.reviewers {
            self.add("yes by", reviewers);
        }
        self.add("program", &question.program);
        if !question.parents.is_empty() && !is_folded {
            self.add("from", &question.parents.join("  ←  "));
        }
        let names: Vec<_> = question
            .environment
            .iter()
            .filter_map(|entry| entry.split('=').next())
            .collect();
        let whole = question.environment.join("  ");
        if whole.len() > self.style.room / 4 || (is_folded && !whole.is_empty()) {
            self.add("with", &format!("changed {}", names.join(", ")));
        } else if !whole.is_empty() {
            self.add("with", &whole);
        }
        self.add("rule", &question.rule);
        self.add("run", &format!("{} of {}", card.run, card.user));
    }

    fn add_answers(&mut self, card: &Card) {
        let question = &card.question;
        let next = if card.waiting { "" } else { "the next try of " };
        self.add("a yes", &format!("covers {next}{}", question.grants));
        let rule =
            |always: &Always| format!("adds {}", text::visible(edit::describe(&always.grant)));
        let for_file = question.rule_for(Answer::Always);
        let for_folder = question.rule_for(Answer::AlwaysFolder);
        if let Some(always) = for_file {
            self.add_whole("always", &rule(always));
        }
        if let Some(wider) = &question.wider {
            self.add(
                "folder",
                &format!("widens a yes to all of {}", wider.folder),
            );
        }
        if let Some(always) = for_folder {
            self.add_whole("keep", &rule(always));
        }
        if let Some(always) = for_file.or(for_folder) {
            self.add_whole("", &text::visible(always.scope()));
        }
    }
}

pub fn render(card: &Card, style: Style) -> Vec<String> {
    let question = &card.question;
    let colour = if question.risk == Risk::High {
        BOLD_RED
    } else {
        BOLD_YELLOW
    };
    let risk = style.paint(colour, &format!("{} risk", question.risk.name()));
    let heading = format!(
        "{} · {risk} · card {}{}",
        style.paint(BOLD_REVERSED, " warden asks "),
        card.id,
        time_left(card)
    );
    let mut sheet = Sheet {
        style,
        lines: vec![heading, String::new()],
    };
    sheet.add_subject(question);
    let place_of_stakes = sheet.lines.len();
    match question.briefing.undo {
        Some(Undo::Possible) => sheet.add("undo", "can take it back"),
        Some(Undo::Impossible) => sheet.add("undo", "cannot take it back"),
        Some(Undo::Needless) => sheet.add("undo", "is not needed, since it only reads"),
        None => {}
    }
    sheet.add_origin(card);
    sheet.add_answers(card);
    let room = style.screen.map_or(usize::MAX, |screen| {
        screen
            .rows
            .saturating_sub(sheet.lines.len())
            .max(MIN_STAKES)
    });
    let stakes = sheet.stakes(&question.briefing, room);
    sheet.lines.splice(place_of_stakes..place_of_stakes, stakes);
    sheet.lines
}

/// What an answer did, in a few words.
pub fn outcome(card: &Card, answer: Answer, delivered: bool) -> String {
    let what = text::shortened(text::visible(&card.question.what), MAX_ECHOED);
    let done = match answer {
        Answer::Deny => return format!("denied: {what}"),
        Answer::Once => "once",
        Answer::Run => "for this run",
        Answer::Always => "always, in this project",
        Answer::Folder => "with its folder, for this run",
        Answer::AlwaysFolder => "with its folder, always, in this project",
    };
    format!(
        "approved {done}: {what}{}",
        if delivered || answer.writes_rule() {
            ""
        } else {
            " (nothing is waiting; this covers the next try)"
        }
    )
}

/// Why an answer did nothing.
pub fn failure(error: &anyhow::Error) -> String {
    format!("not answered: {}", text::visible(format!("{error:#}")))
}
