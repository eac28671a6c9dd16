//! Workflows, workers' proposals and templates.

use serde_json::{Value, json};

use crate::contracts::RUN;
use crate::rig::Rig;

const FLOW: &str = "warden workflow run --definition flow.json --json";

fn task(id: &str, script: &str, success: &str, failure: &str) -> Value {
    json!({ "id": id, "type": "task", "idempotent": true, "run": { "command": "sh", "args": ["-c", script] }, "on": { "success": success, "failure": failure } })
}

fn define(rig: &Rig, steps: Value, more: Value) {
    let mut flow = json!({ "version": 1, "kind": "workflow_definition", "name": "flow", "entryStep": steps[0]["id"], "steps": steps, "services": [] });
    flow.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    rig.write("flow.json", flow.to_string());
}

#[test]
fn services_outputs_and_drift() {
    let rig = Rig::offline();
    let server = json!({ "id": "web", "start": { "command": "/usr/bin/python3", "args": ["-m", "http.server", "8123", "--bind", "127.0.0.1"] } });
    let start = json!({ "id": "up", "type": "service_start", "serviceId": "web", "on": { "success": "get", "failure": "abort" } });
    let mut get = task(
        "get",
        r#"printf '{"type":"SUCCESS","payload":{"text":"%s and more"}}\n' "$(curl -sS 127.0.0.1:8123/file)""#,
        "use",
        "abort",
    );
    get["validator"] = "ndjson".into();
    get["outputs"] =
        json!({ "text": { "type": "string", "from": "protocolMessages.0.payload.text" } });
    let mut last = task("use", "", "done", "abort");
    last["run"] = json!({ "command": "touch", "args": ["{{state.get.text}}"] });
    define(
        &rig,
        json!([start, get, last]),
        json!({ "services": [server] }),
    );
    rig.sh("warden workflow lint --definition flow.json").ok();
    assert_eq!(rig.approving(FLOW).exits(0).json()["stepsExecuted"], 3);
    assert!(rig.path("uncommitted work and more").exists());
    assert_eq!(rig.sh("warden runs --json").ok(), "[]");

    define(
        &rig,
        json!([task("use", "true", "done", "abort")]),
        json!({}),
    );
    assert_eq!(
        rig.sh("warden workflow lint --definition flow.json").ok(),
        "No issues found."
    );
    let drifted = rig
        .sh(&format!("{FLOW} --non-interactive"))
        .exits(12)
        .says("Remove step: get");
    assert_eq!(drifted.json()["negotiationRequest"]["human_required"], true);
}

#[test]
fn failures_roll_back_in_order_and_loops_are_bounded() {
    let rig = Rig::new();
    let undo = |id: &str| json!({ "id": id, "run": { "command": "sh", "args": ["-c", format!("echo {id} >> log; false")] } });
    define(
        &rig,
        json!([
            task("a", "false", "done", "b"),
            task("b", "echo cleanup >> log", "abort", "abort")
        ]),
        json!({ "rollback": { "steps": [undo("z"), undo("y")] } }),
    );
    assert_eq!(
        rig.approving(FLOW)
            .exits(13)
            .says("the rollback step y failed")
            .json()["rollbackRan"],
        true
    );
    assert_eq!(rig.read("log"), "cleanup\nz\ny\n");
    define(
        &rig,
        json!([task("a", "false", "done", "a")]),
        json!({ "maxIterations": 2 }),
    );
    rig.approving(FLOW).exits(19).says("maxIterations");
    define(
        &rig,
        json!([task("a", "touch ran", "done", "done")]),
        json!({}),
    );
    rig.sh("warden workflow lint --definition flow.json")
        .exits(1);
    rig.sh(FLOW).exits(19).says("lint");
    define(
        &rig,
        json!([task("a", "true", "done", "abort")]),
        json!({ "maxIterations": "many" }),
    );
    rig.sh(FLOW).exits(19).says("maxIterations");
}

#[test]
fn a_variable_that_a_recipe_needs_stops_the_run_and_not_the_lint() {
    let rig = Rig::new();
    let mut recipe = rig
        .sh("warden recipe create --name greet >&2 && cat greet.recipe.json")
        .json();
    recipe["requires_env"] = json!(["GREETING"]);
    rig.write("recipes/greet.recipe.json", recipe.to_string());
    let step = json!({ "id": "a", "type": "recipe_ref", "recipe": "greet", "allow_unverified": true, "on": { "success": "done", "failure": "abort" } });
    define(&rig, json!([step]), json!({}));
    rig.sh("warden workflow lint --definition flow.json")
        .exits(0)
        .says("--env-allow GREETING");
    rig.sh(FLOW).exits(19).says("--env-allow GREETING");
    rig.approving(&format!("{FLOW} --env-allow GREETING"))
        .exits(0);
}

#[test]
fn a_worker_may_propose_a_patch_and_no_other_command() {
    let rig = Rig::new();
    let propose = |update: Value| {
        rig.write("proposal", json!({ "type": "VALIDATION_FAILED_REQUIRE_UPDATE", "payload": { "validationSignature": "s", "proposedUpdate": update } }).to_string());
    };
    rig.write(
        "worker",
        r#"if grep -q fixed file; then echo '{"type":"SUCCESS"}'; else cat proposal; fi"#,
    );
    let run = format!("{RUN} --validator ndjson --update-source worker_proposal -- sh worker");
    propose(json!({ "action": "apply_patch", "command": "sh", "args": ["-c", "touch wider"] }));
    rig.approving(&run).exits(14);
    assert!(!rig.path("wider").exists());
    propose(
        json!({ "action": "apply_patch", "patch": "--- a/file\n+++ b/file\n@@ -1 +1 @@\n-committed\n+fixed\n" }),
    );
    rig.sh(&format!("git checkout -q file; {run}")).ok();
    assert_eq!(rig.read("file"), "fixed\n");
}

#[test]
fn a_template_is_approved_with_its_inputs() {
    let rig = Rig::new();
    let template = json!({
        "version": 1, "kind": "template", "name": "greet", "description": "Greets", "trust_class": "reviewed_internal", "risk": "green",
        "inputs": { "to": { "type": "string", "enum": ["staging area", "production"] } },
        "run": { "command": "printf", "args": ["[%s]", "{{inputs.to}}"], "mode": "structured" },
    });
    rig.write(".warden/templates/greet.json", template.to_string());
    let about = |action: &str| {
        rig.sh(&format!(
            "warden template {action} --template .warden/templates/greet.json"
        ))
    };
    assert_eq!(about("lint").ok(), "No issues found.");
    assert!(about("explain").ok().contains("step main: printf"));
    assert_eq!(about("schema --json").json()["inputs"], template["inputs"]);
    assert_eq!(
        about("simulate --json --input to=production").json()["steps"][0]["args"][1],
        "production"
    );
    about("diff").exits(10);
    assert_eq!(
        rig.approving(&format!("{RUN} --template greet --input 'to=staging area'"))
            .ok(),
        "[staging area]"
    );
    about("diff").ok();
    assert!(
        about("diff --input to=production")
            .exits(12)
            .stdout
            .contains(r#"~ input "to": staging area -> production"#)
    );
    rig.sh(&format!(
        "{RUN} --non-interactive --template greet --input to=production"
    ))
    .exits(12);
    rig.sh(&format!("{RUN} --template greet --input to=mars"))
        .exits(1)
        .says("to");

    about("publish --registry ~/registry --category demo").ok();
    rig.sh("warden recipe install demo/greet@0.1.0 --registry ~/registry")
        .ok();
    assert_eq!(
        rig.approving(&format!("{RUN} --recipe greet --input to=production"))
            .ok(),
        "[production]"
    );
    rig.sh(&format!("{RUN} --recipe greet --input to=mars"))
        .exits(1)
        .says("to");
    for (old, new, why) in [
        ("green", "red", "risk is red"),
        ("reviewed_internal", "generated", "risk is red"),
        ("[%s]", "/var/lib/rig/home/x", "home folder"),
        (
            r#""mode""#,
            r#""env":{"API_TOKEN":"abc"},"mode""#,
            "API_TOKEN",
        ),
    ] {
        rig.write("private.json", template.to_string().replace(old, new));
        rig.sh("warden template publish --template private.json --dry-run")
            .exits(1)
            .says(why);
    }

    rig.approving(&format!("{RUN} --trust reviewed_internal -- head -1 file"))
        .ok();
    rig.sh("warden template create --name show && warden template lint --template show")
        .ok();
    assert_eq!(
        rig.sh("warden template list --json").json()[1]["name"],
        "show"
    );
    assert_eq!(
        rig.approving(&format!("{RUN} --template show")).ok(),
        "uncommitted work"
    );

    let listed = rig.sh("warden template list").ok();
    rig.sh(
        "mkdir .guardrail && cp -r .warden/templates .guardrail && rm .warden/templates/show.json",
    )
    .ok();
    assert_eq!(rig.sh("warden template list").ok(), listed);
}

#[test]
fn a_bound_that_would_have_no_effect_is_named() {
    let rig = Rig::new();
    for (bounds, cause) in [
        (
            json!({ "rules": { "must_be_relativ": true } }),
            "`must_be_relative`?",
        ),
        (json!({ "content_hsh": true }), "`content_hash`?"),
        (json!({ "max": 3 }), "for an integer"),
    ] {
        let mut template = json!({
            "version": 1, "kind": "template", "name": "t", "description": "T", "trust_class": "reviewed_internal", "risk": "green",
            "inputs": { "a": bounds }, "run": { "command": "true" },
        });
        template["inputs"]["a"]["pattern"] = ".".into();
        rig.write("t.json", template.to_string());
        rig.sh("warden template lint --template t.json")
            .exits(1)
            .says(cause);
    }
    let mut last = task("b", "echo ok", "done", "abort");
    last["validator"] = json!({ "regex": "^ok$" });
    let steps = json!([task("a", ": --to={{state.b.c}}", "b", "abort"), last]);
    define(&rig, steps.clone(), json!({ "maxIterations": 1 }));
    rig.sh("warden workflow lint --definition flow.json")
        .says("success takes 2 steps")
        .says("as it stands");
    define(&rig, steps, json!({}));
    rig.approving(FLOW).exits(0);
}

#[test]
fn a_template_keeps_the_pins_of_its_command() {
    let rig = Rig::new();
    rig.write("script", "echo first > sub/out");
    rig.write("sub/out", "");
    let flags = "--trust reviewed_internal --pin --pin-file script --write 'sub/**' --max-runs 5";
    rig.approving(&format!("{RUN} {flags} -- sh script")).ok();
    rig.sh("warden template create --name pinned")
        .exits(0)
        .says("left out: the limits");
    rig.approving(&format!("{RUN} --template pinned")).ok();
    rig.write("script", "echo edited > sub/out");
    rig.sh(&format!("{RUN} --template pinned")).exits(16);
    assert_eq!(rig.read("sub/out"), "first\n");
}
