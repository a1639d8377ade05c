//! Assembles a reply from chat completion chunks.

use serde_json::{Map, Value, json};

use super::OPAQUE;
use super::fragments::Calls;
use crate::contract::{Refusal, Reply, Usage};
use crate::model::calls::{finalise_calls, is_natural_end, refusal_in};
use crate::model::decode::Assembler;
use crate::model::fault::Fault;
use crate::model::fields::Fields;
use crate::model::{Delta, DeltaSink};

/// The fields in which servers send reasoning. Some reject a history without it, so it is sent back in the
/// field that it came in.
pub(super) const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

#[derive(Default)]
pub(in crate::model) struct Completion {
    reply: Reply,
    calls: Calls,
    opaque: Map<String, Value>,
    reasoning_details: Vec<Value>,
    /// Whether a finish reason has come since the last piece of a call.
    finished: bool,
}

impl Assembler for Completion {
    fn event(&mut self, _: &str, chunk: &Fields<'_>, sink: &DeltaSink<'_>) -> Result<(), Fault> {
        self.usage(&chunk.object("usage"));
        let Some(choice) = chunk.objects("choices").into_iter().next() else { return Ok(()) };
        if choice.raw("error").is_some() {
            return Err(Fault::reported(&choice.arguments("error")));
        }
        self.usage(&choice.object("usage"));
        if choice.raw("delta").is_some() {
            self.message(&choice.object("delta"), false, sink)?;
        } else if self.reply.text.is_empty() && self.calls.is_empty() {
            // A whole message that follows deltas only repeats them, so it is read only if there were none.
            self.message(&choice.object("message"), true, sink)?;
        }
        let reason = choice.text("finish_reason");
        if !reason.is_empty() {
            self.finished = true;
            self.reply.refusal = self.reply.refusal.or(refusal_in(&reason));
            self.reply.truncated |= !is_natural_end(&reason);
        }
        Ok(())
    }

    fn whole(&mut self, body: &Fields<'_>, sink: &DeltaSink<'_>) -> Result<bool, Fault> {
        self.event("", body, sink)?;
        Ok(!body.objects("choices").is_empty())
    }

    fn finish(mut self, closed: bool) -> Reply {
        self.reply.calls = self.calls.finish();
        if !self.finished {
            let is_blank = self.reply.text.is_empty() && self.reply.calls.is_empty();
            self.reply.truncated |= !closed || is_blank;
            // If a proxy's upstream fails just before a call's arguments, the proxy may still close the
            // stream normally.
            for call in &mut self.reply.calls {
                call.incomplete |= call.arguments.trim().is_empty();
            }
        }
        if !self.reasoning_details.is_empty() {
            self.opaque.insert("reasoning_details".into(), self.reasoning_details.into());
        }
        if !self.opaque.is_empty() {
            self.reply.opaque = json!({OPAQUE: self.opaque});
        }
        finalise_calls(self.reply)
    }
}

impl Completion {
    fn message(&mut self, message: &Fields<'_>, is_whole: bool, sink: &DeltaSink<'_>) -> Result<(), Fault> {
        // Some servers send the same reasoning under both names.
        if let Some(field) = REASONING_FIELDS.into_iter().find(|field| !message.text(field).is_empty()) {
            self.opaque.insert(field.into(), Value::Null);
            self.think(&message.text(field), sink);
        }
        self.say(&message.text("content"), sink);
        self.refuse(&message.text("refusal"), sink);
        for part in message.objects("content") {
            self.think(&part.text("thinking"), sink);
            part.objects("thinking").iter().for_each(|inner| self.think(&inner.text("text"), sink));
            match part.text("type").as_str() {
                "thinking" | "reasoning" => self.think(&part.text("text"), sink),
                "refusal" => self.refuse(&part.text("refusal"), sink),
                _ => self.say(&part.text("text"), sink),
            }
        }
        for field in ["extra_content", "reasoning_opaque"] {
            self.opaque.extend(message.value(field).map(|value| (field.to_owned(), value)));
        }
        if let Some(Value::Array(details)) = message.value("reasoning_details") {
            details.into_iter().for_each(|detail| self.reasoning_detail(detail));
        }
        for fragment in message.objects("tool_calls") {
            self.finished &= !self.calls.add(&fragment, is_whole)?;
        }
        Ok(())
    }

    fn say(&mut self, text: &str, sink: &DeltaSink<'_>) {
        if !text.is_empty() {
            self.reply.text.push_str(text);
            sink(Delta::Text(text));
        }
    }

    fn refuse(&mut self, text: &str, sink: &DeltaSink<'_>) {
        if !text.is_empty() {
            self.reply.refusal = Some(Refusal::Model);
            self.say(text, sink);
        }
    }

    fn think(&mut self, text: &str, sink: &DeltaSink<'_>) {
        if !text.is_empty() {
            self.reply.thinking.push_str(text);
            sink(Delta::Thinking(text));
        }
    }

    /// A signature covers a whole block of reasoning, so the block's pieces are joined again.
    fn reasoning_detail(&mut self, detail: Value) {
        let Value::Object(detail) = detail else { return };
        let is_prose =
            detail.get("type").is_some_and(|kind| kind == "reasoning.text" || kind == "reasoning.summary");
        match self.reasoning_details.last_mut() {
            Some(Value::Object(last))
                if is_prose && ["type", "index"].iter().all(|key| last.get(*key) == detail.get(*key)) =>
            {
                for (key, value) in detail {
                    match (key.as_str(), last.get_mut(&key), value) {
                        ("text" | "summary", Some(Value::String(text)), Value::String(more)) => {
                            text.push_str(&more)
                        }
                        (_, _, value) if value.is_null() || value == "" => {}
                        (_, _, value) => drop(last.insert(key, value)),
                    }
                }
            }
            _ => self.reasoning_details.push(Value::Object(detail)),
        }
    }

    fn usage(&mut self, usage: &Fields<'_>) {
        let count = |key| usage.number(key).unwrap_or(0);
        let input = count("prompt_tokens");
        // Some servers count reasoning in the total only.
        let output = count("completion_tokens").max(count("total_tokens").saturating_sub(input));
        if input > 0 || output > 0 {
            let details = usage.object("prompt_tokens_details");
            let cached = details.number("cached_tokens").or(usage.number("prompt_cache_hit_tokens"));
            self.reply.usage = Usage::new(input, output)
                .cached(cached.unwrap_or(0), details.number("cache_write_tokens").unwrap_or(0));
        }
    }
}
