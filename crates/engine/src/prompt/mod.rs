//! Prompt rendering and reply parsing. The prompt text is in `templates/`.
//!
//! A prompt starts with its constant part, so that providers' caches hit, and ends with the tool's
//! own instructions, so that untrusted text never comes last.

pub mod build;
pub mod confirmation;
pub mod finding;
pub mod hook;
pub mod reply;
pub mod schema;
pub mod triage;

use std::path::Path;

use askama::Template;
use itertools::Itertools;
use ledger_schema::{Finding, FindingId, FixOutcome, Ledger, Severity, Status};
use review_core::convergence::checks;
use review_core::describe;
use review_core::findings::assignment::ReviewRequest;
use review_core::findings::visits;
use review_core::stats::growth;

use crate::subject::content::{ContentKind, Document};

/// An upper bound on the size of the instructions in a prompt.
pub const MAX_INSTRUCTION_BYTES: usize = 9000;

/// An API agent's limits, per call, on turns with tool calls and on the total size of tool results.
pub const MAX_TOOL_TURNS: usize = 24;
pub const MAX_TOOL_RESULT_BYTES: usize = 512 * 1024;

/// The directory of a reviewer's workspace that holds the base's version of each changed file.
pub const BASE_FILES_DIRECTORY: &str = ".git/base";

/// The templates that determine a reviewer's performance.
pub const REVIEW_INSTRUCTIONS: [&str; 3] = [
    include_str!("templates/review.md"),
    include_str!("templates/review_code.md"),
    include_str!("templates/review_spec.md"),
];

/// The context that starts every new conversation.
pub struct InitialContext<'a> {
    pub kind: ContentKind,
    pub rules: &'a [Document],
    pub goal: Option<Document>,
    pub spec: Option<&'a Document>,
    pub subject: Vec<Document>,
    /// Whether `subject` holds only a part of the subject.
    pub is_excerpt: bool,
    /// The names of the subject's other files.
    pub not_shown: Option<Document>,
    /// The messages of the author's commits.
    pub author_claims: Option<Document>,
}

/// The input to a prompt, in addition to the ledger.
pub struct PromptInput<'a> {
    /// `None` if the agent resumes its own conversation.
    pub initial_context: Option<InitialContext<'a>>,
    /// The diff since the commit that the agent last saw.
    pub delta: Option<Document>,
    /// The round of the agent's last call, if that call is in the resumed conversation.
    pub last_round: Option<usize>,
    /// `None` if the agent is shown the whole subject.
    pub shown_files: Option<Vec<String>>,
    pub has_file_access: bool,
}

#[derive(Template)]
#[template(path = "review.md", escape = "none")]
#[expect(clippy::struct_excessive_bools, reason = "each is a condition in the template")]
struct ReviewPrompt<'a> {
    is_spec: bool,
    is_change: bool,
    is_later_wave: bool,
    /// The name of this reviewer in the findings' histories.
    own_name: String,
    answers: Vec<Document>,
    doubtful_reports: Vec<Document>,
    has_files: bool,
    context: Option<InitialContext<'a>>,
    delta: Option<Document>,
    decided: Vec<Document>,
    known: Option<Document>,
    pending_rulings: Vec<Document>,
    pending_ruling_ids: String,
    floor: Severity,
    lens: Option<Document>,
    /// The acceptance criteria of each image.
    criteria: Vec<Document>,
}

#[derive(Template)]
#[template(path = "fix.md", escape = "none")]
struct FixPrompt<'a> {
    is_spec: bool,
    is_change: bool,
    answers: Vec<Document>,
    optional_findings: Vec<Document>,
    has_files: bool,
    context: Option<InitialContext<'a>>,
    delta: Option<Document>,
    files: Vec<Document>,
    findings: Vec<Document>,
    ids: String,
    budget: Document,
    rejection_reason: Option<Document>,
    /// The ids of the findings whose fix has failed twice in the same way.
    repeatedly_failed_ids: String,
    regression_streak: Option<usize>,
    checks: Vec<Document>,
}

#[derive(Template)]
#[template(path = "retry.md", escape = "none")]
struct RetryPrompt<'a> {
    original: Option<&'a str>,
    reply: Document,
    error: Document,
    edits_kept: bool,
}

/// A reply that failed validation.
pub struct RejectedReply {
    pub text: String,
    pub error: String,
}

/// The prompt for a fresh reviewer includes no findings except those that a user ruled on.
pub fn render_review_prompt(
    ledger: &Ledger,
    request: &ReviewRequest,
    input: PromptInput<'_>,
) -> String {
    let is_shown = |finding: &&Finding| {
        input
            .shown_files
            .as_ref()
            .zip(finding.path())
            .is_none_or(|(files, path)| files.iter().any(|file| file == path))
    };
    let is_updated = |finding: &&Finding| {
        input
            .last_round
            .is_none_or(|round| finding.history.last().is_some_and(|entry| entry.round >= round))
    };
    let shown_findings = || ledger.findings.iter().filter(is_shown);
    // A resumed conversation already contains the findings that were settled in it.
    let listed_findings = shown_findings().filter(|finding| {
        finding.status.is_unsettled()
            || input.last_round.is_none()
            || (is_updated(finding) && finding.status == Status::Noted)
    });
    render_template(&ReviewPrompt {
        is_spec: ledger.subject.is_spec(),
        is_change: ledger.subject.base().is_some(),
        is_later_wave: request.is_later_wave,
        own_name: finding::describe_reviewer(ledger, &request.reviewer.agent),
        answers: finding::render_answers(ledger),
        doubtful_reports: finding::render_doubtful_reports(&request.doubtful_reports),
        has_files: input.has_file_access,
        context: input.initial_context,
        delta: input.delta.filter(|_| !request.is_fresh),
        decided: shown_findings()
            .filter(is_updated)
            .filter_map(|finding| finding::render_decision(ledger, finding))
            .collect(),
        known: finding::render_index(listed_findings, &request.pending_rulings)
            .filter(|_| !request.is_fresh),
        pending_rulings: render_findings(ledger, &request.pending_rulings),
        pending_ruling_ids: request.pending_rulings.iter().join(", "),
        floor: ledger.parameters.floor,
        criteria: checks::list_current_images(ledger)
            .map(|(visual, image)| Document::new(&image.path, visual.criteria.verbatim()))
            .collect(),
        lens: request
            .reviewer
            .lens
            .as_ref()
            .map(|lens| Document::new("your lens", lens.verbatim())),
    })
}

/// `files` are for an implementer that cannot read them itself.
pub fn render_fix_prompt(
    ledger: &Ledger,
    ids: &[FindingId],
    input: PromptInput<'_>,
    files: Vec<Document>,
) -> String {
    let (optional_ids, blocking_ids): (Vec<_>, Vec<_>) = ids.iter().partition(|&&id| {
        ledger.finding(id).is_some_and(|finding| finding.status == Status::Noted)
    });
    render_template(&FixPrompt {
        is_spec: ledger.subject.is_spec(),
        is_change: ledger.subject.base().is_some(),
        answers: finding::render_answers(ledger),
        optional_findings: render_findings(ledger, &optional_ids),
        has_files: input.has_file_access,
        context: input.initial_context,
        delta: input.delta,
        files,
        findings: render_findings(ledger, &blocking_ids),
        ids: ids.iter().join(", "),
        budget: Document::new("you may touch", describe::format_full_budget(ledger)),
        rejection_reason: render_rejection_reason(ledger),
        repeatedly_failed_ids: ids
            .iter()
            .filter(|&&id| ledger.finding(id).is_some_and(visits::has_repeated_failure))
            .join(", "),
        regression_streak: growth::count_regression_streak(ledger),
        checks: ledger
            .parameters
            .checks
            .iter()
            .map(|check| Document::new("a check", check))
            .collect(),
    })
}

/// `original` is the first prompt, required if the agent cannot resume its conversation.
pub fn render_retry_prompt(
    original: Option<&str>,
    rejected: &RejectedReply,
    edits_kept: bool,
) -> String {
    let reply = Document::new("your last reply", &rejected.text);
    render_template(&RetryPrompt {
        original,
        reply,
        error: Document::new("why", &rejected.error),
        edits_kept,
    })
}

pub fn find_builtin_lens(name: &str) -> Option<&'static str> {
    BUILTIN_LENSES.iter().find_map(|(lens_name, text)| (*lens_name == name).then_some(*text))
}

pub const BUILTIN_LENSES: [(&str, &str); 5] = [
    ("correctness", include_str!("lenses/correctness.md")),
    ("security", include_str!("lenses/security.md")),
    ("concurrency", include_str!("lenses/concurrency.md")),
    ("tests", include_str!("lenses/tests.md")),
    ("operability", include_str!("lenses/operability.md")),
];

/// Tells a model to stop calling tools and reply.
pub const FINAL_ANSWER_PROMPT: &str = "Use no more tools. Answer now, with the JSON object alone.";

/// The prompt that `review doctor` sends.
pub const HEALTH_CHECK_PROMPT: &str = "This call only tests the connection. Use no tools, and answer with one JSON object: \
    `matches`, `rulings` and `findings` are empty lists, `summary` is \"ok\", and `complete` is true.\n";

/// The part of `prompt` before the subject, which is identical in every round.
pub fn get_cacheable_prefix(prompt: &str) -> &str {
    let headings = ContentKind::ALL.map(|kind| format!("\n{}\n", kind.heading()));
    &prompt[..headings.iter().filter_map(|heading| prompt.find(heading)).min().unwrap_or(0)]
}

impl ContentKind {
    const ALL: [Self; 3] = [Self::Prose, Self::Diff, Self::Source];

    fn heading(self) -> &'static str {
        match self {
            Self::Prose => "## The specification",
            Self::Diff => "## The change",
            Self::Source => "## The code",
        }
    }
}

/// For an agent that must start outside `worktree`.
pub fn append_worktree_path(prompt: &str, worktree: &Path) -> String {
    format!(
        "{prompt}\nThe working directory meant above is {}, so give your tools absolute paths under it.\n",
        worktree.display()
    )
}

/// The reason why the last fix attempt was rejected, if it was.
fn render_rejection_reason(ledger: &Ledger) -> Option<Document> {
    match &ledger.rounds.last()?.fix_attempts.last()?.outcome {
        FixOutcome::Rejected { reason, .. } => Some(Document::new("why", reason)),
        _ => None,
    }
}

fn render_findings(ledger: &Ledger, ids: &[FindingId]) -> Vec<Document> {
    let findings = ids.iter().filter_map(|&id| ledger.finding(id));
    findings.map(|finding| finding::render_with_history(ledger, finding)).collect()
}

fn render_template(template: &impl Template) -> String {
    template.render().expect("a prompt template only formats strings") + "\n"
}

mod filters {
    #![expect(
        clippy::unnecessary_wraps,
        clippy::inline_always,
        clippy::unused_self,
        reason = "askama's calling convention"
    )]

    use ledger_schema::Digest;

    use super::Document;

    /// Wraps untrusted text in tags that contain its digest, so that the text cannot close them.
    #[askama::filter_fn]
    pub fn quoted(document: &Document, _: &dyn askama::Values) -> askama::Result<String> {
        let digest = Digest::from_value(&document.text);
        let (tag, name) = (digest.short(), serde_json::Value::from(document.name.as_str()));
        Ok(format!(
            "<quoted-{tag} name={name}>\n{}\n</quoted-{tag}>",
            document.text.trim_end_matches('\n')
        ))
    }
}
