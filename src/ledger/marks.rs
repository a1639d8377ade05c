//! Provenance marks: keyed digests of the pieces of text that a session has seen.

use serde::{Deserialize, Serialize};

/// The call that a mark came from. Empty for the user's words.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub tool: String,
    pub call: String,
    /// The address of whoever wrote that part of the result, or empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub author: String,
}

impl Origin {
    pub(crate) fn new(tool: impl Into<String>, call: impl Into<String>) -> Self {
        Self { tool: tool.into(), call: call.into(), author: String::new() }
    }
}

/// The kind of a mark. Both the numbers and the names are stored, so neither may change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MarkClass {
    User = 0,
    Trusted = 1,
    Untrusted = 2,
    /// What the agent has sent to other systems since it read untrusted content.
    Written = 3,
    /// A fact about the whole session, such as that it has read private data.
    Flag = 4,
    /// The sensitive values of a call that a person approved.
    Approved = 5,
}

/// The number of a class, and then a digest.
pub(crate) type Mark = [u8; 17];

/// The marks of one message, result or call. They are saved as one row, however many there are.
#[derive(Debug, Clone, Default)]
pub(crate) struct MarkSet {
    pub origin: Origin,
    /// Sorted.
    pub marks: Vec<Mark>,
}

impl MarkClass {
    const ALL: [Self; 6] =
        [Self::User, Self::Trusted, Self::Untrusted, Self::Written, Self::Flag, Self::Approved];

    pub(crate) fn of([number, ..]: &Mark) -> Option<Self> {
        Self::ALL.get(usize::from(*number)).copied()
    }

    pub(crate) fn mark(self, digest: [u8; 16]) -> Mark {
        let mut mark = [self as u8; 17];
        let [_, rest @ ..] = &mut mark;
        *rest = digest;
        mark
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Trusted => "trusted",
            Self::Untrusted => "untrusted",
            Self::Written => "written",
            Self::Flag => "flag",
            Self::Approved => "approved",
        }
    }

    /// Whether a text that is marked again takes the later origin. Untrusted content must gain
    /// nothing by being repeated somewhere more respectable.
    pub(crate) fn keeps_latest_origin(self) -> bool {
        self == Self::Trusted
    }
}

impl MarkSet {
    pub(crate) fn contains(&self, mark: &Mark) -> bool {
        self.marks.binary_search(mark).is_ok()
    }
}
