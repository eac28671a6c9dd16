//! What `systemd-tmpfiles --clean` would delete. Before systemd 256 it has no dry run, so its rules are read here.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::walk::{FullDisk, Next};
use crate::Machine;

/// The types of line that clean a folder.
const CLEANING: &str = "dDevqQC";

struct Rule {
    kind: char,
    pattern: String,
    age: Option<Age>,
}

struct Age {
    least: Duration,
    /// Which times of a file count: access, birth, change and modification.
    times: String,
    spares_first_level: bool,
}

impl Age {
    fn parse(written: &str) -> Option<Self> {
        let spares_first_level = written.contains('~');
        let written = written.replace('~', "");
        let (times, span) = written.split_once(':').unwrap_or(("", &written));
        let least = match span.parse() {
            Ok(seconds) => Duration::from_secs(seconds),
            Err(_) => humantime::parse_duration(span).ok()?,
        };
        let times = if times.contains(char::is_lowercase) {
            times
        } else {
            "abcm"
        };
        Some(Self {
            least,
            times: times.into(),
            spares_first_level,
        })
    }

    fn is_reached_by(&self, file: &Metadata) -> bool {
        let changed = SystemTime::UNIX_EPOCH
            .checked_add(Duration::from_secs(file.ctime().try_into().unwrap_or(0)));
        let times = [
            ('a', file.accessed().ok()),
            ('b', file.created().ok()),
            ('c', changed),
            ('m', file.modified().ok()),
        ];
        let counted = times
            .into_iter()
            .filter(|(letter, _)| self.times.contains(*letter));
        self.least.is_zero()
            || counted
                .filter_map(|(_, time)| time)
                .all(|time| time.elapsed().is_ok_and(|age| age >= self.least))
    }
}

fn parse(line: &str) -> Option<Rule> {
    let mut fields = line.split_whitespace();
    let kind = fields.next()?;
    // The second is for the boot only.
    if kind.starts_with('#') || kind.contains('!') {
        return None;
    }
    Some(Rule {
        kind: kind.chars().next()?,
        pattern: fields
            .next()?
            .trim_end_matches('/')
            .replace("%b", "*")
            .replace("%m", "*"),
        age: fields.nth(3).and_then(Age::parse),
    })
}

fn matches(pattern: &str, path: &Path) -> bool {
    fast_glob::glob_match(pattern, path.as_os_str().as_encoded_bytes())
}

fn expand(machine: &Machine, pattern: &str) -> Vec<PathBuf> {
    let mut found = vec![machine.root.clone()];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        found = if part.contains(['*', '?', '[']) {
            let entries = found.iter().flat_map(|folder| machine.list(folder));
            entries
                .filter(|(name, _)| fast_glob::glob_match(part, name))
                .map(|(_, path)| path)
                .collect()
        } else {
            found.iter().map(|folder| folder.join(part)).collect()
        };
    }
    found
}

/// What the files take that are past their age.
pub fn expired(machine: &Machine, disk: &FullDisk) -> u64 {
    let written = machine
        .ask_systemd(&["systemd-tmpfiles", "--cat-config"])
        .ok()
        .flatten()
        .unwrap_or_default();
    let rules = Vec::from_iter(written.lines().filter_map(parse));
    let mut sum = 0_u64;
    let mut cleaned = Vec::new();
    for rule in rules.iter().filter(|rule| CLEANING.contains(rule.kind)) {
        let Some(age) = &rule.age else {
            continue;
        };
        for top in expand(machine, &rule.pattern)
            .iter()
            .filter_map(|top| top.canonicalize().ok())
        {
            let is_excluded = rules.iter().any(|other| {
                other.kind == 'x' && top.ancestors().any(|above| matches(&other.pattern, above))
            });
            if is_excluded || cleaned.contains(&top) {
                continue;
            }
            disk.walk([top.clone()], |path, found| {
                // Whatever has a line of its own is left to that line. An `X` spares a folder, and not what is in it.
                let has_own_line = |other: &Rule| {
                    (other.kind != 'X' || !found.is_dir()) && matches(&other.pattern, path)
                };
                if path != top && rules.iter().any(has_own_line) {
                    return Next::Skip;
                }
                let is_spared = age.spares_first_level && path.parent() == Some(&top);
                if found.is_file() && !is_spared && age.is_reached_by(found) {
                    sum = sum.saturating_add(disk.shortage.resource.taken_by(found));
                }
                Next::Descend
            });
            cleaned.push(top);
        }
    }
    sum
}
