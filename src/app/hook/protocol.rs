//! The stop hook's protocol, which Claude Code and Codex share.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use jiff::Timestamp;
use review_core::text;
use serde::Deserialize;
use serde_json::{Value, json};

/// Both agents replace a longer message with an excerpt: Claude Code above 10,000 characters, and
/// Codex above 2,500 tokens, which it counts as four bytes each.
pub const MAX_MESSAGE_BYTES: usize = 9_500;

/// The JSON that an agent sends to the hook when it attempts to stop.
#[derive(Deserialize)]
pub struct StopHookInput {
    pub session_id: String,
    /// Whether the agent continued because a hook blocked its stop, and not on a user's message.
    #[serde(default, rename = "stop_hook_active")]
    pub is_continuation: bool,
    pub last_assistant_message: Option<String>,
    model: Option<String>,
    transcript_path: Option<PathBuf>,
}

pub enum StopHookResponse {
    /// The agent continues with this prompt.
    Block(String),
    /// The agent stops, and the user sees this message.
    Allow(String),
    /// The agent stops, with no message.
    AllowSilently,
}

impl StopHookInput {
    /// The conversation's start time: the transcript's creation time, or else the current time.
    pub fn estimate_start_time(&self) -> Timestamp {
        let created =
            self.transcript_path.as_ref().and_then(|path| path.metadata().ok()?.created().ok());
        created.map_or_else(Timestamp::now, review_engine::store::file_time::to_timestamp)
    }

    /// The model's name, from the transcript if the input omits it.
    pub fn find_model_name(&self) -> Option<String> {
        let read_from_transcript = || {
            let lines = BufReader::new(File::open(self.transcript_path.as_ref()?).ok()?).lines();
            let entries =
                lines.map_while(Result::ok).filter_map(|line| serde_json::from_str(&line).ok());
            entries
                .filter_map(|entry: Value| entry["message"]["model"].as_str().map(str::to_owned))
                // Claude Code logs its own notices with a model name in angle brackets.
                .filter(|name| !name.starts_with('<'))
                .last()
        };
        self.model.clone().or_else(read_from_transcript)
    }
}

impl StopHookResponse {
    pub fn not_passed(reason: impl Display) -> Self {
        Self::Allow(format!("not passed: {reason}"))
    }

    pub fn to_json(&self) -> Option<Value> {
        match self {
            Self::Block(prompt) => Some(json!({ "decision": "block", "reason": prompt })),
            Self::Allow(message) => {
                let message = text::truncate_end(message, MAX_MESSAGE_BYTES);
                Some(json!({ "systemMessage": format!("review: {message}") }))
            }
            Self::AllowSilently => None,
        }
    }
}
