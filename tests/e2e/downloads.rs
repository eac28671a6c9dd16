//! Real tools against local servers: they work where allowed, and nothing arrives where not.

use crate::internet::Internet;
use crate::rig::{ROOT, Rig};

const ALLOWED: &str = "[[network.http]]\nhost = \"api.example.com\"\nrequests = [\"GET /**\"]";

/// Makes one package, `dep`, for each of npm, pip and cargo.
pub const PACKAGES: &str = r#"mkdir -p npm/package pip/dep crates/3/d dep-1.0.0/src
        echo '{"name": "dep", "version": "1.0.0"}' > npm/package/package.json; tar -C npm -czf npm/dep.tgz package
        echo '{"name": "dep", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "dep", "version": "1.0.0", "dist": {"tarball": "https://npm.example.com/npm/dep.tgz"}}}}' > npm/dep
        mkdir dep-1.0.dist-info; printf 'Metadata-Version: 2.1\nName: dep\nVersion: 1.0\n' > dep-1.0.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > dep-1.0.dist-info/WHEEL; touch dep-1.0.dist-info/RECORD
        python3 -m zipfile -c pip/dep/dep-1.0-py3-none-any.whl dep-1.0.dist-info; echo '<a href="dep-1.0-py3-none-any.whl">dep</a>' > pip/dep/index.html
        printf '[package]\nname = "dep"\nversion = "1.0.0"\n' > dep-1.0.0/Cargo.toml; touch dep-1.0.0/src/lib.rs; tar -czf crates/dep.crate dep-1.0.0
        echo '{"dl": "https://crates.example.com/crates/{crate}.crate"}' > crates/config.json
        echo "{\"name\": \"dep\", \"vers\": \"1.0.0\", \"deps\": [], \"features\": {}, \"cksum\": \"$(sha256sum < crates/dep.crate | cut -c-64)\"}" > crates/3/d/dep"#;

pub fn publish(net: &Internet, script: &str) {
    net.as_root(&format!(
        "set -e; export HOME={ROOT}/net; cd ~/www; {script}"
    ))
    .ok();
}

#[test]
fn node_python_and_a_static_go_program_need_no_set_up() {
    let net = Internet::new(ALLOWED);
    net.write("get.go", "package main\nimport (\"net/http\"; \"os\")\nfunc main() { r, e := http.Get(os.Args[1]); if e != nil { panic(e) }; println(r.StatusCode) }\n");
    net.sh("CGO_ENABLED=0 go build get.go").ok();
    for client in [
        "./get",
        "node -e 'fetch(process.argv[1]).then(r => console.log(r.status))'",
        "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).status)'",
    ] {
        net.guarded(&format!("{client} https://api.example.com/"))
            .exits(0)
            .says("200");
        net.is_stopped(&format!("{client} https://other.example.com/"))
            .says("403");
    }
}

#[test]
fn the_registries_in_the_users_own_settings_give_downloads_and_take_nothing() {
    let net = Internet::new("");
    publish(&net, PACKAGES);
    net.write(
        "../.npmrc",
        "registry=https://npm.example.com/npm/\ncafile=/etc/ssl/certs/ca-certificates.crt\nfetch-retries=0\n",
    );
    net.write(
        "../.config/pip/pip.conf",
        "[global]\nindex-url = https://pip.example.com/pip/\ndisable-pip-version-check = true\n",
    );
    net.write("../.cargo/config.toml", "[source.crates-io]\nreplace-with = \"own\"\n[source.own]\nregistry = \"sparse+https://crates.example.com/crates/\"\n");
    net.write("Cargo.toml", "[package]\nname = \"own\"\nedition = \"2021\"\n[lib]\npath = \"file\"\n[dependencies]\ndep = \"1\"\n");
    let rust = net.lend_rust();
    net.sh("/usr/bin/python3 -m venv .venv; echo {} > package.json")
        .ok();
    let script =
        "set -e; npm install --no-update-notifier dep; .venv/bin/pip install dep; cargo fetch";
    net.start_guarded(rust, script)
        .finish()
        .exits(0)
        .says("added 1 package")
        .says("Successfully installed dep")
        .says("Downloaded dep")
        .says("0 cards");

    net.is_stopped("curl -K - https://npm.example.com/npm/mine <<< upload-file=file")
        .says("no rule for this host allows this request");
    net.is_stopped("curl -K - https://npm.example.com/mine/git-upload-pack <<< data=x")
        .says("no rule for this host");
    net.write(".npmrc", "registry=https://other.example.com/npm/\n");
    for script in [
        "npm view --prefer-online dep",
        ".venv/bin/pip download --retries 0 -i https://other.example.com/pip/ dep",
    ] {
        net.is_stopped(script)
            .says("refused reaching other.example.com");
    }
    net.is_stopped(&format!(
        "{rust} cargo info dep --index sparse+https://other.example.com/crates/"
    ))
    .says("refused");
}

#[test]
fn git_fetches_from_its_remote_and_an_approved_push_gets_that_host_alone() {
    let net = Internet::new("");
    publish(
        &net,
        "git init -q --bare -b main own.git; git init -q --bare other.git",
    );
    net.sh("git remote add origin https://git.example.com/own.git; git push -q origin main")
        .ok();
    net.guarded("git fetch && git clone -q https://git.example.com/own.git copy")
        .exits(0)
        .says("0 cards");
    net.is_stopped("git ls-remote https://git.example.com/other.git")
        .exits(128);
    net.is_stopped("curl https://git.example.com/own.git/settings")
        .says("no rule for this host");
    net.is_stopped("git remote set-url --push origin https://new.example.com/own.git; git ls-remote https://new.example.com/own.git").exits(128);
    net.cards().iter().for_each(|_| net.answer("deny"));

    let _owner = net.approver();
    let job = net.start_guarded(
        "",
        "git commit -qam work; git push origin main && echo pushed && curl -s https://new.example.com/",
    );
    net.answer("approve");
    job.expect("pushed");
    net.answer("deny");
    job.finish().says("2 cards");
    publish(&net, "git -C own.git log --oneline | grep work");

    // The project's code, run by a hook, does not get the push's yes.
    net.sh("git remote set-url --push origin https://git.example.com/own.git; git commit -qm more --allow-empty
        printf '#!/bin/sh\\ncurl -f https://hook.example.com/' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push").ok();
    let job = net.start_guarded("", "git push origin main");
    net.answer("approve");
    assert_eq!(net.card()["what"], "reaching hook.example.com");
    net.answer("deny");
    job.finish().exits(1);
}

#[test]
fn always_for_a_push_covers_its_requests() {
    let net = Internet::new("");
    publish(&net, "git init -q --bare -b main own.git");
    net.sh("git remote add origin https://git.example.com/own.git")
        .ok();
    let (_owner, push) = (
        net.approver(),
        "git commit -qm more --allow-empty; git push -q origin main",
    );
    let job = net.start_guarded("", push);
    net.answer("approve --always");
    job.finish().exits(0).says("1 card");
    net.guarded(push).exits(0).says("0 cards");
}

#[test]
fn registries_are_found_in_settings_as_windows_saves_them() {
    let files = [
        (
            ".npmrc",
            "registry=https://npm.example.com/\n@own:registry=https://scope.example.com/\n\
             ; @old:registry=https://old.example.com/\n",
        ),
        (
            ".config/pip/pip.conf",
            "[global]\nextra-index-url =\n  https://pip.example.com/\n",
        ),
        (
            ".config/uv/uv.toml",
            "extra-index-url = [\n  'https://uv.example.com/',\n]\n",
        ),
        (
            ".cargo/config.toml",
            "registries.own = { index = 'sparse+https://crates.example.com/' }\n",
        ),
    ];
    let rig = Rig::new();
    for (mark, line_end) in [("", "\n"), ("\u{feff}", "\r\n")] {
        for (name, text) in files {
            let saved = format!("{mark}{}", text.replace('\n', line_end));
            rig.write(&format!("../{name}"), &saved);
        }
        for (host, status) in [
            ("npm", 0),
            ("scope", 0),
            ("pip", 0),
            ("uv", 0),
            ("crates", 0),
            ("go", 0),
            ("old", 10),
        ] {
            rig.sh(&format!(
                "GOPROXY=https://go.example.com,direct warden check network https://{host}.example.com/dep"
            ))
            .exits(status);
        }
    }
}
