//! Judging calls that have already run elsewhere. They take the same path as any other call, except that the
//! session is updated whatever the verdict, and the permit is dropped.

use std::sync::Arc;

use serde_json::{Value, json};

use super::admit::{Decided, Parsed};
use super::catalog::Declared;
use super::{Admission, CallRequest, Gate, Permit, Scope, Ticket};
use crate::chain::{Decision, Input};
use crate::contract::limits::ARGUMENT_BYTES;
use crate::contract::{Error, Result, Seam, ToolCall, ToolResult, json};
use crate::machine::Log;

impl Gate {
    pub(crate) fn observe_user(&self, scope: &Scope, text: &str) -> Result<()> {
        let learned = self.marker(scope).user_said([text]);
        self.submit(&self.actor(scope), Log { learned, record: None }).map(drop)
    }

    /// Whether the call is of a known tool, with arguments that fit its schema.
    pub(crate) fn declares(&self, call: &ToolCall) -> bool {
        self.rules().catalog.find(&call.name).is_ok_and(|tool| tool.parse(&call.arguments).is_ok())
    }

    /// What `before_tool` would have decided, and the ticket for the call's result.
    pub(crate) fn observe_call(&self, scope: &Scope, call: ToolCall) -> Result<(Decision, Box<Ticket>)> {
        let gate = self.with_frozen_rules();
        let request = CallRequest { observed: true, ..CallRequest::within(scope.clone(), call) };
        let parsed = gate
            .parse(&request)
            .unwrap_or_else(|refusal| Parsed { refusal: Some(*refusal), ..gate.parse_leniently(&request) });
        if let Decided::Granted(granted, Some(leases)) =
            gate.admit_parsed(request, gate.actor(scope), &parsed)?
            && let Admission::Permitted(_, ticket) = Permit::issue(*granted, leases)
            && let Some(decision) = ticket.decisions().first()
        {
            return Ok((decision.clone(), ticket));
        }
        Err(Error::failed("the gate made no decision on a recorded call"))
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

    /// Parses as much as possible of a malformed call. Such a call still matters if the model went on to read
    /// its result.
    pub(super) fn parse_leniently(&self, request: &CallRequest) -> Parsed {
        let ToolCall { name, arguments, .. } = &request.call;
        let args = (arguments.len() <= ARGUMENT_BYTES).then(|| json::parse(arguments).ok()).flatten();
        let args = args.filter(Value::is_object).unwrap_or_else(|| json!({}));
        Parsed { tool: self.find_or_unknown(name), args, refusal: None }
    }
}

impl Ticket {
    /// What `before_tool` was shown.
    pub(crate) fn input(&self) -> Arc<Input> {
        Arc::clone(&self.granted.input)
    }
}
