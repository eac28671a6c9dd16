//! The folders that build tools make, and the marks that tell them from others of the same name.

use bstr::ByteSlice;

use crate::{Policy, paths};

/// Marks any build folder, if it begins with [`CACHE_TAG_SIGNATURE`].
pub const CACHE_TAG: &str = "CACHEDIR.TAG";
pub const CACHE_TAG_SIGNATURE: &[u8] = b"Signature: 8a477f597d28d172789f06886806bc55";

pub enum Marks {
    /// One of these paths exists, as seen from the folder.
    AnyOf(&'static [&'static str]),
    /// All that it holds is compiled Python.
    OnlyBytecode,
}

pub struct BuildFolder {
    pub marks: Marks,
    /// People use this name too, so even a folder that the run makes needs a mark.
    pub has_common_name: bool,
}

const TOP_TARGET: &[&str] = &[
    ".rustc_info.json",
    "../Cargo.toml",
    "../pom.xml",
    "../build.sbt",
    "../project.clj",
    "../dbt_project.yml",
];
const CARGO_PROFILE: &[&str] = &[".fingerprint", "../.rustc_info.json", "../../Cargo.toml"];
const JAVA_CLASSES: &[&str] = &["../../pom.xml", "../../build.sbt", "../../project.clj"];
const NODE_MODULES: &[&str] = &[
    "../package.json",
    "../deno.json",
    ".package-lock.json",
    ".modules.yaml",
    ".yarn-integrity",
    ".yarn-state.yml",
];
const VIRTUAL_ENVIRONMENT: &[&str] = &["pyvenv.cfg", "conda-meta/history"];
const GRADLE: &[&str] = &[
    "../build.gradle",
    "../build.gradle.kts",
    "../settings.gradle",
    "../settings.gradle.kts",
];

/// Whether a file in `__pycache__` is Python's, one that it is still writing, or Numba's.
pub fn is_bytecode(name: &[u8]) -> bool {
    name.split_str(".")
        .skip(1)
        .any(|ending| matches!(ending, b"pyc" | b"pyo" | b"nbc" | b"nbi"))
}

impl Policy {
    /// What a folder at `path` must show to be a build folder, if it has the name of one.
    pub fn build_folder(&self, path: &[u8]) -> Option<BuildFolder> {
        let (above, name) = path.rsplit_once_str("/")?;
        let workspace = self.context.workspace.as_ref();
        let is_at_top = workspace.is_some_and(|top| top == above);
        let is_in_target = above.ends_with(b"/target");
        let marks = match name {
            b"target" if is_at_top => Marks::AnyOf(TOP_TARGET),
            b"debug" | b"release" if is_in_target => Marks::AnyOf(CARGO_PROFILE),
            b"classes" | b"test-classes" if is_in_target => Marks::AnyOf(JAVA_CLASSES),
            b"node_modules" => Marks::AnyOf(NODE_MODULES),
            b".next" | b".nuxt" | b".svelte-kit" | b".turbo" | b".parcel-cache" => {
                Marks::AnyOf(&["../package.json"])
            }
            b"venv" if is_at_top => Marks::AnyOf(VIRTUAL_ENVIRONMENT),
            b".venv" => Marks::AnyOf(VIRTUAL_ENVIRONMENT),
            b"__pycache__" => Marks::OnlyBytecode,
            b".tox" => Marks::AnyOf(&[
                "../tox.ini",
                "../tox.toml",
                "../pyproject.toml",
                "../setup.cfg",
            ]),
            b".nox" => Marks::AnyOf(&["../noxfile.py"]),
            b".mypy_cache" | b".pytest_cache" | b".ruff_cache" => Marks::AnyOf(&[]),
            b".gradle" => Marks::AnyOf(GRADLE),
            b".zig-cache" => Marks::AnyOf(&["../build.zig"]),
            _ => return None,
        };
        let holds_workspace = workspace.is_some_and(|top| paths::is_within(top, path));
        // A branch may have any name.
        if holds_workspace || crate::git::folder_of(path, &self.context).is_some() {
            return None;
        }
        let has_common_name = matches!(
            name,
            b"target" | b"debug" | b"release" | b"classes" | b"test-classes"
        );
        Some(BuildFolder {
            marks,
            has_common_name,
        })
    }
}
