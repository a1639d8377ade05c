//! `before_tool`: parsing and preparing a call, and a permit once its claim has committed.

use std::sync::Arc;

use serde_json::{Value, json};

use super::catalog::Declared;
use super::claim::Step;
use super::judge::Subject;
use super::memory::put;
use super::privileges::Grant;
use super::{Admission, CallRequest, CallResult, Gate, Permit, Ticket};
use crate::audit::Entry;
use crate::chain::Finding;
use crate::contract::text::clipped;
use crate::contract::{Error, Result, Seam, json};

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

impl Gate {
    /// Decides whether a call may run.
    pub fn admit(&self, request: CallRequest) -> Admission {
        let tool = request.call.name.clone();
        let admitted = request.identified().and_then(|request| self.pin().try_admit(&request));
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
            self.ask_early(&request.scope, &subject)?;
            let (step, trace) = self.transact(&request.scope, |work| work.admit(&parsed, &args, &subject))?;
            return Ok(match step {
                Step::Rejudge(instead) => {
                    args = instead;
                    continue;
                }
                Step::Run { call, lease, settler } => Permit::issue(
                    Ticket {
                        request: request.clone(),
                        call,
                        described: subject.fields,
                        trace,
                        lease: Arc::new(lease),
                        settler,
                    },
                    // Only an observed call, which does not run, gets this far without one.
                    self.grant(&parsed).unwrap_or_default(),
                ),
                Step::Repeat(call) => Admission::Answered(self.release_stored(&parsed, &call)?.after(trace)),
                Step::InFlight(call) => Admission::InFlight(CallResult::in_flight(&call).after(trace)),
                Step::Answer(result) => Admission::Answered(result.after(trace)),
            });
        }
        Err(Error::failed("the call's arguments kept being edited while it was judged; try again"))
    }

    pub(super) fn parse<'a>(&self, request: &'a CallRequest) -> Result<Parsed<'a>, Box<Finding>> {
        self.read(request).map(|(tool, args)| self.parsed(request, tool, args))
    }

    pub(super) fn read(&self, request: &CallRequest) -> Result<(Arc<Declared>, Value), Box<Finding>> {
        if request.call.incomplete {
            let reason = "the call was cut off before it was complete; send it again, shorter if need be";
            return Err(Box::new(Finding::refusal("incomplete", reason)));
        }
        let tool = self.rules().catalog.find(&request.call.name)?;
        let args = tool.parse(&request.call.arguments)?;
        Ok((tool, args))
    }

    pub(super) fn parsed<'a>(
        &self,
        request: &'a CallRequest,
        tool: Arc<Declared>,
        args: Value,
    ) -> Parsed<'a> {
        let principal = self.store.pseudonym(&request.scope.principal);
        let digest = self.store.keyed("call", &[&principal, &tool.spec.name, &json::canonical(&args)]);
        Parsed { request, tool, args, digest }
    }

    /// What the call would run with. It depends only on the settings, so it is the same each time.
    pub(super) fn grant(&self, parsed: &Parsed<'_>) -> Result<Grant, Box<Finding>> {
        self.settings.privileges.grant(&parsed.request.scope.principal, &parsed.tool.spec.name)
    }

    /// Records a call that is too malformed for any policy to be asked.
    fn refuse(&self, request: &CallRequest, refusal: Finding) -> Result<CallResult> {
        let name = &request.call.name;
        // No rewriter has seen the arguments, so they are kept only where none could have masked them.
        let text = (!self.rules().chain.rewrites(Seam::BeforeTool))
            .then(|| clipped(&request.call.arguments, MALFORMED_CHARS_KEPT));
        let subject = Subject::refused(
            Seam::BeforeTool,
            json!({"tool": {"name": clipped(name, 128)}, "args": text}),
            refusal,
        );
        let tool = self.rules().catalog.find(name).ok().map(|_| name.clone());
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

    pub(super) fn describe(&self, parsed: &Parsed<'_>, args: &Value) -> Value {
        parsed.tool.describe(args, &self.settings.workspace, parsed.request.folder.as_deref())
    }

    /// Gathers facts and rewrites, before the lock is taken.
    pub(super) fn prepare(&self, parsed: &Parsed<'_>, args: &Value) -> Result<Subject> {
        let mut subject =
            self.rewrite(&parsed.request.scope, Seam::BeforeTool, self.describe(parsed, args))?;
        let rewritten = subject.get("/args");
        if !subject.refusals.is_empty() {
            put(&mut subject.fields, &["facts"], Value::Null);
        } else if *rewritten != parsed.args {
            let rewritten = rewritten.clone();
            subject.refusals.extend(parsed.tool.validate(&rewritten).err().map(|refusal| *refusal));
            if &rewritten != args {
                subject.fields = self.describe(parsed, &rewritten);
            }
        }
        Ok(subject)
    }
}
