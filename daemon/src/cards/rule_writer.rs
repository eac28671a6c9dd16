//! Has the rule of an "always" written by a process of the card's user. The system daemon touches no user's files.

use anyhow::Result;
use warden_host::AddedRule;
use warden_protocol::{Always, Assignment, Channel, Mode, Reply, Task, unexpected};

use crate::helpers::{Helpers, account_of};
use crate::util::log;

/// A rule that is on disk while its answer is being journalled.
pub enum WrittenRule {
    Here(AddedRule),
    /// The helper takes the rule out again if its channel closes with no word.
    ByHelper(Channel),
}

impl WrittenRule {
    pub fn write(always: &Always, uid: u32, mode: Mode, helpers: &Helpers) -> Result<Self> {
        if mode == Mode::User {
            return AddedRule::add(always).map(Self::Here);
        }
        let assignment = Assignment {
            account: account_of(uid),
            system: Vec::new(),
            task: Task::AddRule(always.clone()),
        };
        let mut helper = helpers.take()?;
        match helper.request(&assignment, "the rule was not written in time")? {
            Reply::Done => Ok(Self::ByHelper(helper.channel)),
            _ => Err(unexpected().into()),
        }
    }

    pub fn keep(self) {
        if let Self::ByHelper(channel) = self {
            // A helper that has died takes nothing out.
            let _ = channel.send(&Reply::Done);
        }
    }

    pub fn take_back(self) {
        if let Self::Here(rule) = self
            && let Err(error) = rule.take_back()
        {
            log(format_args!("the rule of a failed answer stays: {error:#}"));
        }
    }
}
