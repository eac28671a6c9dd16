//! Finds the places that a policy refers to: the workspace, its repository, and warden's own files.

use crate::marks::Marks;
use std::path::Path;
use warden_policy::git::repository;
use warden_policy::hosts::{self, PUBLIC_FORGE, forge_login_file};
use warden_policy::owners_setup;

use bstr::BString;
use warden_policy::{Facts, FileKind, paths};
use warden_protocol::places::{self, UserFolders};
use warden_protocol::{Check, Context};

use crate::{AddedRemotes, Machine, bytes_of};

/// The context of a command started in `folder`, whose user layer is the file `user_policy`.
pub fn discover(folder: &Path, user: &UserFolders, user_policy: &Path) -> Context {
    let machine = Machine::default();
    let resolve = |path: &Path| machine.resolve(&paths::attach(&bytes_of(folder), &bytes_of(path)));
    let (start, home) = (resolve(folder), resolve(&user.home));
    let mut candidates = paths::ancestors(&start)
        .take_while(|folder| !paths::is_within(&home, folder))
        .peekable();
    let own_folder = candidates.peek().copied();
    let top = candidates.find(
        |folder| match machine.kind(&paths::attach(folder, b".git")) {
            Some(FileKind::Folder) => machine.kind(&paths::attach(folder, b".git/HEAD")).is_some(),
            kind => kind.is_some(),
        },
    );
    let workspace = top.or(own_folder).map(BString::from);

    let programs = places::program_paths().unwrap_or_default();
    let policies = [Path::new(places::SYSTEM_CONFIG), &user.config, user_policy].map(resolve);
    let frozen = programs.iter().map(|path| resolve(path)).chain(policies);
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, bytes_of(value))));
    let is_inside = |folder: &&[u8]| {
        workspace
            .as_ref()
            .is_some_and(|top| paths::is_beneath(folder, top))
    };
    let marks = Marks::new(&user.state);
    let context = Context {
        start_folders: paths::ancestors(&start)
            .take_while(is_inside)
            .map(BString::from)
            .collect(),
        caches: marks.caches(),
        tmpdir: resolve(
            Some(std::env::temp_dir().as_path())
                .filter(|folder| folder.is_absolute())
                .unwrap_or(Path::new("/tmp")),
        ),
        config: resolve(&user.config),
        sealed: [
            &user.state,
            Path::new(places::SYSTEM_STATE),
            Path::new(places::SYSTEM_RUNTIME),
        ]
        .map(resolve)
        .into(),
        frozen: frozen
            .chain(
                workspace
                    .iter()
                    .map(|workspace| paths::attach(workspace, b".warden")),
            )
            .collect(),
        variables: variables.collect(),
        home,
        workspace,
        ..Context::default()
    };
    let added = AddedRemotes::new(&user.state);
    let context = repository::describe(context, &machine, &|context, url| !added.has(context, url));
    let mut context = owners_setup::describe(context, &machine, &|named| marks.vouches_for(named));
    context.forges = forges(&context, &machine);
    context.engine = crate::engine::find(&context);
    context
}

/// The hosts that `gh` is logged in to, by its file or by a variable.
fn forges(context: &Context, facts: &dyn Facts) -> Vec<String> {
    let logins = facts.read(&forge_login_file(context)).unwrap_or_default();
    let text = String::from_utf8_lossy(crate::without_bom(&logins)).into_owned();
    let mut hosts: Vec<String> = text
        .lines()
        .filter_map(|line| hosts::canonical(line.trim_end().strip_suffix(':')?))
        .collect();
    if ["GH_TOKEN", "GITHUB_TOKEN"]
        .iter()
        .any(|name| context.variables.contains_key(*name))
    {
        hosts.push(PUBLIC_FORGE.into());
    }
    hosts
}

/// `check` with a `~` at the start of its path read as `home`, since no shell may have done that.
pub fn with_home(mut check: Check, home: &[u8]) -> anyhow::Result<Check> {
    if let Check::File { path, .. } = &mut check {
        anyhow::ensure!(!path.is_empty(), "the path is empty");
        *path = paths::expand_home(home, path);
    }
    Ok(check)
}
