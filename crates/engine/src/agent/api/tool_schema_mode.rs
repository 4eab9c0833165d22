//! How a request combines tools with the reply schema, for servers that support only some forms.

use crate::agent::AgentError;

/// Phrases with which a server says that it lacks a feature, as opposed to failing in its use.
const UNSUPPORTED_PATTERNS: [&str; 9] = [
    "support",
    "requires",
    "not allowed",
    "not permitted",
    "not enabled",
    "not implemented",
    "unknown",
    "unrecognized",
    "unexpected keyword",
];
const TOOL_PATTERNS: [&str; 2] = ["tool", "function"];
const SCHEMA_PATTERNS: [&str; 5] =
    ["response_format", "schema", "grammar", "json mode", "response mime type"];

/// If the server rejects a mode, a later one is tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ToolSchemaMode {
    Combined,
    /// Tools first, then the schema alone if the reply does not match it.
    Sequential,
    /// Tools, with only the prompt to describe the reply.
    ToolsOnly,
    SchemaOnly,
    /// No tools and no schema: only the prompt describes the reply.
    PromptOnly,
}

impl ToolSchemaMode {
    pub fn offers_tools(self) -> bool {
        matches!(self, Self::Combined | Self::Sequential | Self::ToolsOnly)
    }

    pub fn sends_schema(self, may_call_tools: bool) -> bool {
        match self {
            Self::Combined | Self::SchemaOnly => true,
            Self::Sequential => !may_call_tools,
            Self::ToolsOnly | Self::PromptOnly => false,
        }
    }

    /// The mode to try next, if `error` is the server's rejection of the request's schema, or says
    /// that the server does not support its tools.
    pub fn select_fallback(self, error: &AgentError, may_call_tools: bool) -> Option<Self> {
        // llama.cpp answers 500 to a feature that it was started without.
        let message = match error {
            AgentError::Rejected(message) => message.to_lowercase(),
            AgentError::Unavailable(message) if message.starts_with("HTTP 500") => {
                message.to_lowercase()
            }
            _ => return None,
        };
        let mentions = |patterns: &[&str]| patterns.iter().any(|pattern| message.contains(pattern));
        let rejects_tools =
            may_call_tools && mentions(&TOOL_PATTERNS) && mentions(&UNSUPPORTED_PATTERNS);
        let rejects_schema = self.sends_schema(may_call_tools) && mentions(&SCHEMA_PATTERNS);
        match self {
            Self::Combined if rejects_schema => Some(Self::Sequential),
            Self::Sequential if rejects_schema => Some(Self::ToolsOnly),
            Self::SchemaOnly if rejects_schema => Some(Self::PromptOnly),
            Self::Combined | Self::Sequential if rejects_tools => Some(Self::SchemaOnly),
            Self::ToolsOnly if rejects_tools => Some(Self::PromptOnly),
            _ => None,
        }
    }
}
