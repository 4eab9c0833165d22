//! `[sandbox]` in `review.toml`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ledger_schema::{SandboxMechanism, SandboxRecord};
use serde::Deserialize;

/// What checks, `setup` and metrics may access besides the workspace, the system and toolchains.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    /// Whether they run in the sandbox. Default: true.
    pub enabled: Option<bool>,
    /// More paths to read: absolute, under `~`, or relative to the project's root.
    pub read: Vec<String>,
    /// More paths to read and write, and Unix sockets to connect to.
    pub write: Vec<String>,
}

impl SandboxSettings {
    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    pub fn list_paths(&self) -> impl Iterator<Item = &String> {
        self.read.iter().chain(&self.write)
    }

    /// These settings with the paths of `lower` added.
    #[must_use]
    pub fn merge(self, lower: Self) -> Self {
        Self {
            enabled: self.enabled.or(lower.enabled),
            read: [self.read, lower.read].concat(),
            write: [self.write, lower.write].concat(),
        }
    }

    /// Whether these settings allow anything that `baseline` does not.
    pub fn is_weaker_than(&self, baseline: &Self) -> bool {
        (baseline.is_enabled() && !self.is_enabled())
            || self.read.iter().any(|path| !baseline.read.contains(path))
            || self.write.iter().any(|path| !baseline.write.contains(path))
    }

    /// What a ledger records of them. It fails if the sandbox is enabled and cannot start.
    pub fn to_record(&self) -> Result<SandboxRecord> {
        let mechanism =
            if self.is_enabled() { super::detect_mechanism()? } else { SandboxMechanism::Disabled };
        Ok(SandboxRecord { mechanism, read: self.read.clone(), write: self.write.clone() })
    }
}

/// The absolute form of a path in the settings.
pub fn resolve_path(path: &str, checkout: &Path) -> PathBuf {
    let in_home = Path::new(path).strip_prefix("~").ok().zip(std::env::home_dir());
    in_home.map_or_else(|| checkout.join(path), |(rest, home)| home.join(rest))
}
