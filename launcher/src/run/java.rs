//! Gives Java's build tools the run's authorities. Java reads no PEM, and no variable that names a list.

use std::ffi::OsString;
use std::path::Path;

use bstr::ByteSlice;
use warden_protocol::Context;

/// Each holds options for one tool's virtual machine. With `JAVA_TOOL_OPTIONS`, every Java program would print a line.
const OPTION_VARIABLES: [&str; 3] = ["MAVEN_OPTS", "GRADLE_OPTS", "SBT_OPTS"];
const OPTION: &str = "-Djavax.net.ssl.trustStore=";

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;

fn put_text(store: &mut Vec<u8>, text: &str) {
    store.extend((text.len() as u16).to_be_bytes());
    store.extend(text.as_bytes());
}

/// A key store in the JKS format. It lacks the closing digest, which Java reads only when it is given a password.
pub fn trust_store(pem: &str) -> Vec<u8> {
    let certificates = warden_proxy::tls::certificates_in(pem);
    let mut store = [MAGIC, VERSION, certificates.len() as u32]
        .map(u32::to_be_bytes)
        .concat();
    for (number, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        put_text(&mut store, &number.to_string());
        // The time at which it was added.
        store.extend(0_u64.to_be_bytes());
        put_text(&mut store, "X.509");
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate.iter());
    }
    store
}

/// The variables that name `store`, except where the owner's own options choose one.
pub fn variables(store: &Path, context: &Context) -> Vec<(&'static str, OsString)> {
    let own = |name: &str| context.variables.get(name).cloned().unwrap_or_default();
    let chooses = |name: &str| own(name).contains_str("javax.net.ssl.trustStore");
    let names = OPTION_VARIABLES
        .into_iter()
        .filter(|name| !chooses(name) && !chooses("JAVA_TOOL_OPTIONS"));
    names
        .map(|name| {
            let mut options = OsString::from(OPTION);
            options.push(store);
            options.push(" ");
            options.push(warden_host::as_path(&own(name)));
            (name, options)
        })
        .collect()
}
