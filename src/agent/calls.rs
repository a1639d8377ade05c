//! Running the tool calls of one step. Every call gets exactly one result, in the order of the calls.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;

use super::driver::Driver;
use super::state::{Phase, StepCall, Stop};
use super::{Event, StopReason};
use crate::contract::{Error, Message, Result, ToolCall, json};
use crate::gate::{CallRequest, CallResult, CallStatus, Trace};

impl Driver {
    pub(super) async fn act(&mut self, mut step_calls: Vec<StepCall>) -> Result<(), Stop> {
        let open = step_calls.iter().enumerate().filter(|(_, step_call)| step_call.result.is_none());
        let calls: Vec<_> = open.map(|(position, step_call)| self.call(position, &step_call.call)).collect();
        let mut results = Vec::new();
        if self.agent.conduct.parallel_tools {
            results = join_all(calls).await;
        } else {
            for call in calls {
                results.push(call.await);
            }
        }

        let mut paused = Vec::new();
        let mut failure = None;
        let mut provisional = Vec::new();
        for (step_call, result) in
            step_calls.iter_mut().filter(|step_call| step_call.result.is_none()).zip(results)
        {
            let Some(result) = result else { continue };
            let message = Message::tool(&step_call.call, &result.message, result.status != CallStatus::Done);
            match result.status {
                _ if result.store_failure.is_some() => failure = result.store_failure,
                CallStatus::Paused => paused.push(result),
                CallStatus::Unknown => {
                    self.note_unknown(&result);
                    provisional.push(message);
                }
                status => {
                    (step_call.result, step_call.denied) = (Some(message), status == CallStatus::Denied)
                }
            }
        }
        self.state.phase = Phase::Act(step_calls.clone());
        if let Some(failure) = failure {
            return Err(Error::failed(failure).into());
        }
        if self.interrupt.is_cancelled() {
            return Err(self.interruption());
        }
        if !paused.is_empty() {
            let text = paused.iter().map(|result| result.message.as_str()).collect::<Vec<_>>().join("\n");
            let approvals = paused.into_iter().filter_map(|result| result.approval).collect();
            return Err(Stop { approvals, ..Stop::new(StopReason::Paused, text) });
        }
        // The run will not retry a call whose outcome is unknown, so close any approval request for it.
        for (position, step_call) in
            step_calls.iter().enumerate().filter(|(_, step_call)| step_call.result.is_none())
        {
            let request = CallRequest::in_run(self.state.scope(), position, step_call.call.clone());
            self.gate().blocking(move |gate| gate.abandon(&request, "")).await.flatten()?;
        }
        let mut provisional = provisional.into_iter();
        self.state.pending.extend(
            step_calls.iter().filter_map(|step_call| step_call.result.clone().or_else(|| provisional.next())),
        );
        self.state.phase = Phase::Ask;
        self.check_progress(&step_calls)
    }

    /// Runs one call and emits its events. Returns `None` if the run was interrupted before the call started.
    async fn call(&self, position: usize, call: &ToolCall) -> Option<CallResult> {
        if self.interrupt.is_cancelled() {
            return None;
        }
        let step = self.state.step();
        let tool = call.name.clone();
        let raw_arguments = || (!self.is_unjudged(call)).then_some(call.arguments.as_str()).into();
        let args = json::parse(&call.arguments).unwrap_or_else(|_| raw_arguments());
        self.emit(Event::ToolCall { step, position, tool: tool.clone(), args });

        let emitted = AtomicUsize::new(0);
        let emit_new_decisions = |trace: &Trace| {
            let decisions = trace
                .decisions
                .iter()
                .skip(emitted.swap(trace.decisions.len(), Ordering::Relaxed))
                .cloned()
                .collect();
            self.emit_trace(&Trace { decisions, alerts: trace.alerts.clone() }, Some(position));
        };
        let request = CallRequest::in_run(self.state.scope(), position, call.clone());
        let result = self.runtime.toolbox.call(request, &self.interrupt, &emit_new_decisions).await;
        let CallResult { status, message: text, call, approval, repeat, decisions, alerts, warnings, .. } =
            result.clone();
        emit_new_decisions(&Trace { decisions, alerts });
        warnings.into_iter().for_each(|message| self.emit(Event::Warning { message }));
        self.emit(Event::ToolResult { step, position, tool, status, text, call, approval, repeat });
        Some(result)
    }

    fn note_unknown(&mut self, result: &CallResult) {
        let new = result.call.clone().filter(|id| !self.state.unknown.contains(id));
        self.state.unknown.extend(new);
    }

    fn check_progress(&mut self, step_calls: &[StepCall]) -> Result<(), Stop> {
        // The store failed before the reply had been judged, so the step has no calls.
        if step_calls.is_empty() {
            return Ok(());
        }
        let calls: Vec<_> =
            step_calls.iter().map(|step_call| (&step_call.call.name, &step_call.call.arguments)).collect();
        let results: Vec<_> = self.state.pending.iter().map(Message::text).collect();
        let digest = blake3::hash(json::of(&(calls, results)).to_string().as_bytes()).to_string();
        let streak = &mut self.state.streak;
        let conduct = &self.agent.conduct;
        streak.repeats = if streak.last == digest { streak.repeats + 1 } else { 1 };
        streak.denials =
            if step_calls.iter().all(|step_call| step_call.denied) { streak.denials + 1 } else { 0 };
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

    /// Abandons the current step. Its approval requests are closed, and each of its calls gets a result,
    /// because providers reject a history with an unanswered call.
    pub(super) async fn close_step(&mut self, why: &str) -> Result<()> {
        let scope = self.state.scope();
        self.gate().blocking(move |gate| gate.abandon_step(&scope)).await.flatten()?;
        let mut results = Vec::new();
        if let Phase::Act(step_calls) = self.state.phase.clone() {
            for (position, StepCall { call, result, .. }) in step_calls.into_iter().enumerate() {
                if let Some(result) = result {
                    results.push(result);
                    continue;
                }
                let request = CallRequest::in_run(self.state.scope(), position, call.clone());
                let why = why.to_owned();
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
