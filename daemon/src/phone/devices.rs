//! The paired devices, and the key by which they know this daemon.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ed25519_dalek::SigningKey;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_protocol::phone::{Device, Subscription, device_id};
use warden_protocol::{Details, Event, EventName, Status, text};
use warden_sys::creds;

use super::stored;
use crate::caller::Caller;
use crate::state::{Daemon, State, random};

const MAX_NAME: usize = 64;
/// How long the app stays up after the last device is revoked.
const FAREWELL: Duration = Duration::from_secs(600);

#[derive(Clone, Serialize, Deserialize)]
pub struct Paired {
    pub key: String,
    pub name: String,
    pub uids: Vec<u32>,
    /// Their names, looked up once, since a directory can be slow.
    pub users: Vec<String>,
    pub paired: Timestamp,
    /// It is remembered, so that its key is never paired again and its tries are known for what they are.
    pub revoked: Option<Timestamp>,
    pub push: Option<Subscription>,
    pub push_details: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Register {
    /// The daemon's private key, made for the first pairing.
    seed: Option<String>,
    pub devices: Vec<Paired>,
}

#[derive(Default)]
pub struct Devices {
    file: PathBuf,
    register: Register,
    key: Option<SigningKey>,
    /// Why the file could not be read. It is then left as it is.
    pub(super) error: Option<String>,
}

/// A name that is safe to show.
pub fn tidy_name(name: &str) -> Result<String> {
    let name = text::visible(name.trim());
    ensure!(
        (1..=MAX_NAME).contains(&name.chars().count()),
        "a device's name has 1 to {MAX_NAME} characters"
    );
    Ok(name)
}

impl Paired {
    pub fn new(key: String, name: String, uids: Vec<u32>) -> Self {
        let (users, paired) = (
            uids.iter().copied().map(creds::name_of).collect(),
            Timestamp::now(),
        );
        Self {
            key,
            name,
            uids,
            users,
            paired,
            revoked: None,
            push: None,
            push_details: false,
        }
    }

    pub fn describe(&self) -> String {
        format!("device {} ({})", self.name, device_id(&self.key))
    }

    /// The name of one of its users.
    pub fn user(&self, uid: u32) -> Option<&String> {
        self.users
            .get(self.uids.iter().position(|own| *own == uid)?)
    }

    pub fn listed(&self) -> Device {
        let Self {
            key,
            name,
            uids,
            users,
            paired,
            push,
            push_details,
            ..
        } = self.clone();
        Device {
            id: device_id(&key).into(),
            name,
            key,
            uids,
            users,
            paired,
            push: push.is_some(),
            push_details,
        }
    }

    /// One event for each of its users, so that each finds it in their own part of the journal.
    fn events(&self, name: EventName, caller: &Caller) -> Vec<Event> {
        let (what, by, device) = (
            Some(self.describe()),
            Some(caller.describe()),
            Some(self.key.clone()),
        );
        let event = Event::now(
            name,
            Status::Ok,
            Details {
                what,
                by,
                device,
                ..Details::default()
            },
        );
        self.uids
            .iter()
            .map(|uid| Event {
                uid: Some(*uid),
                ..event.clone()
            })
            .collect()
    }
}

impl Register {
    fn key(&self) -> Result<Option<SigningKey>> {
        let decode = |seed| hex::FromHex::from_hex(seed).map(|seed| SigningKey::from_bytes(&seed));
        self.seed
            .as_ref()
            .map(decode)
            .transpose()
            .context("the key in devices.json is damaged")
    }
}

impl Devices {
    pub(super) fn open(file: PathBuf) -> Self {
        match stored::load(&file).and_then(|register: Register| Ok((register.key()?, register))) {
            Ok((key, register)) => Self {
                file,
                register,
                key,
                error: None,
            },
            Err(error) => Self {
                file,
                error: Some(format!("{error:#}")),
                ..Self::default()
            },
        }
    }

    /// A change counts only once it is on disk.
    pub(super) fn change(&mut self, edit: impl FnOnce(&mut Register)) -> Result<()> {
        self.error
            .iter()
            .try_for_each(|error| bail!("{error}; put that right, and restart wardend"))?;
        let mut register = self.register.clone();
        edit(&mut register);
        stored::save(&self.file, &register)?;
        (self.key, self.register) = (register.key()?, register);
        Ok(())
    }

    pub(super) fn change_one(&mut self, key: &str, edit: impl FnMut(&mut Paired)) -> Result<()> {
        self.change(|register| {
            register
                .devices
                .iter_mut()
                .filter(|device| device.key == key)
                .for_each(edit)
        })
    }

    pub(super) fn key(&self) -> Option<&SigningKey> {
        self.key.as_ref()
    }

    pub(super) fn make_key(&mut self) -> Result<&SigningKey> {
        if self.key.is_none() {
            let seed = hex::encode(random::<32>()?);
            self.change(|register| register.seed = Some(seed))?;
        }
        self.key().context("there is no key")
    }

    /// Revoked ones too.
    pub(super) fn with_key(&self, key: &str) -> Option<&Paired> {
        self.register
            .devices
            .iter()
            .find(|device| device.key == key)
    }

    pub(super) fn active(&self) -> impl Iterator<Item = &Paired> {
        self.register
            .devices
            .iter()
            .filter(|device| device.revoked.is_none())
    }

    pub fn of(&self, uid: u32) -> impl Iterator<Item = &Paired> {
        self.active()
            .filter(move |device| device.uids.contains(&uid))
    }

    pub fn seen_by(&self, caller: &Caller) -> impl Iterator<Item = &Paired> {
        self.active()
            .filter(|device| device.uids.iter().any(|uid| caller.owns(*uid)))
    }

    /// The device with this id or name, if it answers for nobody but the caller.
    fn managed_by(&self, caller: &Caller, wanted: &str) -> Result<Paired> {
        let is = |name: &str| name.to_lowercase() == wanted.trim().to_lowercase();
        let by_id = self
            .seen_by(caller)
            .find(|device| is(device_id(&device.key)));
        let named: Vec<_> = self
            .seen_by(caller)
            .filter(|device| is(&device.name))
            .collect();
        let device = match (by_id, named.as_slice()) {
            (Some(device), _) | (None, &[device]) => device,
            (None, []) => {
                bail!(
                    "no device is called {}; `wardend devices` lists them",
                    text::visible(wanted)
                )
            }
            _ => bail!(
                "several devices are called {}; give the id",
                text::visible(wanted)
            ),
        };
        ensure!(
            device.uids.iter().all(|uid| caller.owns(*uid)),
            "it answers for others too, so this needs root"
        );
        Ok(device.clone())
    }
}

impl Daemon {
    /// A device counts only once the journal has it.
    pub(super) fn add_device(
        &self,
        state: &mut State,
        caller: &Caller,
        device: Paired,
    ) -> Result<Device> {
        let (devices, listed) = (&mut state.phone.devices, device.listed());
        let is_taken = devices
            .register
            .devices
            .iter()
            .any(|other| device_id(&other.key) == listed.id);
        ensure!(
            !is_taken,
            "a device with the id {} has been paired before; pair again",
            listed.id
        );
        self.record(device.events(EventName::DevicePaired, caller))
            .and_then(|()| self.recorder.sync())?;
        devices.change(|register| register.devices.push(device))?;
        Ok(listed)
    }

    pub fn rename(&self, caller: &Caller, wanted: &str, name: &str) -> Result<Device> {
        let devices = &mut self.lock().phone.devices;
        let renamed = Paired {
            name: tidy_name(name)?,
            ..devices.managed_by(caller, wanted)?
        };
        devices.change_one(&renamed.key, |device| device.name.clone_from(&renamed.name))?;
        self.record_fact(renamed.events(EventName::DeviceRenamed, caller));
        Ok(renamed.listed())
    }

    /// It takes effect even on a full disk, though then only until the daemon stops.
    pub fn revoke(&self, caller: &Caller, wanted: &str) -> Result<Device> {
        let phone = &mut self.lock().phone;
        let revoked = phone.devices.managed_by(caller, wanted)?;
        for device in phone
            .devices
            .register
            .devices
            .iter_mut()
            .filter(|device| device.key == revoked.key)
        {
            (device.revoked, device.push) = (Some(Timestamp::now()), None);
        }
        phone.linger(FAREWELL);
        self.relay_bell.wake();
        self.record_fact(revoked.events(EventName::DeviceRevoked, caller));
        phone
            .devices
            .change(|_| {})
            .context("it is revoked only until wardend stops")?;
        Ok(revoked.listed())
    }
}
