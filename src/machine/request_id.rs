//! What a request's id leads to: the call that it became, and the places where it could wait for approval.

use std::sync::Arc;

use super::{GateTx, Step, outcome};
use crate::ledger::{Call, CallState, Key};

/// The identity of a request for a call.
#[derive(Clone)]
pub(crate) struct RequestId {
    pub id: String,
    /// Whether the id is a place in a run, to which approvals are then bound.
    pub is_in_run: bool,
    /// Whether no earlier request can have had this id, so that there is nothing to look up.
    pub is_new: bool,
}

impl RequestId {
    pub(super) fn keys(&self) -> Vec<Key> {
        if self.is_new { Vec::new() } else { vec![Key::Call(self.id.clone()), Key::Alias(self.id.clone())] }
    }

    /// The places in a run where the call, or its result, could wait for approval.
    pub(super) fn places(&self) -> Vec<String> {
        if self.is_in_run { vec![format!("{}.result", self.id), self.id.clone()] } else { Vec::new() }
    }

    /// The call with this id, even if it is known to have had no effect.
    pub(super) fn call(&self, tx: &GateTx<'_>) -> Step<Option<Arc<Call>>> {
        if self.is_new { Ok(None) } else { tx.view.call(&self.id) }
    }

    /// The call that this request has already become or was answered by, if that call has or may have taken
    /// effect.
    pub(super) fn existing_call(&self, tx: &mut GateTx<'_>) -> Step<Option<Arc<Call>>> {
        if self.is_new {
            return Ok(None);
        }
        let existing = match self.call(tx)?.filter(|call| call.may_have_effect()) {
            None => tx.view.call_by_alias(&self.id)?.filter(|call| call.may_have_effect()),
            own => own,
        };
        let Some(call) = existing else { return Ok(None) };
        // A host that asks again for its own attempt has lost that attempt. Another requester's attempt is
        // left running.
        let is_unsettled = matches!(call.state, CallState::InFlight | CallState::Unsettled);
        match is_unsettled && call.is_hosted() && call.request_id() == self.id {
            true => outcome::lapse(tx, &call, CallState::Unknown).map(Some),
            false => outcome::expire_if_dead(tx, call).map(Some),
        }
    }
}
