//! Real work with no policy file. None of it may raise a card or meet a refusal.

use std::io::{Read, Write};

use crate::rig::{FLOORS, KERNEL_FILES, KERNELS, Rig, UNATTENDED, USER_POLICY, until};

#[track_caller]
pub fn goes_ahead(rig: &Rig, prefix: &str, script: &str) -> String {
    let output = rig
        .start_guarded(prefix, &format!("set -e\n{script}"))
        .finish()
        .exits(0);
    assert!(
        !output.stderr.contains("refused") && !output.stderr.contains("ermission denied"),
        "{output:#?}"
    );
    let cards = rig.cards();
    assert!(cards.is_empty(), "{cards:#?}");
    output.ok()
}

#[test]
fn cargo_builds_and_tests() {
    let rig = Rig::new();
    rig.write("small/build.rs", "fn main() {}\n");
    let script = "cd small; cargo init -q --lib; cargo build -q; cargo test -q";
    assert!(goes_ahead(&rig, rig.lend_rust(), script).contains("1 passed"));
}

#[test]
fn npm_installs_and_tests() {
    let rig = Rig::new();
    rig.write(
        "package.json",
        r#"{"scripts": {"test": "node --test"}, "dependencies": {"dep": "file:dep"}}"#,
    );
    rig.write("dep/package.json", r#"{"name": "dep", "version": "1.0.0"}"#);
    rig.write("dep/index.js", "");
    rig.write(
        "a.test.js",
        "require('dep'); require('node:test')('works', () => {});\n",
    );
    let script = "export npm_config_offline=true npm_config_update_notifier=false; npm install --no-audit; npm test";
    assert!(goes_ahead(&rig, "", script).contains("pass 1"));
}

#[test]
fn pnpm_finds_the_store_that_it_uses_unguarded() {
    let rig = Rig::new();
    rig.lend_package("pnpm");
    rig.write("web/package.json", "{}");
    rig.write(
        "web/dep/package.json",
        r#"{"name": "dep", "version": "1.0.0"}"#,
    );
    let script =
        "cd web; pnpm() { node ~/.npm-global/bin/pnpm.cjs \"$@\"; }; export npm_config_update_notifier=false
        tar czf dep.tgz dep; pnpm add --offline --silent ./dep.tgz; ls node_modules; pnpm store path";
    assert_eq!(goes_ahead(&rig, "", script), rig.sh(script).ok());
}

#[test]
fn husky_installs_its_hooks_again_and_nothing_else_does() {
    let rig = Rig::new();
    rig.lend_package("husky");
    let install = "node ~/.npm-global/bin.js .husky";
    let hooks = || {
        rig.sh("cd .husky/_; rm -f *.refused; ls -l | cut -c1-10; tail -n+1 *")
            .ok()
    };
    rig.sh(install).ok();
    let installed = hooks();
    goes_ahead(&rig, "", &format!("{install}; {install}"));
    assert_eq!(hooks(), installed);

    let posing = |code: &str| format!("node -e \"{code}\" husky");
    for harm in [
        "sh -c 'echo x >> h'".into(),
        "rm husky.sh".into(),
        posing("fs.appendFileSync('h', 'x')"),
        posing("fs.writeFileSync('pre-push', 'x'); fs.readFileSync('h')"),
        posing("fs.writeFileSync('other', 'x')"),
        posing("fs.rmSync('pre-push')"),
        posing("fs.chmodSync('pre-push', 0o644)"),
        posing(
            "fs.writeFileSync('../../t', fs.readFileSync('pre-push')); fs.renameSync('../../t', 'pre-push')",
        ),
        posing("fs.rmSync('husky.sh'); fs.writeFileSync('husky.sh', 'x')"),
    ] {
        rig.sh(&format!("cd .husky/_; {UNATTENDED} {harm}"))
            .says("`warden why`");
        assert_eq!(hooks(), installed, "{harm}");
    }
}

#[test]
fn headless_chromium_takes_a_picture() {
    let script = "chromium --headless --no-sandbox --screenshot=page.png \"file://$PWD/file\" 2>&1; head -c4 page.png";
    assert!(Rig::offline().guarded(script).ok().ends_with("PNG"));
}

#[test]
fn a_python_venv_runs_pytest() {
    let rig = Rig::new();
    rig.write(
        "test_a.py",
        "def test_a(tmp_path):\n    (tmp_path / 'a').write_text('a')\n",
    );
    let script = "export TMPDIR=$(mktemp -d); /usr/bin/python3 -m venv --system-site-packages .venv; . .venv/bin/activate; python -m pytest -q; rm -r $TMPDIR";
    assert!(goes_ahead(&rig, "", script).contains("1 passed"));
}

#[test]
fn go_builds_with_its_default_cache_and_trusts_the_test_authority() {
    let rig = Rig::new();
    rig.write("go.mod", "module small\n");
    rig.write("main.go", "package main\nimport (\"net/http\"; \"os\")\nfunc main() { r, e := http.Get(os.Args[1]); if e != nil { panic(e) }; os.Stdout.WriteString(r.Status) }\n");
    let certificate = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out ~/ca.pem";
    rig.sh(certificate).ok();
    let port = free_port();
    rig.write(
        USER_POLICY,
        format!("[network]\ntcp = [\"localhost:{port}\"]"),
    );
    let server = rig.start(&format!(
        "exec openssl s_server -www -accept 127.0.0.1:{port} -key key -cert ~/ca.pem"
    ));
    server.expect("ACCEPT");
    assert_eq!(
        goes_ahead(
            &rig,
            "SSL_CERT_FILE=~/ca.pem",
            &format!("go build ./...; ./small https://127.0.0.1:{port}")
        ),
        "200 ok"
    );
    assert!(rig.path("../.cache/go-build/README").exists());
}

#[test]
fn java_compiles_and_runs() {
    let rig = Rig::new();
    rig.write("Small.java", "class Small { public static void main(String[] a) throws Exception { new ProcessBuilder(\"echo\", \"ran\").inheritIO().start().waitFor(); } }");
    assert_eq!(
        goes_ahead(
            &rig,
            "",
            "javac Small.java; java Small; touch ~/.m2/repository/a ~/.gradle/caches/a"
        ),
        "ran"
    );
}

const GIT_WORK: &str = "git add -A; git commit -qm work; git switch -qc topic; touch t; git add t; git commit -qm topic
    git switch -q -; touch m; git add m; git commit -qm more; git switch -q topic
    echo edit >> file; git stash -q -u; git stash pop -q; git rebase -q --autostash @{-1} > /dev/null; git commit -qam edit
    git switch -q -; git merge -q --no-ff -m merge topic; git revert --no-edit HEAD^2 > /dev/null";

#[test]
fn git_commits_rebases_stashes_and_adds_worktrees() {
    let rig = Rig::new();
    let script = format!(
        "{GIT_WORK}; git branch -qd topic; git worktree add -q inner -b inner; git worktree remove inner; git gc -q; git clone -q . copy; git log --oneline | wc -l"
    );
    assert_eq!(goes_ahead(&rig, "", &script), "7");
}

#[test]
fn git_works_in_a_linked_worktree_whose_shared_hooks_and_config_stay_closed() {
    for floor in ["", KERNEL_FILES] {
        let (rig, linked) = (Rig::new(), &format!("cd ../linked; {floor}"));
        rig.sh("git worktree add -q ../linked -b linked; git pack-refs --all")
            .ok();
        goes_ahead(
            &rig,
            linked,
            &format!("touch n; {GIT_WORK}; git tag t; git pack-refs --all; git tag -d t"),
        );
        assert_eq!(rig.sh("git log --oneline linked | wc -l").ok(), "7");
        for file in ["hooks/pre-commit", "config"] {
            rig.start_guarded(linked, &format!("echo x >> ../project/.git/{file}"))
                .finish()
                .exits(1);
        }
    }
}

#[test]
fn ordinary_tools_that_other_guards_broke() {
    let rig = Rig::new();
    for kernel in FLOORS {
        for (script, expected) in [
            ("(cat <(printf ok) > /dev/stdout) | cat", "ok"),
            ("script -qec tty /dev/null", "/dev/pts/"),
            (
                "python3 -c 'import multiprocessing as m; m.Semaphore(2); print(m.Pool(2).map(abs, [-1]))'",
                "[1]",
            ),
            (
                "mkdir a b; touch a/f; python3 -c 'import os; os.rename(\"a/f\", \"b/f\")'; ls b; rm -r a b",
                "f",
            ),
            ("getent hosts localhost; id -un", "nobody"),
            (
                "mkfifo fifo; echo through > fifo & cat fifo; rm fifo",
                "through",
            ),
        ] {
            assert!(
                goes_ahead(&rig, kernel, script).contains(expected),
                "{script}"
            );
        }
    }
}

#[test]
fn a_resolver_file_that_is_a_link_can_be_read() {
    let rig = Rig::new();
    rig.as_root("mkdir /run/odd; echo '# linked' > /run/odd/resolv.conf; ln -sf /run/odd/resolv.conf /etc/resolv.conf").ok();
    assert_eq!(goes_ahead(&rig, "", "cat /etc/resolv.conf"), "# linked");
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

#[test]
fn a_server_is_reachable_from_inside_and_outside() {
    let rig = Rig::new();
    for kernel in KERNELS {
        let port = free_port();
        let fetch = format!(
            "curl -sS --retry 30 --retry-delay 1 --retry-connrefused -o /dev/null localhost:{port} && node -e 'fetch(\"http://127.0.0.1:{port}\").then(r => console.log(\"node\", r.status))'"
        );
        let job = rig.start_guarded(
            kernel,
            &format!("python3 -m http.server -b 127.0.0.1 {port} & {fetch}; wait"),
        );
        job.expect("node 200");
        let (mut browser, mut page) = (
            until("it listens", || {
                std::net::TcpStream::connect(("127.0.0.1", port)).ok()
            }),
            String::new(),
        );
        browser.write_all(b"GET /file HTTP/1.0\r\n\r\n").unwrap();
        browser.read_to_string(&mut page).unwrap();
        assert!(page.ends_with("uncommitted work\n"));
    }
}
