//! A user's changes to a ledger: rulings, the budget, and overriding a guard.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, FindingId, Ledger, UntrustedText};
use review_core::convergence::{build, fixes};
use review_core::describe;
use review_core::intervention::{self, Resolution, ResolveError};
use review_core::ledger::{budget, revisions};
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::store::catalog::LedgerFile;
use review_engine::store::{self, Store};
use review_engine::subject::RepoContext;
use review_engine::subject::checkout_state::{self, BaseSelector};

use super::context::{self, Context};
use super::options::{BudgetOptions, RunOptions, SubjectSelector};
use super::status::LedgerStatus;
use super::{ledgers, run};
use crate::report::format;

/// A ledger that is locked against other processes. Each change is saved immediately.
pub struct LedgerEditor {
    pub repo_context: RepoContext,
    pub ledger_file: LedgerFile,
    store: Store,
}

impl LedgerEditor {
    /// Opens the ledger of `subject` for `command`, which only a human may run.
    pub fn open(context: &Context, subject: &SubjectSelector, command: &str) -> Result<Self> {
        context.caller.require_human(command)?;
        let (repo_context, mut ledger_file) = ledgers::require_ledger(context, subject)?;
        let store = Store::lock(&ledger_file.path)?;
        ledger_file.ledger = store::load_ledger(&ledger_file.path)?.unwrap_or(ledger_file.ledger);
        Ok(Self { repo_context, ledger_file, store })
    }

    /// Like [`Self::open`], but first starts a ledger for `subject` if there is none.
    pub fn open_or_create(
        context: &Context,
        subject: SubjectSelector,
        command: &str,
    ) -> Result<Self> {
        context.caller.require_human(command)?;
        let options = RunOptions { subject, ..RunOptions::default() };
        if ledgers::find_ledger(context, &options.subject)?.is_none() {
            run::create_ledger(context, &options)?;
        }
        Self::open(context, &options.subject, command)
    }

    pub fn into_status(self, context: &Context) -> Result<LedgerStatus> {
        LedgerStatus::from_ledger_file(context, self.repo_context, self.ledger_file)
    }

    /// Records each of `rulings`, or none if one is invalid. Returns a description of their effect.
    pub fn resolve_findings(
        &mut self,
        rulings: impl IntoIterator<Item = (FindingId, Resolution)>,
        reason: &UntrustedText,
    ) -> Result<String> {
        self.update_ledger(|repo, ledger| {
            let record = |(id, ruling)| record_ruling(repo, ledger, id, ruling, reason.clone());
            rulings.into_iter().map(record).process_results(|mut effects| effects.join(" "))
        })
    }

    pub fn change_budget(
        &mut self,
        budget: BudgetOptions,
        reason: UntrustedText,
    ) -> Result<String> {
        budget.validate()?;
        self.update_ledger(|repo, ledger| {
            intervention::change_budget(
                ledger,
                budget.allow,
                budget.max_files,
                reason,
                &context::create_attribution(repo),
            );
            Ok(format!("The budget is now: {}", describe::format_budget(ledger)))
        })
    }

    /// Accepts the last fix or build turn, which a guard rejected.
    pub fn allow_rejected_fix(&mut self, reason: UntrustedText) -> Result<String> {
        self.update_ledger(|repo, ledger| {
            let turn_files = build::find_rejected_turn(ledger).map(|turn| &turn.files);
let files = turn_files.or(fixes::find_rejected_attempt(ledger).map(|attempt| &attempt.files));
            if let Some(overrun) = files.and_then(|files| budget::check_budget(ledger, files)) {
                return Err(usage_error(
                    format!("the last fix is over budget: {overrun}"),
                    "Widen the budget first, with `review budget`",
                ));
            }
            let violation = intervention::allow_rejected_edits(ledger, reason, &context::create_attribution(repo)).ok_or_else(|| {
                usage_error(
                    "there is no rejected fix to allow",
                    "Only the latest fix or turn can be allowed, if a guard rejected it and nothing was committed since",
                )
            })?;
            Ok(format!("The next run accepts the last fix, though {}.", format::get_first_line(&violation)))
        })
    }

    /// The claim that the author's current commit fixes the finding `id`.
    pub fn create_claim(&self, id: FindingId) -> Result<Resolution> {
        resolve_claimed_commit(&self.repo_context.repo, &self.ledger_file.ledger, id)
            .map(Resolution::Claim)
    }

    pub(super) fn update_ledger<T>(
        &mut self,
        change: impl FnOnce(&Repo, &mut Ledger) -> Result<T>,
    ) -> Result<T> {
        let result = change(&self.repo_context.repo, &mut self.ledger_file.ledger)?;
        self.store.save(&self.ledger_file.ledger).map(|()| result)
    }
}

/// Records a user's ruling, and returns the new status of each affected finding.
fn record_ruling(
    repo: &Repo,
    ledger: &mut Ledger,
    id: FindingId,
    resolution: Resolution,
    reason: UntrustedText,
) -> Result<String> {
    let previous_finding_count = ledger.findings.len();
    intervention::resolve_finding(ledger, id, resolution, reason, &context::create_attribution(repo)).map_err(|error| {
        let hint = match error {
            ResolveError::UnknownFinding(_) | ResolveError::Unmergeable(..) => "`review status` lists the findings",
            ResolveError::FailingCheck(_) => "Make the check pass, and run the loop again. A check that is no longer declared can be waived",
            ResolveError::AlreadySettled(..) => "Use `uphold` to make the finding block",
            ResolveError::NoQuestion(_) => "Use `uphold` to require a fix, with your instruction as the reason",
            ResolveError::NoSuchOccurrence(_) => "`review show` numbers a finding's occurrences",
        };
        usage_error(error.to_string(), hint)
    })?;
    let changed = ledger.finding(id).into_iter().chain(ledger.findings.get(previous_finding_count));
    Ok(changed
        .map(|finding| format!("{} is now {}.", finding.id, finding.status))
        .collect::<Vec<_>>()
        .join(" "))
}

/// The author's commit. As for an implementer, a claim with no change is rejected without review.
fn resolve_claimed_commit(repo: &Repo, ledger: &Ledger, id: FindingId) -> Result<CommitId> {
    let checkout_state =
        checkout_state::read_checkout_state(repo, ledger, None, BaseSelector::Recorded)?;
    let commit = checkout_state.pin.map_or_else(|| ledger.tip().commit.clone(), |pin| pin.commit);
    let reviewed_commit = ledger
        .finding(id)
        .and_then(revisions::find_last_reviewed_commit)
        .filter(|commit| repo.has_commit(commit));
    let is_unchanged =
        reviewed_commit.map(|reviewed_commit| repo.get_tree_id(reviewed_commit)).transpose()?
            == Some(repo.get_tree_id(&commit)?);
    if is_unchanged
        && checkout_state.edited_files.is_empty()
        && !matches!(ledger.subject, ledger_schema::Subject::Patch { .. })
    {
        return Err(usage_error(
            format!("nothing has changed since {id} was last reviewed"),
            "Make the fix first, or `dispute` the finding",
        ));
    }
    repo.retain_commit(&commit)?;
    Ok(commit)
}
