//! `review doctor`.

use anyhow::Result;
use clap::Args;
use review::app::context::{CommandOutcome, Context};
use review::app::doctor;

#[derive(Args)]
pub struct Doctor {
    /// The agents to check, as AGENT or AGENT:MODEL [default: all]
    #[arg(value_name = "AGENT")]
    agents: Vec<String>,
    /// Call no model; only check for executables, logins and API keys
    #[arg(long)]
    offline: bool,
}

impl Doctor {
    pub fn run(self, context: &Context) -> Result<CommandOutcome> {
        doctor::check_agents(context, &self.agents, self.offline)
    }
}
