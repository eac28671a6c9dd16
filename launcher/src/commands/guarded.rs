//! `warden guarded`: launches one contract for `warden-extras`, which has threads and so cannot do that itself.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use warden_client::args::Choice;
use warden_client::contract_run::{ContractRun, Ended, Started};
use warden_client::project::Project;
use warden_protocol::{Ceilings, Channel, exit};
use warden_sys::signals::Mask;
use warden_sys::{poll, process, readable};

use crate::cli::Files;
use crate::run::{self, Attendance, Narrowing, Plan};

fn plan(contract: ContractRun, streams: [OwnedFd; 2]) -> Result<Plan> {
    let command: Vec<_> = contract.words.iter().map(OsString::from).collect();
    let mut project = Project::running(&command, &Choice::default())?;
    project.context.frozen.extend(contract.frozen);
    project.context.terms = Some(contract.terms);
    project.context.tmpdir = contract.scratch;
    Ok(Plan {
        command,
        project,
        files: Files::Brokered,
        resume: None,
        attendance: if contract.is_interactive {
            Attendance::Present
        } else {
            Attendance::Never
        },
        ceilings: Ceilings::new(),
        lessons: None,
        narrowing: Some(Narrowing {
            environment: contract.variables,
            streams,
        }),
    })
}

/// Without the parent nobody would enforce the contract's time limit, so its death ends this process, and with that the run.
fn die_with(parent: &Channel) -> Result<()> {
    let socket = parent.stream().try_clone()?;
    std::thread::Builder::new().spawn(move || {
        // The parent sends nothing more, so the socket is readable only once it has closed.
        let _ = poll([readable(&socket)], None);
        process::kill(process::own_id(), libc::SIGKILL);
    })?;
    Ok(())
}

pub fn serve() -> Result<u8> {
    Mask::empty().restore()?;
    let mut parent = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    let contract = parent.receive()?;
    let streams = parent.descriptors()?;
    let supervisor = match plan(contract, streams).and_then(run::launch) {
        Ok(supervisor) => supervisor,
        Err(error) => {
            parent.send(&Started::Err(format!("{error:#}")))?;
            return Ok(exit::GUARD_FAILED);
        }
    };
    parent.send(&Started::Ok(supervisor.run.clone()))?;
    die_with(&parent)?;
    let ending = supervisor.supervise()?;
    parent.send(&Ended {
        status: ending.status,
        refusals: ending.refusals,
    })?;
    Ok(0)
}
