//! Waiting for people to answer a paused run's requests for approval.

use std::time::Duration;

use super::confirm::{self, Question};
use super::context::cancelled_on_interrupt;
use super::output::{DIM, WAIT, diagnose};
use super::{Context, block_on};
use crate::contract::Result;
use crate::ledger::Approval;
use crate::ledger::ApprovalStatus::{Expired, Pending};
use crate::store::Tx;

const INTERVAL: Duration = Duration::from_millis(250);

/// Returns true once no request is pending. Returns false if one expires first or the user interrupts, and
/// the run then stays paused.
pub(super) fn for_answers(context: &Context, run: &str) -> Result<bool> {
    let store = context.existing_store()?;
    let terminal = confirm::can_ask(context).then(|| context.operate()).transpose()?;
    let terminal = terminal
        .map(|(project, harness)| context.principal(&project).map(|user| (harness, user)))
        .transpose()?;
    block_on(async {
        let (stop, _signals) = cancelled_on_interrupt()?;
        let mut asked = store.read(|tx| tx.open_approvals())?;
        asked.retain(|approval| approval.status == Pending && approval.run.as_deref() == Some(run));
        for approval in asked.iter().filter(|_| !context.in_demo) {
            diagnose(DIM, "note", format!("waiting for {}, which needs {}", approval.id, approval.needs()));
        }
        let read = |tx: &Tx<'_>| asked.iter().filter_map(|old| tx.approval(&old.id).transpose()).collect();
        let has = |requests: &[Approval], status| requests.iter().any(|request| request.status == status);
        let (mut warned, mut question): (_, Option<Question>) = (false, None);
        while stop.run_until_cancelled(tokio::time::sleep(INTERVAL)).await.is_some() {
            match store.read::<Vec<_>>(read) {
                Ok(now) if has(&now, Expired) => {
                    diagnose(
                        WAIT,
                        "note",
                        format!("nobody answered in time; `seamgate resume {run}` asks again"),
                    );
                    break;
                }
                Ok(now) if !has(&now, Pending) => return Ok(true),
                Ok(now) if let Some((harness, user)) = &terminal => {
                    let waits =
                        |id: &str| now.iter().any(|request| request.id == id && request.status == Pending);
                    if let Some(open) = question.take() {
                        question =
                            Some(open).filter(|open| waits(open.id()) && !open.take_answer(harness.gate()));
                        continue;
                    }
                    let ask = |request| Question::ask(context, harness.gate(), request, user).transpose();
                    question = now.iter().find_map(ask).transpose()?;
                }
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
