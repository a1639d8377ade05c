//! What people, and the passing of time, do to a request for approval.

use serde_json::{Value, json};

use super::approval_rows::{entry_about, save, save_with_record};
use super::{Command, Context, GateTx, Scope, Step, standing};
use crate::audit::{Entry, Kind};
use crate::contract::text::clipped;
use crate::contract::{Error, Principal};
use crate::ledger::{Approval, ApprovalStatus, Key, StandingTerms, Vote};

/// One person's answer to a request.
pub(crate) struct Answer {
    pub id: String,
    pub reason: String,
    pub reply: Reply,
}

pub(crate) enum Reply {
    Approve {
        /// The arguments to approve in place of the requester's.
        edit: Option<Value>,
        /// The request as the approver saw it, if their answer applies only to those values.
        shown: Option<Box<Approval>>,
        standing: Option<StandingTerms>,
    },
    Reject,
    /// Ends the standing approval that was given with it.
    Revoke,
}

pub(crate) fn no_such_request(id: &str) -> Error {
    Error::usage(format!(
        "there is no request {}; `seamgate approvals list` shows the open ones",
        clipped(id, 80)
    ))
}

impl Command for Answer {
    type Reply = Approval;

    fn keys(&self, _: &Context) -> Vec<Key> {
        vec![Key::Approval(self.id.clone())]
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<Approval> {
        let by = Principal::clone(&tx.actor.scope.principal);
        tx.context.config.approvals.check_identity(&by)?;
        // Log any escalation that is due first, so that it precedes the answers that it made possible.
        log_if_due(tx, &self.id)?;
        let found = tx.view.approval(&self.id)?.filter(|approval| tx.actor.sees(Some(&approval.principal)));
        let mut approval = found.ok_or_else(|| no_such_request(&self.id))?;
        let vote = Vote::new(by.clone(), tx.view.now, &self.reason);
        let mut payload = json!({"by": by, "reason": self.reason});
        let mut note = |name: &str, value: Value| {
            payload.as_object_mut().map(|fields| fields.insert(name.into(), value))
        };
        let status = match &self.reply {
            Reply::Approve { shown: Some(shown), .. } if shown.edited_args != approval.edited_args => {
                return Err(Answer::values_changed().into());
            }
            Reply::Approve { edit, standing, .. } => {
                approval.approve(Vote { standing: standing.clone(), ..vote }, edit.clone())?;
                standing.iter().for_each(|terms| drop(note("standing", json!(terms))));
                if approval.status == ApprovalStatus::Pending { "vote" } else { "approved" }
            }
            Reply::Reject => approval.reject(vote).map(|()| "rejected")?,
            Reply::Revoke => approval.revoke(vote).map(|()| "revoked")?,
        };
        if status != "revoked" {
            note("args", approval.args.clone());
            note("edited_args", json!(approval.edited_args));
        }
        save_with_record(tx, approval.clone(), status, payload)?;
        if status == "approved" {
            standing::close_covered_requests(tx, &mut approval)?;
        }
        Ok(approval)
    }
}

impl Answer {
    pub(crate) fn values_changed() -> Error {
        Error::conflict("someone changed the values after you opened this; look again")
    }
}

/// Logs that these requests have expired or been escalated, unless another process has.
pub(crate) struct LogDue(pub Vec<String>);

impl Command for LogDue {
    type Reply = ();

    fn keys(&self, _: &Context) -> Vec<Key> {
        self.0.iter().cloned().map(Key::Approval).collect()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<()> {
        self.0.iter().try_for_each(|id| log_if_due(tx, id))
    }
}

fn log_if_due(tx: &mut GateTx<'_>, id: &str) -> Step<()> {
    let now = tx.view.now;
    let Some(mut approval) = tx.view.approval(id)? else { return Ok(()) };
    let due = tx.view.known_approval(id).and_then(|stored| stored.approval.due());
    if due.is_none_or(|due| now < due) || !tx.actor.sees(Some(&approval.principal)) {
        return Ok(());
    }
    let status = if approval.status == ApprovalStatus::Expired { "expired" } else { "escalated" };
    if status == "escalated" {
        approval.escalated = Some(now);
    }
    // The actor only noticed that time had passed. So the record names no principal, and `on_event` sees the
    // requester.
    let Entry { tenant, session, run, tool, seam, approval: id, status, .. } =
        entry_about(tx, &approval, status);
    let entry = Entry {
        kind: Kind::Approval,
        tenant,
        session,
        run,
        tool,
        seam,
        approval: id,
        status,
        ..Entry::default()
    };
    let owner = Scope {
        session: approval.session.clone(),
        run: approval.run.clone(),
        ..Scope::of(approval.principal.clone())
    };
    save(tx, approval);
    tx.record_about(Some(owner), entry, &Value::Null)
}
