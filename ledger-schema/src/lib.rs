#![doc = include_str!("../README.md")]

mod build;
pub mod external_source;
mod finding;
mod id;
mod ledger;
mod parameters;
mod round;
mod run;
mod subject;
mod text;
mod validation;
mod verdict;
mod yaml;

pub use build::{Build, BuildStep, Measurement, Metric, Turn, TurnOutcome};
pub use external_source::{CommentId, CommentKind, ExternalSource};
pub use finding::{
    Anchor, Basis, Choices, Decision, Finding, FindingEvent, HistoryEntry, NoteReason, Occurrence,
    RulingOutcome, Severity, Status,
};
pub use id::{CommitId, Digest, FindingId, IdError, TreeId};
pub use ledger::{FORMAT, Ledger, UnverifiedImport};
pub use parameters::{
    AgentReplacement, Budget, BudgetChange, Effort, Model, Participant, ReviewParameters,
    SandboxMechanism, SandboxRecord, Scope, SpecReference, VisualCheck,
};
pub use round::{
    CheckResult, FixAttempt, FixOutcome, GuardOverride, Image, Part, PendingFix, RejectionKind,
    Response, ResponseAction, Review, Round,
};
pub use run::{Call, CallOutcome, Intervention, InterventionKind, Role, Run, RunOutcome, Usage};
pub use subject::{ExcludedFile, ExclusionReason, Origin, Revision, Subject};
pub use text::UntrustedText;
pub use verdict::{DesignDecision, Independence, Override, Pass, Waiver};
pub use yaml::ReadError;

/// The JSON Schema of a ledger, as published in `ledger.schema.json`.
pub fn json_schema() -> serde_json::Value {
    schemars::schema_for!(Ledger).to_value()
}

/// Whether `value` is its type's default, and so is omitted from the file.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
