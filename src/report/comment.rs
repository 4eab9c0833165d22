//! A pull request's comments, and a job's summary, in Markdown.
//!
//! Untrusted text never starts a line, where GitLab would interpret `/merge` as a command.

use itertools::Itertools;
use ledger_schema::{CommentId, Finding, FindingId, UntrustedText};
use review_core::findings::external::CommentReply;
use review_core::status::State;
use review_core::{describe, text};

use super::{View, format, markdown, summary};

pub const SUMMARY_MARKER: &str = "<!-- review:summary -->";
/// The body of the review that opens threads.
pub const REVIEW_BODY: &str = "<!-- review:threads -->\nNew blocking findings.";
/// The prefix of every comment that this tool posts.
const MARKER_PREFIX: &str = "<!-- review:";
const FINDING_MARKER: &str = "<!-- review:finding ";
/// Each list's share of GitHub's limit of 65,536 characters per comment.
const MAX_LIST_BYTES: usize = 20_000;
const MAX_TITLE_BYTES: usize = 200;
const MAX_TEXT_BYTES: usize = 1000;
const MAX_NOTES: usize = 5;

/// `notes` are messages to users about their `/review` commands.
pub fn render_summary(view: &View<'_>, notes: &[String], advisory: bool) -> String {
    let (ledger, state) = (view.ledger, view.status.state());
    let fields = [("Commit", format!("`{}`", ledger.tip().commit))].into_iter();
    let statistics = [
        ("Curve", format::format_curve(ledger)),
        ("Spent", format::summarize_calls(&ledger.calls)),
    ];
    let pass_fields = view.status.live_pass().map_or_default(summary::list_pass_fields);
    let unescaped_fields =
        statistics.into_iter().chain(pass_fields).filter(|(_, value)| !value.is_empty());
    let summaries = view.list_summaries().into_iter();
    let fields = fields
        .chain(summaries.map(|summary| ("Summary", truncate_and_escape(&summary, MAX_TEXT_BYTES))));
    let fields = fields.chain(
        unescaped_fields
            .map(|(label, value)| (label, truncate_and_escape(&value, MAX_TITLE_BYTES))),
    );

    let (unsettled, settled): (Vec<_>, Vec<_>) =
        ledger.findings.iter().partition(|finding| finding.status.is_unsettled());
    let sections = [
        Some(render_verdict(state, &summary::explain_status(view), advisory)),
        Some(join_items(fields.map(|(label, value)| format!("- **{label}:** {value}")).collect())),
        (!unsettled.is_empty()).then(|| format!("### Blocking\n\n{}", join_items(unsettled.iter().map(|finding| render_finding_item(finding, true)).collect()))),
        (!settled.is_empty()).then(|| {
            let items = join_items(settled.iter().map(|finding| render_finding_item(finding, false)).collect());
            format!("<details><summary>{} settled or noted</summary>\n\n{items}\n\n</details>", settled.len())
        }),
        (!notes.is_empty()).then(|| notes.iter().rev().take(MAX_NOTES).rev().map(|note| format!("> Note: {}", truncate_and_escape(note, MAX_TITLE_BYTES))).join("\n>\n")),
        (!unsettled.is_empty()).then(|| "Push a fix, or reply with a comment: `/review dispute|claim|waive|defer F1 reason`.".into()),
    ];
    sections.into_iter().flatten().join("\n\n") + "\n"
}

/// A summary comment that contains only the verdict.
pub fn render_verdict(state: State, reason: &str, advisory: bool) -> String {
    let advisory_suffix = if advisory { " (advisory: does not block merging)" } else { "" };
    format!(
        "{SUMMARY_MARKER}\n## Review: {}{advisory_suffix}\n\nVerdict: {}",
        describe_state(state),
        truncate_and_escape(reason, MAX_TEXT_BYTES)
    )
}

pub fn describe_state(state: State) -> &'static str {
    match state {
        State::Passed => "PASS",
        State::Open | State::Void => "not passed",
        State::NeedsHuman => "needs a human",
        State::Paused | State::Error => "could not review",
        State::Overridden => "overridden, not passed",
    }
}

/// The comment to post on the line of `finding`.
pub fn render_inline_comment(finding: &Finding) -> String {
    let title = truncate_and_escape(finding.title.verbatim(), MAX_TITLE_BYTES);
    let heading = format!(
        "{FINDING_MARKER}{} -->\n**{} {}:** {title}",
        finding.id, finding.id, finding.severity
    );
    [heading].into_iter().chain(render_finding_details(finding)).join("\n\n")
}

/// Parses the finding id from the output of [`render_inline_comment`].
pub fn parse_finding_id(comment_body: &str) -> Option<FindingId> {
    comment_body.strip_prefix(FINDING_MARKER)?.split_once(' ')?.0.parse().ok()
}

pub fn has_marker(comment: &str) -> bool {
    comment.starts_with(MARKER_PREFIX)
}

/// Builds a reply to `comment_id`: a marker that shows whether it is already posted, and its body.
pub fn render_reply(
    comment_id: CommentId,
    finding: &Finding,
    reply: &CommentReply<'_>,
) -> (String, String) {
    let escape = |text: &UntrustedText| truncate_and_escape(text.verbatim(), MAX_TEXT_BYTES);
    let (key, text) = match reply {
        CommentReply::Fixed { commit, note } => {
            (commit.short(), format!("Fixed in {commit}: {}", escape(note)))
        }
        CommentReply::Disputed { note, ruling } => (
            "disputed",
            format!("Not changed: {}\n\nA second model agreed: {}", escape(note), escape(ruling)),
        ),
        CommentReply::Escalated { note } => {
            ("escalated", format!("Left for the author to settle: {}", escape(note)))
        }
    };
    let title = truncate_and_escape(finding.title.verbatim(), MAX_TITLE_BYTES);
    (
        format!("{MARKER_PREFIX}answer {} {} {key} -->", comment_id.kind, comment_id.number),
        format!(
            "> **{}** {title}\n\n{text}\n\n<sub>Written by a model, through `review watch`.</sub>",
            finding.id
        ),
    )
}

fn render_finding_item(finding: &Finding, include_details: bool) -> String {
    let location = describe::format_location(finding)
        .map(|location| markdown::format_location(&text::truncate_end(&location, MAX_TITLE_BYTES)))
        .map(|location| format!(" ({location})"));
    let title = truncate_and_escape(finding.title.verbatim(), MAX_TITLE_BYTES);
    let heading = format!(
        "- **{} {}, {}:** {title}{}",
        finding.id,
        finding.severity,
        finding.status,
        location.unwrap_or_default()
    );
    [heading]
        .into_iter()
        .chain(render_finding_details(finding).filter(|_| include_details))
        .join("\n  - ")
}

fn render_finding_details(finding: &Finding) -> impl Iterator<Item = String> {
    let done_when = finding.done_when();
    // Keep the tail of a check's output, which contains the failure.
    let failure = finding.detail().map(UntrustedText::verbatim).map(|detail| match finding.check {
        Some(_) => text::truncate_start(detail, MAX_TEXT_BYTES - 10),
        None => detail.into(),
    });
    let parts = [("Failure", failure), ("Done when", done_when.map(|text| text.verbatim().into()))];
    parts.into_iter().filter_map(|(label, text)| {
        Some(format!("{label}: {}", truncate_and_escape(&text?, MAX_TEXT_BYTES)))
    })
}

/// Joins the `items` that fit in [`MAX_LIST_BYTES`], and appends a count of the rest.
fn join_items(items: Vec<String>) -> String {
    let fitting_count = text::take_within_bytes(&items, MAX_LIST_BYTES).len();
    let overflow_item = (fitting_count < items.len()).then(|| {
        format!(
            "- And {} more, which `review pull` and `review status` show.",
            items.len() - fitting_count
        )
    });
    items.into_iter().take(fitting_count).chain(overflow_item).join("\n")
}

fn truncate_and_escape(text: &str, max_bytes: usize) -> String {
    markdown::escape_inline(&text::truncate_end(text, max_bytes))
}
