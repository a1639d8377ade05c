//! The one gate behind every front door.
//!
//! A call goes through `admit`, which prepares a command on the caller's thread, with `judge` to ask the
//! policies. `writer` takes the lock, has the state machine apply the command, and commits. The tool runs,
//! and `settle` follows the same path.

mod admit;
mod agents;
mod alongside;
mod approvals;
mod budget_list;
mod budgets;
mod catalog;
mod clear_state;
mod commit_observer;
mod effects;
mod halt;
mod hosted;
mod hypothetical;
mod json_path;
mod judge;
mod lookup_cache;
mod lookup_check;
mod lookups;
mod model;
mod model_checks;
mod observe;
mod permit;
mod policy_pool;
mod policy_set;
mod privileges;
mod provenance;
mod published;
mod redact;
pub(crate) mod replay_decision;
mod replay_evaluator;
mod request;
mod session_input;
mod settle;
mod submit;
mod tenant_input;
mod trial;
mod turns;
mod unstructured;
mod waiting;
mod write_back;
mod writer;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::time::Duration;

pub(crate) use alongside::alongside;
pub(crate) use approvals::Approving;
pub(crate) use budget_list::{BudgetPage, BudgetQuery};
pub(crate) use catalog::Catalog;
pub(crate) use clear_state::{ClearState, Entries};
#[cfg(feature = "server")]
pub(crate) use commit_observer::{CommitObserver, Committed};
pub(crate) use effects::{ManualResolution, Probing};
pub use effects::{Resolution, UnknownEffect};
pub(crate) use hosted::Hosted;
pub(crate) use lookups::{LookupPermit, LookupRunner};
pub(crate) use model::{Passage, Prompt, Turn};
pub use model_checks::{ModelCall, ModelCheck, ModelOutcome, ModelPrompt};
pub use permit::{Admission, Dispatch, Permit, Ticket};
use policy_pool::PolicyPool;
pub(crate) use policy_set::Rules;
pub(crate) use privileges::{Entitlement, Fetch, Privileges, ProtectedPaths};
pub(crate) use replay_evaluator::ReplayEvaluator;
pub use request::CallRequest;
pub(crate) use submit::Transaction;
pub(crate) use trial::{AssumedState, Trial, TrialResult};
use writer::Writer;

use crate::contract::{Error, Principal, Result, Seam};
use crate::facts::Workspace;
use crate::ledger::{AgentProfile, ApprovalRules, Bearer, Budget, Price, Pseudonyms, Subscriptions};
use crate::machine::{Actor, Config};
pub use crate::machine::{Alert, CallResult, CallStatus};
pub(crate) use crate::machine::{DecisionPayload, Delegation, HostId, Hosting, Scope, Trace};
use crate::store::Store;

/// Decides what may happen, and keeps the record. Cheap to clone, and safe to share.
///
/// Its methods wait for the store. In async code, use those that end in `_async`, and call the others
/// from a blocking task.
#[derive(Clone)]
pub struct Gate {
    shared: Arc<Shared>,
    /// The rules that a decision in progress started with. A reload does not change them.
    frozen_rules: Option<Arc<Rules>>,
    confined_to: Option<Arc<str>>,
    /// The token of the request that this handle serves.
    bearer: Option<Arc<Bearer>>,
}

struct Shared {
    store: Arc<Store>,
    writer: Writer,
    in_force: RwLock<Arc<Rules>>,
    settings: Settings,
    config: Arc<Config>,
    policy_pool: PolicyPool,
    turns: turns::Turns,
    /// Held while the published policies are loaded, so that an older bundle is never put in force after a
    /// newer one.
    loading_policies: Mutex<()>,
    lapsed_calls: effects::LapsedCallSweep,
    waiters: waiting::Waiters,
    commit_observer: OnceLock<Arc<dyn commit_observer::CommitObserver>>,
}

/// What the gate enforces, apart from policies.
#[derive(Clone)]
pub(crate) struct Settings {
    pub agent: String,
    pub profile: AgentProfile,
    /// The agents that are tools, by id.
    pub delegates: BTreeMap<String, AgentProfile>,
    /// How many levels deep a task may be delegated.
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
    pub subscriptions: Subscriptions,
    /// `None` where no tool runs, as in a test of the policies.
    pub lookup_runner: Option<Arc<dyn LookupRunner>>,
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
            subscriptions: Subscriptions::default(),
            lookup_runner: None,
        }
    }
}

impl Gate {
    pub(crate) fn new(store: Arc<Store>, rules: Arc<Rules>, settings: Settings) -> Self {
        let config = Config {
            pseudonyms: store.pseudonyms().clone(),
            agent: settings.agent.clone(),
            approvals: settings.approvals.clone(),
            subscriptions: settings.subscriptions.clone(),
        };
        let shared = Shared {
            writer: Writer::new(Arc::clone(&store)),
            store,
            in_force: RwLock::new(rules),
            policy_pool: PolicyPool::new(settings.time_limit),
            settings,
            config: Arc::new(config),
            turns: Default::default(),
            loading_policies: Mutex::default(),
            lapsed_calls: Default::default(),
            waiters: Default::default(),
            commit_observer: OnceLock::new(),
        };
        Self { shared: Arc::new(shared), frozen_rules: None, confined_to: None, bearer: None }
    }

    /// This gate, confined to one tenant. Hand it to code that serves only that tenant.
    ///
    /// Other tenants' calls, approvals and budgets do not exist for it. It denies a call for a principal
    /// of another tenant, and it cannot set, lift or list halts, which reach every tenant. A gate that is
    /// confined already stays confined to its own tenant, whichever is named here.
    #[must_use]
    pub fn tenant(&self, tenant: impl AsRef<str>) -> Self {
        Self {
            confined_to: self.confined_to.clone().or_else(|| Some(tenant.as_ref().into())),
            ..self.clone()
        }
    }

    /// This gate, for a request that came with a token. Its records name the token.
    #[cfg(feature = "server")]
    pub(crate) fn with_bearer(&self, bearer: Option<Arc<Bearer>>) -> Self {
        Self { bearer, ..self.clone() }
    }

    /// Puts `rules` in force for every decision that has not started yet.
    pub(crate) fn enforce(&self, rules: Rules) {
        *self.shared.in_force.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(rules);
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        let in_force = || Arc::clone(&self.shared.in_force.read().unwrap_or_else(PoisonError::into_inner));
        self.frozen_rules.clone().unwrap_or_else(in_force)
    }

    /// A copy of this gate that keeps the rules now in force for as long as it lives.
    fn with_frozen_rules(&self) -> Self {
        Self { frozen_rules: Some(self.rules()), ..self.clone() }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.shared.store
    }

    pub(crate) fn pseudonyms(&self) -> &Pseudonyms {
        &self.shared.config.pseudonyms
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub(crate) fn actor(&self, scope: &Scope) -> Arc<Actor> {
        let scope = Scope { bearer: scope.bearer.clone().or_else(|| self.bearer.clone()), ..scope.clone() };
        Arc::new(Actor::new(scope, self.pseudonyms(), self.confined_to.clone()))
    }

    /// The actor for housekeeping commands, such as expiring leases, that no principal has asked for.
    fn system_actor(&self) -> Arc<Actor> {
        self.actor(&Scope::of(Principal::new("").tenant(self.confined_to.as_deref().unwrap_or("default"))))
    }

    /// Whether a call could be recorded now.
    #[cfg(feature = "server")]
    pub(crate) fn check_health(&self) -> Result<()> {
        self.store().check_health()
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
        let runtime = tokio::runtime::Handle::try_current().map_err(|_| {
            Error::usage("the gate's async methods need a Tokio runtime; await them inside one")
        })?;
        let gate = self.with_frozen_rules();
        let (sender, done) = tokio::sync::oneshot::channel();
        // Boxed, so that Tokio's task is compiled once and not for each caller.
        let task: Box<dyn FnOnce() + Send> = Box::new(move || {
            let value = work(&gate);
            // The caller may count on the store closing with its last handle.
            drop(gate);
            let _ = sender.send(value);
        });
        runtime.spawn_blocking(task);
        done.await.map_err(|_| Error::failed("the gate was interrupted"))
    }
}
