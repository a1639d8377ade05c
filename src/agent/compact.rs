//! Replacing the start of a long conversation with a summary. Policy state is kept apart from the
//! conversation, so nothing that policies know is lost, and nothing gains trust by being summarised.

use super::context::new_messages;
use super::driver::Driver;
use super::state::Stop;
use super::{Event, StopReason};
use crate::contract::Message;
use crate::gate::{Passage, Prompt, Turn};

const REQUEST: &str = "Summarise the conversation so far for yourself, as it will be removed to make room. \
Keep what the user asked for, what has been done and what it showed, what was denied, and what is left \
to do, with exact names, ids and paths. Say where each instruction came from. Call no tool.";
/// The share of the threshold that stays as it is.
const KEPT_SHARE: usize = 4;

impl Driver {
    /// A failure is a warning: the run goes on with all of its conversation, and does not try again.
    pub(super) async fn compact_if_due(&mut self) -> Result<(), Stop> {
        let (threshold, before) =
            (self.agent.conduct.compact_after_tokens, self.history.tokens(&self.state.pending));
        let is_due = !self.cannot_compact && threshold > 0 && before > threshold;
        let Some(cut) = is_due.then(|| self.history.cut(threshold / KEPT_SHARE)).flatten() else {
            return Ok(());
        };
        match self.summary(cut).await {
            Ok(text) => {
                self.history.summarise(cut, self.with_task(text, cut), self.gate().store().now());
                self.save(None).await?;
                self.emit(Event::Compacted { before, after: self.history.tokens(&self.state.pending) });
            }
            Err(stop) if self.interrupt.is_cancelled() => return Err(stop),
            Err(stop) => {
                self.cannot_compact = true;
                self.emit(Event::Warning {
                    message: format!("the conversation could not be compacted: {}", stop.text),
                });
            }
        }
        Ok(())
    }

    async fn summary(&mut self, cut: usize) -> Result<String, Stop> {
        let (scope, model) = (self.state.scope(), self.agent.model.name().to_owned());
        let prompt = Prompt { context: vec![REQUEST.into()], aside: true, ..self.frame(&[]) };
        let asking = (scope.clone(), model.clone());
        let (passage, trace) = self
            .gate()
            .blocking(move |gate| gate.before_model(&asking.0, &asking.1, prompt))
            .await
            .flatten()?;
        self.narrate(&trace, None);
        let prompt = released(passage)?;

        let messages: Vec<_> =
            self.history.messages.iter().take(cut).cloned().chain(new_messages(&prompt)).collect();
        let reply = self.send(&prompt, &messages, &|_| {}).await?;
        self.state.usage += reply.usage;
        let (passage, trace) = self
            .gate()
            .blocking(move |gate| gate.after_model(&scope, &model, reply, Turn::Aside))
            .await
            .flatten()?;
        self.narrate(&trace, None);
        match released(passage)? {
            reply if reply.truncated || reply.text.trim().is_empty() => {
                Err(Stop::new(StopReason::Failed, "the model gave no whole summary"))
            }
            reply => Ok(reply.text),
        }
    }

    /// The task at hand is too important to be reworded.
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

fn released<T>(passage: Passage<T>) -> Result<T, Stop> {
    match passage {
        Passage::Released(value) => Ok(value.into_inner()),
        Passage::Paused { message, .. } | Passage::Denied { message } => {
            Err(Stop::new(StopReason::Denied, message))
        }
    }
}
