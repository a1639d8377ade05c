//! A proof as one JSON file, which is checked with nothing but a verifier key.

use serde::{Deserialize, Serialize};

use super::payload::{self, Found};
use super::{
    Checkpoint, DOCUMENT_BYTES, Damage, DamageKind, FORMAT_VERSION, Hash, Links, PAYLOAD_BYTES, Path,
    RECORD_BYTES, SignedCheckpoint, VerifierKey, from_hex, leaf_hash,
};

/// Quoting as a JSON string at most doubles each part.
pub(crate) const PROOF_BYTES: usize = 2 * (PAYLOAD_BYTES + RECORD_BYTES + 3 * DOCUMENT_BYTES);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Proof {
    format: u32,
    #[serde(flatten)]
    claim: Claim,
    hashes: Vec<String>,
    checkpoint: String,
}

/// What a proof says of the log that its checkpoint signs. Unknown fields are refused, so that
/// nothing unchecked can travel in a proof that passes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Claim {
    Inclusion {
        record: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        payload: Option<Opening>,
    },
    Consistency {
        from: String,
    },
}

/// The salt and the payload that open a record's commitment.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Opening {
    pub salt: String,
    pub body: String,
}

/// What a valid proof showed.
pub(crate) enum Proved<'a> {
    Inclusion { log: Checkpoint, seq: u64, record: &'a str, body: Option<&'a str> },
    Consistency { log: Checkpoint, from: Checkpoint },
}

impl Proof {
    pub(crate) fn new(claim: Claim, hashes: &[Hash], checkpoint: &SignedCheckpoint) -> Self {
        let hashes = hashes.iter().map(hex::encode).collect();
        Self { format: FORMAT_VERSION, claim, hashes, checkpoint: checkpoint.to_text() }
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Damage> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        // serde's own message could quote a secret from a file that was named by mistake.
        let malformed = |error: serde_json::Error| {
            let (line, column) = (error.line(), error.column());
            bad(format!("this is not a proof from `seamgate audit prove` (line {line}, column {column})"))
        };
        match serde_json::from_slice(bytes).map_err(malformed)? {
            Versioned { format: FORMAT_VERSION } => serde_json::from_slice(bytes).map_err(malformed),
            Versioned { format } => Err(bad(format!(
                "the proof names format {format}, and this seamgate reads {FORMAT_VERSION}; if that is right, upgrade"
            ))),
        }
    }

    /// Each checkpoint must be signed by one of `keys`, and one of them must be `held`, if given.
    pub(crate) fn check(
        &self,
        keys: &[VerifierKey],
        held: Option<&Checkpoint>,
    ) -> Result<Proved<'_>, Damage> {
        let log = open(&self.checkpoint, "the checkpoint", keys)?;
        let hashes: Option<Vec<_>> = self.hashes.iter().map(|hash| from_hex(hash.as_bytes())).collect();
        let hashes =
            hashes.ok_or_else(|| bad("one of the proof's hashes is not 64 lower-case hex digits"))?;
        let proved = match &self.claim {
            Claim::Inclusion { record, payload } => included(record, payload.as_ref(), &hashes, log)?,
            Claim::Consistency { from } => {
                continued(open(from, "the earlier checkpoint", keys)?, &hashes, log)?
            }
        };
        if held.is_some_and(|held| !proved.is_about(held)) {
            let message = "the proof is not about the checkpoint given; ask for one that is";
            return Err(Damage::overall(DamageKind::Forked, message));
        }
        Ok(proved)
    }
}

impl Proved<'_> {
    fn is_about(&self, held: &Checkpoint) -> bool {
        match self {
            Self::Inclusion { log, .. } => log == held,
            Self::Consistency { log, from } => log == held || from == held,
        }
    }
}

fn included<'a>(
    record: &'a str,
    opening: Option<&'a Opening>,
    hashes: &[Hash],
    log: Checkpoint,
) -> Result<Proved<'a>, Damage> {
    let Links { seq, payload: committed, .. } =
        Links::of(record.as_bytes()).ok_or_else(|| bad("the proof's record is not an audit record"))?;
    let leaf = leaf_hash(record.as_bytes());
    if !Path::inclusion(seq, log.size).is_some_and(|path| path.includes(hashes, &leaf, &log.root)) {
        let message = format!("record {seq} and the hashes do not lead to the checkpoint's root");
        return Err(Damage::at(DamageKind::BadProof, seq, message));
    }
    if let Some(Opening { salt, body }) = opening {
        let salt = from_hex(salt.as_bytes()).ok_or_else(|| payload::changed(seq, "has a malformed salt"))?;
        payload::check(seq, committed, Some(Found::Body { salt: &salt, body: body.as_bytes() }))?;
    }
    Ok(Proved::Inclusion { log, seq, record, body: opening.map(|opening| opening.body.as_str()) })
}

fn continued(from: Checkpoint, hashes: &[Hash], log: Checkpoint) -> Result<Proved<'static>, Damage> {
    if from.origin != log.origin {
        return Err(bad("the two checkpoints name different logs"));
    }
    if !Path::consistency(from.size, log.size)
        .is_some_and(|path| path.continues(hashes, &from.root, &log.root))
    {
        return Err(bad("the hashes do not lead from the earlier checkpoint's root to the later one's"));
    }
    Ok(Proved::Consistency { log, from })
}

fn open(text: &str, name: &str, keys: &[VerifierKey]) -> Result<Checkpoint, Damage> {
    let signed = SignedCheckpoint::parse(text.as_bytes())
        .map_err(|cause| Damage::overall(DamageKind::BadCheckpoint, format!("{name} is damaged: {cause}")))?;
    if !keys.iter().any(|key| signed.is_signed_by(key)) {
        let message = format!("{name} was signed by another key, or was changed");
        return Err(Damage::overall(DamageKind::WrongKey, message));
    }
    Ok(signed.body)
}

fn bad(message: impl Into<String>) -> Damage {
    Damage::overall(DamageKind::BadProof, message)
}
