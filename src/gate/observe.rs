//! Judging calls that have already run elsewhere. They take the same path as any other, except
//! that the session learns of them whatever the verdict, and that no permit is issued.

use std::sync::Arc;

use serde_json::{Value, json};

use super::admit::Parsed;
use super::catalog::Declared;
use super::claim::Step;
use super::{CallRequest, Gate, Scope, Ticket};
use crate::chain::Decision;
use crate::contract::limits::ARGUMENT_BYTES;
use crate::contract::{Error, Result, Seam, ToolCall, ToolResult, json};

impl Gate {
    pub(crate) fn observe_user(&self, scope: &Scope, text: &str) -> Result<()> {
        self.transact(scope, |work| work.note_user_said(text)).map(drop)
    }

    /// What `before_tool` would have decided, and the ticket for the call's result.
    pub(crate) fn observe_call(&self, scope: &Scope, call: ToolCall) -> Result<(Decision, Box<Ticket>)> {
        let gate = self.pin();
        let request =
            CallRequest { scope: scope.clone(), call, id: String::new(), observed: true, folder: None }
                .identified()?;
        let (parsed, refusal) = match gate.parse(&request) {
            Ok(parsed) => (parsed, None),
            Err(refusal) => (gate.salvage(&request), Some(*refusal)),
        };
        let mut subject = gate.prepare(&parsed, &parsed.args)?;
        if let Some(refusal) = refusal {
            subject.refusals = vec![refusal];
        }
        let (step, trace) = gate.transact(scope, |work| work.admit(&parsed, &parsed.args, &subject))?;
        let (Step::Run { call, lease, settler }, Some(decision)) = (step, trace.decisions.first().cloned())
        else {
            return Err(Error::failed("the gate made no decision on a recorded call"));
        };
        let ticket =
            Ticket { request, call, described: subject.fields, trace, lease: Arc::new(lease), settler };
        Ok((decision, Box::new(ticket)))
    }

    /// What `after_tool` would have decided.
    pub(crate) fn observe_result(&self, ticket: Box<Ticket>, result: ToolResult) -> Result<Decision> {
        let settled = self.settle(ticket, Ok(result));
        let decision = settled.decisions.into_iter().find(|decision| decision.seam == Seam::AfterTool);
        decision.ok_or_else(|| Error::failed(settled.store_failure.unwrap_or(settled.message)))
    }

    pub(super) fn find_or_unknown(&self, name: &str) -> Arc<Declared> {
        self.rules().catalog.find(name).unwrap_or_else(|_| Arc::new(Declared::unknown(name)))
    }

    /// What can be made of a malformed call, whose result the model went on to read all the same.
    pub(super) fn salvage<'a>(&self, request: &'a CallRequest) -> Parsed<'a> {
        let ToolCall { name, arguments, .. } = &request.call;
        let tool = self.find_or_unknown(name);
        let args = (arguments.len() <= ARGUMENT_BYTES).then(|| json::parse(arguments).ok()).flatten();
        self.parsed(request, tool, args.filter(Value::is_object).unwrap_or_else(|| json!({})))
    }
}
