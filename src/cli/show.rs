//! `review show`.

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use ledger_schema::{Finding, FindingId, Ledger};
use review::app::context::{CommandOutcome, Context};
use review::app::options::SubjectSelector;
use review::app::{fix_diffs, hints, ledgers};
use review::report::terminal::TerminalBuffer;
use review::report::{finding, json};
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::subject::source_excerpt::ExcerptReader;
use serde_json::{Value, json};

use super::finding_args::FindingArgs;
use super::terminal::{self, Print, Terminal};

#[derive(Args)]
#[command(
    override_usage = "review show [OPTIONS] <ID>... [FILE]...\n       review show [OPTIONS] --all [FILE]..."
)]
pub struct Show {
    /// Show every finding
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    findings: FindingArgs,
}

impl Show {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let (ids, selector) = self.findings.into_parts();
        if ids.is_empty() != self.all {
            return Err(usage_error(
                "`show` needs either finding ids or `--all`",
                "As in `review show F1 F3`, or `review show --all`",
            ));
        }
        print_findings(context, terminal, &selector, &ids)
    }
}

/// Prints the findings `ids`, or every finding if `ids` is empty.
pub fn print_findings(
    context: &Context,
    terminal: Terminal,
    selector: &SubjectSelector,
    ids: &[FindingId],
) -> Result<CommandOutcome> {
    let (repo_context, ledger_file) = ledgers::require_ledger(context, selector)?;
    let (repo, ledger) = (&repo_context.repo, &ledger_file.ledger);
    let findings: Vec<_> = if ids.is_empty() {
        ledger.findings.iter().collect()
    } else {
        ids.iter().map(|&id| ledgers::require_finding(ledger, id)).try_collect()?
    };
    if terminal.is_json {
        let objects = findings.iter().map(|finding| serialize_history(repo, ledger, finding));
        let mut objects: Vec<_> = objects.try_collect()?;
        terminal::print_json(&if ids.len() == 1 { objects.remove(0) } else { objects.into() });
        return Ok(CommandOutcome::Done);
    }
    if findings.is_empty() {
        TerminalBuffer::from_line("The ledger has no findings.").print_to_stdout();
    }
    let hints = hints::build_hints(context, repo, ledger);
    let mut reader = ExcerptReader::new(repo, ledger);
    for (index, finding) in findings.into_iter().enumerate() {
        if index > 0 {
            TerminalBuffer::default().newline().print_to_stdout();
        }
        let diffs = fix_diffs::render_fix_diffs(repo, finding)?;
        finding::render_finding(finding, &mut reader, &diffs)
            .append(&finding::render_ruling_commands(finding, &hints))
            .print_to_stdout();
    }
    Ok(CommandOutcome::Done)
}

fn serialize_history(repo: &Repo, ledger: &Ledger, finding: &Finding) -> Result<Value> {
    let mut object = json::serialize_finding(ledger, finding);
    object["history"] = json!(finding.history);
    object["diffs"] = json!(fix_diffs::render_fix_diffs(repo, finding)?);
    Ok(object)
}
