//! Receives the run's trapped calls, and hands each to the part that serves it.
//!
//! One thread does this, and judges programs. Whatever may have to wait, for the owner or for a socket, goes to a worker.
//! While the run is crowded, the `receivers` relieve it of the file calls.

use std::io;

use rustix::event::PollFlags;
use warden_sys::notify::Call;
use warden_sys::signals::Signals;
use warden_sys::{Pid, affinity, poll, readable};

use crate::ceilings::Watch;
use crate::connect::Connector;
use crate::files::backend::FileBackend;
use crate::net::{Net, set_option};
use crate::outreach::Outreach;
use crate::receivers::{Receivers, is_file_call};
use crate::sends::Sender;
use crate::tracer::Tracer;
use crate::traps::{self, Class, ioctls};
use crate::workers::Workers;

pub struct Dispatcher {
    pub receivers: &'static Receivers,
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
        if is_file_call(&call) {
            return self.receivers.serve_file_call(call);
        }
        affinity::leave();
        let Some(call) = self.receivers.admit(call) else {
            return;
        };
        match traps::classify(call.number) {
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
            Class::Ioctl => self.files.serve(call),
            Class::Allocate => self.ceilings.count_allocation(call),
            Class::Socket => net.make_socket(call),
            Class::SocketOption => set_option(call),
            Class::Connect => self.workers.run(move || connector.connect(call)),
            Class::Listen => self.workers.run(move || net.listen(call)),
            Class::Send => self.workers.run(move || sender.send(call)),
            // The filter traps no other.
            _ => call.fail(libc::ENOSYS),
        }
    }

    /// Returns only with an error. `children` is readable when a traced process has stopped or ended.
    pub fn receive(&mut self, children: &Signals) -> io::Result<()> {
        let Self { receivers, .. } = *self;
        let listener = &receivers.listener;
        let mut has_callers = true;
        let mut had_call = false;
        let mut was_relieved = false;
        loop {
            let timeout = self.files.time_to_upkeep();
            let is_relieved = receivers.take_over();
            // Where only a call can come, waiting in `poll` first would cost a tenth more for each.
            if !had_call
                || is_relieved
                || was_relieved
                || timeout.is_some()
                || !self.tracer.is_idle()
            {
                let calls = if has_callers && !is_relieved {
                    readable(listener)
                } else {
                    None
                };
                let passed_on = readable(receivers);
                was_relieved = is_relieved;
                let [calls, changes, answers, passed_on] = poll(
                    [calls, readable(children), readable(&self.tracer), passed_on],
                    timeout,
                )?;
                if !changes.is_empty() {
                    affinity::leave();
                    children.take();
                    self.tracer.collect();
                }
                if !answers.is_empty() {
                    self.tracer.apply_answers();
                }
                if !passed_on.is_empty() {
                    for call in receivers.take_passed_on() {
                        self.dispatch(call);
                    }
                }
                has_callers &= !calls.contains(PollFlags::HUP);
                if !calls.contains(PollFlags::IN) {
                    self.files.upkeep();
                    continue;
                }
            }
            had_call = match listener.receive(0) {
                // The caller has gone, or was interrupted.
                Err(error) if error.kind() == io::ErrorKind::NotFound => false,
                call => {
                    self.dispatch(call?);
                    true
                }
            };
        }
    }
}
