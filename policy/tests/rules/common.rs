use warden_policy::format::Error;
use warden_policy::{Facts, NoFacts, Policy, sql};
use warden_protocol::{Check, Context, Decision, Layer, Source};

pub const PROJECT: &str = "/home/dev/project";

/// A machine with no files, but with the SQL parser.
struct OnlySql;

impl Facts for OnlySql {
    fn sql_reader(&self) -> Option<sql::Reader> {
        Some(warden_sql::read)
    }
}

pub fn source(layer: Layer, text: &str) -> Source {
    Source::new(layer, "policy.toml", text)
}

pub fn compile(sources: &[Source]) -> Result<Policy, Error> {
    let context = Context {
        home: "/home/dev".into(),
        workspace: Some(PROJECT.into()),
        tmpdir: "/tmp".into(),
        sealed: vec!["/home/dev/.local/state/warden".into()],
        frozen: vec![format!("{PROJECT}/.warden").into()],
        ..Context::default()
    };
    Policy::compile(sources, context, &NoFacts)
}

pub fn layers(layers: &[(Layer, &str)]) -> Policy {
    compile(
        &layers
            .iter()
            .map(|(layer, text)| source(*layer, text))
            .collect::<Vec<_>>(),
    )
    .unwrap()
}

pub fn shell(policy: &Policy, text: impl AsRef<[u8]>) -> warden_protocol::Checked {
    policy.check(
        &Check::Shell {
            text: text.as_ref().into(),
            folder: PROJECT.into(),
        },
        &OnlySql,
    )
}

#[track_caller]
pub fn expect(policy: &Policy, decision: Decision, texts: &[&str]) {
    for text in texts {
        let checked = shell(policy, text);
        assert_eq!(checked.decision, decision, "{text}: {checked:?}");
    }
}
