//! Rules for the hook's calling agent: an implementer that works in the user's own checkout, and
//! that the loop never calls.

use ledger_schema::{
    Call, CallOutcome, CommitId, FindingId, Ledger, Model, Participant, PendingFix, Response, Role,
    RunOutcome, Usage,
};

use super::{Step, next_step};
use crate::findings::visits;
use crate::ledger::revisions;

const CALLING_AGENT_SUFFIX: &str = "@keyboard";

pub fn make_participant(agent: &str, model: Model) -> Participant {
    Participant::new(format!("{agent}{CALLING_AGENT_SUFFIX}"), model)
}

/// Whether `implementer` is the hook's calling agent, for which the loop ends instead of making a
/// call.
pub fn is_calling_agent(implementer: &Participant) -> bool {
    implementer.agent.ends_with(CALLING_AGENT_SUFFIX)
}

/// The findings that the calling agent must respond to before the loop can resume.
pub fn list_unanswered_findings(ledger: &Ledger) -> Vec<FindingId> {
    let awaits_agent = next_step(ledger) == Step::End(RunOutcome::Open);
    visits::list_awaiting_fix(ledger).filter(|_| awaits_agent).map(|finding| finding.id).collect()
}

/// Whether the loop awaits the calling agent's responses, or has stopped because of them.
pub fn is_waiting_for_agent(ledger: &Ledger) -> bool {
    !list_unanswered_findings(ledger).is_empty()
        || matches!(
            next_step(ledger),
            Step::End(RunOutcome::OverBudget | RunOutcome::Stalled | RunOutcome::Cycled)
        )
}

/// Whether an implementer other than the calling agent has made undelivered fixes.
pub fn has_fixes_from_other_implementer(ledger: &Ledger) -> bool {
    revisions::has_undelivered_fixes(ledger)
        && ledger
            .committed_fixes()
            .last()
            .is_none_or(|attempt| !is_calling_agent(&attempt.implementer))
}

/// Records the calling agent's turn as a call and a pending fix, which the loop then evaluates like
/// any other.
pub fn record_reply(
    ledger: &mut Ledger,
    implementer: Participant,
    commit: Option<CommitId>,
    responses: Vec<Response>,
) {
    let call = ledger.calls.len() + 1;
    ledger.calls.push(Call {
        number: call,
        run: ledger.runs.len(),
        round: ledger.rounds.len(),
        role: Role::Fix,
        participant: implementer.clone(),
        answered_by: None,
        applied_effort: None,
        conversation: None,
        warm: true,
        milliseconds: 0,
        usage: Usage::default(),
        outcome: CallOutcome::Answered,
        error: None,
    });
    ledger.pending_fix =
        Some(PendingFix { implementer, call, commit, responses, guard_override: None });
}
