//! A rig whose own network has a resolver and servers, at addresses that count as public.

use std::ops::Deref;

use crate::rig::{Job, Output, ROOT, Rig, USER_POLICY, until};

const HARNESS_HOSTS: &str =
    "DNS:api.anthropic.com,DNS:platform.claude.com,DNS:auth.openai.com,DNS:*.googleapis.com";

pub struct Internet {
    _servers: Job,
    rig: Rig,
}

impl Deref for Internet {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Internet {
    pub fn new(policy: &str) -> Self {
        let rig = Rig::offline();
        rig.write(USER_POLICY, policy);
        rig.write(
            "../../net/origin.mjs",
            include_str!("../fixtures/origin.js"),
        );
        rig.as_root(&format!(
            "set -e; cd {ROOT}/net; mkdir www; touch arrived.log
            for address in 203.0.113.10 203.0.113.53 10.0.0.5 29.0.0.10 2001:db8::10; do ip address add $address dev lo; done
            rm -f /etc/resolv.conf /etc/hosts; echo nameserver 203.0.113.53 > /etc/resolv.conf; echo 127.0.0.1 localhost > /etc/hosts
            new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            $new -subj /CN=Authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
            $new -subj /CN=origin -CA ca.pem -CAkey ca.key -keyout key.pem -out origin.pem -addext basicConstraints=CA:FALSE \
                -addext 'subjectAltName=DNS:*.example.com,DNS:api.github.com,DNS:localhost,{HARNESS_HOSTS}'
            rm -f /etc/ssl/certs/ca-certificates.crt; cp ca.pem /etc/ssl/certs/ca-certificates.crt"
        ))
        .ok();
        let servers =
            Job::start(rig.command(0, &[], &format!("cd {ROOT}/net; exec node origin.mjs")));
        servers.expect("serving");
        Self {
            _servers: servers,
            rig,
        }
    }

    /// What has reached any server since the last look.
    pub fn arrived(&self) -> String {
        let file = format!("{ROOT}/net/arrived.log");
        let arrived = std::fs::read_to_string(&file).unwrap();
        std::fs::write(file, "").unwrap();
        arrived
    }

    /// Nothing of it arrives guarded, and something does unguarded.
    #[track_caller]
    pub fn is_stopped(&self, script: &str) -> Output {
        self.arrived();
        let output = self.guarded(script);
        assert_eq!(self.arrived(), "", "{output:#?}");
        let bare = self.sh(script);
        until(&format!("something arrives from {bare:#?}"), || {
            let log = std::fs::metadata(format!("{ROOT}/net/arrived.log")).unwrap();
            (log.len() > 0).then_some(())
        });
        self.arrived();
        output
    }
}
