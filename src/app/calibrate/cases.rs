//! A calibration case: a subject with known defects.

use ledger_schema::CommitId;
use review_core::stats::calibration::Defect;
use review_engine::git::Repo;

use crate::report::calibration::HistoricalBug;

pub struct Case<'repo> {
    pub name: String,
    pub goal: Option<String>,
    /// The defective variant, then the clean variant if there is one.
    pub variants: Vec<CaseVariant<'repo>>,
    /// `None` if the defects are planted.
    pub bug: Option<HistoricalBug>,
}

pub struct CaseVariant<'repo> {
    pub content: CaseContent<'repo>,
    pub defects: Vec<Defect>,
}

/// The path and the text of each file.
pub type FileTexts = Vec<(String, String)>;

/// What a reviewer is given.
pub enum CaseContent<'repo> {
    /// A change from `base_files` to `files`, or a spec if `base_files` is empty.
    Files { base_files: FileTexts, files: FileTexts },
    /// The change that `commit` made in `repo`.
    Commit { repo: &'repo Repo, commit: CommitId },
}
