//! Records the outcome of the implementer's pending fix.

use std::fmt::Display;

use ledger_schema::{
    Anchor, CommitId, Finding, FindingEvent, FixAttempt, FixOutcome, HistoryEntry, Ledger,
    Occurrence, PendingFix, RejectionKind, Response, ResponseAction, Revision, Severity, Status,
};

use crate::findings::optional;
use crate::findings::visits::{self, HistoryWriter};
use crate::guards::RemovedAssertion;

/// The number of fix claims without any edit at which a finding is escalated.
const MAX_EMPTY_CLAIMS: usize = 3;

/// Why an implementer's edits do not become a revision.
pub struct Rejection {
    pub kind: RejectionKind,
    pub reason: String,
}

impl Rejection {
    pub fn from_violation(reason: impl Into<String>) -> Self {
        Self { kind: RejectionKind::Violation, reason: reason.into() }
    }

    pub fn from_unreviewable_result(cause: impl Display) -> Self {
        Self {
            kind: RejectionKind::Unreviewable,
            reason: format!("the result cannot be reviewed: {cause}"),
        }
    }

    pub fn from_user_decision(reason: &str) -> Self {
        Self { kind: RejectionKind::Declined, reason: format!("the user declined it: {reason}") }
    }
}

/// The result of evaluating a pending fix's edits.
pub enum FixEvaluation {
    Unchanged,
    /// The edits become the next revision.
    Accepted {
        revision: Revision,
        files: Vec<String>,
        proven_by: Option<String>,
        /// The test assertions that the edits changed or removed.
        removed_assertions: Vec<RemovedAssertion>,
    },
    /// The edits violated a rule.
    Rejected {
        commit: CommitId,
        files: Vec<String>,
        rejection: Rejection,
    },
}

pub fn record_fix_attempt(ledger: &mut Ledger, evaluation: FixEvaluation) {
    let Some(PendingFix { implementer, call, responses, guard_override, .. }) =
        ledger.pending_fix.take()
    else {
        return;
    };
    let mut proving_check = None;
    let mut removed_assertions = Vec::new();
    let (files, outcome, responses) = match evaluation {
        FixEvaluation::Unchanged => (Vec::new(), FixOutcome::Unchanged, responses),
        FixEvaluation::Accepted { revision, files, proven_by, removed_assertions: assertions } => {
            proving_check = proven_by;
            removed_assertions = assertions;
            let commit = revision.commit.clone();
            ledger.revisions.push(revision);
            (files, FixOutcome::Committed { commit }, responses)
        }
        FixEvaluation::Rejected { commit, files, rejection: Rejection { kind, reason } } => (
            files,
            FixOutcome::Rejected { commit, kind: Some(kind), reason, responses },
            Vec::new(),
        ),
    };
    let writer = HistoryWriter {
        round: ledger.rounds.len(),
        actor: implementer.agent.clone(),
        call: Some(call),
        commit: ledger.tip().commit.clone(),
    };
    for response in responses {
        let finding = ledger.finding_index(response.id).map(|index| &mut ledger.findings[index]);
        let has_edits = outcome != FixOutcome::Unchanged;
        match finding {
            Some(finding) if finding.status == Status::Open => {
                record_response(finding, &writer, response, has_edits);
            }
            Some(finding) if finding.status == Status::Noted => {
                optional::record_response(finding, &writer, response, has_edits);
            }
            _ => {}
        }
    }
    for assertion in removed_assertions {
        add_assertion_finding(ledger, ledger.rounds.len(), assertion);
    }
    let round = ledger.rounds.last_mut().expect("a pending fix belongs to a round");
    round.fix_attempts.push(FixAttempt {
        implementer,
        call,
        files,
        outcome,
        guard_override,
        proven_by: proving_check,
    });
}

/// Raises a finding for a changed assertion. A test can be made to pass by changing what it
/// expects, so a reviewer must rule on the change.
pub(crate) fn add_assertion_finding(
    ledger: &mut Ledger,
    round: usize,
    RemovedAssertion { path, line, removed }: RemovedAssertion,
) {
    let is_same_file =
        |finding: &Finding| is_assertion_finding(finding) && finding.path() == Some(&path);
    if ledger.unsettled().any(|finding| is_same_file(finding) && visits::is_ruling_pending(finding))
    {
        return;
    }
    let title = format!("The implementer changed a test assertion in {path}").into();
    let detail = format!(
        "It replaced or removed this:\n{removed}\n\nRule `fixed` if the old expectation was wrong, or the new one asks no less. \
         Rule `not_fixed` if it was bent to fit the code."
    );
    let occurrence = Occurrence {
        done_when: Some("The test expects the right behaviour.".into()),
        anchor: Some(Anchor {
            path: path.clone(),
            line,
            removed: false,
            from_fix: true,
            reviewed_before: false,
        }),
        path: Some(path),
        line: Some(line),
        ..Occurrence::new(ledger.parameters.floor.max(Severity::Major), title, detail.into())
    };
    let writer = HistoryWriter::for_tool(ledger, round);
    let finding = visits::add_finding(ledger, occurrence.title.clone(), occurrence.severity);
    writer.record_first_visit(finding, FindingEvent::Raised(Box::new(occurrence)), Status::Claimed);
}

/// Only a finding for a changed assertion is claimed when it is raised.
fn is_assertion_finding(finding: &Finding) -> bool {
    finding.history.first().is_some_and(|entry| entry.status == Status::Claimed)
}

/// The check that proves the fix that `claim` refers to.
pub fn find_proving_check<'a>(ledger: &'a Ledger, claim: &HistoryEntry) -> Option<&'a String> {
    ledger.committed_fixes().find(|attempt| Some(attempt.call) == claim.call)?.proven_by.as_ref()
}

/// The latest fix attempt, if it was rejected and nothing has been committed since.
pub fn find_rejected_attempt(ledger: &Ledger) -> Option<&FixAttempt> {
    let round = ledger
        .rounds
        .last()
        .filter(|round| round.revision == ledger.revisions.len() && ledger.pending_fix.is_none())?;
    round
        .fix_attempts
        .last()
        .filter(|attempt| matches!(attempt.outcome, FixOutcome::Rejected { .. }))
}

/// Whether a user can allow the rejected `attempt`. One that leaves nothing to review never
/// qualifies.
pub fn is_overridable(attempt: &FixAttempt) -> bool {
    attempt.outcome.rejection_kind().is_some_and(|kind| kind != RejectionKind::Unreviewable)
}

pub fn was_declined(attempt: &FixAttempt) -> bool {
    attempt.outcome.rejection_kind() == Some(RejectionKind::Declined)
}

fn record_response(
    finding: &mut Finding,
    writer: &HistoryWriter,
    response: Response,
    has_edits: bool,
) {
    let Response { action, note, decision, choices, .. } = response;
    let (event, status) = match action {
        ResponseAction::Fixed if has_edits => {
            (FindingEvent::Claimed { note, decision }, Status::Claimed)
        }
        ResponseAction::Fixed => {
            let history = visits::get_counted_history(finding).iter();
            let rejected_claims = history
                .filter(|entry| matches!(entry.event, FindingEvent::ClaimRejected { .. }))
                .count();
            let is_last_claim = rejected_claims + 1 >= MAX_EMPTY_CLAIMS;
            (
                FindingEvent::ClaimRejected { note },
                if is_last_claim { Status::Escalated } else { Status::Open },
            )
        }
        // No reviewer can overrule a check, so a disputed check is escalated to the user.
        ResponseAction::Disputed | ResponseAction::Declined if finding.check.is_some() => {
            (FindingEvent::Disputed { note }, Status::Escalated)
        }
        ResponseAction::Disputed | ResponseAction::Declined => {
            (FindingEvent::Disputed { note }, Status::Disputed)
        }
        ResponseAction::NeedsHuman => {
            (FindingEvent::NeedsHuman { note, choices }, Status::Escalated)
        }
    };
    writer.record_event(finding, event, status);
}
