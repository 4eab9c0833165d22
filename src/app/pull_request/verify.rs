//! The CI jobs for forks and merge queues, which call no model and rely on signed certificates.

use anyhow::{Context, Result};
use itertools::Itertools;
use ledger_schema::CommitId;
use review_core::status::State;

use super::{FetchedPullRequest, PullRequestService};
use crate::app::context::CommandOutcome;
use crate::app::evaluation::StatusRequest;
use crate::app::options::Requirements;
use crate::app::run::artifacts;
use crate::app::verify;
use crate::forge::PullRequest;
use crate::report::terminal::{PLAIN, TerminalBuffer};
use crate::report::{comment, json, verification};

impl PullRequestService<'_> {
    /// A job that has secrets must not run untrusted code, and a job without them cannot review.
    pub(super) fn verify_fork(&self, pull_request: &PullRequest) -> Result<CommandOutcome> {
        let verdict = self.verify_pull_request(pull_request)?.map_err(|reason| {
            format!(
                "CI does not review a fork, and {reason}. A maintainer with a trusted key can run `review certify --pr {} --sign --publish`",
                pull_request.number
            )
        });
        let (state, reason) =
            (verification::get_state(&verdict), verification::describe_result(&verdict));
        // A fork's token may be read-only, in which case only the exit code reports the result.
        self.set_verdict(&pull_request.head, state, &reason)
            .unwrap_or_else(|error| self.context.console.show_error(&error));
        self.report_verdict(state, &reason)
    }

    /// `head_ref` is `refs/heads/gh-readonly-queue/BASE/pr-N-SHA`, and includes earlier entries.
    pub(super) fn verify_queue(&self, head: &CommitId, head_ref: &str) -> Result<CommandOutcome> {
        let verdicts = self.list_queued_pull_requests(head, head_ref).and_then(|numbers| {
            let verify = |number| {
                Ok((number, self.verify_pull_request(&self.forge.get_pull_request(number)?)?))
            };
            numbers.into_iter().map(verify).collect::<Result<Vec<_>>>()
        });
        let verdicts = verdicts
            .inspect_err(|error| drop(self.set_verdict(head, State::Error, &error.to_string())))?;
        let failed = verdicts.iter().filter(|(_, verdict)| verdict.is_err()).collect_vec();
        let (state, reported) = if failed.is_empty() {
            (State::Passed, verdicts.iter().collect())
        } else {
            (State::Open, failed)
        };
        let reason = reported
            .iter()
            .map(|(number, verdict)| {
                format!("pull request {number}: {}", verification::describe_result(verdict))
            })
            .join("; ");
        self.set_verdict(head, state, &reason)?;
        self.report_verdict(state, &reason)
    }

    fn list_queued_pull_requests(&self, head: &CommitId, head_ref: &str) -> Result<Vec<u64>> {
        let parse_number =
            |name: &str| name.rsplit_once("/pr-")?.1.split_once('-')?.0.parse::<u64>().ok();
        let (own_number, (queue_prefix, _)) = parse_number(head_ref)
            .zip(head_ref.rsplit_once('/'))
            .with_context(|| format!("the merge group's ref names no pull request: {head_ref}"))?;
        let (repo_context, _) =
            self.fetch_full_history(&[format!("+{head_ref}:refs/review/queue")])?;
        let repo = repo_context.repo;
        let entries = self.remote.list_refs(&format!("{queue_prefix}/*"))?;
        let entries_ahead = entries.iter().filter(|(commit, _)| repo.has_ancestor(head, commit));
        Ok(entries_ahead
            .filter_map(|(_, name)| parse_number(name))
            .chain([own_number])
            .sorted()
            .dedup()
            .collect())
    }

    fn verify_pull_request(
        &self,
        pull_request: &PullRequest,
    ) -> Result<verification::VerificationResult> {
        let FetchedPullRequest { repo_context, base, .. } =
            self.fetch_pull_request(pull_request)?;
        let requirements = Requirements { base: Some(base.name), ..Requirements::default() };
        let request = StatusRequest {
            commit: Some(pull_request.head.clone()),
            requirements,
            is_base_trusted: true,
            ..StatusRequest::default()
        };
        let result = verify::check_certificates(
            self.context,
            &repo_context,
            &request,
            &self.options.signers,
        )?;
        Ok(result.unwrap_or_else(|| {
            Err("no `signers` are set, so no certificate can be trusted".into())
        }))
    }

    /// Reports a verdict that was reached without a run.
    pub(super) fn report_verdict(&self, state: State, reason: &str) -> Result<CommandOutcome> {
        artifacts::add_to_job_summary(&comment::render_verdict(
            state,
            reason,
            self.forge_options.advisory,
        ))?;
        let line = format!("Review: {}: {reason}", comment::describe_state(state));
        self.context.console.show_result(
            TerminalBuffer::default().line(PLAIN, line),
            &json::serialize_status_without_ledger(Some(state), reason),
        );
        Ok(CommandOutcome::State(state))
    }
}
