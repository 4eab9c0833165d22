//! `review hook`.

use clap::{Args, ValueEnum};
use review::app::context::{CommandOutcome, Context};
use review::app::hook::HookClient;

use super::terminal;

#[derive(Args)]
pub struct Hook {
    /// The agent that runs the hook
    agent: HookAgent,
}

#[derive(Clone, Copy, ValueEnum)]
enum HookAgent {
    Claude,
    Codex,
}

impl Hook {
    /// Always exits 0: the calling agents interpret some other exit codes as "continue".
    pub fn run(self, context: &Context) -> CommandOutcome {
        let client = match self.agent {
            HookAgent::Claude => HookClient::Claude,
            HookAgent::Codex => HookClient::Codex,
        };
        client.handle_stop(context, std::io::stdin()).to_json().inspect(terminal::print_json);
        CommandOutcome::Done
    }
}
