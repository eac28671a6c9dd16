//! The colour of a contract.

use serde_json::Value;

use crate::contracts::RUN;
use crate::rig::Rig;

/// Nothing is approved, so nothing runs.
fn assessed(rig: &Rig, what: &str) -> Value {
    rig.sh(&format!(
        "{RUN} --non-interactive --json --trust reviewed_internal {what}"
    ))
    .exits(10)
    .json()
}

#[test]
fn administration_production_and_system_paths_are_red() {
    let rig = Rig::new();
    let (database, admin, production, system) = (
        "database admin commands present",
        "cloud, infrastructure, or admin commands present",
        "production-like target",
        "targets system path in arguments",
    );
    for (what, reason) in [
        ("-- psql shop", database),
        ("-- /usr/bin/redis-cli ping", database),
        ("-- env PGUSER=me timeout 5 mysql", database),
        ("--shell 'true && A=1 mongosh | cat'", database),
        ("-- sh -c 'cqlsh -f x'", database),
        ("-- kubectl get pods", admin),
        ("-- docker ps", admin),
        ("-- aws s3 ls", admin),
        ("-- systemctl status cron", admin),
        ("-- ansible-playbook site.yml", admin),
        ("-- echo PROD", production),
        ("-- make deploy ENV=staging", production),
        ("-- npm run ship -- --prod", production),
        ("-- cat config/live.json", production),
        ("--env DATABASE=shop_production -- true", production),
        ("--write release -- true", production),
        ("--shell 'TARGET=prod make'", production),
        ("-- cat /etc/hostname", system),
        ("-- ls /", system),
        ("-- cat '/etc/two words'", system),
        ("-- sort --output=/var/log/x file", system),
        ("-- head /tmp/../proc/version", system),
        ("-- cat ../../../../../etc/hostname", system),
        ("-- wc /dev/zero", system),
        ("--shell 'wc </etc/hostname'", system),
        ("-- sh -c 'ls \"/opt\"'", system),
        ("--write /opt/tool -- true", "sudo or root-level access"),
        ("--shell 'npm install'", "package installation requested"),
    ] {
        let found = assessed(&rig, what);
        let reasons = found["riskReasons"].as_array().unwrap();
        assert!(
            found["riskLevel"] == "red" && reasons.contains(&reason.into()),
            "{what}: {found}"
        );
    }
}

#[test]
fn their_near_misses_are_not() {
    let rig = Rig::new();
    for (what, level) in [
        ("-- echo psql kubectl", "green"),
        ("-- echo product delivery reproduce", "green"),
        ("-- cargo build --release", "green"),
        ("-- ls target/release etc/passwd var", "green"),
        ("-- cat /var/lib/rig/home/project/file /dev/null", "green"),
        ("-- git log --format=%s", "green"),
        ("-- echo 'this / that'", "green"),
        ("-- /usr/bin/true", "green"),
        ("-- sh -c '/usr/bin/ls src'", "yellow"),
        ("-- npm ci --production", "yellow"),
        ("--shell '/bin/ls 2>/dev/null | /usr/bin/wc'", "yellow"),
    ] {
        let found = assessed(&rig, what);
        assert_eq!(found["riskLevel"], level, "{what}: {found}");
    }
}
