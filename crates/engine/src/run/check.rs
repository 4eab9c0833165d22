//! The check step: running check commands, and caching their results and images.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, Image, UntrustedText};
use review_core::convergence::checks;
use review_core::ledger::budget;
use review_core::text;

use super::{Engine, Progress};
use crate::error::{failure_error, usage_error};
use crate::store::image::ImageFile;
use crate::workspace::{CommandKind, CommandResult, CommandSettings};
use crate::{secrets, store};

/// The maximum size of a failing check's output in the ledger and in the implementer's prompt.
const MAX_EXCERPT_BYTES: usize = 6000;

impl Engine<'_> {
    pub(super) async fn run_check_step(&mut self, command: &str) -> Result<()> {
        let (run, failure, images) =
            if let Some(result) = checks::find_cached_result(&self.ledger, command) {
                (result.run, (!result.passed).then(|| result.output.clone()), result.images.clone())
            } else {
                let result =
                    self.run_command_with_retry(command, &self.ledger.tip().commit.clone()).await?;
                let failure = if result.passed() {
                    None
                } else {
                    Some(self.check_failure_is_new(command, &result).await?)
                };
                (self.ledger.runs.len(), failure, self.save_images(command, &result)?)
            };
        checks::record_result(&mut self.ledger, command, run, failure, images);
        self.save_ledger()?;
        self.emit_progress(Progress::CheckFinished);
        Ok(())
    }

    /// Returns the tail of the output if `command` fails at `commit`. Raises no finding.
    pub(super) async fn run_check_cached(
        &mut self,
        command: &str,
        commit: &CommitId,
    ) -> Result<Option<UntrustedText>> {
        match checks::find_cached_result_for_tree(
            &self.ledger,
            command,
            &self.repo.get_tree_id(commit)?,
        ) {
            Some(result) => Ok((!result.passed).then(|| result.output.clone())),
            None => self.run_check_uncached(command, commit).await,
        }
    }

    /// Loads the images of the current revision, and regenerates those created on another machine.
    pub(super) async fn load_images(&mut self) -> Result<Vec<ImageFile>> {
        let load_saved_images = |engine: &Self| {
            let images = checks::list_current_images(&engine.ledger);
            images
                .map(|(visual, image)| {
                    ImageFile::load_from_evidence(engine.store.path(), image)
                        .ok_or_else(|| visual.check.clone())
                })
                .collect_vec()
        };
        for command in load_saved_images(self).into_iter().filter_map(Result::err).unique() {
            self.run_check_uncached(&command, &self.ledger.tip().commit.clone()).await?;
            self.run_check_step(&command).await?;
        }
        load_saved_images(self).into_iter().try_collect().map_err(|command| {
            failure_error(
                format!("cannot save the images of the check `{command}`"),
                "Check that the disk is writable and has free space",
            )
        })
    }

    async fn run_check_uncached(
        &mut self,
        command: &str,
        commit: &CommitId,
    ) -> Result<Option<UntrustedText>> {
        let result = self.run_command_with_retry(command, commit).await?;
        let failure = (!result.passed())
            .then(|| self.save_check_log(&result))
            .transpose()?
            .map(|(_, excerpt)| UntrustedText::from(excerpt));
        let tree = self.repo.get_tree_id(commit)?;
        let run = self.ledger.runs.len();
        let images = self.save_images(command, &result)?;
        checks::cache_result(&mut self.ledger, command, tree, run, failure.clone(), images);
        self.save_ledger().map(|()| failure)
    }

    fn save_images(&self, command: &str, result: &CommandResult) -> Result<Vec<Image>> {
        let images = checks::list_expected_images(&self.ledger, command)
            .zip(&result.images)
            .filter(|_| result.passed());
        images
            .map(|(path, image)| {
                Ok(Image { path: path.clone(), digest: image.save_to_evidence(self.store.path())? })
            })
            .collect()
    }

    /// Saves a failing command's output. Returns the log's path and the tail of the output.
    pub(super) fn save_check_log(&self, result: &CommandResult) -> Result<(PathBuf, String)> {
        let name = format!("check-{:03}.log", self.ledger.checks.len() + 1);
        let output = result.format_log();
        Ok((
            self.store.save_evidence(&name, &output)?,
            text::truncate_start(&output, MAX_EXCERPT_BYTES).into_owned(),
        ))
    }

    /// Returns the tail of a failing check's output, or an error if the subject is not the cause.
    async fn check_failure_is_new(
        &mut self,
        command: &str,
        result: &CommandResult,
    ) -> Result<UntrustedText> {
        let (log_path, excerpt) = self.save_check_log(result)?;
        let is_environment_suspect = !result.environment_faults.is_empty();
        let needs_baseline = checks::needs_baseline(&self.ledger, command)
            || ((is_environment_suspect || result.is_unrunnable())
                && !checks::has_ever_passed(&self.ledger, command));
        // A build is exempt, since its checks are expected to fail at the start.
        if needs_baseline && self.ledger.build.is_none() {
            let reason = match self.ledger.tip().merge_base.clone() {
                Some(base) if self.run_command_with_retry(command, &base).await?.passed() => None,
                _ if is_environment_suspect => Some("cannot run in the workspace"),
                Some(_) => Some("fails on the base too"),
                None => result.is_unrunnable().then_some("cannot be run"),
            };
            if let Some(reason) = reason {
                return Err(usage_error(
                    format!("the check `{command}` {reason}:\n{excerpt}"),
                    format!(
                        "Checks run on a clean checkout, in a sandbox. In review.toml, `setup` and `copy` provide what git ignores, and [sandbox] other paths. The log is {}",
                        log_path.display()
                    ),
                ));
            }
        }
        for fault in &result.environment_faults {
            self.emit_progress(Progress::Note(fault.clone()));
        }
        Ok(excerpt.into())
    }

    async fn run_command_with_retry(
        &mut self,
        command: &str,
        commit: &CommitId,
    ) -> Result<CommandResult> {
        self.emit_progress(Progress::CheckStarted(command));
        let result = self.run_command(command, commit).await?;
        // During a build, a failure is expected and does not indicate a flaky check.
        let is_failure_expected = self.ledger.parameters.is_build
            && self.ledger.rounds.is_empty()
            && !checks::find_cached_result(&self.ledger, command)
                .is_some_and(|result| result.passed);
        if result.passed() || is_failure_expected {
            Ok(result)
        } else {
            self.run_command(command, commit).await
        }
    }

    pub(super) async fn run_command(
        &mut self,
        command: &str,
        commit: &CommitId,
    ) -> Result<CommandResult> {
        let images = checks::list_expected_images(&self.ledger, command).cloned().collect_vec();
        self.run_project_command(CommandKind::Check { images: &images }, command, commit).await
    }

    /// Runs `command` in workspace 0, on the files of `commit`.
    pub(super) async fn run_project_command(
        &mut self,
        kind: CommandKind<'_>,
        command: &str,
        commit: &CommitId,
    ) -> Result<CommandResult> {
        let find_unredacted = |recorded: &str| {
            let configured = self
                .config
                .unredacted_commands
                .iter()
                .find(|configured| secrets::redact(configured) == recorded);
            configured.map_or(recorded, String::as_str).to_owned()
        };
        let command = find_unredacted(command);
        let setup = self.ledger.parameters.setup.as_deref().map(find_unredacted);
        let process_tag = self.process_tag.clone();
        let (repo, config) = (self.repo, self.config);
        let mut protected_paths = config.key_files.clone();
        protected_paths.extend([
            self.store.path().to_owned(),
            store::get_evidence_directory(self.store.path()),
        ]);
        let settings = CommandSettings {
            setup: setup.as_deref(),
            copy: &config.copy,
            pass_env: &config.pass_env,
            sandbox: &config.sandbox,
            protected_paths: &protected_paths,
            cache_directory: &config.cache_directory,
            process_tag: &process_tag,
        };
        let changed_files = budget::get_author_files(&self.ledger).to_vec();
        let workspace = self.prepare_workspace(0, commit, commit)?;
        // A submodule that the user never initialized is empty in their checkout too.
        let mut missing_submodules = workspace.missing_submodules().iter();
        if let Some(submodule) = missing_submodules
            .find(|submodule| submodule.is_initialized || changed_files.contains(&submodule.path))
        {
            return Err(usage_error(
                format!(
                    "there is no local copy of the submodule {} at the version that commit {} references",
                    submodule.path,
                    commit.short()
                ),
                "Run `git submodule update --init --recursive`",
            ));
        }
        workspace.run_command(repo, kind, &command, &settings).await
    }
}
