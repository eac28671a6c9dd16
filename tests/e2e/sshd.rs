//! A real sshd with a bare repository, and a real ssh-agent that has the user's key.

use std::ops::Deref;

use crate::internet::Internet;
use crate::rig::{Job, Output, until};

pub const AGENT: &str = "export SSH_AUTH_SOCK=~/agent;";

pub struct Sshd {
    _jobs: [Job; 2],
    net: Internet,
}

impl Deref for Sshd {
    type Target = Internet;

    fn deref(&self) -> &Internet {
        &self.net
    }
}

impl Sshd {
    /// The project's `origin` is `~/own.git` on `git.example.com`, and has its first commit.
    pub fn new() -> Self {
        let net = Internet::new("");
        net.make_account();
        net.as_root(
            "mkdir /run/sshd; ssh-keygen -qN '' -t ed25519 -f /etc/ssh/rig
            echo \"git.example.com $(cat /etc/ssh/rig.pub)\" > ~/.ssh/known_hosts",
        )
        .ok();
        net.sh("ssh-keygen -qN '' -t ed25519 -f ~/.ssh/key; rm ~/.ssh/id_ed25519; cp ~/.ssh/key.pub ~/.ssh/authorized_keys
            git clone -q --bare . ~/own.git; git init -q --bare ~/other.git; git remote add origin git.example.com:own.git").ok();
        let server = Job::start(net.command(
            0,
            &[],
            "exec /usr/sbin/sshd -De -f /dev/null -h /etc/ssh/rig -o StrictModes=no",
        ));
        server.expect("listening");
        let agent = net.start("exec ssh-agent -Da ~/agent");
        until("the agent has the key", || {
            (net.sh(&format!("{AGENT} ssh-add ~/.ssh/key")).status == 0).then_some(())
        });
        Self {
            _jobs: [server, agent],
            net,
        }
    }

    /// A guarded script whose launcher has the agent.
    #[track_caller]
    pub fn run(&self, script: &str) -> Output {
        self.start_guarded(AGENT, script).finish()
    }

    /// The remote's branches, each with the subject of its newest commit.
    pub fn branches(&self) -> String {
        self.sh("git -C ~/own.git branch --format='%(refname:short) %(subject)'")
            .ok()
    }
}
