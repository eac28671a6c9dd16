//! Decides what each real path is to become, from what the run found, what it left, and what is there now.

use std::collections::BTreeMap;
use std::io;

use anyhow::Result;
use bstr::{BString, ByteSlice};
use sha2::{Digest, Sha256};
use warden_layer::{
    Change, Content, Layer, MAX_PACKED, Node, STAGE, Snapshot, Source, Step, Wanted,
};
use warden_policy::{Policy, paths};
use warden_protocol::{Effect, text};
use warden_undo::{Bytes, State, Tree};

use super::request::Request;
use crate::masks::Masks;

#[derive(Default)]
pub struct Files {
    /// In the order of their paths.
    pub steps: Vec<Step>,
    /// What each of those paths had when it was planned.
    pub found: BTreeMap<BString, Option<Node>>,
    /// The digest of each result of a merge.
    pub merged: BTreeMap<Bytes, String>,
    pub conflicts: BTreeMap<BString, String>,
    pub notes: Vec<String>,
}

enum Outcome {
    /// The real path has all that it should.
    Done,
    Remove,
    Write(Wanted),
    Merge(State, Vec<u8>),
    Conflict(String),
}

/// What the real path has.
pub fn real_node(real: &mut Tree, path: &[u8]) -> io::Result<Option<Node>> {
    let content = Content::Real {
        path: path.into(),
        since: (i64::MAX, 0),
    };
    real.pin(path)?
        .map(|file| Node::of(&file, content))
        .transpose()
}

fn digest(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

fn is_same_type(one: &Node, other: &Node) -> bool {
    std::mem::discriminant(&one.state.kind) == std::mem::discriminant(&other.state.kind)
}

/// The run's state, with the owner's mode and attributes where the run has left those alone.
fn merged_state(base: Option<&Node>, ours: Option<&Node>, theirs: &Node) -> State {
    let mut state = theirs.state.clone();
    let Some(ours) = ours.filter(|ours| is_same_type(ours, theirs)) else {
        return state;
    };
    let base = base.map_or(&theirs.state, |base| &base.state);
    if base.mode == state.mode {
        state.mode = ours.state.mode;
    }
    if base.attributes == state.attributes {
        state.attributes = ours.state.attributes.clone();
    }
    state
}

/// The new names that the run has given to files with placeholders, each with the old one.
pub fn renamed_secrets(
    layer: &Layer,
    policy: &Policy,
    changes: &[Change],
    masks: &mut Masks<'_>,
) -> Result<BTreeMap<BString, BString>> {
    let mut renamed = BTreeMap::new();
    let removed = changes.iter().filter(|change| change.after.is_none());
    for (from, old) in removed.filter_map(|change| {
        Some((
            &change.path,
            change.before.as_ref().filter(|old| old.is_masked)?,
        ))
    }) {
        let stays_masked =
            |to: &[u8]| policy.is_masked(to) && policy.mask_format(to) == policy.mask_format(from);
        let shown = masks.show(from).map(|shown| shown.content);
        if shown.is_none() || shown != layer.bytes(old, MAX_PACKED)? {
            continue;
        }
        let mut targets = changes.iter().filter(|change| {
            change.effect == Effect::Created
                && change.apart().is_none()
                && !renamed.contains_key(&change.path)
        });
        let has_it = |change: &&Change| {
            let content = change
                .after
                .as_ref()
                .filter(|new| new.size() == old.size())
                .and_then(|new| layer.bytes(new, MAX_PACKED).ok()?);
            content == shown && stays_masked(&change.path)
        };
        if let Some(target) = targets.find(has_it) {
            renamed.insert(target.path.clone(), from.clone());
        }
    }
    Ok(renamed)
}

struct Planner<'a, 'p> {
    layer: &'a Layer,
    policy: &'a Policy,
    masks: &'a mut Masks<'p>,
    merged_earlier: &'a BTreeMap<Bytes, String>,
    real: Tree,
}

impl Planner<'_, '_> {
    /// A file's content, if it can be merged.
    fn text(&self, node: &Node) -> io::Result<Option<Vec<u8>>> {
        Ok(self
            .layer
            .bytes(node, MAX_PACKED)?
            .filter(|bytes| !bytes.contains(&0)))
    }

    /// `shown` is the real file as a run would see it, where that has placeholders.
    fn is_same(
        &self,
        path: &[u8],
        ours: Option<&Node>,
        shown: Option<&[u8]>,
        other: Option<&Node>,
    ) -> io::Result<bool> {
        match (ours, shown, other) {
            (_, Some(shown), Some(other)) => Ok(self
                .layer
                .bytes(other, MAX_PACKED)?
                .is_some_and(|bytes| bytes == shown)),
            (Some(ours), _, Some(other)) => self.layer.has_same_content(path, ours, other),
            (ours, _, other) => Ok(ours.is_none() && other.is_none()),
        }
    }

    /// Gives each placeholder its value again.
    fn unmasked(&mut self, path: &[u8], written: &[u8]) -> Result<Vec<u8>, String> {
        self.masks
            .vault
            .restore(path, self.policy.mask_format(path), written)
            .map_err(|keys| {
                let keys = text::visible(keys.join(", "));
                format!("a placeholder would take the place of a real value ({keys})")
            })
    }

    fn merge(
        &mut self,
        change: &Change,
        ours: &Node,
        shown: Option<Vec<u8>>,
        state: State,
    ) -> io::Result<Outcome> {
        let real = self.text(ours)?;
        let earlier = self.merged_earlier.get(&Bytes(change.path.clone()));
        if real
            .as_ref()
            .is_some_and(|real| earlier == Some(&digest(real)))
        {
            return Ok(Outcome::Done);
        }
        let has_placeholders = shown.is_some();
        let [base, theirs] = [&change.before, &change.after]
            .map(|node| node.as_ref().map_or(Ok(None), |node| self.text(node)));
        let (Some(base), Some(ours), Some(theirs)) = (base?, shown.or(real), theirs?) else {
            return Ok(Outcome::Conflict(
                "both you and the run have changed it, and it is no text that can be merged".into(),
            ));
        };
        Ok(match diffy::merge_bytes(&base, &ours, &theirs) {
            Ok(merged) if has_placeholders => match self.unmasked(&change.path, &merged) {
                Ok(content) => Outcome::Merge(state, content),
                Err(why) => Outcome::Conflict(why),
            },
            Ok(merged) => Outcome::Merge(state, merged),
            Err(_) => Outcome::Conflict("both you and the run have changed the same lines".into()),
        })
    }

    fn decide(&mut self, change: &Change, ours: Option<&Node>) -> io::Result<Outcome> {
        let (path, base) = (&change.path, change.before.as_ref());
        let is_masked = base.is_some_and(|base| base.is_masked)
            && ours.is_some_and(|ours| ours.size().is_some());
        let shown = is_masked
            .then(|| self.masks.show(path))
            .flatten()
            .map(|shown| shown.content);
        let is_as_found = self.is_same(path, ours, shown.as_deref(), base)?;
        let conflict = |why: &str| Ok(Outcome::Conflict(why.into()));
        let Some(theirs) = &change.after else {
            return match ours {
                None => Ok(Outcome::Done),
                Some(_) if is_as_found => Ok(Outcome::Remove),
                Some(_) => conflict("the run has deleted it, and you have changed it"),
            };
        };
        let state = merged_state(base, ours, theirs);
        let write = |state, source| Ok(Outcome::Write(Wanted { state, source }));
        let keeps_content = !change.effect.changes_content();
        let has_other_names = |node: &Node| node.state.links > 1 && !node.is_folder();
        if keeps_content
            && is_as_found
            && !is_masked
            && base.into_iter().chain([theirs]).any(has_other_names)
        {
            return write(state, Source::Node(theirs.clone()));
        }
        if keeps_content || self.is_same(path, ours, shown.as_deref(), Some(theirs))? {
            let differs = |ours: &Node| {
                is_same_type(ours, theirs)
                    && (ours.state.mode, &ours.state.attributes) != (state.mode, &state.attributes)
            };
            return if ours.is_some_and(differs) {
                write(state, Source::InPlace)
            } else {
                Ok(Outcome::Done)
            };
        }
        match (base, ours) {
            _ if is_as_found && is_masked && theirs.size().is_some() => {
                match self.layer.bytes(theirs, MAX_PACKED)? {
                    Some(written) => self.unmasked(path, &written).map_or_else(
                        |why| Ok(Outcome::Conflict(why)),
                        |content| write(state, Source::Bytes(content)),
                    ),
                    None => conflict(
                        "it has real secrets, and the run has made it too large to put those back",
                    ),
                }
            }
            _ if is_as_found => write(state, Source::Node(theirs.clone())),
            (None, _) => conflict("the run has made it, and you have one of that name"),
            (_, None) => conflict("the run has changed it, and you have deleted it"),
            (Some(_), Some(ours)) => self.merge(change, ours, shown, state),
        }
    }

    /// Whether a file that is to be written has a placeholder where the owner may expect a real value.
    fn has_placeholder(&self, wanted: &Wanted) -> bool {
        let vault = &self.masks.vault;
        let is_in = |content: &[u8]| !vault.placeholders_in(content).is_empty();
        match &wanted.source {
            _ if vault.count() == 0 => false,
            Source::Bytes(content) => is_in(content),
            Source::Node(node) => self
                .text(node)
                .is_ok_and(|text| text.is_some_and(|text| is_in(&text))),
            Source::InPlace => false,
        }
    }

    /// Adds the folders that the owner has removed from above a new file.
    fn add_folders(
        &mut self,
        wanted: &mut BTreeMap<BString, Option<Wanted>>,
        present: &Snapshot,
        files: &mut Files,
    ) -> io::Result<()> {
        let made: Vec<BString> = wanted
            .iter()
            .filter(|(_, wanted)| wanted.is_some())
            .map(|(path, _)| path.clone())
            .collect();
        for path in made {
            for above in paths::ancestors(&path)
                .skip(1)
                .filter(|above| above.len() > 1)
            {
                if wanted.contains_key(above.as_bstr()) {
                    break;
                }
                match (self.real.pin(above)?, present.get(above.as_bstr())) {
                    (Some(found), _) if found.kind().is_dir() => break,
                    (None, Some(node)) => {
                        let folder = Wanted {
                            state: node.state.clone(),
                            source: Source::InPlace,
                        };
                        wanted.insert(above.into(), Some(folder));
                        files.found.insert(above.into(), None);
                    }
                    _ => {
                        files.conflicts.insert(
                            above.into(),
                            "the run has put files in it, and you have no folder there".into(),
                        );
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Keeps the folders that hold something which the run did not remove, such as a file that it never saw.
    fn keep_folders(
        &mut self,
        wanted: &mut BTreeMap<BString, Option<Wanted>>,
        files: &mut Files,
    ) -> io::Result<()> {
        let was_folder = |path: &&BString| {
            files
                .found
                .get(*path)
                .is_some_and(|found| found.as_ref().is_some_and(Node::is_folder))
        };
        let folders: Vec<BString> = wanted.keys().rev().filter(was_folder).cloned().collect();
        for folder in folders {
            let is_replaced = match &wanted[&folder] {
                Some(new) if new.state.is_folder() => continue,
                new => new.is_some(),
            };
            let mut inside = self
                .real
                .entries(&folder)?
                .into_iter()
                .map(|(name, _)| paths::attach(&folder, &name));
            let Some(other) = inside.find(|inner| {
                !wanted.contains_key(inner) && paths::name(inner) != STAGE.as_bytes()
            }) else {
                continue;
            };
            let other = self.layer.header.shown(&other);
            if is_replaced {
                files.conflicts.insert(
                    folder,
                    format!("the run has put a file in its place, and it still holds {other}"),
                );
            } else {
                files.notes.push(format!(
                    "{}/ stays, since it still holds {other}",
                    self.layer.header.shown(&folder)
                ));
                wanted.remove(&folder);
            }
        }
        Ok(())
    }
}

/// `renamed` is from `renamed_secrets`. `merged_earlier` has the digests of what earlier applies made of a path.
pub fn plan(
    request: &Request<'_>,
    changes: &[Change],
    present: &Snapshot,
    renamed: &BTreeMap<BString, BString>,
    merged_earlier: &BTreeMap<Bytes, String>,
    masks: &mut Masks<'_>,
) -> Result<Files> {
    let mut planner = Planner {
        layer: request.layer,
        policy: request.policy,
        masks,
        merged_earlier,
        real: Tree::new()?,
    };
    let mut files = Files::default();
    let mut wanted = BTreeMap::new();
    for change in changes {
        let ours = real_node(&mut planner.real, &change.path)?;
        let mut step = match planner.decide(change, ours.as_ref())? {
            Outcome::Done => continue,
            Outcome::Remove => None,
            Outcome::Write(wanted) => Some(wanted),
            Outcome::Merge(state, content) => {
                files
                    .merged
                    .insert(Bytes(change.path.clone()), digest(&content));
                Some(Wanted {
                    state,
                    source: Source::Bytes(content),
                })
            }
            Outcome::Conflict(why) => {
                files.conflicts.insert(change.path.clone(), why);
                continue;
            }
        };
        if let Some((step, from)) = step.as_mut().zip(renamed.get(&change.path))
            && let Some(real) = real_node(&mut planner.real, from)?
        {
            step.source = Source::Node(real);
        }
        if step
            .as_ref()
            .is_some_and(|step| planner.has_placeholder(step))
        {
            files.notes.push(format!(
                "{} has a placeholder where you may expect a real secret",
                request.layer.header.shown(&change.path)
            ));
        }
        wanted.insert(change.path.clone(), step);
        files.found.insert(change.path.clone(), ours);
    }
    planner.add_folders(&mut wanted, present, &mut files)?;
    planner.keep_folders(&mut wanted, &mut files)?;
    files.steps = wanted
        .into_iter()
        .map(|(path, wanted)| Step { path, wanted })
        .collect();
    Ok(files)
}
