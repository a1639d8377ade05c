//! How the agent is prompted, and when it stops.

use std::sync::Arc;
use std::time::Duration;

use super::HarnessBuilder;
use crate::agent::ContextHook;
use crate::model::Thinking;

impl HarnessBuilder {
    /// Sets the system prompt. It guides the model, and enforces nothing.
    pub fn system_prompt(mut self, prompt: impl Into<String>) -> Self {
        self.conduct.system_prompt = prompt.into();
        self
    }

    /// Has `hook` add to the context before each step, of this agent and of those it delegates to.
    pub fn context_hook(mut self, hook: impl ContextHook) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// Summarises the start of a conversation that passes this many tokens, or with 0 never does.
    /// The default is 100,000.
    pub fn compact_after_tokens(mut self, tokens: usize) -> Self {
        self.conduct.compact_after_tokens = tokens;
        self
    }

    /// Sets the sampling temperature.
    pub fn temperature(mut self, temperature: f64) -> Self {
        self.conduct.options.temperature = Some(temperature);
        self
    }

    /// Sets the most tokens in one reply.
    pub fn max_output_tokens(mut self, tokens: u32) -> Self {
        self.conduct.options.max_output_tokens = Some(tokens);
        self
    }

    /// Sets how much the model reasons.
    pub fn thinking(mut self, level: Thinking) -> Self {
        self.conduct.options.thinking = Some(level);
        self
    }

    /// Runs the calls of one reply at the same time, rather than in sequence.
    pub fn parallel_tools(mut self, parallel: bool) -> Self {
        self.conduct.parallel_tools = parallel;
        self
    }

    /// Sets how many replies one run may take. The default is 20.
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.conduct.max_steps = steps;
        self
    }

    /// Sets how long one run may take, not counting time spent paused. The default is 120 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.conduct.timeout = timeout;
        self
    }

    /// Stops a run that goes past this many steps in a row with the same calls and results. The default is 10.
    pub fn max_repeats(mut self, steps: u32) -> Self {
        self.conduct.max_repeats = steps;
        self
    }

    /// Stops a run after this many steps in a row in which every call was denied. The default is 5.
    pub fn max_denials(mut self, steps: u32) -> Self {
        self.conduct.max_denials = steps;
        self
    }
}
