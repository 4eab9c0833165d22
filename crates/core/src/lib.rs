//! The rules of the review loop, as pure functions of a ledger.
//!
//! [`convergence::next`] decides the next step, and the `record` functions store its result.
//! Nothing here reads a clock, a file or a repository, so a resumed run decides as the first did.
//! This crate exists for the `review` binary and has no stable API.

pub mod convergence;
pub mod describe;
pub mod encoding;
pub mod file_kind;
pub mod findings;
pub mod fix_commits;
pub mod guards;
pub mod intervention;
pub mod ledger;
pub mod lessons;
pub mod pricing;
pub mod reconcile;
pub mod slash_commands;
pub mod stats;
pub mod status;
#[cfg(test)]
mod tests;
pub mod text;
pub mod verdict;
pub mod watch;
