//! Tests of the core rules: property tests over random event sequences, and unit tests of each
//! rule's edge cases.

mod builder;
mod building;
mod findings;
mod invariants;
mod matching;
mod next_step;
mod parameters;
mod pull_requests;
mod reconcile;
mod simulation;
mod stats;

use proptest::test_runner::{Config, RngSeed};

fn make_seeded_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() }
}
