//! Judging a logged input again, on a scratch store that follows the history in the log.

use serde::Deserialize;
use serde_json::Value;

use super::memory::{self, put};
use super::{Gate, Scope, Work};
use crate::chain::{Finding, combine};
use crate::contract::{Error, Principal, Provenance, Result, Seam, json};

/// A decision as the log tells it.
pub(crate) struct Past<'a> {
    pub seam: Seam,
    pub input: &'a Value,
    /// The call's id, if it would have been sent and so charged.
    pub dispatch: Option<&'a str>,
    /// Whether it was allowed then. What happened is history, whatever the policies say now.
    pub went_ahead: bool,
    /// Whether it brings news to the session: a tool's first result, or the user's latest words.
    pub is_news: bool,
}

impl Gate {
    /// What the policies and budgets in force find in `past`. The session and the budgets are those
    /// that they would have built up over the decisions given before.
    pub(crate) fn relive(&self, past: &Past<'_>) -> Result<Vec<Finding>> {
        let text = |pointer| past.input.pointer(pointer).and_then(Value::as_str).filter(|id| !id.is_empty());
        let principal = Principal::deserialize(past.input.get("principal").unwrap_or(&Value::Null))
            .map_err(|error| Error::failed(format!("its principal cannot be read: {error}")))?;
        let scope = Scope {
            session: text("/session/id").map(String::from),
            run: text("/run/id").map(String::from),
            ..Scope::of(principal)
        };
        Ok(self.transact(&scope, |work| work.relive(past))?.0)
    }

    /// Gives back what [`Self::relive`] charged for a call that had no effect.
    pub(crate) fn relive_refund(&self, call: &str) -> Result<()> {
        self.store.write(|tx| tx.refund(call))
    }
}

impl Work<'_> {
    fn relive(&self, past: &Past<'_>) -> Result<Vec<Finding>> {
        let tool = past.input.pointer("/tool/name").and_then(Value::as_str).unwrap_or_default();
        if past.is_news {
            self.learn(past, tool)?;
        }
        let mut document = past.input.clone();
        put(&mut document, &["session"], self.scope.unloaded_session());
        self.add_new_facts(tool, &mut document);
        if past.seam == Seam::BeforeTool && document.get("provenance").is_none() {
            put(&mut document, &["provenance"], json::of(&Provenance::UNKNOWN));
        }

        let (mut findings, _) = self.consult(past.seam, document)?;
        findings.extend(memory::objections(&findings));
        let charges = past.dispatch.map(|_| self.price_call(tool, &mut findings)).transpose()?;
        if past.went_ahead {
            self.reserve(&charges.unwrap_or_default(), past.dispatch)?;
            self.remember(&combine(past.seam, tool, findings.clone(), &Default::default()))?;
        }
        Ok(findings)
    }

    fn learn(&self, past: &Past<'_>, tool: &str) -> Result<()> {
        if past.seam == Seam::AfterTool {
            return self.note_tool_ran(tool);
        }
        let messages = past.input.pointer("/request/messages").and_then(Value::as_array);
        messages
            .into_iter()
            .flatten()
            .filter(|message| message.get("role").is_some_and(|role| role == "user"))
            .filter_map(|message| message.get("text")?.as_str())
            .try_for_each(|text| self.note_user_said(text))
    }

    /// Facts that have been declared since. Those in the log stay, as they were true then.
    fn add_new_facts(&self, tool: &str, document: &mut Value) {
        let (Ok(declared), Some(args)) = (self.gate.rules().catalog.find(tool), document.get("args")) else {
            return;
        };
        let described = declared.describe(args, &self.gate.settings.workspace, None);
        for (argument, facts) in described.get("facts").and_then(Value::as_object).into_iter().flatten() {
            if document.get("facts").and_then(|known| known.get(argument)).is_none() {
                put(document, &["facts", argument], facts.clone());
            }
        }
    }
}
