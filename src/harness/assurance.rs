//! How far the log can be relied on: its key, its checkpoints and its verification. These concern the
//! whole deployment, so no tenant is applied.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::audit::{Trust, Verification, VerifierKey};
use crate::auditor::{self, Destinations, Reader, Signed, Status, VerifyOptions};
use crate::contract::{Result, json};
use crate::gate::Gate;
use crate::replay::{ReplayOptions, replay_log};

const LAST_VERIFICATION: &str = "console_verification";

/// The result of the last verification. It is kept in the store, so that no console page has to read the
/// whole log.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedVerification {
    pub at: DateTime<Utc>,
    pub records: u64,
    pub damage: Option<String>,
    #[serde(default)]
    pub damaged_record: Option<u64>,
    pub proved: Vec<String>,
    pub not_proved: Vec<String>,
}

pub(crate) fn verifier_key(gate: &Gate) -> Result<VerifierKey> {
    auditor::verifier_key(gate.store())
}

pub(crate) fn sign_checkpoint(gate: &Gate) -> Result<Signed> {
    auditor::checkpoint(gate.store())
}

pub(crate) fn status(gate: &Gate, destinations: &Destinations) -> Result<Status> {
    auditor::status(gate.store(), destinations)
}

/// With `replay`, each decision is also made again.
pub(crate) fn verify(gate: &Gate, trust: Trust, replay: bool) -> Result<Verification> {
    let verify = |reader: Reader<'_>| {
        auditor::verify_store(gate.store(), &VerifyOptions { trust, reader, ..Default::default() })
    };
    if replay { replay_log(&ReplayOptions::default(), verify) } else { verify(Reader::default()) }
}

/// Verifies the log and saves the result. The log must also be consistent with any checkpoints that were
/// published to a folder.
pub(crate) fn verify_and_save(gate: &Gate, destinations: &Destinations) -> Result<()> {
    let folder =
        destinations.folder.clone().filter(|folder| auditor::largest_published_size(folder).is_some());
    let trust = Trust { checkpoints: auditor::read_checkpoints(folder.as_slice())?, ..Trust::default() };
    let report = verify(gate, trust, false)?;
    let saved = SavedVerification {
        at: gate.store().now(),
        records: report.records,
        damaged_record: report.damage.as_ref().and_then(|damage| damage.seq),
        damage: report.damage.map(|damage| damage.to_string()),
        proved: report.proved,
        not_proved: report.not_proved,
    };
    gate.store().write(|tx| tx.set_meta(LAST_VERIFICATION, &json::of(&saved).to_string()))
}

pub(crate) fn saved_verification(gate: &Gate) -> Result<Option<SavedVerification>> {
    let saved = gate.store().read(|tx| tx.meta(LAST_VERIFICATION))?;
    Ok(saved.and_then(|text| serde_json::from_str(&text).ok()))
}
