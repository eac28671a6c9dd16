//! warden in a container that has Docker's default seccomp profile. `tests/rigs/docker` installs the engine and the profile.

use crate::rig::{HOME, Output, PROJECT, ROOT, Rig, UID, built};

/// Runs `script` as the user, in a container that has this machine's programs and the rig's home.
fn in_container(rig: &Rig, options: &str, script: &str) -> Output {
    rig.write("../script", script);
    let profile = std::env::var("WARDEN_SECCOMP_PROFILE")
        .unwrap_or_else(|_| built("docker/default.json").display().to_string());
    rig.as_root(&format!(
        "set -e; cd {ROOT}; mkdir -p image/etc image/tmp; chmod 1777 image/tmp; cp /etc/passwd /etc/group image/etc
        for name in bin lib lib64; do ln -sfn usr/$name image/$name; done
        HOME={ROOT}/engine exec unshare -pf --mount-proc podman --root {ROOT}/store --runroot /run/engine --storage-driver vfs \
            --cgroup-manager cgroupfs --events-backend none --runtime runc \
            run --rm --network none --ulimit nofile=1024 --ulimit nproc=1024 --security-opt 'seccomp={profile}' {options} \
            --user {UID}:{UID} -v /usr:/usr:ro -v {ROOT}/bin:{ROOT}/bin:ro -v {HOME}:{HOME} -w {PROJECT} \
            -e HOME={HOME} -e PATH={ROOT}/bin:/usr/bin --rootfs {ROOT}/image bash {HOME}/script"
    ))
}

#[test]
#[ignore = "NEEDS A CONTAINER ENGINE: run tests/rigs/docker"]
fn dockers_profile_is_named_with_its_flag_and_with_that_a_run_is_guarded() {
    let rig = Rig::offline();
    rig.make_account();
    let flag = "--cap-add SYS_PTRACE";
    in_container(&rig, "", "warden run -- touch ran")
        .exits(125)
        .says(&format!("`{flag}`"));
    assert!(!rig.path("ran").exists());

    rig.write("udp.py", include_str!("../fixtures/datagrams.py"));
    rig.write(
        "job",
        "grep CapPrm /proc/self/status; cat ~/.ssh/id_ed25519; git reset --hard; touch ran
        python3 udp.py own | grep -c pong; curl -sS https://other.example.com/",
    );
    let script = "warden run --non-interactive -- bash job; ls ran; warden undo --yes";
    in_container(&rig, flag, script)
        .exits(0)
        .says("have it allow `unshare`")
        .says("CapPrm:\t0000000000000000\n8\n")
        .says("id_ed25519: Permission denied")
        .says("refused `git reset --hard`")
        .says("refused reaching other.example.com")
        .says("\nran\n");
    assert!(rig.has_work() && !rig.path("ran").exists());
}
