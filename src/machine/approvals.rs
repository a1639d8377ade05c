//! The life of a request for approval: a pause opens it, and one call uses it. People answer it in `answers`.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::TimeDelta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::approval_rows::{close, save, save_with_record};
use super::decision::Ruling;
use super::{Command, Context, GateTx, Judged, Step, View, judged_field, standing};
use crate::chain::{Finding, combine};
use crate::contract::{Principal, Provenance, Seam, Verdict};
use crate::ledger::{Approval, ApprovalStatus, Binding, Call, Demand, Key, are_too_many_to_tally};

/// What an approval for one decision would be bound to, and the one that may exist already.
pub(super) struct ApprovalTerms<'a> {
    pub bound: &'a Binding,
    pub existing: Option<Approval>,
    /// Pauses that need no approval, because they have had one or nothing is going to run.
    pub waived: BTreeSet<String>,
    /// The call's working folder, for approvers to see.
    pub folder: Option<&'a str>,
    /// The call that would use the approval, at `before_tool`.
    pub call: Option<&'a str>,
    /// The arguments that form the tool's business key.
    pub key: &'a [String],
}

impl<'a> ApprovalTerms<'a> {
    /// The terms for a pause that holds back a text rather than a call.
    pub(super) fn of_paused_text(bound: &'a Binding, existing: Option<Approval>) -> Self {
        Self { bound, existing, waived: BTreeSet::new(), folder: None, call: None, key: &[] }
    }
}

/// The rows that [`find`] and [`decide`] read.
pub(super) fn keys(bound: &Binding, judged: &Judged, context: &Context) -> Vec<Key> {
    let place = bound.place.clone().map(Key::ApprovalAt);
    let queue = judged.pauses().then(|| Key::PendingCount(context.actor.principal.clone()));
    [Key::ApprovalsFor(bound.request.clone())]
        .into_iter()
        .chain(place)
        .chain(queue)
        .chain(standing::key(judged, context))
        .collect()
}

/// The approval that was opened at `bound`'s place in a run, or that a retry matches.
pub(super) fn find(view: &View, bound: &Binding) -> Step<Option<Approval>> {
    let Some(place) = &bound.place else { return find_outside_runs(view, &bound.request) };
    let was_given_back = |approval: &Approval| {
        approval.status == ApprovalStatus::Approved
            && approval.bound.restored
            && !approval.has_lapsed(view.now)
    };
    match view.approval_at(place)? {
        None => view.latest_approval(&bound.request, was_given_back),
        own => Ok(own),
    }
}

pub(super) fn find_outside_runs(view: &View, request: &str) -> Step<Option<Approval>> {
    view.latest_approval(request, |approval| approval.bound.place.is_none() && approval.is_open())
}

/// Finds the call whose paused result a retry from outside any run is waiting for. An expired request for
/// approval still counts, so that the retry does not run the tool again.
pub(super) fn call_with_paused_result(view: &View, request: &str) -> Step<Option<Arc<Call>>> {
    let waiting = |approval: &Approval| match approval.status {
        ApprovalStatus::Used | ApprovalStatus::Closed => false,
        ApprovalStatus::Rejected => !approval.has_lapsed(view.now),
        _ => true,
    };
    let latest = view.latest_approval(request, |approval| approval.bound.place.is_none())?;
    latest.filter(waiting).and_then(|approval| approval.bound.call).map_or(Ok(None), |id| view.call(&id))
}

/// Returns the verdict, and opens, uses or closes the request for approval to match.
pub(super) fn decide(
    tx: &mut GateTx<'_>,
    judged: &Judged,
    mut findings: Vec<Finding>,
    terms: ApprovalTerms<'_>,
) -> Step<Ruling> {
    let ApprovalTerms { bound, existing, waived: mut approved, folder, call, key } = terms;
    let seam = judged.input.seam();
    let tool = judged.input.tool();
    if let Some(rejected) = rejection(tx.view, bound, existing.as_ref())? {
        findings.extend(rejected.refusal().map(|reason| Finding::refusal("rejected", reason)));
        let decision = combine(seam, tool, findings, &approved);
        return Ok(Ruling { decision, approved, approval: Some(rejected), standing: Vec::new() });
    }

    let pauses = findings.iter().filter(|finding| !finding.shadow);
    let mut demands: Vec<_> =
        pauses.filter_map(|finding| Demand::of(finding, &tx.context.config.approvals.roles)).collect();
    demands.retain(|demand| !approved.contains(&demand.key));
    demands.sort_by(|a, b| (&a.reason, &a.rule).cmp(&(&b.reason, &b.rule)));

    // Showing a value again has no effect, so a step that is retried keeps its approval.
    let reusable = |approval: &Approval| seam != Seam::BeforeTool && approval.status == ApprovalStatus::Used;
    let existing = existing.filter(|approval| approval.is_open() || reusable(approval));
    let covering = |demands: &[Demand]| {
        existing
            .as_ref()
            .filter(|approval| approval.covers(bound, demands) && !is_outdated(approval, judged, demands))
    };
    // A call that has its own approval does not use standing approvals.
    let mut standing = Vec::new();
    if covering(&demands).is_none_or(|approval| approval.status == ApprovalStatus::Pending) {
        let mut passed = approved.clone();
        let used = standing::pass(tx, judged, (bound, folder, key), &demands, &mut passed)?;
        // A pending request still needs all of its answers, unless standing approvals now pass every demand.
        if covering(&demands).is_none() || demands.iter().all(|demand| passed.contains(&demand.key)) {
            (standing, approved) = (used, passed);
            demands.retain(|demand| !approved.contains(&demand.key));
        }
    }
    let covering = covering(&demands);
    match covering {
        Some(approval) if approval.status != ApprovalStatus::Pending => {
            approved.extend(approval.pause_keys())
        }
        // One approver's edit does not run on its own while the others have yet to answer.
        Some(approval) if approval.edited_args.is_some() && demands.is_empty() => {
            findings.extend(approval.unmet().map(Demand::reminder));
        }
        _ => {}
    }
    let mut decision = combine(seam, tool, findings, &approved);
    if decision.verdict == Verdict::Pause
        && let Some(refusal) = refusal_to_ask(tx, &demands, existing.is_some())?
    {
        decision.findings.push(refusal);
        decision = combine(seam, tool, decision.findings, &approved);
    }

    let approval = match (decision.verdict, covering) {
        (Verdict::Pause, Some(pending)) => Some(pending.clone()),
        (Verdict::Allow, Some(given)) if given.status != ApprovalStatus::Pending => {
            let used =
                Approval { status: ApprovalStatus::Used, call: call.map(String::from), ..given.clone() };
            save(tx, used.clone());
            Some(used)
        }
        // Outside a run, keep the request: a retry may come once the halt is lifted or the budget is renewed.
        // A run moves on after a denial, so its request is closed below.
        (Verdict::Deny, _) if bound.place.is_none() => None,
        (verdict, _) => {
            let overtaken = existing.filter(Approval::is_open);
            if let Some(overtaken) = &overtaken {
                close(tx, overtaken.clone())?;
            }
            let paused = verdict == Verdict::Pause;
            paused.then(|| open(tx, judged, bound, folder, demands, overtaken)).transpose()?
        }
    };
    standing.retain(|_| decision.verdict == Verdict::Allow);
    Ok(Ruling { decision, approved, approval, standing })
}

/// Whether a look-up's result has changed, and a pause now gives a reason that the approvers were not shown.
fn is_outdated(approval: &Approval, judged: &Judged, demands: &[Demand]) -> bool {
    let lookups = judged.input.json().get("lookups").and_then(Value::as_object);
    let was_shown = |demand: &Demand| approval.demands.iter().any(|shown| shown.reason == demand.reason);
    lookups.is_some_and(|lookups| *lookups != approval.lookups) && !demands.iter().all(was_shown)
}

/// Why people cannot be asked to meet `demands`, if they cannot.
fn refusal_to_ask(tx: &GateTx<'_>, demands: &[Demand], replaces_another: bool) -> Step<Option<Finding>> {
    if are_too_many_to_tally(demands) {
        let reason =
            "this needs more approvals by different people than one request can hold; ask for less at once";
        return Ok(Some(Finding::refusal("distinct", reason)));
    }
    if demands.iter().any(|demand| demand.has_too_few_approvers(&tx.actor.scope.principal, demands)) {
        let reason = "nobody could approve this: its rule names too few approvers who are neither the requester nor excluded";
        return Ok(Some(Finding::refusal("approvers", reason)));
    }
    let most = tx.context.config.approvals.max_pending;
    let is_full = most > 0 && !replaces_another && tx.view.pending_count(&tx.actor.principal)? >= most.into();
    Ok(is_full.then(|| {
        let reason = format!(
            "this needs approval, and the requester has reached the limit of {most} pending; \
             ask again once a request is answered"
        );
        Finding::refusal("max_pending", reason)
    }))
}

/// Finds the rejection that applies. A rejection is final at the place in a run where it was given. Elsewhere
/// it applies until its request expires.
fn rejection(view: &View, bound: &Binding, existing: Option<&Approval>) -> Step<Option<Approval>> {
    let is_rejected = |approval: &Approval| approval.status == ApprovalStatus::Rejected;
    match existing {
        Some(own) if is_rejected(own) => Ok(Some(own.clone())),
        Some(own) if own.is_open() => Ok(None),
        _ => {
            let latest = view.latest_approval(&bound.request, is_rejected)?;
            Ok(latest.filter(|rejected| !rejected.has_lapsed(view.now)))
        }
    }
}

fn open(
    tx: &mut GateTx<'_>,
    Judged { input, .. }: &Judged,
    bound: &Binding,
    folder: Option<&str>,
    demands: Vec<Demand>,
    overtaken: Option<Approval>,
) -> Step<Approval> {
    let seam = input.seam();
    let scope = &tx.actor.scope;
    let now = tx.view.now;
    let lasts = tx.context.config.approvals.expires_after.and_then(|lasts| TimeDelta::from_std(lasts).ok());
    // An approver's edit stays in force, so the new request shows it as one too.
    let (args, edited_args) = match overtaken {
        Some(Approval { args, edited_args: Some(edited), .. }) => (args, Some(edited)),
        _ => (input.args().clone(), None),
    };
    // The id is unique because no other request has this position in the log, and unguessable without the
    // store's secret.
    let unique = tx.pseudonyms().keyed("approval", &[&tx.view.next_seq().to_string(), &now.to_rfc3339()]);
    let provenance = input.json().get("provenance").and_then(|traced| Provenance::deserialize(traced).ok());
    let approval = Approval {
        id: format!("apr_{unique:.16}"),
        status: ApprovalStatus::Pending,
        seam,
        principal: Principal::clone(&scope.principal),
        tool: Some(input.tool().to_owned()).filter(|tool| !tool.is_empty()),
        args,
        edited_args,
        held: input
            .json()
            .get(judged_field(seam))
            .filter(|_| seam != Seam::BeforeTool)
            .cloned()
            .unwrap_or_default(),
        provenance: provenance.filter(|traced| *traced != Provenance::UNKNOWN),
        lookups: input.json().get("lookups").and_then(Value::as_object).cloned().unwrap_or_default(),
        agent: scope.token_agent().map(String::from),
        demands,
        votes: Vec::new(),
        rejection: None,
        run: scope.run.clone(),
        session: scope.session.clone(),
        folder: folder.map(String::from),
        created: now,
        expires: lasts.and_then(|lasts| now.checked_add_signed(lasts)),
        escalated: None,
        call: None,
        standing: None,
        covered_by: None,
        bound: bound.clone(),
        escalated_by_now: None,
    };
    save_with_record(tx, approval.clone(), "requested", json!({"approval": approval}))?;
    Ok(approval)
}

/// Closes the open requests at these places in a run.
pub(super) fn close_at(tx: &mut GateTx<'_>, places: &[String]) -> Step<()> {
    tx.view.require(places.iter().cloned().map(Key::ApprovalAt))?;
    for place in places {
        if let Some(open) = tx.view.approval_at(place)?.filter(Approval::is_open) {
            close(tx, open)?;
        }
    }
    Ok(())
}

/// Restores the approval of a `call` that had no effect. If the only evidence is a statement by `witness`,
/// that person must not be the requester, who could otherwise use one approval for many payments.
pub(super) fn give_back(tx: &mut GateTx<'_>, call: &Call, witness: Option<&Principal>) -> Step<()> {
    let spent = call.attempt.approval.as_deref().map(|id| tx.view.approval(id)).transpose()?.flatten();
    let Some(mut approval) = spent.filter(|spent| spent.status == ApprovalStatus::Used) else {
        return Ok(());
    };
    if approval.needs_another_person() && witness.is_some_and(|witness| witness.is(&approval.principal)) {
        return Ok(());
    }
    approval.status = ApprovalStatus::Approved;
    approval.bound.restored = true;
    save_with_record(tx, approval, "restored", Value::Null)
}

/// Closes open requests that no call or run will return to.
pub(crate) enum CloseApprovals {
    /// The requests at the model seams of the actor's step. If `delegated` is set, also those of the agents
    /// that its run has delegated to.
    OfStep {
        delegated: bool,
    },
    /// Those of every run in the actor's session.
    OfSession,
    Listed(Vec<String>),
}

impl Command for CloseApprovals {
    type Reply = ();

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<()> {
        let scope = &tx.actor.scope;
        let closing = match self {
            Self::OfStep { delegated } => {
                close_at(tx, &[Seam::BeforeModel, Seam::AfterModel].map(|seam| scope.place(seam.name())))?;
                match delegated {
                    true => {
                        open_in_runs(tx, |approval| approval.run == scope.run && !approval.bound.restored)?
                    }
                    false => Vec::new(),
                }
            }
            Self::OfSession => open_in_runs(tx, |approval| approval.session == scope.session)?,
            Self::Listed(ids) => {
                tx.view.require(ids.iter().cloned().map(Key::Approval))?;
                let listed = ids.iter().map(|id| tx.view.approval(id)).collect::<Step<Vec<_>>>()?;
                listed
                    .into_iter()
                    .flatten()
                    .filter(|approval| tx.actor.sees(Some(&approval.principal)))
                    .collect()
            }
        };
        closing.into_iter().filter(Approval::is_open).try_for_each(|approval| close(tx, approval))
    }
}

/// The actor's own open requests inside runs, oldest first.
fn open_in_runs(tx: &GateTx<'_>, matches: impl Fn(&Approval) -> bool) -> Step<Vec<Approval>> {
    let requester = &tx.actor.principal;
    let rows = tx.view.approvals_where(Key::OpenApprovalsOf(requester.clone()), |row| {
        row.requester == *requester && row.approval.run.is_some() && matches(&row.approval)
    })?;
    Ok(rows.into_iter().rev().map(|row| row.approval.clone().at(tx.view.now)).collect())
}
