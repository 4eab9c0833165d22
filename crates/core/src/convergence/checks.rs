//! Rules for checks: which are pending, which results are cached, and the finding for a failure.

use ledger_schema::{
    CheckResult, FindingEvent, Image, InterventionKind, Ledger, Severity, Status, TreeId,
    UntrustedText, VisualCheck,
};

use crate::findings::visits::{self, HistoryWriter};
use crate::ledger::rounds;

/// The first check that has no result for the current revision, among `declared` and the checks of
/// unsettled findings. Removing a failing check from the parameters does not settle its finding.
pub fn find_pending_check<'a>(ledger: &'a Ledger, declared: &'a [String]) -> Option<&'a String> {
    let failing_checks = || ledger.unsettled().filter_map(|finding| finding.check.as_ref());
    // A command that appears only in a pulled ledger is never run.
    let is_local = |command: &&String| {
        ledger.parameters.all_checks().any(|declared| declared == *command)
            || ledger.checks.iter().any(|result| {
                result.command == **command && ledger.is_trusted_revision(result.revision)
            })
    };
    declared.iter().chain(failing_checks().filter(is_local)).find(|&command| {
        let is_blocking = failing_checks().any(|check| check == command);
        !find_cached_result(ledger, command).is_some_and(|result| {
            result.revision == ledger.revisions.len() && result.passed != is_blocking
        })
    })
}

/// The latest result of `command` on the current tree. `--continue` invalidates earlier failures.
pub fn find_cached_result<'a>(ledger: &'a Ledger, command: &str) -> Option<&'a CheckResult> {
    find_cached_result_for_tree(ledger, command, &ledger.tip().tree)
}

pub fn find_cached_result_for_tree<'a>(
    ledger: &'a Ledger,
    command: &str,
    tree: &TreeId,
) -> Option<&'a CheckResult> {
    let last_continue = ledger
        .interventions
        .iter()
        .rfind(|intervention| intervention.action == InterventionKind::Continued);
    let result = ledger.checks.iter().rfind(|result| {
        result.command == command
            && result.setup == ledger.parameters.setup
            && result.sandbox == ledger.parameters.sandbox
            && result.tree == *tree
            && ledger.is_trusted_revision(result.revision)
    })?;
    let is_valid = if result.passed {
        result.images.iter().map(|image| &image.path).eq(list_expected_images(ledger, command))
    } else {
        last_continue.is_none_or(|intervention| result.run >= intervention.runs)
    };
    is_valid.then_some(result)
}

/// The paths of the images that `command` must produce.
pub fn list_expected_images<'a>(
    ledger: &'a Ledger,
    command: &'a str,
) -> impl Iterator<Item = &'a String> {
    ledger
        .parameters
        .visuals
        .iter()
        .filter(move |visual| visual.check == command)
        .flat_map(|visual| &visual.images)
}

/// Each image of the current revision, with the visual check that produced it.
pub fn list_current_images(ledger: &Ledger) -> impl Iterator<Item = (&VisualCheck, &Image)> {
    ledger.parameters.visuals.iter().flat_map(|visual| {
        let images =
            find_cached_result(ledger, &visual.check).into_iter().flat_map(|result| &result.images);
        images.filter(|image| visual.images.contains(&image.path)).map(move |image| (visual, image))
    })
}

/// Whether a failure of `command` now could be caused by the project or the machine, and not by the
/// subject.
pub fn needs_baseline(ledger: &Ledger, command: &str) -> bool {
    let has_call_in_run = ledger.calls.last().is_some_and(|call| call.run == ledger.runs.len());
    let is_fix = ledger.tip().origin == ledger_schema::Origin::Fix;
    let has_result = ledger.checks.iter().any(|result| result.command == command);
    let is_blocking = ledger.unsettled().any(|finding| finding.check.as_deref() == Some(command));
    !(has_call_in_run || is_blocking || (is_fix && has_result))
}

pub fn has_ever_passed(ledger: &Ledger, command: &str) -> bool {
    ledger.checks.iter().any(|result| result.command == command && result.passed)
}

/// Stores the result of `command` on `tree`. `failure_output` is `None` if the check passed.
pub fn cache_result(
    ledger: &mut Ledger,
    command: &str,
    tree: TreeId,
    run: usize,
    failure_output: Option<UntrustedText>,
    images: Vec<Image>,
) {
    ledger.checks.push(CheckResult {
        command: command.to_owned(),
        setup: ledger.parameters.setup.clone(),
        sandbox: ledger.parameters.sandbox.clone(),
        revision: ledger.revisions.len(),
        tree,
        run,
        passed: failure_output.is_none(),
        output: failure_output.unwrap_or_default(),
        images,
    });
}

/// Records the result of `command` on the current revision, and updates the check's finding.
pub fn record_result(
    ledger: &mut Ledger,
    command: &str,
    run: usize,
    failure_output: Option<UntrustedText>,
    images: Vec<Image>,
) {
    cache_result(ledger, command, ledger.tip().tree.clone(), run, failure_output.clone(), images);
    let writer = HistoryWriter::for_tool(ledger, rounds::get_upcoming_number(ledger));
    let has_failed = failure_output.is_some();
    let finding =
        ledger.findings.iter_mut().find(|finding| finding.check.as_deref() == Some(command));
    match (finding, failure_output) {
        (Some(finding), Some(output)) => {
            writer.record_upheld(finding, FindingEvent::CheckFailed { output });
        }
        (Some(finding), None) if finding.status.is_unsettled() => {
            writer.record_event(finding, FindingEvent::CheckPassed, Status::Fixed);
        }
        (None, Some(output)) => {
            let title = format!("Check fails: {command}").into();
            let finding = visits::add_finding(ledger, title, Severity::Blocker);
            finding.check = Some(command.to_owned());
            writer.record_first_visit(finding, FindingEvent::CheckFailed { output }, Status::Open);
        }
        _ => {}
    }
    if has_failed || writer.round == ledger.rounds.len() {
        rounds::update_round(ledger, writer.round);
    }
}
