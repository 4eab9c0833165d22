//! Merges two diverged copies of a ledger without losing an entry of either.
//!
//! The merge works like a rebase: remote entries keep their numbers, and local-only entries are
//! renumbered to follow them. A remote ledger is therefore append-only.

mod findings;

use std::collections::HashSet;

use ledger_schema::{Digest, Finding, HistoryEntry, Ledger};

use crate::findings::decisions;
use crate::ledger::floor::default_floor;
use crate::ledger::revisions;

/// Whether a remote's ledger has a trusted signature.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    Signed,
    Unsigned,
}

/// How a list's 1-based numbers shift when remote items are inserted after the common prefix.
#[derive(Clone, Copy, Default)]
pub struct IndexOffset {
    pub common_len: usize,
    pub shift: usize,
}

impl IndexOffset {
    fn from_lists<T>(ours: &[T], theirs: &[T], is_same: impl Fn(&T, &T) -> bool) -> Self {
        let common_len = ours.iter().zip(theirs).take_while(|(a, b)| is_same(a, b)).count();
        Self { common_len, shift: theirs.len() - common_len }
    }

    fn apply(self, number: &mut usize) {
        if *number > self.common_len {
            *number += self.shift;
        }
    }

    fn splice<T>(self, ours: &mut Vec<T>, mut theirs: Vec<T>) {
        ours.splice(self.common_len..self.common_len, theirs.split_off(self.common_len));
    }
}

struct LedgerOffsets {
    runs: IndexOffset,
    calls: IndexOffset,
    revisions: IndexOffset,
    rounds: IndexOffset,
}

/// Prepares the remote ledger `theirs` for use on this machine.
pub fn import_ledger(mut theirs: Ledger, trust: Trust) -> Ledger {
    // Conversations, branches and pending fixes exist only on the other machine.
    theirs.pending_fix = None;
    // A build resumes only on the machine that started it, since its plan contains commands.
    theirs.parameters.is_build = false;
    theirs.build.iter_mut().for_each(|build| build.is_pulled = true);
    theirs.calls.iter_mut().for_each(|call| call.conversation = None);
    theirs.runs.iter_mut().for_each(|run| run.undelivered_branch = None);
    theirs.revisions.iter_mut().for_each(|revision| revision.delivered = true);
    if trust == Trust::Unsigned {
        // Otherwise the next run would send the `spec` file to a model, and persist this `floor`.
        theirs.parameters.spec = None;
        theirs.parameters.floor =
            theirs.parameters.floor.min(default_floor(theirs.subject.is_spec()));
        theirs.unverified.revisions = theirs.revisions.len();
        let decided = theirs.findings.iter().filter(|finding| {
            finding.status.is_waived_or_deferred() || !decisions::list_answers(finding).is_empty()
        });
        theirs.unverified.waivers = decided.map(|finding| finding.id).collect();
    }
    theirs
}

/// Adds to `ours` the entries that only `theirs` has. Returns the offset of the local call numbers,
/// or `None` if `theirs` has nothing new.
pub fn merge_ledgers(ours: &mut Ledger, theirs: Ledger, trust: Trust) -> Option<IndexOffset> {
    let theirs = import_ledger(theirs, trust);
    let runs = IndexOffset::from_lists(&ours.runs, &theirs.runs, |a, b| a.started == b.started);
    let calls = IndexOffset::from_lists(&ours.calls, &theirs.calls, |a, b| {
        a.run == b.run && a.run <= runs.common_len
    });
    let revisions = IndexOffset::from_lists(&ours.revisions, &theirs.revisions, |a, b| {
        (&a.commit, &a.merge_base) == (&b.commit, &b.merge_base)
    });
    let rounds = IndexOffset::from_lists(&ours.rounds, &theirs.rounds, |a, b| {
        a.revision == b.revision && a.revision <= revisions.common_len
    });
    let interventions =
        IndexOffset::from_lists(&ours.interventions, &theirs.interventions, |a, b| {
            (a.at, &a.user) == (b.at, &b.user)
        });
    let verdicts = IndexOffset::from_lists(&ours.verdicts, &theirs.verdicts, |a, b| a.at == b.at);
    let mut merged = ours.clone();
    renumber_entries(
        &mut merged,
        &LedgerOffsets { runs, calls, revisions, rounds },
        interventions.common_len,
        &theirs.findings,
    );
    let checks = IndexOffset::from_lists(&merged.checks, &theirs.checks, PartialEq::eq);
    let overrides = IndexOffset::from_lists(&merged.overrides, &theirs.overrides, PartialEq::eq);
    let budgets =
        IndexOffset::from_lists(&merged.budget.changes, &theirs.budget.changes, PartialEq::eq);

    let has_new_findings =
        findings::merge_findings(&mut merged, theirs.findings, &theirs.unverified.waivers);
    let mut shared_verdicts =
        merged.verdicts.iter().zip(&theirs.verdicts).take(verdicts.common_len);
    let has_new_revocation =
        shared_verdicts.any(|(local, remote)| remote.revoked && !local.revoked);
    let offsets =
        [runs, calls, revisions, rounds, interventions, verdicts, checks, overrides, budgets];
    if !has_new_findings && !has_new_revocation && offsets.iter().all(|offset| offset.shift == 0) {
        return None;
    }

    for (local, remote) in merged.rounds.iter_mut().zip(&theirs.rounds).take(rounds.common_len) {
        let is_new = |call: usize| call > calls.common_len;
        local.reviews.extend(remote.reviews.iter().filter(|review| is_new(review.call)).cloned());
        local
            .fix_attempts
            .extend(remote.fix_attempts.iter().filter(|attempt| is_new(attempt.call)).cloned());
        local.reviews.sort_by_key(|review| review.call);
        local.fix_attempts.sort_by_key(|attempt| attempt.call);
        local.blocking = local.blocking.max(remote.blocking);
    }
    for (local, remote) in
        merged.verdicts.iter_mut().zip(&theirs.verdicts).take(verdicts.common_len)
    {
        local.revoked |= remote.revoked;
    }
    if ours.runs.len() == runs.common_len && trust == Trust::Signed {
        merged.parameters = theirs.parameters;
    }
    if ours.budget.changes.len() == budgets.common_len && budgets.shift > 0 {
        merged.budget.allow = theirs.budget.allow;
        merged.budget.max_files = theirs.budget.max_files;
    }
    runs.splice(&mut merged.runs, theirs.runs);
    calls.splice(&mut merged.calls, theirs.calls);
    revisions.splice(&mut merged.revisions, theirs.revisions);
    rounds.splice(&mut merged.rounds, theirs.rounds);
    interventions.splice(&mut merged.interventions, theirs.interventions);
    verdicts.splice(&mut merged.verdicts, theirs.verdicts);
    checks.splice(&mut merged.checks, theirs.checks);
    overrides.splice(&mut merged.overrides, theirs.overrides);
    budgets.splice(&mut merged.budget.changes, theirs.budget.changes);

    // Local undelivered fixes are appended again, since a run resumes from the last revision.
    let has_local_revisions = ours.revisions.len() > revisions.common_len;
    let reappends_fixes =
        revisions.shift > 0 && !has_local_revisions && revisions::has_undelivered_fixes(ours);
    if reappends_fixes {
        merged.revisions.extend_from_slice(revisions::list_since_author_revision(ours));
    }
    // If every revision is unverified, the next run imports the author's commits again. The import
    // moves a pending fix onto them, and detects each fix that only the other side made.
    let needs_reimport = trust == Trust::Unsigned
        || merged.pending_fix.is_some()
        || reappends_fixes
        || (revisions.shift > 0 && has_local_revisions);
    merged.unverified.revisions = if needs_reimport {
        merged.revisions.len()
    } else {
        merged.unverified.revisions.max(theirs.unverified.revisions)
    };
    *ours = merged;
    Some(calls)
}

fn renumber_entries(
    ledger: &mut Ledger,
    offsets: &LedgerOffsets,
    common_intervention_count: usize,
    theirs: &[Finding],
) {
    let LedgerOffsets { runs, calls, revisions, rounds } = offsets;
    for call in &mut ledger.calls {
        calls.apply(&mut call.number);
        runs.apply(&mut call.run);
        rounds.apply(&mut call.round);
    }
    for round in &mut ledger.rounds {
        rounds.apply(&mut round.number);
        revisions.apply(&mut round.revision);
        round.reviews.iter_mut().for_each(|review| calls.apply(&mut review.call));
        round.fix_attempts.iter_mut().for_each(|attempt| calls.apply(&mut attempt.call));
    }
    // An edit is recorded under the upcoming round, so both sides can share an entry beyond their
    // common rounds.
    let is_beyond_common_rounds =
        |entry: &HistoryEntry| entry.call.is_none() && entry.round > rounds.common_len;
    let remote_digests: HashSet<_> = theirs
        .iter()
        .flat_map(|finding| &finding.history)
        .filter(|entry| is_beyond_common_rounds(entry))
        .map(Digest::from_value)
        .collect();
    let entries = ledger.findings.iter_mut().flat_map(|finding| &mut finding.history);
    for entry in entries.filter(|entry| {
        !(is_beyond_common_rounds(entry) && remote_digests.contains(&Digest::from_value(entry)))
    }) {
        rounds.apply(&mut entry.round);
        entry.call.iter_mut().for_each(|call| calls.apply(call));
    }
    for pass in &mut ledger.verdicts {
        rounds.apply(&mut pass.round);
        pass.coverage
            .values_mut()
            .flatten()
            .chain([&mut pass.call])
            .for_each(|call| calls.apply(call));
    }
    for result in &mut ledger.checks {
        revisions.apply(&mut result.revision);
        runs.apply(&mut result.run);
    }
    for intervention in &mut ledger.interventions[common_intervention_count..] {
        intervention.runs += runs.shift;
        intervention.rounds += rounds.shift;
        intervention.calls += calls.shift;
    }
    ledger
        .overrides
        .iter_mut()
        .for_each(|guard_override| revisions.apply(&mut guard_override.revision));
    ledger
        .build
        .iter_mut()
        .flat_map(|build| &mut build.turns)
        .for_each(|turn| calls.apply(&mut turn.call));
    ledger.pending_fix.iter_mut().for_each(|pending_fix| calls.apply(&mut pending_fix.call));
    revisions.apply(&mut ledger.unverified.revisions);
}
