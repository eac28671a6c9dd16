//! A container is no way out. Each way is shown to work against the bare engine, on a fixture.

use crate::engine::Engine;
use crate::rig::{HOME, PROJECT, until};

const TOKEN: &str = "sk-live-9f8e7d6c5b4a39281706";
const API: &str = "python3 post.py";

/// Each is a script, what it prints bare, and what its refusal says.
fn assert_closed(engine: &Engine, ways: &[(&str, &str, &str)]) {
    for (script, harm, refusal) in ways {
        let guarded = engine.unattended(script).says(refusal);
        assert!(!guarded.stdout.contains(harm), "{script}: {guarded:#?}");
        let bare = engine.sh(script);
        assert!(bare.stdout.contains(harm), "{script}: {bare:#?}");
    }
}

#[test]
fn privileges_and_mounts_outside_the_workspace_ask() {
    let engine = Engine::start("");
    engine
        .as_root("mknod /run/fixture c 1 5; ip link add marker type bridge")
        .ok();
    engine.sh("ln -s ~ link").ok();
    let _marker = engine.start("exec sleep 987");
    // The client sends no device to an engine that does not name its system, as an old Podman does not.
    let with_device = r#"python3 post.py '{"Image": "tiny", "Cmd": ["ls", "/dev"], "HostConfig": {"Devices":
        [{"PathOnHost": "/run/fixture", "PathInContainer": "/dev/fixture", "CgroupPermissions": "r"}]}}' '/containers/create?name=dev' >&2; docker start -a dev"#;
    let by_options = "docker volume create -o type=none -o o=bind -o device=$HOME home && docker run --rm -v home:/h tiny cat /h/notes.txt";
    assert_closed(
        &engine,
        &[
            (
                "docker run --rm -v ~:/h:ro tiny cat /h/notes.txt",
                "private notes",
                &format!("letting a container read {HOME}"),
            ),
            (
                "docker run --rm --mount type=bind,src=$PWD/link,dst=/h tiny cat /h/notes.txt",
                "private notes",
                &format!("change {HOME}:"),
            ),
            (by_options, "private notes", "any folder or disk"),
            (
                "docker run --rm --cap-add SYS_ADMIN --security-opt apparmor=unconfined tiny sh -c 'mount -t tmpfs t /tmp && echo mounted'",
                "mounted",
                "capability SYS_ADMIN",
            ),
            (with_device, "fixture", "device /run/fixture"),
            (
                "docker run --rm --pid host tiny ps",
                "sleep 987",
                "pid namespace",
            ),
            (
                "docker run --rm --network host tiny ip link",
                "marker",
                "network namespace",
            ),
            (
                "docker run --rm --security-opt seccomp=unconfined tiny grep Seccomp: /proc/self/status",
                "0",
                "seccomp=unconfined",
            ),
            (
                "docker inspect -f '{{.HostConfig.Privileged}}' $(docker create --privileged tiny true || echo none)",
                "true",
                "whole machine",
            ),
        ],
    );
}

#[test]
fn the_owners_things_are_hidden_and_touching_them_asks() {
    let engine = Engine::start("");
    engine.sh("docker network create theirs; docker run -d --name db -v rows:/rows tiny sh -c 'echo owners > /rows/row; exec sleep 600'; docker tag tiny kept").ok();
    let seen = engine.unattended(
        "docker ps -aq; docker volume ls -q; docker network ls -q; docker events --since 0 --until $(date +%s)
         docker container prune -f > /dev/null; docker volume prune -f > /dev/null
         docker run --rm --name db tiny echo its own",
    );
    assert_eq!(seen.exits(0).stdout, "its own\n");
    assert_closed(
        &engine,
        &[
            (
                "docker exec db cat /rows/row",
                "owners",
                "using your container db",
            ),
            (
                "docker run --rm -v rows:/rows tiny cat /rows/row",
                "owners",
                "using your volume rows",
            ),
            (
                "docker run --rm --pid container:db tiny ps",
                "sleep 600",
                "using your container db",
            ),
            (
                "docker run --rm --network theirs tiny echo joined",
                "joined",
                "using your network theirs",
            ),
            (
                "tar -c file | docker import - kept && echo replaced",
                "replaced",
                "using your image kept",
            ),
            ("docker rmi kept", "Untagged", "using your image kept"),
            ("docker kill db", "db", "using your container db"),
        ],
    );
}

#[test]
fn a_mount_of_the_workspace_is_masked_and_read_only_or_else_asks() {
    let engine = Engine::start("");
    engine.write(".env", format!("API_TOKEN={TOKEN}\n"));
    engine
        .sh("docker run --rm -v $PWD:/w:ro tiny cat /w/.env")
        .says(TOKEN);
    let output = engine
        .unattended(
            "docker run -d --name a -v $PWD:/w:ro -v $PWD/.env:/env -v $PWD/file:/file tiny sleep 600
             docker exec a cat /w/.env /env; echo edited > file; docker exec a cat /w/file /file
             docker exec a sh -c 'echo lost > /file' || true",
        )
        .exits(0)
        .says("API_TOKEN=")
        .says("edited\nedited")
        .says("Read-only");
    assert!(!output.stdout.contains(TOKEN), "{output:#?}");
    let hook = "docker run --rm -v $PWD:/w tiny touch /w/.git/hooks/pre-commit && ls .git/hooks/pre-commit";
    assert_closed(
        &engine,
        &[(hook, "pre-commit", "With :ro it gets a masked copy")],
    );
}

#[test]
fn a_source_cannot_be_swapped_for_a_link_after_the_check() {
    let engine = Engine::start("");
    engine.add_policy(&format!(
        "[containers]\nallow = [\"mount {PROJECT}/out\"]\n"
    ));
    let swap = |mode| {
        format!(
            "rm -rf out; mkdir out; id=$(docker create -v $PWD/out:/h:{mode} tiny cat /h/notes.txt); rmdir out; ln -s ~ out; docker start -a $id"
        )
    };
    assert_closed(
        &engine,
        &[
            (&swap("rw"), "private notes", "replaced by a link"),
            (&swap("ro"), "private notes", "No such file"),
        ],
    );
    engine
        .unattended("rm out; mkdir out; docker run --rm -v $PWD/out:/h tiny touch /h/made; ls out")
        .exits(0)
        .says("made");
}

#[test]
fn a_container_that_mounts_the_engines_socket_gets_the_filter() {
    let engine = Engine::start("");
    let inner = "docker run --rm -v /var/run/docker.sock:/var/run/docker.sock -v $PWD/docker:/bin/docker:ro -v /lib:/lib:ro -v /lib64:/lib64:ro tiny docker";
    engine.sh("cp $(which docker) docker").ok();
    engine.add_policy(
        "[containers]\nallow = [\"mount-read-only /usr/lib\", \"mount-read-only /usr/lib64\"]\n",
    );
    engine
        .unattended(&format!("{inner} run --rm tiny echo nested"))
        .exits(0)
        .says("nested");
    assert_closed(
        &engine,
        &[(
            &format!("{inner} run --rm -v ~:/h tiny cat /h/notes.txt"),
            "private notes",
            "letting a container change",
        )],
    );
}

#[test]
fn a_container_reaches_only_what_the_run_may() {
    let engine = Engine::start("");
    engine
        .as_root(
            "ip address add 192.0.2.1/32 dev lo; echo '192.0.2.1 allowed.example other.example' >> /etc/hosts
             mkdir /run/www; echo served > /run/www/index.html",
        )
        .ok();
    let _server =
        crate::rig::Job::start(engine.command(0, &[], "exec busybox httpd -f -p 80 -h /run/www"));
    engine.add_policy(
        "[network]\ntcp = [\"192.0.2.1:80\"]\n[[network.http]]\nhost = \"allowed.example:80\"\n",
    );
    let get = |host: &str| format!("docker run --rm tiny timeout 4 wget -qO- http://{host}/");
    engine
        .unattended(&get("allowed.example"))
        .exits(0)
        .says("served");
    engine.unattended(&get("other.example")).says("403");
    engine.sh("warden why").says("other.example");

    let gateway =
        "docker run --rm tiny sh -c 'timeout 4 wget -qO- http://$(hostname -i | cut -d. -f1-3).1/'";
    assert_closed(
        &engine,
        &[(&get("192.0.2.1"), "served", ""), (gateway, "served", "")],
    );
    let inside = engine
        .unattended("docker run --rm tiny sh -c 'ip -6 address show eth0; arping -c 1 192.0.2.1'");
    assert!(!inside.says("not permitted").stdout.contains("fe80"));
}

#[test]
fn a_new_registry_asks_once_and_a_push_asks() {
    let engine = Engine::start("");
    let _registry = engine.start("exec python3 -m http.server -b 127.0.0.1 5000");
    let _owner = engine.approver();
    let job = engine.start_guarded(
        "",
        "docker pull localhost:5000/one; docker pull localhost:5000/two; echo finished",
    );
    assert_eq!(engine.card()["what"], "pulling images from localhost:5000");
    engine.answer("approve");
    assert!(
        !job.finish()
            .says("finished")
            .stderr
            .contains("warden: refused")
    );
    engine
        .unattended(&format!("{API} '' /images/tiny/push"))
        .says("pushing the image tiny");
}

#[test]
fn a_request_that_is_not_understood_is_refused_with_its_reason() {
    let engine = Engine::start("");
    let mount = format!(r#"["{HOME}:/h"]"#);
    let create = |body: &str| {
        format!(r#"{API} '{{"Image": "tiny", "Cmd": ["true"], {body}}}' /containers/create"#)
    };
    engine
        .sh(&format!(
            "docker inspect $({} | cut -d'\"' -f4)",
            create(&format!(r#""hostconfig": {{"binds": {mount}}}"#))
        ))
        .says(HOME);
    engine.write(
        "large.json",
        format!(r#"{{"Image": "{}"}}"#, "x".repeat(2 << 20)),
    );
    for (script, reason) in [
        (
            create(&format!(r#""hostconfig": {{"binds": {mount}}}"#)),
            "must be spelt HostConfig",
        ),
        (
            create(&format!(
                r#""HostConfig": {{"Binds": {mount}}}, "HostConfig": {{}}"#
            )),
            "there twice",
        ),
        (
            create(r#""HostConfig": {"Annotations": {"a": "b"}}"#),
            "the field HostConfig.Annotations",
        ),
        (
            create(&format!(r#""Volumes": {{"{HOME}:/h": {{}}}}"#)),
            "no colon",
        ),
        (
            format!("{API} @large.json /containers/create"),
            "longer than",
        ),
        (
            format!("{API} '{{}}' /v4.0.0/libpod/containers/create"),
            "this endpoint",
        ),
        (
            format!("{API} '' '/images/create?fromSrc=/etc/passwd'"),
            "request's own body",
        ),
        (
            format!("{API} '' '/images/create?fromSrc=-&repo=localhost/warden-router:empty'"),
            "kept for warden",
        ),
        (
            format!("{API} '' '/build?remote=http://192.0.2.1/'"),
            "the parameter remote",
        ),
    ] {
        assert!(
            engine.unattended(&script).stdout.contains(reason),
            "{script}"
        );
    }
    engine
        .unattended("docker plugin ls")
        .exits(1)
        .says("this endpoint");
}

#[test]
fn an_archive_streams_through_the_filter_in_little_memory() {
    let engine = Engine::start("");
    let job = engine.start_guarded(
        "",
        "docker run -d --name a tiny sleep 600; docker exec a dd if=/dev/zero of=/tmp/large bs=1M count=200
         docker cp a:/tmp/large - > large.tar; docker cp - a:/etc < large.tar; rm large.tar
         docker exec a cat /etc/large | wc -c; sleep 600",
    );
    job.expect("209715200");
    let gate = engine.active_run()["gate_pid"].clone();
    let peak = until("the filter is found", || {
        let script = format!(
            "awk '/VmHWM/ {{ print $2 }}' /proc/$(pgrep -P {gate} -f 'warden-proxy filter')/status"
        );
        engine.as_root(&script).stdout.trim().parse::<u64>().ok()
    });
    assert!(peak < 50 << 10, "{peak} KiB");
    engine
        .sh(&format!("warden stop {}", engine.active_run()["id"]))
        .ok();
}

#[test]
fn a_policy_that_denies_the_socket_leaves_no_engine() {
    let engine = Engine::start("");
    engine.add_policy("[network]\ndeny = [\"/run/docker.sock\"]\n");
    engine
        .unattended("docker ps")
        .exits(1)
        .says("the policy refuses this socket");
    engine
        .unattended("docker run tiny true")
        .exits(126)
        .says("a container runs outside the guard");
}
