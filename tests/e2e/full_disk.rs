//! The disk under the journal or the workspace fills up, and has room again.

use crate::rig::{Job, PROJECT, Rig, STATE, until};

/// Starts programs until one is refused, by when the journal's last block is full too.
const USE_UP: &str = "until [ -e go ]; do :; done; while /bin/true; do :; done; echo halted";

struct Disk {
    _service: Option<Job>,
    folder: &'static str,
    rig: Rig,
}

impl Disk {
    /// With a system policy, it is the service's disk.
    fn new(system_policy: Option<&str>) -> Self {
        let (rig, folder) = (
            Rig::new(),
            if system_policy.is_some() {
                "/var/lib/warden"
            } else {
                STATE
            },
        );
        rig.sh(&format!("mkdir -p {STATE}")).ok();
        std::fs::create_dir_all(folder).unwrap();
        rig.tmpfs(
            folder,
            if system_policy.is_some() {
                "size=1m,mode=700"
            } else {
                "size=1m,uid=65534,mode=700"
            },
        );
        Self {
            _service: system_policy.map(|policy| rig.serve(policy)),
            folder,
            rig,
        }
    }

    fn fill(&self, job: &Job) {
        self.rig
            .as_root(&format!("cat /dev/zero > {}/filler; touch go", self.folder))
            .says("No space left");
        job.expect("halted");
    }

    fn clear(&self) {
        self.rig
            .as_root(&format!("mount -o remount,size=64m {}", self.folder))
            .ok();
    }
}

#[test]
fn a_yes_that_cannot_be_recorded_does_nothing_and_can_be_given_later() {
    for system_policy in [None, Some("")] {
        let disk = Disk::new(system_policy);
        let (rig, _owner) = (&disk.rig, disk.rig.approver());
        let job = rig.start_guarded("", &format!("git reset --hard & {USE_UP}; wait $!"));
        let id = rig.card()["id"].as_str().unwrap().to_owned();
        disk.fill(&job);
        rig.sh(&format!("warden approve {id}"))
            .exits(1)
            .says("No space left");
        assert!(rig.has_work());
        disk.clear();
        rig.sh(&format!("warden approve {id}")).ok();
        job.finish().ok();
        assert!(!rig.has_work());
        rig.sh("warden audit verify").ok();
    }
}

#[test]
fn what_happened_while_the_disk_was_full_is_recorded_once_there_is_room() {
    for system_policy in [None, Some("")] {
        let disk = Disk::new(system_policy);
        let (rig, _owner) = (&disk.rig, disk.rig.approver());
        let job = rig.start_guarded(
            "",
            &format!("git reset --hard & {USE_UP}; wait; /bin/echo last; exit 7"),
        );
        rig.card();
        disk.fill(&job);
        rig.answer("deny");
        job.finish().exits(7);
        disk.clear();
        let end = until("the end is on record", || {
            rig.entries("--event run_end").pop()
        });
        assert_eq!(end["exit_status"], 7);
        until("the last refusal is", || {
            rig.entries("--status denied")
                .into_iter()
                .find(|entry| entry["what"] == "/bin/echo last")
        });
        assert_eq!(rig.entries("--event answer --status denied").len(), 1);
        rig.sh("warden audit verify").ok();
    }
}

#[test]
fn writes_that_failed_cost_nothing_of_a_users_share() {
    let disk = Disk::new(Some("limits.journal = \"300KB\""));
    // Each flush has the gate offer again all that it has kept.
    let refusals = "for try in {1..40}; do /bin/true; done 2> /dev/null; echo refused; until [ -e stop ]; do :; done";
    let job = disk.rig.start_guarded("", &format!("{USE_UP}; {refusals}"));
    disk.rig.active_run();
    disk.fill(&job);
    job.expect("refused\n");
    disk.rig
        .sh("for flush in {1..40}; do warden audit verify; done; touch stop")
        .ok();
    disk.clear();
    job.finish().ok();
    disk.rig.guarded("/bin/echo recorded").ok();
    disk.rig
        .sh("warden audit query --status allowed")
        .says("/bin/echo recorded");
}

#[test]
fn a_full_workspace_gives_the_kernels_error_and_is_undone_once_there_is_room() {
    let rig = Rig::new();
    rig.tmpfs(PROJECT, "size=64k,nr_inodes=32,uid=65534,mode=755");
    rig.make_work();
    let before = rig.tree(".");
    let output =
        rig.guarded("cat /dev/zero > file; for name in {1..40}; do : > $name; done; mkdir folder");
    output
        .exits(1)
        .says("write error: No space left")
        .says("40: No space left")
        .says("folder’: No space left");
    rig.sh("warden undo --yes").exits(1).says("No space left");
    rig.as_root(&format!("mount -o remount,size=1m {PROJECT}"))
        .ok();
    rig.sh("warden undo --yes").ok();
    assert_eq!(before, rig.tree("."));
}
