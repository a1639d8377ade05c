//! Stopping a model from writing a redaction marker back over the value that the marker hides.

use serde_json::{Value, json};

use super::judge::Evaluation;
use super::redact::RULE;
use crate::chain::Finding;
use crate::contract::{Effect, Result, ToolSpec};
use crate::machine::History;
use crate::redact::{MarkerUse, marker_uses};

/// Refuses a call that could overwrite a real value with the redaction marker that hid it.
pub(super) fn refusal(
    evaluation: &mut Evaluation<'_>,
    tool: &ToolSpec,
    args: &Value,
) -> Result<Option<Finding>> {
    let Some(redactor) = &evaluation.rules.redactor else { return Ok(None) };
    // Delegating to an agent is harmless, because that agent's own calls are checked here too.
    let is_harmless = tool.effect == Effect::Read
        || redactor.settings.may_quote.contains(&tool.name)
        || evaluation.gate.settings().delegates.contains_key(&tool.name);
    let written = if is_harmless { Vec::new() } else { marker_uses(args) };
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
    Ok(copy.map(|MarkerUse { marker, .. }| {
        let advice = "change only the parts around it, or leave it out, or ask the user to make this change";
        Finding::refusal(
            RULE,
            format!(
                "{marker} stands for a hidden value, and writing it could destroy the real one: {advice}"
            ),
        )
    }))
}
