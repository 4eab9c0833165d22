//! Review scheduling: which reviews are pending, and whether the current revision is certified.

use itertools::Itertools;
use ledger_schema::{
    Call, CallOutcome, FixOutcome, Ledger, Origin, Participant, Review, Revision, Role, Status,
};

use super::waves;
use crate::findings::assignment::ReviewRequest;
use crate::findings::{decisions, external, match_review, optional, panel, visits};
use crate::ledger::rounds;

/// The pending reviews of the current revision that may be requested now.
pub fn list_pending_reviews(ledger: &Ledger) -> Vec<ReviewRequest> {
    let has_failing_check = |status| {
        ledger.unsettled().any(|finding| finding.check.is_some() && finding.status == status)
    };
    if has_failing_check(Status::Open)
        || external::has_unresolved_conflict(ledger)
        || is_fix_in_progress(ledger)
    {
        return Vec::new();
    }
    let parameters = &ledger.parameters;
    let is_blocked = ledger.unsettled().next().is_some();
    let mut pending_by_reviewer = ledger
        .unsettled()
        .flat_map(|finding| {
            panel::list_pending_reviewers(&parameters.reviewers, finding)
                .into_iter()
                .map(|reviewer| (&reviewer.agent, finding.id))
        })
        .into_group_map();
    let is_first_review = ledger
        .reviews()
        .next()
        .is_none_or(|(round, _)| round.number == rounds::get_upcoming_number(ledger));
    // The fix that follows the user's answer is reviewed anyway, together with these edits.
    let awaits_answer = is_blocked
        && ledger.tip().origin == Origin::Fix
        && ledger.unsettled().all(|finding| decisions::find_open_question(finding).is_some());
    let mut requests = Vec::new();
    for reviewer in &parameters.reviewers {
        let mut pending_rulings = pending_by_reviewer.remove(&reviewer.agent).unwrap_or_default();
        let last_reviewed = find_last_reviewed_revision(ledger, reviewer);
        let has_unreviewed_content =
            last_reviewed.is_none_or(|revision| revision.content != ledger.tip().content);
        // Except in the first review, certification is about to cover the whole subject anyway.
        let defers_to_certification =
            !is_blocked && *reviewer == parameters.certifier && !is_first_review;
        for sample in 0..=if is_first_review { parameters.extra_samples } else { 0 } {
            let request = ReviewRequest::new(ledger, reviewer, Role::Review, sample);
            let needs_review = if is_first_review {
                request.round == rounds::get_upcoming_number(ledger)
            } else {
                has_unreviewed_content && !defers_to_certification && !awaits_answer
            };
            if (needs_review && !has_failing_check(Status::Escalated))
                || !pending_rulings.is_empty()
            {
                let fresh = !is_blocked && (is_first_review || last_reviewed.is_none());
                requests.push(ReviewRequest {
                    is_fresh: fresh,
                    pending_rulings: std::mem::take(&mut pending_rulings),
                    ..request
                });
            }
        }
    }
    if requests.is_empty() && !has_failing_check(Status::Escalated) {
        requests.extend(waves::list_pending_reviews(ledger));
    }
    // Requests for the round in progress come before those for the next round.
    let mut requests = requests.into_iter().min_set_by_key(|request| request.round);
    if let Some(request) = requests.iter_mut().find(|request| !request.is_fresh) {
        add_optional_work(ledger, request);
    }
    requests
}

/// Adds to `request` the questions that are worth no call of their own.
fn add_optional_work(ledger: &Ledger, request: &mut ReviewRequest) {
    request.pending_rulings.extend(optional::list_unverified_fixes(ledger));
    request.pending_rulings.sort_unstable();
    request.doubtful_reports = match_review::list_doubtful_reports(ledger, request.round);
}

/// The request for the fresh review that a pass requires.
pub fn build_certification_request(ledger: &Ledger) -> ReviewRequest {
    ReviewRequest::new(ledger, &ledger.parameters.certifier, Role::Certify, 0)
}

/// The latest fresh reviews, without a lens, in which the certifier's model covered all of the
/// current revision with at least the certifier's effort. Empty if they raised a blocking finding.
pub fn list_certifying_reviews(ledger: &Ledger) -> Vec<&Review> {
    let Some(round) = ledger.rounds.last().filter(|round| round.revision == ledger.revisions.len())
    else {
        return Vec::new();
    };
    let criteria_digest = ledger.parameters.criteria_digest();
    let certifier = &ledger.parameters.certifier;
    let is_eligible = |review: &&Review| {
        review.fresh
            && review.criteria_digest == criteria_digest
            && review.reviewer.model == certifier.model
            && review.reviewer.review_effort() >= certifier.review_effort()
            && ledger.call(review.call).and_then(|call| call.applied_effort) >= certifier.effort
            && review.reviewer.lens.is_none()
    };
    let Some(last) = round.reviews.iter().rfind(is_eligible) else { return Vec::new() };
    let group_key = |review: &'_ Review| {
        (
            review.reviewer.agent.clone(),
            review.role,
            review.sample,
            review.part.as_ref().map(|part| part.size),
        )
    };
    let reviews = round
        .reviews
        .iter()
        .filter(is_eligible)
        .filter(|review| group_key(review) == group_key(last))
        .collect_vec();
    let part_count =
        reviews.iter().map(|review| review.part.as_ref().map(|part| part.number)).unique().count();
    let is_revoked = ledger.verdicts.iter().any(|pass| pass.revoked && pass.call == last.call);
    let is_certified = part_count == last.part.as_ref().map_or(1, |part| part.count)
        && reviews.iter().all(|review| review.raised.is_empty())
        && !is_revoked;
    if is_certified { reviews } else { Vec::new() }
}

/// The revision of `reviewer`'s last completed review, if that review used the current criteria.
pub fn find_last_reviewed_revision<'a>(
    ledger: &'a Ledger,
    reviewer: &Participant,
) -> Option<&'a Revision> {
    let (round, review) =
        ledger.completed_reviews().rfind(|(_, review)| review.reviewer == *reviewer)?;
    (review.criteria_digest == ledger.parameters.criteria_digest())
        .then(|| &ledger.revisions[round.revision - 1])
}

/// The revision that was last reviewed before `request`. Reviews from the request's own round do
/// not count, and a reviewer's first review or a wave has no predecessor, so none of its findings is late.
pub fn find_revision_reviewed_before<'a>(
    ledger: &'a Ledger,
    request: &ReviewRequest,
) -> Option<&'a Revision> {
    let is_certification = request.role == Role::Certify;
    if request.is_later_wave
        || !is_certification
            && ledger.completed_reviews().all(|(_, review)| review.reviewer != request.reviewer)
    {
        return None;
    }
    let (round, _) = ledger
        .completed_reviews()
        .rfind(|(round, _)| round.number < request.round || is_certification)?;
    Some(&ledger.revisions[round.revision - 1])
}

/// A conversation that an agent can resume.
pub struct ResumableConversation<'a> {
    /// The conversation's latest call.
    pub call: &'a Call,
    /// The revision that the agent saw last.
    pub last_seen_revision: &'a Revision,
}

/// The conversation of `agent` in `role`, unless its context is stale.
pub fn find_resumable_conversation<'a>(
    ledger: &'a Ledger,
    agent: &Participant,
    role: Role,
) -> Option<ResumableConversation<'a>> {
    let call = ledger.calls.iter().rfind(|call| call.participant == *agent && call.role == role)?;
    let round = ledger.rounds.get(call.round - 1)?;
    let own_revision = round.fix_attempts.iter().find_map(|attempt| match &attempt.outcome {
        FixOutcome::Committed { commit } if attempt.call == call.number => {
            ledger.revisions.iter().rfind(|revision| revision.commit == *commit)
        }
        _ => None,
    });
    let last_seen = own_revision.unwrap_or(&ledger.revisions[round.revision - 1]);
    let criteria_digest = ledger.parameters.criteria_digest();
    let is_resumable = call.outcome == CallOutcome::Answered
        && call.conversation.is_some()
        && round.reviews.iter().all(|review| review.call != call.number || review.part.is_none())
        && last_seen.merge_base == ledger.tip().merge_base
        && ledger
            .reviews()
            .rfind(|(earlier, _)| earlier.number <= round.number)
            .is_none_or(|(_, review)| review.criteria_digest == criteria_digest);
    is_resumable.then_some(ResumableConversation { call, last_seen_revision: last_seen })
}

/// Whether the implementer has responded to some of this revision's findings, but not to all.
fn is_fix_in_progress(ledger: &Ledger) -> bool {
    let has_started = (ledger.rounds.last()).is_some_and(|round| {
        round.revision == ledger.revisions.len() && !round.fix_attempts.is_empty()
    });
    has_started
        && ledger.parameters.implementer.is_some()
        && visits::list_selected_for_fix(ledger).next().is_some()
}
