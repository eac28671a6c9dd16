//! A network interface, and who manages it.

use std::path::PathBuf;

use crate::Machine;

const ETHERNET: &str = "1";
const IFF_UP: u32 = 1;

pub struct Link<'a> {
    machine: &'a Machine,
    name: String,
    folder: PathBuf,
}

impl<'a> Link<'a> {
    pub fn all(machine: &'a Machine) -> Vec<Self> {
        let links = machine.list("sys/class/net").into_iter();
        links
            .map(|(name, folder)| Self {
                machine,
                name,
                folder,
            })
            .collect()
    }

    pub fn named(machine: &'a Machine, name: &str) -> Option<Self> {
        Self::all(machine)
            .into_iter()
            .find(|link| link.name == name)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn attribute(&self, name: &str) -> String {
        self.machine.text(self.folder.join(name))
    }

    /// What a manager has written about it in `folder`.
    fn record(&self, folder: &str) -> String {
        self.machine
            .text(format!("{folder}/{}", self.attribute("ifindex")))
    }

    pub fn is_wireless(&self) -> bool {
        self.folder.join("wireless").exists()
    }

    /// A card, or a virtual link that a manager is to keep online, as a container has one.
    pub fn is_wired(&self) -> bool {
        let is_required = self
            .record("run/systemd/netif/links")
            .contains("REQUIRED_FOR_ONLINE=yes");
        // A bridge, a bond or a tunnel has a type of its own.
        let is_plain =
            self.attribute("type") == ETHERNET && !self.attribute("uevent").contains("DEVTYPE=");
        !self.is_wireless()
            && (self.folder.join("device").exists()
                || (is_plain && (is_required || self.is_network_managers())))
    }

    pub fn is_switched_on(&self) -> bool {
        let flags = u32::from_str_radix(self.attribute("flags").trim_start_matches("0x"), 16);
        flags.is_ok_and(|flags| flags & IFF_UP != 0)
    }

    pub fn has_signal(&self) -> bool {
        self.attribute("carrier") == "1"
    }

    pub fn has_networkd_lease(&self) -> bool {
        !self.record("run/systemd/netif/leases").is_empty()
    }

    pub fn is_network_managers(&self) -> bool {
        self.record("run/NetworkManager/devices")
            .contains("managed=true")
    }
}
