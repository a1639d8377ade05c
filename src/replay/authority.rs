//! Checking that each execution was preceded by an allow, and that each allow which needed approval had a
//! valid one.
//!
//! The logged votes are replayed through the same approval logic that handled them at the time.

use std::collections::{BTreeSet, HashMap};

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::Value;

use super::verdicts::Assessment;
use crate::audit::Entry;
use crate::chain::{EditLimit, Finding};
use crate::contract::{Principal, Seam, json};
use crate::gate::DecisionPayload;
use crate::ledger::{Approval, ApprovalStatus, Demand, LaterCall, StandingTerms, Vote};

#[derive(Default)]
pub(super) struct Authority {
    /// Whether earlier records were left out, so that a call or a request may have begun among them.
    is_increment: bool,
    /// The calls that have been allowed, and are not known to have ended.
    allowed: HashMap<String, Allowed>,
    /// The requests for approval, by id. The value is `None` if any of a request's payloads has been erased.
    approvals: HashMap<String, Option<Approval>>,
}

struct Allowed {
    tool: Option<String>,
    /// The keys of the pauses that were approved for the call. `None` if its decision has been erased.
    approved: Option<BTreeSet<String>>,
}

#[derive(Deserialize)]
struct Answer {
    by: Principal,
    edited_args: Option<Value>,
    standing: Option<StandingTerms>,
}

impl Authority {
    pub(super) fn new(is_increment: bool) -> Self {
        Self { is_increment, ..Self::default() }
    }

    /// Follows a record of kind `approval`. `body` is `None` if it has been erased.
    pub(super) fn approval(&mut self, entry: &Entry, time: DateTime<Utc>, body: Option<&Value>) {
        let (Some(id), Some(status)) = (&entry.approval, entry.status.as_deref()) else { return };
        match (status, body, self.approvals.get_mut(id)) {
            // Keep a closed request if it has a standing approval, which outlives it. Also keep an erased
            // one, which may have had one.
            ("closed" | "expired", _, Some(Some(approval))) if approval.standing.is_some() => {
                approval.status = ApprovalStatus::Closed;
            }
            ("closed" | "expired", _, Some(None)) => {}
            ("rejected" | "closed" | "expired", ..) => drop(self.approvals.remove(id)),
            ("revoked", _, Some(Some(approval))) => approval.standing = None,
            ("restored", _, Some(Some(approval))) if approval.status == ApprovalStatus::Used => {
                approval.status = ApprovalStatus::Approved;
            }
            ("requested" | "vote" | "approved", None, _) => drop(self.approvals.insert(id.clone(), None)),
            ("requested", Some(body), None) => {
                let opened = body.get("approval").and_then(|approval| Approval::deserialize(approval).ok());
                self.approvals.extend(opened.map(|approval| (id.clone(), Some(unanswered(approval)))));
            }
            ("vote" | "approved", Some(body), Some(Some(approval))) => {
                if let Ok(Answer { by, edited_args, standing }) = Answer::deserialize(body) {
                    // A vote that should have been refused simply does not count.
                    let vote = Vote { standing, ..Vote::new(by, time, "") };
                    let edit = edited_args.map(|args| compact_args(approval, &args));
                    let _ = approval.approve(vote, edit);
                }
            }
            _ => {}
        }
    }

    /// Handles an allow, and checks that each of its pauses had been approved.
    pub(super) fn allow(
        &mut self,
        entry: &Entry,
        time: DateTime<Utc>,
        logged: Option<&DecisionPayload>,
        no_effect: &[String],
    ) -> Assessment {
        let plan = entry.status.as_deref().filter(|_| entry.seam == Some(Seam::BeforeTool));
        if plan.is_some_and(|plan| !["dispatch", "resend"].contains(&plan)) {
            return Assessment::Matches;
        }
        let earlier = entry.call.as_ref().zip(plan).and_then(|(call, _)| {
            let approved = logged.map(|logged| logged.approved.clone());
            self.allowed.insert(call.clone(), Allowed { tool: entry.tool.clone(), approved })
        });
        let Some(logged) = logged else { return Assessment::Erased };
        let mut pauses: Vec<_> = logged
            .findings
            .iter()
            .filter(|finding| !finding.shadow && finding.pause_key().is_some())
            .collect();
        match earlier.filter(|_| plan == Some("resend")).map(|earlier| earlier.approved) {
            Some(Some(approved)) => {
                pauses.retain(|pause| !pause.pause_key().is_some_and(|key| approved.contains(&key)))
            }
            Some(None) if !pauses.is_empty() => return Assessment::Erased,
            None if plan == Some("resend") && !pauses.is_empty() => return self.unseen("sends again a call"),
            _ => {}
        }
        let paused = pauses.clone();
        for id in &logged.standing {
            let passed = match self.approvals.get(id) {
                Some(Some(approval)) => covered_pauses(approval, entry, time, logged, &paused),
                Some(None) => return Assessment::Erased,
                None => return self.unseen("relies on a standing approval"),
            };
            if passed.is_empty() {
                return Assessment::Unauthorised(format!(
                    "relies on a standing approval of {id}, which was never given, had ended, or was for other calls"
                ));
            }
            pauses.retain(|pause| !pause.pause_key().is_some_and(|key| passed.contains(&key)));
        }
        let approval = entry.approval.as_ref().and_then(|id| self.approvals.get_mut(id));
        match approval {
            _ if pauses.is_empty() => Assessment::Matches,
            Some(Some(approval)) => match spend(approval, entry, time, logged, &pauses, no_effect) {
                Ok(()) => Assessment::Matches,
                Err(flaw) => Assessment::Unauthorised(format!("relies on {}, which {flaw}", approval.id)),
            },
            Some(None) => Assessment::Erased,
            None if entry.approval.is_some() => self.unseen("relies on an approval"),
            None => Assessment::Unauthorised("passes over a pause with no approval".into()),
        }
    }

    /// Whether the call that `entry` names has been allowed, and is not known to have ended.
    pub(super) fn is_open(&self, entry: &Entry) -> bool {
        entry.call.as_ref().is_some_and(|call| self.allowed.contains_key(call))
    }

    /// Follows a record of kind `outcome`.
    pub(super) fn outcome(&mut self, entry: &Entry) -> Assessment {
        let call = entry.call.as_deref().unwrap_or_default();
        if self.allowed.get(call).is_none_or(|allowed| allowed.tool != entry.tool) {
            return self.unseen("is the outcome of a call");
        }
        if !matches!(entry.status.as_deref(), Some("unknown" | "unsettled")) {
            self.allowed.remove(call);
        }
        Assessment::Matches
    }

    fn unseen(&self, what: &str) -> Assessment {
        match self.is_increment {
            true => Assessment::NotReplayable(format!("{what} from before this export")),
            false => Assessment::Unauthorised(format!("{what} that was never granted")),
        }
    }
}

/// A request as it must have been when it was opened.
fn unanswered(approval: Approval) -> Approval {
    Approval {
        status: ApprovalStatus::Pending,
        votes: Vec::new(),
        standing: None,
        args: compact_args(&approval, &approval.args),
        edited_args: approval.edited_args.as_ref().map(|args| compact_args(&approval, args)),
        held: Value::Null,
        provenance: None,
        lookups: Default::default(),
        ..approval
    }
}

/// The form in which a request's arguments are kept in memory. They may be large, so each is replaced by its
/// digest, unless an edit has to be compared with them number by number.
fn compact_args(approval: &Approval, args: &Value) -> Value {
    match args {
        _ if approval.edit_limit() == EditLimit::Lower => args.clone(),
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), digest(value))).collect(),
        _ => digest(args),
    }
}

fn is_requester(approval: &Approval, logged: &DecisionPayload) -> bool {
    let requester =
        logged.input.get("principal").and_then(|principal| Principal::deserialize(principal).ok());
    requester.is_some_and(|requester| requester.is_exactly(&approval.principal))
}

/// The keys of the `pauses` that the standing approval of `approval` covers.
fn covered_pauses(
    approval: &Approval,
    entry: &Entry,
    time: DateTime<Utc>,
    logged: &DecisionPayload,
    pauses: &[&Finding],
) -> BTreeSet<String> {
    let call = LaterCall {
        tool: entry.tool.as_deref().unwrap_or_default(),
        agent: logged.token.as_ref().and_then(|token| token.agent.as_deref()),
        session: logged.input.pointer("/session/id").and_then(Value::as_str).filter(|id| !id.is_empty()),
        args: logged.input.get("args").unwrap_or(&Value::Null),
        // A decision's record has neither the tool's definition nor the folder.
        ..approval.as_later_call()
    };
    // The log does not have the configured roles either, so those of the approval are taken as given.
    let demand = |pause: &&Finding| {
        let own = approval.standing_demands().find(|own| own.is_made_by(pause)).cloned();
        own.or_else(|| {
            Demand::of(pause, &[]).map(|other| Demand { key: format!("not {}", other.key), ..other })
        })
    };
    let demands: Vec<_> = pauses.iter().filter_map(demand).collect();
    let passed =
        approval.passes(&call, &demands, time).into_iter().filter(|_| is_requester(approval, logged));
    passed.map(|demand| demand.key.clone()).collect()
}

fn digest(value: &Value) -> Value {
    blake3::hash(json::canonical(value).as_bytes()).to_hex().as_str().into()
}

fn spend(
    approval: &mut Approval,
    entry: &Entry,
    time: DateTime<Utc>,
    logged: &DecisionPayload,
    pauses: &[&Finding],
    no_effect: &[String],
) -> Result<(), &'static str> {
    let of_a_call = approval.seam == Seam::BeforeTool;
    match approval.status {
        ApprovalStatus::Approved if approval.has_lapsed(time) => return Err("had expired"),
        ApprovalStatus::Approved => {}
        // An approval of a message or a result may be reused, since releasing the same value again has no
        // effect.
        ApprovalStatus::Used if !of_a_call => {}
        ApprovalStatus::Used => return Err("had been used already"),
        _ => return Err("had not been approved by the people that it needs"),
    }
    let args = json::canonical_without(
        &compact_args(approval, logged.input.get("args").unwrap_or(&Value::Null)),
        no_effect,
    );
    // Policies may rewrite an approver's edit, and the decision logs only the rewritten arguments. Those
    // cannot be compared.
    let rewritten = approval.edited_args.is_some() && !logged.edits.is_empty();
    if (Some(approval.seam), &approval.tool) != (entry.seam, &entry.tool)
        || !is_requester(approval, logged)
        || (of_a_call && !rewritten && json::canonical_without(approval.args_in_force(), no_effect) != args)
    {
        return Err("was given for something else");
    }
    if !pauses.iter().all(|pause| approval.demands.iter().any(|demand| demand.is_made_by(pause))) {
        return Err("asked for less than the policies do");
    }
    approval.status = ApprovalStatus::Used;
    Ok(())
}
