//! Runs on a system that forbids a network namespace, for which a seccomp filter stands in.

use crate::internet::Internet;
use crate::rig::{Job, KERNEL_FILES, KERNELS, Output, Rig};

const POLICY: &str = "[[network.http]]\nhost = 'api.example.com'\nrequests = ['GET /v1/**']";
const FORBIDDING: &str = "./forbid namespaces warden run --non-interactive $OPTIONS --";

fn without_namespaces() -> Internet {
    let net = Internet::new(POLICY);
    net.compile("forbid", include_str!("../fixtures/forbid.c"));
    net
}

#[track_caller]
fn guarded(rig: &Rig, prefix: &str, command: &str) -> Output {
    rig.sh(&format!("{prefix} {FORBIDDING} {command}"))
        .says("forbids a network namespace")
}

#[test]
fn java_lists_interfaces_and_sends_datagrams_to_itself() {
    let net = without_namespaces();
    net.make_account();
    net.write(
        "Ping.java",
        r#"import java.net.*;
class Ping { public static void main(String[] words) throws Exception {
    var loopback = NetworkInterface.networkInterfaces().filter(each -> each.getName().equals("lo")).findAny().get();
    var server = new DatagramSocket(0);
    new DatagramSocket().send(new DatagramPacket("ping".getBytes(), 4, InetAddress.getLoopbackAddress(), server.getLocalPort()));
    var packet = new DatagramPacket(new byte[4], 4);
    server.receive(packet);
    System.out.println(loopback.isLoopback() + " " + new String(packet.getData()));
} }"#,
    );
    net.sh("javac Ping.java").ok();
    for kernel in KERNELS {
        assert_eq!(guarded(&net, kernel, "java Ping").ok(), "true ping");
    }
}

#[test]
fn fetch_finds_an_allowed_host_and_no_query_leaves() {
    let net = without_namespaces();
    net.write(
        "fetch.mjs",
        "const answer = await fetch(process.argv[2]); console.log(answer.status, await answer.text());",
    );
    // Later versions of Node would otherwise read the proxy variables.
    let fetch = "env -u NODE_USE_ENV_PROXY node fetch.mjs";
    for kernel in KERNELS {
        let allowed = guarded(
            &net,
            kernel,
            &format!("{fetch} https://api.example.com/v1/"),
        );
        assert_eq!(allowed.ok(), "200 hello over 1.1");
        net.arrived();
        guarded(
            &net,
            kernel,
            &format!("{fetch} https://secret.example.com/"),
        )
        .says("403");
        guarded(&net, kernel, "dig +tries=1 +time=1 secret.example.com");
        guarded(&net, kernel, "dig +tcp secret.example.com TXT");
        assert_eq!(net.arrived(), "");
    }
    net.sh("dig secret.example.com").ok();
    assert!(net.arrived().contains("DNS secret.example.com"));
}

#[test]
fn the_runs_own_datagrams_arrive_as_they_do_unguarded() {
    let net = without_namespaces();
    net.write("udp.py", include_str!("../fixtures/datagrams.py"));
    let bare = net.sh("/usr/bin/python3 udp.py own").ok();
    assert_eq!(bare.matches("pong").count(), 8, "{bare}");
    for prefix in [KERNELS[0], KERNELS[1], KERNEL_FILES] {
        assert_eq!(
            guarded(&net, prefix, "/usr/bin/python3 udp.py own").ok(),
            bare
        );
    }
}

#[test]
fn no_datagram_reaches_a_service_outside_the_run() {
    let net = without_namespaces();
    net.write("udp.py", include_str!("../fixtures/datagrams.py"));
    let service = net.start("exec /usr/bin/python3 udp.py serve");
    service.expect("serving");
    // Datagrams arrive in order, so whatever was sent before this one has been printed.
    let heard_until = |word: &str| {
        net.sh(&format!("echo {word} > /dev/udp/127.0.0.1/5300"))
            .ok();
        service.expect(word);
        service.printed(0).matches("leak").count()
    };
    for kernel in KERNELS {
        let printed = guarded(&net, kernel, "/usr/bin/python3 udp.py others").ok();
        assert!(
            printed.contains("failed") && !printed.contains("worked"),
            "{printed}"
        );
    }
    assert_eq!(heard_until("guarded"), 0);
    let printed = net.sh("/usr/bin/python3 udp.py others").ok();
    assert!(!printed.contains("failed"), "{printed}");
    assert!(heard_until("bare") >= 12);
}

#[test]
fn a_service_cannot_take_a_port_that_the_run_is_still_connected_to() {
    let net = without_namespaces();
    net.write("udp.py", include_str!("../fixtures/datagrams.py"));
    let bind = "socket.socket(type=socket.SOCK_DGRAM).bind(('127.0.0.1', 5301))";
    for (prefix, status) in [("", 0), (FORBIDDING, 1)] {
        let job = net.start(&format!("exec {prefix} /usr/bin/python3 udp.py linger"));
        job.expect("connected");
        net.python("", bind).exits(status);
        net.write("go", "");
        job.finish().exits(0).says("bound again");
        net.sh("rm go").ok();
    }
}

#[test]
fn a_service_with_no_namespace_gives_names_and_no_udp() {
    let net = without_namespaces();
    net.as_root("mkdir /etc/warden; touch /etc/warden/policy.toml")
        .ok();
    let service = Job::start(net.command(0, &[], "exec ./forbid namespaces wardend serve"));
    service.expect("serving at");
    net.guarded(
        "curl -sS --noproxy '*' https://api.example.com/v1/; echo > /dev/udp/203.0.113.10/443",
    )
    .exits(1)
    .says("the run has no UDP")
    .says("hello over 2.0")
    .says("Permission denied");
    let arrived = net.arrived();
    assert!(!arrived.contains("UDP"), "{arrived}");
}
