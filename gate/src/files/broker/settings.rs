//! Installs the files of git and of harnesses that are judged by their content, and masked files.
//!
//! The run never holds a descriptor of the file that they will read: the gate writes that from its own copy.

use super::masks::{Masked, object_to_loss};
use crate::secrets::Shown;
use rustix::fs::OFlags;
use std::io;
use std::os::fd::AsFd;
use warden_sys::lease;

use warden_host::{AddedRemotes, as_path};
use warden_policy::content::Role;
use warden_policy::operations::{FileObjection, FileOp};
use warden_policy::{Policy, paths};
use warden_protocol::Setup;
use warden_undo::Tree;

use super::changes::Change;
use super::judge::FileJudge;
use super::log::Loss;
use super::whole_file::{content, replace};
use crate::approvals::Approvals;
use crate::files::outcome::Halt;
use crate::files::place::Place;

/// Notes the remotes that `new` adds to git's settings, so that no later run takes them for the owner's.
fn note_remotes(setup: &Setup, path: &[u8], old: &[u8], new: &[u8]) -> io::Result<()> {
    AddedRemotes::new(as_path(&setup.state)).note_change(&setup.context, path, old, new)
}

/// Why `new` may not replace `old` at `path`.
pub fn objection(
    approvals: &Approvals,
    policy: &Policy,
    path: &[u8],
    role: Role,
    old: &[u8],
    new: &[u8],
) -> Option<FileObjection> {
    let noted = if role == Role::Settings {
        note_remotes(&approvals.run.setup, path, old, new)
    } else {
        Ok(())
    };
    if let Some(objection) = policy.rule_on_content(path, role, old, new, approvals.view.facts()) {
        return Some(objection);
    }
    let reason = format!(
        "it adds a remote, which later runs would take for the owner's: {}",
        noted.err()?
    );
    policy.object_to_content(path, new, reason)
}

/// Whether a config that a folder brings with it is harmless. If so, it is made the gate's own copy.
pub fn carry_settings(
    judge: &FileJudge<'_>,
    change: &mut Change<'_>,
    tree: &mut Tree,
    old: &[u8],
    new: &[u8],
) -> Result<bool, Halt> {
    if judge.policy.content_role(&judge.caller, new) != Some(Role::Settings) {
        return Ok(false);
    }
    let Some(holder) = tree.pin(&paths::join(old, b".."))? else {
        return Ok(false);
    };
    let place = Place::named(old.into(), tree.pin(old)?, holder, paths::name(old).into());
    let file = place.file()?;
    let Ok(settings) = content(file) else {
        return Ok(false);
    };
    if objection(
        judge.approvals,
        judge.policy,
        new,
        Role::Settings,
        b"",
        &settings,
    )
    .is_some()
        || judge
            .rule_on(FileOp::Remove, old, Some(file))
            .objection()
            .is_some()
    {
        return Ok(false);
    }
    change.log.save(&place, Loss::Content)?;
    let (holder, name) = place.entry()?;
    if replace(holder, name, file.mode(), &settings).is_err() {
        return Ok(false);
    }
    change.made(&place, holder);
    Ok(true)
}

/// What is to be stored when the file at `from` takes the place of a masked one, if that is not its own content.
pub fn restored(judge: &FileJudge<'_>, from: &Place, to: &Place) -> Result<Option<Vec<u8>>, Halt> {
    let file = from.file()?;
    let Some(target) = Masked::at(judge, to).filter(|_| file.kind().is_file()) else {
        return Ok(None);
    };
    if let Some(replaced) = &to.found {
        target.look(replaced)?;
    }
    let (written, is_runs_own) = match Masked::at(judge, from) {
        Some(source) => source
            .look(file)
            .map(|(written, shown)| (written, matches!(shown, Shown::AsItIs)))?,
        None => (
            content(file).unwrap_or_default(),
            judge
                .rule_on(FileOp::Read, &from.path, Some(file))
                .objection()
                .is_none(),
        ),
    };
    let (restored, had_secrets) = judge.approvals.secrets.with_vault(|vault| {
        if is_runs_own {
            vault.note_written(&to.path, target.format(), &written);
        }
        (
            vault.restore(&to.path, target.format(), &written),
            vault.knows(&to.path),
        )
    });
    let is_unfinished = || {
        file.open(OFlags::RDONLY | OFlags::NONBLOCK)
            .and_then(|opened| lease::has_writer(opened.as_fd()))
            .unwrap_or(false)
    };
    let keys = match restored {
        Ok(restored) if restored != written => return Ok(Some(restored)),
        // What its writer has yet to flush would be stored as it is.
        Ok(_) if had_secrets && written.is_empty() && is_unfinished() => vec!["any".into()],
        Ok(_) => return Ok(None),
        Err(keys) => keys,
    };
    judge
        .require(Some(object_to_loss(&to.path, &written, &keys)))
        .map(|()| None)
}

/// Serves the rename or the link by which such a file gets new content. It leaves the old name alone.
pub fn install(
    judge: &FileJudge<'_>,
    change: &mut Change<'_>,
    from: &Place,
    to: &Place,
    role: Option<Role>,
) -> Result<(), Halt> {
    let (holder, name) = to.entry()?;
    let file = from.file()?;
    let old = to
        .found
        .as_ref()
        .and_then(|old| content(old).ok())
        .unwrap_or_default();
    let new = match restored(judge, from, to)? {
        Some(restored) => restored,
        None => content(file)?,
    };
    match Masked::at(judge, from) {
        Some(masked) => masked.may_move(file, &to.path)?,
        None => _ = judge.may_read(from)?,
    }
    match role {
        Some(role) => judge.require(objection(
            judge.approvals,
            judge.policy,
            &to.path,
            role,
            &old,
            &new,
        ))?,
        None => _ = judge.may_change_name(to, FileOp::Create)?,
    }
    change
        .log
        .displace(to, || replace(holder, name, file.mode(), &new))?;
    change.made(to, holder);
    Ok(())
}
