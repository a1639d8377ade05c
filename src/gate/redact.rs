//! Redaction at the seams.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::Gate;
use crate::chain::{Claim, EditNote, Finding, GATE, Input};
use crate::contract::{Seam, ToolResult};
use crate::machine::judged_field;
use crate::redact::{Redactor, marker_uses};

pub(super) const RULE: &str = "redact";

/// Masks secrets in the value that is judged at `seam`, and returns a note for each path that changed.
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
        // A reply is masked as plain text, to match its stream. While streaming, nobody knows yet whether the
        // reply is JSON.
        let masked = if seam == Seam::AfterModel { redactor.mask_text(text) } else { redactor.mask(text) };
        masked.map(|masked| *text = masked).is_some()
    });
    if let Some(result) = fields.get_mut("result").filter(|_| !paths.is_empty()) {
        let text = result.get("text").and_then(Value::as_str).unwrap_or_default();
        let structured = ToolResult::new(text).json;
        super::json_path::put(result, &["json"], structured);
    }
    let note =
        |path| EditNote { change: "mask".into(), path, policy: GATE.into(), rule: format!("{GATE}:{RULE}") };
    paths.into_iter().map(note).collect()
}

/// Masks the details of faults. A rewriting policy sees the original value, so its fault may quote a secret.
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

/// The lead of each redaction marker in what the model is to read. A lead is the word just before the marker.
pub(super) fn leads(input: &Input) -> BTreeSet<String> {
    let is_for_model = matches!(input.seam(), Seam::BeforeModel | Seam::AfterTool);
    let judged = input.json().get(judged_field(input.seam())).filter(|_| is_for_model);
    judged.into_iter().flat_map(marker_uses).map(|sighting| sighting.lead.into()).collect()
}
