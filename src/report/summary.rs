//! A ledger's status for the terminal: the verdict, the statistics and the next command.

use std::path::Path;

use itertools::Itertools;
use ledger_schema::{
    CommitId, DesignDecision, ExclusionReason, Finding, FixOutcome, GuardOverride, Independence,
    Pass, RunOutcome, Status, Waiver,
};
use review_core::convergence::build;
use review_core::convergence::termination::STALL_ROUNDS;
use review_core::findings::decisions;
use review_core::ledger::revisions;
use review_core::stats::growth;
use review_core::status::{ReviewStatus, VoidReason};
use review_core::text;
use review_engine::git::base;

use super::terminal::{BOLD, ERROR, PLAIN, SUCCESS, TerminalBuffer, WARNING};
use super::{View, format, next_command};

/// The size of the fixes' diff since the commit `from`.
pub struct DiffStat {
    pub from: CommitId,
    pub file_count: usize,
    pub added_lines: usize,
    pub removed_lines: usize,
}

/// The verdict, the statistics and the next command.
pub fn render_status(
    view: &View<'_>,
    diff_stat: Option<&DiffStat>,
    chart: Option<&Path>,
) -> TerminalBuffer {
    let ledger = view.ledger;
    let mut buffer = TerminalBuffer::default();
    render_verdict(&mut buffer, view);
    if let Some(running) = &view.running {
        super::activity::render_activity(&mut buffer, running, jiff::Timestamp::now());
    }
    view.build_diagnosis().inspect(|diagnosis| diagnosis.render_into(&mut buffer, ledger));
    for (label, value) in format::list_build_fields(ledger) {
        buffer.field(label, value);
    }
    let has_curve = ledger.rounds.len() > 1;
    if has_curve {
        buffer.field("Curve", format::format_curve(ledger));
    }
    let is_blocked = ledger.unsettled().next().is_some();
    if let Some(trend) = format::format_trend(ledger).filter(|_| has_curve || is_blocked) {
        buffer.field("Trend", trend);
    }
    if let Some(growth) = format::format_growth(ledger) {
        buffer.field("Size", growth);
    }
    if let Some(rounds) = growth::count_regression_streak(ledger) {
        buffer.field(
            "Regressions",
            format!("fixes introduced new findings in each of the last {rounds} rounds"),
        );
    }
    buffer.field("Spent", format::summarize_calls(&ledger.calls));
    if let Some(DiffStat { from, file_count: files, added_lines: added, removed_lines: removed }) =
        diff_stat
    {
        let command = format!(
            "{} diff {} {}",
            view.hints.git_command,
            from.short(),
            ledger.tip().commit.short()
        );
        buffer.command_field(
            "Changed",
            format!("{}, +{added} -{removed} lines: {command}", text::format_count(*files, "file")),
        );
    }
    if let Some(undelivered) = view.undelivered {
        buffer.command_field(
            "Undelivered",
            format!(
                "commits are on {}; {}",
                undelivered.branch,
                next_command::describe_delivery(view, undelivered)
            ),
        );
    }
    buffer.field("Ledger", format_path(view.path));
    if let Some(chart) = chart.filter(|_| has_curve) {
        buffer.field("Chart", format_path(chart));
    }
    render_next_command(&mut buffer, view);
    buffer
}

/// The verdict without findings or statistics, for `review verify`.
pub fn render_brief_status(view: &View<'_>) -> TerminalBuffer {
    let mut buffer = TerminalBuffer::default();
    render_verdict(&mut buffer, view);
    if !matches!(view.status, ReviewStatus::Passed(_)) {
        render_next_command(&mut buffer, view);
    }
    buffer
}

/// Formats `path` relative to the current directory, or unchanged if it is outside that directory.
pub fn format_path(path: &Path) -> String {
    let current_directory = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(current_directory).unwrap_or(path).display().to_string()
}

fn render_next_command(buffer: &mut TerminalBuffer, view: &View<'_>) {
    buffer.newline().span(BOLD, "Next: ").line(PLAIN, next_command::suggest_next_command(view));
}

fn render_verdict(buffer: &mut TerminalBuffer, view: &View<'_>) {
    let subject = format::format_subject(&view.ledger.subject);
    let style = match view.status {
        ReviewStatus::Passed(_) => SUCCESS,
        ReviewStatus::Halted(RunOutcome::Error) | ReviewStatus::Open => ERROR,
        _ => WARNING,
    };
    let label = format::format_state(view.status.state());
    buffer.span(style, label).paragraph(&format!("  {subject}: {}", explain_status(view)));
    for summary in view.list_summaries() {
        buffer.field("Summary", summary);
    }
    match &view.status {
        ReviewStatus::Passed(pass) => {
            for (label, value) in list_pass_fields(pass) {
                buffer.field(label, value);
            }
        }
        ReviewStatus::Void(pass, _) => {
            buffer.field("Passed", pass.commit.as_str());
            if let Some(pin) =
                view.checkout_state.pin.as_ref().filter(|pin| pin.commit != pass.commit)
            {
                buffer.field("Now", pin.commit.as_str());
            }
        }
        _ => {
            for decision in decisions::list_design_decisions(view.ledger) {
                buffer.field(DECISION_LABEL, format_decision(&decision));
            }
        }
    }
}

/// The label of a design decision that a fix made on the author's behalf.
pub const DECISION_LABEL: &str = "Fix decided";

pub fn format_decision(DesignDecision { id, decision }: &DesignDecision) -> String {
    format!("{id}: {}", decision.verbatim())
}

/// The reason for the ledger's status, in one sentence.
pub fn explain_status(view: &View<'_>) -> String {
    let ledger = view.ledger;
    let format_unsettled_ids = |predicate: &dyn Fn(&Finding) -> bool| {
        format::format_ids(
            &ledger
                .unsettled()
                .filter(|finding| predicate(finding))
                .map(|finding| finding.id)
                .collect_vec(),
        )
    };
    let last_run_reason = || {
        ledger
            .runs
            .last()
            .and_then(|run| run.reason.as_ref())
            .map_or("", |reason| reason.verbatim())
            .to_owned()
    };
    match &view.status {
        ReviewStatus::Passed(pass) => format!("passed at {}", pass.commit),
        ReviewStatus::Void(pass, reason) => {
            format!("the pass from round {} {}", pass.round, describe_void_reason(view, reason))
        }
        ReviewStatus::Overridden(admin_override) => format!(
            "{} overrode the review of {} without a pass: {}",
            admin_override.user,
            admin_override.commit.short(),
            admin_override.reason.verbatim()
        ),
        ReviewStatus::Halted(RunOutcome::Escalated) => {
            format!(
                "a human must rule on {}",
                format_unsettled_ids(&|finding| finding.status == Status::Escalated)
            )
        }
        ReviewStatus::Halted(RunOutcome::Stalled)
            if let Some(turns) = build::find_stalled_turns(ledger) =>
        {
            format!("the build stalled, with {} turns in a row without progress", turns.len())
        }
        ReviewStatus::Halted(RunOutcome::Stalled) => {
            format!("the loop stalled, with {STALL_ROUNDS} rounds in a row without progress")
        }
        ReviewStatus::Halted(RunOutcome::Cycled) => {
            "the last fix returned the files to an earlier state".into()
        }
        ReviewStatus::Halted(RunOutcome::OverBudget) => {
            let rejection =
                ledger.fix_attempts().rev().find_map(|attempt| match &attempt.outcome {
                    FixOutcome::Rejected { commit, reason, .. } => Some(format!(
                        "{} (kept as {})",
                        format::get_first_line(reason),
                        commit.short()
                    )),
                    _ => None,
                });
            format!("a second fix attempt was rejected: {}", rejection.unwrap_or_default())
        }
        ReviewStatus::Halted(RunOutcome::Interrupted) => "the run was interrupted".into(),
        ReviewStatus::Halted(RunOutcome::Paused | RunOutcome::Error) => last_run_reason(),
        _ if ledger.pending_fix.is_some() => "a pending fix is not committed yet".into(),
        _ if ledger.unsettled().any(|finding| finding.check.is_some()) => {
            format!(
                "blocked by {}; `--continue` runs a failed check again on the same files",
                format_unsettled_ids(&|_| true)
            )
        }
        _ if ledger.unsettled().next().is_some() => {
            format!("blocked by {}", format_unsettled_ids(&|_| true))
        }
        _ if build::next_build_step(ledger).is_some() => "the build is not finished".into(),
        _ => "not certified yet".into(),
    }
}

fn describe_void_reason(view: &View<'_>, reason: &VoidReason) -> String {
    match reason {
        VoidReason::Undelivered if revisions::is_uncommitted_snapshot(view.ledger) => {
            "is for uncommitted edits, and counts only for a commit".into()
        }
        VoidReason::Undelivered => "is for commits that are not on your branch".into(),
        VoidReason::CommitChanged { subject_changed: true } => {
            "is for another commit, and the subject has changed".into()
        }
        VoidReason::CommitChanged { subject_changed: false } => {
            "is for another commit; the subject itself is unchanged".into()
        }
        VoidReason::FixLost => {
            "does not count here: a defect was found since, and its fix is not in this history"
                .into()
        }
        VoidReason::Disputed(other_ledger) => {
            format!("does not count: the same work has unsettled findings in {other_ledger}")
        }
        VoidReason::Unverified => {
            "does not count: part of this ledger was pulled with no trusted signature".into()
        }
        VoidReason::BaseChanged => "is against another merge-base".into(),
        VoidReason::UnreviewedParent(parent) => format!(
            "is stacked on commits of {} that have no live pass and are not in {}. If that branch is long-lived, set it as `base` in review.toml",
            base::shorten_name(&parent.base),
            base::shorten_name(&parent.target)
        ),
        VoidReason::UncommittedEdits => format!(
            "does not cover the uncommitted edits to {}",
            text::format_short_list(&view.checkout_state.edited_files)
        ),
        VoidReason::UnmetRequirements(requirements) => {
            format!("does not satisfy these requirements: {}", requirements.join(", "))
        }
        VoidReason::Revoked => {
            "was revoked because of a later blocking finding or a reviewer that is not independent"
                .into()
        }
    }
}

/// The parameters, waivers and exclusions of `pass`, as labeled fields.
pub fn list_pass_fields(pass: &Pass) -> Vec<(&'static str, String)> {
    let independence = match pass.independence {
        Independence::DifferentVendors => "independent of the implementer's vendor",
        Independence::SameVendor => "the same vendor as the implementer or author",
        Independence::SameModel => "THE SAME MODEL as the implementer or author (--same-model)",
        Independence::NoImplementer => "with no implementer",
    };
    let parameters = &pass.parameters;
    let effort = pass.effort.map_or_default(|effort| format!(", {effort} effort"));
    let mut fields = Vec::new();
    fields.push((
        "Certifier",
        format!("{} ({}{effort}), {independence}", parameters.certifier.agent, pass.certified_by),
    ));
    fields.extend(pass.reviewed_commit.iter().map(|commit| {
        ("Renewed", format!("with no call; the certifier read {commit}, which has the same tree"))
    }));
    if pass.reviewer_models.len() > 1 {
        fields.push(("Reviewed by", pass.reviewer_models.iter().join(", ")));
    }
    if pass.merge_base.is_some() || !parameters.authors.is_empty() {
        fields.push((
            "Author",
            if parameters.authors.is_empty() {
                "unknown".into()
            } else {
                parameters.authors.iter().join(", ")
            },
        ));
    }
    let fallback_name = parameters.fallback.as_ref().map(|fallback| &fallback.agent);
    for replacement in &parameters.replacements {
        let Some(substitute) = replacement.substitute.as_ref().or(fallback_name) else { continue };
        fields.push((
            "Fallback",
            format!(
                "{substitute} replaced {}: {}",
                replacement.participant.agent,
                replacement.reason.verbatim()
            ),
        ));
    }
    fields.extend(pass.merge_base.iter().map(|merge_base| ("Merge-base", merge_base.to_string())));
    let checks = parameters.all_checks().map(|check| format!("`{check}`")).join(", ");
    fields.push((
        "Checks",
        if checks.is_empty() { "none ran".into() } else { format!("{checks} passed") },
    ));
    fields.extend(format::describe_sandbox(parameters).map(|sandbox| ("Sandbox", sandbox)));
    fields.push(("Floor", format!("{} and above block", parameters.floor)));
    for Waiver { id, status, user, reason, .. } in &pass.waivers {
        fields.push(("Waiver", format!("{id}, {status} by {user}: {}", reason.verbatim())));
    }
    fields
        .extend(pass.decisions.iter().map(|decision| (DECISION_LABEL, format_decision(decision))));
    let lists = [
        ("Preexisting", &pass.preexisting, "not caused by the change, says the reviewer"),
        ("Late minors", &pass.late_minors, "raised on text that was already reviewed"),
    ];
    for (label, ids, meaning) in lists.into_iter().filter(|(_, ids, _)| !ids.is_empty()) {
        fields.push((label, format!("{} {meaning}: {}", ids.len(), format::format_ids(ids))));
    }
    for GuardOverride { user, violation, reason } in &pass.guard_overrides {
        fields.push((
            "Allowed",
            format!(
                "by {user}, though {}: {}",
                format::get_first_line(violation),
                reason.verbatim()
            ),
        ));
    }
    if let parts @ 2.. = pass.coverage.values().flatten().unique().count() {
        fields.push((
            "Coverage",
            format!("{}, in {parts} parts", text::format_count(pass.coverage.len(), "file")),
        ));
    }
    if !parameters.scope.paths.is_empty() {
        let paths = parameters.scope.paths.join(", ");
        fields.push(("Scope", format!("only {paths}; `verify` needs the same `--path`")));
    }
    let exclusions = pass.excluded_files.iter().map(|file| (file.reason, &file.path));
    for (reason, paths) in exclusions.into_group_map().into_iter().sorted() {
        let digest = if reason == ExclusionReason::Lock { " (reviewers got a digest)" } else { "" };
        fields.push(("Excluded", format!("{reason}: {}{digest}", paths.iter().join(", "))));
    }
    fields
}
