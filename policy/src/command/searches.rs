//! Tells a program that goes through whole folders from one that was given its file.

use bstr::BString;

use super::circumstances::Scope;
use super::judge::Judge;
use crate::{NoFacts, Policy, paths};

impl Policy {
    /// The places that a command searches, as written. `None` if it is no search.
    pub fn searched(&self, name: &[u8], words: &[BString], folder: &[u8]) -> Option<Vec<BString>> {
        let (view, judge) = (
            self.view(name, None, words, folder),
            Judge::new(self, &NoFacts, Scope::Exec),
        );
        let found = self
            .commands()
            .effect_index
            .find(&view, self.matcher(), |_| true);
        let effects = found
            .iter()
            .map(|(item, ..)| &self.commands().effects[*item]);
        let mut selectors = effects
            .filter(|effect| !self.matcher().excepts(&effect.unless, &view))
            .map(|effect| {
                if effect.recursive && !effect.reads.is_empty() {
                    &effect.reads
                } else {
                    &effect.walks
                }
            })
            .filter(|selectors| !selectors.is_empty())
            .peekable();
        selectors.peek()?;
        let places = selectors.flat_map(|selectors| judge.select(selectors, &view));
        Some(
            places
                .map(|place| paths::attach(&view.folder, &place))
                .chain([view.folder.clone()])
                .collect(),
        )
    }
}
