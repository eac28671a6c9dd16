//! What `warden` does about the other programs of its installation: their versions, and their files.

use std::io::Write;
use std::os::unix::net::UnixListener;

use warden_protocol::places;

use crate::rig::{HOME, Rig, STATE};

#[test]
fn an_older_daemon_is_named_with_what_to_do() {
    let rig = Rig::new();
    rig.sh(&format!("mkdir -p {STATE}")).ok();
    let listener = UnixListener::bind(format!("{STATE}/wardend.sock")).unwrap();
    rig.as_root(&format!("chmod 666 {STATE}/wardend.sock")).ok();
    std::thread::spawn(move || {
        // As release 0.1.0 greets.
        let welcome = r#"{"welcome":{"version":1,"mode":"user","inside":null}}"#;
        for mut client in listener.incoming().flatten() {
            let _ = writeln!(client, "{welcome}");
        }
    });
    rig.sh("warden run -- touch ran")
        .exits(125)
        .says("an older version of wardend")
        .says("Let its runs finish");
    assert!(!rig.path("ran").exists());
}

#[test]
fn a_run_can_neither_replace_nor_plant_a_program_of_wardens() {
    let rig = Rig::new();
    rig.sh("mkdir -p tools/bin tools/libexec/warden; cp $(which warden) tools/bin; ln -s $(which wardend) tools/bin")
        .ok();
    for name in places::HELPERS {
        rig.sh(&format!("cp $(which {name}) tools/libexec/warden"))
            .ok();
    }
    let mut script = String::from("touch tools/bin/other || exit 1\n");
    for name in places::HELPERS {
        script += &format!(
            "touch tools/bin/{name} && exit 2; rm tools/libexec/warden/{name} && exit 3\n"
        );
    }
    script += "mv tools/libexec tools/moved && exit 4; rm tools/bin/warden && exit 5; exit 0";
    let prefix = format!("PATH={HOME}/project/tools/bin:$PATH");
    rig.start_guarded(&prefix, &script).finish().exits(0);
}
