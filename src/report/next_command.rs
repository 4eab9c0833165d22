//! Builds the command that the user should run next.

use itertools::Itertools;
use ledger_schema::{
    ExcludedFile, ExclusionReason, FindingId, FixOutcome, Ledger, RunOutcome, Status, Subject,
};
use review_core::convergence::{build, fixes, hook};
use review_core::describe;
use review_core::findings::decisions;
use review_core::ledger::{budget, revisions};
use review_core::status::{ReviewStatus, UnreviewedParent, VoidReason};
use review_core::text::shell_quote;
use review_engine::git::base;
use review_engine::subject::undelivered::{MergeAnalysis, UndeliveredBranch};

use super::View;

/// Shell-quoted command fragments that select this ledger from the user's working directory.
pub struct CommandHints {
    /// `review`, with the options that select its directory, settings and ledger.
    pub review_command: String,
    pub git_command: String,
    /// The subcommand that reviews and fixes the subject.
    pub converge_command: &'static str,
    /// The arguments that name the subject, each preceded by a space.
    pub subject_arguments: String,
    /// ` --base REF`, or empty if the base is the default.
    pub base_flag: String,
    /// ` --floor SEVERITY` if the ledger's floor is above the default, for `verify` to accept it.
    pub floor_flag: String,
    /// ` --path GLOB` for each glob that the ledger's last run was limited to.
    pub path_flags: String,
    /// Whether the index holds exactly the uncommitted edits that were reviewed.
    pub is_snapshot_staged: bool,
    /// The current command's flags that a run of the loop also needs, each preceded by a space.
    pub run_flags: String,
    /// The current command line, if rerunning it resumes the run.
    pub rerun_command: Option<String>,
}

impl CommandHints {
    pub fn format_converge(&self) -> String {
        format!(
            "{} {}{}{}{}",
            self.review_command,
            self.converge_command,
            self.subject_arguments,
            self.base_flag,
            self.run_flags
        )
    }

    pub fn format_verify(&self) -> String {
        format!(
            "{} verify{}{}{}{}",
            self.review_command,
            self.subject_arguments,
            self.base_flag,
            self.floor_flag,
            self.path_flags
        )
    }

    pub fn format_finding_command(
        &self,
        subcommand: &str,
        id: FindingId,
        arguments: &str,
    ) -> String {
        format!("{} {subcommand} {id}{arguments}{}", self.review_command, self.subject_arguments)
    }

    fn format_certify(&self) -> String {
        format!(
            "{} certify{}{}{}",
            self.review_command, self.subject_arguments, self.base_flag, self.path_flags
        )
    }

    /// Commits exactly the files that were reviewed, and certifies that commit.
    fn format_commit_and_certify(&self, ledger: &Ledger) -> String {
        let Self { git_command: git, subject_arguments: subject, .. } = self;
        let certify = self.format_certify();
        if self.is_snapshot_staged && !ledger.subject.is_spec() {
            return format!("{git} commit && {certify}");
        }
        let is_omitted = |file: &&ExcludedFile| file.reason == ExclusionReason::Credentials;
        let omitted = ledger.tip().excluded_files.iter().filter(is_omitted);
        let exclusions = omitted
            .map(|file| format!(" {}", shell_quote(&format!(":(top,exclude){}", file.path))));
        let paths = if ledger.subject.is_spec() {
            subject.clone()
        } else {
            format!(" -A{}", exclusions.format(""))
        };
        format!("{git} add{paths} && {git} commit{subject} && {certify}")
    }

    /// Gets the commits below a stacked change reviewed: on their own branch if it is local, or
    /// else as part of this change.
    fn format_parent_review(&self, parent: &UnreviewedParent) -> String {
        let converge = self.format_converge();
        let Some(branch) = parent.base.strip_prefix("refs/heads/") else {
            return format!(
                "{converge} --base {}",
                shell_quote(base::shorten_name(&parent.target))
            );
        };
        let subcommand = if parent.has_advanced { "rebase" } else { "switch" };
        format!("{} {subcommand} {} && {converge}", self.git_command, shell_quote(branch))
    }

    fn format_resume(&self, ledger: &Ledger) -> String {
        let build =
            ledger.parameters.spec.as_ref().filter(|_| ledger.parameters.is_build).map(|spec| {
                let checks = ledger
                    .parameters
                    .checks
                    .iter()
                    .map(|check| format!(" --check {}", shell_quote(check)));
                format!(
                    "{} build {}{}",
                    self.review_command,
                    shell_quote(&spec.path),
                    checks.format("")
                )
            });
        self.rerun_command.clone().or(build).unwrap_or_else(|| self.format_converge())
    }
}

pub fn suggest_next_command(view: &View<'_>) -> String {
    let View { ledger, hints, .. } = view;
    let escalated = ledger.unsettled().find(|finding| finding.status == Status::Escalated);
    let is_patch = matches!(ledger.subject, Subject::Patch { .. });
    match (&view.status, view.undelivered, escalated) {
        _ if view.running.is_some() => {
            format!("{} status{}", hints.review_command, hints.subject_arguments)
        }
        (ReviewStatus::Void(_, VoidReason::Undelivered), ..)
            if ledger.parameters.implementer.as_ref().is_some_and(hook::is_calling_agent) =>
        {
            hints.format_commit_and_certify(ledger)
        }
        (ReviewStatus::Passed(_) | ReviewStatus::Void(_, VoidReason::Undelivered), None, _)
            if !is_patch && revisions::is_uncommitted_snapshot(ledger) =>
        {
            hints.format_commit_and_certify(ledger)
        }
        (
            ReviewStatus::Passed(_) | ReviewStatus::Void(_, VoidReason::Undelivered),
            Some(undelivered),
            _,
        ) if undelivered.merge_analysis == MergeAnalysis::FastForward
            && view.checkout_state.edited_files.is_empty() =>
        {
            format_merge(view, undelivered)
        }
        // The pass covers the patch plus its fixes, never the patch file.
        (ReviewStatus::Passed(pass) | ReviewStatus::Void(pass, VoidReason::Undelivered), ..)
            if is_patch =>
        {
            format!("{} --at {}", hints.format_verify(), pass.commit.short())
        }
        (ReviewStatus::Void(_, VoidReason::Disputed(other_ledger)), ..) => {
            format!("{} status --ledger {}", hints.review_command, shell_quote(other_ledger))
        }
        (ReviewStatus::Void(_, VoidReason::UnreviewedParent(parent)), ..) => {
            hints.format_parent_review(parent)
        }
        (ReviewStatus::Void(_, VoidReason::CommitChanged { subject_changed: false }), ..)
            if view.checkout_state.has_tip_tree && !ledger.tip().delivered =>
        {
            hints.format_certify()
        }
        (ReviewStatus::Passed(_), None, _) => hints.format_verify(),
        (ReviewStatus::Halted(RunOutcome::Escalated), _, Some(finding))
            if decisions::find_open_question(finding).is_some() =>
        {
            hints.format_finding_command("resolve", finding.id, " answer")
                + " --reason 'your answer'"
        }
        (ReviewStatus::Halted(RunOutcome::Escalated), _, Some(finding)) => {
            hints.format_finding_command("show", finding.id, "")
        }
        (ReviewStatus::Halted(RunOutcome::OverBudget), ..)
            if let Some(command) = suggest_budget_command(ledger, hints) =>
        {
            command
        }
        (ReviewStatus::Halted(RunOutcome::OverBudget), ..)
            if fixes::find_rejected_attempt(ledger).is_some_and(|attempt| {
                fixes::is_overridable(attempt) && !fixes::was_declined(attempt)
            }) =>
        {
            format!("{} allow{} --reason 'why'", hints.review_command, hints.subject_arguments)
        }
        (
            ReviewStatus::Halted(RunOutcome::Stalled | RunOutcome::Cycled | RunOutcome::OverBudget),
            ..,
        ) => hints.format_resume(ledger) + " --continue",
        (ReviewStatus::Halted(_) | ReviewStatus::Void(_, VoidReason::BaseChanged), ..) => {
            hints.format_resume(ledger)
        }
        _ if build::next_build_step(ledger).is_some() => hints.format_resume(ledger),
        _ => hints.format_converge(),
    }
}

/// Explains how to deliver the commits on the `undelivered` branch.
pub fn describe_delivery(view: &View<'_>, undelivered: &UndeliveredBranch) -> String {
    let (converge, merge) = (view.hints.format_converge(), format_merge(view, undelivered));
    let is_patch = matches!(view.ledger.subject, Subject::Patch { .. });
    match (undelivered.merge_analysis, view.checkout_state.edited_files.is_empty()) {
        (MergeAnalysis::Unsafe, _) if is_patch => "they apply to the patch's base".into(),
        (MergeAnalysis::Unsafe, _) => format!("`{converge}` resumes from them"),
        (_, false) => format!("`{converge}` delivers them, or commit your edits and `{merge}`"),
        (MergeAnalysis::MergeCommit, true) if !is_patch => {
            format!("`{converge}` delivers and certifies them, or `{merge}`")
        }
        (_, true) => format!("`{merge}` delivers them"),
    }
}

fn format_merge(view: &View<'_>, undelivered: &UndeliveredBranch) -> String {
    format!(
        "{} merge {} --no-overwrite-ignore",
        view.hints.git_command,
        shell_quote(&undelivered.branch)
    )
}

/// The `review budget` command that admits the last rejected fix, if it exceeded the budget.
fn suggest_budget_command(ledger: &Ledger, hints: &CommandHints) -> Option<String> {
    let rejected = ledger
        .fix_attempts()
        .rfind(|attempt| matches!(attempt.outcome, FixOutcome::Rejected { .. }))?;
    budget::check_budget(ledger, &rejected.files)?;
    let touched_files = ledger
        .committed_fixes()
        .chain([rejected])
        .flat_map(|attempt| &attempt.files)
        .unique()
        .collect_vec();
    let allow_flags = describe::get_budget_scope(ledger)
        .iter()
        .chain(touched_files.iter().copied())
        .unique()
        .map(|glob| format!(" --allow {}", shell_quote(glob)));
    let max_files_flag = ledger
        .budget
        .max_files
        .filter(|&max| max < touched_files.len())
        .map(|_| format!(" --max-files {}", touched_files.len()));
    Some(format!(
        "{} budget{}{} --reason 'why'",
        hints.review_command,
        hints.subject_arguments,
        allow_flags.chain(max_files_flag).join("")
    ))
}
