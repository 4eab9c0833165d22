//! Delivery of fixes: to the user's branch if that is safe, or else to a separate branch.

use anyhow::Result;
use jiff::Timestamp;
use ledger_schema::{Origin, RunOutcome, Subject};
use review_core::ledger::interventions::Attribution;
use review_core::ledger::revisions;
use review_core::text;

use super::import::{self, UndeliveredFixPolicy};
use super::{Engine, Progress};
use crate::subject::snapshot;

#[derive(PartialEq, Eq)]
pub enum Delivery {
    /// The fixes were delivered, or are left for [`Engine::save_undelivered_branch`].
    Done,
    /// The user's branch moved. The fixes were replayed on it, and are not yet certified.
    Replayed,
}

impl Engine<'_> {
    pub(super) fn deliver_fixes(&mut self, may_replay: bool) -> Result<Delivery> {
        if !self.config.deliver
            || !self.may_change_branch()
            || revisions::list_undelivered(&self.ledger).is_empty()
        {
            return Ok(Delivery::Done);
        }
        self.save_ledger()?;
        Ok(self.try_deliver_fixes(may_replay).unwrap_or_else(|error| {
            self.emit_progress(Progress::Note(format!(
                "Delivery stopped, and none of your work was overwritten: {error:#}"
            )));
            Delivery::Done
        }))
    }

    /// A run without an implementer never modifies the user's repository. It only records a
    /// snapshot in a private repository, whose branch the tool owns.
    fn may_change_branch(&self) -> bool {
        self.ledger.parameters.implementer.is_some()
            || (self.repo.is_private() && revisions::is_uncommitted_snapshot(&self.ledger))
    }

    fn try_deliver_fixes(&mut self, may_replay: bool) -> Result<Delivery> {
        let repo = self.repo;
        repo.ensure_no_operation_in_progress()?;
        anyhow::ensure!(
            repo.current_branch() == self.config.branch,
            "another branch is checked out now"
        );
        let (tip, head) = (self.ledger.tip().commit.clone(), repo.head()?);
        let recent_revisions = revisions::list_since_author_revision(&self.ledger);
        let author_revision = recent_revisions[0].clone();
        // The user's last known HEAD.
        let last_known_head = match (
            recent_revisions.iter().rfind(|revision| revision.delivered),
            &author_revision.origin,
        ) {
            (None, Origin::Author { head, .. }) => head.clone(),
            (delivered, _) => delivered.map(|revision| revision.commit.clone()),
        };
        let is_head_recent =
            recent_revisions.iter().any(|revision| Some(&revision.commit) == head.as_ref());
        let has_head_moved = head != last_known_head && !is_head_recent;
        let from = if has_head_moved { &last_known_head } else { &head };

        // The only uncommitted edits allowed are those in the author's snapshot.
        let changed_paths = Vec::from_iter(repo.list_changed_paths(from.as_ref(), &tip)?);
        let is_snapshot_pending = !author_revision.delivered && !is_head_recent;
        let snapshot_paths = Vec::from_iter(if is_snapshot_pending {
            repo.list_changed_paths(last_known_head.as_ref(), &author_revision.commit)?
        } else {
            [].into()
        });
        let mut conflicting_paths = snapshot::list_edited_paths(repo, &changed_paths)?;
        conflicting_paths.retain(|path| snapshot_paths.binary_search(path).is_err());
        if is_snapshot_pending
            && repo.git.write_tree_from_disk(last_known_head.as_ref(), &snapshot_paths)?
                != author_revision.tree
        {
            conflicting_paths.extend(snapshot_paths.iter().cloned());
        }
        if let Some(head) = head.as_ref().filter(|_| has_head_moved) {
            conflicting_paths.extend(
                repo.list_changed_paths(last_known_head.as_ref(), head)?
                    .into_iter()
                    .filter(|path| changed_paths.binary_search(path).is_ok()),
            );
        }
        anyhow::ensure!(
            conflicting_paths.is_empty(),
            "you have other edits to {}",
            text::format_short_list(&conflicting_paths)
        );

        if has_head_moved {
            anyhow::ensure!(may_replay, "your branch moved again during the run");
            let snapshot = self.config.source.take_snapshot(repo)?;
            let attribution = Attribution { user: repo.get_user_name(), at: Timestamp::now() };
            let note = import::import_snapshot(
                repo,
                &mut self.ledger,
                &self.config.exclusions,
                &snapshot,
                UndeliveredFixPolicy::Replay,
                &attribution,
            )?;
            self.emit_progress(Progress::Note(
                note.unwrap_or_else(|| "Your branch moved during the run".into()),
            ));
            return Ok(Delivery::Replayed);
        }
        if is_snapshot_pending {
            // Fails if the snapshot contains a credential. No call may have scanned it yet.
            self.load_content()?;
            let staged_commit = repo.move_head_to_snapshot(
                head.as_ref(),
                &author_revision.commit,
                &snapshot_paths,
            )?;
            revisions::mark_delivered(&mut self.ledger, &author_revision.commit);
            staged_commit.inspect(|commit| {
                self.emit_progress(Progress::Note(format!(
                    "Your staged changes are saved in commit {}",
                    commit.short()
                )));
            });
        }
        repo.fast_forward(&tip, &changed_paths)?;
        revisions::mark_delivered(&mut self.ledger, &tip);
        Ok(Delivery::Done)
    }

    /// Saves undelivered commits on `review/<name>`, and returns the branch name.
    ///
    /// An existing branch is moved or deleted only if it still points to a revision of the ledger.
    pub(super) fn save_undelivered_branch(&self, outcome: RunOutcome) -> Option<String> {
        let (repo, ledger) = (self.repo, &self.ledger);
        let previous_branch =
            ledger.runs.iter().rev().find_map(|run| run.undelivered_branch.clone());
        let previous_branch = previous_branch.filter(|branch| {
            repo.find_branch_tip(branch).is_some_and(|commit| ledger.has_revision(&commit))
        });
        let is_snapshot_only = matches!(ledger.tip().origin, Origin::Author { .. });
        // A branch would expose uncommitted files to `git push --all`. A patch has none.
        let may_save_snapshot = outcome == RunOutcome::Passed
            && (self.may_change_branch() || matches!(ledger.subject, Subject::Patch { .. }));
        if ledger.tip().delivered || (is_snapshot_only && !may_save_snapshot) {
            previous_branch.and_then(|branch| repo.delete_branch(&branch).ok());
            return None;
        }
        let name = &ledger.name;
        let candidate_names = [
            format!("review/{name}"),
            format!("review-{name}"),
            format!("review-{}", ledger.tip().commit.short()),
        ];
        let unused_names =
            candidate_names.into_iter().filter(|branch| repo.find_branch_tip(branch).is_none());
        previous_branch
            .into_iter()
            .chain(unused_names)
            .find(|branch| repo.set_branch(branch, &ledger.tip().commit).is_ok())
    }
}
