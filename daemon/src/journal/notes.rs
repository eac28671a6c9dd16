//! Journal entries from outside any run: of a hook, an SDK or a contract.

use anyhow::Result;
use warden_protocol::mask::masked;
use warden_protocol::{Details, Event};

use super::recorder::Recorder;
use crate::caller::{Caller, sanitize};

/// Copies only the fields with which an entry cannot pass for an answer, or for the work of a run.
pub fn record_note(recorder: &Recorder, caller: &Caller, note: Event) -> Result<()> {
    let sent = note.details;
    let details = Details {
        what: sent.what.as_deref().map(masked).map(sanitize),
        program: sent.program.map(sanitize),
        folder: sent.folder.map(sanitize),
        rule: sent.rule.map(sanitize),
        reason: sent.reason.as_deref().map(masked).map(sanitize),
        remedy: sent.remedy.as_deref().map(masked).map(sanitize),
        by: sent.by.map(sanitize),
        trace_id: sent.trace_id.map(sanitize),
        manifest_hash: sent.manifest_hash.map(sanitize),
        step_id: sent.step_id.map(sanitize),
        exit_status: sent.exit_status,
        concerns: sent.concerns.map(sanitize),
        files: sent.files.into_iter().map(sanitize).collect(),
        pid: Some(caller.peer.pid),
        ..Details::default()
    };
    let event = Event::now(note.event, note.status, details).of_user(caller.peer.uid);
    recorder.record(vec![event])
}
