//! Resolves the argument of `--patch` to a file.

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::store::{self, files};
use review_engine::subject::content::MAX_SUBJECT_BYTES;

use super::context::Context;
use super::options::SubjectSelector;

/// The file, beside the ledgers, that holds the last patch from standard input.
const STDIN_FILE_NAME: &str = "stdin.patch";

impl SubjectSelector {
    pub fn has_stdin_patch(&self) -> bool {
        self.patch.as_deref() == Some(Path::new("-"))
    }

    /// The path of the patch, if there is one. Standard input is saved to a file first, so that
    /// later commands can name it.
    pub fn resolve_patch(&self, context: &Context, repo: &Repo) -> Result<Option<PathBuf>> {
        if !self.has_stdin_patch() {
            return Ok(self.patch.as_ref().map(|file| context.working_directory.join(file)));
        }
        let mut patch = Vec::new();
        if !io::stdin().is_terminal() {
            let mut input = io::stdin().take(MAX_SUBJECT_BYTES as u64 + 1);
            input.read_to_end(&mut patch).context("cannot read standard input")?;
        }
        if patch.is_empty() {
            return Err(usage_error(
                "`--patch -` found no patch on standard input",
                "Pipe one in, as in `git diff | review certify --patch -`",
            ));
        }
        let saved_file = repo.common_dir().join(store::DIRECTORY_NAME).join(STDIN_FILE_NAME);
        files::write_bytes(&saved_file, &patch)?;
        Ok(Some(saved_file))
    }
}
