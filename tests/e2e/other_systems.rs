//! Systems that are laid out or set up otherwise than this one.

use crate::internet::Internet;
use crate::rig::{ISOLATED, Job, KERNEL_FILES, ROOT, Rig, USER_POLICY, kill, until};

/// Shows this test's processes, and no others, a kernel with only this setting.
fn pretend(rig: &Rig, name: &str, value: u32) {
    let file = format!("/proc/sys/{}", name.replace('.', "/"));
    rig.tmpfs("/proc/sys", "mode=755");
    rig.as_root(&format!(
        "mkdir -p $(dirname {file}); echo {value} > {file}"
    ))
    .ok();
}

#[test]
fn a_yama_scope_that_forbids_tracing_is_named_before_anything_runs() {
    let rig = Rig::offline();
    let scope = "kernel.yama.ptrace_scope";
    pretend(&rig, scope, 1);
    rig.sh("warden probe && warden run -- true").ok();
    for (value, advice) in [
        (2, "sysctl kernel.yama.ptrace_scope=1"),
        (3, "restart the machine"),
    ] {
        pretend(&rig, scope, value);
        rig.sh("warden probe").exits(1).says(advice);
        rig.guarded("touch ran").exits(125).says(advice);
        rig.sh("warden doctor --json").says(advice);
    }
    rig.as_root("warden probe").exits(1);
    let _service = rig.serve("");
    rig.guarded("touch ran").exits(125).says("is 3");
    assert!(!rig.path("ran").exists());
    pretend(&rig, scope, 2);
    rig.sh("warden probe && warden run -- touch ran").ok();
}

#[test]
fn the_notice_of_a_missing_namespace_names_its_remedy() {
    let rig = Rig::offline();
    rig.compile("forbid", include_str!("../fixtures/forbid.c"));
    rig.sh("./forbid namespaces warden run -- true")
        .says("have it allow `unshare`");
    // The kernel gives no user namespace to a process whose root is not that of its mounts.
    rig.as_root(&format!("mkdir {ROOT}/root")).ok();
    let run = format!(
        "unshare -m sh -c 'mount --rbind / {ROOT}/root; exec chroot --userspec=65534:65534 {ROOT}/root \
         sh -c \"cd; cd project; warden run -- true\"'"
    );
    for (name, value, remedy) in [
        (
            "kernel.apparmor_restrict_unprivileged_userns",
            1,
            "add an AppArmor profile",
        ),
        (
            "user.max_user_namespaces",
            0,
            "sysctl user.max_user_namespaces=10000",
        ),
    ] {
        pretend(&rig, name, value);
        rig.as_root(&run).exits(0).says(remedy);
    }
}

#[test]
fn a_home_that_another_machine_is_using_is_named_and_the_advice_works() {
    let rig = Rig::offline();
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWUTS).unwrap();
    rig.as_root("hostname first").ok();
    let first = rig.start_guarded("", "echo begun; until [ -e go ]; do sleep 0.1; done");
    first.expect("begun");
    // As over NFS, the second machine shares the lock, and finds nothing behind the socket.
    rig.python("", "socket.socket(socket.AF_UNIX).bind(home + '/dead')")
        .ok();
    let on_second = |command: &str| {
        rig.as_root(&format!(
            "unshare -mu sh -c 'hostname second; mount --bind ~/dead ~/.local/state/warden/wardend.sock
            exec setpriv --reuid=65534 --regid=65534 --clear-groups {command}'"
        ))
    };
    on_second("warden run -- true")
        .exits(125)
        .says("on the machine first")
        .says("Set XDG_STATE_HOME");
    rig.as_root(&format!("install -d -o 65534 {ROOT}/local"))
        .ok();
    let local = format!("env XDG_STATE_HOME={ROOT}/local");
    on_second(&format!("{local} warden run -- true")).ok();
    let status = rig.sh(&format!("{local} wardend status --json")).json();
    kill(&status["pid"], libc::SIGTERM);
    rig.write("go", "");
    first.finish().ok();
}

#[test]
fn a_workspace_in_a_shared_folder_is_named_at_launch() {
    let rig = Rig::offline();
    let notice = "is a shared folder";
    assert!(!rig.guarded("true").exits(0).stderr.contains(notice));
    // A FUSE mount under the name of Docker Desktop's stands in for it.
    rig.sh("mkdir ~/shared").ok();
    let mut server = rig.command(
        0,
        &[],
        "exec bindfs -f -o subtype=grpcfuse ~/project ~/shared",
    );
    server.current_dir("/");
    let _server = Job::start(server);
    until("it is mounted", || {
        rig.path("../shared/file").exists().then_some(())
    });
    for (options, effect) in [
        ("", "Starting a program"),
        (KERNEL_FILES, "any use of its files"),
    ] {
        rig.start_guarded(&format!("cd ~/shared; {options}"), "true")
            .finish()
            .says("is a shared folder (fuse.grpcfuse)")
            .says(effect)
            .says("in a volume");
    }
}

#[test]
fn an_ssh_on_the_search_path_reads_its_settings_and_one_of_the_runs_does_not() {
    let rig = Rig::offline();
    rig.write("../.ssh/config", "Host box\nPort 2222\n");
    rig.make_account();
    rig.write(
        USER_POLICY,
        "command = [{ match = 'ssh **', verdict = 'allow' }]",
    );
    // As on NixOS: a link in a profile leads to a folder that is not on the search path.
    rig.tmpfs("/opt", "mode=755");
    rig.as_root(
        "mkdir -p /opt/{store,profile,other}; cp /usr/bin/ssh /opt/store; cp /usr/bin/ssh /opt/other; ln -s /opt/store/ssh /opt/profile",
    )
    .ok();
    let port = |options: &str, script: &str| {
        let prefix = format!("{options} PATH=$PWD/bin:/opt/profile:$PATH");
        let script = format!("{script} -G box | grep '^port '");
        rig.start_guarded(&prefix, &script).finish().ok()
    };
    assert_eq!(port("", "ssh"), "port 2222");
    assert_eq!(port("", "/usr/bin/ssh"), "port 2222");
    assert_eq!(port(ISOLATED, "ssh"), "port 2222");
    assert_eq!(port("", "mkdir bin; cp /usr/bin/ssh bin; ssh"), "port 22");
    assert_eq!(port("", "ssh"), "port 22");
    assert_eq!(port("", "ln -sf /opt/other/ssh bin; ssh"), "port 22");
}

#[test]
fn the_systems_certificates_are_found_where_fedora_keeps_them() {
    let net =
        Internet::new("[[network.http]]\nhost = 'api.example.com'\nrequests = ['GET /v1/**']");
    net.as_root(
        "folder=/etc/pki/ca-trust/extracted/pem; mkdir -p $folder
        mv /etc/ssl/certs/ca-certificates.crt $folder/tls-ca-bundle.pem",
    )
    .ok();
    let fetched = net.guarded("curl -fsS https://api.example.com/v1/");
    assert_eq!(fetched.ok(), "hello over 2.0");
}
