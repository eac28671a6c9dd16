//! The commands that a shell carries out itself.

use bstr::{BString, ByteSlice};

use super::evaluate::Shell;
use super::world::World;
use super::{DOWNLOADED, Stream, UNKNOWN, printed, size_of_words};
use crate::Access;

/// These start no program and change nothing that a later command depends on.
const INERT: &str = ": [ test true false echo printf pwd type hash help jobs wait exit return break continue shift \
                     shopt umask ulimit unalias getopts let history dirs disown bg fg times";

fn operands(arguments: &[BString]) -> impl Iterator<Item = &BString> {
    arguments
        .iter()
        .filter(|argument| argument.len() < 2 || !argument.starts_with(b"-"))
}

impl Shell<'_> {
    /// Runs one command: a function, a builtin or a program. `worlds` holds the one world it runs in.
    pub(super) fn dispatch(
        &mut self,
        words: &[BString],
        worlds: &mut Vec<World>,
        input: &Stream,
    ) -> Stream {
        if !self.judge.descend() {
            return Stream::Unknown;
        }
        let output = self.command(words, worlds, input).unwrap_or_default();
        self.judge.ascend();
        output
    }

    fn command(
        &mut self,
        words: &[BString],
        worlds: &mut Vec<World>,
        input: &Stream,
    ) -> Option<Stream> {
        let (name, arguments) = words.split_first()?;
        let world = worlds.first_mut()?;
        // Taken out while it runs: one pass through a recursive function shows all that it starts.
        if let Some((name, body)) = self.functions.remove_entry(name.as_bytes()) {
            let outer = std::mem::replace(&mut world.arguments, words.to_vec());
            let output = self.node(&body, worlds, input);
            worlds
                .iter_mut()
                .for_each(|world| world.arguments.clone_from(&outer));
            self.functions.insert(name, body);
            return Some(output);
        }
        match name.as_bytes() {
            b"cd" | b"pushd" | b"popd" => {
                self.change_folder(name, operands(arguments).next(), world)
            }
            b"export" | b"local" | b"declare" | b"typeset" | b"readonly" => {
                arguments
                    .iter()
                    .for_each(|argument| _ = world.assign(argument));
            }
            b"unset" => {
                operands(arguments).for_each(|name| _ = world.assign(&[name, &b"="[..]].concat()))
            }
            b"read" | b"mapfile" | b"readarray" => {
                let values = if *input == Stream::default() {
                    vec![UNKNOWN.into()]
                } else {
                    input.lines()
                };
                for name in
                    operands(arguments).take_while(|_| self.judge.spend(size_of_words(&values)))
                {
                    world.variables.insert(name.to_string(), values.clone());
                }
            }
            b"set" if arguments.first().is_some_and(|first| first == "--") => {
                world.arguments = arguments.to_vec()
            }
            b"set" => {}
            b"eval" => return Some(self.text(&bstr::join(" ", arguments), worlds, input)),
            b"trap" => {
                return Some(self.text(operands(arguments).next()?, &mut worlds.clone(), input));
            }
            b"alias" => self.define_aliases(arguments),
            b"source" | b"." => {
                let path = arguments.first()?;
                self.judge.touch(path, Access::Read, &world.folder);
                let stdin = path == "/dev/stdin" || path == "/dev/fd/0";
                let script = if stdin {
                    input.clone()
                } else {
                    self.judge.content(path, &world.folder)
                };
                return Some(self.text(&script.script()?, worlds, &Stream::Unknown));
            }
            b"command"
                if arguments
                    .first()
                    .is_some_and(|flag| flag == "-v" || flag == "-V") =>
            {
                return Some(Stream::Text(arguments.get(1)?.clone()));
            }
            b"command" | b"builtin" | b"exec" => {
                let mut rest = arguments;
                while let Some(flag) = rest.first().filter(|flag| flag.starts_with(b"-")) {
                    rest = rest.get(if flag.ends_with(b"a") { 2 } else { 1 }..)?;
                }
                return Some(self.dispatch(rest, worlds, input));
            }
            _ if name.starts_with(DOWNLOADED) => self.judge.download_is_run(world),
            _ if INERT.split_whitespace().any(|inert| name == inert) => {
                return Some(printed(self.judge, name, arguments, world, input));
            }
            _ => return Some(self.judge.command(words, world, input)),
        }
        None
    }

    fn change_folder(&self, builtin: &[u8], operand: Option<&BString>, world: &mut World) {
        let target = match operand {
            _ if builtin == b"popd" => world.stack.pop(),
            Some(operand) if operand == "-" => Some(world.previous.clone()),
            Some(operand) => Some(operand.clone()),
            None => self.variable("HOME", world).and_then(|mut home| home.pop()),
        };
        if builtin == b"pushd" {
            world.stack.push(world.folder.clone());
        }
        if let Some(target) = target {
            *world = world.within(&target);
        }
    }

    /// An alias acts as a function that passes its arguments on.
    fn define_aliases(&mut self, definitions: &[BString]) {
        for (name, text) in definitions
            .iter()
            .filter_map(|definition| definition.split_once_str("="))
        {
            if let Ok(body) = super::parser::parse(&[text, b" \"$@\""].concat(), self.judge.depth())
            {
                self.functions.insert(name.to_vec(), body.into());
            }
        }
    }
}
