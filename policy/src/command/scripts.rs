//! Gathers the SQL that a database client would run: from its arguments, its input, its files and what those include.

use bstr::{BString, ByteSlice};
use sha2::{Digest, Sha256};
use warden_protocol::text;

use super::circumstances::Scope;
use super::findings::{Findings, Place, Unseen};
use super::judge::Judge;
use super::view::View;
use crate::format::Effect;
use crate::shell::{DOWNLOADED, Stream, UNKNOWN, World};
use crate::sql::{Action, Base, Dialect, MAX_SQL};
use crate::{Access, paths};

/// How many files and inputs are read for one command. It also ends a script that includes itself.
const MAX_SOURCES: usize = 128;
/// What parsing a byte costs, in the units of the judge's budget.
const PARSING_COST: usize = 4;

/// The descriptor that a path stands for.
fn descriptor_of(path: &[u8]) -> Option<i32> {
    if path == b"/dev/stdin" {
        return Some(0);
    }
    let number = path
        .strip_prefix(b"/dev/fd/")
        .or_else(|| path.strip_prefix(b"/proc/self/fd/"))?;
    number.to_str().ok()?.parse().ok()
}

struct Scripts<'a, 'j> {
    judge: &'a mut Judge<'j>,
    dialect: Dialect,
    folder: &'a [u8],
    input: &'a Stream,
    findings: &'a mut Findings,
}

impl Scripts<'_, '_> {
    /// `file` is the absolute path of the script, if it has one.
    fn read_text(&mut self, script: &[u8], file: Option<&[u8]>) {
        let place = |line| Place::new(file, line);
        self.findings.bytes += script.len();
        if self.findings.bytes > MAX_SQL || !self.judge.spend(PARSING_COST * script.len()) {
            return self.findings.miss(Unseen::TooMuch);
        }
        let Some(read) = self.judge.facts.sql_reader() else {
            return self.findings.miss(Unseen::Statement(place(1)));
        };
        self.judge.judgement.sql_digest = Sha256::new()
            .chain_update(&self.judge.judgement.sql_digest)
            .chain_update(script)
            .finalize()
            .to_vec();
        // What only running the shell text would show is read as a name.
        let mut script = script.trim_start_with(|mark| mark == '\u{feff}').to_vec();
        if self.judge.scope == Scope::Text {
            script = script.replace(UNKNOWN, "_").replace(DOWNLOADED, "_");
        }
        let steps = read(self.dialect, &script);
        self.findings.scripts.push(script.into());
        for step in steps {
            match step.action {
                Action::Harms(harm, what) => {
                    self.findings
                        .add(harm, text::visible(what), place(step.line));
                }
                Action::Unreadable => self.findings.miss(Unseen::Statement(place(step.line))),
                Action::OpensAnother => self.findings.opens_another = true,
                Action::Includes(path, base) => {
                    let folder = match (base, file) {
                        (Base::Script, Some(file)) => paths::join(file, b".."),
                        _ => self.folder.into(),
                    };
                    let path = paths::expand_home(&self.judge.policy.context.home, &path);
                    self.read_named(&path, &folder);
                }
            }
        }
    }

    fn read_stream(&mut self, stream: &Stream) {
        match stream {
            Stream::Text(script) => self.read_text(script, None),
            Stream::Files(files) => files.iter().for_each(|file| self.read_named(file, b"/")),
            _ => self.findings.miss(Unseen::Input),
        }
    }

    fn read_descriptor(&mut self, descriptor: i32, path: &[u8]) {
        let stream = match self.judge.client {
            Some(client) => client
                .input(descriptor)
                .map_or(Stream::Unknown, Stream::Text),
            None if descriptor == 0 => self.input.clone(),
            None => (self.judge.written.get(path.as_bstr()).cloned()).unwrap_or(Stream::Unknown),
        };
        self.read_stream(&stream);
    }

    /// A verdict quotes statements to the run, so no file is read that the run may not read itself.
    fn read_from_disk(&mut self, path: &[u8]) {
        let (policy, facts) = (self.judge.policy, self.judge.facts);
        let real = facts.resolve(path);
        let is_masked = policy.files.masked.matching(&real).next().is_some();
        if is_masked
            || paths::is_within(&real, b"/proc")
            || !policy.path(path, Access::Read, facts).is_allowed()
        {
            return self.findings.miss(Unseen::File(path.into()));
        }
        if facts.size(&real) > Some(MAX_SQL as u64) {
            return self.findings.miss(Unseen::TooMuch);
        }
        match facts.read_up_to(&real, MAX_SQL as u64 + 1) {
            Some(script) => self.read_text(&script, Some(path)),
            None => self.findings.miss(Unseen::File(path.into())),
        }
    }

    fn read_file(&mut self, path: &[u8]) {
        let changes = self.judge.changes.get(path.as_bstr()).copied();
        match (changes, self.judge.written.get(path.as_bstr()).cloned()) {
            (None, None) => self.read_from_disk(path),
            (None | Some(1), Some(stream)) => {
                // The text may have added to what is there.
                if self.judge.facts.kind(path).is_some() {
                    self.read_from_disk(path);
                }
                self.read_stream(&stream);
            }
            _ => self.findings.miss(Unseen::File(path.into())),
        }
    }

    fn read_named(&mut self, name: &[u8], folder: &[u8]) {
        self.findings.sources += 1;
        if self.findings.sources > MAX_SOURCES || self.findings.bytes > MAX_SQL {
            return self.findings.miss(Unseen::TooMuch);
        }
        let path = match name {
            b"-" => "/dev/stdin".into(),
            _ => paths::attach(folder, name),
        };
        // `..` after a link leads elsewhere than it seems to.
        let path = if path.contains_str("..") {
            self.judge.facts.resolve(&path)
        } else {
            paths::join(b"/", &path)
        };
        match descriptor_of(&path) {
            Some(descriptor) => self.read_descriptor(descriptor, &path),
            None if path == "/dev/null" => {}
            None if name.contains(&0) || folder.contains(&0) => self.findings.miss(Unseen::Input),
            None => self.read_file(&path),
        }
    }
}

impl Judge<'_> {
    /// Adds what the SQL that `effect` describes would do.
    pub(super) fn read_sql(
        &mut self,
        effect: &Effect,
        view: &View<'_>,
        world: &World,
        input: &Stream,
        findings: &mut Findings,
    ) {
        let Some(dialect) = effect.dialect else {
            return;
        };
        if self.scope != Scope::Text && self.client.is_none() {
            self.judgement.has_unread_sql |= self.scope == Scope::Exec;
            return;
        }
        let texts = self.select(&effect.sql, view);
        let mut files = self.select(&effect.sql_file, view);
        for name in effect.sql_variable.iter() {
            let values = match self.client {
                Some(client) => Vec::from_iter(client.variable(name)),
                None => world.clone().take(name),
            };
            files.extend(values.into_iter().filter(|value| !value.is_empty()));
        }
        let databases = self.select(&effect.database, view);
        if !effect.database.is_empty() {
            findings.is_own_file = databases
                .iter()
                .all(|name| self.is_own_database(name, &view.folder));
        }
        let mut scripts = Scripts {
            judge: self,
            dialect,
            folder: &view.folder,
            input,
            findings,
        };
        for script in &texts {
            scripts.read_text(script, None);
        }
        for file in &files {
            scripts.read_named(file, &view.folder);
        }
    }

    /// Whether a database file, named as SQLite takes it, holds nothing but what the run has put there.
    fn is_own_database(&self, name: &[u8], folder: &[u8]) -> bool {
        let name = match name.strip_prefix(b"file:") {
            Some(uri) if uri.contains(&b'%') || uri.starts_with(b"//localhost") => return false,
            Some(uri) => &uri[..uri.find_byteset(b"?#").unwrap_or(uri.len())],
            None => name,
        };
        if name.is_empty() || name == b":memory:" {
            return true;
        }
        if !self.facts.is_in_run() {
            return false;
        }
        // The gate will see which file it is.
        if name.contains(&0) || folder.contains(&0) {
            return self.facts.watches_databases();
        }
        let path: BString = self.facts.resolve(&paths::attach(folder, name));
        self.facts.kind(&path).is_none() || self.facts.is_born_in_run(&path)
    }
}
