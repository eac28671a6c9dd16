//! Toolchains that are too large to install for every test run. `tests/rigs/toolchains` installs them.

use std::process::Command;

use crate::rig::{Rig, built};
use crate::toolchains::goes_ahead;

/// With no network, and conda's packages in `/opt`.
fn with_packages() -> Rig {
    let rig = Rig::offline();
    rig.as_root(&format!(
        "mount --bind -o ro '{}' /opt",
        built("toolchains").display()
    ))
    .ok();
    rig.make_account();
    rig.tmpfs("/tmp", "mode=1777");
    rig
}

/// With no network, and one folder of the `/var/lib` that a rig hides.
fn with_package_data(name: &str) -> Rig {
    let archive = Command::new("tar")
        .args(["-cC/var/lib", name])
        .output()
        .unwrap()
        .stdout;
    let rig = Rig::offline();
    rig.write("../data.tar", archive);
    rig.as_root("tar -xC/var/lib -f ~/data.tar").ok();
    rig
}

/// Runs `script`, with a package's programs on the search path, and finds `made` in the home folder afterwards.
#[track_caller]
fn fills_its_cache(rig: &Rig, package: &str, script: &str, made: &str) -> String {
    let printed = goes_ahead(rig, &format!("PATH=$PATH:/opt/{package}/bin"), script);
    assert_ne!(rig.sh(&format!("find ~/{made} -type f")).ok(), "");
    printed
}

#[test]
#[ignore = "NEEDS LARGE TOOLCHAINS: run tests/rigs/toolchains"]
fn bundler_finds_the_gems_of_the_user_and_of_the_system() {
    let rig = Rig::offline();
    for (name, install) in [("own", "--user-install"), ("shared", "")] {
        rig.write(&format!("lib/{name}.rb"), format!("puts '{name}'\n"));
        rig.write("a.gemspec", format!("Gem::Specification.new('{name}', '1') {{ |s| s.summary = s.author = 'a'; s.files = ['lib/{name}.rb'] }}"));
        let script = format!("gem build a.gemspec && gem install --local {install} {name}-1.gem");
        if install.is_empty() {
            rig.as_root(&script)
        } else {
            rig.sh(&script)
        }
        .ok();
    }
    rig.write("Gemfile", "gem 'own'\ngem 'shared'\n");
    let script =
        "rm -r lib; bundle lock --local > /dev/null; bundle exec ruby -rown -rshared -e ''";
    assert_eq!(goes_ahead(&rig, "", script), "own\nshared");
}

#[test]
#[ignore = "NEEDS LARGE TOOLCHAINS: run tests/rigs/toolchains"]
fn composer_installs() {
    let rig = Rig::offline();
    rig.write(
        "dep/composer.json",
        r#"{"name": "a/dep", "version": "1.0.0"}"#,
    );
    rig.write("composer.json", r#"{"repositories": [{"type": "path", "url": "dep"}, {"packagist.org": false}], "require": {"a/dep": "*"}}"#);
    assert_eq!(
        fills_its_cache(
            &rig,
            "",
            "composer install -qn; ls vendor/a",
            ".cache/composer"
        ),
        "dep"
    );
}

#[test]
#[ignore = "NEEDS LARGE TOOLCHAINS: run tests/rigs/toolchains"]
fn cabal_builds_with_its_first_settings() {
    let rig = with_package_data("ghc");
    rig.sh("cabal user-config init; sed -i '/^repository/,/^$/d' ~/.cabal/config")
        .ok();
    let script = "mkdir small; cd small; cabal init -n --exe; cabal run --offline";
    assert!(goes_ahead(&rig, "", script).ends_with("Hello, Haskell!"));
}

#[test]
#[ignore = "NEEDS LARGE TOOLCHAINS: run tests/rigs/toolchains"]
fn latex_makes_a_missing_font() {
    let rig = with_package_data("texmf");
    rig.write(
        "a.tex",
        r"\documentclass{article}\usepackage[T1]{fontenc}\begin{document}a\end{document}",
    );
    let script = "pdflatex -interaction=batchmode a.tex > /dev/null; head -c4 a.pdf";
    assert_eq!(fills_its_cache(&rig, "", script, ".texlive*"), "%PDF");
}

#[test]
#[ignore = "NEEDS LARGE TOOLCHAINS: run tests/rigs/toolchains"]
fn dotnet_makes_and_runs_a_project() {
    let rig = with_packages();
    let sdk = "export DOTNET_ROOT=/opt/dotnet/lib/dotnet DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1; PATH=$PATH:$DOTNET_ROOT;";
    rig.write(
        "../.nuget/NuGet/NuGet.Config",
        "<configuration><packageSources><clear/></packageSources></configuration>",
    );
    // NuGet would change any other mode to this one.
    rig.sh("chmod 600 ~/.nuget/NuGet/NuGet.Config").ok();
    let script = "dotnet new console -o small --no-restore; cd small; dotnet run --disable-build-servers -p:UseAppHost=false";
    assert!(goes_ahead(&rig, sdk, script).ends_with("Hello, World!"));
}

#[test]
#[ignore = "NEEDS LARGE TOOLCHAINS: run tests/rigs/toolchains"]
fn dart_resolves_and_runs() {
    let rig = with_packages();
    rig.write(
        "pubspec.yaml",
        "name: small\nenvironment: {sdk: '^3.0.0'}\n",
    );
    rig.write("bin/small.dart", "void main() => print('ran');\n");
    assert!(
        fills_its_cache(
            &rig,
            "dart-sdk",
            "dart pub get --offline; dart run",
            ".dart-tool"
        )
        .ends_with("ran")
    );
}

#[test]
#[ignore = "NEEDS LARGE TOOLCHAINS: run tests/rigs/toolchains"]
fn julia_precompiles_a_package() {
    let script =
        "julia -e 'using Pkg; Pkg.generate(\"A\")'; julia --project=A -e 'using A; A.greet()'";
    assert_eq!(
        fills_its_cache(&with_packages(), "julia", script, ".julia/compiled"),
        "Hello World!"
    );
}

#[test]
#[ignore = "NEEDS LARGE TOOLCHAINS: run tests/rigs/toolchains"]
fn gradle_builds_through_its_daemon() {
    let rig = with_packages();
    rig.write("build.gradle", "plugins { id 'java' }\n");
    rig.write("src/main/java/Small.java", "class Small {}\n");
    let script = "export JAVA_HOME=/opt/gradle/lib/jvm; gradle -q --offline build; gradle -q --stop; ls build/libs";
    assert_eq!(
        fills_its_cache(&rig, "gradle", script, ".gradle/caches"),
        "project.jar"
    );
}

#[test]
#[ignore = "NEEDS LARGE TOOLCHAINS: run tests/rigs/toolchains"]
fn gradle_builds_with_no_network_namespace() {
    let rig = with_packages();
    rig.compile("forbid", include_str!("../fixtures/forbid.c"));
    rig.write("build.gradle", "plugins { id 'java' }\n");
    rig.write("src/main/java/Small.java", "class Small {}\n");
    rig.sh(
        "export PATH=$PATH:/opt/gradle/bin JAVA_HOME=/opt/gradle/lib/jvm
        ./forbid namespaces warden run --non-interactive -- sh -ec 'gradle -q --offline build; gradle -q --stop'",
    )
    .exits(0)
    .says("forbids a network namespace");
    assert!(rig.path("build/libs/project.jar").exists());
}

#[test]
#[ignore = "NEEDS LARGE TOOLCHAINS: run tests/rigs/toolchains"]
fn bazel_starts_its_server() {
    let rig = with_packages();
    rig.write("MODULE.bazel", "");
    let script = "export JAVA_HOME=/opt/bazel/lib/jvm LD_LIBRARY_PATH=/opt/bazel/lib; bazel-real info workspace; bazel-real shutdown";
    assert!(fills_its_cache(&rig, "bazel", script, ".cache/bazel").ends_with("/project"));
}

#[test]
#[ignore = "NEEDS LARGE TOOLCHAINS: run tests/rigs/toolchains"]
fn opentofu_plans() {
    let rig = with_packages();
    rig.write("main.tf", "output \"planned\" { value = 1 }\n");
    let printed = goes_ahead(
        &rig,
        "PATH=$PATH:/opt/opentofu/bin",
        "tofu init; tofu plan -no-color",
    );
    assert!(printed.contains("planned = 1"));
}

#[test]
#[ignore = "NEEDS LARGE TOOLCHAINS: run tests/rigs/toolchains"]
fn hatch_makes_an_environment() {
    let rig = with_packages();
    rig.write("hatch.toml", "[envs.default]\ndetached = true\n");
    rig.write(
        "pyproject.toml",
        "[project]\nname = \"small\"\nversion = \"1\"\n",
    );
    rig.write("../.config/hatch/config.toml", "");
    assert_eq!(
        fills_its_cache(
            &rig,
            "hatch",
            "hatch -q run python -c 'print(1)'",
            ".local/share/hatch/env"
        ),
        "1"
    );
}
