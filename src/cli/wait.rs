//! Waiting for people to answer what a paused run has asked.

use std::time::Duration;

use super::context::cancelled_on_interrupt;
use super::output::{DIM, WAIT, diagnose};
use super::{Context, block_on};
use crate::contract::Result;
use crate::ledger::ApprovalStatus::{Expired, Pending};
use crate::store::Tx;

const INTERVAL: Duration = Duration::from_millis(250);

/// False if a request expires first, or the user interrupts. The run then stays paused.
pub(super) fn for_answers(context: &Context, run: &str) -> Result<bool> {
    let store = context.existing_store()?;
    block_on(async {
        let (stop, _signals) = cancelled_on_interrupt()?;
        let mut asked = store.read(|tx| tx.open_approvals())?;
        asked.retain(|approval| approval.status == Pending && approval.run.as_deref() == Some(run));
        for approval in asked.iter().filter(|_| !context.in_demo) {
            diagnose(DIM, "note", format!("waiting for {}, which needs {}", approval.id, approval.needs()));
        }
        let statuses = |tx: &Tx<'_>| -> Result<Vec<_>> {
            asked.iter().map(|old| Ok(tx.approval(&old.id)?.map(|now| now.status))).collect()
        };
        let mut warned = false;
        while stop.run_until_cancelled(tokio::time::sleep(INTERVAL)).await.is_some() {
            match store.read(statuses) {
                Ok(now) if now.contains(&Some(Expired)) => {
                    diagnose(
                        WAIT,
                        "note",
                        format!("nobody answered in time; `seamgate resume {run}` asks again"),
                    );
                    break;
                }
                Ok(now) if !now.contains(&Some(Pending)) => return Ok(true),
                Err(error) if !warned => {
                    warned = true;
                    diagnose(WAIT, "warning", format!("still waiting: {error}"));
                }
                _ => {}
            }
        }
        Ok(false)
    })
}
