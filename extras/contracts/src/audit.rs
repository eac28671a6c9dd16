//! `.warden/audit.jsonl`: a journal of one project's contracts. Its key and its head lie in warden's state, out of the project's reach.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use warden_journal::{Journal, Limits, project_anchor};
use warden_protocol::{Event, text};

use crate::Site;

const SIZE: u64 = 256_000_000;
/// What is of this checkout alone.
const IGNORED: &str = "/audit*\n/counters\n/locks\n";

fn try_append(file: &Path, events: Vec<Event>, site: &Site) -> Result<()> {
    site.user.create_state()?;
    fs::create_dir_all(site.user.state.join("audits"))?;
    let _lock = warden_host::files::lock_folder(&site.own(""))?;
    let anchor = project_anchor(file, &site.user.state);
    if !site.own(".gitignore").exists() {
        warden_host::files::save(&site.own(".gitignore"), IGNORED.as_bytes())?;
    }
    let is_ours = fs::read(file.with_extension("pub")).ok()
        == Some(fs::read(anchor.with_extension("pub")).unwrap_or_default());
    let is_anchored = file.exists() && anchor.with_extension("head").exists();
    if !is_ours && !is_anchored {
        // It is a new checkout, or a copy with another's entries, which are kept beside the new ones.
        let now = jiff::Timestamp::now().as_millisecond();
        let aside = site.own(&format!("audit.{now}.jsonl"));
        for extension in ["jsonl", "head", "pub"] {
            let _ = fs::rename(
                file.with_extension(extension),
                aside.with_extension(extension),
            );
        }
        // The earlier checkout's key and head are kept, for whoever has a copy of its entries.
        for extension in ["key", "pub", "head"] {
            let kept = anchor.with_extension(format!("{now}.{extension}"));
            let _ = fs::rename(anchor.with_extension(extension), kept);
        }
    }
    anyhow::ensure!(!file.is_symlink(), "it is a link");
    let mut journal = Journal::open_anchored(file, &anchor, Limits::for_total(SIZE))?;
    journal.append(events).and_then(|()| journal.sync())?;
    // With these a copy of the folder can be verified elsewhere.
    for extension in ["pub", "head"] {
        let content = fs::read(anchor.with_extension(extension))?;
        warden_host::files::save(&file.with_extension(extension), &content)?;
    }
    Ok(())
}

pub fn append(events: Vec<Event>, site: &Site) -> Result<()> {
    let file = site.own("audit.jsonl");
    try_append(&file, events, site).with_context(|| format!("cannot write {}", text::path(&file)))
}
