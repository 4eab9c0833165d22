//! Errors that the user can act on. Any other error is a failure of git, an agent or the file
//! system.

/// An error message, with a hint that names the next step.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct UserError {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Invalid usage, configuration or input.
    Usage,
    /// An external dependency failed.
    Failure,
}

pub fn usage_error(message: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    UserError { kind: ErrorKind::Usage, message: message.into(), hint: hint.into() }.into()
}

pub fn failure_error(message: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    UserError { kind: ErrorKind::Failure, message: message.into(), hint: hint.into() }.into()
}

pub fn get_error_kind(error: &anyhow::Error) -> ErrorKind {
    error.downcast_ref::<UserError>().map_or(ErrorKind::Failure, |error| error.kind)
}

pub fn get_hint(error: &anyhow::Error) -> Option<&str> {
    error.downcast_ref::<UserError>().map(|error| error.hint.as_str())
}
