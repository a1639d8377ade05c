//! `before_model` and `after_model`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::judge::Subject;
use super::rule::Hold;
use super::{CallResult, Gate, Scope, Trace, Work};
use crate::audit::Entry;
use crate::chain::Finding;
use crate::contract::limits::MESSAGE_BULK;
use crate::contract::{Error, Message, Reply, Result, Seam, Verdict, json};
use crate::ledger::{Binding, Using};
use crate::store::Origin;

/// The part of a model request that has not been judged before.
#[derive(Debug, Clone, Default)]
pub(crate) struct Prompt {
    pub system: String,
    /// What was added since the model's last reply. Earlier messages were judged in their turn.
    pub messages: Vec<Message>,
    /// Text that is neither the user's nor a tool's, such as what a hook adds.
    pub context: Vec<String>,
    /// Whether it is no step of a run, so that nothing can wait for approval and a pause refuses it.
    pub aside: bool,
    pub tools: Vec<String>,
    pub temperature: Option<f64>,
    pub max_output_tokens: Option<u32>,
}

/// Why a reply is being judged.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Turn {
    Fresh,
    /// It was held by a pause, and has been paid for already.
    Held,
    /// It answers a [`Prompt::aside`].
    Aside,
}

/// A value that the chain has let through. Only the gate makes one.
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
    messages: Vec<Shown>,
    tools: Vec<String>,
    temperature: Option<f64>,
    max_output_tokens: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Shown {
    role: String,
    tool: String,
    text: String,
}

/// The editable part of `input.response`.
#[derive(Deserialize)]
struct Response {
    text: String,
    thinking: String,
    tool_calls: Vec<Asked>,
}

#[derive(Deserialize)]
struct Asked {
    args: Value,
}

impl Gate {
    pub(crate) fn before_model(
        &self,
        scope: &Scope,
        model: &str,
        prompt: Prompt,
    ) -> Result<(Passage<Prompt>, Trace)> {
        let Prompt { system, mut messages, context, aside, tools, temperature, max_output_tokens } = prompt;
        let show = |message: &Message| {
            let (role, tool) =
                if let Message::Tool { tool, .. } = message { ("tool", tool.as_str()) } else { ("user", "") };
            Shown { role: role.into(), tool: tool.into(), text: message.text().into() }
        };
        let request = Request {
            system,
            messages: messages
                .iter()
                .map(show)
                .chain(context.into_iter().map(|text| Shown {
                    role: "context".into(),
                    tool: String::new(),
                    text,
                }))
                .collect(),
            tools,
            temperature,
            max_output_tokens,
        };
        let mut subject =
            self.rewrite(scope, Seam::BeforeModel, json!({"model": {"name": model}, "request": request}))?;
        let prompt = subject.read::<Request>("/request").map(|edited| {
            let mut shown = edited.messages.into_iter();
            for (message, shown) in messages.iter_mut().zip(&mut shown) {
                if let Message::User { text } | Message::Tool { text, .. } = message {
                    *text = shown.text;
                }
            }
            let Request { system, tools, temperature, max_output_tokens, .. } = edited;
            Prompt {
                system,
                messages,
                context: shown.map(|shown| shown.text).collect(),
                aside,
                tools,
                temperature,
                max_output_tokens,
            }
        });
        self.transact(scope, |work| {
            let refusals =
                [work.halts(None)?, work.profile_refusals(Using::Model(model)), work.model_budgets(model)?]
                    .concat();
            let passage = work.pass(&subject, "/request", refusals, prompt, aside)?;
            if let (Passage::Released(Released(prompt)), false) = (&passage, aside) {
                prompt.context.iter().try_for_each(|text| work.note_untrusted(text, &Origin::default()))?;
            }
            // Our own loop notes what the user said when it stores the message. A host stores none here.
            if let (Passage::Released(Released(prompt)), Some(_)) = (&passage, &scope.hosting) {
                let said = prompt.messages.iter().filter(|message| matches!(message, Message::User { .. }));
                said.map(Message::text).try_for_each(|text| work.note_user_said(text))?;
            }
            Ok(passage)
        })
    }

    pub(crate) fn after_model(
        &self,
        scope: &Scope,
        model: &str,
        mut reply: Reply,
        turn: Turn,
    ) -> Result<(Passage<Reply>, Trace)> {
        MESSAGE_BULK
            .check_sum(reply.calls.iter().map(|call| call.arguments.as_str()))
            .map_err(|held| Error::usage(format!("the calls of one reply hold {held}; ask for fewer")))?;
        let calls: Vec<_> = reply
            .calls
            .iter()
            .map(|call| json!({"name": call.name, "args": json::parse(&call.arguments).unwrap_or_default()}))
            .collect();
        let Reply { text, thinking, usage, truncated, .. } = &reply;
        let usage = *usage;
        let response = json!({"text": text, "thinking": thinking, "tool_calls": calls, "usage": usage, "truncated": truncated});
        let mut subject =
            self.rewrite(scope, Seam::AfterModel, json!({"model": {"name": model}, "response": response}))?;
        let reply = subject.read::<Response>("/response").map(|Response { text, thinking, tool_calls }| {
            for (call, Asked { args }) in reply.calls.iter_mut().zip(tool_calls) {
                // Arguments that did not parse stay as they are, to be refused.
                if json::parse(&call.arguments).is_ok_and(|written| written != args) {
                    call.arguments = args.to_string();
                }
            }
            // The provider's own copy of the thinking still holds what was masked.
            let opaque = if thinking == reply.thinking { reply.opaque } else { Value::Null };
            Reply { text, thinking, opaque, ..reply }
        });
        self.transact(scope, |work| {
            // A host sends a held reply again once it is approved.
            let request = work.binding(&subject, "/response").request;
            if turn != Turn::Held && (scope.hosting.is_none() || work.tx.approval_for(&request)?.is_none()) {
                work.charge_usage(model, usage)?;
            }
            work.pass(&subject, "/response", work.halts(None)?, reply, turn == Turn::Aside)
        })
    }

    /// Closes the requests for approval at the model seams of a step that will not go on.
    pub(crate) fn abandon_step(&self, scope: &Scope) -> Result<()> {
        let close = |work: &Work<'_>| {
            [Seam::BeforeModel, Seam::AfterModel]
                .iter()
                .try_for_each(|seam| work.abandon_place(&scope.place(seam.name())))?;
            if self.settings.delegates.is_empty() || scope.delegation.is_some() {
                return Ok(());
            }
            // Nor will the agents that it has handed tasks to.
            let mut open = work.tx.open_approvals()?;
            open.retain(|approval| {
                approval.run.is_some() && approval.run == scope.run && !approval.bound.restored
            });
            open.into_iter().try_for_each(|approval| work.close_approval(approval))
        };
        self.transact(scope, close).map(drop)
    }
}

impl Work<'_> {
    /// Closes what the runs of one of this principal's sessions wait for, or have been given.
    pub(crate) fn close_approvals_of_session(&self, session: &str) -> Result<()> {
        let mut open = self.tx.open_approvals()?;
        open.retain(|approval| {
            approval.run.is_some()
                && approval.session.as_deref() == Some(session)
                && approval.principal.is(&self.scope.principal)
        });
        open.into_iter().try_for_each(|approval| self.close_approval(approval))
    }

    fn binding(&self, subject: &Subject, pointer: &str) -> Binding {
        let digest = self.tx.store.keyed("model", &[&json::canonical(subject.get(pointer))]);
        Binding {
            request: self.scope.request_key(self.tx.store, subject.seam, &digest),
            place: self.scope.run.as_ref().map(|_| self.scope.place(subject.seam.name())),
            definition: subject.get("/model/name").to_string(),
            value: digest,
            call: None,
            restored: false,
        }
    }

    fn pass<T>(
        &self,
        subject: &Subject,
        pointer: &str,
        refusals: Vec<Finding>,
        value: Option<T>,
        aside: bool,
    ) -> Result<Passage<T>> {
        let bound = self.binding(subject, pointer);
        let existing = self.find_approval(&bound)?;
        let mut judged = self.judge(subject)?;
        judged.findings.extend(refusals);
        let ruling =
            self.rule(&judged, (!aside).then(|| Hold { bound, existing, waived: Default::default() }))?;
        self.log_decision(
            &judged,
            &ruling,
            Entry { status: aside.then(|| "aside".into()), ..Entry::default() },
        )?;
        Ok(match (ruling.decision.verdict, value, &ruling.approval) {
            (Verdict::Allow, Some(value), _) => {
                self.remember(&ruling.decision)?;
                Passage::Released(Released(value))
            }
            (Verdict::Pause, Some(held), Some(approval)) => {
                let message = CallResult::paused(&ruling.decision, approval).message;
                Passage::Paused { held, approval: approval.id.clone(), message }
            }
            _ => Passage::Denied { message: ruling.decision.denial() },
        })
    }
}
