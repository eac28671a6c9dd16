//! From an objection to a yes or a refusal: earlier answers, the card, and the line for the agent.

use std::collections::HashSet;

use bstr::BString;
use sha2::{Digest, Sha256};
use warden_policy::Verdict;
use warden_protocol::mask::masked;
use warden_protocol::{
    Answer, Decision, Details, Event, Kind, Outcome, Question, Status, Wider, text,
};
use warden_sys::{Pid, procfs};

use crate::interruptions::is_interrupted;
use crate::notes::Note;
use crate::{Gate, lock};

/// Variables that change which code a program runs. `*` ends a prefix.
const CODE_VARIABLES: &str = "LD_* PATH HOME GIT_* BASH_ENV ENV NODE_OPTIONS PYTHONPATH PYTHONSTARTUP PERL5OPT RUBYOPT \
    JAVA_TOOL_OPTIONS RUSTC_WRAPPER SSH_ASKPASS";
/// Variables that change what a command acts on.
const TARGET_VARIABLES: &str = "GIT_DIR GIT_WORK_TREE DOCKER_HOST DOCKER_CONTEXT KUBECONFIG AWS_PROFILE AWS_REGION \
    AWS_ENDPOINT_URL TF_CLI_ARGS* TF_WORKSPACE PGHOST PGDATABASE DATABASE_URL npm_config_registry NPM_CONFIG_REGISTRY";
const MAX_PARENTS: usize = 8;

/// The answers that still count.
#[derive(Default)]
pub struct Grants {
    /// Each approved process, by id and start time, with what it was approved for.
    trees: Vec<(Pid, u64, Verdict)>,
    /// The keys of questions answered for the whole run.
    run: HashSet<String>,
}

impl Grants {
    pub fn from_notes(notes: &[Note]) -> Self {
        let mut grants = Self::default();
        notes.iter().for_each(|note| grants.take(note));
        grants
    }

    fn take(&mut self, note: &Note) {
        match note {
            Note::Tree(pid, started, verdict) => self.trees.push((*pid, *started, verdict.clone())),
            Note::Answered(key) => drop(self.run.insert(key.clone())),
            _ => {}
        }
    }
}

/// What the process was told.
pub struct Refused {
    pub line: String,
    pub is_owners_no: bool,
}

impl From<String> for Refused {
    fn from(line: String) -> Self {
        Self {
            line,
            is_owners_no: false,
        }
    }
}

/// Something that a process wants and the policy objects to.
pub struct Attempt {
    pub kind: Kind,
    /// The process whose tree a yes covers.
    pub pid: Pid,
    pub what: String,
    /// All that was judged, unshortened.
    pub exact: Vec<BString>,
    pub program: String,
    pub folder: String,
    pub objections: Vec<Verdict>,
    /// What a yes covers, where that is not the usual.
    pub grants: Option<String>,
    pub wider: Option<Wider>,
    /// See [`Question::follows`].
    pub follows: Option<String>,
}

impl Attempt {
    /// An attempt by a running process, other than starting a program.
    pub fn by(pid: Pid, verdict: Verdict) -> Self {
        let link = |name| text::visible(procfs::link(pid, name).unwrap_or_default());
        let (kind, what) = (verdict.kind, verdict.subject.clone());
        let exact = vec![
            what.as_str().into(),
            serde_json::to_vec(&verdict.target)
                .unwrap_or_default()
                .into(),
        ];
        Self {
            kind,
            pid,
            what,
            exact,
            program: link("exe"),
            folder: link("cwd"),
            objections: vec![verdict],
            grants: None,
            wider: None,
            follows: None,
        }
    }

    fn details(&self, verdict: &Verdict) -> Details {
        // A command can be refused over a file that it names.
        let about = if verdict.kind == self.kind {
            String::new()
        } else {
            format!("{}: ", verdict.subject)
        };
        Details {
            what: Some(self.what.clone()),
            program: Some(self.program.clone()),
            folder: Some(self.folder.clone()),
            pid: Some(self.pid),
            rule: Some(verdict.rule.clone()),
            reason: Some(masked(&format!("{about}{}", verdict.reason))),
            ..Details::default()
        }
    }
}

impl Gate {
    /// How to allow what `verdict` refuses.
    pub(crate) fn remedy(&self, verdict: &Verdict) -> String {
        verdict.remedy(&self.setup.user_policy)
    }

    /// Journals a refusal, and tells the process on its standard error. Returns that line.
    pub(crate) fn refuse(
        &self,
        attempt: &Attempt,
        verdict: &Verdict,
        remedy: String,
        card: Option<String>,
    ) -> String {
        let details = Details {
            remedy: Some(remedy.clone()),
            card,
            ..attempt.details(verdict)
        };
        let what = text::shortened(masked(&attempt.what), 300);
        let what = if attempt.kind == Kind::Command {
            format!("`{what}`")
        } else {
            what
        };
        let reason = details.reason.as_deref().unwrap_or_default();
        let line = format!(
            "warden: refused {what}: {reason} ({}). {}\n",
            verdict.rule,
            text::shortened(masked(&remedy), 500)
        );
        self.link
            .record(Event::now(attempt.kind.into(), Status::Denied, details));
        if !verdict.muted {
            self.tell(attempt.pid, line.clone());
        }
        line
    }

    /// Whether the run has pointed this process at another repository, cluster, account or database.
    pub(crate) fn is_redirected(&self, pid: Pid) -> bool {
        !self.changed_variables(pid, &[TARGET_VARIABLES]).is_empty()
    }

    /// The variables in these lists that differ from the launcher's.
    fn changed_variables(&self, pid: Pid, lists: &[&str]) -> Vec<String> {
        let is_telling = |name: &str| {
            lists
                .iter()
                .flat_map(|list| list.split_whitespace())
                .any(|known| {
                    known
                        .strip_suffix('*')
                        .map_or(known == name, |prefix| name.starts_with(prefix))
                })
        };
        let changed = |entry: Vec<u8>| {
            let (name, value) = bstr::ByteSlice::split_once_str(entry.as_slice(), "=")?;
            let name = str::from_utf8(name).ok().filter(|name| is_telling(name))?;
            self.setup
                .context
                .variables
                .get(name)
                .is_none_or(|original| original != value)
                .then(|| text::visible(&entry))
        };
        let is_own = |entry: &Vec<u8>| !self.setup.network.given.iter().any(|given| given == entry);
        procfs::strings(pid, "environ")
            .unwrap_or_default()
            .into_iter()
            .filter(is_own)
            .filter_map(changed)
            .collect()
    }

    pub(crate) fn question(&self, attempt: &Attempt, verdict: &Verdict) -> Question {
        let environment = self.changed_variables(attempt.pid, &[CODE_VARIABLES, TARGET_VARIABLES]);
        let rules = attempt.objections.iter().map(|objection| &objection.reason);
        let texts = [&attempt.program, &attempt.folder]
            .into_iter()
            .chain(&environment)
            .chain(rules)
            .map(String::as_bytes);
        let digests = attempt
            .exact
            .iter()
            .map(|word| word.as_slice())
            .chain(texts)
            .map(Sha256::digest);
        let brief = |text: String| text::shortened(masked(&text), 400);
        let above = procfs::lineage(attempt.pid).skip(usize::from(attempt.kind == Kind::Command));
        let parents = above
            .take_while(|process| process.pid != self.keeper)
            .take(MAX_PARENTS);
        let mut reasons: Vec<&str> = attempt
            .objections
            .iter()
            .map(|objection| objection.reason.as_str())
            .collect();
        reasons.dedup();
        let usual = match (attempt.kind, &verdict.covers) {
            (Kind::Command, None) => "this command, and whatever it starts that would ask",
            (Kind::Command, Some(_)) => "this command and its own helpers",
            _ => "this program and what it starts",
        };
        let policy = self.policy();
        // A rule cannot name a variable.
        let always = if attempt.kind == Kind::Command && self.is_redirected(attempt.pid) {
            None
        } else {
            policy.always(&attempt.objections, &self.setup.user_policy, &self.machine)
        };
        Question {
            key: hex::encode(digests.fold(Sha256::new(), Sha256::chain_update).finalize()),
            kind: attempt.kind,
            what: masked(&attempt.what),
            program: attempt.program.clone(),
            folder: attempt.folder.clone(),
            rule: verdict.rule.clone(),
            reason: masked(&reasons.join("; ")),
            risk: verdict.risk,
            parents: parents
                .map(|process| {
                    brief(text::command_line(
                        &procfs::strings(process.pid, "cmdline").unwrap_or_default(),
                    ))
                })
                .collect(),
            environment: environment.into_iter().take(32).map(brief).collect(),
            grants: attempt.grants.clone().unwrap_or(usual.into()),
            wider: attempt.wider.clone(),
            approvers: policy.approvers.clone(),
            always,
            project: Some(text::visible(policy.context().project())),
            follows: attempt.follows.clone(),
        }
    }

    /// The approved processes whose yes covers this category by name.
    pub(crate) fn approved_for(&self, category: &str) -> Vec<(Pid, u64)> {
        let covers = |(.., verdict): &&(Pid, u64, Verdict)| {
            verdict
                .covers
                .iter()
                .flatten()
                .any(|covered| covered == category)
        };
        lock(&self.grants)
            .trees
            .iter()
            .filter(covers)
            .map(|(pid, started, _)| (*pid, *started))
            .collect()
    }

    /// Drops the objections that a yes to this process or one above it has answered.
    fn apply_tree_grants(&self, attempt: &mut Attempt) {
        let holders = self.holders(attempt.pid);
        let grants = lock(&self.grants);
        let above = |(pid, started, _): &&(Pid, u64, Verdict)| holders.contains(&(*pid, *started));
        attempt.objections.retain(|objection| {
            !grants
                .trees
                .iter()
                .filter(above)
                .any(|(.., approved)| approved.covers(objection))
        });
    }

    /// A yes to a file or a host is kept with its name instead, as a pass.
    fn trees(attempt: &Attempt, started: u64) -> impl Iterator<Item = Note> {
        let objections = attempt
            .objections
            .iter()
            .filter(|_| ![Kind::File, Kind::Network].contains(&attempt.kind));
        objections.map(move |objection| Note::Tree(attempt.pid, started, objection.clone()))
    }

    fn keep_answer(&self, notes: Vec<Note>) {
        let mut grants = lock(&self.grants);
        grants
            .trees
            .retain(|(pid, started, _)| procfs::is_same(*pid, *started));
        for note in notes {
            // A successor that lacks it only asks again.
            let _ = self.notes.add(&note);
            grants.take(&note);
        }
    }

    fn grant(&self, attempt: &Attempt, started: u64, question: &Question, answer: Answer) {
        self.keep_answer(Self::trees(attempt, started).collect());
        self.remember(question, answer);
    }

    pub(crate) fn has_yes_for_run(&self, question: &Question) -> bool {
        lock(&self.grants).run.contains(&question.key)
    }

    /// Keeps what an answer says about later questions. The daemon has had the rule of an "always" written.
    pub(crate) fn remember(&self, question: &Question, answer: Answer) {
        if answer != Answer::Once && !self.has_yes_for_run(question) {
            self.keep_answer(vec![Note::Answered(question.key.clone())]);
        }
    }

    pub(crate) fn permits(&self, attempt: Attempt, is_waiting: &dyn Fn() -> bool) -> bool {
        self.decide(attempt, is_waiting).is_ok()
    }

    /// Gives the yes to an attempt, asking the owner if need be. A refusal has been explained when this returns.
    pub(crate) fn decide(
        &self,
        mut attempt: Attempt,
        is_waiting: &dyn Fn() -> bool,
    ) -> Result<Answer, Refused> {
        let Some(first) = attempt.objections.first().cloned() else {
            return Ok(Answer::Once);
        };
        let process = procfs::stat(attempt.pid)
            .map_err(|_| Refused::from("warden: the program has ended\n".to_owned()))?;
        self.apply_tree_grants(&mut attempt);
        let approved = |verdict: &Verdict, answer: Answer, by: &str| {
            let details = Details {
                by: Some(by.into()),
                ..attempt.details(verdict)
            };
            self.link
                .record(Event::now(attempt.kind.into(), Status::Approved, details));
            Ok(answer)
        };
        let Some(verdict) = Verdict::strictest(attempt.objections.clone()) else {
            return approved(&first, Answer::Once, "a yes to the command that started it");
        };
        if verdict.decision == Decision::Deny {
            return Err(self
                .refuse(&attempt, &verdict, self.remedy(&verdict), None)
                .into());
        }
        if self.preapprovals.spend(&attempt.objections) {
            self.keep_answer(Self::trees(&attempt, process.started).collect());
            return approved(&verdict, Answer::Once, "a yes to the hook's card");
        }
        if !self.setup.interactive {
            return Err(self
                .refuse(
                    &attempt,
                    &verdict,
                    format!(
                        "It needs approval, and this run is non-interactive. {}",
                        self.remedy(&verdict)
                    ),
                    None,
                )
                .into());
        }
        let question = self.question(&attempt, &verdict);
        if self.has_yes_for_run(&question) {
            self.grant(&attempt, process.started, &question, Answer::Run);
            return approved(&verdict, Answer::Run, "an earlier yes for this run");
        }
        let outcome = self
            .link
            .ask(question.clone(), self.policy().timeout, is_waiting);
        let card = match &outcome {
            Some(Outcome::Answered(answer)) if *answer != Answer::Deny => {
                self.grant(&attempt, process.started, &question, *answer);
                return approved(&verdict, *answer, "its card");
            }
            Some(Outcome::Unattended { card }) => Some(card.clone()),
            _ => None,
        };
        let line = self.refuse(
            &attempt,
            &verdict,
            verdict.advice(outcome.as_ref(), &self.setup.user_policy),
            card,
        );
        Err(Refused {
            line,
            is_owners_no: outcome == Some(Outcome::Answered(Answer::Deny)),
        })
    }

    /// As `permits`, for a call that a program may repeat many times: the same denial is told once.
    pub(crate) fn permits_call(
        &self,
        call: &warden_sys::notify::Call,
        pid: Pid,
        verdict: Verdict,
    ) -> bool {
        if verdict.decision == Decision::Deny {
            let refusal = (pid, verdict.subject.clone());
            if verdict.muted
                || std::mem::replace(&mut *lock(&self.last_refusal), refusal.clone()) == refusal
            {
                return false;
            }
        }
        self.permits(Attempt::by(pid, verdict), &|| {
            call.confirm().is_ok() && !is_interrupted(call.tid)
        })
    }
}
