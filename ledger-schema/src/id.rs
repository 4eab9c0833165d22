//! Identifiers, which are validated when they are parsed.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The error returned when a string is not a valid identifier.
#[derive(Debug, thiserror::Error)]
#[error("{found:?} is not {expected}")]
pub struct IdError {
    found: String,
    expected: &'static str,
}

/// Serializes a type through `Display` and deserializes it through `FromStr`.
macro_rules! stored_as_string {
    ($name:ident, $pattern:expr) => {
        impl TryFrom<String> for $name {
            type Error = IdError;

            fn try_from(text: String) -> Result<Self, IdError> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.to_string()
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": "string", "pattern": $pattern })
            }
        }
    };
}

macro_rules! hash {
    ($(#[$doc:meta])* $name:ident, $expected:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name(String);

        impl $name {
            /// The full hexadecimal string.
            pub fn as_str(&self) -> &str {
                &self.0
            }

            /// The first 10 digits, for display.
            pub fn short(&self) -> &str {
                &self.0[..10]
            }
        }

        impl FromStr for $name {
            type Err = IdError;

            fn from_str(text: &str) -> Result<Self, IdError> {
                let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
                if is_hex && matches!(text.len(), 40 | 64) {
                    Ok(Self(text.to_owned()))
                } else {
                    Err(IdError { found: text.to_owned(), expected: $expected })
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        stored_as_string!($name, "^[0-9a-f]{40}([0-9a-f]{24})?$");
    };
}

hash!(
    /// The full id of a git commit, in SHA-1 or SHA-256.
    CommitId,
    "a full commit id"
);
hash!(
    /// The full id of a git tree.
    TreeId,
    "a full tree id"
);
hash!(
    /// The SHA-256 of a file, or of a value's compact JSON.
    Digest,
    "a digest"
);

impl Digest {
    /// The digest of `value`, serialized as compact JSON.
    pub fn from_value(value: &impl Serialize) -> Self {
        let json = serde_json::to_vec(value).expect("digested values have string keys");
        Self::from_bytes(&json)
    }

    /// The digest of `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(hex::encode(Sha256::digest(bytes)))
    }
}

/// A finding's stable identifier: `F1`, `F2` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct FindingId(pub u32);

impl FromStr for FindingId {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let number = text.trim().strip_prefix(['F', 'f']).and_then(|digits| digits.parse().ok());
        number
            .map(Self)
            .ok_or_else(|| IdError { found: text.to_owned(), expected: "a finding id such as F3" })
    }
}

impl fmt::Display for FindingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "F{}", self.0)
    }
}

stored_as_string!(FindingId, "^F[0-9]+$");
