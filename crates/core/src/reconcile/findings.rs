//! Merges the findings of two copies of a ledger. The remote's ids are kept, since users have seen
//! them.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;
use ledger_schema::{
    Decision, Digest, Finding, FindingEvent, FindingId, FixOutcome, HistoryEntry, Ledger, Status,
};

use crate::findings::visits;

/// Merges `theirs` into `ours`, and returns whether `theirs` had any new history entry.
/// `unverified_waivers` lists the remote's unverified waivers.
pub fn merge_findings(
    ours: &mut Ledger,
    theirs: Vec<Finding>,
    unverified_waivers: &[FindingId],
) -> bool {
    let (new_ids, match_ids) = match_findings(&ours.findings, &theirs);
    remap_ids(ours, &new_ids);
    let known_entries: HashSet<_> = (ours.findings.iter().zip(&match_ids))
        .flat_map(|(local, match_ids)| {
            match_ids.iter().copied().cartesian_product(local.history.iter().map(digest_entry))
        })
        .collect();
    let updated = theirs.iter().filter(|finding| {
        finding
            .history
            .iter()
            .any(|entry| !known_entries.contains(&(finding.id, digest_entry(entry))))
    });
    let updated: HashSet<_> = updated.map(|finding| finding.id).collect();
    ours.unverified.waivers.extend(unverified_waivers.iter().filter(|id| updated.contains(id)));

    let mut merged_by_id: BTreeMap<_, _> =
        theirs.into_iter().map(|finding| (finding.id, finding)).collect();
    let mut canonical_ids = HashMap::new();
    for (local, match_ids) in std::mem::take(&mut ours.findings).into_iter().zip(match_ids) {
        // A match may already be merged into another finding, if the two sides merged different
        // pairs.
        let current_ids = match_ids
            .into_iter()
            .chain(list_ids(&local))
            .map(|id| *canonical_ids.get(&id).unwrap_or(&id));
        let matches = current_ids.filter_map(|id| merged_by_id.remove(&id)).collect_vec();
        let merged = matches.into_iter().fold(local, merge_histories);
        canonical_ids.extend(list_ids(&merged).map(|id| (id, merged.id)));
        merged_by_id.insert(merged.id, merged);
    }
    ours.findings = merged_by_id.into_values().collect();
    !updated.is_empty()
}

/// Returns the new id of each finding in `ours` that needs one, and each finding's matches in
/// `theirs`.
fn match_findings(
    ours: &[Finding],
    theirs: &[Finding],
) -> (HashMap<FindingId, FindingId>, Vec<Vec<FindingId>>) {
    let by_id: HashMap<_, _> = theirs
        .iter()
        .flat_map(|finding| {
            finding.aliases.iter().chain([&finding.id]).map(move |id| (*id, finding))
        })
        .collect();
    // Both machines may have raised the same finding independently.
    let by_content: HashMap<_, _> =
        theirs.iter().map(|finding| (digest_content(finding), finding)).collect();
    let max_id = by_id.keys().copied().chain(ours.iter().flat_map(list_ids)).max();
    let mut unused_ids = (max_id.map_or(0, |id| id.0) + 1..).map(FindingId);

    let (mut new_ids, mut match_ids) = (HashMap::new(), Vec::new());
    for local in ours {
        let report_digests: HashSet<_> =
            local.history.iter().filter(|entry| is_report(entry)).map(digest_entry).collect();
        let shares_report = |other: &&&Finding| {
            other.check == local.check
                && other
                    .history
                    .iter()
                    .filter(|entry| is_report(entry))
                    .any(|entry| report_digests.contains(&digest_entry(entry)))
        };
        let mut matches = list_ids(local)
            .filter_map(|id| by_id.get(&id))
            .filter(shares_report)
            .copied()
            .collect_vec();
        if matches.is_empty() {
            matches.extend(by_content.get(&digest_content(local)));
        }
        let is_taken = |id: &FindingId| {
            by_id.get(id).is_some_and(|other| matches.iter().all(|remote| remote.id != other.id))
        };
        let id = match matches.first() {
            Some(remote) if !list_ids(remote).contains(&local.id) => remote.id,
            None if is_taken(&local.id) => {
                unused_ids.next().expect("a ledger has fewer than u32::MAX findings")
            }
            _ => local.id,
        };
        new_ids.extend(
            list_ids(local)
                .filter(|old| is_taken(old) || (*old == local.id && id != local.id))
                .map(|old| (old, id)),
        );
        match_ids.push(matches.iter().map(|remote| remote.id).collect());
    }
    (new_ids, match_ids)
}

fn list_ids(finding: &Finding) -> impl Iterator<Item = FindingId> {
    [finding.id].into_iter().chain(finding.aliases.iter().copied())
}

fn is_report(entry: &HistoryEntry) -> bool {
    matches!(entry.event, FindingEvent::Raised(_) | FindingEvent::CheckFailed { .. })
}

fn digest_content(finding: &Finding) -> Digest {
    Digest::from_value(&(
        &finding.title,
        finding.path(),
        finding.occurrences().next().map(|first| &first.quote),
    ))
}

/// The digest of `entry` without `split_into`, the only field that is set later.
fn digest_entry(entry: &HistoryEntry) -> Digest {
    let mut entry = entry.clone();
    if let FindingEvent::Raised(occurrence) = &mut entry.event {
        occurrence.split_into = None;
    }
    Digest::from_value(&entry)
}

/// Merges both histories into one finding. If both have new entries, the less settled status
/// applies.
fn merge_histories(ours: Finding, theirs: Finding) -> Finding {
    let list_new_entries = |finding: &Finding, other: &Finding| {
        let known: HashSet<_> = other.history.iter().map(digest_entry).collect();
        finding
            .history
            .iter()
            .filter(|entry| !known.contains(&digest_entry(entry)))
            .cloned()
            .collect_vec()
    };
    let (our_entries, their_entries) =
        (list_new_entries(&ours, &theirs), list_new_entries(&theirs, &ours));
    let all_ids = list_ids(&ours).chain(list_ids(&theirs)).sorted().dedup().collect_vec();
    let merged = if their_entries.is_empty() {
        ours
    } else if our_entries.is_empty() {
        theirs
    } else {
        let status = [(&ours, &theirs, &their_entries), (&theirs, &ours, &our_entries)]
            .into_iter()
            .find(|(finding, other, other_entries)| {
                has_surviving_waiver(finding, other, other_entries)
            })
            .map_or(ours.status.min(theirs.status), |(finding, ..)| finding.status);
        let mut merged = Finding { severity: ours.severity.max(theirs.severity), ..theirs };
        merged.history.extend(our_entries);
        visits::recount_visits(&mut merged, ours.visits);
        merged.status =
            if status == Status::Open { visits::get_upheld_status(&merged) } else { status };
        merged
    };
    Finding { id: all_ids[0], aliases: all_ids[1..].to_vec(), ..merged }
}

/// Whether `finding` has a waiver or deferral that still applies after `other_entries`, the new
/// entries of its copy `other`.
fn has_surviving_waiver(
    finding: &Finding,
    other: &Finding,
    other_entries: &[HistoryEntry],
) -> bool {
    let cancels_waiver = |entry: &HistoryEntry| {
        matches!(
            entry.event,
            FindingEvent::Decided { decision: Decision::Uphold | Decision::Answer, .. }
                | FindingEvent::WaiverUnverified
        )
    };
    finding.status.is_waived_or_deferred()
        && other.severity <= finding.severity
        && !other_entries.iter().any(cancels_waiver)
}

fn remap_ids(ledger: &mut Ledger, new_ids: &HashMap<FindingId, FindingId>) {
    let mut references: Vec<&mut FindingId> = ledger.unverified.waivers.iter_mut().collect();
    for finding in &mut ledger.findings {
        finding.aliases.retain(|alias| !new_ids.contains_key(alias));
        references.push(&mut finding.id);
        for entry in &mut finding.history {
            match &mut entry.event {
                FindingEvent::Raised(occurrence) => {
                    references
                        .extend(occurrence.same_as.iter_mut().chain(&mut occurrence.split_into));
                }
                FindingEvent::Merged { duplicate: id, .. }
                | FindingEvent::Split { into: id, .. } => {
                    references.push(id);
                }
                _ => {}
            }
        }
    }
    let mut responses = ledger
        .pending_fix
        .iter_mut()
        .flat_map(|pending_fix| &mut pending_fix.responses)
        .collect_vec();
    for round in &mut ledger.rounds {
        references.extend(round.reviews.iter_mut().flat_map(|review| &mut review.raised));
        for attempt in &mut round.fix_attempts {
            if let FixOutcome::Rejected { responses: rejected_responses, .. } = &mut attempt.outcome
            {
                responses.extend(rejected_responses);
            }
        }
    }
    references.extend(responses.into_iter().map(|response| &mut response.id));
    for pass in &mut ledger.verdicts {
        references.extend(pass.preexisting.iter_mut().chain(&mut pass.late_minors));
        references.extend(pass.waivers.iter_mut().map(|waiver| &mut waiver.id));
        references.extend(pass.decisions.iter_mut().map(|decision| &mut decision.id));
    }
    for id in references {
        *id = *new_ids.get(id).unwrap_or(id);
    }
}
