//! From the paths that a run used to a few patterns: as narrow as works, and short enough to read.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bstr::{BString, ByteSlice};
use warden_protocol::AllowRule;

use super::need::Use;
use crate::{Access, Category, Policy, Verdict, paths};

/// With more patterns than this beneath it, a folder is granted whole.
const MAX_IN_FOLDER: usize = 12;
/// With more than this directly in a folder that is never granted whole, names that begin alike share a pattern.
const MAX_IN_WIDE: usize = 24;
const STEM: usize = 3;
/// In the home folder, these hold the files of many programs.
const SHARED: [&str; 5] = [
    ".cache",
    ".config",
    ".local",
    ".local/share",
    ".local/state",
];

/// Of two for the same path, the later one is kept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    /// The names in a folder, and the files that have them.
    Entries,
    Exact,
    /// A folder with all in it.
    Tree,
    /// The same, for one that the run makes. A launch makes a missing `Tree`, and the run's own `mkdir` would then fail.
    Made,
    /// Every name that begins so.
    Stem,
}

type Items = Vec<(BString, Shape)>;

pub struct Files<'a> {
    pub policy: &'a Policy,
    /// Every use of a file in the run, whether granted or not.
    pub uses: &'a HashSet<(&'a [u8], Use)>,
    /// The folders of grants that the owner has taken out, which nothing may be widened over.
    pub vetoed: Vec<BString>,
}

impl Files<'_> {
    /// Whether a folder holds too much of other things to be granted whole.
    fn is_wide(&self, folder: &[u8], category: &Category) -> bool {
        let context = &self.policy.context;
        let mut held = [&context.home, &context.config]
            .into_iter()
            .chain(&context.workspace)
            .chain(&self.vetoed);
        held.any(|place| paths::is_within(place, folder))
            || paths::relative(folder, &context.home)
                .is_some_and(|way| SHARED.iter().any(|shared| way == shared.as_bytes()))
            || paths::is_within(folder, b"/dev")
            || *category == Category::Secret
            || (*category == Category::Protected
                && self.policy.file(folder, Access::Write).category != *category)
    }

    fn did(&self, path: &[u8], uses: [Use; 2]) -> bool {
        uses.iter().any(|used| self.uses.contains(&(path, *used)))
    }

    /// For a name that the run made and gave up again, and will spell differently next time: how it always begins.
    fn stem(&self, path: &[u8]) -> (BString, Shape) {
        let start = path.len() - paths::name(path).len();
        let is_file = |end: &usize| self.did(&path[..*end], [Use::Create, Use::Change]);
        let digit = path[start..]
            .iter()
            .position(u8::is_ascii_digit)
            .map(|at| start + at);
        match (start + STEM..path.len())
            .find(is_file)
            .or(digit)
            .filter(|end| *end >= start + STEM)
        {
            Some(end) => (path[..end].into(), Shape::Stem),
            None => (path.into(), Shape::Exact),
        }
    }

    fn item(&self, path: &[u8], used: Use, category: &Category) -> Option<(BString, Shape)> {
        let above = paths::ancestors(path).nth(1)?;
        let is_passing = self.did(path, [Use::Create, Use::MakeFolder])
            && self.did(path, [Use::Move, Use::Remove]);
        let stays_narrow = *category == Category::Protected || self.is_wide(above, category);
        Some(match used {
            Use::List => (path.into(), Shape::Entries),
            _ if self.is_wide(path, &Category::Ungranted) && !path.starts_with(b"/dev/") => {
                return None;
            }
            Use::Read | Use::Run => (path.into(), Shape::Exact),
            _ if is_passing && stays_narrow => self.stem(path),
            Use::MakeFolder if !is_passing => (path.into(), Shape::Made),
            Use::Create | Use::MakeFolder | Use::Move if !stays_narrow => {
                (above.into(), Shape::Tree)
            }
            _ => (path.into(), Shape::Exact),
        })
    }

    /// Lets names directly in `folder` that begin alike share a pattern.
    fn by_stems(&self, folder: &[u8], items: Items) -> Items {
        let start = paths::attach(folder, b"").len();
        let mut alike: BTreeMap<BString, Items> = BTreeMap::new();
        for item in items {
            alike
                .entry(item.0[..item.0.len().min(start + STEM)].into())
                .or_default()
                .push(item);
        }
        let shared = |group: Items| {
            let (first, last) = (&group[0].0, &group[group.len() - 1].0);
            let length = first
                .iter()
                .zip(last.iter())
                .take_while(|(one, other)| one == other)
                .count();
            let stem = &first[..length];
            let is_within_name = length > start && !stem[start..].contains(&b'/');
            let covers_more = || {
                let context = &self.policy.context;
                context
                    .workspace
                    .iter()
                    .chain([&context.home, &context.config])
                    .chain(&self.vetoed)
                    .any(|place| place.starts_with(stem))
            };
            if group.len() > MAX_IN_FOLDER && is_within_name && !covers_more() {
                vec![(stem.into(), Shape::Stem)]
            } else {
                group
            }
        };
        alike.into_values().flat_map(shared).collect()
    }

    /// The fewest patterns for `items`, which are `folder` or lie beneath it.
    fn gather(&self, folder: &[u8], items: Items, category: &Category) -> Items {
        let (mut own, mut inner) = (None, BTreeMap::<BString, Items>::new());
        for (path, shape) in items {
            match paths::relative(&path, folder)
                .and_then(|way| way.split(|byte| *byte == b'/').next())
            {
                Some(name) if !name.is_empty() => inner
                    .entry(paths::attach(folder, name))
                    .or_default()
                    .push((path, shape)),
                _ => own = own.max(Some(shape)),
            }
        }
        if let Some(shape) = own.filter(|shape| *shape > Shape::Entries || inner.is_empty()) {
            return vec![(folder.into(), shape)];
        }
        let mut found: Items = Vec::new();
        for (path, items) in inner {
            if !found
                .last()
                .is_some_and(|(stem, shape)| *shape == Shape::Stem && path.starts_with(stem))
            {
                found.extend(self.gather(&path, items, category));
            }
        }
        match found.len() {
            count if count > MAX_IN_FOLDER && !self.is_wide(folder, category) => {
                vec![(folder.into(), Shape::Tree)]
            }
            count if count > MAX_IN_WIDE && *category == Category::Ungranted => {
                self.by_stems(folder, found)
            }
            _ => found,
        }
    }

    fn pattern(&self, path: &[u8], shape: Shape) -> String {
        let (token, rest) = paths::by_place(path, &self.policy.context);
        let escaped = paths::escape(rest);
        // TOML holds only UTF-8, so any other byte becomes a wildcard for one.
        let chunks = <[u8]>::utf8_chunks(&escaped)
            .map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len()));
        // Only what exists at launch can have programs started from it.
        let holds_program = || {
            self.uses
                .iter()
                .any(|(file, used)| *used == Use::Run && paths::is_within(file, path))
        };
        let suffix = match shape {
            Shape::Entries => "/*",
            Shape::Tree => "/**",
            Shape::Made if !rest.is_utf8() || holds_program() => "/**",
            Shape::Stem => "*/**",
            Shape::Exact | Shape::Made => "",
        };
        format!("{token}{}{suffix}", chunks.collect::<String>())
    }

    /// The grants for these uses, which all need the same access.
    pub fn grants(&self, missing: &[(&BString, Use, &Verdict)]) -> Vec<AllowRule> {
        let mut by_category: BTreeMap<&Category, BTreeSet<_>> = BTreeMap::new();
        for (path, used, verdict) in missing {
            let category = match &verdict.category {
                // A grant for a tree lifts neither of these two.
                special @ (Category::Protected | Category::Secret) => special,
                _ => &Category::Ungranted,
            };
            by_category
                .entry(category)
                .or_default()
                .extend(self.item(path, *used, category));
        }
        let is_write = missing
            .first()
            .is_some_and(|(_, used, _)| used.access() == Access::Write);
        let items = by_category
            .into_iter()
            .flat_map(|(category, items)| self.gather(b"/", items.into_iter().collect(), category));
        items
            .map(|(path, shape)| self.pattern(&path, shape))
            .map(if is_write {
                AllowRule::Write
            } else {
                AllowRule::Read
            })
            .collect()
    }
}
