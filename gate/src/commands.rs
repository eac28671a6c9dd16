//! Carries out what the daemon tells a gate to do.

use anyhow::Result;
use warden_protocol::{Answer, Channel, Source, Usage};

use crate::controls::Controls;
use crate::files::backend::FileBackend;
use crate::git::HookStashes;
use crate::learning::Learner;
use crate::link::Commands;
use crate::net::Net;
use crate::rules::Rules;
use crate::run::Run;
use crate::workers::Workers;

pub struct CommandHandler {
    pub run: &'static Run,
    pub rules: &'static Rules,
    pub files: &'static dyn FileBackend,
    pub net: &'static Net,
    pub stashes: &'static HookStashes,
    pub learner: Option<&'static Learner>,
    pub controls: &'static Controls,
    pub workers: &'static Workers,
}

impl Commands for CommandHandler {
    fn flush(&self) -> Usage {
        if let Some(learner) = self.learner {
            learner.flush();
        }
        self.stashes.flush();
        self.files.flush();
        self.controls.ceilings.usage()
    }

    fn reload(&self, system: Option<Vec<Source>>) -> Result<()> {
        let result = self.rules.reload(system);
        self.net.review_connections();
        result
    }

    fn set_system(&self, system: Vec<Source>) -> Result<()> {
        self.rules.set_system(system)
    }

    fn pass_on_answer(&self, what: String, answer: Answer, message: Option<String>) {
        self.controls
            .checkpoints
            .inbox
            .add_late_answer(what, answer, message);
    }

    fn serve_owner(&self, channel: Channel, owner: String) {
        let controls = self.controls;
        self.workers
            .run(move || _ = controls.serve_owner(channel, &owner));
    }

    fn stop(&self) {
        self.run.stop();
    }
}
