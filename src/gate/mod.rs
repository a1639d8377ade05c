//! The one gate behind every front door: it admits, settles and approves, and records all of it.

mod admit;
mod again;
mod agents;
mod alongside;
mod approve;
#[cfg(feature = "mcp")]
mod aside;
mod budgets;
mod catalog;
mod claim;
mod effects;
mod erase;
mod halt;
mod hosted;
mod judge;
mod jury;
mod memory;
mod meter;
mod model;
mod observe;
mod outcome;
mod permit;
mod pins;
mod preview;
mod privileges;
mod provenance;
mod redact;
mod release;
mod request;
mod rule;
mod rules;
mod tokens;
mod watchdog;
mod work;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Duration;

pub(crate) use again::Past;
pub(crate) use agents::Delegation;
pub(crate) use alongside::alongside;
pub(crate) use catalog::Catalog;
pub use effects::{Resolution, UnknownEffect};
pub(crate) use erase::Erase;
pub(crate) use hosted::{HostId, Hosted, Hosting};
pub(crate) use judge::DecisionPayload;
pub(crate) use jury::Jury;
#[cfg(feature = "server")]
pub(crate) use meter::{Committed, Meter};
pub(crate) use model::{Passage, Prompt, Turn};
pub(crate) use outcome::Trace;
pub use outcome::{Alert, CallResult, CallStatus};
pub use permit::{Admission, Dispatch, Permit, Ticket};
#[cfg(feature = "mcp")]
pub(crate) use pins::Offer;
pub(crate) use privileges::{Entitlement, Fetch, Guarded, Privileges};
pub use request::CallRequest;
pub(crate) use request::Scope;
#[cfg(feature = "server")]
pub(crate) use tokens::{TOKEN_PREFIX, new_secret};
pub(crate) use work::Work;

use crate::contract::{Error, Result, Seam};
use crate::facts::Workspace;
use crate::ledger::{AgentProfile, ApprovalRules, Budget, Price};
use crate::store::Store;
pub(crate) use rules::Rules;
use watchdog::Watchdog;

/// Decides what may happen, and keeps the record. Cheap to clone, and safe to share.
///
/// Its methods wait for the store, so call them from a blocking task in async code.
#[derive(Clone)]
pub struct Gate {
    store: Arc<Store>,
    in_force: Arc<RwLock<Arc<Rules>>>,
    /// The rules that a decision under way has started with, whatever is reloaded meanwhile.
    pinned: Option<Arc<Rules>>,
    settings: Arc<Settings>,
    watchdog: Arc<Watchdog>,
    meter: Arc<OnceLock<Arc<dyn meter::Meter>>>,
}

/// What the gate enforces, apart from policies.
#[derive(Clone)]
pub(crate) struct Settings {
    pub agent: String,
    pub profile: AgentProfile,
    /// The agents that are tools, by id.
    pub delegates: BTreeMap<String, AgentProfile>,
    /// How many times a task may be handed on.
    pub max_depth: u32,
    pub approvals: ApprovalRules,
    pub budgets: BTreeMap<String, Budget>,
    pub prices: BTreeMap<String, Price>,
    pub privileges: Privileges,
    /// How long one policy may take over one input.
    pub time_limit: Duration,
    pub workspace: Workspace,
    /// Whether a tool that was not declared goes to the policies, rather than being refused.
    pub undeclared_tools: bool,
    /// Whether alerts have somewhere to go, and so are queued.
    pub queues_alerts: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            agent: "agent".into(),
            profile: AgentProfile::default(),
            delegates: BTreeMap::new(),
            max_depth: 3,
            approvals: ApprovalRules::default(),
            budgets: BTreeMap::new(),
            prices: BTreeMap::new(),
            privileges: Privileges::default(),
            time_limit: Duration::from_secs(2),
            workspace: Workspace::default(),
            undeclared_tools: false,
            queues_alerts: false,
        }
    }
}

impl Gate {
    pub(crate) fn new(store: Arc<Store>, rules: Arc<Rules>, settings: Settings) -> Self {
        let watchdog = Arc::new(Watchdog::new(settings.time_limit));
        Self {
            store,
            in_force: Arc::new(RwLock::new(rules)),
            pinned: None,
            settings: Arc::new(settings),
            watchdog,
            meter: Arc::default(),
        }
    }

    /// Puts `rules` in force for every decision that has not started yet.
    pub(crate) fn enforce(&self, rules: Rules) {
        *self.in_force.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(rules);
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        self.pinned
            .clone()
            .unwrap_or_else(|| Arc::clone(&self.in_force.read().unwrap_or_else(PoisonError::into_inner)))
    }

    /// This gate, with the rules that are in force now for as long as the copy lives.
    fn pin(&self) -> Self {
        Self { pinned: Some(self.rules()), ..self.clone() }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// Whether any policy could hold back or change what passes `seam`.
    pub(crate) fn watches(&self, seam: Seam) -> bool {
        self.rules().chain.watches(seam)
    }

    /// Whether the policy called `name` is in force here.
    pub(crate) fn mounts(&self, name: &str) -> bool {
        self.rules().chain.mounts(name)
    }

    /// Runs `work` on a thread where it may wait for the store, under one set of rules.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T> {
        let gate = self.pin();
        let (sender, done) = tokio::sync::oneshot::channel();
        // Boxed, so that Tokio's task is compiled once and not for each caller.
        let task: Box<dyn FnOnce() + Send> = Box::new(move || {
            let value = work(&gate);
            // The caller may count on the store closing with its last handle.
            drop(gate);
            let _ = sender.send(value);
        });
        tokio::task::spawn_blocking(task);
        done.await.map_err(|_| Error::failed("the gate was interrupted"))
    }
}
