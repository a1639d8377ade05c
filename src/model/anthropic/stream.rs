//! Assembles a reply from Messages events.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::OPAQUE;
use crate::contract::limits::CALLS_PER_REPLY;
use crate::contract::{Reply, ToolCall, Usage};
use crate::model::calls::{finalise_calls, is_natural_end, refusal_in};
use crate::model::decode::Assembler;
use crate::model::fault::Fault;
use crate::model::fields::Fields;
use crate::model::{Delta, DeltaSink};

/// The usage fields: three that add up to the input, and then the output. Events report running totals.
const COUNTS: [&str; 4] =
    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];

#[derive(Default)]
pub(in crate::model) struct Blocks {
    reply: Reply,
    blocks: Vec<Block>,
    /// For each index that the server used, the position of its latest block.
    positions: BTreeMap<u64, usize>,
    calls: usize,
    counts: [u64; 4],
    has_stop_reason: bool,
    ended: bool,
}

enum Block {
    Text { bytes: usize },
    Thinking { thinking: String, signature: String },
    Redacted { data: String },
    Call { call: ToolCall, streamed: String, stopped: bool },
    Unknown,
}

impl Assembler for Blocks {
    fn event(&mut self, name: &str, event: &Fields<'_>, sink: &DeltaSink<'_>) -> Result<(), Fault> {
        let kind = event.text("type");
        let index = event.number("index");
        match if kind.is_empty() { name } else { &kind } {
            "message_start" => self.message(&event.object("message"), sink)?,
            "message" => self.message(event, sink)?,
            "content_block_start" => self.start(index, &event.object("content_block"), false, sink)?,
            "content_block_delta" => self.extend(index, &event.object("delta"), sink),
            "content_block_stop" => {
                if let Some(Block::Call { stopped, .. }) = self.block(index) {
                    *stopped = true;
                }
            }
            "message_delta" => {
                self.stop_reason(&event.object("delta"));
                self.usage(&event.object("usage"));
            }
            "message_stop" => self.ended = true,
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, body: &Fields<'_>, sink: &DeltaSink<'_>) -> Result<bool, Fault> {
        self.message(body, sink)?;
        Ok(body.raw("content").is_some())
    }

    fn has_ended(&self) -> bool {
        self.ended
    }

    fn finish(self, closed: bool) -> Reply {
        let mut reply = self.reply;
        reply.truncated |= !(self.has_stop_reason || self.ended || closed);
        // The layout records the blocks' order: a thinking block in full, text as its length, and a call as
        // null.
        let mut layout = Vec::new();
        for block in self.blocks {
            match block {
                Block::Text { bytes } => layout.push(json!(bytes)),
                // A thinking block that was cut off before its signature would make every later request
                // invalid.
                Block::Thinking { signature, .. } if signature.is_empty() && reply.truncated => {}
                Block::Thinking { thinking, signature } => {
                    layout.push(json!({"type": "thinking", "thinking": thinking, "signature": signature}));
                }
                Block::Redacted { data } => layout.push(json!({"type": "redacted_thinking", "data": data})),
                Block::Call { mut call, streamed, stopped } => {
                    call.incomplete = !self.has_stop_reason && (!stopped || streamed.is_empty());
                    if !streamed.is_empty() {
                        call.arguments = streamed;
                    }
                    reply.calls.push(call);
                    layout.push(Value::Null);
                }
                Block::Unknown => {}
            }
        }
        if layout.iter().any(Value::is_object) {
            reply.opaque = json!({OPAQUE: layout});
        }
        let [fresh, cache_written, cache_read, output] = self.counts;
        reply.usage = Usage::new(fresh.saturating_add(cache_written).saturating_add(cache_read), output)
            .cached(cache_read, cache_written);
        finalise_calls(reply)
    }
}

impl Blocks {
    fn message(&mut self, message: &Fields<'_>, sink: &DeltaSink<'_>) -> Result<(), Fault> {
        for block in message.objects("content") {
            self.start(None, &block, true, sink)?;
        }
        self.stop_reason(message);
        self.usage(&message.object("usage"));
        Ok(())
    }

    fn start(
        &mut self,
        index: Option<u64>,
        block: &Fields<'_>,
        stopped: bool,
        sink: &DeltaSink<'_>,
    ) -> Result<(), Fault> {
        let started = match block.text("type").as_str() {
            "text" => Block::Text { bytes: 0 },
            "thinking" => Block::Thinking { thinking: String::new(), signature: String::new() },
            "redacted_thinking" => Block::Redacted { data: block.text("data") },
            "tool_use" if self.calls == CALLS_PER_REPLY => return Err(Fault::TooManyCalls),
            "tool_use" => {
                self.calls += 1;
                let call = ToolCall::new(block.text("id"), block.text("name"), block.arguments("input"));
                Block::Call { call, streamed: String::new(), stopped }
            }
            _ => Block::Unknown,
        };
        self.positions.extend(index.map(|index| (index, self.blocks.len())));
        self.blocks.push(started);
        self.extend(None, block, sink);
        Ok(())
    }

    fn extend(&mut self, index: Option<u64>, delta: &Fields<'_>, sink: &DeltaSink<'_>) {
        let text = delta.text("text");
        let thought = delta.text("thinking");
        let arguments = delta.arguments("partial_json");
        match self.block(index) {
            Some(Block::Unknown) => return,
            Some(Block::Call { streamed, .. }) => streamed.push_str(&arguments),
            // These arguments match no call, so a call that looks complete may be missing them.
            _ if !arguments.is_empty() => self.reply.truncated = true,
            Some(Block::Text { bytes }) => *bytes += text.len(),
            Some(Block::Thinking { thinking, signature }) => {
                thinking.push_str(&thought);
                signature.push_str(&delta.text("signature"));
            }
            Some(Block::Redacted { .. }) | None => {}
        }
        if !thought.is_empty() {
            self.reply.thinking.push_str(&thought);
            sink(Delta::Thinking(&thought));
        }
        if !text.is_empty() {
            self.reply.text.push_str(&text);
            sink(Delta::Text(&text));
        }
    }

    fn block(&mut self, index: Option<u64>) -> Option<&mut Block> {
        match index {
            Some(index) => self.blocks.get_mut(*self.positions.get(&index)?),
            None => self.blocks.last_mut(),
        }
    }

    fn stop_reason(&mut self, holder: &Fields<'_>) {
        let reason = holder.text("stop_reason");
        if !reason.is_empty() {
            self.has_stop_reason = true;
            self.reply.refusal = refusal_in(&reason);
            self.reply.truncated |= !is_natural_end(&reason);
        }
    }

    fn usage(&mut self, usage: &Fields<'_>) {
        for (count, key) in self.counts.iter_mut().zip(COUNTS) {
            *count = usage.number(key).filter(|count| *count > 0).unwrap_or(*count);
        }
    }
}
