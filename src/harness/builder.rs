//! [`HarnessBuilder`] and its general settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::controls::Control;
use super::guidance::Guidance;
use super::reload::PolicySources;
use crate::admin::erase::Retention;
use crate::agent::{AgentSettings, ContextHook, ModelByName, SubAgent};
use crate::chain::Policy;
use crate::contract::{Error, Result};
use crate::facts::Workspace;
use crate::gate::{ProtectedPaths, Settings};
use crate::ledger::{AgentProfile, ApprovalEvent, ApprovalRules, Budget, Price, exact};
use crate::model::Model;
use crate::outbox::{Destination, Outbox, Sink};
use crate::policy::Source;
use crate::redact::Redaction;
use crate::store::{Location, PostgresStore};
use crate::tool::{FindOnServers, Tool, WorkspaceTools};

pub(crate) const DEFAULT_STORE: &str = ".seamgate/store.db";

/// Assembles a [`Harness`](super::Harness). Mistakes are reported by [`build`](Self::build).
#[must_use]
pub struct HarnessBuilder {
    pub(crate) model: Result<Arc<dyn Model>>,
    /// Creates another model of the same provider, by name.
    pub(crate) models: Option<ModelByName>,
    pub(crate) tools: Vec<Tool>,
    pub(crate) sub_agents: Vec<SubAgent>,
    pub(crate) memory: bool,
    pub(super) workspace_tools: Option<WorkspaceTools>,
    pub(super) guidance: Guidance,
    pub(crate) hooks: Vec<Arc<dyn ContextHook>>,
    pub(crate) policies: PolicySources,
    pub(crate) store: Location,
    pub(crate) settings: Settings,
    pub(crate) conduct: AgentSettings,
    pub(crate) outbox: Outbox,
    pub(super) retention: Retention,
    /// Paths that sandboxes must protect, in addition to those that follow from the other fields.
    pub(super) guarded: ProtectedPaths,
    /// Finds a look-up's tool on the MCP servers, for a harness that has not connected to them.
    pub(super) find_on_servers: Option<FindOnServers>,
    pub(super) deferred_error: Option<Error>,
}

impl Default for HarnessBuilder {
    fn default() -> Self {
        Self {
            model: Err(Error::config(
                "there is no model; add a `[model]` section to seamgate.toml, or in Rust give the builder one",
            )),
            models: None,
            tools: Vec::new(),
            sub_agents: Vec::new(),
            memory: false,
            workspace_tools: None,
            guidance: Guidance::default(),
            hooks: Vec::new(),
            policies: PolicySources::default(),
            store: Location::File(DEFAULT_STORE.into()),
            settings: Settings {
                workspace: Workspace { store: Some(DEFAULT_STORE.into()), ..Workspace::default() },
                ..Settings::default()
            },
            conduct: AgentSettings::default(),
            outbox: Outbox::default(),
            retention: Retention::default(),
            guarded: ProtectedPaths::default(),
            find_on_servers: None,
            deferred_error: None,
        }
    }
}

impl HarnessBuilder {
    /// Sets the model.
    pub fn model(self, model: impl Model) -> Self {
        Self { model: Ok(Arc::new(model)), ..self }
    }

    /// Adds a tool. It cannot be called until a policy allows it.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Adds an agent as a tool. Like any tool, it cannot be called until a policy allows it.
    pub fn sub_agent(mut self, agent: SubAgent) -> Self {
        self.settings.delegates.insert(agent.id.clone(), agent.profile.clone());
        self.sub_agents.push(agent);
        self
    }

    /// Adds `memory_write`, `memory_read` and `memory_delete`, which keep notes for each principal.
    pub fn memory(self, memory: bool) -> Self {
        Self { memory, ..self }
    }

    /// Sets how many times a task may be handed from one agent to the next. The default is 3.
    pub fn max_depth(mut self, depth: u32) -> Self {
        self.settings.max_depth = depth;
        self
    }

    /// Sets the agent's owner, its status, and the models and tools that it may use.
    pub fn profile(mut self, profile: AgentProfile) -> Self {
        self.settings.profile = profile;
        self
    }

    /// Mounts one of the shipped Rego controls. `settings` is an object, as in `[controls.NAME]`.
    pub fn control(mut self, name: impl Into<String>, settings: Value) -> Self {
        self.policies.controls.push(Control { name: name.into(), settings, from: None });
        self
    }

    /// Masks secrets or personal data in tool results, and in what the model reads and says.
    pub fn redact(mut self, redaction: Redaction) -> Self {
        self.policies.given.redact = Some(redaction.0);
        self
    }

    /// Mounts a policy written in Rust.
    pub fn policy(mut self, policy: impl Policy) -> Self {
        self.policies.native.push(Arc::new(policy));
        self
    }

    /// Mounts a Rego file, or a folder of them with their JSON and YAML data.
    pub fn policies(mut self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        self.settings.workspace.own.push(path.clone());
        self.policies.paths.push((path.parent().unwrap_or(&path).into(), path));
        self
    }

    /// Mounts Rego text. Errors and records name it `file`.
    pub fn rego(mut self, file: impl Into<String>, text: &str) -> Self {
        self.policies.given.sources.push(Source::new(file, text));
        self
    }

    /// Runs the policy called `name` in shadow mode: what it finds is recorded, and has no effect.
    pub fn shadow(mut self, name: impl Into<String>) -> Self {
        self.policies.given.shadow.insert(name.into());
        self
    }

    /// Sets how long one policy may take over one input. The default is 2 seconds.
    pub fn policy_time_limit(mut self, limit: Duration) -> Self {
        self.settings.time_limit = limit;
        self
    }

    /// Sets the SQLite file of the store. The default is `.seamgate/store.db`.
    pub fn store(self, path: impl Into<PathBuf>) -> Self {
        self.store_at(Location::File(path.into()))
    }

    /// Keeps the store in PostgreSQL, which needs the `postgres` feature.
    pub fn store_in_postgres(self, store: PostgresStore) -> Self {
        self.store_at(Location::Postgres(store.into()))
    }

    pub(crate) fn store_at(mut self, store: Location) -> Self {
        self.settings.workspace.store = store.local_file().map(Into::into);
        Self { store, ..self }
    }

    /// Keeps the store in memory, where nothing survives the process. For tests.
    pub fn store_in_memory(self) -> Self {
        self.store_at(Location::Memory)
    }

    /// Sets the id that policies and halts know the agent by.
    pub fn agent(mut self, id: impl Into<String>) -> Self {
        self.settings.agent = id.into();
        self
    }

    /// Sets who may approve, and for how long.
    pub fn approvals(mut self, rules: ApprovalRules) -> Self {
        self.settings.approvals = rules;
        self
    }

    /// Announces each new request for approval to `sink`.
    pub fn announce_approvals(self, sink: Sink) -> Self {
        self.announce_approval_events(sink, [ApprovalEvent::Requested])
    }

    /// Sends these `events` of each request for approval to `sink`, in place of any other sink for approvals.
    pub fn announce_approval_events(
        mut self,
        sink: Sink,
        events: impl IntoIterator<Item = ApprovalEvent>,
    ) -> Self {
        self.outbox.approvals = Some(sink);
        self.settings.subscriptions.approval_events = events.into_iter().collect();
        self
    }

    /// Sends each alert to `sink`. One that cannot be delivered waits in the store.
    pub fn announce_alerts(mut self, sink: Sink) -> Self {
        self.outbox.alerts = Some(sink);
        self.settings.subscriptions.alerts = true;
        self
    }

    /// Publishes checkpoints of the log to `sink`, in place of any other destination.
    pub fn publish_checkpoints(mut self, sink: Sink) -> Self {
        self.outbox.checkpoints.destination = Some(Destination::Sink(sink));
        self
    }

    /// Publishes each checkpoint as a new file in `folder`, in place of any other destination.
    pub fn publish_checkpoints_to_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.outbox.checkpoints.destination = Some(Destination::Folder(folder.into()));
        self
    }

    /// Sets how often a checkpoint is published while the log grows. The default is 60 seconds.
    pub fn checkpoint_interval(mut self, interval: Duration) -> Self {
        self.outbox.checkpoints.interval = interval;
        self
    }

    /// Adds a budget.
    pub fn budget(mut self, name: impl Into<String>, budget: Budget) -> Self {
        self.settings.budgets.insert(name.into(), budget);
        self
    }

    /// Sets what a model costs for a million tokens read, and a million written.
    pub fn price(
        mut self,
        model: impl Into<String>,
        input: impl Into<Value>,
        output: impl Into<Value>,
    ) -> Self {
        let model = model.into();
        match exact(&input.into()).and_then(|input| {
            Ok(Price { input, output: exact(&output.into())?, cached_input: None, cache_write: None })
        }) {
            Ok(price) => drop(self.settings.prices.insert(model, price)),
            Err(problem) => {
                self.deferred_error = Some(Error::config(format!("the price of `{model}` {problem}")))
            }
        }
        self
    }

    /// Sets what a model that has a [`price`](Self::price) costs for a million tokens read from the
    /// provider's cache, and a million written to it. Otherwise both cost as much as other input.
    pub fn cache_price(
        mut self,
        model: impl Into<String>,
        read: impl Into<Value>,
        written: impl Into<Value>,
    ) -> Self {
        let model = model.into();
        let given = exact(&read.into()).and_then(|read| Ok((Some(read), Some(exact(&written.into())?))));
        let set = given.and_then(|given| {
            let price = self.settings.prices.get_mut(&model).ok_or("must be set before that of its cache")?;
            (price.cached_input, price.cache_write) = given;
            Ok(())
        });
        if let (Err(problem), None) = (set, &self.deferred_error) {
            self.deferred_error = Some(Error::config(format!("the price of `{model}` {problem}")));
        }
        self
    }
}
