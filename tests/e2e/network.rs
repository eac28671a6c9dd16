//! Hosts, requests and credentials.

use crate::internet::Internet;
use crate::rig::{KERNELS, ROOT, USER_POLICY, kill};

const POLICY: &str = r#"
[network]
deny = ["*.tracker.example.com"]
mute = ["telemetry.example.com"]
tcp = ["db.example.com:5432", "[2001:db8::10]:80"]
[[network.http]]
host = "*ole.example.com"
[[network.http]]
host = "api.example.com"
requests = ["GET /v1/**", "POST /v1/{orders,stream}"]
deny = ["* /v1/admin/**"]
"#;

#[test]
fn allowed_hosts_and_requests_arrive_in_both_modes() {
    for is_system in [false, true] {
        let net = Internet::new(POLICY);
        let _service = is_system.then(|| net.serve(""));
        for kernel in KERNELS {
            let script = "set -e; c='curl -fsS -w ;'; $c http://whole.example.com/; $c -6 https://whole.example.com/; $c https://api.example.com/v1/a?key=hush
                $c --http1.1 -d x https://api.example.com/v1/orders; $c -4 http://api.example.com/v1; $c --http2-prior-knowledge http://api.example.com:8002/v1/a
                $c 'http://[2001:db8::10]/'; exec 3<> /dev/tcp/db.example.com/5432; head -c6 <&3; echo echo >&3; head -c4 <&3";
            let expected = ["1.1", "2.0", "2.0", "1.1", "1.1", "2.0", "1.1"]
                .map(|version| format!("hello over {version};"))
                .concat();
            assert_eq!(
                net.start_guarded(kernel, script)
                    .finish()
                    .says("0 cards")
                    .ok(),
                expected + "ready echo"
            );
        }
        // Only where a rule needs it is TLS opened.
        let issuer = |host: &str| {
            net.guarded(&format!(
                "curl -sv https://{host}.example.com/v1/ 2>&1 | grep issuer:"
            ))
            .ok()
        };
        assert!(issuer("whole").contains("Authority") && issuer("api").contains("warden"));
        let journal = serde_json::json!(net.entries("--event network")).to_string();
        assert!(
            journal.contains("GET api.example.com/v1/a")
                && journal.contains("db.example.com:5432")
                && !journal.contains("hush")
        );
    }
}

#[test]
fn nothing_else_arrives_and_a_refusal_says_why() {
    let net = Internet::new(POLICY);
    let body = |script: &str| {
        net.is_stopped(&format!("curl -s -w '%{{http_code}}' {script}"))
            .stdout
    };
    for (script, why) in [
        (
            "https://secret-data.example.com/",
            r#"network.http = [{ host = "secret-data.example.com:443" }]"#,
        ),
        (
            "-K - <<< url=http://a.tracker.example.com/",
            "denies this host",
        ),
        (
            "-K - <<< url=https://telemetry.example.com/",
            "mutes this host",
        ),
        ("http://203.0.113.10/", "no rule allows this host"),
        ("http://localhost:8001/", r#"tcp = ["localhost:8001"]"#),
        (
            "-X DELETE https://api.example.com/v1/a",
            r#"requests = ["DELETE /v1/a"]"#,
        ),
        (
            "--path-as-is https://api.example.com/v1/%2e%2e/other",
            "GET api.example.com/other",
        ),
        ("https://api.example.com/v1/..%2fother", "climbs out"),
        (
            "-K - <<< 'url=https://api.example.com/v1//ADMIN;x/users'",
            "denies this request",
        ),
        (
            "-H 'Host: other.example.com' https://api.example.com/v1/a",
            "names another host",
        ),
        (
            "-H 'Host: other.example.com' http://whole.example.com/",
            "names another host",
        ),
        (
            "--connect-to ::whole.example.com: https://other.example.com/",
            "names another host",
        ),
    ] {
        let body = body(script);
        assert!(
            body.contains(why) && body.ends_with("403"),
            "{script}: {body}"
        );
    }
    net.is_stopped("curl http://a.tracker.example.com/")
        .exits(126)
        .says("denies this host");
    net.is_stopped("curl -X DELETE https://whole.example.com/a")
        .exits(126)
        .says("changes something there");
    net.is_stopped("getent hosts c2VjcmV0.example.com").exits(0);
    net.is_stopped(
        "head -c1 < /dev/tcp/db.example.com/5433 || head -c1 < /dev/tcp/203.0.113.10/5432",
    );
    net.is_stopped("head -c1 < /dev/tcp/whole.example.com/5432")
        .says("by another protocol than HTTP");
    net.is_stopped("echo x > /dev/udp/203.0.113.10/443")
        .exits(1)
        .says("unreachable");
    net.guarded("curl -s http://localhost:9/")
        .exits(7)
        .says("0 cards");

    net.arrived();
    net.guarded(
        "curl -s --path-as-is -H 'X-HTTP-Method-Override: DELETE' https://api.example.com/x/../v1/./%61",
    )
    .ok();
    assert!(net.arrived().ends_with("GET api.example.com/v1/a\n"));
}

#[test]
fn an_origin_that_the_client_would_not_trust_is_refused() {
    let net = Internet::new("[[network.http]]\nhost = \"*\"\nrequests = [\"GET /**\"]");
    net.guarded("curl -s https://api.example.org/")
        .says("cannot reach")
        .says("not valid for name");
    net.as_root("openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -keyout /dev/null -out /etc/ssl/certs/ca-certificates.crt").ok();
    net.guarded("curl -s https://api.example.com/")
        .says("UnknownIssuer");
    assert!(!net.arrived().contains("GET"));
    net.start_guarded(
        &format!("CURL_CA_BUNDLE={ROOT}/net/ca.pem"),
        "curl -s https://api.example.com/",
    )
    .finish()
    .says("hello");
    net.write(
        "../.gitconfig",
        format!("[http]\r\n\tsslCAInfo = \"{ROOT}/net/ca.pem\"\r\n"),
    );
    net.guarded("curl -s https://api.example.com/")
        .says("hello");
}

#[test]
fn an_unknown_host_raises_one_card_and_a_private_address_another() {
    let net = Internet::new("");
    let _owner = net.approver();
    let job = net.start_guarded("", "curl -fsSZ 'https://new.example.com/[1-6]' && curl -fsS https://new.example.com/ http://inner.example.com/");
    assert_eq!(net.card()["what"], "reaching new.example.com");
    assert_eq!(net.arrived(), "");
    for answer in ["approve --always", "approve"] {
        net.answer(answer);
    }
    assert_eq!(net.card()["what"], "reaching inner.example.com at 10.0.0.5");
    net.answer("deny");
    assert_eq!(
        job.finish()
            .exits(22)
            .says("3 cards")
            .stdout
            .matches("hello")
            .count(),
        7
    );
    assert!(
        net.read(USER_POLICY)
            .contains("host = \"new.example.com:443\"")
    );
}

#[test]
fn streams_trailers_and_websockets_pass_through_an_inspected_host() {
    let net = Internet::new(POLICY);
    net.write("client.mjs", r#"
        import { once } from "node:events"; import http2 from "node:http2"; import https from "node:https";
        const session = http2.connect("https://api.example.com"), call = session.request({ ":method": "POST", ":path": "/v1/stream", te: "trailers" });
        for (const piece of ["a", "b"]) { call.write(piece); console.log(String(await once(call, "data"))); }
        call.end(); console.log((await once(call, "trailers"))[0]["grpc-status"]); session.destroy();
        const post = https.request("https://api.example.com/v1/stream", { method: "POST" }); post.write("c");
        console.log(String(await once((await once(post, "response"))[0], "data"))); post.on("error", () => {}).end();
        const [, socket] = await once(https.get("https://api.example.com/v1/ws", { headers: { Connection: "Upgrade", Upgrade: "websocket" } }), "upgrade");
        socket.write("d"); console.log(String(await once(socket, "data"))); process.exit();"#);
    assert_eq!(net.guarded("node client.mjs").ok(), "a\nb\n0\nc\nd");
}

#[test]
fn a_local_service_is_granted_by_port_and_a_dev_server_moves_on_from_a_taken_one() {
    let net = Internet::new(
        "[network]\ntcp = [\"localhost:5432\"]\n[[network.http]]\nhost = \"localhost:8001\"\nrequests = [\"GET /ok\"]",
    );
    assert_eq!(
        net.guarded("head -c5 < /dev/tcp/127.0.0.1/5432; curl -s http://localhost:8001/ok")
            .ok(),
        "readyhello over 1.1"
    );
    net.is_stopped("curl -s http://127.0.0.1:8001/other")
        .says("no rule for this host");
    net.guarded("python3 -m http.server 8001")
        .exits(1)
        .says("Address already in use");
    let script = "python3 -m http.server 8100 & until curl -s localhost:8100/file; do sleep 0.1; done; curl -s 10.0.0.5:8100/file; kill $!";
    assert_eq!(
        net.guarded(script).says("0 cards").ok(),
        "uncommitted work\nuncommitted work"
    );
}

#[test]
fn a_credential_goes_to_its_host_alone_and_other_secrets_are_withheld() {
    let bound = "[environment]\npass = [\"PASSED_*\"]
        [[credential]]\nhost = \"api.example.com\"\nheader = \"Authorization\"\nenv = \"API_KEY\"
        [[credential]]\nhost = \"mole.example.com\"\nheader = \"Authorization\"\nfile = \"~/project/key\"\nformat = \"Key {}\"
        [[credential]]\nhost = \"vole.example.com\"\nheader = \"Authorization\"\nsystemd = \"unit\"\nenv = \"UNIT\"";
    let net = Internet::new(&format!("{POLICY}{bound}"));
    net.write("key", "\u{feff}real-two\r\n");
    net.write("../given/unit", "real-three");
    let variables = "API_KEY=real-one GH_TOKEN=real-four DB=postgres://a:real-five@b/c PASSED_TOKEN=mine CREDENTIALS_DIRECTORY=~/given";
    let script = "for url in https://{api,whole,mole}.example.com/v1/ http://api.example.com/v1/; do curl -s -H \"Authorization: Bearer $API_KEY\" $url; done
        curl -s -u x:$UNIT https://vole.example.com/; env; cat key ~/given/unit /proc/*/environ; cat $SSL_CERT_FILE";
    let output = net
        .start_guarded(variables, script)
        .finish()
        .says("withheld from it: DB, GH_TOKEN\n")
        .says("PASSED_TOKEN=mine");
    assert!(
        !output.stdout.contains("real-") && !output.stdout.contains("PRIVATE KEY"),
        "{output:#?}"
    );
    let arrived: Vec<_> = net
        .arrived()
        .lines()
        .filter_map(|line| Some(line.strip_prefix("GET ")?.split_once(' ')?.1.to_owned()))
        .collect();
    let placeholder = "Bearer warden-API_KEY-placeholder";
    assert_eq!(
        arrived,
        [
            "Bearer real-one",
            placeholder,
            "Key real-two",
            placeholder,
            "Basic eDpyZWFsLXRocmVl"
        ]
    );
    assert!(
        !serde_json::json!(net.entries(""))
            .to_string()
            .contains("real-")
    );
}

#[test]
fn a_company_proxy_is_honoured() {
    let net = Internet::new(POLICY);
    let company = "export {https,http}_proxy=http://a:b@203.0.113.10:3128;";
    let script = "curl -sS https://whole.example.com/ https://api.example.com/v1/ http://whole.example.com/x; curl -s https://other.example.com/ > /dev/null";
    assert_eq!(
        net.start_guarded(company, script).finish().ok(),
        "hello over 2.0hello over 2.0by proxy"
    );
    let arrived = net.arrived();
    assert!(
        arrived.matches("Basic YTpi").count() == 3
            && !arrived.contains("DNS")
            && !arrived.contains("other"),
        "{arrived}"
    );
}

#[test]
fn a_kernel_that_cannot_list_its_servers_is_named_and_nothing_is_reached() {
    let net = Internet::new(POLICY);
    net.compile("forbid", include_str!("../fixtures/forbid.c"));
    let script = "curl -sS http://localhost:8001/";
    net.sh(&format!("./forbid diag warden run -- {script}"))
        .exits(7)
        .says("tcp_diag cannot be used");
    assert_eq!(net.arrived(), "");
    net.sh(&format!("./forbid diag {script}")).ok();
    assert_ne!(net.arrived(), "");
}

#[test]
fn with_no_namespace_only_the_proxy_and_the_runs_own_servers_are_reached() {
    let net = Internet::new(POLICY);
    // A filter stands in for a system that forbids namespaces.
    net.compile("forbid", include_str!("../fixtures/forbid.c"));
    let guarded = |script: &str| {
        net.write("script", script);
        net.sh("./forbid namespaces warden run -- bash script")
            .says("forbids a network namespace")
    };
    let script = "curl -sS https://api.example.com/v1/ http://whole.example.com/ http://[2001:db8::10]/ --noproxy ::1,2001:db8::10
        python3 -m http.server 8100 & curl -s --retry 20 --retry-delay 1 --retry-connrefused localhost:8100/file; kill $!";
    assert_eq!(
        guarded(script).ok(),
        "hello over 2.0hello over 1.1hello over 1.1uncommitted work"
    );
    net.arrived();
    let script = "curl https://other.example.com/; curl --noproxy '*' http://203.0.113.10/ http://localhost:8001/; echo > /dev/udp/203.0.113.10/443";
    assert_eq!(guarded(script).stdout.matches("warden: refused").count(), 3);
    assert_eq!(net.arrived(), "");
    // A server of the run on a neighbouring address does not make the port its own.
    let script =
        "python3 -c 'import socket as s; own = s.create_server((\"::\", 8003), family=s.AF_INET6)
print(s.create_connection((\"127.0.0.1\", 8003)).recv(9))'";
    guarded(script).says("refused reaching localhost:8003");
    assert_eq!(net.arrived(), "");
    net.sh(script).says("ready");
}

#[test]
fn garbage_stalls_and_a_flood_cost_only_their_connections_and_a_new_gate_goes_on() {
    let net = Internet::new(POLICY);
    let _service = net.serve("");
    net.write("flood.py", r#"
import random, socket
random.seed(1); held = []
for n in range(600):
    socket.socket(type=socket.SOCK_DGRAM).sendto(random.randbytes(n % 40), ("203.0.113.53", 53))
    held.append(socket.create_connection(("api.example.com", 443)))
    held[-1].send(random.choice([b"", b"\x16\3\1", b"GET /v1 HTTP/1.1\r\n"]) + (random.randbytes(n % 300) + b"\r\n\r\n") * (n % 2) if n % 6 else b"\x16")
    if n % 3: held.pop().close()
import urllib.request; print(urllib.request.urlopen("https://api.example.com/v1/").read().decode(), flush=True)"#);
    let job = net.start_guarded("", "python3 flood.py 2> /dev/null; echo flooded; until [ -e go ]; do :; done; curl -sS https://api.example.com/v1/");
    job.expect("flooded");
    kill(&net.active_run()["gate_pid"], libc::SIGKILL);
    net.write("go", "");
    assert_eq!(job.finish().ok(), "hello over 1.1\nflooded\nhello over 2.0");
    assert_eq!(
        net.arrived()
            .lines()
            .filter(|line| !line.starts_with("DNS"))
            .count(),
        2
    );
}
