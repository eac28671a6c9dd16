//! Undo never overwrites, unasked, what may be someone else's change, and has no doubt where there was none.

use serde_json::json;

use crate::rig::{Job, PROJECT, Rig, STATE, assert_same, kill, until};

const PYTHON: &str = "/usr/bin/python3";

/// Starts a run that does `first`, waits until the test lets it go on, and does `second`.
fn paused(rig: &Rig, first: &str, second: &str) -> Job {
    rig.sh("rm -f ~/proceed").ok();
    let script =
        format!("{first}\necho started; until [ -e ~/proceed ]; do sleep 0.02; done\n{second}");
    let job = rig.start_guarded("", &script);
    job.expect("started");
    job
}

fn finish(rig: &Rig, job: Job) {
    rig.write("../proceed", "");
    job.finish().exits(0);
}

/// The paths for which an undo with no flag is refused.
#[track_caller]
fn edited(rig: &Rig) -> serde_json::Value {
    rig.sh("warden undo --yes --json").exits(1).json()["edited"].clone()
}

fn rows(rig: &Rig) -> String {
    rig.sh("sqlite3 app.db 'select count(*) from t; pragma integrity_check'")
        .ok()
}

fn make_database(rig: &Rig, mode: &str) {
    let sql = format!("pragma journal_mode = {mode}; create table t(n); insert into t values (0)");
    rig.sh(&format!("rm -f app.db*; sqlite3 app.db '{sql}'"))
        .ok();
}

/// A program that runs `sql`, and keeps the database open until the file `cue` comes in the home folder.
fn holder(sql: &str, cue: &str, then: &str) -> String {
    format!(
        "{PYTHON} -c \"
import os, sqlite3, time
db = sqlite3.connect('app.db', isolation_level=None); db.execute('{sql}').fetchall(); print('holding', flush=True)
while not os.path.exists(os.path.expanduser('~/{cue}')): time.sleep(0.02)
{then}
db.close()\""
    )
}

#[test]
fn rows_that_the_owner_adds_to_a_database_that_the_run_holds_open_stay() {
    let rig = Rig::new();
    for mode in ["delete", "wal"] {
        make_database(&rig, mode);
        rig.sh("rm -f ~/proceed").ok();
        let job = rig.start_guarded(
            "",
            &format!("touch new; {}", holder("select * from t", "proceed", "")),
        );
        job.expect("holding");
        rig.sh("sqlite3 app.db 'insert into t select value from generate_series(1, 49)'")
            .ok();
        finish(&rig, job);
        rig.sh("warden undo --yes")
            .exits(1)
            .says("app.db may have been edited outside the run");
        rig.sh("warden undo --yes --skip-edited && test ! -e new")
            .exits(0)
            .says("undone, but for");
        assert_eq!(rows(&rig), "50\nok", "{mode}");
    }
}

#[test]
fn a_database_that_only_the_run_used_goes_back_with_no_flag() {
    let rig = Rig::new();
    for mode in ["delete", "wal"] {
        make_database(&rig, mode);
        let insert = "sqlite3 -cmd '.timeout 20000' app.db 'insert into t values (1)'";
        rig.guarded(&format!(
            "for n in 1 2 3 4; do ({insert}; {insert}) & done; wait"
        ))
        .ok();
        assert_eq!(rows(&rig), "9\nok");
        rig.sh("warden undo --yes").ok();
        assert_eq!(rows(&rig), "1\nok", "{mode}");
    }
}

#[test]
fn undo_names_the_program_that_holds_a_database_and_changes_nothing() {
    let rig = Rig::new();
    make_database(&rig, "wal");
    let owner = rig.start(&format!(
        "exec {}",
        holder(
            "select * from t",
            "close",
            "db.execute('insert into t values (2)')"
        )
    ));
    owner.expect("holding");
    rig.guarded("sqlite3 app.db 'insert into t values (1)'; touch new")
        .ok();
    let named = format!(
        "is open for writing in python3 (process {})",
        owner.child.id()
    );
    for flags in ["", "--force", "--force app.db"] {
        rig.sh(&format!("warden undo --yes {flags}"))
            .exits(1)
            .says(&named)
            .says("nothing was changed");
    }
    let held = rig.sh("warden undo --yes --json").json()["held"].clone();
    assert_eq!(
        held[0]["programs"],
        json!([{ "pid": owner.child.id(), "name": "python3" }])
    );
    rig.write("../close", "");
    owner.finish().ok();
    assert_eq!(rows(&rig), "3\nok");

    // Its last close has moved the run's row from the log to the main file, which the run had not changed.
    rig.sh("warden undo --yes").exits(1).says("app.db");
    rig.sh("warden undo --yes --force").ok();
    assert_eq!(rows(&rig), "1\nok");
}

#[test]
fn a_file_that_was_opened_or_mapped_after_the_run_is_left_until_it_is_closed() {
    let rig = Rig::new();
    rig.compile(
        "mapper",
        "#include <fcntl.h>\n#include <stdio.h>\n#include <sys/mman.h>\n#include <unistd.h>\nint main() {\
         int fd = open(\"file\", O_RDWR); mmap(0, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0); close(fd);\
         puts(\"holding\"); fflush(stdout); pause(); }",
    );
    rig.guarded("echo agent > file").ok();
    for (holder, name) in [
        ("exec 3>> file; echo holding; exec sleep 600", "sleep"),
        ("exec ./mapper", "mapper"),
    ] {
        let holder = rig.start(holder);
        holder.expect("holding");
        rig.sh("warden undo --yes --skip-edited")
            .exits(1)
            .says(&format!("file is open for writing in {name}"));
    }
    let reader = rig.start("exec 3< file; echo holding; exec sleep 600");
    reader.expect("holding");
    rig.sh("warden undo --yes").ok();
    assert!(rig.has_work());
}

#[test]
fn the_parts_of_a_database_go_back_together_or_not_at_all() {
    let rig = Rig::new();
    let crash = |sql: &str| {
        format!(
            "{PYTHON} -c \"import os, sqlite3; db = sqlite3.connect('app.db', isolation_level=None); db.execute('{sql}'); os._exit(0)\""
        )
    };
    make_database(&rig, "wal");
    rig.guarded(&crash("insert into t values (1)")).ok();
    rig.sh("test -s app.db-wal && warden undo --yes app.db && test ! -e app.db-wal")
        .ok();
    assert_eq!(rows(&rig), "1\nok");

    // The owner's later row is only in a log that the run never saw.
    rig.guarded(
        "sqlite3 app.db 'insert into t select value from generate_series(1, 5000)'; touch new",
    )
    .ok();
    rig.sh(&crash("insert into t values (2)")).ok();
    assert_eq!(edited(&rig), json!(["app.db-wal"]));
    let before = rig.sh("cksum app.db app.db-wal").ok();
    rig.sh("warden undo --yes --skip-edited && test ! -e new")
        .ok();
    assert_eq!(rig.sh("cksum app.db app.db-wal").ok(), before);
    rig.sh("warden undo --yes --force").ok();
    assert_eq!(rows(&rig), "1\nok");
}

#[test]
fn edits_after_thousands_of_changes_are_known() {
    let rig = Rig::new();
    rig.sh("for n in {0..9}; do echo first > edited$n; done")
        .ok();
    let many = "mkdir many; for n in {1..5000}; do echo > many/$n; done";
    let job = paused(
        &rig,
        &format!("{many}; for n in {{0..9}}; do echo agent > edited$n; done"),
        "",
    );
    rig.sh("for n in {0..9}; do echo owner > edited$n; done")
        .ok();
    finish(&rig, job);
    assert_eq!(edited(&rig).as_array().unwrap().len(), 10);
    assert_eq!(
        rig.sh("warden undo --yes --skip-edited >&2; test ! -e many && uniq -c <(cat edited?)")
            .ok()
            .trim(),
        "10 owner"
    );
}

/// The owner acts as soon as the run tells it, through a FIFO, that it has done its part.
#[test]
fn an_edit_just_after_the_runs_close_or_between_its_changes_is_known() {
    let rig = Rig::new();
    let cases = [
        ("in-place", "echo agent > $f", "printf owner 1<> $f", ":"),
        (
            "appended",
            "echo agent > $f",
            "echo owner >> $f",
            "echo agent >> $f",
        ),
        (
            "then-replaced",
            "echo agent > $f",
            "echo owner >> $f",
            "sed -i s/agent/again/ $f",
        ),
        ("while-open", "exec 7> $f", "echo owner >> $f", "exec 7>&-"),
        (
            "while-open-twice",
            "exec 7> $f 8>> $f",
            "echo owner >> $f",
            "exec 7>&- 8>&-",
        ),
        (
            "same-time",
            "sed -i s/first/agent/ $f",
            "cp -p $f ~/t; printf owner 1<> $f; touch -r ~/t $f",
            ":",
        ),
        (
            "saved-atomically",
            "echo agent > $f",
            "echo owner > ~/t; mv ~/t $f",
            ":",
        ),
        (
            "saved-with-backup",
            "echo agent > $f",
            "mv $f ~/t; echo owner > $f",
            "chmod +x $f",
        ),
        (
            "by-another-name",
            "echo agent > $f",
            "ln $f ~/twin; echo owner >> ~/twin; rm ~/twin",
            ":",
        ),
        ("made-again", "rm $f", "echo owner > $f", ":"),
        ("mode", "echo agent > $f", "chmod 600 $f", ":"),
        ("mode-while-open", "exec 7> $f", "chmod 600 $f", "exec 7>&-"),
        ("removed", "echo agent > $f", "rm $f", ":"),
        ("renamed", "echo agent > $f", "mv $f ~/kept", ":"),
    ];
    let mut run = "exec 3> to-owner 4< to-run; echo agent > alone".to_owned();
    let mut owner = "exec 3< to-owner 4> to-run".to_owned();
    for (name, first, edit, second) in cases {
        rig.write(name, "first\n");
        run += &format!("\nf={name}; {first}; echo >&3; read <&4; {second}");
        owner += &format!("\nf={name}; read <&3; {edit}; echo >&4");
    }
    rig.sh("mkfifo to-owner to-run").ok();
    let owner = rig.start(&owner);
    rig.guarded(&run).ok();
    owner.finish().ok();

    let mut names = cases.map(|(name, ..)| name);
    names.sort();
    assert_eq!(edited(&rig), json!(names));
    let look = format!(
        "for f in {}; do cat $f; stat -c %a $f; done 2>&1; true",
        names.join(" ")
    );
    let left = rig.sh(&look).ok();
    rig.sh("warden undo --yes --skip-edited && test ! -e alone")
        .ok();
    assert_eq!(rig.sh(&look).ok(), left);
}

#[test]
fn a_writer_that_was_there_first_or_is_there_last_is_known() {
    let rig = Rig::new();
    rig.sh("for f in early late mapped twin; do echo first > $f; done; ln twin ~/twin")
        .ok();
    let early = rig.start(
        "exec 3>> early; echo holding; until [ -e ~/write ]; do sleep 0.02; done; echo owner >&3",
    );
    early.expect("holding");
    let job = paused(
        &rig,
        "exec 3>> early 4>> late 5>> mapped 6>> twin; echo agent | tee -a early late mapped twin",
        "",
    );
    rig.write("../write", "");
    early.finish().ok();
    let late = rig.start("exec 3>> late; echo owner >&3; echo holding; exec sleep 600");
    late.expect("holding");
    rig.python(
        "",
        "import mmap\nfile = open('mapped', 'r+b'); map = mmap.mmap(file.fileno(), 0); map[:5] = b'owner'",
    )
    .ok();
    rig.sh("echo owner >> ~/twin").ok();
    finish(&rig, job);
    drop(late);
    assert_eq!(edited(&rig), json!(["early", "late", "mapped", "twin"]));
}

#[test]
fn the_owners_mode_for_a_folder_stays_and_what_is_in_it_goes_back() {
    let rig = Rig::new();
    rig.write("src/a", "first");
    let job = paused(&rig, "echo agent > src/a", "touch src/b");
    rig.sh("chmod 700 src").ok();
    finish(&rig, job);
    assert_eq!(edited(&rig), json!(["src"]));
    assert_eq!(
        rig.sh("warden undo --yes --skip-edited >&2; stat -c %a src; ls src; cat src/a")
            .ok(),
        "700\na\nfirst"
    );
}

#[test]
fn the_owners_file_in_a_folder_of_the_runs_comes_back_when_the_run_has_removed_it() {
    let rig = Rig::new();
    let job = paused(&rig, "mkdir made", "rm made/mine; rmdir made");
    rig.write("made/mine", "owner");
    finish(&rig, job);
    assert_eq!(rig.sh("warden undo --yes >&2; cat made/mine").ok(), "owner");
}

#[test]
fn edits_are_known_across_the_death_of_the_gate() {
    for is_system in [false, true] {
        let rig = Rig::new();
        let _service = is_system.then(|| rig.serve(""));
        let job = paused(
            &rig,
            "for f in before after alone; do echo agent > $f; done",
            "touch last",
        );
        let is_logged = format!(
            "test $(grep -c '^.\"left\":.\"{PROJECT}/' {STATE}/undo/*/progress.jsonl) -ge 3"
        );
        until("the gate has seen the files closed", || {
            (rig.sh(&is_logged).status == 0).then_some(())
        });
        rig.sh("echo owner > before").ok();
        kill(&rig.active_run()["gate_pid"], libc::SIGKILL);
        rig.sh("echo owner > after; touch ~/proceed").ok();
        job.finish();
        assert_eq!(edited(&rig), json!(["after", "before"]));
        rig.sh("warden undo --yes --skip-edited && test ! -e alone -a ! -e last")
            .ok();
    }
}

#[test]
fn a_file_that_was_open_when_its_gate_was_replaced_is_in_doubt() {
    let rig = Rig::new();
    let _service = rig.serve("");
    let job = paused(&rig, "exec 3>> file; echo agent >&3", "touch last");
    kill(&rig.active_run()["gate_pid"], libc::SIGKILL);
    rig.sh("echo owner >> file").ok();
    finish(&rig, job);
    rig.sh("warden undo --yes")
        .exits(1)
        .says("file may have been edited outside the run");
}

#[test]
fn a_run_that_works_alone_leaves_no_doubt() {
    let rig = Rig::new();
    rig.sh("mkdir ~/lower ~/upper ~/work; cp -a . ~/lower").ok();
    let layers = "lowerdir=$HOME/lower,upperdir=$HOME/upper,workdir=$HOME/work";
    // Time passing is the subject of the last line: its files stay open over one of the gate's periodic looks.
    let script = "
        for n in {1..8}; do (for m in {1..40}; do echo $n >> shared; done) & done; wait
        exec 3> open 4>> open; ln open twin; mkdir a; mv open a/; mv a b; echo late >&3; echo late >> /dev/fd/4; chmod +x twin
        t=$(mktemp); exec 5> $t; mv $t from-scratch; exec 6> closed; chmod 0 closed; echo late >&6
        chmod +x file; mv file moved; echo agent >> moved; touch -d yesterday moved; truncate -s 3 moved
        cp -a b c; tar c c | tar x -C b; git add moved; git commit -qm agent; sleep 0.3; echo late >&3; echo late >&5";
    for is_overlay in [false, true] {
        if is_overlay {
            rig.as_root(&format!("mount -t overlay -o {layers} overlay {PROJECT}"))
                .ok();
        }
        let before = rig.tree(".");
        rig.guarded(script).ok();
        rig.sh("warden undo --yes").ok();
        assert_same(&before, &rig.tree("."), "before");
    }
}

/// `WARDEN_SEEDS` tries more.
#[test]
fn beside_random_calls_no_edit_of_the_owners_is_lost_by_undo() {
    let rig = Rig::new();
    rig.write(
        "../bin/file_calls.py",
        include_str!("../fixtures/file_calls.py"),
    );
    rig.write(
        "../bin/owner_edits.py",
        include_str!("../fixtures/owner_edits.py"),
    );
    let calls = format!("{PYTHON} - < ~/bin/file_calls.py");
    let mut marks_kept = 0;
    for seed in 0..std::env::var("WARDEN_SEEDS").map_or(8, |seeds| seeds.parse().unwrap()) {
        let trial = |guard: &str| {
            rig.as_root("rm -rf ~/trial").ok();
            rig.sh(&format!(
                "mkdir ~/trial; cd ~/trial; {calls} calls {} 150",
                seed + 1_000_000
            ))
            .ok();
            let command = format!("{guard} {calls} turns {seed} 400");
            let results = rig
                .sh(&format!(
                    "cd ~/trial; {PYTHON} ~/bin/owner_edits.py {seed} '{command}'"
                ))
                .ok();
            results + &rig.as_root(&format!("cd ~/trial; {calls} tree")).ok()
        };
        assert_same(
            &trial(""),
            &trial(crate::rig::UNATTENDED),
            &format!("seed {seed}, bare and guarded"),
        );

        let marks = || {
            rig.as_root("grep -rhaoE -D skip '<owner [0-9]+>' ~/trial | sort -u; true")
                .ok()
        };
        let before = marks();
        let undo = rig.sh("cd ~/trial; warden undo --yes --skip-edited");
        let after = marks();
        let lost: Vec<_> = before
            .lines()
            .filter(|mark| !after.contains(mark))
            .collect();
        assert!(
            lost.is_empty() && undo.status == 0,
            "seed {seed} lost {lost:?}: {undo:#?}"
        );
        marks_kept += before.lines().count();
    }
    assert!(marks_kept > 8, "{marks_kept}");
}

#[test]
fn an_edit_to_a_file_that_the_run_made_and_then_deleted_comes_back() {
    let rig = Rig::new();
    let job = paused(&rig, "echo draft > plan.md", "rm plan.md");
    rig.write("plan.md", "the owner's notes\n");
    finish(&rig, job);
    assert!(!rig.path("plan.md").exists());
    rig.sh("warden undo --yes").ok();
    assert_eq!(rig.read("plan.md"), "the owner's notes\n");
}

#[test]
fn builds_are_not_misled_by_an_undo_of_one_source() {
    let rig = Rig::new();
    rig.write("Makefile", "app: app.c\n\tcc -o app app.c\n");
    rig.write("app.c", "int main() { return 1; }\n");
    rig.write("answer.py", "value = 1\n");
    rig.sh("touch -d yesterday app.c answer.py").ok();
    let import = format!("{PYTHON} -c 'import answer; print(answer.value)'");

    rig.guarded("sed -i s/1/2/ app.c && make").ok();
    rig.sh("warden undo --yes app.c && make && ./app").exits(1);
    // The edit, the import and the undo mostly fall within one second, which is all that Python compares.
    rig.guarded(&format!("sed -i s/1/2/ answer.py && {import}"))
        .ok();
    rig.sh("warden undo --yes answer.py").ok();
    assert_eq!(rig.sh(&import).ok(), "1");
}
