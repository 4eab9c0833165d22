//! Resolves the user's arguments and checkout to a subject, its ledger and its text.

pub mod audit;
pub mod checkout_state;
pub mod content;
pub mod exclusions;
mod images;
pub mod inheritance;
mod line_numbers;
mod lock_file;
pub mod lookup;
pub mod parts;
pub mod project_rules;
pub mod repo_context;
pub mod resolve;
pub mod rewrites;
pub mod secret_scan;
pub mod snapshot;
pub mod source_excerpt;
pub mod undelivered;

pub use self::repo_context::{RepoContext, read_named_file};
