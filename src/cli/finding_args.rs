//! The arguments of a command that takes finding ids before its subject.

use std::path::PathBuf;

use clap::Args;
use clap::builder::Resettable;
use itertools::Itertools;
use ledger_schema::FindingId;
use review::app::options::SubjectSelector;

use super::options::SubjectArgs;

/// The ids share one list of positional arguments with a spec's files, so the flags that conflict
/// with files must accept that list.
#[derive(Args)]
#[command(
    mut_args = |argument| argument.conflicts_with(Resettable::Reset),
    mut_arg("files", |files| files.value_name("ID").help("Findings, such as F1 F3, then any spec's files")),
)]
pub struct FindingArgs {
    #[command(flatten)]
    subject: SubjectArgs,
}

impl FindingArgs {
    /// The leading ids, which spaces or commas separate, and the subject that the rest selects.
    pub fn into_parts(self) -> (Vec<FindingId>, SubjectSelector) {
        let mut selector = SubjectSelector::from(self.subject);
        let parse_ids = |argument: &PathBuf| -> Option<Vec<FindingId>> {
            argument.to_str()?.split_terminator(',').map(|id| id.parse().ok()).collect()
        };
        let id_lists = selector.files.iter().map_while(parse_ids).collect_vec();
        selector.files.drain(..id_lists.len());
        (id_lists.into_iter().flatten().unique().collect(), selector)
    }
}
