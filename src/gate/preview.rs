//! What `before_tool` would say of a call, with nothing recorded, reserved or opened.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::admit::Parsed;
use super::{CallRequest, Gate, Work};
use crate::chain::{Decision, Input, combine};
use crate::contract::{Result, Seam};

impl Gate {
    /// What the policies, halts and budgets say of a call now. It changes nothing, and permits
    /// nothing. It takes the call as a new one, so approvals and business keys play no part.
    pub fn preview(&self, request: &CallRequest) -> Result<Decision> {
        Ok(self.preview_with_input(request)?.0)
    }

    /// Also gives what the policies were shown, unless the call was too malformed for that.
    pub(crate) fn preview_with_input(&self, request: &CallRequest) -> Result<(Decision, Option<Arc<Input>>)> {
        let gate = &self.pin();
        let decide = |findings| combine(Seam::BeforeTool, &request.call.name, findings, &BTreeSet::new());
        let parsed = match gate.read(request) {
            // The digest is only for the ledger.
            Ok((tool, args)) => Parsed { request, tool, args, digest: String::new() },
            Err(refusal) => return Ok((decide(vec![*refusal]), None)),
        };
        let subject = gate.prepare(&parsed, &parsed.args)?;
        let judged = self.store.read(|tx| {
            let work = Work { gate, tx, scope: &request.scope, trace: RefCell::default() };
            let mut judged = work.assess(&parsed, &subject)?;
            work.price_call(&parsed.tool.spec.name, &mut judged.findings)?;
            Ok(judged)
        })?;
        Ok((decide(judged.findings), Some(judged.input)))
    }
}
