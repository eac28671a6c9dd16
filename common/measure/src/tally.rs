//! The lines that one measurement has found so far, and the time that it has left.

use std::time::{Duration, Instant};

use bstr::{BString, ByteSlice};
use warden_host::git::Git;
use warden_policy::{Facts, Policy};
use warden_protocol::mask::masked;
use warden_protocol::text::{self, counted};

/// With the time to end a git that has overrun, this stays under a second.
const TIME_LIMIT: Duration = Duration::from_millis(900);
const MAX_DETAILS: usize = 8;
const MAX_LINES: usize = 40;
const MAX_DIFF_LINES: usize = 60;
/// In bytes.
const MAX_LINE: usize = 200;

pub struct Tally<'a> {
    pub policy: &'a Policy,
    pub facts: &'a dyn Facts,
    pub deadline: Instant,
    lines: Vec<String>,
    diff: Vec<String>,
}

/// The first `most` of these lines, fit to be shown, and how many are left out.
fn excerpt(lines: Vec<String>, most: usize) -> Vec<String> {
    let left_out = lines.len().saturating_sub(most);
    let shown = lines
        .iter()
        .take(most)
        .map(|line| text::shortened(masked(&text::visible(line)), MAX_LINE));
    shown
        .chain(
            (left_out > 0)
                .then(|| format!("… cut here: {} not shown", counted(left_out, "more line"))),
        )
        .collect()
}

impl<'a> Tally<'a> {
    pub fn new(policy: &'a Policy, facts: &'a dyn Facts) -> Self {
        Self {
            policy,
            facts,
            deadline: Instant::now() + TIME_LIMIT,
            lines: Vec::new(),
            diff: Vec::new(),
        }
    }

    pub fn git(&self, folder: &[u8]) -> Option<Git<'a>> {
        let folder = self.facts.resolve(folder);
        self.facts
            .shares(&folder)
            .then(|| Git::at(&folder, self.policy, self.facts).until(self.deadline))
    }

    pub fn say(&mut self, line: String) {
        self.lines.push(line);
    }

    pub fn list(&mut self, heading: String, details: Vec<String>) {
        self.say(heading);
        let left_out = details.len().saturating_sub(MAX_DETAILS);
        self.lines.extend(
            details
                .iter()
                .take(MAX_DETAILS)
                .map(|detail| format!("  {detail}")),
        );
        self.lines
            .extend((left_out > 0).then(|| format!("  and {left_out} more")));
    }

    pub fn show_diff(&mut self, diff: &str) {
        self.diff.extend(diff.lines().map(String::from));
    }

    /// The stakes, and the diff.
    pub fn finish(self) -> (Vec<String>, Vec<String>) {
        (
            excerpt(self.lines, MAX_LINES),
            excerpt(self.diff, MAX_DIFF_LINES),
        )
    }
}

/// The commits that `git log` gives for these arguments, each with its title.
pub fn commits(git: &Git<'_>, range: &[BString]) -> Option<Vec<String>> {
    let listed = git.output(
        "log --no-decorate --no-color --format=%h%x20%s",
        &[range, &["--".into()]].concat(),
    )?;
    Some(listed.lines().map(text::visible).collect())
}

/// The commit that a name stands for. No word of a command reaches git in any other way, where it could be an option.
pub fn commit_named(git: &Git<'_>, name: &[u8]) -> Option<BString> {
    git.object([name, b"^{commit}"].concat())
}
