//! `warden setup`.

use serde_json::Value;

use crate::rig::Rig;

#[test]
fn it_adds_one_hook_keeps_the_rest_and_takes_it_out_again() {
    let rig = Rig::new();
    let theirs = "\u{feff}{\r\n\t\"z\": 1.50,\r\n\t\"hooks\": {\r\n\t\t\"PreToolUse\": [\r\n\t\t\t{\"hooks\": [{\"command\": \"own\"}]}\r\n\t\t]\r\n\t}\r\n}\r\n";
    let config = "# Mine.\nmodel = 'm'\n";
    rig.write("../.codex/config.toml", config);
    for (harness, file, text) in [
        ("claude", "../.claude/settings.json", theirs),
        ("codex", "../.codex/hooks.json", theirs),
        (
            "gemini",
            "../.gemini/settings.json",
            "{\n  // Mine.\n  \"ui\": {}\n}\n",
        ),
    ] {
        rig.write(file, text);
        rig.sh(&format!("warden setup {harness}"))
            .exits(0)
            .says(&format!("warden hook {harness}"));
        let added = rig.read(file);
        rig.sh(&format!("warden setup {harness}"))
            .exits(0)
            .says("already");
        assert_eq!(rig.read(file), added);
        assert_eq!(
            rig.read("../.codex/config.toml")
                .contains("hooks.json:pre_tool_use:1:0"),
            harness == "codex"
        );
        rig.sh(&format!("warden setup {harness} --remove")).ok();
        assert_eq!(rig.read(file), text);
    }
    assert_eq!(rig.read("../.codex/config.toml"), config);
}

#[test]
fn its_command_blocks_even_when_warden_is_gone() {
    let rig = Rig::new();
    rig.sh("mkdir ~/\"it's\"; cp $(which warden) ~/it*; warden setup claude; ~/it*/warden setup claude; rm ~/it*/warden").ok();
    let settings: Value = serde_json::from_str(&rig.read("../.claude/settings.json")).unwrap();
    let groups = settings["hooks"]["PreToolUse"].as_array().unwrap();
    assert_eq!(groups.len(), 1);
    rig.write(
        "hook.sh",
        groups[0]["hooks"][0]["command"].as_str().unwrap(),
    );
    rig.sh("sh hook.sh")
        .exits(2)
        .says("it's/warden: not found")
        .says("its hook failed");
}

#[test]
fn settings_that_turn_hooks_off_get_a_warning() {
    let rig = Rig::new();
    rig.write("../.claude/settings.json", r#"{"disableAllHooks": true}"#);
    rig.sh("warden setup claude")
        .exits(0)
        .says("keeps the hook from running");
}

#[test]
fn settings_that_do_not_parse_are_left_alone() {
    let rig = Rig::new();
    for text in ["{\"a\": 1,}", "[]", "{\"hooks\": 1}", "{ // no\n}"] {
        rig.write("../.claude/settings.json", text);
        rig.sh("warden setup claude")
            .exits(1)
            .says("is left as it is");
        assert_eq!(rig.read("../.claude/settings.json"), text);
    }
    rig.write("../.codex/config.toml", "[broken");
    rig.sh("warden setup codex").exits(1);
    assert!(!rig.path("../.codex/hooks.json").exists());
}
