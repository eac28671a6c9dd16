//! Copies real files into a view, and keeps what each held for a later merge.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use rustix::fs::{FileType, Mode, OFlags, Timespec, Timestamps};
use warden_host::Pinned;
use warden_undo::{Bytes, Kind, State, Time, Tree, content, split};

use crate::layer::Layer;
use crate::node::{Content, MAX_PACKED, Node, time};

/// So many bytes are gathered for one write to the pack.
const PACK_BUFFER: usize = 1 << 20;

pub struct Copier {
    pub real: Tree,
    pub view: Tree,
    /// When the copying began. A large file that has changed after that is not the one that the run found.
    since: Time,
    pack: io::BufWriter<File>,
    pack_number: u32,
    pack_length: u64,
}

impl Copier {
    pub fn new(layer: &Layer, since: Time) -> io::Result<Self> {
        let pack_number = fastrand::u32(..);
        let pack = File::create_new(layer.folder.join(format!("packs/{pack_number}")))?;
        Ok(Self {
            real: Tree::new()?,
            view: layer.view()?,
            since,
            pack: io::BufWriter::with_capacity(PACK_BUFFER, pack),
            pack_number,
            pack_length: 0,
        })
    }

    /// What is at `path` in the view, which has no content of its own.
    pub fn node_at(&mut self, path: &[u8]) -> io::Result<Node> {
        let made = self.view.pin(path)?.ok_or(io::ErrorKind::NotFound)?;
        let node = Node::of(&made, Content::InLayer(Bytes::from(path)))?;
        Ok(Node {
            content: None,
            ..node
        })
    }

    fn create(&mut self, path: &[u8]) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let holder = self.view.holder_of_new(path)?;
        Ok(rustix::fs::openat(&*holder, split(path).1, flags, Mode::from_raw_mode(0o600))?.into())
    }

    fn finish_file(copy: File, like: &State, content: Content) -> io::Result<Node> {
        let modified = Timespec {
            tv_sec: like.modified.0,
            tv_nsec: like.modified.1.into(),
        };
        for (name, value) in &like.attributes {
            // An access list may name users who have no name in the view.
            let _ = rustix::fs::fsetxattr(&copy, &**name, value, rustix::fs::XattrFlags::empty());
        }
        rustix::fs::fchmod(&copy, Mode::from_raw_mode(like.mode))?;
        let times = Timestamps {
            last_access: modified,
            last_modification: modified,
        };
        rustix::fs::futimens(&copy, &times)?;
        let copy = Pinned::of(copy.into())?;
        let state = if like.attributes.is_empty() {
            State::without_attributes(&copy)?
        } else {
            State::of(&copy)?
        };
        Ok(Node {
            state,
            changed: time(copy.stat.stx_ctime),
            content: Some(content),
            is_masked: false,
        })
    }

    /// Makes a file that has the mode and the time of `like`.
    pub fn put(&mut self, path: &[u8], like: &State, bytes: &[u8]) -> io::Result<Node> {
        let mut copy = self.create(path)?;
        copy.write_all(bytes)?;
        self.pack.write_all(bytes)?;
        let content = Content::Packed {
            pack: self.pack_number,
            offset: self.pack_length,
        };
        self.pack_length += bytes.len() as u64;
        Self::finish_file(copy, like, content)
    }

    fn copy_file(&mut self, path: &[u8], real: &Pinned) -> io::Result<Option<Node>> {
        let file = match warden_undo::read(real) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(None),
            file => file?,
        };
        let has_attributes = rustix::fs::flistxattr_query(&file).is_ok_and(|length| length > 0);
        let like = if has_attributes {
            State::of(real)?
        } else {
            State::without_attributes(real)?
        };
        if real.stat.stx_size <= MAX_PACKED {
            let mut bytes = Vec::with_capacity(real.stat.stx_size as usize);
            file.take(real.stat.stx_size).read_to_end(&mut bytes)?;
            return self.put(path, &like, &bytes).map(Some);
        }
        let copy = self.create(path)?;
        content::copy(&file, &copy)?;
        let content = Content::Real {
            path: path.into(),
            since: self.since,
        };
        Self::finish_file(copy, &like, content).map(Some)
    }

    /// Copies anything but a folder. Gives `None` if it is gone, is closed to the user, or is a device.
    pub fn copy(&mut self, path: &[u8]) -> io::Result<Option<Node>> {
        let Some(real) = self.real.pin(path)? else {
            return Ok(None);
        };
        if real.kind().is_file() {
            return self.copy_file(path, &real);
        }
        let like = State::of(&real)?;
        let (holder, name) = (self.view.holder_of_new(path)?, split(path).1);
        match &like.kind {
            Kind::Link(target) => rustix::fs::symlinkat(&**target, holder.as_fd(), name)?,
            Kind::Fifo | Kind::Socket => {
                rustix::fs::mknodat(holder.as_fd(), name, real.kind(), Mode::empty(), 0)?
            }
            _ => return Ok(None),
        }
        self.stamp(path, &like).map(Some)
    }

    /// Gives the copy at `first` the further name `path`. Both have the resulting node.
    pub fn link(&mut self, first: &[u8], node: &Node, path: &[u8]) -> io::Result<Node> {
        let (from, to) = (self.view.holder(first)?, self.view.holder(path)?);
        rustix::fs::linkat(
            &*from,
            split(first).1,
            &*to,
            split(path).1,
            rustix::fs::AtFlags::empty(),
        )?;
        Ok(Node {
            content: node.content.clone(),
            ..self.node_at(path)?
        })
    }

    /// Makes a folder that is open to the user, for `stamp` to finish once it is filled. Returns whether it is new.
    pub fn make_folder(&mut self, path: &[u8]) -> io::Result<bool> {
        match self.view.pin(path)?.map(|found| found.kind()) {
            Some(FileType::Directory) => return Ok(false),
            Some(_) => return Err(io::ErrorKind::NotADirectory.into()),
            None => {}
        }
        let holder = self.view.holder(path)?;
        rustix::fs::mkdirat(&*holder, split(path).1, Mode::from_raw_mode(0o700))?;
        Ok(true)
    }

    /// Gives what is at `path` in the view the mode, the attributes and the time of `like`.
    pub fn stamp(&mut self, path: &[u8], like: &State) -> io::Result<Node> {
        let made = self.view.pin(path)?.ok_or(io::ErrorKind::NotFound)?;
        let own = State {
            // No other group has a name in the view.
            group: made.stat.stx_gid,
            ..like.clone()
        };
        own.stamp(&made)?;
        self.node_at(path)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.pack.flush()
    }
}
