//! The program `warden-gate`, which the system daemon starts: how it stops being root, and takes up its task.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, ensure};
use warden_host::{AddedRule, Machine, as_path, layers};
use warden_policy::Policy;
use warden_protocol::places::{self, UserFolders};
use warden_protocol::{
    Account, Always, Assignment, Channel, Check, Checked, Client, GateFeatures, Mode, Reply, Setup,
    Source, Task, daemon, text,
};
use warden_sys::{creds, process};

use crate::net::Namespace;
use crate::rules::Origin;
use crate::start::{GateArgs, serve as guard};

/// The largest setup, in bytes: the policy files and the environment of a run.
const MAX_SETUP: u64 = 64 << 20;

fn read_setup(file: File) -> Result<Setup> {
    let length = file.metadata()?.len();
    ensure!(
        length <= MAX_SETUP,
        "the run's setup is larger than {MAX_SETUP} bytes"
    );
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(serde_json::from_slice(&bytes)?)
}

fn judge(check: &Check, folder: &[u8], system: Vec<Source>) -> Result<Checked> {
    creds::drop_privileges()?;
    let (folder, user) = (as_path(folder), UserFolders::find()?);
    ensure!(
        folder.is_absolute() && folder.is_dir(),
        "`{}` is not the absolute path of a folder",
        text::path(folder)
    );
    let user_policy = user.config.join("policy.toml");
    let mut context = warden_host::discover(folder, &user, &user_policy);
    let check = warden_host::with_home(check.clone(), &context.home)?;
    let sources = layers::load(Some(system), &user_policy, &user.state, &mut context)?.sources;
    let machine = Machine::default().reading_sql(warden_sql::read);
    Ok(Policy::compile(&sources, context, &machine)?.check(&check, &machine))
}

/// Writes the rule of an "always", and takes it out again unless the daemon confirms the answer.
fn add_rule(always: &Always, daemon: &mut Channel) -> Result<()> {
    creds::drop_privileges()?;
    let rule = match AddedRule::add(always) {
        Ok(rule) => rule,
        Err(error) => return Ok(daemon.send(&Reply::Error(format!("{error:#}")))?),
    };
    match daemon.send(&Reply::Done).and_then(|()| daemon.receive()) {
        Ok(Reply::Done) => Ok(()),
        _ => rule.take_back(),
    }
}

/// Takes its assignment from standard input, becomes the user named there, and only then reads what that user sent.
pub fn serve() -> Result<()> {
    let mut channel = Channel::new(std::io::stdin().as_fd().try_clone_to_owned()?.into());
    let namespace = Namespace::begin().ok().and_then(Namespace::ready);
    let features = GateFeatures {
        has_namespace: namespace.is_some(),
    };
    let assignment = channel.send(&(process::own_id(), features)).and_then(|()| {
        // An error here shows again when a policy is compiled.
        let _ = warden_policy::builtin::prepare();
        channel.receive()
    });
    let Assignment {
        account: Account { uid, gid, groups },
        system,
        task,
    } = match assignment {
        // The daemon has gone, and never needed this helper.
        Err(error) if warden_protocol::is_cut_off(&error) => return Ok(()),
        assignment => assignment.context("only the wardend service starts a gate")?,
    };
    creds::become_user(uid, gid, &groups).context("cannot become the run's user")?;
    match task {
        Task::Check { check, folder } => {
            let verdict = judge(&check, &folder, system);
            Ok(channel.send(
                &verdict.map_or_else(|error| Reply::Error(format!("{error:#}")), Reply::Checked),
            )?)
        }
        Task::AddRule(always) => add_rule(&always, &mut channel),
        Task::Review { run, state_home } => {
            creds::drop_privileges()?;
            let reply = channel.stream().try_clone()?.into();
            Err(daemon::review_command(&run, state_home.as_deref(), reply)?
                .exec()
                .into())
        }
        Task::Guard { run, keeper } => {
            let [listener, setup, notes] = channel.descriptors()?;
            guard(GateArgs {
                run,
                mode: Mode::System,
                setup: read_setup(setup.into())?,
                policy: Origin::Service(system),
                listener,
                notes,
                keeper,
                lifeline: None,
                namespace,
                connect: Box::new(|| Ok(Client::connect(&places::system_socket())?.channel)),
            })
        }
    }
}
