//! What the gate releases about a call, and the words that the model reads.

use serde::{Deserialize, Serialize};

use crate::chain::{Decision, Finding, GATE, combine, rule_label};
use crate::contract::{Error, Seam};
use crate::ledger::{Approval, Call, CallState};

/// How a call ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallStatus {
    /// It ran, now or earlier, and this is its result.
    Done,
    /// It was allowed, and failed in a known way.
    Failed,
    /// It was refused, or its result is withheld.
    Denied,
    /// It, or its result, waits for approval.
    Paused,
    /// It may or may not have taken effect.
    Unknown,
}

/// All that may be told of a call. Only the gate makes one, so its text has passed `after_tool`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CallResult {
    /// How it ended.
    pub status: CallStatus,
    /// What the model reads.
    pub message: String,
    /// The call's id, if it was ever dispatched.
    pub call: Option<String>,
    /// The request for approval that it waits for.
    pub approval: Option<String>,
    /// Whether this is the stored result of an earlier call with the same business key.
    pub repeat: bool,
    /// The decisions made about it, in order.
    pub decisions: Vec<Decision>,
    /// The alerts that it raised.
    pub alerts: Vec<Alert>,
    /// What went wrong around it, such as a webhook or a probe, for the operator.
    pub warnings: Vec<String>,
    /// Why nothing could be recorded, if the store failed.
    #[serde(skip)]
    pub(crate) store_failure: Option<String>,
}

/// Something that an `on_event` rule wants an operator to know.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Alert {
    /// The rule.
    pub rule: String,
    /// The rule's id, if its author gave it one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The rule's title, if its author gave it one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// What it said, or why it failed.
    pub message: String,
}

impl Alert {
    pub(crate) fn label(&self) -> String {
        rule_label(&self.rule, self.id.as_deref(), self.title.as_deref())
    }
}

/// What was decided and raised during one piece of work.
#[derive(Debug, Clone, Default)]
pub(crate) struct Trace {
    pub decisions: Vec<Decision>,
    pub alerts: Vec<Alert>,
}

impl Trace {
    /// The decisions so far, followed by `later`.
    pub(crate) fn and(&self, later: &[Decision]) -> Self {
        Self { decisions: [&self.decisions, later].concat(), alerts: Vec::new() }
    }
}

impl CallResult {
    /// Why a record could not be written, if that is what stopped the call or its result, and not a policy.
    ///
    /// With [`CallStatus::Denied`] this request sent nothing, and can be made again. With
    /// [`CallStatus::Unknown`] the call was sent. The text is for the operator, not for the model.
    pub fn outage(&self) -> Option<&str> {
        self.store_failure.as_deref()
    }

    pub(crate) fn new(status: CallStatus, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            call: None,
            approval: None,
            repeat: false,
            decisions: Vec::new(),
            alerts: Vec::new(),
            warnings: Vec::new(),
            store_failure: None,
        }
    }

    pub(crate) fn denied(decision: &Decision) -> Self {
        Self::new(CallStatus::Denied, decision.denial())
    }

    pub(crate) fn paused(decision: &Decision, approval: &Approval) -> Self {
        let ran =
            if decision.seam == Seam::AfterTool { ". The tool ran, and its result is held." } else { "" };
        let message = format!("PAUSED for approval {}: {}{ran}", approval.id, decision.reasons.join("; "));
        Self { approval: Some(approval.id.clone()), ..Self::new(CallStatus::Paused, message) }
    }

    pub(crate) fn unknown(call: &Call, cause: &str) -> Self {
        let Call { id, tool, .. } = call;
        let advice = match call.effect {
            crate::contract::Effect::Write => {
                "Do not try it another way. It will not be sent again until someone has checked."
            }
            _ => "Repeating it with the same arguments is safe.",
        };
        let cause = cause.trim_end().trim_end_matches('.');
        let message =
            format!("OUTCOME UNKNOWN for {id}: {tool} may or may not have taken effect ({cause}). {advice}");
        Self::new(CallStatus::Unknown, message).of(call)
    }

    pub(crate) fn in_flight(call: &Call) -> Self {
        let Call { id, tool, .. } = call;
        let message = format!(
            "OUTCOME UNKNOWN for {id}: this {tool} call is still in progress elsewhere, and was not sent again."
        );
        Self::new(CallStatus::Unknown, message).of(call)
    }

    /// What can be said of a call without releasing anything that it returned.
    pub(crate) fn without_result(call: &Call) -> Self {
        match call.state {
            CallState::InFlight => Self::in_flight(call),
            CallState::Unknown | CallState::Unsettled => {
                Self::unknown(call, "it was sent, and no answer was recorded")
            }
            CallState::DidNotHappen | CallState::Failed | CallState::Suspended => {
                let message = format!(
                    "FAILED: this {} call, {}, has no result: its state is \"{}\"",
                    call.tool,
                    call.id,
                    call.state.in_words()
                );
                Self::new(CallStatus::Failed, message).of(call)
            }
            CallState::Done => {
                let Call { id, tool, .. } = call;
                let message =
                    format!("This {tool} call has already run, as {id}. Its result is not available.");
                Self { repeat: true, ..Self::new(CallStatus::Done, message).of(call) }
            }
        }
    }

    /// The answer for a call that was sent, and whose outcome could not be recorded.
    pub(crate) fn unsettled(call: &Call, error: &Error) -> Self {
        Self {
            store_failure: Some(error.to_string()),
            ..Self::unknown(call, "its outcome could not be recorded")
        }
    }

    /// The denial of a call whose record could not be written.
    pub(crate) fn unrecorded(tool: &str, error: &Error) -> Self {
        let refusal = Finding::refusal("store", "the audit record could not be written");
        let mut decision = combine(Seam::BeforeTool, tool, vec![refusal], &Default::default());
        decision.findings.push(Finding::fault(error).signed(GATE));
        Self {
            store_failure: Some(error.to_string()),
            decisions: vec![decision.clone()],
            ..Self::denied(&decision)
        }
    }

    pub(crate) fn of(self, call: &Call) -> Self {
        Self { call: Some(call.id.clone()), ..self }
    }

    /// Prepends the decisions and alerts of `trace` to those of the result.
    pub(crate) fn after(mut self, trace: Trace) -> Self {
        self.decisions.splice(..0, trace.decisions);
        self.alerts.splice(..0, trace.alerts);
        self
    }
}
