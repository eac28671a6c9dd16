//! One layer's folder: its header, its start, its marks, and the way to each content.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use bstr::{BString, ByteSlice};
use rustix::fs::{AtFlags, MemfdFlags, Mode, OFlags};
use warden_host::bytes_of;
use warden_protocol::text;
use warden_undo::{Bytes, Tree, content, split};

use crate::header::{Header, VERSION};
use crate::node::{Content, Node, Snapshot, time};

const HEADER: &str = "layer.json";
const START: &str = "start.jsonl";
const RUNS: &str = "runs";
const SESSION: &str = "session";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// The keeper of a run that has just ended takes a moment to let go.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_POLL: Duration = Duration::from_millis(10);

/// Something that holds of a layer until a run next works in it.
#[derive(Clone, Copy)]
pub enum Mark {
    /// All of it is on the disk.
    Synced,
    /// It holds no work that has not been applied.
    Settled,
}

pub struct Layer {
    pub folder: PathBuf,
    pub header: Header,
    root: OwnedFd,
    start: Mutex<Option<Arc<Snapshot>>>,
}

/// Removes `top` with all beneath it, whatever their modes and however deep they lie.
pub fn remove_tree(tree: &mut Tree, top: &[u8]) -> io::Result<()> {
    let Some(found) = tree.pin(top)? else {
        return Ok(());
    };
    let mut folders = Vec::new();
    let mut pending = Vec::new();
    if found.kind().is_dir() {
        pending.push(BString::from(top));
    } else {
        rustix::fs::unlinkat(&*tree.holder(top)?, split(top).1, AtFlags::empty())?;
    }
    while let Some(folder) = pending.pop() {
        let holder = tree.holder(&[&folder, &b"/."[..]].concat())?;
        for (name, _, _) in holder.with_rights(0o700, || warden_host::list(&*holder))? {
            match rustix::fs::unlinkat(&*holder, name.as_slice(), AtFlags::empty()) {
                Err(rustix::io::Errno::ISDIR) => {
                    pending.push([&folder, &b"/"[..], &name].concat().into())
                }
                removed => removed?,
            }
        }
        folders.push(folder);
    }
    for folder in folders.iter().rev() {
        rustix::fs::unlinkat(&*tree.holder(folder)?, split(folder).1, AtFlags::REMOVEDIR)?;
    }
    Ok(())
}

fn append(file: &Path, bytes: &[u8]) -> io::Result<()> {
    File::options()
        .append(true)
        .create(true)
        .open(file)?
        .write_all(bytes)
}

impl Layer {
    pub(crate) fn at(folder: PathBuf, header: Header) -> io::Result<Self> {
        Ok(Self {
            root: rustix::fs::open(&folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
            folder,
            header,
            start: Mutex::default(),
        })
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let damaged = || format!("the layer in {} is damaged", text::path(folder));
        let bytes = fs::read(folder.join(HEADER)).with_context(damaged)?;
        let header: serde_json::Value = serde_json::from_slice(&bytes).with_context(damaged)?;
        ensure!(
            header["version"] == VERSION,
            "the layer in {} needs a newer warden",
            text::path(folder)
        );
        let header = serde_json::from_value(header).with_context(damaged)?;
        Ok(Self::at(folder.into(), header)?)
    }

    pub fn save_header(&self) -> io::Result<()> {
        // To wait for the disk here would be to wait for the whole copy. `Mark::Synced` covers this too.
        let draft = self.folder.join("layer.json.new");
        fs::write(&draft, serde_json::to_vec(&self.header)?)?;
        fs::rename(draft, self.folder.join(HEADER))
    }

    /// The runs that have worked in the layer in this folder, oldest first.
    pub(crate) fn runs_in(folder: &Path) -> Vec<String> {
        let runs = fs::read_to_string(folder.join(RUNS)).unwrap_or_default();
        runs.split_whitespace().map(Into::into).collect()
    }

    pub fn runs(&self) -> Vec<String> {
        Self::runs_in(&self.folder)
    }

    /// What people call it: its latest run.
    pub fn name(&self) -> String {
        let own = || text::path(self.folder.file_name().unwrap_or_default());
        self.runs().pop().unwrap_or_else(own)
    }

    pub fn add_run(&self, run: &str) -> io::Result<()> {
        append(&self.folder.join(RUNS), format!("{run}\n").as_bytes())
    }

    /// Keeps any other run, apply or discard out of it until the result is dropped.
    pub fn lock(&self) -> Result<File> {
        let lock = File::open(&self.folder)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while lock.try_lock().is_err() {
            if Instant::now() > deadline {
                let run = self.name();
                bail!(
                    "run {run} is still going, or another command is at work on its layer; `warden stop {run}` ends it"
                );
            }
            std::thread::sleep(LOCK_POLL);
        }
        Ok(lock)
    }

    /// A run is about to work in it, so no mark holds any longer.
    pub fn begin_session(&self) -> io::Result<()> {
        let session = format!(
            "{} {:x}",
            fs::read_to_string(BOOT_ID)?.trim(),
            fastrand::u64(..)
        );
        let file = self.folder.join(SESSION);
        if !file.exists() {
            return fs::write(file, session);
        }
        warden_host::files::save(&file, session.as_bytes())?;
        File::open(&self.folder)?.sync_all()
    }

    /// Tells one run's time in the layer from another's.
    pub fn session(&self) -> String {
        fs::read_to_string(self.folder.join(SESSION)).unwrap_or_default()
    }

    fn mark_file(&self, mark: Mark) -> PathBuf {
        self.folder.join(match mark {
            Mark::Synced => "synced",
            Mark::Settled => "settled",
        })
    }

    /// When the mark was put, if it holds.
    pub fn marked(&self, mark: Mark) -> Option<SystemTime> {
        let file = self.mark_file(mark);
        let session = fs::read_to_string(&file).ok()?;
        let holds = !session.is_empty() && session == self.session();
        file.metadata().ok().filter(|_| holds)?.modified().ok()
    }

    pub fn mark(&self, mark: Mark, session: &str) -> io::Result<()> {
        warden_host::files::save(&self.mark_file(mark), session.as_bytes())
    }

    pub fn unmark(&self, mark: Mark) -> io::Result<()> {
        match fs::remove_file(self.mark_file(mark)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// Puts on the disk what the run of that session has left.
    pub fn sync(&self, session: &str) -> io::Result<()> {
        rustix::fs::syncfs(File::open(&self.folder)?)?;
        self.mark(Mark::Synced, session)
    }

    /// What to tell the owner, if the machine went down before all of it was on the disk.
    pub fn damage(&self) -> Option<String> {
        let boot = fs::read_to_string(BOOT_ID).unwrap_or_default();
        let is_whole =
            self.marked(Mark::Synced).is_some() || self.session().starts_with(boot.trim());
        (!is_whole).then(|| {
            format!(
                "the layer of run {} may be damaged: the machine went down before all of it was on the disk, \
                 so some files may be empty or missing",
                self.name()
            )
        })
    }

    /// The layer's own folder.
    pub fn tree(&self) -> io::Result<Tree> {
        Tree::under(self.root.try_clone()?)
    }

    /// The folder that is the run's root, with nothing mounted in it.
    pub fn view(&self) -> io::Result<Tree> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Tree::under(rustix::fs::openat(
            self.root.as_fd(),
            "view",
            flags,
            Mode::empty(),
        )?)
    }

    /// Where what the run has at the absolute `path` lies outside it, unless something is mounted there.
    pub fn place_in_view(&self, path: &[u8]) -> PathBuf {
        warden_host::as_path(&[bytes_of(&self.folder).as_slice(), b"/view", path].concat()).into()
    }

    /// What the view had before any run changed it.
    pub fn start(&self) -> io::Result<Arc<Snapshot>> {
        let mut known = self.start.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(start) = &*known {
            return Ok(Arc::clone(start));
        }
        let lines = fs::read(self.folder.join(START))?;
        // A full disk can leave half a line, of a file that then counts as the run's.
        let entries = lines
            .lines()
            .filter_map(|line| serde_json::from_slice(line).ok());
        let start = entries.map(|(Bytes(path), node)| (path, node)).collect();
        Ok(Arc::clone(known.insert(Arc::new(start))))
    }

    /// These have been put into the view for the run, and are no changes of its own.
    pub fn add_to_start(&self, nodes: &Snapshot) -> io::Result<()> {
        let mut lines = b"\n".to_vec();
        for (path, node) in nodes {
            serde_json::to_writer(&mut lines, &(Bytes(path.clone()), node))?;
            lines.push(b'\n');
        }
        let mut known = self.start.lock().unwrap_or_else(PoisonError::into_inner);
        *known = None;
        append(&self.folder.join(START), &lines)
    }

    /// `None` if it is no file, or if its content is no longer to be had.
    pub fn content(&self, node: &Node) -> io::Result<Option<File>> {
        let found = match &node.content {
            None => None,
            Some(Content::Packed { pack, offset }) => {
                let mut pack = File::open(self.folder.join(format!("packs/{pack}")))?;
                pack.seek(SeekFrom::Start(*offset))?;
                let size = node.size().unwrap_or(0);
                let mut copy = File::from(rustix::fs::memfd_create("packed", MemfdFlags::CLOEXEC)?);
                let is_whole = io::copy(&mut pack.take(size), &mut copy)? == size;
                copy.rewind()?;
                return Ok(is_whole.then_some(copy));
            }
            Some(Content::InLayer(path)) => return open_regular(&mut self.tree()?, path),
            Some(Content::Real { path, since }) => {
                let found = Tree::new()?.pin(path)?;
                found.filter(|file| file.kind().is_file() && time(file.stat.stx_ctime) < *since)
            }
        };
        found.as_ref().map(warden_undo::read).transpose()
    }

    /// The same as bytes, unless there are more than `limit`.
    pub fn bytes(&self, node: &Node, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let file = match node.size() {
            Some(size) if size <= limit => self.content(node)?,
            _ => None,
        };
        let Some(file) = file else { return Ok(None) };
        let mut bytes = Vec::new();
        file.take(limit).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    /// The same node, with a copy of its content that no run can change, in the layer's folder `shelf`.
    pub(crate) fn keep(&self, node: &Node, shelf: &str) -> io::Result<Node> {
        let Some(file) = self.content(node)? else {
            return Ok(node.clone());
        };
        let name = format!("{shelf}/{}", content::digest(b"", file.try_clone()?)?);
        let kept = self.folder.join(&name);
        if !kept.exists() {
            fs::create_dir_all(self.folder.join(shelf))?;
            let draft = self.folder.join(shelf).join("draft");
            content::copy(&file, &File::create(&draft)?)?;
            fs::rename(draft, kept)?;
        }
        Ok(Node {
            content: Some(Content::InLayer(Bytes(format!("/{name}").into()))),
            ..node.clone()
        })
    }

    /// Removes the layer in this folder. It loses its name first, so that it is never seen with only some of its files.
    pub fn remove(folder: &Path) -> io::Result<()> {
        let doomed = folder.with_extension("gone");
        fs::rename(folder, &doomed)?;
        remove_tree(&mut Tree::new()?, &bytes_of(doomed))
    }
}

fn open_regular(tree: &mut Tree, path: &[u8]) -> io::Result<Option<File>> {
    let file = tree.pin(path)?.filter(|file| file.kind().is_file());
    file.as_ref().map(warden_undo::read).transpose()
}
