//! The state of every file of a checkout, from one `git status`.

use anyhow::Result;

use crate::git::command::Git;

#[derive(Default)]
pub struct Scan {
    /// The tracked files that differ from HEAD.
    pub modified: Vec<String>,
    /// The untracked files that a commit would include.
    pub new: Vec<String>,
    /// The other untracked files.
    pub ignored: Vec<String>,
    /// The submodules' tracked files that differ from their commits.
    pub modified_in_submodules: Vec<String>,
}

impl Scan {
    /// Git rereads each file from the second in which the index was written, until a scan that
    /// `refreshes_index` writes it again.
    pub fn read(git: &Git, refreshes_index: bool) -> Result<Self> {
        let (mut scan, flags) =
            (Self::default(), ["--ignored=traditional", "--ignore-submodules=all"]);
        for (code, path) in git.list_status_codes(&flags, &[], refreshes_index)? {
            match &code {
                b"??" => scan.new.push(path),
                b"!!" => scan.ignored.push(path),
                _ => scan.modified.push(path),
            }
        }
        Ok(scan)
    }

    /// Adds the scan of the submodule at `prefix`, none of whose files can be committed.
    pub fn add_submodule(&mut self, prefix: &str, submodule: Self) {
        let add_prefix = |path: String| format!("{prefix}/{path}");
        self.modified_in_submodules.extend(submodule.modified.into_iter().map(add_prefix));
        self.ignored.extend(submodule.new.into_iter().chain(submodule.ignored).map(add_prefix));
    }

    pub fn into_untracked(self) -> Vec<String> {
        [self.new, self.ignored].concat()
    }
}
