//! An incremental decoder for JSON Lines streams.

use serde_json::Value;

use super::{AgentError, MAX_REPLY_BYTES};

#[derive(Default)]
pub struct JsonLinesDecoder(Vec<u8>);

impl JsonLinesDecoder {
    /// Decodes the lines that `chunk` completes, skipping any that is not a JSON object.
    pub fn decode_chunk(&mut self, chunk: &[u8]) -> Result<Vec<Value>, AgentError> {
        let mut events = Vec::new();
        for part in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.0.extend(part);
            if self.0.len() > MAX_REPLY_BYTES {
                return Err(AgentError::OutputTooLarge);
            }
            if part.ends_with(b"\n") {
                events.extend(
                    serde_json::from_slice(&std::mem::take(&mut self.0))
                        .ok()
                        .filter(Value::is_object),
                );
            }
        }
        Ok(events)
    }
}
