//! A ledger with its evaluated status, ready to be shown.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{Ledger, Pass};
use review_core::convergence::undo;
use review_core::ledger::revisions;
use review_core::status::{ReviewStatus, VoidReason};
use review_core::verdict;
use review_engine::git::base;
use review_engine::store::catalog::LedgerFile;
use review_engine::store::{self, activity};
use review_engine::subject::RepoContext;
use review_engine::subject::lookup::LookupFallback;
use review_engine::subject::source_excerpt::ExcerptReader;
use review_engine::subject::undelivered::UndeliveredBranch;

use super::context::Context;
use super::evaluation::{Evaluation, StatusRequest, evaluate_on_own_branch};
use super::hints;
use super::ledgers;
use super::options::{SubjectSelector, format_flag};
use crate::report::next_command::CommandHints;
use crate::report::summary::{self, DiffStat};
use crate::report::terminal::TerminalBuffer;
use crate::report::{View, chart, diagnostic, json};

pub struct LedgerStatus {
    pub repo_context: RepoContext,
    pub ledger_file: LedgerFile,
    pub hints: CommandHints,
    evaluation: Evaluation,
    undelivered: Option<UndeliveredBranch>,
}

impl LedgerStatus {
    fn new(
        context: &Context,
        repo_context: RepoContext,
        ledger_file: LedgerFile,
        evaluation: Evaluation,
    ) -> Self {
        let hints = hints::build_hints(context, &repo_context.repo, &ledger_file.ledger);
        let undelivered = UndeliveredBranch::find(&repo_context.repo, &ledger_file.ledger);
        Self { repo_context, ledger_file, hints, evaluation, undelivered }
    }

    /// Finds the ledger of `subject`, and evaluates it at `revision`, or else in the checkout.
    pub fn find(
        context: &Context,
        subject: &SubjectSelector,
        revision: Option<&str>,
        request: StatusRequest,
    ) -> Result<Option<Self>> {
        let Some(repo_context) = RepoContext::discover(&context.working_directory, &subject.files)?
        else {
            return Ok(None);
        };
        let commit = revision.map(|name| repo_context.repo.require_commit(name)).transpose()?;
        let fallback = LookupFallback::AnySubject;
        let ledger_file =
            ledgers::select_ledger(context, &repo_context, subject, commit.as_ref(), fallback)?;
        let request = StatusRequest { commit, ..request };
        ledger_file.map(|file| Self::evaluate(context, repo_context, file, &request)).transpose()
    }

    /// Evaluates the ledger as `review verify` does without flags.
    pub fn from_ledger_file(
        context: &Context,
        repo_context: RepoContext,
        ledger_file: LedgerFile,
    ) -> Result<Self> {
        Self::evaluate(context, repo_context, ledger_file, &StatusRequest::default())
    }

    pub fn evaluate(
        context: &Context,
        repo_context: RepoContext,
        ledger_file: LedgerFile,
        request: &StatusRequest,
    ) -> Result<Self> {
        let evaluation = request.evaluate(context, &repo_context, &ledger_file.ledger)?;
        let mut requirements = request.requirements.clone();
        // The ledger's floor persists, so a run needs the flag to lower it.
        let required_floor = evaluation.requirements.floor;
        requirements.floor = requirements
            .floor
            .or(required_floor.filter(|floor| *floor < ledger_file.ledger.parameters.floor));
        let mut status = Self::new(context, repo_context, ledger_file, evaluation);
        status.hints.run_flags += &requirements.format_flags();
        if requirements.base.is_some() {
            status.hints.base_flag = format_flag("base", &requirements.base);
        } else if matches!(status.view().status, ReviewStatus::Void(_, VoidReason::BaseChanged))
            && !status.hints.base_flag.is_empty()
        {
            // A commit is the base of one run only, so what lies below it still needs a review.
            if status.view().ledger.subject.base().is_some_and(base::is_branch) {
                status.hints.rerun_command = Some(status.hints.format_verify());
            } else {
                status.hints.base_flag.clear();
            }
        }
        Ok(status)
    }

    /// Records that the reviewed commit is outdated, as when a pull request's head or base changed.
    pub fn mark_superseded(&mut self) {
        let checkout_state = &mut self.evaluation.checkout_state;
        checkout_state.pin = None;
        checkout_state.content = None;
    }

    pub fn view(&self) -> View<'_> {
        View {
            ledger: &self.ledger_file.ledger,
            path: &self.ledger_file.path,
            checkout_state: &self.evaluation.checkout_state,
            status: self.evaluation.get_status(&self.ledger_file.ledger),
            hints: &self.hints,
            undelivered: self.undelivered.as_ref(),
            running: activity::read_activity(&self.ledger_file.path),
        }
    }

    /// Shows the status, with each unsettled finding in full.
    pub fn show(&self, context: &Context) -> Result<()> {
        let ledger = &self.ledger_file.ledger;
        let mut reader = ExcerptReader::new(&self.repo_context.repo, ledger);
        self.show_after(context, diagnostic::render_in_full(ledger, &mut reader))
    }

    /// Shows the status, with one line per finding.
    pub fn show_collapsed(&self, context: &Context) -> Result<()> {
        self.show_after(context, diagnostic::render_collapsed(&self.ledger_file.ledger))
    }

    fn show_after(&self, context: &Context, mut findings: TerminalBuffer) -> Result<()> {
        let chart_path =
            Some(store::get_evidence_directory(&self.ledger_file.path).join(chart::FILE_NAME))
                .filter(|path| path.exists());
        let page = summary::render_status(
            &self.view(),
            self.measure_growth()?.as_ref(),
            chart_path.as_deref(),
        );
        context.console.show_result(findings.append(&page), &json::serialize_status(&self.view()));
        Ok(())
    }

    fn measure_growth(&self) -> Result<Option<DiffStat>> {
        let [first, .., last] = revisions::list_since_author_revision(&self.ledger_file.ledger)
        else {
            return Ok(None);
        };
        // After an undo, the last revision has edits that the user's branch does not.
        if undo::has_undone_recent_fix(&self.ledger_file.ledger)
            || !(self.repo_context.repo.has_commit(&first.commit)
                && self.repo_context.repo.has_commit(&last.commit))
        {
            return Ok(None);
        }
        let diff = self.repo_context.repo.diff_with_narrow_context(&first.commit, &last.commit)?;
        let file_count = diff.file_diffs.len() + diff.binary_paths.len();
        Ok(Some(DiffStat {
            from: first.commit.clone(),
            file_count,
            added_lines: diff.added_line_count,
            removed_lines: diff.removed_line_count,
        }))
    }
}

/// Calls `render` with a view of each of `ledgers`, evaluated as `review verify` would on that
/// ledger's own branch.
pub fn with_views<T>(
    context: &Context,
    repo_context: &RepoContext,
    ledgers: &[LedgerFile],
    render: impl FnOnce(&[View<'_>]) -> T,
) -> Result<T> {
    let evaluate = |LedgerFile { ledger, .. }: &LedgerFile| {
        let evaluation = evaluate_on_own_branch(context, repo_context, ledger)?;
        let hints = hints::build_hints_with_switch(context, &repo_context.repo, ledger);
        anyhow::Ok((evaluation, hints, UndeliveredBranch::find(&repo_context.repo, ledger)))
    };
    let evaluated: Vec<_> = ledgers.iter().map(evaluate).try_collect()?;
    let views =
        ledgers.iter().zip(&evaluated).map(|(ledger_file, (evaluation, hints, undelivered))| {
            View {
                ledger: &ledger_file.ledger,
                path: &ledger_file.path,
                checkout_state: &evaluation.checkout_state,
                status: evaluation.get_status(&ledger_file.ledger),
                hints,
                undelivered: undelivered.as_ref(),
                running: activity::read_activity(&ledger_file.path),
            }
        });
    Ok(render(&views.collect_vec()))
}

/// The pass that is live at the ledger's last revision, regardless of the checkout.
pub fn find_pass_at_tip<'a>(
    context: &Context,
    repo_context: Option<&RepoContext>,
    ledger: &'a Ledger,
    request: StatusRequest,
) -> Result<Option<&'a Pass>> {
    let commit = &ledger.tip().commit;
    // Another repository's ledger can only be evaluated against its own parameters.
    let Some(repo_context) =
        repo_context.filter(|repo_context| repo_context.repo.has_commit(commit))
    else {
        return Ok(verdict::find_current_pass(ledger));
    };
    let request = StatusRequest { commit: Some(commit.clone()), ..request };
    Ok(request.evaluate(context, repo_context, ledger)?.get_status(ledger).live_pass())
}
