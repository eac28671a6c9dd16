//! The checks that the steps of workflows, recipes and templates have in common.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use warden_protocol::text;

use crate::json;
use crate::plan::{ABORT, DONE, Validator};

/// Finds a repeated group that holds a quantifier or an alternation, or `.*.*`.
const BACKTRACKING_HAZARD: &str =
    r"(?:^|[^\\])\((?:[^()\\]|\\.)*[+*|](?:[^()\\]|\\.)*\)[+*]|\.\*\.\*";

/// The format forbids a pattern that a backtracking engine, such as Guardrail's, could take very long over.
pub(crate) fn check_validator(validator: &Validator) -> Result<()> {
    let Validator::Regex(pattern) = validator else {
        return Ok(());
    };
    ensure!(
        !json::regex(BACKTRACKING_HAZARD)?.is_match(pattern),
        "validator: `{}` may backtrack badly",
        text::visible(pattern)
    );
    json::regex(pattern).map(drop).context("validator")
}

pub(crate) fn check_ids<'a>(list: &str, ids: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = BTreeSet::new();
    for id in ids {
        ensure!(
            !["", DONE, ABORT].contains(&id.as_str()) && seen.insert(id),
            "{list}: the id `{}` is empty, reserved or used twice",
            text::visible(id)
        );
    }
    Ok(())
}
