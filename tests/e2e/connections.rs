//! Connections that are open when the policy changes, at the limits, and behind a company proxy.

use crate::internet::Internet;
use crate::rig::{USER_POLICY, until};

const OPEN: &str = r#"
[network]
tcp = ["*.example.com:5432", "localhost:5432"]
[[network.http]]
host = "whole.example.com"
[[network.http]]
host = "api.example.com"
requests = ["* /v1/**"]
"#;

/// Holds one connection of each kind, says which of them closes, and on a signal which still carry bytes.
const HOLDER: &str = r#"
import { once } from "node:events"; import fs from "node:fs"; import http2 from "node:http2";
import https from "node:https"; import net from "node:net";
const websocket = async (url) => (await once(https.get(url, { headers: { Connection: "Upgrade", Upgrade: "websocket" } }), "upgrade"))[1];
const session = http2.connect("https://api.example.com").on("error", () => {});
const stream = (path) => session.request({ ":method": "POST", ":path": path });
const held = {
    tcp: net.connect(5432, "db.example.com"), other: net.connect(5432, "other.example.com"), local: net.connect(5432, "127.0.0.1"),
    tunnel: await websocket("https://whole.example.com/"), websocket: await websocket("https://api.example.com/v1/ws"),
    first: stream("/v1/first/stream"), second: stream("/v1/second/stream"),
};
const echo = (socket, word) => new Promise((done) => { socket.on("data", (data) => String(data).includes(word) && done()).write(word); });
for (const [name, socket] of Object.entries(held)) {
    socket.on("error", () => {}).on("close", () => { delete held[name]; console.log(`${name} closed`); });
    await echo(socket, "ping");
}
console.log("holding");
while (!fs.existsSync("done")) await new Promise((done) => setTimeout(done, 50));
for (const [name, socket] of Object.entries(held)) { await echo(socket, "pong"); console.log(`${name} works`); }
process.exit();"#;

#[test]
fn a_new_deny_or_a_removed_grant_closes_what_is_open_and_nothing_else() {
    for is_system in [false, true] {
        let net = Internet::new(OPEN);
        let _service = is_system.then(|| net.serve(""));
        net.write("holder.mjs", HOLDER);
        let job = net.start_guarded("NODE_EXTRA_CA_CERTS=~/../net/ca.pem", "node holder.mjs");
        job.expect("holding");
        let mut policy = OPEN.to_owned();
        let mut closed = String::new();
        for (name, before, after) in [
            ("tcp", "[network]", "[network]\ndeny = [\"db.example.com\"]"),
            ("local", ", \"localhost:5432\"", ""),
            (
                "tunnel",
                "\"whole.example.com\"",
                "\"whole.example.com\"\ndeny = [\"* /admin/**\"]",
            ),
            (
                "first",
                "/v1/**\"]",
                "/v1/**\"]\ndeny = [\"POST /v1/first/**\"]",
            ),
            ("websocket", "* /v1/**", "POST /v1/**"),
        ] {
            policy = policy.replace(before, after);
            net.write(USER_POLICY, &policy);
            closed += &format!("{name} closed\n");
            job.expect(&closed);
        }
        net.write("done", "");
        let output = job
            .finish()
            .says("refused reaching db.example.com:5432: the policy changed while it was open");
        assert_eq!(
            output.ok(),
            format!("holding\n{closed}other works\nsecond works")
        );
        net.sh("warden why")
            .says("db.example.com:5432")
            .says("POST api.example.com/v1/first/stream");
    }
}

#[test]
fn a_connection_that_the_owner_approved_outlasts_edits_until_its_address_is_denied() {
    let net = Internet::new("[network]\ntcp = [\"other.example.com:5432\"]");
    let _owner = net.approver();
    let script = "exec 3<> /dev/tcp/db.example.com/5432; head -c6 <&3; exec 4<> /dev/tcp/other.example.com/5432; head -c6 <&4
        cat <&4; echo kept >&3; head -c5 <&3; cat <&3; echo closed";
    let job = net.start_guarded("", script);
    net.answer("approve");
    job.expect("ready ready ");
    net.write(USER_POLICY, "[network]\ntcp = []");
    job.expect("kept\n");
    net.write(USER_POLICY, "[network]\ndeny = [\"203.0.113.10\"]");
    assert_eq!(
        job.finish()
            .says("db.example.com:5432 at 203.0.113.10")
            .ok(),
        "ready ready kept\nclosed"
    );
}

#[test]
fn a_spare_connection_to_a_web_server_on_any_port_raises_no_card() {
    let net = Internet::new(OPEN);
    // It stays silent for longer than the proxy waits before it takes a client to speak another protocol.
    let script = r#"curl -s http://whole.example.com:8001/; exec 3<> /dev/tcp/whole.example.com/8001; sleep 4
        printf "GET / HTTP/1.0\r\nHost: whole.example.com:8001\r\n\r\n" >&3; tail -1 <&3"#;
    net.guarded(script)
        .says("hello over 1.1hello over")
        .says(" 0 cards, 0 refusals");
}

#[test]
fn a_connection_beyond_the_limit_is_refused_and_explained() {
    let net = Internet::new(OPEN);
    let code = "
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
address = (socket.gethostbyname('db.example.com'), 5432)
def connect():
    client = socket.create_connection(address); client.send(b'x'); return client
held = []
try:
    while len(held) < 1100: held.append(connect())
except ConnectionRefusedError: pass
print(len(held), held[-1].recv(5))
held.pop().close()
while True:
    try: print(connect().recv(5)); break
    except ConnectionRefusedError: pass";
    let limit = "the run has reached its limit of 1024 connections at once";
    assert_eq!(
        net.python("warden run --", code).says(limit).ok(),
        "1024 b'ready'\nb'ready'"
    );
    net.sh("warden why").says("db.example.com:5432").says(limit);
}

#[test]
fn a_visitor_beyond_the_limit_is_reset_and_explained() {
    let net = Internet::new("");
    let server = "require('net').createServer((c) => c.on('error', () => {}).write('x')).listen(8100, '127.0.0.1', () => console.log('up'))";
    let job = net.start_guarded("", &format!("node -e \"{server}\""));
    job.expect("up\n");
    let code = "
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
held = []
try:
    while len(held) < 1100:
        client = socket.create_connection(('127.0.0.1', 8100)); client.recv(1); held.append(client)
except ConnectionResetError: print(len(held))";
    assert_eq!(net.python("", code).ok(), "1024");
    until("it is explained", || {
        net.sh("warden why")
            .stdout
            .contains("1024 connections from outside")
            .then_some(())
    });
}

#[test]
fn a_name_beyond_the_limit_is_explained() {
    let net = Internet::new("");
    let code = r"
resolver = socket.socket(type=socket.SOCK_DGRAM); resolver.connect(('203.0.113.53', 53))
for number in range(20001):
    resolver.send(b'id\1\0\0\1\0\0\0\0\0\0\6n%05d\7example\0\0\1\0\1' % number)
    if resolver.recv(512)[3] & 15: print(number)";
    assert_eq!(net.python("warden run --", code).ok(), "20000");
    net.sh("warden why")
        .says("looking up n20000.example")
        .says("limit of 20000 host names");
}

#[test]
fn every_protocol_goes_through_the_company_proxy() {
    let net = Internet::new(
        "[network]\ntcp = [\"db.example.com\", \"203.0.113.10\", \"localhost:5432\"]",
    );
    let talk = |variables: &str, host: &str, first: &str| {
        let script = format!("exec 3<> /dev/tcp/{host}; {first} head -c5 <&3");
        net.start_guarded(&format!("export {variables};"), &script)
            .finish()
    };
    for variable in ["https_proxy", "http_proxy", "ALL_PROXY"] {
        let company = format!("{variable}=http://a:b@203.0.113.10:3128");
        for (host, first) in [
            ("db.example.com", ""),
            ("db.example.com", "echo hello >&3;"),
            ("203.0.113.10", ""),
        ] {
            assert_eq!(talk(&company, &format!("{host}/5432"), first).ok(), "ready");
            assert_eq!(
                net.arrived(),
                format!("PROXY {host}:5432 Basic YTpi\nTCP\n")
            );
        }
    }
    let company = "https_proxy=http://203.0.113.10:3128 no_proxy=203.0.113.0/24";
    for host in ["203.0.113.10/5432", "127.0.0.1/5432"] {
        assert_eq!(talk(company, host, "").ok(), "ready");
        assert_eq!(net.arrived(), "TCP\n");
    }
    talk(company, "db.example.com/8001", "")
        .says("the company proxy answered 403")
        .says("no_proxy");
    assert_eq!(net.arrived(), "PROXY db.example.com:8001 undefined\n");
    talk(
        "https_proxy=http://203.0.113.10:9",
        "db.example.com/5432",
        "",
    )
    .says("company proxy is out of reach");
    talk("A=", "db.example.com/9", "")
        .says("db.example.com:9: cannot reach it: Connection refused");
}

#[test]
fn names_that_share_an_address_are_judged_by_their_rules_for_the_port() {
    let net = Internet::new("[network]\ntcp = [\"web.example.com:443\", \"db.example.com:5432\"]");
    net.as_root("echo 203.0.113.10 web.example.com db.example.com old.example.com >> /etc/hosts")
        .ok();
    assert_eq!(
        net.guarded("head -c5 < /dev/tcp/db.example.com/5432")
            .says("0 cards")
            .ok(),
        "ready"
    );
    net.write(
        USER_POLICY,
        "[network]\ntcp = [\"*.example.com\"]\ndeny = [\"old.example.com\"]",
    );
    net.is_stopped("head -c5 < /dev/tcp/old.example.com/5432")
        .says("denies this host");
    assert_eq!(
        net.guarded("curl -s https://web.example.com/").ok(),
        "hello over 2.0"
    );
}

#[test]
fn an_origin_cannot_echo_a_credential_to_the_run() {
    let net = Internet::new(
        "[[network.http]]\nhost = \"api.example.com\"
        [[credential]]\nhost = \"api.example.com\"\nheader = \"Authorization\"\nenv = \"API_KEY\"",
    );
    net.write("socket.mjs", r#"
        import https from "node:https";
        const headers = { Connection: "Upgrade", Upgrade: "websocket", Authorization: `Bearer ${process.env.API_KEY}` };
        https.get("https://api.example.com/echo", { headers }).on("upgrade", (_, socket, head) => {
            socket.unshift(head); socket.once("data", (data) => { console.log(String(data)); process.exit(); }); });"#);
    let script =
        "c='curl -sSi --compressed https://api.example.com/echo'; header=\"Authorization: Bearer $API_KEY\"
        $c -H \"$header\"; $c --http1.1 -H \"$header\"; $c -u \"x:$API_KEY\"; node socket.mjs";
    let (secret, login) = ("real-secret", "eDpyZWFsLXNlY3JldA==");
    let bare = net
        .sh(&format!(
            "export API_KEY={secret} NODE_EXTRA_CA_CERTS=~/../net/ca.pem; {script}"
        ))
        .ok();
    assert_eq!(
        (bare.matches(secret).count(), bare.matches(login).count()),
        (5, 2),
        "{bare}"
    );
    let guarded = net
        .start_guarded(&format!("API_KEY={secret}"), script)
        .finish()
        .says("holds the credential")
        .ok();
    assert_eq!(
        guarded.matches("Bearer ***********").count(),
        5,
        "{guarded}"
    );
    assert_eq!(
        guarded.matches("Basic ********************").count(),
        2,
        "{guarded}"
    );
}
