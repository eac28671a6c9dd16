//! Measures whether what an action needs is true of this machine and this fault.

use warden_actions::Need;

use crate::fit::{Fit, Unfit, relevant_if, require};
use crate::link::Link;
use crate::resolvers::{self, RESOLVED, RESOLVED_STUB, UPSTREAM_CONF};
use crate::service::{History, Mask, Unit, obstacle};
use crate::{Machine, Symptom, probe};

pub struct Facts<'a> {
    pub machine: &'a Machine,
    pub symptom: &'a Symptom,
    /// The service that the fault is in: the symptom's own, or the local resolver.
    pub unit: Option<Unit>,
    pub history: History,
}

impl Facts<'_> {
    fn unit(&self) -> Result<&Unit, Unfit> {
        self.unit.as_ref().ok_or(Unfit::Irrelevant)
    }

    fn link(&self) -> Result<Link<'_>, Unfit> {
        Link::named(self.machine, &self.symptom.subject).ok_or(Unfit::Irrelevant)
    }

    fn is_running(&self, service: &str) -> bool {
        Unit::named(self.machine, service).is_some_and(|unit| unit.is_running())
    }

    fn has_no_obstacle(&self) -> Fit {
        match obstacle(self.machine, self.unit()?, self.history) {
            Some(reason) => Err(Unfit::Because(reason)),
            None => Ok(()),
        }
    }

    fn can_start(&self) -> Fit {
        let unit = self.unit()?;
        relevant_if(!unit.is_running() && unit.mask().is_none() && !unit.has_unread_changes())?;
        self.has_no_obstacle()?;
        relevant_if(!unit.is_at_start_limit())
    }

    fn is_masked(&self, wanted: Mask) -> Fit {
        let unit = self.unit()?;
        require(
            unit.mask() != Some(Mask::Vendor),
            "its own package masks it",
        )?;
        relevant_if(unit.mask() == Some(wanted))?;
        require(
            unit.has_file_under_mask(self.machine),
            "there is no unit file under its mask, so it is not installed",
        )
    }

    fn is_resolved_stuck(&self) -> Fit {
        let unit = self.unit()?;
        relevant_if(unit.id() == RESOLVED && unit.is_running())?;
        let servers = resolvers::listed(self.machine, UPSTREAM_CONF);
        require(
            !servers.is_empty(),
            "systemd-resolved runs, and knows no server to ask",
        )?;
        require(
            servers.iter().any(resolvers::answers),
            format!("systemd-resolved runs, and none of its servers answers: {servers:?}"),
        )
    }

    fn is_blocked_by_software(&self) -> Fit {
        let is_set = |switch: &str| {
            let radios = self.machine.list("sys/class/rfkill").into_iter();
            let mut radios =
                radios.filter(|(_, radio)| self.machine.text(radio.join("type")) == "wlan");
            radios.any(|(_, radio)| self.machine.text(radio.join(switch)) == "1")
        };
        require(
            !is_set("hard"),
            "a switch or the firmware holds the radio off",
        )?;
        relevant_if(is_set("soft"))
    }

    fn is_time_sync_off(&self) -> Fit {
        let shown = self.machine.ask_systemd(&[
            "timedatectl",
            "show",
            "--property=CanNTP",
            "--property=NTP",
        ]);
        let shown = shown.ok().flatten().unwrap_or_default();
        let says = |setting: &str| shown.lines().any(|line| line == setting);
        require(says("CanNTP=yes"), "no time service is installed")?;
        require(
            says("NTP=no"),
            "the time service is on already, and has reached no server",
        )
    }

    fn has_driver(&self) -> Fit {
        require(
            self.is_running("systemd-udevd.service"),
            "udev is not running",
        )?;
        let alias = self.machine.text(format!(
            "sys/bus/pci/devices/{}/modalias",
            self.symptom.subject
        ));
        let argv = ["modprobe", "--resolve-alias", "--", &alias].map(String::from);
        require(
            probe::passes(&argv, None).unwrap_or(false),
            "no installed module drives it",
        )
    }

    pub fn check(&self, need: Need) -> Fit {
        match need {
            Need::UnitCanStart => self.can_start(),
            Need::UnitDisabled => relevant_if(self.unit()?.is_disabled()),
            Need::UnitMasked => self.is_masked(Mask::Lasting),
            Need::UnitMaskedUntilBoot => self.is_masked(Mask::UntilBoot),
            Need::UnitFileChanged => {
                relevant_if(self.unit()?.has_unread_changes() && !self.unit()?.is_running())
            }
            Need::UnitAtStartLimit => {
                relevant_if(self.unit()?.is_at_start_limit())?;
                self.has_no_obstacle()
            }
            Need::ResolvedStuck => self.is_resolved_stuck(),
            Need::ResolvedFailsQueries => {
                self.is_resolved_stuck()?;
                relevant_if(resolvers::answers_for_localhost(RESOLVED_STUB))
            }
            Need::LinkSwitchedOff => relevant_if(!self.link()?.is_switched_on()),
            Need::LinkHasSignal => {
                let link = self.link()?;
                relevant_if(link.is_switched_on())?;
                require(
                    link.is_wireless() || link.has_signal(),
                    "it has no signal, so look at its cable and at the other end",
                )
            }
            Need::NetworkdLease => relevant_if(
                self.link()?.has_networkd_lease() && self.is_running("systemd-networkd.service"),
            ),
            Need::NetworkManagerDevice => relevant_if(
                self.link()?.is_network_managers() && self.is_running("NetworkManager.service"),
            ),
            Need::RadioBlockedBySoftware => self.is_blocked_by_software(),
            Need::TimeSyncOff => self.is_time_sync_off(),
            Need::DriverAvailable => self.has_driver(),
        }
    }
}
