//! Walks a script as a shell would, and hands each command and redirection to the judge.

use std::collections::BTreeMap;
use std::rc::Rc;

use bstr::BString;

use super::syntax::{Node, Redirect, Word, is_assignment};
use super::{Observer, Stream, UNKNOWN, World, parser};
use crate::Access;

/// How many different outcomes of a script's branches are followed at once.
const MAX_WORLDS: usize = 16;

pub(super) struct Shell<'j> {
    pub judge: &'j mut dyn Observer,
    pub functions: BTreeMap<Vec<u8>, Rc<Node>>,
}

/// Judges `text` as a new shell would run it, and returns what it would print.
pub fn run(judge: &mut dyn Observer, text: &[u8], world: World, input: &Stream) -> Stream {
    Shell {
        judge,
        functions: BTreeMap::new(),
    }
    .text(text, &mut vec![world], input)
}

impl Shell<'_> {
    pub(super) fn text(&mut self, text: &[u8], worlds: &mut Vec<World>, input: &Stream) -> Stream {
        if !self.judge.spend(text.len()) {
            return Stream::Unknown;
        }
        match parser::parse(text, self.judge.depth()) {
            Ok(script) => self.node(&script, worlds, input),
            Err(problem) => {
                self.judge
                    .give_up(format!("it cannot be read as shell text ({problem})"));
                Stream::Unknown
            }
        }
    }

    pub(super) fn subshell(&mut self, node: &Node, world: &World, input: &Stream) -> Stream {
        if !self.judge.spend(world.size()) {
            return Stream::Unknown;
        }
        self.node(node, &mut vec![world.clone()], input)
    }

    pub(super) fn node(&mut self, node: &Node, worlds: &mut Vec<World>, input: &Stream) -> Stream {
        let mut output = Stream::default();
        if !self.judge.spend(64) {
            return output;
        }
        match node {
            Node::Sequence(items) => items
                .iter()
                .for_each(|item| output.append(self.node(item, worlds, input))),
            Node::Function { name, body } => {
                self.functions.insert(name.clone(), Rc::clone(body));
            }
            Node::Maybe(node) => {
                self.judge.spend(worlds.iter().map(World::size).sum());
                let mut taken = worlds.clone();
                output = self.node(node, &mut taken, input);
                taken.retain(|world| !worlds.contains(world));
                worlds.append(&mut taken);
            }
            _ => {
                for (index, world) in std::mem::take(worlds).into_iter().enumerate() {
                    self.judge.spend_on_state(&world, input);
                    let mut results = Vec::new();
                    let printed = self.in_one_world(node, world, &mut results, input);
                    if index == 0 || printed != output {
                        output.append(printed);
                    }
                    results.retain(|world| !worlds.contains(world));
                    worlds.append(&mut results);
                }
            }
        }
        worlds.drain(..worlds.len().saturating_sub(MAX_WORLDS));
        output
    }

    /// Runs `node` from `world`, and leaves the worlds that can follow in `after`.
    fn in_one_world(
        &mut self,
        node: &Node,
        mut world: World,
        after: &mut Vec<World>,
        input: &Stream,
    ) -> Stream {
        let mut output = Stream::default();
        match node {
            Node::Simple(words) => return self.simple(words, world, after, input),
            Node::Redirected(node, redirects) => {
                return self.redirected(node, redirects, world, after, input);
            }
            Node::For { name, values, body } => {
                let values = match values {
                    Some(words) => words
                        .iter()
                        .flat_map(|word| self.fields(word, &mut world, input))
                        .collect(),
                    None => self.variable("@", &world).unwrap_or_default(),
                };
                after.push(world);
                for value in if values.is_empty() {
                    vec![UNKNOWN.into()]
                } else {
                    values
                } {
                    after.iter_mut().for_each(|world| {
                        drop(world.variables.insert(name.clone(), vec![value.clone()]))
                    });
                    output.append(self.node(body, after, input));
                }
                return output;
            }
            Node::Pipeline(stages) => {
                output = stages.iter().fold(input.clone(), |piped, stage| {
                    self.subshell(stage, &world, &piped)
                });
            }
            Node::Subshell(node) => output = self.subshell(node, &world, input),
            Node::Expand(words) => words
                .iter()
                .for_each(|word| drop(self.string(word, &mut world, input))),
            Node::Sequence(_) | Node::Maybe(_) | Node::Function { .. } => {}
        }
        after.push(world);
        output
    }

    fn simple(
        &mut self,
        words: &[Word],
        mut world: World,
        after: &mut Vec<World>,
        input: &Stream,
    ) -> Stream {
        let (assignments, words) =
            words.split_at(words.iter().take_while(|word| is_assignment(word)).count());
        let arguments: Vec<BString> = words
            .iter()
            .flat_map(|word| self.fields(word, &mut world, input))
            .collect();
        for assignment in assignments {
            let assignment = self.string(assignment, &mut world, input);
            world.assign(&assignment);
        }
        after.push(world);
        self.dispatch(&arguments, after, input)
    }

    fn redirected(
        &mut self,
        node: &Node,
        redirects: &[Redirect],
        mut world: World,
        after: &mut Vec<World>,
        input: &Stream,
    ) -> Stream {
        let (mut input, mut sink) = (input.clone(), None);
        for redirect in redirects {
            match redirect {
                Redirect::Text(body) => {
                    input = Stream::Text(
                        body.get()
                            .map(|body| self.string(body, &mut world, &input))
                            .unwrap_or_default(),
                    );
                }
                Redirect::Read(source) => {
                    for path in self.fields(source, &mut world, &input) {
                        self.judge.touch(&path, Access::Read, &world.folder);
                        input = self.judge.content(&path, &world.folder);
                    }
                }
                Redirect::Write { target, stdout } => {
                    for path in self.fields(target, &mut world, &input) {
                        self.judge.touch(&path, Access::Write, &world.folder);
                        sink = stdout.then_some(path).or(sink);
                    }
                }
            }
        }
        let folder = world.folder.clone();
        after.push(world);
        let output = self.node(node, after, &input);
        match sink {
            Some(path) => {
                self.judge.store(&path, &folder, &output);
                Stream::default()
            }
            None => output,
        }
    }
}
