//! Legal holds: what nobody may erase, and retention must leave, until the hold is released.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::erase::{self, Target};
use crate::audit::Kind;
use crate::contract::text::clipped;
use crate::contract::{Error, Principal, Result};
use crate::gate::{Gate, Scope};
use crate::store::new_ordered_id;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub id: String,
    pub target: Target,
    pub by: String,
    pub at: DateTime<Utc>,
    pub reason: String,
}

/// Oldest first.
pub(crate) fn list(gate: &Gate) -> Result<Vec<Hold>> {
    gate.store().read(|tx| tx.holds())
}

/// It also covers the records that are written from now on.
pub(crate) fn place(gate: &Gate, target: Target, by: &Principal, reason: &str) -> Result<Hold> {
    target.check(gate)?;
    let id = new_ordered_id("hold")?;
    let (hold, _) = gate.transact(&Scope::of(by.clone()), |work| {
        work.actor.require_whole_deployment("a legal hold")?;
        let (id, target, at) = (id.clone(), target.clone(), work.tx.now);
        let hold = Hold { id, target, by: by.id.clone(), at, reason: reason.into() };
        work.tx.save_hold(&hold.id, &hold)?;
        erase::abandon_unfinished(work.tx)?;
        work.record(Kind::Hold, "placed", json!({"hold": hold, "by": by})).map(|()| hold)
    })?;
    Ok(hold)
}

pub(crate) fn release(gate: &Gate, id: &str, by: &Principal, reason: &str) -> Result<Hold> {
    let (hold, _) = gate.transact(&Scope::of(by.clone()), |work| {
        work.actor.require_whole_deployment("a legal hold")?;
        let hold = work.tx.holds::<Hold>()?.into_iter().find(|hold| hold.id == id).ok_or_else(|| {
            Error::usage(format!(
                "there is no hold {}; `seamgate audit hold --list` shows them",
                clipped(id, 80)
            ))
        })?;
        work.tx.delete_hold(id)?;
        let payload = json!({"hold": {"id": id, "target": hold.target, "reason": reason}, "by": by});
        work.record(Kind::Hold, "released", payload).map(|()| hold)
    })?;
    Ok(hold)
}
