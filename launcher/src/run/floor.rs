//! Builds the Landlock ruleset that is the run's floor.

use super::spares;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::path::PathBuf;

use anyhow::{Result, bail};
use bstr::{BStr, BString};
use landlock::{
    ABI, Access as _, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use warden_client::kernel;
use warden_client::project::find_program;
use warden_gate::traps::{SCOPES_SIGNALS, SCOPES_SOCKETS};
use warden_host::{Machine, as_path, bytes_of};
use warden_layer::Header;
use warden_policy::{Access, Facts, Floor, Policy, paths};
use warden_protocol::{Brokered, Decision, places};
use warden_sys::process;

use crate::cli::Files;

const _: () = assert!(kernel::NEWEST_ABI == SCOPES_SOCKETS);

pub struct Prepared {
    landlock: u32,
    pub files: Files,
    pub floor: Floor,
    pub brokered: Option<Brokered>,
    /// Stands in for a scratch folder in which the run cannot make files, or cannot run those that it makes.
    pub private_tmp: Option<PathBuf>,
}

/// The file that the owner named as the command, which may be run wherever it lies.
fn named_program(program: &OsStr, policy: &Policy, machine: &Machine) -> Option<BString> {
    let path = find_program(program)?;
    // A link that a run could have left must not open the file that it points to.
    if policy.is_open_to_change(&paths::join(b"/", &bytes_of(&path))) {
        return None;
    }
    let file = machine.resolve(&bytes_of(path));
    let is_program = as_path(&file).is_file()
        && rustix::fs::access(file.as_slice(), rustix::fs::Access::EXEC_OK).is_ok();
    if !is_program {
        return None;
    }
    // Naming a program makes up for a missing grant, and never overrules a deny that is written.
    let verdict = policy.path(&file, Access::Read, machine);
    if verdict.decision == Decision::Deny && verdict.layer().is_some() {
        return None;
    }
    Some(file)
}

/// The programs of warden that a run may start wherever they lie, for its hooks, `warden check` and `warden elevate`.
fn own_programs(machine: &Machine) -> Vec<BString> {
    let mut programs = Vec::new();
    if let Ok(launcher) = std::env::current_exe() {
        programs.push(bytes_of(launcher));
    }
    if let Ok(extras) = places::helper(places::EXTRAS) {
        programs.push(machine.resolve(&bytes_of(extras)));
    }
    programs
}

/// Opens a path that was resolved before. A link in it now was put there since.
fn open(path: &[u8]) -> Option<OwnedFd> {
    rustix::fs::openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
    .ok()
}

fn ruleset(floor: &Floor, landlock: u32, files: Files) -> Result<RulesetCreated> {
    let abi = ABI::from(landlock as i32);
    let read = AccessFs::from_read(abi);
    // Which sockets outside the run may be reached is for the gate to decide.
    let write = AccessFs::from_all(abi)
        & !(AccessFs::ResolveUnix | AccessFs::MakeBlock | AccessFs::MakeChar);
    let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
    if landlock >= SCOPES_SIGNALS {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let mut ruleset = ruleset.create()?;
    let mut grant = |fd: std::os::fd::BorrowedFd<'_>, rights: BitFlags<AccessFs>| {
        (&mut ruleset)
            .add_rule(PathBeneath::new(fd, rights))
            .map(drop)
    };
    for (paths, rights) in [(&floor.read, read), (&floor.write, write)] {
        for fd in paths.iter().filter_map(|path| open(path)) {
            grant(fd.as_fd(), rights)?;
        }
    }
    // Tools list the folders above the workspace. The right to list passes down to all beneath them.
    if files == Files::Kernel
        && let Some(root) = open(b"/")
    {
        grant(root.as_fd(), AccessFs::ReadDir.into())?;
    }
    // So that /dev/stdout and its like can be opened where the owner has redirected them to a file.
    for fd in process::inherited_descriptors()? {
        let is_file = rustix::fs::fstat(fd)
            .is_ok_and(|file| FileType::from_raw_mode(file.st_mode).is_file() && file.st_nlink > 0);
        let flags = rustix::fs::fcntl_getfl(fd)?;
        let rights = match flags & OFlags::RWMODE {
            OFlags::RDONLY => AccessFs::ReadFile.into(),
            OFlags::WRONLY => write & (AccessFs::WriteFile | AccessFs::Truncate),
            _ => write & (AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate),
        };
        if is_file && !flags.contains(OFlags::PATH) {
            let _ = grant(fd.as_fd(), rights);
        }
    }
    Ok(ruleset)
}

impl Prepared {
    /// It is built by the run's first process, for which the paths of a view mean what they will mean to the run.
    pub fn ruleset(&self) -> Result<RulesetCreated> {
        ruleset(&self.floor, self.landlock, self.files)
    }
}

/// The programs that a run may start wherever they lie, by each name that leads to them.
pub fn programs_as_spelt(policy: &Policy, program: &OsStr) -> Vec<BString> {
    let machine = Machine::default();
    let mut programs = own_programs(&machine);
    let on_path = find_program(OsStr::new("warden")).map(bytes_of);
    let on_path = on_path.filter(|path| programs.contains(&machine.resolve(path)));
    programs.extend(on_path);
    if named_program(program, policy, &machine).is_some() {
        programs.extend(find_program(program).map(bytes_of));
    }
    programs
}

/// A view has only what the run may read.
pub fn for_view(header: &Header, landlock: u32) -> Prepared {
    let writable = header.writable.iter().map(|place| place.0.clone());
    Prepared {
        landlock,
        files: Files::Isolated,
        floor: Floor {
            read: ["/".into()].into(),
            write: writable.chain(["/dev".into()]).collect(),
            ..Floor::default()
        },
        brokered: None,
        private_tmp: None,
    }
}

/// The folders in which the run can use a file that it has made: change it, or with a gate, run it.
fn usable_folders(floor: &mut Floor, files: Files) -> &mut BTreeSet<BString> {
    match files {
        Files::Kernel | Files::Isolated => &mut floor.write,
        Files::Brokered => &mut floor.read,
    }
}

/// Makes and grants a folder in `tmpdir`, if that holds something closed and so could only be granted entry by entry.
fn add_private_tmp(floor: &mut Floor, files: Files, tmpdir: &[u8]) -> Option<PathBuf> {
    let is_split = floor
        .split
        .iter()
        .any(|(folder, _)| paths::is_within(tmpdir, folder));
    let folders = usable_folders(floor, files);
    let is_granted = paths::ancestors(tmpdir).any(|above| folders.contains(BStr::new(above)));
    if !is_split || is_granted {
        return None;
    }
    let private = tempfile::Builder::new()
        .prefix("warden-")
        .tempdir_in(as_path(tmpdir))
        .ok()?
        .keep();
    folders.insert(bytes_of(&private));
    Some(private)
}

/// `readable` are further paths that the run may read.
pub fn prepare(
    policy: &Policy,
    facts: &dyn Facts,
    landlock: u32,
    files: Files,
    program: &OsStr,
    readable: BTreeSet<BString>,
    state: &Path,
) -> Result<Prepared> {
    if files == Files::Kernel
        && let Some(rule) = policy.lock()
    {
        bail!(
            "the system policy is locked ({rule}), and --files kernel cannot keep to it: Landlock alone \
             can neither hide a file in a granted folder nor ask about one. Leave that option out"
        );
    }
    let machine = Machine::default();
    let missing = policy.missing_folders(facts);
    for folder in &missing {
        // Where this fails, the tool that wants the folder says so.
        let _ = std::fs::create_dir_all(as_path(folder));
    }
    // The given facts may remember those folders as missing.
    let facts = if missing.is_empty() { facts } else { &machine };
    let is_brokered = files == Files::Brokered;
    let mut floor = if is_brokered {
        policy.brokered_floor(facts)
    } else {
        policy.floor(facts)
    };
    let private_tmp = add_private_tmp(&mut floor, files, &policy.context().tmpdir);
    let mut programs = own_programs(&machine);
    programs.extend(named_program(program, policy, &machine));
    floor.read.extend(programs.iter().cloned().chain(readable));
    let brokered = is_brokered.then(|| {
        let spares = spares::make(state, &mut floor.read);
        Brokered {
            readable: floor.read.clone(),
            programs,
            spares: spares.map(bytes_of),
        }
    });
    Ok(Prepared {
        landlock,
        files,
        brokered,
        floor,
        private_tmp,
    })
}
