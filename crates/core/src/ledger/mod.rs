//! Queries and updates of a ledger that every other rule builds on.

pub mod budget;
pub mod floor;
pub mod interventions;
pub mod limits;
pub mod passes;
pub mod revisions;
pub mod rounds;
