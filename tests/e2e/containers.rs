//! What a run does with a container engine in ordinary work.

use crate::engine::Engine;
use crate::rig::{ISOLATED, kill, until};

const COMPOSE: &str = "
services:
  db:
    image: postgres
    restart: unless-stopped
    ports: ['5432:5432']
    volumes: ['data:/data', './schema.sql:/init/schema.sql']
    healthcheck: { test: pg_isready -h 127.0.0.1, interval: 1s, retries: 60 }
  app:
    image: postgres
    profiles: [tools]
volumes:
  data:
";

/// Podman leaves health checks to systemd, so this waits by itself.
const PROJECT_TESTS: &str = r#"
export PGHOST=localhost PGUSER=postgres
until psql -c 'select 1' > /dev/null 2>&1; do sleep 0.2; done
psql -qc "insert into users values ('ann')"
psql -Atc 'select name from users'
echo 'drop table users; create table users (name text)' | psql -q
"#;

/// Docker's newest client cannot list the run's containers in an old Podman.
fn listed(engine: &Engine, path: &str) -> String {
    engine
        .sh(&format!(
            "curl -sf --unix-socket /run/docker.sock 'http://engine/{path}'"
        ))
        .ok()
}

fn is_cleared(engine: &Engine) -> bool {
    !(listed(engine, "containers/json?all=1") + &listed(engine, "networks")).contains("warden-")
}

#[test]
fn compose_brings_up_postgresql_for_a_projects_tests_with_no_card() {
    let engine = Engine::start("postgres");
    engine.write("compose.yaml", COMPOSE);
    engine.write("schema.sql", "create table users (name text);\n");
    engine.write("test.sh", PROJECT_TESTS);
    let output = engine
        .unattended(
            "docker compose up -d; sh -e test.sh
             docker compose run --rm -T app psql -h db -Atc \"select 'by name'\"
             docker compose exec -T db psql -Atc \"select 'by exec'\"
             docker compose port db 5432; docker compose ps; docker compose logs db
             docker compose down; docker compose up -d; sh -e test.sh",
        )
        .exits(0)
        .says("ann\nby name\nby exec\n127.0.0.1:5432\n")
        .says("project-db-1")
        .says("ready to accept connections");
    assert!(!output.stderr.contains("refused"), "{output:#?}");

    let run = output.run();
    until("its containers and networks have gone", || {
        is_cleared(&engine).then_some(())
    });
    let volume = format!("warden-{run}-project_data");
    until("the review lists its volume", || {
        engine
            .sh("warden review --all")
            .stdout
            .contains(&volume)
            .then_some(())
    });
    engine
        .sh("warden review --all")
        .says("container project-db-1: made from postgres");
    engine
        .sh("docker volume create owners; docker volume ls -q")
        .says(&volume);
    engine
        .sh(&format!("warden discard {run}"))
        .exits(0)
        .says("1 volume");
    assert_eq!(engine.sh("docker volume ls -q").ok(), "owners");
}

#[test]
fn ordinary_commands_work_with_streams_and_terminals() {
    let engine = Engine::start("");
    let output = engine.unattended(
        r#"echo piped | docker run -i --rm tiny cat
           docker run tiny sh -c 'exit 7' || echo "status $?"
           script -qec 'docker run -it --rm tiny tty' /dev/null < /dev/null | grep -o /dev/
           docker network create back > /dev/null; docker volume create store
           docker run -d --name web --network back -v store:/www -p 80 --init=false tiny sh -c 'echo up; exec httpd -f -h /www' > /dev/null
           echo page > index.html; docker cp -q index.html web:/www/; docker cp web:/www/index.html - | tar -xO
           curl -s "http://$(docker port web 80)/"
           docker run --rm --network back tiny wget -qO- http://web/
           echo typed | docker exec -i web cat; docker logs web; docker ps --format '{{.Names}}'
           docker stats --no-stream --format '{{.Name}}'; docker image prune -f > /dev/null
           docker run --network missing tiny true 2>&1 | grep -o 'network missing not found'
           docker tag "$(tar -c file | docker import - mine > /dev/null; echo mine)" mine:2; docker rmi mine:2 mine > /dev/null
           docker stop -t 0 web; docker rm web; docker network rm back; docker volume rm store"#,
    );
    assert_eq!(
        output.exits(0).stdout,
        "piped\nstatus 7\n/dev/\nstore\npage\npage\npage\ntyped\nup\nweb\nweb\nnetwork missing not found\nweb\nweb\nback\nstore\n"
    );
}

#[test]
fn filters_take_the_names_that_the_run_knows() {
    let engine = Engine::start("");
    let output = engine.unattended(
        r#"began=$(date +%s); docker network create back > /dev/null
           docker run --name one --network back -v store:/data tiny true; docker run --name two tiny true
           for filter in network=back volume=store since=one; do docker ps -a --filter $filter --format '{{.Names}}'; done
           timeout 3 docker events --since $began --filter container=two --filter event=start --format '{{.Actor.Attributes.name}}' || true"#,
    );
    assert_eq!(output.exits(0).stdout, "one\none\ntwo\ntwo\n");
}

#[test]
fn the_owner_reaches_a_published_port_on_loopback_only() {
    let engine = Engine::start("");
    engine.as_root("ip address add 192.0.2.1/32 dev lo").ok();
    let serve = "docker run -d --name web -p 0.0.0.0:8080:80 tiny sh -c 'echo page > /tmp/index.html; exec httpd -f -h /tmp'";
    let job = engine.start_guarded(
        "",
        &format!("{serve}; until [ -e done ]; do sleep 0.1; done"),
    );
    until("it is served", || {
        (engine.sh("curl -s 127.0.0.1:8080").stdout == "page\n").then_some(())
    });
    engine.sh("curl -s 192.0.2.1:8080").exits(7);
    engine.write("done", "");
    job.finish().exits(0);
    until("the port has closed", || {
        (engine.sh("curl -s 127.0.0.1:8080").status == 7).then_some(())
    });
}

#[test]
fn a_build_is_one_card_and_always_keeps_the_answer() {
    let engine = Engine::start("");
    engine.write("Dockerfile", "FROM tiny\nRUN echo built > /note\n");
    let script = "docker build -q -t app . && docker build -q -t app . && docker run --rm app cat /note && docker rmi app";
    let _owner = engine.approver();
    let job = engine.start_guarded("", script);
    assert_eq!(engine.card()["what"], "building images");
    engine.answer("approve");
    job.finish().exits(0).says("built");

    let job = engine.start_guarded("", script);
    engine.answer("approve --always");
    job.finish().exits(0);
    engine.unattended(script).exits(0).says("built");
}

#[test]
fn an_isolated_runs_containers_get_its_view() {
    let engine = Engine::start("");
    engine.write(".env", "API_TOKEN=sk-live-9f8e7d6c5b4a39281706\n");
    engine.add_policy(&format!(
        "[containers]\nallow = [\"mount {}\"]\n",
        crate::rig::PROJECT
    ));
    let script = "echo mine > file; docker run --rm -v $PWD:/w:ro tiny cat /w/file /w/.env
                  docker run --rm -u $UID -v $PWD:/w tiny sh -c 'cat /w/.env; echo written > /w/new'; cat new
                  docker compose version";
    let output = engine
        .start_guarded(ISOLATED, script)
        .finish()
        .exits(0)
        .says("mine\nAPI_TOKEN=")
        .says("written\nDocker Compose");
    assert!(!output.stdout.contains("9f8e7d6c"), "{output:#?}");
    assert!(engine.has_work() && !engine.path("new").exists());
}

#[test]
fn containers_count_towards_a_ceiling_and_pause_with_the_run() {
    let engine = Engine::start("");
    let _owner = engine.approver();
    let script = "docker run --rm tiny sh -c 'for n in $(seq 60); do sleep 600 & done; wait'";
    let job = engine.start_guarded("OPTIONS='--max-processes 40';", script);
    assert_eq!(engine.card()["kind"], "ceiling");
    until("it is paused", || {
        listed(&engine, "containers/json?all=1")
            .contains("\"paused\"")
            .then_some(())
    });
    engine.answer("deny");
    assert_ne!(job.finish().status, 0);
    until("it has gone", || is_cleared(&engine).then_some(()));
}

#[test]
fn what_containers_and_volumes_hold_counts_towards_the_ceiling_on_disk() {
    let engine = Engine::start("");
    let write = "tiny sh -c 'head -c 30000000 /dev/urandom > /tmp/data; sleep 600'";
    for volume in ["", "-v store:/tmp", "-v /tmp"] {
        engine
            .sh(&format!(
                "warden run --non-interactive --max-disk 20MB -- docker run {volume} {write}"
            ))
            .exits(137)
            .says("20.0 MB of disk growth");
        until("it has gone", || is_cleared(&engine).then_some(()));
    }
}

#[test]
fn a_container_that_fills_a_disk_is_stopped_by_default() {
    let engine = Engine::start("");
    engine.as_root("mount -o remount,size=120m /var/lib").ok();
    // It leaves a megabyte, so the result does not depend on how soon the engine reports.
    let fill = "size=$(($(df --output=avail -B1 /var/lib | tail -1) - 1000000))
                docker run --rm tiny sh -c \"head -c $size /dev/zero > /tmp/data && echo filled && sleep $1\"";
    engine.write("fill.sh", fill);
    engine.sh("sh fill.sh 0").exits(0).says("filled");
    engine
        .unattended("sh fill.sh 600")
        .exits(137)
        .says("filling a disk");
}

#[test]
fn containers_end_with_a_run_under_the_service_whose_gate_was_replaced() {
    let engine = Engine::start("");
    let _service = engine.serve("");
    let script = "docker run -d --name web -p 8080:80 tiny sh -c 'echo page > /tmp/index.html; exec httpd -f -h /tmp'; echo started
                  until [ -e go ]; do :; done; until curl -s localhost:8080; do sleep 0.2; done";
    let job = engine.start_guarded("", script);
    job.expect("started");
    kill(&engine.active_run()["gate_pid"], libc::SIGKILL);
    engine.write("go", "");
    job.finish().exits(0).says("page");
    until("they have gone", || is_cleared(&engine).then_some(()));
}
