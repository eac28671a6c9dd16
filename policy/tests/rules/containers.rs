use warden_policy::NoFacts;
use warden_policy::containers::Reach;
use warden_protocol::Layer;

use crate::common::{compile, layers, source};

fn allowing(entry: &str) -> String {
    format!("[containers]\nallow = ['{entry}']")
}

#[test]
fn an_entry_holds_however_it_is_typed_and_for_nothing_else() {
    let mount = |path: &str| Reach::Mount {
        path: path.into(),
        is_read_only: false,
    };
    let admin = || Reach::Capability("SYS_ADMIN".into());
    for (entry, allowed, other) in [
        (" Build", Reach::Build, Reach::Load),
        (
            "pull  Docker.IO",
            Reach::Pull("docker.io".into()),
            Reach::Pull("ghcr.io".into()),
        ),
        ("capability cap_sys_admin", admin(), Reach::Privileged),
        (
            "mount ~/data/",
            mount("/home/dev/data"),
            mount("/home/dev/Data"),
        ),
        ("mount /srv", mount("/srv"), mount("/srv/data")),
    ] {
        let policy = layers(&[(Layer::User, &allowing(entry))]);
        assert!(policy.container(&allowed, &NoFacts).is_allowed(), "{entry}");
        assert!(!policy.container(&other, &NoFacts).is_allowed(), "{entry}");
    }
}

#[test]
fn a_mistaken_entry_is_named() {
    for (entry, cause) in [
        ("buld", "did you mean `build`?"),
        ("pull", "needs what it is for"),
        ("build app", "takes nothing"),
        ("mount data", "must begin with /"),
    ] {
        let error = compile(&[source(Layer::User, &allowing(entry))])
            .err()
            .unwrap()
            .to_string();
        assert!(
            error.starts_with("policy.toml:2") && error.contains(cause),
            "{error}"
        );
    }
}
