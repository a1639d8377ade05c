//! What led up to a request for approval.

use serde_json::{Value, json};

use crate::agent::RunState;
use crate::auditor::{ParsedRecord, take_answers_from_log};
use crate::contract::{Result, Seam, Verdict};
use crate::gate::{Gate, Scope};
use crate::ledger::Approval;

/// How many of the calls that led up to a request are shown.
const STEPS_SHOWN: usize = 20;
/// How many of the session's latest records are searched for them.
const RECORDS_SEARCHED: usize = 400;

pub(crate) struct ApprovalContext {
    pub task: Option<String>,
    pub steps: Vec<ParsedRecord>,
    /// False if the store's copy of the request had other values or answers than the log has.
    pub agrees_with_log: bool,
}

impl ApprovalContext {
    /// Also corrects `approval` by the log, since verification does not cover the store's copy of it.
    pub(crate) fn of(gate: &Gate, approval: &mut Approval) -> Result<Self> {
        let agrees_with_log = take_answers_from_log(gate.store(), approval)?;
        let task = approval.run.as_ref().and_then(|run| RunState::load(gate.store(), run).ok()?.task);
        let (steps, last_message) = lead_up(gate, approval)?;
        // A host's own agent loop has no stored run, so its user's message is known only from `before_model`.
        Ok(Self { task: task.or(last_message.filter(|_| approval.run.is_none())), steps, agrees_with_log })
    }

    /// The request's summary together with this briefing, as JSON.
    pub(crate) fn with(&self, approval: &Approval) -> Value {
        let step = |parsed: &ParsedRecord| {
            let entry = &parsed.record.entry;
            let input = |pointer| parsed.body.pointer(pointer);
            json!({
                "seq": parsed.record.seq, "seam": entry.seam, "verdict": entry.verdict,
                "tool": input("/input/tool/name"), "args": input("/input/args"), "result": input("/input/result/text"),
            })
        };
        let mut shown = approval.summary();
        if let Some(fields) = shown.as_object_mut() {
            fields.insert("agrees_with_log".into(), self.agrees_with_log.into());
            fields.insert("task".into(), json!(self.task));
            fields.insert("steps".into(), self.steps.iter().map(step).collect());
        }
        shown
    }
}

/// The decisions at the tool seams of the request's session before it was opened, and the user's last message.
fn lead_up(gate: &Gate, approval: &Approval) -> Result<(Vec<ParsedRecord>, Option<String>)> {
    let scope = Scope { session: approval.session.clone(), ..Scope::of(approval.principal.clone()) };
    let Some(session) = scope.session_key(gate.pseudonyms()) else { return Ok(Default::default()) };
    let mut steps = Vec::new();
    let mut message = None;
    gate.store().read(|tx| {
        tx.records_before_approval(&session, &approval.id, RECORDS_SEARCHED, |logged| {
            let parsed = ParsedRecord::read_anyway(&logged);
            message = message.take().or_else(|| user_message(&parsed));
            let is_step = parsed.is_decision_at(Seam::BeforeTool) || parsed.is_decision_at(Seam::AfterTool);
            steps.extend((is_step && steps.len() < STEPS_SHOWN).then_some(parsed));
            Ok(steps.len() < STEPS_SHOWN || (message.is_none() && approval.run.is_none()))
        })
    })?;
    steps.reverse();
    Ok((steps, message))
}

/// The last thing that the user said in a prompt that went to the model.
fn user_message(parsed: &ParsedRecord) -> Option<String> {
    let was_sent =
        parsed.is_decision_at(Seam::BeforeModel) && parsed.record.entry.verdict == Some(Verdict::Allow);
    let messages = parsed.body.pointer("/input/request/messages").filter(|_| was_sent)?.as_array()?;
    let said = messages.iter().rfind(|message| message.get("role").is_some_and(|role| role == "user"))?;
    Some(said.get("text")?.as_str()?.into())
}
