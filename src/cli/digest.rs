//! `review digest`.

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use review::app::context::{CommandOutcome, Context};
use review::app::{ledgers, project, status};
use review::report::{View, digest};
use review_engine::subject::RepoContext;
use serde_json::json;

use super::options;
use super::output::{self, OutputArgs};
use super::terminal::Terminal;

#[derive(Args)]
pub struct Digest {
    /// The start of the period, as in 24h or 2026-03-01
    #[arg(long, value_name = "WHEN", default_value = "7d", value_parser = options::parse_start_time)]
    since: Timestamp,
    #[command(flatten)]
    output: OutputArgs,
}

impl Digest {
    /// Nothing is written until every ledger has been read and evaluated.
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let repo_context = RepoContext {
            repo: project::open_repository(context)?,
            files: Vec::new(),
            is_audit: false,
        };
        let ledger_files = ledgers::load_all_ledgers(context)?;
        let render = |views: &[View<'_>]| {
            let digest = digest::Digest::from_views(views, self.since);
            if terminal.is_json {
                Ok(review::report::terminal::format_json(&json!(digest)))
            } else {
                digest.to_markdown()
            }
        };
        let document = status::with_views(context, &repo_context, &ledger_files, render)??;
        let iter_ledgers = || ledger_files.iter().map(|file| &file.ledger);
        output::write_document(context, self.output.file(), iter_ledgers(), document.as_bytes())
    }
}
