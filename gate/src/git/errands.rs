//! What the gate does for a program, in its place, because that needs the owner's keys.

use warden_policy::git::push::PushPermit;
use warden_policy::git::signing::SignCall;
use warden_policy::git::ssh::{Service, SshCall};
use warden_policy::{Subject, Verdict, paths};
use warden_protocol::{Kind, exit};

use super::signing::Signer;
use super::ssh::Ssh;
use crate::approvals::Approvals;
use crate::files::backend::FileBackend;
use crate::program::Program;
use crate::variables;

pub enum Errand {
    /// A push has its permit.
    Ssh(SshCall, Option<PushPermit>),
    Sign(SignCall),
}

impl Errand {
    /// Any other use of these programs stays inside the guard.
    pub fn of(approvals: &Approvals, program: &Program) -> Option<Self> {
        let (policy, facts) = (approvals.rules.policy(), approvals.view.facts());
        let name = paths::name(&program.invoked);
        if !policy.may_act_for(name) || policy.may_be_runs_own(&program.file) {
            return None;
        }
        let arguments = program.arguments.get(1..)?;
        if name != b"ssh" {
            // A test suite may have keys of its own.
            let has_own_keys =
                variables::has_changed(&approvals.run.setup, program.pid, "GNUPGHOME HOME");
            return if has_own_keys {
                None
            } else {
                policy.sign_call(name, arguments, facts).map(Self::Sign)
            };
        }
        let permit = approvals
            .grants
            .lock()
            .push_permit(&approvals.run.lineage_test(program.pid));
        let urls = permit
            .as_ref()
            .map_or(&policy.context().git_remotes, |permit| &permit.urls);
        let call = policy.ssh_call(arguments, urls, facts)?;
        match call.service {
            Service::Fetch => Some(Self::Ssh(call, None)),
            Service::Push => Some(Self::Ssh(call, Some(permit?))),
        }
    }

    /// Gives the status for the held process to exit with.
    pub fn run(
        &self,
        approvals: &Approvals,
        files: &dyn FileBackend,
        program: &Program,
        is_waiting: &dyn Fn() -> bool,
    ) -> u8 {
        let policy = &approvals.rules.policy();
        let result = match self {
            Self::Ssh(call, permit) => Ssh {
                approvals,
                policy,
                call,
                pid: program.pid,
                is_waiting,
            }
            .run(permit.as_ref()),
            Self::Sign(call) => Signer {
                approvals,
                files,
                policy,
                program,
                is_waiting,
            }
            .run(call),
        };
        result.unwrap_or_else(|error| {
            let subject = Subject::other(Kind::Command, program.command_line());
            let verdict = Verdict::fixed_denial(
                subject,
                format!("warden could not run it outside the guard: {error}"),
            );
            approvals
                .reporter
                .explain_with(program.pid, &verdict, "Try it again.");
            exit::REFUSED
        })
    }
}
