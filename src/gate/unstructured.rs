//! Results that should have been JSON, and are not. A rule about `result.json` would pass them unseen.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::judge::Evaluation;
use crate::chain::Finding;
use crate::contract::{ResultFormat, ToolResult};

/// Matches the start of an object or a list of objects: as Python or Node prints it, or as malformed or
/// truncated JSON.
static BROKEN_STRUCTURE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"^[\s\[(]*\{\s*('[^'\n]*'|"[^"\n]*"|\w+)\s*:"#).ok());

/// Why `result` must be withheld, if it must. `call` is the input that describes its call.
pub(super) fn refusal(evaluation: &Evaluation<'_>, call: &Value, result: &ToolResult) -> Option<Finding> {
    let name = call.pointer("/tool/name")?.as_str()?;
    if result.is_error || !result.json.is_null() || !evaluation.rules.chain.needs_result_json(name) {
        return None;
    }
    let spec = &evaluation.gate.find_or_unknown(name).spec;
    let declared_type = spec.returns.as_ref().and_then(|schema| schema.get("type")?.as_str());
    let is_structured = matches!(declared_type, Some("object" | "array"))
        || BROKEN_STRUCTURE.as_ref().is_none_or(|pattern| pattern.is_match(&result.text));
    (is_structured && spec.trust.format != ResultFormat::Text).then(|| {
        let reason = format!(
            "the result of {name} is not valid JSON, so the rules about `result.json` cannot check it; have the tool \
             return JSON, or declare its `result_format` as \"text\""
        );
        Finding::refusal("unstructured_result", reason)
    })
}
