//! The files of the app, built into the program.

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_bytes!(concat!("../app/", $name)))),*] };
}

pub const FILES: &[(&str, &[u8])] = files![
    "index.html",
    "style.css",
    "manifest.json",
    "icon.svg",
    "icon.png",
    "worker.js",
    "main.js",
    "cards.js",
    "client.js",
    "dom.js",
    "envelope.js",
    "fleet.js",
    "history.js",
    "inbox.js",
    "keys.js",
    "machine.js",
    "pairing.js",
    "push.js",
    "relay.js",
    "review.js",
    "runs.js",
    "screens.js",
    "session.js",
    "settings.js",
    "store.js",
    "taps.js"
];

/// A file's type and content.
pub fn find(name: &str) -> Option<(&'static str, &'static [u8])> {
    let (name, content) = FILES
        .iter()
        .find(|(known, _)| *known == if name.is_empty() { "index.html" } else { name })?;
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "json" => "application/manifest+json",
        "svg" => "image/svg+xml",
        _ => "image/png",
    };
    Some((kind, content))
}
