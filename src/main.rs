//! The `review` binary: arguments, terminal I/O, exit codes and the MCP server.

mod cli;
mod mcp;

fn main() -> std::process::ExitCode {
    cli::run()
}
