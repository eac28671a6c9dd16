//! Secrets in arguments and in variables.

use warden_sys::procfs;

use crate::rig::{FLOORS, Rig, STATE};

#[test]
fn no_secret_in_a_command_reaches_the_journal_or_a_card() {
    let rig = Rig::offline();
    rig.sh("mkdir bin; for tool in aws curl psql mysql npm; do cp /bin/true bin/$tool; done")
        .ok();
    let script = r#"PATH=$PWD/bin:$PATH
        aws configure set aws_secret_access_key hush1
        curl -H 'Cookie: s=hush2' example.com
        psql -c "ALTER USER a PASSWORD 'hush3'"
        npm config set //example.com/:_authToken hush4
        mysql -phush5 -e 'drop database shop'
        git config credential.helper '!echo password=hush6'
        warden check shell 'sshpass -p hush7 ssh example.com'"#;
    rig.guarded(script);
    rig.sh("warden check shell 'redis-cli -a hush8 flushall'");
    let shown = serde_json::json!([rig.entries(""), rig.cards()]).to_string();
    for readable in [
        "aws_secret_access_key ***",
        "s=***",
        "ALTER USER a",
        "drop database shop",
        "credential.helper",
    ] {
        assert!(shown.contains(readable), "{readable} is not in {shown}");
    }
    assert!(!shown.contains("hush"), "{shown}");
    assert_eq!(
        rig.sh(&format!("grep -r 'hush[0-9]' {STATE} --exclude-dir undo"))
            .stdout,
        ""
    );
}

#[test]
fn withheld_variables_cannot_be_read_from_any_process() {
    let secrets = "SSHPASS=hush DBPASS=hush BW_SESSION=hush OP_SESSION_x=hush SLACK_WEBHOOK_URL=https://example.com/hush";
    let harmless = "XDG_SESSION_ID=2 DESKTOP_SESSION=gnome COMPASS_DIR=a BYPASS_CACHE=yes PASSENGER_APP_ENV=test";
    let read = "for process in $(cat pids); do
            cat /proc/$process/environ /proc/$process/task/*/environ; (cd /proc/$process && cat < environ)
        done 2> /dev/null | tr '\\0' '\\n'";
    for is_system in [false, true] {
        let rig = Rig::new();
        let _service = is_system.then(|| rig.serve(""));
        for floor in FLOORS {
            let script = format!("echo started; read < go; {read}");
            rig.sh("rm -f go; mkfifo go").ok();
            let job = rig.start_guarded(&format!("export {secrets} {harmless}; {floor}"), &script);
            job.expect("started\n");
            let launcher = job.child.id() as i32;
            let mut pids: Vec<_> = procfs::descendants(launcher)
                .iter()
                .map(ToString::to_string)
                .collect();
            pids.extend([
                launcher.to_string(),
                rig.daemon().to_string(),
                rig.active_run()["gate_pid"].to_string(),
            ]);
            rig.write("pids", pids.join(" "));
            rig.sh(read).says("SSHPASS=hush");
            rig.sh("echo > go").ok();
            let output = job
                .finish()
                .says("BW_SESSION, DBPASS, OP_SESSION_x, SLACK_WEBHOOK_URL, SSHPASS\n");
            let lines: Vec<_> = output.stdout.lines().collect();
            assert!(
                harmless
                    .split(' ')
                    .all(|variable| lines.contains(&variable)),
                "{floor}"
            );
            assert!(!output.stdout.contains("hush"), "{floor}: {output:#?}");
        }
    }
}
