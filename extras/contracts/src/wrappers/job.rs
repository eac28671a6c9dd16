//! What a wrapper comes to.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::inputs::{self, Inputs};
use crate::{bundled, json};

pub struct Job {
    /// Where its commands run, from the folder of the step.
    pub folder: String,
    /// Each `run`, with a name.
    pub commands: Vec<(String, Value)>,
}

impl Job {
    /// The commands of a bundled recipe, whose rules for its inputs hold here too.
    pub fn of_recipe(id: &str, folder: Option<&str>, given: Value) -> Result<Self> {
        let document = bundled::document(id).with_context(|| format!("{id} is not bundled"))?;
        let rules: Inputs = json::typed(&document["inputs"])?;
        let mut given: serde_json::Map<_, _> = json::typed(&given)?;
        given.retain(|_, value| !value.is_null());
        let resolved = inputs::resolve(&rules, &given)?;
        let steps = document["steps"].as_array().into_iter().flatten();
        let command = |step: &Value| (json::plain(&step["id"]), resolved.fill_all(&step["run"]));
        Ok(Self {
            folder: folder.unwrap_or(".").into(),
            commands: steps.map(command).collect(),
        })
    }

    /// Puts a shell script first, whose failure ends the job.
    pub fn after_check(mut self, script: &str, arguments: &[&str]) -> Self {
        let args = [&["-ec", script, "sh"], arguments].concat();
        self.commands.insert(
            0,
            ("check".into(), json!({ "command": "sh", "args": args })),
        );
        self
    }
}
