//! Writing a whole file so that a crash leaves either the old content or the new.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Replaces a file in one step, and only once the new content is on disk.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    // A draft of its own for each file, so that SELinux can label the key by its name.
    let mut draft = path.as_os_str().to_owned();
    draft.push(".draft");
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&draft)?;
    file.write_all(content)?;
    file.sync_data()?;
    fs::rename(draft, path)
}
