//! The audit format: records, the tree over them, and their verification. No I/O of its own.

mod checkpoint;
mod damage;
mod erasure;
mod lines;
mod manifest;
mod note;
mod path;
pub(crate) mod payload;
mod proof;
mod record;
mod replayed;
mod report;
mod rotation;
mod tree;
mod verifier;
mod walk;
mod witness;

pub(crate) use checkpoint::{Checkpoint, SignedCheckpoint};
pub use damage::{Damage, DamageKind};
pub(crate) use erasure::{SeqRange, extend};
pub(crate) use lines::{DOCUMENT_BYTES, Line, Lines, PAYLOAD_BYTES, RECORD_BYTES, as_written};
pub(crate) use manifest::{Manifest, Start};
pub(crate) use note::{SigningKey, VerifierKey};
pub(crate) use path::{Path, PathBuilder};
pub(crate) use proof::{Claim, Opening, PROOF_BYTES, Proof, Proved};
pub(crate) use record::{Entry, FORMAT_VERSION, Kind, Mode, Record, commitment};
pub use replayed::Replayed;
pub use report::Verification;
pub(crate) use rotation::handover;
pub(crate) use tree::{Hash, Tree, from_hex, leaf_hash};
pub(crate) use verifier::{Claims, Trust, Verifier};
pub(crate) use walk::{Links, ParsedLine};
pub(crate) use witness::{WitnessKey, Witnesses};
