//! The tools' half of a step. Every call gets exactly one result, in the order of the calls.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;

use super::driver::Driver;
use super::state::{Phase, Slot, Stop};
use super::{Event, StopReason};
use crate::contract::{Error, Message, Result, ToolCall, json};
use crate::gate::{CallRequest, CallResult, CallStatus, Trace};

impl Driver {
    pub(super) async fn act(&mut self, mut slots: Vec<Slot>) -> Result<(), Stop> {
        let open = slots.iter().enumerate().filter(|(_, slot)| slot.result.is_none());
        let calls: Vec<_> = open.map(|(position, slot)| self.call(position, &slot.call)).collect();
        let mut results = Vec::new();
        if self.agent.conduct.parallel_tools {
            results = join_all(calls).await;
        } else {
            for call in calls {
                results.push(call.await);
            }
        }

        let (mut waits, mut failure, mut provisional) = (Vec::new(), None, Vec::new());
        for (slot, result) in slots.iter_mut().filter(|slot| slot.result.is_none()).zip(results) {
            let Some(result) = result else { continue };
            let message = Message::tool(&slot.call, &result.message, result.status != CallStatus::Done);
            match result.status {
                _ if result.store_failure.is_some() => failure = result.store_failure,
                CallStatus::Paused => waits.push(result),
                CallStatus::Unknown => {
                    self.note_unknown(&result);
                    provisional.push(message);
                }
                status => (slot.result, slot.denied) = (Some(message), status == CallStatus::Denied),
            }
        }
        self.state.phase = Phase::Act(slots.clone());
        if let Some(failure) = failure {
            return Err(Error::failed(failure).into());
        }
        if self.interrupt.is_cancelled() {
            return Err(self.interruption());
        }
        if !waits.is_empty() {
            let text = waits.iter().map(|result| result.message.as_str()).collect::<Vec<_>>().join("\n");
            let approvals = waits.into_iter().filter_map(|result| result.approval).collect();
            return Err(Stop { approvals, ..Stop::new(StopReason::Paused, text) });
        }
        // The run will not come back to a call whose outcome is unknown, so nobody need approve it.
        for (position, slot) in slots.iter().enumerate().filter(|(_, slot)| slot.result.is_none()) {
            let request = CallRequest::in_run(self.state.scope(), position, slot.call.clone());
            self.gate().blocking(move |gate| gate.abandon(&request, "")).await.flatten()?;
        }
        let mut provisional = provisional.into_iter();
        self.state
            .pending
            .extend(slots.iter().filter_map(|slot| slot.result.clone().or_else(|| provisional.next())));
        self.state.phase = Phase::Ask;
        self.check_progress(&slots)
    }

    /// `None` if the run was interrupted before the call's turn came.
    async fn call(&self, position: usize, call: &ToolCall) -> Option<CallResult> {
        if self.interrupt.is_cancelled() {
            return None;
        }
        let (step, tool) = (self.state.step(), call.name.clone());
        let written = || (!self.is_unjudged(call)).then_some(call.arguments.as_str()).into();
        let args = json::parse(&call.arguments).unwrap_or_else(|_| written());
        self.emit(Event::ToolCall { step, position, tool: tool.clone(), args });

        let told = AtomicUsize::new(0);
        let tell = |trace: &Trace| {
            let decisions = trace
                .decisions
                .iter()
                .skip(told.swap(trace.decisions.len(), Ordering::Relaxed))
                .cloned()
                .collect();
            self.narrate(&Trace { decisions, alerts: trace.alerts.clone() }, Some(position));
        };
        let request = CallRequest::in_run(self.state.scope(), position, call.clone());
        let result = self.runtime.toolbox.call(request, &self.interrupt, &tell).await;
        let CallResult { status, message: text, call, approval, repeat, decisions, alerts, warnings, .. } =
            result.clone();
        tell(&Trace { decisions, alerts });
        warnings.into_iter().for_each(|message| self.emit(Event::Warning { message }));
        self.emit(Event::ToolResult { step, position, tool, status, text, call, approval, repeat });
        Some(result)
    }

    fn note_unknown(&mut self, result: &CallResult) {
        let new = result.call.clone().filter(|id| !self.state.unknown.contains(id));
        self.state.unknown.extend(new);
    }

    fn check_progress(&mut self, slots: &[Slot]) -> Result<(), Stop> {
        // The store failed before the reply had been judged, so the step has no calls.
        if slots.is_empty() {
            return Ok(());
        }
        let calls: Vec<_> = slots.iter().map(|slot| (&slot.call.name, &slot.call.arguments)).collect();
        let results: Vec<_> = self.state.pending.iter().map(Message::text).collect();
        let digest = blake3::hash(json::of(&(calls, results)).to_string().as_bytes()).to_string();
        let (streak, conduct) = (&mut self.state.streak, &self.agent.conduct);
        streak.repeats = if streak.last == digest { streak.repeats + 1 } else { 1 };
        streak.denials = if slots.iter().all(|slot| slot.denied) { streak.denials + 1 } else { 0 };
        streak.last = digest;
        let problem = if streak.denials >= conduct.max_denials {
            format!("every call was denied for {} steps in a row (`agent.max_denials`)", streak.denials)
        } else if streak.repeats > conduct.max_repeats {
            format!(
                "it made the same calls, with the same results, {} times in a row (`agent.max_repeats`)",
                streak.repeats
            )
        } else {
            return Ok(());
        };
        Err(Stop::new(StopReason::Denied, format!("the run was stopped: {problem}")))
    }

    /// Gives up the step that is under way: its requests for approval close, and each of its calls
    /// gets a result, so that the history stays valid.
    pub(super) async fn close_step(&mut self, why: &str) -> Result<()> {
        let scope = self.state.scope();
        self.gate().blocking(move |gate| gate.abandon_step(&scope)).await.flatten()?;
        let mut results = Vec::new();
        if let Phase::Act(slots) = self.state.phase.clone() {
            for (position, Slot { call, result, .. }) in slots.into_iter().enumerate() {
                if let Some(result) = result {
                    results.push(result);
                    continue;
                }
                let (request, why) =
                    (CallRequest::in_run(self.state.scope(), position, call.clone()), why.to_owned());
                let closed =
                    self.gate().blocking(move |gate| gate.abandon(&request, &why)).await.flatten()?;
                if closed.status == CallStatus::Unknown {
                    self.note_unknown(&closed);
                }
                results.push(Message::tool(&call, closed.message, closed.status != CallStatus::Done));
            }
        }
        self.state.pending.extend(results);
        self.state.phase = Phase::Ask;
        Ok(())
    }
}
