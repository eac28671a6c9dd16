//! Actions as root, with a service that was started by hand. `tests/rigs/container` has them under systemd.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::{Value, json};

use crate::rig::{Rig, UID};

const MARK: &str = r#"
[[action]]
id = "mark"
effect = "marks"
risk = "low"
argv = ["touch", "/run/mark-{n}"]
parameters = { n = { between = [1, 9] } }
test = { says = "the test runs as nobody", argv = ["id", "-G"], prints = "65534" }
"#;

fn with_an_action() -> Rig {
    let rig = Rig::offline();
    rig.as_root("mkdir -p /etc/warden/actions.d").ok();
    std::fs::write("/etc/warden/actions.d/mark.toml", MARK).unwrap();
    rig
}

/// Sends `warden-elevate` a request as the daemon would, and gives its reply.
fn send(rig: &Rig, uid: u32, action: &str, n: &str, argv: &[&str]) -> Value {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let mut helper = rig
        .command(0, &[], "exec warden-elevate")
        .stdin(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    let request = json!({ "action": action, "parameters": { "n": n }, "argv": argv, "reason": "", "chooser": "" });
    writeln!(ours, "{}", json!({ "uid": uid, "request": request })).unwrap();
    let mut reply = String::new();
    BufReader::new(ours).read_line(&mut reply).unwrap();
    assert!(helper.wait().unwrap().success());
    serde_json::from_str(&reply).unwrap()
}

#[test]
fn the_helper_checks_each_request_for_itself() {
    let rig = with_an_action();
    let mark = ["touch", "/run/mark-1"];
    for (reply, cause) in [
        (send(&rig, 0, "touch", "1", &mark), "no listed action"),
        (send(&rig, 0, "mark", "10", &mark), "from 1 to 9"),
        (send(&rig, 0, "mark", "2", &mark), "another command"),
        (send(&rig, UID, "mark", "1", &mark), "these groups"),
    ] {
        assert_eq!(reply["result"], "refused");
        assert!(reply["output"].as_str().unwrap().contains(cause), "{reply}");
    }
    rig.as_root("ls /run/mark-*").exits(2);
    assert_eq!(send(&rig, 0, "mark", "1", &mark)["result"], "worked");
    assert!(Path::new("/run/mark-1").exists());
    rig.sh("warden-elevate")
        .exits(1)
        .says("only the wardend service");
}

#[test]
fn an_action_runs_as_root_only_after_a_yes() {
    let rig = with_an_action();
    rig.as_root("groupadd --force --users nobody warden-elevate")
        .ok();
    let _service = rig.serve("");
    let _approver = rig.approver();

    let declined = rig.start("exec warden run -- warden elevate mark n=1");
    rig.answer("deny");
    declined.finish().exits(11);
    let approved = rig.start("exec warden run -- warden elevate mark n=2");
    rig.answer("approve");
    approved.finish().exits(0).says("it worked");

    let marks = rig.sh("stat -c '%U %a %n' /run/mark-*").ok();
    assert_eq!(marks, "root 644 /run/mark-2");
    assert_eq!(rig.entries("--event action").len(), 1);
}
