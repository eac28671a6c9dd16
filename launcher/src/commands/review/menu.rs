//! What the owner can do from a review on a terminal: answer, allow for this project, look at a diff, or go back.

use anyhow::{Context, Result, bail, ensure};
use clap::ColorChoice;
use warden_client::args::{Choice, Output};
use warden_client::output::{print, say};
use warden_client::project::Project;
use warden_client::terminal::card::{self, Style};
use warden_client::terminal::{ask, choose_answer, confirm, send_answer};
use warden_host::AddedRule;
use warden_host::{Machine, bytes_of};
use warden_policy::edit;
use warden_protocol::{Card, daemon, text};

use super::account::Account;
use super::screen::{self, Size};
use crate::cli::{Diff, Scope, Undo, checkpoint_id};
use crate::commands::changes::Chosen;
use crate::commands::history::Refusals;
use crate::commands::{diff, undo};

const CHOICES: &str =
    "Type a number to answer or allow, `diff [#]`, `back #` or `all`. Enter leaves.\n> ";
const PLAIN: Output = Output { json: false };

fn answer(card: &Card) -> Result<()> {
    print(card::render(card, Style::of_output()).join("\n"))?;
    if let Some(answer) = choose_answer(card)? {
        let (card, delivered) = send_answer(&card.id, answer)?;
        say(card::outcome(&card, answer, delivered));
    }
    Ok(())
}

fn allow(account: &Account, group: &Refusals) -> Result<()> {
    print(format_args!(
        "{}\n  why:  {}\n  rule: {}",
        group.what, group.reason, group.rule
    ))?;
    let Some(grant) = group.allow.clone() else {
        return print(format_args!("  next: {}", group.remedy));
    };
    let folder = std::fs::canonicalize(&account.folder)
        .with_context(|| format!("cannot find {}", account.folder))?;
    let mut project = Project::at(folder, &Choice::default())?;
    let layers = project.layers(daemon::system_policy(&mut daemon::connect()?)?)?;
    let policy = project.compile(&layers.sources)?;
    if let Some(rule) = policy.lock() {
        bail!("the system policy is locked ({rule}), so no rule of yours would count");
    }
    let always = policy.always_with(grant, &bytes_of(&project.user_policy), &Machine::default());
    let always =
        always.context("no rule for it can be kept; `warden why` says what would allow it")?;
    print(text::visible(format!(
        "This adds {} {}.",
        edit::describe(&always.grant),
        always.scope()
    )))?;
    if confirm("Allow it?")? == Some(true) {
        AddedRule::add(&always)?;
        say("allowed in this project");
    }
    Ok(())
}

fn pick(account: &Account, number: usize) -> Result<()> {
    ensure!(number > 0, "the numbers begin with 1");
    if let Some(card) = account.questions.get(number - 1) {
        return answer(card);
    }
    let group = account
        .plain_refusals()
        .nth(number - 1 - account.questions.len());
    allow(
        account,
        group.with_context(|| format!("nothing has the number {number}"))?,
    )
}

fn obey(account: &Account, line: &str) -> Result<()> {
    let scope = Scope {
        words: vec![account.id.clone().into()],
    };
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["all"] => screen::print(account, Size::ENDLESS),
        ["diff", ref rest @ ..] => {
            let since = rest.first().copied().map(checkpoint_id).transpose()?;
            diff::diff(Diff {
                scope,
                since,
                stat: false,
                color: ColorChoice::Auto,
                output: PLAIN,
            })
            .map(drop)
        }
        ["back", to] => {
            let to = Some(checkpoint_id(to)?);
            undo::undo(&Undo {
                scope,
                to,
                yes: false,
                skip_edited: false,
                force: false,
                output: PLAIN,
            })
            .map(drop)
        }
        _ => pick(
            account,
            line.parse().ok().context("that is none of the choices")?,
        ),
    }
}

/// Shows the review, and takes commands until the owner leaves. The numbers keep their meaning until it is shown again.
pub fn offer(mut account: Account) -> Result<()> {
    screen::print(&account, Size::of_output())?;
    while let Some(line) =
        ask(CHOICES)?.filter(|line| !["", "no", "q", "quit"].contains(&line.as_str()))
    {
        if line == "all" {
            account = Account::gather(&Chosen::run(Some(&account.id))?, false)?;
        }
        if let Err(error) = obey(&account, &line) {
            say(format_args!("{error:#}"));
        }
    }
    Ok(())
}
