//! Finds the project's own Python distributions, so that no installed copy of one is imported.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use walkdir::WalkDir;

use super::python::{self, PythonEnvironment};

pub const MANIFESTS: [&str; 4] = ["pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"];
/// Where a distribution's packages are, if not beside its manifest.
const SOURCE_DIRECTORIES: [&str; 3] = ["src", "python", "lib"];
/// How deep under a source root an extension module is looked for.
const MAX_MODULE_DEPTH: usize = 5;

static NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?m)(?:^|[(,])\s*name\s*=\s*["']?([\w.-]+)"#).expect("the pattern is valid")
});

/// A distribution of the project that the user's environment has installed.
pub struct InstalledPackage {
    /// The directory that holds its packages, from the project's root.
    pub source_root: PathBuf,
    /// The extension module that the installed form has, and that a commit does not.
    pub extension_module: Option<String>,
}

/// The distributions that the `manifests` of `checkout` declare, and that `python` has installed.
pub fn list_installed_packages(
    checkout: &Path,
    manifests: &[String],
    python: &PythonEnvironment,
) -> Vec<InstalledPackage> {
    let find_package = |manifest: &String| {
        let text = fs::read_to_string(checkout.join(manifest)).ok()?;
        let metadata =
            python.find_distribution(&python::normalize_name(&find_name(manifest, &text)?))?;
        let directory = Path::new(manifest).parent()?;
        let mut roots = SOURCE_DIRECTORIES.into_iter().map(|name| directory.join(name));
        let source_root =
            roots.find(|root| is_source_root(&checkout.join(root))).unwrap_or(directory.to_owned());
        let record = fs::read_to_string(metadata.join("RECORD")).unwrap_or_default();
        let installed = record.lines().filter_map(|line| Some(line.split(',').next()?.to_owned()));
        let extension_module = installed
            .chain(list_package_files(&checkout.join(&source_root)))
            .find(|path| python::is_extension_module(path));
        Some(InstalledPackage { source_root, extension_module })
    };
    manifests.iter().filter_map(find_package).collect()
}

fn find_name(manifest: &str, text: &str) -> Option<String> {
    if !manifest.ends_with("pyproject.toml") {
        return Some(NAME.captures(text)?[1].to_owned());
    }
    let table: Value = toml::from_str(text).ok()?;
    table["project"]["name"]
        .as_str()
        .or(table["tool"]["poetry"]["name"].as_str())
        .map(str::to_owned)
}

fn is_source_root(directory: &Path) -> bool {
    let mut files = WalkDir::new(directory).max_depth(3).into_iter().flatten();
    !directory.join("__init__.py").exists()
        && files.any(|file| file.path().extension().is_some_and(|extension| extension == "py"))
}

/// The names of the files directly under `source_root` and in its packages.
fn list_package_files(source_root: &Path) -> impl Iterator<Item = String> {
    let entries = WalkDir::new(source_root).min_depth(1).max_depth(MAX_MODULE_DEPTH).into_iter();
    let files = entries.filter_entry(|entry| {
        !entry.file_type().is_dir() || entry.path().join("__init__.py").exists()
    });
    files.flatten().map(|file| file.file_name().to_string_lossy().into_owned())
}
