//! Runs each collector on its own schedule and thread, and counts the readings in a row that show a symptom.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::code::Area;
use crate::collectors::{Collector, Found};
use crate::service::Unit;
use crate::{Machine, Symptom, symptoms};

const COLLECTOR_TIMEOUT: Duration = Duration::from_secs(8);
const BETWEEN_SAMPLES: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    NotPresent,
    Failed,
}

/// What has become of a fault.
pub enum Measured {
    Gone,
    /// It now shows as this.
    Present(Symptom),
    Unknown,
}

#[derive(Clone, Serialize)]
pub struct Reading {
    pub collector: &'static str,
    pub status: Status,
    pub value: Value,
    pub error: Option<String>,
    pub source: &'static str,
    pub captured_at: Timestamp,
    pub duration_ms: u64,
    pub confidence: f64,
}

struct Slot {
    collector: Collector,
    began: Option<Instant>,
    /// Present until its thread ends, so one that hangs is not started again.
    pending: Option<mpsc::Receiver<(Found, Duration)>>,
}

pub struct Monitor {
    pub machine: Arc<Machine>,
    slots: Vec<Slot>,
    pub readings: BTreeMap<&'static str, Reading>,
    streaks: Vec<(Symptom, u32)>,
}

impl Slot {
    fn start(&mut self, machine: &Arc<Machine>) {
        let read = self.collector.read;
        let machine = machine.clone();
        let began = *self.began.insert(Instant::now());
        self.pending.get_or_insert_with(|| {
            let (sender, receiver) = mpsc::channel();
            // If there is no thread, the receiver says so.
            let _ = std::thread::Builder::new()
                .spawn(move || sender.send((read(&machine), began.elapsed())));
            receiver
        });
    }

    /// Waits until `deadline`. Gives `None` if it has not been started, or has time left.
    fn finish(&mut self, deadline: Instant) -> Option<Reading> {
        let (found, took) = match self
            .pending
            .as_ref()?
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            Err(mpsc::RecvTimeoutError::Timeout) if self.began?.elapsed() < COLLECTOR_TIMEOUT => {
                return None;
            }
            Err(mpsc::RecvTimeoutError::Timeout) => (
                Err(anyhow::anyhow!("it does not answer")),
                COLLECTOR_TIMEOUT,
            ),
            ended => {
                self.pending = None;
                ended.unwrap_or_else(|_| {
                    (
                        Err(anyhow::anyhow!("it ended with no reading")),
                        Duration::ZERO,
                    )
                })
            }
        };
        let Collector {
            id: collector,
            source,
            confidence,
            ..
        } = self.collector;
        let (status, value, error, confidence) = match found {
            Ok(Some(value)) => (Status::Ok, value, None, confidence),
            Ok(None) => (Status::NotPresent, Value::Null, None, confidence),
            Err(error) => (Status::Failed, Value::Null, Some(format!("{error:#}")), 0.0),
        };
        Some(Reading {
            collector,
            status,
            value,
            error,
            source,
            captured_at: Timestamp::now(),
            duration_ms: took.as_millis() as u64,
            confidence,
        })
    }
}

impl Monitor {
    pub fn new(machine: Arc<Machine>, collectors: impl Iterator<Item = Collector>) -> Self {
        let slots = collectors
            .map(|collector| Slot {
                collector,
                began: None,
                pending: None,
            })
            .collect();
        Self {
            machine,
            slots,
            readings: BTreeMap::new(),
            streaks: Vec::new(),
        }
    }

    /// Another monitor of the same machine, which begins with this one's readings.
    pub fn fork(&self) -> Self {
        Self {
            readings: self.readings.clone(),
            ..Self::new(
                self.machine.clone(),
                self.slots.iter().map(|slot| slot.collector),
            )
        }
    }

    fn sample(&mut self, is_wanted: impl Fn(&Slot) -> bool, wait: Duration) {
        let wanted = Vec::from_iter(self.slots.iter().map(is_wanted));
        for (slot, _) in self
            .slots
            .iter_mut()
            .zip(&wanted)
            .filter(|(_, wanted)| **wanted)
        {
            slot.start(&self.machine);
        }
        let now = Instant::now();
        let slots = self.slots.iter_mut().zip(wanted);
        let fresh = Vec::from_iter(
            slots.filter_map(|(slot, wanted)| slot.finish(if wanted { now + wait } else { now })),
        );
        let names = Vec::from_iter(fresh.iter().map(|reading| reading.collector));
        self.readings.extend(
            fresh
                .into_iter()
                .map(|reading| (reading.collector, reading)),
        );
        let is_muted = |symptom: &Symptom| {
            self.machine.settings.mute.iter().any(|muted| {
                symptom.code.is_named(muted)
                    || *muted == symptom.subject
                    || symptom.subject.strip_suffix(".service") == Some(muted)
            })
        };
        let count = |symptom: Symptom| {
            let before = self
                .streaks
                .iter()
                .find(|(old, _)| old.is(&symptom))
                .map_or(0, |(_, count)| *count);
            let count = before.saturating_add(names.contains(&symptom.collector).into());
            (symptom, count)
        };
        let found = symptoms::find(|name| {
            self.readings
                .get(name)
                .map_or(&Value::Null, |reading| &reading.value)
        });
        self.streaks = found
            .into_iter()
            .filter(|symptom| !is_muted(symptom))
            .map(count)
            .collect();
    }

    /// Starts the collectors that are due, takes what has come, and lasts a second.
    pub fn tick(&mut self) {
        self.sample(
            |slot| {
                slot.pending.is_none()
                    && slot
                        .began
                        .is_none_or(|began| began.elapsed().as_secs() >= slot.collector.seconds)
            },
            Duration::ZERO,
        );
        std::thread::sleep(BETWEEN_SAMPLES);
    }

    /// Reads everything, and again where that may confirm a symptom.
    pub fn survey(&mut self) {
        self.sample(|_| true, COLLECTOR_TIMEOUT);
        for _ in 0..4 {
            let unsure = Vec::from_iter(
                self.streaks
                    .iter()
                    .filter(|(symptom, count)| *count < symptom.samples())
                    .map(|(symptom, _)| symptom.collector),
            );
            if !unsure.is_empty() {
                std::thread::sleep(BETWEEN_SAMPLES);
                self.sample(
                    |slot| unsure.contains(&slot.collector.id),
                    COLLECTOR_TIMEOUT,
                );
            }
        }
    }

    pub fn symptoms(&self) -> Vec<Symptom> {
        self.streaks
            .iter()
            .filter(|(symptom, count)| *count >= symptom.samples())
            .map(|(symptom, _)| symptom.clone())
            .collect()
    }

    /// Reads anew what a symptom was found in. A service's fault is gone only once the service runs.
    pub fn measure(&mut self, symptom: &Symptom) -> Measured {
        let area = symptom.code.area();
        if area == Area::Service {
            return match Unit::named(&self.machine, &symptom.subject)
                .map(|unit| unit.why_not_running())
            {
                Some(Some(fault)) => {
                    Measured::Present(Symptom::of_service(&symptom.subject, fault))
                }
                Some(None) => Measured::Gone,
                None => Measured::Unknown,
            };
        }
        let is_wanted =
            |id: &str| id == symptom.collector || (area == Area::Network && id.starts_with("net."));
        self.sample(|slot| is_wanted(slot.collector.id), COLLECTOR_TIMEOUT);
        let reading = self.readings.get(symptom.collector);
        if reading.is_none_or(|reading| reading.status == Status::Failed) {
            return Measured::Unknown;
        }
        match self
            .streaks
            .iter()
            .find(|(found, _)| found.is_same_fault(symptom))
        {
            Some((found, _)) => Measured::Present(found.clone()),
            None => Measured::Gone,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collectors::{ALL, collector};

    fn on(files: &str, more: &[Collector]) -> (tempfile::TempDir, Monitor) {
        let root = tempfile::tempdir().unwrap();
        for (file, content) in files
            .split_whitespace()
            .filter_map(|pair| pair.split_once('='))
        {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap())
                .and_then(|()| std::fs::write(file, content))
                .unwrap();
        }
        let machine = Machine {
            root: root.path().into(),
            settings: crate::Settings::default(),
        };
        (
            root,
            Monitor::new(machine.into(), ALL.into_iter().chain(more.iter().copied())),
        )
    }

    fn codes(monitor: &Monitor) -> String {
        Vec::from_iter(
            monitor
                .symptoms()
                .iter()
                .map(|symptom| symptom.code.to_string()),
        )
        .join(" ")
    }

    #[test]
    fn absent_hardware_is_no_fault_and_a_stuck_collector_stops_no_other() {
        let stuck = collector("stuck", 1, "", 1.0, |_| {
            loop {
                std::thread::park()
            }
        });
        let (_root, mut monitor) = on(
            "",
            &[
                stuck,
                collector("broken", 1, "", 1.0, |_| anyhow::bail!("no")),
            ],
        );
        monitor.survey();
        let statuses = [
            "stuck",
            "broken",
            "net.wifi",
            "hw.battery",
            "thermal",
            "sys.perf",
        ]
        .map(|name| monitor.readings[name].status);
        assert_eq!(
            (statuses, codes(&monitor).as_str()),
            (
                [
                    Status::Failed,
                    Status::Failed,
                    Status::NotPresent,
                    Status::NotPresent,
                    Status::NotPresent,
                    Status::Ok
                ],
                ""
            )
        );
    }

    #[test]
    fn faults_in_a_fixture_tree_need_several_samples_and_hide_what_follows() {
        let (root, mut monitor) = on(
            "sys/class/hwmon/hwmon0/temp1_input=95000 sys/class/power_supply/BAT0/type=Battery sys/class/power_supply/BAT0/charge_full=50
            sys/class/power_supply/BAT0/charge_full_design=100 sys/block/md0/md/degraded=1 sys/bus/pci/devices/0000:01:00.0/class=0x020000
            sys/class/net/wlan0/wireless/x= sys/class/net/wlan0/operstate=down sys/class/rfkill/rfkill0/type=wlan sys/class/rfkill/rfkill0/state=0
            sys/class/video4linux/video0/name=Camera",
            &[],
        );
        monitor.sample(|_| true, COLLECTOR_TIMEOUT);
        assert_eq!(codes(&monitor), "");
        (0..4).for_each(|_| monitor.sample(|_| true, COLLECTOR_TIMEOUT));
        assert_eq!(
            codes(&monitor),
            "NET.WIFI.RADIO_OFF THERMAL.HIGH_TEMPERATURE POWER.BATTERY_WORN STORAGE.DISK_UNHEALTHY DEV.DEVICE_FAULT"
        );
        assert_eq!(monitor.readings["sys.privacy"].value[0]["camera"], "Camera");
        // With a cable in use, an idle radio is no fault.
        let radio = monitor.symptoms().remove(0);
        std::fs::create_dir_all(root.path().join("proc/net")).unwrap();
        std::fs::write(root.path().join("proc/net/route"), "ppp0 00000000 00000000").unwrap();
        assert!(matches!(monitor.measure(&radio), Measured::Gone));
    }
}
