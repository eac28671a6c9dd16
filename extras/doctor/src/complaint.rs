//! Finds what a problem in the owner's words is about, with no model.

use crate::code::Area;
use crate::service::{Mask, Unit, installed_names};
use crate::{Machine, Symptom};

/// A word with a final `*` stands for all that begin so.
const TOPICS: [(Area, &str); 9] = [
    (
        Area::Disk,
        "disk* space full storage drive* inode* enospc partition* volume* filesystem* raid",
    ),
    (Area::Memory, "memory ram swap* oom slow sluggish"),
    (
        Area::Network,
        "dns resolv* lookup* hostname* network* internet wifi wi-fi wireless offline online gateway rout* ethernet connect* unreachable website*",
    ),
    (
        Area::Heat,
        "hot heat* overheat* fan fans temperature throttl* slow",
    ),
    (Area::Clock, "clock time date ntp"),
    (Area::Battery, "batter*"),
    (Area::Device, "driver* device*"),
    (Area::Guard, "warden* guard"),
    (Area::Service, "service services daemon daemons unit units"),
];
/// Other words for a service, and the names that it may have.
const ALIASES: [(&str, &str); 9] = [
    ("print*", "cups"),
    ("cron* schedul*", "cron crond"),
    ("ssh sshd", "ssh sshd"),
    ("postgres*", "postgresql"),
    ("mysql mariadb", "mysql mariadb"),
    ("apache httpd", "apache2 httpd"),
    ("redis", "redis-server"),
    ("resolved", "systemd-resolved"),
    ("networkd", "systemd-networkd"),
];
/// These say that a service misbehaves although it may be running.
const STUCK: &str = "hang* hung stuck frozen freez* unresponsive respond* restart*";

#[derive(Default)]
pub struct Complaint {
    /// The faults that the words are about.
    pub symptoms: Vec<Symptom>,
    /// The services that they name, and that have no fault.
    pub sound_units: Vec<String>,
    pub says_stuck: bool,
}

fn mentions(words: &[&str], terms: &str) -> bool {
    let fits = |term: &str, word: &str| match term.strip_suffix('*') {
        Some(start) => word.starts_with(start),
        None => word == term,
    };
    terms
        .split(' ')
        .any(|term| words.iter().any(|word| fits(term, word)))
}

fn named_units(machine: &Machine, words: &[&str]) -> Vec<Unit> {
    let aliases = ALIASES
        .iter()
        .filter(|(terms, _)| mentions(words, terms))
        .flat_map(|(_, names)| names.split(' '));
    let wanted = Vec::from_iter(
        words
            .iter()
            .map(|word| word.trim_end_matches(".service"))
            .chain(aliases),
    );
    let mut names = installed_names(machine);
    names.retain(|name| {
        let name = name.to_lowercase();
        let name = name.trim_end_matches(".service");
        wanted.contains(&name)
            || name
                .split_once('@')
                .is_some_and(|(template, _)| wanted.contains(&template))
    });
    if names.is_empty() {
        return Vec::new();
    }
    let mut units = Unit::show(machine, &Vec::from_iter(names.iter().map(String::as_str)))
        .ok()
        .flatten()
        .unwrap_or_default();
    units.retain(Unit::is_installed);
    units.sort_by(|one, other| one.id().cmp(other.id()));
    units.dedup_by(|one, other| one.id() == other.id());
    units
}

impl Complaint {
    /// The complaint that one service, of exactly this name, does not work.
    pub fn about_unit(machine: &Machine, name: &str) -> Self {
        let mut complaint = Self::default();
        if let Some(unit) = Unit::named(machine, name).filter(Unit::is_installed) {
            complaint.add(&unit);
        }
        complaint
    }

    fn add(&mut self, unit: &Unit) {
        match unit.why_not_running() {
            Some(fault) => self.symptoms.push(Symptom::of_service(unit.id(), fault)),
            None => self.sound_units.push(unit.id().into()),
        }
    }

    /// `known` has the symptoms that the machine shows by itself.
    pub fn read(machine: &Machine, written: &str, known: &[Symptom]) -> Self {
        let written = written.to_lowercase();
        let words =
            written.split(|letter: char| !letter.is_alphanumeric() && !"/@._-".contains(letter));
        let words = Vec::from_iter(
            words
                .map(|word| word.trim_end_matches('.'))
                .filter(|word| !word.is_empty()),
        );
        let mut complaint = Self {
            says_stuck: mentions(&words, STUCK),
            ..Self::default()
        };
        let mut units = named_units(machine, &words);
        // Debian masks some services of its own, such as `sudo` and `rc`, and a word may be one of those by chance.
        units.retain(|unit| unit.mask() != Some(Mask::Vendor));
        for unit in &units {
            complaint.add(unit);
        }

        let is_named = |symptom: &&Symptom| {
            let subject = symptom.subject.to_lowercase();
            let is_below =
                |word: &&str| subject.len() > 1 && std::path::Path::new(word).starts_with(&subject);
            let is_in_several_words = subject.contains(' ') && written.contains(&subject);
            symptom.code.area() != Area::Service
                && (is_in_several_words
                    || words.contains(&subject.as_str())
                    || words.iter().any(is_below))
        };
        let is_on_topic = |symptom: &&Symptom| {
            let area = symptom.code.area();
            (area != Area::Service || units.is_empty())
                && TOPICS
                    .iter()
                    .any(|(topic, terms)| *topic == area && mentions(&words, terms))
        };
        let mut others = Vec::from_iter(known.iter().filter(is_named));
        if others.is_empty() {
            others.extend(known.iter().filter(is_on_topic));
        }
        complaint.symptoms.extend(others.into_iter().cloned());
        complaint
    }
}
