//! `before_model` and `after_model`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::judge::{Evaluation, Subject};
use super::{Gate, Scope, Trace, budgets};
use crate::contract::limits::MESSAGE_BULK;
use crate::contract::{Error, Message, Reply, Result, Seam, ToolCall, json};
use crate::ledger::Approval;
use crate::ledger::{Binding, Origin, Using};
use crate::machine::{CloseApprovals, Learned, ModelTurn, ModelVerdict, judged_field};

/// The part of a model request that has not been judged before.
#[derive(Debug, Clone, Default)]
pub(crate) struct Prompt {
    pub system: String,
    /// What was added since the model's last reply. Earlier messages were judged in their turn.
    pub messages: Vec<Message>,
    /// Text that is neither the user's nor a tool's, such as what a hook adds.
    pub context: Vec<String>,
    /// Whether this is an auxiliary request, and not a step of a run. It cannot wait for approval, so a pause
    /// refuses it.
    pub is_auxiliary: bool,
    pub tools: Vec<String>,
    pub temperature: Option<f64>,
    pub max_output_tokens: Option<u32>,
}

/// Why a reply is being judged.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Turn {
    Fresh,
    /// The reply was paused earlier, and its tokens have already been charged.
    Held,
    /// It answers a [`Prompt::is_auxiliary`].
    Auxiliary,
}

/// A value that the policies have allowed. Only the gate makes one.
pub(crate) struct Released<T>(T);

impl<T> Released<T> {
    pub(crate) fn into_inner(self) -> T {
        self.0
    }
}

pub(crate) enum Passage<T> {
    Released(Released<T>),
    /// `held` has been rewritten, and may be stored but not shown.
    Paused {
        held: T,
        approval: String,
        message: String,
    },
    Denied {
        message: String,
    },
}

/// `input.request`.
#[derive(Serialize, Deserialize)]
struct Request {
    system: String,
    messages: Vec<RequestMessage>,
    tools: Vec<String>,
    temperature: Option<f64>,
    max_output_tokens: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct RequestMessage {
    role: String,
    tool: String,
    text: String,
}

/// The editable part of `input.response`.
#[derive(Deserialize)]
struct Response {
    text: String,
    thinking: String,
    tool_calls: Vec<ResponseToolCall>,
}

#[derive(Deserialize)]
struct ResponseToolCall {
    args: Value,
}

impl Gate {
    pub(crate) fn before_model(
        &self,
        scope: &Scope,
        model: &str,
        prompt: Prompt,
    ) -> Result<(Passage<Prompt>, Trace)> {
        let fields = json!({"model": {"name": model}, "request": Request::of(&prompt)});
        let mut edited = None;
        let (verdict, trace) = self.decide(&self.actor(scope), |evaluation| {
            let mut subject = evaluation.rewrite(Seam::BeforeModel, fields.clone())?;
            edited = subject.read::<Request>("/request").map(|request| request.apply_to(&prompt));
            let (budgets, unpriced) = budgets::for_model(evaluation, model);
            let mut turn = ModelTurn { budgets, ..model_turn(evaluation, subject, prompt.is_auxiliary)? };
            turn.judged.findings.extend(self.settings().profile_refusals(
                scope,
                Using::Model(model),
                evaluation.now,
            ));
            turn.judged.findings.extend(unpriced);
            turn.learned = edited.as_ref().map(|prompt| self.learned_from(scope, prompt)).unwrap_or_default();
            Ok(turn)
        })?;
        Ok((Passage::of(verdict, edited), trace))
    }

    pub(crate) fn after_model(
        &self,
        scope: &Scope,
        model: &str,
        reply: Reply,
        turn: Turn,
    ) -> Result<(Passage<Reply>, Trace)> {
        MESSAGE_BULK
            .check_sum(reply.calls.iter().map(|call| call.arguments.as_str()))
            .map_err(|held| Error::usage(format!("the calls of one reply hold {held}; ask for fewer")))?;
        let Reply { text, thinking, usage, truncated, calls, .. } = &reply;
        let call = |call: &ToolCall| json!({"name": call.name, "args": json::parse(&call.arguments).unwrap_or_default()});
        let mut edited = None;
        let (verdict, trace) = self.decide(&self.actor(scope), |evaluation| {
            let calls: Vec<_> = calls.iter().map(call).collect();
            let tokens = json!({"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens});
            let response =
                json!({"text": text, "thinking": thinking, "tool_calls": calls, "usage": tokens, "truncated": truncated});
            let mut subject = evaluation.rewrite(Seam::AfterModel, json!({"model": {"name": model}, "response": response}))?;
            edited = subject.read::<Response>("/response").map(|response| response.apply_to(&reply));
            let usage = if turn == Turn::Held { Vec::new() } else { budgets::for_usage(evaluation, model, *usage) };
            Ok(ModelTurn { usage, ..model_turn(evaluation, subject, turn == Turn::Auxiliary)? })
        })?;
        Ok((Passage::of(verdict, edited), trace))
    }

    /// Closes the requests for approval at the model seams of a step that will not continue.
    pub(crate) fn abandon_step(&self, scope: &Scope) -> Result<()> {
        let delegated = !self.settings().delegates.is_empty() && scope.delegation.is_none();
        self.submit(&self.actor(scope), CloseApprovals::OfStep { delegated }).map(drop)
    }

    /// Closes the open requests for approval of a host's calls and results, in a session whose user has moved
    /// on.
    pub(crate) fn abandon_calls(&self, scope: &Scope) -> Result<()> {
        let is_abandoned = |approval: &Approval| {
            matches!(approval.seam, Seam::BeforeTool | Seam::AfterTool)
                && approval.principal.is_exactly(&scope.principal)
                && approval.session == scope.session
                && approval.agent.as_deref() == scope.token_agent()
                && approval.run.is_none()
        };
        let open = self.store().read(|tx| tx.open_approvals_of(&self.store().pseudonym(&scope.principal)))?;
        let ids: Vec<_> = open.into_iter().filter(is_abandoned).map(|approval| approval.id).collect();
        if ids.is_empty() {
            Ok(())
        } else {
            self.submit(&self.actor(scope), CloseApprovals::Listed(ids)).map(drop)
        }
    }

    /// What the session learns if the model reads `prompt`.
    fn learned_from(&self, scope: &Scope, prompt: &Prompt) -> Learned {
        let marker = self.marker(scope);
        // Seamgate's own agent loop marks the user's words when it stores the message. A host stores no
        // messages here, so its user's words are marked now.
        let said = prompt.messages.iter().filter(|message| matches!(message, Message::User { .. }));
        let mut learned = marker.user_said(said.filter(|_| scope.hosting.is_some()).map(Message::text));
        let context = prompt.context.iter().filter(|_| !prompt.is_auxiliary);
        learned.marks.extend(context.filter_map(|text| marker.untrusted(text, &Origin::default())));
        learned
    }
}

fn model_turn(evaluation: &mut Evaluation<'_>, subject: Subject, is_auxiliary: bool) -> Result<ModelTurn> {
    let seam = subject.seam;
    let actor = evaluation.actor;
    let pseudonyms = evaluation.gate.pseudonyms();
    let held = subject.fields.get(judged_field(seam)).unwrap_or(&Value::Null);
    let digest = pseudonyms.keyed("model", &[&json::canonical(held)]);
    let bound = Binding {
        request: actor.request_key(pseudonyms, seam, &digest),
        place: actor.scope.run.as_ref().map(|_| actor.scope.place(seam.name())),
        definition: subject.get("/model/name").to_string(),
        value: digest,
        call: None,
        restored: false,
    };
    let (budgets, usage, learned) = Default::default();
    Ok(ModelTurn { judged: evaluation.judge(subject)?, bound, is_auxiliary, budgets, usage, learned })
}

impl<T> Passage<T> {
    /// `edited` is the value that was judged. It is `None` only if the edits broke its shape, which is a
    /// denial.
    fn of(verdict: ModelVerdict, edited: Option<T>) -> Self {
        match (verdict, edited) {
            (ModelVerdict::Allowed, Some(value)) => Self::Released(Released(value)),
            (ModelVerdict::Paused { approval, message }, Some(held)) => {
                Self::Paused { held, approval, message }
            }
            (ModelVerdict::Denied { message }, _) => Self::Denied { message },
            (_, None) => {
                Self::Denied { message: "DENIED by policy: the edits left nothing that can be used".into() }
            }
        }
    }
}

impl Request {
    fn of(prompt: &Prompt) -> Self {
        let show = |message: &Message| {
            let (role, tool) =
                if let Message::Tool { tool, .. } = message { ("tool", tool.as_str()) } else { ("user", "") };
            RequestMessage { role: role.into(), tool: tool.into(), text: message.text().into() }
        };
        let context = |text: &String| RequestMessage {
            role: "context".into(),
            tool: String::new(),
            text: text.clone(),
        };
        Self {
            system: prompt.system.clone(),
            messages: prompt.messages.iter().map(show).chain(prompt.context.iter().map(context)).collect(),
            tools: prompt.tools.clone(),
            temperature: prompt.temperature,
            max_output_tokens: prompt.max_output_tokens,
        }
    }

    fn apply_to(self, prompt: &Prompt) -> Prompt {
        let Self { system, messages: shown, tools, temperature, max_output_tokens } = self;
        let mut messages = prompt.messages.clone();
        let mut shown = shown.into_iter();
        for (message, shown) in messages.iter_mut().zip(&mut shown) {
            if let Message::User { text } | Message::Tool { text, .. } = message {
                *text = shown.text;
            }
        }
        let context = shown.map(|shown| shown.text).collect();
        Prompt {
            system,
            messages,
            context,
            is_auxiliary: prompt.is_auxiliary,
            tools,
            temperature,
            max_output_tokens,
        }
    }
}

impl Response {
    fn apply_to(self, reply: &Reply) -> Reply {
        let Self { text, thinking, tool_calls } = self;
        let mut calls = reply.calls.clone();
        for (call, ResponseToolCall { args }) in calls.iter_mut().zip(tool_calls) {
            // Arguments that did not parse stay as they are, to be refused.
            if json::parse(&call.arguments).is_ok_and(|written| written != args) {
                call.arguments = args.to_string();
            }
        }
        // The provider's own copy of the thinking still holds what was masked.
        let opaque = if thinking == reply.thinking { reply.opaque.clone() } else { Value::Null };
        Reply {
            text,
            thinking,
            calls,
            opaque,
            usage: reply.usage,
            truncated: reply.truncated,
            refusal: reply.refusal,
        }
    }
}
