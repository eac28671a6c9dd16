//! The paired devices, and the key by which they know this daemon.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use ed25519_dalek::{SECRET_KEY_LENGTH, SigningKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_protocol::phone::{Device, Subscription, device_id};
use warden_protocol::web::ChannelKey;
use warden_protocol::{Details, Event, EventName, Status, text};
use warden_sys::creds;

use crate::caller::Caller;
use crate::journal::Recorder;
use crate::storage::durable;
use crate::util::{Lock, Notifier, random_hex};

const MAX_NAME: usize = 64;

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
    /// Present if it comes through the relay.
    #[serde(default)]
    pub channel: Option<ChannelKey>,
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
    pub fn new(key: String, name: String, uids: Vec<u32>, channel: Option<ChannelKey>) -> Self {
        Self {
            key,
            name,
            users: uids.iter().copied().map(creds::name_of).collect(),
            uids,
            paired: Timestamp::now(),
            revoked: None,
            push: None,
            push_details: false,
            channel,
        }
    }

    pub fn describe(&self) -> String {
        format!("device {} ({})", self.name, device_id(&self.key))
    }

    pub fn answers_for(&self, uid: u32) -> bool {
        self.uids.contains(&uid)
    }

    /// The name of one of its users.
    pub fn user(&self, uid: u32) -> Option<&String> {
        self.users
            .get(self.uids.iter().position(|own| *own == uid)?)
    }

    pub fn listed(&self) -> Device {
        Device {
            id: device_id(&self.key).into(),
            name: self.name.clone(),
            key: self.key.clone(),
            uids: self.uids.clone(),
            users: self.users.clone(),
            paired: self.paired,
            push: self.push.is_some(),
            push_details: self.push_details,
            relay: self.channel.is_some(),
        }
    }

    /// One event for each of its users, so that each finds it in their own part of the journal.
    fn events(&self, name: EventName, by: String) -> Vec<Event> {
        let details = Details {
            what: Some(self.describe()),
            by: Some(by),
            device: Some(self.key.clone()),
            ..Details::default()
        };
        let event = Event::now(name, Status::Ok, details);
        self.uids
            .iter()
            .map(|uid| event.clone().of_user(*uid))
            .collect()
    }
}

/// What the file holds.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Register {
    /// The daemon's private key, made for the first pairing.
    seed: Option<String>,
    devices: Vec<Paired>,
}

impl Register {
    fn key(&self) -> Result<Option<SigningKey>> {
        let Some(seed) = &self.seed else {
            return Ok(None);
        };
        let seed = hex::FromHex::from_hex(seed).context("the key in devices.json is damaged")?;
        Ok(Some(SigningKey::from_bytes(&seed)))
    }

    fn replace(&mut self, changed: &Paired) {
        for device in &mut self.devices {
            if device.key == changed.key {
                device.clone_from(changed);
            }
        }
    }
}

#[derive(Default)]
struct State {
    register: Register,
    key: Option<SigningKey>,
    last_revocation: Option<Instant>,
}

impl State {
    fn new(register: Register) -> Result<Self> {
        Ok(Self {
            key: register.key()?,
            register,
            last_revocation: None,
        })
    }
}

pub struct Devices {
    /// Reports each device that is paired, changed or revoked.
    pub changes: Notifier,
    /// Why the file could not be read. It is then left as it is.
    pub error: Option<String>,
    journal: Arc<Recorder>,
    /// Never locked while a file is written.
    state: Lock<State>,
    /// Locked for the length of each change, so that changes reach the file and the journal in one order.
    file: Lock<PathBuf>,
}

impl Devices {
    /// Nothing that goes wrong here keeps runs from working. It shows in the status.
    pub fn open(file: PathBuf, journal: Arc<Recorder>) -> Self {
        let state = durable::load(&file).and_then(State::new);
        Self {
            changes: Notifier::default(),
            error: state.as_ref().err().map(|error| format!("{error:#}")),
            journal,
            state: Lock::new(state.unwrap_or_default()),
            file: Lock::new(file),
        }
    }

    pub fn signing_key(&self) -> Option<SigningKey> {
        self.state.lock().key.clone()
    }

    pub fn last_revocation(&self) -> Option<Instant> {
        self.state.lock().last_revocation
    }

    /// It finds a revoked one too.
    pub fn with_key(&self, key: &str) -> Option<Paired> {
        let state = self.state.lock();
        state
            .register
            .devices
            .iter()
            .find(|device| device.key == key)
            .cloned()
    }

    /// Those that are not revoked.
    pub fn active(&self) -> Vec<Paired> {
        let state = self.state.lock();
        let devices = state.register.devices.iter();
        devices
            .filter(|device| device.revoked.is_none())
            .cloned()
            .collect()
    }

    /// The keys of the relay's channels of those that were not yet revoked at this time.
    pub fn channels(&self, time: Timestamp) -> Vec<ChannelKey> {
        let state = self.state.lock();
        let devices = state.register.devices.iter();
        devices
            .filter(|device| device.revoked.is_none_or(|revoked| revoked > time))
            .filter_map(|device| device.channel.clone())
            .collect()
    }

    pub fn has_any_for(&self, uid: u32) -> bool {
        self.active().iter().any(|device| device.answers_for(uid))
    }

    pub fn shown(&self, shows_user: impl Fn(u32) -> bool) -> Vec<Paired> {
        let mut devices = self.active();
        devices.retain(|device| device.uids.iter().copied().any(&shows_user));
        devices
    }

    /// The device with this id or name, if it answers for nobody but the caller.
    pub fn managed_by(&self, caller: &Caller, wanted: &str) -> Result<Paired> {
        let is_wanted = |name: &str| name.to_lowercase() == wanted.trim().to_lowercase();
        let visible = self.shown(|uid| caller.owns(uid));
        let by_id = visible
            .iter()
            .find(|device| is_wanted(device_id(&device.key)));
        let by_name: Vec<_> = visible
            .iter()
            .filter(|device| is_wanted(&device.name))
            .collect();
        let shown = text::visible(wanted);
        let device = match (by_id, by_name.as_slice()) {
            (Some(device), _) | (None, &[device]) => device,
            (None, []) => bail!("no device is called {shown}; `wardend devices` lists them"),
            (None, _) => bail!("several devices are called {shown}; give the id"),
        };
        ensure!(
            device.uids.iter().all(|uid| caller.owns(*uid)),
            "it answers for others too, so this needs root"
        );
        Ok(device.clone())
    }

    /// A change counts only once it is on disk. `file` is the locked one.
    fn change(&self, file: &Path, edit: impl FnOnce(&mut Register)) -> Result<()> {
        if let Some(error) = &self.error {
            bail!("{error}; put that right, and restart wardend");
        }
        let mut register = self.state.lock().register.clone();
        edit(&mut register);
        let key = register.key()?;
        durable::save(file, &register)?;
        let mut state = self.state.lock();
        state.key = key;
        state.register = register;
        self.changes.notify();
        Ok(())
    }

    /// The daemon's key, which is made if there is none yet.
    pub fn ensure_signing_key(&self) -> Result<SigningKey> {
        let file = self.file.lock();
        if self.signing_key().is_none() {
            let seed = random_hex(SECRET_KEY_LENGTH)?;
            self.change(&file, |register| register.seed = Some(seed))?;
        }
        self.signing_key().context("there is no key")
    }

    /// A device counts only once the journal has it.
    pub fn add(&self, caller: &Caller, device: Paired) -> Result<Device> {
        let file = self.file.lock();
        let listed = device.listed();
        let has_its_id = |other: &Paired| device_id(&other.key) == listed.id;
        ensure!(
            !self.state.lock().register.devices.iter().any(has_its_id),
            "a device with the id {} has been paired before; pair again",
            listed.id
        );
        self.journal
            .record(device.events(EventName::DevicePaired, caller.describe()))?;
        self.journal.sync()?;
        self.change(&file, |register| register.devices.push(device))?;
        Ok(listed)
    }

    pub fn rename(&self, key: &str, name: &str, by: String) -> Result<Device> {
        let name = tidy_name(name)?;
        let file = self.file.lock();
        let mut device = self.still_active(key)?;
        device.name = name;
        self.change(&file, |register| register.replace(&device))?;
        self.journal
            .record_or_queue(device.events(EventName::DeviceRenamed, by));
        Ok(device.listed())
    }

    /// It takes effect even on a full disk, though then only until the daemon stops.
    pub fn revoke(&self, key: &str, by: String) -> Result<Device> {
        let file = self.file.lock();
        let device = self.still_active(key)?;
        let revoked = Paired {
            revoked: Some(Timestamp::now()),
            push: None,
            ..device.clone()
        };
        self.state.update(|state| {
            state.register.replace(&revoked);
            state.last_revocation = Some(Instant::now());
        });
        self.changes.notify();
        self.journal
            .record_or_queue(device.events(EventName::DeviceRevoked, by));
        self.change(&file, |_| {})
            .context("it is revoked only until wardend stops")?;
        Ok(device.listed())
    }

    pub fn set_push(
        &self,
        key: &str,
        push: Option<Subscription>,
        with_details: bool,
    ) -> Result<()> {
        let file = self.file.lock();
        let mut device = self.still_active(key)?;
        device.push = push;
        device.push_details = with_details;
        self.change(&file, |register| register.replace(&device))
    }

    /// Forgets a subscription that its push service has dropped.
    pub fn drop_push(&self, gone: &Subscription) -> Result<()> {
        let file = self.file.lock();
        self.change(&file, |register| {
            for device in &mut register.devices {
                device.push.take_if(|push| push == gone);
            }
        })
    }

    fn still_active(&self, key: &str) -> Result<Paired> {
        let mut active = self.active().into_iter();
        active
            .find(|device| device.key == key)
            .context("this device was revoked")
    }

    /// Keeps the device from being revoked during `act`. A journal in which a device answers after its
    /// revocation does not verify.
    pub fn while_active<T>(&self, key: &str, act: impl FnOnce(&Paired) -> Result<T>) -> Result<T> {
        let _file = self.file.lock();
        act(&self.still_active(key)?)
    }

    /// Waits for the change that is under way, and lets no other begin.
    pub fn freeze(&self) {
        std::mem::forget(self.file.lock());
    }
}
