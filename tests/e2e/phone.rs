//! Pairing and signed answers, at the level of the protocol.

use serde_json::{Value, json};

use crate::device::{Device, Offer, answer, opened};
use crate::pty::Screen;
use crate::rig::{Rig, STATE, UID, USER_POLICY, kill, until};

const SETTINGS: &str = "../.config/warden/phone.toml";

#[track_caller]
fn is_refused(reply: Value, why: &str) {
    assert!(
        reply["outcome"] == "refused" && reply["reason"].as_str().unwrap().contains(why),
        "{reply}"
    );
}

fn listening(rig: &Rig) -> String {
    rig.as_root("ss -Hltn").ok()
}

#[test]
fn a_link_works_once_and_only_with_the_owners_yes() {
    let rig = Rig::offline();
    rig.guarded("true").ok();
    assert_eq!(listening(&rig), "");
    let mut offer = Offer::new(&rig, UID, "");
    let (first, second) = (Device::new(&offer), Device::new(&offer));
    is_refused(first.claim(&"0".repeat(32)), "expired");
    assert_eq!(first.claim(&offer.secret)["outcome"], "unconfirmed");
    is_refused(second.claim(&offer.secret), "another device");
    is_refused(first.send(json!({ "op": "sync" })), "not paired");
    assert_eq!(offer.answer("n"), 11);
    assert_eq!(rig.sh("wardend devices --json").ok(), "[]");
    until("nothing listens", || {
        listening(&rig).is_empty().then_some(())
    });

    let device = Device::paired(&rig, UID, "");
    rig.sh("wardend devices rename 'test PHONE' Pocket").ok();
    let listed = rig.sh("wardend devices --json").json();
    assert_eq!(
        (&listed[0]["name"], &listed[0]["key"]),
        (&json!("Pocket"), &json!(device.public()))
    );
}

#[test]
fn a_pairing_in_progress_survives_a_restart() {
    let rig = Rig::offline();
    let mut offer = Offer::new(&rig, UID, "");
    kill(&rig.daemon(), libc::SIGKILL);
    let device = Device::new(&offer);
    assert_eq!(device.claim(&offer.secret)["outcome"], "unconfirmed");
    assert_eq!(offer.answer("yes"), 0);
    assert_eq!(device.claim(&offer.secret)["outcome"], "done");
}

#[test]
fn a_run_can_neither_pair_nor_read_the_keys() {
    let rig = Rig::offline();
    Device::paired(&rig, UID, "");
    let read = format!("cat {STATE}/phone/devices.json");
    rig.sh(&read).says("seed");
    rig.guarded(&read).exits(1).says("Permission denied");
    for command in ["pair --json", "devices revoke 'Test phone'"] {
        let output = rig.guarded(&format!("wardend {command}"));
        assert!(output.status != 0 && output.stdout.is_empty(), "{output:?}");
    }
    assert_eq!(
        rig.sh("wardend devices --json")
            .json()
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn replayed_expired_altered_and_revoked_answers_are_refused_and_journalled() {
    let rig = Rig::offline();
    let (device, revoked) = (
        Device::paired(&rig, UID, ""),
        Device::paired(&rig, UID, "--name Old"),
    );
    rig.sh("wardend devices revoke old").ok();
    let job = rig.start_guarded("", "git reset --hard; echo again; git reset --hard");
    let card = device.card();
    let mut other_card = answer(&card, "once");
    other_card["hash"] = "0".repeat(64).into();
    let no = device.sign(answer(&card, "deny"), 60);
    let attempts = [
        (device.sign(answer(&card, "once"), -1), "expired"),
        (device.sign(answer(&card, "once"), 3600), "expired"),
        (no.replace("deny", "once"), "altered"),
        (device.sign(other_card, 60), "not as it was signed"),
        (revoked.sign(answer(&card, "once"), 60), "revoked"),
    ];
    attempts
        .iter()
        .for_each(|(request, why)| is_refused(device.post(request), why));
    assert_eq!(device.post(&no)["outcome"], "done");
    job.expect("again");
    let second = device.card();
    is_refused(device.post(&no), "replayed");
    is_refused(device.send(answer(&card, "once")), "no longer waiting");
    assert!(rig.has_work());
    assert_eq!(
        rig.entries("--event device_refused").len(),
        attempts.len() + 2
    );

    assert_eq!(device.send(answer(&second, "once"))["outcome"], "done");
    job.finish().ok();
    assert!(!rig.has_work());
    let signer = rig.sh("warden audit verify --json").exits(0).json()["devices"][0].take();
    assert_eq!(
        [&signer["key"], &signer["approved"], &signer["denied"]],
        [&json!(device.public()), &json!(1), &json!(1)]
    );
}

#[test]
fn in_system_mode_root_pairs_and_a_device_answers_only_for_its_accounts() {
    let rig = Rig::offline();
    let _service = rig.serve("");
    rig.sh("wardend pair --json").exits(1).says("needs root");
    let (own, others) = (
        Device::paired(&rig, 0, "--user nobody"),
        Device::paired(&rig, 0, "--user daemon"),
    );
    let helper = rig.as_root("cat /proc/$(ss -Hltnp | grep -oP 'pid=\\K\\d+')/status");
    helper
        .says("Uid:\t65534")
        .says("CapPrm:\t0000000000000000")
        .says("NoNewPrivs:\t1");
    let job = rig.start_guarded("", "git reset --hard");
    let card = own.card();
    let view = others.view();
    assert_eq!((&view["cards"], &view["runs"]), (&json!([]), &json!([])));
    is_refused(others.send(answer(&card, "once")), "another user's");
    assert_eq!(
        others.send(json!({ "op": "stop", "run": opened(&card)["run"] }))["outcome"],
        "refused"
    );
    assert!(rig.has_work() && rig.entries("--event device_refused").len() == 1);
    own.send(answer(&card, "always"));
    job.finish().ok();
    assert!(rig.read(USER_POLICY).contains("git reset --hard"));
}

#[test]
fn the_phone_can_be_made_the_only_way_to_say_yes() {
    for is_system in [false, true] {
        let (rig, policy) = (Rig::offline(), "[approval]\napprovers = [\"device\"]\n");
        let _service = is_system.then(|| rig.serve(policy));
        if !is_system {
            rig.write(USER_POLICY, policy);
        }
        let device = Device::paired(&rig, if is_system { 0 } else { UID }, "--user nobody");
        let mut screen = Screen::start(&rig, "warden run -- git reset --hard");
        let card = device.card();
        let approve = format!("warden approve {}", opened(&card)["id"].as_str().unwrap());
        rig.sh(&approve).exits(1).says("device");
        rig.as_root(&approve).exits(1);
        screen.expect("cards are not answered on this terminal");
        screen.expect_raw();
        screen.send("y\r");
        // The keys went to the run's own terminal, which echoes them.
        screen.expect("y\r\n");
        assert!(rig.has_work() && rig.cards().len() == 1);
        device.send(answer(&card, "once"));
        assert_eq!(screen.finish(), Some(0));
        assert!(!rig.has_work());
    }
}

#[test]
fn the_first_answer_settles_a_card_everywhere() {
    let rig = Rig::offline();
    let device = Device::paired(&rig, UID, "");
    let mut screen = Screen::start(
        &rig,
        "warden run -- sh -c 'git reset --hard; git checkout-index -f'",
    );
    screen.expect("git reset --hard");
    let card = device.card();
    screen.answer("n");
    screen.expect("git checkout-index -f");
    is_refused(device.send(answer(&card, "once")), "no longer waiting");
    device.send(answer(&device.card(), "once"));
    assert_eq!(screen.finish(), Some(0));
    assert!(rig.has_work());
}

#[test]
fn requests_have_limits_of_size_and_rate() {
    let rig = Rig::offline();
    let device = Device::paired(&rig, UID, "");
    let post = |data: &str, more: &str| {
        rig.sh(&format!(
            "curl -sk -w '%{{http_code}}' -d {data} '{}request{more}'",
            device.url
        ))
    };
    post("$(printf %09000d)", "").says("413");
    post("nonsense", "").says("400");
    post(r#"'{"key":"","text":"","signature":""}'"#, "?[1-1500]")
        .says("403")
        .says("429");
    assert!((1..60).contains(&rig.entries("--event device_refused").len()));
    assert_eq!(device.view()["device"]["key"], device.public());
}

#[test]
fn it_serves_the_administrators_certificate_or_plain_http_for_a_proxy() {
    let rig = Rig::offline();
    rig.sh("cd ~/.config/warden; openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem \
            -subj /CN=localhost -addext subjectAltName=DNS:localhost")
        .ok();
    rig.write(
        SETTINGS,
        "\u{feff}url = \"https://localhost:9443\"\r\ncertificate = \"cert.pem\"\r\nkey = \"key.pem\"\r\n",
    );
    let fingerprint = rig
        .sh("openssl x509 -noout -fingerprint -sha256 -in ~/.config/warden/cert.pem | cut -d= -f2")
        .ok();
    let pairing = rig.start("exec wardend pair");
    pairing.expect(&fingerprint);
    rig.sh("curl -f --cacert ~/.config/warden/cert.pem https://localhost:9443/")
        .says("<title>warden");

    rig.write(SETTINGS, "listen = \"0.0.0.0:9080\"\ntls = false\n");
    rig.sh("wardend reload")
        .exits(1)
        .says("phone.toml:2")
        .says("loopback");
    rig.write(
        SETTINGS,
        "listen = \"localhost:9080\"\ntls = false\nurl = \"https://box.example/warden\"\n",
    );
    assert_eq!(Offer::new(&rig, UID, "").url, "https://box.example/warden/");
    rig.sh("curl -f http://127.0.0.1:9080/warden/")
        .says("<title>warden");
}
