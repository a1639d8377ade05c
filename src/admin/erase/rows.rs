//! Erasing the rows that the gate keeps beside the log: sessions, calls, requests and remembered state.

use super::Target;
use super::selection::{Rows, Selection};
use crate::contract::{Error, Principal, Result};
use crate::gate::Transaction;
use crate::ledger::{ApprovalStatus, CallState, Halt, Vote};
use crate::machine::{CloseApprovals, Expire};
use crate::store::{Store, Tx, session_lease};

const NOBODY: &str = "(erased)";
const STEP_SESSIONS: usize = 8;
const STEP_ROWS: usize = 32;

impl Rows {
    pub(super) fn is_empty(&self) -> bool {
        self.sessions.is_empty() && self.calls.is_empty() && self.approvals.is_empty()
    }

    /// The rows to erase in the next transaction. Sessions go before calls, since a call is kept for as long
    /// as its run is.
    pub(super) fn next_step(&self) -> Self {
        let calls = if self.sessions.len() > STEP_SESSIONS { 0 } else { STEP_ROWS };
        Self {
            sessions: self.sessions.iter().take(STEP_SESSIONS).cloned().collect(),
            calls: self.calls.iter().take(calls).cloned().collect(),
            approvals: self.approvals.iter().take(STEP_ROWS).cloned().collect(),
        }
    }

    pub(super) fn remove(&mut self, done: &Self) {
        for (own, its) in [
            (&mut self.sessions, &done.sessions),
            (&mut self.calls, &done.calls),
            (&mut self.approvals, &done.approvals),
        ] {
            its.iter().for_each(|id| _ = own.remove(id));
        }
    }

    pub(super) fn erase(&self, work: &Transaction<'_>, target: &Target) -> Result<()> {
        let tx = work.tx;
        if let Target::Age { before } = target {
            for session in &self.sessions {
                // Skip a session that is in use. A run that has only just resumed it has written no record
                // yet.
                if tx.store.try_lease(&session_lease(session))?.is_some() {
                    tx.erase_session(session)?;
                }
            }
            self.approvals.iter().try_for_each(|id| tx.erase_approval(id))?;
            return self.calls.iter().try_for_each(|call| tx.erase_old_call(call, *before));
        }
        self.require_idle_sessions(tx.store)?;
        self.require_idle_calls(work)?;
        work.apply(&CloseApprovals::Listed(self.approvals.iter().cloned().collect()))?;
        self.approvals.iter().try_for_each(|id| tx.erase_approval(id))?;
        self.calls.iter().try_for_each(|call| tx.erase_call(call))?;
        self.sessions.iter().try_for_each(|session| tx.erase_session(session))
    }

    /// Fails if a run is active in one of the sessions, because it would write the erased data again.
    pub(super) fn require_idle_sessions(&self, store: &Store) -> Result<()> {
        for session in &self.sessions {
            if store.try_lease(&session_lease(session))?.is_none() {
                return Err(busy("a run in one of its sessions"));
            }
        }
        Ok(())
    }

    pub(super) fn require_idle_calls(&self, work: &Transaction<'_>) -> Result<()> {
        let unsettled = work.tx.unsettled_calls()?.into_iter().map(|call| call.id);
        let calls = work.apply(&Expire(unsettled.filter(|id| self.calls.contains(id)).collect()))?;
        calls.iter().find(|call| call.state == CallState::InFlight).map_or(Ok(()), |call| Err(busy(&call.id)))
    }
}

fn busy(what: &str) -> Error {
    Error::failed(format!("{what} is still going. Wait for it, or stop it, and then erase again"))
}

/// Erases the target's data that is stored outside its own sessions, calls and requests.
pub(super) fn erase_traces(tx: &Tx<'_>, selection: &Selection) -> Result<()> {
    if let Some(person) = selection.target.person() {
        return erase_name(tx, &person, selection);
    }
    if let Target::Run { id } = &selection.target {
        tx.erase_notes(None, Some(id))?;
        return tx.erase_tenant_state(None, Some(id));
    }
    selection.runs.iter().try_for_each(|run| tx.erase_notes(None, Some(run)))?;
    for ((tenant, collection, key), values) in &selection.remembered {
        let found = tx.tenant_state(tenant, &[vec![collection, key]])?;
        // Erase the entry only if it still has a value that the target wrote. Someone else may have
        // overwritten it.
        if found.iter().flat_map(|part| &part.entries).flatten().any(|(_, _, value)| values.contains(value)) {
            tx.erase_tenant_entry(tenant, collection, key)?;
        }
    }
    Ok(())
}

/// Removes a person's name from the rows that stay, because they belong to someone else or are still in
/// force.
fn erase_name(tx: &Tx<'_>, person: &Principal, theirs: &Selection) -> Result<()> {
    let pseudonym = tx.store.pseudonym(person);
    tx.erase_accounts(&pseudonym)?;
    tx.erase_tokens(&pseudonym)?;
    for mut token in tx.tokens()? {
        if token.tenant == person.tenant && token.acts_for.remove(&person.id) {
            tx.update_token(&token)?;
        }
    }
    tx.erase_notes(Some(&pseudonym), None)?;
    tx.erase_tenant_state(Some(&pseudonym), None)?;
    for id in &theirs.answered {
        let Some(mut approval) = tx.stored_approval(id)? else { continue };
        // End any standing approval that they gave, since nobody would be accountable for it.
        if approval.votes.iter().any(|vote| vote.by.is_exactly(person) && vote.standing.is_some()) {
            approval.end_standing(Vote::new(Principal::new(NOBODY), tx.now, ""));
        }
        // Remove their vote from an open request. If it stayed without a name, they could vote a second time.
        if approval.is_open() && !approval.has_lapsed(tx.now) {
            approval.votes.retain(|vote| !vote.by.is_exactly(person));
            if approval.unmet().next().is_some() {
                approval.status = ApprovalStatus::Pending;
            }
        }
        let revocation = approval.standing.iter_mut().flat_map(|standing| &mut standing.revoked);
        let answers = approval.votes.iter_mut().chain(&mut approval.rejection).chain(revocation);
        for vote in answers.filter(|vote| vote.by.is_exactly(person)) {
            vote.by = Principal::new(NOBODY);
            vote.reason.clear();
        }
        tx.erase_votes(&approval)?;
    }
    let is_theirs = |halt: &Halt| halt.by == person.id && theirs.halts.contains(&halt.at.timestamp_micros());
    let mut set = tx.halt_rows()?.into_iter().filter(|row| is_theirs(&row.halt));
    set.try_for_each(|row| {
        tx.save_halt(&row.key, &Halt { by: NOBODY.into(), reason: String::new(), ..row.halt })
    })
}
