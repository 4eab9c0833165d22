//! `review build`.

use std::num::NonZero;

use anyhow::Result;
use clap::{ArgGroup, Args};
use ledger_schema::Metric;
use review::app::build::{self, BuildOptions};
use review::app::context::{CommandOutcome, Context};

use super::options::RunArgs;

#[derive(Args)]
#[command(
    group = ArgGroup::new("direction").args(["minimize", "maximize"]).requires("metric"),
    mut_arg("files", |arg| arg.help("The spec to build").required(true).num_args(1)),
    mut_args(|arg| if ["patch", "base", "spec", "uncommitted", "staged", "paths"].contains(&arg.get_id().as_str()) { arg.hide(true).conflicts_with("files") } else { arg }),
)]
pub struct Build {
    /// The agent that builds and fixes, as AGENT or AGENT:MODEL
    #[arg(long, value_name = "AGENT")]
    implementer: Option<String>,
    /// Plan steps first; with --jobs, steps that share no file run in parallel
    #[arg(long)]
    plan: bool,
    /// A check for steps; the plan replaces {} with a path or a test name; repeatable
    #[arg(long = "step-check", value_name = "COMMAND", requires = "plan")]
    step_checks: Vec<String>,
    #[command(flatten)]
    metric: MetricArgs,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args)]
struct MetricArgs {
    /// Keep a turn only if it improves the number on this command's last line
    #[arg(long, value_name = "COMMAND", requires = "direction", conflicts_with = "plan")]
    metric: Option<String>,
    /// Lower is better
    #[arg(long)]
    minimize: bool,
    /// Higher is better
    #[arg(long)]
    maximize: bool,
    /// Measure this many times; each value must beat the median of the last accepted values
    #[arg(long, value_name = "N", default_value = "1", requires = "metric", value_parser = super::options::parse_positive_count)]
    replicates: NonZero<usize>,
}

impl Build {
    pub fn run(self, context: &Context) -> Result<CommandOutcome> {
        let MetricArgs { metric, maximize, replicates, .. } = self.metric;
        let metric = metric.map(|command| Metric {
            command,
            maximize,
            replicates: replicates.get(),
            measured: Vec::new(),
        });
        let options = BuildOptions {
            implementer: self.implementer,
            plan: self.plan,
            step_checks: self.step_checks,
            metric,
        };
        build::build_spec(context, self.run.into(), &options)
    }
}
