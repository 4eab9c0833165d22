//! Counts every call of one calibration, confirmations and reviews alike, against its limits.

use std::cell::RefCell;
use std::time::Instant;

use ledger_schema::Usage;
use review_core::ledger::limits::{Limit, Limits, ResourceUsage};

/// An error that pauses a calibration, with no loss of state.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Pause(pub String);

impl From<Limit> for Pause {
    fn from(limit: Limit) -> Self {
        Self(limit.to_string())
    }
}

pub struct UsageMeter {
    limits: Limits,
    started_at: Instant,
    state: RefCell<MeterState>,
}

#[derive(Default)]
struct MeterState {
    finished_calls: Vec<Usage>,
    running_count: usize,
}

impl UsageMeter {
    pub fn new(limits: Limits) -> Self {
        let limits = Limits { rounds: None, ..limits };
        Self { limits, started_at: Instant::now(), state: RefCell::default() }
    }

    /// Counts one more call and returns the limits that remain for it, unless a limit forbids it.
    pub fn start_call(&self) -> Result<Limits, Pause> {
        let mut state = self.state.borrow_mut();
        let mut used = ResourceUsage::from_usages(&state.finished_calls, self.started_at.elapsed());
        used.calls += state.running_count;
        if let Some(limit) = used.find_reached_limit(self.limits, 0) {
            return Err(limit.into());
        }
        state.running_count += 1;
        Ok(used.remaining_limits(self.limits))
    }

    /// Replaces one started call with `usages`: its own, and that of each retry.
    pub fn finish_call(&self, usages: impl IntoIterator<Item = Usage>) {
        let mut state = self.state.borrow_mut();
        state.running_count -= 1;
        state.finished_calls.extend(usages);
    }

    pub fn get_deadline(&self) -> Option<Instant> {
        self.started_at.checked_add(self.limits.time)
    }
}
