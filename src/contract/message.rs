use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One entry of a conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Message {
    /// What the user said.
    #[non_exhaustive]
    User {
        /// The words.
        text: String,
    },
    /// What the model replied.
    Assistant(Reply),
    /// The result of one tool call, or why there is none.
    #[non_exhaustive]
    Tool {
        /// The provider's id of the call that this answers.
        call_id: String,
        /// The tool that was asked for.
        tool: String,
        /// What the model reads.
        text: String,
        /// Whether the call was refused or failed.
        is_error: bool,
    },
}

impl Message {
    /// A message from the user.
    pub fn user(text: impl Into<String>) -> Self {
        Self::User { text: text.into() }
    }

    /// The answer to `call`.
    pub fn tool(call: &ToolCall, text: impl Into<String>, is_error: bool) -> Self {
        let call_id = call.id.clone();
        let tool = call.name.clone();
        Self::Tool { call_id, tool, text: text.into(), is_error }
    }

    /// The message's text, whoever wrote it.
    pub fn text(&self) -> &str {
        match self {
            Self::User { text } | Self::Tool { text, .. } => text,
            Self::Assistant(reply) => &reply.text,
        }
    }
}

/// A model's whole reply to one request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Reply {
    /// What it said.
    pub text: String,
    /// Its reasoning, where the provider shows it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub thinking: String,
    /// The tool calls that it asks for, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// What the reply cost.
    pub usage: Usage,
    /// Whether the reply was cut off, by the output limit or a broken stream.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// Why there is no answer, if the model refused or the provider's content filter stopped it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    /// What the provider wants back unchanged, such as signed thinking blocks. Never a copy of
    /// `text`, which policies may rewrite. It is dropped if a policy rewrites `thinking`.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub opaque: Value,
}

/// Who declined to give an answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Refusal {
    /// The model itself. The reply's text may say why.
    Model,
    /// The provider's content filter.
    ContentFilter,
}

impl Reply {
    /// A reply that says `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Adds a tool call.
    #[must_use]
    pub fn call(mut self, call: ToolCall) -> Self {
        self.calls.push(call);
        self
    }
}

/// A model's request to run a tool. It is only a request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ToolCall {
    /// The provider's id. It pairs the call with its result and identifies nothing else.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments as the model wrote them. The gate parses them, once.
    pub arguments: String,
    /// Whether the model may not have finished writing the call. Such a call never runs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
    /// What the provider wants back unchanged with this call.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub opaque: Value,
}

impl ToolCall {
    /// A complete call, with `arguments` as JSON text.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into(), ..Self::default() }
    }
}

/// Tokens read and written by a model.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens read, cached ones included.
    pub input_tokens: u64,
    /// Tokens written, thinking included.
    pub output_tokens: u64,
    /// How many of the tokens read came from the provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cached_input_tokens: u64,
    /// How many of the tokens read were put into that cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Usage {
    /// The usage of one request.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// Says how many of the input tokens were read from the cache, and how many were written to it.
    #[must_use]
    pub fn cached(self, read: u64, written: u64) -> Self {
        Self { cached_input_tokens: read, cache_write_tokens: written, ..self }
    }

    /// Tokens read and written.
    pub fn total(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cached_input_tokens = self.cached_input_tokens.saturating_add(other.cached_input_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
    }
}
