//! The boundary to language models.

mod anthropic;
mod calls;
mod decode;
#[cfg(test)]
mod decode_tests;
mod echo;
mod endpoint;
mod fault;
mod fields;
#[cfg(all(fuzzing, seamgate_targets))]
#[path = "../../fuzz/targets/streams.rs"]
pub(crate) mod fuzzing;
mod openai;
mod reasoning;
mod responses;
mod retry;
mod script;
mod tools;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::contract::{Message, Reply, ToolSpec};

pub use anthropic::Anthropic;
pub use echo::Echo;
pub(crate) use echo::message_bytes;
pub use openai::OpenAi;
pub use responses::OpenAiResponses;
pub use script::Script;

/// A language model. To add a provider, implement this with [`async_trait`](crate::async_trait).
///
/// The runtime cancels a request by dropping its future.
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// The name that policies and the price table know the model by.
    fn name(&self) -> &str;

    /// Answers one request, passing text to `stream` as it arrives.
    ///
    /// A tool call that the model may not have finished must be marked `incomplete`.
    async fn reply(&self, request: &ModelRequest<'_>, stream: &DeltaSink<'_>) -> Result<Reply, ModelError>;
}

/// Receives the pieces of a reply as they arrive.
pub type DeltaSink<'a> = dyn Fn(Delta<'_>) + Send + Sync + 'a;

/// A piece of a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delta<'a> {
    /// More of what the model says.
    Text(&'a str),
    /// More of its reasoning.
    Thinking(&'a str),
}

/// Everything that a model is given for one step.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ModelRequest<'a> {
    /// The system prompt, which may be empty.
    pub system: &'a str,
    /// The conversation so far. Every call is followed by its result.
    pub messages: &'a [Message],
    /// The tools that it may ask for.
    pub tools: &'a [ToolSpec],
    /// How to answer.
    pub options: ModelOptions,
}

/// Settings that apply to any provider. What is `None` is left to the provider.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct ModelOptions {
    /// The sampling temperature.
    pub temperature: Option<f64>,
    /// The most tokens in one reply.
    pub max_output_tokens: Option<u32>,
    /// How much to reason before answering.
    pub thinking: Option<Thinking>,
}

/// How much a model reasons before it answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Thinking {
    /// Not at all.
    Off,
    /// A little.
    Low,
    /// A moderate amount.
    Medium,
    /// A lot.
    High,
    /// Less than [`Low`](Self::Low).
    Minimal,
    /// More than [`High`](Self::High).
    #[serde(rename = "xhigh")]
    XHigh,
    /// As much as it can.
    Max,
}

/// Why a model gave no reply. The text goes to the operator, so it must hold no credential.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    message: String,
    pub(crate) is_overflow: bool,
    /// Whether the provider's content filter refused the request.
    pub(crate) is_filtered: bool,
}

impl ModelError {
    /// An error that says `message`.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_overflow: false, is_filtered: false }
    }

    /// The request does not fit the model's context. The run then shortens the conversation, and asks again.
    pub fn overflow(message: impl Into<String>) -> Self {
        Self { is_overflow: true, ..Self::new(message) }
    }
}
