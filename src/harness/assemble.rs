//! Validating a builder's settings, and building the harness.

use std::sync::{Arc, Weak};

use super::reload::Reloader;
use super::{Harness, HarnessBuilder};
use crate::agent::{Agent, AgentSettings, Runtime, SubAgent, memory_tools};
use crate::contract::text::did_you_mean;
use crate::contract::{Effect, Error, Result};
use crate::gate::{Catalog, Gate, Rules, alongside};
use crate::ledger::{AgentProfile, Counts, Using};
use crate::model::Model;
use crate::policy::Bundle;
use crate::store::{Location, Store};
use crate::tool::{LookupTools, Tool, Toolbox};

impl HarnessBuilder {
    pub(super) fn unpublished_rules(&self, catalog: Catalog) -> Result<Rules> {
        Rules::unpublished(&self.policies.native, catalog, self.policies.given.redact.clone(), &self.settings)
    }

    /// Loads and checks the policies, and opens the store, creating it if need be.
    pub fn build(mut self) -> Result<Harness> {
        let location = &self.store;
        // An existing SQLite store is opened while the policies load. Creating a store or connecting to
        // PostgreSQL waits until they have loaded.
        let store_exists = matches!(location, Location::File(path) if path.exists());
        let load = || -> Result<_> {
            let catalog = self.catalog()?;
            if self.policies.are_published {
                self.deferred_error.clone().map_or(Ok(()), Err)?;
                let rules = self.unpublished_rules(catalog.clone())?;
                return Ok((catalog, Bundle::default(), Arc::new(rules)));
            }
            let bundle = self.bundle(&catalog)?;
            let rules = Rules::new(bundle.clone(), &self.policies.native, catalog.clone(), &self.settings)?;
            Ok((catalog, bundle, Arc::new(rules)))
        };
        let (opened, loaded) = alongside(|| store_exists.then(|| Store::at(location)), load);
        let (catalog, bundle, rules) = loaded?;
        let store = opened.unwrap_or_else(|| Store::at(location))?;
        self.settings.privileges.guarded = Arc::new(self.all_guarded()?);
        let lookup_tools = LookupTools::among(&self.all_tools(&Weak::new()), self.find_on_servers.take());
        self.settings.lookup_runner = lookup_tools.map(|tools| Arc::new(tools) as _);
        let gate = Gate::new(Arc::new(store), rules, self.settings.clone());
        gate.load_published_policies()?;
        let runtime = Arc::new_cyclic(|runtime| self.runtime(gate, runtime));
        let reloader = Reloader {
            sources: self.policies,
            catalog,
            settings: self.settings,
            loaded: bundle.into(),
            has_failed: false.into(),
        };
        Ok(Harness { runtime, reloader: Arc::new(reloader), retention: self.retention })
    }

    /// `itself` is a weak reference to the runtime being built, which sub-agents need in order to run as
    /// tools.
    fn runtime(&self, gate: Gate, itself: &Weak<Runtime>) -> Runtime {
        let toolbox = Toolbox::new(gate, self.all_tools(itself));
        let agent = |model: &Result<Arc<dyn Model>>, conduct: &AgentSettings, profile: &AgentProfile| {
            let permitted = |name: &str| {
                [profile, &self.settings.profile].iter().all(|profile| profile.permits(Using::Tool(name)))
            };
            let offered = toolbox.offered().into_iter().filter(|tool| permitted(&tool.name)).collect();
            Ok(Arc::new(Agent {
                model: model.clone()?,
                offered,
                hooks: self.hooks.clone(),
                conduct: conduct.clone(),
            }))
        };
        let delegate = |sub: &SubAgent| {
            (sub.id.clone(), agent(sub.model.as_ref().unwrap_or(&self.model), &sub.conduct, &sub.profile))
        };
        let guidance = self.guidance.clone();
        let bounds = self.bounds();
        let workspace_tools = self.workspace_tools.clone();
        let clock = toolbox.gate.clone();
        Runtime {
            brief: Box::new(move |offered| {
                let mut briefing = guidance.briefing(&bounds, offered)?;
                let described =
                    workspace_tools.as_ref().map(|tools| tools.environment(&bounds, clock.store().now()));
                briefing.sections.splice(..0, described);
                Ok(briefing)
            }),
            models: self.models.clone(),
            lead: agent(&self.model, &self.conduct, &self.settings.profile),
            delegates: self.sub_agents.iter().map(delegate).collect(),
            outbox: self.outbox.clone(),
            recent: Default::default(),
            toolbox,
        }
    }

    fn all_tools(&self, runtime: &Weak<Runtime>) -> Vec<Tool> {
        self.tools
            .iter()
            .cloned()
            .chain(self.tools_in_workspace())
            .chain(self.sub_agents.iter().map(|agent| agent.tool(runtime.clone())))
            .chain(self.memory.then(|| memory_tools(runtime)).into_iter().flatten())
            .collect()
    }

    /// If no tools are declared, accepts any name as a tool that has no schema and that a host runs.
    pub(crate) fn open_if_empty(mut self) -> Self {
        self.settings.undeclared_tools |= self.all_tools(&Weak::new()).is_empty();
        self
    }

    pub(crate) fn catalog(&self) -> Result<Catalog> {
        let tools = self.all_tools(&Weak::new());
        let names = || tools.iter().map(|tool| tool.spec().name.as_str());
        let check = |what: String, tool: &str| match names().any(|known| known == tool) {
            true => Ok(()),
            false => Err(Error::config(format!(
                "{what} `{tool}`, which is not a tool{}",
                did_you_mean(tool, names())
            ))),
        };
        for (name, budget) in &self.settings.budgets {
            budget.flaw().map_or(Ok(()), |flaw| Err(Error::config(format!("the budget `{name}` {flaw}"))))?;
            if let Counts::Calls(counted) = &budget.counts {
                counted
                    .iter()
                    .try_for_each(|tool| check(format!("the budget `{name}` counts calls of"), tool))?;
            }
        }
        for (name, _) in &self.conduct.context_calls {
            if tools.iter().any(|tool| tool.spec().name == *name && tool.spec().effect != Effect::Read) {
                return Err(Error::config(format!(
                    "`agent.context` calls `{name}`, which must then have effect = \"read\""
                )));
            }
            check("`agent.context` calls".into(), name)?;
        }
        for tool in self.policies.given.redact.iter().flat_map(|redact| &redact.may_quote) {
            check("`redact.may_quote` names".into(), tool)?;
        }
        for control in &self.policies.controls {
            control.check_facts(tools.iter().flat_map(|tool| tool.spec().facts.values()))?;
            control
                .tools()
                .try_for_each(|tool| check(format!("the control `{}` names", control.name), tool))?;
        }
        let settings = &self.settings;
        if settings.delegates.contains_key(&settings.agent) {
            return Err(Error::config(format!("two agents are called `{}`; rename one", settings.agent)));
        }
        for (id, profile) in settings.delegates.iter().chain([(&settings.agent, &settings.profile)]) {
            profile
                .tools
                .iter()
                .flatten()
                .try_for_each(|tool| check(format!("the agent `{id}` may use"), tool))?;
        }
        self.check_credentials()?;
        Ok(Catalog::new(tools.iter().map(|tool| tool.spec().clone()))?.open(settings.undeclared_tools))
    }

    pub(crate) fn rules(&self, catalog: Catalog) -> Result<Rules> {
        Rules::new(self.bundle(&catalog)?, &self.policies.native, catalog, &self.settings)
    }

    /// The policies and their data as they are on disk now, tests included.
    pub(crate) fn bundle(&self, catalog: &Catalog) -> Result<Bundle> {
        self.deferred_error.clone().map_or(Ok(()), Err)?;
        self.policies.read(catalog, &self.settings)
    }
}
