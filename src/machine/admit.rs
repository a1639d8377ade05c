//! Admitting a call: one command decides, uses the approval, draws on the budgets, claims the
//! business key and appends the record. No commit, no permit.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::TimeDelta;
use serde_json::Value;

use super::approvals::{self, ApprovalTerms};
use super::decision::{self, Ruling};
use super::{
    CallResult, Command, Context, Event, GateTx, Interrupt, Judged, Learned, Price, RequestId, Stale, Step,
    ToolTerms, approval_rows, budgets, evidence, outcome, session, standing, tenant_state,
};
use crate::audit::Entry;
use crate::chain::Finding;
use crate::contract::{Verdict, json};
use crate::ledger::{Alias, Approval, Attempt, Binding, Call, CallBody, CallState, Key, Plan, StoredBody};

pub(crate) struct Admit {
    pub request: RequestId,
    pub tool: ToolTerms,
    /// A digest of the principal, the tool and the original arguments.
    pub digest: String,
    /// A digest of the tenant, the tool and the business key.
    pub key: Option<String>,
    pub bound: Binding,
    /// The request key under which a result of the same call would wait for approval.
    pub paused_result_key: String,
    /// The working folder, unless it is the workspace's root.
    pub folder: Option<String>,
    /// The approver's arguments that were judged in place of the requester's.
    pub edit: Option<Value>,
    pub judged: Judged,
    pub price: Price,
    pub learned: Learned,
    pub body: Arc<StoredBody>,
    /// The leases that the caller holds for the attempt, unless a host is to run it.
    pub runner: Option<String>,
    pub settler: Option<String>,
    /// The name that the host will settle it by.
    pub label: Option<String>,
    /// Whether the call has already run elsewhere, so that it is recorded whatever the verdict.
    pub is_observed: bool,
}

pub(crate) enum Admitted {
    /// Its latest attempt is the one to run.
    Run(Arc<Call>),
    /// The call is done, and its result goes through `after_tool` for this requester.
    Repeat(Arc<Call>),
    InFlight(Arc<Call>),
    Answered(CallResult),
}

/// What the ledger already holds about a request.
struct Precedent {
    approval: Option<Approval>,
    /// The earlier call for the same effect.
    call: Option<Arc<Call>>,
    /// Whether this very request became `call`, or was answered by it before.
    is_own: bool,
    plan: Plan,
}

impl Command for Admit {
    /// The outcome, and the ids of some hosted calls whose leases have ended. Each request from a host also
    /// looks for those.
    type Reply = (Admitted, Vec<String>);

    fn keys(&self, context: &Context) -> Vec<Key> {
        let mut keys = self.judged.keys(context);
        keys.extend(self.request.keys());
        keys.extend(self.tool.keys().chain(self.price.keys()));
        keys.extend(approvals::keys(&self.bound, &self.judged, context));
        keys.push(Key::Unsettled(self.digest.clone()));
        keys.extend(self.key.clone().map(Key::HolderOf));
        keys.extend((!self.request.is_in_run).then(|| Key::ApprovalsFor(self.paused_result_key.clone())));
        keys.extend(context.actor.scope.hosting.as_ref().map(|_| Key::LapsedCalls));
        keys
    }

    fn likely_events(&self) -> Vec<Event> {
        vec![self.judged.likely_event(|verdict| self.about(Plan::Dispatch, verdict))]
    }

    fn bytes(&self) -> usize {
        self.judged.bytes() + self.body.text().len() + self.learned.bytes()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<Self::Reply> {
        let admitted = self.admit(tx)?;
        let lapsed = if tx.actor.scope.hosting.is_some() { tx.view.lapsed_calls()? } else { Vec::new() };
        Ok((admitted, lapsed.iter().map(|call| call.id.clone()).collect()))
    }
}

impl Admit {
    fn admit(&self, tx: &mut GateTx<'_>) -> Step<Admitted> {
        let mut precedent = self.precedent(tx)?;
        let plan = precedent.plan;
        // This request was already allowed once. Do not judge it again, because a denial now would suggest
        // that the call had not run.
        if let Some(call) = precedent.call.take_if(|_| precedent.is_own && !plan.runs()) {
            let is_needless = |open: &Approval| {
                plan == Plan::Repeat && open.is_open() && open.bound.place == self.bound.place
            };
            precedent.approval.filter(is_needless).map(|open| approval_rows::close(tx, open)).transpose()?;
            return Ok(answer_with(plan, call));
        }

        let ruling = self.decide(tx, &precedent)?;
        if ruling.decision.verdict != Verdict::Allow && !self.is_observed {
            return self.paused_or_denied(tx, &precedent, &ruling).map(Admitted::Answered);
        }
        session::learn(tx, &self.learned)?;
        match precedent.call {
            Some(call) if !self.is_observed => self.join(tx, plan, call, ruling),
            // An observed call really ran, so it gets its own row. The earlier call keeps the business key.
            earlier => self.dispatch(tx, self.key.clone().filter(|_| earlier.is_none()), plan, ruling),
        }
    }

    fn precedent(&self, tx: &mut GateTx<'_>) -> Step<Precedent> {
        let approval = approvals::find(tx.view, &self.bound)?;
        let own = self.request.existing_call(tx)?;
        let is_own = own.is_some();
        let mut call = if is_own { own } else { self.unfinished_duplicate(tx)? };

        // The arguments that would run are an approver's, if one has changed them.
        let sent = call.as_ref().filter(|call| call.attempt.approval.is_some()).and_then(|call| call.body());
        let approved = approval.as_ref().filter(|approval| approval.is_open());
        let edit = sent.filter(|sent| sent.edited).map(|sent| &sent.args);
        let edit = edit.or_else(|| approved?.edited_args.as_ref());
        if edit != self.edit.as_ref() {
            return Err(Interrupt::Stale(Stale::Arguments(edit.cloned())));
        }

        if let (None, Some(key)) = (&call, &self.key) {
            call = tx.view.call_by_key(key)?.map(|call| outcome::expire_if_dead(tx, call)).transpose()?;
        }
        let plan = call.as_ref().map_or(Plan::Dispatch, |call| {
            call.plan(self.tool.effect, is_own || call.request == self.digest, call.args == self.bound.value)
        });
        Ok(Precedent { approval, call, is_own, plan })
    }

    /// Finds an identical call whose outcome is or will be unknown, or whose result waits for approval. In
    /// any other case, equal arguments do not make a duplicate: two `git status` calls should both run.
    fn unfinished_duplicate(&self, tx: &mut GateTx<'_>) -> Step<Option<Arc<Call>>> {
        let duplicates = tx.view.unsettled_calls(&self.digest)?;
        let leases =
            duplicates.iter().flat_map(|duplicate| [duplicate.runner_lease(), duplicate.settler_lease()]);
        tx.view.require(leases.flatten().map(Key::Lease))?;
        for duplicate in duplicates {
            let duplicate = outcome::expire_if_dead(tx, duplicate)?;
            let has_settler = duplicate.settler_lease().map_or(Ok(true), |lease| tx.view.is_held(&lease))?;
            if duplicate.state == CallState::Unknown || !has_settler {
                return Ok(Some(duplicate));
            }
        }
        match self.request.is_in_run {
            true => Ok(None),
            false => approvals::call_with_paused_result(tx.view, &self.paused_result_key),
        }
    }

    /// Adds the refusals that depend on the ledger, and records the verdict.
    fn decide(&self, tx: &mut GateTx<'_>, precedent: &Precedent) -> Step<Ruling> {
        let plan = precedent.plan;
        let mut findings = self.judged.current_findings(tx)?;
        self.tool.add_refusals(tx, &mut findings)?;
        match plan {
            Plan::Dispatch => self.price.check(tx, &self.tool.name, &mut findings)?,
            Plan::Conflict => {
                let name = &self.tool.name;
                let key = self.tool.key.join(" and ");
                let reason = format!("{name} was already called with this {key} and other arguments");
                findings.push(Finding::refusal("business_key", reason));
            }
            _ => {}
        }
        let terms = self.approval_terms(tx, precedent, &findings);
        let ruling = approvals::decide(tx, &self.judged, findings, terms)?;

        let allowed = ruling.decision.verdict == Verdict::Allow;
        let joined = precedent.call.as_ref().filter(|_| allowed);
        let is_given_credential = allowed && plan.runs() && tx.actor.scope.hosting.is_none();
        let call = joined.map_or(&self.request.id, |call| &call.id);
        let about = Entry {
            call: Some(call.clone()),
            credential: self.tool.credential.clone().filter(|_| is_given_credential),
            ..self.about(plan, ruling.decision.verdict)
        };
        decision::log(tx, &self.judged, &ruling, about.clone())?;
        standing::log_uses(tx, &ruling.standing, call)?;
        if let Some(terms) = self.tool.evidence.as_ref().filter(|_| allowed && plan == Plan::Dispatch) {
            let payload = terms.payload(self.judged.input.json(), tx.pseudonyms());
            evidence::log(tx, &about, &payload, &ruling)?;
        }
        Ok(ruling)
    }

    fn about(&self, plan: Plan, verdict: Verdict) -> Entry {
        let status = (verdict == Verdict::Allow).then(|| json::word(&plan));
        Entry { tool: Some(self.tool.name.clone()), status, ..Entry::default() }
    }

    /// Which of the pauses in `findings` need an approval, and the one that may be spent on them.
    fn approval_terms<'a>(
        &'a self,
        tx: &GateTx<'_>,
        precedent: &'a Precedent,
        findings: &[Finding],
    ) -> ApprovalTerms<'a> {
        let Precedent { approval, call, plan, .. } = precedent;
        let is_as_approved = |attempt: &Attempt| {
            attempt.definition == self.bound.definition
                && attempt.folder == self.folder_digest(tx)
                && attempt.agent.as_deref() == tx.actor.scope.token_agent()
        };
        let waived = match (plan, call) {
            (Plan::Resend, Some(call)) if is_as_approved(&call.attempt) => call.attempt.approved.clone(),
            (Plan::Dispatch | Plan::Resend, _) => BTreeSet::new(),
            _ => findings.iter().filter_map(Finding::pause_key).collect(),
        };
        // The other call may yet turn out not to have happened, and this one then needs its approval.
        let is_kept =
            |approval: &Approval| matches!(plan, Plan::InFlight | Plan::Unknown) && approval.is_open();
        let existing = approval.clone().filter(|approval| !is_kept(approval));
        let call = Some(call.as_ref().map_or(&self.request.id, |call| &call.id).as_str());
        ApprovalTerms {
            bound: &self.bound,
            existing,
            waived,
            folder: self.folder.as_deref(),
            call,
            key: &self.tool.key,
        }
    }

    fn folder_digest(&self, tx: &GateTx<'_>) -> Option<String> {
        self.folder.as_ref().map(|folder| tx.pseudonyms().keyed("folder", &[folder]))
    }

    /// The answer to a request that was paused or denied.
    fn paused_or_denied(
        &self,
        tx: &mut GateTx<'_>,
        precedent: &Precedent,
        ruling: &Ruling,
    ) -> Step<CallResult> {
        if let (Verdict::Pause, Some(approval)) = (ruling.decision.verdict, &ruling.approval) {
            return Ok(CallResult::paused(&ruling.decision, approval));
        }
        approvals::close_at(tx, &self.request.places())?;
        Ok(match &precedent.call {
            // Only sending it again is denied. The first attempt may have taken effect.
            Some(call) if precedent.is_own => CallResult::without_result(call),
            _ => CallResult::denied(&ruling.decision),
        })
    }

    /// Makes a new call, or another attempt of one that had no effect.
    fn dispatch(
        &self,
        tx: &mut GateTx<'_>,
        key: Option<String>,
        plan: Plan,
        ruling: Ruling,
    ) -> Step<Admitted> {
        let id = &self.request.id;
        if plan == Plan::Dispatch {
            budgets::draw(tx, &self.price.draws, Some(id))?;
        }
        session::remember(tx, &ruling.decision);
        tenant_state::remember(tx, &ruling.decision);
        let given_up = self.request.call(tx)?;
        // The same effect has the same idempotency key, whoever asks for it and however often.
        let effect = key.as_ref().unwrap_or(id);
        let call = Call {
            id: id.clone(),
            tool: self.tool.name.clone(),
            effect: self.tool.effect,
            state: CallState::InFlight,
            idempotency_key: tx.pseudonyms().keyed("idempotency", &[effect, &self.bound.value]),
            key,
            request: self.digest.clone(),
            args: self.bound.value.clone(),
            attempt: self.attempt(tx, given_up.as_deref(), ruling),
            earlier: given_up.as_ref().map(|call| call.attempts_to_keep()).unwrap_or_default(),
            body: Some(self.body_after(tx, given_up.as_deref())),
        };
        Ok(self.launch(tx, call))
    }

    /// Attaches an allowed request to the earlier `call` for the same effect, and sends that call again if
    /// the plan says so.
    fn join(&self, tx: &mut GateTx<'_>, plan: Plan, call: Arc<Call>, ruling: Ruling) -> Step<Admitted> {
        let is_other_request = call.id != self.request.id;
        if is_other_request {
            tx.view.changes.aliases.push(Alias {
                name: self.request.id.clone(),
                call: call.id.clone(),
                attempt: None,
            });
        }
        // This session's later decisions must know of the call too.
        if call.attempt.session != tx.actor.session {
            session::remember(tx, &ruling.decision);
        }
        if !plan.runs() {
            return Ok(answer_with(plan, call));
        }
        // It may be this attempt that takes effect, so an expiry must run from now.
        tenant_state::remember(tx, &ruling.decision);
        let attempt = self.attempt(tx, Some(&call), ruling);
        let attempt = Attempt {
            resent: true,
            joined: is_other_request.then(|| (self.request.id.clone(), self.digest.clone())),
            approval: attempt.approval.clone().or_else(|| call.attempt.approval.clone()),
            ..attempt
        };
        let earlier = call.attempts_to_keep();
        let body = Some(self.body_after(tx, Some(&call)));
        Ok(self.launch(tx, Call { state: CallState::InFlight, attempt, earlier, body, ..Call::clone(&call) }))
    }

    /// The actor's attempt, which follows the latest one of `previous`.
    fn attempt(&self, tx: &GateTx<'_>, previous: Option<&Call>, ruling: Ruling) -> Attempt {
        let actor = tx.actor;
        let now = tx.view.now;
        let lease_end =
            |lease| TimeDelta::from_std(lease).ok().and_then(|lease| now.checked_add_signed(lease));
        Attempt {
            tenant: tx.actor.tenant.clone(),
            number: previous.map_or(0, |call| call.attempt.number).saturating_add(1),
            resent: false,
            definition: self.bound.definition.clone(),
            principal: actor.principal.clone(),
            session: actor.session.clone(),
            run: actor.scope.run.clone(),
            joined: None,
            folder: self.folder_digest(tx),
            approval: ruling.approval.map(|approval| approval.id),
            approved: ruling.approved,
            started: now,
            hosted_until: actor.scope.hosting.as_ref().map(|hosting| lease_end(hosting.lease).unwrap_or(now)),
            runner: self.runner.clone(),
            settler: self.settler.clone(),
            seen_by_session: false,
            receipt: None,
            has_written_tenant_state: false,
            token: actor.scope.bearer.as_ref().map(|bearer| bearer.id.clone()),
            agent: actor.scope.token_agent().map(String::from),
        }
    }

    /// The new attempt's body. It also lists the sessions in which earlier attempts can still be settled.
    fn body_after(&self, tx: &GateTx<'_>, previous: Option<&Call>) -> Arc<StoredBody> {
        let Some((call, before, body)) =
            previous.and_then(|call| Some((call, call.body()?, self.body.parsed()?)))
        else {
            return Arc::clone(&self.body);
        };
        let sessions = call.attempts_to_keep().into_iter().filter_map(|attempt| {
            let session = before.earlier_sessions.get(&attempt.number).unwrap_or(&before.session);
            (*session != tx.actor.scope.session).then(|| (attempt.number, session.clone()))
        });
        // A resend has the arguments of the attempt before it, whoever asks for it.
        let edited = body.edited || (call.may_have_effect() && before.edited);
        StoredBody::of(&CallBody { earlier_sessions: sessions.collect(), edited, ..body.clone() })
    }

    fn launch(&self, tx: &mut GateTx<'_>, call: Call) -> Admitted {
        let alias = |name: &String| Alias {
            name: name.clone(),
            call: call.id.clone(),
            attempt: Some(call.attempt.number),
        };
        tx.view.changes.aliases.extend(self.label.as_ref().map(alias));
        Admitted::Run(tx.save_call(call))
    }
}

/// Answers a request with the earlier call for the same effect.
fn answer_with(plan: Plan, call: Arc<Call>) -> Admitted {
    match plan {
        Plan::Repeat => Admitted::Repeat(call),
        Plan::InFlight => Admitted::InFlight(call),
        _ => Admitted::Answered(CallResult::without_result(&call)),
    }
}

/// Records a call that is too malformed for any policy to be asked.
pub(crate) struct Refuse {
    pub request: RequestId,
    /// `None` if the tool is not declared.
    pub tool: Option<String>,
    pub judged: Judged,
}

impl Command for Refuse {
    type Reply = CallResult;

    fn keys(&self, context: &Context) -> Vec<Key> {
        [self.request.keys(), self.judged.keys(context)].concat()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<CallResult> {
        // The tool's definition may have changed since this very call was dispatched or paused.
        if let Some(call) = self.request.existing_call(tx)? {
            return Ok(CallResult::without_result(&call));
        }
        approvals::close_at(tx, &self.request.places())?;
        let ruling = self.judged.without_approval(self.judged.findings.clone());
        let about =
            Entry { call: Some(self.request.id.clone()), tool: self.tool.clone(), ..Entry::default() };
        decision::log(tx, &self.judged, &ruling, about)?;
        Ok(CallResult::denied(&ruling.decision))
    }
}
