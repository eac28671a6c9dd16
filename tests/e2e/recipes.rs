//! The bundled recipes, and writing and sharing one's own.

use serde_json::{Value, json};

use crate::contracts::RUN;
use crate::internet::Internet;
use crate::rig::{Output, ROOT, Rig};

#[track_caller]
fn cook(rig: &Rig, id: &str, inputs: &[&str]) -> Output {
    rig.approving(&format!(
        "{RUN} --recipe {id} {}",
        inputs
            .iter()
            .map(|input| format!("--input \"{input}\" "))
            .collect::<String>()
    ))
}

#[test]
fn the_git_recipes_do_their_jobs() {
    let rig = Rig::new();
    rig.sh("git init -q --bare ~/origin.git; git remote add origin ~/origin.git; touch 'a b' c d; git add d; echo one > message; echo c > plan").ok();
    let last = || rig.sh("git show --name-only --format=%s").ok();
    cook(&rig, "git-commit", &["paths=a b", "message_file=message"]).ok();
    assert_eq!(last(), "one\n\na b");
    rig.write("message", "two");
    rig.sh(&format!(
        "{RUN} --non-interactive --recipe git-commit --input 'paths=a b' --input message_file=message"
    ))
    .exits(12);
    cook(
        &rig,
        "git-commit-from-plan",
        &["plan_file=plan", "message_file=message"],
    )
    .ok();
    assert_eq!(last(), "two\n\nc");
    cook(&rig, "git-push", &["branch=main"])
        .exits(1)
        .says("branch");
    cook(&rig, "git-push", &["branch=feature/x"]).ok();
    let pushed = rig.sh("git -C ~/origin.git rev-parse feature/x").ok();

    rig.write("message", "three");
    cook(
        &rig,
        "git-commit-amend",
        &["message_file=message", "expected_head=0000000"],
    )
    .exits(13);
    cook(
        &rig,
        "git-commit-amend",
        &["message_file=message", &format!("expected_head={pushed}")],
    )
    .ok();
    let (head, lease) = (
        "expected_head=$(git rev-parse HEAD)",
        format!("expected_remote_oid={pushed}"),
    );
    cook(
        &rig,
        "git-force-push-safe",
        &[
            "branch=feature/x",
            head,
            &head.replace("head", "remote_oid"),
        ],
    )
    .exits(13);
    cook(
        &rig,
        "git-force-push-safe",
        &["branch=feature/x", head, &lease],
    )
    .ok();
    assert_eq!(
        rig.sh("git -C ~/origin.git log -1 --format=%s feature/x")
            .ok(),
        "three"
    );

    rig.sh("git branch merged; git branch open $(git commit-tree -m open -p HEAD HEAD:)")
        .ok();
    assert_eq!(cook(&rig, "git-branch-cleanup", &[]).ok(), "merged");
    cook(&rig, "git-branch-cleanup", &["dry_run=false"]).ok();
    assert_eq!(rig.sh("git branch").ok(), "* main\n  open");
}

#[test]
fn the_npm_and_pip_recipes_do_their_jobs() {
    let rig = Rig::offline();
    rig.write("../registry.mjs", include_str!("../fixtures/registry.js"));
    let registry = rig.start("exec node ~/registry.mjs");
    registry.expect("serving");
    rig.write("../.npmrc", "registry=http://127.0.0.1:4873/\n//127.0.0.1:4873/:_authToken=fixture\naudit=false\nupdate-notifier=false\n");
    rig.write(
        "lib/package.json",
        r#"{"name": "lib", "version": "1.0.0", "scripts": {"test": "true"}}"#,
    );
    rig.write(
        "package.json",
        r#"{"name": "app", "scripts": {"test": "touch tested", "postinstall": "touch scripted"}}"#,
    );
    rig.sh("cd lib; npm install").ok();
    cook(&rig, "npm-publish", &["package_dir=lib", "dry_run=true"]).ok();
    rig.sh("npm view lib").exits(1);
    cook(&rig, "npm-publish", &["package_dir=lib"]).ok();
    rig.sh("set -e; npm install --package-lock-only --ignore-scripts lib@1.0.0; cd lib; for step in patch minor; do npm version --no-git-tag-version $step; npm publish; done").ok();
    let installed = || {
        rig.sh("node -p 'require(\"lib/package.json\").version'")
            .ok()
    };
    cook(&rig, "npm-install", &[]).ok();
    assert_eq!(
        (installed().as_str(), rig.path("scripted").exists()),
        ("1.0.0", false)
    );
    for (scope, version) in [("scope=patch", "1.0.1"), ("scope=minor", "1.1.0")] {
        cook(&rig, "dep-upgrade", &[scope]).ok();
        assert_eq!(
            (installed().as_str(), rig.path("tested").exists()),
            (version, true)
        );
    }

    rig.lend("sdk");
    rig.sh("/usr/bin/python3 -m venv venv; cp ~/sdk/*.whl .; echo ./*.whl --hash=sha256:$(sha256sum *.whl | cut -c-64) > requirements.txt").ok();
    rig.approving(&format!(". venv/bin/activate; {RUN} --recipe pip-install"))
        .ok();
    rig.sh("venv/bin/python -c 'import warden'").ok();
}

#[test]
fn the_others_give_the_right_dry_run() {
    let rig = Rig::new();
    let cases = [
        (
            "git-clone-allowed",
            "source=https://github.com/o/r destination=d",
            "git clone --depth 1 -- https://github.com/o/r d",
        ),
        (
            "gh-open-pr",
            "repo=o/r head=h title=t body_file=file",
            "gh pr create",
        ),
        (
            "gh-release",
            "repo=o/r tag=v1 title=t notes_file=file",
            "gh release create",
        ),
        ("github-pr-merge", "repo=o/r", "--squash --auto"),
        ("terraform-plan-only", "", "plan -input=false"),
        ("infra-deploy", "environment=staging", "apply"),
        ("docker-build", "image=app", "docker build --tag app"),
        ("docker-push", "image=app", "docker push app"),
        (
            "openclaw-wrapper",
            "flow_id=f",
            "openclaw agent exec Carry out the flow f.",
        ),
        ("openclaw-fix-tests", "", "tests"),
        ("openclaw-debug-ci", "", "CI"),
        (
            "openclaw-deploy",
            "environment=preview service_manifest=file release_file=file",
            "Deploy the release in file to preview",
        ),
        ("claude-exec", "prompt=hello", "--print"),
        ("codex-exec", "prompt=hello", "codex exec"),
        ("cmux-claude-exec", "prompt=hello workspace_name=w", "cmux"),
    ];
    for (id, inputs, expected) in cases {
        let inputs: String = inputs
            .split_whitespace()
            .map(|input| format!("--input {input} "))
            .collect();
        let found = rig
            .sh(&format!("{RUN} --recipe {id} {inputs} --dry-run --json"))
            .exits(0)
            .json();
        let words = |step: &Value| {
            [
                std::slice::from_ref(&step["command"]),
                step["args"].as_array().unwrap(),
            ]
            .concat()
        };
        let words = Vec::from_iter(found["steps"].as_array().unwrap().iter().flat_map(words));
        let line = Vec::from_iter(words.iter().map(|word| word.as_str().unwrap())).join(" ");
        assert!(
            found["safe"] == true && line.contains(expected) && !line.contains("{{"),
            "{found:#}"
        );
    }
    assert_eq!(
        rig.sh("warden recipe list --json")
            .json()
            .as_array()
            .unwrap()
            .len(),
        25
    );
    assert_eq!(
        rig.sh("warden recipe list --category GitHub --risk high | wc -l")
            .ok(),
        "3"
    );
}

#[test]
fn a_recipe_is_written_signed_published_and_installed() {
    let net = Internet::new("");
    net.sh("warden recipe create --name hello --category local && warden recipe validate hello.recipe.json")
        .ok();
    net.sh("warden recipe install hello.recipe.json").ok();
    net.sh(&format!("{RUN} --recipe hello"))
        .exits(16)
        .says("--allow-unverified");
    net.sh("warden recipe pack hello.recipe.json && warden recipe inspect hello.packed.json")
        .ok();
    net.sh("warden recipe pack hello.recipe.json --output file")
        .exits(1)
        .says("is no pack");
    net.sh("sed -i s/echo/rm/ hello.packed.json; warden recipe inspect hello.packed.json")
        .exits(1);
    net.sh("warden recipe install hello.packed.json")
        .exits(1)
        .says("edited");

    net.sh("warden recipe publish hello.recipe.json --version 1.0.0 --registry ~/registry")
        .ok();
    net.as_root(&format!(
        "cp -r ~/registry {ROOT}/net/www; head -c 2M /dev/zero > {ROOT}/net/www/registry/big"
    ))
    .ok();
    let install =
        "warden recipe install local/hello@1.0.0 --registry https://a.example.com/registry";
    net.sh(install).exits(1).says("trusted_sources");
    net.write(
        "../.config/warden/recipes.toml",
        "trusted_sources = [\"https://a.example.com/registry\", \"github://o/r\"]\n",
    );
    net.sh(&install.replace("https", "http"))
        .exits(1)
        .says("HTTPS");
    net.sh("warden recipe install https://a.example.com/registry/big")
        .exits(1)
        .says("longer than");
    net.sh("warden recipe install github://o/r/hello.json@main")
        .exits(1)
        .says("a branch can move");
    net.sh("warden recipe registry list https://a.example.com/registry")
        .exits(0)
        .says("local  hello  1.0.0");
    assert_eq!(
        net.sh(&format!("{install} --json")).json()["channel"],
        "verified"
    );
    assert_eq!(
        net.sh("warden recipe versions hello --json").json()["versions"],
        json!(["0.1.0", "1.0.0"])
    );
    assert_eq!(
        net.approving(&format!("{RUN} --recipe hello")).ok(),
        "hello"
    );

    net.sh("mkdir recipes; warden recipe compose --transport hello --exec hello --name twice --output recipes/twice.recipe.json").ok();
    assert_eq!(
        net.approving(&format!("{RUN} --recipe twice --allow-unverified"))
            .ok(),
        "hello echo hello"
    );
    net.approving(&format!("{RUN} --trust reviewed_internal -- head -1 file"))
        .ok();
    net.sh("warden recipe publish --name show --registry ~/registry && warden recipe install custom/show@0.1.0 --registry ~/registry").ok();
    assert_eq!(
        net.approving(&format!("{RUN} --recipe show")).ok(),
        "uncommitted work"
    );
}

#[test]
fn a_registry_is_exported_whole_or_not_at_all() {
    let rig = Rig::new();
    let count = || {
        rig.sh("warden recipe registry list ~/registry --json")
            .json()
            .as_array()
            .unwrap()
            .len()
    };
    rig.sh("mkdir recipes; cd recipes; warden recipe create --name hello; warden recipe publish hello.recipe.json --registry ~/registry").ok();
    rig.sh("sed -i s/echo/printf/ recipes/*; warden recipe registry export ~/registry")
        .exits(1)
        .says("other content");
    assert_eq!(
        (count(), rig.sh("find ~/registry -type f | wc -l").ok()),
        (1, "2".into())
    );

    rig.sh("sed -i s/printf/echo/ recipes/*; warden recipe registry export ~/registry")
        .exits(0)
        .says("26 recipes");
    assert_eq!(count(), 26);
    let installed = rig
        .sh("warden recipe install custom/hello@0.1.0 --registry ~/registry --json")
        .json();
    assert_eq!(installed["channel"], "verified");

    rig.sh(
        "for n in 1 2 3 4; do warden recipe publish recipes/* --name c$n --registry ~/registry & done; wait",
    )
    .ok();
    assert_eq!(
        (count(), rig.sh("find ~/registry ! -perm -o=r").ok()),
        (30, String::new())
    );
    rig.sh("rm ~/registry/v1/recipes/index.json; warden recipe publish recipes/* --registry ~/registry").ok();
    assert_eq!(count(), 30);
    rig.sh("warden recipe registry export https://a.example.com/")
        .exits(1)
        .says("to a folder");

    rig.write("../registry/v1/recipes/index.json", r#"{"recipes": [7]}"#);
    rig.sh("warden recipe registry list ~/registry")
        .exits(1)
        .says("index.json: recipes");
}
