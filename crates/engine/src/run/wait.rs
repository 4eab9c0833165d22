//! `--wait`: sleeps until a subscription's usage limit resets.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use ledger_schema::CallOutcome;
use review_core::ledger::limits;

use super::{Engine, Progress};
use crate::process::runtime::{self, Interruption};

/// The delay after the first rejected call. Each further one multiplies it by [`BACKOFF_FACTOR`].
const INITIAL_DELAY: Duration = Duration::from_secs(2);
const BACKOFF_FACTOR: u32 = 4;
const MAX_BACKOFF: Duration = Duration::from_mins(30);

impl Engine<'_> {
    /// Sleeps until `resets_at`, and at least for a delay that grows with each failed call, since
    /// not every agent reports that time. The sleep does not count toward the time limit. The error
    /// is the number of the signal that interrupted it.
    pub(super) async fn wait_for_usage_limit(
        &mut self,
        reason: &str,
        resets_at: Option<Timestamp>,
    ) -> Result<(), u8> {
        let until_reset =
            resets_at.and_then(|time| Timestamp::now().duration_until(time).try_into().ok());
        let delay = self.compute_backoff().max(until_reset.unwrap_or_default());
        self.save_unfinished_edits();
        // The ledger is saved again when the run ends, where an error is reported.
        self.save_ledger().ok();
        self.emit_progress(Progress::Waiting { reason, delay });
        let started = Instant::now();
        let sleep = async {
            tokio::time::sleep(delay).await;
            Ok::<_, Infallible>(())
        };
        if let Err(Interruption::Signal(number)) = runtime::run_interruptible(None, sleep).await {
            return Err(number);
        }
        self.started += started.elapsed();
        Ok(())
    }

    fn compute_backoff(&self) -> Duration {
        let calls = limits::list_current_run_calls(&self.ledger).iter().rev();
        let earlier_failures = calls.take_while(|call| call.outcome == CallOutcome::Failed).skip(1);
        earlier_failures.fold(INITIAL_DELAY, |delay, _| MAX_BACKOFF.min(delay * BACKOFF_FACTOR))
    }
}
