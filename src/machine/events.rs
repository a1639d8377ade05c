//! What `on_event` is shown of a record, and what it answers.
//!
//! An alert commits with the record that caused it, but no policy runs under the lock. So a command
//! brings the answers for its events, and is stale if it causes an event that has none.

use serde_json::{Value, json};

use super::Scope;
use crate::audit::{Entry, Kind};
use crate::contract::json;

#[derive(Debug, Clone)]
pub(crate) struct Event {
    /// `input.event`.
    pub fields: Value,
    /// Whose event it is, if not the actor's.
    pub owner: Option<Scope>,
    pub news: SessionNews,
}

/// What a command adds to its session before an event. It is not in the store yet when `on_event` is asked.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct SessionNews {
    pub tool_ran: Option<String>,
    pub user_said: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RaisedAlert {
    pub rule: String,
    pub status: AlertStatus,
    pub message: String,
    pub id: Option<String>,
    pub title: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AlertStatus {
    Fault,
    Raised,
    Shadow,
}

impl AlertStatus {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Fault => "fault",
            Self::Raised => "raised",
            Self::Shadow => "shadow",
        }
    }
}

impl Event {
    /// The actor's own event for a record. `payload` needs only the fields that `on_event` sees.
    pub(super) fn of(entry: &Entry, payload: &Value) -> Self {
        let reported =
            |field| payload.get(field).filter(|_| entry.kind == Kind::Event).and_then(Value::as_str);
        let fields = json!({
            "name": reported("name").unwrap_or_default(),
            "message": reported("message").unwrap_or_default(),
            "kind": entry.kind,
            "status": entry.status.as_deref().unwrap_or_default(),
            "seam": json::word(&entry.seam),
            "verdict": json::word(&entry.verdict),
            "tool": entry.tool.as_deref().unwrap_or_default(),
            "rules": entry.rules,
            "rule_ids": std::collections::BTreeSet::from_iter(entry.rule_ids.values().flatten()),
            "reasons": payload.get("reasons").unwrap_or(&json!([])),
        });
        Self { fields, owner: None, news: SessionNews::default() }
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        let same_owner = match (&self.owner, &other.owner) {
            (Some(one), Some(other)) => {
                one.principal == other.principal
                    && one.session == other.session
                    && one.run == other.run
                    && one.bearer == other.bearer
            }
            (one, other) => one.is_none() && other.is_none(),
        };
        same_owner && self.fields == other.fields && self.news == other.news
    }
}
