//! What the workspace's repository says about itself: its git folders, its remotes, and where it keeps code that git runs.

use std::collections::HashSet;

use bstr::{BString, ByteSlice};
use warden_protocol::{Context, GitIdentity, Named, NamedKind};

use super::config::{Setting, parse};
use super::refs::WorkTree;
use super::remotes::{self, Rewrite};
use crate::{Facts, FileKind, paths};

/// How many files and folders are looked at, at most.
const MAX_FILES: usize = 1024;

/// The git folders, where they are not a plain `.git`. What leads to them is the agent's to edit, so one outside the
/// workspace counts only if the repository points back at this work tree.
fn git_folders(workspace: &[u8], facts: &dyn Facts) -> Option<(BString, BString)> {
    let pointer = paths::attach(workspace, b".git");
    let target =
        |folder: &[u8], text: &[u8]| facts.resolve(&paths::attach(folder, text.trim_ascii()));
    let own = match facts.read(&pointer) {
        Some(text) => target(workspace, text.strip_prefix(b"gitdir:")?),
        None => Some(facts.resolve(&pointer)).filter(|own| *own != pointer)?,
    };
    let read = |name: &str| facts.read(&paths::attach(&own, name.as_bytes()));
    if let Some(back) = read("gitdir") {
        let mut above = paths::ancestors(&own).skip(1);
        let (list, shared) = above.next().zip(above.next())?;
        let is_repository = paths::name(list) == b"worktrees"
            && facts.kind(&paths::attach(shared, b"HEAD")).is_some();
        return (is_repository && target(&own, &back) == pointer)
            .then(|| (own.clone(), shared.into()));
    }
    let config = read("config")?;
    let mut backs = config
        .lines()
        .filter_map(|line| line.trim_ascii().strip_prefix(b"worktree = "));
    let is_submodule = backs
        .next()
        .is_some_and(|back| target(&own, back) == workspace)
        && own.contains_str("/modules/");
    (is_submodule || paths::is_beneath(&own, workspace)).then(|| (own.clone(), own))
}

/// Goes through settings as git would, and notes each place that they lead it to.
struct Survey<'a> {
    facts: &'a dyn Facts,
    home: &'a [u8],
    seen: HashSet<BString>,
    places: Vec<BString>,
    /// What the files that were read name, whoever wrote those.
    named: Vec<Named>,
}

/// The settings whose value is a file or a folder that git reads as it is.
const PATH_SETTINGS: &str = "core.excludesfile core.attributesfile core.hookspath commit.template init.templatedir \
    mailmap.file blame.ignorerevsfile gpg.ssh.allowedsignersfile http.sslcainfo diff.orderfile";

impl Survey<'_> {
    fn place(&self, base: &[u8], value: &[u8]) -> BString {
        self.facts
            .resolve(&paths::attach(base, &paths::expand_home(self.home, value)))
    }

    /// The settings of these files and of all that they include, on any condition.
    fn settings(&mut self, mut files: Vec<BString>) -> Vec<Setting> {
        let mut found = Vec::new();
        while let Some(file) = files.pop().filter(|_| self.seen.len() < MAX_FILES) {
            if !self.seen.insert(file.clone()) {
                continue;
            }
            self.follow(&file);
            let Some(settings) = self.facts.read(&file).and_then(|text| parse(&text)) else {
                continue;
            };
            for Setting { key, value } in &settings {
                if key.starts_with(b"include") && key.ends_with(b".path") {
                    let included = self.place(&paths::join(&file, b".."), value);
                    self.places.push(included.clone());
                    self.named.push(Named {
                        path: included.clone(),
                        by: self.facts.resolve(&file),
                        kind: NamedKind::GitSettings,
                    });
                    files.push(included);
                } else if PATH_SETTINGS.split_whitespace().any(|name| key == name)
                    && (value.starts_with(b"/") || value.starts_with(b"~/"))
                {
                    self.named.push(Named {
                        path: self.place(b"/", value),
                        by: self.facts.resolve(&file),
                        kind: NamedKind::Plain,
                    });
                }
            }
            found.extend(settings);
        }
        found
    }

    /// Notes where `path` leads, if that is elsewhere.
    fn follow(&mut self, path: &[u8]) {
        self.places
            .extend(Some(self.facts.resolve(path)).filter(|place| place != path));
    }

    /// Surveys a repository and its submodules, and returns its own settings. `top` is its work tree, if that is known.
    fn repository(
        &mut self,
        top: Option<&[u8]>,
        own: &[u8],
        shared: &[u8],
        users: &[Setting],
    ) -> Vec<Setting> {
        let settings = self.settings(vec![
            paths::attach(own, b"config.worktree"),
            paths::attach(shared, b"config"),
        ]);
        let named = settings
            .iter()
            .rfind(|setting| setting.key == "core.worktree");
        let Some(top) = top
            .map(BString::from)
            .or_else(|| Some(self.place(own, &named?.value)))
        else {
            return settings;
        };
        let usual = paths::attach(shared, b"hooks");
        let chosen = users
            .iter()
            .chain(&settings)
            .filter(|setting| setting.key == "core.hookspath");
        let chosen = chosen.map(|setting| self.place(&top, &setting.value));
        let chosen: Vec<_> = chosen
            .filter(|folder| *folder != usual && !paths::is_within(&top, folder))
            .collect();
        self.places.extend(chosen.clone());
        for folder in chosen.into_iter().chain([usual]) {
            self.follow(&folder);
            let links = self
                .facts
                .list(&folder)
                .into_iter()
                .filter(|(_, kind)| *kind == FileKind::Link);
            links.for_each(|(name, _)| self.follow(&paths::attach(&folder, &name)));
        }
        let mut folders = vec![paths::attach(own, b"modules")];
        // A submodule's name may have slashes.
        while let Some(folder) = folders.pop().filter(|_| self.seen.len() < MAX_FILES) {
            if self.facts.kind(&paths::attach(&folder, b"HEAD")).is_some() {
                self.repository(None, &folder, &folder, users);
            } else {
                let inner = self
                    .facts
                    .list(&folder)
                    .into_iter()
                    .filter(|(_, kind)| *kind == FileKind::Folder);
                folders.extend(inner.map(|(name, _)| paths::attach(&folder, &name)));
                self.seen.insert(folder);
            }
        }
        settings
    }
}

/// The files of the system's and the user's git settings.
fn user_files(context: &Context) -> Vec<BString> {
    let variable = |name: &str| {
        context
            .variables
            .get(name)
            .filter(|value| value.starts_with(b"/"))
            .cloned()
    };
    let config =
        variable("XDG_CONFIG_HOME").unwrap_or_else(|| paths::attach(&context.home, b".config"));
    let usual = || {
        vec![
            paths::attach(&context.home, b".gitconfig"),
            paths::attach(&config, b"git/config"),
        ]
    };
    let own = variable("GIT_CONFIG_GLOBAL").map_or_else(usual, |file| vec![file]);
    [own, vec!["/etc/gitconfig".into()]].concat()
}

fn identity(settings: &[Setting], context: &Context) -> GitIdentity {
    let values = |key: &str, variable: &str| {
        let written = settings
            .iter()
            .filter(|setting| setting.key == key)
            .map(|setting| &setting.value);
        written
            .chain(context.variables.get(variable))
            .map(BString::to_string)
            .collect()
    };
    GitIdentity {
        ssh_commands: values("core.sshcommand", "GIT_SSH_COMMAND"),
        signing_keys: values("user.signingkey", ""),
        emails: values("user.email", "GIT_COMMITTER_EMAIL"),
    }
}

/// Each remote as it is written, and as any rule may rewrite it.
fn remotes(own: &[Setting], users: &[Setting], is_owners: impl Fn(&str) -> bool) -> Vec<String> {
    let mut urls: Vec<String> = remotes::written(own, "remote.")
        .filter(|url| is_owners(url))
        .collect();
    let rules = Rewrite::all(own)
        .filter(|rule| is_owners(&rule.to_string()))
        .chain(Rewrite::all(users));
    let rewritten: Vec<String> = rules
        .flat_map(|rule| Vec::from_iter(urls.iter().filter_map(|url| rule.apply(url))))
        .collect();
    urls.extend(rewritten);
    urls
}

/// Fills in all that the context says about git. `is_owners` tells a remote or a rule for URLs from one that a run added.
pub fn describe(
    mut context: Context,
    facts: &dyn Facts,
    is_owners: &dyn Fn(&Context, &str) -> bool,
) -> Context {
    let home = context.home.clone();
    let mut survey = Survey {
        facts,
        home: &home,
        seen: HashSet::new(),
        places: Vec::new(),
        named: Vec::new(),
    };
    let users = survey.settings(user_files(&context));
    context.named.append(&mut survey.named);
    context
        .naming
        .extend(survey.seen.iter().map(|file| facts.resolve(file)));
    let Some(workspace) = context.workspace.clone() else {
        return context;
    };
    context.git_folders = git_folders(&workspace, facts);
    let plain = paths::attach(&workspace, b".git");
    let (own, shared) = context
        .git_folders
        .clone()
        .unwrap_or((plain.clone(), plain));
    let settings = survey.repository(Some(&workspace), &own, &shared, &users);
    let mut places = survey.places;
    places.retain(|place| !paths::is_within(&workspace, place) && !place.starts_with(b"/dev/"));
    places.sort();
    places.dedup();
    let included = survey
        .named
        .into_iter()
        .filter(|named| named.kind == NamedKind::GitSettings);
    Context {
        git_includes: included
            .map(|named| named.path)
            .filter(|path| places.contains(path))
            .collect(),
        git_hooks: places,
        git_remotes: remotes(&settings, &users, |url| is_owners(&context, url)),
        git_head: WorkTree {
            top: workspace,
            own,
            shared,
        }
        .checked_out(facts),
        git_identity: identity(&[users, settings].concat(), &context),
        ..context
    }
}
