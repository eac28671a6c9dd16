//! Cards for files outside the floor, and policy edits in a live run.

use crate::pty::Screen;
use crate::rig::{Rig, UNATTENDED, USER_POLICY, assert_same};

fn with_documents() -> Rig {
    let rig = Rig::new();
    for number in 0..60 {
        rig.write(&format!("../docs/{}/{number}.txt", number % 3), "needle\n");
    }
    rig
}

#[test]
fn a_yes_to_a_file_or_its_folder_applies_at_once() {
    let rig = with_documents();
    let _owner = rig.approver();
    let job = rig.start_guarded("", "cd ~/docs; cat 0/0.txt; cat 0/3.txt 0/6.txt; cat 0/9.txt; echo new > 1/1.txt; echo new > 1/new; cat 2/2.txt");
    assert_eq!(rig.card()["wider"]["folder"], "/var/lib/rig/home/docs/0");
    for answer in [
        "approve",
        "approve --folder",
        "approve --folder --always",
        "deny",
    ] {
        rig.answer(answer);
    }
    assert_eq!(
        job.finish().exits(1).says("4 cards, 1 refusal").stdout,
        "needle\n".repeat(4)
    );
    assert!(
        rig.read(USER_POLICY)
            .contains("write = [\n  \"~/docs/1/**\",\n]")
    );
    rig.sh("warden why").says(r#"read = ["~/docs/2/2.txt"]"#);
    assert_eq!(
        rig.sh("warden undo --yes >&2; cat ~/docs/1/1.txt; test ! -e ~/docs/1/new")
            .ok(),
        "needle"
    );

    let mut screen = Screen::start(&rig, "warden run -- cat ~/docs/2/2.txt ~/docs/2/5.txt");
    screen.expect("the folder, this run");
    screen.answer("f");
    assert_eq!(screen.finish(), Some(0));
}

#[test]
fn a_search_across_the_home_folder_gives_one_card() {
    let rig = with_documents();
    let _owner = rig.approver();
    rig.write("../.ssh/hidden", "needle\n");
    rig.write("walk.py", "import os, sys\nfor top, _, names in os.walk(sys.argv[1]):\n for name in names:\n  try: sys.stdout.buffer.write(open(f'{top}/{name}', 'rb').read())\n  except OSError: pass\n");
    for search in [
        "grep -rh ^needle ~",
        "find ~ -type f -exec grep -h ^needle {} \\;",
        "python3 walk.py ~ | grep -a ^needle",
    ] {
        for (answer, found) in [("approve", 60), ("deny", 0)] {
            let job = rig.start_guarded("", search);
            assert_eq!(
                rig.card()["what"],
                "reading /var/lib/rig/home and all in it"
            );
            rig.answer(answer);
            assert_eq!(
                job.finish().says(" 1 card,").stdout.lines().count(),
                found,
                "{search}"
            );
        }
    }
}

#[test]
fn a_string_of_cards_becomes_one_for_the_folder() {
    let rig = with_documents();
    rig.guarded("for n in $(seq 0 3 59); do cat ~/docs/0/$n.txt; done")
        .exits(1)
        .says("4 cards");
    assert_eq!(
        rig.cards()[3]["what"],
        "reading /var/lib/rig/home/docs/0 and all in it"
    );
}

#[test]
fn what_is_missing_impossible_or_muted_raises_no_card() {
    let rig = Rig::new();
    rig.write("../.bash_history", "");
    rig.write("../.npmrc", "_authToken=x\n");
    let output = rig.guarded("cat ~/none /etc/.pwd.lock ~/.bash_history ~/.npmrc; touch /usr/x; mkdir -p ~/project ~/.cache; ls / /dev ~ > /dev/null");
    assert!(
        !output
            .exits(0)
            .says("No such file")
            .says("0 cards, 0 refusals")
            .stderr
            .contains("warden: refused")
    );
    rig.sh("warden why").says(".bash_history");
}

#[test]
fn changing_a_tools_settings_asks() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let job = rig.start_guarded("", "echo fund=false > ~/.npmrc");
    rig.answer("approve");
    job.finish().exits(0).says("1 card");
    assert_eq!(rig.read("../.npmrc"), "fund=false\n");
}

#[test]
fn a_yes_to_a_deletion_is_the_only_card_and_can_be_undone() {
    let rig = with_documents();
    let (before, _owner) = (rig.tree("~/docs") + &rig.tree("."), rig.approver());
    let job = rig.start_guarded("", "rm -r ~/docs; rm -rf .git");
    rig.answer("approve");
    rig.answer("approve");
    job.finish()
        .exits(0)
        .says("60 files deleted")
        .says("2 cards");
    rig.sh("warden undo --yes").ok();
    assert_same(&before, &(rig.tree("~/docs") + &rig.tree(".")), "before");
}

#[test]
fn a_policy_edit_applies_to_a_live_run() {
    for is_system in [false, true] {
        let rig = with_documents();
        let _service = is_system.then(|| rig.serve(""));
        let turn =
            "until [ -e go$n ]; do :; done; cat ~/docs/0/0.txt; echo x > file; echo \"done $n\"";
        let job = rig.start(&format!(
            "{UNATTENDED} bash -c 'echo started; for n in 0 1 2; do {turn}; done'"
        ));
        job.expect("started");
        let policies = [
            "[files]\nread = [\"~/docs/**\"]",
            "[files]\nbroken",
            "[files]\ndeny = [\"$WORKDIR/file\"]",
        ];
        for (turn, policy) in policies.into_iter().enumerate() {
            rig.write(USER_POLICY, policy);
            // Time passing is the subject: a gate looks for edits at most once in a few milliseconds.
            std::thread::sleep(std::time::Duration::from_millis(10));
            rig.write(&format!("go{turn}"), "");
            job.expect(&format!("done {turn}"));
        }
        let output = job.finish().says("the policy denies this path");
        assert_eq!(
            output.stdout,
            "started\nneedle\ndone 0\nneedle\ndone 1\ndone 2\n"
        );
    }
}
