//! Loads the signing key and the trusted signers that the flags and settings select.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::CommitId;
use review_core::text;
use review_engine::certificate::ssh::{Key, Namespace, Signers};
use review_engine::config::{self, Settings};
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::store::files;
use review_engine::{os, secrets};

use super::context::Context;

/// The variable that holds a private key's text, as a CI secret does, and not a path.
pub const KEY_VARIABLE: &str = "REVIEW_SIGNING_KEY";

/// Whether a run signs its certificate, and with which key if not the default one.
#[derive(Clone, Default)]
pub struct SigningOptions {
    pub is_enabled: bool,
    pub key_file: Option<PathBuf>,
}

/// The file of trusted signers, if not the one in the settings.
#[derive(Clone, Default)]
pub struct SignerOptions {
    pub signers_file: Option<PathBuf>,
}

impl SigningOptions {
    /// The files that hold, or may hold, a signing key.
    pub fn list_key_files(&self, context: &Context, repo: &Repo) -> Vec<PathBuf> {
        let explicit_path = self.key_file.iter().map(|path| context.working_directory.join(path));
        let key_paths = explicit_path
            .chain(repo.get_config_path("user.signingKey").map(|path| repo.root().join(path)));
        let add_private_key = |path: PathBuf| {
            let is_public = path.extension().is_some_and(|extension| extension == "pub");
            is_public.then(|| path.with_extension("")).into_iter().chain([path])
        };
        key_paths.flat_map(add_private_key).collect()
    }

    /// Loads the key if signing is enabled, and verifies that it can sign.
    pub fn load_key(&self, context: &Context, repo: &Repo) -> Result<Option<Key>> {
        if !self.is_enabled {
            return Ok(None);
        }
        let read_git_key = || {
            let key = repo.get_config_path("user.signingKey").filter(|_| {
                repo.get_config_path("gpg.format").is_some_and(|format| format == Path::new("ssh"))
            })?;
            let literal = key
                .to_str()
                .map(|key| key.trim_start_matches("key::"))
                .filter(|key| key.contains(" AAAA"));
            Some(literal.map_or_else(
                || Key::from_path(repo.root().join(&key)),
                |key| Key::Text(key.into()),
            ))
        };
        let key = (self.key_file.as_ref().map(|path| Key::from_path(context.working_directory.join(path))))
            .or_else(|| secrets::read_env_variable(KEY_VARIABLE).map(Key::Text))
            .or_else(read_git_key)
            .ok_or_else(|| {
                usage_error(
                    "there is no key to sign with",
                    format!("Name one after `--sign`, put one in {KEY_VARIABLE}, or set git's `gpg.format` to ssh and its `user.signingKey`"),
                )
            })?;
        key.sign(Namespace::Ledger, &[])?;
        Ok(Some(key))
    }
}

impl SignerOptions {
    pub fn is_given(&self) -> bool {
        self.signers_file.is_some()
    }

    /// A tracked signers file is read from `base`, so that a branch cannot add its own key.
    pub fn load_signers(
        &self,
        context: &Context,
        repo: &Repo,
        settings: &Settings,
        base: Option<&CommitId>,
    ) -> Result<Option<Signers>> {
        let explicit_path =
            self.signers_file.as_ref().map(|path| context.working_directory.join(path));
        let Some(path) =
            explicit_path.or_else(|| Some(repo.root().join(settings.signers.as_ref()?)))
        else {
            return Ok(None);
        };
        // The branch can change the first committed file or symlink along `path`.
        let head = repo.head()?;
        let is_tracked = |path: &PathBuf| {
            let relative_paths =
                path.ancestors().filter_map(|path| path.strip_prefix(repo.root()).ok());
            relative_paths
                .cartesian_product(head.iter().chain(base))
                .any(|(path, commit)| repo.is_leaf(commit, path))
        };
        // A symlink may lead into the project at any depth, as for a temporary directory on macOS.
        let equivalent_paths = path.ancestors().filter_map(|ancestor| {
            Some(os::normalize_path(
                &dunce::canonicalize(ancestor).ok()?.join(path.strip_prefix(ancestor).ok()?),
            ))
        });
        let tracked_path = equivalent_paths.filter(is_tracked).last();
        let resolved_path = tracked_path.as_ref().unwrap_or(&path);
        let name =
            resolved_path.strip_prefix(repo.root()).unwrap_or(resolved_path).to_string_lossy();
        let text = if let Some(base) = base.filter(|_| tracked_path.is_some()) {
            repo.read_text(base, &name)?.ok_or_else(|| {
                usage_error(
                    format!("the signers file {name} is not on the base, and a branch cannot choose who is trusted"),
                    "Commit the file to the base first",
                )
            })?
        } else {
            let bytes = files::read_with_limit(&path, config::MAX_FILE_MIB).map_err(|error| {
                usage_error(
                    format!("cannot read the signers file {name}: {error}"),
                    "Check the path",
                )
            })?;
            text::decode_document(&bytes)
        };
        Signers::parse(text, &name).map(Some)
    }
}
