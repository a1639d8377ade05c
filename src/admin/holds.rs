//! Legal holds: what nobody may erase, and retention must leave, until the hold is released.

use serde_json::json;

use super::erase::{self, Hold, Target};
use crate::audit::Kind;
use crate::contract::text::clipped;
use crate::contract::{Error, Principal, Result};
use crate::gate::{Gate, Scope};
use crate::store::new_ordered_id;

/// Oldest first.
pub(crate) fn list(gate: &Gate) -> Result<Vec<Hold>> {
    gate.store().read(|tx| tx.holds())
}

/// Places a legal hold. It also covers records that are written later.
pub(crate) fn place(gate: &Gate, target: Target, by: &Principal, reason: &str) -> Result<Hold> {
    target.check(gate)?;
    let id = new_ordered_id("hold")?;
    let (hold, _) = gate.transact(&Scope::of(by.clone()), |work| {
        work.actor.require_whole_deployment("a legal hold")?;
        let id = id.clone();
        let target = target.clone();
        let at = work.tx.now;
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
