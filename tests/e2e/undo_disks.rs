//! What the undo store keeps, on real file systems: no more than it must, and through a power cut.

use crate::rig::{Rig, STATE, UID, UNATTENDED, USER_POLICY, assert_same, is_alive, kill, until};

/// An ext4 file system in an image of the test's own.
struct Disk<'a> {
    rig: &'a Rig,
    name: &'a str,
}

impl<'a> Disk<'a> {
    /// It is mounted under its name in the home folder.
    fn new(rig: &'a Rig, name: &'a str, options: &str) -> Self {
        let make = format!(
            "truncate -s 64M ~/{name}.img; mkfs.ext4 -q -E root_owner={UID}:{UID} {options} ~/{name}.img"
        );
        rig.as_root(&format!("{make} && mkdir ~/{name}")).ok();
        let disk = Self { rig, name };
        disk.mount();
        rig.as_root(&format!("rmdir ~/{name}/lost+found")).ok();
        disk
    }

    fn mount(&self) {
        self.rig
            .as_root(&format!(
                "mount -o loop,commit=600 ~/{0}.img ~/{0}",
                self.name
            ))
            .ok();
    }

    /// `EXT4_IOC_SHUTDOWN` with `EXT4_GOING_FLAGS_NOLOGFLUSH`: whatever is not on the disk yet is lost.
    fn cut_power(&self) {
        let ioctl = "import fcntl, os, struct; fcntl.ioctl(os.open('.', os.O_RDONLY), 0x8004587d, struct.pack('I', 2))";
        let name = self.name;
        self.rig
            .as_root(&format!(
                "mountpoint ~/{name} && cd ~/{name} && /usr/bin/python3 -c \"{ioctl}\""
            ))
            .ok();
    }

    fn restart(&self) {
        let unmount = format!("umount ~/{}", self.name);
        until("the disk is free", || {
            (self.rig.as_root(&unmount).status == 0).then_some(())
        });
        self.mount();
    }
}

fn kilobytes(rig: &Rig, path: &str) -> u64 {
    rig.sh(&format!("mkdir -p {STATE}/undo; du -sk {path} | cut -f1"))
        .ok()
        .parse()
        .unwrap()
}

fn store_kilobytes(rig: &Rig) -> u64 {
    kilobytes(rig, &format!("{STATE}/undo"))
}

#[test]
fn what_was_saved_outlasts_a_power_cut() {
    for store_disk in ["work", "other"] {
        let rig = Rig::new();
        let disks = [Disk::new(&rig, "work", ""), Disk::new(&rig, "other", "")];
        rig.sh(&format!(
            "mkdir -p {STATE} ~/{store_disk}/store ~/work/project; cd ~/work/project; git init -q"
        ))
        .ok();
        rig.sh(&format!("ln -s ~/{store_disk}/store {STATE}/undo"))
            .ok();
        let files = "mkdir -m 700 tree; for f in written emptied replaced renamed mode tree/{1..20}; do seq 2000 > $f; done";
        rig.sh(&format!(
            "cd ~/work/project; {files}; ln -s written link; sync -f ."
        ))
        .ok();
        let before = rig.tree("~/work/project");

        let changes = "printf agent 1<> written; : > emptied; sed -i s/1/x/ replaced; mv renamed new; rm -r link tree; chmod 600 mode";
        let job = rig.start_guarded(
            "cd ~/work/project;",
            &format!("{changes}; sync written .; echo changed; exec sleep 600"),
        );
        job.expect("changed");
        disks.iter().for_each(Disk::cut_power);
        kill(&rig.active_run()["gate_pid"], libc::SIGKILL);
        job.finish();
        disks.iter().for_each(Disk::restart);

        assert_eq!(
            rig.sh("cd ~/work/project; head -c 5 written; test ! -e tree")
                .ok(),
            "agent"
        );
        rig.sh("cd ~/work/project; warden undo --yes").ok();
        assert_same(&before, &rig.tree("~/work/project"), store_disk);
    }
}

#[test]
fn a_file_that_gets_a_deleted_files_inode_is_not_taken_for_that() {
    let rig = Rig::new();
    let _disk = Disk::new(&rig, "old", "-I 128");
    let number = rig.sh("cd ~/old; echo mine-a > a; stat -c '%i %W' a").ok();
    let script = "rm a; echo removed; until [ -e b ]; do sleep 0.02; done; echo agent >> b";
    let job = rig.start_guarded("cd ~/old;", script);
    job.expect("removed");
    let reused = rig
        .sh("cd ~/old; echo mine-b > c; stat -c '%i %W' c; mv c b")
        .ok();
    assert!(
        number == reused && number.ends_with(" 0"),
        "{number}, {reused}"
    );
    job.finish().ok();
    assert_eq!(
        rig.sh("cd ~/old; warden undo --yes >&2; cat a b").ok(),
        "mine-a\nmine-b"
    );

    // Its times are in whole seconds too.
    let job = rig.start_guarded(
        "cd ~/old;",
        "echo agent > a; echo written; until [ -e go ]; do sleep 0.02; done",
    );
    job.expect("written");
    // Time passing is the subject: the edit comes after the gate's look, and mostly within the same second.
    rig.sh("cd ~/old; sleep 0.2; echo owner > a; touch go").ok();
    job.finish().ok();
    rig.sh("cd ~/old; warden undo --yes")
        .exits(1)
        .says("edited outside the run");
}

#[test]
fn holes_stay_holes() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "[undo]\nmax_size = \"10MB\"\n");
    let write = |text: &str, block: u32| {
        format!("printf {text} | dd of=sparse bs=1M seek={block} conv=notrunc status=none")
    };
    let blocks = "stat -c %s sparse; for n in 0 300 500; do dd if=sparse bs=1M skip=$n count=1 status=none | cksum; done";
    let before = rig
        .sh(&format!(
            "truncate -s 1G sparse; {}; {blocks}",
            write("mine", 300)
        ))
        .ok();
    rig.guarded(&write("x", 500))
        .exits(0)
        .says("1 file changed");
    assert!(store_kilobytes(&rig) < 1000);
    rig.sh("warden undo --yes").ok();
    assert_eq!(rig.sh(blocks).ok(), before);
    assert!(store_kilobytes(&rig) < 1000 && kilobytes(&rig, "sparse") < 1000);
}

#[test]
fn the_copy_of_a_file_that_did_not_change_is_let_go() {
    let rig = Rig::new();
    for mode in ["delete", "wal"] {
        let sql = format!(
            "pragma journal_mode = {mode}; create table t(n); insert into t values (randomblob(3000000))"
        );
        rig.sh(&format!("sqlite3 {mode}.db '{sql}'")).ok();
        rig.guarded(&format!(
            "sqlite3 {mode}.db 'select count(*) from t' > count"
        ))
        .ok();
        rig.guarded(&format!(
            "sqlite3 {mode}.db 'select count(*) from t'; chmod 600 {mode}.db"
        ))
        .ok();
        assert!(store_kilobytes(&rig) < 500, "{mode}");
        assert_eq!(
            rig.sh(&format!("warden undo --yes >&2; stat -c %a {mode}.db"))
                .ok(),
            "644"
        );
    }
}

#[test]
fn a_rename_copies_nothing_and_neither_does_its_undo() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "[undo]\nmax_size = \"1MB\"\n");
    rig.sh("mkdir -p data/inner full/x; head -c 3M /dev/urandom | tee big data/one > data/inner/two; git init -q data").ok();
    rig.sh("cd data; git add one; git commit -qm one").ok();
    let before = rig.tree(".");
    rig.sh(&format!(
        "{UNATTENDED} bash -c '! mv -T data full && mv data moved && mv big moved/ && mv file renamed'"
    ))
    .ok();
    assert!(store_kilobytes(&rig) < 500);
    rig.sh("warden diff file").says("-uncommitted work");
    let after = rig.tree(".");
    for tree in [&before, &after, &before] {
        rig.sh("warden undo --yes").ok();
        assert_same(tree, &rig.tree("."), "undone");
    }
    assert!(store_kilobytes(&rig) < 1500);
}

#[test]
fn a_renamed_file_is_not_lost_whatever_comes_after() {
    let rig = Rig::new();
    let run = |script: &str| rig.guarded(script).exits(0).stderr[12..20].to_owned();
    for script in [
        "mv file a; echo agent >> a",
        "mv file a; rm a",
        "mv file a; echo agent > file",
        "mv file a; ln a b; rm a; truncate -s 1 b",
    ] {
        run(script);
        rig.sh("warden undo --yes && test ! -e a").ok();
        assert!(rig.has_work(), "{script}");
    }

    let first = run("mv file a");
    let second = run("echo agent >> a");
    rig.sh(&format!(
        "warden undo --yes {second} && warden undo --yes {first} && test ! -e a"
    ))
    .ok();
    assert!(rig.has_work());

    run("mv file a");
    rig.sh("warden undo --yes a && warden undo --yes file && test ! -e a")
        .ok();
    assert!(rig.has_work());

    run("mv file a; touch new");
    rig.sh("echo owner >> a; warden undo --yes")
        .exits(1)
        .says("a was edited");
    rig.sh("warden undo --yes --skip-edited && test ! -e new")
        .ok();
    rig.sh("warden undo --yes --force")
        .exits(1)
        .says("file cannot be put back")
        .says("a stays");
    assert_eq!(rig.read("a"), "uncommitted work\nowner\n");
}

#[test]
fn temporary_files_leave_nothing_in_the_record() {
    let rig = Rig::new();
    let code = "open('kept', 'w')
for n in range(9000):
    open(f'{n}.tmp', 'w').close(); os.unlink(f'{n}.tmp')
os.makedirs('a/b'); open('a/b/c', 'w'); os.rename('a', 'd'); shutil.rmtree('d')";
    rig.python(UNATTENDED, code).exits(0).says("1 file created");
    assert!(store_kilobytes(&rig) < 100);
    rig.sh("warden undo --yes && test ! -e kept").ok();
}

#[test]
fn a_deleted_file_that_is_still_open_can_be_changed_and_comes_back_as_it_was() {
    let rig = Rig::new();
    let before = rig.tree(".");
    let code = "fd = os.open('file', os.O_RDONLY); os.unlink('file'); os.fchmod(fd, 0o600)
open(f'/proc/self/fd/{fd}', 'w').write('agent'); print(os.read(fd, 99), os.fstat(fd).st_nlink)";
    assert_eq!(rig.python(UNATTENDED, code).ok(), "b'agent' 0");
    rig.sh("warden undo --yes").ok();
    assert_same(&before, &rig.tree("."), "before");
}

#[test]
fn make_builds_again_what_was_built_from_the_runs_sources() {
    let rig = Rig::new();
    rig.write("Makefile", "program: main.c\n\tcc -o program main.c\n");
    rig.write("main.c", "int main() { return 1; }");
    let run = |script: &str| rig.guarded(script).exits(0).stderr[12..20].to_owned();
    // Too large to be hashed, so only its time says that it is as the first run left it.
    // A time counts only once the clock has moved past it, which the run waits for.
    let first = run("seq 300000 > numbers; sleep 0.1");
    let second = run("sed -i s/1/2/ main.c numbers");
    rig.sh("make -s; ./program").exits(2);
    rig.sh(&format!("warden undo --yes {second}; make -s; ./program"))
        .exits(1);
    rig.sh(&format!("warden undo --yes {first} && test ! -e numbers"))
        .ok();
}

#[test]
fn undo_checks_its_result_and_leaves_what_is_edited_meanwhile() {
    let rig = Rig::new();
    rig.guarded("echo agent > file").ok();
    // The rename that puts the file back only seems to succeed.
    let undo = "strace -o /dev/null -e inject=renameat:retval=0 warden undo --yes";
    rig.sh(undo)
        .exits(1)
        .says("cannot put back file")
        .says("undone in part");

    rig.make_work();
    rig.guarded("echo agent > file").ok();
    let undo = rig
        .start("exec strace -o /dev/null -e inject=fdatasync:signal=STOP:when=1 warden undo --yes");
    let children = format!("/proc/{0}/task/{0}/children", undo.child.id());
    let pid = until("the undo has made its plan", || {
        let pid: i32 = std::fs::read_to_string(&children)
            .ok()?
            .trim()
            .parse()
            .ok()?;
        let records = std::fs::read_dir(format!("{STATE}/undo")).ok()?.flatten();
        records
            .into_iter()
            .any(|record| !record.path().join("summary.json").exists())
            .then_some(pid)
    });
    rig.write("file", "owner");
    until("the undo goes on", || {
        warden_sys::process::kill(pid, libc::SIGCONT);
        (!is_alive(pid)).then_some(())
    });
    undo.finish()
        .exits(1)
        .says("it was changed while the undo went on");
    assert_eq!(rig.read("file"), "owner");
}

/// The manual lists this among the differences from the kernel.
#[test]
fn a_watch_on_a_deleted_file_hears_of_its_link_and_one_on_its_folder_of_the_deletion() {
    let rig = Rig::new();
    let code = "import ctypes, struct
libc = ctypes.CDLL(None); events = libc.inotify_init()
names = {libc.inotify_add_watch(events, path, mask): path for path, mask in [(b'file', 0x404), (b'.', 0x200)]}
os.unlink('file'); data = os.read(events, 4096); seen = set()
while data:
    watch, mask, _, length = struct.unpack_from('iIII', data); data = data[16 + length:]
    seen.add(f'{names[watch].decode()} {mask:#x}')
print(sorted(seen))";
    let heard = rig.python(UNATTENDED, code).ok();
    assert!(
        heard.contains("'file 0x4'") && heard.contains("'. 0x200'"),
        "{heard}"
    );
}
