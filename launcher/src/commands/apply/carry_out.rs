//! Carries out an apply. Each part can be done twice, so the next apply finishes one that was killed.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use bstr::BString;
use jiff::Timestamp;
use warden_host::as_path;
use warden_layer::{Mark, Node, Receipt, Writer};
use warden_protocol::text;
use warden_undo::{Header, Saver, Store, Tree};

use super::commits::{Checkout, Commits, Update};
use super::files::real_node;
use super::git::Difference;
use super::plan::Plan;
use super::request::Request;

/// From this many objects on, they stay a pack, as after a fetch.
const UNPACK_LIMIT: u32 = 100;
/// Where a pack's header has the number of its objects.
const COUNT_OFFSET: usize = 8;

/// The real repository computes each object's name anew, and checks that none is missing or malformed.
fn send_objects(commits: &Commits) -> Result<()> {
    let pack = commits.scratch.git.feed(
        "pack-objects --revs --stdout --quiet",
        &[],
        &commits.new_revisions(),
    )?;
    let count = pack
        .get(COUNT_OFFSET..)
        .and_then(<[u8]>::first_chunk)
        .map_or(0, |bytes| u32::from_be_bytes(*bytes));
    let words = if count < UNPACK_LIMIT {
        "unpack-objects --strict -q"
    } else {
        "index-pack --strict --stdin"
    };
    commits.real.feed(words, &[], &pack)?;
    let tips: String = commits
        .tips()
        .iter()
        .map(|tip| format!("{tip}\n"))
        .collect();
    commits
        .real
        .feed(
            "rev-list --objects --quiet --stdin --not --all",
            &[],
            tips.as_bytes(),
        )
        .map(drop)
}

/// The index comes first: once the branch has moved, a second apply would find nothing left to do.
fn move_refs(commits: &Commits, run: &str) -> Result<()> {
    if !commits.index.is_empty() {
        let line = |entry: &Difference| {
            [
                entry.mode.as_bytes(),
                b" ",
                entry.object.as_bytes(),
                b"\t",
                &entry.path,
                b"\0",
            ]
            .concat()
        };
        let lines = bstr::concat(commits.index.iter().map(line));
        commits
            .real
            .feed("update-index -z --add --replace --index-info", &[], &lines)?;
        // It fails where a file differs from its entry, which is no fault.
        commits
            .real
            .attempt("update-index -q --ignore-submodules --refresh", &[], b"")?;
    }
    let line = |Update { name, old, new, .. }: &Update| match old {
        Some(old) => [
            b"update ",
            name.as_slice(),
            b"\0",
            new.as_bytes(),
            b"\0",
            old.as_bytes(),
            b"\0",
        ]
        .concat(),
        None => [b"create ", name.as_slice(), b"\0", new.as_bytes(), b"\0"].concat(),
    };
    let reason = format!("warden apply {run}");
    let lines = bstr::concat(commits.updates.iter().map(line));
    for (stash, message) in &commits.stashes {
        commits
            .real
            .feed("stash store -m", &[message, stash.as_bytes()], b"")?;
    }
    commits
        .real
        .feed("update-ref -z --stdin -m", &[reason.as_bytes()], &lines)?;
    match &commits.checkout {
        Checkout::Switches(name, commit) if name == "HEAD" => commits.real.feed(
            "update-ref --no-deref -m",
            &[reason.as_bytes(), name, commit.as_bytes()],
            b"",
        )?,
        Checkout::Switches(name, _) => {
            commits
                .real
                .feed("symbolic-ref -m", &[reason.as_bytes(), b"HEAD", name], b"")?
        }
        Checkout::Stays | Checkout::IsLeftAlone => Vec::new(),
    };
    Ok(())
}

fn save(saver: &mut Saver, paths: &BTreeSet<BString>) -> std::io::Result<()> {
    let mut tree = Tree::new()?;
    for path in paths {
        saver.note(path, tree.pin(path)?.as_ref())?;
    }
    saver.keep_all_by_copying(&Vec::from_iter(paths.iter().cloned()), &mut tree, u64::MAX)?;
    saver.sync()
}

fn ensure_as_planned(plan: &Plan<'_>, request: &Request<'_>) -> Result<()> {
    let mut real = Tree::new()?;
    let mark = |node: &Node| {
        (
            node.state.inode,
            node.state.kind.clone(),
            (!node.is_folder()).then_some(node.state.modified),
        )
    };
    for (path, found) in &plan.files.found {
        let is_same = real_node(&mut real, path)?.as_ref().map(mark) == found.as_ref().map(mark);
        ensure!(
            is_same,
            "{} has just been edited; try again",
            request.layer.header.shown(path)
        );
    }
    for commits in &plan.commits {
        let lock = as_path(&commits.repository.own).join("index.lock");
        ensure!(
            commits.index.is_empty() || !lock.exists(),
            "another git is at work, or has left {}",
            text::path(&lock)
        );
    }
    Ok(())
}

fn change_files(plan: &Plan<'_>, request: &Request<'_>, receipt: &Receipt) -> Result<()> {
    let (layer, run) = (request.layer, request.layer.name());
    let steps = &plan.files.steps;
    let commits: Vec<&Commits> = plan
        .commits
        .iter()
        .filter(|commits| commits.has_work())
        .collect();
    let mut header = Header::new(
        &receipt.id,
        layer.header.workspace.as_ref().map(|top| &top.0),
        Timestamp::now(),
        None,
    );
    header.applies = Some(run.clone());
    let mut writer = Writer::new(
        layer,
        Tree::new()?,
        layer
            .header
            .workspace()
            .unwrap_or(&request.policy.context().home),
    );
    let mut prepare = || -> Result<Saver> {
        writer.stage(steps)?;
        writer.sync()?;
        commits
            .iter()
            .try_for_each(|commits| send_objects(commits))?;
        ensure_as_planned(plan, request)?;
        let mut paths: BTreeSet<BString> = steps.iter().map(|step| step.path.clone()).collect();
        paths.extend(commits.iter().flat_map(|commits| commits.touched_files()));
        let mut saver = Saver::new(Store::new(request.state), header.clone())?;
        save(&mut saver, &paths).context("what is there now cannot be saved for undo")?;
        ensure_as_planned(plan, request)?;
        if request.branch.is_none() {
            layer.save_receipt(receipt)?;
        }
        Ok(saver)
    };
    let mut saver = prepare().context("nothing was changed")?;

    let failures = writer.place(steps, &|| saver.show_progress());
    let moved = match failures.first_key_value() {
        Some((path, error)) => Err(anyhow::anyhow!(
            "cannot write {}: {error}",
            layer.header.shown(path)
        )),
        None => commits
            .iter()
            .try_for_each(|commits| move_refs(commits, &run)),
    };
    saver.show_progress();
    let sealed = saver.seal(&mut Tree::new()?);
    if let Err(error) = moved {
        bail!(
            "applied in part: {error:#}. `warden apply {run}` goes on from there, and `warden undo {}` takes it back",
            receipt.id
        );
    }
    sealed.context("it is applied, but could not be recorded in full")
}

/// Gives the name of its record in the undo store.
pub fn carry_out(plan: &Plan<'_>, request: &Request<'_>) -> Result<String> {
    let layer = request.layer;
    let begun = layer
        .receipts()
        .pop()
        .filter(|receipt| !receipt.is_complete() && request.branch.is_none());
    let mut receipt = begun.unwrap_or_else(|| Receipt::new(&format!("{:08x}", fastrand::u32(..))));
    receipt.merged.extend(plan.files.merged.clone());
    let id = receipt.id.clone();
    if plan.has_work() {
        change_files(plan, request, &receipt)?;
    }
    if !plan.taken.is_empty() {
        layer.complete_receipt(receipt, &plan.taken)?;
    }
    if plan.is_whole {
        layer.mark(Mark::Settled, &layer.session())?;
    }
    Ok(id)
}
