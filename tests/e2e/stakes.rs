//! What a card says is at stake, and what an answer to it does.

use serde_json::{Value, json};

use crate::agent::Agent;
use crate::device::{Device, answer, opened};
use crate::pty::Screen;
use crate::rig::{HOME, KERNEL_FILES, PROJECT, Rig, UID, USER_POLICY, until};

const PROTECTED: &str = ".vscode/tasks.json";
const SECRET: &str = "Vb7q2Lx9Kd4Mw8Zt";
const ASKED_AGAIN: &str = "You said yes before";

/// The owner has 41 edited lines, untracked files, a stash, a branch and a folder of documents.
/// Their `main` is two commits ahead of its remote, and their `topic` has diverged from it.
fn with_owners_work() -> Rig {
    let rig = Rig::offline();
    rig.sh("set -e; git stash -q; commit() { git commit -qm \"$1\" --allow-empty; }
        git init -q --bare .git/remote; git remote add origin .git/remote; git push -qu origin main
        git switch -qc topic; commit theirs; git push -q origin topic; git reset -q --hard main; commit ours
        git switch -q main; commit second; commit third; seq 41 >> file
        mkdir drafts ~/docs; printf 12345 | tee drafts/a drafts/b résumé ~/docs/a ~/docs/b > ~/docs/c")
        .ok();
    rig
}

/// The one card that waits, and its text in `warden approve list`. It is then denied.
#[track_caller]
fn take_card(rig: &Rig) -> (Value, String) {
    let mut cards = rig.cards();
    assert_eq!(cards.len(), 1, "{cards:#?}");
    let listed = rig.sh("warden approve list").ok();
    rig.sh("warden deny --all").ok();
    (cards.remove(0), listed)
}

fn lines(list: &Value) -> Vec<&str> {
    let list = list.as_array().unwrap();
    list.iter().map(|line| line.as_str().unwrap()).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[test]
fn a_card_says_what_would_be_lost_or_published() {
    let rig = with_owners_work();
    let cases: [(&str, &str, &[&str]); 10] = [
        (
            "git reset --hard",
            "possible",
            &["Loses 41 uncommitted lines in 1 file", "file  +41 −0"],
        ),
        (
            "git branch -D topic",
            "possible",
            &["Loses 1 commit that no other", " ours"],
        ),
        (
            "git stash drop",
            "possible",
            &["Loses 2 stashed lines in 1 tracked file", "file  +1 −1"],
        ),
        (
            "rm -r ../docs",
            "possible",
            &["3 files, 15 B", "/home/docs"],
        ),
        (
            "git push origin main",
            "impossible",
            &["Adds 2 commits to origin/main", " second", " third"],
        ),
        (
            "git push",
            "impossible",
            &["Adds 2 commits to origin/main", " second", " third"],
        ),
        (
            "git push --force origin topic",
            "impossible",
            &["Overwrites 1 commit on origin/topic", " theirs", "Adds 1 "],
        ),
        (
            "git push origin topic",
            "impossible",
            &["origin/topic has 1 commit that this lacks"],
        ),
        (
            "git push --delete origin topic",
            "impossible",
            &["Deletes origin/topic, with 1 commit", " theirs"],
        ),
        (
            "git clean -fd",
            "possible",
            &["3 files, 15 B", "drafts/", "résumé"],
        ),
    ];
    let mut agent = Agent::start(&rig, "--away");
    for (command, undo, stakes) in cases {
        // The hook asks before the call, and the gate as the program starts.
        for has_hook in [false, true] {
            if has_hook {
                agent.bash(command).exits(2);
            } else {
                rig.guarded(command).exits(126);
            }
            let (card, listed) = take_card(&rig);
            assert_has(&lines(&card["stakes"]).join("\n"), stakes);
            assert_has(&listed, stakes);
            assert_eq!(
                json!([card["project"], card["undo"], card["stakes_incomplete"]]),
                json!([PROJECT, undo, false]),
                "{card:#}"
            );
            if has_hook {
                let call = format!("Bash: {command}");
                assert_eq!(card["tool_call"], call);
                assert_eq!(card["agent"], "claude");
                assert_has(&listed, &[&call, &format!("claude, in {PROJECT}")]);
            } else {
                assert_eq!(
                    json!([card["agent"], card["tool_call"]]),
                    json!(["bash", null])
                );
            }
        }
        // A no ends the owner's absence.
        agent.finish();
        agent = Agent::start(&rig, "--away");
    }
}

/// The card that a tool call raises in a new run.
#[track_caller]
fn card_of_tool(rig: &Rig, tool: &str, input: Value) -> (Value, String) {
    let mut agent = Agent::start(rig, "--away");
    agent.tool(tool, input).exits(2);
    take_card(rig)
}

#[track_caller]
fn card_of_script(rig: &Rig, prefix: &str, script: &str) -> (Value, String) {
    assert_ne!(rig.start_guarded(prefix, script).finish().status, 0);
    take_card(rig)
}

#[test]
fn a_protected_file_shows_its_diff_and_a_huge_one_is_cut() {
    let rig = Rig::offline();
    let (before, after) = ("one\ntwo\nthree\n", "one\n2\nthree\n");
    rig.write(PROTECTED, before);
    rig.write("new", after);
    let path = rig.path(PROTECTED);
    let write = |content: &str| {
        card_of_tool(
            &rig,
            "Write",
            json!({ "file_path": path, "content": content }),
        )
    };
    let edit = json!({ "file_path": path, "old_string": "two", "new_string": "2" });
    for (card, listed) in [
        write(after),
        card_of_tool(&rig, "Edit", edit),
        card_of_script(&rig, "", &format!("mv new {PROTECTED}")),
    ] {
        let mut changes = lines(&card["diff"]);
        changes.retain(|line| line.starts_with(['+', '-']));
        assert_eq!(changes, ["-two", "+2"], "{card:#}");
        assert_has(&listed, &["diff", " -two\n", " +2\n"]);
    }

    let (card, listed) = write(&"a line\n".repeat(5000));
    let diff = lines(&card["diff"]);
    assert!(diff.len() < 100, "{card:#}");
    assert_has(diff.last().unwrap(), &["cut here", "more lines not shown"]);
    assert_has(&listed, &["+a line", "cut here"]);
    assert_has(&write(&"a line\n".repeat(50_000)).1, &["too large"]);
    assert_eq!(rig.read(PROTECTED), before);
}

#[test]
fn no_secret_of_a_masked_file_is_on_a_card() {
    let rig = Rig::offline();
    // Only the file's name says that this value is a secret.
    let secrets = format!("PORT=1\nSHOP={SECRET}{SECRET}\n");
    rig.write(".envrc", &secrets);
    rig.write(".env", &secrets);
    rig.write(PROTECTED, "one\n");
    let shown = rig.guarded("cat .envrc .env").ok();
    assert!(
        shown.contains("SHOP=") && !shown.contains(SECRET),
        "{shown}"
    );
    let write = json!({ "file_path": rig.path(".envrc"), "content": "new\n" });
    for (card, listed) in [
        card_of_tool(&rig, "Write", write),
        card_of_script(&rig, "", "echo new > new; mv new .envrc"),
        card_of_script(&rig, "", &format!("mv .env {PROTECTED}")),
    ] {
        assert!(!format!("{card}{listed}").contains(SECRET), "{listed}");
    }
}

#[test]
fn measuring_runs_no_code_of_the_repositorys() {
    let rig = with_owners_work();
    rig.sh(
        "set -e; mkdir ran; echo '* filter=own diff=own' > .git/info/attributes
        for key in filter.own.clean diff.own.textconv diff.external core.fsmonitor; do
            git config $key \"touch $PWD/ran/$key; cat \\\"\\${1:--}\\\"; :\"
        done",
    )
    .ok();
    for (command, stakes) in [
        ("git reset --hard", "41 uncommitted lines"),
        ("git stash drop", "2 stashed lines"),
        ("git clean -fd drafts", "2 files"),
        ("git push", "2 commits"),
    ] {
        assert_has(&card_of_script(&rig, "", command).1, &[stakes]);
        rig.sh(&format!("warden check shell '{command}' --wait"));
        assert_has(&take_card(&rig).1, &[stakes]);
        assert_eq!(rig.sh("ls ran").ok(), "", "{command}");
    }
    assert_eq!(
        rig.sh("(git diff; git diff --no-ext-diff) > /dev/null; ls ran")
            .ok(),
        "core.fsmonitor\ndiff.external\ndiff.own.textconv\nfilter.own.clean"
    );
}

#[test]
fn a_card_says_whether_undo_could_take_it_back() {
    let rig = Rig::offline();
    for (prefix, script, undo, words) in [
        ("", "git reset --hard", "possible", "can take it back"),
        ("", "echo > ~/notes.txt", "possible", "can take it back"),
        ("", "cat ~/notes.txt", "needless", "is not needed"),
        (
            "",
            "curl -f https://new.example.com/",
            "impossible",
            "cannot",
        ),
        (KERNEL_FILES, "git reset --hard", "impossible", "cannot"),
        (
            KERNEL_FILES,
            "warden check shell 'git reset --hard' --wait",
            "impossible",
            "cannot",
        ),
    ] {
        let (card, listed) = card_of_script(&rig, prefix, script);
        assert_eq!(card["undo"], undo, "{prefix} {script}");
        assert_has(&listed, &[&format!("undo     {words}")]);
    }
    rig.sh("warden check shell 'git reset --hard' --wait");
    assert_eq!(take_card(&rig).0["undo"], "impossible", "outside a run");
}

/// A command, a file that the owner writes after its card has come, and what is at stake then.
const GROWING: [(&str, &str, &str); 3] = [
    ("git reset --hard", "file", "4 uncommitted lines"),
    ("git clean -fd drafts", "drafts/late", "3 files"),
    ("rm -r ../docs", "../docs/late", "4 files"),
];
const LATE_WORK: &str = "one\ntwo\nthree\n";

#[test]
fn a_yes_to_a_waiting_card_whose_stakes_have_grown_asks_again() {
    let rig = with_owners_work();
    let _owner = rig.approver();
    for (command, file, stakes) in GROWING {
        let job = rig.start_guarded("", command);
        rig.card();
        rig.write(file, LATE_WORK);
        rig.answer("approve");
        rig.card();
        assert_has(&take_card(&rig).1, &[stakes, ASKED_AGAIN]);
        job.finish().exits(126);
        assert_eq!(rig.read(file), LATE_WORK);
    }

    // A second yes, to stakes that have not changed, counts.
    let mut agent = Agent::start(&rig, "");
    agent.begin("tool", json!(["Bash", { "command": "git reset --hard" }]));
    rig.card();
    rig.make_work();
    rig.answer("approve");
    assert_has(&rig.card().to_string(), &["2 uncommitted", ASKED_AGAIN]);
    assert!(rig.has_work());
    rig.answer("approve");
    agent.result().exits(0);
    assert!(!rig.has_work());
}

#[test]
fn a_late_yes_whose_stakes_have_grown_asks_again() {
    let rig = with_owners_work();
    for (command, file, stakes) in GROWING {
        rig.guarded(command).exits(126);
        rig.answer("approve");
        rig.write(file, LATE_WORK);
        rig.guarded(command).exits(126);
        assert_has(&take_card(&rig).1, &[stakes, ASKED_AGAIN]);
        assert_eq!(rig.read(file), LATE_WORK);
    }
}

#[test]
fn a_phone_signs_the_stakes_and_can_say_why_not() {
    let rig = with_owners_work();
    let device = Device::paired(&rig, UID, "");
    let mut agent = Agent::start(&rig, "");
    agent.begin("tool", json!(["Bash", { "command": "git reset --hard" }]));
    let signed = device.card();
    let (shown, listed) = (opened(&signed), rig.card());
    assert_eq!(shown["stakes"][0], "Loses 41 uncommitted lines in 1 file");
    for field in ["agent", "project", "tool_call", "undo", "stakes", "diff"] {
        assert!(
            !shown[field].is_null() && shown[field] == listed[field],
            "{field}"
        );
    }
    let text = signed["text"].as_str().unwrap();
    let smaller = json!({ "text": text.replace("Loses 41", "Loses 1") });
    let mut yes_with_message = answer(&signed, "once");
    yes_with_message["message"] = "go on".into();
    for (request, reason) in [
        (answer(&smaller, "once"), "not as it was signed"),
        (yes_with_message, "only a no"),
    ] {
        assert_has(&device.send(request).to_string(), &["refused", reason]);
    }
    let mut no = answer(&signed, "deny");
    no["message"] = "Commit it first.".into();
    assert_eq!(device.send(no)["outcome"], "done");
    agent.result().exits(2).says("Commit it first.");
}

#[test]
fn a_no_carries_a_sentence_to_the_agent() {
    let rig = Rig::offline();
    let mut agent = Agent::start(&rig, "--away");
    agent.bash("git reset --hard").exits(2);
    let id = rig.card()["id"].as_str().unwrap().to_owned();
    rig.sh(&format!("warden deny {id} -m {}", "x".repeat(301)))
        .exits(1)
        .says("at most 300 characters");
    assert_ne!(rig.sh(&format!("warden approve {id} -m fine")).status, 0);
    rig.answer("deny -m 'Stash it instead.'");
    agent.bash("true").exits(0).says("Stash it instead.");

    let owner = rig.approver();
    agent.begin("shell", "git checkout-index -f");
    rig.answer("deny -m $'Leave it to mé.\\e[2J'");
    let refused = agent.result().exits(126).says("Leave it to mé.");
    assert!(!refused.stderr.contains('\x1b'));
    drop(owner);

    let mut screen = Screen::start(&rig, "warden run -- sh -c 'git reset --hard 2> told'");
    screen.answer("t");
    screen.expect("Tell the agent:");
    screen.send("not yeX\x7ft, café\r");
    assert_eq!(screen.finish(), Some(126));
    assert_has(&rig.read("told"), &["The owner said no", "not yet, café"]);
    assert!(rig.has_work());
}

#[test]
fn always_on_one_card_settles_the_other_with_the_same_rule() {
    for is_system in [false, true] {
        let rig = Rig::offline();
        let _service = is_system.then(|| rig.serve(""));
        let _owner = rig.approver();
        let same = [(); 2].map(|()| rig.start_guarded("", "cat ~/notes.txt"));
        until("both ask", || (rig.cards().len() == 2).then_some(()));
        let id = rig.card()["id"].as_str().unwrap().to_owned();
        let _other = rig.start_guarded("", "echo > ~/notes.txt");
        until("a third asks", || (rig.cards().len() == 3).then_some(()));
        rig.sh(&format!("warden approve --always {id}")).ok();
        for job in same {
            assert_eq!(job.finish().ok(), "private notes");
        }
        assert_eq!(rig.read(USER_POLICY).matches("notes.txt").count(), 1);
        assert_has(&take_card(&rig).1, &["changing"]);
    }
}

/// What a terminal shows of `output`, without its control sequences.
fn without_escapes(output: &str) -> String {
    let mut parts = output.split("\x1b[");
    let first = parts.next();
    let rest = parts.filter_map(|part| Some(part.split_once(char::is_alphabetic)?.1));
    first.into_iter().chain(rest).collect()
}

fn in_one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[test]
fn a_card_under_a_harness_can_be_read_on_a_small_terminal() {
    let rig = with_owners_work();
    rig.write("../bin/claude", include_str!("../fixtures/agent.py"));
    rig.write(
        "tidy.sh",
        "export PATH=/opt/some-toolchain/bin:$PATH\ngit reset --hard --no-recurse-submodules HEAD\n",
    );
    let step = json!(["tool", ["Bash", { "command": "sh tidy.sh; echo $?" }]]);
    rig.write("../steps", format!("{step}\n"));
    let mut screen = Screen::start(
        &rig,
        "stty rows 24 cols 80; chmod +x ~/bin/claude; PATH=~/bin:$PATH; warden run -- claude < ~/steps",
    );
    screen.expect("then Enter");
    let shown = without_escapes(&screen.shown[screen.shown.find("warden asks").unwrap()..]);
    let (card, listed) = (rig.card(), rig.sh("warden approve list").ok());
    for folded in ["bash -c", "/opt/some-toolchain"] {
        assert!(
            card.to_string().contains(folded) && !shown.contains(folded),
            "{folded}:\n{shown}"
        );
    }
    let (_, rule) = listed.split_once("  always ").unwrap();
    assert_has(rule, &["--no-recurse-submodules", HOME]);
    // A word that was broken would have a space in it now.
    assert_has(
        &in_one_line(&shown),
        &[
            &format!("claude, in {PROJECT}"),
            "Bash: sh tidy.sh",
            "Loses 41 uncommitted lines",
            card["reason"].as_str().unwrap(),
            card["grants"].as_str().unwrap(),
            &in_one_line(rule),
        ],
    );
    let fits = |line: &str| line.chars().count() <= 80;
    assert!(
        shown.lines().all(fits) && shown.lines().count() <= 24,
        "{shown}"
    );
}

#[test]
fn what_the_owner_was_typing_reaches_the_run_after_the_card() {
    let rig = Rig::offline();
    let mut screen = Screen::start(
        &rig,
        "warden run -- bash -c '(until [ -e go ]; do sleep .05; done; git reset --hard; echo went on) &
            echo started; read line; echo \"$line\" > heard'",
    );
    screen.expect("started");
    screen.send("half a ");
    screen.expect("half a ");
    rig.write("go", "");
    // The typing has no pause until the card is there.
    until("the card comes", || {
        screen.send("-");
        screen.shows("warden asks").then_some(())
    });
    screen.send(" sentence");
    screen.answer("n");
    screen.expect("went on");
    screen.send(", ended\r");
    assert_eq!(screen.finish(), Some(0));
    assert_eq!(
        rig.read("heard").replace('-', ""),
        "half a  sentence, ended\n"
    );
    assert!(rig.has_work());
}
