//! The environment of a project command: the user's, with every path into their checkout
//! redirected to the workspace.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::Digest;
use review_core::text;
use walkdir::{DirEntry, WalkDir};

use super::python::{Overlay, PythonEnvironment};
use super::redirect::Redirect;
use super::{CommandSettings, Workspace, python_packages};
use crate::error::usage_error;
use crate::git::Repo;
use crate::os;
use crate::sandbox::{self, Sandbox, SandboxLayout};

/// Variables whose values are lists of directories that code is loaded from.
const SEARCH_PATH_VARIABLES: [&str; 3] = ["PATH", "PYTHONPATH", "NODE_PATH"];

pub struct Environment {
    pub redirect: Redirect,
    /// The variables whose values differ from the user's.
    pub variables: BTreeMap<OsString, OsString>,
    pub sandbox: Option<Sandbox>,
    /// Identifies the Python overlay that `setup` installs into.
    pub python_digest: Option<Digest>,
    /// The path of the user's virtual environment in their checkout, and the overlay that stands for it.
    pub project_venv: Option<(String, PathBuf)>,
    /// The workspace paths that the user's environment loads code from.
    redirected_paths: Vec<PathBuf>,
}

impl Environment {
    pub fn prepare(
        workspace: &Workspace,
        repo: &Repo,
        settings: &CommandSettings<'_>,
    ) -> Result<Self> {
        let checkouts = repo.list_checkouts();
        let redirect = create_redirect(repo, workspace.path(), settings.cache_directory);
        let mut variables = redirect_variables(&redirect);
        let search_paths = SEARCH_PATH_VARIABLES.into_iter().filter_map(env::var_os);
        let search_paths = search_paths.flat_map(|list| env::split_paths(&list).collect_vec());
        let mut redirected_paths = search_paths.filter(|path| path.exists()).collect_vec();

        let python = find_python(repo, settings.setup)?;
        let overlay = python.as_ref().map(|(python, source_roots)| {
            let source_roots =
                source_roots.iter().map(|root| workspace.path().join(root)).collect_vec();
            python.create_overlay(workspace.slot.get_state_path("python"), &redirect, &source_roots)
        });
        let (overlay, python) = (overlay.transpose()?, python.map(|(python, _)| python));
        let venv_path = python
            .as_ref()
            .and_then(|python| python.prefix.as_ref()?.strip_prefix(repo.root()).ok());
        // uv makes an environment of its own there.
        let venv_path = venv_path
            .filter(|_| !workspace.path().join("uv.lock").exists())
            .map(text::to_slash_path);
        let project_venv = venv_path.zip(overlay.as_ref().map(|overlay| overlay.directory.clone()));
        redirected_paths
            .retain(|path| python.as_ref().is_none_or(|python| *path != python.bin_directory));
        let mut redirected_paths =
            redirected_paths.iter().filter_map(|path| redirect.map_path(path)).collect_vec();

        let (mut readable, mut writable) = (Vec::new(), vec![workspace.path().to_owned()]);
        let program_links = sandbox::list_linked_programs()
            .map(|(link, target)| (link.parent().map_or_default(Path::to_owned), link, target));
        for (name, links) in [
            ("PATH", program_links.collect_vec()),
            ("NODE_PATH", list_linked_packages("NODE_PATH")),
            ("PYTHONPATH", list_linked_packages("PYTHONPATH")),
        ] {
            let directory = workspace.slot.get_state_path("links").join(name);
            if recreate_checkout_links(&directory, links, &redirect)? {
                prepend_path(&mut variables, name, directory.clone())?;
                readable.push(directory);
            }
        }
        let python_digest = overlay.as_ref().map(|overlay| overlay.digest.clone());
        if let Some(Overlay { directory, readable: packages, redirected, .. }) = overlay {
            variables.insert("VIRTUAL_ENV".into(), directory.clone().into());
            prepend_path(&mut variables, "PATH", directory.join("bin"))?;
            redirected_paths.extend(redirected);
            readable.extend(packages);
            writable.push(directory);
        }

        let sources = [repo]
            .into_iter()
            .chain(workspace.submodules.iter().map(|submodule| &submodule.source));
        readable.extend(sources.flat_map(Repo::list_object_directories));
        let layout = SandboxLayout {
            checkout: repo.root(),
            checkouts,
            secrets: [repo.common_dir(), settings.cache_directory.to_owned()]
                .into_iter()
                .chain(settings.protected_paths.iter().cloned())
                .collect(),
            home: workspace.slot.get_state_path("home"),
            git_config: repo.format_identity_config(),
            readable,
            writable,
        };
        let sandbox = settings.sandbox.is_enabled().then(|| Sandbox::new(settings.sandbox, layout));
        Ok(Self {
            redirect,
            variables,
            sandbox: sandbox.transpose()?,
            python_digest,
            project_venv,
            redirected_paths,
        })
    }

    /// The paths that the user's environment loads code from, and that `work_tree` lacks.
    pub fn list_unresolved_paths(&self, work_tree: &Path) -> Vec<String> {
        let missing = self.redirected_paths.iter().filter(|path| !path.exists());
        missing
            .filter_map(|path| Some(text::to_slash_path(path.strip_prefix(work_tree).ok()?)))
            .unique()
            .collect()
    }
}

fn create_redirect(repo: &Repo, work_tree: &Path, cache_directory: &Path) -> Redirect {
    let mut exempt = sandbox::list_tool_directories();
    exempt.push(cache_directory.to_owned());
    Redirect::new(repo.list_checkouts(), work_tree.to_owned(), exempt)
}

fn redirect_variables(redirect: &Redirect) -> BTreeMap<OsString, OsString> {
    let map_variable = |(name, value): (OsString, OsString)| {
        let value = value.to_str().filter(|_| name != "HOME")?;
        let mapped = redirect.map_text(value);
        (mapped != value).then(|| (name, mapped.into()))
    };
    env::vars_os().filter_map(map_variable).collect()
}

/// Fails if no check could load the commit under review. It needs no workspace, so a run whose
/// first check comes after its model calls can ask before them.
pub fn require_redirectable(repo: &Repo, setup: Option<&str>) -> Result<()> {
    find_python(repo, setup).map(drop)
}

/// The user's Python environment, and the source roots of the project's packages that it has installed.
fn find_python(
    repo: &Repo,
    setup: Option<&str>,
) -> Result<Option<(PythonEnvironment, Vec<PathBuf>)>> {
    let patterns = python_packages::MANIFESTS.map(|name| format!(":(glob)**/{name}"));
    let list_manifests = || {
        repo.git
            .command("ls-files")
            .env("GIT_LITERAL_PATHSPECS", "0")
            .args(["-z", "--"])
            .args(&patterns)
            .read_records()
    };
    let manifests = LazyCell::new(|| list_manifests().unwrap_or_default());
    let Some(python) = PythonEnvironment::find(repo, || !manifests.is_empty()) else {
        return Ok(None);
    };
    let packages = python_packages::list_installed_packages(repo.root(), &manifests, &python);
    let builds_itself = setup.is_some() || repo.root().join("uv.lock").exists();
    if let Some(module) = packages
        .iter()
        .find_map(|package| package.extension_module.as_ref())
        .filter(|_| !builds_itself)
    {
        return Err(usage_error(
            format!(
                "the project's extension module {module} is built from your checkout, so a check would not test the commit under review"
            ),
            "Set `setup = \"pip install -e .\"` in review.toml, to build it for each commit",
        ));
    }
    Ok(Some((python, packages.into_iter().map(|package| package.source_root).unique().collect())))
}

fn prepend_path(
    variables: &mut BTreeMap<OsString, OsString>,
    name: &str,
    directory: PathBuf,
) -> Result<()> {
    let current = variables.remove(OsStr::new(name)).or(env::var_os(name)).unwrap_or_default();
    variables.insert(
        name.into(),
        env::join_paths([directory].into_iter().chain(env::split_paths(&current)))?,
    );
    Ok(())
}

/// Each package in the search path `variable` that is a link: its directory, its path and its target.
fn list_linked_packages(variable: &str) -> Vec<(PathBuf, PathBuf, PathBuf)> {
    let list_links = |directory: PathBuf| {
        // An npm scope is a directory of packages.
        let entries = WalkDir::new(&directory).min_depth(1).max_depth(2).into_iter();
        let entries = entries.filter_entry(|entry| {
            entry.path_is_symlink() || entry.file_name().as_encoded_bytes().starts_with(b"@")
        });
        let links = entries.flatten().filter(DirEntry::path_is_symlink).map(DirEntry::into_path);
        links.filter_map(move |link| {
            Some((directory.clone(), link.clone(), dunce::canonicalize(link).ok()?))
        })
    };
    env::split_paths(&env::var_os(variable).unwrap_or_default())
        .filter(|directory| directory.is_absolute())
        .flat_map(list_links)
        .collect()
}

/// For each of `links` that leads into the checkout, as `npm link` makes, puts a link to the
/// workspace in `directory`. Returns whether there are any.
fn recreate_checkout_links(
    directory: &Path,
    links: Vec<(PathBuf, PathBuf, PathBuf)>,
    redirect: &Redirect,
) -> Result<bool> {
    os::remove_path(directory)?;
    for (search_directory, link, target) in links {
        let copy = directory.join(link.strip_prefix(&search_directory)?);
        let is_needed = redirect.map_path(&search_directory).is_none() && !copy.is_symlink();
        if let Some(target) = redirect.map_path(&target).filter(|_| is_needed) {
            copy.parent().map(fs::create_dir_all).transpose()?;
            os::create_symlink(&target, &copy)?;
        }
    }
    Ok(directory.exists())
}
