//! A string type for text that must be escaped before it is displayed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Text from a model or a user, stored exactly as written.
///
/// The text may contain terminal escapes or markup. The type does not implement `Display`, so that
/// printing it without first escaping it for its destination does not compile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct UntrustedText(String);

impl UntrustedText {
    /// The text, unescaped.
    pub fn verbatim(&self) -> &str {
        &self.0
    }
}

impl From<String> for UntrustedText {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for UntrustedText {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}
