//! `--isolated`. The run has a private view, so no file call is judged. The gate only makes the few that the view's
//! mounts would refuse, and a plain folder would not.

mod moves;
mod reveal;
mod sign_ins;
mod work;

use std::io;
use std::sync::Mutex;

use anyhow::Result;
use libc::c_long;
use rustix::fs::{AtFlags, Gid, Uid};
use warden_host::as_path;
use warden_layer::{Layer, Layers, Mark};
use warden_protocol::Isolated as IsolatedSetup;
use warden_sys::notify::Call;

use self::moves::Mover;
use self::sign_ins::SignIns;
use self::work::LayerWork;
use super::account::record_changes;
use super::backend::FileBackend;
use super::caller::Caller;
use super::calls::{Alteration, RENAMEAT, Request, Target};
use super::resolve::Resolver;
use crate::approvals::Approvals;
use crate::secrets::Traces;
use crate::support::{errno, forever, lock};
use crate::workers::Workers;

/// The calls that are trapped, beside an `unlinkat` that removes a folder.
pub const CALLS: &[c_long] = &[
    RENAMEAT,
    libc::SYS_renameat2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rmdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
];

pub struct Isolated {
    approvals: &'static Approvals,
    workers: &'static Workers,
    layer: &'static Layer,
    /// That of this run in the layer.
    session: String,
    sign_ins: &'static SignIns,
    traces: Traces,
    revealing: Mutex<()>,
}

impl Isolated {
    pub fn start(
        setup: &IsolatedSetup,
        approvals: &'static Approvals,
        workers: &'static Workers,
    ) -> Result<&'static Self> {
        let layer = forever(Layer::open(as_path(&setup.layer))?);
        approvals
            .view
            .facts()
            .consult(forever(LayerWork { approvals, layer }));
        Ok(forever(Self {
            approvals,
            workers,
            layer,
            session: layer.session(),
            sign_ins: SignIns::start(approvals, layer, &setup.sign_ins)?,
            traces: Traces::default(),
            revealing: Mutex::default(),
        }))
    }

    fn resolver<'a>(&'a self, call: &'a Call) -> Resolver<'a> {
        Resolver {
            approvals: self.approvals,
            view: self.approvals.view,
            caller: Caller {
                call,
                may_wait: false,
            },
        }
    }

    /// Only the run's own user and group have a name in the view, and the kernel calls any other invalid there.
    fn change_owner(
        &self,
        call: &Call,
        target: &Target,
        user: u32,
        group: u32,
    ) -> Option<io::Result<()>> {
        let is_known = |id: u32, own: u32| id == u32::MAX || id == own;
        if is_known(user, rustix::process::geteuid().as_raw())
            && is_known(group, rustix::process::getegid().as_raw())
        {
            return None;
        }
        let place = self.resolver(call).find(target).ok()?;
        let inode = place.file().ok()?.inode();
        // By its name in the view, since a descriptor may be of a real file that the run was started with.
        let file = self
            .approvals
            .view
            .tree()
            .ok()?
            .pin(&place.path)
            .ok()
            .flatten();
        let Some(file) =
            file.filter(|file| file.inode() == inode && self.layer.is_writable(&place.path))
        else {
            return Some(Err(errno(libc::EPERM)));
        };
        let user = (user != u32::MAX).then(|| Uid::from_raw(user));
        let group = (group != u32::MAX).then(|| Gid::from_raw(group));
        Some(rustix::fs::chownat(&file, c"", user, group, AtFlags::EMPTY_PATH).map_err(Into::into))
    }

    /// Journals the files that a placeholder has got into.
    fn trace_placeholders(&self) -> io::Result<()> {
        let Approvals {
            secrets,
            rules,
            view,
            link,
            ..
        } = *self.approvals;
        if secrets.is_empty() {
            return Ok(());
        }
        let policy = rules.policy();
        let changes = self
            .layer
            .compare(&policy, &*self.layer.start()?, &[])?
            .changes;
        let is_plain = |change: &warden_layer::Change| {
            change
                .after
                .as_ref()
                .is_some_and(|node| node.size().is_some())
                && !change.before.as_ref().is_some_and(|node| node.is_masked)
        };
        let changed = changes
            .into_iter()
            .filter(is_plain)
            .map(|change| change.path)
            .collect();
        for event in self.traces.search(changed, secrets, &policy, view.facts()) {
            link.record(event);
        }
        Ok(())
    }

    /// A layer with work in it goes to the disk. One with none is marked, so that it need not be kept.
    fn conclude(&self) -> io::Result<()> {
        let policy = self.approvals.rules.policy();
        let compared = self.layer.compare(&policy, &self.layer.applied()?, &[]);
        if let Ok(compared) = &compared {
            record_changes(
                self.approvals.link,
                self.layer.changed_files(&compared.changes),
            );
        }
        match compared {
            Ok(compared) if compared.changes.is_empty() && compared.left.is_empty() => {
                self.layer.mark(Mark::Settled, &self.session)?
            }
            Ok(compared) if compared.changes.is_empty() => {
                self.layer.mark(Mark::Settled, &self.session)?;
                self.layer.sync(&self.session)?
            }
            _ => self.layer.sync(&self.session)?,
        }
        Layers::new(as_path(&self.approvals.run.setup.state)).drop_settled(policy.undo.age);
        Ok(())
    }
}

impl FileBackend for Isolated {
    /// Whatever is in doubt is left to the kernel, which keeps it within the view.
    fn serve(&'static self, call: Call) {
        let mover = Mover {
            layer: self.layer,
            view: self.approvals.view,
        };
        let result = match Request::read(&call) {
            Ok(Request::Alter(target, Alteration::Owner(user, group))) => {
                self.change_owner(&call, &target, user, group)
            }
            Ok(Request::Remove(name, flags)) => {
                mover.remove_mount_point(&self.resolver(&call), &name, flags)
            }
            Ok(Request::Rename(from, to, flags)) => {
                match mover.plan(&self.resolver(&call), &from, &to, flags) {
                    // It may have to copy a large folder.
                    Some(planned) => {
                        return self
                            .workers
                            .run(move || call.finish(mover.rename(&planned).map(|()| 0)));
                    }
                    None => None,
                }
            }
            _ => None,
        };
        match result {
            Some(result) => call.finish(result.map(|()| 0)),
            None => call.proceed(),
        }
    }

    fn saves_changes(&self) -> bool {
        true
    }

    fn floor_holds(&self, _path: &[u8]) -> bool {
        true
    }

    fn layer(&self) -> Option<&Layer> {
        Some(self.layer)
    }

    fn reveal(&self, path: &[u8]) {
        let _turn = lock(&self.revealing);
        if let Err(error) = reveal::reveal(self.layer, self.approvals, path) {
            let path = warden_protocol::text::visible(path);
            let news =
                format!("{path} was approved, but could not be put into this run's view: {error}.");
            self.approvals.inbox.add(news, true);
        }
    }

    fn flush(&self) {
        self.sign_ins.sync();
        if let Err(error) = self.trace_placeholders() {
            tracing::warn!(%error, "the layer was not searched for placeholders");
        }
    }

    fn end(&self) {
        self.sign_ins.end(&self.session);
        if let Err(error) = self.conclude() {
            tracing::warn!(%error, "the layer is not on the disk yet");
        }
    }
}
