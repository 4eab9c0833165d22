//! A finding and its history.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::{CommitId, ExternalSource, FindingId, UntrustedText, is_default};

/// One problem in the subject.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The stable identifier.
    pub id: FindingId,
    /// The title of the first occurrence.
    pub title: UntrustedText,
    /// The current status.
    pub status: Status,
    /// The highest severity of any occurrence.
    pub severity: Severity,
    /// How many of the three allowed visits have been used.
    #[schemars(range(min = 1, max = 3))]
    pub visits: u8,
    /// The command, if the finding is a failing check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// The ids of duplicates that were merged into this finding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<FindingId>,
    /// Every event, oldest first. The list is append-only.
    pub history: Vec<HistoryEntry>,
}

impl Finding {
    /// Each report of the finding, oldest first.
    pub fn occurrences(&self) -> impl DoubleEndedIterator<Item = &Occurrence> {
        self.occurrence_entries().map(|(_, occurrence)| occurrence)
    }

    /// Each occurrence with its history entry, oldest first, except those that a user split off.
    pub fn occurrence_entries(
        &self,
    ) -> impl DoubleEndedIterator<Item = (&HistoryEntry, &Occurrence)> {
        self.history.iter().filter_map(|entry| match &entry.event {
            FindingEvent::Raised(occurrence) if occurrence.split_into.is_none() => {
                Some((entry, &**occurrence))
            }
            _ => None,
        })
    }

    /// The occurrence that determines the finding's location. Occurrences that a waiver absorbed
    /// are skipped, or the waiver would drift through the file.
    pub fn located_occurrence(&self) -> Option<(&HistoryEntry, &Occurrence)> {
        self.occurrence_entries().rfind(|(_, occurrence)| {
            occurrence.anchor.is_some() && occurrence.noted != Some(NoteReason::Waived)
        })
    }

    /// The location at which the finding's quote was last found.
    pub fn anchor(&self) -> Option<&Anchor> {
        self.located_occurrence()?.1.anchor.as_ref()
    }

    /// The anchor's path, or else the first path that a reviewer reported.
    pub fn path(&self) -> Option<&str> {
        let reported_path = || self.occurrences().find_map(|occurrence| occurrence.path.as_deref());
        self.anchor().map(|anchor| anchor.path.as_str()).or_else(reported_path)
    }

    /// `traced` if any reviewer traced the failure, or else what the reviewers reported.
    pub fn basis(&self) -> Option<Basis> {
        let bases = self.occurrences().filter_map(|occurrence| occurrence.basis);
        bases.min_by_key(|basis| *basis != Basis::Traced)
    }

    /// The first condition that a reviewer gave for settling the finding.
    pub fn done_when(&self) -> Option<&UntrustedText> {
        self.occurrences().find_map(|occurrence| occurrence.done_when.as_ref())
    }

    /// The first reviewer's explanation, or a check's latest output.
    pub fn detail(&self) -> Option<&UntrustedText> {
        self.occurrences().next().map(|occurrence| &occurrence.detail).or_else(|| {
            self.history.iter().rev().find_map(|entry| match &entry.event {
                FindingEvent::CheckFailed { output } => Some(output),
                _ => None,
            })
        })
    }
}

/// The severity of a finding, in ascending order.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Severity {
    /// A matter of style or preference.
    Nit,
    /// A real defect that does little harm to someone who meets it.
    Minor,
    /// A wrong result, crash or hang for legitimate input.
    Major,
    /// Unsafe to ship or to build from.
    Blocker,
}

/// The state of a finding.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    /// Awaits a user's decision.
    Escalated,
    /// Awaits a fix.
    Open,
    /// Reported as invalid; awaits a ruling.
    Disputed,
    /// Reported as fixed; awaits a ruling.
    Claimed,
    /// A reviewer, or the check itself, verified the fix.
    Fixed,
    /// A reviewer retracted the finding.
    Withdrawn,
    /// A user accepted the problem.
    Waived,
    /// A user postponed the fix.
    Deferred,
    /// Recorded without blocking.
    Noted,
}

impl Status {
    /// Whether a finding with this status blocks a pass.
    pub fn is_unsettled(self) -> bool {
        matches!(self, Self::Open | Self::Claimed | Self::Disputed | Self::Escalated)
    }

    /// Whether a user chose to leave the finding unfixed.
    pub fn is_waived_or_deferred(self) -> bool {
        matches!(self, Self::Waived | Self::Deferred)
    }
}

/// One entry in a finding's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryEntry {
    /// The number of the entry's round.
    pub round: usize,
    /// An agent's name, a user's name, or `review` for the tool itself.
    #[serde(rename = "by")]
    pub actor: String,
    /// The number of the model call that produced the entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<usize>,
    /// The commit that the entry refers to. For a claim, the commit that holds the fix.
    pub commit: CommitId,
    /// What happened.
    #[serde(flatten)]
    pub event: FindingEvent,
    /// Whether the event counted as a visit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub visit: bool,
    /// The finding's status after the event.
    pub status: Status,
}

/// An event in a finding's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum FindingEvent {
    /// A reviewer raised the finding, for the first time or again. With no `call`, a user added it,
    /// or the tool did, to request a ruling on a changed test or to import a pull request's event.
    Raised(Box<Occurrence>),
    /// The finding's check failed.
    CheckFailed {
        /// The tail of the check's output.
        output: UntrustedText,
    },
    /// The finding's check succeeded.
    CheckPassed,
    /// The implementer or the author reported the finding as fixed.
    Claimed {
        /// The description of the fix.
        note: UntrustedText,
        /// The design choice that the fix makes on the author's behalf.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        decision: Option<UntrustedText>,
    },
    /// The implementer reported the finding as fixed, but changed no file.
    ClaimRejected {
        /// The description of the claimed fix.
        note: UntrustedText,
    },
    /// The implementer or the author reported the finding as invalid.
    Disputed {
        /// The evidence against the finding.
        note: UntrustedText,
    },
    /// The implementer left a finding that does not block unfixed.
    Declined {
        /// The implementer's reason.
        note: UntrustedText,
    },
    /// The implementer reported that only the author can decide.
    NeedsHuman {
        /// The question.
        note: UntrustedText,
        /// The possible answers.
        #[serde(flatten)]
        choices: Choices,
    },
    /// The author edited the finding's lines, so a ruling is pending.
    Edited,
    /// The author edited other lines of the finding's file, so a ruling is pending that costs no
    /// visit.
    EditedElsewhere,
    /// The finding's fix is not in the history under review, so a ruling is pending.
    FixLost,
    /// A user reverted the fix in the entry's commit.
    Undone,
    /// A reviewer ruled on the finding.
    Ruled {
        /// The ruling.
        outcome: RulingOutcome,
        /// The reviewer's reason.
        reason: UntrustedText,
    },
    /// A user ruled on the finding.
    Decided {
        /// The ruling.
        decision: Decision,
        /// The user's reason.
        reason: UntrustedText,
    },
    /// A reviewer or a user merged a duplicate, with its history, into this finding.
    Merged {
        /// The id of the duplicate.
        duplicate: FindingId,
        /// The reason, if a user requested the merge.
        #[serde(default, skip_serializing_if = "is_default")]
        reason: UntrustedText,
    },
    /// A user or a reviewer split off one occurrence as a different defect.
    Split {
        /// The finding that the occurrence became.
        into: FindingId,
        /// The reason, if a user requested the split.
        reason: UntrustedText,
    },
    /// The waiver or answer was pulled from a remote with no trusted signature, and no longer applies.
    #[serde(rename = "unvouched")]
    WaiverUnverified,
    /// The latest occurrence asks to revert the finding's own fix, which a user must decide.
    Reversed,
    /// The floor moved past the finding's severity.
    FloorChanged {
        /// The new floor.
        floor: Severity,
    },
}

/// The answers that an implementer proposes for its question.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Choices {
    /// Each option, with its consequence. Users and models refer to them by 1-based number.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<UntrustedText>,
    /// The option that the implementer recommends, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recommendation: Option<UntrustedText>,
}

/// What a reviewer's report rests on.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(ascii_case_insensitive)]
pub enum Basis {
    /// The reviewer followed every step of the failure in the project's own text.
    #[strum(to_string = "traced")]
    Traced,
    /// A step depends on the reviewer's memory of a library, a protocol or an environment.
    #[strum(to_string = "outside knowledge", serialize = "outside_knowledge")]
    OutsideKnowledge,
}

/// A reviewer's report of a problem, with the tool's annotations.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent annotation")]
pub struct Occurrence {
    /// The severity that the reviewer assigned.
    pub severity: Severity,
    /// A one-line summary of the problem.
    pub title: UntrustedText,
    /// The description of the failure.
    pub detail: UntrustedText,
    /// The condition that would settle the finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub done_when: Option<UntrustedText>,
    /// What the report rests on, according to the reviewer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    /// The file that the reviewer reported, relative to the repository root if it resolves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The line that the reviewer reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// The text that the reviewer quoted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quote: Option<UntrustedText>,
    /// The finding that this occurrence duplicates, according to the reviewer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_as: Option<FindingId>,
    /// Whether the reviewer compared the report with the findings on record, and called it new.
    #[serde(default, skip_serializing_if = "is_default")]
    pub declared_new: bool,
    /// Whether only similar wording joined this occurrence to its finding.
    #[serde(default, skip_serializing_if = "is_default")]
    pub matched_by_similarity: bool,
    /// Whether the reviewer reported that the change did not cause the problem.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preexisting: bool,
    /// Whether the diff does not support `preexisting`, which then has no effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preexisting_rejected: bool,
    /// The location at which the tool found the quote; absent if it was not found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anchor: Option<Anchor>,
    /// Why this occurrence does not block; absent if it blocks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noted: Option<NoteReason>,
    /// The finding into which a user split this occurrence, which then counts only for that
    /// finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split_into: Option<FindingId>,
    /// The source of the occurrence, if not a reviewer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "outside")]
    pub external_source: Option<ExternalSource>,
}

impl Occurrence {
    /// A report with no location and no annotation by the tool.
    pub fn new(severity: Severity, title: UntrustedText, detail: UntrustedText) -> Self {
        Self {
            severity,
            title,
            detail,
            done_when: None,
            basis: None,
            path: None,
            line: None,
            quote: None,
            same_as: None,
            declared_new: false,
            matched_by_similarity: false,
            preexisting: false,
            preexisting_rejected: false,
            anchor: None,
            noted: None,
            split_into: None,
            external_source: None,
        }
    }
}

/// The verified location of a quote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Anchor {
    /// The file's path.
    pub path: String,
    /// The 1-based number of the quote's first line.
    pub line: usize,
    /// Whether the quote is in lines that the change removed; `line` then refers to the old file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removed: bool,
    /// Whether a fix attempt, and not the author, wrote the text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from_fix: bool,
    /// Whether an earlier round reviewed the same lines.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reviewed_before: bool,
}

/// Why an occurrence does not block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NoteReason {
    /// The severity is below the floor.
    BelowFloor,
    /// The change did not cause the problem.
    Preexisting,
    /// The occurrence is a new minor finding on text that was already reviewed.
    LateMinor,
    /// A user has waived or deferred the finding.
    #[serde(rename = "excused")]
    Waived,
    /// The occurrence is a comment that, according to the triage agent, requests no change.
    Triaged,
    /// The occurrence is a comment that repeats an earlier one.
    Repeated,
}

/// A reviewer's ruling.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Display, EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum RulingOutcome {
    /// The problem is fixed.
    Fixed,
    /// The problem remains.
    NotFixed,
    /// The finding was invalid.
    Withdrawn,
}

/// A user's ruling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// Accept the problem.
    Waive,
    /// Postpone the fix.
    Defer,
    /// Require a fix, and reset the finding's visit count.
    Uphold,
    /// Answer the implementer's question or replace its design choice, and require a fix as
    /// `uphold` does.
    Answer,
}

impl Decision {
    /// Whether the ruling reopens the finding with a new visit count.
    pub fn requires_fix(self) -> bool {
        matches!(self, Self::Uphold | Self::Answer)
    }
}
