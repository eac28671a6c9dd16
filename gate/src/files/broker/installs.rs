//! One card for a tool that installs a program, or sets up hooks, however many files that takes.

use bstr::BString;
use warden_policy::grants::{FileScope, Grant, Holder, Reason, Scope};
use warden_policy::operations::{Actor, Basis, Extent, FileObjection};
use warden_policy::{Access, Category, Facts, paths};
use warden_protocol::text;
use warden_sys::procfs::{self, Stat};

use super::judge::FileJudge;
use crate::attempt::Attempt;
use crate::interruptions::is_waiting;
use crate::run::identity;

/// How many processes are looked at: the caller, and those just above it that may have started it as a helper.
const NEARBY: usize = 3;

struct Process<'a>(&'a Stat);

impl Actor for Process<'_> {
    fn program(&self) -> Option<BString> {
        procfs::link(self.0.pid, "exe").ok().map(BString::from)
    }

    fn arguments(&self) -> Vec<BString> {
        procfs::strings(self.0.pid, "cmdline")
            .unwrap_or_default()
            .into_iter()
            .map(BString::from)
            .collect()
    }
}

fn open_to(
    judge: &FileJudge<'_>,
    process: &Stat,
    places: Vec<BString>,
    extent: Extent,
    category: Category,
) {
    for path in places {
        let files = FileScope {
            path,
            extent,
            access: Access::Write,
            basis: Basis::Category(category.clone()),
            only_removes: false,
        };
        judge.approvals.grants.add(Grant::new(
            Scope::Files(files),
            Holder::Tree(identity(process)),
            Reason::Card,
        ));
    }
}

/// The process that sets up hooks by this change, and their folder.
pub fn hook_setter(
    judge: &FileJudge<'_>,
    caller: &Stat,
    objection: &FileObjection,
) -> Option<(Stat, BString)> {
    if !matches!(
        objection.verdict.category,
        Category::Protected | Category::Setting
    ) {
        return None;
    }
    let mut nearby = judge.approvals.run.lineage(caller.pid).take(2);
    nearby.find_map(|process| {
        Some((
            process.clone(),
            judge
                .policy
                .hooks_set_up_by(&Process(&process), &objection.path)?,
        ))
    })
}

/// The owner has said yes to the first step of setting up these hooks.
pub fn allow_hooks(judge: &FileJudge<'_>, (process, folder): (Stat, BString)) {
    open_to(
        judge,
        &process,
        vec![folder],
        Extent::Tree,
        Category::Protected,
    );
}

/// Asks about the install that this change is part of, if it is. A refusal has been explained when this returns.
pub fn ask(judge: &FileJudge<'_>, caller: &Stat, objection: &FileObjection) -> Option<bool> {
    let nearby = judge.approvals.run.lineage(caller.pid).take(NEARBY);
    let mut installers = nearby.filter_map(|process| {
        let words = Process(&process).arguments();
        Some((judge.policy.install(&words, objection)?, words, process))
    });
    let (install, mut words, process) = installers.next()?;
    words.retain(|word| !word.is_empty());
    // npm rewrites its command line into one word.
    let command = match &words[..] {
        [whole] => text::visible(whole),
        words => text::command_line(words),
    };
    let places: Vec<String> = install.places.iter().map(text::visible).collect();
    let attempt = Attempt {
        what: format!("installing into your home folder: {command}"),
        exact: words,
        grants: Some(format!(
            "changes in {}, to this program and what it starts",
            places.join(", ")
        )),
        ..Attempt::by(process.pid, install.verdict)
    };
    let is_approved = judge
        .approvals
        .decide(attempt, &|| is_waiting(judge.caller.call))
        .is_ok();
    if is_approved {
        let above = install
            .places
            .iter()
            .flat_map(|place| paths::ancestors(place).skip(1));
        let missing = above.filter(|folder| judge.approvals.view.facts().kind(folder).is_none());
        open_to(
            judge,
            &process,
            missing.map(BString::from).collect(),
            Extent::File,
            Category::Ungranted,
        );
        open_to(
            judge,
            &process,
            install.places,
            Extent::Tree,
            Category::Ungranted,
        );
    }
    Some(is_approved)
}
