//! An agent that works for another has only the rights that both have.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Claim, Finding, Input};

/// Judges the same call as each agent that delegated it. Returns all the denials, pauses and faults, and a
/// further denial for each agent that would not have been granted the call.
pub(super) fn objections(input: &Input, judge: impl Fn(&Arc<Input>) -> Vec<Finding>) -> Vec<Finding> {
    let delegators =
        input.json().pointer("/agent/delegators").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    let mut objections = Vec::new();
    for (place, delegator) in delegators.iter().enumerate() {
        let mut document = input.json().clone();
        let mut agent = delegator.clone();
        agent
            .as_object_mut()
            .map(|fields| fields.insert("delegators".into(), json!(delegators.get(..place))));
        document.as_object_mut().map(|fields| fields.insert("agent".into(), agent));
        let theirs = Arc::new(Input::new(input.seam(), document));
        let findings = judge(&theirs);
        theirs.take_wants().into_iter().for_each(|want| input.want(want));

        if !findings.iter().any(|finding| finding.claim == Claim::Allow && !finding.shadow) {
            let id = delegator.get("id").and_then(Value::as_str).unwrap_or_default();
            let reason =
                format!("no policy allows {} to the agent {id}, which delegated this task", input.tool());
            objections.push(Finding::refusal("delegation", reason));
        }
        let objects = |finding: &Finding| {
            matches!(finding.claim, Claim::Deny { .. } | Claim::Pause(_) | Claim::Fault { .. })
        };
        objections.extend(findings.into_iter().filter(objects));
    }
    objections
}
