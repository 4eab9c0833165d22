//! `review budget`.

use anyhow::Result;
use clap::{ArgGroup, Args};
use ledger_schema::UntrustedText;
use review::app::context::{CommandOutcome, Context};
use review::app::interventions::LedgerEditor;

use super::options::{self, BudgetArgs, SubjectArgs};
use super::status::print_change;

#[derive(Args)]
#[command(group = ArgGroup::new("change").args(["allow", "max_files"]).required(true).multiple(true))]
pub struct Budget {
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    change: BudgetArgs,
    /// The reason, which is recorded in the ledger
    #[arg(long, value_name = "TEXT", value_parser = options::parse_text)]
    reason: UntrustedText,
}

impl Budget {
    pub fn run(self, context: &Context) -> Result<CommandOutcome> {
        let mut editor = LedgerEditor::open(context, &self.subject.into(), "`review budget`")?;
        let message = editor.change_budget(self.change.into(), self.reason)?;
        print_change(context, editor, &message)
    }
}
