//! Building the request that the model gets at each step. It is built only here, and `before_model` judges
//! it.

use std::panic::AssertUnwindSafe;

use async_trait::async_trait;
use futures_util::FutureExt;

use super::StopReason;
use super::driver::Driver;
use super::state::Stop;
use crate::chain::PolicyError;
use crate::contract::{Message, Principal, Refusal, Reply, ToolCall};
use crate::gate::{CallRequest, CallStatus, Prompt, Trace};
use crate::model::{DeltaSink, ModelOptions, ModelRequest};

const PLAN_MODE: &str = "# Plan mode\n\nOnly tools that read are allowed for now. Find out what you need, and then \
answer with a plan. You may carry it out once the user has accepted it.";

/// Why a request to the model gave no reply.
pub(super) enum NoReply {
    /// The request overflowed the model's context. Holds the error message.
    Overflow(String),
    Stopped(Stop),
}

impl From<NoReply> for Stop {
    fn from(cause: NoReply) -> Self {
        match cause {
            NoReply::Overflow(message) => Self::new(StopReason::Failed, message),
            NoReply::Stopped(stop) => stop,
        }
    }
}

/// Adds to what the model reads, before each step. Policies judge the additions, which grant no permission.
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
    /// Appends trusted text to the system prompt.
    pub fn add_instruction(&mut self, text: impl Into<String>) {
        self.instructions.push(text.into());
    }

    /// Adds material after the new messages, such as what a search found. It counts as untrusted content.
    pub fn add_message(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }
}

impl Driver {
    /// Gathers `agent.context`, once each time the run starts or resumes. Its tool calls go through the gate
    /// like any others.
    pub(super) async fn fetch_background(&mut self) -> Result<(), Stop> {
        if self.background.is_some() {
            return Ok(());
        }
        let mut texts = self.agent.conduct.documents.clone();
        for (tool, args) in &self.agent.conduct.context_calls {
            let request = CallRequest::within(self.state.scope(), ToolCall::new("", tool, args.to_string()));
            let result = self.runtime.toolbox.call(request, &self.interrupt, &|_| {}).await;
            // This call has no `ToolCall` event, so a `Decision` event that allows it would confuse the
            // reader.
            let decisions = if result.status == CallStatus::Done { Vec::new() } else { result.decisions };
            self.emit_trace(&Trace { decisions, alerts: result.alerts }, None);
            let stop = |reason, what: &str| {
                Stop::new(
                    reason,
                    format!("`{tool}`, which `agent.context` calls, {what}: {}", result.message),
                )
            };
            match result.status {
                CallStatus::Done => {}
                CallStatus::Paused => {
                    return Err(stop(StopReason::Denied, "cannot wait for approval, so let policy allow it"));
                }
                CallStatus::Denied => return Err(stop(StopReason::Denied, "gave no result")),
                _ => return Err(stop(StopReason::Failed, "gave no result")),
            }
            texts.push(format!("The result of {tool}:\n{}", result.message));
        }
        self.background = Some(texts);
        Ok(())
    }

    /// Appends the new messages and context of the released `prompt` to `messages`. The background
    /// (`agent.context`) goes at the very start, so that the prefix which the provider caches stays the same.
    pub(super) fn assemble(&self, mut messages: Vec<Message>, prompt: &Prompt) -> Vec<Message> {
        let count = self.background.as_ref().map_or(0, Vec::len);
        let (background, notes) = prompt.context.split_at(count.min(prompt.context.len()));
        messages.extend(with_notes(prompt.messages.clone(), notes));
        if let Some(Message::User { text }) = messages.first_mut() {
            text.insert_str(
                0,
                &background
                    .iter()
                    .map(|note| format!("<context>\n{note}\n</context>\n\n"))
                    .collect::<String>(),
            );
        }
        messages
    }

    /// Builds the part of this step's request that has not been judged yet.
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
            context: self.background.iter().flatten().cloned().chain(context.notes).collect(),
            ..self.base_prompt(&context.instructions)
        })
    }

    /// Builds a prompt with the system prompt, tools and options, but no messages.
    pub(super) fn base_prompt(&self, instructions: &[String]) -> Prompt {
        let conduct = &self.agent.conduct;
        let sections = [&conduct.system_prompt].into_iter().chain(&conduct.briefing).chain(instructions);
        Prompt {
            system: sections
                .filter(|text| !text.is_empty())
                .map(String::as_str)
                .chain((self.state.planning == Some(true)).then_some(PLAN_MODE))
                .collect::<Vec<_>>()
                .join("\n\n"),
            tools: self.agent.offered.iter().map(|tool| tool.name.clone()).collect(),
            temperature: conduct.options.temperature,
            max_output_tokens: conduct.options.max_output_tokens,
            ..Prompt::default()
        }
    }

    /// Sends `messages` to the model. They must end with the messages of the released `prompt`.
    pub(super) async fn send(
        &self,
        prompt: &Prompt,
        messages: &[Message],
        sink: &DeltaSink<'_>,
    ) -> Result<Reply, NoReply> {
        let tools: Vec<_> =
            self.agent.offered.iter().filter(|tool| prompt.tools.contains(&tool.name)).cloned().collect();
        let Prompt { temperature, max_output_tokens, .. } = *prompt;
        let options = ModelOptions { temperature, max_output_tokens, ..self.agent.conduct.options };
        let request = ModelRequest { system: &prompt.system, messages, tools: &tools, options };
        let replying =
            AssertUnwindSafe(async { self.agent.model.reply(&request, sink).await }).catch_unwind();
        let stop = match self.interrupt.run_until_cancelled(replying).await {
            Some(Ok(Ok(reply))) => return Ok(reply),
            Some(Ok(Err(error))) if error.is_overflow => return Err(NoReply::Overflow(error.to_string())),
            Some(Ok(Err(error))) => Stop {
                refusal: error.is_filtered.then_some(Refusal::ContentFilter),
                ..Stop::new(StopReason::Failed, error)
            },
            Some(Err(_)) => Stop::new(StopReason::Failed, "the model panicked"),
            None => self.interruption(),
        };
        Err(NoReply::Stopped(stop))
    }
}

/// Appends `notes` to the last of the new messages. Every provider accepts that, unlike an extra message.
pub(super) fn with_notes(mut messages: Vec<Message>, notes: &[String]) -> Vec<Message> {
    for note in notes {
        match messages.last_mut() {
            Some(Message::User { text } | Message::Tool { text, .. }) => {
                *text += &format!("\n\n<context>\n{note}\n</context>")
            }
            _ => messages.push(Message::user(note)),
        }
    }
    messages
}
