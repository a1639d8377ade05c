//! Witnesses' keys and cosignatures, as in C2SP's tlog-cosignature.

use std::str::FromStr;

use chrono::{DateTime, Utc};

use super::note::COSIGNATURE;
use super::{SignedCheckpoint, VerifierKey};

/// The public key of a witness, written `name+id+key`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct WitnessKey(VerifierKey);

/// The witnesses that someone trusts, and how many of them must have cosigned.
#[derive(Debug, Clone, Default)]
pub(crate) struct Witnesses {
    keys: Vec<WitnessKey>,
    quorum: usize,
}

impl FromStr for WitnessKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.parse::<VerifierKey>().is_ok() {
            return Err("it is a log's key (type 1), and a witness cosigns with a key of type 4");
        }
        VerifierKey::parse(text, COSIGNATURE).map(Self)
    }
}

impl WitnessKey {
    pub(crate) fn name(&self) -> &str {
        self.0.name()
    }

    /// When this witness cosigned `checkpoint` by its own clock, if it did.
    pub(crate) fn cosigned(&self, checkpoint: &SignedCheckpoint) -> Option<DateTime<Utc>> {
        let (seconds, signature) = checkpoint.note.signature_of(&self.0)?.split_first_chunk()?;
        let seconds = u64::from_be_bytes(*seconds);
        let message = format!("cosignature/v1\ntime {seconds}\n{}", checkpoint.note.text);
        self.0.signed(&message, signature).then(|| DateTime::from_timestamp(seconds.try_into().ok()?, 0))?
    }

    /// Returns `checkpoint` with this witness's cosignature added, if `answer` has a valid one. Other lines
    /// of `answer` are ignored.
    pub(crate) fn add_cosignature(
        &self,
        checkpoint: &SignedCheckpoint,
        answer: &str,
    ) -> Option<SignedCheckpoint> {
        let text = checkpoint.to_text();
        let with = |line: &str| SignedCheckpoint::parse(format!("{text}{line}\n").as_bytes()).ok();
        answer.lines().filter_map(with).find(|cosigned| self.cosigned(cosigned).is_some())
    }
}

impl Witnesses {
    /// With no `quorum`, every witness must cosign.
    pub(crate) fn new(keys: Vec<WitnessKey>, quorum: Option<usize>) -> Result<Self, String> {
        for (index, key) in keys.iter().enumerate() {
            let is_same =
                |other: &WitnessKey| other.0.has_same_material(&key.0) || other.name() == key.name();
            if keys.iter().take(index).any(is_same) {
                return Err(format!(
                    "the witness {} is given twice; give each name and key once",
                    key.name()
                ));
            }
        }
        match quorum {
            Some(quorum) if !(1..=keys.len()).contains(&quorum) => {
                Err(format!("the quorum must be from 1 to the number of witnesses, which is {}", keys.len()))
            }
            _ => Ok(Self { quorum: quorum.unwrap_or(keys.len()), keys }),
        }
    }

    pub(crate) fn keys(&self) -> &[WitnessKey] {
        &self.keys
    }

    /// 0 if there are no witnesses.
    pub(crate) fn quorum(&self) -> usize {
        self.quorum
    }

    /// The name of each witness that has cosigned `checkpoint`, and when it did.
    pub(crate) fn of(&self, checkpoint: &SignedCheckpoint) -> Vec<(&str, DateTime<Utc>)> {
        self.keys.iter().filter_map(|key| Some((key.name(), key.cosigned(checkpoint)?))).collect()
    }
}
