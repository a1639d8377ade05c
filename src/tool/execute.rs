//! One governed call from start to end: admit, run with no lock held, settle.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{DEFAULT_TIMEOUT, Tool, fetch};
use crate::contract::{Result, ToolError, ToolSpec};
use crate::gate::{Admission, CallRequest, CallResult, CallStatus, Gate, Probing, Resolution, Trace};

const POLL: Duration = Duration::from_millis(25);
/// How many times one call may be admitted. It is admitted again after waiting for another process, or after
/// a probe has answered.
const MAX_ROUNDS: usize = 8;

/// The tools, behind their gate.
#[derive(Clone)]
pub(crate) struct Toolbox {
    pub gate: Gate,
    tools: BTreeMap<String, Tool>,
}

impl Toolbox {
    pub(crate) fn new(gate: Gate, tools: Vec<Tool>) -> Self {
        Self { gate, tools: tools.into_iter().map(|tool| (tool.spec.name.clone(), tool)).collect() }
    }

    /// The tools that can be run here, and so are offered to the model.
    pub(crate) fn offered(&self) -> Vec<ToolSpec> {
        self.tools.values().filter(|tool| tool.handler.is_some()).map(|tool| tool.spec.clone()).collect()
    }

    /// Runs one call through the gate. `admitted` gets the decisions made before the tool starts, and the
    /// result has all of them.
    pub(crate) async fn call(
        &self,
        request: CallRequest,
        cancel: &CancellationToken,
        admitted: &(dyn Fn(&Trace) + Sync),
    ) -> CallResult {
        let tool = request.call.name.clone();
        let attempts = async {
            let request = match request.retry_id {
                Some(_) => self.gate.blocking(|gate| gate.identify(request)).await??,
                None => request.identified()?,
            };
            self.follow_redirects(request, cancel, admitted).await
        };
        attempts.await.unwrap_or_else(|error| CallResult::unrecorded(&tool, &error))
    }

    /// Follows each redirect of a fetch with a call of its own, so that its target is judged and logged.
    async fn follow_redirects(
        &self,
        mut request: CallRequest,
        cancel: &CancellationToken,
        admitted: &(dyn Fn(&Trace) + Sync),
    ) -> Result<CallResult> {
        let Some(argument) = self.tools.get(&request.call.name).and_then(|tool| tool.redirected.as_ref())
        else {
            return self.attempts(request, cancel, admitted).await;
        };
        let mut earlier = Trace::default();
        let mut followed = 0;
        loop {
            let on_admitted = |trace: &Trace| admitted(&earlier.and(&trace.decisions));
            let result = self.attempts(request.clone(), cancel, &on_admitted).await?.after(earlier);
            request = match fetch::follow(argument, &request, &result) {
                None => return Ok(result),
                Some(_) if followed == fetch::MAX_REDIRECTS => {
                    let message = format!("gave up after {followed} redirects, at a {}", result.message);
                    return Ok(CallResult { status: CallStatus::Failed, message, ..result });
                }
                Some(next) => next,
            };
            (earlier, followed) =
                (Trace { decisions: result.decisions, alerts: result.alerts }, followed + 1);
        }
    }

    async fn attempts(
        &self,
        request: CallRequest,
        cancel: &CancellationToken,
        admitted: &(dyn Fn(&Trace) + Sync),
    ) -> Result<CallResult> {
        let tool = self.tools.get(&request.call.name);
        let mut trace = Trace::default();
        let mut dispatched = false;
        let mut rounds = 0;
        let mut last: Option<CallResult> = None;
        loop {
            let asked = request.clone();
            let (mut result, again) = match self.gate.admit_async(asked).await {
                Admission::Answered(result) => (result, None),
                Admission::InFlight(result) => {
                    let ended = self
                        .wait_for(&result, tool.map_or(DEFAULT_TIMEOUT, |tool| tool.timeout), cancel)
                        .await;
                    (result, Some(ended))
                }
                Admission::Permitted(permit, ticket) => {
                    admitted(&trace.and(ticket.decisions()));
                    let outcome = match tool {
                        _ if cancel.is_cancelled() => {
                            Err(ToolError::did_not_happen("it was cancelled before it started"))
                        }
                        Some(tool) => cancel
                            .run_until_cancelled(tool.call(permit))
                            .await
                            .unwrap_or_else(|| Err(ToolError::unknown("it was interrupted"))),
                        None => Err(ToolError::did_not_happen("there is no such tool to run")),
                    };
                    dispatched = true;
                    (self.gate.settle_async(ticket, outcome).await, None)
                }
            };
            // The store failed on a later round. Reporting that as a denial would say that the call had not
            // run, though it may have been sent.
            if let Some(last) = last.filter(|_| result.store_failure.is_some() && result.call.is_none()) {
                return Ok(CallResult { store_failure: result.store_failure, ..last });
            }
            result = result.after(trace);
            rounds += 1;
            let again = match (again, tool) {
                (Some(again), _) => again,
                (None, Some(tool)) if result.status == CallStatus::Unknown => cancel
                    .run_until_cancelled(self.reconcile(tool, &mut result, &request, dispatched))
                    .await
                    .unwrap_or(false),
                _ => false,
            };
            if !again || rounds == MAX_ROUNDS {
                return Ok(result);
            }
            trace = Trace { decisions: result.decisions.clone(), alerts: result.alerts.clone() };
            last = Some(result);
        }
    }

    /// Waits for another process's call with the same effect to end. Returns false if it has not.
    async fn wait_for(&self, other: &CallResult, timeout: Duration, cancel: &CancellationToken) -> bool {
        let poll = async {
            loop {
                tokio::time::sleep(POLL).await;
                let id = other.call.clone().unwrap_or_default();
                match self.gate.blocking(move |gate| gate.is_in_flight(&id)).await.flatten() {
                    Ok(true) => {}
                    ended => return ended.is_ok(),
                }
            }
        };
        matches!(cancel.run_until_cancelled(tokio::time::timeout(timeout, poll)).await, Some(Ok(true)))
    }

    /// Asks the tool's probe about an unknown outcome. Returns true if the call should be admitted again.
    async fn reconcile(
        &self,
        tool: &Tool,
        result: &mut CallResult,
        request: &CallRequest,
        just_sent: bool,
    ) -> bool {
        let id = result.call.clone().unwrap_or_default();
        if tool.probe.is_none() {
            return false;
        }
        let scope = request.scope.clone();
        let permit = match self.gate.blocking(move |gate| gate.begin_probe(&id, &scope)).await.flatten() {
            Ok(Probing::Permitted(permit)) => permit,
            Ok(Probing::NotUnknown) => return !just_sent,
            Ok(Probing::Refused(reason)) => {
                result
                    .warnings
                    .push(format!("the reconcile probe of {} was not run: {reason}", tool.spec.name));
                return false;
            }
            Err(_) => return false,
        };
        let effect = permit.effect;
        let dispatch = permit.dispatch;
        let age = (self.gate.store().now() - effect.started).to_std().unwrap_or_default();
        // A call that is still running, or has only just failed, may take effect after the probe has looked.
        let too_early = !permit.has_stopped || just_sent || age < tool.probe_after;
        let resolution = match tool.probe(dispatch).await {
            Some(Ok(Resolution::DidNotHappen)) if too_early => return false,
            Some(Ok(resolution)) => resolution,
            Some(Err(error)) => {
                // The error may quote the probe's output, which no policy has judged, so mask it.
                let masked = self.gate.redactor().and_then(|redactor| redactor.mask_text(&error.message));
                let why = masked.unwrap_or(error.message);
                result.warnings.push(format!("the reconcile probe of {} could not tell: {why}", effect.tool));
                return false;
            }
            None => return false,
        };
        let scope = request.scope.clone();
        let recorded =
            self.gate.blocking(move |gate| gate.reconcile(&effect, resolution, &scope)).await.flatten();
        recorded.is_ok() || !just_sent
    }
}
