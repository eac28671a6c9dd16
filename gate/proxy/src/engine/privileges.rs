//! What a new container's settings would open, besides its mounts and its networks.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use warden_policy::containers::Reach;

/// A container has these anyway, so one that drops all may add them back.
const USUAL_CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
/// With it a container could write its own packets to the bridge, and so to the machine.
pub const RAW_SOCKETS: &str = "NET_RAW";
const LOCAL_LOG_DRIVERS: [&str; 4] = ["", "json-file", "local", "none"];
const LOCAL_LOG_OPTIONS: [&str; 6] = [
    "compress",
    "max-buffer-size",
    "max-file",
    "max-size",
    "mode",
    "tag",
];
/// These act inside the container's own namespaces, and give it no new address.
const HARMLESS_SYSCTLS: [&str; 6] = [
    "net.core.",
    "net.ipv4.",
    "kernel.msg",
    "kernel.sem",
    "kernel.shm",
    "fs.mqueue.",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Log {
    r#type: String,
    config: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Device {
    path_on_host: String,
}

/// A part of a `HostConfig`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Privileges {
    privileged: bool,
    cap_add: Vec<String>,
    devices: Vec<Device>,
    device_cgroup_rules: Vec<String>,
    device_requests: Vec<Value>,
    security_opt: Vec<String>,
    masked_paths: Option<Vec<String>>,
    readonly_paths: Option<Vec<String>>,
    sysctls: BTreeMap<String, String>,
    runtime: String,
    cgroup_parent: String,
    cgroupns_mode: String,
    userns_mode: String,
    #[serde(rename = "UTSMode")]
    uts_mode: String,
    log_config: Log,
    volume_driver: String,
}

/// For any way to set up a namespace that does not give the container a new one.
pub fn namespace(kind: &str, mode: &str) -> Option<Reach> {
    match mode {
        "" | "private" | "shareable" | "none" => None,
        "host" => Some(Reach::Namespace(kind.into())),
        other => Some(Reach::SecurityOption(format!("{kind}={other}"))),
    }
}

impl Privileges {
    fn capabilities(&self) -> impl Iterator<Item = String> {
        self.cap_add
            .iter()
            .map(|name| name.to_uppercase().trim_start_matches("CAP_").into())
    }

    pub fn wants_raw_sockets(&self) -> bool {
        self.privileged
            || self
                .capabilities()
                .any(|name| name == RAW_SOCKETS || name == "ALL")
    }

    fn security_options(&self) -> Vec<String> {
        let is_tightening = |option: &&String| {
            [
                "no-new-privileges",
                "no-new-privileges:true",
                "no-new-privileges=true",
            ]
            .contains(&option.as_str())
        };
        let mut options: Vec<_> = self
            .security_opt
            .iter()
            .filter(|option| !is_tightening(option))
            .cloned()
            .collect();
        if self.masked_paths.is_some() || self.readonly_paths.is_some() {
            options.push("systempaths=unconfined".into());
        }
        for (name, value) in [
            ("runtime", &self.runtime),
            ("cgroup-parent", &self.cgroup_parent),
        ] {
            if !value.is_empty() {
                options.push(format!("{name}={value}"));
            }
        }
        for (name, value) in &self.sysctls {
            if name.contains('/') || !HARMLESS_SYSCTLS.iter().any(|start| name.starts_with(start)) {
                options.push(format!("{name}={value}"));
            }
        }
        options
    }

    pub fn reaches(&self) -> Vec<Reach> {
        let mut reaches = Vec::from_iter(self.privileged.then_some(Reach::Privileged));
        let is_usual = |name: &String| {
            USUAL_CAPABILITIES
                .split_whitespace()
                .any(|usual| usual == name)
        };
        reaches.extend(
            self.capabilities()
                .filter(|name| !is_usual(name))
                .map(Reach::Capability),
        );
        reaches.extend(
            self.devices
                .iter()
                .map(|device| Reach::Device(device.path_on_host.clone())),
        );
        reaches.extend(self.device_cgroup_rules.iter().cloned().map(Reach::Device));
        reaches.extend(
            self.device_requests
                .iter()
                .map(|request| Reach::Device(request.to_string())),
        );
        reaches.extend(
            self.security_options()
                .into_iter()
                .map(Reach::SecurityOption),
        );
        for (kind, mode) in [
            ("cgroup", &self.cgroupns_mode),
            ("user", &self.userns_mode),
            ("uts", &self.uts_mode),
        ] {
            reaches.extend(namespace(kind, mode));
        }
        let Log {
            r#type: driver,
            config,
        } = &self.log_config;
        if !LOCAL_LOG_DRIVERS.contains(&driver.as_str())
            || config
                .keys()
                .any(|key| !LOCAL_LOG_OPTIONS.contains(&key.as_str()))
        {
            reaches.push(Reach::LogDriver(with_options(driver, config)));
        }
        reaches.extend(volume_driver(&self.volume_driver, &BTreeMap::new()));
        reaches
    }
}

fn with_options(driver: &str, options: &BTreeMap<String, String>) -> String {
    let options = options.iter().map(|(key, value)| format!(" {key}={value}"));
    driver.to_owned() + &options.collect::<String>()
}

pub fn volume_driver(driver: &str, options: &BTreeMap<String, String>) -> Option<Reach> {
    let driver = if driver.is_empty() { "local" } else { driver };
    (driver != "local" || !options.is_empty())
        .then(|| Reach::VolumeDriver(with_options(driver, options)))
}
