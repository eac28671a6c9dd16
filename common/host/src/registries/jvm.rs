//! The repositories of Maven and Gradle. Their defaults are written only in their own archives.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::read_regular;
use crate::tools::Toolchains;

const MAX_ARCHIVE: u64 = 32 << 20;
const MAX_MEMBER: usize = 1 << 20;
/// A member's name comes this far after the start of its header in a ZIP archive.
const HEADER_LENGTH: usize = 30;

/// The deflated file of this name in a ZIP archive.
fn member(archive: &[u8], name: &str) -> Option<Vec<u8>> {
    let at = archive.find(name)?;
    let header = archive
        .get(at.checked_sub(HEADER_LENGTH)?..at)
        .filter(|header| header.starts_with(b"PK\x03\x04"))?;
    let extra = usize::from(u16::from_le_bytes(*header.last_chunk()?));
    miniz_oxide::inflate::decompress_to_vec_with_limit(
        archive.get(at + name.len() + extra..)?,
        MAX_MEMBER,
    )
    .ok()
}

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// The installation that has this program in its `bin`.
fn home_of(toolchains: &Toolchains<'_>, program: &str) -> Option<PathBuf> {
    Some(
        fs::canonicalize(toolchains.find_program(program)?)
            .ok()?
            .parent()?
            .parent()?
            .into(),
    )
}

/// The text of one member of the archive in `folder` whose name starts so.
fn packed(folder: &Path, archive: &str, name: &str) -> String {
    let archives = files_in(folder).filter(|file| {
        file.file_name()
            .is_some_and(|own| own.as_encoded_bytes().starts_with(archive.as_bytes()))
    });
    let content = archives
        .filter_map(|file| member(&read_regular(&file, MAX_ARCHIVE).ok()?, name))
        .next()
        .unwrap_or_default();
    content
        .iter()
        .map(|byte| {
            if byte.is_ascii_graphic() {
                char::from(*byte)
            } else {
                ' '
            }
        })
        .collect()
}

/// The text of each `<url>` outside a comment.
fn url_elements(xml: &str) -> Vec<String> {
    let mut parts = xml.split("<!--");
    let start = parts.next().unwrap_or_default();
    let live = [start]
        .into_iter()
        .chain(parts.filter_map(|part| Some(part.split_once("-->")?.1)));
    let urls = live.flat_map(|part| part.split("<url>").skip(1));
    urls.filter_map(|rest| Some(rest.split_once('<')?.0.to_owned()))
        .filter(|url| !url.contains("//0.0.0.0"))
        .collect()
}

pub fn maven(toolchains: &Toolchains<'_>) -> Vec<String> {
    let mut values = url_elements(&toolchains.read(&toolchains.home().join(".m2/settings.xml")));
    if let Some(home) = home_of(toolchains, "mvn") {
        values.extend(url_elements(
            &toolchains.read(&home.join("conf/settings.xml")),
        ));
        values.extend(url_elements(&packed(
            &home.join("lib"),
            "maven-model-builder",
            "org/apache/maven/model/pom-4.0.0.xml",
        )));
    }
    values
}

pub fn gradle(toolchains: &Toolchains<'_>) -> Vec<String> {
    let own = toolchains
        .path_variable("GRADLE_USER_HOME")
        .unwrap_or_else(|| toolchains.home().join(".gradle"));
    let scripts =
        files_in(&own.join("init.d")).chain([own.join("init.gradle"), own.join("init.gradle.kts")]);
    let mut values = Vec::new();
    for script in scripts {
        let text = toolchains.read(&script);
        values.extend(
            text.lines()
                .filter(|line| line.contains("url") && !line.trim_start().starts_with("//"))
                .map(String::from),
        );
    }
    if let Some(libraries) = home_of(toolchains, "gradle").map(|home| home.join("lib")) {
        values.push(packed(
            &libraries,
            "gradle-core-api",
            "org/gradle/api/artifacts/ArtifactRepositoryContainer.class",
        ));
        for folder in [libraries.join("plugins"), libraries] {
            let class = "org/gradle/api/internal/artifacts/BaseRepositoryFactory.class";
            values.extend(
                ["gradle-dependency-management", "gradle-core-"]
                    .map(|archive| packed(&folder, archive, class)),
            );
        }
    }
    values
}
