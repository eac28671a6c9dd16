//! Signs a commit or a tag of the run's repository with the owner's key. The run gets the signature alone.

use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::process::Command;

use bstr::ByteSlice;
use rustix::fs::{MemfdFlags, Mode, OFlags};
use warden_host::as_path;
use warden_host::git::Git;
use warden_host::tools::Toolchains;
use warden_policy::git::signing::{MAX_PAYLOAD, SignCall, Signable, SshKey};
use warden_policy::{Access, Facts, Policy, Subject, Verdict, paths};
use warden_protocol::{Details, Event, EventName, Kind, Status, exit};
use warden_sys::{process, procfs};

use super::outside::{Outside, await_input};
use crate::approvals::Approvals;
use crate::files::backend::FileBackend;
use crate::program::Program;

fn memory_file(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create(
        "warden-signing",
        MemfdFlags::CLOEXEC,
    )?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}

pub struct Signer<'a> {
    pub approvals: &'a Approvals,
    pub files: &'a dyn FileBackend,
    pub policy: &'a Policy,
    pub program: &'a Program,
    pub is_waiting: &'a dyn Fn() -> bool,
}

impl Signer<'_> {
    fn stream(&self, number: i32) -> io::Result<OwnedFd> {
        process::descriptor(self.program.pid, number)
    }

    fn read_input(&self) -> io::Result<Vec<u8>> {
        let input = self.stream(libc::STDIN_FILENO)?;
        let mut payload = Vec::new();
        let mut piece = [0; 4096];
        while payload.len() as u64 <= MAX_PAYLOAD {
            await_input(&input, self.is_waiting)?;
            match rustix::io::read(&input, &mut piece)? {
                0 => return Ok(payload),
                length => payload.extend(&piece[..length]),
            }
        }
        Err(io::ErrorKind::FileTooLarge.into())
    }

    /// What the payload is, if it is well formed and all that it refers to is in the run's repository.
    fn describe(&self, payload: &[u8]) -> Option<String> {
        let (facts, folder) = (self.approvals.view.facts(), &self.program.folder);
        let signable =
            Signable::parse(payload).filter(|_| self.policy.is_own_repository(folder, facts))?;
        let git = Git::at(folder, self.policy, facts);
        let exists = |(object, kind): &(String, String)| {
            git.line("cat-file -t", &[object.as_str().into()])
                .is_some_and(|found| found == *kind)
        };
        signable
            .objects
            .iter()
            .all(exists)
            .then_some(signable.description)
    }

    fn command(&self, name: &str) -> io::Result<Command> {
        let tools = Toolchains::new(self.policy, self.approvals.view.facts());
        tools
            .command_with_agents(name)
            .ok_or_else(|| io::Error::other(format!("there is no {name} on your search path")))
    }

    /// Runs the signer, and gives its status and the signature.
    fn sign(&self, mut command: Command, payload: &[u8]) -> io::Result<(u8, Vec<u8>)> {
        let mut output = memory_file(b"")?;
        command
            .stdin(memory_file(payload)?)
            .stdout(output.try_clone()?)
            .stderr(self.stream(libc::STDERR_FILENO)?);
        let status = Outside::start(&mut command)?.finish(self.is_waiting)?;
        let mut signature = Vec::new();
        output.rewind()?;
        output.read_to_end(&mut signature)?;
        Ok((status, signature))
    }

    fn sign_with_ssh(&self, key: &SshKey, payload: &[u8]) -> io::Result<(u8, Vec<u8>)> {
        let mut command = self.command("ssh-keygen")?;
        let file = match key {
            SshKey::File(file) => as_path(file).to_owned(),
            SshKey::Public(key) => {
                let file = as_path(&self.approvals.run.setup.state)
                    .join(format!("public-keys/{}", hex::encode(Sha256::digest(key))));
                warden_host::files::save(&file, key.as_bytes())?;
                file
            }
        };
        command
            .args(["-q", "-Y", "sign", "-n", "git", "-f"])
            .arg(file);
        self.sign(command, payload)
    }

    /// Git has made the payload's file in a scratch folder or in the repository, and looks for the signature beside it.
    fn put_beside(&self, file: &[u8], signature: &[u8]) -> io::Result<()> {
        let path = [file, b".sig"].concat();
        let folder = self.approvals.view.tree()?.pin(&paths::join(file, b".."))?;
        let folder = folder
            .filter(|_| self.policy.is_granted(&path, Access::Write))
            .ok_or(io::ErrorKind::PermissionDenied)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let made = rustix::fs::openat(&folder, paths::name(&path), flags, Mode::RUSR | Mode::WUSR)?;
        if self.policy.is_scratch(&path) {
            self.files.adopt(&path);
        }
        File::from(made).write_all(signature)
    }

    /// Gives the status for the held process to exit with.
    pub fn run(&self, call: &SignCall) -> io::Result<u8> {
        let facts = self.approvals.view.facts();
        let resolved = |file: &[u8]| facts.resolve(&paths::attach(&self.program.folder, file));
        let payload = match call {
            SignCall::OpenPgp { .. } => self.read_input()?,
            SignCall::Ssh { file, .. } => {
                let readable =
                    Some(resolved(file)).filter(|file| self.policy.is_granted(file, Access::Read));
                readable
                    .and_then(|file| facts.read_up_to(&file, MAX_PAYLOAD))
                    .unwrap_or_default()
            }
        };
        let Some(description) = self.describe(&payload) else {
            let subject = Subject::other(Kind::Command, "signing with your key");
            let verdict = Verdict::fixed_denial(
                subject,
                "warden signs only the commits and tags of the workspace's repository",
            );
            // Git keeps to itself what gpg prints.
            let git = procfs::stat(self.program.pid)?.parent;
            self.approvals.reporter.explain_with(
                if git == self.approvals.run.keeper {
                    self.program.pid
                } else {
                    git
                },
                &verdict,
                "In another repository, give git --no-gpg-sign.",
            );
            return Ok(exit::REFUSED);
        };
        let (status, signature) = match call {
            SignCall::OpenPgp { key } => {
                let mut command =
                    self.command(&paths::name(&self.program.invoked).to_str_lossy())?;
                command
                    .args(["--batch", "--no-tty", "--status-fd=2", "-bsa"])
                    .arg(format!("--local-user={key}"));
                self.sign(command, &payload)?
            }
            SignCall::Ssh { key, .. } => self.sign_with_ssh(key, &payload)?,
        };
        if status != 0 {
            return Ok(status);
        }
        let reason = if matches!(call, SignCall::Ssh { .. }) {
            "signed with your ssh key"
        } else {
            "signed with your OpenPGP key"
        };
        let details = Details {
            what: Some(description),
            reason: Some(reason.into()),
            pid: Some(self.program.pid),
            ..Details::default()
        };
        self.approvals
            .link
            .record(Event::now(EventName::Signature, Status::Ok, details));
        match call {
            SignCall::OpenPgp { .. } => {
                File::from(self.stream(libc::STDOUT_FILENO)?).write_all(&signature)?
            }
            SignCall::Ssh { file, .. } => self.put_beside(&resolved(file), &signature)?,
        }
        Ok(0)
    }
}
