//! Invariants that hold for any sequence of replies, commits, rulings and restarts.

use std::collections::BTreeSet;

use ledger_schema::{CommitId, FindingEvent, Ledger, RunOutcome, Status};
use proptest::prelude::*;

use super::builder::AUTHOR_FILE;
use super::simulation::Simulation;
use crate::convergence::*;
use crate::findings::visits;

fn assert_pass_is_valid(ledger: &Ledger, commit: &CommitId, call: usize) {
    assert_eq!(ledger.unsettled().count(), 0, "a pass with an unsettled finding");
    let (round, review) = ledger.reviews().find(|(_, review)| review.call == call).unwrap();
    assert!(review.fresh && round.commit == *commit, "a pass without a fresh review of its commit");
    let is_noted = |event: &FindingEvent| match event {
        FindingEvent::Raised(occurrence) => occurrence.noted.is_some(),
        _ => false,
    };
    let mut call_entries = ledger
        .findings
        .iter()
        .flat_map(|finding| &finding.history)
        .filter(|entry| entry.call == Some(call));
    assert!(
        call_entries.all(|entry| is_noted(&entry.event) || !entry.status.is_unsettled()),
        "a pass on a review that raised a blocking finding"
    );
    for check in ledger.parameters.all_checks() {
        let result = ledger
            .checks
            .iter()
            .rfind(|result| result.command == *check && result.tree == ledger.tip().tree);
        assert!(result.is_some_and(|result| result.passed), "a pass without the check `{check}`");
    }
}

fn assert_invariants(ledger: &Ledger, step: &Step) {
    match step {
        Step::Pass { call } => assert_pass_is_valid(ledger, &ledger.tip().commit, *call),
        Step::End(RunOutcome::Passed) => assert_eq!(ledger.unsettled().count(), 0),
        Step::End(RunOutcome::Escalated) => {
            assert!(ledger.unsettled().any(|finding| finding.status == Status::Escalated));
        }
        Step::Fix(ids) => {
            for finding in ids.iter().map(|&id| ledger.finding(id).unwrap()) {
                let history = visits::get_counted_history(finding);
                assert!(
                    finding.visits < 3
                        && history.iter().all(|entry| entry.status != Status::Escalated)
                );
            }
        }
        _ => {}
    }
    for finding in ledger.findings.iter().filter(|finding| finding.aliases.is_empty()) {
        let history = visits::get_counted_history(finding);
        assert!(history.iter().filter(|entry| entry.visit).count() <= 3, "a fourth visit");
        let was_requested = finding.history.iter().any(|entry| {
            matches!(entry.event, FindingEvent::Decided { .. } | FindingEvent::Split { .. })
        });
        assert!(
            !finding.status.is_unsettled()
                || finding.severity >= ledger.parameters.floor
                || was_requested,
            "a finding below the floor blocks"
        );
        let count_events = |predicate: fn(&FindingEvent) -> bool| {
            history.iter().filter(|entry| predicate(&entry.event)).count()
        };
        let attempts = history.iter().filter(|entry| {
            entry.call.is_some()
                && matches!(entry.status, Status::Claimed | Status::Disputed)
                && matches!(
                    entry.event,
                    FindingEvent::Claimed { .. } | FindingEvent::Disputed { .. }
                )
        });
        let extra_attempts = count_events(|event| {
            matches!(event, FindingEvent::FixLost | FindingEvent::FloorChanged { .. })
        });
        assert!(attempts.count() <= 2 + extra_attempts, "a third attempt by the implementer");
    }
    let fixes_since_pass = ledger
        .committed_fixes()
        .filter(|fix| ledger.verdicts.last().is_none_or(|pass| fix.call > pass.call));
    let other_files: BTreeSet<_> =
        fixes_since_pass.flat_map(|fix| &fix.files).filter(|file| *file != AUTHOR_FILE).collect();
    assert!(other_files.len() <= 3, "fixes touched more files than the budget allows");
}

fn count_history_entries(ledger: &Ledger) -> usize {
    ledger.findings.iter().map(|finding| finding.history.len()).sum()
}

proptest! {
    #![proptest_config(super::make_seeded_config(1500))]

    #[test]
    fn next_step_for_any_event_sequence_preserves_invariants(
        choices in prop::collection::vec(any::<u8>(), 0..400),
        has_panel: bool,
    ) {
        let mut simulation = Simulation::new(choices, has_panel);
        let mut idle_step_count = 0;
        while simulation.choices.len() > 0 {
            let step = next_step(&simulation.builder);
            let entry_count = count_history_entries(&simulation.builder);
            let choice_count = simulation.choices.len();
            assert_invariants(&simulation.builder, &step);

            // A run can be killed or paused before any step, and any user action can follow.
            let is_killed = step != Step::Commit && simulation.choices.as_slice()[0] > 245;
            simulation.execute_step(if is_killed { Step::End(RunOutcome::Paused) } else { step });

            let ledger = &simulation.builder.ledger;
            prop_assert!(count_history_entries(ledger) >= entry_count, "history was lost");
            prop_assert_eq!(ledger.find_invalid_field(), None);
            let is_idle = simulation.choices.len() == choice_count;
            idle_step_count = if is_idle { idle_step_count + 1 } else { 0 };
            prop_assert!(idle_step_count < 6, "the loop repeats steps without consuming input");
        }
    }
}
