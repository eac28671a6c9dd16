//! Follows what the owner's own set-up names: the files that their shell loads, the links on their search path, and
//! the instructions above the workspace.

use std::collections::HashMap;

use bstr::{BString, ByteSlice};
use warden_protocol::{Context, Named, NamedKind};

use crate::lists::is_open_to_runs;
use crate::{Facts, FileKind, glob, paths};

const START_UP_FILES: &str = ".profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases \
    .zshenv .zprofile .zshrc .zlogin .config/fish/config.fish";
const INSTRUCTIONS: [&str; 4] = ["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "GEMINI.md"];
/// What a program in a folder named `bin` may need beside that folder.
const BESIDE_BIN: [&str; 4] = ["bin", "lib", "lib64", "libexec"];
const MAX_SCRIPTS: usize = 256;
/// A longer script is a tool's own, and not the owner's list of what to load.
const MAX_SCRIPT: u64 = 64 << 10;

struct Survey<'a> {
    context: &'a Context,
    facts: &'a dyn Facts,
    /// The variables that the scripts have set so far, each with the words that it may stand for.
    variables: HashMap<BString, Vec<BString>>,
    named: Vec<Named>,
    naming: Vec<BString>,
}

impl Survey<'_> {
    /// What a word of a script may stand for. There is nothing where a part of it is not known.
    fn expand(&self, word: &[u8]) -> Vec<BString> {
        let word = paths::expand_home(&self.context.home, word);
        let Some((start, rest)) = word.split_once_str("$") else {
            return vec![word];
        };
        let is_name = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
        let (reference, end) = match rest.strip_prefix(b"{") {
            Some(inner) => inner.split_once_str("}").unwrap_or_default(),
            None => rest.split_at(rest.iter().take_while(is_name).count()),
        };
        let (name, default) = reference.split_once_str(":-").unwrap_or((reference, b""));
        let values = match (
            self.variables.get(name.as_bstr()),
            self.context.variables.get(&*name.to_str_lossy()),
        ) {
            (Some(values), _) => values.clone(),
            _ if name == b"HOME" => vec![self.context.home.clone()],
            (_, Some(value)) => vec![value.clone()],
            _ if default.is_empty() => Vec::new(),
            _ => self.expand(default),
        };
        let ends = if end.starts_with(b"~") {
            Vec::new()
        } else {
            self.expand(end)
        };
        let joined = values.iter().flat_map(|value| {
            ends.iter()
                .map(move |end| BString::from([start, value, end].concat()))
        });
        joined.take(MAX_SCRIPTS).collect()
    }

    /// The files that a path stands for, whose last step may have wildcards.
    fn files(&mut self, pattern: &[u8]) -> Vec<BString> {
        let mut found = Vec::new();
        for pattern in glob::alternatives(pattern)
            .into_iter()
            .filter(|pattern| pattern.starts_with(b"/"))
        {
            let name = paths::name(&pattern);
            if glob::first_wildcard(name).is_none() {
                found.push(BString::from(pattern));
                continue;
            }
            let folder = self.facts.resolve(&paths::join(&pattern, b".."));
            let entries =
                self.facts.list(&folder).into_iter().filter(|(entry, _)| {
                    !entry.starts_with(b".") && glob::matches_path(name, entry)
                });
            found.extend(entries.map(|(entry, _)| paths::attach(&folder, &entry)));
            self.naming.push(folder);
        }
        found
    }

    /// Notes a script, and what it loads in turn.
    fn load(&mut self, file: &[u8], by: &[u8]) {
        let path = self.facts.resolve(file);
        let is_owners = paths::is_beneath(&path, &self.context.home)
            && self.facts.kind(&path) != Some(FileKind::Folder);
        if !is_owners
            || self.named.len() >= MAX_SCRIPTS
            || self.named.iter().any(|named| named.path == path)
        {
            return;
        }
        self.named.push(Named {
            path: path.clone(),
            by: by.into(),
            kind: NamedKind::ShellScript,
        });
        self.naming.extend([path.clone(), file.into()]);
        let script = self.facts.read_up_to(&path, MAX_SCRIPT).unwrap_or_default();
        let code = script
            .lines()
            .filter(|line| !line.trim_ascii_start().starts_with(b"#"));
        for command in code.flat_map(|line| line.split(|byte| b";&|".contains(byte))) {
            let plain: Vec<u8> = command
                .iter()
                .copied()
                .filter(|byte| !b"\"'\\".contains(byte))
                .collect();
            let is_keyword = |word: &&[u8]| {
                matches!(
                    *word,
                    b"then" | b"do" | b"else" | b"export" | b"builtin" | b"{" | b"and"
                )
            };
            let words: Vec<&[u8]> = plain
                .fields_with(char::is_whitespace)
                .skip_while(is_keyword)
                .collect();
            self.follow(&words, &path);
        }
    }

    fn follow(&mut self, words: &[&[u8]], script: &[u8]) {
        match words {
            [b"." | b"source", loaded, ..] => {
                for pattern in self.expand(loaded) {
                    for file in self.files(&pattern) {
                        // What a run adds to a folder, it names there itself.
                        let by = if file == pattern { script } else { &file };
                        self.load(&file, by);
                    }
                }
            }
            [b"for", name, b"in", values @ ..] => {
                let values = values
                    .iter()
                    .flat_map(|value| self.expand(value))
                    .take(MAX_SCRIPTS)
                    .collect();
                self.variables.insert((*name).into(), values);
            }
            [assignment] => {
                if let Some((name, value)) = assignment.split_once_str("=")
                    && name != b"PATH"
                {
                    let values = self
                        .expand(value)
                        .into_iter()
                        .filter(|value| value.len() < 1024)
                        .collect();
                    self.variables.insert(name.into(), values);
                }
            }
            _ => {}
        }
    }

    fn add_plain(&mut self, path: BString, by: &[u8]) {
        self.named.push(Named {
            path,
            by: by.into(),
            kind: NamedKind::Plain,
        });
    }

    fn follow_links_on_path(&mut self) {
        let context = self.context;
        let folders = context
            .variables
            .get("PATH")
            .map(|path| paths::folders_in(path, context))
            .unwrap_or_default();
        for folder in folders
            .iter()
            .map(|folder| self.facts.resolve(folder))
            .filter(|folder| paths::is_beneath(folder, &context.home))
        {
            for (name, _) in self
                .facts
                .list(&folder)
                .into_iter()
                .filter(|(_, kind)| *kind == FileKind::Link)
            {
                let link = paths::attach(&folder, &name);
                let program = self.facts.resolve(&link);
                if !paths::is_beneath(&program, &context.home) || !self.facts.is_program(&program) {
                    continue;
                }
                let holder = paths::join(&program, b"..");
                if paths::name(&holder) == b"bin" && paths::join(&holder, b"..") != context.home {
                    for beside in BESIDE_BIN {
                        self.add_plain(
                            paths::join(&holder, format!("../{beside}").as_bytes()),
                            &link,
                        );
                    }
                } else {
                    self.add_plain(program, &link);
                }
            }
            self.naming.push(folder);
        }
    }

    fn find_instructions(&mut self) {
        let context = self.context;
        let above = context
            .workspace
            .iter()
            .flat_map(|top| paths::ancestors(top).skip(1));
        for file in
            above.flat_map(|folder| INSTRUCTIONS.map(|name| paths::attach(folder, name.as_bytes())))
        {
            let path = self.facts.resolve(&file);
            let is_instructions = INSTRUCTIONS
                .iter()
                .any(|name| paths::name(&path) == name.as_bytes());
            if is_instructions && self.facts.kind(&path) == Some(FileKind::Other) {
                self.add_plain(path, &file);
            }
        }
    }
}

/// Adds what the owner's set-up names to the context. `is_vouched` is false for what a run has named.
pub fn describe(
    mut context: Context,
    facts: &dyn Facts,
    is_vouched: &dyn Fn(&Named) -> bool,
) -> Context {
    let mut survey = Survey {
        context: &context,
        facts,
        variables: HashMap::new(),
        named: Vec::new(),
        naming: Vec::new(),
    };
    let moved = context
        .variables
        .get("ZDOTDIR")
        .filter(|folder| folder.starts_with(b"/"));
    for name in START_UP_FILES.split_whitespace() {
        let folder = moved
            .filter(|_| name.starts_with(".z"))
            .unwrap_or(&context.home);
        let file = paths::attach(folder, name.as_bytes());
        survey.load(&file, &file);
    }
    survey.follow_links_on_path();
    survey.find_instructions();
    let Survey {
        mut named,
        mut naming,
        ..
    } = survey;
    context.naming.append(&mut naming);
    named.splice(..0, std::mem::take(&mut context.named));
    // Each comes after the file that names it, so one pass drops all that follows from a doubtful name.
    let mut doubted: Vec<BString> = Vec::new();
    for named in named {
        let is_too_wide = paths::is_within(&context.home, &named.path);
        if is_too_wide
            || is_open_to_runs(&named.by, &context)
            || doubted.contains(&named.by)
            || !is_vouched(&named)
        {
            doubted.push(named.path);
        } else if !context.named.contains(&named) {
            context.named.push(named);
        }
    }
    context
}
