//! Why the store has no record of a run. Only a run that changed nothing may pass for one with nothing to undo.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use bstr::BString;
use rustix::process::geteuid;
use warden_protocol::{Recall, text};
use warden_sys::creds;
use warden_undo::{Cause, Dropped, Store};

use super::recorded::recorded_run;

pub fn dropped(store: &Store, id: &str) -> Option<Dropped> {
    store
        .drop_list()
        .read()
        .into_iter()
        .rfind(|dropped| dropped.id == id)
}

/// The id of the record that this workspace lost last.
pub fn last_dropped(store: &Store, workspace: Option<&BString>) -> Option<String> {
    let is_here = |dropped: &Dropped| dropped.by.is_some() && dropped.workspace() == workspace;
    store
        .drop_list()
        .read()
        .into_iter()
        .rfind(is_here)
        .map(|dropped| dropped.id)
}

/// Root, with another account's `HOME`, would carry out whatever that account had written in its store.
pub fn ensure_own(state: &Path) -> Result<()> {
    let Ok(folder) = state.metadata() else {
        return Ok(());
    };
    if folder.uid() != geteuid().as_raw() {
        let account = text::visible(creds::name_of(folder.uid()));
        bail!(
            "the undo data in {} belongs to {account}; give this command as that account, with `sudo -u {}`",
            text::path(state),
            text::shell_word(&account)
        );
    }
    Ok(())
}

/// Fails if a run has no record for another reason than that it changed nothing. `state_home` holds `store`.
pub fn ensure_unchanged(store: &Store, state_home: &str, id: &str) -> Result<()> {
    if let Some(dropped) = dropped(store, id) {
        let setting = dropped
            .cause
            .map_or("[undo] max_size and max_age", Cause::setting);
        let during = dropped
            .by
            .map(|run| format!(" during run {}", text::visible(run)))
            .unwrap_or_default();
        bail!("what {id} changed is no longer saved: it was dropped{during} to keep to {setting}");
    }
    let Some(run) = recorded_run(Recall::Start(id.into()))? else {
        return Ok(());
    };
    ensure!(
        !run.launch.kernel_files,
        "run {id} had --files kernel, which saves nothing"
    );

    let is_here =
        run.uid == geteuid().as_raw() && run.launch.state_home.as_deref() == Some(state_home);
    ensure!(
        !(run.launch.isolated && is_here),
        "run {id} was isolated, and its layer is gone: it was discarded, or held no unapplied work"
    );
    let elsewhere = run.launch.state_home.filter(|theirs| theirs != state_home);
    let setting = elsewhere
        .as_ref()
        .map(|folder| format!("XDG_STATE_HOME={} ", text::shell_word(folder)));
    let command = format!("{}warden diff {id}", setting.unwrap_or_default());
    if run.uid != geteuid().as_raw() {
        let account = text::visible(creds::name_of(run.uid));
        bail!(
            "run {id} belongs to {account}, who has its undo data; use `sudo -u {} env {command}`, or the same with `undo`",
            text::shell_word(&account)
        );
    }
    if let Some(folder) = elsewhere {
        bail!(
            "run {id} has its undo data under {folder}; use `{command}`, or the same with `undo`"
        );
    }
    Ok(())
}
