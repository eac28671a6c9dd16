//! With nobody there: no call stalls its harness, questions keep, and a late answer reaches the agent.

use serde_json::json;

use crate::agent::Agent;
use crate::pty::Screen;
use crate::rig::{PROJECT, Rig, USER_POLICY, kill, until};

const ASKED: &str = "other work";

fn is_away(rig: &Rig) -> bool {
    rig.active_run()["away"] == true
}

#[test]
fn one_unanswered_card_makes_the_owner_away_until_an_answer() {
    let rig = Rig::new();
    rig.write(".env", "\0binary");
    rig.write("settings.sh", "cat .env");
    let _owner = rig.approver();
    let mut agent = Agent::start(&rig, "");
    // The call's own limit is what ends this wait.
    agent
        .tool(
            "Bash",
            json!({ "command": "sh settings.sh", "timeout": 3000 }),
        )
        .exits(1)
        .says(ASKED);
    assert!(is_away(&rig));
    // Either would otherwise wait for longer than this test does.
    agent.bash("git reset --hard").exits(2).says(ASKED);
    agent.bash("git reset --hard").exits(2).says(ASKED);
    assert_eq!(rig.cards().len(), 2);

    rig.answer("deny");
    assert!(!is_away(&rig));
    agent.bash("true").exits(0).says("said no to");
    agent.begin("tool", json!(["Bash", { "command": "git reset --hard" }]));
    until("the call waits", || {
        (rig.card()["waiting"] == true).then_some(())
    });
    rig.answer("approve");
    agent.result().exits(0);
    assert!(!rig.has_work());
}

#[test]
fn a_refused_file_reaches_the_model_even_where_its_program_hides_the_line() {
    let rig = Rig::new();
    rig.write(".env", "\0binary");
    rig.write("settings.sh", "cat .env");
    let mut agent = Agent::start(&rig, "--away");
    assert_eq!(agent.bash("sh settings.sh 2>/dev/null").exits(1).stderr, "");
    agent.bash("true").exits(0).says(".env").says(ASKED);
}

#[test]
fn a_late_yes_reaches_the_agent_and_covers_one_try() {
    for is_service in [false, true] {
        let rig = Rig::new();
        let _service = is_service.then(|| rig.serve(""));
        let _owner = rig.approver();
        let mut agent = Agent::start(&rig, "--away");
        agent.bash("git reset --hard").exits(2).says(ASKED);
        rig.answer("approve");
        until("the agent is told", || {
            agent
                .bash("ls")
                .ok()
                .contains("has now approved `git reset --hard`")
                .then_some(())
        });
        assert!(rig.has_work());
        agent.bash("git reset --hard").exits(0);
        assert!(!rig.has_work());
    }
}

#[test]
fn a_late_yes_asks_again_once_the_content_or_the_commits_have_changed() {
    let rig = Rig::new();
    rig.sh("git init -q --bare ../remote.git && git remote add origin ../remote.git")
        .ok();
    let hook = format!("{PROJECT}/.git/hooks/pre-commit");
    let write = |content| json!({ "file_path": hook, "content": content });
    let mut agent = Agent::start(&rig, "--away");
    let asks_again = |agent: &mut Agent,
                      first: &dyn Fn(&mut Agent) -> i32,
                      second: &dyn Fn(&mut Agent) -> i32| {
        assert_ne!(first(agent), 0);
        rig.answer("approve");
        assert_ne!(second(agent), 0);
        assert!(
            rig.card()["reason"]
                .as_str()
                .unwrap()
                .contains("have changed since")
        );
        rig.answer("deny");
    };
    asks_again(
        &mut agent,
        &|agent| agent.bash("git reset --hard").status,
        &|agent| {
            agent.bash("echo more work >> file").ok();
            agent.bash("git reset --hard").status
        },
    );
    asks_again(
        &mut agent,
        &|agent| agent.shell("git push -f origin main").status,
        &|agent| {
            agent
                .shell("git commit -qam unseen && git push -f origin main")
                .status
        },
    );
    asks_again(
        &mut agent,
        &|agent| agent.tool("Write", write("shown")).status,
        &|agent| agent.tool("Write", write("not shown")).status,
    );
    assert_eq!(rig.read("file"), "uncommitted work\nmore work\n");
}

#[test]
fn a_question_is_kept_for_a_day_after_its_run_and_why_names_it_no_longer() {
    let rig = Rig::new();
    rig.start_guarded("OPTIONS=--away;", "git reset --hard; git checkout-index -f")
        .finish()
        .exits(126);
    let card = until("its run has ended", || {
        Some(rig.card()).filter(|card| card["run_active"] == false)
    });
    let left = || {
        let expires: jiff::Timestamp = rig.card()["expires"].as_str().unwrap().parse().unwrap();
        expires.duration_since(jiff::Timestamp::now()).as_mins()
    };
    until("its day has begun", || {
        (23 * 60..=24 * 60).contains(&left()).then_some(())
    });
    let id = card["id"].as_str().unwrap();
    kill(&rig.daemon(), libc::SIGKILL);
    rig.sh("warden review").says(id);
    rig.sh("warden why").says(&format!("warden approve {id}"));
    rig.sh("warden deny --all").exits(0).says("denied 2 cards");
    rig.sh("warden why").says("has since said no");
    for form in ["", "--json"] {
        let why = rig
            .sh(&format!("warden why {form}; warden review {form}"))
            .says("git reset --hard")
            .ok();
        assert!(!why.contains(id), "{why}");
    }
}

#[test]
fn a_kept_card_leaves_the_screen_and_typing_ends_the_absence() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "[approval]\ntimeout = '1s'\n");
    let mut screen = Screen::start(
        &rig,
        "warden run -- bash -c 'git reset --hard; echo went $((1+1)); read; git checkout-index -f; read'",
    );
    screen.expect("warden asks");
    screen.expect("went 2");
    assert!(is_away(&rig) && rig.cards().len() == 1);
    screen.send("hello\r");
    screen.expect("warden asks");
    screen.expect("git checkout-index -f");
}

#[test]
fn a_harness_that_shows_only_refusals_has_one_call_refused_for_the_news() {
    let rig = Rig::new();
    let mut agent = Agent::start(&rig, "");
    agent.bash("echo changed > file").ok();
    rig.sh("warden undo --to 0 --yes").ok();
    let call = r#"echo '{"tool_name":"run_shell_command","tool_input":{"command":"ls"}}' | warden hook gemini"#;
    agent
        .shell(call)
        .exits(2)
        .says("Restored: file")
        .says("Make the call again");
    agent.shell(call).exits(0);
}

#[test]
fn a_late_yes_to_clean_a_path_binds_to_that_path_alone() {
    let rig = Rig::new();
    rig.write("drafts/one", "shown");
    let mut agent = Agent::start(&rig, "--away");
    for (meanwhile, status) in [
        ("touch drafts/two", 2),
        ("git commit -qam more; touch other", 0),
    ] {
        agent.bash("git clean -fd drafts").exits(2);
        rig.answer("approve");
        agent.shell(meanwhile).ok();
        agent.bash("git clean -fd drafts").exits(status);
    }
    assert!(!rig.path("drafts").exists());
}

#[test]
fn the_service_keeps_a_question_over_a_reboot_and_takes_those_of_a_release() {
    let rig = Rig::new();
    let mut service = rig.serve("");
    rig.start_guarded("OPTIONS=--away;", "git reset --hard")
        .finish()
        .exits(126);
    let id = rig.card()["id"].clone();
    for meanwhile in ["rm -r /run/warden", "mv /var/lib/warden/cards /run/warden/"] {
        kill(&rig.daemon(), libc::SIGTERM);
        service.finish();
        rig.as_root(meanwhile).ok();
        service = rig.serve("");
        assert_eq!(rig.card()["id"], id);
    }
    rig.answer("approve");
    rig.guarded("git reset --hard").ok();
    assert!(!rig.has_work());
}
