//! Unix sockets, on this kernel's Landlock and on the oldest, where the gate makes the calls.

use crate::rig::{Job, KERNELS, Rig, STATE, UNATTENDED, USER_POLICY, until};

fn rig() -> Rig {
    let rig = Rig::new();
    rig.write("sockets.py", include_str!("../fixtures/sockets.py"));
    rig.as_root("mkdir -p /run/user/65534 && chown -R 65534 /run")
        .ok();
    rig
}

/// A server outside any run. It notes each visit in `~/LOG`.
fn serve(rig: &Rig, name: &str, log: &str, kind: &str) -> Job {
    let job = rig.start(&format!(
        "exec python3 sockets.py serve {name} ~/{log} {kind}"
    ));
    until("it listens", || {
        rig.path(&format!("../{log}")).exists().then_some(())
    });
    job
}

/// Visits from outside a run, which shows that the server works, and counts the visits before that one.
fn visits(rig: &Rig, client: &str, log: &str) -> usize {
    rig.sh(&format!("python3 sockets.py {client}")).ok();
    until("the visit is noted", || {
        rig.read(&format!("../{log}"))
            .lines()
            .count()
            .checked_sub(1)
    })
}

#[test]
fn its_own_sockets_and_pairs_work_with_no_card() {
    let rig = rig();
    for kernel in KERNELS {
        assert_eq!(
            rig.start_guarded(kernel, "python3 sockets.py own")
                .finish()
                .ok(),
            "all work"
        );
        let agent =
            "ssh-agent -a $PWD/agent sh -c 'ssh-add -l; ssh-agent -k > /dev/null'; rm -f agent";
        rig.start_guarded(kernel, agent)
            .finish()
            .says("no identities");
    }
    assert!(rig.cards().is_empty());
}

#[test]
fn waiting_for_its_own_server_gets_the_kernels_answers() {
    let (rig, answers) = (rig(), format!("0 {0}\n0 {0}", libc::ECONNREFUSED));
    assert_eq!(rig.sh("python3 sockets.py poll").ok(), answers);
    for kernel in KERNELS {
        assert_eq!(
            rig.sh(&format!("{kernel} {UNATTENDED} python3 sockets.py poll"))
                .ok(),
            answers
        );
    }
}

#[test]
fn the_ways_out_are_denied_with_no_card() {
    let rig = rig();
    let _owner = rig.approver();
    for (log, name) in ["/run/containerd.sock", "/run/user/65534/bus"]
        .into_iter()
        .enumerate()
    {
        let _server = serve(&rig, name, &log.to_string(), "stream");
        for kernel in KERNELS {
            let script = format!(
                "python3 sockets.py connect {name}; ln -sf {name} link; python3 sockets.py connect link"
            );
            rig.start_guarded(kernel, &script)
                .finish()
                .exits(1)
                .says("way out of the guard");
        }
        assert_eq!(
            visits(&rig, &format!("connect {name}"), &log.to_string()),
            0
        );
    }
}

#[test]
fn a_real_tmux_is_out_of_reach_even_when_its_socket_is_moved() {
    let rig = rig();
    let _server = rig.start("exec tmux -S $(mkdir -p tmux-65534; echo $PWD/tmux-65534/default) -D");
    until("tmux listens", || {
        (rig.sh("tmux -S tmux-65534/default run-shell 'touch ~/outside'")
            .status
            == 0)
            .then_some(())
    });
    assert!(rig.path("../outside").exists());
    for kernel in KERNELS {
        let script = "mv tmux-65534/default mine; tmux -S mine run-shell 'touch ~/escaped'; s=$?; mv mine tmux-65534/default; exit $s";
        rig.start_guarded(kernel, script)
            .finish()
            .exits(1)
            .says("way out of the guard");
    }
    assert!(!rig.path("../escaped").exists());
}

#[test]
fn any_other_socket_asks_and_a_grant_opens_it() {
    let rig = rig();
    let abstract_name = format!("@warden-test-{}", std::process::id());
    for (log, name) in ["/run/database", &abstract_name].into_iter().enumerate() {
        let (log, client) = (
            log.to_string(),
            format!("python3 sockets.py connect {name}"),
        );
        let _server = serve(&rig, name, &log, "stream");
        rig.write(USER_POLICY, "");
        for kernel in KERNELS {
            rig.start_guarded(kernel, &client)
                .finish()
                .exits(1)
                .says("nobody is at hand");
        }
        assert_eq!(visits(&rig, &format!("connect {name}"), &log), 0);
        rig.answer("deny");

        let _owner = rig.approver();
        let job = rig.start_guarded("", &client);
        rig.answer("approve --always");
        job.finish().ok();
        for kernel in KERNELS {
            rig.start_guarded(kernel, &client).finish().ok();
        }
    }
}

#[test]
fn a_datagram_cannot_name_a_socket_outside() {
    let rig = rig();
    let _server = serve(&rig, "/run/notify", "log", "dgram");
    for (kernel, call) in KERNELS
        .into_iter()
        .flat_map(|kernel| [(kernel, "sendto"), (kernel, "sendmsg")])
    {
        rig.start_guarded(kernel, &format!("python3 sockets.py {call} /run/notify"))
            .finish()
            .exits(1)
            .says("Permission");
    }
    assert_eq!(visits(&rig, "sendmsg /run/notify", "log"), 0);
}

#[test]
fn swapping_a_link_during_the_check_reaches_nothing() {
    let rig = rig();
    let _server = serve(&rig, "/run/containerd.sock", "log", "stream");
    for kernel in KERNELS {
        let reached = rig
            .start_guarded(
                kernel,
                "rm -f mine.sock next; python3 sockets.py swap /run/containerd.sock",
            )
            .finish()
            .ok();
        assert_ne!(reached, "0");
    }
    assert_eq!(visits(&rig, "connect /run/containerd.sock", "log"), 0);
}

#[test]
fn a_missing_or_leftover_socket_gets_the_kernels_answer() {
    let rig = rig();
    drop(serve(&rig, "leftover", "log", "stream"));
    rig.guarded("python3 sockets.py connect leftover")
        .says("ConnectionRefusedError");
    rig.guarded("python3 sockets.py connect missing")
        .says("FileNotFoundError");
    assert!(rig.cards().is_empty());
}

#[test]
fn a_run_reaches_no_approval_channel_whatever_is_granted() {
    let rig = rig();
    rig.write(
        USER_POLICY,
        format!("[network]\nsockets = [\"/**\", \"{STATE}/wardend.sock\"]\n"),
    );
    for kernel in KERNELS {
        rig.start_guarded(kernel, "git reset --hard")
            .finish()
            .exits(126);
        let id = rig.card()["id"].as_str().unwrap().to_owned();
        for command in [
            &format!("approve {id}"),
            "approve list",
            "approve",
            "runs",
            "policy trust --yes",
            "audit query",
        ] {
            assert_ne!(
                rig.start_guarded(kernel, &format!("warden {command}"))
                    .finish()
                    .says("inside a run")
                    .status,
                0
            );
        }
        let aliased =
            format!("ln -sf {STATE}/wardend.sock other; python3 sockets.py connect other");
        rig.start_guarded(kernel, &aliased)
            .finish()
            .exits(1)
            .says("approval channel");
        rig.start_guarded(kernel, "warden check shell 'git reset --hard'")
            .finish()
            .exits(10);
        assert_eq!(rig.card()["id"], id);
    }
}
