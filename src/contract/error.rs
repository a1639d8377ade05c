use std::fmt::Display;

/// Why something could not be done. The text names the cause and, where there is one, the remedy.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    nuance: Option<ErrorDetail>,
    outage: Option<Outage>,
    message: String,
}

/// What a door needs to know, beyond whose fault it is, to pick a status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorDetail {
    /// The request names something that does not exist.
    Missing,
    /// Nothing is broken, but what the request names is in the wrong state.
    Conflict,
}

/// How the store failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outage {
    Unavailable,
    /// The store's file is damaged, so retrying will not help.
    Corruption,
    /// The connection broke during a commit, which may have happened.
    CommitInDoubt,
}

/// Whose fault an [`Error`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The configuration or a policy is wrong.
    Config,
    /// The request is malformed, or names something that does not exist.
    Usage,
    /// The request is well formed, but this principal may not make it.
    Forbidden,
    /// The store, a file or another system failed, or is in the wrong state.
    Failed,
}

impl Error {
    /// Whose fault this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the store could not be reached, locked, read or written. Nothing was decided, so the
    /// same request may succeed once the store is back.
    pub fn is_outage(&self) -> bool {
        self.outage.is_some()
    }

    pub(crate) fn is_corruption(&self) -> bool {
        self.outage == Some(Outage::Corruption)
    }

    pub(crate) fn is_commit_in_doubt(&self) -> bool {
        self.outage == Some(Outage::CommitInDoubt)
    }

    pub(crate) fn outage(message: impl Display) -> Self {
        Self { outage: Some(Outage::Unavailable), ..Self::failed(message) }
    }

    pub(crate) fn corruption(message: impl Display) -> Self {
        Self { outage: Some(Outage::Corruption), ..Self::failed(message) }
    }

    pub(crate) fn commit_in_doubt(message: impl Display) -> Self {
        Self { outage: Some(Outage::CommitInDoubt), ..Self::failed(message) }
    }

    pub(crate) fn config(message: impl Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn forbidden(message: impl Display) -> Self {
        Self::new(ErrorKind::Forbidden, message)
    }

    pub(crate) fn failed(message: impl Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub(crate) fn missing(message: impl Display) -> Self {
        Self { nuance: Some(ErrorDetail::Missing), ..Self::usage(message) }
    }

    pub(crate) fn conflict(message: impl Display) -> Self {
        Self { nuance: Some(ErrorDetail::Conflict), ..Self::failed(message) }
    }

    pub(crate) fn nuance(&self) -> Option<ErrorDetail> {
        self.nuance
    }

    /// Prefixes the message with what was being done.
    pub(crate) fn about(self, doing: impl Display) -> Self {
        Self { outage: self.outage, ..Self::new(self.kind, format!("{doing}: {}", self.message)) }
    }

    fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = message.to_string();
        Self { kind, nuance: None, outage: None, message }
    }
}
