//! The two checks of a string's contents whose cost is out of proportion to its length. Only drafts 4 to 7
//! make these checks. In later drafts, `format` and `contentMediaType` are annotations.

use serde_json::Value;

use super::instance::OBJECT_BYTES;
use super::meter::{self, Stopped};
use crate::contract::limits::REGEX_ARGUMENT_BYTES;

/// `format: regex`. Resolving named groups takes quadratic time, and cannot be interrupted.
pub(super) fn is_regex(text: &str) -> bool {
    if text.len() > REGEX_ARGUMENT_BYTES {
        meter::stop(Stopped::LongRegex);
    }
    meter::check_time();
    jsonschema_regex::is_valid_ecma_regex(text)
}

/// `contentMediaType: application/json`. Tiny objects take a hundred times their size once parsed.
pub(super) fn is_json(text: &str) -> bool {
    let cost = |byte| match byte {
        b'{' => OBJECT_BYTES,
        b'[' | b',' => size_of::<Value>(),
        _ => 1,
    };
    meter::allocate(text.bytes().map(cost).sum());
    serde_json::from_str::<Value>(text).is_ok()
}
