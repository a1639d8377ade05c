//! What became of a request for approval, and of the call that used it.

use maud::Markup;
use serde_json::Value;

use super::layout::Tone;
use crate::contract::{Result, Seam};
use crate::gate::Gate;
use crate::ledger::{Approval, ApprovalStatus, Call, CallState};

/// A tone, a label and a sentence.
type Description = (Tone, &'static str, &'static str);

pub(super) struct Progress {
    pub tone: Tone,
    pub name: &'static str,
    pub detail: &'static str,
    /// The arguments that the tool was given, if it was called.
    pub sent: Option<Value>,
}

impl Progress {
    /// The viewer must be allowed to see `approval`. That also entitles them to see its call.
    pub(super) fn of(gate: &Gate, approval: &Approval) -> Result<Self> {
        let id = approval.call.as_deref().filter(|_| approval.seam == Seam::BeforeTool);
        let call = id.map(|id| gate.call(id)).transpose()?.flatten();
        // Ignore a later attempt of the call that did not use this approval.
        let call = call.filter(|call| call.attempt.approval.as_ref() == Some(&approval.id));
        let (tone, name, detail) = match (approval.status, &call) {
            (ApprovalStatus::Used, Some(call)) => of_call(gate, call)?,
            _ => of_request(approval, call.as_ref()),
        };
        let used = call.filter(|_| approval.status == ApprovalStatus::Used);
        Ok(Self { tone, name, detail, sent: used.and_then(|call| Some(call.body()?.args.clone())) })
    }

    pub(super) fn label(&self) -> Markup {
        self.tone.label(self.name)
    }
}

fn of_call(gate: &Gate, call: &Call) -> Result<Description> {
    let unknown = (
        Tone::Wait,
        "Outcome unknown",
        "It was approved and sent, and nobody knows yet whether it took effect. Check the other system.",
    );
    Ok(match call.state {
        CallState::Done if call.body().is_some_and(|body| body.is_error) => {
            (Tone::Bad, "Failed", "It was approved and sent, and the tool answered with an error.")
        }
        CallState::Done => (Tone::Good, "Done", "It was approved, and the call ran."),
        CallState::Failed => (Tone::Bad, "Failed", "It was approved and sent, and the call failed."),
        CallState::DidNotHappen => (
            Tone::Bad,
            "Did not happen",
            "It was approved, but the call had no effect. The agent must ask again.",
        ),
        CallState::InFlight if gate.is_in_flight(&call.id)? => {
            (Tone::Wait, "Running", "It was approved, and the call is still running.")
        }
        CallState::Suspended => SUSPENDED,
        // Either the call's process has died, or the call was settled just now. Read it again to tell which.
        CallState::InFlight => match gate.call(&call.id)? {
            Some(now) if now.state != CallState::InFlight => of_call(gate, &now)?,
            _ => unknown,
        },
        CallState::Unknown => unknown,
        CallState::Unsettled => (
            Tone::Wait,
            "Outcome unknown",
            "It was approved, and the program that was to run the call never said what became of it.",
        ),
    })
}

const SUSPENDED: Description = (
    Tone::Wait,
    "Paused again",
    "It was approved, and the agent that took the task waits for another approval.",
);

fn of_request(approval: &Approval, call: Option<&Call>) -> Description {
    let is_call = approval.seam == Seam::BeforeTool;
    let refused = match approval.seam {
        Seam::AfterTool => "The tool has run, and its result stays withheld.",
        _ => "It will not go ahead.",
    };
    match approval.status {
        ApprovalStatus::Pending => (Tone::Wait, "Waiting", "It waits for an answer."),
        ApprovalStatus::Approved if call.is_some_and(|call| call.state == CallState::Suspended) => SUSPENDED,
        ApprovalStatus::Approved if approval.bound.restored => (
            Tone::Bad,
            "Did not happen",
            "It was approved, but the call had no effect. The approval still holds, so the agent may try again.",
        ),
        ApprovalStatus::Approved => (
            Tone::Good,
            "Approved",
            "It has not gone ahead yet. It will when the agent picks it up, if the rules still allow it.",
        ),
        ApprovalStatus::Used if is_call => (
            Tone::Plain,
            "Used",
            "It was approved, and the agent used the approval. Only the log has the outcome.",
        ),
        ApprovalStatus::Used => {
            (Tone::Good, "Released", "It was approved, and what was held back was released.")
        }
        ApprovalStatus::Rejected if approval.is_withdrawn() => (Tone::Plain, "Withdrawn", refused),
        ApprovalStatus::Rejected => (Tone::Bad, "Rejected", refused),
        ApprovalStatus::Expired => {
            (Tone::Plain, "Expired", "It was not answered and used in time. The agent may ask again.")
        }
        ApprovalStatus::Closed if approval.covered_by.is_some() => (
            Tone::Plain,
            "Covered",
            "It was closed because a standing approval covered it. If that ends before the agent goes on, the agent must ask again.",
        ),
        ApprovalStatus::Closed => (
            Tone::Plain,
            "Closed",
            "It was not used: the call was denied, changed or no longer needed it, or the agent moved on.",
        ),
    }
}
