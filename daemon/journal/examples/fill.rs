//! Adds made-up entries to a journal, for `scripts/bench scale`, and prints how many it then has.

use std::error::Error;
use std::path::Path;

use warden_journal::{Journal, Limits};
use warden_protocol::{Details, Event, EventName, Status};

/// As many as a gate sends at once.
const BATCH: usize = 128;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, path, count] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: fill JOURNAL COUNT".into());
    };
    let (mut journal, count) = (
        Journal::open(Path::new(path), Limits::for_total(8_000_000_000))?,
        count.parse()?,
    );
    let (what, program) = (
        Some("grep -rn FIXME src".into()),
        Some("/usr/bin/grep".into()),
    );
    let event = Event::now(
        EventName::Exec,
        Status::Allowed,
        Details {
            what,
            program,
            ..Details::default()
        },
    );
    for done in (0..count).step_by(BATCH) {
        journal.append(vec![
            event.clone().of_run("00000000", 1000);
            BATCH.min(count - done)
        ])?;
    }
    journal.sync()?;
    println!("{}", journal.entries());
    Ok(())
}
