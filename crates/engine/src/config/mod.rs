//! Loads the settings, and selects which `review.toml` is trusted for a change.

pub mod agent;
pub mod detect;
pub mod file;
pub(crate) mod python;
pub mod watch;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use ledger_schema::CommitId;
use review_core::text;

pub use self::agent::{AgentSettings, Protocol};
pub use self::file::{LimitSettings, Settings};
use crate::error::usage_error;
use crate::git::{Repo, ResolvedRef, base};
use crate::store::files;

pub const FILE_NAME: &str = crate::git::SETTINGS_FILE_NAME;
/// The maximum size of a settings file or a signers file.
pub const MAX_FILE_MIB: u64 = 1;

pub struct LoadedConfig {
    pub settings: Settings,
    /// Whether the branch's own `review.toml` was ignored, and why.
    pub branch_config: BranchConfig,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BranchConfig {
    NothingIgnored,
    /// The branch's file differs from the base's, which was used.
    DiffersFromBase,
    /// The branch has a `review.toml`, but the base has none.
    AbsentFromBase,
}

/// The location of the project's `review.toml`.
#[derive(Clone, Copy)]
pub enum ConfigSource<'a> {
    /// The file in this directory.
    OnDisk(&'a Path),
    /// The file that applies to a change against this base.
    ForChange(&'a Repo, &'a ResolvedRef),
    /// The file in this commit, regardless of the checkout.
    Committed(&'a Repo, &'a CommitId),
}

impl<'a> ConfigSource<'a> {
    /// `trusted_base` is the base of a change, or `None` for a spec.
    pub fn new(repo: &'a Repo, trusted_base: Option<&'a ResolvedRef>) -> Self {
        trusted_base.map_or(Self::OnDisk(repo.root()), |base| Self::ForChange(repo, base))
    }
}

/// Loads the settings from `explicit_path`, or else `source`, and merges them over the user's.
pub fn load_settings(
    source: ConfigSource<'_>,
    explicit_path: Option<&Path>,
) -> Result<LoadedConfig> {
    let mut branch = BranchConfig::NothingIgnored;
    let settings = match (explicit_path, source) {
        (Some(path), _) => Some(load_from_disk(path)?.ok_or_else(|| {
            usage_error(
                format!("there is no file {}", path.display()),
                "Check the path after `--config`",
            )
        })?),
        (None, ConfigSource::OnDisk(directory)) => load_from_disk(&directory.join(FILE_NAME))?,
        (None, ConfigSource::Committed(repo, commit)) => {
            let origin = format!("{FILE_NAME} in {}", commit.short());
            repo.read_text(commit, FILE_NAME)?
                .map(|text| Settings::parse(&text, &origin))
                .transpose()?
        }
        (None, ConfigSource::ForChange(repo, base)) => {
            let settings;
            (settings, branch) = load_for_change(repo, base)?;
            Some(settings)
        }
    };
    Ok(LoadedConfig {
        settings: settings.unwrap_or_default().merge(load_user_settings()?),
        branch_config: branch,
    })
}

pub fn load_user_settings() -> Result<Settings> {
    let path = etcetera::choose_base_strategy()
        .ok()
        .map(|directories| directories.config_dir().join("review").join(FILE_NAME));
    Ok(path.map(|path| load_from_disk(&path)).transpose()?.flatten().unwrap_or_default())
}

/// The directory that holds the worktrees.
pub fn get_cache_directory() -> Result<PathBuf> {
    let directories =
        etcetera::choose_base_strategy().context("cannot find a home directory; set HOME")?;
    Ok(directories.cache_dir().join("review"))
}

fn load_for_change(repo: &Repo, base: &ResolvedRef) -> Result<(Settings, BranchConfig)> {
    let base_text = repo.read_text(&base.commit, FILE_NAME)?;
    let parse_base_text = |text: &str| {
        Settings::parse(text, &format!("{FILE_NAME} on {}", base::shorten_name(&base.name)))
    };
    let path = repo.root().join(FILE_NAME);
    let committed_text =
        repo.head()?.map(|head| repo.read_text(&head, FILE_NAME)).transpose()?.flatten();
    // Both conditions are needed: a branch's attributes can make either one report the committed
    // file as edited.
    if let Some(local_text) =
        read_settings_file(&path)?.filter(|local_text| Some(local_text) != committed_text.as_ref())
        && !repo.list_edits_to(&[FILE_NAME.to_owned()])?.is_empty()
    {
        // `signers` and `policy` apply to the whole team, so a local edit cannot override them.
        let Settings { signers, policy, .. } =
            base_text.and_then(|text| parse_base_text(&text).ok()).unwrap_or_default();
        let enforced = Settings { signers, policy, ..Settings::default() };
        return Ok((
            enforced.merge(Settings::parse(&local_text, FILE_NAME)?),
            BranchConfig::NothingIgnored,
        ));
    }
    let Some(base_text) = base_text else {
        return Ok((
            Settings::default(),
            committed_text.map_or(BranchConfig::NothingIgnored, |_| BranchConfig::AbsentFromBase),
        ));
    };
    let settings = parse_base_text(&base_text)?;
    Ok((
        settings,
        if committed_text == Some(base_text) {
            BranchConfig::NothingIgnored
        } else {
            BranchConfig::DiffersFromBase
        },
    ))
}

/// The settings in the file at `path` alone, or `None` if there is no such file.
pub fn load_from_disk(path: &Path) -> Result<Option<Settings>> {
    read_settings_file(path)?
        .map(|text| Settings::parse(&text, &path.to_string_lossy()))
        .transpose()
}

fn read_settings_file(path: &Path) -> Result<Option<String>> {
    match files::read_with_limit(path, MAX_FILE_MIB) {
        Ok(bytes) => Ok(Some(text::decode_document(&bytes))),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(usage_error(
            format!("cannot read {}: {error}", path.display()),
            "Check that the path is a readable settings file",
        )),
    }
}
