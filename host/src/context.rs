//! Finds the places that a policy refers to: the workspace, its repository, and warden's own files.

use std::path::Path;

use bstr::{BString, ByteSlice};
use warden_policy::{Facts, FileKind, git, paths};
use warden_protocol::places::{self, UserFolders};
use warden_protocol::{Check, Context};

use crate::{Machine, bytes_of};

/// The folders of a linked worktree or submodule. The `.git` file that names them is the agent's to
/// edit, so they count only if the repository points back at this work tree.
fn git_folders(workspace: &[u8], machine: &Machine) -> Option<(BString, BString)> {
    let pointer = paths::attach(workspace, b".git");
    let target = |folder: &[u8], text: &[u8]| machine.resolve(&paths::attach(folder, text.trim_ascii()));
    let own = target(workspace, machine.read(&pointer)?.strip_prefix(b"gitdir:")?);
    let read = |name: &str| machine.read(&paths::attach(&own, name.as_bytes()));
    if let Some(back) = read("gitdir") {
        let mut above = paths::ancestors(&own).skip(1);
        let (list, shared) = above.next().zip(above.next())?;
        let is_repository =
            paths::name(list) == b"worktrees" && machine.kind(&paths::attach(shared, b"HEAD")).is_some();
        return (is_repository && target(&own, &back) == pointer).then(|| (own.clone(), shared.into()));
    }
    let config = read("config")?;
    let back = config.lines().find_map(|line| line.trim_ascii().strip_prefix(b"worktree = "))?;
    (target(&own, back) == workspace && own.contains_str("/modules/")).then(|| (own.clone(), own))
}

/// Where a repository keeps hooks or settings outside its git folder, by a setting or a link.
fn git_hooks(
    workspace: &[u8],
    git_folder: &[u8],
    settings: Vec<git::Setting>,
    home: &[u8],
    machine: &Machine,
) -> Vec<BString> {
    let named = |git::Setting { key, value }| {
        let is_include = key.starts_with(b"include") && key.ends_with(b".path");
        let base = (key == "core.hookspath").then_some(workspace).or(is_include.then_some(git_folder))?;
        Some(
            paths::relative(&value, b"~")
                .map_or_else(|| paths::attach(base, &value), |rest| paths::attach(home, rest)),
        )
    };
    let hooks = paths::attach(git_folder, b"hooks");
    let links = machine.list(&hooks).into_iter().filter(|(_, kind)| *kind == FileKind::Link);
    let places =
        settings.into_iter().filter_map(named).chain(links.map(|(name, _)| paths::attach(&hooks, &name)));
    let places = places.chain([hooks.clone()]).map(|place| machine.resolve(&place));
    places
        .filter(|place| {
            *place != hooks && !paths::is_within(workspace, place) && !place.starts_with(b"/dev/")
        })
        .collect()
}

/// The context of a command started in `folder`, whose user layer is the file `user_policy`.
pub fn discover(folder: &Path, user: &UserFolders, user_policy: &Path) -> Context {
    let machine = Machine::default();
    let resolve = |path: &Path| machine.resolve(&paths::attach(&bytes_of(folder), &bytes_of(path)));
    let (start, home) = (resolve(folder), resolve(&user.home));
    let mut candidates =
        paths::ancestors(&start).take_while(|folder| !paths::is_within(&home, folder)).peekable();
    let own_folder = candidates.peek().copied();
    let top = candidates.find(|folder| match machine.kind(&paths::attach(folder, b".git")) {
        Some(FileKind::Folder) => machine.kind(&paths::attach(folder, b".git/HEAD")).is_some(),
        kind => kind.is_some(),
    });
    let workspace = top.or(own_folder).map(BString::from);

    let programs = std::env::current_exe()
        .into_iter()
        .flat_map(|program| ["warden", "wardend"].map(|name| program.with_file_name(name)));
    let policies = [Path::new(places::SYSTEM_CONFIG), &user.config, user_policy].map(resolve);
    let frozen = programs.map(|program| resolve(&program)).chain(policies);
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, bytes_of(value))));
    let git_folders = workspace.as_ref().and_then(|workspace| git_folders(workspace, &machine));
    let shared = git_folders.as_ref().map(|(_, shared)| shared.clone());
    let git_folder = shared.or_else(|| workspace.as_ref().map(|top| paths::attach(top, b".git")));
    let settings = git_folder
        .as_ref()
        .and_then(|folder| git::parse(&machine.read(&paths::attach(folder, b"config"))?))
        .unwrap_or_default();
    let is_remote =
        |git::Setting { key, .. }: &&git::Setting| key.starts_with(b"remote.") && key.ends_with(b".url");
    let git_remotes = settings
        .iter()
        .filter(is_remote)
        .map(|setting| setting.value.to_string())
        .filter(|url| url.contains("://"))
        .collect();
    let git_hooks = workspace
        .as_ref()
        .zip(git_folder)
        .map(|(top, folder)| git_hooks(top, &folder, settings, &home, &machine));
    Context {
        git_folders,
        git_remotes,
        git_hooks: git_hooks.unwrap_or_default(),
        tmpdir: resolve(
            Some(std::env::temp_dir().as_path())
                .filter(|folder| folder.is_absolute())
                .unwrap_or(Path::new("/tmp")),
        ),
        config: resolve(&user.config),
        sealed: [&user.state, Path::new(places::SYSTEM_STATE), Path::new(places::SYSTEM_RUNTIME)]
            .map(resolve)
            .into(),
        frozen: frozen
            .chain(workspace.iter().map(|workspace| paths::attach(workspace, b".warden")))
            .collect(),
        variables: variables.collect(),
        home,
        workspace,
        profile: None,
        zone: None,
        command: Vec::new(),
        terms: None,
    }
}

/// `check` with a `~` at the start of its path read as `home`, since no shell may have done that.
pub fn with_home(mut check: Check, home: &[u8]) -> anyhow::Result<Check> {
    if let Check::File { path, .. } = &mut check {
        anyhow::ensure!(!path.is_empty(), "the path is empty");
        if let Some(rest) = paths::relative(path, b"~") {
            *path = paths::attach(home, rest);
        }
    }
    Ok(check)
}
