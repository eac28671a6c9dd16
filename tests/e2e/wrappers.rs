//! Recipes and templates that call one of Guardrail's wrappers, and other placeholders.

use serde_json::{Value, json};

use crate::contracts::RUN;
use crate::guardrail_files::{recipe, template, workflow};
use crate::rig::{Output, Rig};

/// `options` are split at blanks.
fn call(name: &str, options: &str) -> Value {
    let script = format!("{{{{bundled_wrapper.{name}}}}}");
    let args = Vec::from_iter(
        [script.as_str()]
            .into_iter()
            .chain(options.split_whitespace()),
    );
    json!({ "command": "node", "args": args, "mode": "structured" })
}

/// Writes a recipe with this step, whose inputs may all be left out, and runs it.
fn cook(rig: &Rig, run: Value, flags: &str) -> Output {
    let inputs = json!({
        "text": { "approval_mode": "exact", "required": false }, "items": { "approval_mode": "list", "required": false },
        "guardrail_repo": { "approval_mode": "path_policy", "default": "." },
    });
    rig.write(
        "recipes/own.recipe.json",
        recipe("own", inputs, run).to_string(),
    );
    rig.approving(&format!("{RUN} --recipe own --allow-unverified {flags}"))
}

#[test]
fn the_git_wrappers_do_their_jobs() {
    let rig = Rig::new();
    rig.sh("git init -q --bare ~/origin.git; git remote add origin ~/origin.git; touch 'a b' c d e; git add d; echo one > message").ok();
    let last = || rig.sh("git show --name-only --format=%s").ok();
    let commit = call(
        "git_commit",
        "--repo-path . --paths {{inputs.items}} --message-file message",
    );
    let items = "--input 'items=a b' --input items=c";
    cook(&rig, commit.clone(), items)
        .exits(13)
        .says("other files are staged");
    rig.sh("git reset -q").ok();
    cook(&rig, commit.clone(), items).ok();
    assert_eq!(last(), "one\n\na b\nc");
    let mut by_path = commit;
    by_path["args"][0] = "{{inputs.guardrail_repo}}/src/git-commit-wrapper.js".into();
    cook(&rig, by_path, "--input items=d").ok();
    assert_eq!(last(), "one\n\nd");

    let head = || rig.sh("git rev-parse HEAD").ok();
    let push = call("git_push_safe", "--remote origin --branch {{inputs.text}}");
    cook(&rig, push.clone(), "--input text=main")
        .exits(1)
        .says("branch");
    cook(&rig, push.clone(), "--input text=feature/x")
        .exits(13)
        .says("the current branch");
    rig.sh("git switch -qc feature/x; echo two > message").ok();
    cook(&rig, push, "--input text=feature/x").ok();
    let pushed = head();
    let amend = call(
        "git_commit_amend",
        "--message-file message --expected-head {{inputs.text}}",
    );
    cook(&rig, amend.clone(), "--input text=0000000").exits(13);
    cook(&rig, amend, &format!("--input text={pushed}")).ok();
    let lease = format!(
        "--branch feature/x --expected-head {} --expected-remote-oid {pushed}",
        head()
    );
    cook(&rig, call("git_force_push_safe", &lease), "").ok();
    assert_eq!(
        rig.sh("git -C ~/origin.git log -1 --format=%s feature/x")
            .ok(),
        "two"
    );

    let plan = |roots: Value| {
        let plan = json!({ "version": 1, "kind": "commit_plan", "paths": ["e"], "message_file": "./message", "bounds": { "allowed_roots": roots, "max_files": 1 } });
        rig.write("plan.json", plan.to_string());
    };
    plan(json!(["src"]));
    cook(
        &rig,
        call(
            "git_commit_plan",
            "--plan-file plan.json --message-file message",
        ),
        "",
    )
    .exits(1)
    .says("outside bounds.allowed_roots");
    plan(json!(["."]));
    rig.approving(&format!("{RUN} --recipe git-commit-from-plan --input plan_file=plan.json --input message_file=message")).ok();
    assert_eq!(last(), "two\n\ne");

    // The approval is of the paths in the plan, even where no input binds its content.
    rig.write("e", "changed");
    cook(
        &rig,
        call(
            "git_commit_plan",
            "--plan-file plan.json --message-file message",
        ),
        "",
    )
    .ok();
    rig.sh(&format!(r#"sed -i 's/"e"/"file"/' plan.json; {RUN} --non-interactive --recipe own --allow-unverified"#)).exits(12);
}

#[test]
fn the_package_wrappers_do_their_jobs() {
    let rig = Rig::offline();
    rig.write("../.npmrc", "audit=false\nupdate-notifier=false\n");
    rig.write("lib/package.json", r#"{"name": "lib", "version": "1.0.0"}"#);
    rig.write("app/package.json", r#"{"name": "app", "dependencies": {"lib": "file:../lib"}, "scripts": {"postinstall": "touch scripted"}}"#);
    rig.sh("cd app; npm install --package-lock-only --ignore-scripts")
        .ok();
    // From a template, which runs in its own folder.
    let install = call(
        "npm_install_safe",
        "--package-dir ../app --lockfile package-lock.json",
    );
    rig.write(
        "templates/install.json",
        template("install", install).to_string(),
    );
    rig.sh("warden template lint --template install").ok();
    rig.approving(&format!("{RUN} --template install")).ok();
    assert!(rig.path("app/node_modules/lib").exists() && !rig.path("app/scripted").exists());

    rig.lend("sdk");
    rig.sh("/usr/bin/python3 -m venv venv; cp ~/sdk/*.whl .; echo ./*.whl --hash=sha256:$(sha256sum *.whl | cut -c-64) > pinned.txt").ok();
    rig.write("other.txt", "--index-url http://127.0.0.1:9/\r\n");
    let install = call(
        "pip_install_safe",
        "--working-dir . --requirements-file {{inputs.text}}",
    );
    cook(&rig, install, "--input text=other.txt")
        .exits(13)
        .says("another file or source");
    rig.approving(&format!(
        ". venv/bin/activate; {RUN} --recipe own --allow-unverified --input text=pinned.txt"
    ))
    .ok();
    rig.sh("venv/bin/python -c 'import warden'").ok();
}

#[test]
fn the_agent_wrappers_give_the_right_dry_run() {
    let rig = Rig::new();
    let step = |run: Value, flags: &str| {
        cook(&rig, run, &format!("--dry-run --json {flags}"))
            .exits(0)
            .json()["steps"][0]
            .clone()
    };
    let claude = call(
        "claude",
        "--input-files {{inputs.items}} --prompt {{inputs.text}} --model haiku --add-dirs a,b --no-session-persistence true --working-dir sub",
    );
    let found = step(claude.clone(), "--input text=--model");
    assert_eq!(
        json!([found["command"], found["cwd"], found["args"]]),
        json!([
            "claude",
            "sub",
            [
                "--print",
                "--model=haiku",
                "--add-dir=a",
                "--add-dir=b",
                "--no-session-persistence",
                "--",
                "--model"
            ]
        ])
    );
    cook(&rig, claude, "--dry-run")
        .exits(1)
        .says("--prompt or --input-files");
    let found = step(
        call(
            "codex",
            "--input-files file --sandbox read-only --json true --oss false",
        ),
        "",
    );
    assert_eq!(
        found["args"],
        json!(["exec", "--json", "--", "Files to work from: file"])
    );
    assert!(
        found["bounds"]
            .as_str()
            .unwrap()
            .contains("writes: $TMPDIR;")
    );
    cook(&rig, call("codex", "--prompt go --lifecycle continue"), "")
        .exits(1)
        .says("cannot continue");
    assert_eq!(
        step(
            call(
                "openclaw_task",
                "--flow debug-ci --scope read --no-escalate"
            ),
            ""
        )["command"],
        "openclaw"
    );
    assert_eq!(
        step(
            call("cmux_claude", "--workspace-name w --capture-lines 20"),
            ""
        )["command"],
        "bash"
    );
    // As Guardrail's workflows call the bundled one.
    rig.sh(&format!(
        "{RUN} --recipe codex-exec --input input_files=file --input guardrail_repo=. --dry-run"
    ))
    .ok();
}

#[test]
fn no_placeholder_passes_a_check_and_then_runs_as_it_stands() {
    let rig = Rig::new();
    let echo = |word: &str| json!({ "command": "echo", "args": [word] });
    for (run, why) in [
        (call("tar", ""), "no wrapper that warden knows"),
        (call("git_commit", "--force"), "no option `--force`"),
        (call("git_commit", "stray"), "follows no option"),
        (
            echo("{{bundled_wrapper.claude}}"),
            "first argument of `node`",
        ),
        (
            echo("--to={{ input.text }}"),
            "nothing fills in {{input.text}}",
        ),
        (
            json!({ "command": "{{env.SHELL}}" }),
            "nothing fills in {{env.SHELL}}",
        ),
    ] {
        cook(&rig, run.clone(), "").exits(1).says(why);
        rig.sh("warden recipe validate recipes/own.recipe.json")
            .exits(1)
            .says(why);
        rig.write("t.json", template("t", run).to_string());
        rig.sh("warden template lint --template t.json")
            .exits(1)
            .says(why);
    }
    assert_eq!(
        cook(&rig, echo("{{.Id}} {{json .State}}"), "").ok(),
        "{{.Id}} {{json .State}}"
    );
    rig.write(
        "flow.json",
        workflow("flow", json!({ "run": call("claude", "") })).to_string(),
    );
    rig.sh("warden workflow lint --definition flow.json")
        .exits(1)
        .says("recipe_ref");
}
