//! What runs leave for later runs to know. Each mark is a small file, `marks/TOPIC/DIGEST` in warden's state.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::{BString, ByteSlice};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};
use sha2::{Digest, Sha256};
use warden_policy::paths;
use warden_protocol::{Context, Named};

use crate::as_path;

/// A folder that is this much younger than its mark is another one of the same name.
const MAKING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Topic {
    /// A file that names others for the owner, and that a run has changed. It holds what the file named before.
    Written,
    /// A cache that a run has made. It holds the path.
    Cache,
    /// A blob with secrets that the owner never committed, and that a run has taken out of the index or the stash.
    Uncommitted,
    /// A branch that a run has made.
    Branch,
    /// A branch that a run has made on a remote.
    Pushed,
}

/// With musl, the standard library knows no time of birth.
fn birth_of_folder(path: &Path) -> Option<SystemTime> {
    let wanted = StatxFlags::TYPE | StatxFlags::BTIME;
    let found = rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, wanted).ok()?;
    if !StatxFlags::from_bits_retain(found.stx_mask).contains(wanted)
        || !FileType::from_raw_mode(found.stx_mode.into()).is_dir()
    {
        return None;
    }
    let seconds = Duration::from_secs(found.stx_btime.tv_sec.try_into().ok()?);
    SystemTime::UNIX_EPOCH
        .checked_add(seconds.checked_add(Duration::from_nanos(found.stx_btime.tv_nsec.into()))?)
}

fn folder_of(path: &[u8]) -> &[u8] {
    paths::ancestors(path).nth(1).unwrap_or_default()
}

pub struct Marks(PathBuf);

impl Marks {
    pub fn new(state: &Path) -> Self {
        Self(state.join("marks"))
    }

    fn folder(&self, topic: Topic) -> PathBuf {
        self.0.join(match topic {
            Topic::Written => "written",
            Topic::Cache => "caches",
            Topic::Uncommitted => "uncommitted",
            Topic::Branch => "branches",
            Topic::Pushed => "pushed",
        })
    }

    fn file(&self, topic: Topic, about: &[&[u8]]) -> PathBuf {
        self.folder(topic)
            .join(hex::encode(Sha256::digest(about.join(&0))))
    }

    pub fn has(&self, topic: Topic, about: &[&[u8]]) -> bool {
        self.file(topic, about).exists()
    }

    /// The mark is on the disk when this returns.
    pub fn put(&self, topic: Topic, about: &[&[u8]], content: &[u8]) -> io::Result<()> {
        fs::create_dir_all(self.folder(topic))?;
        let mut file = File::create(self.file(topic, about))?;
        file.write_all(content)?;
        file.sync_all()?;
        File::open(self.folder(topic))?.sync_all()
    }

    /// The content of each mark, with its file.
    pub fn all(&self, topic: Topic) -> Vec<(BString, PathBuf)> {
        let files = fs::read_dir(self.folder(topic))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        files
            .filter_map(|file| Some((fs::read(&file).ok()?.into(), file)))
            .collect()
    }

    /// Of what is named in the file or the folder at `place`, only what is named by now keeps counting.
    fn freeze(&self, context: &Context, place: &[u8]) -> io::Result<()> {
        if self.has(Topic::Written, &[place]) {
            return Ok(());
        }
        let named = context
            .named
            .iter()
            .filter(|named| named.by == place || folder_of(&named.by) == place);
        self.put(
            Topic::Written,
            &[place],
            &bstr::join("\0", named.map(|named| &named.path)),
        )
    }

    /// A run is about to change the file at `path`, in which the owner may name things.
    pub fn note_writing(&self, context: &Context, path: &[u8]) -> io::Result<()> {
        let is_naming = context
            .naming
            .iter()
            .any(|place| place == path || place == folder_of(path));
        if is_naming {
            self.freeze(context, path)
        } else {
            Ok(())
        }
    }

    /// A run is about to put a whole folder, or a link, at `path`.
    pub fn note_replacing(&self, context: &Context, path: &[u8]) -> io::Result<()> {
        let mut beneath = context
            .naming
            .iter()
            .filter(|place| paths::is_within(place, path));
        beneath.try_for_each(|place| self.freeze(context, place))
    }

    /// Whether the owner named this, and no run.
    pub fn vouches_for(&self, named: &Named) -> bool {
        [&named.by, folder_of(&named.by)].into_iter().all(|place| {
            match fs::read(self.file(Topic::Written, &[place])) {
                Ok(earlier) => earlier.split_str("\0").any(|path| named.path == path),
                Err(error) => error.kind() == io::ErrorKind::NotFound,
            }
        })
    }

    /// The caches that runs have made, and that are still the same folders.
    pub fn caches(&self) -> Vec<BString> {
        let is_same = |(path, mark): &(BString, PathBuf)| {
            let made = birth_of_folder(as_path(path));
            made.zip(mark.metadata().and_then(|mark| mark.modified()).ok())
                .is_some_and(|(made, marked)| made <= marked + MAKING_TIME)
        };
        self.all(Topic::Cache)
            .into_iter()
            .filter(is_same)
            .map(|(path, _)| path)
            .collect()
    }
}
