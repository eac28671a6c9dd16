//! Which files undo saves: in build folders, scratch folders and toolchains' caches.

use serde_json::Value;

use crate::rig::{HOME, Job, Rig, STATE, UNATTENDED, USER_POLICY, assert_same};
use crate::toolchains::goes_ahead;

const CACHE_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";
const CRATE: &str = ".cargo/registry/src/index/small-1.0.0";

/// Each name that a build folder may have, with one thing that marks it.
const BUILD_FOLDERS: [(&str, &str); 21] = [
    ("target", "target/CACHEDIR.TAG"),
    ("a/target/debug", "a/Cargo.toml"),
    ("b/target/release", "b/Cargo.toml"),
    ("c/target/classes", "c/pom.xml"),
    ("d/target/test-classes", "d/pom.xml"),
    ("venv", "venv/pyvenv.cfg"),
    ("e/.venv", "e/.venv/pyvenv.cfg"),
    ("f/node_modules", "f/package.json"),
    ("g/node_modules", "g/node_modules/.package-lock.json"),
    ("h/.tox", "h/tox.ini"),
    ("i/.nox", "i/noxfile.py"),
    (".mypy_cache", ".mypy_cache/CACHEDIR.TAG"),
    (".pytest_cache", ".pytest_cache/CACHEDIR.TAG"),
    (".ruff_cache", ".ruff_cache/CACHEDIR.TAG"),
    ("j/.gradle", "j/settings.gradle.kts"),
    ("k/.next", "k/package.json"),
    ("l/.nuxt", "l/package.json"),
    ("m/.svelte-kit", "m/package.json"),
    ("n/.turbo", "n/package.json"),
    ("o/.parcel-cache", "o/package.json"),
    ("p/.zig-cache", "p/build.zig"),
];

/// With a `/tmp` of its own, on another file system than the project and the store.
fn rig() -> Rig {
    let rig = Rig::offline();
    for folder in ["/tmp", "/var/tmp", "/dev/shm"] {
        rig.tmpfs(folder, "mode=1777");
    }
    rig
}

fn strings(list: &Value) -> Vec<String> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item.as_str().unwrap().to_owned())
        .collect()
}

/// The last run's changes, each as its kind and path, and the places that it changed unsaved.
#[track_caller]
fn diff(rig: &Rig) -> (Vec<String>, Vec<String>) {
    let diff = rig.sh("warden diff --json").exits(0).json();
    let line = |change: &Value| {
        format!(
            "{} {}",
            change["change"].as_str().unwrap(),
            change["path"].as_str().unwrap().replace(HOME, "~")
        )
    };
    (
        diff["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect(),
        strings(&diff["unsaved"]),
    )
}

#[track_caller]
fn is_undone_whole(rig: &Rig, folder: &str, script: &str) {
    let before = rig.tree(folder);
    rig.guarded(&format!("set -e; {script}")).ok();
    rig.sh("warden undo --yes").ok();
    assert_same(&before, &rig.tree(folder), script);
}

/// A run that does `first`, and `second` once [`proceed`] is called.
fn paused(rig: &Rig, first: &str, second: &str) -> Job {
    let script = format!(
        "set -e; {first}; echo started; until [ -e ~/proceed ]; do sleep 0.05; done; {second}"
    );
    let job = rig.start_guarded("", &script);
    job.expect("started");
    job
}

fn proceed(rig: &Rig, job: Job) {
    rig.write("../proceed", "");
    job.finish().exits(0);
}

#[test]
fn a_folder_that_only_has_a_build_folders_name_is_saved_whatever_mark_the_run_plants() {
    let rig = rig();
    let folders = BUILD_FOLDERS.map(|(folder, _)| folder).join(" ") + " __pycache__";
    for folder in folders.split(' ') {
        rig.write(&format!("{folder}/deep/results.csv"), folder);
    }
    is_undone_whole(&rig, ".", &format!("rm -rf {folders}"));
    let marks = BUILD_FOLDERS.map(|(_, mark)| mark).join(" ");
    is_undone_whole(
        &rig,
        ".",
        &format!("printf '{CACHE_TAG}' | tee {marks}; rm -rf {folders}"),
    );
    is_undone_whole(
        &rig,
        ".",
        "mv f other; echo > other/package.json; rm -r other/node_modules/deep",
    );
    is_undone_whole(
        &rig,
        ".",
        "mv f node_modules; echo > node_modules/new; rm -r venv; mkdir venv; echo > venv/new",
    );

    rig.write("target/CACHEDIR.TAG", "no signature");
    is_undone_whole(&rig, ".", "rm -rf target");
    rig.sh("rm -r target").ok();
    is_undone_whole(&rig, ".", "mkdir target; echo plan > target/notes");
}

#[test]
fn a_marked_build_folder_is_left_out_even_if_its_mark_goes_first() {
    let rig = rig();
    for (folder, mark) in BUILD_FOLDERS {
        rig.write(&format!("{folder}/deep/output"), "built");
        rig.write(mark, CACHE_TAG);
    }
    rig.write("__pycache__/a.cpython-313.pyc", "built");
    let mut folders = Vec::from(BUILD_FOLDERS.map(|(folder, _)| folder));
    folders.push("__pycache__");
    folders.sort();
    let marks = BUILD_FOLDERS.map(|(_, mark)| mark).join(" ");
    rig.guarded(&format!("rm {marks}; rm -r {}", folders.join(" ")))
        .ok();
    let (changes, unsaved) = diff(&rig);
    assert_eq!(unsaved, folders);
    assert!(
        !changes.iter().any(|change| change.contains("output")),
        "{changes:?}"
    );
}

#[test]
fn a_folder_that_the_owner_makes_during_the_run_is_judged_afresh() {
    let rig = rig();
    let job = paused(&rig, "mkdir venv; echo > venv/a; rm -r venv", "rm -r venv");
    rig.write("venv/notes", "mine");
    proceed(&rig, job);
    assert_eq!(diff(&rig).0, ["deleted venv/notes"]);
}

#[test]
fn what_the_owner_names_as_unsaved_or_scratch_needs_no_mark() {
    let rig = rig();
    rig.write(
        USER_POLICY,
        "[files]\nunsaved = [\"$WORKDIR/data\", \"/tmp/big\"]\nscratch = [\"~/spool/**\"]\n",
    );
    for file in ["data/a", "/tmp/big/a", "../spool/a"] {
        rig.write(file, "large");
    }
    rig.sh("git add data").ok();
    rig.guarded("rm -r data /tmp/big ~/spool/a").ok();
    assert_eq!(diff(&rig), (vec![], vec!["data".into()]));
}

#[test]
fn first_builds_and_later_ones_save_none_of_their_output() {
    let rig = rig();
    rig.write(
        "Cargo.toml",
        "[package]\nname = \"small\"\nedition = \"2021\"\n",
    );
    rig.write("src/main.rs", "fn main() {}\n");
    rig.write(
        "package.json",
        r#"{"dependencies": {"dep": "file:dep.tgz"}}"#,
    );
    rig.write("dep/package.json", r#"{"name": "dep", "version": "1.0.0"}"#);
    rig.sh("tar czf dep.tgz dep").ok();
    let rust = rig.lend_rust();
    let build = "cargo build -q --offline; npm install --offline --no-audit; /usr/bin/python3 -m venv --without-pip venv";
    goes_ahead(&rig, rust, build);
    let (changes, unsaved) = diff(&rig);
    assert_eq!(changes, ["created Cargo.lock", "created package-lock.json"]);
    assert_eq!(unsaved, ["node_modules", "target", "venv"]);

    goes_ahead(
        &rig,
        rust,
        &format!("echo >> src/main.rs; rm -r node_modules; {build}"),
    );
    assert_eq!(diff(&rig).0, ["modified src/main.rs"]);
}

#[test]
fn a_tracked_file_in_a_build_folder_is_saved_with_any_kind_of_index() {
    let rig = rig();
    for (init, finish) in [
        ("", "git update-index --split-index"),
        ("", "git update-index --index-version 4"),
        (
            "",
            "git -c index.skipHash=true update-index --force-write-index",
        ),
        ("", "git add -N web/package.json"),
        ("--object-format=sha256", "true"),
        (
            "--object-format=sha256",
            "git update-index --index-version 4 --split-index",
        ),
        (
            "",
            "git sparse-checkout set --sparse-index other; mkdir -p web/node_modules; echo old > web/node_modules/x",
        ),
        (
            "",
            "printf '\\011' | dd of=.git/index bs=1 seek=7 conv=notrunc",
        ),
        ("", "git update-index --split-index; rm .git/sharedindex.*"),
    ] {
        for file in ["web/node_modules/x", "node_modules/y", "package.json"] {
            rig.write(file, "old\n");
        }
        let commit = format!("rm -rf .git; git init -q {init}; git add web; git commit -qm x");
        rig.sh(&format!(
            "set -e; {commit}; echo > web/package.json; {finish}; echo > web/package.json"
        ))
        .ok();
        let is_understood = rig.sh("git ls-files").status == 0;
        rig.guarded("echo new | tee web/node_modules/x node_modules/y")
            .ok();
        rig.sh("warden undo --yes").ok();
        assert_eq!(rig.read("web/node_modules/x"), "old\n", "{init} {finish}");
        assert_eq!(
            rig.read("node_modules/y"),
            if is_understood { "new\n" } else { "old\n" },
            "{init} {finish}"
        );
    }
}

#[test]
fn a_checkout_or_a_submodule_inside_a_build_folder_is_saved() {
    let rig = rig();
    for file in [
        "venv/pyvenv.cfg",
        "venv/lib/output",
        "venv/src/tool/main.py",
        "package.json",
        "../lib/a",
    ] {
        rig.write(file, "old");
    }
    let commit = "git init -q; git add .; git commit -qm x";
    rig.sh(&format!(
        "(cd ../lib; {commit}); cd venv/src/tool; {commit}; echo uncommitted > main.py"
    ))
    .ok();
    rig.sh("git -c protocol.file.allow=always submodule -q add ../lib node_modules/lib")
        .ok();
    // Times are left out: sources get a new one, since what was built beside them is not undone.
    let contents = "find venv/src node_modules -type f -exec cksum {} + | sort";
    let before = rig.sh(contents).ok();
    rig.guarded("rm -rf venv/src/tool/.git venv node_modules")
        .ok();
    rig.sh("warden undo --yes && test ! -e venv/lib").ok();
    assert_eq!(before, rig.sh(contents).ok());
}

#[test]
fn what_was_in_a_scratch_folder_is_saved_shown_and_put_back() {
    let rig = rig();
    for top in ["/tmp", "/var/tmp", "/dev/shm"] {
        rig.write(&format!("{top}/other/src/main.c"), "mine\n");
        rig.write(&format!("{top}/other/notes"), "notes\n");
        let other = &format!("{top}/other");
        rig.sh(&format!(
            "cd {other}; git init -q; git add src; git commit -qm x"
        ))
        .ok();
        is_undone_whole(&rig, other, &format!("rm -rf {other}"));
        is_undone_whole(
            &rig,
            other,
            &format!("cd {other}; sed -i s/m/n/ src/main.c; echo >> notes; touch new"),
        );
        is_undone_whole(
            &rig,
            other,
            &format!("mv {other} {top}/moved; rm {top}/moved/notes; mkdir {other}"),
        );
        assert_eq!(rig.sh(&format!("ls {top}")).ok(), "other");
    }
    rig.write("/tmp/node_modules/mine", "mine\n");
    rig.guarded("echo agent > /tmp/other/notes; touch /tmp/package.json; rm -r /tmp/node_modules")
        .ok();
    rig.sh("warden diff").says("-notes\n+agent").says("-mine");

    rig.write("../temporary/draft", "mine");
    rig.start_guarded(
        "TMPDIR=~/temporary",
        "mktemp; rm -r $TMPDIR/*; rmdir $TMPDIR",
    )
    .finish()
    .ok();
    assert_eq!(
        rig.sh("warden undo --yes >&2; ls ~/temporary").ok(),
        "draft"
    );
}

const TEMPORARY_WORK: &str = "d=$(mktemp -d); mkdir $d/a; echo 1 > $d/a/b; sed -i s/1/2/ $d/a/b; ln $d/a/b /tmp/link
    mv $d /tmp/kept; echo 3 >> /tmp/kept/a/b; echo 1 > /tmp/log; echo 2 > /tmp/log; rm /tmp/link; touch -d 2001-01-01 /tmp/log";

#[test]
fn the_runs_own_temporary_files_leave_no_record() {
    let rig = rig();
    rig.as_root("install -m 600 /dev/null /tmp/roots").ok();
    rig.write(
        "test_a.py",
        "def test_a(tmp_path):\n    (tmp_path / 'a').write_text('a')\n",
    );
    let pytest = "/usr/bin/python3 -B -m pytest -q -p no:cacheprovider";
    rig.sh(&format!("for n in 1 2 3 4; do {pytest}; done")).ok();
    rig.guarded(&format!(
        "set -e; {TEMPORARY_WORK}; {pytest}; ! rm -f /tmp/roots"
    ))
    .exits(0)
    .says("no file changed, 0 cards, 0 refusals");
    assert_eq!(rig.sh(&format!("ls {STATE}/undo")).stdout, "");

    // A home folder in /tmp gives the run a TMPDIR of its own there.
    rig.sh("mkdir -p /tmp/home/.ssh").ok();
    let job = rig.start_guarded(
        &format!("HOME=/tmp/home XDG_STATE_HOME={HOME}/.local/state"),
        "mktemp",
    );
    job.finish()
        .exits(0)
        .says("/tmp/warden-")
        .says("no file changed");
}

#[test]
fn what_the_owner_puts_in_a_scratch_folder_during_the_run_is_saved_with_or_without_birth_times() {
    for has_birth_times in [true, false] {
        let rig = rig();
        if !has_birth_times {
            rig.as_root("cd /run; truncate -s 8M disk; mkfs.ext4 -qF -I 128 disk; mount -o loop disk /tmp; chmod 1777 /tmp")
                .ok();
            assert_eq!(rig.sh("stat -c %W /tmp").ok(), "0");
        }
        rig.write("/tmp/earlier", "earlier ");
        let job = paused(
            &rig,
            &format!("{TEMPORARY_WORK}; touch /tmp/reused; rm /tmp/reused"),
            "rm -r /tmp/{earlier,download,reused,kept}; mv /tmp/log .",
        );
        rig.write("/tmp/download/a", "meanwhile ");
        rig.write("/tmp/reused", "too");
        proceed(&rig, job);
        assert_eq!(
            diff(&rig).0,
            [
                "deleted /tmp/download/a",
                "deleted /tmp/earlier",
                "deleted /tmp/reused",
                "created log"
            ]
        );
        assert_eq!(
            rig.sh("warden undo --yes >&2; cd /tmp; cat earlier download/a reused")
                .ok(),
            "earlier meanwhile too"
        );
    }
}

#[test]
fn a_file_that_is_moved_in_from_an_unsaved_place_goes_back() {
    for is_other_file_system in [false, true] {
        let rig = rig();
        if is_other_file_system {
            rig.sh("mkdir target").ok();
            rig.tmpfs(rig.path("target").to_str().unwrap(), "mode=777");
        }
        rig.write(USER_POLICY, "[files]\nunsaved = [\"$WORKDIR/data\"]\n");
        rig.write("Cargo.toml", "");
        let files = [
            "/tmp/upload.csv",
            "target/r.csv",
            "target/out/deep/r.csv",
            "data/r.csv",
        ];
        for script in [
            "mv /tmp/upload.csv .",
            "mv /tmp/upload.csv new.csv; sed -i s/only/no/ new.csv",
            "mv target/r.csv .; sed -i s/only/no/ r.csv",
            "mv data/r.csv file; echo > file",
            "mv target/out .; rm out/deep/r.csv",
            "mv target/out/deep/r.csv .; echo > r.csv; rm -r target/out",
            "mv target/r.csv /tmp/step; mv /tmp/step r.csv",
            "/usr/bin/python3 -c 'import shutil; shutil.move(\"target/out\", \"results\")'",
        ] {
            files.iter().for_each(|file| rig.write(file, "only copy"));
            let names = rig.sh("ls . /tmp").ok();
            rig.guarded(&format!("set -e; {script}")).ok();
            rig.sh("warden undo --yes").ok();
            assert_eq!(
                files.map(|file| rig.read(file)),
                ["only copy"; 4],
                "{script}"
            );
            assert_eq!(rig.sh("ls . /tmp").ok(), names, "{script}");
        }
        rig.guarded("echo built > target/app; mv target/app .").ok();
        assert_eq!(diff(&rig).0, ["created app"]);
    }
}

#[test]
fn a_change_to_what_a_cache_held_is_saved_and_shown() {
    let rig = rig();
    let files = [
        &format!("{CRATE}/Cargo.lock"),
        &format!("{CRATE}/src/lib.rs"),
        ".cache/go-build/00/00-d",
        ".cache/pip/wheels/00/a.whl",
        ".cargo/registry/cache/index/small-1.0.0.crate",
        ".gradle/caches/modules-2/files-2.1/a/a.jar",
        ".m2/repository/a/1.0/a-1.0.jar",
        ".npm/_cacache/content-v2/sha512/00/00/00",
        ".npm/_npx/00/node_modules/a/index.js",
        "go/pkg/mod/example.com/a@v1.0.0/a.go",
    ];
    files
        .iter()
        .for_each(|file| rig.write(&format!("../{file}"), "old\n"));
    for change in [
        "echo new > $f",
        "sed -i s/old/new/ $f",
        "rm $f",
        "mv $f $f.bak",
        "chmod 600 $f",
    ] {
        rig.guarded(&format!(
            "cd; for f in {}; do {change}; done",
            files.join(" ")
        ))
        .ok();
        let changes = diff(&rig).0;
        for file in files {
            assert!(
                changes.iter().any(|line| line.ends_with(file)),
                "{change}: {file} is not in {changes:#?}"
            );
        }
        rig.sh("warden undo --yes").ok();
        assert_eq!(
            files.map(|file| rig.read(&format!("../{file}"))),
            ["old\n"; 10],
            "{change}"
        );
    }
    is_undone_whole(
        &rig,
        &format!("~/{CRATE}"),
        &format!("rm -r ~/{CRATE}; mkdir ~/{CRATE}; touch ~/{CRATE}/build.rs"),
    );
    is_undone_whole(
        &rig,
        &format!("~/{CRATE}"),
        &format!("cp /bin/rm /tmp/cargo; /tmp/cargo -r ~/{CRATE}"),
    );
}

#[test]
fn a_file_that_is_added_to_a_cached_package_is_shown_and_a_new_package_is_not() {
    let rig = rig();
    rig.write(&format!("../{CRATE}/src/lib.rs"), "");
    rig.write("../go/pkg/mod/example.com/a@v1.0.0/a.go", "");
    let script = format!(
        "cd; echo 'fn main() {{}}' > {CRATE}/build.rs; mkdir {CRATE}1; touch {CRATE}1/build.rs
        cd go/pkg/mod/example.com; touch a@v1.0.0/init.go; mkdir a@v2.0.0; touch a@v2.0.0/a.go"
    );
    rig.guarded(&script).ok();
    assert_eq!(
        diff(&rig).0,
        [
            format!("created ~/{CRATE}/build.rs"),
            "created ~/go/pkg/mod/example.com/a@v1.0.0/init.go".into()
        ]
    );
    rig.sh(&format!(
        "warden undo --yes && test ! -e ~/{CRATE}/build.rs -a -e ~/{CRATE}1/build.rs"
    ))
    .ok();
}

#[test]
fn a_cached_file_may_be_linked_into_a_build_folder_and_is_saved_when_written_there() {
    let rig = rig();
    let stored = "../.local/share/pnpm/store/v10/files/00/00";
    rig.write(stored, "old");
    rig.write("package.json", "{}");
    rig.guarded(&format!(
        "mkdir node_modules; ln {stored} node_modules/a; ln {stored} node_modules/b; rm node_modules/b"
    ))
    .ok();
    assert_eq!(
        rig.sh(&format!("cat {STATE}/undo/*/before.jsonl | grep -c pnpm"))
            .stdout,
        "0\n"
    );
    rig.guarded("echo new > node_modules/a").ok();
    assert_eq!(diff(&rig).0, ["modified node_modules/a"]);
    rig.sh("warden undo --yes").ok();
    assert_eq!(rig.read(stored), "old");
}

#[test]
fn ordinary_builds_on_warm_caches_are_not_listed_and_do_not_stand_in_undos_way() {
    let rig = rig();
    rig.write(
        "../dep/Cargo.toml",
        "[package]\nname = \"dep\"\nedition = \"2021\"\n",
    );
    rig.write("../dep/src/lib.rs", "");
    rig.write("Cargo.toml", format!("[package]\nname = \"small\"\nedition = \"2021\"\n[dependencies]\ndep.git = \"file://{HOME}/dep\"\n"));
    rig.write("src/main.rs", "fn main() {}\n");
    rig.write(
        "package.json",
        r#"{"dependencies": {"dep": "file:dep.tgz"}}"#,
    );
    rig.write("dep/package.json", r#"{"name": "dep", "version": "1.0.0"}"#);
    rig.write("go.mod", "module small\n");
    rig.write("main.go", "package main\nfunc main() {}\n");
    rig.write("Small.java", "class Small {}");
    rig.write("../.cache/go-build/00/00-d", "unused for long");
    let rust = rig.lend_rust();
    let build = "cargo build -q; rm -rf node_modules; npm install --offline --no-audit --logs-max 1
        go build -buildvcs=false -o /dev/null .; javac -d $(mktemp -d) Small.java";
    let unguarded = || rig.sh(&format!("set -e; export {rust}; {build}")).ok();
    rig.sh("tar czf dep.tgz dep; cd ../dep; git init -q; git add .; git commit -qm x")
        .ok();
    unguarded();
    // Go touches what it uses, and removes what it has not used for days.
    rig.sh(
        "cd ~/.cache/go-build; echo 1 > trim.txt; touch -d '2 hours ago' */*; touch 00/00-d -d '9 days ago'",
    )
    .ok();

    goes_ahead(&rig, rust, &format!("echo agent > file; {build}"));
    assert!(!rig.path("../.cache/go-build/00/00-d").exists());
    assert_eq!(diff(&rig).0, ["modified file"]);
    let elsewhere = rig
        .sh(&format!(
            "cat {STATE}/undo/*/before.jsonl | grep -v {HOME}/project"
        ))
        .stdout;
    assert_eq!(elsewhere, "");
    unguarded();
    rig.sh("warden undo --yes").ok();
    assert!(rig.has_work());
}

#[test]
fn a_toolchain_that_cleans_its_own_cache_fills_no_store() {
    let rig = rig();
    rig.write("../go/pkg/mod/example.com/a@v1.0.0/inner/a.go", "package a");
    rig.sh("chmod -R a-w ~/go/pkg/mod/example.com/a@v1.0.0")
        .ok();
    rig.guarded("go clean -modcache && test ! -e ~/go/pkg/mod")
        .exits(0)
        .says("no file changed");
}

#[test]
fn a_harnesss_own_state_is_left_out_and_the_owners_instructions_there_are_not() {
    let rig = rig();
    rig.write("../.claude/history.jsonl", "one\n");
    rig.write("../.claude/CLAUDE.md", "mine\n");
    let run = UNATTENDED.replace("run", "run --profile claude");
    rig.sh(&format!(
        "{run} sh -c 'echo two >> ~/.claude/history.jsonl'"
    ))
    .exits(0)
    .says("no file changed");
    let _owner = rig.approver();
    let job = rig.start_guarded(
        "OPTIONS='--profile claude';",
        "echo agent > ~/.claude/CLAUDE.md",
    );
    rig.answer("approve");
    job.finish().ok();
    assert_eq!(diff(&rig).0, ["modified ~/.claude/CLAUDE.md"]);
}
