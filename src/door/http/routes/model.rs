//! The model seams, and a host's own events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calls::{DecisionSummary, summarize};
use crate::contract::limits::{CALLS_PER_REPLY, EVENT_BYTES};
use crate::contract::{Message, Reply, ToolCall, Usage};
use crate::door::http::Server;
use crate::door::http::auth::ActingFor;
use crate::door::http::body::RawJson;
use crate::door::http::name::Name;
use crate::door::http::problem::{ApiResult, Code};
use crate::door::http::table::RequestContext;
use crate::gate::{Passage, Prompt, Trace, Turn};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "BeforeModel")]
pub(super) struct BeforeModelRequest {
    model: Name,
    system: Option<String>,
    /// Only those since the model's last reply.
    messages: Vec<ModelMessage>,
    tools: Option<Vec<String>>,
    temperature: Option<f64>,
    max_output_tokens: Option<u32>,
    /// Whether the user has moved on, which closes the requests for calls that still wait in `session`.
    new_turn: Option<bool>,
    session: Option<Name>,
    principal: Option<ActingFor>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ModelMessage {
    role: Role,
    tool: Option<String>,
    text: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Role {
    User,
    Tool,
}

#[derive(Serialize, JsonSchema)]
struct ModelRequest {
    system: String,
    messages: Vec<ModelMessage>,
    tools: Vec<String>,
    temperature: Option<f64>,
    max_output_tokens: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "AfterModel")]
pub(super) struct AfterModelRequest {
    model: Name,
    text: Option<String>,
    thinking: Option<String>,
    tool_calls: Option<Vec<ModelToolCall>>,
    usage: Option<TokenUsage>,
    /// Whether the reply was cut off.
    truncated: Option<bool>,
    session: Option<Name>,
    principal: Option<ActingFor>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ModelToolCall {
    name: String,
    /// An object, or a string with the JSON text that the model wrote.
    args: Option<RawJson>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TokenUsage {
    input_tokens: u64,
    output_tokens: u64,
    /// How many of the input tokens came from the provider's cache.
    cached_input_tokens: Option<u64>,
    /// How many of the input tokens were written to that cache.
    cache_write_tokens: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct ModelReply {
    text: String,
    thinking: String,
    tool_calls: Vec<ModelToolCall>,
}

#[derive(Serialize, JsonSchema)]
struct SeamVerdict {
    /// `allow`, `pause` or `deny`.
    verdict: &'static str,
    /// Why it is paused or denied. It is empty when allowed.
    message: String,
    approval: Option<String>,
    decisions: Vec<DecisionSummary>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "JudgedRequest")]
pub(super) struct BeforeModelResponse {
    #[serde(flatten)]
    judged: SeamVerdict,
    /// When allowed: what to send, after the policies' edits.
    request: Option<ModelRequest>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "JudgedResponse")]
pub(super) struct AfterModelResponse {
    #[serde(flatten)]
    judged: SeamVerdict,
    /// When allowed: what to use, after the policies' edits.
    response: Option<ModelReply>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Event")]
pub(super) struct EventRequest {
    name: Name,
    message: Option<String>,
    session: Option<Name>,
    principal: Option<ActingFor>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Recorded")]
pub(super) struct EventResponse {
    recorded: bool,
}

pub(super) async fn before(
    context: RequestContext,
    request: BeforeModelRequest,
) -> ApiResult<BeforeModelResponse> {
    let scope = context.scope(request.principal, request.session)?;
    let message = |ModelMessage { role, tool, text }| match role {
        Role::User => Message::user(text),
        Role::Tool => Message::tool(&ToolCall::new("", tool.unwrap_or_default(), ""), text, false),
    };
    let prompt = Prompt {
        system: request.system.unwrap_or_default(),
        messages: request.messages.into_iter().map(message).collect(),
        tools: request.tools.unwrap_or_default(),
        temperature: request.temperature,
        max_output_tokens: request.max_output_tokens,
        ..Prompt::default()
    };
    let passed = context.at_gate(move |gate, _, _| {
        // Without a session there is no conversation whose pending calls could be closed.
        if request.new_turn == Some(true) && scope.session.is_some() {
            gate.abandon_calls(&scope)?;
        }
        Ok(gate.before_model(&scope, &request.model.0, prompt)?)
    });
    let (judged, prompt) = judged(&context.server, passed.await?);
    let to_message = |message| match message {
        Message::Tool { tool, text, .. } => ModelMessage { role: Role::Tool, tool: Some(tool), text },
        other => ModelMessage { role: Role::User, tool: None, text: other.text().into() },
    };
    let request =
        prompt.map(|Prompt { system, messages, tools, temperature, max_output_tokens, .. }| ModelRequest {
            system,
            messages: messages.into_iter().map(to_message).collect(),
            tools,
            temperature,
            max_output_tokens,
        });
    Ok(BeforeModelResponse { judged, request })
}

pub(super) async fn after(
    context: RequestContext,
    request: AfterModelRequest,
) -> ApiResult<AfterModelResponse> {
    let scope = context.scope(request.principal, request.session)?;
    let calls = request.tool_calls.unwrap_or_default();
    if calls.len() > CALLS_PER_REPLY {
        return Err(Code::TooLarge.because(format!("a reply may have at most {CALLS_PER_REPLY} tool calls")));
    }
    let call =
        |ModelToolCall { name, args }| ToolCall::new("", name, args.map_or("{}".into(), |args| args.text()));
    let reply = Reply {
        thinking: request.thinking.unwrap_or_default(),
        calls: calls.into_iter().map(call).collect(),
        usage: request
            .usage
            .map(|used| {
                Usage::new(used.input_tokens, used.output_tokens)
                    .cached(used.cached_input_tokens.unwrap_or(0), used.cache_write_tokens.unwrap_or(0))
            })
            .unwrap_or_default(),
        truncated: request.truncated.unwrap_or_default(),
        ..Reply::new(request.text.unwrap_or_default())
    };
    let passed = context
        .at_gate(move |gate, _, _| Ok(gate.after_model(&scope, &request.model.0, reply, Turn::Fresh)?));
    let (judged, reply) = judged(&context.server, passed.await?);
    let to_call = |call: ToolCall| ModelToolCall { name: call.name, args: RawJson::of(call.arguments) };
    let response = reply.map(|Reply { text, thinking, calls, .. }| ModelReply {
        text,
        thinking,
        tool_calls: calls.into_iter().map(to_call).collect(),
    });
    Ok(AfterModelResponse { judged, response })
}

pub(super) async fn event(context: RequestContext, event: EventRequest) -> ApiResult<EventResponse> {
    let scope = context.scope(event.principal, event.session)?;
    let message = event.message.unwrap_or_default();
    if message.len() > EVENT_BYTES {
        return Err(
            Code::TooLarge.because(format!("an event's message may have at most {EVENT_BYTES} bytes"))
        );
    }
    context.at_gate(move |gate, _, _| Ok(gate.report(&scope, &event.name.0, &message)?)).await?;
    Ok(EventResponse { recorded: true })
}

fn judged<T>(server: &Server, (passage, trace): (Passage<T>, Trace)) -> (SeamVerdict, Option<T>) {
    let (verdict, message, approval, released) = match passage {
        Passage::Released(value) => ("allow", String::new(), None, Some(value.into_inner())),
        Passage::Denied { message } => ("deny", message, None, None),
        Passage::Paused { approval, message, .. } => {
            server.paused.notify_one();
            ("pause", message, Some(approval), None)
        }
    };
    (SeamVerdict { verdict, message, approval, decisions: summarize(trace.decisions) }, released)
}
