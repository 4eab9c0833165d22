//! One run of the review loop, and the I/O that it needs: agents, git, workspaces and the store.
//!
//! This crate exists for the `review` binary and has no stable API.

pub mod agent;
pub mod certificate;
pub mod config;
pub mod error;
pub mod git;
pub mod http;
pub mod lessons;
pub mod os;
pub mod process;
pub mod prompt;
pub mod run;
pub mod sandbox;
pub mod secrets;
pub mod store;
pub mod subject;
pub mod sync;
pub mod workspace;
