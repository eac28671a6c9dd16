//! A yes covers what its card showed, and no more.

use serde_json::Value;

use crate::device::{Device, answer, opened};
use crate::internet::Internet;
use crate::pty::Screen;
use crate::rig::{HOME, Rig, UID, USER_POLICY, until};

/// Runs `script` in a run, says yes to its first card and no to its second, and gives the second.
fn second_card(rig: &Rig, script: &str) -> Value {
    let job = rig.start_guarded("", script);
    rig.answer("approve");
    let card = rig.card();
    rig.answer("deny");
    job.finish().says("2 cards");
    card
}

#[test]
fn a_checked_path_is_no_glob_and_no_display_text() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let long = format!("{0}/{0}/{0}/{0}/{0}", "d".repeat(240));
    for (checked, written) in [
        ("'a?'".to_owned(), "ab/deep/other.txt".to_owned()),
        ("'a*'".into(), "ab.txt".into()),
        ("'a…'".into(), "ac.txt".into()),
        (r#""it's""#.into(), "its".into()),
        (r"$'b\xff'".into(), r"'b\xff'".into()),
        (format!("{long}/one"), format!("{long}/two")),
        // It has the name of a temporary file, but was there before.
        ("report".into(), "report.tmp.md".into()),
    ] {
        rig.sh(&format!(
            "cd; mkdir -p notes/ab/deep notes/{long}; echo mine > notes/{written}"
        ))
        .ok();
        let check = format!("warden check file ~/notes/{checked} write --wait");
        second_card(
            &rig,
            &format!("{check} && echo new > ~/notes/{checked} && echo new > ~/notes/{written}"),
        );
        assert_eq!(
            rig.sh(&format!("cd ~/notes; cat {checked} {written}")).ok(),
            "new\nmine"
        );
    }
}

#[test]
fn checked_shell_text_covers_what_the_shell_makes_of_it() {
    let rig = Rig::new();
    let _owner = rig.approver();
    for name in ["a.txt", "b.txt", "deep/c.txt"] {
        rig.write(&format!("../notes/{name}"), "note\n");
    }
    for (checked, done, asked) in [
        (
            "cat ~/notes/*.txt",
            "cat ~/notes/*.txt; cat ~/notes/deep/c.txt",
            "c.txt",
        ),
        ("cat ~/notes/\"?.txt\"", "cat ~/notes/a.txt", "a.txt"),
        (
            "git checkout-index -f \"*.o\"",
            "git checkout-index -f a.o",
            "a.o",
        ),
        (
            "git checkout-index -f $(id -un)",
            "mkdir -p sub; cd sub; git checkout-index -f nobody",
            "nobody",
        ),
        (
            "git checkout-index -f f*",
            "git checkout-index -f file; git checkout-index -f file",
            "file",
        ),
    ] {
        let card = second_card(
            &rig,
            &format!("warden check shell --wait -- '{checked}'; {done}"),
        );
        assert!(
            card["what"].as_str().unwrap().ends_with(asked),
            "{checked}: {card}"
        );
    }
}

#[test]
fn a_checked_url_covers_its_own_request_and_port() {
    let net =
        Internet::new("[[network.http]]\nhost = \"api.example.com\"\nrequests = [\"GET /ok\"]");
    let _owner = net.approver();
    for (checked, fetched) in [
        (
            "https://api.example.com/a*",
            "https://api.example.com/admin/keys",
        ),
        ("https://new.example.com/", "http://new.example.com/"),
    ] {
        second_card(
            &net,
            &format!("warden check network '{checked}' --wait; curl -s {fetched}"),
        );
        assert_eq!(net.arrived(), "");
    }
}

#[test]
fn a_yes_to_one_socket_is_none_to_another() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let server = rig.start(
        "exec python3 -uc 'import socket, time
held = [socket.create_server(f\"../{name}.sock\", family=socket.AF_UNIX) for name in \"ab\"]
print(\"serving\"); time.sleep(1000)'",
    );
    server.expect("serving");
    let client = "import socket\nfor name in \"aab\": socket.socket(socket.AF_UNIX).connect(f\"../{name}.sock\")";
    assert_eq!(
        second_card(&rig, &format!("python3 -c '{client}'"))["what"],
        format!("connecting to {HOME}/b.sock")
    );
}

#[test]
fn no_folder_as_wide_as_a_home_is_offered() {
    let rig = Rig::new();
    rig.as_root("mount -t tmpfs -o mode=777 tmpfs /mnt").ok();
    rig.sh("mkdir -p ~/dotfiles/cache; ln -s dotfiles/cache ~/.cache")
        .ok();
    for folder in [
        "~",
        "~/..",
        "~/.config",
        "~/.local",
        "~/.local/share",
        "~/dotfiles/cache",
        "/mnt",
    ] {
        rig.as_root(&format!(
            "mkdir -p {folder}; echo > {folder}/loose; chown nobody {folder} {folder}/loose"
        ))
        .ok();
        for attempt in ["cat", "tee"] {
            rig.guarded(&format!("{attempt} {folder}/loose")).exits(1);
            let card = rig.card();
            assert!(
                card["wider"].is_null() && card["always"].is_object(),
                "{card}"
            );
            rig.sh(&format!("warden approve --folder --always {}", card["id"]))
                .exits(1)
                .says("offers no folder");
            rig.answer("deny");
        }
    }
    assert!(!rig.path(USER_POLICY).exists());
}

#[test]
fn a_search_of_the_home_folder_opens_it_to_that_search_alone() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let search = "grep -rh private ~ --include notes.txt";
    let job = rig.start_guarded("", &format!("{search}; {search}; cat ~/notes.txt"));
    assert!(rig.card()["always"].is_null());
    rig.answer("approve --run");
    assert_eq!(rig.card()["what"], format!("reading {HOME}/notes.txt"));
    rig.answer("deny");
    assert_eq!(job.finish().exits(1).stdout, "private notes\n".repeat(2));
}

#[test]
fn a_yes_for_a_run_ends_with_that_run() {
    let rig = Rig::new();
    rig.write("../docs/a", "");
    rig.guarded("cat ~/docs/a").exits(1);
    for scope in ["--run", "--folder"] {
        rig.sh(&format!("warden approve {scope} {}", rig.card()["id"]))
            .exits(1)
            .says("run has ended");
    }
    let mut screen = Screen::start(&rig, "warden approve");
    screen.answer("n");
    screen.expect("denied");
    assert!(screen.shown.contains("yes, once") && !screen.shown.contains("this run"));
    drop(screen);

    let job = rig.start_guarded("", "git reset --hard; until [ -e go ]; do sleep 0.05; done");
    job.expect("nobody is at hand");
    rig.answer("approve --run");
    rig.write("go", "");
    job.finish().ok();
    rig.guarded("git reset --hard").exits(126);
    assert!(rig.has_work());
}

#[test]
fn a_late_yes_counts_only_in_its_project_and_in_the_last_line() {
    let rig = Rig::new();
    rig.sh("git init -q ../other").ok();
    let check = "warden check network https://example.com --wait";
    rig.sh(check).exits(10);
    rig.guarded("cat ~/notes.txt").exits(1);
    rig.answer("approve");
    rig.answer("approve");
    rig.sh(&format!("cd ../other; {check}")).exits(10);
    rig.start_guarded("cd ../other;", "cd ../project; cat ~/notes.txt")
        .finish()
        .exits(1);
    rig.sh(check).ok();
    rig.guarded("cat ~/notes.txt").exits(0).says(" 1 card,");
}

#[test]
fn a_late_yes_to_a_private_address_gets_the_retry_past_its_name() {
    let net = Internet::new("");
    let fetch = "curl -fsS http://inner.example.com/";
    for what in [
        "reaching inner.example.com",
        "reaching inner.example.com at 10.0.0.5",
    ] {
        net.guarded(fetch).exits(22);
        assert_eq!(net.card()["what"], what);
        net.answer("approve");
    }
    net.guarded(fetch).exits(0).says("hello");
    net.guarded(fetch).exits(22);
}

#[test]
fn a_card_that_is_taken_over_is_counted() {
    let rig = Rig::new();
    rig.guarded("git reset --hard").exits(126);
    let _owner = rig.approver();
    let job = rig.start_guarded("", "git reset --hard");
    until("the call waits", || {
        (rig.card()["waiting"] == true).then_some(())
    });
    rig.answer("approve");
    job.finish().exits(0).says(" 1 card,");
}

#[test]
fn a_run_uses_up_only_its_own_share_of_cards() {
    let rig = Rig::new();
    let _service = rig.serve("[limits]\ncards = 3");
    let flood = |name: &str| format!("for n in 1 2 3 4 5; do git checkout-index -f {name}$n; done");
    rig.guarded("git checkout-index -f first")
        .says("nobody is at hand");
    let live = rig.start_guarded("", &format!("{}; echo flooded; sleep 1000", flood("live")));
    live.expect("flooded");
    for name in ["a", "b", "c", "d"] {
        rig.guarded(&flood(name))
            .says("limit of 3 waiting cards")
            .says(" 3 cards,");
    }
    rig.guarded("git checkout-index -f last")
        .says("nobody is at hand");
    let cards: Vec<_> = rig
        .cards()
        .iter()
        .map(|card| card["what"].as_str().unwrap().to_owned())
        .collect();
    // Three of the live run, six of those that had ended, and the last.
    assert_eq!(cards.len(), 10, "{cards:?}");
    for kept in ["first", "live1", "d3", "last"] {
        assert!(
            cards.contains(&format!("git checkout-index -f {kept}")),
            "{cards:?}"
        );
    }
}

#[test]
fn keys_for_one_card_do_not_answer_the_next() {
    for approver in ["exec warden approve", "exec warden run -- sh three"] {
        let rig = Rig::new();
        rig.write(
            "three",
            "git checkout-index -f a & git checkout-index -f b & git checkout-index -f c & wait",
        );
        if approver.ends_with("approve") {
            rig.guarded("sh three").says("3 cards");
        }
        let mut screen = Screen::start(&rig, approver);
        until("all are raised", || (rig.cards().len() == 3).then_some(()));
        screen.expect("then Enter");
        screen.send("n\ry\r");
        screen.expect("then Enter");
        assert_eq!(rig.cards().len(), 2);

        // The card goes as the owner types. The keys come at once, and are read only much later.
        let pid = screen.pid();
        screen.send("y");
        rig.answer("deny");
        screen.expect("warden asks");
        rig.sh(&format!("kill -STOP {pid}")).ok();
        screen.send("y\r");
        // Time passing is the subject: this outlasts the 1.5 s for which a prompt ignores keys after a card has gone.
        std::thread::sleep(std::time::Duration::from_secs(2));
        rig.sh(&format!("kill -CONT {pid}")).ok();
        screen.expect("then Enter");
        assert_eq!(rig.cards().len(), 1);
        assert!(rig.entries("--event answer --status approved").is_empty());
        screen.send("n\r");
        until("it is denied", || rig.cards().is_empty().then_some(()));
    }
}

#[test]
fn a_card_for_which_a_call_waits_is_shown_before_a_backlog() {
    let rig = Rig::offline();
    rig.guarded("for n in $(seq 45); do git checkout-index -f $n; done")
        .says("45 cards");
    let device = Device::paired(&rig, UID, "");
    let job = rig.start_guarded("", "git reset --hard");
    until("it is raised", || (rig.cards().len() == 46).then_some(()));
    let mut screen = Screen::start(&rig, "warden approve");
    screen.expect("git reset --hard");
    let card = device.card();
    assert_eq!(opened(&card)["what"], "git reset --hard");
    device.send(answer(&card, "once"));
    job.finish().ok();
}
