//! A record as an OCSF event: API Activity (6003), with the `security_control` profile.

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::ParsedRecord;
use crate::audit::Kind;
use crate::contract::{Verdict, json};

const VERSION: &str = "1.4.0";
const CLASS: u64 = 6003;
/// None of the class's own activities, which are those of CRUD, fits a decision.
const OTHER: u64 = 99;

/// Unless `includes_payload` is set, the only free text in the event is the actor's name.
pub(crate) fn ocsf_event(parsed: &ParsedRecord, includes_payload: bool) -> Value {
    let record = &parsed.record;
    let entry = &parsed.record.entry;
    let (place, status) = parsed.heading();
    let (action, disposition, severity) = match (entry.verdict, entry.kind, status.as_str()) {
        _ if parsed.damage.is_some() => ((0, "Unknown"), (27, "Error"), (4, "High")),
        (Some(Verdict::Allow), ..) => ((1, "Allowed"), (1, "Allowed"), (1, "Informational")),
        (Some(Verdict::Deny), ..) => ((2, "Denied"), (2, "Blocked"), (3, "Medium")),
        (Some(Verdict::Pause), ..) => ((OTHER, "Paused"), (14, "Delayed"), (2, "Low")),
        (_, Kind::Approval, "approved" | "vote") => ((1, "Allowed"), (8, "Approved"), (1, "Informational")),
        (_, Kind::Approval, "rejected") => ((2, "Denied"), (25, "Rejected"), (2, "Low")),
        (_, Kind::Alert, "raised" | "fault") => ((3, "Observed"), (19, "Alert"), (3, "Medium")),
        (_, Kind::Halt | Kind::Erasure | Kind::Key, _) | (_, Kind::Outcome, "unknown") => {
            ((3, "Observed"), (17, "Logged"), (3, "Medium"))
        }
        _ => ((3, "Observed"), (17, "Logged"), (1, "Informational")),
    };
    let result = match (entry.kind, status.as_str()) {
        (Kind::Outcome, "done") if !entry.error => Some((1, "Success")),
        (Kind::Outcome, "done" | "did_not_happen" | "failed") => Some((2, "Failure")),
        (Kind::Outcome, _) => Some((0, "Unknown")),
        _ => None,
    };
    let summary = [&place, entry.tool.as_deref().unwrap_or_default(), &status].map(str::to_owned);
    let user = entry
        .principal
        .as_ref()
        .map(|uid| json!({"uid": uid, "name": parsed.actor(), "credential_uid": entry.token}));
    let policy = (entry.bundle.is_some() && !entry.rules.is_empty())
        .then(|| json!({"name": entry.rules.join(", "), "uid": entry.bundle}));
    let agent = entry.agent.as_deref().unwrap_or("seamgate");
    without_nulls(json!({
        "category_uid": CLASS / 1000, "category_name": "Application Activity",
        "class_uid": CLASS, "class_name": "API Activity",
        "activity_id": OTHER, "activity_name": place, "type_uid": CLASS * 100 + OTHER,
        "time": record.time.parse::<DateTime<Utc>>().map_or(0, |time| time.timestamp_millis()),
        "severity_id": severity.0, "severity": severity.1,
        "action_id": action.0, "action": action.1,
        "disposition_id": disposition.0, "disposition": disposition.1,
        "status_id": result.map(|result| result.0), "status": result.map(|result| result.1), "status_code": status,
        "message": if includes_payload { parsed.sentence() } else { super::parsed_record::joined(&summary) },
        "policy": policy,
        "actor": {"app_name": agent, "user": user, "session": entry.session.as_ref().map(|uid| json!({"uid": uid}))},
        "api": {"operation": entry.tool.as_ref().unwrap_or(&place), "request": entry.call.as_ref().map(|uid| json!({"uid": uid}))},
        "src_endpoint": {"svc_name": agent},
        "raw_data": (includes_payload && !parsed.body.is_null()).then(|| parsed.body.to_string()),
        "metadata": {
            "version": VERSION, "profiles": ["security_control"],
            "product": {"name": "Seamgate", "vendor_name": "Seamgate", "version": env!("CARGO_PKG_VERSION")},
            "uid": hex::encode(parsed.hash), "sequence": record.seq, "tenant_uid": entry.tenant,
            "correlation_uid": entry.approval.as_ref().or(entry.run.as_ref()).or(entry.call.as_ref()),
        },
        "unmapped": {
            "kind": entry.kind, "run": entry.run, "approval": entry.approval, "identity": entry.identity,
            "mode": entry.mode, "traceparent": entry.trace, "damage": parsed.damage,
            "rule_ids": Some(Vec::from_iter(entry.rule_ids.values().flatten())).filter(|ids| !ids.is_empty()).map(|ids| json::of(&ids)),
        },
    }))
}

/// OCSF has no nulls.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(name, field)| (name, without_nulls(field)))
            .collect(),
        other => other,
    }
}
