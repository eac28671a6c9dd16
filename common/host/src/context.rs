//! Finds the places that a policy refers to: the workspace, its repository, and warden's own files.

use std::path::Path;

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
    let context = Context {
        start_folders: paths::ancestors(&start)
            .take_while(is_inside)
            .map(BString::from)
            .collect(),
        git_folders: None,
        git_remotes: Vec::new(),
        git_hooks: Vec::new(),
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
        profile: None,
        zone: None,
        command: Vec::new(),
        terms: None,
    };
    let mut context = warden_policy::git::repository::describe(context, &machine);
    AddedRemotes::new(&user.state).exclude_from(&mut context);
    context
}

/// `check` with a `~` at the start of its path read as `home`, since no shell may have done that.
pub fn with_home(mut check: Check, home: &[u8]) -> anyhow::Result<Check> {
    if let Check::File { path, .. } = &mut check {
        anyhow::ensure!(!path.is_empty(), "the path is empty");
        *path = paths::expand_home(home, path);
    }
    Ok(check)
}
