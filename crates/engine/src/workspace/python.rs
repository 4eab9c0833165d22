//! A private virtual environment on top of the user's Python environment.
//!
//! It imports the user's installed packages, but its editable installs lead into the workspace,
//! and whatever `setup` installs stays in it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::Digest;

use super::redirect::Redirect;
use crate::config::python::PROJECT_VENVS;
use crate::git::Repo;
use crate::os;

/// Prints the interpreter's path, then its package directories. It imports nothing but `site`.
const QUERY: &str = "import site, sys; print(sys.executable, 'python%d.%d' % sys.version_info[:2], \
    site.getusersitepackages(), *site.getsitepackages(), sep='\\n')";
/// Sorts before every other `.pth` file, whose `import` lines may need these directories.
const BASE_PATH_FILE: &str = "!base.pth";
/// An interpreter line, or the two-line form that installers use for long paths, fits in this.
const MAX_HEADER_BYTES: u64 = 1024;

/// The Python environment that the user's shell has active.
pub struct PythonEnvironment {
    /// The directory of its interpreter and scripts.
    pub bin_directory: PathBuf,
    /// The root directory, if it is a virtual environment.
    pub prefix: Option<PathBuf>,
    interpreter: PathBuf,
    /// Such as `python3.13`.
    library_name: String,
    site_directories: Vec<PathBuf>,
    config: String,
}

/// What an overlay needs beyond its own directory.
pub struct Overlay {
    pub directory: PathBuf,
    /// Changes whenever the overlay is rebuilt, which discards what `setup` installed.
    pub digest: Digest,
    pub readable: Vec<PathBuf>,
    /// The workspace paths that editable installs lead to.
    pub redirected: Vec<PathBuf>,
}

impl PythonEnvironment {
    /// The active virtual environment, or else the project's own. Without one, the default
    /// interpreter of a Python project.
    pub fn find(repo: &Repo, is_python_project: impl Fn() -> bool) -> Option<Self> {
        let checkout = repo.root();
        let first_on_path = which::which("python3").or_else(|_| which::which("python")).ok();
        let of_interpreter =
            first_on_path.as_ref().and_then(|path| Some(path.parent()?.parent()?.to_owned()));
        // A committed environment is the branch's, and must not choose what the sandbox may read.
        let is_untracked = |name: &&str| {
            repo.head().ok().flatten().is_none_or(|head| !repo.has_path(&head, name.as_ref()))
        };
        let in_project =
            PROJECT_VENVS.into_iter().filter(is_untracked).map(|name| checkout.join(name));
        let mut prefixes = of_interpreter
            .into_iter()
            .chain(env::var_os("VIRTUAL_ENV").map(PathBuf::from))
            .chain(in_project);
        prefixes.find_map(Self::read_virtual_environment).or_else(|| {
            Self::query_interpreter(&first_on_path.filter(|_| is_python_project())?, checkout)
        })
    }

    fn read_virtual_environment(prefix: PathBuf) -> Option<Self> {
        let config = fs::read_to_string(prefix.join("pyvenv.cfg")).ok()?;
        let mut site_directories =
            list_entries(&prefix.join("lib")).map(|it| it.join("site-packages"));
        let site_directory = site_directories.find(|directory| directory.is_dir())?;
        Some(Self {
            library_name: site_directory.parent()?.file_name()?.to_str()?.to_owned(),
            site_directories: vec![site_directory],
            bin_directory: prefix.join("bin"),
            interpreter: dunce::canonicalize(prefix.join("bin/python")).ok()?,
            prefix: Some(prefix),
            config,
        })
    }

    /// A version manager's shim selects the interpreter by the working directory.
    fn query_interpreter(program: &Path, checkout: &Path) -> Option<Self> {
        // An interpreter in the checkout is the branch's code, which only runs in the sandbox.
        let program =
            Some(program).filter(|program| cfg!(unix) && !program.starts_with(checkout))?;
        let output = Command::new(program)
            .args(["-I", "-S", "-c", QUERY])
            .current_dir(checkout)
            .output()
            .ok()?;
        let text = String::from_utf8(output.stdout).ok()?;
        let mut lines = text.lines();
        let (executable, library_name) = lines.next_tuple()?;
        let bin_directory = Path::new(executable).parent()?.to_owned();
        Self::read_virtual_environment(bin_directory.parent()?.to_owned()).or_else(|| {
            Some(Self {
                config: format!(
                    "home = {}\ninclude-system-site-packages = false\n",
                    bin_directory.display()
                ),
                interpreter: dunce::canonicalize(executable).ok()?,
                library_name: library_name.to_owned(),
                site_directories: lines.map(PathBuf::from).filter(|path| path.is_dir()).collect(),
                bin_directory,
                prefix: None,
            })
        })
    }

    /// The metadata directory of the installed distribution with this normalized `name`.
    pub fn find_distribution(&self, name: &str) -> Option<PathBuf> {
        let is_named = |path: &PathBuf| {
            path.file_stem()
                .and_then(|stem| stem.to_str()?.split('-').next())
                .is_some_and(|own| normalize_name(own) == name)
        };
        self.list_site_entries()
            .filter(|path| has_extension(path, "dist-info") || has_extension(path, "egg-link"))
            .find(is_named)
    }

    /// Creates the overlay in `directory`, unless the one there is for the same environment.
    /// `source_roots` come before every installed package.
    pub fn create_overlay(
        &self,
        directory: PathBuf,
        redirect: &Redirect,
        source_roots: &[PathBuf],
    ) -> Result<Overlay> {
        let mut readable = self.site_directories.clone();
        readable.extend([self.bin_directory.clone()].into_iter().chain(self.prefix.clone()));
        let (mut site_files, mut redirected) = (Vec::new(), Vec::new());
        for file in self.list_site_entries().filter(|file| is_import_hook(file)) {
            let Some((text, name)) = fs::read_to_string(&file).ok().zip(file.file_name()) else {
                continue;
            };
            let text = if has_extension(&file, "pth") {
                resolve_relative_lines(&text, &file)
            } else {
                text
            };
            for path in list_referenced_paths(&text) {
                match redirect.map_path(path) {
                    Some(target) => redirected.push(target),
                    None => readable.push(path.to_owned()),
                }
            }
            site_files.push((name.to_string_lossy().into_owned(), redirect.map_text(&text)));
        }
        let base_paths = source_roots
            .iter()
            .chain(&self.site_directories)
            .map(|directory| directory.display())
            .join("\n");
        site_files.push((BASE_PATH_FILE.to_owned(), base_paths));

        let modified = self.bin_directory.metadata()?.modified()?;
        let digest = Digest::from_value(&(
            &self.config,
            self.interpreter.to_string_lossy(),
            &site_files,
            modified,
        ));
        let digest_file = directory.with_extension("digest");
        if fs::read_to_string(&digest_file).ok().as_deref() != Some(digest.as_str()) {
            os::remove_path(&directory)?;
            self.write_overlay(&directory, &site_files)?;
            fs::write(digest_file, digest.as_str())?;
        }
        readable.extend(self.interpreter.ancestors().nth(2).map(Path::to_owned));
        Ok(Overlay { directory, digest, readable, redirected })
    }

    fn write_overlay(&self, directory: &Path, site_files: &[(String, String)]) -> Result<()> {
        let (bin, site) = (
            directory.join("bin"),
            directory.join("lib").join(&self.library_name).join("site-packages"),
        );
        [&bin, &site].into_iter().try_for_each(fs::create_dir_all)?;
        fs::write(directory.join("pyvenv.cfg"), &self.config)?;
        site_files.iter().rev().try_for_each(|(name, text)| fs::write(site.join(name), text))?;
        for name in ["python", "python3", &self.library_name] {
            os::create_symlink(&self.interpreter, &bin.join(name))?;
        }
        let user_scripts =
            env::home_dir().filter(|_| self.prefix.is_none()).map(|home| home.join(".local/bin"));
        for program in user_scripts
            .iter()
            .chain([&self.bin_directory])
            .flat_map(|directory| list_entries(directory))
        {
            let target = bin.join(program.file_name().unwrap_or_default());
            if target.exists() {
                continue;
            }
            if let Some(prefix) = self.prefix.as_ref().filter(|_| program.ends_with("activate")) {
                fs::write(
                    &target,
                    fs::read_to_string(&program)?
                        .replace(&*prefix.to_string_lossy(), &directory.to_string_lossy()),
                )?;
            } else if let Some(script) = self.rewrite_script(&program, &bin) {
                fs::write(&target, script)?;
                os::make_executable(&target)?;
            } else if self.prefix.is_some() || self.is_package_program(&program) {
                os::create_symlink(&program, &target)?;
            }
        }
        Ok(())
    }

    /// The text of a script that names this environment's interpreter, with the overlay's in its place.
    fn rewrite_script(&self, script: &Path, overlay_bin: &Path) -> Option<String> {
        let mut header = Vec::new();
        fs::File::open(script).ok()?.take(MAX_HEADER_BYTES).read_to_end(&mut header).ok()?;
        let header = String::from_utf8_lossy(&header);
        let interpreter = format!("{}/python", self.bin_directory.display());
        let names_interpreter = header.lines().take(2).any(|line| line.contains(&interpreter));
        let is_script = header.starts_with("#!") && names_interpreter;
        let text = fs::read_to_string(is_script.then_some(script)?).ok()?;
        Some(text.replacen(&interpreter, &format!("{}/python", overlay_bin.display()), 1))
    }

    /// Whether `program` has a package of its name, which looks for it beside the interpreter, as `ruff` does.
    fn is_package_program(&self, program: &Path) -> bool {
        let name = program.file_name().unwrap_or_default();
        self.site_directories.iter().any(|directory| directory.join(name).is_dir())
    }

    fn list_site_entries(&self) -> impl Iterator<Item = PathBuf> {
        self.site_directories.iter().flat_map(|directory| list_entries(directory))
    }
}

/// Whether `file` is a `.pth` file, or a module through which one implements an editable install.
fn is_import_hook(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    has_extension(file, "pth")
        || (has_extension(file, "py") && name.starts_with('_') && name.contains("editable"))
}

/// Python resolves such a line against the directory of the `.pth` file.
fn resolve_relative_lines(text: &str, pth_file: &Path) -> String {
    let resolve = |line: &str| {
        let path = pth_file.with_file_name(line);
        let is_path = !line.is_empty() && !line.starts_with(['#', '/']) && path.exists();
        if is_path { path.display().to_string() } else { line.to_owned() }
    };
    text.lines().map(resolve).join("\n")
}

/// The existing absolute paths that are a whole line or a whole string literal of `text`.
fn list_referenced_paths(text: &str) -> impl Iterator<Item = &Path> {
    let paths = text.split(['\n', '\'', '"']).map(Path::new);
    paths.filter(|path| path.is_absolute() && path.components().count() > 2 && path.exists())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual| actual == extension)
}

fn list_entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).sorted()
}

/// A distribution's name as its metadata directory spells it.
pub fn normalize_name(name: &str) -> String {
    name.to_lowercase().replace(['-', '.'], "_")
}

pub fn is_extension_module(path: &str) -> bool {
    let is_shared_object = has_extension(Path::new(path), "so");
    has_extension(Path::new(path), "pyd")
        || (is_shared_object && (path.contains(".cpython-") || path.contains(".abi3.")))
}

/// Whether `file` records that its distribution was copied from a local directory.
pub fn is_local_copy_record(file: &Path) -> bool {
    let read_origin = || serde_json::from_slice::<serde_json::Value>(&fs::read(file).ok()?).ok();
    let is_copy = |origin: serde_json::Value| {
        origin["url"].as_str().is_some_and(|url| url.starts_with("file:"))
            && origin["dir_info"]["editable"] != true
    };
    file.ends_with("direct_url.json") && read_origin().is_some_and(is_copy)
}

/// Whether the virtual environment at `prefix` has a distribution that was copied from a local directory.
pub fn has_local_copy(prefix: &Path) -> bool {
    let mut packages = list_entries(&prefix.join("lib"))
        .flat_map(|library| list_entries(&library.join("site-packages")));
    packages.any(|package| is_local_copy_record(&package.join("direct_url.json")))
}
