//! Runs on the phone, notifications of them, and setting a phone up.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::agent::Agent;
use crate::device::{Device, Offer, answer};
use crate::pty::Screen;
use crate::rig::{Job, PROJECT, ROOT, Rig, UID, until};

const SETTINGS: &str = "../.config/warden/phone.toml";
const WARNING: &str = "could approve in your name";
const NTFY: &str = "https://localhost:9443";
const MOCK: &str = "https://localhost:9444";

/// Answers `/STATUS` or `/STATUS/RETRY-AFTER` accordingly, and prints each request as a line of JSON.
const MOCK_SERVER: &str = r#"
import base64, http.server, json, ssl, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        token = self.headers["Authorization"]
        claims = token and json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        print(json.dumps({"path": self.path, "token": token, "claims": claims, "body": None if token else json.loads(body)}))
        status, *pause = self.path[1:].split("/")
        self.send_response(int(status))
        if pause:
            self.send_header("Retry-After", pause[0])
        self.end_headers()

server = http.server.HTTPServer(("127.0.0.1", 9444), Handler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("cert.pem", "key.pem")
server.socket = tls.wrap_socket(server.socket, server_side=True)
print("serving", file=sys.stderr)
server.serve_forever()
"#;

/// A machine that trusts a certificate for `localhost`.
fn with_certificate() -> Rig {
    let rig = Rig::offline();
    rig.as_root(&format!(
        "set -e; cd {ROOT}; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem \
            -out cert.pem -subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
        rm -f /etc/ssl/certs/ca-certificates.crt; cp cert.pem /etc/ssl/certs/ca-certificates.crt"
    ))
    .ok();
    rig
}

fn start_ntfy(rig: &Rig) -> Job {
    let ntfy =
        std::env::var("WARDEN_NTFY").expect("THIS TEST NEEDS AN NTFY SERVER: use scripts/test");
    let server = Job::start(rig.command(
        0,
        &[],
        &format!("cd {ROOT}; exec '{ntfy}' serve --listen-http=- --listen-https=127.0.0.1:9443 --cert-file=cert.pem --key-file=key.pem"),
    ));
    until("ntfy is up", || {
        (rig.sh(&format!("curl -f {NTFY}/v1/health")).status == 0).then_some(())
    });
    server
}

fn start_mock(rig: &Rig) -> Job {
    let mut command = rig.command(0, &[], &format!("cd {ROOT}; exec python3 -uc \"$CODE\""));
    command.env("CODE", MOCK_SERVER);
    let mock = Job::start(command);
    mock.expect("serving");
    mock
}

fn json_lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).ok();
    text.lines().filter_map(parse).collect()
}

fn requests_to(mock: &Job, path: &str) -> Vec<Value> {
    let mut requests = json_lines(&mock.printed(0));
    requests.retain(|request| request["path"] == path);
    requests
}

/// Both modes, each with its service if it has one, and a device of the user's.
fn modes() -> impl Iterator<Item = (Option<Job>, Device, Rig)> {
    [false, true].into_iter().map(|is_system| {
        let rig = Rig::offline();
        let service = is_system.then(|| rig.serve(""));
        let device = Device::paired(&rig, if is_system { 0 } else { UID }, "--user nobody");
        (service, device, rig)
    })
}

/// Waits until the first row of a list in the device's view has all these fields.
#[track_caller]
fn expect_row(device: &Device, list: &str, fields: Value) -> Value {
    let mut last = Value::Null;
    until(&format!("{list} has {fields}"), || {
        let row = device.view()[list][0].clone();
        if row != last {
            eprintln!("{list}: {row}");
            last = row.clone();
        }
        let mut wanted = fields.as_object().unwrap().iter();
        wanted
            .all(|(name, value)| row[name] == *value)
            .then_some(row)
    })
}

fn order(device: &Device, operation: &str, run: &str) -> Value {
    device.send(json!({ "op": operation, "run": run }))
}

#[test]
fn a_run_shows_what_it_does_and_can_be_paused_and_resumed() {
    for (_service, device, rig) in modes() {
        let mut agent = Agent::start(&rig, "");
        agent.bash("echo 1 | tee one > two").ok();
        agent.shell("cat ~/.ssh/id_ed25519").exits(1);
        agent.begin("tool", json!(["Bash", { "command": "git reset --hard" }]));
        let row = expect_row(
            &device,
            "runs",
            json!({
                "id": agent.run, "agent": "claude", "folder": PROJECT, "user": "nobody",
                "cards": 1, "refusals": 1, "changed_files": 2, "waiting": true, "paused": null,
            }),
        );
        assert!(row["usage"].is_object(), "{row}");
        device.send(answer(&device.card(), "deny"));
        agent.result().exits(2);
        agent
            .bash("echo https://me:hunter2hunter2@example.com")
            .ok();
        let idle = json!({ "doing": "Bash: echo https://me:***@example.com", "waiting": false });
        expect_row(&device, "runs", idle);

        assert_eq!(order(&device, "pause", &agent.run)["outcome"], "done");
        expect_row(&device, "runs", json!({ "paused": "owner" }));
        agent.begin("shell", "touch after");
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert!(!agent.has_result() && !rig.path("after").exists());
        assert_eq!(order(&device, "resume", &agent.run)["outcome"], "done");
        agent.result().ok();
        expect_row(&device, "runs", json!({ "id": agent.run, "paused": null }));
    }
}

#[test]
fn a_review_has_the_diffs_of_a_live_run_and_of_an_ended_one() {
    for (_service, device, rig) in modes() {
        let mut agent = Agent::start(&rig, "");
        let run = agent.run.clone();
        agent.bash("echo better > file; seq 20000 > long").ok();
        let live = order(&device, "review", &run);
        agent.finish().ok();
        let ended = json!({ "id": run, "agent": "claude", "exit_status": 0 });
        assert!(expect_row(&device, "ended_runs", ended)["ended"].is_string());
        assert_eq!(device.view()["runs"], json!([]));
        let ended = order(&device, "review", &run);
        assert_ne!(live["review"]["state"], ended["review"]["state"]);
        for reply in [live, ended] {
            let files = &reply["review"]["files"];
            let (short, long) = (files[0].to_string(), &files[1]);
            assert!(
                short.contains("\"-uncommitted work\",\"+better\"") && files[0]["cut"] == 0,
                "{reply}"
            );
            assert!(
                long["diff"][1] == "+1" && long["cut"].as_u64() > Some(10_000),
                "{long}"
            );
        }
        for operation in ["pause", "resume"] {
            assert_eq!(order(&device, operation, &run)["outcome"], "refused");
        }
        assert_eq!(order(&device, "review", "--all")["outcome"], "refused");
    }
}

#[test]
fn a_device_gets_nothing_of_another_accounts_run() {
    let rig = Rig::offline();
    let _service = rig.serve("");
    let own = Device::paired(&rig, 0, "--user nobody");
    let others = Device::paired(&rig, 0, "--user daemon");
    let mut agent = Agent::start(&rig, "--away");
    let run = agent.run.clone();
    let is_refused = |operation| {
        assert_eq!(order(&others, operation, &run)["outcome"], "refused");
        let view = others.view();
        for list in ["runs", "ended_runs", "history"] {
            assert_eq!(view[list], json!([]), "{list}");
        }
    };
    is_refused("pause");
    agent.bash("git reset --hard").exits(2);
    rig.answer("deny");
    is_refused("review");
    assert_eq!(order(&own, "pause", &run)["outcome"], "done");
    is_refused("resume");
    assert_eq!(rig.active_run()["paused"], "owner");
    assert_eq!(order(&own, "resume", &run)["outcome"], "done");
    agent.finish().ok();
    expect_row(&own, "ended_runs", json!({ "id": run }));
    is_refused("review");
    assert_eq!(order(&own, "review", &run)["outcome"], "review");
}

#[test]
fn history_has_names_and_a_device_renames_and_unpairs_itself() {
    for (service, device, rig) in modes() {
        let rename = |name: &str| device.send(json!({ "op": "rename", "name": name }));
        assert_eq!(rename("Pocket")["outcome"], "done");
        assert_eq!(rename(" ")["outcome"], "refused");
        assert_eq!(device.view()["device"]["name"], "Pocket");

        let mut agent = Agent::start(&rig, "");
        for by in ["Pocket", "nobody, through warden approve"] {
            agent.begin("shell", "git reset --hard");
            if by == "Pocket" {
                device.send(answer(&device.card(), "deny"));
            } else {
                rig.answer("deny");
            }
            agent.result().exits(126);
            let ending = json!({
                "what": "git reset --hard", "run": agent.run, "agent": "claude", "project": PROJECT, "by": by,
            });
            expect_row(&device, "history", ending);
        }

        // With no other device, the app is not served for long after this.
        assert_eq!(device.send(json!({ "op": "unpair" }))["outcome"], "done");
        let uid = if service.is_some() { 0 } else { UID };
        let listed = Job::start(rig.command(uid, &[], "wardend devices --json"));
        assert_eq!(listed.finish().ok(), "[]");
        let _offer = Offer::new(&rig, uid, "--user nobody");
        assert_eq!(device.send(json!({ "op": "sync" }))["cause"], "revoked");
    }
}

#[test]
fn a_new_link_has_the_machines_present_address() {
    let rig = Rig::offline();
    for address in ["192.168.7.2", "192.168.8.3"] {
        rig.as_root(&format!(
            "set -e; ip addr flush dev lo scope global; ip addr add {address}/32 dev lo
            ip route replace default dev lo src {address}"
        ))
        .ok();
        rig.sh("wardend devices revoke 'Test phone'");
        assert_eq!(rig.sh("wardend devices --json").ok(), "[]");
        let url = Offer::new(&rig, UID, "").url.clone();
        assert!(url.starts_with(&format!("https://{address}:")), "{url}");
        let device = Device::paired(&rig, UID, "");
        assert_eq!(device.view()["device"]["key"], device.public());
    }
}

#[test]
fn a_notification_says_that_a_run_has_ended_or_is_paused() {
    let rig = with_certificate();
    let (_ntfy, mock) = (start_ntfy(&rig), start_mock(&rig));
    rig.write(
        SETTINGS,
        format!(
            "[[notify]]\nntfy = '{NTFY}/topic'\n[[notify]]\nwebhook = '{MOCK}/200'\n\
             [[notify]]\nwebhook = '{MOCK}/201'\nrun_ends = true\n"
        ),
    );
    // Polling would use up the requests that ntfy allows this address.
    let subscriber = rig.start(&format!("exec curl -sN '{NTFY}/topic/json'"));
    subscriber.expect("open");
    let messages = |count: usize| {
        until("ntfy has the message", || {
            let mut all = json_lines(&subscriber.printed(0));
            all.retain(|line| line["event"] == "message");
            (all.len() >= count).then_some(all)
        })
    };
    // Its owner is still there when a short run ends.
    rig.guarded("true").ok();
    rig.start_guarded("OPTIONS=--away;", "exit 3")
        .finish()
        .exits(3);
    let end = &messages(1)[0];
    assert_eq!(end["title"], "A run has ended");
    let text = end["message"].as_str().unwrap();
    assert!(text.contains("status 3") && !text.contains("exit"), "{end}");

    let _job = rig.start_guarded("OPTIONS='--away --max-time 1s';", "sleep 60");
    assert_eq!(messages(2)[1]["title"], "A run is paused");
    for (path, expected) in [("/201", &["run_end", "card"][..]), ("/200", &["card"])] {
        let events = until("the webhook is told of the ceiling", || {
            let requests = requests_to(&mock, path).into_iter();
            let events = Vec::from_iter(requests.map(|request| request["body"]["event"].clone()));
            events.contains(&"card".into()).then_some(events)
        });
        assert_eq!(events, expected, "{path}");
    }
}

#[test]
fn web_push_keeps_to_what_push_services_ask_for() {
    let rig = with_certificate();
    let mock = start_mock(&rig);
    let tried_once = ["/201", "/400", "/403", "/413", "/429/3600"];
    let retried = ["/429/1", "/500"];
    for path in tried_once.iter().chain(&retried) {
        // The keys are those of the example in RFC 8291.
        let subscription = json!({
            "endpoint": format!("{MOCK}{path}"),
            "p256dh": "BCVxsr7N_eNgVRqvHtD0zTZsEc6-VV-JvLexhqUzORcxaOzi6-AYWXvTBHm4bjyPjs7Vd8pZGH6SRpkNtoIAiw4",
            "auth": "BTBZMqHH6r4Tts7J_aSIgg",
        });
        let request = json!({ "op": "push", "subscription": subscription, "details": false });
        assert_eq!(
            Device::paired(&rig, UID, "").send(request)["outcome"],
            "done"
        );
    }
    let _job = rig.start_guarded("", "git reset --hard");
    for path in retried {
        until("it is tried a third time", || {
            (requests_to(&mock, path).len() >= 3).then_some(())
        });
    }
    for path in tried_once {
        assert_eq!(requests_to(&mock, path).len(), 1, "{path}");
    }
    rig.sh("wardend status").says("answered 403");

    let requests = json_lines(&mock.printed(0));
    let tokens: HashSet<_> = requests.iter().map(|request| &request["token"]).collect();
    assert_eq!(tokens.len(), 1);
    let claims = &requests[0]["claims"];
    assert_eq!(claims["aud"], MOCK);
    assert!(
        claims["sub"].as_str().unwrap().starts_with("mailto:"),
        "{claims}"
    );
}

#[test]
fn the_app_is_exported_to_a_folder_of_its_own() {
    let rig = Rig::offline();
    let export = || {
        rig.sh("wardend app export 'my site/app'")
            .exits(0)
            .says(WARNING)
    };
    export();
    let page = rig.read("my site/app/index.html");
    assert!(page.contains("<title>warden"));
    rig.write("my site/app/index.html", "an earlier release");
    export();
    assert_eq!(rig.read("my site/app/index.html"), page);
    // Each file that the page or a script names is there. Only a machine has a certificate to offer.
    let named = rig
        .sh(r#"cd 'my site/app'; grep -ohP '(src="|href="|from "\./)\K[\w.-]+\.\w+(?=")' *.html *.js | grep -v '.crt$' | xargs ls"#)
        .ok();
    assert!(
        named.contains("main.js") && named.contains("relay.js"),
        "{named}"
    );

    rig.write("blog/index.html", "my blog");
    rig.sh("wardend app export blog")
        .exits(1)
        .says("another site");
    assert_eq!(rig.sh("ls blog; cat blog/*").ok(), "index.html\nmy blog");
}

#[test]
fn pairing_asks_two_questions_and_saves_the_answers() {
    let rig = with_certificate();
    let _ntfy = start_ntfy(&rig);
    rig.sh("wardend pair --app mistyped.example.org --relay localhost:1")
        .exits(1)
        .says("cannot be used");
    let mut screen = Screen::start(&rig, "exec wardend pair");
    screen.expect(WARNING);
    screen.expect("The app's address");
    screen.send("app.example.org/warden\r");
    screen.expect("The ntfy server");
    screen.send("localhost:9443\r");
    let link = "https://app.example.org/warden/#pair=";
    screen.expect(link);
    screen.expect("Waiting for the phone");
    drop(screen);
    let saved = rig.read(SETTINGS);
    assert!(saved.contains("https://app.example.org/warden") && saved.contains(NTFY));

    let mut again = Screen::start(&rig, "exec wardend pair");
    again.expect("[https://app.example.org/warden/]");
    again.send("\r\r");
    again.expect(link);
    assert_eq!(rig.read(SETTINGS), saved);
    drop(again);

    let with_token = format!("\u{feff}{saved}token = \"tk_one\"\n").replace('\n', "\r\n");
    rig.write(SETTINGS, &with_token);
    rig.sh("wardend pair --app app.example.org --relay localhost:1")
        .exits(1)
        .says("has another [relay]");
    assert_eq!(rig.read(SETTINGS), with_token);
}

#[test]
fn the_relay_is_added_beside_other_settings_and_must_be_reachable() {
    let rig = with_certificate();
    let earlier = format!("\u{feff}# mine\r\n[[notify]]\r\nwebhook = '{MOCK}/200'");
    rig.write(SETTINGS, format!("{earlier}\r\n"));
    let options = format!("--app https://app.example.org --relay {NTFY}");
    rig.sh(&format!("wardend pair {options}"))
        .exits(1)
        .says(&format!("the relay {NTFY}/ cannot be used"))
        .says("refused");

    let _ntfy = start_ntfy(&rig);
    assert_eq!(
        Offer::new(&rig, UID, &options).url,
        "https://app.example.org/"
    );
    let saved = rig.read(SETTINGS);
    assert!(
        saved.starts_with(&earlier.replace(['\r', '\u{feff}'], ""))
            && saved.matches("[relay]").count() == 1,
        "{saved:?}"
    );
    rig.sh("wardend reload").ok();
}
