//! One of the daemon's writes is held up, and it goes on serving everyone who does not need that write.

use serde_json::Value;

use crate::rig::{Job, Rig, STATE, until};

/// Holds each of the daemon's matching system calls until it is dropped.
struct Hold(Job);

impl Hold {
    /// `filter` is more of strace's options.
    fn new(rig: &Rig, calls: &str, filter: &str) -> Self {
        let daemon = rig.daemon();
        let script = format!(
            "exec strace -f -p {daemon} {filter} -e trace={calls} -e inject={calls}:delay_enter=600s"
        );
        let tracer = Job::start(rig.command(0, &[], &script));
        tracer.expect("attached");
        Self(tracer)
    }

    #[track_caller]
    fn wait_for(&self, call: &str) {
        self.0.expect(call);
    }
}

fn status(rig: &Rig) -> Value {
    rig.sh("wardend status --json").exits(0).json()
}

fn is_running(job: &mut Job) -> bool {
    job.child.try_wait().unwrap().is_none()
}

/// Another run starts, raises a card, is refused, and ends. Gives the command that said no, which may still wait.
fn serve_another_run(rig: &Rig) -> Job {
    let job = rig.start_guarded("", "git clean -fdx; echo status $?");
    let card = until("the other run's card comes", || {
        let mut cards = rig.cards().into_iter();
        cards.find(|card| card["what"] == "git clean -fdx")
    });
    let no = rig.start(&format!("exec warden deny {}", card["id"]));
    assert_eq!(job.finish().ok(), "status 126");
    no
}

#[test]
fn a_yes_that_waits_for_the_disk_does_nothing_yet_and_holds_up_no_other_run() {
    for is_system in [false, true] {
        let rig = Rig::new();
        let _service = is_system.then(|| rig.serve(""));
        let _owner = rig.approver();
        rig.write("untracked", "");
        let job = rig.start_guarded("", "git reset -q --hard");
        let id = rig.card()["id"].clone();
        rig.sh("warden audit verify").ok();
        let entries = status(&rig)["journal_entries"].as_u64();

        let hold = Hold::new(&rig, "fdatasync", "");
        let mut yes = rig.start(&format!("exec warden approve {id}"));
        hold.wait_for("fdatasync(");
        until("the yes has been appended", || {
            (status(&rig)["journal_entries"].as_u64() > entries).then_some(())
        });
        let second_answer = rig.start(&format!("exec warden deny {id}"));
        let no = serve_another_run(&rig);
        assert_eq!(status(&rig)["cards"], 1);
        assert!(rig.has_work() && is_running(&mut yes));

        drop(hold);
        yes.finish().ok();
        no.finish().ok();
        second_answer.finish().exits(1).says("waiting");
        job.finish().ok();
        assert!(!rig.has_work());
        let answers = rig.entries("--event answer");
        let to_this_card = answers.iter().filter(|entry| entry["card"] == id);
        assert_eq!(to_this_card.count(), 1);
        rig.sh("warden audit verify").ok();
    }
}

#[test]
fn a_slow_record_of_a_card_or_a_run_holds_up_no_other_run() {
    let rig = Rig::new();
    let _owner = rig.approver();
    rig.write("untracked", "");
    for (folder, field) in [("cards", "id"), ("runs", "run")] {
        rig.make_work();
        // The refusal is counted in the run's record.
        let job = rig.start_guarded("", "git reset -q --hard; ! cat ~/.ssh/id_ed25519");
        let card = rig.card();
        let draft = format!("{STATE}/{folder}/{}", card[field].as_str().unwrap());
        let hold = Hold::new(&rig, "openat", &format!("-P {draft}"));
        let yes = rig.start(&format!("exec warden approve {}", card["id"]));
        hold.wait_for("openat(");
        serve_another_run(&rig).finish().ok();
        // A yes goes out only once the card's record says that it has been used.
        assert_eq!(rig.has_work(), folder == "cards");
        drop(hold);
        yes.finish().ok();
        job.finish().ok();
    }
}

#[test]
fn a_slow_file_of_devices_holds_up_no_run() {
    let rig = Rig::offline();
    let _owner = rig.approver();
    rig.write("untracked", "");
    let hold = Hold::new(&rig, "fsync", "");
    let pairing = rig.start("exec wardend pair --json");
    hold.wait_for("fsync(");
    serve_another_run(&rig).finish().ok();
    assert_eq!(status(&rig)["devices"], 0);
    assert_eq!(pairing.printed(0), "");
}

#[test]
fn a_slow_rotation_of_the_journal_holds_up_no_status() {
    let rig = Rig::new();
    let _service = rig.serve("journal.max_size = \"1MB\"\nlimits.journal = \"100MB\"");
    // Only a rotation syncs the journal's folder.
    let hold = Hold::new(&rig, "fsync", "");
    let script = "until [ -e stop ]; do /bin/true $(printf '%04000d'); done";
    let job = rig.start_guarded("", script);
    hold.wait_for("fsync(");
    assert_eq!(status(&rig)["runs"], 1);
    assert!(rig.cards().is_empty());
    drop(hold);
    rig.write("stop", "");
    job.finish().ok();
    rig.sh("warden audit verify").ok();
}
