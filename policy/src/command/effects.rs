//! Applies the `[[effect]]` descriptions: what a command reads, changes, deletes and starts.

use bstr::{BString, ByteSlice};
use warden_protocol::Decision;

use super::circumstances::Scope;
use super::findings::Findings;
use super::inline::{self, Call};
use super::judge::{BUDGET, Judge, Standing};
use super::selector::Selector;
use super::view::View;
use crate::format::{Condition, Effect, Words};
use crate::shell::{self, DOWNLOADED, Stream, World};
use crate::{Access, FileKind, Rule, paths};

/// What following a command's effects has shown.
#[derive(Default)]
pub(super) struct Outcome {
    pub conditions: Vec<Condition>,
    pub output: Option<Stream>,
    pub sql: Findings,
}

impl Judge<'_> {
    pub(super) fn select(&self, selectors: &Words, view: &View<'_>) -> Vec<BString> {
        let mut selected = Vec::new();
        for (selector, prefix) in selectors
            .iter()
            .filter_map(|written| Selector::parse(written))
        {
            let mut operands = view
                .arguments
                .operands
                .iter()
                .map(|operand| operand.text.clone());
            let words: Vec<BString> = match selector {
                Selector::From { first, to_end } => operands
                    .skip(first)
                    .take(if to_end { usize::MAX } else { 1 })
                    .collect(),
                Selector::Last => operands.next_back().into_iter().collect(),
                Selector::AllButLast => operands.rev().skip(1).rev().collect(),
                Selector::Into => {
                    let Some(target) = operands.next_back() else {
                        continue;
                    };
                    let is_folder = self.facts.kind(&paths::join(&view.folder, &target))
                        == Some(FileKind::Folder);
                    let into = is_folder || target.ends_with(b"/") || target.ends_with(b".");
                    let inside = operands
                        .filter(|_| into)
                        .map(|source| paths::attach(&target, paths::name(&source)));
                    // Text with more than these is denied for its cost.
                    inside
                        .take(BUDGET / (target.len() + 1) + 1)
                        .chain([target.clone()])
                        .collect()
                }
                Selector::Option(name) => view.arguments.values(name).cloned().collect(),
                Selector::After(mark) => view
                    .words
                    .iter()
                    .skip_while(|word| *word != mark)
                    .skip(1)
                    .cloned()
                    .collect(),
                Selector::Fixed(word) => vec![word.into()],
            };
            let after_prefix = |word: BString| match word.strip_prefix(prefix.as_bytes()) {
                Some(rest) => Some(BString::from(rest)),
                None => word
                    .split_once_str(&format!("={prefix}"))
                    .map(|(_, rest)| rest.into()),
            };
            selected.extend(words.into_iter().filter_map(after_prefix));
        }
        selected
    }

    /// Follows what the command does with its arguments.
    pub(super) fn follow(
        &mut self,
        view: &View<'_>,
        world: &World,
        input: &Stream,
        standing: &mut Standing,
    ) -> Outcome {
        let (policy, mut outcome) = (self.policy, Outcome::default());
        let found = policy
            .commands()
            .effect_index
            .find(view, policy.matcher(), |_| true);
        let effects = found
            .iter()
            .map(|(item, ..)| &policy.commands().effects[*item]);
        for effect in effects.filter(|effect| !policy.matcher().excepts(&effect.unless, view)) {
            self.files(effect, view, &mut outcome);
            self.programs(effect, view, world, input, standing, &mut outcome);
            self.code(effect, view, world, input, &mut outcome);
            self.read_sql(effect, view, world, input, &mut outcome.sql);
        }
        if self.scope == Scope::Text && self.facts.watches_databases() {
            outcome.sql.leave_unseen_to_gate();
        }
        outcome.conditions.extend(outcome.sql.conditions());
        let is_undescribed = found.iter().all(|(item, ..)| {
            let effect = &policy.commands().effects[*item];
            !effect.walks.is_empty() || effect.dialect.is_some()
        });
        match view.canonical {
            b"find" => self.find(view, world, &mut outcome),
            b"xargs" | b"parallel" if self.scope != Scope::Exec => {
                outcome.output = Some(self.xargs(view, world, input))
            }
            _ if is_undescribed && self.scope == Scope::Text => self.mentions(view),
            _ => {}
        }
        outcome
    }

    fn files(&mut self, effect: &Effect, view: &View<'_>, outcome: &mut Outcome) {
        for (selectors, access) in [
            (&effect.reads, Access::Read),
            (&effect.writes, Access::Write),
        ] {
            for path in self
                .select(selectors, view)
                .iter()
                .filter(|path| *path != "-")
            {
                self.touch(path, access, &view.folder);
                if effect.recursive && self.scope == Scope::Text {
                    self.touch(
                        &[path, &b"/"[..], shell::UNKNOWN].concat(),
                        access,
                        &view.folder,
                    );
                }
            }
        }
        for path in self.select(&effect.deletes, view) {
            outcome
                .conditions
                .extend(self.delete(&path, effect.recursive, &view.folder));
        }
        let addresses = self.select(&effect.fetches, view);
        for address in addresses.iter().filter_map(|address| address.to_str().ok()) {
            // A host that merely asks does so when the connection is made.
            let verdict = self.policy.url(address, &crate::NoFacts);
            let is_listed_out = self.scope == Scope::Text && verdict.rule != Rule::Default;
            if verdict.decision == Decision::Deny && (verdict.layer().is_some() || is_listed_out) {
                self.object(verdict);
            }
        }
        for target in self.select(&effect.downloads, view) {
            if target == "-" || target == "/dev/stdout" {
                outcome.output = Some(Stream::Download);
                self.judgement.downloads |= self.scope == Scope::Exec;
            } else {
                self.store(paths::name(&target), &view.folder, &Stream::Download);
                self.store(&target, &view.folder, &Stream::Download);
            }
        }
    }

    fn programs(
        &mut self,
        effect: &Effect,
        view: &View<'_>,
        world: &World,
        input: &Stream,
        standing: &mut Standing,
        outcome: &mut Outcome,
    ) {
        if let Some((program, words)) = self.select(&effect.becomes, view).split_first() {
            let path = paths::join(&view.folder, program);
            // A name alone is no proof: `python -m ls` runs whatever ls.py is at hand.
            let vouched = program.starts_with(b"/") && !self.facts.may_be_new(&path);
            let output = self.file_as_program(&path, words, vouched, world, input, standing);
            outcome.output = outcome.output.take().or(output);
        }
        // In a run, what a wrapper starts comes to the gate by itself.
        if self.scope != Scope::Exec && !effect.runs.is_empty() {
            let (mut world, words) = (world.within(&view.folder), self.select(&effect.runs, view));
            let settings = words
                .iter()
                .take_while(|word| *word == "-" || *word == "--" || world.assign(word))
                .count();
            outcome.output = Some(self.command(&words[settings..], &world, input));
        }
    }

    fn code(
        &mut self,
        effect: &Effect,
        view: &View<'_>,
        world: &World,
        input: &Stream,
        outcome: &mut Outcome,
    ) {
        let load = |judge: &mut Self, path: &BString| match path.as_bytes() {
            b"-" | b"/dev/stdin" | b"/dev/fd/0" | b"/proc/self/fd/0" => {
                judge.judgement.runs_input |= judge.scope == Scope::Exec;
                if judge.spend(input.size()) {
                    input.clone()
                } else {
                    Stream::Unknown
                }
            }
            _ => judge.content(path, &view.folder),
        };
        let (mut code, mut scripts) = (self.select(&effect.code, view), Vec::new());
        for path in self.select(&effect.code_file, view) {
            code.extend(load(self, &path).script());
        }
        outcome.conditions.extend(
            code.iter()
                .any(|code| code.starts_with(DOWNLOADED))
                .then_some(Condition::RunsDownload),
        );
        for (call, text) in code.iter().flat_map(|code| inline::calls(code)) {
            let path = paths::expand_home(&self.policy.context.home, &text);
            match call {
                Call::Shell => scripts.extend(shell::validate(&text).is_ok().then_some((
                    text,
                    Stream::Unknown,
                    0,
                ))),
                Call::Open if self.scope == Scope::Text => {
                    self.touch(&path, Access::Read, &view.folder)
                }
                // In a run the floor decides, and the code may well expect a refusal.
                Call::Open => {}
                Call::Delete => outcome
                    .conditions
                    .extend(self.delete(&path, true, &view.folder)),
            }
        }
        let text = self.select(&effect.shell, view);
        if !text.is_empty() {
            scripts.push((BString::from(bstr::join(" ", text)), input.clone(), 1));
        }
        for path in self.select(&effect.shell_file, view) {
            scripts.extend(
                load(self, &path)
                    .script()
                    .map(|script| (script, Stream::Unknown, 0)),
            );
        }
        for (script, input, skipped) in scripts {
            let arguments: Vec<_> = view
                .arguments
                .operands
                .iter()
                .skip(skipped)
                .map(|operand| operand.text.clone())
                .collect();
            let world = world.within(&view.folder).with_arguments(&arguments);
            if script == DOWNLOADED {
                outcome.conditions.push(Condition::RunsDownload);
            } else if self.scope != Scope::Exec {
                outcome.output = Some(shell::run(self, &script, world, &input));
            } else if self.spans_download(&script, world) {
                outcome.conditions.push(Condition::RunsDownload);
            }
        }
    }

    /// For a program that nothing describes: an argument that names a denied file is taken to be read.
    fn mentions(&mut self, view: &View<'_>) {
        let values = view
            .arguments
            .flags
            .iter()
            .filter_map(|flag| flag.value.as_ref());
        for word in view
            .arguments
            .operands
            .iter()
            .map(|operand| &operand.text)
            .chain(values)
        {
            if word.len() < 512 && self.spend_on_path(word, &view.folder) {
                let verdict =
                    self.policy
                        .path(&paths::attach(&view.folder, word), Access::Read, self.facts);
                let is_path = word.contains(&b'/') || !self.policy.is_in_workspace(&view.folder);
                if verdict.decision == Decision::Deny && verdict.layer().is_some() && is_path {
                    self.object(verdict);
                }
            }
        }
    }
}
