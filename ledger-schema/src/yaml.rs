//! YAML serialization of a ledger. No other module depends on the file format.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Digest, FORMAT, Ledger};

/// The error returned when a text is not a ledger that this release can read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// A later release wrote the ledger.
    #[error("the ledger has format {0}, but this release reads only format {FORMAT}")]
    UnsupportedFormat(u32),
    /// The text is not YAML, or does not match the schema. The message includes the line number.
    #[error("{0}")]
    Malformed(String),
    /// The final `digest` line is missing.
    #[error("the ledger is truncated: its final `digest` line is missing")]
    Truncated,
    /// The ledger was edited after it was written.
    #[error("the ledger's content does not match its `digest`: the file was edited or truncated")]
    DigestMismatch,
    /// The values under this top-level key are inconsistent with the rest of the ledger.
    #[error("the key `{0}` is inconsistent with the rest of the ledger")]
    InvalidField(&'static str),
}

impl Ledger {
    /// Parses a ledger, and verifies its digest and its consistency.
    pub fn from_yaml(text: &str) -> Result<Self, ReadError> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }

        let mut ledger = match parse::<Self>(text) {
            Ok(ledger) if ledger.format == FORMAT => ledger,
            Ok(ledger) => return Err(ReadError::UnsupportedFormat(ledger.format)),
            Err(error) => {
                let unsupported =
                    parse::<Header>(text).ok().filter(|header| header.format != FORMAT);
                return Err(
                    unsupported.map_or(error, |header| ReadError::UnsupportedFormat(header.format))
                );
            }
        };
        let digest = ledger.digest.take().ok_or(ReadError::Truncated)?;
        if digest != Digest::from_value(&ledger) {
            return Err(ReadError::DigestMismatch);
        }
        ledger.find_invalid_field().map_or(Ok(ledger), |key| Err(ReadError::InvalidField(key)))
    }

    /// Serializes the ledger, with its digest as the last line.
    pub fn to_yaml(&self) -> String {
        // Folding long lines would be lossless, but would hide them from grep.
        let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
        let body = serde_saphyr::to_string_with_options(self, options)
            .expect("every type in a ledger is serializable as YAML");
        format!("{body}digest: \"{}\"\n", Digest::from_value(self))
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, ReadError> {
    // The parser's default budget rejects large ledgers. Without aliases, parsing takes linear time.
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
            max_aliases: 0,
            max_anchors: 0,
        }
    };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| ReadError::Malformed(error.to_string()))
}
