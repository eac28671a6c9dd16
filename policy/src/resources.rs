//! The ceilings on a run: how they are written, and which one holds.

use std::time::Duration;

use bytesize::ByteSize;
use warden_protocol::{Ceilings, Resource, UNLIMITED, text};

const DEFAULT_PROCESSES: u64 = 2000;
/// By default a run may take three quarters of the machine's memory.
const DEFAULT_MEMORY_QUARTERS: u64 = 3;
/// No program starts in less.
const MIN_SIZE: u64 = 64_000;

/// An amount as a person writes it. `none` is [`UNLIMITED`].
pub fn parse(resource: Resource, written: &str) -> Result<u64, String> {
    let written = written.trim().to_lowercase();
    if written == "none" {
        return Ok(UNLIMITED);
    }
    let (amount, least, example) = match resource {
        Resource::Time => (
            humantime::parse_duration(&written)
                .ok()
                .map(|time| time.as_secs()),
            1,
            "a time of 1s or more, such as 8h",
        ),
        Resource::Memory | Resource::Disk => (
            written.parse().ok().map(|size: ByteSize| size.as_u64()),
            MIN_SIZE,
            "a size of 64KB or more, such as 8GB",
        ),
        Resource::Processes | Resource::Requests => {
            (written.parse().ok(), 1, "a number from 1 up, such as 500")
        }
    };
    amount
        .filter(|amount| *amount >= least)
        .ok_or_else(|| format!("write {example}, or none"))
}

/// An amount alone.
pub fn amount(resource: Resource, amount: u64) -> String {
    match resource {
        _ if amount == UNLIMITED => "none".into(),
        Resource::Time => humantime::format_duration(Duration::from_secs(amount)).to_string(),
        Resource::Memory | Resource::Disk => ByteSize(amount).display().si().to_string(),
        Resource::Processes | Resource::Requests => amount.to_string(),
    }
}

/// An amount with what it is of.
pub fn describe(resource: Resource, value: u64) -> String {
    let unit = match resource {
        Resource::Time => "of time",
        Resource::Memory => "of memory",
        Resource::Disk => "of disk growth",
        Resource::Processes if value == 1 => "process",
        Resource::Processes => "processes",
        Resource::Requests => return text::counted(value as usize, "request"),
    };
    format!("{} {unit}", amount(resource, value))
}

/// The `[resources]` of all layers.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    written: Ceilings,
    /// What a file that is not trusted has written. It can only lower a ceiling.
    narrowed: Ceilings,
    /// What the system policy has locked. Nothing goes beyond it.
    locked: Ceilings,
}

impl Resources {
    pub(crate) fn add(
        &mut self,
        resource: Resource,
        value: u64,
        is_trusted: bool,
        is_locked: bool,
    ) {
        let lower = |ceilings: &mut Ceilings| {
            let ceiling = ceilings.entry(resource).or_insert(value);
            *ceiling = value.min(*ceiling);
        };
        if is_locked {
            lower(&mut self.locked);
        }
        if is_trusted {
            self.written.insert(resource, value);
        } else {
            lower(&mut self.narrowed);
        }
    }

    /// The most that a flag or a yes can give.
    pub fn most(&self, resource: Resource) -> u64 {
        self.locked.get(&resource).copied().unwrap_or(UNLIMITED)
    }

    /// The ceiling for a run with these flags, on a machine with so much memory.
    pub fn ceiling(&self, resource: Resource, flags: &Ceilings, memory: u64) -> u64 {
        let default = match resource {
            Resource::Memory => memory / 4 * DEFAULT_MEMORY_QUARTERS,
            Resource::Processes => DEFAULT_PROCESSES,
            Resource::Time | Resource::Disk | Resource::Requests => UNLIMITED,
        };
        let written = self.written.get(&resource).copied().unwrap_or(default);
        let narrowed = self.narrowed.get(&resource).copied().unwrap_or(UNLIMITED);
        let chosen = flags
            .get(&resource)
            .copied()
            .unwrap_or(written.min(narrowed));
        chosen.min(self.most(resource))
    }
}
