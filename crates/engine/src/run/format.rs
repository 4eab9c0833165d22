//! Runs the project's `format` command on an implementer's edits.

use anyhow::Result;
use ledger_schema::CommitId;

use super::{Engine, Progress};
use crate::workspace::CommandKind;

impl Engine<'_> {
    /// Returns `commit`, a child of the current revision, with the files that it changes formatted.
    /// Deletions are discarded, and so are edits to other files, which could exceed the budget. If
    /// the command fails, returns `commit` unchanged, for the checks to evaluate.
    pub(super) async fn format_edits(&mut self, commit: CommitId) -> Result<CommitId> {
        let Some(command) = &self.config.format_command else { return Ok(commit) };
        self.emit_progress(Progress::FormatStarted(command));
        let result = self.run_project_command(CommandKind::Formatter, command, &commit).await?;
        if !result.passed() {
            let log_path = self.store.save_evidence(
                &format!("{:03}-format.log", self.ledger.calls.len()),
                &result.format_log(),
            )?;
            self.emit_progress(Progress::Note(format!(
                "The `format` command failed, so the edits stay unformatted. The log is {}",
                log_path.display()
            )));
            return Ok(commit);
        }
        let paths = self.repo.list_changed_paths(Some(&self.ledger.tip().commit), &commit)?;
        let tree = self.workspaces[&0].capture_paths(&paths)?;
        tree.map_or(Ok(commit.clone()), |tree| self.repo.amend_commit(&commit, &tree))
    }
}
