//! What operators do to a store, apart from deciding: tokens, pinned definitions, and erasure.
//! Each change commits with its record.

pub(crate) mod erase;
pub(crate) mod holds;
pub(crate) mod pins;
pub(crate) mod tokens;
