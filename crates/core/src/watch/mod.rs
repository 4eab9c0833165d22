//! The state machine of `review watch`: which job each pull request needs, and when it may start.
//!
//! The current time is always a parameter, and all persistent state is in one [`WatchState`].

mod classify;
pub mod limits;
pub mod pull_request;
pub mod queue;
pub mod rate_limit;
pub mod record;
pub mod state;
#[cfg(test)]
mod tests;

pub use self::classify::{PullRequestState, StateReason, classify_pull_request};
pub use self::limits::WatchLimits;
pub use self::pull_request::{
    Ci, Event, Mergeability, PullRequestDetail, PullRequestSummary, WatchMode,
};
pub use self::rate_limit::POLL_INTERVAL;
pub use self::record::{Job, JobOutcome, JobResult, PullRequestRecord};
pub use self::state::WatchState;
