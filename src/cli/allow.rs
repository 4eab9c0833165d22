//! `review allow`.

use anyhow::Result;
use clap::Args;
use ledger_schema::UntrustedText;
use review::app::context::{CommandOutcome, Context};
use review::app::interventions::LedgerEditor;

use super::options::{self, SubjectArgs};
use super::status::print_change;

#[derive(Args)]
pub struct Allow {
    #[command(flatten)]
    subject: SubjectArgs,
    /// The reason, which is recorded in the ledger and the verdict
    #[arg(long, value_name = "TEXT", value_parser = options::parse_text)]
    reason: UntrustedText,
}

impl Allow {
    pub fn run(self, context: &Context) -> Result<CommandOutcome> {
        let mut editor = LedgerEditor::open(context, &self.subject.into(), "`review allow`")?;
        let message = editor.allow_rejected_fix(self.reason)?;
        print_change(context, editor, &message)
    }
}
