//! The lifecycle of a finding: reporting, location, deduplication, visits and rulings.

pub mod anchor;
pub mod assignment;
pub mod author_update;
pub mod check_output;
pub mod decisions;
pub mod deduplication;
pub mod external;
pub mod inheritance;
pub mod match_review;
pub mod optional;
pub mod panel;
pub mod quote;
pub mod reviews;
pub mod similarity;
pub mod visits;
