//! The files that `review init` adds to a project. None of them replaces an existing file.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use review_engine::error::usage_error;
use review_engine::os;
use review_engine::subject::RepoContext;

use super::InitResult;
use crate::app::context::Context;
use crate::report::summary::format_path;

pub fn install_pre_push_hook(context: &Context) -> Result<InitResult> {
    let repo = RepoContext::for_review(&context.working_directory, &[])?.repo;
    let hooks_directory = repo
        .get_config_path("core.hooksPath")
        .map_or_else(|| repo.common_dir().join("hooks"), |path| repo.root().join(path));
    let path = hooks_directory.join("pre-push");
    create_file(&path, include_str!("../../../templates/pre-push"))?;
    os::make_executable(&path)?;
    let step = "Run `review converge` before you push; `git push --no-verify` skips the hook";
    Ok(InitResult { written_files: vec![path], next_steps: vec![step.into()] })
}

pub fn require_nonexistent(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(_) => Err(usage_error(
            format!("{} already exists", format_path(path)),
            "Edit the file, or move it and rerun the command",
        )),
        Err(_) => Ok(()),
    }
}

pub fn create_file(path: &Path, text: &str) -> Result<()> {
    require_nonexistent(path)?;
    let write = || {
        path.parent().map(fs::create_dir_all).transpose()?;
        File::create_new(path)?.write_all(text.as_bytes())
    };
    write().map_err(|error| {
        usage_error(
            format!("cannot write {}: {error}", format_path(path)),
            "Check its parent directory",
        )
    })
}
