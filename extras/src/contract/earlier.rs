//! Keeps the approvals of 0.1.0 in force, under which some definitions came to another plan.

use serde_json::json;
use warden_client::output::say;
use warden_contracts::manifest::{Keyring, Manifest};
use warden_contracts::{Edition, Site, Stop, Subject};
use warden_protocol::text;

use super::cli::Approval;

/// Makes the subject of a definition, by the rules of the site's edition.
type Build<'a> = &'a dyn Fn(&Site) -> Result<Subject, Stop>;

/// The subject by the first edition's rules, if an approval from then is of exactly that.
fn approved_earlier(
    build: Build<'_>,
    options: &Approval,
    keys: &Keyring,
    site: &Site,
) -> Option<Subject> {
    let mut subject = build(&site.in_first_edition()).ok()?;
    options.put_limits_on(&mut subject);
    let file = options.file(&subject.default_manifest, site);
    let manifest = Manifest::load(&file, options.manifest.is_some(), keys, site).ok()?;
    let holds = manifest.edition() == Edition::First && manifest.drift(&subject.body()).is_empty();
    (holds && !subject.is_single_use).then_some(subject)
}

/// The subject to run: that of today's rules, unless an earlier approval holds.
pub fn as_approved(
    build: Build<'_>,
    options: &Approval,
    keys: &Keyring,
    site: &Site,
) -> Result<Subject, Stop> {
    let current = build(site);
    let Some(earlier) = approved_earlier(build, options, keys, site) else {
        return current;
    };
    if !current.is_ok_and(|current| json!(current.plan) == json!(earlier.plan)) {
        say(format_args!(
            "this runs as it was approved under 0.1.0; for today's folders and bounds, give `warden contract revoke {}` and approve it again",
            text::path(options.file(&earlier.default_manifest, site))
        ));
    }
    Ok(earlier)
}
