//! Installs the files of git and of harnesses that are judged by their content.
//!
//! The run never holds a descriptor of the file that they will read: the gate writes that from its own copy.

use std::io;

use warden_host::{AddedRemotes, as_path};
use warden_policy::content::Role;
use warden_policy::operations::{FileObjection, FileOp};
use warden_policy::{Policy, paths};
use warden_protocol::Setup;
use warden_undo::Tree;

use super::changes::Change;
use super::judge::FileJudge;
use super::log::Loss;
use super::outcome::Halt;
use super::place::Place;
use super::whole_file::{content, replace};
use crate::approvals::Approvals;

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

/// Serves the rename or the link by which such a file gets new content. It leaves the old name alone.
pub fn install(
    judge: &FileJudge<'_>,
    change: &mut Change<'_>,
    from: &Place,
    to: &Place,
    role: Role,
) -> Result<(), Halt> {
    let (holder, name) = to.entry()?;
    let file = from.file()?;
    judge.may_read(from)?;
    let old = to
        .found
        .as_ref()
        .and_then(|old| content(old).ok())
        .unwrap_or_default();
    let new = content(file)?;
    judge.require(objection(
        judge.approvals,
        judge.policy,
        &to.path,
        role,
        &old,
        &new,
    ))?;
    change
        .log
        .displace(to, || replace(holder, name, file.mode(), &new))?;
    change.made(to, holder);
    Ok(())
}
