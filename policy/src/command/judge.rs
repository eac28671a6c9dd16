//! The one path by which a command is decided, whether it is about to run or only written down.

use super::findings::Findings;
use super::git;
use super::ruling::Ruling;
use crate::Category;
use crate::git::intent::{Intent, Stakes};
use std::collections::HashMap;

use bstr::{BString, ByteSlice};
use warden_protocol::{AllowRule, Decision, Kind};

use super::circumstances::{Circumstances, Scope, Targets};
use super::view::View;
use crate::format::Condition;
use crate::origin::Origin;
use crate::shell::{self, MAX_DEPTH, MAX_TEXT, Stream, World};
use crate::sql::HeldClient;
use crate::verdict::Wildcards;
use crate::{Facts, Policy, Rule, Subject, Verdict, Word, paths};

/// The work allowed for one text, in units of about a byte handled. Loops and nesting multiply it,
/// so whatever is copied or searched once for each word, item or command is paid for first.
pub(super) const BUDGET: usize = 24 * MAX_TEXT;
const MAX_OBJECTIONS: usize = 64;
/// How often a repository is looked at for one text.
const MAX_LOOKS: usize = 8;
/// The longest path that the kernel takes.
pub(super) const MAX_PATH: usize = 4096;

/// A program that the kernel has loaded and that has not started yet.
pub struct Exec<'a> {
    /// The path given to `execve`. For a script, that is the script.
    pub invoked: &'a [u8],
    /// The file that was loaded. For a script, that is its interpreter.
    pub file: &'a [u8],
    /// Where that file's content can be read, even if it has been renamed or deleted since.
    pub image: &'a [u8],
    pub arguments: &'a [BString],
    pub folder: &'a [u8],
    /// The parent's program name, then its arguments.
    pub parent: &'a dyn Fn() -> Option<Vec<BString>>,
    /// Whether the run has changed a variable that says what it acts on.
    pub is_redirected: &'a dyn Fn(Targets) -> bool,
    /// Whether its standard input is known to be a download.
    pub reads_download: bool,
    /// Without this no SQL is read, and [`Judgement::has_unread_sql`] says whether there is any.
    pub client: Option<&'a dyn HeldClient>,
}

#[derive(Debug, Default)]
pub struct Judgement {
    /// Each reason to ask or deny. With none, the command goes ahead.
    pub objections: Vec<Verdict>,
    /// Files that it names and that the kernel will refuse it.
    pub outside_floor: Vec<Verdict>,
    /// What it sets out to delete outside the workspace, or of the repository itself.
    pub deletes: Vec<BString>,
    /// Those of them that a rule allows by name, as a yes would.
    pub allowed_deletes: Vec<BString>,
    /// Whether it writes a download to its standard output.
    pub downloads: bool,
    /// Whether it runs its standard input as code.
    pub runs_input: bool,
    /// Whether it discards work, and so is preceded by a checkpoint.
    pub discards: Option<Discard>,
    /// Why undo cannot take it back, even if a rule lets it go ahead.
    pub irreversible: Option<String>,
    /// What git is about to do, where its gate has a part in that.
    pub intent: Option<Intent>,
    /// It is a database client, and must be judged again with [`Exec::client`].
    pub has_unread_sql: bool,
    /// Stands for all the SQL that was read.
    pub sql_digest: Vec<u8>,
    /// The rules whose objections lapse if it connects only to the run's own databases.
    pub for_foreign_server: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Discard {
    /// A rule says so.
    Work,
    /// It deletes a folder of the workspace, as builds and tests do all the time.
    Folder,
}

/// How a process stands with an allowlist, over all views of it.
#[derive(Default)]
pub(super) struct Standing {
    listed: Option<Origin>,
    /// The first view that a rule could list.
    first: Option<(Subject, Option<AllowRule>)>,
}

pub struct Judge<'a> {
    pub policy: &'a Policy,
    pub depth: usize,
    pub wildcards: Wildcards,
    pub(super) facts: &'a dyn Facts,
    pub(super) scope: Scope,
    pub(super) judgement: Judgement,
    pub(super) written: HashMap<BString, Stream>,
    /// How often the text has changed each file by this point.
    pub(super) changes: HashMap<BString, usize>,
    pub(super) client: Option<&'a dyn HeldClient>,
    may_have_started_server: bool,
    pub(super) parent: &'a dyn Fn() -> Option<Vec<BString>>,
    pub(super) is_redirected: &'a dyn Fn(Targets) -> bool,
    budget: usize,
    looks: usize,
    allowed_by: Option<Origin>,
    saw_download_run: bool,
    /// Whether the text may have changed a repository by this point.
    pub(super) has_changed_files: bool,
}

impl Policy {
    /// Judges a program at its start, under every name that it answers to.
    pub fn exec(&self, exec: &Exec<'_>, facts: &dyn Facts) -> Judgement {
        let mut judge = Judge {
            parent: exec.parent,
            is_redirected: exec.is_redirected,
            client: exec.client,
            ..Judge::new(self, facts, Scope::Exec)
        };
        let (world, mut standing) = (World::new(exec.folder), Standing::default());
        let input = if exec.reads_download {
            Stream::Download
        } else {
            Stream::Unknown
        };
        let (own_name, words) = exec
            .arguments
            .split_first()
            .map_or((&b""[..], &[][..]), |(name, words)| (name, words));
        let invoked = paths::join(exec.folder, exec.invoked);
        // The kernel puts a script's interpreter, and any argument from its `#!` line, before its path.
        let script = words
            .iter()
            .take(8)
            .position(|word| word == exec.invoked)
            .filter(|_| facts.resolve(&invoked) != exec.file);
        // In an allowlist, a name counts only if the run did not give it.
        let vouched = |path: &[u8]| self.allowlist.is_none() || !facts.may_be_new(path);

        let mut seen = Vec::new();
        if let Some(at) = script {
            judge.file_as_program(
                &invoked,
                &words[at + 1..],
                vouched(&invoked),
                &world,
                &input,
                &mut standing,
            );
        }
        let is_homemade = exec.file.starts_with(b"/memfd:") || self.may_be_runs_own(exec.file);
        let original = is_homemade
            .then(|| facts.original_name(self, exec.image))
            .flatten();
        let names = [
            original.as_ref().map(|name| (name.as_bytes(), None, true)),
            script.is_none().then(|| {
                (
                    paths::name(&invoked),
                    Some(invoked.as_bytes()),
                    original.is_none() && vouched(&invoked),
                )
            }),
            Some((
                paths::name(exec.file),
                Some(exec.file),
                original.is_none() && vouched(exec.file),
            )),
            Some((paths::name(own_name), None, false)),
        ];
        for (name, path, vouched) in names.into_iter().flatten() {
            let key = (self.commands().syntaxes.canonical(name), path);
            if !seen
                .iter()
                .any(|seen: &(&[u8], _)| seen.0 == key.0 && (seen.1 == key.1 || path.is_none()))
            {
                seen.push(key);
                judge.as_program(
                    &self.view(name, path, words, exec.folder),
                    vouched,
                    &world,
                    &input,
                    &mut standing,
                );
            }
        }
        judge.settle(standing);
        judge.judgement
    }
}

impl<'a> Judge<'a> {
    pub(super) fn new(policy: &'a Policy, facts: &'a dyn Facts, scope: Scope) -> Self {
        let broken = policy.commands().error.iter().map(|error| {
            Verdict::new(
                Decision::Deny,
                Subject::whole(Kind::Command),
                error.to_string(),
            )
        });
        let (judgement, written) = (
            Judgement {
                objections: broken.collect(),
                ..Judgement::default()
            },
            HashMap::new(),
        );
        Self {
            policy,
            depth: 0,
            wildcards: Wildcards::default(),
            facts,
            scope,
            judgement,
            written,
            changes: HashMap::new(),
            client: None,
            may_have_started_server: false,
            parent: &|| None,
            is_redirected: &|_| false,
            budget: BUDGET,
            looks: 0,
            allowed_by: None,
            saw_download_run: false,
            has_changed_files: false,
        }
    }

    /// The objections to shell text that is started in `folder`, or else the verdict that allows it.
    pub fn text(
        policy: &'a Policy,
        facts: &'a dyn Facts,
        text: &[u8],
        folder: &[u8],
    ) -> Vec<Verdict> {
        let mut judge = Self::new(policy, facts, Scope::Text);
        if text.len() > MAX_TEXT {
            judge.give_up(format!("the text is longer than {MAX_TEXT} bytes"));
        } else if text.contains(&0) {
            judge.give_up("the text holds a zero byte".into());
        } else {
            let text = text
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(text)
                .replace("\r\n", "\n");
            shell::run(
                &mut judge,
                text.strip_suffix(b"\r").unwrap_or(&text),
                World::new(folder),
                &Stream::default(),
            );
        }
        for objection in &mut judge.judgement.objections {
            objection.subject.widen(&judge.wildcards);
        }
        let allowed = |reason| Verdict::new(Decision::Allow, Subject::whole(Kind::Command), reason);
        match judge.allowed_by {
            _ if !judge.judgement.objections.is_empty() => judge.judgement.objections,
            Some(origin) => vec![policy.ruled(allowed("the policy allows it"), origin)],
            None => vec![allowed("no rule objects")],
        }
    }

    pub(super) fn object(&mut self, mut verdict: Verdict) {
        // Shell text may reach a folder through a link, while a process is always in the real one.
        if let Subject::Command {
            folder: Word::Exact(folder),
            ..
        } = &mut verdict.subject
            && folder.starts_with(b"/")
            && folder.len() <= MAX_PATH
        {
            *folder = self.facts.resolve(folder);
        }
        let objections = &mut self.judgement.objections;
        // A yes to a text covers the commands that it was asked for, so there each counts.
        let keeps_each = self.scope == Scope::Text && objections.len() < MAX_OBJECTIONS;
        let is_same = |known: &Verdict| {
            (&known.rule, known.decision) == (&verdict.rule, verdict.decision)
                && (!keeps_each || known.subject == verdict.subject)
        };
        let is_new = !objections.iter().any(is_same);
        if is_new && !verdict.is_allowed() {
            objections.push(verdict);
        }
    }

    /// What cannot be followed to its end is denied.
    pub fn give_up(&mut self, reason: String) {
        self.object(Verdict::fixed_denial(Subject::whole(Kind::Command), reason));
    }

    /// Accounts for work. Returns false once there has been too much.
    pub fn spend(&mut self, work: usize) -> bool {
        if self.budget > 0 && work >= self.budget {
            self.give_up("it expands to too much to be judged".into());
        }
        self.budget = self.budget.saturating_sub(work);
        self.budget > 0
    }

    /// Accounts for the passing copies of a command's surroundings, which cost less than reading them.
    pub fn spend_on_state(&mut self, world: &World, input: &Stream) -> bool {
        self.spend((world.size() + input.size()) / 8)
    }

    /// Goes one command deeper, if allowed. The caller then lowers `depth` again.
    pub fn descend(&mut self) -> bool {
        if self.depth >= MAX_DEPTH {
            self.give_up(format!("it nests more than {MAX_DEPTH} levels deep"));
        }
        let allowed = self.depth < MAX_DEPTH && self.spend(512);
        self.depth += usize::from(allowed);
        allowed
    }

    /// Judges a command in shell text, and returns what it would print.
    pub fn command(&mut self, words: &[BString], world: &World, input: &Stream) -> Stream {
        let Some((program, words)) = words.split_first() else {
            return Stream::default();
        };
        if !self.spend(shell::size_of_words(words)) || !self.spend_on_state(world, input) {
            return Stream::Unknown;
        }
        if paths::name(program) == b"git" {
            self.run_gits_variables(world);
        }
        let mut standing = Standing::default();
        let output = if program.contains(&b'/') {
            let path = paths::join(&world.folder, program);
            match self.content(&path, b"/") {
                Stream::Download => self.download_is_run(world),
                Stream::Text(script)
                    if (!script.starts_with(b"#!")
                        || script
                            .lines()
                            .next()
                            .is_some_and(|line| line.ends_with(b"sh")))
                        && self.descend() =>
                {
                    shell::run(
                        self,
                        &script,
                        world.with_arguments(&[std::slice::from_ref(program), words].concat()),
                        input,
                    );
                    self.depth -= 1;
                }
                _ => {}
            }
            self.file_as_program(&path, words, true, world, input, &mut standing)
        } else {
            let view = self.policy.view(program, None, words, &world.folder);
            self.as_program(&view, true, world, input, &mut standing)
        };
        self.settle(standing);
        output.unwrap_or_else(|| shell::printed(self, paths::name(program), words, world, input))
    }

    /// Git hands the values of some variables to a shell.
    fn run_gits_variables(&mut self, world: &World) {
        for name in [
            "GIT_SSH_COMMAND",
            "GIT_EDITOR",
            "GIT_SEQUENCE_EDITOR",
            "GIT_PAGER",
            "GIT_EXTERNAL_DIFF",
            "GIT_PROXY_COMMAND",
        ] {
            let mut inner = world.clone();
            for text in inner.take(name) {
                if shell::validate(&text).is_ok() && self.descend() {
                    // A plain `ssh -i KEY` gets its host from git, and is judged with git's own command.
                    let is_plain_ssh =
                        text.starts_with(b"ssh ") && text.find_byteset(b";&|`$(\n").is_none();
                    if !is_plain_ssh {
                        shell::run(self, &text, inner.clone(), &Stream::Unknown);
                    }
                    self.depth -= 1;
                }
            }
        }
    }

    /// Judges the file at `path` as a program: by its name, by where a link leads, and by what it is a copy of.
    pub(super) fn file_as_program(
        &mut self,
        path: &[u8],
        words: &[BString],
        vouched: bool,
        world: &World,
        input: &Stream,
        standing: &mut Standing,
    ) -> Option<Stream> {
        let (policy, resolved) = (self.policy, self.facts.resolve(path));
        let original = policy
            .may_be_runs_own(&resolved)
            .then(|| self.facts.original_name(policy, &resolved))
            .flatten();
        let real_name = original
            .as_ref()
            .map_or(paths::name(&resolved), |name| name);
        let mut output = self.as_program(
            &policy.view(paths::name(path), Some(path), words, &world.folder),
            vouched && original.is_none(),
            world,
            input,
            standing,
        );
        if real_name != paths::name(path) {
            let view = policy.view(real_name, Some(&resolved), words, &world.folder);
            output = output.or(self.as_program(&view, vouched, world, input, standing));
        }
        output
    }

    fn as_program(
        &mut self,
        view: &View<'_>,
        vouched: bool,
        world: &World,
        input: &Stream,
        standing: &mut Standing,
    ) -> Option<Stream> {
        if !self.descend() {
            return None;
        }
        if self.policy.allowlist.is_some() && standing.first.is_none() {
            standing.first = Some((
                view.subject(),
                self.policy.exact_grant(view).filter(|_| vouched),
            ));
        }
        // `git-reset --hard` is `git reset --hard`.
        if let Some(subcommand) = view.name.strip_prefix(b"git-") {
            let words = [&[subcommand.into()], view.words].concat();
            self.as_program(
                &self.policy.view(b"git", None, &words, &view.folder),
                vouched,
                world,
                input,
                standing,
            );
        }
        let outcome = self.follow(view, world, input, standing);
        self.has_changed_files |= world.sets_any("GIT_");
        let listed = self.rule_on(view, &outcome.conditions, input, &outcome.sql);
        self.may_have_started_server |= !view.starts_nothing();
        self.has_changed_files |= !view.only_looks();
        standing.listed = standing.listed.or(listed.filter(|_| vouched));
        self.depth -= 1;
        outcome.output
    }

    fn rule_on(
        &mut self,
        view: &View<'_>,
        conditions: &[Condition],
        input: &Stream,
        sql: &Findings,
    ) -> Option<Origin> {
        if self.scope == Scope::Span {
            self.saw_download_run |= conditions.contains(&Condition::RunsDownload);
            return None;
        }
        let mut ruling = self.policy.rule_on(
            view,
            &Circumstances {
                policy: self.policy,
                facts: self.facts,
                scope: self.scope,
                parent: self.parent,
                is_redirected: self.is_redirected,
                view,
                conditions,
                input,
                sql,
                may_have_started_server: self.may_have_started_server,
            },
        );
        self.weigh_intent(view, &mut ruling);
        if ruling.allows_deletion {
            // A link could lead the same words to another place.
            let named = view
                .words
                .iter()
                .map(|word| paths::join(&view.folder, word));
            self.judgement.allowed_deletes = named
                .filter(|path| self.judgement.deletes.contains(path))
                .collect();
        }
        if ruling.discards {
            self.judgement.discards = Some(Discard::Work);
        }
        if ruling.irreversible.is_some() {
            self.judgement.irreversible = ruling.irreversible;
        }
        self.judgement
            .for_foreign_server
            .extend(ruling.for_foreign_server);
        for verdict in ruling.objections {
            self.object(verdict);
        }
        ruling.listed
    }

    /// A gate looks at the repository once the program is held. For shell text that is done here.
    fn weigh_intent(&mut self, view: &View<'_>, ruling: &mut Ruling) {
        let is_discard = |verdict: &Verdict| verdict.is_built_in_ask(&Category::Git);
        match git::intent(view, self.facts) {
            Some(Intent::Discard(_)) if !ruling.discards => {}
            Some(Intent::Push(_)) if ruling.irreversible.is_none() => {}
            Some(intent) if self.scope == Scope::Exec => self.judgement.intent = Some(intent),
            Some(Intent::Discard(discarding)) if ruling.objections.iter().any(is_discard) => {
                // In a run the gate looks again when git starts. Elsewhere this look is the only one.
                let is_certain = self.facts.is_in_run() || !self.has_changed_files;
                let is_literal =
                    !view.words.iter().any(|word| word.contains(&0)) && !view.folder.contains(&0);
                if is_certain
                    && is_literal
                    && self.may_look()
                    && matches!(
                        self.facts.stakes(self.policy, &discarding),
                        Stakes::Nothing | Stakes::RunsOwn
                    )
                {
                    ruling.objections.retain(|verdict| !is_discard(verdict));
                }
            }
            // The gate knows which branches runs have made.
            Some(Intent::Push(push))
                if self.facts.is_in_run()
                    && self.policy.run_branches_of(&push, self.facts).is_some() =>
            {
                ruling
                    .objections
                    .retain(|verdict| !verdict.is_built_in_ask(&Category::Push));
            }
            _ => {}
        }
    }

    fn may_look(&mut self) -> bool {
        self.looks += 1;
        self.looks <= MAX_LOOKS
    }

    /// Denies a process that an allowlist does not list under any of its names.
    fn settle(&mut self, standing: Standing) {
        self.allowed_by = standing.listed.or(self.allowed_by);
        if let (None, Some((subject, grant))) = (standing.listed, standing.first) {
            self.object(
                self.policy
                    .unmatched(Verdict::new(Decision::Allow, subject, ""), grant),
            );
        }
    }

    /// Judges a shell that comes to run downloaded text as a command.
    pub fn download_is_run(&mut self, world: &World) {
        let words = [shell::DOWNLOADED.into()];
        self.rule_on(
            &self.policy.view(b"sh", None, &words, &world.folder),
            &[Condition::RunsDownload],
            &Stream::Download,
            &Findings::default(),
        );
    }

    /// Whether shell text runs a download. Text that cannot be followed does not count: the gate
    /// will see its programs one by one, and the pipes between them.
    pub(super) fn spans_download(&self, script: &[u8], world: World) -> bool {
        let mut inner = Self {
            budget: 2 * MAX_TEXT,
            ..Self::new(self.policy, self.facts, Scope::Span)
        };
        shell::run(&mut inner, script, world, &Stream::Unknown);
        inner.saw_download_run
    }
}
