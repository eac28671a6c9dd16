//! "Always": the rule is exact, holds in one project, and is on disk when the answer is reported.

use serde_json::json;

use crate::device::{Device, answer};
use crate::internet::Internet;
use crate::pty::Screen;
use crate::rig::{HOME, Job, PROJECT, Rig, STATE, UID, USER_POLICY, until};

const CONFIG: &str = "/var/lib/rig/home/.config/warden";

/// Both modes, each with its service if it has one.
fn modes() -> impl Iterator<Item = (Option<Job>, Rig)> {
    [false, true].into_iter().map(|is_system| {
        let rig = Rig::offline();
        (is_system.then(|| rig.serve("")), rig)
    })
}

#[test]
fn it_holds_in_one_project_for_every_kind() {
    let net = Internet::new("");
    net.sh(
        "git init -q ../other; head -c 9 /dev/zero | tee .env > ../other/.env; mkdir ../docs; echo > ../docs/a",
    )
    .ok();
    let server = net.start(
        "exec python3 -uc 'import socket, time
held = socket.create_server(\"../db.sock\", family=socket.AF_UNIX); print(\"serving\"); time.sleep(1000)'",
    );
    server.expect("serving");
    for (script, answer) in [
        ("cat .env", "approve --always"),
        ("echo > ~/notes.txt", "approve --always"),
        ("cat ~/docs/a", "approve --always --folder"),
        (
            "git -C ~/project reflog expire --expire=now --all",
            "approve --always",
        ),
        ("curl -fs https://new.example.com/", "approve --always"),
        (
            "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"../db.sock\")'",
            "approve --always",
        ),
        (
            "echo {} | warden check tool claude mcp__db__query --wait",
            "approve --always",
        ),
    ] {
        // A server's tool asks only outside a run.
        let attempt = |place: &str| match script.contains("warden check") {
            true => net.sh(&format!("cd {place}; {script}")),
            false => net.start_guarded(&format!("cd {place};"), script).finish(),
        };
        assert_ne!(attempt(".").status, 0, "{script}");
        net.sh("warden approve list")
            .says(&format!("for this project only ({PROJECT})"));
        net.answer(answer);
        attempt(".").ok();
        assert_ne!(attempt("../other").status, 0, "{script}");
        net.answer("deny");
    }
    net.guarded("curl -fs http://new.example.com/").exits(22);
    net.sh("warden policy lint; warden policy show")
        .exits(0)
        .says("~/project/.env");
    assert_eq!(net.sh("git status --porcelain").ok(), " M file\n?? .env");
}

#[test]
fn a_file_rule_matches_its_own_name_alone() {
    let rig = Rig::new();
    for (name, other) in [
        ("a?", "ab"),
        ("[b]", "b"),
        ("{c,d}", "c"),
        ("${HOME}", "e"),
        ("f*", "ff"),
        ("g\\h", "gh"),
    ] {
        rig.write(&format!("../odd/{name}"), "");
        rig.write(&format!("../odd/{other}"), "");
        rig.guarded(&format!("cat ~/odd/'{name}'")).exits(1);
        rig.answer("approve --always");
        rig.guarded(&format!("cat ~/odd/'{name}'")).ok();
        rig.sh(&format!("warden check file ~/odd/{other} read"))
            .exits(10);
    }
    rig.guarded("git checkout-index -f '~/x' 'a ~/y' 'b $WORKDIR/z'")
        .exits(126);
    rig.answer("approve --always");
    rig.guarded("git checkout-index -f '~/x' 'a ~/y' 'b $WORKDIR/z'")
        .says(" 0 cards");
    rig.guarded(&format!(
        "git checkout-index -f ~/x 'a {HOME}/y' 'b {PROJECT}/z'"
    ))
    .exits(126);
}

#[test]
fn it_is_not_offered_where_no_rule_is_exact() {
    let rig = Rig::new();
    rig.sh("mkdir ~/odd; touch ~/odd/$'\\xff' ~/odd/'a '; echo > shared.toml")
        .ok();
    for script in [
        "warden run -- cat ~/odd/$'\\xff'",
        "warden run -- cat ~/odd/'a '",
        "warden run -- git checkout-index -f --token=hunter2",
        "warden run -- git checkout-index -f $(seq 1000)",
        "warden run --policy shared.toml -- git checkout-index -f",
        "warden check file ~/odd write --wait",
        "warden check file ~ write --wait",
        "warden check shell 'cat ~/odd/*' --wait",
        "warden check shell 'cat ~/odd/$(id)' --wait",
        "echo {} | warden check tool claude mcp__db --wait",
    ] {
        rig.sh(script);
        let card = rig.card();
        assert!(card["always"].is_null(), "{script}: {card}");
        rig.sh(&format!("warden approve --always {}", card["id"]))
            .exits(1)
            .says("no rule of yours");
        rig.answer("deny");
    }
    assert!(!rig.path(USER_POLICY).exists());
}

#[test]
fn only_a_users_policy_has_project_tables() {
    let rig = Rig::new();
    let table = |folder: &str| format!("[project.\"{folder}\"]\nfiles.read = [\"~/notes.txt\"]\n");
    rig.write(USER_POLICY, table("~/project/"));
    rig.guarded("cat ~/notes.txt").ok();
    rig.write(USER_POLICY, table("project"));
    rig.sh("warden policy lint")
        .exits(1)
        .says("policy.toml:1: a project is named by its folder");
    rig.write(USER_POLICY, "");
    rig.write(".warden/policy.toml", table(PROJECT));
    rig.guarded("cat ~/notes.txt")
        .exits(125)
        .says("only your own policy");
}

#[test]
fn a_late_one_is_written_at_once_and_leaves_no_spare_yes() {
    for (service, rig) in modes() {
        rig.guarded("git checkout-index -f one").exits(126);
        rig.guarded("git reset --hard").exits(126);
        // Root's answer is written as the card's user.
        let approve = format!("warden approve --always {}", rig.card()["id"]);
        if service.is_some() {
            rig.as_root(&approve)
        } else {
            rig.sh(&approve)
        }
        .ok();
        assert_eq!(
            rig.sh(&format!("stat -c %u {USER_POLICY}")).ok(),
            UID.to_string()
        );
        let device = Device::paired(
            &rig,
            if service.is_some() { 0 } else { UID },
            "--user nobody",
        );
        assert_eq!(
            device.send(answer(&device.card(), "always"))["outcome"],
            "done"
        );
        let policy = rig.read(USER_POLICY);
        assert!(
            policy.contains("git checkout-index -f one") && policy.contains("git reset --hard"),
            "{policy}"
        );

        rig.write(USER_POLICY, "");
        let job = rig.start_guarded("", "git reset --hard");
        device.send(answer(&device.card(), "deny"));
        job.finish().exits(126);
        assert!(rig.has_work());
    }
}

#[test]
fn one_that_cannot_be_written_fails_and_its_card_still_waits() {
    for (service, rig) in modes() {
        rig.tmpfs(CONFIG, &format!("size=64k,uid={UID}"));
        rig.write(USER_POLICY, "version = 1\n");
        let device = Device::paired(
            &rig,
            if service.is_some() { 0 } else { UID },
            "--user nobody",
        );
        let mut screen = Screen::start(&rig, "warden run -- git reset --hard");
        let approve = format!("warden approve --always {}", rig.card()["id"]);
        for (harm, repair, cause) in [
            (
                "chmod a-w policy.toml",
                "chmod u+w policy.toml",
                "Permission denied",
            ),
            ("chmod a-w .", "chmod u+w .", "Permission denied"),
            ("cat /dev/zero > filler", "rm filler", "No space left"),
            (
                "echo '[files' > policy.toml",
                "echo > policy.toml",
                "policy.toml:1",
            ),
            (
                "echo 'flies = 1' > policy.toml",
                "echo > policy.toml",
                "unknown key",
            ),
        ] {
            rig.sh(&format!("cd {CONFIG}; {harm}"));
            rig.sh(&approve)
                .exits(1)
                .says("cannot add the rule")
                .says(cause);
            let reply = device.send(answer(&device.card(), "always"));
            assert!(reply["reason"].as_str().unwrap().contains(cause), "{reply}");
            screen.answer("a");
            screen.expect("not answered: cannot add the rule");
            rig.sh(&format!("cd {CONFIG}; {repair}")).ok();
        }
        assert!(rig.has_work() && rig.entries("--event answer").is_empty());
        screen.answer("a");
        assert_eq!(screen.finish(), Some(0));
        assert!(rig.read(USER_POLICY).contains("git reset --hard"));
    }
}

#[test]
fn one_that_cannot_be_journalled_leaves_no_rule() {
    for (folder, owner) in [(STATE, UID), ("/var/lib/warden", 0)] {
        let rig = Rig::new();
        rig.sh(&format!("mkdir -p {STATE}")).ok();
        std::fs::create_dir_all(folder).unwrap();
        rig.tmpfs(folder, &format!("size=1m,mode=700,uid={owner}"));
        let _service = (owner == 0).then(|| rig.serve(""));
        rig.write(USER_POLICY, "# mine\n");
        // Its entry is too long for what is left of the journal's last block.
        rig.write(
            ".long",
            format!("git checkout-index -f none; : {}", "x".repeat(5000)),
        );
        rig.sh("warden check shell - --wait < .long").exits(10);
        rig.as_root(&format!("cat /dev/zero > {folder}/filler"))
            .says("No space left");
        rig.sh(&format!("warden approve --always {}", rig.card()["id"]))
            .exits(1)
            .says("No space left");
        until("the rule is gone", || {
            (rig.read(USER_POLICY) == "# mine\n").then_some(())
        });
    }
}

#[test]
fn a_password_in_a_command_is_stored_and_shown_nowhere() {
    for (service, rig) in modes() {
        let device = Device::paired(
            &rig,
            if service.is_some() { 0 } else { UID },
            "--user nobody",
        );
        let url = "https://me:Hunter2Hunter2@localhost/x.git";
        // The last two are cut short in the middle of the password, in a refusal's line and on a card.
        let scripts = [
            format!("git push {url}"),
            format!("warden check shell --wait 'git push {url}; git clean -f'"),
            format!(
                "git config remote.origin.pushurl '{url}'; git config core.sshCommand 'ssh {url}'"
            ),
            format!("git push {} {url}", "x".repeat(270)),
            format!("git push -o {} origin || : {url}", "x".repeat(354)),
        ];
        let mut seen = String::new();
        for script in scripts {
            let job = rig.start_guarded("", &script);
            let card = device.card();
            seen += &rig
                .sh("warden approve list; warden approve list --json; warden runs --json")
                .ok();
            seen += &device.view().to_string();
            seen += &rig
                .as_root(&format!(
                    "grep -rIh '' {STATE} /run/warden --exclude-dir undo"
                ))
                .stdout;
            device.send(answer(&card, "always"));
            device.send(answer(&card, "deny"));
            let ended = job.finish();
            seen.extend(
                ended
                    .stderr
                    .lines()
                    .filter(|line| line.starts_with("warden")),
            );
        }
        seen += &rig
            .sh("warden why --json; warden audit export; warden runs --all --json")
            .ok();
        seen += &device.send(json!({ "op": "sync" })).to_string();
        seen += &rig
            .as_root(&format!(
                "grep -rIh '' {CONFIG} {STATE} /var/lib/warden /run/warden"
            ))
            .stdout;
        assert!(seen.contains("me:***@localhost"));
        let leak = seen
            .find("me:Hun")
            .map(|at| &seen[at.saturating_sub(400)..at + 10]);
        assert_eq!(leak, None);
    }
}

#[test]
fn a_check_does_not_expand_a_variable_that_is_kept_from_the_run() {
    let rig = Rig::new();
    rig.write(
        USER_POLICY,
        "[[credential]]\nhost = \"example.com\"\nheader = \"X-Key\"\nenv = \"BOUND\"",
    );
    let variables = "DB_PASSWORD=hunter2 BOUND=hunter2-bound PLAIN=shown";
    let check = "warden check shell --wait 'git clean -f $PLAIN $DB_PASSWORD $BOUND'";
    let checked = rig
        .start_guarded(variables, check)
        .finish()
        .says("git clean -f shown");
    let seen = [
        checked.stdout,
        checked.stderr,
        rig.sh("warden approve list --json; warden audit export")
            .ok(),
    ]
    .concat();
    assert!(!seen.contains("hunter2"), "{seen}");
}

#[test]
fn a_commands_rule_does_not_hold_once_a_variable_points_it_elsewhere() {
    let rig = Rig::new();
    rig.sh("git clone -q . other; echo work > other/file").ok();
    rig.guarded("git reset --hard").exits(126);
    rig.answer("approve --always");
    rig.guarded("PATH=$PATH:/opt GIT_EDITOR=true git reset --hard")
        .ok();
    rig.guarded("GIT_DIR=other/.git GIT_WORK_TREE=other git reset --hard")
        .exits(126);
    assert_eq!(rig.read("other/file"), "work\n");
    assert!(rig.card()["always"].is_null());
}

#[test]
fn the_rule_that_a_refusal_suggests_opens_no_other_projects_file() {
    let rig = Rig::new();
    rig.sh("git init -q ../other; head -c 9 /dev/zero | tee .env > ../other/.env")
        .ok();
    let advice = rig.sh("warden check file .env read --json").json()["advice"].take();
    rig.write(
        USER_POLICY,
        advice.as_str().unwrap().split_once("with: ").unwrap().1,
    );
    rig.sh("warden check file .env read").ok();
    rig.sh("cd ../other; warden check file .env read").exits(10);
}
