//! Which of the rules that match a command has the last word.

use std::collections::HashSet;
use std::sync::OnceLock;

use bstr::{BString, ByteSlice};
use warden_protocol::{AllowRule, Decision, Layer};

use super::circumstances::Circumstances;
use super::git;
use super::pattern::{self, Matcher};
use super::rules::Rule;
use super::view::View;
use crate::format::Condition;
use crate::git::intent::Intent;
use crate::origin::Origin;
use crate::paths::{self, PathPattern};
use crate::regex::Regex;
use crate::{Category, Covers, Facts, Policy, Verdict, glob};

/// What the rules say about one view of a process.
#[derive(Default)]
pub struct Ruling {
    pub objections: Vec<Verdict>,
    /// A rule that lets the command into an allowlist.
    pub listed: Option<Origin>,
    /// These two also hold for a rule that another has overruled.
    pub discards: bool,
    pub irreversible: Option<String>,
    /// Whether a rule for this very command in this very folder allows a deletion that would ask.
    pub allows_deletion: bool,
    /// The rules, of those that object, that do so only for a foreign server.
    pub for_foreign_server: Vec<crate::Rule>,
}

fn is_found(
    regex: &OnceLock<Option<Regex>>,
    written: &str,
    mut texts: impl Iterator<Item = impl AsRef<[u8]>>,
) -> bool {
    let regex = regex.get_or_init(|| Regex::new(written).ok());
    regex
        .as_ref()
        .is_some_and(|regex| texts.any(|text| regex.is_match(&text.as_ref().to_str_lossy())))
}

impl Rule {
    /// Whether the text that matches `view` has one of these words, of which a `*` stands for any ending.
    /// With none, that is not needed.
    fn names_one_of(&self, wanted: &[String], view: &View<'_>, matcher: Matcher<'_>) -> bool {
        let matching = self
            .written
            .patterns
            .iter()
            .filter(|pattern| matcher.excepts(std::slice::from_ref(pattern), view));
        let mut words = matching
            .chain(&self.written.regex)
            .flat_map(|text| text.split([' ', '{', '}', ',', '\'', '"', '\\', '(', ')', '|']));
        wanted.is_empty()
            || words.any(|word| {
                wanted
                    .iter()
                    .any(|name| glob::matches_word(name.as_bytes(), word.as_bytes()))
            })
    }

    /// Whether its folders and its regular expression match.
    fn fits(&self, view: &View<'_>, folder: &[u8]) -> bool {
        let line = |name| {
            bstr::join(
                " ",
                [name]
                    .into_iter()
                    .chain(view.words.iter().map(|word| word.as_bytes())),
            )
        };
        let is_here = |own: &PathPattern| {
            if own.literal {
                own.base == folder
            } else {
                own.matches(folder)
            }
        };
        (self.written.folders.is_empty() || self.folders.iter().any(is_here))
            && self.written.regex.as_ref().is_none_or(|regex| {
                is_found(
                    &self.regex,
                    regex,
                    [view.name, view.canonical].into_iter().map(line),
                )
            })
    }
}

impl Policy {
    pub(super) fn matcher(&self) -> Matcher<'_> {
        Matcher {
            syntaxes: &self.commands().syntaxes,
            context: &self.context,
        }
    }

    pub(super) fn view<'a>(
        &'a self,
        name: &'a [u8],
        path: Option<&'a [u8]>,
        words: &'a [BString],
        folder: &[u8],
    ) -> View<'a> {
        let canonical = self.commands().syntaxes.canonical(name);
        let arguments = self.commands().syntaxes.read(canonical, words);
        let folder = arguments
            .folders
            .iter()
            .fold(BString::from(folder), |folder, next| {
                paths::join(&folder, next)
            });
        View {
            name,
            canonical,
            path,
            words,
            arguments,
            folder,
        }
    }

    /// Whether rules go by this program's name, so that a copy under another name matters.
    pub fn has_rules_for(&self, name: &[u8]) -> bool {
        self.commands().knows(name)
    }

    /// Whether a program of this name starts without objection, whatever its arguments and folder.
    pub fn ignores(&self, name: &[u8]) -> bool {
        let (commands, view) = (self.commands(), self.view(name, None, &[], b"/"));
        // The other conditions come from effects alone.
        let needs_no_effect = |item: usize| {
            commands.rules[item]
                .written
                .when
                .iter()
                .all(Condition::needs_no_effect)
        };
        self.allowlist.is_none()
            && self
                .context
                .terms
                .as_ref()
                .is_none_or(|terms| terms.programs.is_none())
            && commands.error.is_none()
            && !self.may_act_for(name)
            && !self.unmasks_for_programs()
            && !name.starts_with(b"git-")
            && view.canonical != b"find"
            && !commands
                .index
                .may_restrict(&view, self.matcher(), needs_no_effect)
            && !commands
                .effect_index
                .may_restrict(&view, self.matcher(), |_| true)
    }

    /// Whether what a program of this name may do depends on its arguments, so that a tracer could make it do more.
    pub fn is_judged_by_arguments(&self, name: &[u8]) -> bool {
        let (commands, view) = (self.commands(), self.view(name, None, &[], b"/"));
        let restricts = |item: usize| {
            let written = &commands.rules[item].written;
            written.verdict != Decision::Allow
                && written.when.iter().all(Condition::needs_no_effect)
        };
        let deletes = |item: usize| !commands.effects[item].deletes.is_empty();
        name.starts_with(b"git-")
            || view.canonical == b"find"
            || commands.index.has_named(&view, self.matcher(), restricts)
            || commands
                .effect_index
                .has_named(&view, self.matcher(), deletes)
    }

    /// Whether a command, from its program's name on, would store the file at `path` in a repository.
    pub fn stores_in_git(&self, words: &[BString], folder: &[u8], path: &[u8]) -> bool {
        words
            .split_first()
            .is_some_and(|(name, words)| git::stores(&self.view(name, None, words, folder), path))
    }

    /// What a command, from its program's name on, sets out to do if it is git's.
    pub fn git_intent(
        &self,
        words: &[BString],
        folder: &[u8],
        facts: &dyn Facts,
    ) -> Option<Intent> {
        let (program, words) = words.split_first()?;
        git::intent(&self.view(paths::name(program), None, words, folder), facts)
    }

    /// Whether a command, from its program's name on, is `git commit`.
    pub fn is_git_commit(&self, words: &[BString]) -> bool {
        words.split_first().is_some_and(|(name, words)| {
            self.matcher().excepts(
                &["git commit **".into()],
                &self.view(name, None, words, b"/"),
            )
        })
    }

    fn applies(&self, rule: &Rule, view: &View<'_>, around: &Circumstances<'_>) -> bool {
        let written = &rule.written;
        let values = view
            .arguments
            .flags
            .iter()
            .filter_map(|flag| flag.value.as_ref());
        let texts = view
            .words
            .iter()
            .chain(values)
            .map(|word| word.as_bytes())
            .chain([around.input()])
            .chain(around.sql.scripts.iter().map(|script| script.as_bytes()));
        let started_by_exception = || {
            let parent = around.parent().unwrap_or_default();
            parent.split_first().is_some_and(|(name, words)| {
                self.matcher()
                    .excepts(&written.unless_parent, &self.view(name, None, words, b"/"))
            })
        };
        rule.fits(view, &view.folder)
            && written
                .when
                .iter()
                .all(|&condition| around.holds(condition))
            && written
                .text
                .as_ref()
                .is_none_or(|regex| is_found(&rule.text, regex, texts))
            && !self.matcher().excepts(&written.unless, view)
            && (written.unless_parent.is_empty() || !started_by_exception())
    }

    pub(super) fn exact_grant(&self, view: &View<'_>) -> Option<AllowRule> {
        let pattern = pattern::exact(
            [view.name]
                .into_iter()
                .chain(view.words.iter().map(|word| word.as_bytes())),
        )?;
        // In full: `$WORKDIR` would let one project's answer stand for every project.
        let folder = paths::exact(&view.folder)?;
        (pattern.len() <= warden_protocol::text::MAX_SHOWN).then_some(AllowRule::Command {
            pattern,
            folder,
            same_target: false,
        })
    }

    /// The rules that allow this program and these arguments in `folder`, whatever their conditions.
    pub(crate) fn allowing(&self, words: &[BString], folder: &[u8]) -> Vec<Origin> {
        let (Some((name, words)), rules) = (words.split_first(), &self.commands().rules) else {
            return Vec::new();
        };
        let view = self.view(name, None, words, folder);
        let is_allow = |item: usize| {
            rules[item].written.verdict == Decision::Allow && self.may_grant(rules[item].origin)
        };
        let found = self
            .commands()
            .index
            .find(&view, self.matcher(), is_allow)
            .into_iter()
            .map(|(item, ..)| &rules[item]);
        found
            .filter(|rule| {
                rule.fits(&view, folder) && !self.matcher().excepts(&rule.written.unless, &view)
            })
            .map(|rule| rule.origin)
            .collect()
    }

    pub(super) fn rule_on(&self, view: &View<'_>, around: &Circumstances<'_>) -> Ruling {
        let rules = &self.commands().rules;
        let is_possible = |condition: &Condition| {
            around.conditions.contains(condition) || condition.needs_no_effect()
        };
        let found = self.commands().index.find(view, self.matcher(), |item| {
            rules[item].written.when.iter().all(is_possible)
        });
        let found = found
            .into_iter()
            .map(|(item, exact, specific)| (&rules[item], exact, specific));
        let (allows, restrictions): (Vec<_>, Vec<_>) = found
            .filter(|(rule, ..)| self.applies(rule, view, around))
            .partition(|(rule, ..)| rule.written.verdict == Decision::Allow);
        let allows: Vec<_> = allows
            .into_iter()
            .filter(|(allow, ..)| self.may_grant(allow.origin))
            .collect();

        let mut ruling = Ruling {
            listed: allows.last().map(|(allow, ..)| allow.origin),
            ..Ruling::default()
        };
        let mut categories = HashSet::new();
        for (
            Rule {
                written, origin, ..
            },
            ..,
        ) in restrictions
        {
            let fallback = if written.verdict == Decision::Ask {
                "the policy asks first"
            } else {
                "the policy denies it"
            };
            let mut reason =
                warden_protocol::text::visible(written.reason.as_deref().unwrap_or(fallback));
            let is_about_sql = written.when.iter().any(Condition::is_about_sql);
            if is_about_sql {
                reason = format!("{reason}: {}", around.sql);
            }
            let category = written
                .category
                .as_deref()
                .map_or(Category::Command, Category::parse);
            if matches!(category, Category::Git | Category::Deletion) {
                ruling.discards = true;
            } else {
                ruling.irreversible.get_or_insert_with(|| reason.clone());
            }
            let built_in = origin.layer == Layer::Builtin;
            let overrules = |&(allow, exact, specific): &(&Rule, bool, bool)| match written.verdict
            {
                Decision::Deny => built_in && allow.origin.layer > origin.layer && specific,
                _ if allow.origin.layer == origin.layer => exact && !built_in,
                _ => {
                    allow.origin.layer > origin.layer
                        && !written.is_locked()
                        && (exact || allow.names_one_of(&written.named_by, view, self.matcher()))
                }
            };
            ruling.allows_deletion |= category == Category::Deletion
                && allows.iter().any(|found @ (allow, is_exact, _)| {
                    *is_exact && !allow.folders.is_empty() && overrules(found)
                });
            // Two built-in rules for one danger make one objection.
            if allows.iter().any(overrules)
                || (built_in && !categories.insert((&written.category, written.verdict.name())))
            {
                continue;
            }
            if !built_in {
                ruling.listed.get_or_insert(*origin);
            }
            let open_to_user = written.verdict == Decision::Ask
                && !written.is_locked()
                && self.user_may_allow(*origin)
                // A rule for these words would allow whatever SQL the input or the file comes to hold.
                && !((is_about_sql || written.text.is_some()) && around.sql.sources > 0);
            let covers = match &written.covers {
                Some(names) => {
                    Covers::Only(names.iter().map(|name| Category::parse(name)).collect())
                }
                None if built_in => Covers::NOTHING,
                None => Covers::Everything,
            };
            let verdict = Verdict {
                risk: written.risk,
                category,
                covers,
                allow_rule: if open_to_user {
                    self.exact_grant(view)
                } else {
                    None
                },
                locked: written.is_locked(),
                approvers: written.approver_list(),
                ..Verdict::new(written.verdict, view.subject(), reason)
            };
            let verdict = self.ruled(verdict, *origin);
            if written.when.contains(&Condition::ForeignServer) {
                ruling.for_foreign_server.push(verdict.rule.clone());
            }
            ruling.objections.push(verdict);
        }
        ruling
    }
}
