//! The submodules of a commit, and the user's local copies of them.

use anyhow::Result;
use git2::{FileMode, Repository};
use ledger_schema::CommitId;

use super::command::Git;
use super::{Repo, to_commit_id};

pub struct Submodule {
    pub path: String,
    pub commit: CommitId,
    /// The user's copy, if they have initialized it.
    pub local_copy: Option<Repo>,
}

impl Repo {
    /// The submodules that `.gitmodules` in `commit` declares.
    pub fn list_submodules(&self, commit: &CommitId) -> Result<Vec<Submodule>> {
        let Some(declarations) = self.read_file(commit, ".gitmodules")? else {
            return Ok(Vec::new());
        };
        let query = ["--file", "-", "--null", "--get-regexp", r"^submodule\..*\.path$"];
        // A file without any path, or with a syntax error, declares nothing.
        let records =
            self.git.command("config").args(query).input(declarations.bytes).read_records();
        let parse_record = |record: &String| {
            let (key, path) = record.split_once('\n')?;
            let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
            let entry = self.find_tree_entry(commit, path.as_ref())?;
            (entry.filemode() == i32::from(FileMode::Commit)).then(|| Submodule {
                path: path.to_owned(),
                commit: to_commit_id(entry.id()),
                local_copy: self.open_submodule(name, path),
            })
        };
        Ok(records.unwrap_or_default().iter().filter_map(parse_record).collect())
    }

    /// Opens the checked-out submodule, or else the git directory that an earlier checkout left.
    fn open_submodule(&self, name: &str, path: &str) -> Option<Self> {
        let checked_out = Repository::open(self.root().join(path)).ok();
        checked_out.and_then(|repository| Self::from_repository(repository).ok()).or_else(|| {
            // `name` comes from the untrusted commit, and must not resolve to another repository.
            let name = Some(name).filter(|name| !name.contains("..") && !name.starts_with('/'))?;
            let candidates = [&self.git.git_dir, &self.common_dir()]
                .map(|git_dir| git_dir.join("modules").join(name));
            let dir = candidates.into_iter().find(|directory| directory.join("HEAD").is_file())?;
            let git = Git {
                work_tree: dir.clone(),
                git_dir: dir,
                objects_directory: None,
                config_overrides: &[],
            };
            Some(Self { repository: Repository::open_bare(&git.git_dir).ok()?, git })
        })
    }
}
