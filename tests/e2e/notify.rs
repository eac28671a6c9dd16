//! Notifications, against a real ntfy server and a webhook on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::Value;

use crate::rig::{Job, ROOT, Rig, until};

const SETTINGS: &str = "../.config/warden/phone.toml";

#[test]
fn ntfy_gets_the_command_only_where_the_owner_asked_for_it() {
    let ntfy =
        std::env::var("WARDEN_NTFY").expect("THIS TEST NEEDS AN NTFY SERVER: use scripts/test");
    let rig = Rig::offline();
    let _server = Job::start(rig.command(
        0,
        &[],
        &format!("cd {ROOT}; exec '{ntfy}' serve --listen-http 127.0.0.1:2586"),
    ));
    until("ntfy is up", || {
        (rig.sh("curl -f http://127.0.0.1:2586/v1/health").status == 0).then_some(())
    });
    rig.write(
        SETTINGS,
        "[[notify]]\nntfy = \"http://127.0.0.1:2586/plain\"\n\
                         [[notify]]\nntfy = \"http://127.0.0.1:2586/full\"\ndetails = true\n",
    );
    rig.start_guarded(
        "OPTIONS=--away;",
        "git push --force origin $'x\\r\\nPriority: min'",
    )
    .finish()
    .exits(126);
    let message = |topic: &str| -> Value {
        until("a message comes", || {
            let all = rig.sh(&format!("curl 'http://127.0.0.1:2586/{topic}/json?poll=1'"));
            let mut lines = all.stdout.lines();
            serde_json::from_str(lines.find(|line| !line.contains("A run has ended"))?).ok()
        })
    };
    let (plain, full) = (message("plain"), message("full"));
    assert_eq!(plain["title"], "warden needs your answer");
    assert!(
        !plain.to_string().contains("git") && !plain.to_string().contains("project"),
        "{plain}"
    );
    assert!(
        full["message"]
            .as_str()
            .unwrap()
            .starts_with(r"git push --force origin $'x\r\nPriority: min'"),
        "{full}"
    );
    assert!(full["priority"].as_u64() > Some(3));
    assert_eq!(rig.as_root("ss -Hltn | grep -v 2586").stdout, "");
}

/// Answers one request with `status`, and gives its head and body.
fn receive(listener: &TcpListener, status: u16) -> (String, Value) {
    let mut stream = BufReader::new(until("the webhook is called", || listener.accept().ok()).0);
    let mut head = String::new();
    while stream.read_line(&mut head).unwrap() > 2 {}
    let mut body = vec![
        0;
        head.lines()
            .find_map(|line| line.strip_prefix("content-length: "))
            .unwrap()
            .parse()
            .unwrap()
    ];
    stream.read_exact(&mut body).unwrap();
    write!(
        stream.get_mut(),
        "HTTP/1.1 {status} Whatever\r\nContent-Length: 0\r\n\r\n"
    )
    .unwrap();
    (head, serde_json::from_slice(&body).unwrap())
}

#[test]
fn a_failed_webhook_is_retried_and_shown_and_blocks_no_card() {
    let rig = Rig::offline();
    let listener = TcpListener::bind("127.0.0.1:9000").unwrap();
    listener.set_nonblocking(true).unwrap();
    rig.write(
        SETTINGS,
        "[[notify]]\nwebhook = \"http://127.0.0.1:9000/hush\"\ntoken = \"t0\"\n",
    );
    let _owner = rig.approver();
    let job = rig.start_guarded("", "git reset --hard; git checkout-index -f");
    receive(&listener, 500);
    let status = || rig.sh("wardend status").stdout;
    let failure = until("the failure shows", || {
        Some(status()).filter(|status| status.contains("answered 500"))
    });
    assert!(!failure.contains("hush"));
    let (head, body) = receive(&listener, 200);
    assert!(head.contains("authorization: Bearer t0") && !body.to_string().contains("git"));
    assert_eq!(body["card"], rig.card()["id"]);
    until("the failure goes", || {
        (!status().contains("notify")).then_some(())
    });
    // The next call is never answered.
    rig.answer("deny");
    job.expect("said no");
    rig.answer("approve");
    job.finish().ok();
}
