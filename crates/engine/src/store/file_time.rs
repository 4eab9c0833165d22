//! Conversion of file times to timestamps.

use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;

pub fn to_timestamp(time: SystemTime) -> Timestamp {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    Timestamp::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(Timestamp::MAX)
}
