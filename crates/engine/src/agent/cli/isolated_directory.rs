//! An empty working directory for CLIs that load configuration from theirs regardless of flags.
//! They access the worktree by its path.

use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

use crate::agent::AgentRequest;
use crate::prompt;

/// An empty working directory. Until this value is dropped, the worktree has none of the
/// instruction files that the CLI would load when it reads a sibling file.
pub struct IsolatedDirectory {
    pub path: PathBuf,
    /// The original path and the temporary path of each hidden file.
    hidden_files: Vec<(PathBuf, PathBuf)>,
}

impl IsolatedDirectory {
    pub fn create(request: &AgentRequest<'_>, instruction_files: &[&str]) -> io::Result<Self> {
        // The path is stable, since a CLI keys its conversations by working directory.
        let [directory, hidden_directory] =
            ["outside", "hidden"].map(|name| request.working_directory.with_file_name(name));
        for directory in [&directory, &hidden_directory] {
            fs::remove_dir_all(directory).ok();
            fs::create_dir(directory)?;
        }
        let mut isolated = Self { path: directory, hidden_files: Vec::new() };
        let is_instruction_file = |path: &Path| {
            path.file_name().is_some_and(|name| {
                instruction_files.iter().any(|file| name.eq_ignore_ascii_case(file))
            })
        };
        let entries = WalkDir::new(request.working_directory)
            .into_iter()
            .flatten()
            .filter(|entry| !entry.file_type().is_dir());
        for path in
            entries.map(walkdir::DirEntry::into_path).filter(|path| is_instruction_file(path))
        {
            let hidden_path = hidden_directory.join(isolated.hidden_files.len().to_string());
            fs::rename(&path, &hidden_path)?;
            isolated.hidden_files.push((path, hidden_path));
        }
        Ok(isolated)
    }

    pub fn build_prompt(request: &AgentRequest<'_>) -> String {
        prompt::append_worktree_path(request.prompt, request.working_directory)
    }
}

impl Drop for IsolatedDirectory {
    /// Restores the hidden files, except those that an implementer has written meanwhile. A file
    /// that cannot be restored appears deleted, which invalidates a review and counts toward the
    /// budget.
    fn drop(&mut self) {
        for (path, hidden_path) in self.hidden_files.iter().filter(|(path, _)| !path.exists()) {
            fs::rename(hidden_path, path).ok();
        }
    }
}
