//! The MCP server, driven by the official SDK's client. The steps are in tests/mcp.

use crate::rig::{Job, Rig, UID};

#[test]
fn the_official_client_gets_what_the_grant_allows() {
    let rig = Rig::offline();
    Job::start(rig.command(
        0,
        &[],
        &format!(
            "exec node '{}/mcp/client.js' {UID}",
            env!("CARGO_MANIFEST_DIR")
        ),
    ))
    .finish()
    .exits(0);
}

#[test]
fn a_grant_that_is_corrupt_or_in_reach_is_refused() {
    let rig = Rig::new();
    rig.write("grant.json", r#"{"version": 1, "tools": []}"#);
    rig.sh("warden mcp serve --agent a --grant grant.json")
        .exits(1)
        .says("could edit it");
    rig.write(
        "../grant.json",
        r#"{"version": 1, "tools": [], "expires_at": "soon"}"#,
    );
    rig.sh("warden mcp serve --agent a --grant ../grant.json")
        .exits(1)
        .says("expires_at");
    for (more, meant) in [
        (
            r#"[], "expiresAt": "2020-01-01T00:00:00Z""#,
            "`expires_at`?",
        ),
        (r#"{"http_request": {"port": [1]}}"#, "`ports`?"),
        (
            r#"{"run_recipe": {"recipes": {"a": {"input": {}}}}}"#,
            "`inputs`?",
        ),
    ] {
        rig.write(
            "../grant.json",
            format!(r#"{{"version": 1, "description": "x", "tools": {more}}}"#),
        );
        rig.sh("warden mcp serve --agent a --grant ../grant.json")
            .exits(1)
            .says(meant);
    }
}
