//! direnv loads an `.envrc` only if the owner has allowed that very content. What they allowed holds for its masked copy too.

use std::io;

use bstr::BString;
use sha2::{Digest, Sha256};
use warden_host::as_path;
use warden_policy::paths;
use warden_protocol::Context;

/// The file by which direnv remembers that `content` is allowed at `path`.
fn permit(context: &Context, path: &[u8], content: &[u8]) -> BString {
    let usual = paths::attach(&context.home, b".local/share");
    let data = context.variables.get("XDG_DATA_HOME").unwrap_or(&usual);
    let digest = hex::encode(Sha256::digest([path, b"\n", content].concat()));
    paths::attach(data, format!("direnv/allow/{digest}").as_bytes())
}

pub fn allow_masked_copy(
    context: &Context,
    path: &[u8],
    real: &[u8],
    shown: &[u8],
) -> io::Result<()> {
    if paths::name(path) != b".envrc" {
        return Ok(());
    }
    let [given, wanted] = [real, shown].map(|content| permit(context, path, content));
    std::fs::hard_link(as_path(&given), as_path(&wanted))
}
