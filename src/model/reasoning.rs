//! Signed or encrypted reasoning, which goes back to its provider with later requests.
//!
//! A provider may bind reasoning to the preceding conversation, or to a model or a key. After a compaction or
//! an edit of the system prompt, the provider then rejects every request that still has that reasoning.

use std::collections::HashSet;
use std::sync::Mutex;

use serde_json::Value;

use crate::contract::{Message, Reply, lock};

/// The set of rejected blocks is cleared past this size. The provider then rejects each one once more.
const REMEMBERED: usize = 100_000;

/// A key in a reply's `opaque`. It says that the request for that reply left out all earlier reasoning.
const MARK: &str = "earlier_reasoning_dropped";

/// Digests of the reasoning blocks that the provider has rejected. Later requests leave them out.
#[derive(Debug, Default)]
pub(super) struct RejectedReasoning(Mutex<HashSet<blake3::Hash>>);

impl RejectedReasoning {
    /// Records every block of a rejected request, since the provider's error names only the first bad one.
    pub(super) fn add<'a>(&self, blocks: impl IntoIterator<Item = &'a Value>) {
        let mut refused = lock(&self.0);
        if refused.len() > REMEMBERED {
            refused.clear();
        }
        refused.extend(blocks.into_iter().map(digest));
    }

    /// Returns how many leading messages of `history` must be sent without their reasoning.
    pub(super) fn dropped_prefix(&self, history: &[Message], key: &str) -> usize {
        let refused = lock(&self.0);
        let is_refused =
            |part: &Part<'_>| matches!(part, Part::Kept(block) if refused.contains(&digest(block)));
        let last = history.iter().rposition(|message| {
            matches!(message, Message::Assistant(reply) if !refused.is_empty() && parts(reply, key).iter().any(is_refused))
        });
        last.map_or(0, |last| last + 1).max(marked(history))
    }

    /// Marks the first reply after a rejection. The mark is stored with the session, so another process
    /// leaves out the same reasoning, and keeps what came later.
    pub(super) fn mark(&self, history: &[Message], key: &str, mut reply: Reply) -> Reply {
        if self.dropped_prefix(history, key) > marked(history) {
            let mut opaque = reply.opaque.as_object().cloned().unwrap_or_default();
            opaque.insert(MARK.into(), true.into());
            reply.opaque = opaque.into();
        }
        reply
    }
}

/// The position of the last marked reply.
fn marked(history: &[Message]) -> usize {
    let is_marked =
        |message: &Message| matches!(message, Message::Assistant(reply) if reply.opaque.get(MARK).is_some());
    history.iter().rposition(is_marked).unwrap_or(0)
}

fn digest(block: &Value) -> blake3::Hash {
    blake3::hash(block.to_string().as_bytes())
}

/// One part of a reply, in the order in which the model wrote them.
pub(super) enum Part<'a> {
    Text(&'a str),
    NextCall,
    /// Reasoning, or something else that the provider wants back.
    Kept(&'a Value),
}

/// Splits `reply` into parts by the layout under `key` in its `opaque`. The layout has a byte count for each
/// piece of text, and null for each call. Text and calls that it does not cover, as after a policy's edit,
/// are added.
pub(super) fn parts<'a>(reply: &'a Reply, key: &str) -> Vec<Part<'a>> {
    let mut parts = Vec::new();
    let mut text = reply.text.as_str();
    for place in reply.opaque.get(key).and_then(Value::as_array).into_iter().flatten() {
        parts.push(match place {
            Value::Number(bytes) => {
                let bytes = bytes.as_u64().and_then(|bytes| usize::try_from(bytes).ok());
                let (piece, rest) =
                    bytes.and_then(|bytes| text.split_at_checked(bytes)).unwrap_or((text, ""));
                text = rest;
                Part::Text(piece)
            }
            Value::Null => Part::NextCall,
            kept => Part::Kept(kept),
        });
    }
    // Added text must not come between a call and its result.
    let first_call = parts.iter().position(|part| matches!(part, Part::NextCall)).unwrap_or(parts.len());
    parts.insert(first_call, Part::Text(text));
    parts.retain(|part| !matches!(part, Part::Text(text) if text.trim().is_empty()));
    parts.extend(reply.calls.iter().map(|_| Part::NextCall));
    parts
}
