//! The values with which an action could be proposed for a symptom.

use std::collections::BTreeMap;
use std::path::Path;

use warden_actions::{Action, Frees, Type};

use crate::Machine;
use crate::fit::Unfit;
use crate::service::Unit;

pub type Parameters = BTreeMap<String, String>;

/// Each costs a run of the action's precondition.
const MAX_COMBINATIONS: usize = 64;

/// The names in a folder, if one of the action's paths has the parameter as a whole name in that folder.
fn names_on_disk(machine: &Machine, action: &Action, name: &str) -> Vec<String> {
    let mut words = Vec::from_iter(&action.argv);
    words.extend(
        action
            .test
            .iter()
            .chain(&action.when)
            .flat_map(|test| &test.argv),
    );
    if let Some(Frees::Paths(paths)) = &action.frees {
        words.splice(0..0, paths);
    }
    let placeholder = format!("{{{name}}}");
    let mut folders = words
        .iter()
        .flat_map(|word| Path::new(word).ancestors())
        .filter(|path| path.is_absolute() && path.ends_with(&placeholder));
    let Some(folder) = folders.next().and_then(Path::parent) else {
        return Vec::new();
    };
    machine
        .list(machine.path(folder))
        .into_iter()
        .map(|(name, _)| name)
        .collect()
}

fn names_a_service(machine: &Machine, values: &[String]) -> bool {
    let is_service = |value: &String| {
        Unit::named(machine, value)
            .is_some_and(|unit| unit.is_installed() && unit.id().ends_with(".service"))
    };
    values.iter().take(MAX_COMBINATIONS).any(is_service)
}

/// `measured` has the `unit` or the `interface` that the fault is in.
fn values(
    machine: &Machine,
    action: &Action,
    name: &str,
    kind: &Type,
    measured: &Parameters,
) -> Vec<String> {
    let unit = measured.get("unit").map(String::as_str);
    let short_unit = unit.map(|unit| unit.trim_end_matches(".service"));
    let interface = measured.get("interface").map(String::as_str);
    let offered = match (action.propose.get(name), kind) {
        (Some(values), _) => return values.clone(),
        (None, Type::OneOf(values)) => values,
        (None, Type::Between(least, most)) => {
            return (*least..=*most)
                .take(MAX_COMBINATIONS)
                .map(|number| number.to_string())
                .collect();
        }
        (None, Type::Service) => return Vec::from_iter(unit.map(String::from)),
        (None, Type::Interface) => return Vec::from_iter(interface.map(String::from)),
        (None, Type::Package) => return Vec::new(),
        (None, Type::Name) => {
            return match measured
                .get(name)
                .map(String::as_str)
                .or(short_unit)
                .or(interface)
            {
                Some(subject) => vec![subject.into()],
                None => names_on_disk(machine, action, name),
            };
        }
    };
    let is_subject =
        |value: &&String| [unit, short_unit, interface].contains(&Some(value.as_str()));
    match offered.iter().find(is_subject) {
        Some(subject) => vec![subject.clone()],
        // It is a list of other units or interfaces.
        None if measured.contains_key(name)
            || (unit.is_some() && names_a_service(machine, offered)) =>
        {
            Vec::new()
        }
        None => offered.clone(),
    }
}

pub fn combinations(
    machine: &Machine,
    action: &Action,
    measured: &Parameters,
) -> Result<Vec<Parameters>, Unfit> {
    let mut combinations = vec![Parameters::new()];
    for (name, kind) in &action.parameters {
        let values = values(machine, action, name, kind, measured);
        if values.is_empty() && (matches!(kind, Type::OneOf(_)) || !action.needs.is_empty()) {
            return Err(Unfit::Irrelevant);
        }
        if values.is_empty() {
            return Err(Unfit::Because(format!(
                "the fault gives no value for `{name}`; list some under `propose`"
            )));
        }
        let mut longer = Vec::new();
        for combination in &combinations {
            for value in &values {
                let mut combination = combination.clone();
                combination.insert(name.clone(), value.clone());
                longer.push(combination);
            }
        }
        longer.truncate(MAX_COMBINATIONS);
        combinations = longer;
    }
    Ok(combinations)
}
