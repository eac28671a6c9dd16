//! What a run gets when it opens a masked file, and what it may do with that file's name.

use std::io::{self, Write};

use bstr::{BString, ByteSlice};
use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use rustix::fs::{MemfdFlags, OFlags};
use warden_host::Pinned;
use warden_policy::masking::{Format, MAX_MASKED};
use warden_policy::operations::{Actor, Basis, FileObjection, FileOp, FileRuling};
use warden_policy::{Access, Category, Exception, Subject, Verdict, paths};
use warden_protocol::{AllowRule, Decision, text};
use warden_sys::procfs;

use super::judge::FileJudge;
use super::whole_file::content;
use crate::files::outcome::{Done, Halt};
use crate::files::place::Place;
use crate::run::identity;
use crate::secrets::Shown;

/// The commands of git that only show a blob or check it out. Any other might store a masked one under the real one's name.
const SHOWING: &str = "show cat-file diff diff-index diff-files diff-tree log grep blame status stash checkout checkout-index \
    restore reset switch read-tree apply commit add rm ls-files ls-tree update-index write-tree merge rebase";

/// A memory file with this content, open for reading.
pub fn copy_of(real: &Pinned, content: &[u8], flags: OFlags) -> Result<Done, Halt> {
    let memory = Pinned::of(rustix::fs::memfd_create(
        "warden-masked",
        MemfdFlags::CLOEXEC,
    )?)?;
    memory.open(OFlags::WRONLY)?.write_all(content)?;
    Ok(Done::StandIn(
        memory.open(OFlags::RDONLY)?.into(),
        real.again()?.into(),
        flags,
    ))
}

/// A masked file, by the name that makes it one.
pub struct Masked<'a> {
    judge: &'a FileJudge<'a>,
    pub path: BString,
    /// The objection to reading the real file.
    objection: FileObjection,
}

impl<'a> Masked<'a> {
    fn by_name(judge: &'a FileJudge<'a>, path: &[u8], file: Option<&Pinned>) -> Option<Self> {
        if !judge.policy.is_masked_if_granted(path) {
            return None;
        }
        let objection = match judge.rule_on(FileOp::Read, path, file) {
            FileRuling::Masked(objection) => *objection,
            // A yes to its folder is one to the masked copy.
            FileRuling::Objection(objection) if objection.verdict.category == Category::Secret => {
                let ungranted = FileObjection {
                    basis: Basis::Category(Category::Ungranted),
                    ..*objection.clone()
                };
                judge.is_covered(&ungranted).then_some(*objection)?
            }
            _ => return None,
        };
        Some(Self {
            judge,
            path: path.into(),
            objection,
        })
    }

    /// Gives `None` if the file at this place is not masked, or is not for this caller.
    pub fn at(judge: &'a FileJudge<'a>, place: &Place) -> Option<Self> {
        let file = place.found.as_ref();
        if file.is_some_and(|file| !file.kind().is_file()) {
            return None;
        }
        let by_alias = || {
            let found = place
                .aliases
                .iter()
                .find_map(|alias| Self::by_name(judge, alias, file))?;
            judge
                .policy
                .is_granted(&place.path, Access::Read)
                .then_some(found)
        };
        let masked = Self::by_name(judge, &place.path, file).or_else(by_alias)?;
        (!judge.is_given_to_caller(&masked.path)).then_some(masked)
    }

    pub fn format(&self) -> Format {
        self.judge.policy.mask_format(&self.path)
    }

    /// Goes on only on the owner's yes to this one use of the real file. A rule would unmask it for every use.
    pub fn require_real(&self, reason: &str) -> Result<(), Halt> {
        self.require(reason, None)
    }

    fn require(&self, reason: &str, allow_rule: Option<AllowRule>) -> Result<(), Halt> {
        let verdict = Verdict {
            reason: reason.into(),
            allow_rule,
            ..self.objection.verdict.clone()
        };
        self.judge.require(Some(FileObjection {
            verdict,
            ..self.objection.clone()
        }))
    }

    /// The file's content, and what the run may see of that. The vault knows its secrets from then on.
    pub fn look(&self, file: &Pinned) -> Result<(Vec<u8>, Shown), Halt> {
        let FileJudge {
            policy,
            approvals,
            caller,
            ..
        } = *self.judge;
        let real = match content(file) {
            Err(error) if error.raw_os_error() == Some(libc::EFBIG) => {
                return Ok((Vec::new(), Shown::Nothing));
            }
            real => real?,
        };
        if approvals
            .secrets
            .is_plainly_harmless(policy, &self.path, &real)
        {
            return Ok((real, Shown::AsItIs));
        }
        caller.need_to_wait()?;
        let shown = approvals.secrets.show(policy, &self.path, &real);
        Ok((real, shown))
    }

    /// Why a masked copy would do harm in this caller's hands.
    fn harm_of_copy(&self) -> Option<&'static str> {
        let FileJudge {
            policy,
            approvals,
            caller,
            ..
        } = *self.judge;
        if !policy.is_in_workspace(&self.path)
            || warden_policy::git::folder_of(&self.path, policy.context()).is_some()
        {
            return None;
        }
        let mut words = caller.arguments();
        let folder = procfs::link(caller.call.tid, "cwd").ok()?;
        *words.first_mut()? = paths::name(&caller.program()?).into();
        // Git has moved to the top of its work tree, and a path in its arguments is from where it was started.
        let started_in = procfs::process_of(caller.call.tid)
            .and_then(|process| procfs::link(process.parent, "cwd"))
            .ok()?;
        if [folder, started_in]
            .iter()
            .any(|folder| policy.stores_in_git(&words, folder, &self.path))
        {
            return Some(
                "git would store its secrets, or placeholders for them; have git ignore the file, or name the others",
            );
        }
        let is_deploying = approvals.grants.lock().has_approved(
            &Category::Cloud,
            &approvals.run.lineage_test(caller.call.tid),
        );
        is_deploying.then_some(
            "this command changes a live service, which must not get placeholders for its secrets",
        )
    }

    /// What the caller reads, or `None` if it gets the real file.
    pub fn view(&self, file: &Pinned) -> Result<Option<Vec<u8>>, Halt> {
        let FileJudge {
            policy,
            approvals,
            caller,
            ..
        } = *self.judge;
        match self.look(file)? {
            // The owner may fill it in while the run has it open.
            (real, Shown::AsItIs) => Ok((self.format() == Format::Dotenv
                && policy.is_in_workspace(&self.path))
            .then_some(real)),
            (_, Shown::Nothing) => self
                .require(
                    "it may hold secrets, and warden cannot mask it with certainty",
                    self.objection.verdict.allow_rule.clone(),
                )
                .map(|()| None),
            (_, Shown::Masked(shown)) => match self.harm_of_copy() {
                Some(reason) => self.require_real(reason).map(|()| None),
                // Its placeholder is swapped wherever it comes from, so nobody has to be watched for it.
                None if self.format() == Format::SignIn => Ok(Some(shown)),
                None => {
                    approvals
                        .secrets
                        .note_reader(identity(&procfs::process_of(caller.call.tid)?));
                    Ok(Some(shown))
                }
            },
        }
    }

    /// Judges giving the file another name. Its secrets must stay masked there.
    pub fn may_move(&self, file: &Pinned, to: &[u8]) -> Result<(), Halt> {
        let FileJudge {
            policy, approvals, ..
        } = *self.judge;
        let (real, shown) = self.look(file)?;
        let stays_masked = policy.is_masked(to) && policy.is_in_workspace(to);
        let format = policy.mask_format(to);
        let is_safe = match shown {
            Shown::AsItIs => true,
            _ if format == self.format() => stays_masked,
            Shown::Masked(_) => {
                stays_masked
                    && approvals
                        .secrets
                        .with_vault(|vault| vault.stays_hidden(&self.path, &real, format))
            }
            Shown::Nothing => false,
        };
        if is_safe {
            Ok(())
        } else {
            self.require_real("it may hold secrets, which would not be masked under the new name")
        }
    }
}

/// The objection to content in which the values under these keys are left only as their placeholders.
pub fn object_to_loss(path: &[u8], written: &[u8], keys: &[String]) -> FileObjection {
    let keys = text::visible(keys.join(", "));
    let reason = format!(
        "a placeholder would take the place of a real value ({keys}), since it is no longer under its own key"
    );
    FileObjection::to_content(
        path,
        written,
        Verdict::new(Decision::Ask, Subject::file(path, Access::Write), reason),
    )
}

/// The objection to a file of git's that holds the uncommitted secret at `path`.
pub fn object_to_blob(file: &[u8], path: &[u8]) -> FileObjection {
    let reason = format!(
        "it holds the secrets of {}, which is staged or stashed",
        text::visible(path)
    );
    let verdict = Verdict {
        category: Category::Secret,
        ..Verdict::new(Decision::Ask, Subject::file(file, Access::Read), reason)
    };
    FileObjection::new(file, FileOp::Read, verdict)
}

/// What the caller reads of a loose object that holds the uncommitted secret at `path`, or `None` if it gets the real one.
fn view_of_blob(
    judge: &FileJudge<'_>,
    place: &Place,
    path: &[u8],
) -> Result<Option<Vec<u8>>, Halt> {
    judge.caller.need_to_wait()?;
    let object = decompress_to_vec_zlib_with_limit(&content(place.file()?)?, 2 * MAX_MASKED)
        .unwrap_or_default();
    let (header, real) = object.split_at(object.find_byte(0).map_or(0, |end| end + 1));
    let is_git = judge
        .caller
        .program()
        .is_some_and(|program| paths::name(&program) == b"git");
    let arguments = judge.caller.arguments();
    let is_showing = is_git
        && arguments
            .iter()
            .any(|word| SHOWING.split_whitespace().any(|name| word == name));
    match judge.approvals.secrets.show(judge.policy, path, real) {
        Shown::AsItIs if !header.is_empty() => Ok(None),
        Shown::Masked(shown) if is_showing => {
            Ok(Some(compress_to_vec_zlib(&[header, &shown].concat(), 1)))
        }
        _ => judge
            .require(Some(object_to_blob(&place.path, path)))
            .map(|()| None),
    }
}

/// Judges reading a file. Gives what the caller reads in its place, unless that is the file itself.
pub fn substitute(judge: &FileJudge<'_>, place: &Place) -> Result<Option<Vec<u8>>, Halt> {
    let file = place.file()?;
    if let Some(masked) = Masked::at(judge, place) {
        return masked.view(file);
    }
    if judge.may_read(place)? == Some(Exception::GitInclude) {
        // Git dies of an include that it cannot read.
        let length = usize::try_from(file.stat.stx_size).map_err(io::Error::other)?;
        return Ok(Some(vec![b'\n'; length.min(MAX_MASKED)]));
    }
    match judge.approvals.secrets.uncommitted.path_in(file) {
        Some(path) => view_of_blob(judge, place, path),
        None => Ok(None),
    }
}
