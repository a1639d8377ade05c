//! Key rotations in a log. These checks can only make verification fail: a handover never makes a new key
//! trusted.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::{Damage, DamageKind, Hash, Links, SignedCheckpoint, SigningKey, VerifierKey};

const WAY_FORWARD: &str = "Confirm the new key with the log's owner, then give it as --key, and the \
                           checkpoints that you hold as --checkpoint";

/// The `old` key's signature on the statement that `new` replaces it, after the record with the hash `prev`.
pub(crate) fn handover(old: &SigningKey, prev: &Hash, new: &VerifierKey) -> String {
    BASE64.encode(old.signature(&statement(&hex::encode(prev), &new.to_string())))
}

/// The text that a handover signs. Its second line is too long to be a tree size, so it cannot be mistaken
/// for a checkpoint.
fn statement(prev: &str, new_key: &str) -> String {
    format!("seamgate key handover\n{prev}\n{new_key}\n")
}

/// Follows a log's rotations.
pub(super) struct KeyRotations {
    checkpoint: Option<SignedCheckpoint>,
    given: Option<VerifierKey>,
    /// The key that the auditor gave, or the latest key that an unbroken series of handovers leads to from
    /// it.
    vouched: Option<VerifierKey>,
    /// The last rotation's `seq`, and its key unless that is malformed.
    last: Option<(u64, Option<VerifierKey>)>,
}

impl KeyRotations {
    pub(super) fn new(checkpoint: Option<SignedCheckpoint>, given: Option<VerifierKey>) -> Self {
        Self { checkpoint, vouched: given.clone(), given, last: None }
    }

    pub(super) fn note(&mut self, links: &Links<'_>) {
        let Some(named) = links.new_key else { return };
        let key = named.parse().ok();
        let signature = links.handover.and_then(|text| BASE64.decode(text).ok()).unwrap_or_default();
        if self.vouched.as_ref().is_some_and(|old| old.signed(&statement(links.prev, named), &signature)) {
            self.vouched.clone_from(&key);
        }
        self.last = Some((links.seq, key));
    }

    pub(super) fn notice(&self) -> Option<String> {
        self.last.as_ref().map(|(seq, _)| format!("the log's key was last rotated at record {seq}"))
    }

    /// Checks which key signed the checkpoint. Call this after every record has been passed to
    /// [`Self::note`].
    pub(super) fn damage(&self) -> Option<Damage> {
        let signed_by = |key: &VerifierKey| self.checkpoint.as_ref().is_some_and(|own| own.is_signed_by(key));
        let (kind, message) = match &self.last {
            Some((seq, key)) if !key.as_ref().is_some_and(signed_by) => (
                DamageKind::BadCheckpoint,
                format!(
                    "the checkpoint is not signed by the key that record {seq} put in force; a retired key \
                     may have been stolen"
                ),
            ),
            _ if self.given.as_ref().is_none_or(signed_by) => return None,
            Some((seq, Some(key))) => {
                let evidence = if self.vouched.as_ref() == Some(key) {
                    "Signed handovers lead to it from the key given, though a thief of that key could sign them too"
                } else {
                    "No handover here leads to it from the key given, so anyone could have written this"
                };
                let message = format!("the key was rotated: since record {seq} it is {key}. {evidence}");
                (DamageKind::KeyRotated, format!("{message}. {WAY_FORWARD}"))
            }
            _ => (
                DamageKind::WrongKey,
                format!(
                    "wrong key: the log lists the key given, but another signed it. If the key was rotated, \
                     that was before these records. {WAY_FORWARD}"
                ),
            ),
        };
        Some(Damage::overall(kind, message))
    }
}
