//! Asks the user's toolchains where they download from. No registry is named here, since many users have mirrors.

use std::io::Read;
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use warden_policy::{Facts, Policy};

use crate::as_path;

/// Each prints URLs, among other words. Cargo has no command for it, so its settings and its program are searched;
/// its default index keeps the crates on a neighbouring host.
const QUESTIONS: [&str; 5] = [
    "npm config get registry",
    r#"grep -h '^[^;#]*:registry' "${npm_config_userconfig:-${NPM_CONFIG_USERCONFIG:-$HOME/.npmrc}}"; echo "$UV_DEFAULT_INDEX $UV_INDEX_URL $UV_INDEX $UV_EXTRA_INDEX_URL"
       grep -h '^[^#]*url *=' "${XDG_CONFIG_HOME:-$HOME/.config}/uv/uv.toml" /etc/uv/uv.toml"#,
    r#"python3 -I -m pip config list | grep 'index-url\|find-links' || echo "$PIP_INDEX_URL $PIP_EXTRA_INDEX_URL"
       python3 -I -c 'from pip._internal.models.index import PyPI as p; print(p.simple_url, "https://" + p.file_storage_domain)'"#,
    r#"export GOTOOLCHAIN=local; go env GOPROXY && echo "https://$(go env GOSUMDB)""#,
    r#"cd "${CARGO_HOME:-$HOME/.cargo}" && grep -hE '^ *(registry|index) *=' config config.toml; env | grep '^CARGO_REGISTRIES_.*_INDEX='
       grep -aom1 'sparse+https://[a-z.]*/' "$(rustup which cargo || command -v cargo)" | sed 'p; s,//index,//static,'"#,
];
const TIMEOUT_SECONDS: &str = "10";

/// They run outside the guard, so from `/`, and with no variable that leads to where a run can write.
pub fn find(policy: &Policy, facts: &dyn Facts) -> Vec<String> {
    let is_safe =
        |path: &[u8]| path.starts_with(b"/") && !policy.is_open_to_change(&facts.resolve(path));
    let variables = policy
        .context()
        .variables
        .iter()
        .filter_map(|(name, value)| match name.as_str() {
            "PATH" => Some((
                name,
                bstr::join(":", value.split_str(":").filter(|folder| is_safe(folder))),
            )),
            "BASH_ENV" | "ENV" | "NODE_OPTIONS" | "LD_PRELOAD" | "LD_LIBRARY_PATH" => None,
            _ => value
                .split_str(":")
                .all(|part| !part.starts_with(b"/") || part.starts_with(b"//") || is_safe(part))
                .then(|| (name, value.to_vec())),
        });
    let variables: Vec<_> = variables.collect();
    let ask = |question: &str| {
        let mut command = Command::new("timeout");
        command
            .args(["--signal=KILL", TIMEOUT_SECONDS, "/bin/sh", "-c", question])
            .current_dir("/")
            .env_clear();
        command
            .envs(variables.iter().map(|(name, value)| (name, as_path(value))))
            .env("npm_config_update_notifier", "false");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()
    };
    let mut said = Vec::new();
    for mut child in QUESTIONS.map(ask).into_iter().flatten() {
        child
            .stdout
            .take()
            .into_iter()
            .for_each(|output| _ = output.take(1 << 20).read_to_end(&mut said));
        said.push(b'\n');
        let _ = child.wait();
    }
    let said = said.replace("\\n", " ");
    let words = said.split(|byte| b" \t\r\n,|'\"".contains(byte));
    words
        .filter_map(|word| {
            Some(
                word[word.find("http://").or(word.find("https://"))?..]
                    .to_str()
                    .ok()?
                    .to_owned(),
            )
        })
        .collect()
}
