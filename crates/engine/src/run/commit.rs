//! The commit step: an implementer's edits become the next revision, or are rejected.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, Origin, Revision};
use review_core::convergence::fixes::{self, FixEvaluation, Rejection};
use review_core::convergence::{checks, hook};
use review_core::guards::{self, FileChange, RemovedAssertion};
use review_core::ledger::budget;

use super::{Confirmation, Engine, Pause, Progress};
use crate::error::{ErrorKind, failure_error, get_error_kind};
use crate::secrets;
use crate::subject::content;

pub(super) fn redact_rejection(mut rejection: Rejection) -> Rejection {
    rejection.reason = secrets::redact(&rejection.reason);
    rejection
}

impl Engine<'_> {
    pub(super) async fn run_commit_step(&mut self) -> Result<()> {
        let pending_fix = self.ledger.pending_fix.as_ref().expect("the step has a pending fix");
        let has_override = pending_fix.guard_override.is_some();
        // The calling agent's edits must stay equal to the files in the user's checkout.
        let needs_formatting = !has_override && !hook::is_calling_agent(&pending_fix.implementer);
        let commit = match pending_fix.commit.clone() {
            Some(commit) if needs_formatting => Some(self.format_edits(commit).await?),
            commit => commit,
        };
        let evaluation = match commit {
            Some(commit) if self.repo.get_tree_id(&commit)? != self.ledger.tip().tree => {
                self.evaluate_fix(commit, has_override).await?
            }
            _ => FixEvaluation::Unchanged,
        };
        fixes::record_fix_attempt(&mut self.ledger, evaluation);
        self.save_ledger()?;
        self.emit_progress(Progress::FixRecorded);
        Ok(())
    }

    /// Validates `commit`, a child of the current revision, against the budget, the guards and the
    /// checks that currently pass, cheapest first. `has_override` skips the guards and the checks.
    pub(super) async fn validate_edits(
        &mut self,
        commit: &CommitId,
        files: &[String],
        origin: Origin,
        has_override: bool,
    ) -> Result<Result<(Revision, Vec<FileChange>), Rejection>> {
        let (repo, tip) = (self.repo, self.ledger.tip().clone());
        if let Some(reason) = budget::check_budget(&self.ledger, files) {
            return Ok(Err(Rejection::from_violation(reason)));
        }
        let revision = match content::build_revision(
            repo,
            &self.ledger.subject,
            &self.config.exclusions.with_fixes(&self.ledger, files),
            commit.clone(),
            tip.merge_base.clone(),
            origin,
        ) {
            Err(error) if get_error_kind(&error) == ErrorKind::Usage => {
                return Ok(Err(Rejection::from_unreviewable_result(error)));
            }
            revision => revision?,
        };
        if let Some(file) =
            revision.excluded_files.iter().filter(|file| !file.reason.is_partial()).find(|file| {
                files.contains(&file.path) && repo.has_path(commit, file.path.as_ref())
            })
        {
            let reason =
                format!("no reviewer could read its edit to {} ({})", file.path, file.reason);
            return Ok(Err(Rejection::from_unreviewable_result(reason)));
        }
        let changes = self.read_file_changes(&tip.commit, commit, files)?;
        if !has_override {
            let violations = budget::check_protected_paths(&self.ledger, files)
                .into_iter()
                .chain(guards::find_violations(&changes))
                .join("; ");
            if !violations.is_empty() {
                return Ok(Err(Rejection::from_violation(violations)));
            }
            if let Some(reason) = self.find_regression(commit).await? {
                return Ok(Err(Rejection::from_violation(reason)));
            }
        }
        Ok(Ok((revision, changes)))
    }

    /// Returns `commit` as it will be delivered to the user's branch.
    pub(super) fn sign_if_configured(&self, commit: &CommitId) -> Result<CommitId> {
        self.repo.sign_commit_if_enabled(commit).map_err(|error| {
            failure_error(
                format!("cannot commit the implementer's edits: {error:#}"),
                format!("The edits are saved in commit {commit}. Fix the commit-signing error and rerun; the model call is not repeated"),
            )
        })
    }

    /// Asks for the user's confirmation only after all other validation has passed.
    async fn evaluate_fix(
        &mut self,
        commit: CommitId,
        has_override: bool,
    ) -> Result<FixEvaluation> {
        let (repo, tip) = (self.repo, self.ledger.tip().clone());
        let files = Vec::from_iter(repo.list_changed_paths(Some(&tip.commit), &commit)?);
        let reject = |rejection| {
            Ok(FixEvaluation::Rejected {
                commit: commit.clone(),
                files: files.clone(),
                rejection: redact_rejection(rejection),
            })
        };
        if let Some(reason) = self.find_unresolved_conflicts(&commit)? {
            return reject(Rejection::from_violation(reason));
        }
        let (mut revision, changes) =
            match self.validate_edits(&commit, &files, Origin::Fix, has_override).await? {
                Ok(validated) => validated,
                Err(rejection) => return reject(rejection),
            };
        let proven_by = if self.config.prove {
            self.find_proving_check(&commit, &changes).await?
        } else {
            None
        };
        if self.config.confirm_fixes && !has_override {
            match self
                .observer
                .confirm_fix(
                    &self.ledger,
                    &repo.diff_with_narrow_context(&tip.commit, &commit)?.to_text(),
                )
                .await
            {
                Confirmation::Approved => {}
                Confirmation::Declined(reason) => {
                    return reject(Rejection::from_user_decision(&reason));
                }
                Confirmation::Unavailable => {
                    return Err(Pause::Confirmation.into());
                }
            }
        }
        revision.commit = self.sign_if_configured(&self.complete_pending_merge(&commit)?)?;
        Ok(FixEvaluation::Accepted {
            revision,
            files,
            proven_by,
            removed_assertions: self.find_removed_assertions(&changes),
        })
    }

    pub(super) fn read_file_changes(
        &self,
        from: &CommitId,
        to: &CommitId,
        files: &[String],
    ) -> Result<Vec<FileChange>> {
        let read_text =
            |commit, path| anyhow::Ok(self.repo.read_text(commit, path)?.unwrap_or_default());
        files
            .iter()
            .map(|path| {
                Ok(FileChange {
                    before: read_text(from, path)?,
                    after: read_text(to, path)?,
                    path: path.clone(),
                })
            })
            .collect()
    }

    pub(super) fn find_removed_assertions(&self, changes: &[FileChange]) -> Vec<RemovedAssertion> {
        let changes = if self.ledger.subject.is_spec() { &[] } else { changes };
        let redact_assertion = |assertion: RemovedAssertion| RemovedAssertion {
            removed: secrets::redact(&assertion.removed),
            ..assertion
        };
        guards::find_removed_assertions(changes).into_iter().map(redact_assertion).collect()
    }

    /// Describes the first check that currently passes and fails at `commit`, with its output.
    async fn find_regression(&mut self, commit: &CommitId) -> Result<Option<String>> {
        for check in self.ledger.parameters.checks.clone() {
            if checks::find_cached_result(&self.ledger, &check).is_some_and(|result| result.passed)
                && let Some(output) = self.run_check_cached(&check, commit).await?
            {
                return Ok(Some(format!(
                    "it breaks the check `{check}`, which passed before:\n{}",
                    output.verbatim()
                )));
            }
        }
        Ok(None)
    }

    /// Finds a check that currently passes, fails with only the test changes of `commit`, and
    /// passes with all of `commit`.
    async fn find_proving_check(
        &mut self,
        commit: &CommitId,
        changes: &[FileChange],
    ) -> Result<Option<String>> {
        let tests =
            changes.iter().map(|change| (change, guards::apply_test_changes(change))).collect_vec();
        let changes_only_tests = tests.iter().all(|(change, text)| *text == change.after);
        let tests = tests
            .into_iter()
            .filter(|(change, text)| *text != change.before)
            .map(|(change, text)| (change.path.as_str(), text))
            .collect_vec();
        if tests.is_empty() || changes_only_tests {
            return Ok(None);
        }
        let current_commit = self.ledger.tip().commit.clone();
        let files =
            tests.iter().map(|(path, text)| (*path, (!text.is_empty()).then_some(text.as_bytes())));
        let tree = self.repo.write_tree_with_files(&current_commit, files, commit)?;
        let tests_only_commit = self.repo.create_unsigned_commit(
            &tree,
            Some(&current_commit),
            "Try a fix's tests without the fix",
        )?;
        for check in self.ledger.parameters.all_checks().cloned().collect_vec() {
            if self.run_check_cached(&check, &tests_only_commit).await?.is_some()
                && self.run_check_cached(&check, commit).await?.is_none()
                && self.run_check_cached(&check, &current_commit).await?.is_none()
            {
                return Ok(Some(check));
            }
        }
        Ok(None)
    }
}
