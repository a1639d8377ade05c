//! What can be sent about a request for approval, and the queues in which records wait for that.

use serde::{Deserialize, Serialize};

use crate::audit::{Entry, Kind};

/// Something that happened to a request for approval.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApprovalEvent {
    /// It was opened.
    Requested,
    /// It was approved by all whom it needs, rejected or withdrawn.
    Answered,
    /// More people may answer it now.
    Escalated,
    /// It was not answered, or not used, in time.
    Expired,
    /// It is no longer needed.
    Closed,
    /// The call that used it has an outcome, which need not be a success.
    Executed,
}

/// Records that wait to be delivered. Their text stays in the log alone, where an erasure reaches it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Queue {
    Alerts,
    /// Every event but a new request, which is announced by whichever process finds it.
    ApprovalEvents,
    /// Each record that changes what a request's message in Slack should say.
    SlackUpdates,
}

impl ApprovalEvent {
    pub(crate) fn of(entry: &Entry) -> Option<Self> {
        entry.approval.as_ref()?;
        Some(match (entry.kind, entry.status.as_deref()?) {
            (Kind::Approval, "requested") => Self::Requested,
            (Kind::Approval, "approved" | "rejected") => Self::Answered,
            (Kind::Approval, "escalated") => Self::Escalated,
            (Kind::Approval, "expired") => Self::Expired,
            (Kind::Approval, "closed") => Self::Closed,
            (Kind::Outcome, status) if status != "suspended" => Self::Executed,
            _ => return None,
        })
    }
}

impl Queue {
    pub(crate) const ALL: [Self; 3] = [Self::Alerts, Self::ApprovalEvents, Self::SlackUpdates];

    /// The queue's name, which is also the name of its table and of the lease that its sender holds.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Alerts => "alerts",
            Self::ApprovalEvents => "approval_events",
            Self::SlackUpdates => "slack_updates",
        }
    }
}

/// Which records have somewhere to go, and so are queued.
#[derive(Debug, Clone, Default)]
pub(crate) struct Subscriptions {
    pub alerts: bool,
    pub approval_events: Vec<ApprovalEvent>,
    pub slack: bool,
}

impl Subscriptions {
    pub(crate) fn has_later_events(&self) -> bool {
        self.approval_events.iter().any(|event| *event != ApprovalEvent::Requested)
    }

    pub(crate) fn queues_for(&self, entry: &Entry) -> Vec<Queue> {
        let event = ApprovalEvent::of(entry);
        let status = entry.status.as_deref();
        let takes = |queue: &Queue| match queue {
            Queue::Alerts => self.alerts && entry.kind == Kind::Alert && status != Some("shadow"),
            Queue::ApprovalEvents => event.is_some_and(|event| {
                event != ApprovalEvent::Requested && self.approval_events.contains(&event)
            }),
            Queue::SlackUpdates => {
                self.slack
                    && (event.is_some() || (entry.kind == Kind::Approval && status != Some("standing_used")))
            }
        };
        Queue::ALL.into_iter().filter(takes).collect()
    }
}
