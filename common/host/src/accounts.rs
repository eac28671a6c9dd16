//! The users and groups that a policy names, as this machine knows them.

use anyhow::{Context, Result};
use warden_policy::format::{Approver, Document, Error};
use warden_protocol::Source;
use warden_sys::creds;

/// The number of a user or a group. A way of approving has none.
pub fn id_of(approver: &Approver) -> Result<Option<u32>> {
    let id = match approver {
        Approver::Way(_) => return Ok(None),
        Approver::User(name) => creds::user_named(name),
        Approver::Group(name) => creds::group_named(name),
    };
    id.map(Some)
        .with_context(|| format!("this machine knows no {approver}"))
}

pub fn ensure_known(source: &Source) -> Result<(), Error> {
    for (offset, list) in Document::parse(source)?.lists_of_accounts() {
        for approver in list {
            id_of(approver).map_err(|error| Error::at(source, offset, error.to_string()))?;
        }
    }
    Ok(())
}
