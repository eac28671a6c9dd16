//! Masked files: a run reads placeholders, and the owner keeps the real values.

use crate::rig::{Rig, UNATTENDED, USER_POLICY};

/// Each made-up secret holds this.
pub const MARK: &str = "Vb7q2Lx9Kd4Mw8Zt";
const SETTINGS: &str =
    "PORT=3000\nDEBUG=true\nVITE_SITE=shop\nDATABASE_URL=postgres://app:app@localhost/shop\n";

fn dotenv() -> String {
    format!("{SETTINGS}API_TOKEN=tok_{MARK}\n")
}

pub fn with_dotenv(rig: &Rig) {
    rig.write(".env", dotenv());
    rig.write(".git/info/exclude", ".env\n");
}

/// What a script prints with no card. Unguarded it shows a secret, and guarded it does not.
#[track_caller]
fn masked(rig: &Rig, script: &str) -> String {
    let bare = rig.sh(script);
    assert!(bare.stdout.contains(MARK), "{script}: {bare:#?}");
    let shown = rig.guarded(script).says(" 0 cards").ok();
    assert!(!shown.contains(MARK), "{script}: {shown}");
    assert_eq!(shown.len(), bare.ok().len(), "{script}: {shown}");
    shown
}

#[test]
fn only_the_secret_is_replaced_and_the_size_agrees_in_both_modes() {
    for is_system in [false, true] {
        let rig = Rig::new();
        let _service = is_system.then(|| rig.serve(""));
        with_dotenv(&rig);
        assert!(masked(&rig, "cat .env").starts_with(&format!("{SETTINGS}API_TOKEN=")));
        masked(
            &rig,
            "/usr/bin/python3 -c 'import dotenv; print(dotenv.dotenv_values(\".env\"))'",
        );
        let sizes =
            "stat -c %s .env; stat -c %s - < .env; cat .env | wc -c; tar c .env | tar xO | wc -c";
        assert_eq!(rig.guarded(sizes).ok(), rig.sh(sizes).ok());
    }
}

#[test]
fn every_kind_of_secret_file_is_masked_for_a_search() {
    let rig = Rig::new();
    let assignment = format!("export API_TOKEN={MARK}\n");
    for name in [
        ".env~",
        "#.env#",
        "prod.env",
        ".envrc",
        ".dev.vars",
        "vault/shop",
    ] {
        rig.write(name, &assignment);
    }
    for (name, content) in [
        (".npmrc", "//npm.example.com/:_authToken=@\n"),
        (
            "tls/server.key",
            "-----BEGIN PRIVATE KEY-----\n@\n-----END PRIVATE KEY-----\n",
        ),
        (
            "main.tfstate",
            "{\"resources\": [{\"attributes\": {\"password\": \"@\"}}]}\n",
        ),
        ("prod.tfvars", "region = \"north\"\ndb_password = \"@\"\n"),
        ("kubeconfig", "users:\n- name: dev\n  user:\n    token: @\n"),
    ] {
        rig.write(name, content.replace('@', MARK));
    }
    rig.sh("ln -s vault/shop .env").ok();
    let found = masked(&rig, "grep -R --exclude-dir=.git '' . | sort");
    assert!(
        found.contains("region = \"north\"") && found.contains("./.env:export"),
        "{found}"
    );
}

#[test]
fn the_owners_start_up_files_and_settings_are_masked() {
    let rig = Rig::new();
    rig.write("../.bash_profile", ". ~/.bashrc\n");
    rig.write(
        "../.bashrc",
        format!(
            "export ANTHROPIC_API_KEY=sk-ant-{MARK}\nfor file in ~/.bashrc.d/*; do . $file; done\n"
        ),
    );
    rig.write(
        "../.bashrc.d/work",
        format!("export WORK_TOKEN='{MARK}1' EDITOR=nano\n"),
    );
    rig.write("../.cache/huggingface/token", format!("hf_{MARK}"));
    rig.sh(&format!("git config --global github.token ghp_{MARK}"))
        .ok();
    assert!(
        masked(&rig, "bash -lc env | grep -E '^(ANTH|WORK|EDITOR)' | sort").contains("EDITOR=nano")
    );
    assert!(masked(&rig, "git config --list").contains("user.name=Dev"));
    assert!(
        !rig.guarded("cat ~/.cache/huggingface/token")
            .stdout
            .contains(MARK)
    );
}

#[test]
fn a_file_gives_the_same_values_however_it_was_saved() {
    let rig = Rig::new();
    let read = "/usr/bin/python3 -c 'import dotenv; print(*dotenv.dotenv_values(\".env\", encoding=\"utf-8-sig\").items())'";
    let mut seen = Vec::new();
    for saved in [
        "PORT=1\nTOKEN=@\n",
        "\u{feff}PORT=1\r\n\r\nTOKEN=@\r\n",
        "export PORT=1\nexport TOKEN=\"@\" # mine",
        "# The port.\nPORT = '1'\n\n  TOKEN = '@'\n",
    ] {
        rig.write(".env", saved.replace('@', MARK));
        seen.push(masked(&rig, read));
    }
    seen.dedup();
    assert_eq!(seen.len(), 1, "{seen:#?}");
    rig.write(
        ".env",
        format!("KEY=\"first{MARK}\r\nsecond{MARK}\"\r\nPORT=1\r\n"),
    );
    assert!(masked(&rig, read).ends_with("('PORT', '1')"));
}

#[test]
fn a_file_that_cannot_be_masked_with_certainty_asks() {
    let rig = Rig::new();
    for content in [
        format!("\0\0{MARK}"),
        format!("the password is {MARK}\n"),
        format!("TOKEN={MARK}\n{}", "A=1\n".repeat(300_000)),
    ] {
        rig.write(".env", content);
        let output = rig.guarded("cat .env").exits(1).says("cannot mask it");
        assert_eq!(output.stdout, "");
        rig.answer("deny");
    }
}

#[test]
fn no_edit_copy_or_rename_loses_a_value() {
    let rig = Rig::new();
    for edit in [
        "echo NEW=1 >> .env",
        "sed -i '1i NEW=1' .env",
        "perl -pi -e 's/^PORT=3000/NEW=1/' .env",
        "text=$(cat .env); printf '%s\\nNEW=1\\n' \"$text\" > .env",
        "cp .env /tmp/copy.$$; echo NEW=1 >> /tmp/copy.$$; cp /tmp/copy.$$ .env; rm /tmp/copy.$$",
        "cp -p .env saved; echo NEW=1 >> saved; rm .env; mv saved .env",
        "cp .env .env.bak; echo NEW=1 > .env; cat .env.bak >> .env; rm .env.bak",
        "mv .env .env.old; echo NEW=1 >> .env.old; mv .env.old .env",
        "(echo NEW=1; sort .env) > next; rm .env; ln next .env; rm next",
        "python3 -c 'f = open(\".env\", \"r+\"); t = f.read(); f.seek(0); f.write(\"NEW=1\\n\" + t)'",
        "python3 -c 'import dotenv; dotenv.set_key(\".env\", \"NEW\", \"1\", quote_mode=\"never\")'",
        "sed -i 's/API_TOKEN=/NEW=1\\nRENAMED_TOKEN=/' .env",
    ] {
        with_dotenv(&rig);
        let shown = rig
            .guarded(&format!("PATH=/usr/bin:$PATH; {edit}; cat .env"))
            .says(" 0 cards")
            .ok();
        assert!(
            shown.contains("NEW=1") && !shown.contains(MARK),
            "{edit}: {shown}"
        );
        let stored = rig.read(".env");
        assert!(
            stored.contains("NEW=1") && stored.contains(&format!("tok_{MARK}")),
            "{edit}: {stored}"
        );
        assert!(!rig.guarded("cat .env").ok().contains(MARK), "{edit}");
    }
}

#[test]
fn a_value_that_the_run_sets_is_stored_and_undo_brings_the_old_one_back() {
    let rig = Rig::new();
    with_dotenv(&rig);
    let script = "sed -i s/^API_TOKEN=.*/API_TOKEN=tok_Made0By1The2Run3/ .env; grep TOKEN .env";
    assert_eq!(rig.guarded(script).ok(), "API_TOKEN=tok_Made0By1The2Run3");
    assert!(!rig.sh("warden diff").ok().contains(MARK));
    rig.sh("warden undo --yes").ok();
    assert_eq!(rig.read(".env"), dotenv());
}

#[test]
fn git_stores_neither_a_placeholder_nor_the_secret() {
    let rig = Rig::new();
    rig.write(".env", dotenv());
    for store in ["git add -A", "git add .env", "git stash -u"] {
        assert_ne!(rig.guarded(store).says("git would store").status, 0);
        assert_eq!(rig.sh("git ls-files; git stash list").ok(), "file");
        assert_eq!(rig.read(".env"), dotenv());
        rig.answer("deny");
    }
    rig.guarded("git add file; git commit -qm work; git status -s")
        .exits(0)
        .says(" 0 cards");
}

#[test]
fn a_staged_or_stashed_secret_is_masked_and_a_committed_one_is_not() {
    let rig = Rig::new();
    rig.write(".env", dotenv());
    rig.sh("git add .env").ok();
    masked(&rig, "git show :.env");
    masked(&rig, "git diff --cached");
    rig.sh("git stash -q").ok();
    masked(&rig, "git show stash:.env");
    masked(&rig, "git stash show -p");
    rig.guarded("git stash pop -q").exits(0);
    assert_eq!(rig.read(".env"), dotenv());

    rig.sh("git add .env; git commit -qm 'A key for tests'")
        .ok();
    assert!(rig.guarded("cat .env").ok().contains(MARK));
}

#[test]
fn the_review_names_a_file_that_a_placeholder_got_into() {
    let rig = Rig::new();
    with_dotenv(&rig);
    rig.guarded(". ./.env; echo \"token = $API_TOKEN\" > deploy.toml; echo $PORT > port")
        .ok();
    let review = rig.sh("warden review --json").json()["attention"].to_string();
    assert!(
        review.contains("deploy.toml") && review.contains("API_TOKEN"),
        "{review}"
    );
    assert!(!review.contains("port"), "{review}");
}

#[test]
fn one_program_in_one_project_gets_the_real_file_and_cannot_be_read() {
    let rig = Rig::new();
    with_dotenv(&rig);
    rig.write("../other/.env", dotenv());
    rig.write(
        USER_POLICY,
        "[project.\"~/project\"]\nunmask = [{ file = \"$WORKDIR/.env\", program = \"tail\" }]\n",
    );
    assert!(rig.guarded("tail .env").ok().contains(MARK));
    for script in [
        "cat .env",
        "cp /usr/bin/head tail; ./tail .env",
        "LD_PRELOAD=libm.so.6 tail .env",
        "strace -s 999 tail .env 2>&1",
        "tail -f .env > /dev/null & sleep 1; cat /proc/$!/fd/3; gdb -batch -p $! -ex 'gcore core' 2>&1; strings core; kill $!",
    ] {
        assert!(!rig.guarded(script).stdout.contains(MARK), "{script}");
    }
    let elsewhere = rig
        .sh(&format!("cd ../other; git init -q; {UNATTENDED} tail .env"))
        .ok();
    assert!(elsewhere.contains("API_TOKEN") && !elsewhere.contains(MARK));
}
