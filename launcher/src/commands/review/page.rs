//! A review as one web page. It has no script and loads nothing, and all that a run chose is escaped.

use std::io::{self, Write};

use html_escape::encode_text as escape;
use warden_policy::edit;
use warden_protocol::text::{self, local_time, name_of};
use warden_protocol::{FileChange, Status};

use super::account::{Account, effort, title_of};
use super::screen::clock;
use crate::commands::changes::closing_note;
use crate::commands::diff::{PatchLine, heading, patch_lines};
use crate::commands::history::{Prompt, times};

/// How every page begins.
pub const START: &str =
    "<!doctype html><html lang=en><meta charset=utf-8><meta name=generator content=warden>";
const STYLE: &str = include_str!("page.css");
const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

fn command(line: &str) -> String {
    format!("<code class=command>{}</code>", escape(line))
}

fn write_head(account: &Account, out: &mut dyn Write) -> io::Result<()> {
    let id = escape(&account.id);
    writeln!(out, "{START}")?;
    writeln!(
        out,
        "<meta http-equiv=Content-Security-Policy content=\"{CONTENT_POLICY}\">"
    )?;
    writeln!(
        out,
        "<meta name=viewport content=\"width=device-width, initial-scale=1\">"
    )?;
    writeln!(out, "<title>Run {id}</title><style>{STYLE}</style>")?;
    writeln!(out, "<h1>Run {id}: {}</h1>", escape(&account.state))?;
    writeln!(out, "<p><code>{}</code></p>", escape(&account.command))?;
    writeln!(
        out,
        "<p><small>Started {} in {}</small></p>",
        local_time(account.started),
        escape(&account.folder)
    )?;
    writeln!(out, "<p><small>Used {}</small></p>", account.usage())?;
    for warning in &account.warnings {
        writeln!(out, "<p class=urgent>Note: {}.</p>", escape(warning))?;
    }
    Ok(())
}

fn write_questions(account: &Account, out: &mut dyn Write) -> io::Result<()> {
    if !account.questions.is_empty() {
        writeln!(out, "<h2 class=urgent>Waiting for you</h2>")?;
    }
    for card in &account.questions {
        let [what, reason] = [&card.question.what, &card.question.reason].map(text::visible);
        let [yes, no] =
            ["approve", "deny"].map(|verb| command(&format!("warden {verb} {}", card.id)));
        writeln!(
            out,
            "<div class=item><time>{}</time><code>{}</code>",
            clock(card.created),
            escape(&what)
        )?;
        writeln!(
            out,
            "<p><small>{}</small></p><p>{yes} {no}</p></div>",
            escape(&reason)
        )?;
    }
    Ok(())
}

fn write_events(account: &Account, out: &mut dyn Write) -> io::Result<()> {
    let history = &account.history;
    if !history.irreversible.is_empty() {
        writeln!(out, "<h2 class=urgent>Undo cannot take back</h2>")?;
    }
    for item in &history.irreversible {
        writeln!(
            out,
            "<div class=item><time>{}</time><code>{}</code>",
            clock(item.time),
            escape(&item.what)
        )?;
        writeln!(
            out,
            "<small>{}{}</small></div>",
            escape(&item.reason),
            times(item.count)
        )?;
    }
    let lists = [
        (
            "<h2 class=urgent>Look at these files</h2>",
            &history.attention,
        ),
        ("<h2 class=urgent>Interruptions</h2>", &history.incidents),
        ("<h2>Signed with your key</h2>", &history.signatures),
        ("<h2>Containers</h2>", &history.containers),
    ];
    for (heading, incidents) in lists
        .into_iter()
        .filter(|(_, incidents)| !incidents.is_empty())
    {
        writeln!(out, "{heading}")?;
        for incident in incidents {
            writeln!(
                out,
                "<div class=item><time>{}</time>{}</div>",
                clock(incident.time),
                escape(&incident.what)
            )?;
        }
    }
    Ok(())
}

fn write_refusals(account: &Account, out: &mut dyn Write) -> io::Result<()> {
    if account.plain_refusals().next().is_some() {
        writeln!(out, "<h2>Refused</h2>")?;
    }
    for group in account.plain_refusals() {
        writeln!(
            out,
            "<details><summary><code>{}</code>",
            escape(&group.what)
        )?;
        writeln!(
            out,
            "<small>{}{}</small></summary>",
            escape(&group.reason),
            times(group.count)
        )?;
        if !group.others.is_empty() {
            writeln!(out, "<pre>{}</pre>", escape(&group.others.join("\n")))?;
        }
        writeln!(out, "<p><small>{}</small></p>", escape(&group.rule))?;
        match &group.allow {
            Some(rule) => {
                let review = command(&format!("warden review {}", account.id));
                let rule = text::visible(edit::describe(rule));
                writeln!(
                    out,
                    "<p>{review} can add <code>{}</code> for this project.</p>",
                    escape(&rule)
                )?
            }
            None => writeln!(out, "<p>{}</p>", escape(&group.remedy))?,
        }
        writeln!(out, "</details>")?;
    }
    Ok(())
}

fn write_prompt(run: &str, prompt: &Prompt, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "<details><summary><time>{}</time>{}",
        clock(prompt.time),
        escape(title_of(prompt))
    )?;
    let tools: String = prompt
        .tools
        .iter()
        .map(|(tool, count)| format!(" · {count} {tool}"))
        .collect();
    writeln!(
        out,
        "<small>{}{}</small></summary>",
        effort(prompt),
        escape(&tools)
    )?;
    if let Some(id) = prompt.checkpoint {
        writeln!(
            out,
            "<p>{} goes back to just before this.</p>",
            command(&format!("warden undo --to {id} {run}"))
        )?;
    }
    write!(out, "<pre>")?;
    for call in &prompt.calls {
        let tool = call
            .tool
            .as_ref()
            .map(|tool| format!("{tool}: "))
            .unwrap_or_default();
        let line = format!(
            "{}  {}{}",
            clock(call.time),
            escape(&tool),
            escape(&call.what)
        );
        match call.status {
            Status::Allowed => writeln!(out, "{line}")?,
            other => write!(out, "<b class=urgent>{line} ({})</b>", name_of(&other))?,
        }
    }
    writeln!(out, "</pre></details>")
}

fn write_change(change: &FileChange, out: &mut dyn Write) -> io::Result<()> {
    let title = heading(change);
    let patch = change.patch.as_deref().unwrap_or_default();
    if patch.is_empty() {
        return writeln!(out, "<div class=item><code>{}</code></div>", escape(&title));
    }
    let count = |wanted| {
        patch_lines(patch)
            .filter(|(kind, _)| *kind == wanted)
            .count()
    };
    writeln!(out, "<details><summary><code>{}</code>", escape(&title))?;
    write!(
        out,
        "<small>+{} −{}</small></summary><pre>",
        count(PatchLine::Added),
        count(PatchLine::Removed)
    )?;
    for (kind, line) in patch_lines(patch) {
        let line = escape(line);
        match kind {
            PatchLine::Names => {}
            PatchLine::Hunk => write!(out, "<span class=hunk>{line}</span>")?,
            PatchLine::Removed => write!(out, "<del>{line}</del>")?,
            PatchLine::Added => write!(out, "<ins>{line}</ins>")?,
            PatchLine::Other => writeln!(out, "{line}")?,
        }
    }
    writeln!(out, "</pre></details>")
}

pub fn write(account: &Account, out: &mut dyn Write) -> io::Result<()> {
    write_head(account, out)?;
    write_questions(account, out)?;
    write_events(account, out)?;
    write_refusals(account, out)?;
    writeln!(out, "<h2>What it did: {}</h2>", account.work())?;
    for prompt in &account.history.prompts {
        write_prompt(&account.id, prompt, out)?;
    }
    writeln!(out, "<h2>Changes: {}</h2>", account.change_counts())?;
    for change in &account.changes.changes {
        write_change(change, out)?;
    }
    if let Some(note) = closing_note(&account.changes) {
        writeln!(out, "<p class=urgent>{}</p>", escape(&note))?;
    }
    Ok(())
}
