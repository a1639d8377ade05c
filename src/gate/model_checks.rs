//! The model seams, for a program that asks its model in a loop of its own.

use std::time::Duration;

use super::{Alert, Gate, HostId, Hosting, Passage, Prompt, Scope, Trace, Turn};
use crate::chain::Decision;
use crate::contract::{Message, Principal, Reply, Result};

/// Who asks which model.
///
/// ```
/// use seamgate::{Harness, Message, ModelCall, ModelOutcome, ModelPrompt, Principal, Reply};
///
/// let policy = r#"
///     package seamgate.after_model.promises
///
///     deny contains "no promises" if contains(input.response.text, "guarantee")
/// "#;
/// let harness = Harness::builder().rego("promises.rego", policy).store_in_memory().build()?;
/// let (gate, call) = (harness.gate(), ModelCall::new(Principal::new("alice"), "some-model").session("desk"));
///
/// let asked = gate.check_prompt(&call, ModelPrompt::new([Message::user("Will it arrive?")]))?;
/// let ModelOutcome::Allowed(prompt) = asked.outcome else { panic!("nothing objects to it") };
/// assert_eq!(prompt.messages[0].text(), "Will it arrive?");
///
/// let answered = gate.check_reply(&call, Reply::new("I guarantee it."))?;
/// assert_eq!(answered.outcome, ModelOutcome::Denied { message: "DENIED by policy: no promises".into() });
/// # Ok::<(), seamgate::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct ModelCall {
    scope: Scope,
    model: String,
}

/// The part of a request to a model that has not been judged before.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ModelPrompt {
    /// The system prompt.
    pub system: String,
    /// The user's messages and the tools' results since the model's last reply.
    pub messages: Vec<Message>,
    /// The names of the tools that are offered.
    pub tools: Vec<String>,
    /// The temperature, if one is set.
    pub temperature: Option<f64>,
    /// The limit on the reply, if one is set.
    pub max_output_tokens: Option<u32>,
}

/// The gate's answer at a model seam.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
#[non_exhaustive]
pub struct ModelCheck<T> {
    /// What to do.
    pub outcome: ModelOutcome<T>,
    /// The decisions that were made.
    pub decisions: Vec<Decision>,
    /// The alerts that they raised.
    pub alerts: Vec<Alert>,
}

/// What may be done with a prompt or a reply.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum ModelOutcome<T> {
    /// Use this value, which has the policies' edits, in place of the one that was checked.
    Allowed(T),
    /// Check the same value again once the request has been approved.
    Paused {
        /// The id of the request for approval.
        approval: String,
        /// What to tell the user.
        message: String,
    },
    /// Do not use the value.
    Denied {
        /// What to tell the user.
        message: String,
    },
}

impl ModelCall {
    /// `model` is the name that policies, budgets and prices know.
    pub fn new(principal: Principal, model: impl Into<String>) -> Self {
        // The program acts on the verdicts itself, as any host does. It holds no lease at these seams.
        let hosting = Some(Hosting { lease: Duration::ZERO, id: HostId::None });
        Self { scope: Scope { hosting, ..Scope::of(principal) }, model: model.into() }
    }

    /// Makes it part of one of the principal's sessions.
    pub fn session(mut self, id: impl Into<String>) -> Self {
        self.scope.session = Some(id.into());
        self
    }
}

impl ModelPrompt {
    /// A prompt with these messages. Set the other fields afterwards.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self { messages: messages.into_iter().collect(), ..Self::default() }
    }
}

impl<T> ModelCheck<T> {
    fn of<Judged>((passage, trace): (Passage<Judged>, Trace), convert: impl FnOnce(Judged) -> T) -> Self {
        let outcome = match passage {
            Passage::Released(value) => ModelOutcome::Allowed(convert(value.into_inner())),
            Passage::Paused { approval, message, .. } => ModelOutcome::Paused { approval, message },
            Passage::Denied { message } => ModelOutcome::Denied { message },
        };
        Self { outcome, decisions: trace.decisions, alerts: trace.alerts }
    }
}

impl Gate {
    /// Passes a prompt through `before_model`. A denial is an outcome. An error means that nothing
    /// was decided, and the prompt must not be sent.
    pub fn check_prompt(&self, call: &ModelCall, prompt: ModelPrompt) -> Result<ModelCheck<ModelPrompt>> {
        let ModelPrompt { system, messages, tools, temperature, max_output_tokens } = prompt;
        // Its text would be judged as the user's, and no edit of it would be applied.
        if messages.iter().any(|message| matches!(message, Message::Assistant(_))) {
            let remedy = "pass it to `check_reply`, and give `check_prompt` only what came after it";
            return Err(crate::contract::Error::usage(format!(
                "a prompt holds one of the model's own replies; {remedy}"
            )));
        }
        let prompt = Prompt { system, messages, tools, temperature, max_output_tokens, ..Prompt::default() };
        Ok(ModelCheck::of(self.before_model(&call.scope, &call.model, prompt)?, |prompt| {
            let Prompt { system, messages, tools, temperature, max_output_tokens, .. } = prompt;
            ModelPrompt { system, messages, tools, temperature, max_output_tokens }
        }))
    }

    /// Passes a reply through `after_model`, and charges its tokens. A denial is an outcome. An error
    /// means that nothing was decided, and the reply must not be used.
    pub fn check_reply(&self, call: &ModelCall, reply: Reply) -> Result<ModelCheck<Reply>> {
        Ok(ModelCheck::of(self.after_model(&call.scope, &call.model, reply, Turn::Fresh)?, |reply| reply))
    }

    /// Does what [`check_prompt`](Self::check_prompt) does, without blocking a Tokio runtime.
    pub async fn check_prompt_async(
        &self,
        call: &ModelCall,
        prompt: ModelPrompt,
    ) -> Result<ModelCheck<ModelPrompt>> {
        let call = call.clone();
        self.blocking(move |gate| gate.check_prompt(&call, prompt)).await?
    }

    /// Does what [`check_reply`](Self::check_reply) does, without blocking a Tokio runtime.
    pub async fn check_reply_async(&self, call: &ModelCall, reply: Reply) -> Result<ModelCheck<Reply>> {
        let call = call.clone();
        self.blocking(move |gate| gate.check_reply(&call, reply)).await?
    }
}
