//! `warden policy draft`, for files and commands.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::pty::Screen;
use crate::rig::{HOME, Rig, STATE, SYSTEM_POLICY, USER_POLICY, until};

pub const FILE: &str = ".warden/policy.toml";
pub const DRAFT: &str = "warden policy draft --no-init";

/// The script is refused, is drafted in one pass, and then runs with nothing refused. `reset` comes before each try.
#[track_caller]
pub fn round_trip(rig: &Rig, reset: &str, script: &str) -> String {
    rig.write("job.sh", format!("set -e\n{script}\n"));
    let attempt = |command: &str| rig.sh(&format!("{reset}\n{command} -- bash job.sh"));
    assert_ne!(attempt("warden run").status, 0);
    attempt(DRAFT)
        .exits(0)
        .says("not a sandbox")
        .says("OPERATION");
    let drafted = rig.read(FILE);
    assert_ne!(attempt("warden run").says("is not trusted").status, 0);
    attempt(DRAFT).exits(0).says("Nothing to add");
    rig.sh("warden policy trust --yes").ok();
    attempt("warden run").exits(0).says("0 cards, 0 refusals");
    attempt(DRAFT).exits(0);
    assert_eq!(rig.read(FILE), drafted);
    drafted
}

fn list(rig: &Rig, key: &str) -> Vec<String> {
    let rules = rig.sh("warden policy show --json").json()["rules"]
        .as_array()
        .unwrap()
        .clone();
    let own = rules
        .into_iter()
        .filter(|rule| rule["layer"] == "workspace" && rule["key"] == key);
    own.map(|rule| rule["value"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_script_in_the_home_folder_gets_the_narrowest_grants() {
    for is_service in [false, true] {
        let rig = Rig::new();
        let _service = is_service.then(|| rig.serve(""));
        rig.sh("cd; mkdir out logs shelf tools; touch logs/log logs/other shelf/a; cp /bin/true tools/own")
            .ok();
        let drafted = round_trip(
            &rig,
            "rm -rf ~/.cache ~/out/* ~/.toolrc ~/old; mkdir ~/old",
            r#"cat ~/notes.txt; echo x >> ~/logs/log; ls ~/shelf; ~/tools/own
            echo x > ~/out/$RANDOM; mv ~/out/* ~/out/done; cat ~/out/done
            mkdir -p ~/.cache; mkdir ~/.cache/tool; touch ~/.cache/tool/$RANDOM
            mv "$(mktemp ~/.toolrc.XXXXXX)" ~/.toolrc; rm -rf ~/old; git reset -q --hard"#,
        );
        assert_eq!(
            list(&rig, "files.read"),
            ["~/notes.txt", "~/tools/own", "~/shelf/*"]
        );
        assert_eq!(
            list(&rig, "files.write"),
            ["~/.toolrc*/**", "~/logs/log", "~/old", "~/out/**"]
        );
        assert_eq!(
            list(&rig, "command.allow"),
            [
                "rm -rf ~/old; in $WORKDIR",
                "git reset -q --hard; in $WORKDIR"
            ]
        );
        assert!(!drafted.contains(HOME), "{drafted}");
        assert_eq!(
            fs::metadata(rig.path(FILE)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
}

#[test]
fn what_a_rule_denies_goes_ahead_and_is_not_drafted_and_warden_stays_closed() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "files.deny = ['~/notes.txt']");
    rig.write(".env", "needle");
    rig.write(".env.local", "\0binary");
    let script = format!(
        "cat ~/.ssh/id_ed25519 ~/notes.txt; grep -r needle .; ls {STATE} || echo 1; echo >> {USER_POLICY} || echo 2
        mkdir -p .warden/x || echo 3; warden approve list || echo 4; {DRAFT} true || echo 5"
    );
    let output = rig
        .sh(&format!("{DRAFT} -- bash -c '{script}'"))
        .exits(0)
        .says("Not added, and why");
    assert_eq!(
        output.stdout,
        "not a real key\nprivate notes\n./.env:needle\n1\n2\n3\n4\n5\n"
    );
    output
        .says("read ~/.ssh/id_ed25519: it holds keys or credentials (builtin/credentials.toml:")
        .says(&format!(
            "read ~/notes.txt: the policy denies this path ({USER_POLICY}:1)"
        ))
        .says("read $WORKDIR/.env.local: a search passes over secrets");
    assert_eq!(rig.read(FILE), "version = 1\n");
}

#[test]
fn the_system_can_forbid_it_or_keep_its_denials() {
    let rig = Rig::new();
    let _service = rig.serve("learn.allowed = false");
    rig.sh(&format!("{DRAFT} touch ran"))
        .exits(125)
        .says("forbids learn mode (/etc/warden/policy.toml:1)");
    assert!(!rig.path("ran").exists() && !rig.path(FILE).exists());
    let denials = "files.deny = ['~/.ssh/**']\n[[command]]\nmatch = 'id **'\nverdict = 'deny'\n";
    for (keeps, printed) in [
        (false, "not a real key\n65534\nprivate notes\n"),
        (true, "private notes\n"),
    ] {
        fs::write(
            SYSTEM_POLICY,
            format!("learn.keep_denials = {keeps}\n{denials}"),
        )
        .unwrap();
        rig.as_root("wardend reload").ok();
        assert_eq!(
            rig.sh(&format!(
                "{DRAFT} sh -c 'cat ~/.ssh/id*; id -u; cat ~/notes.txt'"
            ))
            .stdout,
            printed
        );
    }
}

#[test]
fn json_is_one_document_and_print_writes_nothing() {
    let rig = Rig::new();
    let script = "echo said; cat ~/notes.txt ~/notes.txt; echo > ~/new; exit 7";
    let report = rig
        .sh(&format!("{DRAFT} --print --output json sh -c '{script}'"))
        .exits(7)
        .says("said\n")
        .json();
    let reason = "it is outside the workspace and every grant";
    let fragment =
        "version = 1\n\n[files]\nwrite = [\n  \"~/new\",\n]\nread = [\n  \"~/notes.txt\",\n]\n";
    let denials = [("read", "~/notes.txt", 2), ("write", "~/new", 1)]
        .map(|(operation, path, count)| json!({ "operation": operation, "path": path, "reason": reason, "count": count }));
    assert_eq!(
        report,
        json!({ "command": ["sh", "-c", script], "exit_status": 7, "denials": denials, "draft": fragment })
    );
    assert_eq!(
        rig.sh(&format!("{DRAFT} --print sh -c '{script}'")).stdout,
        fragment
    );
    assert!(!rig.path(".warden").exists());

    rig.sh(&format!("{DRAFT} --print --output text cat ~/notes.txt"))
        .says(&format!("read\t~/notes.txt\t{reason}\t1\n"));
    let report = rig
        .sh(&format!(
            "{DRAFT} --json sh -c 'cat ~/notes.txt; kill -9 $$'"
        ))
        .exits(137)
        .json();
    assert_eq!(report["exit_status"], json!(null));
    assert_eq!(report["written"], rig.path(FILE).to_str().unwrap());
    assert_eq!(report["added"], json!(["files.read = [\"~/notes.txt\"]"]));
}

#[test]
fn the_owners_text_stays_and_a_bad_file_or_place_stops_it_first() {
    let rig = Rig::new();
    let text = "\u{feff}# Ours.\r\nversion = 1\r\n\r\n[files] # why\r\nread = [\r\n  '~/z',   # last\r\n  # '~/y',\r\n]\r\n";
    rig.write(FILE, text);
    rig.sh(&format!("{DRAFT} cat ~/notes.txt")).ok();
    assert_eq!(
        rig.read(FILE),
        text.replace("\r\n]", "\r\n  \"~/notes.txt\",\r\n]")
    );

    rig.write(FILE, "[files\n");
    rig.sh(&format!("{DRAFT} touch ran"))
        .exits(125)
        .says("policy.toml:1:");
    assert_eq!(rig.read(FILE), "[files\n");
    rig.sh(&format!("ln -sf {USER_POLICY} {FILE}; {DRAFT} touch ran"))
        .exits(125)
        .says("through a link");
    for folder in ["~", "/"] {
        rig.sh(&format!("cd {folder}; {DRAFT} touch ~/project/ran"))
            .exits(125)
            .says("cannot have a policy");
    }
    assert!(!rig.path("ran").exists());
}

#[test]
fn hostile_names_stay_data() {
    let rig = Rig::new();
    let names = r#"~/odd/{'*','[a]','{b,c}','q"]x=1\',$'line\n[network]\ntcp=["*"]',$'\e[2J\xe2\x80\xae',$'caf\xe9'}"#;
    rig.sh(&format!("mkdir ~/odd; touch {names} ~/odd/{{a,b}}"))
        .ok();
    let drafted = round_trip(&rig, "", &format!("cat {names}"));
    assert!(
        !drafted.contains(['\x1b', '\u{202e}']) && list(&rig, "network.tcp").is_empty(),
        "{drafted}"
    );
    for name in ["a", "b"] {
        rig.guarded(&format!("cat ~/odd/{name}"))
            .exits(1)
            .says("refused");
    }
}

#[test]
fn it_saves_as_it_goes_and_respects_edits_made_meanwhile() {
    let rig = Rig::new();
    rig.sh("cd; mkdir many out; touch many/{1..20} last").ok();
    let script = "wait() { until [ -e $1 ]; do sleep 0.05; done; }
        cat ~/many/1 ~/notes.txt; touch ~/out/a; wait second; cat ~/many/* ~/notes.txt; touch ~/out/b; cat ~/last; wait never";
    let job = rig.start(&format!("exec {DRAFT} bash -c '{script}'"));
    let saved = |text: &str| {
        until(text, || {
            fs::read_to_string(rig.path(FILE))
                .ok()
                .filter(|file| file.contains(text))
        })
    };
    saved("~/out/**");
    let edited = saved("~/many/1")
        .replace("  \"~/notes.txt\",\n", "")
        .replace("\"~/out/**\",", "\"~/out/a\", # mine");
    rig.write(FILE, edited);
    rig.write("second", "");
    saved("~/last");
    drop(job);
    assert_eq!(list(&rig, "files.read"), ["~/last", "~/many/**"]);
    assert_eq!(list(&rig, "files.write"), ["~/out/a"]);
    assert!(rig.read(FILE).contains("# mine"));
    rig.sh(&format!("{DRAFT} true")).ok();
    assert_eq!(fs::read_dir(format!("{STATE}/drafts")).unwrap().count(), 0);
}

#[test]
fn many_files_give_a_short_policy_and_a_short_report() {
    let rig = Rig::new();
    rig.sh(
        "cd; mkdir -p data/{a..t}/{0..4}; for d in data/*/*; do touch $d/{0..29}; done; touch loose-{1..99}",
    )
    .ok();
    let report = rig
        .sh(&format!("{DRAFT} sh -c 'grep -r x ~/data; cat ~/loose*'"))
        .exits(0)
        .says("paths)")
        .stderr;
    assert_eq!(list(&rig, "files.read"), ["~/data/**", "~/loose-*/**"]);
    assert!(report.lines().count() < 80, "{report}");
}

#[test]
fn a_profile_or_a_zone_leaves_less_to_draft() {
    let rig = Rig::new();
    rig.write(
        "../.config/warden/fragments/notes.toml",
        "files.read = ['~/notes.txt']",
    );
    rig.write(
        "../.config/warden/zones.toml",
        "[zone.wide]\ninclude = ['notes']",
    );
    rig.as_root(
        "mkdir /etc/warden; echo '[zone.tight.files]\ndeny = [\"$WORKDIR/file\"]' > /etc/warden/zones.toml",
    )
    .ok();
    let _service = rig.serve("");
    for choice in [
        "--profile notes",
        "--profile ~/.config/warden/fragments/notes.toml",
        "--zone Wide",
    ] {
        assert_eq!(
            rig.sh(&format!("{DRAFT} --print {choice} cat ~/notes.txt"))
                .ok(),
            "version = 1"
        );
        assert_eq!(
            rig.sh(&format!("warden run {choice} cat ~/notes.txt")).ok(),
            "private notes"
        );
    }
    rig.sh("warden run cat file ~/notes.txt")
        .exits(1)
        .says("uncommitted work");
    rig.sh("warden run --zone tight cat file")
        .exits(126)
        .says("/etc/warden/zones.toml:2");
    rig.sh("warden run --zone other true")
        .exits(125)
        .says("define: tight, wide");
    rig.sh("warden run --profile nod true")
        .exits(125)
        .says("did you mean `node`");
}

#[test]
fn a_first_draft_offers_the_projects_toolchains() {
    let rig = Rig::new();
    rig.sh("touch Cargo.toml package.json").ok();
    let mut terminal = Screen::start(&rig, "warden policy draft true");
    terminal.expect("3  node");
    terminal.expect("n for none");
    terminal.send("2 node\n");
    assert_eq!(terminal.finish(), Some(0));
    assert_eq!(list(&rig, "include"), ["rust", "node"]);
    rig.sh("warden policy draft --yes true")
        .says("Nothing to add");
    rig.sh("rm -r .warden; warden policy draft --yes true").ok();
    assert_eq!(list(&rig, "include"), ["git", "rust", "node"]);
}

#[test]
fn unused_names_the_grants_that_the_run_never_needed() {
    let rig = Rig::new();
    let text = "files.read = ['~/notes.txt', '~/spare', '/usr/**']\nnetwork.tcp = ['db.example.com:5432']
        command = [{ match = 'git reset **', verdict = 'allow' }, { match = 'git clean **', verdict = 'allow' }]";
    rig.write(FILE, text);
    let report = rig
        .sh(&format!(
            "{DRAFT} --unused --json sh -c 'cat ~/notes.txt; git reset --hard'"
        ))
        .json();
    let unused: Vec<_> = report["unused"]
        .as_array()
        .unwrap()
        .iter()
        .map(|grant| grant["value"].clone())
        .collect();
    assert_eq!(
        unused,
        ["~/spare", "/usr/**", "db.example.com:5432", "git clean **"]
    );
    assert_eq!(rig.read(FILE), text);
}

#[test]
fn an_allowlist_and_protected_files_are_drafted_too() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "mode = 'allowlist'");
    rig.write("main.c", "int main() {}");
    rig.write(".env", "A=1");
    let drafted = round_trip(
        &rig,
        "rm -f .git/hooks/pre-commit",
        "cc main.c; cat .env; touch .git/hooks/pre-commit; git status",
    );
    assert!(
        drafted.contains("\"git status\"")
            && drafted.contains("\"$WORKDIR/.git/hooks/pre-commit\""),
        "{drafted}"
    );
}
