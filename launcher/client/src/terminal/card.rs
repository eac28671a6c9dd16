//! A card as lines of text.

use std::io::IsTerminal;

use jiff::Timestamp;
use warden_policy::edit;
use warden_protocol::{Always, Answer, Card, Kind, Risk, text};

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

#[derive(Clone, Copy)]
pub struct Style {
    pub colour: bool,
    /// The most characters of the command, and of any other field, that fit.
    pub room: usize,
}

impl Style {
    pub const PLAIN: Self = Self {
        colour: false,
        room: usize::MAX,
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
    match (card.question.kind, seconds_to(card.waits_until)) {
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

/// Everything that the agent chose is escaped once more here, and nothing is cut without saying so.
pub fn render(card: &Card, style: Style) -> Vec<String> {
    let question = &card.question;
    let fit = |value: &str, room: usize| text::shortened(text::visible(value), room);
    let field = |label: &str, value: &str| {
        format!(
            "  {} {}",
            style.paint(DIM, &format!("{label:8}")),
            fit(value, style.room / 4)
        )
    };
    let left = time_left(card);
    let risk = style.paint(
        if question.risk == Risk::High {
            BOLD_RED
        } else {
            BOLD_YELLOW
        },
        &format!("{} risk", question.risk.name()),
    );

    let what = fit(&question.what, style.room);
    let mut lines = vec![
        format!(
            "{} · {risk} · card {}{left}",
            style.paint(BOLD_REVERSED, " warden asks "),
            card.id
        ),
        String::new(),
        format!("  {}", style.paint(BOLD, &what)),
    ];
    if what.len() < question.what.len() {
        lines.push("  (`warden approve list` in another terminal shows more of it)".into());
    }
    lines.extend([
        String::new(),
        field("why", &question.reason),
        field("in", &question.folder),
        field("program", &question.program),
    ]);
    if !question.parents.is_empty() {
        lines.push(field("from", &question.parents.join("  ←  ")));
    }
    if !question.environment.is_empty() {
        let names: Vec<_> = question
            .environment
            .iter()
            .filter_map(|entry| entry.split('=').next())
            .collect();
        let whole = question.environment.join("  ");
        lines.push(field(
            "with",
            &if whole.len() > style.room / 4 {
                format!("changed {}: {whole}", names.join(", "))
            } else {
                whole
            },
        ));
    }
    lines.extend([field("rule", &question.rule), field("run", &card.run)]);
    lines.push(field(
        "a yes",
        &format!(
            "covers {}{}",
            if card.waiting { "" } else { "the next try of " },
            question.grants
        ),
    ));
    let rule = |label: &str, always: &Always| {
        let rule = fit(&edit::describe(&always.grant), style.room);
        format!("  {} adds {rule}", style.paint(DIM, &format!("{label:8}")))
    };
    let for_file = question.rule_for(Answer::Always);
    let for_folder = question.rule_for(Answer::AlwaysFolder);
    lines.extend(for_file.map(|always| rule("always", always)));
    if let Some(wider) = &question.wider {
        lines.push(field(
            "folder",
            &format!("widens a yes to all of {}", wider.folder),
        ));
    }
    lines.extend(for_folder.map(|always| rule("keep", always)));
    lines.extend(
        for_file
            .or(for_folder)
            .map(|always| format!("{:11}{}", "", fit(&always.scope(), style.room))),
    );
    lines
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
