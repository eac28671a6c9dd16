//! The proxy as a process of its own: when it runs, what it can reach, and what its death does.

use std::io::Read;
use std::net::TcpListener;

use warden_sys::procfs;

use crate::internet::Internet;
use crate::rig::{Job, ROOT, UID, is_alive, kill, until};

const POLICY: &str = r#"
[network]
tcp = ["db.example.com:5432"]
[[network.http]]
host = "api.example.com"
requests = ["GET /v1/**"]
"#;
const FETCH: &str = "curl -sSf -o /dev/null https://api.example.com/v1/";
/// The first Landlock ABI that can tell one Unix socket from another.
const ABI_WITH_UNIX_SOCKETS: u32 = 9;

fn gate_of_run(net: &Internet) -> i32 {
    net.active_run()["gate_pid"].as_i64().unwrap() as i32
}

fn proxy_of(gate: i32) -> Option<i32> {
    procfs::descendants(gate).into_iter().find(|&pid| {
        procfs::stat(pid).is_ok_and(|process| process.name == b"warden-proxy" && !process.is_zombie)
    })
}

fn await_file(name: &str) -> String {
    format!("until [ -e {name} ]; do sleep 0.02; done; rm {name}")
}

#[test]
fn the_proxy_starts_with_the_first_socket_has_no_privilege_and_ends_with_the_run() {
    for is_system in [false, true] {
        let net = Internet::new(POLICY);
        let _service = is_system.then(|| net.serve(""));
        let wait = await_file("go");
        let script = format!("echo began; {wait}; {FETCH} && echo fetched; {wait}");
        let job = net.start_guarded("PRIVATE_NOTE=mine", &script);
        job.expect("began");
        let gate = gate_of_run(&net);
        assert_eq!(proxy_of(gate), None);

        net.write("go", "");
        job.expect("fetched");
        let proxy = proxy_of(gate).unwrap();
        let status = std::fs::read_to_string(format!("/proc/{proxy}/status")).unwrap();
        for line in [
            &format!("Uid:\t{UID}\t{UID}\t{UID}\t{UID}"),
            "CapPrm:\t0000000000000000",
            "NoNewPrivs:\t1",
            "Seccomp:\t2",
        ] {
            assert!(status.lines().any(|had| had == line), "{line}: {status}");
        }
        assert_eq!(procfs::read(proxy, "environ").unwrap(), b"");
        for entry in std::fs::read_dir(format!("/proc/{proxy}/fd")).unwrap() {
            let target = std::fs::read_link(entry.unwrap().path()).unwrap_or_default();
            let target = target.to_string_lossy();
            let is_file = target.starts_with('/') && target != "/dev/null";
            assert!(!is_file && !target.contains("seccomp"), "{target}");
        }

        net.write("go", "");
        job.finish().ok();
        until("the proxy has ended", || (!is_alive(proxy)).then_some(()));
    }
}

/// Puts `fixtures/nss_flaw.c` first among the rig's name services, and starts the process that it aims at.
fn install_flaw(net: &Internet) -> Job {
    net.write("flaw.c", include_str!("../fixtures/nss_flaw.c"));
    // `ldconfig` keeps a cache there.
    net.tmpfs("/var/cache", "mode=755");
    net.as_root(&format!(
        "set -e; mkdir /etc/flaw; cc -shared -fPIC -o /etc/flaw/libnss_flaw.so.2 flaw.c; /sbin/ldconfig -X /etc/flaw
        rm -f /etc/nsswitch.conf; echo 'hosts: flaw files dns' > /etc/nsswitch.conf
        echo text > /etc/no-program; chmod 755 /etc/no-program
        mkdir -p /run/systemd/resolve; touch /etc/bystander; chown {UID} /run/systemd/resolve /etc/bystander"
    ))
    .ok();
    let code = "
import ctypes, os, signal, socket
PR_SET_PTRACER = 0x59616d61
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1))
servers = {name: socket.socket(socket.AF_UNIX) for name in ['bus', '\\0bus', '/run/systemd/resolve/socket']}
for name, server in servers.items(): server.bind(name); server.listen()
with open('/etc/bystander', 'w') as file: file.write(str(os.getpid()))
print('listening', flush=True)
while True: signal.pause()";
    net.write("bystander.py", code);
    let bystander = net.start("exec /usr/bin/python3 bystander.py");
    bystander.expect("listening");
    bystander
}

#[test]
fn code_that_runs_in_the_proxy_cannot_use_the_users_account() {
    let net = Internet::new(POLICY);
    net.write("private", "mine");
    let _bystander = install_flaw(&net);
    let reports = TcpListener::bind("127.0.0.1:9999").unwrap();
    reports.set_nonblocking(true).unwrap();
    let what_worked = || {
        let mut line = String::new();
        let (mut report, _) = until("the flaw has reported", || reports.accept().ok());
        report.read_to_string(&mut line).unwrap();
        line
    };

    net.guarded(FETCH).ok();
    if warden_sys::landlock_abi().unwrap() >= ABI_WITH_UNIX_SOCKETS {
        assert_eq!(what_worked(), "ran resolver ");
    } else {
        assert_eq!(what_worked(), "ran ");
    }
    net.start_guarded("WARDEN_LANDLOCK_ABI=2", FETCH)
        .finish()
        .ok();
    assert_eq!(what_worked(), "ran ");
    assert_eq!(net.read("private"), "mine");

    net.sh("getent ahosts api.example.com").ok();
    assert_eq!(
        what_worked(),
        "ran read list create truncate chmod fork exec signal trace socket abstract resolver "
    );
    assert_eq!(net.read("private"), "");
}

#[test]
fn a_killed_proxy_fails_its_connections_in_plain_sight_and_is_replaced() {
    for is_system in [false, true] {
        let net = Internet::new(POLICY);
        let _service = is_system.then(|| net.serve(""));
        let server = "require('http').createServer((_, reply) => reply.end('served')).listen(8100, '127.0.0.1', () => console.log('up'))";
        let script = format!(
            "node -e \"{server}\" &
            exec 3<> /dev/tcp/db.example.com/5432; head -c6 <&3; cat <&3 || echo cut
            {FETCH} && echo fetched; curl -s https://api.example.com/admin; {}",
            await_file("go")
        );
        let job = net.start_guarded("", &script);
        job.expect("ready");
        job.expect("up\n");
        let gate = gate_of_run(&net);
        let first = proxy_of(gate).unwrap();
        net.arrived();
        kill(&first.into(), libc::SIGKILL);

        job.expect("cut\nfetched\nwarden: refused GET api.example.com/admin");
        assert!(!net.arrived().contains("admin"));
        assert_ne!(proxy_of(gate).unwrap(), first);
        assert_eq!(net.sh("curl -sS 127.0.0.1:8100").ok(), "served");
        net.write("go", "");
        job.finish()
            .says("Connection reset by peer")
            .says("db.example.com:5432: the connection was cut, because warden's proxy ended")
            .ok();
    }
}

#[test]
fn a_stopped_proxy_does_not_outlive_its_gate() {
    let net = Internet::new(POLICY);
    let _service = net.serve("");
    let wait = await_file("go");
    let job = net.start_guarded("", &format!("{FETCH} && echo fetched; {wait}"));
    job.expect("fetched");
    let gate = gate_of_run(&net);
    let proxy = proxy_of(gate).unwrap();
    warden_sys::process::kill(proxy, libc::SIGSTOP);
    kill(&gate.into(), libc::SIGKILL);
    until("the proxy has ended", || (!is_alive(proxy)).then_some(()));
}

#[test]
fn a_run_whose_proxy_cannot_start_has_no_network_and_is_told_why() {
    let net = Internet::new(POLICY);
    net.as_root(&format!("mount --bind /dev/null {ROOT}/bin/warden-proxy"))
        .ok();
    net.is_stopped(FETCH)
        .says("the run has no network, because its proxy cannot start")
        .says("warden-proxy is missing");
}
