//! The manual's examples, taken from its pages as they are written.

use std::path::Path;

use crate::device::Offer;
use crate::doctor::with_a_full_disk;
use crate::rig::{Rig, USER_POLICY};

fn examples(page: &str, language: &str) -> Vec<String> {
    let page = std::fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../docs/{page}.md")),
    );
    let (page, fence) = (page.unwrap(), format!("```{language}\n"));
    let found = Vec::from_iter(
        page.split(&fence)
            .skip(1)
            .map(|rest| rest.split_once("```").unwrap().0.into()),
    );
    assert!(!found.is_empty());
    found
}

#[test]
fn every_policy_is_valid_and_does_what_its_page_says() {
    let rig = Rig::offline();
    for page in ["network", "harnesses"] {
        rig.write(USER_POLICY, &examples(page, "toml")[0]);
        rig.sh("warden policy lint").ok();
    }
    let [first, zone, project, program] = examples("policy", "toml").try_into().unwrap();
    rig.write(USER_POLICY, first);
    rig.sh("warden check shell 'make deploy now'")
        .exits(10)
        .says("the live site");
    rig.sh("warden check file ~/notes/private/a read").exits(16);
    rig.write("../.config/warden/zones.toml", zone);
    rig.sh("warden run -- /usr/bin/python3 -V && warden run --zone review -- git status")
        .ok();
    rig.sh("warden run --zone review -- /usr/bin/python3 -V")
        .exits(126);
    rig.write(USER_POLICY, project);
    rig.sh("warden check file .env read").ok();
    rig.sh("mkdir ../other; cd ../other; warden check file .env read")
        .exits(10);
    rig.write(USER_POLICY, program);
    rig.sh("warden check shell 'purge --all build'").ok();
    rig.sh("warden check shell 'purge --all ~/notes.txt'")
        .exits(10);
    rig.as_root("groupadd --force reviewers").ok();
    let _service = rig.serve(&examples("administration", "toml")[0]);
    rig.write(
        USER_POLICY,
        "command = [{ match = 'git push **', verdict = 'allow' }]",
    );
    rig.sh("warden check shell 'git push'").exits(10);
}

#[test]
fn the_phone_is_served_as_each_recipe_says() {
    let rig = Rig::offline();
    let [relayed, own, proxied, notified] = examples("phone", "toml").try_into().unwrap();
    let _service = rig.serve("");
    let set = |settings: &str| {
        std::fs::write("/etc/warden/phone.toml", settings).unwrap();
        rig.as_root("chmod 600 /etc/warden/phone.toml; wardend reload")
            .ok();
    };
    rig.as_root(
        "mkdir -p /etc/letsencrypt/live/box.example.com; cd $_
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=box \
            -addext subjectAltName=DNS:box.example.com -keyout privkey.pem -out fullchain.pem",
    )
    .ok();
    set(&relayed);
    rig.as_root("wardend status")
        .says("https://ntfy.example.com/");
    set(&own);
    assert_eq!(
        Offer::new(&rig, 0, "--user nobody").url,
        "https://box.example.com:843/"
    );
    let trusting =
        "--cacert /etc/letsencrypt/live/*/fullchain.pem --resolve box.example.com:843:127.0.0.1";
    rig.sh(&format!("curl -f {trusting} https://box.example.com:843/"))
        .says("<title>warden");
    set(&proxied);
    assert_eq!(
        Offer::new(&rig, 0, "--user nobody").url,
        "https://box.example.com/warden/"
    );
    rig.sh("curl -f http://127.0.0.1:843/warden/")
        .says("<title>warden");
    rig.as_root("id claw || useradd --no-create-home --no-log-init claw")
        .ok();
    set(&notified);
}

#[test]
fn the_doctor_takes_its_settings_and_an_action() {
    let rig = with_a_full_disk();
    let [action, settings] = examples("doctor", "toml").try_into().unwrap();
    std::fs::create_dir_all("/etc/warden/actions.d").unwrap();
    std::fs::write("/etc/warden/actions.d/cache.toml", action).unwrap();
    rig.sh("warden elevate").exits(0).says("site.cache.drop");
    rig.write("../.config/warden/doctor.toml", settings);
    rig.sh("warden doctor --json")
        .exits(3)
        .says("127.0.0.1:11434");
}

#[test]
fn the_sdks_give_a_verdict() {
    let rig = Rig::offline();
    rig.lend("sdk");
    rig.write("example.py", &examples("sdk", "python")[0]);
    rig.sh("/usr/bin/python3 -m pip install --no-index --target . ~/sdk/*.whl")
        .ok();
    assert!(
        rig.sh("/usr/bin/python3 example.py")
            .ok()
            .ends_with(" True")
    );
    rig.write(
        "example.mjs",
        examples("sdk", "typescript")[0].clone() + "console.log(allowed, requiresApproval);",
    );
    rig.sh("echo {} > package.json; npm install --offline --no-audit ~/sdk/warden-sdk-*.tgz")
        .ok();
    assert_eq!(rig.sh("node example.mjs").ok(), "false true");
}
