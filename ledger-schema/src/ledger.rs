//! The top-level ledger type and its queries.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Budget, Build, Call, CheckResult, CommitId, Digest, Finding, FindingId, FixAttempt, FixOutcome,
    Intervention, Override, Pass, PendingFix, Review, ReviewParameters, Revision, Round, Run,
    Subject, Turn, is_default,
};

/// The version of the format that this crate reads and writes.
pub const FORMAT: u32 = 1;

/// The complete record of one subject's review.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ledger {
    /// The version of the format.
    pub(crate) format: u32,
    /// A short name. Undelivered fixes are kept on the branch `review/<name>`.
    pub name: String,
    /// What is under review.
    pub subject: Subject,
    /// The branch that the change was last based on, while the subject's base is a commit or a tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_base: Option<String>,
    /// The parameters of the latest run.
    #[serde(rename = "terms")]
    pub parameters: ReviewParameters,
    /// The files that fixes may modify.
    pub budget: Budget,
    /// How the change was built, if `review build` made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Build>,
    /// Every finding, in order of id.
    pub findings: Vec<Finding>,
    /// Every round, in order.
    pub rounds: Vec<Round>,
    /// Every pass, live or void, in order.
    pub verdicts: Vec<Pass>,
    /// Every administrator's override of a commit that has no pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Override>,
    /// Every commit that was put under review, in order. Never empty.
    #[schemars(length(min = 1))]
    pub revisions: Vec<Revision>,
    /// The result of each check on each revision.
    pub checks: Vec<CheckResult>,
    /// The actions that users took between runs.
    pub interventions: Vec<Intervention>,
    /// Every model call, in order.
    pub calls: Vec<Call>,
    /// Every run of the loop, in order.
    pub runs: Vec<Run>,
    /// The records that were pulled from a remote with no trusted signature.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "unvouched")]
    pub unverified: UnverifiedImport,
    /// An implementer's finished work that has not been committed yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "draft")]
    pub pending_fix: Option<PendingFix>,
    /// The digest of all other fields. It is the last key, so that truncation is detected.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Digest", required)]
    pub(crate) digest: Option<Digest>,
}

/// The part of a ledger that anyone with push access could have written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnverifiedImport {
    /// The number of leading revisions whose reviews, checks, passes and overrides do not count
    /// towards a pass.
    pub revisions: usize,
    /// The findings whose waiver, deferral or answer is unverified.
    pub waivers: Vec<FindingId>,
}

impl Ledger {
    /// Creates a ledger that holds only `first_revision`.
    pub fn new(
        name: String,
        subject: Subject,
        parameters: ReviewParameters,
        first_revision: Revision,
    ) -> Self {
        Self {
            format: FORMAT,
            name,
            subject,
            previous_base: None,
            parameters,
            budget: Budget::default(),
            build: None,
            findings: Vec::new(),
            rounds: Vec::new(),
            verdicts: Vec::new(),
            overrides: Vec::new(),
            unverified: UnverifiedImport::default(),
            revisions: vec![first_revision],
            checks: Vec::new(),
            interventions: Vec::new(),
            calls: Vec::new(),
            runs: Vec::new(),
            pending_fix: None,
            digest: None,
        }
    }

    /// The revision currently under review.
    pub fn tip(&self) -> &Revision {
        self.revisions.last().expect("a ledger has a revision")
    }

    /// Whether the records of the 1-based `revision` can be trusted.
    pub fn is_trusted_revision(&self, revision: usize) -> bool {
        revision > self.unverified.revisions
    }

    /// The passes that were recorded locally or pulled with a trusted signature, oldest first.
    pub fn trusted_passes(&self) -> impl DoubleEndedIterator<Item = &Pass> {
        self.verdicts
            .iter()
            .filter(|pass| self.is_trusted_revision(self.rounds[pass.round - 1].revision))
    }

    /// Whether `commit` was ever put under review.
    pub fn has_revision(&self, commit: &CommitId) -> bool {
        self.revisions.iter().any(|revision| revision.commit == *commit)
    }

    /// The finding with this `id`, or the finding that it was merged into.
    pub fn finding(&self, id: FindingId) -> Option<&Finding> {
        self.finding_index(id).map(|index| &self.findings[index])
    }

    /// The index in `findings` of the finding with this `id`, or of the one that it was merged
    /// into.
    pub fn finding_index(&self, id: FindingId) -> Option<usize> {
        let exact_match = self.findings.binary_search_by_key(&id, |finding| finding.id);
        exact_match
            .ok()
            .or_else(|| self.findings.iter().position(|finding| finding.aliases.contains(&id)))
    }

    /// The findings that block a pass.
    pub fn unsettled(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.status.is_unsettled())
    }

    /// Per round, the number of blocking findings that were unsettled after its review.
    pub fn curve(&self) -> Vec<usize> {
        self.rounds.iter().map(|round| round.blocking).collect()
    }

    /// Every review, oldest first, with its round.
    pub fn reviews(&self) -> impl DoubleEndedIterator<Item = (&Round, &Review)> {
        self.rounds.iter().flat_map(|round| round.reviews.iter().map(move |review| (round, review)))
    }

    /// The reviews of trusted revisions that cover a reviewer's final part, oldest first.
    pub fn completed_reviews(&self) -> impl DoubleEndedIterator<Item = (&Round, &Review)> {
        self.reviews().filter(|(round, review)| {
            review.is_final_part() && self.is_trusted_revision(round.revision)
        })
    }

    /// Every fix attempt, oldest first.
    pub fn fix_attempts(&self) -> impl DoubleEndedIterator<Item = &FixAttempt> {
        self.rounds.iter().flat_map(|round| &round.fix_attempts)
    }

    /// The fix attempts whose edits became a revision, oldest first.
    pub fn committed_fixes(&self) -> impl DoubleEndedIterator<Item = &FixAttempt> {
        self.fix_attempts()
            .filter(|attempt| matches!(attempt.outcome, FixOutcome::Committed { .. }))
    }

    /// Every turn of the builder, oldest first.
    pub fn turns(&self) -> &[Turn] {
        self.build.as_ref().map_or(&[], |build| &build.turns)
    }

    /// The call with this 1-based `number`.
    pub fn call(&self, number: usize) -> Option<&Call> {
        self.calls.get(number.checked_sub(1)?)
    }
}
