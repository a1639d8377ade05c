//! Redaction at the seams, and the refusal to write a marker over the value that it hides.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::judge::held_field;
use super::{Gate, Work};
use crate::chain::{Claim, EditNote, Finding, GATE, Input};
use crate::contract::{Effect, Result, Seam, ToolResult, ToolSpec, json};
use crate::redact::{Redactor, Sighting, sightings};

const RULE: &str = "redact";
/// The entry of a session's history that holds the word before each marker that it was shown.
const LEADS: &str = "masked_after";
const LEADS_KEPT: usize = 256;
/// Stands for every word, once there are too many to keep. No word has a space.
const ANY_LEAD: &str = " ";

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
        super::memory::put(result, &["json"], structured);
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

impl Work<'_> {
    /// Keeps where markers stood in what the model is to read, so that a copy is known from a remark.
    pub(super) fn note_markers(&self, input: &Input) -> Result<()> {
        if self.gate.redactor().is_none() || !matches!(input.seam(), Seam::BeforeModel | Seam::AfterTool) {
            return Ok(());
        }
        let shown = sightings(input.json().get(held_field(input.seam())).unwrap_or(&Value::Null));
        if shown.is_empty() {
            return Ok(());
        }
        self.update_history(LEADS, json!([]), |kept| {
            let known = kept.as_array().into_iter().flatten().filter_map(Value::as_str);
            let leads: BTreeSet<_> = known.chain(shown.iter().map(|sighting| sighting.lead)).collect();
            *kept = if leads.len() > LEADS_KEPT { json!([ANY_LEAD]) } else { json::of(&leads) };
        })
    }

    /// Refuses a call that could put a marker where the real value is.
    pub(super) fn write_back(&self, tool: &ToolSpec, args: &Value) -> Result<Option<Finding>> {
        let Some(redactor) = self.gate.redactor() else { return Ok(None) };
        // The calls of an agent that is a tool come here in their turn.
        let is_harmless = tool.effect == Effect::Read
            || redactor.settings.may_quote.contains(&tool.name)
            || self.gate.settings.delegates.contains_key(&tool.name);
        let written = if is_harmless { Vec::new() } else { sightings(args) };
        if written.is_empty() {
            return Ok(None);
        }
        // Outside a session, nothing is known of what the caller has read.
        let leads = match self.scope.session {
            Some(_) => self.history(LEADS)?.unwrap_or_default(),
            None => json!([ANY_LEAD]),
        };
        let was_shown = |lead: &str| {
            leads.as_array().into_iter().flatten().any(|known| known == lead || known == ANY_LEAD)
        };
        let copy = written.iter().find(|sighting| !sighting.in_sentence || was_shown(sighting.lead));
        Ok(copy.map(|Sighting { marker, .. }| {
            let advice =
                "change only the parts around it, or leave it out, or ask the user to make this change";
            Finding::refusal(
                RULE,
                format!(
                    "{marker} stands for a hidden value, and writing it could destroy the real one: {advice}"
                ),
            )
        }))
    }
}
