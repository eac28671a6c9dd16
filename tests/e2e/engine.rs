//! A rig with a real container engine, and the real `docker` and Compose.

use std::ops::Deref;

use crate::rig::{Output, ROOT, Rig, UNATTENDED, built};

pub struct Engine(Rig);

impl Deref for Engine {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.0
    }
}

impl Engine {
    /// `images` are those wanted besides `tiny`.
    pub fn start(images: &str) -> Self {
        let clients = built("compose");
        assert!(
            clients.exists(),
            "THIS TEST NEEDS DOCKER'S CLIENT AND COMPOSE: use scripts/test"
        );
        let rig = Rig::offline();
        rig.write("../bin/engine.sh", include_str!("../fixtures/engine.sh"));
        rig.sh("mkdir -p ~/.docker/cli-plugins; touch ~/.docker/cli-plugins/docker-compose")
            .ok();
        rig.write("post.py", include_str!("../fixtures/engine_post.py"));
        let dockerd = std::env::var("WARDEN_DOCKERD").unwrap_or_default();
        rig.as_root(&format!(
            "set -e; touch {ROOT}/bin/docker
             mount --bind '{0}/bin/docker' {ROOT}/bin/docker
             mount --bind '{0}/bin/docker-compose' ~/.docker/cli-plugins/docker-compose
             WARDEN_DOCKERD='{dockerd}' bash ~/bin/engine.sh start {images}",
            clients.display()
        ))
        .ok();
        rig.write(
            "../.config/warden/policy.toml",
            format!("[files]\nread = [\"{ROOT}/bin/**\"]\n"),
        );
        Self(rig)
    }

    pub fn add_policy(&self, rules: &str) {
        let file = "../.config/warden/policy.toml";
        self.write(file, self.read(file) + rules);
    }

    /// Whatever would ask is refused.
    #[track_caller]
    pub fn unattended(&self, script: &str) -> Output {
        self.write("../bin/job.sh", script);
        self.sh(&format!("{UNATTENDED} bash -ec \"$(cat ~/bin/job.sh)\""))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.as_root("bash ~/bin/engine.sh stop");
    }
}
