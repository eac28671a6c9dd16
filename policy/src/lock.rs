//! What `locked = true` at the top of a system policy means. No later layer widens anything, and nothing that the
//! user chooses at a launch moves a restriction.

use warden_protocol::{Context, Layer, Profile, Source};

use crate::format::Document;
use crate::{Facts, builtin, paths};

pub(crate) fn is_set(written: &[(Source, Option<Document>)]) -> bool {
    let system = written
        .iter()
        .filter(|(source, _)| source.layer == Layer::System);
    system
        .flat_map(|(_, document)| document)
        .flat_map(|document| &document.locked)
        .any(|lock| *lock.get_ref())
}

/// The places of a launch that sets no variable. A restriction holds there too, wherever `HOME`, `TMPDIR` or a
/// variable such as `XDG_CONFIG_HOME` leads.
pub(crate) fn usual_places(context: &Context, facts: &dyn Facts) -> Context {
    Context {
        home: facts.account_home().unwrap_or_else(|| context.home.clone()),
        tmpdir: "/tmp".into(),
        variables: Default::default(),
        ..context.clone()
    }
}

/// Whether the profile is that of a harness, and no other command is being run under it. Only then does it count.
pub(crate) fn admits_profile(context: &Context) -> bool {
    let Some(Profile::Builtin(profile)) = &context.profile else {
        return false;
    };
    builtin::harnesses().any(|harness| harness == profile)
        && context
            .command
            .first()
            .is_none_or(|program| paths::name(program) == profile.as_bytes())
}
