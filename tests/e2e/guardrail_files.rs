//! Projects that are laid out for Guardrail.

use serde_json::{Value, json};

use crate::contracts::RUN;
use crate::rig::{HOME, Rig};

const CI: &str = "warden contract run --non-interactive";

pub fn workflow(name: &str, mut step: Value) -> Value {
    step["id"] = "only".into();
    step["idempotent"] = true.into();
    step["on"] = json!({ "success": "done", "failure": "abort" });
    json!({ "version": 1, "kind": "workflow_definition", "name": name, "projectRoot": ".", "entryStep": "only", "services": [], "steps": [step] })
}

pub fn recipe(id: &str, inputs: Value, run: Value) -> Value {
    json!({
        "id": id, "name": id, "description": "A fixture", "version": "1.0.0", "author": "us", "risk_level": "low", "approval_required": true,
        "guardrails": {}, "signature": null, "inputs": inputs, "steps": [{ "id": "main", "run": run }],
    })
}

pub fn template(name: &str, run: Value) -> Value {
    json!({ "version": 1, "kind": "template", "name": name, "description": "A fixture", "trust_class": "reviewed_internal", "risk": "yellow", "inputs": {}, "run": run })
}

fn script(text: &str) -> Value {
    json!({ "command": "sh", "args": ["-c", text] })
}

fn flow(file: &str) -> String {
    format!("warden workflow run --definition {file}")
}

#[test]
fn a_step_may_write_the_whole_project_and_no_more() {
    let rig = Rig::new();
    rig.write(
        "package.json",
        r#"{"scripts": {"build": "mkdir -p dist && touch dist/app"}}"#,
    );
    let build = json!({ "run": { "command": "npm", "args": ["run", "build"], "cwd": "." } });
    rig.write("workflows/build.json", workflow("build", build).to_string());
    rig.approving(&flow("workflows/build.json")).ok();
    assert!(rig.path("dist/app").exists());

    let mut narrow = script("touch ../made");
    narrow["writablePaths"] = json!(["."]);
    for run in [
        narrow,
        script("touch ~/made"),
        script("touch ../.warden/made"),
    ] {
        rig.write(
            "workflows/far.json",
            workflow("far", json!({ "run": run })).to_string(),
        );
        rig.approving(&flow("workflows/far.json")).exits(13);
    }
    assert_eq!(rig.sh("find ~ -name made").ok(), "");

    rig.write("workflows/notes", "new");
    rig.write("workflows/message", "Add notes");
    let commit = json!({ "type": "recipe_ref", "recipe": "git-commit", "inputs": { "guardrail_repo": ".", "paths": ["notes"], "message_file": "message" } });
    rig.write(
        "workflows/commit.json",
        workflow("commit", commit).to_string(),
    );
    rig.approving(&flow("workflows/commit.json")).ok();
    assert_eq!(rig.sh("git log -1 --format=%s").ok(), "Add notes");
    rig.sh("git init -q --bare ~/origin.git; git remote add origin ../origin.git")
        .ok();
    let push =
        json!({ "type": "recipe_ref", "recipe": "git-push", "inputs": { "branch": "feature/x" } });
    rig.write("workflows/push.json", workflow("push", push).to_string());
    rig.approving(&flow("workflows/push.json")).ok();
    assert_eq!(
        rig.sh("git -C ~/origin.git log -1 --format=%s feature/x")
            .ok(),
        "Add notes"
    );

    // A project with no repository, and a recipe beside the workflow.
    rig.write(
        "../plain/ci/recipes/up.recipe.json",
        recipe("up", json!({}), script("touch ../up")).to_string(),
    );
    let step = json!({ "type": "recipe_ref", "recipe": "up", "allow_unverified": true });
    rig.write("../plain/ci/up.json", workflow("up", step).to_string());
    rig.approving(&format!("cd ~/plain; {}", flow("ci/up.json")))
        .ok();
    assert!(rig.path("../plain/up").exists());
}

#[test]
fn each_workflow_has_its_own_approval() {
    let rig = Rig::new();
    let again = |file: &str| rig.sh(&format!("{} --non-interactive", flow(file)));
    let files = [
        ("a/ci.json", "one"),
        ("a/other.json", "two"),
        ("b/ci.json", "one"),
    ];
    for (file, name) in files {
        let step = json!({ "run": script(&format!("echo {file}")) });
        rig.write(file, workflow(name, step).to_string());
        again(file).exits(10);
        rig.approving(&flow(file)).ok();
    }
    for (file, _) in files {
        assert_eq!(again(file).ok(), file);
    }
    rig.sh(&format!("cd b; {} --non-interactive", flow("../a/ci.json")))
        .ok();
    rig.sh(r"sed '1s/^/\xef\xbb\xbf/; s/$/\r/' a/ci.json > a/renamed.json; sed -i s/echo/printf/ b/ci.json").ok();
    again("a/renamed.json").ok();
    again("b/ci.json").exits(12);
}

#[test]
fn a_workflow_does_not_reuse_what_must_be_reviewed_each_time() {
    let rig = Rig::new();
    let inputs = json!({ "text": { "approval_mode": "review_each_time" } });
    rig.write(
        "recipes/say.recipe.json",
        recipe("say", inputs, script("true")).to_string(),
    );
    let step = json!({ "type": "recipe_ref", "recipe": "say", "allow_unverified": true, "inputs": { "text": "hi" } });
    rig.write("say.json", workflow("say", step).to_string());
    rig.approving(&flow("say.json")).ok();
    rig.sh(&format!("{} --non-interactive", flow("say.json")))
        .exits(10)
        .says("each time");
}

#[test]
fn a_template_among_the_projects_files_runs_in_its_own_folder() {
    let rig = Rig::new();
    let tag = json!({ "command": "git", "args": ["-C", "..", "tag", "-f", "marked"], "env": { "allow": ["PATH"] } });
    rig.write("templates/mark.json", template("mark", tag).to_string());
    rig.write("src/deep/file", "");
    rig.approving(&format!("{RUN} --template templates/mark.json"))
        .ok();
    assert_eq!(rig.sh("git tag; git tag -d marked >&2").ok(), "marked");
    for (folder, name) in [
        ("templates", "mark.json"),
        ("src/deep", "../../templates/mark.json"),
        ("src", "mark"),
    ] {
        rig.sh(&format!("cd {folder}; {CI} --template {name}")).ok();
        assert_eq!(rig.sh("git tag; git tag -d marked >&2").ok(), "marked");
    }
    rig.sh("warden template diff --template mark").ok();
    rig.sh("warden template publish --template mark --dry-run")
        .exits(1)
        .says("its own folder");

    for (file, text, folder) in [
        (".warden/templates/a.json", "pwd", "/src"),
        (".guardrail/templates/b.json", "pwd", "/src"),
        ("../c.json", "pwd", "/src"),
        ("tools/d.json", "pwd", "/tools"),
    ] {
        rig.write(file, template("where", script(text)).to_string());
        let printed = rig
            .approving(&format!("cd src; {RUN} --template ../{file}"))
            .ok();
        assert_eq!(printed, format!("{HOME}/project{folder}"));
    }
    let climbs = json!({ "command": "head", "args": ["../../file"] });
    rig.write(
        ".guardrail/templates/up.json",
        template("up", climbs).to_string(),
    );
    assert_eq!(
        rig.approving(&format!("{RUN} --template up")).ok(),
        "uncommitted work"
    );

    // The caller's flags name paths from where the caller is.
    let mut bounded = template("flags", script("touch ../src/new; ! touch ../other"));
    bounded["run"]["writablePaths"] = json!(["."]);
    rig.write("tools/e.json", bounded.to_string());
    rig.approving(&format!(
        "{RUN} --template tools/e.json --write src --pin-file file"
    ))
    .ok();
    assert!(rig.path("src/new").exists());
}

#[test]
fn a_recipe_of_ones_own_takes_the_place_of_a_bundled_one() {
    let rig = Rig::new();
    let source = |name: &str| {
        rig.sh(&format!("{RUN} --recipe {name} --dry-run --json"))
            .exits(0)
            .json()["sourcePath"]
            .clone()
    };
    let mut own = recipe("git-branch-cleanup", json!({}), script("echo own"));
    for version in ["0.1.0", "1.0.0"] {
        own["version"] = version.into();
        rig.write("recipes/git-branch-cleanup.recipe.json", own.to_string());
        rig.sh(&format!("{RUN} --recipe git-branch-cleanup"))
            .exits(16)
            .says("--allow-unverified");
        let run = format!("{RUN} --recipe git-branch-cleanup --allow-unverified");
        assert_eq!(rig.approving(&run).ok(), "own");
        assert_ne!(source(&format!("git-branch-cleanup@{version}")), "bundled");
        assert_eq!(source("bundled/git-branch-cleanup"), "bundled");
    }
    rig.sh("warden recipe registry export ~/registry")
        .exits(0)
        .says("25 recipes");

    // A bundled recipe carries the bundled one all the same.
    rig.write(
        "recipes/claude-exec.recipe.json",
        recipe("claude-exec", json!({}), script("echo own")).to_string(),
    );
    rig.sh(&format!(
        "{RUN} --recipe cmux-claude-exec --input prompt=hi --input workspace_name=w --dry-run"
    ))
    .exits(0)
    .says("claude --print");

    own["description"] = "Another".into();
    rig.write("more/git-branch-cleanup.recipe.json", own.to_string());
    rig.write(
        ".guardrail/config.json",
        r#"{"default_recipe_roots": ["more"]}"#,
    );
    rig.sh(&format!("{RUN} --recipe git-branch-cleanup"))
        .exits(1)
        .says("the two differ");
    let file = "more/git-branch-cleanup.recipe.json";
    assert_eq!(source(file), file);
    rig.write(".guardrail/config.json", r#"{"recipe_roots": 7}"#);
    rig.sh("warden recipe list")
        .exits(1)
        .says("config.json: recipe_roots");
}

#[test]
fn an_imported_approval_needs_no_flags() {
    let rig = Rig::new();
    let line = r#"echo "{\"type\":\"SUCCESS\",\"payload\":\"$COLOUR$SIZE\"}""#;
    let contract = json!({
        "command": line, "shell": line, "mode": "shell", "args": [], "cwd": "/srv/app", "timeoutMs": 90_000, "writablePaths": ["/srv/app/out"],
        "envPolicy": { "inherit": false, "allow": ["COLOUR", "PATH"], "inject": { "SIZE": "-9" } },
    });
    let manifest = json!({
        "version": 1, "tool": "guardrail", "projectRoot": "/srv/app", "contract": contract,
        "workflow": { "validator": "ndjson", "updateSource": "none" }, "riskAssessment": { "trustClass": "reviewed_internal" },
    });
    rig.write(
        "app/.guardrail/approved.json",
        format!("\u{feff}{manifest:#}").replace('\n', "\r\n"),
    );
    rig.write("app/out/kept", "");
    rig.approving("warden contract import app/.guardrail/approved.json")
        .ok();
    let run = |flags: &str| rig.sh(&format!("cd app; COLOUR=red {CI} {flags} --shell '{line}'"));
    for flags in [
        "",
        "--trust reviewed_internal --timeout 90 --validator ndjson",
    ] {
        assert!(run(flags).ok().contains("red-9"));
    }
    for (flags, field) in [
        ("--trust unknown", "trustClass"),
        ("--timeout 60", "timeoutMs"),
        ("--validator exit_code", "validator"),
        ("--env-allow HOME", "envPolicy"),
        ("--write .", "writablePaths"),
    ] {
        run(flags).exits(12).says(field);
    }
    rig.sh(&format!("cd app; {CI} --shell true"))
        .exits(12)
        .says("contract.command");

    // An approval that was given with flags still needs them.
    rig.approving(&format!("{RUN} --timeout 5 -- true")).ok();
    rig.sh(&format!("{CI} -- true")).exits(12);
}

#[test]
fn a_registry_that_guardrail_exported_is_listed_and_added_to() {
    let rig = Rig::new();
    let entry = json!({ "id": "say", "category": "custom", "latest_version": "1.0.0", "versions": ["1.0.0", "0.9.0"], "risk_level": "low" });
    rig.write(
        "../registry/v1/recipes/index.json",
        json!({ "version": 1, "count": 1, "recipes": [entry] }).to_string(),
    );
    let file = "../registry/v1/recipes/custom/say/versions/1.0.0.json";
    rig.write(file, recipe("say", json!({}), script("true")).to_string());
    let listed = || {
        rig.sh("warden recipe registry list ~/registry | tr -s ' ' | cut -d' ' -f2-4")
            .ok()
    };
    assert_eq!(listed(), "say 1.0.0 low\nsay 0.9.0 low");
    rig.sh(&format!("warden recipe install custom/say@1.0.0 --registry ~/registry && warden recipe publish {file} --registry ~/registry")).ok();
    assert_eq!(listed(), "say 0.9.0 low\nsay 1.0.0 low");
    // The installed copy has no signature, and does not take the place of the signed one.
    rig.sh("warden recipe registry export ~/registry").ok();
    assert!(rig.read(file).contains("ed25519:"));
}
