//! Copies entries to journald, on a thread of its own, so that a slow journald holds nothing up.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};

use tracing::Level;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::layer::SubscriberExt;
use warden_protocol::{Event, Link, Status, text};

/// With this many entries waiting, no more are copied. Allowed programs give way at half of it.
const MAX_QUEUE: usize = 8192;

pub struct Journald {
    queue: Sender<(Link, Event)>,
    waiting: Arc<AtomicUsize>,
}

fn write(Link { seq, hash }: &Link, entry: &Event) {
    let event = text::name_of(&entry.event);
    let status = text::name_of(&entry.status);
    let details = &entry.details;
    let of_run = entry
        .run
        .as_ref()
        .map(|run| format!("run {run}: "))
        .unwrap_or_default();
    let message = text::visible(format!(
        "{of_run}{event} {status}: {} (entry {seq}:{hash})",
        details.summary()
    ));
    macro_rules! at {
        ($level:expr) => {
            tracing::event!(
                $level,
                event,
                status,
                run = entry.run,
                uid = entry.uid,
                user = entry.user,
                seq,
                hash,
                card = details.card,
                rule = details.rule,
                "{message}"
            )
        };
    }
    match entry.status {
        Status::Allowed => at!(Level::DEBUG),
        Status::Ok | Status::Success | Status::Asked | Status::Approved => at!(Level::INFO),
        _ => at!(Level::WARN),
    }
}

impl Journald {
    pub fn start() -> io::Result<Self> {
        let priorities = PriorityMappings {
            info: Priority::Informational,
            debug: Priority::Debug,
            ..PriorityMappings::new()
        };
        let layer = tracing_journald::layer()?
            .with_field_prefix(Some("WARDEN".into()))
            .with_priority_mappings(priorities);
        let (queue, entries) = mpsc::channel();
        let waiting = Arc::new(AtomicUsize::new(0));
        let left = Arc::clone(&waiting);
        std::thread::Builder::new().spawn(move || {
            let _default =
                tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
            for (link, entry) in entries {
                write(&link, &entry);
                left.fetch_sub(1, Ordering::Relaxed);
            }
        })?;
        Ok(Self { queue, waiting })
    }

    pub fn copy(&self, link: Link, event: Event) {
        let room = if event.status == Status::Allowed {
            MAX_QUEUE / 2
        } else {
            MAX_QUEUE
        };
        if self.waiting.load(Ordering::Relaxed) < room {
            self.waiting.fetch_add(1, Ordering::Relaxed);
            let _ = self.queue.send((link, event));
        }
    }
}
