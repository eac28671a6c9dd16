//! The tables that hold settings, and no rules.

use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer};
use toml::Spanned;
use warden_protocol::{Resource, Way, text};

/// What the system allows of learn mode.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Learn {
    pub allowed: Option<bool>,
    pub keep_denials: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    #[serde(deserialize_with = "timeout")]
    pub timeout: Option<Duration>,
    pub approvers: Option<Spanned<Vec<Approver>>>,
}

/// Someone who may say yes to a card.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Approver {
    Way(Way),
    User(String),
    Group(String),
}

impl TryFrom<String> for Approver {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let (kind, name) = written.split_once(':').unwrap_or((&written, ""));
        match (kind.trim().to_lowercase().as_str(), name.trim()) {
            ("terminal", "") => Ok(Self::Way(Way::Terminal)),
            ("owner", "") => Ok(Self::Way(Way::Owner)),
            ("device", "") => Ok(Self::Way(Way::Device)),
            ("user", name) if !name.is_empty() => Ok(Self::User(name.into())),
            ("group", name) if !name.is_empty() => Ok(Self::Group(name.into())),
            _ => Err(format!(
                "`{written}` is no approver; write terminal, owner, device, group:NAME or user:NAME"
            )),
        }
    }
}

impl fmt::Display for Approver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Way(way) => out.write_str(&text::name_of(way)),
            Self::User(name) => write!(out, "user:{name}"),
            Self::Group(name) => write!(out, "group:{name}"),
        }
    }
}

/// What each user may take of the service.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub runs: Option<NonZeroUsize>,
    pub connections: Option<NonZeroUsize>,
    pub cards: Option<NonZeroUsize>,
    /// Bytes a day.
    #[serde(deserialize_with = "size")]
    pub journal: Option<u64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Journal {
    /// The accounts and groups that may read all that the service knows.
    pub auditors: Option<Spanned<Vec<Approver>>>,
    #[serde(deserialize_with = "size")]
    pub max_size: Option<u64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Undo {
    #[serde(deserialize_with = "size")]
    pub max_size: Option<u64>,
    #[serde(deserialize_with = "age")]
    pub max_age: Option<Duration>,
}

fn age<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let age = humantime::parse_duration(&String::deserialize(deserializer)?.to_lowercase());
    age.map(Some)
        .map_err(|_| de::Error::custom("an age is a time such as \"14d\""))
}

fn timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let duration =
        humantime::parse_duration(&String::deserialize(deserializer)?.to_lowercase()).ok();
    let sensible = duration.filter(|duration| (1..=7 * 24 * 3600).contains(&duration.as_secs()));
    sensible
        .map(Some)
        .ok_or_else(|| de::Error::custom("a timeout is from \"1s\" to \"7d\", such as \"10m\""))
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let size = String::deserialize(deserializer)?
        .parse::<bytesize::ByteSize>()
        .ok()
        .map(|size| size.as_u64());
    let sensible = size.filter(|&size| size >= 64_000);
    sensible
        .map(Some)
        .ok_or_else(|| de::Error::custom("a size is \"64KB\" or more, such as \"256MB\""))
}

/// A ceiling. A count may be written with or without quotes.
#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    expecting = "a ceiling is a number or a text, such as 500 or \"8GB\""
)]
pub enum Amount {
    Number(u64),
    Text(String),
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Text(text) => text.fmt(out),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    pub time: Option<Spanned<Amount>>,
    pub memory: Option<Spanned<Amount>>,
    pub processes: Option<Spanned<Amount>>,
    pub disk: Option<Spanned<Amount>>,
    pub requests: Option<Spanned<Amount>>,
    pub locked: Option<Spanned<bool>>,
}

impl Resources {
    pub fn entries(&self) -> impl Iterator<Item = (Resource, &Spanned<Amount>)> {
        let written = [
            &self.time,
            &self.memory,
            &self.processes,
            &self.disk,
            &self.requests,
        ];
        Resource::ALL
            .into_iter()
            .zip(written)
            .filter_map(|(resource, amount)| Some((resource, amount.as_ref()?)))
    }
}
