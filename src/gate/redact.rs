//! Redaction at the seams, and the refusal to write a marker over the value that it hides.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Gate;
use super::judge::Evaluation;
use crate::chain::{Claim, EditNote, Finding, GATE, Input};
use crate::contract::{Effect, Result, Seam, ToolResult, ToolSpec};
use crate::machine::{History, held_field};
use crate::redact::{Redactor, Sighting, sightings};

const RULE: &str = "redact";

/// Masks the value that `fields` holds at `seam`, and says where.
pub(super) fn mask(redactor: &Redactor, seam: Seam, fields: &mut Value) -> Vec<EditNote> {
    let messages = fields.pointer("/request/messages").and_then(Value::as_array).map_or(0, Vec::len);
    let mut paths: Vec<String> = match seam {
        Seam::BeforeModel => {
            let texts = (0..messages).map(|index| format!("request.messages.{index}.text"));
            texts.chain(["request.system".into()]).collect()
        }
        Seam::AfterModel => vec!["response.text".into(), "response.thinking".into()],
        Seam::AfterTool => vec!["result.text".into()],
        Seam::BeforeTool | Seam::OnEvent => Vec::new(),
    };
    paths.retain(|path| {
        let Some(Value::String(text)) = fields.pointer_mut(&format!("/{}", path.replace('.', "/"))) else {
            return false;
        };
        // A reply is masked as its stream was, which cannot know that it will turn out to be JSON.
        let masked = if seam == Seam::AfterModel { redactor.mask_text(text) } else { redactor.mask(text) };
        masked.map(|masked| *text = masked).is_some()
    });
    if let Some(result) = fields.get_mut("result").filter(|_| !paths.is_empty()) {
        let text = result.get("text").and_then(Value::as_str).unwrap_or_default();
        let structured = ToolResult::new(text).json;
        super::session_input::put(result, &["json"], structured);
    }
    let note =
        |path| EditNote { change: "mask".into(), path, policy: GATE.into(), rule: format!("{GATE}:{RULE}") };
    paths.into_iter().map(note).collect()
}

/// A rewriter sees the original, and the detail of its fault may quote it.
pub(super) fn mask_faults(redactor: &Redactor, faults: &mut [Finding]) {
    for fault in faults {
        if let Claim::Fault { detail, .. } = &mut fault.claim
            && let Some(masked) = redactor.mask_text(detail)
        {
            *detail = masked;
        }
    }
}

impl Gate {
    pub(crate) fn redactor(&self) -> Option<Arc<Redactor>> {
        self.rules().redactor.clone()
    }
}

/// The word before each marker in what the model is to read.
pub(super) fn leads(input: &Input) -> BTreeSet<String> {
    let is_for_model = matches!(input.seam(), Seam::BeforeModel | Seam::AfterTool);
    let held = input.json().get(held_field(input.seam())).filter(|_| is_for_model);
    held.into_iter().flat_map(sightings).map(|sighting| sighting.lead.into()).collect()
}

/// Refuses a call that could put a marker where the real value is.
pub(super) fn write_back(
    evaluation: &mut Evaluation<'_>,
    tool: &ToolSpec,
    args: &Value,
) -> Result<Option<Finding>> {
    let Some(redactor) = &evaluation.rules.redactor else { return Ok(None) };
    // The calls of an agent that is a tool come here in their turn.
    let is_harmless = tool.effect == Effect::Read
        || redactor.settings.may_quote.contains(&tool.name)
        || evaluation.gate.settings().delegates.contains_key(&tool.name);
    let written = if is_harmless { Vec::new() } else { sightings(args) };
    if written.is_empty() {
        return Ok(None);
    }
    // Outside a session, nothing is known of what the caller has read.
    let leads = match evaluation.actor.session {
        Some(_) => evaluation.session.history(History::LEADS)?.unwrap_or_default(),
        None => json!([History::ANY_LEAD]),
    };
    let was_shown = |lead: &str| {
        leads.as_array().into_iter().flatten().any(|known| known == lead || known == History::ANY_LEAD)
    };
    let copy = written.iter().find(|sighting| !sighting.in_sentence || was_shown(sighting.lead));
    Ok(copy.map(|Sighting { marker, .. }| {
        let advice = "change only the parts around it, or leave it out, or ask the user to make this change";
        Finding::refusal(
            RULE,
            format!(
                "{marker} stands for a hidden value, and writing it could destroy the real one: {advice}"
            ),
        )
    }))
}
