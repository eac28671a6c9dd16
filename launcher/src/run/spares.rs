//! Empty folders that the floor holds. A Landlock rule follows its folder, so a program can be run from one wherever
//! the gate moves it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::BString;
use warden_host::bytes_of;

const COUNT: usize = 16;
/// A run that was killed has left its own. No run lasts this long.
const MAX_AGE: Duration = Duration::from_secs(90 * 24 * 3600);

/// Adds them to `readable`, and gives the folder that holds them. A run can do without.
pub fn make(state: &Path, readable: &mut BTreeSet<BString>) -> Option<PathBuf> {
    let all = fs::canonicalize(state).ok()?.join("spares");
    fs::create_dir_all(&all).ok()?;
    for entry in fs::read_dir(&all).ok()?.flatten() {
        let age = entry
            .metadata()
            .and_then(|folder| folder.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > MAX_AGE) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let holder = tempfile::tempdir_in(all).ok()?.keep();
    let made = (0..COUNT)
        .map(|number| holder.join(number.to_string()))
        .filter(|spare| fs::create_dir(spare).is_ok());
    readable.extend(made.map(bytes_of));
    Some(holder)
}
