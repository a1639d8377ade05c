//! Sub-agents: one agent as a tool of another. A sub-agent acts for the same principal, in the same run and
//! session, so it shares their budgets and policy state. Only its conversation is separate.

use std::sync::{Arc, Weak};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{AgentSettings, Purpose, RunResult, RunState, Runtime, StopReason, Task, driver};
use crate::contract::{Effect, Result, ToolError, ToolResult};
use crate::gate::{Delegation, Dispatch};
use crate::ledger::AgentProfile;
use crate::model::Model;
use crate::store::new_id;
use crate::tool::Tool;

/// Added to the tool's timeout, so that the sub-agent's own timeout fires first and is recorded as a timeout.
const GRACE: Duration = Duration::from_secs(30);

/// An agent that others can hand a task to, by calling the tool that has its id.
#[derive(Clone)]
#[must_use]
pub struct SubAgent {
    pub(crate) id: String,
    description: String,
    /// `None` means the harness's model.
    pub(crate) model: Option<Result<Arc<dyn Model>>>,
    pub(crate) conduct: AgentSettings,
    pub(crate) profile: AgentProfile,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// The whole task. The agent sees nothing else of this conversation.
    #[schemars(length(min = 1))]
    task: String,
}

impl SubAgent {
    /// `description` tells other agents what to ask of it.
    pub fn new(id: impl Into<String>, description: impl Into<String>) -> Self {
        let (conduct, profile) = Default::default();
        Self { id: id.into(), description: description.into(), model: None, conduct, profile }
    }

    /// Gives it a model of its own.
    pub fn model(self, model: impl Model) -> Self {
        Self { model: Some(Ok(Arc::new(model))), ..self }
    }

    /// Sets its system prompt.
    pub fn system_prompt(mut self, prompt: impl Into<String>) -> Self {
        self.conduct.system_prompt = prompt.into();
        self
    }

    /// Sets how many replies one task may take. The default is 20.
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.conduct.max_steps = steps;
        self
    }

    /// Sets how long one task may take, not counting time spent paused. The default is 120 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.conduct.timeout = timeout;
        self
    }

    /// Sets its owner, its status, and what it may use.
    pub fn profile(self, profile: AgentProfile) -> Self {
        Self { profile, ..self }
    }

    /// The tool that delegates to this agent. It is idempotent, because repeating a call resumes the same
    /// task.
    pub(crate) fn tool(&self, runtime: Weak<Runtime>) -> Tool {
        let run = move |args: Args, dispatch| {
            let runtime =
                runtime.upgrade().ok_or_else(|| ToolError::did_not_happen("the harness has been dropped"));
            async move { runtime?.delegate(args.task, dispatch).await }
        };
        Tool::new(&self.id, &self.description, run)
            .effect(Effect::Idempotent)
            .timeout(self.conduct.timeout.saturating_add(GRACE))
    }
}

impl Runtime {
    async fn delegate(self: Arc<Self>, task: String, dispatch: Dispatch) -> Result<ToolResult, ToolError> {
        let Dispatch { id: call, tool: agent, principal, scope, .. } = dispatch;
        let id = call.replacen("call", "run", 1);
        let stored = id.clone();
        let bearer = scope.bearer.clone();
        let existing = self
            .toolbox
            .gate
            .blocking(move |gate| gate.store().read(|tx| tx.run(&stored)))
            .await
            .flatten()?;
        let run = match existing {
            Some(state) => driver::spawn(self, RunState { principal, bearer, ..state }, Purpose::Resume),
            None => {
                let session = scope
                    .session
                    .clone()
                    .map_or_else(|| new_id("session"), Ok)
                    .map_err(ToolError::never_sent)?;
                let task = Task::new(principal, task);
                task.check().map_err(ToolError::never_sent)?;
                let delegation = Some(Delegation { agents: [scope.delegates(), &[agent]].concat(), call });
                driver::spawn(
                    self,
                    RunState {
                        delegation,
                        bearer,
                        root: scope.run.clone(),
                        ..RunState::new(id, session, task)
                    },
                    Purpose::Start,
                )
            }
        };
        to_tool_result(run.map_err(ToolError::never_sent)?.finish().await, scope.run.is_some())
    }
}

fn to_tool_result(result: RunResult, in_a_run: bool) -> Result<ToolResult, ToolError> {
    let RunResult { run, answer, message, mut approvals, unknown, .. } = result;
    let message = message.unwrap_or_default();
    if result.stop_reason == StopReason::Paused && !approvals.is_empty() {
        let next = if in_a_run { String::new() } else { format!(". Once it is approved, resume {run}") };
        return Err(ToolError::waiting(approvals.remove(0), message + &next));
    }
    let unknown: String =
        unknown.iter().map(|call| format!("\nOUTCOME UNKNOWN for {call}, which this agent made.")).collect();
    Ok(match answer {
        Some(answer) => ToolResult::new(answer + &unknown),
        None => ToolResult::error(format!("The agent stopped before it had finished: {message}{unknown}")),
    })
}
