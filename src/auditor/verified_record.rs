//! What verification passes to a reader of the log.

use crate::contract::Result;

/// A record that extends the hash chain, with its checked payload.
pub(crate) struct VerifiedRecord<'a> {
    pub seq: u64,
    pub line: &'a [u8],
    pub body: Option<&'a [u8]>,
    /// False in an export without payloads.
    pub has_contents: bool,
    /// Gives the bundle with this digest.
    pub bundle: &'a dyn Fn(&str) -> Result<Vec<u8>>,
}
