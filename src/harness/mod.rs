//! Configuration and assembly: the library's entry point.

mod assemble;
#[cfg(feature = "server")]
pub(crate) mod assurance;
mod audit_log;
pub(crate) mod briefing;
mod builder;
mod conduct;
pub(crate) mod config;
#[cfg(feature = "mcp")]
mod connected;
mod controls;
pub(crate) mod doctor;
pub(crate) mod files;
#[cfg(feature = "server")]
pub(crate) mod gauges;
mod guidance;
pub(crate) mod halt_names;
mod markdown;
#[cfg(feature = "mcp")]
pub(crate) mod mcp;
pub(crate) mod policies;
mod privileges;
pub(crate) mod prompts;
#[cfg(feature = "server")]
pub(crate) mod queries;
mod reload;
#[cfg(feature = "server")]
pub(crate) mod sign_ins;
#[cfg(feature = "mcp")]
pub(crate) mod starter;
pub(crate) mod testing;
#[cfg(feature = "server")]
mod token_runs;
mod unloaded;
mod upkeep;
mod workspace;

use std::sync::Arc;

pub(crate) use builder::DEFAULT_STORE;
pub use builder::HarnessBuilder;
#[cfg(feature = "server")]
pub(crate) use reload::PolicyStatus;
use tokio_util::sync::CancellationToken;

use crate::admin::erase::Retention;
use crate::agent::{Run, Runtime, Session, SessionStatus, Task};
use crate::contract::{Principal, Result, SessionInfo};
use crate::gate::{CallRequest, CallResult, CallStatus, Gate};
use crate::outbox::When;

/// A model, its tools and the gate between them. Built once, it runs any number of tasks, also at
/// the same time. Cheap to clone.
#[derive(Clone)]
pub struct Harness {
    runtime: Arc<Runtime>,
    reloader: Arc<reload::Reloader>,
    retention: Retention,
}

impl Harness {
    /// A builder with no tools and no policies, and so able to call nothing.
    pub fn builder() -> HarnessBuilder {
        HarnessBuilder::default()
    }

    /// Starts a run on the current Tokio runtime.
    pub fn run(&self, task: Task) -> Result<Run> {
        self.runtime.start(task)
    }

    /// Carries on a run that paused, failed, was aborted or lost its process. `principal` is the
    /// run's own, with the roles that they have now. A run that has ended just gives its result.
    pub fn resume(&self, run: &str, principal: Principal) -> Result<Run> {
        self.runtime.resume(run, principal)
    }

    /// The principal's session called `id`, which need not exist yet.
    pub fn session(&self, principal: Principal, id: impl Into<String>) -> Session {
        self.runtime.session(principal, id.into())
    }

    /// The principal's sessions, latest first.
    pub fn sessions(&self, principal: &Principal) -> Result<Vec<SessionInfo>> {
        let store = self.gate().store();
        store.read(|tx| tx.sessions(&store.pseudonym(principal)))
    }

    /// Like [`Self::sessions`], but each session comes with its unfinished run.
    pub(crate) fn session_statuses(&self, principal: &Principal) -> Result<Vec<SessionStatus>> {
        let standing = |info: SessionInfo| self.session(principal.clone(), info.id).standing();
        self.sessions(principal)?.into_iter().map(standing).collect()
    }

    /// Makes one governed tool call, with no model. Repeating a paused call once it is approved runs it.
    pub async fn call(&self, request: CallRequest) -> CallResult {
        let mut result = self.call_until(request, &CancellationToken::new()).await;
        if result.status == CallStatus::Paused {
            result.warnings.extend(self.announce().await.err().map(|error| error.to_string()));
        }
        let subscriptions = &self.gate().settings().subscriptions;
        let may_have_events = subscriptions.has_later_events() || subscriptions.slack;
        if !result.alerts.is_empty() || may_have_events {
            result.warnings.extend(self.deliver_new().await.err().map(|error| error.to_string()));
        }
        result
    }

    /// The gate, for approvals, effects, budgets and halts, and for wrapping a loop of your own.
    pub fn gate(&self) -> &Gate {
        &self.runtime.toolbox.gate
    }

    /// The name of the configured model, or `other` if its provider can be asked for that one.
    pub(crate) fn model_name(&self, other: Option<&str>) -> Result<String> {
        let configured = self.runtime.lead.clone()?.model.clone();
        Ok(other.map_or(Ok(configured), |name| self.runtime.model_called(name))?.name().into())
    }

    #[cfg(feature = "server")]
    pub(crate) fn announces(&self) -> bool {
        self.runtime.outbox.announces_requests(self.gate())
    }

    #[cfg(feature = "server")]
    pub(crate) fn slack(&self) -> Option<&crate::outbox::slack::App> {
        self.runtime.outbox.slack.as_ref()
    }

    pub(crate) async fn call_until(&self, request: CallRequest, cancel: &CancellationToken) -> CallResult {
        self.runtime.toolbox.call(request, cancel, &|_| {}).await
    }

    /// Has announcements link to the console at `origin`, unless the configuration names another.
    #[cfg(feature = "server")]
    pub(crate) fn link_to_console(&self, origin: String) {
        let _ = self.runtime.outbox.console.set(origin);
    }

    pub(crate) async fn announce(&self) -> Result<usize> {
        self.runtime.outbox.announce(self.gate()).await
    }

    pub(crate) async fn deliver_new(&self) -> Result<()> {
        self.runtime.outbox.deliver_new(self.gate()).await
    }

    pub(crate) async fn flush(&self) -> Vec<String> {
        self.runtime.outbox.flush(self.gate(), When::Due).await
    }
}
