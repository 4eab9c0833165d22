//! `review resolve`.

pub mod interactive;

use anyhow::Result;
use clap::{Args, ValueEnum};
use itertools::Itertools;
use ledger_schema::{Decision, FindingId, UntrustedText};
use review::app::context::{CommandOutcome, Context};
use review::app::interventions::LedgerEditor;
use review_core::intervention::Resolution;
use review_engine::error::usage_error;

use super::finding_args::FindingArgs;
use super::options;
use super::status::print_change;

const WORDS_HELP: &str = "Findings and an answer, as in `F1 F3 waive`, then any spec's files. \
                          Without a finding, prompts for a ruling on each escalated one";
const ANSWERS_HELP: &str = "\
Answers:
  answer   Answer the implementer's question, or replace its design decision
  waive    Accept the problem
  defer    Postpone the fix
  uphold   Require a fix: reopen the finding with new visits
  claim    You have fixed the problem; a reviewer will rule
  dispute  The finding is wrong; a reviewer will rule
  merge    The finding duplicates the one named by --into
  split    One of the finding's occurrences is a different defect";

#[derive(Args)]
#[command(override_usage = "review resolve [OPTIONS] [FILE]...\n       review resolve [OPTIONS] <ID>... <ANSWER> [FILE]... --reason <TEXT>", after_help = ANSWERS_HELP)]
#[command(mut_arg("files", |files| files.value_name("WORD").help(WORDS_HELP)))]
pub struct Resolve {
    #[command(flatten)]
    findings: FindingArgs,
    /// The reason, which is recorded in the ledger and sent to the models
    #[arg(long, value_name = "TEXT", value_parser = options::parse_text)]
    reason: Option<UntrustedText>,
    /// For `merge`: the other finding
    #[arg(long, value_name = "ID")]
    into: Option<FindingId>,
    /// For `split`: the occurrence, as `review show` numbers them [default: the last]
    #[arg(long = "sighting", value_name = "N")]
    occurrence: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum RulingChoice {
    Answer,
    Waive,
    Defer,
    Uphold,
    Claim,
    Dispute,
    Merge,
    Split,
}

impl Resolve {
    pub fn run(self, context: &Context) -> Result<CommandOutcome> {
        let (mut ids, mut selector) = self.findings.into_parts();
        let parse_answer = || RulingChoice::from_str(selector.files.first()?.to_str()?, true).ok();
        let (answer, reason) = match (&ids[..], parse_answer(), self.reason) {
            ([], None, None) => return interactive::run(context, &selector),
            ([_, ..], Some(answer), Some(reason)) => (answer, reason),
            _ => {
                return Err(usage_error(
                    "a ruling needs a finding, an answer and a reason",
                    "As in `review resolve F3 waive --reason TEXT`. The answers are answer, waive, defer, uphold, claim, dispute, merge and split",
                ));
            }
        };
        selector.files.remove(0);
        // A list of duplicates may include the finding that they are merged into.
        if matches!(answer, RulingChoice::Merge) && ids.len() > 1 {
            ids.retain(|&id| Some(id) != self.into);
        }
        let mut editor = LedgerEditor::open(context, &selector, "`review resolve`")?;
        let build_ruling = |id| {
            let resolution = match answer {
                RulingChoice::Answer => Resolution::Decide(Decision::Answer),
                RulingChoice::Waive => Resolution::Decide(Decision::Waive),
                RulingChoice::Defer => Resolution::Decide(Decision::Defer),
                RulingChoice::Uphold => Resolution::Decide(Decision::Uphold),
                RulingChoice::Claim => editor.create_claim(id)?,
                RulingChoice::Dispute => Resolution::Dispute,
                RulingChoice::Merge => Resolution::MergeInto(self.into.ok_or_else(|| {
                    usage_error(
                        "`merge` requires a target finding",
                        "Name the target, as in `--into F2`",
                    )
                })?),
                RulingChoice::Split => Resolution::Split(self.occurrence),
            };
            anyhow::Ok((id, resolution))
        };
        let rulings: Vec<_> = ids.into_iter().map(build_ruling).try_collect()?;
        let message = editor.resolve_findings(rulings, &reason)?;
        print_change(context, editor, &message)
    }
}
