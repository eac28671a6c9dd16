//! The kinds of symptom.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Code {
    #[serde(rename = "SERVICE.STOPPED")]
    ServiceStopped,
    #[serde(rename = "SERVICE.MASKED")]
    ServiceMasked,
    #[serde(rename = "SYS.DISK_LOW")]
    DiskLow,
    #[serde(rename = "SYS.MEMORY_LOW")]
    MemoryLow,
    #[serde(rename = "NET.WIFI.RADIO_OFF")]
    RadioOff,
    #[serde(rename = "NET.WIFI.DISCONNECTED")]
    WifiDisconnected,
    #[serde(rename = "NET.LINK.DOWN")]
    LinkDown,
    #[serde(rename = "NET.GATEWAY.UNREACHABLE")]
    GatewayUnreachable,
    #[serde(rename = "NET.DNS.FAILURE")]
    DnsFailure,
    #[serde(rename = "NET.INTERNET.UNREACHABLE")]
    InternetUnreachable,
    #[serde(rename = "THERMAL.SUSTAINED_THROTTLE")]
    Throttled,
    #[serde(rename = "THERMAL.HIGH_TEMPERATURE")]
    Hot,
    #[serde(rename = "TIME.NOT_SYNCHRONISED")]
    ClockNotSynchronised,
    #[serde(rename = "POWER.BATTERY_WORN")]
    BatteryWorn,
    #[serde(rename = "STORAGE.DISK_UNHEALTHY")]
    DriveUnhealthy,
    #[serde(rename = "DEV.DEVICE_FAULT")]
    DeviceFault,
    #[serde(rename = "GUARD.FAULT")]
    GuardFault,
}

/// The part of the machine that a symptom is in. One fault can show as several symptoms of its area in turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Area {
    Service,
    Disk,
    Memory,
    Network,
    Heat,
    Clock,
    Battery,
    Device,
    Guard,
}

impl Code {
    pub fn area(self) -> Area {
        match self {
            Self::ServiceStopped | Self::ServiceMasked => Area::Service,
            Self::DiskLow | Self::DriveUnhealthy => Area::Disk,
            Self::MemoryLow => Area::Memory,
            Self::RadioOff
            | Self::WifiDisconnected
            | Self::LinkDown
            | Self::GatewayUnreachable
            | Self::DnsFailure
            | Self::InternetUnreachable => Area::Network,
            Self::Throttled | Self::Hot => Area::Heat,
            Self::ClockNotSynchronised => Area::Clock,
            Self::BatteryWorn => Area::Battery,
            Self::DeviceFault => Area::Device,
            Self::GuardFault => Area::Guard,
        }
    }

    /// Whether a settings file means this code by `written`.
    pub fn is_named(self, written: &str) -> bool {
        self.to_string().eq_ignore_ascii_case(written)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&warden_protocol::text::name_of(self))
    }
}
