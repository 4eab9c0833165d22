//! Statistics derived from ledgers, for reports and charts.

pub mod calibration;
pub mod growth;
pub mod round_stats;
pub mod scorecard;
pub mod summary;
pub mod trend;
