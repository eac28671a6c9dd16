//! A run on a terminal.

use rustix::termios;

use crate::pty::Screen;
use crate::rig::{Rig, kill, until};

#[test]
fn a_card_is_answered_on_the_real_terminal_and_the_run_never_sees_the_answer() {
    let rig = Rig::new();
    let mut screen = Screen::start(
        &rig,
        "warden run -- bash -c '(read line; echo \"read [$line]\") <&0 & git reset --hard; echo went on; wait'",
    );
    screen.expect("git reset --hard");
    assert!(rig.has_work());
    screen.answer("y");
    screen.expect("went on");
    screen.send("for the run\r");
    screen.expect("read [for the run]");
    assert_eq!(screen.finish(), Some(0));
    assert!(!rig.has_work());
}

#[test]
fn keys_typed_ahead_pastes_and_terminal_replies_never_answer() {
    let rig = Rig::new();
    let mut screen = Screen::start(
        &rig,
        "warden run -- sh -c 'echo started; read line; git reset --hard'",
    );
    screen.expect("started");
    // The pace is the subject: the typing goes on for a while after the card has come, with no pause in it.
    let mut lines_after_card = 0;
    until("the card has been typed at", || {
        screen.send("y\r");
        lines_after_card += u32::from(screen.shows("warden asks"));
        (lines_after_card == 30).then_some(())
    });
    for keys in [
        "okay\r",
        "\x1b[200~y\r\x1b[201~",
        "\x1b]l y\r\x1b\\\r",
        "\x1b[?2026;2$y\r",
        "\r",
    ] {
        screen.expect("then Enter");
        // A stray key has the prompt drawn again, which shows that the keys before it were read.
        screen.send(&format!("{keys}?"));
    }
    screen.expect("then Enter");
    assert!(rig.has_work() && rig.cards().len() == 1);
    screen.send("n\r");
    assert_eq!(screen.finish(), Some(126));
    assert!(rig.has_work());
}

#[test]
fn the_run_cannot_open_the_real_terminal() {
    let rig = Rig::new();
    let mut screen = Screen::start(
        &rig,
        "real=$(tty); warden run --files kernel -- sh -c \"tty; echo painted > $real\"; echo \"free again\" > $real; tty",
    );
    screen.expect("busy");
    screen.expect("free again");
    screen.finish();
    let names: Vec<_> = screen
        .shown
        .lines()
        .filter(|line| line.starts_with("/dev/pts/"))
        .collect();
    assert!(names.len() == 2 && names[0] != names[1] && !screen.shown.contains("painted"));
}

#[test]
fn ctrl_z_suspends_fg_resumes_and_ctrl_c_interrupts() {
    let rig = Rig::new();
    let mut screen = Screen::shell(&rig);
    screen.send(
        "warden run -- sh -c 'echo start$((1+1)); read line; echo got $line; exec sleep 60'\r",
    );
    screen.expect("start2");
    screen.send("\x1a");
    screen.expect("Stopped");
    screen.expect("ready>");
    screen.send("fg\r");
    screen.expect_raw();
    screen.send("this\r");
    screen.expect("got this");
    screen.send("\x03");
    screen.expect("ready>");
    screen.send("echo status $?\r");
    screen.expect("status 130");
}

#[test]
fn resizing_reaches_the_run() {
    let rig = Rig::new();
    let mut screen = Screen::start(
        &rig,
        "warden run -- bash -c 'trap \"stty size; exit\" WINCH; stty size; while :; do sleep 0.05; done'",
    );
    screen.expect("30 100");
    screen.resize(41, 133);
    screen.expect("41 133");
}

#[test]
fn pipes_stay_pipes_and_the_keyboard_goes_to_whoever_reads_it() {
    let rig = Rig::new();
    let mut screen = Screen::shell(&rig);
    screen.send("echo piped | warden run -- sh -c 'cat; test -t 1 || echo no-tty' | tr a-z A-Z\r");
    screen.expect("PIPED\r\nNO-TTY");
    screen.send("warden run -- sh -c 'echo ask$((1+1)) >&2; read line; echo $line' | tr a-z A-Z\r");
    screen.expect("ask2");
    screen.send("typed\r");
    screen.expect("TYPED");
    screen.expect("ready>");
    screen
        .send("warden run -- sh -c 'git reset --hard; echo status $?' < /dev/null | tr a-z A-Z\r");
    screen.answer("n");
    screen.expect("STATUS 126");
}

#[test]
fn a_run_in_the_background_leaves_the_terminal_alone_until_fg() {
    let rig = Rig::new();
    let mut screen = Screen::shell(&rig);
    screen.send("warden run -- git reset --hard &\r");
    screen.expect("a run waits for you");
    screen.send("echo shell$((1+1))\r");
    screen.expect("shell2");
    screen.send("fg\r");
    screen.answer("y");
    screen.expect("HEAD is now");
}

#[test]
fn the_terminal_is_put_back_even_if_the_launcher_is_killed() {
    let rig = Rig::new();
    let mut screen = Screen::start(
        &rig,
        "warden run -- sh -c 'echo started; sleep 60'; sleep 60",
    );
    screen.expect("started");
    let is_cooked = || {
        termios::tcgetattr(&screen.slave)
            .unwrap()
            .local_modes
            .contains(termios::LocalModes::ICANON)
    };
    assert!(!is_cooked());
    kill(&rig.active_run()["launcher_pid"], libc::SIGKILL);
    until("it is cooked again", || is_cooked().then_some(()));
}

#[test]
fn a_second_terminal_answers_and_the_card_leaves_the_first() {
    let rig = Rig::new();
    let mut second = Screen::start(&rig, "warden approve");
    second.expect("waiting for cards");
    let mut first = Screen::start(&rig, "warden run -- git reset --hard");
    first.expect("then Enter");
    second.answer("r");
    second.expect("approved for this run");
    first.expect("HEAD is now");
    assert_eq!(first.finish(), Some(0));
}

#[test]
fn a_workspace_policy_that_widens_is_offered_at_launch() {
    let rig = Rig::new();
    rig.write(".warden/policy.toml", "[files]\nread = [\"~/notes.txt\"]\n");
    for (answer, status) in [("n", 1), ("y", 0)] {
        let mut screen = Screen::start(&rig, "warden run --files kernel -- cat ~/notes.txt");
        screen.expect("+ files.read ~/notes.txt");
        screen.expect("[y/N]");
        screen.send(&format!("{answer}\r"));
        assert_eq!(screen.finish(), Some(status));
    }
}
