//! The agent loop. A runtime is built once and runs many tasks; every step goes through the gate.

mod calls;
mod compact;
mod context;
mod conversation;
mod delegate;
mod driver;
mod event;
mod live;
mod memory;
mod result;
mod run;
mod session;
mod state;
mod step;
mod transfer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use context::{Context, ContextHook};
pub(crate) use conversation::ConversationCache;
pub use delegate::SubAgent;
pub(crate) use driver::Purpose;
pub use event::Event;
pub(crate) use memory::memory_tools;
pub use result::{RunResult, RunStatus, Step, StopReason};
pub use run::{AbortHandle, Run, Task};
pub(crate) use session::SessionStatus;
pub use session::{Session, SessionTree};
pub(crate) use state::RunState;

use crate::contract::{Error, Principal, Result, ToolSpec};
use crate::model::{Model, ModelOptions};
use crate::outbox::Outbox;
use crate::store::new_id;
use crate::tool::Toolbox;

/// Reads the project's rules and skills, for an agent with these tools.
type ReadBriefing = Box<dyn Fn(&[ToolSpec]) -> Result<Briefing> + Send + Sync>;
pub(crate) type ModelByName = Arc<dyn Fn(&str) -> Result<Arc<dyn Model>> + Send + Sync>;

/// What is read from the project's files as a run starts.
pub(crate) struct Briefing {
    /// Sections to append to the system prompt.
    pub sections: Vec<String>,
    /// Texts that go before the conversation. They count as untrusted content.
    pub documents: Vec<String>,
}

pub(crate) struct Runtime {
    pub brief: ReadBriefing,
    pub models: Option<ModelByName>,
    pub toolbox: Toolbox,
    pub outbox: Outbox,
    /// The agent that users speak to. An error if it has no usable model.
    pub lead: Result<Arc<Agent>>,
    /// The agents that are tools, by id.
    pub delegates: BTreeMap<String, Result<Arc<Agent>>>,
    pub recent: ConversationCache,
}

#[derive(Clone)]
pub(crate) struct Agent {
    pub model: Arc<dyn Model>,
    pub offered: Vec<ToolSpec>,
    pub hooks: Vec<Arc<dyn ContextHook>>,
    pub conduct: AgentSettings,
}

/// How the agent is prompted, and when it stops.
#[derive(Debug, Clone)]
pub(crate) struct AgentSettings {
    pub system_prompt: String,
    /// Sections that follow the system prompt, such as the project's rules and the list of skills.
    pub briefing: Vec<String>,
    /// The texts of the files in `agent.context`.
    pub documents: Vec<String>,
    /// The tools in `agent.context`, with their arguments.
    pub context_calls: Vec<(String, serde_json::Value)>,
    /// The conversation is compacted once it has more tokens than this. 0 turns compaction off.
    pub compact_after_tokens: usize,
    pub options: ModelOptions,
    pub parallel_tools: bool,
    pub max_steps: u32,
    pub timeout: Duration,
    /// The limit on consecutive steps with the same calls and the same results.
    pub max_repeats: u32,
    /// The limit on consecutive steps in which every call was denied.
    pub max_denials: u32,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self {
            system_prompt: String::new(),
            briefing: Vec::new(),
            documents: Vec::new(),
            context_calls: Vec::new(),
            compact_after_tokens: 100_000,
            options: ModelOptions::default(),
            parallel_tools: false,
            max_steps: 20,
            timeout: Duration::from_secs(120),
            max_repeats: 10,
            max_denials: 5,
        }
    }
}

impl Runtime {
    pub(crate) fn start(self: &Arc<Self>, task: Task) -> Result<Run> {
        task.check()?;
        let state = RunState::new(new_id("run")?, new_id("session")?, task);
        driver::spawn(Arc::clone(self), state, Purpose::Start)
    }

    /// Resumes a run. `principal` must be the one who started it, and brings their current roles.
    pub(crate) fn resume(self: &Arc<Self>, id: &str, principal: Principal) -> Result<Run> {
        self.resume_with(id, principal, None)
    }

    fn resume_with(self: &Arc<Self>, id: &str, principal: Principal, model: Option<String>) -> Result<Run> {
        let state = RunState::load(self.toolbox.gate.store(), id)?;
        if !state.principal.is_exactly(&principal) {
            return Err(Error::forbidden(format!(
                "{id} belongs to another principal, and can only be resumed for them"
            )));
        }
        let model = model.or_else(|| state.model.clone());
        self.spawn_run(RunState { principal, model, ..state }, Purpose::Resume)
    }

    /// Starts a driver for `state`. The caller must already have checked who owns the run.
    pub(crate) fn spawn_run(self: &Arc<Self>, state: RunState, purpose: Purpose) -> Result<Run> {
        driver::spawn(Arc::clone(self), state, purpose)
    }

    /// Returns the model called `name` from the lead agent's provider.
    pub(crate) fn model_called(&self, name: &str) -> Result<Arc<dyn Model>> {
        self.models
            .as_ref()
            .ok_or_else(|| Error::config("another model can be chosen only in a project with a `[model]`"))?(
            name,
        )
    }

    /// Builds the agent for a run. Rules and skills are read only here, so that other commands are not slowed
    /// down by them, and do not fail when they are broken.
    fn agent_for(&self, state: &RunState) -> Result<Arc<Agent>> {
        let mut agent = Arc::unwrap_or_clone(self.declared_agent(state)?);
        let Briefing { sections, documents } = (self.brief)(&agent.offered)?;
        agent.conduct.briefing.extend(sections);
        if state.delegation.is_none() {
            agent.conduct.documents = documents;
        }
        if let Some(name) = &state.model {
            agent.model = self.model_called(name)?;
        }
        Ok(Arc::new(agent))
    }

    fn declared_agent(&self, state: &RunState) -> Result<Arc<Agent>> {
        let Some(id) = state.delegation.as_ref().and_then(|delegation| delegation.agents.last()) else {
            return self.lead.clone();
        };
        self.delegates
            .get(id)
            .ok_or_else(|| Error::config(format!("the agent `{id}` is no longer declared")))?
            .clone()
    }
}
