//! Tests of the `review` binary, on real git repositories in a sealed environment.
//!
//! The agents are scripted, so these prove the loop and say nothing of review quality.

mod apis;
mod bad_input;
mod big_subjects;
mod browser;
mod budget;
mod build;
mod calibrate;
mod certificates;
mod chaos;
mod charts;
mod checks;
mod conformance;
mod convergence;
mod cost;
mod delivery;
mod digest;
mod exchange;
mod fallback;
mod false_pass;
mod forge_formats;
mod git_edges;
mod guards;
mod history;
mod identity;
mod independence;
mod lessons;
mod limits;
mod local_model;
mod official_sdks;
mod panels;
mod people;
mod pinning;
mod pull_requests;
mod real_clis;
mod reports;
mod seat;
mod secrets;
mod setup;
mod state;
mod stats;
mod stuck;
mod support;
mod trust;
mod visuals;
