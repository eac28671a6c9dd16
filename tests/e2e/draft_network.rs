//! `warden policy draft`, for hosts and sockets.

use crate::downloads::{PACKAGES, publish};
use crate::draft::{DRAFT, FILE, round_trip};
use crate::internet::Internet;
use crate::rig::ROOT;

#[test]
fn npm_and_pip_get_exactly_their_requests() {
    let net = Internet::new("");
    publish(&net, PACKAGES);
    net.sh("/usr/bin/python3 -m venv .venv").ok();
    let drafted = round_trip(
        &net,
        "rm -rf ~/.npm ~/.cache node_modules package-lock.json site; echo {} > package.json",
        "npm install --no-update-notifier --fetch-retries 0 --registry https://npm.example.com/npm/ dep
        .venv/bin/pip install --retries 0 --disable-pip-version-check -t site -i http://localhost:8001/pip/ dep",
    );
    for line in [
        "host = \"npm.example.com\"",
        "GET /npm/dep\"",
        "GET /npm/dep.tgz",
        "localhost:8001",
        "GET /pip/dep/\"",
    ] {
        assert!(drafted.contains(line), "{drafted}");
    }
    net.is_stopped("curl -f https://npm.example.com/npm/other");
}

#[test]
fn other_protocols_and_what_cannot_be_inspected_draft_as_tcp() {
    let net = Internet::new("");
    let _server = net.start("python3 -c \"import socket, time; s = socket.socket(socket.AF_UNIX); s.bind('../s'); s.listen(); time.sleep(300)\"");
    let drafted = round_trip(
        &net,
        "",
        "head -c 5 < /dev/tcp/db.example.com/5432; curl -fk https://unverified.example.org/a
        : < /dev/tcp/quiet.example.com/443; curl -fg 'https://inner.example.com/a*b/{c}'
        python3 -c \"import os, socket; socket.socket(socket.AF_UNIX).connect(os.environ['HOME'] + '/s')\"",
    );
    for line in [
        "\"db.example.com:5432\"",
        "\"unverified.example.org:443\"",
        "\"* /**\", # no request",
        r"/a\\*b/",
        "\"10.0.0.5:443\", #",
        "\"~/s\"",
    ] {
        assert!(drafted.contains(line), "{line} in {drafted}");
    }
    net.is_stopped("curl -fg 'https://inner.example.com/axb/{c}'");

    let pinned = format!(
        "curl -f --cacert {ROOT}/net/ca.pem --retry 1 --retry-all-errors https://pinned.example.com/"
    );
    net.sh(&format!("{DRAFT} {pinned}"))
        .exits(0)
        .says("lost one connection")
        .says("tcp = [\"pinned.example.com:443\"]");
    net.sh(&format!("{DRAFT} {}", pinned.replace("retry 1", "retry 0")))
        .exits(0)
        .says("Nothing to add");
}

#[test]
fn muted_hosts_and_bare_addresses_are_only_offered() {
    let net = Internet::new(
        "[network]\nmute = ['*.metrics.example.com']\ndeny = ['bad.example.com']
        [[network.http]]\nhost = 'api.example.com'\ndeny = ['GET /admin']",
    );
    let (muted, bare) = (
        "curl -f http://a.metrics.example.com/",
        "curl -f http://203.0.113.10:8001/",
    );
    let script = format!(
        "{muted}; {bare}; curl http://bad.example.com/ https://api.example.com/admin
        python3 -c \"import socket; socket.create_server((str(), 4321))\""
    );
    let output = net.sh(&format!("{DRAFT} bash -c '{script}'")).exits(0);
    assert_eq!(
        net.arrived()
            .lines()
            .filter(|line| line.starts_with("GET"))
            .count(),
        4
    );
    let (table, not_added) = output.stderr.split_once("Not added, and why").unwrap();
    assert!(
        !table.contains("metrics") && table.contains("bad.example.com"),
        "{table}"
    );
    for line in [
        "metrics.example.com:80: the policy mutes",
        "a bare address",
        "denies this host (/",
        "/admin: the policy denies",
        "port 4321",
    ] {
        assert!(not_added.contains(line), "{not_added}");
    }
    let drafted = net.read(FILE);
    net.sh(&format!(
        "{DRAFT} bash -c '{script}'; warden policy trust --yes"
    ))
    .ok();
    assert_eq!(net.read(FILE), drafted);
    [muted, bare]
        .into_iter()
        .for_each(|script| drop(net.is_stopped(script)));

    net.sh(&format!("{DRAFT} {bare}")).ok();
    let without: String = drafted
        .split_inclusive('\n')
        .filter(|line| !line.contains("metrics"))
        .collect();
    assert_eq!(net.read(FILE), without);
    let adopted = drafted.replace("  # \"", "  \"");
    net.write(FILE, &adopted);
    net.sh(&format!("{DRAFT} true; warden policy trust --yes"))
        .ok();
    assert_eq!(net.read(FILE), adopted);
    net.guarded(&format!("{muted} && {bare}")).exits(0);
}
