//! How what is asked for differs from what was approved, field by field.

use serde_json::{Value, json};
use warden_protocol::text;

use crate::json;

/// These come first, in this order. Hashes come last.
const ORDER: &str =
    "kind projectRoot contract command args cwd mode shell workflow resolvedInputs riskAssessment";

pub struct Difference {
    /// The keys that lead to it.
    pub path: Vec<String>,
    old: Value,
    new: Value,
}

fn by_id(list: &Value) -> Option<Value> {
    let items = list
        .as_array()?
        .iter()
        .map(|item| Some((item["id"].as_str()?.to_owned(), item.clone())));
    items.collect::<Option<_>>().map(Value::Object)
}

fn compare(path: Vec<String>, old: &Value, new: &Value, found: &mut Vec<Difference>) {
    // A contract's own fields are told whole.
    let is_whole = path.len() == 2 && path[0] == "contract";
    let is_listed = path
        .last()
        .is_some_and(|key| key == "steps" || key == "services");
    match (old, new) {
        _ if old == new => {}
        (Value::Object(one), Value::Object(other)) if !is_whole => {
            let mut keys: Vec<_> = one
                .keys()
                .chain(other.keys().filter(|key| !one.contains_key(*key)))
                .collect();
            keys.sort_by_key(|key| {
                (
                    key.ends_with("Hash") && path.is_empty(),
                    ORDER
                        .split(' ')
                        .position(|known| known == *key)
                        .unwrap_or(usize::MAX),
                )
            });
            for key in keys {
                let mut deeper = path.clone();
                deeper.push(key.clone());
                compare(deeper, &old[key], &new[key], found);
            }
        }
        _ => match by_id(old)
            .zip(by_id(new))
            .filter(|(one, other)| is_listed && one != other)
        {
            Some((one, other)) => compare(path, &one, &other, found),
            None => found.push(Difference {
                path,
                old: old.clone(),
                new: new.clone(),
            }),
        },
    }
}

pub fn between(approved: &Value, asked: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(Vec::new(), approved, asked, &mut found);
    found
}

impl Difference {
    pub fn describe(&self, is_command: bool) -> String {
        let shown = |value: &Value| {
            if value.is_null() {
                "<absent>".into()
            } else {
                json::plain(value)
            }
        };
        let change = format!("{} -> {}", shown(&self.old), shown(&self.new));
        let line = match self.path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            _ if is_command => format!("{}: {change}", self.path.join(".")),
            [.., list @ ("steps" | "services"), id] if self.old.is_null() => {
                format!("+ Add {}: {id}", &list[..list.len() - 1])
            }
            [.., list @ ("steps" | "services"), id] if self.new.is_null() => {
                format!("- Remove {}: {id}", &list[..list.len() - 1])
            }
            [.., "steps", id, "on", outcome] => format!("~ Transition {id}.{outcome}: {change}"),
            ["resolvedInputs", name] => format!("~ input \"{name}\": {change}"),
            _ => format!("~ {}: {change}", self.path.join(".")),
        };
        text::shortened(
            warden_protocol::mask::masked(&text::visible(line)),
            text::MAX_SHOWN,
        )
    }

    fn has(&self, key: &str) -> bool {
        self.path.iter().any(|step| step == key)
    }

    /// Whether it is in what warden makes of the commands, and not in what the caller gave.
    pub(crate) fn is_of_colour(&self) -> bool {
        self.path.first().is_some_and(|key| key == "riskAssessment") && !self.has("trustClass")
    }

    /// Whether a pinned file has changed under an otherwise equal contract.
    pub fn is_of_pin(&self) -> bool {
        let keys = |pins: &Value| {
            pins.as_object()
                .map(|pins| pins.keys().cloned().collect::<Vec<_>>())
        };
        (self.has("fileHash") && self.old.is_string() && self.new.is_string())
            || (self.has("pinnedFiles")
                && keys(&self.old) == keys(&self.new)
                && self.path[0] == "contract")
    }
}

/// What a workflow's drift means for an agent: each difference needs a person, since none is ever accepted by itself.
pub fn negotiation_request(differences: &[Difference], trace_id: &str) -> Value {
    let issue = |difference: &Difference| {
        let code = if difference.has("riskAssessment") {
            "RISK_ESCALATION"
        } else if difference.has("rollback") {
            "ROLLBACK_MUTATION"
        } else if difference.has("idempotent") && difference.new == true {
            "IDEMPOTENT_ADDITION"
        } else {
            "SCOPE_WIDENING"
        };
        json!({
            "code": code, "field": difference.path.join("."), "detail": difference.describe(false), "self_resolvable": false,
            "constraint": "it must be as approved", "current_value": difference.new, "allowed_values": [difference.old],
        })
    };
    let issues: Vec<_> = differences
        .iter()
        .filter(|difference| !difference.has("workflowHash"))
        .map(issue)
        .collect();
    let risk = differences
        .iter()
        .find(|difference| difference.has("riskLevel"))
        .map(|level| json!({ "from": level.old, "to": level.new }));
    json!({
        "status": "blocked", "trace_id": trace_id, "round": 1, "max_rounds": 3, "cumulative_scope_delta": issues.len(),
        "issues": issues, "risk_delta": risk, "human_required": true,
    })
}
