//! What the targets share: a machine with no files, its default policy, and a scratch folder.

use std::path::PathBuf;
use std::sync::LazyLock;

use warden_policy::format::Error;
use warden_policy::{NoFacts, Policy};
use warden_protocol::{Context, Layer, Source};

pub const PROJECT: &str = "/home/dev/project";

pub static DEFAULT: LazyLock<Policy> = LazyLock::new(|| compile("").unwrap());

pub static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::temp_dir().join(format!("warden-fuzz-{}", std::process::id()));
    std::fs::create_dir(&folder).unwrap();
    folder
});

pub fn context() -> Context {
    Context {
        home: "/home/dev".into(),
        workspace: Some(PROJECT.into()),
        tmpdir: "/tmp".into(),
        sealed: vec!["/home/dev/.local/state/warden".into()],
        git_remotes: vec!["https://git.example.com/team/project.git".into()],
        ..Context::default()
    }
}

pub fn source(text: &str) -> Source {
    Source::new(Layer::User, "policy.toml", text)
}

pub fn compile(text: &str) -> Result<Policy, Error> {
    Policy::compile(&[source(text)], context(), &NoFacts)
}

/// The first line, and the rest.
pub fn halves(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// Nothing in it can steer a terminal or forge a second line.
#[track_caller]
pub fn assert_printable(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?}");
}
