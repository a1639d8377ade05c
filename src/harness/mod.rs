//! Configuration and assembly: the library's entry point.

mod assemble;
#[cfg(feature = "server")]
pub(crate) mod assurance;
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
mod unloaded;
mod upkeep;
mod workspace;

use std::convert::Infallible;
use std::sync::Arc;

pub(crate) use builder::DEFAULT_STORE;
pub use builder::HarnessBuilder;
#[cfg(feature = "server")]
pub(crate) use reload::PolicyStatus;
use tokio_util::sync::CancellationToken;

use crate::agent::{Run, Runtime, Session, Standing, Task};
use crate::audit::Verification;
use crate::auditor::{self, Signed, VerifyOptions};
use crate::contract::{Principal, Result, SessionInfo};
use crate::gate::{CallRequest, CallResult, CallStatus, Gate};
use crate::outbox::When;
use crate::replay::{ReplayOptions, replay_log};

/// A model, its tools and the gate between them. Built once, it runs any number of tasks, also at
/// the same time. Cheap to clone.
#[derive(Clone)]
pub struct Harness {
    runtime: Arc<Runtime>,
    reloader: Arc<reload::Reloader>,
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

    /// The same, each with its unfinished run.
    pub(crate) fn standings(&self, principal: &Principal) -> Result<Vec<Standing>> {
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

    /// Checks the whole log in the store. Damage is a report that is not `ok`, rather than an error.
    pub fn verify(&self) -> Result<Verification> {
        auditor::verify_store(self.gate().store(), &VerifyOptions::default())
    }

    /// Does what [`verify`](Self::verify) does, and makes each decision again. This harness's Rust
    /// policies stand in for those of the same name, which `audit verify --replay` cannot run.
    pub fn verify_with_replay(&self) -> Result<Verification> {
        let options = ReplayOptions { native: &self.reloader.sources.native, ..ReplayOptions::default() };
        replay_log(&options, |reader| {
            auditor::verify_store(self.gate().store(), &VerifyOptions { reader, ..VerifyOptions::default() })
        })
    }

    /// Signs a checkpoint now, publishes it, and returns its text. A run does this when it ends.
    pub async fn publish_checkpoint(&self) -> Result<String> {
        Ok(self.publish().await?.text)
    }

    /// Signs and publishes a checkpoint at each interval, for as long as it is polled, and sends the
    /// alerts and events that wait. It also logs each expiry and escalation of a request for approval.
    /// `warn` hears of each failure. For programs that use [`call`](Self::call) or the gate, and no runs.
    pub async fn keep_publishing(&self, warn: impl Fn(String)) -> Infallible {
        self.runtime.outbox.keep_up(self.gate(), warn).await
    }

    pub(crate) async fn publish(&self) -> Result<Signed> {
        self.runtime.outbox.checkpoints.publish(self.gate()).await
    }

    /// Signs nothing, unless there is a destination and the interval has passed.
    pub(crate) async fn publish_if_due(&self) -> Result<()> {
        self.runtime.outbox.checkpoints.catch_up(self.gate(), When::Due).await
    }

    #[cfg(feature = "tui")]
    pub(crate) fn model_name(&self) -> Result<String> {
        Ok(self.runtime.lead.clone()?.model.name().into())
    }

    #[cfg(feature = "server")]
    pub(crate) fn announces(&self) -> bool {
        self.runtime.outbox.announces_requests(self.gate())
    }

    #[cfg(feature = "server")]
    pub(crate) fn slack(&self) -> Option<&crate::outbox::slack::App> {
        self.runtime.outbox.slack.as_ref()
    }

    pub(crate) fn publishes(&self) -> bool {
        self.runtime.outbox.checkpoints.destination.is_some()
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
