//! The caller's own journal: through the daemon if one is up, and otherwise from its files.

use std::path::PathBuf;

use anyhow::Result;
use warden_journal::alerts::Alerts;
use warden_protocol::places::{self, UserFolders};
use warden_protocol::{
    Client, Details, Entry, Event, EventName, Recall, Reply, Request, Status, daemon, unexpected,
};

use crate::output::say;

pub fn own_journal() -> Result<PathBuf> {
    let folder = if places::system_service_installed() {
        places::SYSTEM_STATE.into()
    } else {
        UserFolders::find()?.state
    };
    Ok(folder.join(places::JOURNAL_FILE))
}

/// What has happened to the caller's journal, its keys and the daemon's other files, and is not yet acknowledged.
pub fn pending_alerts() -> Result<Vec<String>> {
    let Some(mut client) = Client::find()? else {
        return Ok(Alerts::at_rest(&UserFolders::find()?.state));
    };
    let Reply::Status(status) = client.request(&Request::Status)? else {
        return Err(unexpected().into());
    };
    Ok(status.alerts)
}

/// What the caller's own journal has of one run, oldest first.
pub fn recall(wanted: Recall) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    if let Some(mut client) = Client::find()? {
        let mut reply = client.request(&Request::Recall(wanted))?;
        while let Reply::Entry(entry) = reply {
            events.push(entry.event);
            reply = client.reply()?;
        }
    } else {
        let keep = |entry: Entry| {
            events.push(entry.event);
            Ok(())
        };
        warden_journal::recall(&own_journal()?, &wanted, |_| true, keep)?;
    }
    events.reverse();
    Ok(events)
}

/// Gives `visit` the line of each of a run's entries, newest first.
pub fn history(run: &str, mut visit: impl FnMut(&str)) -> Result<()> {
    let Some(mut client) = Client::find()? else {
        let keep = |line: &str| {
            visit(line);
            Ok(())
        };
        return Ok(warden_journal::history(
            &own_journal()?,
            run,
            |_| true,
            keep,
        )?);
    };
    let mut reply = client.request(&Request::History { run: run.into() })?;
    while let Reply::Lines(lines) = reply {
        lines.lines().for_each(&mut visit);
        reply = client.reply()?;
    }
    Ok(())
}

/// Journals something that the caller has done, with the files that it has changed. A failure is told, and undoes nothing.
pub fn note(name: EventName, details: Details, files: &[String]) {
    let send = || {
        let mut client = daemon::connect()?;
        for event in Event::now(name, Status::Ok, details).naming(files) {
            client.request(&Request::Note(event.into()))?;
        }
        anyhow::Ok(())
    };
    if let Err(error) = send() {
        say(format_args!(
            "warning: the journal does not have this: {error:#}"
        ));
    }
}
