//! What a door hands to the gate.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::Scope;
use crate::contract::trace::TraceParent;
use crate::contract::{Principal, ToolCall};
use crate::ledger::Bearer;
use crate::machine::RequestId;

/// A request to run a tool.
#[derive(Debug, Clone)]
pub struct CallRequest {
    pub(crate) scope: Scope,
    pub(crate) call: ToolCall,
    /// The call's identity, once it has one. Inside a run it is the same after a restart.
    pub(crate) id: String,
    /// The caller's own name for it, from which `id` is derived.
    pub(crate) retry_id: Option<String>,
    /// Whether the call has already run elsewhere, so that it is recorded whatever the verdict.
    pub(super) observed: bool,
    /// Where its relative paths start, if not at the workspace's root.
    pub(super) folder: Option<PathBuf>,
    /// In a test, what stands in for the results of the tool's look-ups.
    pub(super) supplied_lookups: Option<Map<String, Value>>,
    /// Whether to skip the look-ups, because only the arguments and facts are needed for a decision at
    /// another seam.
    pub(super) skips_lookups: bool,
}

impl CallRequest {
    /// A call of `tool` for `principal`. `arguments` is JSON text, or a `serde_json::Value`.
    pub fn new(principal: Principal, tool: impl Into<String>, arguments: impl ToString) -> Self {
        Self::within(Scope::of(principal), ToolCall::new("", tool, arguments.to_string()))
    }

    /// Makes the call part of one of the principal's sessions.
    #[must_use]
    pub fn session(mut self, id: impl Into<String>) -> Self {
        self.scope.session = Some(id.into());
        self
    }

    /// Names the call, so that it is safe to ask for it again after a timeout or a crash.
    ///
    /// A request with the same id, principal, session, tool and arguments is the same call. If that has
    /// finished, it gives its result and does not run again. So use a value that a retry repeats and a
    /// new call does not, such as the id of the message or the job that asked for it.
    #[must_use]
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { retry_id: Some(id.into()), ..self }
    }

    /// Makes the call's span a child of the caller's, which a W3C `traceparent` names. A malformed one is ignored.
    #[must_use]
    pub fn traceparent(mut self, header: impl AsRef<str>) -> Self {
        self.scope.trace = TraceParent::parse(header.as_ref());
        self
    }

    pub(crate) fn within(scope: Scope, call: ToolCall) -> Self {
        Self {
            scope,
            call,
            id: String::new(),
            retry_id: None,
            observed: false,
            folder: None,
            supplied_lookups: None,
            skips_lookups: false,
        }
    }

    /// Sets the working folder, for facts about paths. A relative one starts at the workspace's root.
    pub(crate) fn in_folder(self, folder: Option<PathBuf>) -> Self {
        Self { folder, ..self }
    }

    /// Supplies the results of the tool's look-ups, so that the gate runs none.
    pub(crate) fn with_lookups(self, results: Map<String, Value>) -> Self {
        Self { supplied_lookups: Some(results), ..self }
    }

    /// In a test, makes the call as if with a token that names `agent`.
    pub(crate) fn by_agent(mut self, agent: Option<String>) -> Self {
        let bearer = |agent| Bearer { id: String::new(), name: String::new(), agent: Some(agent) };
        self.scope.bearer = agent.map(bearer).map(Into::into);
        self
    }

    /// The call at `position` in a step of a run. Its id does not use the provider's id, because providers
    /// repeat theirs.
    pub(crate) fn in_run(scope: Scope, position: usize, call: ToolCall) -> Self {
        Self { id: format!("call_{}", scope.place(&position.to_string())), ..Self::within(scope, call) }
    }

    /// Assigns a fresh id to a request that has none. The id lasts only as long as this value.
    pub(crate) fn identified(mut self) -> crate::contract::Result<Self> {
        if self.id.is_empty() {
            self.id = crate::store::new_ordered_id("call")?;
        }
        Ok(self)
    }

    pub(super) fn identity(&self, is_new: bool) -> RequestId {
        RequestId { id: self.id.clone(), is_in_run: self.scope.run.is_some(), is_new }
    }

    /// Where in a run this call is, if it is in one.
    pub(super) fn place(&self) -> Option<String> {
        self.scope.run.as_ref().map(|_| self.id.clone())
    }
}
