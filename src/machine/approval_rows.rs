//! Saving a request for approval, together with the audit record of the change.

use std::sync::Arc;

use serde_json::Value;

use super::{GateTx, Step};
use crate::audit::{Entry, Kind};
use crate::ledger::{Approval, ApprovalRow, ApprovalStatus};

pub(super) fn save(tx: &mut GateTx<'_>, approval: Approval) {
    let known = tx.view.known_approval(&approval.id);
    let next = tx.view.next_seq();
    let is_answered_now = |row: &ApprovalRow| {
        let before = row.approval.status;
        before != approval.status
            && (before == ApprovalStatus::Pending || approval.status == ApprovalStatus::Rejected)
    };
    let row = ApprovalRow {
        seq: known.map_or(next, |row| row.seq),
        answered: known.filter(|row| !is_answered_now(row)).map_or(next, |row| row.answered),
        requester: tx.pseudonyms().principal(&approval.principal),
        approval,
    };
    tx.view.changes.approvals.push(Arc::new(row));
}

/// The actor's record about `approval`, which is filed under the requester's tenant and session.
pub(super) fn entry_about(tx: &GateTx<'_>, approval: &Approval, status: &str) -> Entry {
    let requester = &approval.principal;
    Entry {
        tenant: tx.pseudonyms().tenant(&requester.tenant),
        session: approval.session.as_ref().map(|session| tx.pseudonyms().session(requester, session)),
        run: approval.run.clone(),
        tool: approval.tool.clone(),
        seam: Some(approval.seam),
        approval: Some(approval.id.clone()),
        ..tx.actor.entry(Kind::Approval, Some(status))
    }
}

pub(super) fn save_with_record(
    tx: &mut GateTx<'_>,
    approval: Approval,
    status: &str,
    payload: Value,
) -> Step<()> {
    let entry = entry_about(tx, &approval, status);
    save(tx, approval);
    tx.record(entry, &payload)
}

pub(super) fn close(tx: &mut GateTx<'_>, approval: Approval) -> Step<()> {
    save_with_record(tx, Approval { status: ApprovalStatus::Closed, ..approval }, "closed", Value::Null)
}
