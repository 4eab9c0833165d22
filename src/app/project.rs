//! Loads the repository and the settings that a command runs with.

use std::path::PathBuf;

use anyhow::Result;
use review_engine::config::{self, ConfigSource, LoadedConfig, Settings};
use review_engine::error::usage_error;
use review_engine::git::{Repo, ResolvedRef};

use super::context::Context;

/// The working directory's project, with the settings that no branch can change.
pub struct TrustedProject {
    pub root: PathBuf,
    pub repo: Option<Repo>,
    pub default_branch: Option<ResolvedRef>,
    pub settings: Settings,
}

impl TrustedProject {
    pub fn open(context: &Context) -> Result<Self> {
        let repo = Repo::discover(&context.working_directory)?;
        let root = repo.as_ref().map_or(&*context.working_directory, Repo::root).to_owned();
        let default_branch = repo.as_ref().and_then(Repo::find_default_branch);
        let source = repo.as_ref().map_or(ConfigSource::OnDisk(&root), |repo| {
            ConfigSource::new(repo, default_branch.as_ref())
        });
        let settings = load_config(context, source)?.settings;
        Ok(Self { root, repo, default_branch, settings })
    }
}

/// The settings in `source`, or in the `--config` file, layered over the user's settings.
pub fn load_config(context: &Context, source: ConfigSource<'_>) -> Result<LoadedConfig> {
    config::load_settings(source, context.config_path.as_deref())
}

/// The value of `base` in the default branch's settings, since a branch cannot select its own base.
/// With `is_commit_only`, uncommitted settings are ignored.
pub fn load_configured_base(
    context: &Context,
    repo: &Repo,
    is_commit_only: bool,
) -> Result<Option<String>> {
    let default_branch = repo.find_default_branch();
    let source = match &default_branch {
        Some(branch) if is_commit_only => ConfigSource::Committed(repo, &branch.commit),
        Some(branch) => ConfigSource::ForChange(repo, branch),
        None if context.config_path.is_some() => ConfigSource::OnDisk(repo.root()),
        None => return Ok(config::load_user_settings()?.base),
    };
    Ok(load_config(context, source)?.settings.base)
}

/// The working directory's repository, for a command that requires one.
pub fn open_repository(context: &Context) -> Result<Repo> {
    Repo::discover(&context.working_directory)?.ok_or_else(|| {
        usage_error(
            format!("{} is not in a git repository", context.working_directory.display()),
            "Run this in a repository, or name one with `-C`",
        )
    })
}
