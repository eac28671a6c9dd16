//! The owner's logins that are in no masked file: what git's credential helper has for a remote, and the token of `gh`.
//! Each is fetched outside the guard when it is first needed, and goes only to the proxy.

use std::collections::HashMap;
use std::io::{Seek, Write};
use std::sync::Mutex;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bstr::ByteSlice;
use rustix::fs::MemfdFlags;
use warden_host::tools::{RunningTool, Toolchains};
use warden_policy::hosts::{FORGE_PLACEHOLDER, PUBLIC_FORGE};
use warden_policy::{Facts, Policy};
use warden_protocol::Credential;

use crate::support::lock;

const HEADER: &str = "authorization";

fn ask_git(url: &str, tools: &Toolchains<'_>) -> Option<String> {
    let mut input = std::fs::File::from(
        rustix::fs::memfd_create("warden-credential", MemfdFlags::CLOEXEC).ok()?,
    );
    write!(input, "url={}\n\n", url.lines().next()?).ok()?;
    input.rewind().ok()?;
    let mut command = tools.command_with_agents("git")?;
    command.args([
        "-c",
        "credential.interactive=false",
        "-c",
        "core.askPass=",
        "credential",
        "fill",
    ]);
    command
        .env_remove("GIT_ASKPASS")
        .env_remove("SSH_ASKPASS")
        .stdin(input);
    let output = RunningTool::start(&mut command)?.output()?;
    let value = |key: &str| {
        output
            .lines()
            .find_map(|line| line.strip_prefix(key.as_bytes()))
    };
    Some(BASE64.encode([value("username=")?, b":", value("password=")?].concat()))
}

fn ask_gh(tools: &Toolchains<'_>) -> Option<String> {
    let from_variable = |name: &str| {
        tools
            .values_of(|known| known == name)
            .pop()
            .filter(|token| !token.is_empty())
    };
    let from_gh = || {
        let mut command = tools.command("gh")?;
        let output =
            RunningTool::start(command.args(["auth", "token", "--hostname", PUBLIC_FORGE]))?
                .output()?;
        String::from_utf8(output.trim_ascii().into()).ok()
    };
    from_variable("GH_TOKEN")
        .or_else(|| from_variable("GITHUB_TOKEN"))
        .or_else(from_gh)
}

/// By the URL of a remote, or the name of a forge.
#[derive(Default)]
pub struct Logins(Mutex<HashMap<String, Option<String>>>);

impl Logins {
    fn secret(&self, name: &str, fetch: impl FnOnce() -> Option<String>) -> Option<String> {
        lock(&self.0)
            .entry(name.into())
            .or_insert_with(fetch)
            .clone()
    }

    pub fn for_remote(&self, url: &str, policy: &Policy, facts: &dyn Facts) -> Option<Credential> {
        let secret = self.secret(url, || ask_git(url, &Toolchains::new(policy, facts)))?;
        Some(Credential {
            header: HEADER.into(),
            secret,
            format: Some("Basic {}".into()),
            ..Credential::default()
        })
    }

    pub fn for_forge(&self, policy: &Policy, facts: &dyn Facts) -> Option<Credential> {
        let secret = self.secret(PUBLIC_FORGE, || ask_gh(&Toolchains::new(policy, facts)))?;
        Some(Credential {
            header: HEADER.into(),
            secret,
            placeholder: FORGE_PLACEHOLDER.into(),
            ..Credential::default()
        })
    }
}
