//! Keeps the workspace's file up to date with a draft, beside an owner who may be editing it.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Error, Result};
use warden_host::files;
use warden_policy::Facts;
use warden_policy::draft::{self, Entry, Lesson, Proposal};
use warden_policy::edit::{self, Editor};
use warden_policy::format::Document;
use warden_protocol::{Context, Layer, Source, text};

pub struct DraftWriter {
    /// Absent if nothing is to be written.
    file: Option<PathBuf>,
    /// The policy when the draft began, as if the workspace's were trusted. What it granted is never drafted.
    sources: Vec<Source>,
    context: Context,
    fragments: Vec<&'static str>,
    /// What this draft has put in the file, and may still replace.
    own: Vec<Entry>,
    /// What it put there, and the owner has since narrowed or removed.
    vetoed: Vec<Entry>,
    /// The commented rules that it has offered, which are not offered twice either.
    offered: Vec<(String, &'static str)>,
    has_saved: bool,
}

impl DraftWriter {
    pub fn new(
        file: Option<PathBuf>,
        mut sources: Vec<Source>,
        context: Context,
        fragments: Vec<&'static str>,
    ) -> Self {
        sources.push(Source::new(
            Layer::Workspace,
            "the draft",
            format!("include = {fragments:?}"),
        ));
        Self {
            file,
            sources,
            context,
            fragments,
            own: Default::default(),
            vetoed: Default::default(),
            offered: Default::default(),
            has_saved: false,
        }
    }

    /// `present` is the file as it is now, without this draft's own entries.
    pub fn propose(
        &self,
        present: Option<Source>,
        lessons: &[Lesson],
        facts: &dyn Facts,
    ) -> Result<Proposal> {
        let is_new = |present: &Source| {
            !self
                .sources
                .iter()
                .any(|source| source.text == present.text)
        };
        let sources: Vec<_> = self
            .sources
            .iter()
            .cloned()
            .chain(present.filter(is_new))
            .collect();
        draft::propose(&sources, &self.context, lessons, &self.vetoed, facts).map_err(Error::msg)
    }

    /// The new text for a file that has `text`, and what is then this draft's in it.
    fn update(
        &mut self,
        name: &str,
        text: &str,
        lessons: &[Lesson],
        facts: &dyn Facts,
        is_last: bool,
    ) -> Result<(String, Proposal)> {
        Document::parse(&Source::new(Layer::Workspace, name, text))?;
        let mut theirs = Editor::open(text).map_err(Error::msg)?;
        let mut editor = Editor::open(text).map_err(Error::msg)?;
        self.vetoed.extend(
            self.own
                .extract_if(.., |(grant, _)| theirs.remove(grant).is_none()),
        );
        let proposal = self.propose(
            Some(Source::new(Layer::Workspace, name, theirs.text())),
            lessons,
            facts,
        )?;
        let had: HashSet<_> = self.own.iter().collect();
        let wanted: HashSet<_> = proposal.entries.iter().collect();
        let fresh: Vec<_> = proposal
            .suggestions
            .iter()
            .filter(|place| !self.offered.contains(place))
            .cloned()
            .collect();
        let untouched = editor.text();
        editor
            .include(if self.has_saved { &[] } else { &self.fragments })
            .map_err(Error::msg)?;
        for (grant, comment) in proposal.entries.iter().filter(|entry| !had.contains(entry)) {
            editor.add(grant, *comment).map_err(Error::msg)?;
        }
        for (grant, _) in self.own.iter().filter(|entry| !wanted.contains(entry)) {
            let _ = editor.remove(grant);
        }
        editor.suggest(&fresh).map_err(Error::msg)?;
        let edited = Some(editor.text())
            .filter(|edited| *edited != untouched || text.trim().is_empty())
            .unwrap_or(text.into());
        // Until the end, the run may yet reach for what an earlier draft offered.
        let edited = if is_last {
            edit::without_stale_suggestions(&edited, &proposal.suggestions)
        } else {
            edited
        };
        Document::parse(&Source::new(Layer::Workspace, name, &edited))?;
        Ok((edited, proposal))
    }

    pub fn save(
        &mut self,
        lessons: &[Lesson],
        facts: &dyn Facts,
        is_last: bool,
    ) -> Result<Proposal> {
        let Some(file) = self.file.clone() else {
            return self.propose(None, lessons, facts);
        };
        let proposal = files::rewrite(&file, |text| {
            self.update(&text::path(&file), text, lessons, facts, is_last)
        })?;
        (self.own, self.offered, self.has_saved) =
            (proposal.entries.clone(), proposal.suggestions.clone(), true);
        Ok(proposal)
    }

    /// The proposal as a policy file of its own.
    pub fn fragment(&self, proposal: &Proposal) -> Result<String> {
        let write = || {
            let mut editor = Editor::open("")?;
            editor.include(&self.fragments)?;
            for (grant, comment) in &proposal.entries {
                editor.add(grant, *comment)?;
            }
            editor
                .suggest(&proposal.suggestions)
                .map(|()| editor.text())
        };
        write().map_err(Error::msg)
    }

    /// The same, a line for each entry.
    pub fn additions(&self, proposal: &Proposal) -> Vec<String> {
        let included = self
            .fragments
            .iter()
            .map(|name| format!("include = [{name:?}]"));
        included
            .chain(
                proposal
                    .entries
                    .iter()
                    .map(|(grant, _)| edit::describe(grant)),
            )
            .collect()
    }
}
