//! `warden audit verify`, `query` and `export`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use warden_client::journal::{own_journal, pending_alerts, recall};
use warden_client::output::{print, print_json, say};
use warden_journal::alerts;
use warden_protocol::places::UserFolders;
use warden_protocol::text::{local_time, name_of};
use warden_protocol::{
    Client, EarlierKey, Entry, Fault, Filter, Link, Mode, Recall, Reply, Request, Signer,
    Verification, Who, daemon, exit, text, unexpected,
};
use warden_sys::creds;

use super::audit_summary;
use crate::cli::{Audit, AuditAction, Format, Selection};

const COLUMNS: [&str; 28] = [
    "seq",
    "time",
    "event",
    "status",
    "run",
    "uid",
    "what",
    "program",
    "folder",
    "workspace",
    "pid",
    "rule",
    "reason",
    "remedy",
    "card",
    "answer",
    "by",
    "exit_status",
    "prev",
    "hash",
    "device",
    "trace_id",
    "manifest_hash",
    "step_id",
    "user",
    "approver",
    "concerns",
    "files",
];

/// Verifies a journal, and gives `visit` the entries that `filter` selects. With no `path` it is the caller's own.
pub fn read_journal(
    path: Option<&Path>,
    filter: Option<Filter>,
    mut visit: impl FnMut(Entry) -> Result<()>,
) -> Result<Verification> {
    let client = if path.is_some() {
        Client::find().ok().flatten()
    } else {
        Client::find()?
    };
    if let Some(mut client) = client {
        if path.is_none() {
            let mut reply = client.request(&filter.map_or(Request::Verify, Request::Query))?;
            loop {
                match reply {
                    Reply::Entry(entry) => visit(*entry)?,
                    Reply::Verified(verification) => return Ok(verification),
                    _ => return Err(unexpected().into()),
                }
                reply = client.reply()?;
            }
        }
        // The path may be the live journal's, whose head should not lag behind it.
        let _ = client.request(&Request::Flush);
    }
    let own = own_journal()?;
    if path.is_none() && own.parent().is_some_and(|folder| !folder.exists()) {
        return Ok(Verification::default());
    }
    let path = path.unwrap_or(&own);
    let has_own_anchor = ["head", "pub"]
        .iter()
        .any(|extension| path.with_extension(extension).exists());
    // A project's audit file that was written here has its anchor where the project cannot reach it.
    let kept = UserFolders::find().map(|user| warden_journal::project_anchor(path, &user.state));
    let kept = kept
        .ok()
        .filter(|anchor| anchor.with_extension("head").exists());
    let anchor = kept
        .as_deref()
        .unwrap_or(if has_own_anchor { path } else { &own });
    let mut result = Ok(());
    let verification = warden_journal::read(path, anchor, |entry| {
        if filter
            .as_ref()
            .is_some_and(|filter| filter.matches(&entry.event))
        {
            result = visit(entry);
        }
        if result.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    result.map(|()| verification)
}

/// A journal that was rewritten and signed anew verifies, and no longer has an entry that was copied elsewhere.
fn check_anchor(path: Option<&Path>, anchor: &Link) -> Result<Option<Fault>> {
    let mut found = None;
    let verification = read_journal(path, Some(Filter::default()), |entry| {
        found = found
            .take()
            .or((entry.seq == anchor.seq).then_some(entry.hash));
        Ok(())
    })?;
    ensure!(
        anchor.seq > verification.pruned,
        "entry {} has been pruned, so give a later one",
        anchor.seq
    );
    let problem = match found {
        Some(hash) if hash == anchor.hash => return Ok(None),
        Some(_) => "has another hash than the anchor, so the journal was rewritten",
        None if path.is_none()
            && !rustix::process::geteuid().is_root()
            && Client::find()?.is_some_and(|client| client.welcome.mode == Mode::System) =>
        {
            bail!(
                "entry {} is not there, or is another account's; root can tell which",
                anchor.seq
            )
        }
        None => "is not there",
    };
    let file = text::path(path.map_or_else(own_journal, |path| Ok(path.into()))?);
    Ok(Some(Fault {
        file,
        line: None,
        seq: Some(anchor.seq),
        problem: format!("entry {} {problem}", anchor.seq),
    }))
}

fn verify(path: Option<&Path>, anchor: Option<&Link>, as_json: bool) -> Result<u8> {
    let mut found = read_journal(path, None, |_| Ok(()))?;
    if path.is_none() && found.unsigned_bytes > 0 && found.fault.is_none() {
        // A daemon that starts recovers what a crash has torn.
        daemon::connect()?;
        found = read_journal(None, None, |_| Ok(()))?;
    }
    if let Some(anchor) = anchor
        && found.fault.is_none()
    {
        found.fault = check_anchor(path, anchor)?;
    }
    let Verification {
        entries,
        unsigned_bytes,
        key,
        earlier_keys,
        signers,
        fault,
        ..
    } = found;
    let alerts = if path.is_none() {
        pending_alerts()?
    } else {
        Vec::new()
    };
    let error = fault.as_ref().map(ToString::to_string);
    if as_json {
        print_json(
            &json!({ "valid": fault.is_none(), "entries": entries, "error": error, "brokenAt": fault, "unsignedBytes": unsigned_bytes, "key": key, "earlierKeys": earlier_keys, "devices": signers, "alerts": alerts }),
        )?;
    } else if fault.is_none() {
        match key {
            Some(key) => print(format_args!(
                "The journal is intact: {entries} entries, signed by {key}."
            ))?,
            None if alerts.is_empty() => print("The journal is intact: 0 entries.")?,
            None => print("There is no journal.")?,
        }
        for EarlierKey { key, last_entry } in &earlier_keys {
            print(format_args!(
                "Its key changed after entry {last_entry}. Until then it was signed by {key}."
            ))?;
        }
        for Signer {
            by,
            uid,
            approved,
            denied,
            key,
        } in &signers
        {
            let by = text::visible(by);
            print(format_args!(
                "The {by} signed {approved} yes and {denied} no for uid {uid}, with the key {key}."
            ))?;
        }
    }
    match error {
        Some(error) => say(format_args!(
            "the journal is broken at {error}. Entries that verify: {entries}"
        )),
        None if unsigned_bytes > 0 => say(format_args!(
            "the last {unsigned_bytes} bytes are not signed: a write in progress, or torn by a crash"
        )),
        None => {}
    }
    if !as_json && !alerts.is_empty() {
        for alert in &alerts {
            say(format_args!("alert: {alert}"));
        }
        say(alerts::ADVICE);
    }
    Ok(if fault.is_some() {
        exit::JOURNAL_BROKEN
    } else {
        0
    })
}

fn summary(Entry { seq, event, .. }: &Entry) -> String {
    let run = event.run.as_deref().unwrap_or("-");
    let user = event
        .user
        .clone()
        .or(event.uid.map(|uid| uid.to_string()))
        .unwrap_or("-".into());
    let about = event.details.summary();
    text::visible(format!(
        "{seq:>6}  {}  {run:8}  {user:8}  {:9} {:8}  {about}",
        local_time(event.time),
        name_of(&event.event),
        name_of(&event.status)
    ))
}

/// A spreadsheet would run a cell that begins like a formula.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", text::visible(text))
        }
        Value::String(text) => text::visible(text),
        other => other.to_string(),
    }
}

fn filter_of(selection: Selection) -> Result<Filter> {
    let Selection {
        run,
        user,
        approver,
        after,
        before,
        status,
        event,
        trace_id,
        manifest_hash,
    } = selection;
    let uid_of = |name: &str| name.parse().ok().or_else(|| creds::user_named(name));
    let known = |name: String| {
        uid_of(name.trim())
            .with_context(|| format!("this machine knows no user {}", text::visible(name)))
    };
    Ok(Filter {
        run: run.map(|id| id.to_lowercase()),
        user: user.map(|name| Who {
            uid: uid_of(name.trim()),
            name: name.trim().into(),
        }),
        approver: approver.map(known).transpose()?,
        after,
        before,
        statuses: status,
        events: event,
        trace_id,
        manifest_hash,
    })
}

fn write_entries(
    path: Option<&Path>,
    selection: Selection,
    format: Option<Format>,
    out: &mut dyn Write,
) -> Result<Verification> {
    let filter = Some(filter_of(selection)?);
    match format {
        None => {
            let mut is_empty = true;
            let found = read_journal(path, filter, |entry| {
                is_empty = false;
                Ok(writeln!(out, "{}", summary(&entry))?)
            })?;
            if is_empty {
                say("no entry matches");
            }
            Ok(found)
        }
        Some(Format::Json) => {
            let mut separator = "";
            write!(out, "[")?;
            let found = read_journal(path, filter, |entry| {
                Ok(write!(
                    out,
                    "{}\n{}",
                    std::mem::replace(&mut separator, ","),
                    serde_json::to_string(&entry)?
                )?)
            })?;
            write!(out, "\n]")?;
            Ok(found)
        }
        Some(Format::Csv) => {
            let mut table = csv::Writer::from_writer(out);
            table.write_record(COLUMNS)?;
            let found = read_journal(path, filter, |entry| {
                let fields = serde_json::to_value(entry)?;
                Ok(table.write_record(COLUMNS.map(|column| cell(&fields[column])))?)
            })?;
            table.flush()?;
            Ok(found)
        }
    }
}

pub fn audit(
    Audit {
        action,
        path,
        output,
    }: Audit,
) -> Result<u8> {
    let path = path.as_deref();
    let (selection, format, file, is_query) = match action {
        AuditAction::Verify { anchor } => return verify(path, anchor.as_ref(), output.json),
        AuditAction::Summary { selection, by } => {
            return audit_summary::summary(path, filter_of(selection)?, &by, output.json);
        }
        AuditAction::Query(selection) => {
            (selection, output.json.then_some(Format::Json), None, true)
        }
        AuditAction::Export {
            selection,
            format,
            output,
        } => (selection, Some(format), output, false),
    };
    if let Some(path) = path {
        File::open(path).with_context(|| format!("cannot read {}", text::path(path)))?;
    }
    let mut out: BufWriter<Box<dyn Write>> =
        BufWriter::new(match file.filter(|file| file != "-") {
            Some(file) => {
                let identity =
                    |file: &Path| file.metadata().ok().map(|file| (file.dev(), file.ino()));
                let journals =
                    [path, own_journal().ok().as_deref()].map(|journal| journal.and_then(identity));
                let is_journal = identity(&file).is_some_and(|file| journals.contains(&Some(file)));
                ensure!(!is_journal, "{} is the journal itself", text::path(&file));
                Box::new(
                    File::create(&file)
                        .with_context(|| format!("cannot write {}", text::path(&file)))?,
                )
            }
            None => Box::new(io::stdout().lock()),
        });
    let run = selection.run.as_deref().map(str::to_lowercase);
    let is_wrapped = is_query && output.json;
    write!(out, "{}", if is_wrapped { "{\"entries\":" } else { "" })?;
    let found = write_entries(path, selection, format, &mut out)?;
    if is_wrapped {
        write!(out, ",\"chainValid\":{}}}", found.fault.is_none())?;
    }
    write!(
        out,
        "{}",
        if format == Some(Format::Json) {
            "\n"
        } else {
            ""
        }
    )?;
    out.flush()?;
    if found.pruned > 0
        && path.is_none()
        && let Some(run) = run
        && recall(Recall::Start(run.clone()))?.is_empty()
    {
        let run = text::visible(run);
        say(format_args!(
            "the start of run {run} is not in the journal, which no longer has its first {} entries",
            found.pruned
        ));
    }
    if let Some(fault) = &found.fault {
        say(format_args!("warning: the journal is broken at {fault}"));
    }
    Ok(0)
}
