//! Asking the policies about a made-up input at any seam, for `policy eval`. Nothing is logged or permitted.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::admit::preview_call;
use super::judge::{Evaluation, Subject};
use super::settle::rewrite_result;
use super::{CallRequest, Gate};
use crate::chain::{Decision, EditNote, Finding, Input, combine};
use crate::contract::{Result, Seam, ToolResult};
use crate::machine::Judged;

/// What the policies are asked about. The request gives the principal and, at the tool seams, the call.
pub(crate) enum Trial {
    Call,
    Result(ToolResult),
    /// The fields of the input that are particular to a model seam, or to `on_event`.
    Fields(Seam, Value),
}

/// What earlier decisions would have left in the store.
#[derive(Default)]
pub(crate) struct AssumedState {
    pub session_state: Map<String, Value>,
    pub session_tools: Map<String, Value>,
    pub tenant_state: Map<String, Value>,
}

pub(crate) struct TrialResult {
    pub decision: Decision,
    /// What the policies judged, after their edits. `None` if the call was too malformed to be described.
    pub input: Option<Arc<Input>>,
    /// False if the gate refused before any policy could judge.
    pub asked: bool,
    pub edits: Vec<EditNote>,
}

impl AssumedState {
    fn as_input(&self) -> Vec<(Vec<&'static str>, Value)> {
        vec![
            (vec!["session", "state"], self.session_state.clone().into()),
            (vec!["session", "tools"], self.session_tools.clone().into()),
            (vec!["state"], self.tenant_state.clone().into()),
        ]
    }
}

impl TrialResult {
    fn new(decision: Decision, Judged { input, asked, edits, .. }: Judged) -> Self {
        Self { decision, input: Some(input), asked, edits }
    }

    fn refused(seam: Seam, request: &CallRequest, refusal: Finding) -> Self {
        let decision = combine(seam, &request.call.name, vec![refusal], &BTreeSet::new());
        Self { decision, input: None, asked: false, edits: Vec::new() }
    }
}

impl Gate {
    /// Returns what the policies, halts and budgets would decide about a call now. It changes nothing, and
    /// permits nothing. The call is treated as new, so approvals and business keys play no part. The tool's
    /// look-ups are run, but not logged.
    pub fn preview(&self, request: &CallRequest) -> Result<Decision> {
        Ok(self.try_out(request, Trial::Call, None)?.decision)
    }

    /// Evaluates `trial` without logging or permitting anything. If `past` is `None`, the policies read state
    /// from the store.
    pub(crate) fn try_out(
        &self,
        request: &CallRequest,
        trial: Trial,
        past: Option<&AssumedState>,
    ) -> Result<TrialResult> {
        self.load_published_policies()?;
        let gate = &self.with_frozen_rules();
        let actor = self.actor(&request.scope);
        actor.require_own_tenant()?;
        let evaluation = &mut Evaluation::new(gate, &actor, None);
        evaluation.assumed = past.map(AssumedState::as_input).unwrap_or_default();
        let subject = match trial {
            Trial::Call => {
                let preview = match gate.parse(request) {
                    Ok(parsed) => preview_call(evaluation, request, &parsed)?,
                    Err(refusal) => return Ok(TrialResult::refused(Seam::BeforeTool, request, *refusal)),
                };
                return Ok(TrialResult::new(gate.dry_run(&actor, &preview)?, preview.judged));
            }
            Trial::Result(result) => {
                let parsed = match gate.parse(request) {
                    Ok(parsed) => parsed,
                    Err(refusal) => return Ok(TrialResult::refused(Seam::AfterTool, request, *refusal)),
                };
                let call =
                    parsed.tool.describe(&parsed.args, &gate.settings().workspace, request.folder.as_deref());
                let ToolResult { text, is_error, .. } = result.within_limit();
                rewrite_result(evaluation, call, text, is_error)?
            }
            Trial::Fields(seam @ Seam::OnEvent, fields) => {
                Subject { seam, fields, edits: Vec::new(), refusals: Vec::new() }
            }
            Trial::Fields(seam, fields) => evaluation.rewrite(seam, fields)?,
        };
        let judged = evaluation.judge(subject)?;
        let decision =
            combine(judged.input.seam(), judged.input.tool(), judged.findings.clone(), &BTreeSet::new());
        Ok(TrialResult::new(decision, judged))
    }
}
