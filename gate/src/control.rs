//! Carries out what the daemon tells a gate to do.

use anyhow::Result;
use warden_protocol::Source;

use crate::files::backend::FileBackend;
use crate::learning::Learner;
use crate::link::Commands;
use crate::net::Net;
use crate::rules::Rules;
use crate::run::Run;

pub struct Control {
    pub run: &'static Run,
    pub rules: &'static Rules,
    pub files: &'static dyn FileBackend,
    pub net: &'static Net,
    pub learner: Option<&'static Learner>,
}

impl Commands for Control {
    fn flush(&self) {
        if let Some(learner) = self.learner {
            learner.flush();
        }
        self.files.flush();
    }

    fn reload(&self, system: Option<Vec<Source>>) -> Result<()> {
        let result = self.rules.reload(system);
        self.net.review_connections();
        result
    }

    fn set_system(&self, system: Vec<Source>) -> Result<()> {
        self.rules.set_system(system)
    }

    fn stop(&self) {
        self.run.stop();
    }
}
