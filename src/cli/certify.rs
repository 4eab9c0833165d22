//! `review certify`: the loop without an implementer, on a checkout or on a pull request.

use anyhow::Result;
use clap::Args;
use review::app::context::{CommandOutcome, Context};
use review::app::pull_request::{self, ForgeOptions};

use super::options::{ForgeArgs, RunArgs};

#[derive(Args)]
pub struct Certify {
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub pull_request: PullRequestArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Pull requests")]
pub struct PullRequestArgs {
    /// Review this pull request or merge request [default: in CI, the job's]
    #[arg(long, value_name = "N", conflicts_with_all = ["files", "patch", "base", "uncommitted", "staged", "paths"])]
    pr: Option<u64>,
    /// Set the commit status, update the pull request's comments, and push the ledger
    #[arg(long, conflicts_with = "dry_run")]
    pub publish: bool,
    /// Publish, but set no status and exit 0 regardless of the verdict
    #[arg(long, conflicts_with = "dry_run")]
    pub advisory: bool,
    #[command(flatten)]
    pub forge: ForgeArgs,
}

impl Certify {
    pub fn run(self, context: &Context) -> Result<CommandOutcome> {
        let PullRequestArgs { pr, publish, advisory, forge } = self.pull_request;
        pull_request::certify_subject(
            context,
            self.run.into(),
            ForgeOptions { publish, advisory, ..forge.into() },
            pr,
        )
    }
}
