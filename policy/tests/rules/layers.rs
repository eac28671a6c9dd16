//! The policy format, and which layer has the last word.

use warden_policy::{Access, NoFacts, Policy, edit};
use warden_protocol::Decision::{self, Allow, Ask, Deny};
use warden_protocol::Layer::{System, User, Workspace};
use warden_protocol::{AllowRule, Check, Source};

use crate::common::{PROJECT, compile, expect, layers, source};

fn rule(pattern: &str, verdict: &str) -> String {
    format!("[[command]]\nmatch = '{pattern}'\nverdict = '{verdict}'\n")
}

fn file(policy: &Policy, path: &str, access: Access) -> Decision {
    policy
        .path(path.replace('~', "/home/dev").as_bytes(), access, &NoFacts)
        .decision
}

#[test]
fn a_written_deny_stands_against_every_layer() {
    for (deny, allow) in [(System, User), (Workspace, User), (User, User)] {
        let denies = format!(
            "[files]\ndeny = ['~/a/**', '!~/a/but']\n{}",
            rule("make **", "deny")
        );
        let allows = format!(
            "[files]\nwrite = ['~/a/b', '~/a/but']\n{}",
            rule("make all", "allow")
        );
        let mut both = [(deny, denies.as_str()), (allow, allows.as_str())];
        both.sort();
        let policy = layers(&both);
        expect(&policy, Deny, &["make all", "env make"]);
        assert_eq!(
            [
                file(&policy, "~/a/b", Access::Read),
                file(&policy, "~/a/but", Access::Write)
            ],
            [Deny, Allow]
        );
    }
}

#[test]
fn only_its_own_list_makes_an_exception() {
    let policy = layers(&[
        (System, "[files]\ndeny = ['**/secret']"),
        (User, "[files]\ndeny = ['~/x', '!**/secret']"),
    ]);
    assert_eq!(file(&policy, "~/project/secret/inner", Access::Read), Deny);
}

#[test]
fn a_built_in_deny_yields_only_to_a_grant_strictly_beneath_it() {
    let text = format!(
        "[files]\nread = ['~/**', '~/.aws/**', '~/.ssh/known_hosts', '~/.local/state/warden/x']\n{}{}",
        rule("sudo -l", "allow"),
        rule("su **", "allow")
    );
    let policy = layers(&[(User, &text)]);
    let verdicts = [
        "~/notes",
        "~/.ssh/known_hosts",
        "~/.ssh/id",
        "~/.aws/config",
        "~/.local/state/warden/x",
    ]
    .map(|path| file(&policy, path, Access::Read));
    assert_eq!(verdicts, [Allow, Allow, Deny, Deny, Deny]);
    expect(&policy, Allow, &["sudo -l"]);
    expect(&policy, Deny, &["sudo id", "su -"]);
}

#[test]
fn a_later_layer_answers_an_ask_unless_the_system_locks_it() {
    let (ask, allow) = (
        rule("make deploy **", "ask"),
        rule("make **", "allow") + &rule("git **", "allow"),
    );
    expect(
        &layers(&[(System, &ask), (User, &allow)]),
        Allow,
        &["make deploy", "git reset --hard"],
    );
    expect(
        &layers(&[(User, &allow), (Workspace, &ask)]),
        Ask,
        &["make deploy"],
    );
    expect(
        &layers(&[(User, &(allow.clone() + &ask))]),
        Ask,
        &["make deploy"],
    );
    expect(
        &layers(&[(User, &(rule("make deploy", "allow") + &ask))]),
        Allow,
        &["make deploy"],
    );
    expect(
        &layers(&[(System, &(ask + "locked = true")), (User, &allow)]),
        Ask,
        &["make deploy"],
    );
    expect(
        &layers(&[(System, "locked = true"), (User, &allow)]),
        Ask,
        &["git reset --hard"],
    );
}

#[test]
fn an_untrusted_workspace_only_narrows() {
    let text = format!(
        "[files]\nread = ['~/notes']\nask = ['$WORKDIR/migrations/**']\n[network]\ntcp = ['example.com']\n{}",
        rule("git **", "allow")
    );
    let policy = compile(&[Source {
        trusted: false,
        ..source(Workspace, &text)
    }])
    .unwrap();
    expect(
        &policy,
        Ask,
        &["git reset --hard", "cat ~/notes", "touch migrations/1.sql"],
    );
    assert_eq!(policy.url("https://example.com", &NoFacts).decision, Ask);
}

#[test]
fn a_users_rule_goes_by_meaning_too() {
    let text = rule("tool deploy --env prod **", "deny")
        + &rule("rm -rf data", "deny")
        + "[[command]]\nregex = '^make .*release'\nverdict = 'Ask'";
    let policy = layers(&[(User, &text)]);
    expect(
        &policy,
        Deny,
        &[
            "tool deploy --env prod",
            "./bin/tool --config c deploy --env=prod now",
            "rm data --force -R",
        ],
    );
    expect(&policy, Ask, &["nice make -j4 release"]);
    expect(
        &policy,
        Allow,
        &["tool deploy --env test", "rm -r data", "echo make release"],
    );
}

#[test]
fn an_allowlist_denies_what_no_rule_allows() {
    let policy = layers(&[
        (
            User,
            &format!(
                "mode = 'allowlist'\ninclude = ['rust']\n{}",
                rule("ls **", "allow")
            ),
        ),
        (Workspace, "mode = 'guard'"),
    ]);
    expect(&policy, Allow, &["cd src && ls", "cargo test"]);
    expect(&policy, Ask, &["cargo publish"]);
    expect(
        &policy,
        Deny,
        &["npm test", "git reset --hard", "ls $(id)", "nice ls"],
    );
    assert_eq!(
        [
            file(&policy, "~/notes", Access::Read),
            policy.url("example.com", &NoFacts).decision
        ],
        [Deny, Deny]
    );
}

#[test]
fn hosts_and_requests() {
    let text = "[network]\ndeny = ['*.tracker.example']\nmute = ['telemetry.example.com']\ntcp = ['localhost:5432', '*.Tracker.example']
        [[network.http]]\nhost = 'api.example.com'\nrequests = ['get /v1/**', 'POST /admin']";
    let policy = layers(&[(User, text)]);
    for (url, decision) in [
        ("https://API.example.com./v1/orders?x=1", Allow),
        ("https://api.example.com/v1/../admin", Ask),
        ("https://api.example.com@other.example/v1/a", Ask),
        ("postgres://127.0.0.1:5432/db", Allow),
        ("http://localhost:5433", Ask),
        ("https://a.b.tracker.example", Deny),
        ("telemetry.example.com", Deny),
        ("http://169.254.169.254/", Deny),
        ("http://0xa9fea9fe/", Deny),
        ("http://[::ffff:169.254.1.1]/", Deny),
        ("http://[fe80::1]/", Deny),
        ("file:///etc/passwd", Deny),
    ] {
        assert_eq!(policy.url(url, &NoFacts).decision, decision, "{url}");
    }
}

#[test]
fn mistakes_name_their_line_and_cause() {
    for (text, expected) in [
        ("version = 2", "1: this warden reads policy version 1"),
        ("\n[Files]", "2: unknown key `Files`; did you mean `files`?"),
        (
            "[[command]]\nmatch = 'x'\nverdict = 'alow'",
            "3: unknown value `alow`; did you mean `allow`?",
        ),
        (
            "[network]\r\nfiles.read = ['/a']\r\n",
            "2: `files` is no key of the table above it; move",
        ),
        (
            "[files]\nmode = 'allowlist'",
            "2: `mode` is no key of the table above it; move",
        ),
        (
            "files.read = ['/a']\nfiles.read = ['/b']",
            "2: `read` is set twice",
        ),
        ("files.read = ['/a']\n[files]", "2: `files` is set twice"),
        (
            "[[command]]\nverdict = 'ask'",
            "1: a [[command]] needs `match` or `regex`",
        ),
        (
            "[[command]]\nregex = '('\nverdict = 'ask'",
            "1: the regular expression `(` is wrong",
        ),
        ("[files]\ndeny = [\n'.env']", "3: a path must be absolute"),
        ("[files]\nread = ['$PROJECT/x']", "2: $PROJECT is unknown"),
        (
            "[files]\ndeny = ['/home/$USER/x']",
            "2: a variable can only begin a path",
        ),
        (
            "[files]\ndeny = ['$WORKDIR/a-${D}/**']",
            "2: a variable can only begin a path",
        ),
        (
            "[files]\ndeny = ['$WORKDIR/**.rs']",
            "2: `**.rs` stays in one folder",
        ),
        (
            "[network]\ndeny = ['.example.com']",
            "2: `.example.com` is not a host; for all names",
        ),
        (
            "[[network.http]]\nhost = '!a.example'",
            "1: `!a.example` is no exception here",
        ),
        (
            "[[network.http]]\nhost = 'a'\ndeny = ['DELETE /users/{id}']",
            "3: `{id}` matches only itself",
        ),
        (
            "[[network.http]]\nhost = 'a'\ndeny = ['POST,DELETE /**']",
            "3: `POST,DELETE` is no method",
        ),
        (
            "[[network.http]]\nhost = 'a'\ndeny = ['DELTE /**']",
            "3: `DELTE` is no method; did you mean",
        ),
        (
            "[[network.http]]\nhost = 'a'\nrequests = ['!GET /a?b=c']",
            "3: a rule does not see the query",
        ),
        (
            "[[credential]]\nhost = 'a'\nheader = 'A'\nenv = 'A'\nfile = 'a'",
            "1: a credential's `file` begins",
        ),
        (
            &rule("FOO=1 make **", "deny"),
            "1: in `FOO=1 make **`: a pattern begins with the program",
        ),
        (
            &rule("make a && make b", "deny"),
            "1: in `make a && make b`: a pattern is one command",
        ),
        (
            &rule("Bash(make:*)", "deny"),
            "1: in `Bash(make:*)`: write a program",
        ),
        ("[files]\nread = ['/a/[b']", "2: unclosed character class"),
        (
            "[network]\ntcp = ['https://a.example']",
            "2: `https://a.example` is not a host",
        ),
        ("[approval]\ntimeout = 'soon'", "2: a timeout is"),
        (
            &format!("[files]\ndeny = ['/{}']", "{a,b,c,d}".repeat(9)),
            "2: the braces in one file",
        ),
        (
            &format!("[tools]\ndeny = ['{}']", "{,,,}".repeat(9)),
            "2: the braces in one file",
        ),
        (
            &rule(&format!("git {}", "-{a,b,c,d} ".repeat(9)), "deny"),
            "1: the braces in one file",
        ),
        (
            &rule("make\u{a0}deploy", "deny"),
            "1: in `make\u{a0}deploy`: U+00A0 only looks like a space",
        ),
        ("locked = true", "1: only the system policy"),
        (
            "[[program]]\nname = 'git'\nleading = '--hard='",
            "1: `git` cannot be described here",
        ),
    ] {
        let error = compile(&[source(User, text)]).err().unwrap().to_string();
        assert!(
            error.starts_with(&format!("policy.toml:{expected}")),
            "{error}"
        );
    }
}

#[test]
fn a_file_saved_on_windows_reads_and_edits_the_same() {
    let text = format!("\u{feff}# note\n\n{}", rule("make **", "deny")).replace('\n', "\r\n");
    let edited = edit::with_grant(
        &text,
        PROJECT,
        &AllowRule::Command {
            pattern: "git clean -f".into(),
            folder: PROJECT.into(),
            same_target: true,
        },
    )
    .unwrap();
    assert!(edited.contains("# note\r\n") && !edited.replace("\r\n", "").contains('\n'));
    let policy = layers(&[(User, &edited)]);
    expect(&policy, Deny, &["make"]);
    expect(&policy, Allow, &["git clean -f"]);
}

#[test]
fn the_rule_for_always_allows_exactly_the_command_whatever_its_words() {
    let mut random = fastrand::Rng::with_seed(3);
    let default = layers(&[]);
    for _ in 0..100 {
        let word: String = (0..random.usize(..6))
            .map(|_| {
                random
                    .choice("a *?[]{},!\\'\"\n$~é/=".chars().collect::<Vec<_>>())
                    .unwrap()
            })
            .collect();
        let judge = |policy: &Policy, last: &str| {
            let arguments = ["git", "clean", "-f", last].map(Into::into);
            let git = b"/usr/bin/git";
            let exec = warden_policy::Exec {
                invoked: git,
                file: git,
                image: git,
                arguments: &arguments,
                folder: PROJECT.as_bytes(),
                parent: &|| None,
                is_redirected: &|_| false,
                reads_download: false,
                client: None,
            };
            policy.exec(&exec, &NoFacts).objections.pop()
        };
        let grant = judge(&default, &word).unwrap().allow_rule.unwrap();
        let policy = layers(&[(User, &edit::with_grant("", PROJECT, &grant).unwrap())]);
        assert!(judge(&policy, &word).is_none(), "{word:?}");
        assert!(judge(&policy, &format!("{word}a")).is_some(), "{word:?}");
    }
}

#[test]
fn a_program_is_ignored_only_if_no_rule_could_be_about_it() {
    let policy = layers(&[]);
    assert!(policy.ignores(b"true") && policy.ignores(b"cc1"));
    for name in [
        "git",
        "git-reset",
        "rm",
        "sh",
        "find",
        "sudo",
        "python3.11",
        "mkfs.ext4",
        "ld-linux-x86-64.so.2",
    ] {
        assert!(!policy.ignores(name.as_bytes()), "{name}");
    }
    let rule = |key: &str| format!("[[command]]\n{key}\nverdict = \"ask\"");
    let rules = [
        "match = \"tr* **\"",
        "match = \"/usr/bin/* **\"",
        "match = \"** -x\"",
        "regex = \"x\"",
    ]
    .map(rule);
    for text in rules
        .iter()
        .map(String::as_str)
        .chain(["mode = \"allowlist\""])
    {
        assert!(!layers(&[(User, text)]).ignores(b"true"), "{text}");
    }
}

#[test]
fn an_allowed_name_needs_a_rule_for_a_local_address() {
    let policy = layers(&[(User, "[network]\ntcp = ['*', '10.1.*:443']")]);
    let to = warden_policy::hosts::Endpoint {
        host: "api.example.com".into(),
        port: 443,
    };
    for (addresses, decision) in [
        ("203.0.113.9 2001:db8::1 10.1.2.3", Allow),
        (
            "127.0.0.1 127.9.9.9 0.0.0.0 ::1 10.2.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd00::1 ::ffff:192.168.1.1 64:ff9b::a00:1",
            Ask,
        ),
        (
            "169.254.169.254 ::ffff:169.254.1.1 fe80::1 fd00:ec2::254",
            Deny,
        ),
    ] {
        for address in addresses.split(' ') {
            assert_eq!(
                policy
                    .address(&to, address.parse().unwrap(), &NoFacts)
                    .decision,
                decision,
                "{address}"
            );
        }
    }
}

#[test]
fn a_path_has_one_form() {
    for (written, normal) in [
        ("/a/./b/../%63//d/", "/a/c/d/"),
        ("/..", "/"),
        ("/a/%2E%2e", "/"),
        ("/@a%2fb/100%", "/@a%2fb/100%25"),
    ] {
        assert_eq!(
            warden_policy::requests::normalised(written).as_deref(),
            Ok(normal)
        );
    }
    for doubtful in ["*", "/a/..%2Fb", "/a/..;x/b", "/a/..\\b", "/a/%252e%252e/b"] {
        assert!(
            warden_policy::requests::normalised(doubtful).is_err(),
            "{doubtful}"
        );
    }
}

#[test]
fn a_host_has_one_spelling_and_is_no_pattern() {
    use warden_policy::hosts::canonical;
    assert_eq!(
        canonical("API.example.com.").as_deref(),
        Some("api.example.com")
    );
    assert_eq!(canonical("0x7f.1..").as_deref(), Some("localhost"));
    assert_eq!(
        [".", "*.example.com", "{a,b}.example.com"].map(canonical),
        [None, None, None]
    );
    assert_eq!(canonical(&"a.".repeat(600)), None);
}

#[test]
fn the_line_that_a_refusal_shows_is_the_rule_that_always_writes() {
    let http = |request: Option<&str>| AllowRule::Http {
        host: "a.example".into(),
        request: request.map(Into::into),
    };
    let grants = [
        AllowRule::Command {
            pattern: "git clean -f".into(),
            folder: PROJECT.into(),
            same_target: true,
        },
        AllowRule::Read("~/a \"b\"".into()),
        AllowRule::Write("~/c".into()),
        AllowRule::Socket("/run/d.sock".into()),
        AllowRule::Tcp("a.example:22".into()),
        AllowRule::Tool("search".into()),
        AllowRule::Trace,
        http(None),
        http(Some("POST /v1")),
    ];
    let meaning = |text: &str| toml::from_str::<toml::Table>(text).unwrap();
    for grant in &grants {
        let pasted = format!(
            "version = 1\n[project.\"{PROJECT}\"]\n{}\n",
            edit::describe(grant)
        );
        let written = edit::with_grant("", PROJECT, grant).unwrap();
        assert_eq!(meaning(&pasted), meaning(&written));
        for later in &grants {
            let [pasted, written] =
                [&pasted, &written].map(|text| edit::with_grant(text, PROJECT, later).unwrap());
            assert_eq!(meaning(&pasted), meaning(&written));
            compile(&[source(User, &pasted)]).unwrap();
        }
    }
}

#[test]
fn a_deny_holds_as_people_write_it() {
    let files =
        r"files.deny = ['${WORKDIR}/src/**', '${TMPDIR}/x', '~/routes/$id.tsx', '~/\$NAME']";
    let policy = layers(&[
        (User, files),
        (User, &rule("git commit --no-verify **", "deny")),
    ]);
    for path in [
        "~/project/src/a.rs",
        "/tmp/x",
        "~/routes/$id.tsx",
        "~/$NAME",
    ] {
        assert_eq!(file(&policy, path, Access::Read), Deny, "{path}");
    }
    expect(&policy, Deny, &["git commit -qn -m x"]);
    let warnings = layers(&[(User, &rule("git push:*", "deny"))]).warnings(&NoFacts);
    assert!(warnings[0].contains("write `git push **`"), "{warnings:?}");
}

#[test]
fn every_list_takes_exceptions_and_a_request_has_one_spelling() {
    let text = "network.tcp = ['localhost:*', '!localhost:5432']
        environment = { pass = ['T_*', '!T_PROD_TOKEN'], withhold = ['MY_*', '!MY_B'] }
        tools = { allow = ['mcp__pg', '!mcp__pg__query', 'mcp__gh__*'], deny = ['*__delete*', '!*__delete_draft'] }
        [[network.http]]\nhost = 'a.example'\ndeny = ['* /admin/**', '!GET /admin/health', '* /%7Ebob/**', '* /g%2Fp']
        [[network.http]]\nhost = 'b.example'\nrequests = ['GET /thé/**']";
    let policy = layers(&[(User, text)]);
    let names = ["T_TOKEN", "T_PROD_TOKEN", "MY_A", "MY_B"];
    assert_eq!(
        names.map(|name| policy.withholds(name, "x")),
        [false, true, true, false]
    );
    for (url, decision) in [
        ("http://localhost:80", Allow),
        ("http://localhost:5432", Ask),
        ("a.example/admin/health", Allow),
        ("a.example/admin/health/../users", Deny),
        ("a.example/%7ebob/x", Deny),
        ("a.example/g%2fp", Deny),
        ("b.example/th%C3%A9/x", Allow),
    ] {
        assert_eq!(policy.url(url, &NoFacts).decision, decision, "{url}");
    }
    let tool = |name: &str| {
        policy
            .check(
                &Check::Tool {
                    name: name.into(),
                    of_server: true,
                    remote_effect: None,
                },
                &NoFacts,
            )
            .decision
    };
    let names = [
        "mcp__pg__list",
        "mcp__pg__query",
        "mcp__gh__delete_repo",
        "mcp__gh__delete_draft",
    ];
    assert_eq!(names.map(tool), [Allow, Ask, Deny, Allow]);
}

#[test]
fn a_new_exception_changes_the_deny_that_it_cuts_into() {
    let denies = |list: &str| {
        let listing = layers(&[(
            Workspace,
            &format!("[[network.http]]\nhost = 'a'\ndeny = [{list}]"),
        )])
        .listing();
        Vec::from_iter(
            listing
                .into_iter()
                .filter(|rule| rule.layer == Workspace && !rule.widens),
        )
    };
    let (before, after) = (denies("'* /admin'"), denies("'* /admin', '!* /**'"));
    assert!(!after.iter().any(|rule| rule.says_the_same(&before[0])));
}
