//! What the model is sent at each step. It is built here and nowhere else, and `before_model` judges it.

use std::panic::AssertUnwindSafe;

use async_trait::async_trait;
use futures_util::FutureExt;

use super::StopReason;
use super::driver::Driver;
use super::state::Stop;
use crate::chain::PolicyError;
use crate::contract::{Message, Principal, Reply};
use crate::gate::Prompt;
use crate::model::{DeltaSink, ModelOptions, ModelRequest};

/// Adds to what the model reads, before each step. What it adds is judged, and grants nothing.
#[async_trait]
pub trait ContextHook: Send + Sync + 'static {
    /// An error fails the run, which can be resumed.
    async fn before_context(&self, context: &mut Context) -> Result<(), PolicyError>;
}

/// The step that a [`ContextHook`] adds to. What is added is sent once, and is not kept in the session.
#[derive(Debug)]
#[non_exhaustive]
pub struct Context {
    /// Whom the agent acts for.
    pub principal: Principal,
    /// The session's id.
    pub session: String,
    /// The step of the run, from 1.
    pub step: u32,
    /// What is new since the model's last reply: the user's message, or the results of calls.
    pub new_messages: Vec<Message>,
    instructions: Vec<String>,
    notes: Vec<String>,
}

impl Context {
    /// Adds your own words to the end of the system prompt.
    pub fn add_instruction(&mut self, text: impl Into<String>) {
        self.instructions.push(text.into());
    }

    /// Adds material after the new messages, such as what a search found. It counts as untrusted content.
    pub fn add_message(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }
}

impl Driver {
    /// The part of this step's request that has not been judged before.
    pub(super) async fn build_context(&self) -> Result<Prompt, Stop> {
        let mut context = Context {
            principal: self.state.principal.clone(),
            session: self.state.session.clone(),
            step: self.state.step(),
            new_messages: self.state.pending.clone(),
            instructions: Vec::new(),
            notes: Vec::new(),
        };
        for hook in &self.agent.hooks {
            let asking = AssertUnwindSafe(hook.before_context(&mut context)).catch_unwind();
            let asked =
                self.interrupt.run_until_cancelled(asking).await.ok_or_else(|| self.interruption())?;
            let failed = |cause| Stop::new(StopReason::Failed, format!("a context hook failed: {cause}"));
            asked.unwrap_or_else(|_| Err("it panicked".into())).map_err(failed)?;
        }
        Ok(Prompt {
            messages: self.state.pending.clone(),
            context: context.notes,
            ..self.frame(&context.instructions)
        })
    }

    /// A request with no new messages.
    pub(super) fn frame(&self, instructions: &[String]) -> Prompt {
        let conduct = &self.agent.conduct;
        let sections = [&conduct.system_prompt].into_iter().chain(&conduct.briefing).chain(instructions);
        Prompt {
            system: sections
                .filter(|text| !text.is_empty())
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join("\n\n"),
            tools: self.agent.offered.iter().map(|tool| tool.name.clone()).collect(),
            temperature: conduct.options.temperature,
            max_output_tokens: conduct.options.max_output_tokens,
            ..Prompt::default()
        }
    }

    /// Sends `messages`, which end in those of the released `prompt`.
    pub(super) async fn send(
        &self,
        prompt: &Prompt,
        messages: &[Message],
        sink: &DeltaSink<'_>,
    ) -> Result<Reply, Stop> {
        let tools: Vec<_> =
            self.agent.offered.iter().filter(|tool| prompt.tools.contains(&tool.name)).cloned().collect();
        let Prompt { temperature, max_output_tokens, .. } = *prompt;
        let options = ModelOptions { temperature, max_output_tokens, ..self.agent.conduct.options };
        let request = ModelRequest { system: &prompt.system, messages, tools: &tools, options };
        let replying =
            AssertUnwindSafe(async { self.agent.model.reply(&request, sink).await }).catch_unwind();
        match self.interrupt.run_until_cancelled(replying).await {
            Some(Ok(reply)) => reply.map_err(|error| Stop::new(StopReason::Failed, error)),
            Some(Err(_)) => Err(Stop::new(StopReason::Failed, "the model panicked")),
            None => Err(self.interruption()),
        }
    }
}

/// The new messages as they are sent. Added material joins the last one, which every provider takes.
pub(super) fn new_messages(prompt: &Prompt) -> Vec<Message> {
    let mut messages = prompt.messages.clone();
    for note in &prompt.context {
        match messages.last_mut() {
            Some(Message::User { text } | Message::Tool { text, .. }) => {
                *text += &format!("\n\n<context>\n{note}\n</context>")
            }
            _ => messages.push(Message::user(note)),
        }
    }
    messages
}
