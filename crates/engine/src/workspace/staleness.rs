//! Decides when the output of `setup`, or of a Python build, no longer belongs to the commit.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use serde_json::Value;

use super::edits;

/// Files whose change means that the set-up must run again, as does one that the command names.
const DEPENDENCY_FILES: [&str; 16] = [
    "package.json",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    "Cargo.toml",
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "Pipfile",
    "go.mod",
    "go.sum",
    "Gemfile",
    "composer.json",
    "pom.xml",
    "build.gradle",
    ".gitmodules",
];

/// Where an installer puts third-party code, and what it writes beside the sources on any commit.
const DEPENDENCY_DIRECTORIES: [&str; 8] =
    ["node_modules", ".venv", "venv", "vendor", ".yarn", ".husky", ".bundle", "__pycache__"];
/// The scripts that npm and its relatives run during an install.
const INSTALL_SCRIPTS: [&str; 4] = ["preinstall", "install", "postinstall", "prepare"];

/// The entries of `git ls-files --stage` whose change means that `setup` must run again.
pub fn select_setup_inputs<'a>(
    entries: &'a [String],
    setup: &str,
    reads_sources: bool,
) -> Vec<&'a String> {
    entries.iter().filter(|entry| reads_sources || is_input(entry, setup)).collect()
}

/// Whether a `setup` that made `artifacts` may have built or copied the project's own sources.
pub fn reads_sources<'a>(
    work_tree: &Path,
    entries: &[String],
    mut artifacts: impl Iterator<Item = &'a str>,
) -> bool {
    let manifests = entries
        .iter()
        .map(|entry| get_path(entry))
        .filter(|path| Path::new(path).ends_with("package.json"));
    artifacts.any(|path| !is_dependency(path))
        || manifests
            .filter_map(|path| fs::read_to_string(work_tree.join(path)).ok())
            .any(|text| installs_sources(&text))
}

/// Makes `uv run` rebuild the project's packages, which it does only when a manifest is newer.
pub fn touch_python_manifests(work_tree: &Path, entries: &[String]) -> io::Result<()> {
    let manifests = entries
        .iter()
        .map(|entry| get_path(entry))
        .filter(|path| Path::new(path).ends_with("pyproject.toml"));
    let files = manifests.filter_map(|path| edits::resolve_inside_root(work_tree, path).ok());
    files.into_iter().try_for_each(|file| {
        File::options().write(true).open(file)?.set_modified(SystemTime::now())
    })
}

pub fn is_dependency(path: &str) -> bool {
    let is_metadata = |name: &str| {
        name.ends_with(".egg-info")
            || name.ends_with("lock.json")
            || Path::new(name).extension().is_some_and(|extension| extension == "lock")
    };
    path.split('/').any(|name| DEPENDENCY_DIRECTORIES.contains(&name) || is_metadata(name))
}

/// Whether installing from this `package.json` runs a build, or copies a local package.
fn installs_sources(manifest: &str) -> bool {
    let scripts = &serde_json::from_str::<Value>(manifest).unwrap_or_default()["scripts"];
    let mut commands = INSTALL_SCRIPTS.iter().filter_map(|name| scripts[name].as_str());
    commands.any(|command| !matches!(command, "husky" | "husky install"))
        || manifest.contains("\"file:")
        || manifest.contains("\"injected\"")
}

fn get_path(entry: &str) -> &str {
    entry.split_once('\t').map_or(entry, |(_, path)| path)
}

/// Whether a line of `git ls-files --stage` is about something that the set-up reads.
fn is_input(entry: &str, setup: &str) -> bool {
    let path = get_path(entry);
    let name = path.rsplit('/').next().unwrap_or(path);
    let submodule = entry.starts_with("160000");
    submodule
        || DEPENDENCY_FILES.contains(&name)
        || Path::new(name).extension().is_some_and(|extension| extension == "lock")
        || name.starts_with("requirements")
        || setup.split_whitespace().any(|word| word.trim_start_matches("./") == path)
}
