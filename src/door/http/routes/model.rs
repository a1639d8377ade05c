//! The model seams, and a host's own events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calls::{Ruled, ruled};
use crate::contract::limits::{CALLS_PER_REPLY, EVENT_BYTES};
use crate::contract::{Message, Reply, ToolCall, Usage};
use crate::door::http::Server;
use crate::door::http::auth::Whom;
use crate::door::http::body::{Name, Raw};
use crate::door::http::problem::Code;
use crate::door::http::table::{Answer, Visit};
use crate::gate::{Passage, Prompt, Trace, Turn};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BeforeModel {
    model: Name,
    system: Option<String>,
    /// Only those since the model's last reply.
    messages: Vec<Said>,
    tools: Option<Vec<String>>,
    temperature: Option<f64>,
    max_output_tokens: Option<u32>,
    session: Option<Name>,
    principal: Option<Whom>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Said {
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
struct Request {
    system: String,
    messages: Vec<Said>,
    tools: Vec<String>,
    temperature: Option<f64>,
    max_output_tokens: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AfterModel {
    model: Name,
    text: Option<String>,
    thinking: Option<String>,
    tool_calls: Option<Vec<Asked>>,
    usage: Option<Tokens>,
    /// Whether the reply was cut off.
    truncated: Option<bool>,
    session: Option<Name>,
    principal: Option<Whom>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Asked {
    name: String,
    /// An object, or a string with the JSON text that the model wrote.
    args: Option<Raw>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Tokens {
    input_tokens: u64,
    output_tokens: u64,
}

#[derive(Serialize, JsonSchema)]
struct Response {
    text: String,
    thinking: String,
    tool_calls: Vec<Asked>,
}

#[derive(Serialize, JsonSchema)]
struct Judged {
    /// `allow`, `pause` or `deny`.
    verdict: &'static str,
    /// Why it is paused or denied. It is empty when allowed.
    message: String,
    approval: Option<String>,
    decisions: Vec<Ruled>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct JudgedRequest {
    #[serde(flatten)]
    judged: Judged,
    /// When allowed: what to send, after the policies' edits.
    request: Option<Request>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct JudgedResponse {
    #[serde(flatten)]
    judged: Judged,
    /// When allowed: what to use, after the policies' edits.
    response: Option<Response>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Event {
    name: Name,
    message: Option<String>,
    session: Option<Name>,
    principal: Option<Whom>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Recorded {
    recorded: bool,
}

pub(super) async fn before(visit: Visit, asked: BeforeModel) -> Answer<JudgedRequest> {
    let scope = visit.scope(asked.principal, asked.session)?;
    let message = |Said { role, tool, text }| match role {
        Role::User => Message::user(text),
        Role::Tool => Message::tool(&ToolCall::new("", tool.unwrap_or_default(), ""), text, false),
    };
    let prompt = Prompt {
        system: asked.system.unwrap_or_default(),
        messages: asked.messages.into_iter().map(message).collect(),
        tools: asked.tools.unwrap_or_default(),
        temperature: asked.temperature,
        max_output_tokens: asked.max_output_tokens,
        ..Prompt::default()
    };
    let passed = visit.at_gate(move |gate, _, _| Ok(gate.before_model(&scope, &asked.model.0, prompt)?));
    let (judged, prompt) = judged(&visit.server, passed.await?);
    let said = |message| match message {
        Message::Tool { tool, text, .. } => Said { role: Role::Tool, tool: Some(tool), text },
        other => Said { role: Role::User, tool: None, text: other.text().into() },
    };
    let request =
        prompt.map(|Prompt { system, messages, tools, temperature, max_output_tokens, .. }| Request {
            system,
            messages: messages.into_iter().map(said).collect(),
            tools,
            temperature,
            max_output_tokens,
        });
    Ok(JudgedRequest { judged, request })
}

pub(super) async fn after(visit: Visit, given: AfterModel) -> Answer<JudgedResponse> {
    let scope = visit.scope(given.principal, given.session)?;
    let calls = given.tool_calls.unwrap_or_default();
    if calls.len() > CALLS_PER_REPLY {
        return Err(Code::TooLarge.because(format!("a reply may have at most {CALLS_PER_REPLY} tool calls")));
    }
    let call = |Asked { name, args }| ToolCall::new("", name, args.map_or("{}".into(), |args| args.text()));
    let reply = Reply {
        thinking: given.thinking.unwrap_or_default(),
        calls: calls.into_iter().map(call).collect(),
        usage: given.usage.map(|used| Usage::new(used.input_tokens, used.output_tokens)).unwrap_or_default(),
        truncated: given.truncated.unwrap_or_default(),
        ..Reply::new(given.text.unwrap_or_default())
    };
    let passed =
        visit.at_gate(move |gate, _, _| Ok(gate.after_model(&scope, &given.model.0, reply, Turn::Fresh)?));
    let (judged, reply) = judged(&visit.server, passed.await?);
    let asked = |call: ToolCall| Asked { name: call.name, args: Raw::of(call.arguments) };
    let response = reply.map(|Reply { text, thinking, calls, .. }| Response {
        text,
        thinking,
        tool_calls: calls.into_iter().map(asked).collect(),
    });
    Ok(JudgedResponse { judged, response })
}

pub(super) async fn event(visit: Visit, event: Event) -> Answer<Recorded> {
    let (scope, message) = (visit.scope(event.principal, event.session)?, event.message.unwrap_or_default());
    if message.len() > EVENT_BYTES {
        return Err(
            Code::TooLarge.because(format!("an event's message may have at most {EVENT_BYTES} bytes"))
        );
    }
    visit.at_gate(move |gate, _, _| Ok(gate.report(&scope, &event.name.0, &message)?)).await?;
    Ok(Recorded { recorded: true })
}

fn judged<T>(server: &Server, (passage, trace): (Passage<T>, Trace)) -> (Judged, Option<T>) {
    let (verdict, message, approval, released) = match passage {
        Passage::Released(value) => ("allow", String::new(), None, Some(value.into_inner())),
        Passage::Denied { message } => ("deny", message, None, None),
        Passage::Paused { approval, message, .. } => {
            server.paused.notify_one();
            ("pause", message, Some(approval), None)
        }
    };
    (Judged { verdict, message, approval, decisions: ruled(trace.decisions) }, released)
}
