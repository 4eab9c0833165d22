//! Findings from a pull request instead of a reviewer: comments, CI failures and merge conflicts.

use ledger_schema::{
    CommentId, CommitId, ExternalSource, Finding, FindingEvent, Ledger, NoteReason, Occurrence,
    Origin, Severity, Status, UntrustedText,
};

use super::reviews;
use super::visits::{self, HistoryWriter};
use crate::ledger::{passes, revisions, rounds};
use crate::text;

const MAX_TITLE_BYTES: usize = 100;

/// A pull request comment from a trusted author.
pub struct ExternalComment {
    pub id: CommentId,
    pub author: String,
    pub body: UntrustedText,
    pub location: Option<(String, usize)>,
}

/// The reply to post to a comment.
pub enum CommentReply<'a> {
    Fixed { commit: &'a CommitId, note: &'a UntrustedText },
    Disputed { note: &'a UntrustedText, ruling: &'a UntrustedText },
    Escalated { note: &'a UntrustedText },
}

/// The finding that has an occurrence from `source`.
pub fn find_by_source<'a>(ledger: &'a Ledger, source: &ExternalSource) -> Option<&'a Finding> {
    ledger
        .findings
        .iter()
        .find(|finding| list_sources(finding).any(|candidate| candidate == source))
}

/// Whether `ledger` has `comment` with its current body.
pub fn is_comment_recorded(ledger: &Ledger, comment: &ExternalComment) -> bool {
    let source = Some(ExternalSource::Comment { id: comment.id });
    ledger
        .findings
        .iter()
        .flat_map(Finding::occurrences)
        .any(|occurrence| occurrence.external_source == source && occurrence.detail == comment.body)
}

/// The index of the finding raised by an earlier version of `comment`, or by another comment with
/// the same body and location.
pub fn find_duplicate_index(ledger: &Ledger, comment: &ExternalComment) -> Option<usize> {
    let is_duplicate = |occurrence: &Occurrence| match occurrence.external_source {
        Some(ExternalSource::Comment { id }) => {
            id == comment.id
                || (occurrence.detail == comment.body
                    && occurrence.path.clone().zip(occurrence.line) == comment.location)
        }
        _ => false,
    };
    ledger.findings.iter().position(|finding| finding.occurrences().any(is_duplicate))
}

/// Records `comment` as an occurrence. A repeated body reopens only a `fixed` finding.
pub fn record_comment(ledger: &mut Ledger, comment: &ExternalComment, needs_change: bool) {
    let source = ExternalSource::Comment { id: comment.id };
    let actor = format!("@{}", comment.author);
    let first_line = comment.body.verbatim().trim().lines().next().unwrap_or_default();
    let title = format!("{actor}: {}", text::truncate_end(first_line, MAX_TITLE_BYTES));
    let (path, line) = comment.location.clone().unzip();
    let mut occurrence =
        Occurrence { path, line, ..build_occurrence(ledger, source, title, comment.body.clone()) };
    let existing_index = find_duplicate_index(ledger, comment);
    occurrence.noted = match existing_index.map(|index| &ledger.findings[index]) {
        Some(finding) if finding.status.is_waived_or_deferred() => Some(NoteReason::Waived),
        Some(finding) => {
            let is_repeat =
                finding.occurrences().any(|occurrence| occurrence.detail == comment.body);
            (is_repeat && finding.status != Status::Fixed).then_some(NoteReason::Repeated)
        }
        None => (!needs_change).then_some(NoteReason::Triaged),
    };
    record_occurrence(ledger, actor, occurrence, existing_index);
}

/// Records a CI failure. Each `job` has one finding, with one visit per failing `head`.
pub fn record_ci_failure(ledger: &mut Ledger, job: &str, head: &CommitId, log: UntrustedText) {
    let source = ExternalSource::Ci { job: job.into(), commit: head.clone() };
    if find_by_source(ledger, &source).is_some() {
        return;
    }
    let mut occurrence = build_occurrence(ledger, source, format!("CI fails: {job}"), log);
    occurrence.done_when = Some("The cause of this failure is gone.".into());
    let existing_index = ledger.findings.iter().position(|finding| {
        list_sources(finding)
            .any(|source| matches!(source, ExternalSource::Ci { job: name, .. } if name == job))
    });
    let is_waived =
        existing_index.is_some_and(|index| ledger.findings[index].status.is_waived_or_deferred());
    occurrence.noted = is_waived.then_some(NoteReason::Waived);
    record_occurrence(ledger, "review".into(), occurrence, existing_index);
}

/// Marks the finding of `job` as fixed, after `job` has passed on the current revision.
pub fn record_ci_success(ledger: &mut Ledger, job: &str) {
    let writer = HistoryWriter::for_tool(ledger, rounds::get_upcoming_number(ledger));
    let is_from_job = |occurrence: &Occurrence| match &occurrence.external_source {
        Some(ExternalSource::Ci { job: name, .. }) => name == job,
        _ => false,
    };
    let is_from_job_only = |finding: &Finding| {
        finding.status.is_unsettled()
            && finding.occurrences().next().is_some()
            && finding.occurrences().all(is_from_job)
    };
    for finding in ledger.findings.iter_mut().filter(|finding| is_from_job_only(finding)) {
        writer.record_event(finding, FindingEvent::CheckPassed, Status::Fixed);
    }
}

/// Records that the current revision is a merge of the base with conflicts in `files`.
pub fn record_conflict(ledger: &mut Ledger, files: &[String]) {
    let source = ExternalSource::Conflict { commit: ledger.tip().commit.clone() };
    if find_by_source(ledger, &source).is_some() {
        return;
    }
    let detail = format!(
        "The base branch has been merged in, and git could not merge these files:\n{}",
        files.join("\n")
    );
    let mut occurrence = build_occurrence(
        ledger,
        source,
        "The change conflicts with its base".into(),
        detail.into(),
    );
    occurrence.done_when =
        Some("No conflict marker is left, and the intent of both sides is kept.".into());
    let existing_index = ledger.findings.iter().position(|finding| {
        finding.status.is_unsettled()
            && list_sources(finding).any(|source| matches!(source, ExternalSource::Conflict { .. }))
    });
    record_occurrence(ledger, "review".into(), occurrence, existing_index);
}

/// Whether the current revision still has conflict markers, which make a review pointless.
pub fn has_unresolved_conflict(ledger: &Ledger) -> bool {
    let conflict = ExternalSource::Conflict { commit: ledger.tip().commit.clone() };
    visits::list_awaiting_fix(ledger)
        .any(|finding| list_sources(finding).any(|source| *source == conflict))
}

/// The reply to the comment behind `finding`, once a reviewer has ruled or the finding is
/// escalated. A fix is cited by the first pushed commit that contains it, which differs from the
/// original commit after a replay or a rebase.
pub fn build_comment_reply<'a>(
    ledger: &'a Ledger,
    finding: &'a Finding,
    is_pushed: impl Fn(&CommitId) -> bool,
) -> Option<CommentReply<'a>> {
    let newest_first = || finding.history.iter().rev();
    let (response, note) = newest_first().find_map(|entry| match &entry.event {
        FindingEvent::Claimed { note, .. }
        | FindingEvent::Disputed { note }
        | FindingEvent::NeedsHuman { note, .. } => Some((entry, note)),
        _ => None,
    })?;
    let ruling = newest_first().find_map(|entry| match &entry.event {
        FindingEvent::Ruled { reason, .. } => Some(reason),
        _ => None,
    });
    match (finding.status, &response.event) {
        (Status::Fixed, FindingEvent::Claimed { .. }) => {
            let mut fix_revisions =
                ledger.revisions.iter().filter(|revision| match &revision.origin {
                    Origin::Replay { of } => *of == response.commit,
                    _ => revision.commit == response.commit,
                });
            let pushed_fix = fix_revisions
                .find(|revision| is_pushed(&revision.commit))
                .map(|revision| (&revision.commit, note));
            // Otherwise the author made the fix, and the reviewer's ruling describes it.
            let find_author_fix = || {
                revisions::find_last_reviewed_commit(finding)
                    .filter(|commit| is_pushed(commit))
                    .zip(ruling)
            };
            pushed_fix
                .or_else(find_author_fix)
                .map(|(commit, note)| CommentReply::Fixed { commit, note })
        }
        (Status::Fixed | Status::Withdrawn, _) => {
            Some(CommentReply::Disputed { note, ruling: ruling? })
        }
        (Status::Escalated, _) => Some(CommentReply::Escalated { note }),
        _ => None,
    }
}

pub fn list_sources(finding: &Finding) -> impl Iterator<Item = &ExternalSource> {
    finding.history.iter().filter_map(|entry| match &entry.event {
        FindingEvent::Raised(occurrence) => occurrence.external_source.as_ref(),
        _ => None,
    })
}

fn build_occurrence(
    ledger: &Ledger,
    source: ExternalSource,
    title: String,
    detail: UntrustedText,
) -> Occurrence {
    let severity = ledger.parameters.floor.max(Severity::Major);
    Occurrence { external_source: Some(source), ..Occurrence::new(severity, title.into(), detail) }
}

/// Adds `occurrence` to the finding at `existing_index`, or raises a new finding.
fn record_occurrence(
    ledger: &mut Ledger,
    actor: String,
    occurrence: Occurrence,
    existing_index: Option<usize>,
) {
    let writer = HistoryWriter {
        actor,
        ..HistoryWriter::for_tool(ledger, rounds::get_upcoming_number(ledger))
    };
    let is_blocking = occurrence.noted.is_none();
    match existing_index {
        Some(index) => {
            reviews::record_repeat_occurrence(&mut ledger.findings[index], &writer, occurrence)
        }
        None => reviews::raise_finding(ledger, &writer, occurrence),
    };
    if is_blocking {
        passes::revoke_current_passes(ledger);
        rounds::update_round(ledger, writer.round);
    }
}
