//! The use cases of `review`, its forge clients and its renderers. `docs/architecture.md` is the map.
//!
//! This library exists for the binary and has no stable API; `ledger-schema` does.

pub mod app;
pub mod forge;
#[cfg(test)]
mod fuzz;
pub mod report;
