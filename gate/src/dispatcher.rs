//! Receives the run's trapped calls, and hands each to the part that serves it.
//!
//! One thread does this, and judges programs. Whatever may have to wait, for the owner or for a socket, goes to a worker.

use std::io;

use rustix::event::PollFlags;
use warden_sys::notify::{Call, Listener};
use warden_sys::signals::Signals;
use warden_sys::{Pid, poll, readable};

use crate::ceilings::Watch;
use crate::connect::Connector;
use crate::files::backend::FileBackend;
use crate::net::Net;
use crate::outreach::Outreach;
use crate::rules::{EDIT_CHECK_INTERVAL, Rules};
use crate::sends::Sender;
use crate::signals::waits::Waits;
use crate::tracer::Tracer;
use crate::traps::{self, Class, ioctls};
use crate::workers::Workers;

pub struct Dispatcher {
    pub rules: &'static Rules,
    pub waits: &'static Waits,
    pub workers: &'static Workers,
    pub tracer: Tracer,
    pub files: &'static dyn FileBackend,
    pub outreach: &'static Outreach,
    pub net: &'static Net,
    pub connector: &'static Connector,
    pub sender: &'static Sender,
    pub ceilings: &'static Watch,
}

impl Dispatcher {
    fn dispatch(&mut self, call: Call) {
        let Self {
            net,
            connector,
            sender,
            ..
        } = *self;
        let class = traps::classify(call.number);
        tracing::debug!(thread = call.tid, number = call.number, ?class, "call");
        if !self.tracer.confirm(&call) {
            return;
        }
        self.rules.follow_edits(EDIT_CHECK_INTERVAL);
        self.waits.clear(call.tid);
        match class {
            Class::Limit if call.number == libc::SYS_prlimit64 && call.args[0] as Pid != 0 => {
                self.outreach.limit(call)
            }
            Class::Exec | Class::Handler | Class::Limit => self.tracer.serve(call),
            Class::Root => self.tracer.change_root(call),
            Class::Trace => self.tracer.judge_tracing(call),
            Class::Signal | Class::Fcntl => self.outreach.signal(call),
            Class::Schedule => self.outreach.schedule(call),
            Class::SystemV | Class::Queue => self.outreach.use_ipc(call),
            Class::Ioctl if !ioctls::opens_pty(call.args[1]) => self.outreach.refuse_ioctl(call),
            Class::Open | Class::Change | Class::Ioctl | Class::Status => self.files.serve(call),
            Class::Allocate => self.ceilings.count_allocation(call),
            Class::Socket => net.make_socket(call),
            Class::Connect => self.workers.run(move || connector.connect(call)),
            Class::Listen => self.workers.run(move || net.listen(call)),
            Class::Send => self.workers.run(move || sender.send(call)),
            // The filter traps no other.
            _ => call.fail(libc::ENOSYS),
        }
    }

    /// Returns only with an error. `children` is readable when a traced process has stopped or ended.
    pub fn receive(&mut self, listener: &Listener, children: &Signals) -> io::Result<()> {
        let mut has_callers = true;
        let mut had_call = false;
        loop {
            let timeout = self.files.time_to_upkeep();
            // Where only a call can come, waiting in `poll` first would cost a tenth more for each.
            if !had_call || timeout.is_some() || !self.tracer.is_idle() {
                let calls = if has_callers {
                    readable(listener)
                } else {
                    None
                };
                let [calls, changes, answers] =
                    poll([calls, readable(children), readable(&self.tracer)], timeout)?;
                if !changes.is_empty() {
                    children.take();
                    self.tracer.collect();
                }
                if !answers.is_empty() {
                    self.tracer.apply_answers();
                }
                has_callers &= !calls.contains(PollFlags::HUP);
                if !calls.contains(PollFlags::IN) {
                    self.files.upkeep();
                    continue;
                }
            }
            had_call = match listener.receive() {
                // The caller has gone, or was interrupted.
                Err(error) if error.kind() == io::ErrorKind::NotFound => false,
                call => {
                    self.files.upkeep();
                    self.dispatch(call?);
                    true
                }
            };
        }
    }
}
