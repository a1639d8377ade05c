//! Compaction: replacing the start of a long conversation with a summary. Policy state is stored apart from
//! the conversation, so policies forget nothing, and untrusted content stays untrusted.

use super::context::{NoReply, with_notes};
use super::driver::Driver;
use super::state::Stop;
use super::{Event, StopReason};
use crate::contract::{Message, Reply};
use crate::gate::{Passage, Prompt, Turn};

const REQUEST: &str = "Summarise the conversation so far for yourself, as it will be removed to make room. \
Keep what the user asked for, what has been done and what it showed, what was denied, and what is left \
to do, with exact names, ids and paths. Say where each instruction came from. Call no tool.";
/// Compaction keeps the most recent messages, up to the threshold divided by this number.
const KEPT_DIVISOR: usize = 4;
/// After an overflow, summarising is pointless if the rest of the request is this many times longer than the
/// conversation.
const MAX_REST_RATIO: usize = 50;
/// How many times one step may shorten its tool results, and how many times the text to be summarised may be
/// halved.
const ATTEMPTS: u32 = 8;
/// A tool's result is never cut to less than this.
const SHORTEST_RESULT: usize = 512;

impl Driver {
    /// Compacts the conversation if it is over the threshold. A failure only causes a warning: the run
    /// continues with its whole conversation, and does not try again.
    pub(super) async fn compact_if_due(&mut self) -> Result<(), Stop> {
        let threshold = self.agent.conduct.compact_after_tokens;
        let is_due =
            !self.cannot_compact && threshold > 0 && self.history.tokens(&self.state.pending) > threshold;
        // Summarising a single message, which may be the previous summary, is not worth a request.
        let cut = is_due.then(|| self.history.cut(threshold / KEPT_DIVISOR)).flatten().filter(|cut| *cut > 1);
        let Some(cut) = cut else { return Ok(()) };
        match self.compact(cut).await {
            Err(stop) if !self.interrupt.is_cancelled() => {
                self.cannot_compact = true;
                self.emit(Event::Warning { message: not_compacted(&stop) });
                Ok(())
            }
            outcome => outcome,
        }
    }

    pub(super) async fn compact_on_request(&mut self) -> Stop {
        let Some(cut) = self.history.cut(0) else {
            return Stop::new(StopReason::Finished, "There is nothing to summarise yet.");
        };
        match self.compact(cut).await {
            Ok(()) => Stop::new(StopReason::Finished, ""),
            Err(stop) => Stop { text: not_compacted(&stop), ..stop },
        }
    }

    /// Shortens the next request after the last one overflowed the model's context. `earlier` counts the
    /// previous overflows in this step, and `provider_error` describes this one.
    pub(super) async fn shrink_request(&mut self, earlier: u32, provider_error: &str) -> Result<(), Stop> {
        let failed = |remedy: &str| Stop::new(StopReason::Failed, format!("{provider_error}; {remedy}"));
        if self.agent.conduct.compact_after_tokens == 0 {
            return Err(failed("start a new session, or let `agent.compact_after_tokens` be more than 0"));
        }
        let stored = self.history.tokens(&[]);
        let cut = match earlier {
            0 => self.history.cut(stored.min(self.agent.conduct.compact_after_tokens) / KEPT_DIVISOR),
            1 => self.history.cut(0).filter(|cut| *cut > 1),
            _ => None,
        };
        // If the new tool results make up most of the request, a summary would not help.
        let is_mostly_new = self.history.tokens(&self.state.pending) > stored * 2;
        if earlier < ATTEMPTS && (is_mostly_new || cut.is_none()) && self.halve_results() {
            return Ok(());
        }
        let background = self.background.iter().flatten().map(|text| Message::user(text.as_str()));
        let background = self.history.tokens(&background.collect::<Vec<_>>()) - stored;
        let new = self.history.tokens(&self.state.pending) - stored;
        match cut.filter(|_| stored * MAX_REST_RATIO > background + new) {
            None if background > stored + new => {
                Err(failed("most of the request is `agent.context`, so shorten that"))
            }
            Some(cut) => self.compact(cut).await.map_err(|stop| Stop {
                text: format!("{provider_error}, and {}", not_compacted(&stop)),
                ..stop
            }),
            None => {
                self.state.is_unsendable = true;
                Err(failed("send a shorter message, or use a model with a larger context"))
            }
        }
    }

    /// Cuts the middle out of the longest tool results that the model has not read yet. Returns false if they
    /// are all too short to cut.
    fn halve_results(&mut self) -> bool {
        let results = self.state.pending.iter_mut().filter_map(|message| match message {
            Message::Tool { text, .. } => Some(text),
            _ => None,
        });
        let results: Vec<_> = results.collect();
        let limit = results.iter().map(|text| text.len()).max().unwrap_or(0) / 2;
        if limit < SHORTEST_RESULT {
            return false;
        }
        results.into_iter().for_each(|text| *text = without_middle(text, limit));
        self.emit(Event::Warning { message: "a tool's result was cut to fit the model's context".into() });
        true
    }

    async fn compact(&mut self, cut: usize) -> Result<(), Stop> {
        let before = self.history.tokens(&self.state.pending);
        let summary = self.summary(cut).await?;
        self.history.summarise(cut, self.with_task(summary, cut), self.gate().store().now());
        self.save(None).await?;
        self.emit(Event::Compacted { before, after: self.history.tokens(&self.state.pending) });
        Ok(())
    }

    /// Asks the model to summarise `earlier`. If those messages overflow its context, they are sent as one
    /// transcript, which is halved until it fits.
    async fn ask_for_summary(&self, prompt: &Prompt, earlier: &[Message]) -> Result<Reply, NoReply> {
        let request = with_notes(Vec::new(), &prompt.context);
        let mut replied = self.send(prompt, &[earlier, &request].concat(), &|_| {}).await;
        let whole = || earlier.iter().map(transcribe).collect::<Vec<_>>().join("\n\n");
        for halvings in 1..=ATTEMPTS {
            if !matches!(replied, Err(NoReply::Overflow(_))) {
                break;
            }
            let whole = whole();
            let excerpt = Message::user(without_middle(&whole, whole.len() >> halvings));
            replied = self.send(prompt, &[&[excerpt], &request[..]].concat(), &|_| {}).await;
        }
        replied
    }

    async fn summary(&mut self, cut: usize) -> Result<String, Stop> {
        let scope = self.state.scope();
        let model = self.agent.model.name().to_owned();
        let prompt = Prompt { context: vec![REQUEST.into()], is_auxiliary: true, ..self.base_prompt(&[]) };
        let asking = (scope.clone(), model.clone());
        let (passage, trace) = self
            .gate()
            .blocking(move |gate| gate.before_model(&asking.0, &asking.1, prompt))
            .await
            .flatten()?;
        self.emit_trace(&trace, None);
        let prompt = released(passage)?;

        let reply =
            self.ask_for_summary(&prompt, self.history.messages.get(..cut).unwrap_or_default()).await?;
        self.state.usage += reply.usage;
        let (passage, trace) = self
            .gate()
            .blocking(move |gate| gate.after_model(&scope, &model, reply, Turn::Auxiliary))
            .await
            .flatten()?;
        self.emit_trace(&trace, None);
        match released(passage)? {
            reply if reply.truncated || reply.refusal.is_some() || reply.text.trim().is_empty() => {
                Err(Stop::new(StopReason::Failed, "the model gave no whole summary"))
            }
            reply => Ok(reply.text),
        }
    }

    /// Appends the current task verbatim if compaction would remove it, since a summary could distort it.
    fn with_task(&self, summary: String, cut: usize) -> String {
        let is_kept = self
            .state
            .pending
            .iter()
            .chain(self.history.messages.iter().skip(cut))
            .any(|message| matches!(message, Message::User { .. }));
        match self.state.task.as_ref().filter(|_| !is_kept) {
            Some(task) => format!("{summary}\n\nThe task at hand, as it was given:\n{task}"),
            None => summary,
        }
    }
}

fn not_compacted(stop: &Stop) -> String {
    format!("the conversation could not be compacted: {}", stop.text)
}

fn transcribe(message: &Message) -> String {
    match message {
        Message::User { text } => format!("[user]\n{text}"),
        Message::Tool { tool, text, .. } => format!("[result of {tool}]\n{text}"),
        Message::Assistant(reply) => {
            let calls =
                reply.calls.iter().map(|call| format!("\n[call of {}] {}", call.name, call.arguments));
            format!("[you]\n{}{}", reply.text, calls.collect::<String>())
        }
    }
}

/// Cuts the middle out of `text`, so that about `bytes` remain.
fn without_middle(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(bytes / 2), text.ceil_char_boundary(text.len() - bytes / 2));
    let part = |range: std::ops::Range<usize>| text.get(range).unwrap_or_default();
    format!("{}\n[The middle was cut to fit the context.]\n{}", part(0..head), part(tail..text.len()))
}

fn released<T>(passage: Passage<T>) -> Result<T, Stop> {
    match passage {
        Passage::Released(value) => Ok(value.into_inner()),
        Passage::Paused { message, .. } | Passage::Denied { message } => {
            Err(Stop::new(StopReason::Denied, message))
        }
    }
}
