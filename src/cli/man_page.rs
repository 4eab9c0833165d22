//! `review completions` and `review man`, both generated from the clap definitions.

use std::path::PathBuf;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use review::app::context::CommandOutcome;
use review_engine::error::usage_error;

use super::terminal;

pub fn print_completions(mut command: Command, shell: Shell) -> CommandOutcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "review", &mut script);
    terminal::print_bytes(&script);
    CommandOutcome::Done
}

pub fn write_man_pages(command: Command, directory: Option<PathBuf>) -> Result<CommandOutcome> {
    if let Some(directory) = directory {
        let result = std::fs::create_dir_all(&directory)
            .and_then(|()| clap_mangen::generate_to(command, &directory));
        result.map_err(|error| {
            usage_error(
                format!("cannot write man pages to {}: {error}", directory.display()),
                "Choose another directory",
            )
        })?;
    } else {
        let mut man_page = Vec::new();
        clap_mangen::Man::new(command).render(&mut man_page)?;
        terminal::print_bytes(&man_page);
    }
    Ok(CommandOutcome::Done)
}
