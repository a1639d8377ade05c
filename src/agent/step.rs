//! Asking the model for one step's reply, and judging both request and reply. An `Err` stops the run.

use std::sync::atomic::{AtomicBool, Ordering};

use super::context::NoReply;
use super::driver::Driver;
use super::live::DeltaStream;
use super::state::{Phase, StepCall, Stop};
use super::{Event, StopReason};
use crate::contract::text::{clipped, counted};
use crate::contract::{Message, Refusal, Reply, Seam, ToolCall, json};
use crate::gate::{Passage, Prompt, Turn};
use crate::model::Delta;

impl Driver {
    pub(super) async fn ask(&mut self) -> Result<(), Stop> {
        let max_steps = self.agent.conduct.max_steps;
        if self.state.replies >= max_steps {
            return Err(Stop::new(
                StopReason::MaxSteps,
                format!("the run reached its limit of {}", counted(max_steps, "step")),
            ));
        }
        self.emit(Event::StepStart { step: self.state.step() });
        self.compact_if_due().await?;
        self.fetch_background().await?;
        let mut overflows = 0;
        let (reply, shown) = loop {
            let prompt = self.judge_prompt().await?;
            self.save(None).await?;
            match self.request(&prompt).await {
                Ok(replied) => break replied,
                Err(NoReply::Overflow(said)) => self.shrink_request(overflows, &said).await?,
                Err(NoReply::Stopped(stop)) => {
                    if stop.refusal.is_some() {
                        self.state.is_unsendable = true;
                        self.withhold_results("The provider's content filter refused the request");
                    }
                    return Err(stop);
                }
            }
            overflows += 1;
        };
        self.state.is_unsendable = false;
        self.state.replies += 1;
        self.state.usage += reply.usage;
        let now = self.gate().store().now();
        self.state.pending.drain(..).for_each(|message| self.history.push(message, now));
        // The reply is not stored until `after_model` has had the chance to rewrite it.
        self.state.phase = Phase::Act(Vec::new());
        self.review(reply, Turn::Fresh, shown).await
    }

    async fn judge_prompt(&mut self) -> Result<Prompt, Stop> {
        let prompt = self.build_context().await?;
        let scope = self.state.scope();
        let model = self.agent.model.name().to_owned();
        let (passage, trace) =
            self.gate().blocking(move |gate| gate.before_model(&scope, &model, prompt)).await.flatten()?;
        self.emit_trace(&trace, None);
        let (prompt, stop) = match passage {
            Passage::Released(prompt) => (prompt.into_inner(), None),
            Passage::Paused { held, approval, message } => (held, Some(paused(approval, message))),
            Passage::Denied { message } => {
                // Drop the denied content but keep a result for every call, so that the session can continue.
                self.state.pending.retain(|pending| matches!(pending, Message::Tool { .. }));
                self.withhold_results(&message);
                return Err(Stop::new(StopReason::Denied, message));
            }
        };
        self.state.pending.clone_from(&prompt.messages);
        self.state
            .task
            .get_or_insert_with(|| prompt.messages.last().map(Message::text).unwrap_or_default().into());
        stop.map_or(Ok(prompt), Err)
    }

    fn withhold_results(&mut self, why: &str) {
        for pending in &mut self.state.pending {
            if let Message::Tool { text, is_error, .. } = pending {
                (*text, *is_error) = (format!("{why}. The result is withheld."), true);
            }
        }
    }

    /// Sends the request. Returns the reply, and whether it was already streamed to the caller.
    async fn request(&mut self, prompt: &Prompt) -> Result<(Reply, bool), NoReply> {
        // The history may be long, so it is extended in place and restored afterwards, rather than copied.
        let known = self.history.messages.len();
        let first = self.history.messages.first().cloned();
        let history = std::mem::take(&mut self.history.messages);
        self.history.messages = self.assemble(history, prompt);
        let redactor = self.gate().redactor();
        // Text can be streamed only if no `after_model` policy could withhold it afterwards.
        let streams = !self.gate().watches(Seam::AfterModel);
        let live =
            streams.then(|| DeltaStream::new(redactor.as_deref(), |delta: Delta<'_>| self.show(delta)));
        let shown = AtomicBool::new(false);
        let sink = |delta: Delta<'_>| {
            if let Some(live) = &live {
                shown.store(true, Ordering::Relaxed);
                live.push(delta);
            }
        };
        let replied = self.send(prompt, &self.history.messages, &sink).await;
        if let (Some(live), Ok(_)) = (live, &replied) {
            live.finish();
        }
        self.history.messages.truncate(known);
        self.history.messages.splice(..known.min(1), first);
        Ok((replied?, shown.into_inner()))
    }

    pub(super) async fn review(&mut self, reply: Reply, turn: Turn, shown: bool) -> Result<(), Stop> {
        let scope = self.state.scope();
        let model = self.agent.model.name().to_owned();
        let (passage, trace) = self
            .gate()
            .blocking(move |gate| gate.after_model(&scope, &model, reply, turn))
            .await
            .flatten()?;
        let reply = match passage {
            Passage::Released(reply) => Ok(reply.into_inner()),
            Passage::Paused { held, approval, message } => {
                self.state.phase = Phase::Review(held);
                Err(paused(approval, message))
            }
            Passage::Denied { message } => Err(Stop::new(StopReason::Denied, message)),
        };
        self.emit_trace(&trace, None);
        let reply = reply?;
        if !shown {
            self.show(Delta::Thinking(&reply.thinking));
            self.show(Delta::Text(&reply.text));
        }
        self.emit(Event::Reply {
            step: self.state.step(),
            text: reply.text.clone(),
            usage: reply.usage,
            truncated: reply.truncated,
        });
        // A refusal is left out of the conversation, where it would make the model likelier to refuse again.
        if let Some(refusal) = reply.refusal {
            self.state.phase = Phase::Ask;
            return Err(Stop {
                refusal: Some(refusal),
                ..Stop::new(StopReason::Failed, refused(refusal, &reply.text))
            });
        }
        if reply.truncated && reply.calls.is_empty() && reply.text.trim().is_empty() {
            self.state.phase = Phase::Ask;
            let problem =
                "the reply was cut off before any answer; a higher `model.max_output_tokens` may help";
            return Err(Stop::new(StopReason::Failed, problem));
        }
        self.state.phase = Phase::Act(
            reply
                .calls
                .iter()
                .map(|call| StepCall { call: call.clone(), result: None, denied: false })
                .collect(),
        );
        let mut kept = reply.clone();
        for call in kept.calls.iter_mut().filter(|call| self.is_unjudged(call)) {
            call.arguments = "null".into();
        }
        self.history.push(Message::Assistant(kept), self.gate().store().now());
        if reply.calls.is_empty() {
            if reply.truncated {
                self.emit(Event::Warning {
                    message: "the answer was cut off; a higher `model.max_output_tokens` may help".into(),
                });
            }
            return Err(Stop::new(StopReason::Finished, reply.text));
        }
        // A call is identified by its position in this reply, so store the reply before admitting any call.
        Ok(self.save(None).await?)
    }

    /// Whether the call's arguments are malformed, so that the `after_model` policies saw null instead.
    pub(super) fn is_unjudged(&self, call: &ToolCall) -> bool {
        self.gate().watches(Seam::AfterModel) && json::parse(&call.arguments).is_err()
    }

    fn show(&self, delta: Delta<'_>) {
        match delta {
            Delta::Text("") | Delta::Thinking("") => {}
            Delta::Text(text) => self.emit(Event::TextDelta { text: text.into() }),
            Delta::Thinking(text) => self.emit(Event::ThinkingDelta { text: text.into() }),
        }
    }
}

fn refused(refusal: Refusal, text: &str) -> String {
    let said = if text.trim().is_empty() {
        String::new()
    } else {
        format!(", saying \"{}\"", clipped(text.trim(), 400))
    };
    match refusal {
        Refusal::Model => format!("the model refused to answer{said}; reword the task, or use another model"),
        Refusal::ContentFilter => {
            "the provider's content filter stopped the reply; reword the task, or use another model".into()
        }
    }
}

fn paused(approval: String, message: String) -> Stop {
    Stop { approvals: vec![approval], ..Stop::new(StopReason::Paused, message) }
}
