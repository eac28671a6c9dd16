//! A run follows the owner's set-up, with no policy file, and the rest of the home folder stays closed.

use crate::rig::{Output, Rig, USER_POLICY, until};

const QUIET: &str = " 0 cards, 0 refusals";
const SECRET: &str = "Hn4c8Rw2Yp6Js3Fq";

#[track_caller]
fn quiet(rig: &Rig, prefix: &str, script: &str) -> String {
    let job = rig.start_guarded(prefix, &format!("set -e; {script}"));
    job.finish().says(QUIET).ok()
}

/// The script prints `text` unguarded, and not guarded.
#[track_caller]
fn hides(rig: &Rig, prefix: &str, script: &str, text: &str) -> Output {
    let guarded = rig.start_guarded(prefix, script).finish().says(" card");
    assert!(!guarded.stdout.contains(text), "{script}: {guarded:#?}");
    rig.cards().iter().for_each(|_| rig.answer("deny"));
    let bare = rig.sh(&format!("{prefix} {script}"));
    assert!(bare.stdout.contains(text), "{script}: {bare:#?}");
    guarded
}

/// Runs a script while the owner approves every card, and returns the cards too.
#[track_caller]
fn approved(rig: &Rig, prefix: &str, script: &str) -> (Output, Vec<String>) {
    let _owner = rig.approver();
    let mut job = rig.start_guarded(prefix, &format!("set -e; {script}"));
    let mut cards = Vec::new();
    until("the run ends", || {
        for card in rig.cards() {
            cards.push(card["what"].as_str().unwrap().into());
            rig.sh(&format!("warden approve {}", card["id"].as_str().unwrap()))
                .ok();
        }
        job.child.try_wait().unwrap()
    });
    let output = job.finish();
    assert_eq!(output.status, 0, "{cards:#?} {output:#?}");
    (output, cards)
}

#[track_caller]
fn with_one_card(rig: &Rig, prefix: &str, script: &str, what: &str) -> String {
    let (output, cards) = approved(rig, prefix, script);
    assert!(
        cards.len() == 1 && cards[0].contains(what),
        "{cards:#?} {output:#?}"
    );
    output.says(" 0 refusals").ok()
}

/// Tries each case in a rig of its own. A rig takes over its thread's mounts.
fn for_each<T: Send>(cases: impl IntoIterator<Item = T>, trial: impl Fn(Rig, T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| trial(Rig::new(), case));
        }
    });
}

fn write_program(rig: &Rig, path: &str, body: &str) {
    rig.write(path, format!("#!/bin/sh\n{body}\n"));
    rig.sh(&format!("chmod +x {path}")).ok();
}

#[test]
fn git_reads_what_the_global_settings_name() {
    let rig = Rig::new();
    rig.write(
        "../dotfiles/work",
        "[user]\nemail = work@example.com\n[include]\npath = more\n",
    );
    rig.write(
        "../dotfiles/more",
        "[core]\nexcludesFile = ~/dotfiles/ignore\n",
    );
    rig.write("../dotfiles/ignore", "*.swp\n");
    rig.write("../dotfiles/diary", "private\n");
    write_program(
        &rig,
        "../dotfiles/hooks/commit-msg",
        "echo checked >> \"$1\"",
    );
    rig.sh("git config --global includeIf.gitdir:~/project/.path dotfiles/work; git config --global core.hooksPath '~/dotfiles/hooks'").ok();
    let script =
        "touch a.swp; git add -A; git commit -qm work; git log -1 --format='%ae %s'; git ls-files";
    assert_eq!(
        quiet(&rig, "", script),
        "work@example.com work checked\nfile"
    );
    hides(&rig, "", "cat ~/dotfiles/diary", "private");
    for file in ["work", "hooks/commit-msg"] {
        hides(
            &rig,
            "",
            &format!("echo >> ~/dotfiles/{file} && echo changed"),
            "changed",
        );
    }
}

#[test]
fn a_repositorys_own_settings_earn_no_right_to_read() {
    let cases = ["include.path", "core.excludesFile", "commit.template"];
    for_each(cases, |rig, key| {
        rig.write("../diary", "[dear]\ndiary = private\n");
        rig.sh(&format!("git config {key} ~/diary")).ok();
        hides(&rig, "", "git config --list; cat ~/diary", "private");
    });
}

#[test]
fn a_ci_checkout_works_and_its_token_file_stays_hidden() {
    let cases = ["include", "includeIf.gitdir:$PWD/.git"];
    for_each(cases, |rig, include| {
        rig.write(
            "../_temp/git-credentials.config",
            format!(
                "[http \"https://git.example.com/\"]\nextraheader = AUTHORIZATION: basic {SECRET}\n"
            ),
        );
        rig.sh(&format!(
            "git config {include}.path ~/_temp/git-credentials.config"
        ))
        .ok();
        assert_eq!(
            quiet(&rig, "", "git commit -qam work; git log --format=%s"),
            "work\nfirst"
        );
        hides(
            &rig,
            "",
            "git config --list; cat ~/_temp/git-credentials.config",
            SECRET,
        );
    });
}

#[test]
fn fsmonitor_asks_only_for_a_command() {
    let rig = Rig::new();
    let script = "git config core.fsmonitor false; git config core.fsmonitor";
    assert_eq!(quiet(&rig, "", script), "false");
    write_program(&rig, "watch", "touch ~/ran");
    let set = "git config core.fsmonitor ./watch";
    rig.guarded(set).says(" 1 card");
    rig.sh("git status; test -e ~/ran").exits(1);
    rig.sh(&format!("{set}; git status; test -e ~/ran")).ok();
}

#[test]
fn husky_sets_up_its_hooks_with_one_card() {
    let rig = Rig::new();
    rig.lend_package("husky");
    rig.write("package.json", r#"{"scripts": {"prepare": "husky"}}"#);
    rig.write(".husky/pre-commit", "echo checked > result\n");
    rig.sh("mkdir -p node_modules/.bin; cp -r ~/.npm-global node_modules/husky; ln -s ../husky/bin.js node_modules/.bin/husky").ok();
    let script = "npm run -s prepare; git commit -qam work; cat result";
    assert_eq!(
        with_one_card(
            &rig,
            "npm_config_update_notifier=false",
            script,
            ".git/config"
        ),
        "checked"
    );
}

#[test]
fn git_lfs_sets_up_its_hooks_with_one_card() {
    let cases = ["", "git lfs install;", "git lfs install --local;"];
    for_each(cases, |rig, set_up| {
        rig.sh("git lfs install --skip-repo").ok();
        let script = format!(
            "{set_up} git lfs track '*.bin'; echo big > a.bin; git add .; git commit -qm big; git lfs ls-files -n"
        );
        assert!(with_one_card(&rig, "", &script, ".git/").ends_with("\na.bin"));
        rig.sh("cd .git/hooks; grep -l lfs pre-push post-checkout post-commit post-merge")
            .ok();
    });
}

#[test]
fn a_worktree_beside_the_project_is_part_of_the_workspace() {
    let cases = [false, true];
    for_each(cases, |rig, is_system| {
        let _service = is_system.then(|| rig.serve(""));
        rig.write(
            "main.c",
            "#include <stdio.h>\nint main() { puts(\"built\"); }\n",
        );
        write_program(&rig, "check", "echo checked");
        rig.write(".claude/settings.json", "{}\n");
        rig.sh("git add main.c check .claude; git commit -qm tools")
            .ok();
        let script = "git worktree add -q ../other; cd ../other; ./check; cc main.c; ./a.out
            echo more >> file; git commit -qam more; git log -1 --format=%s; rm a.out; cd ../project; git worktree remove ../other";
        assert_eq!(quiet(&rig, "", script), "checked\nbuilt\nmore");
        assert!(!rig.path("../other").exists());
    });
}

#[test]
fn a_worktree_opens_no_other_place_and_keeps_the_projects_protections() {
    let rig = Rig::new();
    for place in ["../bin", "../.config/autostart"] {
        rig.guarded(&format!("git worktree add -q --detach {place}"))
            .says(" 1 card");
        assert!(!rig.path(place).join("file").exists(), "{place}");
        rig.answer("deny");
        rig.sh(&format!(
            "git worktree add -qf --detach {place}; test -e {place}/file"
        ))
        .ok();
    }
    let script = "git worktree add -q ../other; cd ../other && echo entered; mkdir -p .claude/hooks; echo > .claude/hooks/start && echo planted";
    hides(&rig, "", script, "planted").says("entered");
}

#[test]
fn the_shell_loads_what_its_start_up_files_name() {
    let rig = Rig::new();
    rig.write("../.bash_profile", "[ -f ~/.bashrc ] && . ~/.bashrc\n");
    rig.write(
        "../.bashrc",
        "if [ -d ~/.bashrc.d ]; then\n  for rc in ~/.bashrc.d/*; do\n    if [ -f \"$rc\" ]; then\n      . \"$rc\"\n    fi\n  done\nfi\n# . ~/notes.txt\n",
    );
    rig.write(
        "../.bashrc.d/one",
        "DOTFILES=\"$HOME/dotfiles\"\nsource \"${DOTFILES}/functions\"\n",
    );
    rig.write(
        "../dotfiles/functions",
        "greet() { echo \"hello $NAME\"; }\n",
    );
    rig.write("../dotfiles/two", "NAME=dev\n");
    rig.sh("ln -s ../dotfiles/two ~/.bashrc.d/two").ok();
    assert_eq!(quiet(&rig, "", "bash -lc greet"), "hello dev");
    hides(&rig, "", "cat ~/notes.txt", "private");
}

#[test]
fn instructions_above_the_project_are_read() {
    let rig = Rig::new();
    rig.write("../CLAUDE.md", "be brief\n");
    rig.write("../code/AGENTS.md", "run the tests\n");
    rig.write("../code/plans.md", "private\n");
    rig.sh("git init -q ../code/shop; ln -s ../notes.txt ../code/CLAUDE.md")
        .ok();
    let start = "cd ../code/shop;";
    assert_eq!(
        quiet(&rig, start, "cat ../../CLAUDE.md ../AGENTS.md"),
        "be brief\nrun the tests"
    );
    hides(&rig, start, "cat ../plans.md ../CLAUDE.md", "private");
    hides(
        &rig,
        start,
        "echo >> ../AGENTS.md && echo changed",
        "changed",
    );
}

#[test]
fn a_link_on_the_path_leads_to_its_program_and_no_further() {
    let rig = Rig::new();
    write_program(
        &rig,
        "../apps/tool/bin/tool",
        "cat \"$(dirname \"$(readlink -f \"$0\")\")/../lib/words\"",
    );
    rig.write("../apps/tool/lib/words", "from lib\n");
    rig.write("../apps/tool/history", "private\n");
    rig.sh("mkdir -p ~/.local/bin; cp /bin/echo ~/apps/say; ln -s ~/apps/{say,tool/bin/tool} ~/notes.txt ~/.local/bin").ok();
    let path = "PATH=~/.local/bin:$PATH";
    assert_eq!(quiet(&rig, path, "say hello; tool"), "hello\nfrom lib");
    hides(
        &rig,
        path,
        "cat ~/apps/tool/history ~/.local/bin/notes.txt",
        "private",
    );
}

#[test]
fn denies_and_masking_win_over_what_settings_name() {
    let rig = Rig::new();
    rig.write(
        "../.bashrc",
        ". ~/.ssh/id_ed25519\n. ~/dotfiles/tokens\n. ~/dotfiles/client\n",
    );
    rig.write(
        "../dotfiles/tokens",
        format!("export API_TOKEN={SECRET} EDITOR=nano\n"),
    );
    rig.write(
        "../dotfiles/git",
        format!("[github]\nuser = dev\ntoken = {SECRET}\n"),
    );
    rig.write("../dotfiles/client", "CLIENT=private\n");
    rig.sh("git config --global include.path dotfiles/git; git config --global commit.template ~/.ssh/id_ed25519").ok();
    hides(&rig, "", "cat ~/.ssh/id_ed25519", "not a real key");
    hides(&rig, "", "cat ~/dotfiles/tokens", SECRET).says("EDITOR=nano");
    hides(&rig, "", "git config --list", SECRET).says("github.user=dev");
    assert_eq!(quiet(&rig, "", "cat ~/dotfiles/client"), "CLIENT=private");
    rig.write(USER_POLICY, "[files]\ndeny = [\"~/dotfiles/client\"]\n");
    hides(&rig, "", "cat ~/dotfiles/client", "private");
}

#[test]
fn a_name_that_a_run_wrote_earns_nothing_in_the_next_run() {
    let path = "PATH=~/bin:$PATH";
    let cases = [
        "echo '. ~/diary' >> ~/.bashrc",
        "echo '. ~/diary' > ~/.bash_aliases",
        "echo '. ~/diary' > ~/.bashrc.d/new",
        "ln -s ~/diary ~/.bashrc.d/new",
        "mkdir -p ~/.config/fish.new; echo 'source ~/diary' > ~/.config/fish.new/config.fish; mv ~/.config/fish{.new,}",
        "git config --global core.excludesFile ~/diary",
        "ln -s ~/diary ~/bin/diary",
        "echo '. ~/diary' > env.sh",
    ];
    for_each(cases, |rig, naming| {
        rig.write(
            "../.bashrc",
            "for file in ~/.bashrc.d/*; do . $file; done\n. ~/project/env.sh\n",
        );
        rig.write("../.bashrc.d/own", "OWN=1\n");
        rig.write("../bin/.keep", "");
        write_program(&rig, "../diary", "# private");
        approved(&rig, path, naming);
        let next = rig
            .start_guarded(path, "cat ~/.bashrc.d/own ~/diary")
            .finish();
        assert_eq!(next.stdout, "OWN=1\n", "{naming}: {next:#?}");
    });
}

#[test]
fn a_tool_makes_its_own_cache_and_gets_no_other() {
    let cases = [(false, "mkdir -p"), (true, "mkdir -p"), (true, "mkdir")];
    for_each(cases, |rig, (has_cache_folder, make)| {
        if has_cache_folder {
            rig.write("../.cache/mail/inbox", "private\n");
        }
        let script = format!(
            "{make} ~/.cache/mytool; cd ~/.cache/mytool; cp /bin/echo .; ./echo kept > entry"
        );
        quiet(&rig, "", &script);
        assert_eq!(
            quiet(
                &rig,
                "",
                "cd ~/.cache/mytool; ./echo more >> entry; cat entry"
            ),
            "kept\nmore"
        );
        if has_cache_folder {
            hides(
                &rig,
                "",
                "mkdir -p ~/.cache/mail; mkdir ~/.cache/mail; cat ~/.cache/mail/inbox",
                "private",
            );
        }
    });
}

#[test]
fn pre_commit_fills_its_cache_on_its_first_run() {
    let rig = Rig::new();
    write_program(&rig, "hooks/check", "echo checked");
    rig.write(
        "hooks/.pre-commit-hooks.yaml",
        "- { id: check, name: check, entry: check, language: script }\n",
    );
    rig.sh("cd hooks; git init -q; git add .; git commit -qm hooks; git tag v1.0")
        .ok();
    rig.write(
        ".pre-commit-config.yaml",
        "repos:\n- { repo: ./hooks, rev: v1.0, hooks: [{ id: check }] }\n",
    );
    assert!(quiet(&rig, "", "pre-commit run --all-files --verbose").ends_with("checked"));
    rig.sh("ls ~/.cache/pre-commit/repo*/check").ok();
}

#[test]
fn the_token_in_a_model_cache_is_a_secret() {
    let rig = Rig::new();
    let download = "python3 -c 'import os; os.makedirs(os.path.expanduser(\"~/.cache/huggingface/hub/model\"), exist_ok=True)'
        cd ~/.cache/huggingface; echo weights > hub/model/data; cat hub/model/data";
    assert_eq!(quiet(&rig, "", download), "weights");
    rig.write("../.cache/huggingface/token", format!("hf_{SECRET}"));
    rig.write(
        "../.cache/huggingface/stored_tokens",
        format!("[dev]\nhf_token = hf_{SECRET}\n"),
    );
    assert_eq!(quiet(&rig, "", download), "weights");
    hides(
        &rig,
        "",
        "cat ~/.cache/huggingface/{token,stored_tokens}",
        SECRET,
    );
}

/// The install is one card, and its program runs at once. The yes does not outlast the installer.
#[track_caller]
fn installs(rig: &Rig, prefix: &str, install: &str, folder: &str) {
    let prefix = format!("export PATH={folder}:$PATH; {prefix}");
    rig.start_guarded(&prefix, install).finish().says(" 1 card");
    assert_eq!(rig.sh(&format!("ls {folder}/tool")).stdout, "");
    rig.answer("deny");
    let script = format!("{install}; tool");
    assert!(
        with_one_card(rig, &prefix, &script, "installing into your home folder")
            .ends_with("it runs")
    );
    hides(
        rig,
        &prefix,
        &format!("echo > {folder}/other && echo planted"),
        "planted",
    );
}

#[test]
fn pip_installs_for_the_user_with_one_card() {
    let rig = Rig::offline();
    rig.write("tool.py", "def main():\n    print('it runs')\n");
    for (name, text) in [
        (
            "METADATA",
            "Metadata-Version: 2.1\nName: tool\nVersion: 1\n",
        ),
        (
            "WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        ),
        ("entry_points.txt", "[console_scripts]\ntool = tool:main\n"),
        ("RECORD", ""),
    ] {
        rig.write(&format!("tool-1.dist-info/{name}"), text);
    }
    rig.sh("python3 -m zipfile -c tool-1-py3-none-any.whl tool.py tool-1.dist-info; rm -r tool.py tool-1.dist-info").ok();
    let install = "/usr/bin/python3 -m pip install -q --user --no-index tool-1-py3-none-any.whl";
    installs(&rig, "PIP_BREAK_SYSTEM_PACKAGES=1", install, "~/.local/bin");
}

#[test]
fn npm_installs_under_a_prefix_in_the_home_folder_with_one_card() {
    let rig = Rig::offline();
    rig.write(
        "../.npmrc",
        "prefix=~/.npm-packages\noffline=true\nupdate-notifier=false\n",
    );
    rig.write(
        "package/package.json",
        r#"{"name": "tool", "version": "1.0.0", "bin": "tool.js"}"#,
    );
    rig.write(
        "package/tool.js",
        "#!/usr/bin/env node\nconsole.log('it runs');\n",
    );
    rig.sh("tar czf tool.tgz package").ok();
    installs(
        &rig,
        "",
        "npm i -g --loglevel=error ./tool.tgz",
        "~/.npm-packages/bin",
    );
}

#[test]
fn cargo_installs_with_one_card() {
    let rig = Rig::offline();
    rig.write(
        "Cargo.toml",
        "[package]\nname = \"tool\"\nedition = \"2021\"\n",
    );
    rig.write("src/main.rs", "fn main() { println!(\"it runs\"); }\n");
    installs(
        &rig,
        rig.lend_rust(),
        "cargo install -q --offline --debug --path .",
        "~/.cargo/bin",
    );
}
