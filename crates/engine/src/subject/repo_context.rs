//! Resolves the repository and the files that a command applies to.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::Subject;

use super::content;
use crate::error::usage_error;
use crate::git::{PRIVATE_DIR, Repo};

pub struct RepoContext {
    pub repo: Repo,
    /// The sorted paths that the user named, relative to the repository's root, which is `.`.
    pub files: Vec<String>,
    /// Whether `files` are the paths of an audit, and not a spec.
    pub is_audit: bool,
}

impl RepoContext {
    /// For a command that reviews. Requires `files` to be reviewable, and creates a private
    /// repository if they are outside git.
    pub fn for_review(directory: &Path, files: &[PathBuf]) -> Result<Self> {
        for file in files {
            content::decode_spec_text(
                &file.to_string_lossy(),
                &read_named_file(&directory.join(file))?,
            )?;
        }
        if let Some(repo_context) = Self::discover(directory, files)? {
            return Ok(repo_context);
        }
        if files.is_empty() {
            return Err(no_repository_error(directory));
        }
        let files = resolve_absolute_paths(directory, files)?;
        Self::new(Repo::create_private(&find_common_directory(&files))?, &files)
    }

    /// For an audit of `paths`, each of which must hold committed files.
    pub fn for_audit(directory: &Path, paths: &[PathBuf]) -> Result<Self> {
        let repo_context =
            Self::discover(directory, paths)?.filter(|found| !found.repo.is_private());
        let Self { repo, files, .. } = repo_context.ok_or_else(|| {
            usage_error(
                format!("{} is not in a git repository", paths[0].display()),
                "Commit the code to a repository first",
            )
        })?;
        let head = repo.head()?;
        let is_committed = |path: &String| {
            head.as_ref().is_some_and(|head| path == "." || repo.has_path(head, path.as_ref()))
        };
        if let Some(path) = files.iter().find(|path| !is_committed(path)) {
            return Err(usage_error(
                format!("{path} is not in the current commit"),
                "Check the path, or commit it first",
            ));
        }
        Ok(Self { repo, files, is_audit: true })
    }

    /// For a command that only reads or records rulings. Returns `None` if there is no repository.
    pub fn discover(directory: &Path, files: &[PathBuf]) -> Result<Option<Self>> {
        let files = resolve_absolute_paths(directory, files)?;
        let start_directory =
            if files.is_empty() { directory.to_owned() } else { find_common_directory(&files) };
        let repo = Repo::discover(&start_directory)?;
        for parent in files
            .iter()
            .map(|file| get_directory(file))
            .unique()
            .filter(|&parent| parent != start_directory)
        {
            let file_repo = Repo::discover(parent)?.filter(|file_repo| !file_repo.is_private());
            if file_repo.is_some_and(|file_repo| {
                repo.as_ref().is_none_or(|repo| repo.root() != file_repo.root())
            }) {
                return Err(usage_error(
                    "these files are not all in one repository",
                    "Review each repository's files separately",
                ));
            }
        }
        repo.map(|repo| Self::new(repo, &files)).transpose()
    }

    fn new(repo: Repo, files: &[PathBuf]) -> Result<Self> {
        let relative_paths = files.iter().map(|file| {
            let relative_path = file
                .strip_prefix(repo.root())
                .ok()
                .filter(|path| !path.starts_with(".git") && !path.starts_with(PRIVATE_DIR));
            let name = relative_path.and_then(Path::to_str);
            name.map(|name| if name.is_empty() { "." } else { name }.to_owned()).ok_or_else(|| {
                usage_error(
                    format!("git cannot track {}", file.display()),
                    "Move the file into the working tree, under a UTF-8 name",
                )
            })
        });
        let files = relative_paths.process_results(|files| files.sorted().dedup().collect())?;
        Ok(Self { repo, files, is_audit: false })
    }

    /// The subject for `patch`, else for the spec's files, else for the branch. Its base is empty.
    pub fn to_subject(&self, patch: Option<&Path>) -> Subject {
        match patch {
            Some(file) => Subject::Patch { file: self.normalize_path(file), base: String::new() },
            None if self.files.is_empty() => {
                Subject::Change { branch: self.repo.current_branch(), base: String::new() }
            }
            None if self.is_audit => Subject::Audit { paths: self.files.clone() },
            None => Subject::Spec { files: self.files.clone() },
        }
    }

    /// Converts `file` to the form that a ledger stores: relative to the root if inside it, or else
    /// absolute.
    pub fn normalize_path(&self, file: &Path) -> String {
        let file = dunce::canonicalize(file).unwrap_or_else(|_| file.to_owned());
        file.strip_prefix(self.repo.root()).unwrap_or(&file).to_string_lossy().into_owned()
    }
}

pub(super) fn no_repository_error(directory: &Path) -> anyhow::Error {
    usage_error(
        format!(
            "{} is not in a git repository, so there is no change to review",
            directory.display()
        ),
        "Name a spec, as in `review converge spec.md`, or run this in a repository",
    )
}

/// Reads a file that the user named. Rejects a symbolic link, which a branch could point at a
/// secret.
pub fn read_named_file(path: &Path) -> Result<Vec<u8>> {
    let display_path = path.display();
    let read_error =
        |error| usage_error(format!("cannot read {display_path}: {error}"), "Check the path");
    let metadata = path.symlink_metadata().map_err(read_error)?;
    if let Ok(target) = fs::read_link(path) {
        return Err(usage_error(
            format!("{display_path} is a symbolic link to {}", target.display()),
            "Name the file itself",
        ));
    }
    if !metadata.is_file() {
        return Err(usage_error(
            format!("{display_path} is not a regular file"),
            "Name each file of a spec, as in `docs/*.md`. `review audit` takes a directory of code",
        ));
    }
    content::require_within_limit(
        &display_path.to_string(),
        usize::try_from(metadata.len()).unwrap_or(usize::MAX),
    )?;
    fs::read(path).map_err(read_error)
}

/// Joins each of `files` to `directory`, and canonicalizes its parent. The file need not exist.
fn resolve_absolute_paths(directory: &Path, files: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let resolve = |file: &PathBuf| {
        let path = directory.join(file);
        if path.is_dir() {
            return Ok(dunce::canonicalize(path)?);
        }
        let resolved =
            path.parent().and_then(|parent| dunce::canonicalize(parent).ok()).zip(path.file_name());
        resolved.map(|(parent, name)| parent.join(name)).ok_or_else(|| {
            usage_error(format!("there is no file {}", file.display()), "Check the path")
        })
    };
    files.iter().map(resolve).collect()
}

/// `path` if it is a directory, or else its parent.
fn get_directory(path: &Path) -> &Path {
    path.parent().filter(|_| !path.is_dir()).unwrap_or(path)
}

fn find_common_directory(files: &[PathBuf]) -> PathBuf {
    let mut ancestors = get_directory(&files[0]).ancestors();
    ancestors
        .find(|directory| files.iter().all(|file| file.starts_with(directory)))
        .unwrap_or(Path::new("/"))
        .to_owned()
}
