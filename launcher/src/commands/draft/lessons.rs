//! Reads what the gate notes, while the run goes on.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use tempfile::NamedTempFile;
use warden_policy::draft::{Lesson, Need};
use warden_protocol::places::UserFolders;

pub struct Lessons {
    /// It lies in warden's state, out of the run's reach, and is locked for as long as its draft lasts.
    file: NamedTempFile,
    /// A line that has yet to be finished.
    partial: Vec<u8>,
    places: HashMap<Need, usize>,
    /// Each need once, in the order first seen.
    pub all: Vec<Lesson>,
}

impl Lessons {
    pub fn create(user: &UserFolders) -> io::Result<Self> {
        let folder = user.state.join("drafts");
        user.create_state()
            .and_then(|()| fs::create_dir_all(&folder))?;
        let sweeping = fs::File::open(&folder)?;
        sweeping.lock()?;
        for left in fs::read_dir(&folder)?.flatten().map(|entry| entry.path()) {
            if fs::File::open(&left).is_ok_and(|file| file.try_lock().is_ok()) {
                let _ = fs::remove_file(left);
            }
        }
        let file = NamedTempFile::new_in(folder)?;
        file.as_file().lock()?;
        Ok(Self {
            file,
            partial: Vec::new(),
            places: HashMap::new(),
            all: Vec::new(),
        })
    }

    pub fn file(&self) -> &Path {
        self.file.path()
    }

    /// Returns whether there is a new need.
    pub fn catch_up(&mut self) -> bool {
        let before = self.all.len();
        let mut reader = BufReader::new(self.file.as_file());
        while reader.read_until(b'\n', &mut self.partial).is_ok() && self.partial.ends_with(b"\n") {
            if let Ok(lesson) = serde_json::from_slice::<Lesson>(&self.partial) {
                let place = *self
                    .places
                    .entry(lesson.need.clone())
                    .or_insert(self.all.len());
                match self.all.get_mut(place) {
                    Some(known) => known.count += lesson.count,
                    None => self.all.push(lesson),
                }
            }
            self.partial.clear();
        }
        self.all.len() > before
    }
}
