//! `review undo`.

use anyhow::Result;
use clap::Args;
use review::app::context::{CommandOutcome, Context};
use review::app::interventions::LedgerEditor;

use super::finding_args::FindingArgs;
use super::status::print_change;

#[derive(Args)]
#[command(
    override_usage = "review undo [OPTIONS] [ID]... [FILE]...",
    after_help = "Without an ID, the fixes of the last run that delivered any are reverted."
)]
pub struct Undo {
    #[command(flatten)]
    findings: FindingArgs,
}

impl Undo {
    pub fn run(self, context: &Context) -> Result<CommandOutcome> {
        let (ids, selector) = self.findings.into_parts();
        let mut editor = LedgerEditor::open(context, &selector, "`review undo`")?;
        let message = editor.undo_fixes(&ids)?;
        print_change(context, editor, &message)
    }
}
