//! The options of a command, as plain values.

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{Effort, FindingId, Model, Scope, Severity, UntrustedText};
use review_core::ledger::budget;
use review_core::text::shell_quote;
use review_engine::config::Settings;
use review_engine::config::file::LimitSettings;
use review_engine::error::usage_error;

use super::signing::{SignerOptions, SigningOptions};

/// Selects a subject, and so a ledger. The default is the current branch's change.
#[derive(Clone, Default)]
pub struct SubjectSelector {
    pub files: Vec<PathBuf>,
    pub patch: Option<PathBuf>,
}

impl SubjectSelector {
    pub fn is_named(&self) -> bool {
        !self.files.is_empty() || self.patch.is_some()
    }
}

/// What a pass must satisfy, beyond the settings.
#[derive(Clone, Default)]
pub struct Requirements {
    pub base: Option<String>,
    /// Globs of the only files that the pass must cover. If empty, it must cover the whole change.
    pub paths: Vec<String>,
    pub goal: Option<UntrustedText>,
    pub spec: Option<PathBuf>,
    pub floor: Option<Severity>,
    pub checks: Vec<String>,
    pub reviewers: Vec<String>,
    pub certifier: Option<String>,
    pub effort: Option<Effort>,
}

impl Requirements {
    /// The requirements as command-line flags, except `--base`, each preceded by a space.
    pub fn format_flags(&self) -> String {
        [
            format_flag("path", &self.paths),
            format_flag("goal", self.goal.as_ref().map(UntrustedText::verbatim)),
            format_flag("spec", self.spec.as_ref().map(|path| path.to_string_lossy())),
            format_flag("floor", self.floor.map(|floor| floor.to_string())),
            format_flag("check", &self.checks),
            format_flag("reviewer", &self.reviewers),
            format_flag("certifier", &self.certifier),
            format_flag("effort", self.effort.map(|effort| effort.to_string())),
        ]
        .concat()
    }

    /// The files of a change that a pass must cover. A spec is always covered in full.
    pub fn build_scope(&self, settings: &Settings, is_spec: bool) -> Scope {
        if is_spec {
            return Scope::default();
        }
        Scope { paths: self.paths.clone(), exclude: settings.exclude.clone().unwrap_or_default() }
    }

    /// The requirements as the top layer of settings.
    pub fn to_settings(&self) -> Settings {
        let non_empty = |list: &Vec<String>| (!list.is_empty()).then(|| list.clone());
        Settings {
            reviewers: non_empty(&self.reviewers),
            certifier: self.certifier.clone(),
            effort: self.effort,
            checks: non_empty(&self.checks),
            spec_checks: non_empty(&self.checks),
            ..Settings::default()
        }
    }
}

/// Which files the fixes may touch.
#[derive(Clone, Default)]
pub struct BudgetOptions {
    pub allow: Vec<String>,
    pub max_files: Option<usize>,
}

impl BudgetOptions {
    pub fn validate(&self) -> Result<()> {
        let hint = "Globs start at the repository's root, as in `--allow 'src/**'`";
        budget::compile_globs(&self.allow)
            .map(drop)
            .map_err(|error| usage_error(error.to_string(), hint))
    }
}

/// The options for one run of the loop.
#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct RunOptions {
    pub subject: SubjectSelector,
    /// Whether the subject's files are the paths of an audit.
    pub is_audit: bool,
    pub requirements: Requirements,
    pub samples: Option<NonZero<usize>>,
    pub notify: Option<String>,
    pub fallback: Option<String>,
    pub uncommitted: bool,
    pub staged: bool,
    pub budget: BudgetOptions,
    pub allow_secrets: Vec<String>,
    pub no_deliver: bool,
    pub discard: bool,
    pub should_continue: bool,
    pub wait: bool,
    /// The only findings to fix, or empty for all.
    pub only: Vec<FindingId>,
    pub authors: Vec<Model>,
    pub signing: SigningOptions,
    pub signers: SignerOptions,
    pub same_model: bool,
    pub limits: LimitSettings,
    pub dry_run: bool,
    /// The files to write the findings to, as SARIF and as a Code Quality report.
    pub sarif: Option<PathBuf>,
    pub code_quality: Option<PathBuf>,
}

/// ` --name VALUE` for each value, quoted for a shell.
pub fn format_flag(name: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    values.into_iter().map(|value| format!(" --{name} {}", shell_quote(value.as_ref()))).join("")
}
