//! The daemon's state and counters, in Prometheus's text format.

use std::fmt::Display;

use warden_protocol::{ServiceStatus, text};

use crate::journal::counters::{ByLabel, Counters, WAIT_BUCKETS, age_of};
use crate::parts::Parts;

const GAUGE: &str = "gauge";
const COUNTER: &str = "counter";

#[derive(Default)]
struct Page(String);

fn label(name: &str, value: &str) -> String {
    format!(
        "{name}=\"{}\"",
        value
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n")
    )
}

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.0 += &format!("# HELP warden_{name} {help}\n# TYPE warden_{name} {kind}\n");
    }

    fn sample(&mut self, name: &str, labels: &[String], value: impl Display) {
        let labels = if labels.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", labels.join(","))
        };
        self.0 += &format!("warden_{name}{labels} {value}\n");
    }

    fn single(&mut self, name: &str, kind: &str, help: &str, value: impl Display) {
        self.family(name, kind, help);
        self.sample(name, &[], value);
    }

    fn by(&mut self, name: &str, kind: &str, help: &str, key: &str, counts: &ByLabel) {
        self.family(name, kind, help);
        for (value, count) in &counts.0 {
            self.sample(name, &[label(key, value)], count);
        }
    }

    fn info(&mut self, name: &str, help: &str, labels: &[String]) {
        self.family(name, GAUGE, help);
        self.sample(name, labels, 1);
    }

    fn add_present(&mut self, parts: &Parts) {
        let (runs, cards) = (parts.runs.list(|_| true), parts.listing.waiting(|_| true));
        let mut users = ByLabel::default();
        runs.iter().for_each(|run| users.add(&run.user));
        self.single("runs_active", GAUGE, "Runs that are going on.", runs.len());
        self.by(
            "user_runs_active",
            GAUGE,
            "Runs that are going on, by account.",
            "user",
            &users,
        );
        self.single(
            "cards_waiting",
            GAUGE,
            "Cards that have no answer yet.",
            cards.len(),
        );
        let oldest = cards.iter().map(age_of).fold(0.0, f64::max);
        self.single(
            "oldest_card_age_seconds",
            GAUGE,
            "How long the oldest of those has waited.",
            oldest,
        );
    }

    fn add_counters(&mut self, counters: &Counters) {
        self.by(
            "runs_total",
            COUNTER,
            "Runs that were started.",
            "user",
            &counters.runs,
        );
        self.by(
            "cards_total",
            COUNTER,
            "Cards that were raised.",
            "user",
            &counters.cards,
        );
        self.by(
            "answers_total",
            COUNTER,
            "Cards that were approved or denied, or that expired.",
            "outcome",
            &counters.answers,
        );
        self.by(
            "refusals_total",
            COUNTER,
            "Refusals, by account.",
            "user",
            &counters.refusals_by_user,
        );
        self.by(
            "rule_refusals_total",
            COUNTER,
            "Refusals, by rule.",
            "rule",
            &counters.refusals_by_rule,
        );
        self.family(
            "card_wait_seconds",
            "histogram",
            "The time from a card to its answer.",
        );
        for (limit, count) in WAIT_BUCKETS.iter().zip(counters.answered_within) {
            self.sample(
                "card_wait_seconds_bucket",
                &[label("le", &limit.to_string())],
                count,
            );
        }
        self.sample(
            "card_wait_seconds_bucket",
            &[label("le", "+Inf")],
            counters.answered,
        );
        self.sample("card_wait_seconds_sum", &[], counters.seconds_waited);
        self.sample("card_wait_seconds_count", &[], counters.answered);
    }

    fn add_health(&mut self, status: &ServiceStatus) {
        self.info(
            "build_info",
            "The version and the mode.",
            &[
                label("version", &status.version),
                label("mode", &text::name_of(&status.mode)),
            ],
        );
        self.single(
            "start_time_seconds",
            GAUGE,
            "When the daemon started.",
            status.started.as_second(),
        );
        self.single(
            "problems",
            GAUGE,
            "Things that need attention; wardend status names them.",
            status.problems().len(),
        );
        self.single(
            "halted",
            GAUGE,
            "1 while no run may start.",
            u8::from(status.halted.is_some()),
        );
        self.single(
            "journal_entries_total",
            COUNTER,
            "The number of the journal's last entry.",
            status.journal_entries,
        );
        self.single(
            "journal_writable",
            GAUGE,
            "0 while the journal cannot be written.",
            u8::from(status.journal_writable),
        );
        self.single(
            "journal_alerts",
            GAUGE,
            "Alerts that nobody has acknowledged.",
            status.alerts.len(),
        );
        self.info(
            "policy_info",
            "The hash of the policy in force.",
            &[label("hash", &status.policy_hash)],
        );
        self.single(
            "policy_valid",
            GAUGE,
            "0 if the last reload kept an earlier policy.",
            u8::from(status.policy_error.is_none()),
        );
    }
}

pub fn render(parts: &Parts, status: &ServiceStatus) -> String {
    let mut page = Page::default();
    let counters = parts.journal.counters.lock().clone();
    page.add_present(parts);
    page.add_counters(&counters);
    page.add_health(status);
    page.0
}
