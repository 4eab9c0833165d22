//! `review verify`: exits 0 only if the subject has a valid pass.

use anyhow::Result;
use clap::Args;
use review::app::context::{CommandOutcome, Context};
use review::app::options::format_flag;
use review::app::verify::{Verification, VerifyOptions};
use review::report::{json, summary, verification};
use review_core::status::State;

use super::options::{RequirementArgs, SignerArgs, SubjectArgs};
use super::status::print_unreviewed;
use super::terminal::Terminal;

#[derive(Args, Default)]
pub struct Verify {
    #[command(flatten)]
    subject: SubjectArgs,
    /// Verify this commit, ignoring HEAD and the working tree
    #[arg(long, value_name = "SHA")]
    at: Option<String>,
    #[command(flatten)]
    signers: SignerArgs,
    /// Accept a pass made on this machine, regardless of the signers and the policy
    #[arg(long, conflicts_with = "signers")]
    own: bool,
    #[command(flatten)]
    requirements: RequirementArgs,
}

impl Verify {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let options = VerifyOptions {
            subject: self.subject.into(),
            revision: self.at,
            signers: self.signers.into(),
            accepts_local_pass: self.own,
            requirements: self.requirements.into(),
        };
        let passed = match options.verify_subject(context)? {
            Verification::Certificate(result) => {
                // The ledger only adds findings to the JSON, so errors in loading it are ignored.
                let find_status =
                    || Some(json::serialize_status(&options.find_status(context).ok()??.view()));
                terminal.print_result(
                    || verification::render_result(&result),
                    || verification::to_json(&result, find_status()),
                );
                result.is_ok()
            }
            Verification::Ledger(status) => {
                let view = status.view();
                terminal.print_result(
                    || summary::render_brief_status(&view),
                    || json::serialize_status(&view),
                );
                view.status.live_pass().is_some()
            }
            Verification::Unreviewed => {
                let flags = format_flag("base", &options.requirements.base)
                    + &options.requirements.format_flags();
                print_unreviewed(terminal, &options.subject, &flags);
                false
            }
        };
        Ok(CommandOutcome::State(if passed { State::Passed } else { State::Open }))
    }
}
