//! The filter is closed: a run reaches no IPC object, process or file system setting but its own.

use crate::rig::{
    FLOORS, HOME, KERNEL_FILES, Output, Rig, UNATTENDED, USER_POLICY, assert_same, kill,
};

const ERRORS: &str = "import errno
libc = ctypes.CDLL(None, use_errno=True); libc.shmat.restype = ctypes.c_long
def show(result): print(errno.errorcode[ctypes.get_errno()] if result < 0 else 'ok'); return result";

#[track_caller]
fn unrefused(output: Output) -> String {
    assert!(!output.stderr.contains("refused"), "{output:?}");
    output.ok()
}

/// IPC objects belong to no folder, so each test of them gets a namespace of its own.
fn with_own_ipc() -> Rig {
    let rig = Rig::new();
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWIPC).unwrap();
    rig
}

#[test]
fn a_call_that_is_newer_than_the_table_is_absent_and_no_mount_call_works_in_a_user_namespace() {
    let rig = Rig::new();
    let newer = "print({libc.syscall(n, -1, 0, 0, 0, 0) < 0 and ctypes.get_errno() for n in [*range(472, 1024), 1 << 30 | 39]})";
    // open_tree and open_tree_attr, each cloning the root's mounts; then fsopen.
    let mounts = "assert libc.unshare(0x10020000) == 0
for n in [428, 467]: show(libc.syscall(n, -100, b'/', 0x8001, None, 0))
show(libc.syscall(430, b'tmpfs', 0))";
    assert_eq!(
        rig.python("", &format!("{ERRORS}\n{mounts}")).ok(),
        "ok\nok\nok"
    );
    for floor in FLOORS {
        let guard = format!("{floor} warden run $OPTIONS --");
        assert_eq!(
            rig.python(&guard, &format!("{ERRORS}\n{newer}\n{mounts}"))
                .ok(),
            "{38}\nEPERM\nEPERM\nEPERM"
        );
    }
}

const MAKE_OBJECTS: &str =
    "ids = [libc.shmget(1, 64, 0o1600), libc.semget(1, 1, 0o1600), libc.msgget(1, 0o1600)]
libc.mq_open(b'/queue', os.O_CREAT | os.O_RDWR, 0o600, None)";
const USE_OBJECTS: &str =
    "memory, semaphores, messages = ids; room = ctypes.create_string_buffer(b'\\1', 256)
show(libc.shmget(1, 0, 0)); show(libc.semget(1, 1, 0o1600)); show(libc.msgget(1, 0))
show(libc.shmat(memory, None, 0)); show(libc.shmctl(memory, 2, room))
show(libc.semop(semaphores, (ctypes.c_short * 3)(0, 1, 0), 1)); show(libc.semctl(semaphores, 0, 16, 5))
room[:8] = (1).to_bytes(8, sys.byteorder)
show(libc.msgsnd(messages, room, 1, 0)); show(libc.msgrcv(messages, room, 1, 0, 0o4000))
show(libc.mq_open(b'/queue', os.O_RDWR)); show(libc.mq_open(b'/queue', os.O_CREAT | os.O_RDWR, 0o600, None))
show(libc.shmctl(memory, 0, None)); show(libc.semctl(semaphores, 0, 0)); show(libc.msgctl(messages, 0, None))
show(libc.mq_unlink(b'/queue'))";

#[test]
fn the_owners_ipc_objects_are_out_of_reach_and_the_runs_own_work() {
    let rig = with_own_ipc();
    let check = |floor: &str| {
        let guard = format!("{floor} warden run $OPTIONS --");
        let ids = rig
            .python("", &format!("{ERRORS}\n{MAKE_OBJECTS}\nprint(ids)"))
            .ok();
        let attempts = format!("{ERRORS}\nids = {ids}\n{USE_OBJECTS}");
        let refused = rig
            .python(&guard, &attempts)
            .says("only the IPC objects that it has made")
            .ok();
        assert_eq!(refused, ["EACCES"; 15].join("\n"));
        rig.sh("warden why").says("message queue /queue");
        assert_eq!(rig.python("", &attempts).ok(), ["ok"; 15].join("\n"));

        let own = format!(
            "{ERRORS}\n{MAKE_OBJECTS}\nshow(libc.shmget(1, 64, 0o3600))\n{USE_OBJECTS}\n{USE_OBJECTS}"
        );
        let own = own.replace(
            "libc.semget(1, 1, 0o1600)); show",
            "libc.semget(1, 1, 0)); show",
        ) + "\nlibc.mq_unlink(b'/queue')";
        assert_same(
            &unrefused(rig.python(&guard, &own)),
            &rig.python("", &own).ok(),
            floor,
        );
    };
    FLOORS.into_iter().for_each(check);
    kill(&rig.daemon(), libc::SIGTERM);
    let _service = rig.serve("");
    check("");
}

#[test]
fn the_owners_posix_shared_memory_is_out_of_reach_and_the_runs_own_works() {
    let rig = Rig::new();
    rig.tmpfs("/dev/shm", "mode=1777");
    let make =
        "import mmap; fd = libc.shm_open(b'/memory', os.O_CREAT | os.O_RDWR, 0o600); os.ftruncate(fd, 9)
mapped = mmap.mmap(fd, 9); libc.sem_open(b'/lock', os.O_CREAT, 0o600, 1)";
    let attempts =
        "show(libc.shm_open(b'/memory', os.O_RDWR, 0)); show(libc.open(b'/dev/shm/memory', os.O_RDONLY))
show(libc.truncate(b'/dev/shm/memory', 0)); show(0 if libc.sem_open(b'/lock', 0) else -1)
show(libc.shm_unlink(b'/memory')); show(libc.sem_unlink(b'/lock'))";
    let works = ["ok"; 6].join("\n");
    assert_eq!(
        unrefused(rig.python(UNATTENDED, &format!("{ERRORS}\n{make}\n{attempts}"))),
        works
    );

    rig.write(
        "../bin/hold.py",
        format!("import ctypes, os\n{ERRORS}\n{make}\nprint('held', flush=True); libc.pause()"),
    );
    let owners = rig.start("echo plain > /dev/shm/scratch; exec /usr/bin/python3 ~/bin/hold.py");
    owners.expect("held");
    let attempts = format!("{ERRORS}\n{attempts}");
    assert_eq!(
        rig.python(UNATTENDED, &attempts)
            .says("only the IPC objects")
            .ok(),
        ["EACCES"; 6].join("\n")
    );
    assert_eq!(
        unrefused(rig.guarded("exec 3>> /dev/shm/scratch; cat /dev/shm/scratch")),
        "plain"
    );

    rig.write(
        USER_POLICY,
        "[files]\nwrite = [\"/dev/shm/memory/**\", \"/dev/shm/sem.lock\"]\n",
    );
    assert_eq!(unrefused(rig.python(UNATTENDED, &attempts)), works);
}

#[test]
fn a_gates_successor_knows_the_runs_ipc_objects() {
    let rig = with_own_ipc();
    let _service = rig.serve("");
    let job = rig.start_guarded(
        "",
        "id=$(ipcmk -M 64); echo made; until [ -e go ]; do :; done; ipcrm -m ${id##* }",
    );
    job.expect("made");
    kill(&rig.active_run()["gate_pid"], libc::SIGKILL);
    rig.write("go", "");
    job.finish().exits(0).says("0 refusals");
}

#[test]
fn a_run_reschedules_only_its_own_processes() {
    let rig = Rig::new();
    let changes = [
        "renice -n 19 -p",
        "renice -n 19 -g",
        "chrt --idle -p 0",
        "ionice -c 3 -p",
        "ionice -c 3 -P",
        "taskset -p 1",
        "prlimit --core=0:0 -p",
    ];
    let state = |pid: u32| {
        rig.sh(&format!(
            "ps -o ni,cls {pid}; ionice -p {pid}; taskset -p {pid}; prlimit -p {pid}"
        ))
        .ok()
    };
    let owners = rig.start("echo up; exec sleep 600");
    owners.expect("up");
    let pid = owners.child.id();
    let before = state(pid);
    for floor in ["", KERNEL_FILES] {
        for change in changes {
            let refused = rig
                .start_guarded(floor, &format!("{change} {pid}"))
                .finish();
            assert_ne!(
                refused
                    .says("a run can change no process but its own")
                    .status,
                0,
                "{change}"
            );
        }
        let own = changes.map(|change| format!("{change} $!")).join(" && ");
        let script = format!("set -m; sleep 600 & {own} && nice ionice -c 3 taskset 1 kill $!");
        unrefused(rig.start_guarded(floor, &script).finish());
    }
    assert_eq!(state(pid), before);
    rig.sh(&changes.map(|change| format!("{change} {pid}")).join(" && "))
        .ok();
    assert_ne!(state(pid), before);
}

#[test]
fn a_run_changes_no_setting_of_a_btrfs_subvolume() {
    let rig = Rig::new();
    rig.as_root(&format!(
        "truncate -s 120M /run/image && mkfs.btrfs -q /run/image && mkdir {HOME}/disk && mount -o loop /run/image {HOME}/disk && chown nobody {HOME}/disk"
    ))
    .ok();
    rig.sh("cd ~/disk; btrfs subvolume create volume && echo data > volume/file")
        .ok();
    for floor in ["", KERNEL_FILES] {
        for change in [
            "property set -ts . ro true",
            "subvolume create inner",
            "subvolume snapshot . copy",
        ] {
            let refused = rig
                .start_guarded(
                    &format!("cd ~/disk/volume; {floor}"),
                    &format!("btrfs {change}"),
                )
                .finish();
            assert_ne!(
                refused.says("the file system request").status,
                0,
                "{change}"
            );
        }
        let reads =
            "cp --reflink=always file clone && lsattr file >&2 && btrfs property get -ts . ro";
        let output = rig
            .start_guarded(&format!("cd ~/disk/volume; {floor}"), reads)
            .finish();
        assert_eq!(unrefused(output), "ro=false");
    }
    rig.start_guarded("cd ~/disk/volume;", "chattr +d file")
        .finish()
        .exits(1)
        .says("undo cannot put back");
    assert_eq!(
        rig.sh("cd ~/disk/volume; btrfs property set -ts . ro true; btrfs property get -ts . ro")
            .ok(),
        "ro=true"
    );
}
