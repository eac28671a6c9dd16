//! The commits that a push adds or overwrites. The remote is not asked, so they are counted against the last fetch.

use bstr::{BString, ByteSlice};
use warden_host::git::Git;
use warden_policy::git::intent::Push;
use warden_protocol::text::{self, counted};

use crate::tally::{Tally, commit_named, commits};

fn branch_of(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"refs/heads/").unwrap_or(name)
}

/// The remote and the refspec of a push that leaves one of them to git's settings.
fn by_default(git: &Git<'_>, named: Option<&BString>) -> Option<(BString, BString)> {
    let branch = git.line("symbolic-ref --quiet HEAD", &[])?;
    let remote = git.line(
        "for-each-ref --format=%(push:remotename)",
        std::slice::from_ref(&branch),
    )?;
    let usual = if remote.is_empty() {
        "origin".into()
    } else {
        remote
    };
    let remote = named.cloned().unwrap_or(usual);
    let tracking = git.line(
        "for-each-ref --format=%(push)",
        std::slice::from_ref(&branch),
    )?;
    let target = tracking
        .strip_prefix(&[b"refs/remotes/", remote.as_slice(), b"/"].concat()[..])
        .unwrap_or(&branch);
    let refspec = [&branch, &b":"[..], target].concat().into();
    Some((remote, refspec))
}

fn measure_ref(
    tally: &mut Tally<'_>,
    git: &Git<'_>,
    remote: &[u8],
    refspec: &[u8],
    rewrites: bool,
) -> Option<()> {
    let refspec = refspec.strip_prefix(b"+").unwrap_or(refspec);
    let (source, target) = refspec.split_once_str(":").unwrap_or((refspec, refspec));
    let target = if target == b"HEAD" {
        git.line("symbolic-ref --quiet HEAD", &[])?
    } else {
        target.into()
    };
    let place = [remote, b"/", branch_of(&target)].concat();
    let shown = text::visible(&place);
    let old = commit_named(git, &[b"refs/remotes/", &place[..]].concat());
    if source.is_empty() {
        let lost = commits(git, &[old?, "--not".into(), "--branches".into()])?;
        tally.list(
            format!(
                "Deletes {shown}, with {} that no branch here has",
                counted(lost.len(), "commit")
            ),
            lost,
        );
        return Some(());
    }
    let new = commit_named(git, source)?;
    let Some(old) = old else {
        let added = commits(
            git,
            &[new, "--not".into(), [b"--remotes=", remote].concat().into()],
        )?;
        let heading = match added.len() {
            0 => format!("Publishes {shown}, with no commit that the remote lacks"),
            count => format!(
                "Publishes up to {} as {shown}, which no fetch has seen",
                counted(count, "commit")
            ),
        };
        tally.list(heading, added);
        return Some(());
    };
    let overwritten = commits(git, &[format!("{new}..{old}").into()])?;
    if rewrites {
        tally.list(
            format!(
                "Overwrites {} on {shown}, as of the last fetch",
                counted(overwritten.len(), "commit")
            ),
            overwritten,
        );
    } else if !overwritten.is_empty() {
        tally.say(format!(
            "{shown} has {} that this lacks, so the remote should reject it",
            counted(overwritten.len(), "commit")
        ));
    }
    let added = commits(git, &[format!("{old}..{new}").into()])?;
    tally.list(
        format!("Adds {} to {shown}", counted(added.len(), "commit")),
        added,
    );
    Some(())
}

pub fn measure(tally: &mut Tally<'_>, push: &Push) -> Option<()> {
    let git = tally.git(&push.folder)?;
    let Some(refspecs) = &push.refspecs else {
        let unpublished = commits(
            &git,
            &["--branches", "--tags", "--not", "--remotes"].map(BString::from),
        )?;
        tally.list(
            format!(
                "May publish {} that no remote has",
                counted(unpublished.len(), "commit")
            ),
            unpublished,
        );
        // Which tags and branches the remote has is not known.
        return None;
    };
    match (&push.remote, &refspecs[..]) {
        (Some(remote), refspecs @ [_, ..]) => refspecs
            .iter()
            .try_for_each(|refspec| measure_ref(tally, &git, remote, refspec, push.rewrites)),
        (named, _) => {
            let (remote, refspec) = by_default(&git, named.as_ref())?;
            measure_ref(tally, &git, &remote, &refspec, push.rewrites)
        }
    }
}
