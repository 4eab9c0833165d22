//! Evaluates a ledger's status against the user's current checkout.

use ledger_schema::{Digest, InterventionKind, Ledger, Override, Pass, RunOutcome, Subject};
use serde::Serialize;
use strum::Display;

use crate::convergence::{Step, next_step};
use crate::verdict::{self, PassRequirements, Pin};

/// The commit whose status is requested, and the state of its checkout.
#[derive(Debug)]
pub struct CheckoutState {
    /// `None` if the commit does not exist yet, or has no merge-base.
    pub pin: Option<Pin>,
    /// The digest of the subject at the commit, if it can be read.
    pub content: Option<Digest>,
    /// The subject's files that have uncommitted edits.
    pub edited_files: Vec<String>,
    /// Whether to evaluate only this commit, ignoring findings against other commits.
    pub is_commit_only: bool,
    /// Whether a finding's fix is missing from the commit's history.
    pub is_missing_fix: bool,
    /// Whether the commit has the tree of the ledger's current revision.
    pub has_tip_tree: bool,
    /// The name of another branch's ledger in which the same change has unsettled findings.
    pub disputing_ledger: Option<String>,
    /// The base of a stacked change, if its commits are neither merged nor covered by a pass.
    pub unreviewed_parent: Option<UnreviewedParent>,
}

/// The base of a stacked change whose merge-base has no live pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnreviewedParent {
    /// The full ref name of the base.
    pub base: String,
    /// Whether the base has commits after the merge-base.
    pub has_advanced: bool,
    /// The full ref name of the branch that the stack is finally merged into.
    pub target: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    Passed,
    Open,
    Void,
    NeedsHuman,
    Paused,
    Error,
    Overridden,
}

#[derive(Debug)]
pub enum ReviewStatus<'a> {
    Passed(&'a Pass),
    Void(&'a Pass, VoidReason),
    /// The loop stopped, or was interrupted, before a verdict.
    Halted(RunOutcome),
    /// An administrator approved the commit without a pass.
    Overridden(&'a Override),
    Open,
}

/// Why a pass does not apply to the current checkout.
#[derive(Debug, PartialEq, Eq)]
pub enum VoidReason {
    /// The pass is for fixes that are not on the user's branch.
    Undelivered,
    CommitChanged {
        subject_changed: bool,
    },
    BaseChanged,
    UnreviewedParent(UnreviewedParent),
    FixLost,
    Disputed(String),
    UncommittedEdits,
    UnmetRequirements(Vec<String>),
    Revoked,
    /// A pull since the pass had no trusted signature.
    Unverified,
}

impl<'a> ReviewStatus<'a> {
    pub fn live_pass(&self) -> Option<&'a Pass> {
        match self {
            Self::Passed(pass) => Some(pass),
            _ => None,
        }
    }

    pub fn state(&self) -> State {
        match self {
            Self::Passed(_) => State::Passed,
            Self::Void(..) => State::Void,
            Self::Overridden(_) => State::Overridden,
            Self::Open | Self::Halted(RunOutcome::Open | RunOutcome::Passed) => State::Open,
            Self::Halted(RunOutcome::Paused | RunOutcome::Interrupted) => State::Paused,
            Self::Halted(RunOutcome::Error) => State::Error,
            Self::Halted(
                RunOutcome::Escalated
                | RunOutcome::Stalled
                | RunOutcome::Cycled
                | RunOutcome::OverBudget,
            ) => State::NeedsHuman,
        }
    }
}

pub fn evaluate_status<'a>(
    ledger: &'a Ledger,
    checkout_state: &CheckoutState,
    requirements: &PassRequirements,
) -> ReviewStatus<'a> {
    let is_other_commit = checkout_state.is_commit_only
        && checkout_state.pin.as_ref().is_some_and(|pin| pin.commit != ledger.tip().commit);
    let is_blocked = !is_other_commit && ledger.unsettled().next().is_some();
    let pinned_passes =
        || checkout_state.pin.iter().flat_map(|pin| verdict::list_pinned_passes(ledger, pin));
    let live_pass = pinned_passes().find(|pass| requirements.list_unmet(pass).is_empty());
    if let Some(pass) = live_pass.filter(|_| {
        !is_blocked
            && checkout_state.edited_files.is_empty()
            && !checkout_state.is_missing_fix
            && checkout_state.disputing_ledger.is_none()
            && checkout_state.unreviewed_parent.is_none()
    }) {
        return ReviewStatus::Passed(pass);
    }
    if let Some(admin_override) =
        checkout_state.pin.as_ref().and_then(|pin| verdict::find_override(ledger, &pin.commit))
    {
        return ReviewStatus::Overridden(admin_override);
    }
    if let Some(outcome) = find_stop_reason(ledger).filter(|_| !is_other_commit) {
        return ReviewStatus::Halted(outcome);
    }
    match pinned_passes().next().or(ledger.verdicts.last()) {
        Some(pass) if !is_blocked => {
            ReviewStatus::Void(pass, find_void_reason(ledger, pass, checkout_state, requirements))
        }
        _ => ReviewStatus::Open,
    }
}

/// The outcome that prevents the loop from continuing, or that ended its last run early.
fn find_stop_reason(ledger: &Ledger) -> Option<RunOutcome> {
    let has_intervened_since = (ledger.interventions.last()).is_some_and(|intervention| {
        intervention.runs == ledger.runs.len()
            && matches!(
                intervention.action,
                InterventionKind::Resolved | InterventionKind::BudgetChanged
            )
    });
    match (next_step(ledger), ledger.runs.last().and_then(|run| run.outcome)) {
        (_, Some(outcome @ (RunOutcome::Paused | RunOutcome::Interrupted | RunOutcome::Error)))
            if !has_intervened_since =>
        {
            Some(outcome)
        }
        (Step::End(outcome), _) if !matches!(outcome, RunOutcome::Passed | RunOutcome::Open) => {
            Some(outcome)
        }
        _ => None,
    }
}

fn find_void_reason(
    ledger: &Ledger,
    pass: &Pass,
    checkout_state: &CheckoutState,
    requirements: &PassRequirements,
) -> VoidReason {
    let tip = ledger.tip();
    match &checkout_state.pin {
        _ if pass.revoked => VoidReason::Revoked,
        _ if let Some(ledger_name) = &checkout_state.disputing_ledger => {
            VoidReason::Disputed(ledger_name.clone())
        }
        Some(pin) if pin.commit == pass.commit && pin.merge_base != pass.merge_base => {
            VoidReason::BaseChanged
        }
        Some(pin)
            if pin.commit == pass.commit
                && !ledger.trusted_passes().any(|trusted| trusted == pass) =>
        {
            VoidReason::Unverified
        }
        Some(pin) if pin.commit == pass.commit && checkout_state.is_missing_fix => {
            VoidReason::FixLost
        }
        Some(pin)
            if pin.commit == pass.commit
                && let Some(parent) = &checkout_state.unreviewed_parent =>
        {
            VoidReason::UnreviewedParent(parent.clone())
        }
        Some(pin) if pin.commit == pass.commit && checkout_state.edited_files.is_empty() => {
            VoidReason::UnmetRequirements(requirements.list_unmet(pass))
        }
        Some(pin) if pin.commit == pass.commit => VoidReason::UncommittedEdits,
        // A patch file that has changed since its review has no commit.
        None if matches!(ledger.subject, Subject::Patch { .. }) => {
            VoidReason::CommitChanged { subject_changed: true }
        }
        _ if pass.commit == tip.commit
            && !tip.delivered
            && !checkout_state.is_commit_only
            && !checkout_state.has_tip_tree =>
        {
            VoidReason::Undelivered
        }
        _ => VoidReason::CommitChanged {
            subject_changed: checkout_state.content.as_ref() != Some(&pass.content)
                || !checkout_state.edited_files.is_empty(),
        },
    }
}
