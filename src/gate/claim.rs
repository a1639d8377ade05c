//! The transaction that admits a call. It decides, uses the approval, reserves the budget, claims
//! the business key and appends the record. No commit, no permit.

use serde_json::Value;

use super::admit::Parsed;
use super::budgets::Charges;
use super::judge::{Judged, Subject};
use super::rule::{Hold, Ruling};
use super::{CallRequest, CallResult, Work};
use crate::audit::Entry;
use crate::chain::Finding;
use crate::contract::{Error, Result, Seam, Verdict, json};
use crate::ledger::{Approval, Binding, Call, CallBody, CallState, Plan, Using};
use crate::store::Lease;

/// What the transaction came to.
pub(super) enum Step {
    /// The arguments to judge are not those that were prepared.
    Rejudge(Value),
    Run {
        call: Call,
        lease: Lease,
        settler: Option<Lease>,
    },
    /// The call is done, and its result goes through `after_tool`.
    Repeat(Call),
    InFlight(Call),
    Answer(CallResult),
}

/// A request, and what the ledger already holds about it.
struct Case<'a> {
    parsed: &'a Parsed<'a>,
    subject: &'a Subject,
    bound: Binding,
    approval: Option<Approval>,
    /// A digest of the tenant, the tool and the business key.
    key: Option<String>,
    /// The call that already stands for this effect.
    earlier: Option<Call>,
    /// Whether this very request became `earlier`, or was answered by it before.
    is_own: bool,
}

impl Case<'_> {
    /// The arguments that would run: an approver's, or else the requester's.
    fn wanted_args(&self) -> &Value {
        match (&self.earlier, &self.approval) {
            (Some(Call { body: Some(sent), .. }), _) if sent.edited => &sent.args,
            (_, Some(approval @ Approval { edited_args: Some(edited), .. })) if approval.is_open() => edited,
            _ => &self.parsed.args,
        }
    }

    fn plan(&self) -> Plan {
        self.earlier.as_ref().map_or(Plan::Dispatch, |call| {
            let same_request = self.is_own || call.request == self.parsed.digest;
            call.plan(self.parsed.tool.spec.effect, same_request, call.args == self.bound.value)
        })
    }

    /// Which of the pauses in `findings` need an approval, and the one that may be spent on them.
    fn hold(&self, plan: Plan, findings: &[Finding]) -> Hold {
        let waived = match (plan, &self.earlier) {
            (Plan::Resend, Some(call)) if call.definition == self.bound.definition => call.approved.clone(),
            (Plan::Dispatch | Plan::Resend, _) => Default::default(),
            _ => findings.iter().filter_map(Finding::pause_key).collect(),
        };
        // The other call may yet turn out not to have happened, and this one then needs its approval.
        let is_kept =
            |approval: &Approval| matches!(plan, Plan::InFlight | Plan::Unknown) && approval.is_open();
        let existing = self.approval.clone().filter(|approval| !is_kept(approval));
        Hold { bound: self.bound.clone(), existing, waived }
    }

    fn key_conflict(&self) -> Finding {
        let spec = &self.parsed.tool.spec;
        let key = spec.key.join(" and ");
        let reason = format!("{} was already called with this {key} and other arguments", spec.name);
        Finding::refusal("business_key", reason)
    }
}

impl Work<'_> {
    /// `subject` is what rewriting made of the `prepared` arguments.
    pub(super) fn admit(&self, parsed: &Parsed<'_>, prepared: &Value, subject: &Subject) -> Result<Step> {
        if self.scope.hosting.is_some() {
            self.end_lapsed_leases()?;
        }
        let mut case = self.look_up(parsed, subject)?;
        if case.wanted_args() != prepared {
            return Ok(Step::Rejudge(case.wanted_args().clone()));
        }
        if let (None, Some(key)) = (&case.earlier, &case.key) {
            case.earlier = self.tx.call_by_key(key)?.map(|call| self.check_alive(call)).transpose()?;
        }
        let plan = case.plan();
        // It was granted when it was admitted, and a denial now would say that it had not run.
        if let Some(call) = case.earlier.take_if(|_| case.is_own && !plan.runs()) {
            self.close_if_needless(&case, plan)?;
            return Ok(self.stand_in(plan, call));
        }

        let (ruling, charges) = self.decide(&case, plan)?;
        if parsed.request.observed {
            // It ran in its own right, and the earlier call keeps the business key.
            if case.earlier.take().is_some() {
                case.key = None;
            }
        } else if ruling.decision.verdict != Verdict::Allow {
            return self.turn_away(&case, &ruling).map(Step::Answer);
        }
        self.mark_arguments(&parsed.tool.spec, &parsed.request.id, subject.get("/args"))?;
        if let Some(call) = case.earlier.take() {
            return self.join(&case, plan, call, ruling);
        }
        self.reserve(&charges, Some(&parsed.request.id))?;
        self.remember(&ruling.decision)?;
        self.launch(self.new_call(case, ruling, prepared != &parsed.args)?)
    }

    fn look_up<'a>(&self, parsed: &'a Parsed<'a>, subject: &'a Subject) -> Result<Case<'a>> {
        let (Parsed { request, tool, .. }, store, args) = (parsed, self.tx.store, subject.get("/args"));
        let bound = Binding {
            request: self.scope.request_key(store, Seam::BeforeTool, &parsed.digest),
            place: request.place(),
            definition: tool.definition.clone(),
            value: store.keyed("args", &[&json::canonical(args)]),
            call: None,
            restored: false,
        };
        let approval = self.find_approval(&bound)?;
        let tenant = &self.scope.principal.tenant;
        let key = tool.key_of(args).map(|key| store.keyed("key", &[tenant, &tool.spec.name, &key]));
        let own = self.own_call(request)?;
        let is_own = own.is_some();
        let earlier = if is_own { own } else { self.unfinished_twin(parsed)? };
        Ok(Case { parsed, subject, bound, approval, key, earlier, is_own })
    }

    /// Closes the request's own approval once another call has had its effect for it.
    fn close_if_needless(&self, case: &Case<'_>, plan: Plan) -> Result<()> {
        match &case.approval {
            Some(open) if plan == Plan::Repeat && open.is_open() && open.bound.place == case.bound.place => {
                self.close_approval(open.clone())
            }
            _ => Ok(()),
        }
    }

    /// What the policies find in a call, and what the gate itself has against it.
    pub(super) fn assess(&self, parsed: &Parsed<'_>, subject: &Subject) -> Result<Judged> {
        let tool = &parsed.tool.spec;
        let mut judged = self.judge(subject)?;
        judged.findings.extend(self.halts(Some(&tool.name))?);
        judged.findings.extend(self.profile_refusals(Using::Tool(&tool.name)));
        judged.findings.extend(self.write_back(tool, subject.get("/args"))?);
        judged.findings.extend(self.gate.grant(parsed).err().map(|refusal| *refusal));
        Ok(judged)
    }

    /// Adds what the ledger has against the call, and records the verdict.
    fn decide(&self, case: &Case<'_>, plan: Plan) -> Result<(Ruling, Charges)> {
        let Parsed { request, tool, .. } = case.parsed;
        let mut judged = self.assess(case.parsed, case.subject)?;
        judged.findings.extend((plan == Plan::Conflict).then(|| case.key_conflict()));
        let credential = self.gate.grant(case.parsed).ok().and_then(|grant| grant.name());
        let charges = match plan {
            Plan::Dispatch => self.price_call(&tool.spec.name, &mut judged.findings)?,
            _ => Charges::new(),
        };
        let ruling = self.rule(&judged, Some(case.hold(plan, &judged.findings)))?;

        let allowed = ruling.decision.verdict == Verdict::Allow;
        let about = Entry {
            call: Some(
                case.earlier.as_ref().filter(|_| allowed).map_or(&request.id, |call| &call.id).clone(),
            ),
            tool: Some(tool.spec.name.clone()),
            credential: credential.filter(|_| allowed && plan.runs() && self.scope.hosting.is_none()),
            status: allowed.then(|| json::word(&plan)),
            ..Entry::default()
        };
        self.log_decision(&judged, &ruling, about)?;
        Ok((ruling, charges))
    }

    /// The answer to a request that was paused or denied.
    fn turn_away(&self, case: &Case<'_>, Ruling { decision, approval, .. }: &Ruling) -> Result<CallResult> {
        if let (Verdict::Pause, Some(approval)) = (decision.verdict, approval) {
            return Ok(CallResult::paused(decision, approval));
        }
        self.abandon_approvals(case.parsed.request)?;
        Ok(match &case.earlier {
            // Only sending it again is denied. The first attempt may have taken effect.
            Some(call) if case.is_own => self.without_result(call),
            _ => CallResult::denied(decision),
        })
    }

    /// Lets an earlier `call` stand for an allowed request, sending it again if that is the plan.
    fn join(&self, case: &Case<'_>, plan: Plan, call: Call, ruling: Ruling) -> Result<Step> {
        let request = case.parsed.request;
        if call.id != request.id {
            self.tx.alias_call(&request.id, &call.id)?;
        }
        // This session's later decisions must know of the call too.
        if call.session != self.scope.session_key(self.tx.store) {
            self.remember(&ruling.decision)?;
        }
        if !plan.runs() {
            return Ok(self.stand_in(plan, call));
        }
        let (definition, approved) = (case.bound.definition.clone(), ruling.approved);
        let approval = ruling.approval.map(|approval| approval.id).or(call.approval);
        self.launch(Call { resent: true, definition, approved, approval, ..call })
    }

    fn new_call(&self, case: Case<'_>, ruling: Ruling, edited: bool) -> Result<Call> {
        let (Parsed { request, tool, digest, .. }, store) = (case.parsed, self.tx.store);
        // The same effect has the same key, whoever asks for it and however often.
        let effect = case.key.as_ref().unwrap_or(&request.id);
        Ok(Call {
            id: request.id.clone(),
            tool: tool.spec.name.clone(),
            definition: case.bound.definition,
            effect: tool.spec.effect,
            state: CallState::InFlight,
            attempt: self.tx.call(&request.id)?.map_or(0, |given_up| given_up.attempt),
            idempotency_key: store.keyed("idempotency", &[effect, &case.bound.value]),
            key: case.key,
            request: digest.clone(),
            args: case.bound.value,
            approval: ruling.approval.map(|approval| approval.id),
            approved: ruling.approved,
            principal: store.pseudonym(&self.scope.principal),
            session: self.scope.session_key(store),
            run: self.scope.run.clone(),
            started: self.tx.now,
            resent: false,
            released: false,
            hosted_until: None,
            body: Some(CallBody {
                principal: self.scope.principal.clone(),
                session: self.scope.session.clone(),
                folder: request.folder.clone(),
                args: case.subject.get("/args").clone(),
                edited,
                text: None,
                is_error: false,
            }),
        })
    }

    fn launch(&self, call: Call) -> Result<Step> {
        let call = Call {
            state: CallState::InFlight,
            attempt: call.attempt.saturating_add(1),
            started: self.tx.now,
            hosted_until: self.scope.hosting.as_ref().map(|hosting| hosting.deadline(self.tx.now)),
            ..call
        };
        let take = |name: String| {
            let held = || Error::failed(format!("another process holds the lease of {}", call.id));
            self.tx.store.try_lease(&name)?.ok_or_else(held)
        };
        let (lease, settler) = (take(call.lease())?, call.settler_lease().map(take).transpose()?);
        self.tx.save_call(&call)?;
        self.label(&call)?;
        Ok(Step::Run { call, lease, settler })
    }

    /// Answers a request with the earlier call that stands for it.
    fn stand_in(&self, plan: Plan, call: Call) -> Step {
        match plan {
            Plan::Repeat => Step::Repeat(call),
            Plan::InFlight => Step::InFlight(call),
            _ => Step::Answer(self.without_result(&call)),
        }
    }

    /// The call that this very request has already become.
    pub(super) fn own_call(&self, request: &CallRequest) -> Result<Option<Call>> {
        let own = match self.tx.call(&request.id)?.filter(Call::stands) {
            Some(call) => Some(call),
            None => self.tx.call_by_alias(&request.id)?.filter(Call::stands),
        };
        own.map(|call| self.check_alive(self.check_retried(call, request)?)).transpose()
    }

    /// An identical call whose outcome is or will be unknown, or whose result was held for approval.
    /// Equal arguments are otherwise no duplicate: two `git status` calls are both meant.
    fn unfinished_twin(&self, parsed: &Parsed<'_>) -> Result<Option<Call>> {
        for call in self.tx.unsettled_calls_for(&parsed.digest)? {
            let call = self.check_alive(call)?;
            if call.state == CallState::Unknown || self.is_orphan(&call)? {
                return Ok(Some(call));
            }
        }
        let request = self.scope.request_key(self.tx.store, Seam::AfterTool, &parsed.digest);
        let held = match parsed.request.place() {
            None => self.tx.held_result(&request)?,
            Some(_) => None,
        };
        Ok(held.map(|call| self.tx.call(&call)).transpose()?.flatten())
    }
}
