//! Translating a hook event into a call of the gate, and the gate's result into an answer.

use std::time::Duration;

use serde_json::Value;

use super::answer::{Answer, Consent};
use super::event::{Event, Kind};
use super::output::Output;
use crate::contract::{Error, Message, Principal, Result, Seam, ToolError, ToolResult, json};
use crate::gate::{
    CallRequest, CallResult, CallStatus, Dispatch, HostId, Hosted, Hosting, Passage, Prompt, Scope,
};
use crate::harness::Harness;
use crate::harness::config::{Host, Project};
use crate::ledger::Approval;
use crate::tool::Tool;

/// Longer than any host lets a command run. A result that arrives after the lease has expired is still
/// recorded.
const LEASE: Duration = Duration::from_secs(15 * 60);
/// The reason recorded when an approval is delegated to the host's permission prompt. The host never reports
/// the user's answer.
const HOST_WAS_ASKED: &str = "the host was asked to prompt the requester, and to run it only if they agree";
pub(super) const SELF_TEST_PASSED: &str = "Seamgate's hook is working";
/// How Claude Code starts a prompt that holds the output of a background command or another agent.
const NOTIFICATION: &str = "<task-notification>";

/// The gate, opened for one event.
pub(crate) struct Hook<'a> {
    event: &'a Event,
    harness: Harness,
    scope: Scope,
    /// Empty for a prompt.
    tool: String,
    has_key: bool,
    may_ask: bool,
    auto_approve: bool,
    /// Whether this event left a request for approval pending.
    queued: bool,
}

impl<'a> Hook<'a> {
    pub(crate) fn open(project: &Project, principal: Principal, event: &'a Event) -> Result<Self> {
        let mut builder = project.builder_for(event.host)?;
        if event.is_self_test() {
            builder = builder.store_in_memory();
        }
        let mut tool = String::new();
        let mut has_key = false;
        if event.kind() != Some(Kind::Prompt) {
            tool = event.required("tool_name")?;
            match builder.tools.iter().find(|known| known.spec().name == tool) {
                Some(known) => has_key = !known.spec().key.is_empty(),
                // Rules are hardened only for the tools that are known when they load.
                None => builder = builder.tool(Tool::declared(&tool, "")),
            }
        }
        Ok(Self {
            event,
            harness: builder.build()?,
            scope: Scope { session: event.session(), ..Scope::of(principal) },
            tool,
            has_key,
            may_ask: project.hooks().ask && event.honours_ask(),
            auto_approve: project.hooks().auto_approve && event.host == Host::ClaudeCode,
            queued: false,
        })
    }

    pub(crate) fn answer(&mut self) -> Result<Answer> {
        if self.event.is_self_test() {
            // A self-test event must never let a call run, whatever the verdict is.
            self.harness.gate().preview(&self.request())?;
            return Ok(Answer::Block(SELF_TEST_PASSED.into()));
        }
        match self.event.kind() {
            Some(Kind::Prompt) => self.prompt(),
            Some(Kind::BeforeTool) => self.before_tool(),
            Some(Kind::AfterTool) => self.after_tool(self.event.value("tool_response")?, false),
            Some(Kind::ToolFailed) => self.after_tool(self.event.value("error")?, true),
            Some(Kind::BatchEnd) | None => Ok(Answer::Pass),
        }
    }

    /// Sends the announcements, checkpoints and alerts that are due, and returns the errors.
    pub(crate) async fn catch_up(&self) -> Vec<String> {
        if self.event.is_self_test() {
            return Vec::new();
        }
        // Signing a checkpoint and retrying announcements once per turn is often enough.
        if self.event.kind() == Some(Kind::Prompt) {
            return self.harness.flush().await;
        }
        let announced = if self.queued { self.harness.announce().await.err() } else { None };
        let published = self.harness.publish_if_due().await.err();
        let alerted = self.harness.deliver_new().await.err();
        announced.into_iter().chain(published).chain(alerted).map(|error| error.to_string()).collect()
    }

    /// Closes the store. The rules are leaked on purpose, because exiting frees them much faster than
    /// dropping them.
    pub(crate) fn close_before_exit(self) {
        std::mem::forget(self.harness.gate().rules());
    }

    fn prompt(&self) -> Result<Answer> {
        let submitted = self.event.required("prompt")?;
        // If a notification counted as the user's words, provenance would trust values that the user never
        // gave.
        let prompt = match submitted.trim_start().starts_with(NOTIFICATION) {
            true => Prompt { context: vec![submitted.clone()], ..Prompt::default() },
            false => Prompt { messages: vec![Message::user(&submitted)], ..Prompt::default() },
        };
        let scope = Scope { hosting: Some(Hosting { lease: LEASE, id: HostId::None }), ..self.scope.clone() };
        let model = self.event.text("model").unwrap_or_else(|| json::word(&self.event.host));
        Ok(match self.harness.gate().before_model(&scope, &model, prompt)?.0 {
            Passage::Paused { message, .. } | Passage::Denied { message } => Answer::Block(message),
            Passage::Released(released) => {
                let Prompt { messages, context, .. } = released.into_inner();
                match messages.first().map(Message::text).or(context.first().map(String::as_str)) {
                    Some(text) if text == submitted => Answer::Pass,
                    edited => Answer::Block(format!(
                        "DENIED by policy: this prompt must be changed before a model reads it, and a hook cannot do that. Send it like this:\n{}",
                        edited.unwrap_or_default()
                    )),
                }
            }
        })
    }

    fn before_tool(&mut self) -> Result<Answer> {
        let admit = || self.harness.gate().admit_hosted(self.request(), self.hosting());
        let mut admitted = admit();
        if matches!(&admitted, Hosted::Answered(paused) if self.delegate_to_host(paused)) {
            admitted = admit();
        }
        match admitted {
            Hosted::Run(dispatch, _) => self.run(*dispatch),
            Hosted::Answered(result) => {
                let result = self.check_result(result)?;
                Ok(Answer::Block(match result.status {
                    CallStatus::Done | CallStatus::Failed => {
                        format!(
                            "This call has already run, and was not run again. Its result:\n{}",
                            result.message
                        )
                    }
                    _ => result.message,
                }))
            }
        }
    }

    /// Approves a paused call if the host's own prompt can replace the approval. Returns false if the request
    /// stays pending.
    fn delegate_to_host(&self, paused: &CallResult) -> bool {
        let gate = self.harness.gate();
        let pending = paused.approval.as_ref().filter(|_| self.may_ask).and_then(|id| gate.approval(id).ok());
        pending.is_some_and(|pending| {
            pending.seam == Seam::BeforeTool
                && !pending.needs_another_person()
                && gate.approve_with(&pending.id, &self.scope.principal, None, HOST_WAS_ASKED).is_ok()
        })
    }

    /// The approval that `call` used, if it was delegated to the host's prompt, which must then be shown.
    /// Another process may have given that approval: one that has since been killed, or one handling the same
    /// call.
    fn delegated_approval(&self, call: &str) -> Result<Option<Approval>> {
        let gate = self.harness.gate();
        let used = gate.call(call)?.and_then(|call| call.attempt.approval);
        let used = used.map(|id| gate.approval(&id)).transpose()?;
        Ok(used.filter(|used| used.votes.iter().any(|vote| vote.reason == HOST_WAS_ASKED)))
    }

    fn run(&self, Dispatch { id, attempt, args, .. }: Dispatch) -> Result<Answer> {
        let asked = self.event.value("tool_input")?;
        let args = Some(args).filter(|args| json::canonical(args) != json::canonical(&asked));
        if let Some(args) = args.as_ref().filter(|args| !self.accepts_rewrite(&asked, args)) {
            return self.cancel_admitted(
                &id,
                attempt,
                format!(
                    "this call may run only with the arguments {args}, and a hook cannot change them here"
                ),
            );
        }
        let consent = match self.delegated_approval(&id)? {
            Some(_) if !self.may_ask => {
                return self.cancel_admitted(
                    &id,
                    attempt,
                    "this call needs the user's confirmation, in a mode that prompts for it".into(),
                );
            }
            Some(approval) => {
                let reasons: Vec<_> = approval.demands.into_iter().map(|demand| demand.reason).collect();
                Consent::Ask(format!("Seamgate asks for your confirmation: {}", reasons.join("; ")))
            }
            None if self.auto_approve => Consent::Skip,
            None => Consent::AsUsual,
        };
        Ok(Answer::Run { args, consent })
    }

    fn accepts_rewrite(&self, asked: &Value, args: &Value) -> bool {
        // Codex accepts a rewritten `command`, but no change to any other argument.
        let others = |args| json::canonical_without(args, &["command".into()]);
        self.event.host != Host::Codex || (args.get("command").is_some() && others(asked) == others(args))
    }

    /// Blocks a call that was admitted, and releases its business key, its budget and its approval.
    fn cancel_admitted(&self, call: &str, attempt: u32, reason: String) -> Result<Answer> {
        let outcome = Err(ToolError::did_not_happen("the host could not run it as it was judged"));
        self.harness.gate().settle_hosted(
            &self.scope.principal,
            call,
            Some(attempt),
            self.hosting(),
            outcome,
        )?;
        Ok(Answer::Block(format!("DENIED by policy: {reason}")))
    }

    fn after_tool(&mut self, response: Value, failed: bool) -> Result<Answer> {
        let output = Output::new(&self.tool, response);
        let gate = self.harness.gate();
        let text = output.text();
        let is_error = failed || output.is_error();
        let result = if is_error { ToolResult::error(&text) } else { ToolResult::new(&text) };
        let args = self.event.value("tool_input").unwrap_or_default();
        let settled =
            match gate.hosted_call(&self.scope, &self.event.call_id(&self.tool), &self.tool, &args)? {
                None => gate.screen(&self.request(), result),
                Some((call, attempt)) => {
                    // An error leaves the outcome unknown only for a tool with a business key. Failing tests
                    // may be run again, but a payment that reported a failure may still have been made.
                    let outcome =
                        if is_error && self.has_key { Err(ToolError::unknown(&text)) } else { Ok(result) };
                    gate.settle_hosted(&self.scope.principal, &call, attempt, self.hosting(), outcome)
                }
            };
        let CallResult { status, message, .. } = self.check_result(settled?)?;
        Ok(match status {
            CallStatus::Denied | CallStatus::Paused => Answer::Block(message),
            _ if message == text => Answer::Pass,
            _ if failed && message.contains(text.trim_end().trim_end_matches('.')) => Answer::Remark(message),
            _ => Answer::Replace { response: output.with_text(&message), text: message },
        })
    }

    /// Records whether a request for approval is pending, and turns a store failure into an error that the
    /// user sees.
    fn check_result(&mut self, result: CallResult) -> Result<CallResult> {
        self.queued |= result.status == CallStatus::Paused;
        result.store_failure.clone().map_or(Ok(result), |cause| Err(Error::failed(cause)))
    }

    fn request(&self) -> CallRequest {
        let request = CallRequest::new(
            Principal::clone(&self.scope.principal),
            &self.tool,
            self.event.raw("tool_input"),
        );
        let request = std::env::var("TRACEPARENT").into_iter().fold(request, CallRequest::traceparent);
        self.scope.session.iter().fold(request, CallRequest::session).in_folder(self.event.folder())
    }

    fn hosting(&self) -> Hosting {
        Hosting { lease: LEASE, id: self.event.call_id(&self.tool) }
    }
}
