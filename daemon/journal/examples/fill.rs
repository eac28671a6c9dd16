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
    let (mut journal, count): (_, usize) = (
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
        // Of 50 users and 200 rules, over a year.
        let number = done / BATCH;
        let mut event = event.clone().of_run("00000000", 1000 + number as u32 % 50);
        event.user = Some(format!("user{}", number % 50));
        event.details.rule = Some(format!("builtin/base.toml:{}", number % 200));
        event.time -=
            std::time::Duration::from_secs(24 * 3600 * ((count - done) * 365 / count) as u64);
        journal.append(vec![event; BATCH.min(count - done)])?;
    }
    journal.sync()?;
    println!("{}", journal.entries());
    Ok(())
}
