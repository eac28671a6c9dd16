//! Settings that are read from files, and stay in force while those have an error.

use std::sync::Arc;

use anyhow::Result;

use super::lock::Lock;
use super::notifier::Notifier;

#[derive(Default)]
struct Current<T> {
    settings: Arc<T>,
    error: Option<String>,
}

#[derive(Default)]
pub struct Reloadable<T> {
    /// Reports each reload.
    pub changes: Notifier,
    current: Lock<Current<T>>,
}

impl<T> Reloadable<T> {
    /// Takes the result of reading the files, and gives back its error.
    pub fn reload(&self, read: Result<T>) -> Result<()> {
        let result = self.current.update(|current| {
            current.error = read.as_ref().err().map(|error| format!("{error:#}"));
            current.settings = Arc::new(read?);
            Ok(())
        });
        self.changes.notify();
        result
    }

    /// The last good ones.
    pub fn settings(&self) -> Arc<T> {
        Arc::clone(&self.current.lock().settings)
    }

    /// Why the last reload kept the earlier settings.
    pub fn error(&self) -> Option<String> {
        self.current.lock().error.clone()
    }
}
