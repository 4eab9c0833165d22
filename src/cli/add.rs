//! `review add`.

use anyhow::Result;
use clap::Args;
use ledger_schema::UntrustedText;
use review::app::context::{CommandOutcome, Context};
use review::app::interventions::LedgerEditor;
use review::app::user_finding::FileLine;

use super::options::{self, SubjectArgs};
use super::status::print_change;

#[derive(Args)]
pub struct Add {
    /// The problem; its first line becomes the title
    #[arg(value_name = "TEXT", value_parser = options::parse_text)]
    description: UntrustedText,
    /// The line that has the problem
    #[arg(long, value_name = "PATH:LINE")]
    at: Option<FileLine>,
    #[command(flatten)]
    subject: SubjectArgs,
}

impl Add {
    pub fn run(self, context: &Context) -> Result<CommandOutcome> {
        let mut editor =
            LedgerEditor::open_or_create(context, self.subject.into(), "`review add`")?;
        let message = editor.add_finding(context, self.description, self.at.as_ref())?;
        print_change(context, editor, &message)
    }
}
