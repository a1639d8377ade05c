//! The vocabulary that every other module shares. Nothing here does I/O.

pub(crate) mod bulk;
mod business_key;
pub(crate) mod duration;
mod entry;
mod error;
pub(crate) mod fair;
pub(crate) mod field;
pub(crate) mod json;
pub(crate) mod limits;
mod lookup;
mod message;
pub(crate) mod pattern;
mod principal;
mod provenance;
mod seam;
pub(crate) mod stack;
pub(crate) mod text;
mod tool;
pub(crate) mod trace;

pub(crate) use business_key::business_key;
pub use entry::{EntryContent, SessionEntry, SessionInfo};
pub(crate) use error::ErrorDetail;
pub use error::{Error, ErrorKind};
pub use lookup::Lookup;
pub use message::{Message, Refusal, Reply, ToolCall, Usage};
pub use principal::{Identity, Principal};
pub(crate) use provenance::{Author, TracedSite, Trust};
pub use provenance::{Provenance, ResultFormat, Sensitivity, TracedValue, ValuePart, ValueSource};
pub use seam::{Seam, Verdict};
pub use tool::{Effect, ToolError, ToolResult, ToolSpec};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Locks a mutex, ignoring poisoning. No code in this crate leaves a value half changed when it panics.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
