//! What the signed-in person can do about a request. This only selects the controls to show: the gate makes
//! its own checks.

use maud::{Markup, html};

use super::View;
use super::text::brief;
use crate::contract::Principal;
use crate::door::http::auth::Caller;
use crate::door::http::routes::APPROVE;
use crate::gate::Gate;
use crate::ledger::{Approval, ApprovalStatus};

const DEFAULT_TENANT: &str = "default";
pub(super) const NOT_VERIFIED: &str =
    "Nobody checked who you are, and this project takes answers only from people who sign in with a token.";

/// Whether the gate accepts any answers from this caller.
pub(super) fn may_answer(gate: &Gate, caller: &Caller) -> bool {
    caller.require(APPROVE).is_ok() && gate.settings().approvals.check_identity(&caller.principal).is_ok()
}

/// Whether the caller's approval would count towards the request.
pub(super) fn is_needed(gate: &Gate, caller: &Caller, approval: &Approval) -> bool {
    approval.status == ApprovalStatus::Pending
        && may_answer(gate, caller)
        && approval.awaits(&caller.principal)
}

pub(super) fn has_approved(person: &Principal, approval: &Approval) -> bool {
    approval.votes.iter().any(|vote| vote.by.is(person))
}

/// Names the tenant of `person`, unless both they and the viewer are in the default one.
pub(super) fn in_tenant(viewer: &Principal, person: &Principal) -> Markup {
    html! {
        @if person.tenant != DEFAULT_TENANT || viewer.tenant != DEFAULT_TENANT {
            " in " span.tenant { (brief(&person.tenant, 80)) }
        }
    }
}

impl View {
    pub(super) fn person(&self) -> &Principal {
        &self.context.caller.principal
    }

    pub(super) fn is_identity_accepted(&self) -> bool {
        self.context.server.harness.gate().settings().approvals.check_identity(self.person()).is_ok()
    }

    /// Why the viewer cannot approve a pending request, or `None` if they can.
    pub(super) fn obstacle(&self, approval: &Approval) -> Option<&'static str> {
        let person = self.person();
        if !self.may(APPROVE) {
            Some("You can read requests, but not answer them.")
        } else if !self.is_identity_accepted() {
            Some(NOT_VERIFIED)
        } else if approval.awaits(person) {
            None
        } else if has_approved(person, approval) {
            Some("You have approved it.")
        } else if person.is(&approval.principal) {
            Some("This is your own request, so you can’t approve it.")
        } else if approval.check_may_answer(person).is_ok() {
            Some("Your approval would add nothing to those that it has.")
        } else {
            Some("You are not one of the people who can answer it.")
        }
    }

    /// Whether the viewer may edit the arguments. Someone whom a rule bars from approving may not edit
    /// either.
    pub(super) fn may_edit(&self, approval: &Approval) -> bool {
        let person = self.person();
        let is_own = person.is(&approval.principal) && approval.needs_another_person();
        !is_own && !approval.demands.iter().any(|demand| demand.excludes(person))
    }

    /// Whether the viewer can reject or withdraw the request.
    pub(super) fn may_refuse(&self, approval: &Approval) -> bool {
        let person = self.person();
        approval.is_open()
            && self.may(APPROVE)
            && self.is_identity_accepted()
            && (person.is_exactly(&approval.principal) || approval.check_may_answer(person).is_ok())
    }
}
