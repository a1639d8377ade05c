//! `before_tool`: one transaction that decides, uses the approval, reserves the budget, claims the
//! business key and appends the record. No commit, no permit.

use std::sync::Arc;

use serde_json::{Value, json};

use super::catalog::Declared;
use super::judge::Subject;
use super::memory::put;
use super::rule::{Hold, Ruling};
use super::{Admission, CallRequest, CallResult, Gate, Permit, Ticket, Work};
use crate::audit::Entry;
use crate::chain::Finding;
use crate::contract::text::clipped;
use crate::contract::{Error, Result, Seam, Verdict, json};
use crate::ledger::{Approval, Binding, Call, CallBody, CallState, Plan};
use crate::store::Lease;

/// Each try after the first follows an edit by an approver, made since the last.
const MAX_TRIES: usize = 8;
/// How much of the arguments of a malformed call is logged.
const MALFORMED_CHARS_KEPT: usize = 4096;

/// A well-formed call of a declared tool.
pub(super) struct Parsed<'a> {
    pub request: &'a CallRequest,
    pub tool: Arc<Declared>,
    pub args: Value,
    /// A digest of the principal, the tool and these original arguments.
    pub digest: String,
}

/// What the transaction came to.
enum Step {
    /// The arguments to judge are not those that were prepared.
    Rejudge(Value),
    Run(Call, Lease),
    /// The call is done, and its result goes through `after_tool`.
    Repeat(Call),
    InFlight(Call),
    Answer(CallResult),
}

impl Gate {
    /// Decides whether a call may run.
    pub fn admit(&self, request: CallRequest) -> Admission {
        let tool = request.call.name.clone();
        let admitted = request.identified().and_then(|request| self.try_admit(&request));
        admitted.unwrap_or_else(|error| Admission::Answered(CallResult::unrecorded(&tool, &error)))
    }

    fn try_admit(&self, request: &CallRequest) -> Result<Admission> {
        let parsed = match self.parse(request) {
            Ok(parsed) => parsed,
            Err(refusal) => return self.refuse(request, *refusal).map(Admission::Answered),
        };
        let mut args = parsed.args.clone();
        for _ in 0..MAX_TRIES {
            let subject = self.prepare(&parsed, &args)?;
            let (step, trace) = self.transact(&request.scope, |work| work.admit(&parsed, &args, &subject))?;
            return Ok(match step {
                Step::Rejudge(instead) => {
                    args = instead;
                    continue;
                }
                Step::Run(call, lease) => Permit::issue(Ticket {
                    request: request.clone(),
                    call,
                    described: subject.fields,
                    trace,
                    lease: Arc::new(lease),
                }),
                Step::Repeat(call) => Admission::Answered(self.release_stored(&parsed, &call)?.after(trace)),
                Step::InFlight(call) => Admission::InFlight(CallResult::in_flight(&call).after(trace)),
                Step::Answer(result) => Admission::Answered(result.after(trace)),
            });
        }
        Err(Error::failed("the call's arguments kept being edited while it was judged; try again"))
    }

    pub(super) fn parse<'a>(&self, request: &'a CallRequest) -> Result<Parsed<'a>, Box<Finding>> {
        if request.call.incomplete {
            let reason = "the call was cut off before it was complete; send it again, shorter if need be";
            return Err(Box::new(Finding::refusal("incomplete", reason)));
        }
        let tool = self.rules.catalog.find(&request.call.name)?;
        let args = tool.parse(&request.call.arguments)?;
        let principal = self.store.pseudonym(&request.scope.principal);
        let digest = self.store.keyed("call", &[&principal, &tool.spec.name, &json::canonical(&args)]);
        Ok(Parsed { request, tool, args, digest })
    }

    /// Records a call that is too malformed for any policy to be asked.
    fn refuse(&self, request: &CallRequest, refusal: Finding) -> Result<CallResult> {
        let name = &request.call.name;
        // No rewriter has seen the arguments, so they are kept only where none could have masked them.
        let text = (!self.rules.chain.rewrites(Seam::BeforeTool))
            .then(|| clipped(&request.call.arguments, MALFORMED_CHARS_KEPT));
        let subject = Subject::refused(
            Seam::BeforeTool,
            json!({"tool": {"name": clipped(name, 128)}, "args": text}),
            refusal,
        );
        let tool = self.rules.catalog.find(name).ok().map(|_| name.clone());
        let (result, trace) = self.transact(&request.scope, |work| {
            // The tool's definition may have changed since this very call was dispatched or paused.
            if let Some(call) = work.own_call(request)? {
                return Ok(work.without_result(&call));
            }
            work.abandon_approvals(request)?;
            let judged = work.judge(&subject)?;
            let ruling = work.rule(&judged, None)?;
            work.log_decision(
                &judged,
                &ruling,
                Entry { call: Some(request.id.clone()), tool, ..Entry::default() },
            )?;
            Ok(CallResult::denied(&ruling.decision))
        })?;
        Ok(result.after(trace))
    }

    /// Gathers facts and rewrites, before the lock is taken.
    fn prepare(&self, parsed: &Parsed<'_>, args: &Value) -> Result<Subject> {
        let mut subject =
            self.rewrite(&parsed.request.scope, Seam::BeforeTool, parsed.tool.describe(args))?;
        let rewritten = subject.get("/args").clone();
        if !subject.refusals.is_empty() {
            put(&mut subject.fields, &["facts"], Value::Null);
        } else if rewritten != parsed.args {
            subject.refusals.extend(parsed.tool.validate(&rewritten).err().map(|refusal| *refusal));
            if &rewritten != args {
                subject.fields = parsed.tool.describe(&rewritten);
            }
        }
        Ok(subject)
    }
}

impl Work<'_> {
    fn admit(&self, parsed: &Parsed<'_>, prepared: &Value, subject: &Subject) -> Result<Step> {
        let Parsed { request, tool, .. } = parsed;
        let store = self.tx.store;
        let args = subject.get("/args");
        let args_digest = store.keyed("args", &[&json::canonical(args)]);
        let bound = Binding {
            request: self.scope.request_key(store, Seam::BeforeTool, &parsed.digest),
            place: request.place(),
            definition: tool.definition.clone(),
            value: args_digest.clone(),
            call: None,
        };
        let existing = self.find_approval(&bound)?;

        let own = self.own_call(request)?;
        let is_own = own.is_some();
        let earlier = match own {
            Some(own) => Some(own),
            None => self.unfinished_twin(parsed)?,
        };
        let wanted = match (&earlier, &existing) {
            (Some(Call { body: Some(sent), .. }), _) if sent.edited => &sent.args,
            (_, Some(approval @ Approval { edited_args: Some(edited), .. })) if approval.is_open() => edited,
            _ => &parsed.args,
        };
        if wanted != prepared {
            return Ok(Step::Rejudge(wanted.clone()));
        }

        let key = tool
            .key_of(args)
            .map(|key| store.keyed("key", &[&self.scope.principal.tenant, &tool.spec.name, &key]));
        let earlier = match (earlier, &key) {
            (None, Some(key)) => self.tx.call_by_key(key)?.map(|call| self.check_alive(call)).transpose()?,
            (earlier, _) => earlier,
        };
        let plan = earlier.as_ref().map_or(Plan::Dispatch, |call| {
            call.plan(tool.spec.effect, is_own || call.request == parsed.digest, call.args == args_digest)
        });
        // It was granted when it was admitted, and a denial now would say that it had not run.
        if let Some(call) = earlier.as_ref().filter(|_| is_own && !plan.runs()) {
            return Ok(self.stand_in(plan, call.clone()));
        }

        let mut judged = self.judge(subject)?;
        judged.findings.extend(self.halts(Some(&tool.spec.name))?);
        let mut charges = Vec::new();
        let mut waived = earlier.as_ref().map(|call| call.approved.clone()).unwrap_or_default();
        match plan {
            Plan::Dispatch => {
                waived.clear();
                charges = self.price_call(&tool.spec.name, &mut judged.findings)?;
            }
            Plan::Resend => {}
            Plan::Conflict => {
                let reason = format!(
                    "{} was already called with this {} and other arguments",
                    tool.spec.name,
                    tool.spec.key.join(" and ")
                );
                judged.findings.push(Finding::refusal("business_key", reason));
            }
            Plan::Repeat | Plan::InFlight | Plan::Unknown => {
                waived = judged.findings.iter().filter_map(Finding::pause_key).collect()
            }
        }
        let ruling = self.rule(&judged, Some(Hold { bound, existing, waived }))?;

        let allowed = ruling.decision.verdict == Verdict::Allow;
        let about = Entry {
            call: Some(earlier.as_ref().filter(|_| allowed).map_or(&request.id, |call| &call.id).clone()),
            tool: Some(tool.spec.name.clone()),
            status: allowed.then(|| json::word(&plan)),
            ..Entry::default()
        };
        self.log_decision(&judged, &ruling, about)?;

        match (&ruling, earlier) {
            (Ruling { decision, approval: Some(approval), .. }, _) if decision.verdict == Verdict::Pause => {
                Ok(Step::Answer(CallResult::paused(decision, approval)))
            }
            (_, Some(call)) if !allowed && is_own => Ok(self.stand_in(Plan::Unknown, call)),
            _ if !allowed => Ok(Step::Answer(CallResult::denied(&ruling.decision))),
            (_, Some(call)) => {
                if call.id != request.id {
                    self.tx.alias_call(&request.id, &call.id)?;
                }
                if plan.runs() {
                    self.launch(Call { resent: true, ..call })
                } else {
                    Ok(self.stand_in(plan, call))
                }
            }
            (_, None) => {
                self.reserve(&charges, Some(&request.id))?;
                self.remember(&ruling.decision)?;
                // The same effect has the same key, whoever asks for it and however often.
                let effect = key.as_ref().unwrap_or(&request.id);
                self.launch(Call {
                    id: request.id.clone(),
                    tool: tool.spec.name.clone(),
                    effect: tool.spec.effect,
                    state: CallState::InFlight,
                    attempt: self.tx.call(&request.id)?.map_or(0, |given_up| given_up.attempt),
                    idempotency_key: store.keyed("idempotency", &[effect, &args_digest]),
                    key,
                    request: parsed.digest.clone(),
                    args: args_digest,
                    approval: ruling.approval.map(|approval| approval.id),
                    approved: ruling.approved,
                    principal: store.pseudonym(&self.scope.principal),
                    session: self.scope.session_key(store),
                    run: self.scope.run.clone(),
                    started: self.tx.now,
                    resent: false,
                    released: false,
                    body: Some(CallBody {
                        principal: self.scope.principal.clone(),
                        args: args.clone(),
                        edited: prepared != &parsed.args,
                        text: None,
                        is_error: false,
                    }),
                })
            }
        }
    }

    fn launch(&self, call: Call) -> Result<Step> {
        let call = Call {
            state: CallState::InFlight,
            attempt: call.attempt.saturating_add(1),
            started: self.tx.now,
            ..call
        };
        let lease = self.tx.store.try_lease(&call.lease())?;
        let lease =
            lease.ok_or_else(|| Error::failed(format!("another process holds the lease of {}", call.id)))?;
        self.tx.save_call(&call)?;
        Ok(Step::Run(call, lease))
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
        own.map(|call| self.check_alive(call)).transpose()
    }

    /// An identical call whose outcome is unknown, or whose result was held for approval. Equal
    /// arguments are otherwise no duplicate: two `git status` calls are both meant.
    fn unfinished_twin(&self, parsed: &Parsed<'_>) -> Result<Option<Call>> {
        for call in self.tx.unsettled_calls_for(&parsed.digest)? {
            let call = self.check_alive(call)?;
            if call.state == CallState::Unknown {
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
