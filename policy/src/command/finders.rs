//! `find` and `xargs`, whose arguments are languages of their own.

use bstr::{BString, ByteSlice};

use super::circumstances::Scope;
use super::effects::Outcome;
use super::judge::Judge;
use super::view::View;
use crate::shell::{Stream, UNKNOWN, World, size_of_words};
use crate::{Access, paths};

/// Tests and options of `find` that leave every file under its roots in play.
const UNSELECTIVE: &str =
    "-type -mindepth -depth -xdev -mount -print -print0 -delete -prune -follow -o -a -not";
/// Those that pick files by what git's own are not.
const SPARING: &str = "-empty -path -ipath -wholename -regex -iregex -xtype -lname";

impl Judge<'_> {
    /// Judges `template` once for each item, with the item in the place of `placeholder`.
    fn each_filled(
        &mut self,
        template: &[BString],
        placeholder: &[u8],
        items: &[BString],
        world: &World,
    ) -> Stream {
        let places: usize = template
            .iter()
            .map(|word| word.find_iter(placeholder).count())
            .sum();
        let (size, mut output) = (size_of_words(template) + 16, Stream::default());
        for item in items {
            if !self.spend(size.saturating_add(places.saturating_mul(item.len()))) {
                break;
            }
            let words = Vec::from_iter(
                template
                    .iter()
                    .map(|word| word.replace(placeholder, item).into()),
            );
            output.append(self.command(&words, world, &Stream::Unknown));
        }
        output
    }

    pub(super) fn find(&mut self, view: &View<'_>, world: &World, outcome: &mut Outcome) {
        let is_option = |word: &&BString| {
            matches!(
                word.as_bytes(),
                b"-H" | b"-L" | b"-P" | b"--" | [b'-', b'O', ..]
            )
        };
        let words = &view.words[view.words.iter().take_while(is_option).count()..];
        let is_root = |word: &&BString| !word.starts_with(b"-") && *word != "(" && *word != "!";
        let (roots, mut expression) = words.split_at(words.iter().take_while(is_root).count());

        let (mut names, mut commands, mut selective, mut deletes, mut negated) =
            (Vec::new(), Vec::new(), false, false, false);
        let mut is_sparing = false;
        while let Some(word) = expression.split_off_first() {
            match word.as_bytes() {
                b"-exec" | b"-execdir" | b"-ok" | b"-okdir" => {
                    let end = expression
                        .iter()
                        .position(|word| word == ";" || word == "+")
                        .unwrap_or(expression.len());
                    commands.extend(expression.split_off(..end));
                }
                b"-name" | b"-iname" if !negated => {
                    let name = expression.split_off_first();
                    let is_skipped = expression.first().is_some_and(|next| next == "-prune")
                        && expression.get(1).is_some_and(|next| next == "-o");
                    names.extend(name.filter(|_| !is_skipped));
                    selective = true;
                }
                b"-fprint" | b"-fprint0" | b"-fprintf" | b"-fls" => {
                    expression
                        .split_off_first()
                        .into_iter()
                        .for_each(|path| self.touch(path, Access::Write, &view.folder));
                }
                test => {
                    selective |= test.starts_with(b"-")
                        && !UNSELECTIVE.split(' ').any(|known| known.as_bytes() == test)
                }
            }
            deletes |= word == "-delete";
            let is_pruned = expression.get(1).is_some_and(|next| next == "-prune");
            is_sparing |= !negated && !is_pruned && SPARING.split(' ').any(|known| word == known);
            negated = word == "!" || word == "-not";
        }

        let here = [BString::from(".")];
        let mut found = Vec::new();
        names.truncate(64);
        let size = size_of_words(names.iter().copied());
        for root in if roots.is_empty() { &here } else { roots } {
            if !self.spend(size + root.len() * names.len()) {
                break;
            }
            match names.as_slice() {
                // Some of the workspace is not all of it, as `*` would be.
                [] if is_sparing
                    && self
                        .policy
                        .is_in_workspace(&paths::join(&view.folder, root)) =>
                {
                    found.push(paths::attach(root, b"?*"))
                }
                [] if selective => found.push(paths::attach(root, b"*")),
                [] => found.push(root.clone()),
                _ => found.extend(names.iter().map(|name| paths::attach(root, name))),
            }
        }
        // Even in a run a deletion is asked about here, once, and not at each `rm` that follows.
        let removes = commands.iter().any(|command| {
            command
                .first()
                .is_some_and(|name| paths::name(name) == b"rm")
                && command.iter().any(|word| word == "{}")
        });
        for path in found.iter().filter(|_| deletes || removes) {
            outcome
                .conditions
                .extend(self.delete(path, true, &view.folder));
        }
        let mut output = if commands.is_empty() {
            Stream::Paths(found.clone())
        } else {
            Stream::default()
        };
        let follows = self.scope != Scope::Exec;
        for command in commands.iter().filter(|_| follows) {
            output.append(self.each_filled(command, b"{}", &found, world));
        }
        outcome.output = Some(output);
    }

    pub(super) fn xargs(&mut self, view: &View<'_>, world: &World, input: &Stream) -> Stream {
        let mut template: Vec<BString> = view
            .arguments
            .operands
            .iter()
            .map(|operand| operand.text.clone())
            .collect();
        let has = |name: &str| view.arguments.flags.iter().any(|flag| flag.name == name);
        let placeholder = view
            .arguments
            .values("-I")
            .next()
            .map(|text| text.as_bytes())
            .or((has("-i") || view.canonical == b"parallel").then_some(b"{}"))
            .filter(|placeholder| {
                has("-i") || has("-I") || template.iter().any(|word| word.contains_str(placeholder))
            });
        // GNU parallel takes its items after `:::`, and from files after `::::`.
        let listed = template
            .iter()
            .position(|word| word.starts_with(b":::"))
            .filter(|_| view.canonical == b"parallel");
        let listed = listed.map(|at| template.split_off(at));
        let items = if let Some([mark, items @ ..]) = listed.as_deref()
            && mark == ":::"
            && !items.iter().any(|item| item.starts_with(b":::"))
        {
            items.to_vec()
        } else if listed.is_some() || *input == Stream::default() || has("-a") {
            vec![UNKNOWN.into()]
        } else {
            input.lines()
        };
        // It gives its command to a shell.
        if view.canonical == b"parallel" && template.iter().any(|word| word.contains(&b' ')) {
            template = vec!["sh".into(), "-c".into(), bstr::join(" ", template).into()];
        }
        if let Some(placeholder) = placeholder.filter(|placeholder| !placeholder.is_empty()) {
            return self.each_filled(&template, placeholder, &items, world);
        }
        let items = items
            .iter()
            .flat_map(|line| line.fields_with(char::is_whitespace))
            .map(BString::from);
        self.command(
            &Vec::from_iter(template.into_iter().chain(items)),
            world,
            &Stream::Unknown,
        )
    }
}
