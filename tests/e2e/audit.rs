//! `warden audit` on the journal of real runs.

use crate::rig::{Rig, STATE, USER_POLICY, kill};

fn journal() -> String {
    format!("{STATE}/journal/journal.jsonl")
}

#[test]
fn filters_select_by_run_time_status_and_event() {
    let rig = Rig::new();
    rig.guarded("ls; true").ok();
    rig.guarded("git reset --hard").exits(126);
    let starts = rig.entries("--event run_start");
    let (run, time) = (
        starts[1]["run"].as_str().unwrap(),
        starts[1]["time"].as_str().unwrap(),
    );
    assert_eq!(
        rig.entries(&format!("--run {run}")),
        rig.entries(&format!("--after {time}"))
    );
    assert_eq!(
        rig.entries(&format!("--before {time} --event exec")).len(),
        2
    );
    assert_eq!(
        rig.entries("--status denied --since 1h")[0]["what"],
        "git reset --hard"
    );
    let answer = rig.sh("warden audit query --json --event card").json();
    assert!(answer["chainValid"] == true && answer["entries"].as_array().unwrap().len() == 1);
    assert_eq!(
        rig.sh("warden audit query --run zzzz")
            .says("no entry matches")
            .ok(),
        ""
    );
    rig.sh("warden audit query --status refused")
        .exits(2)
        .says("denied");
}

#[test]
fn why_says_that_files_are_refused_unseen_only_where_they_are() {
    let rig = Rig::new();
    assert!(
        rig.sh("warden run -- true; warden why")
            .ok()
            .ends_with("warden refused nothing.")
    );
    rig.sh("warden run --files kernel -- git reset --hard; warden why")
        .says("why:")
        .says("unseen");
}

#[test]
fn csv_holds_the_same_entries_and_no_formula() {
    let rig = Rig::new();
    rig.guarded("(exec -a =cmd /bin/true 'a,\"b\"')").ok();
    let exported = rig.sh("warden audit export --format csv").ok();
    let rows: Vec<_> = csv::Reader::from_reader(exported.as_bytes())
        .into_records()
        .map(Result::unwrap)
        .collect();
    assert_eq!(rows.len(), rig.entries("").len());
    assert!(
        rows.iter().any(|row| &row[6] == "'=cmd 'a,\"b\"'"),
        "{exported}"
    );
}

#[test]
fn an_export_never_replaces_its_journal() {
    let rig = Rig::new();
    rig.guarded("true").ok();
    rig.sh(&format!("warden audit export -o {}", journal()))
        .exits(19)
        .says("the journal itself");
    rig.sh(&format!(
        "cp {} copy; warden audit export --path copy -o ./copy",
        journal()
    ))
    .exits(19);
    assert!(
        rig.sh("warden audit verify && warden audit export --path copy -o -")
            .ok()
            .contains("run_start")
    );
}

#[test]
fn each_kind_of_tampering_exits_22_and_names_the_place() {
    let rig = Rig::new();
    rig.guarded("ls; ls; ls; ls").ok();
    rig.sh("warden audit verify").ok();
    kill(&rig.daemon(), libc::SIGTERM);
    let (journal, original) = (journal(), rig.read(&journal()));
    for (tamper, place) in [
        ("sed -i '3s/ls/id/'", "line 3: entry 3 was edited"),
        ("sed -i 3d", "line 3: entry 3 belongs here"),
        ("sed -i '3{h;d};4G'", "line 3: entry 3 belongs here"),
        ("sed -i '$d'", "line 7: the tail was cut"),
        ("truncate -s -20", "line 7: entry 7 was edited or cut"),
        ("rm", "the journal file is missing"),
    ] {
        rig.sh(&format!("{tamper} {journal}; warden audit verify"))
            .exits(22)
            .says("journal.jsonl")
            .says(place);
        assert_eq!(
            rig.sh(&format!("warden audit verify --json --path {journal}"))
                .exits(22)
                .json()["valid"],
            false
        );
        rig.write(&journal, &original);
    }
    rig.sh("warden audit verify").ok();
    rig.sh(&format!(
        "sed -i '$d' {journal}; warden run -- true; warden audit verify"
    ))
    .exits(22);
}

#[test]
fn a_line_torn_by_a_crash_is_recovered_and_recorded() {
    let rig = Rig::new();
    rig.guarded("true").ok();
    kill(&rig.daemon(), libc::SIGKILL);
    rig.sh(&format!(
        "printf '{{\"v\":1,\"seq\":4,\"ti' >> {}; warden run -- true; warden audit verify",
        journal()
    ))
    .ok();
    assert_eq!(rig.entries("--event journal_recovered").len(), 1);
    assert_eq!(rig.entries("--event run_end").len(), 2);
}

#[test]
fn the_size_limit_holds_and_the_rest_verifies() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "[journal]\nmax_size = \"100KB\"\n");
    rig.guarded("for i in $(seq 600); do /bin/true $i; done")
        .ok();
    let size: u64 = rig
        .sh(&format!("cat {STATE}/journal/*.jsonl | wc -c"))
        .ok()
        .parse()
        .unwrap();
    assert!(size <= 105_000, "{size}");
    assert!(!rig.entries("--event journal_pruned").is_empty());
    rig.sh("warden audit verify").ok();
}
