//! Assembles a reply from Responses events.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::OPAQUE;
use crate::contract::limits::CALLS_PER_REPLY;
use crate::contract::{Refusal, Reply, ToolCall, Usage};
use crate::model::calls::{finalise_calls, refusal_in, without_nulls};
use crate::model::decode::Assembler;
use crate::model::fault::Fault;
use crate::model::fields::Fields;
use crate::model::{Delta, DeltaSink};

#[derive(Default)]
pub(in crate::model) struct Items {
    reply: Reply,
    items: Vec<Item>,
    /// The position of each item, by each index and id that the server has given it.
    positions: BTreeMap<String, usize>,
    calls: usize,
    /// The position of a message whose text arrived before any event announced its item.
    unannounced: Option<usize>,
    /// Whether the event that ends the response has come.
    ended: bool,
}

enum Item {
    Message {
        bytes: usize,
        phase: String,
    },
    /// `whole` is the item to send back in later requests. It is set when the item is done, if it has
    /// content.
    Reasoning {
        was_streamed: bool,
        whole: Option<Value>,
    },
    Call(ToolCall),
    Other,
}

impl Assembler for Items {
    fn event(&mut self, name: &str, event: &Fields<'_>, sink: &DeltaSink<'_>) -> Result<(), Fault> {
        let kind = event.text("type");
        let delta = event.text("delta");
        let names =
            names(event.number("output_index"), &[event.text("item_id"), event.object("item").text("id")]);
        match if kind.is_empty() { name } else { &kind } {
            "response.output_item.added" => drop(self.start(&names, &event.object("item"))?),
            "response.output_item.done" => self.complete(&names, &event.object("item"), sink)?,
            "response.output_text.delta" => self.say(self.find(&names), &delta, sink),
            "response.refusal.delta" => {
                self.reply.refusal = Some(Refusal::Model);
                self.say(self.find(&names), &delta, sink);
            }
            "response.reasoning_summary_part.added" if !self.reply.thinking.is_empty() => {
                self.think("\n\n", sink)
            }
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                if let Some(Item::Reasoning { was_streamed, .. }) = self.item(self.find(&names)) {
                    *was_streamed = true;
                }
                self.think(&delta, sink);
            }
            "response.function_call_arguments.delta" => match self.item(self.find(&names)) {
                Some(Item::Call(call)) if call.incomplete => call.arguments.push_str(&delta),
                // These arguments match no open call, so a call that looks complete may be missing them.
                _ => self.reply.truncated = true,
            },
            "response.completed" => self.end(&event.object("response"), true, sink)?,
            "response.incomplete" => self.end(&event.object("response"), false, sink)?,
            "response.failed" => {
                return Err(Fault::reported(
                    event.object("response").raw("error").unwrap_or("the response failed"),
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, body: &Fields<'_>, sink: &DeltaSink<'_>) -> Result<bool, Fault> {
        self.end(body, true, sink)?;
        Ok(body.raw("output").is_some())
    }

    fn has_ended(&self) -> bool {
        self.ended
    }

    fn finish(self, _: bool) -> Reply {
        let mut reply = self.reply;
        let mut layout = Vec::new();
        reply.truncated |= !self.ended;
        for item in self.items {
            match item {
                Item::Message { bytes, phase } => {
                    layout.extend((!phase.is_empty()).then(|| json!({"phase": phase})));
                    layout.push(json!(bytes));
                }
                Item::Reasoning { whole, .. } => layout.extend(whole),
                Item::Call(call) => {
                    reply.calls.push(call);
                    layout.push(Value::Null);
                }
                Item::Other => {}
            }
        }
        if layout.iter().any(Value::is_object) {
            reply.opaque = json!({OPAQUE: layout});
        }
        finalise_calls(reply)
    }
}

/// The keys by which to look an item up. Servers give an index, an id or both. Ids come first, since some
/// servers always send index 0.
fn names(index: Option<u64>, ids: &[String]) -> Vec<String> {
    let ids = ids.iter().filter(|id| !id.is_empty()).map(|id| format!("id {id}"));
    ids.chain(index.map(|index| index.to_string())).collect()
}

impl Items {
    fn find(&self, names: &[String]) -> Option<usize> {
        let named = names.iter().find_map(|name| self.positions.get(name).copied());
        named.or_else(|| self.items.len().checked_sub(1).filter(|_| names.is_empty()))
    }

    fn item(&mut self, position: Option<usize>) -> Option<&mut Item> {
        self.items.get_mut(position?)
    }

    fn start(&mut self, names: &[String], item: &Fields<'_>) -> Result<usize, Fault> {
        let started = match item.text("type").as_str() {
            "message" => Item::Message { bytes: 0, phase: String::new() },
            "reasoning" => Item::Reasoning { was_streamed: false, whole: None },
            "function_call" if self.calls == CALLS_PER_REPLY => return Err(Fault::TooManyCalls),
            "function_call" => {
                self.calls += 1;
                let call =
                    ToolCall::new(item.text("call_id"), item.text("name"), item.arguments("arguments"));
                Item::Call(ToolCall { incomplete: true, ..call })
            }
            kind if kind.ends_with("_call") || kind.starts_with("mcp_") || kind == "program" => {
                return Err(Fault::Hosted(kind.into()));
            }
            _ => Item::Other,
        };
        let position = self.items.len();
        let call_name = Some(item.text("call_id")).filter(|id| !id.is_empty()).map(|id| format!("call {id}"));
        self.positions.extend(names.iter().cloned().chain(call_name).map(|name| (name, position)));
        // llama.cpp gives a call's item no id, and then uses the call's id as its `item_id`.
        self.positions.entry(format!("id {}", item.text("call_id"))).or_insert(position);
        self.items.push(started);
        Ok(position)
    }

    /// The position of the item that `whole` is the final form of.
    fn find_whole(&self, names: &[String], whole: &Fields<'_>) -> Option<usize> {
        let kind = whole.text("type");
        let call_id = whole.text("call_id");
        let fits = |position: &usize| match self.items.get(*position) {
            Some(Item::Message { .. }) => kind == "message",
            Some(Item::Reasoning { .. }) => kind == "reasoning",
            Some(Item::Call(call)) => kind == "function_call" && (call.id.is_empty() || call.id == call_id),
            _ => false,
        };
        let by_call = || self.positions.get(&format!("call {call_id}")).copied();
        [self.find(names), by_call(), self.unannounced].into_iter().flatten().find(fits)
    }

    /// Takes an item in its final form, which overrides the deltas that came before.
    fn complete(&mut self, names: &[String], whole: &Fields<'_>, sink: &DeltaSink<'_>) -> Result<(), Fault> {
        let position = self.find_whole(names, whole).map_or_else(|| self.start(names, whole), Ok)?;
        let content = whole.objects("content");
        match self.items.get_mut(position) {
            Some(Item::Message { bytes, phase }) => {
                *phase = whole.text("phase");
                let was_streamed = *bytes > 0;
                for part in &content {
                    if part.text("type") == "refusal" {
                        self.reply.refusal = Some(Refusal::Model);
                    }
                    if !was_streamed {
                        self.say(Some(position), &(part.text("text") + &part.text("refusal")), sink);
                    }
                }
            }
            Some(Item::Reasoning { was_streamed, whole: kept }) => {
                // With no content, the item would only refer to something that the provider has not stored.
                let carries = !whole.text("encrypted_content").is_empty() || !content.is_empty();
                *kept = carries.then(|| {
                    without_nulls(json!({
                        "type": "reasoning",
                        "id": whole.value("id"),
                        "summary": whole.value("summary").unwrap_or_else(|| json!([])),
                        "content": whole.value("content").filter(|_| !content.is_empty()),
                        "encrypted_content": whole.value("encrypted_content"),
                    }))
                });
                if !std::mem::replace(was_streamed, true) {
                    let summary = whole.objects("summary");
                    let parts: Vec<_> =
                        summary.iter().chain(&content).map(|part| part.text("text")).collect();
                    self.think(&parts.join("\n\n"), sink);
                }
            }
            Some(Item::Call(call)) => {
                let final_text = |key, earlier: &str| {
                    Some(whole.arguments(key)).filter(|text| !text.is_empty()).unwrap_or(earlier.into())
                };
                let incomplete = !["", "completed"].contains(&whole.text("status").as_str());
                let name = final_text("name", &call.name);
                let arguments = final_text("arguments", &call.arguments);
                *call = ToolCall { incomplete, ..ToolCall::new(whole.text("call_id"), name, arguments) };
            }
            Some(Item::Other) | None => {}
        }
        Ok(())
    }

    fn end(&mut self, response: &Fields<'_>, is_complete: bool, sink: &DeltaSink<'_>) -> Result<(), Fault> {
        // The final output repeats what was streamed, and some servers give its items new ids.
        let has_text = !self.reply.text.is_empty();
        let has_items = !self.items.is_empty();
        for (index, item) in (0..).zip(response.objects("output")) {
            let names = names(Some(index), &[item.text("id")]);
            let is_repeated = match item.text("type").as_str() {
                "message" => has_text,
                "reasoning" => has_items,
                _ => false,
            };
            if !is_repeated || self.find_whole(&names, &item).is_some() {
                self.complete(&names, &item, sink)?;
            }
        }
        self.ended = true;
        self.reply.truncated |=
            !is_complete || !["", "completed"].contains(&response.text("status").as_str());
        let reason = response.object("incomplete_details").text("reason");
        self.reply.refusal = self.reply.refusal.or(refusal_in(&reason));

        let usage = response.object("usage");
        let details = usage.object("input_tokens_details");
        let count = |from: &Fields<'_>, key| from.number(key).unwrap_or(0);
        self.reply.usage = Usage::new(count(&usage, "input_tokens"), count(&usage, "output_tokens"))
            .cached(count(&details, "cached_tokens"), count(&details, "cache_write_tokens"));
        Ok(())
    }

    /// Adds to the message at `position`. If a server sends text without announcing its item, that starts one.
    fn say(&mut self, position: Option<usize>, text: &str, sink: &DeltaSink<'_>) {
        match self.item(position.or(self.items.len().checked_sub(1))) {
            Some(Item::Message { bytes, .. }) => *bytes += text.len(),
            _ => {
                self.unannounced = Some(self.items.len());
                self.items.push(Item::Message { bytes: text.len(), phase: String::new() });
            }
        }
        if !text.is_empty() {
            self.reply.text.push_str(text);
            sink(Delta::Text(text));
        }
    }

    fn think(&mut self, text: &str, sink: &DeltaSink<'_>) {
        if !text.is_empty() {
            self.reply.thinking.push_str(text);
            sink(Delta::Thinking(text));
        }
    }
}
