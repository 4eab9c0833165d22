//! Reviewer panels: which reviewers must rule on a finding, and how many agree on it.

use itertools::Itertools;
use ledger_schema::{Finding, FindingEvent, Ledger, Participant, Role};

use super::visits;

/// The reviewers whose ruling on `finding` is pending: those who raised it, or else `reviewers[0]`.
pub fn list_pending_reviewers<'a>(
    reviewers: &'a [Participant],
    finding: &Finding,
) -> Vec<&'a Participant> {
    if !visits::is_ruling_pending(finding) {
        return Vec::new();
    }
    let later_entries = visits::find_ruling_trigger(finding)
        .map_or(&finding.history[..], |(_, later_entries)| later_entries);
    let has_raised = |reviewer: &&Participant| {
        finding
            .occurrence_entries()
            .any(|(entry, occurrence)| entry.actor == reviewer.agent && occurrence.noted.is_none())
    };
    let has_ruled = |reviewer: &Participant| {
        later_entries.iter().any(|entry| {
            entry.actor == reviewer.agent && matches!(entry.event, FindingEvent::Ruled { .. })
        })
    };
    let pending =
        reviewers.iter().filter(has_raised).filter(|reviewer| !has_ruled(reviewer)).collect_vec();
    if pending.is_empty() { vec![&reviewers[0]] } else { pending }
}

/// For the round in which `finding` was first raised: the number of reviews that raised it, and the
/// total number of reviews.
pub fn count_agreement(ledger: &Ledger, finding: &Finding) -> Option<(usize, usize)> {
    let (first_entry, _) = finding.occurrence_entries().next()?;
    let reviews = &ledger.rounds.get(first_entry.round.checked_sub(1)?)?.reviews;
    let panel_reviews = || reviews.iter().filter(|review| review.role == Role::Review);
    let raising_reviews = panel_reviews().filter(|review| {
        finding.occurrence_entries().any(|(entry, _)| entry.call == Some(review.call))
    });
    let count_distinct = |reviews: &mut dyn Iterator<Item = &ledger_schema::Review>| {
        reviews.unique_by(|review| (&review.reviewer.agent, review.sample)).count()
    };
    Some((count_distinct(&mut { raising_reviews }), count_distinct(&mut panel_reviews())))
        .filter(|&(raised_count, _)| raised_count > 0)
}
