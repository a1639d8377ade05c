//! Standing approvals at work: passing a call's pauses, and logging each use.

use std::collections::BTreeSet;

use serde_json::Value;

use super::approval_rows::{close, save};
use super::{Context, GateTx, Judged, Step};
use crate::audit::{Entry, Kind};
use crate::chain::{Claim, Finding};
use crate::contract::business_key;
use crate::ledger::{Approval, ApprovalRow, ApprovalStatus, Binding, Demand, Key, LaterCall};

/// The rows that [`pass`] reads.
pub(super) fn key(judged: &Judged, context: &Context) -> Option<Key> {
    let allows_one =
        |finding: &Finding| matches!(&finding.claim, Claim::Pause(pause) if pause.standing.is_some());
    judged.findings.iter().any(allows_one).then(|| Key::StandingApprovalsOf(context.actor.principal.clone()))
}

/// Adds to `approved` the demands that the actor's standing approvals pass, and gives the ids of those approvals.
pub(super) fn pass(
    tx: &GateTx<'_>,
    judged: &Judged,
    (bound, folder, key): (&Binding, Option<&str>, &[String]),
    demands: &[Demand],
    approved: &mut BTreeSet<String>,
) -> Step<Vec<String>> {
    if demands.iter().all(|demand| demand.standing.is_none()) {
        return Ok(Vec::new());
    }
    let scope = &tx.actor.scope;
    let requester = &tx.actor.principal;
    let call = LaterCall {
        tool: judged.input.tool(),
        definition: &bound.definition,
        agent: scope.token_agent(),
        session: scope.session.as_deref(),
        folder,
        args: judged.input.args(),
    };
    // The agent chooses its sessions, so a rejection of these arguments, or of this business key, counts in all of them.
    let own_key = business_key(key, call.args);
    let rejects_it = |ApprovalRow { requester: own, approval, .. }: &ApprovalRow| {
        own == requester
            && approval.status == ApprovalStatus::Rejected
            && !approval.has_lapsed(tx.view.now)
            && approval.tool.as_deref() == Some(call.tool)
            && (approval.bound.value == bound.value
                || (own_key.is_some() && business_key(key, &approval.args) == own_key))
    };
    if !tx.view.approvals_where(Key::StandingApprovalsOf(requester.clone()), rejects_it)?.is_empty() {
        return Ok(Vec::new());
    }
    let is_theirs = |row: &ApprovalRow| row.requester == *requester && row.approval.standing.is_some();
    let mut used = Vec::new();
    for row in tx.view.approvals_where(Key::StandingApprovalsOf(requester.clone()), is_theirs)? {
        let before = approved.len();
        approved
            .extend(row.approval.passes(&call, demands, tx.view.now).iter().map(|demand| demand.key.clone()));
        used.extend((approved.len() > before).then(|| row.approval.id.clone()));
    }
    Ok(used)
}

/// Records that `call` went ahead on the standing approvals with these ids.
pub(super) fn log_uses(tx: &mut GateTx<'_>, ids: &[String], call: &str) -> Step<()> {
    for id in ids {
        // Use the row as it is stored, because an expiry of the request itself is logged separately.
        let Some(mut approval) = tx.view.known_approval(id).map(|row| row.approval.clone()) else { continue };
        approval.standing.iter_mut().for_each(|standing| standing.uses = standing.uses.saturating_add(1));
        let entry = Entry {
            call: Some(call.into()),
            tool: approval.tool.clone(),
            seam: Some(approval.seam),
            approval: Some(id.clone()),
            ..tx.actor.entry(Kind::Approval, Some("standing_used"))
        };
        save(tx, approval);
        tx.record(entry, &Value::Null)?;
    }
    Ok(())
}

/// Closes the pending requests whose demands are all passed by the new standing approval of `given`, so that
/// their agents carry on and nobody has to answer them.
pub(super) fn close_covered_requests(tx: &mut GateTx<'_>, given: &mut Approval) -> Step<()> {
    if given.standing.is_none() {
        return Ok(());
    }
    let requester = tx.pseudonyms().principal(&given.principal);
    let now = tx.view.now;
    let is_covered = |ApprovalRow { requester: own, approval: other, .. }: &ApprovalRow| {
        *own == requester
            && other.status == ApprovalStatus::Pending
            && !other.has_lapsed(now)
            && other.edited_args.is_none()
            && given.passes(&other.as_later_call(), &other.demands, now).len() == other.demands.len()
    };
    let rows = tx.view.approvals_where(Key::PendingApprovalsOf(requester.clone()), is_covered)?;
    let covered: Vec<_> = rows.into_iter().rev().map(|row| row.approval.clone()).collect();
    given.standing.iter_mut().for_each(|standing| standing.covered += covered.len() as u64);
    save(tx, given.clone());
    covered
        .into_iter()
        .try_for_each(|other| close(tx, Approval { covered_by: Some(given.id.clone()), ..other }))
}
