//! What ordinary tools need of the network: their registries, their kinds of look-up, and their paths as written.

use crate::downloads::{PACKAGES, publish};
use crate::internet::Internet;
use crate::rig::ROOT;

const QUIET: &str = " 0 cards, 0 refusals";

/// The host gives downloads with no card, and takes nothing.
#[track_caller]
fn is_registry(net: &Internet, host: &str) {
    net.guarded(&format!("curl -fsS https://{host}/dep"))
        .says("hello over")
        .says(QUIET);
    net.is_stopped(&format!(
        "curl -K - https://{host}/mine <<< upload-file=file"
    ))
    .says("no rule for this host allows this request");
}

#[test]
fn chromiums_own_calls_are_muted() {
    let net = Internet::new("[[network.http]]\nhost = \"app.example.com\"");
    let browse = "chromium --headless --no-sandbox --dump-dom http://app.example.com/";
    let output = net.guarded(browse).exits(0).says("hello over");
    let arrived = net.arrived();
    assert!(
        arrived.lines().all(|line| line.contains("app.example.com")),
        "{arrived}"
    );
    output.says(" 0 cards");
    // When Chromium asks for updates is up to it, so curl makes that call too.
    net.is_stopped("curl -sK - <<< url=http://update.googleapis.com/service/update2/json")
        .says("mutes this host")
        .says(" 0 cards");
}

#[test]
fn pythons_indexes_are_found_with_no_pip_installed() {
    let net = Internet::new("");
    publish(&net, PACKAGES);
    net.write(
        "../.config/pip/pip.conf",
        "[global]\nindex-url = https://pip.example.com/pip/\ndisable-pip-version-check = true\n",
    );
    net.write(
        "../.config/uv/uv.toml",
        "[[index]]\nurl = \"https://uv.example.com/pip/\"\ndefault = true\n",
    );
    // Only the project's environment has a pip, as on a system without python3-pip.
    net.sh("/usr/bin/python3 -m venv .venv").ok();
    net.as_root("for folder in /usr/local/bin /usr/lib/python3/dist-packages; do mount -t tmpfs -o mode=755 none $folder; done")
        .ok();
    net.sh("python3 -m pip --version")
        .says("No module named pip");
    net.guarded(".venv/bin/pip install dep")
        .says("Successfully installed dep")
        .says(QUIET);
    is_registry(&net, "uv.example.com");
}

#[test]
fn the_registry_that_yarn_1_reports_gives_downloads() {
    let net = Internet::new("");
    // Yarn 1 has a registry of its own, which npm's settings do not name. This stands in for it.
    net.as_root(
        "mount -t tmpfs -o mode=755 none /usr/local/bin; cd /usr/local/bin
        printf '#!/bin/sh\\ntest \"$*\" = \"config get registry\" && echo https://yarn.example.com\\n' > yarn; chmod 755 yarn",
    )
    .ok();
    is_registry(&net, "yarn.example.com");
}

#[test]
fn maven_downloads_from_the_owners_mirror() {
    let net = Internet::new("");
    net.make_account();
    let parent = "<groupId>team</groupId><artifactId>parent</artifactId><version>1</version>";
    let project =
        |body: &str| format!("<project><modelVersion>4.0.0</modelVersion>{body}</project>");
    let published = project(&format!("{parent}<packaging>pom</packaging>"));
    publish(
        &net,
        &format!(
            "mkdir -p team/parent/1; cd team/parent/1; echo '{published}' > parent-1.pom
            sha1sum parent-1.pom > parent-1.pom.sha1"
        ),
    );
    net.write(
        "pom.xml",
        project(&format!(
            "<parent>{parent}<relativePath/></parent><artifactId>own</artifactId>"
        )),
    );
    net.write(
        "../.m2/settings.xml",
        "<settings><mirrors>\n<!-- <mirror><url>https://old.example.com/</url></mirror> -->
        <mirror><id>own</id><mirrorOf>*</mirrorOf><url>https://maven.example.com/</url></mirror></mirrors></settings>",
    );
    net.as_root(&format!(
        "keytool -importcert -noprompt -storepass changeit -keystore /etc/ssl/certs/java/cacerts -file {ROOT}/net/ca.pem"
    ))
    .ok();
    net.sh("mvn -B validate && rm -r ~/.m2/repository").ok();
    net.guarded("mvn -B validate")
        .exits(0)
        .says("Downloaded from own")
        .says(QUIET);
    net.is_stopped("curl https://old.example.com/dep")
        .says("no rule allows this host");
}

#[test]
fn the_owners_gradle_scripts_name_a_registry_and_the_projects_do_not() {
    let net = Internet::new("");
    let script = |host: &str| {
        format!(
            "allprojects {{\n  repositories {{\n    maven {{ url = uri(\"https://{host}/\") }}\n  }}\n}}\n"
        )
    };
    net.write(
        "../.gradle/init.d/mirror.gradle",
        script("gradle.example.com"),
    );
    net.write("build.gradle", script("other.example.com"));
    is_registry(&net, "gradle.example.com");
    net.is_stopped("curl https://other.example.com/dep")
        .says("no rule allows this host");
}

#[test]
fn go_follows_its_proxys_redirect_and_nothing_else_goes_there() {
    let net =
        Internet::new("[[network.http]]\nhost = \"api.example.com\"\nrequests = [\"GET /**\"]");
    publish(
        &net,
        "module=example.com/dep; mkdir -p $module/@v source/$module@v1.0.0; versions=$PWD/$module/@v; cd source
        echo module $module | tee $module@v1.0.0/go.mod > $versions/v1.0.0.mod
        echo '{\"Version\": \"v1.0.0\"}' > $versions/v1.0.0.info
        python3 -c \"import zipfile; zipfile.ZipFile('$versions/v1.0.0.zip', 'w').write('$module@v1.0.0/go.mod')\"",
    );
    net.sh("go env -w GOPROXY=https://go.example.com/moved GOSUMDB=off")
        .ok();
    let download = "go mod download example.com/dep@v1.0.0";
    net.guarded(download).exits(0).says(QUIET);
    assert!(
        net.arrived()
            .contains("GET store.example.com/example.com/dep/@v/v1.0.0.zip?signature=1")
    );

    for other in [
        "https://store.example.com/other",
        "-K - https://store.example.com/dep <<< upload-file=file",
        "-L https://api.example.com/moved/other",
    ] {
        let script = format!("curl -fsL https://go.example.com/moved/dep && curl -fs {other}");
        net.guarded(&script).exits(22).says("hello over");
        let at_store = || net.arrived().matches(" store.example.com/").count();
        assert_eq!(at_store(), 1, "{other}");
        net.sh(&script).ok();
        assert_eq!(at_store(), 2, "{other}");
    }
}

#[test]
fn service_records_resolve_for_an_allowed_host_alone() {
    let net = Internet::new(
        "[network]\ntcp = [\"db.example.com:5432\", \"*.team.example.com:5432\"]\ndeny = [\"old.team.example.com\"]",
    );
    for dig in ["dig +short +notcp", "dig +short +tcp"] {
        let script = format!("{dig} SRV _mongodb._tcp.db.example.com; {dig} TXT db.example.com");
        assert_eq!(
            net.guarded(&script).says(QUIET).ok(),
            "0 0 5432 db.example.com.\n\"replicaSet=main\""
        );
        let others = "SRV _mongodb._tcp.other.example.com TXT other.example.com TXT data.db.example.com TXT old.team.example.com";
        assert_eq!(net.is_stopped(&format!("{dig} {others}")).ok(), "");
    }
    let script = "node -e 'dns.resolveSrv(\"_mongodb._tcp.db.example.com\", (_, [{ name, port }]) =>
        net.connect(port, name).on(\"data\", (text) => { console.log(`${text}`); process.exit(); }))'";
    assert_eq!(net.guarded(script).says(QUIET).ok(), "ready");
}

#[test]
fn addresses_resolve_over_tcp_and_no_query_for_one_leaves() {
    let net = Internet::new("[[network.http]]\nhost = \"api.example.com\"");
    net.as_root("echo options use-vc >> /etc/resolv.conf").ok();
    net.guarded("curl -fsS https://api.example.com/")
        .says("hello over")
        .says(QUIET);
    for script in [
        "getent ahostsv4 data.example.com",
        "dig +short +tcp data.example.com",
    ] {
        net.is_stopped(script).exits(0).says("28.119.");
    }
}

#[test]
fn a_path_is_judged_normalised_and_sent_as_written_if_both_forms_are_allowed() {
    let net = Internet::new(
        "[[network.http]]\nhost = \"store.example.com\"\nrequests = [\"GET /bucket/**\", \"GET /one/file\"]\ndeny = [\"* /bucket/private/**\"]",
    );
    let get = |path: &str| {
        format!("curl -fsS --path-as-is -K - <<< 'url=https://store.example.com{path}'")
    };
    for (written, sent) in [
        ("/bucket//key?signature=1", "/bucket//key?signature=1"),
        ("/bucket/./a/./key", "/bucket/./a/./key"),
        ("/one/./file", "/one/file"),
        ("/other/../bucket/key", "/bucket/key"),
        ("/bucket/private/../key", "/bucket/key"),
    ] {
        for version in ["--http1.1", "--http2"] {
            net.guarded(&format!("{} {version}", get(written)))
                .exits(0)
                .says(QUIET);
            assert_eq!(
                net.arrived().lines().last(),
                Some(&*format!("GET store.example.com{sent}"))
            );
        }
    }
    for path in [
        "/bucket//private/key",
        "/bucket/./private/key",
        "/bucket/a/../private/key",
        "/bucket//../other",
        "/bucket/./../other",
    ] {
        net.is_stopped(&get(path)).exits(22).says("403");
    }
}
