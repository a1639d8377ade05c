//! The audit format: records, the tree over them, and their verification. No I/O of its own.

mod record;
mod tree;

pub(crate) use record::{Entry, FORMAT_VERSION, Kind, Mode, Record, commitment};
pub(crate) use tree::{Hash, Tree, leaf_hash};
