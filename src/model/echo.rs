//! A model that repeats the task, and helpers that it shares with the scripted model.

use async_trait::async_trait;

use super::{Delta, DeltaSink, Model, ModelError, ModelRequest};
use crate::contract::{Message, Reply, Usage};

/// A model that answers with the last user message. It needs no key and calls no tool.
///
/// Its usage is an estimate: one token for every four bytes.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Echo;

impl Echo {
    /// The echo model.
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl Model for Echo {
    fn name(&self) -> &str {
        "echo"
    }

    async fn reply(&self, request: &ModelRequest<'_>, stream: &DeltaSink<'_>) -> Result<Reply, ModelError> {
        let (task, _) = current_task(request.messages);
        Ok(deliver(Reply::new(task), request, stream))
    }
}

/// The last user message, and the messages after it.
pub(super) fn current_task(messages: &[Message]) -> (&str, &[Message]) {
    let start = messages.iter().rposition(|message| matches!(message, Message::User { .. }));
    match start.and_then(|start| messages.get(start..)) {
        Some([task, since @ ..]) => (task.text(), since),
        _ => ("", messages),
    }
}

/// Streams a ready-made reply word by word, and estimates its usage.
pub(super) fn deliver(mut reply: Reply, request: &ModelRequest<'_>, stream: &DeltaSink<'_>) -> Reply {
    reply.thinking.split_inclusive(' ').for_each(|word| stream(Delta::Thinking(word)));
    reply.text.split_inclusive(' ').for_each(|word| stream(Delta::Text(word)));
    reply.usage = estimated_usage(request, &reply);
    reply
}

/// One token for every four bytes, rounded up.
pub(super) fn estimated_usage(request: &ModelRequest<'_>, reply: &Reply) -> Usage {
    let history = request.messages.iter().map(message_bytes);
    let tokens = |bytes: usize| bytes.div_ceil(4) as u64;
    Usage::new(tokens(request.system.len() + history.sum::<usize>()), tokens(bytes(reply)))
}

/// The number of bytes of `message` that a model reads.
pub(crate) fn message_bytes(message: &Message) -> usize {
    match message {
        Message::Assistant(reply) => bytes(reply),
        other => other.text().len(),
    }
}

fn bytes(reply: &Reply) -> usize {
    let calls = reply.calls.iter().map(|call| call.name.len() + call.arguments.len());
    reply.text.len() + reply.thinking.len() + calls.sum::<usize>()
}
