//! One line of `policy eval`. Its keys are those of the policies' `input`, and most may be left out.

use std::collections::BTreeMap;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::contract::text::time_or_day;
use crate::contract::{Principal, Seam, ToolResult, json};
use crate::gate::{AssumedState, CallRequest, Trial};

/// Values by collection and key.
type State = BTreeMap<String, Map<String, Value>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Line {
    /// The other keys determine the seam. If this one is given, it must agree with them.
    seam: Option<Seam>,
    pub principal: Option<String>,
    agent: Option<String>,
    now: Option<String>,
    pub session: Option<Session>,
    #[serde(default)]
    state: State,

    pub tool: Option<String>,
    /// Kept as text, so that the gate sees what a model would have sent.
    args: Option<Box<RawValue>>,
    cwd: Option<PathBuf>,
    /// The result of each of the tool's look-ups, since no tool runs here.
    #[serde(default)]
    lookups: Map<String, Value>,
    result: Option<Value>,

    model: Option<String>,
    request: Option<Request>,
    response: Option<Response>,
    event: Option<Event>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Session {
    id: Option<String>,
    state: State,
    tools: BTreeMap<String, u64>,
    pub user_messages: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenResult {
    text: Option<String>,
    json: Option<Value>,
    #[serde(default)]
    is_error: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    system: String,
    messages: Vec<Message>,
    tools: Vec<String>,
    temperature: Option<f64>,
    max_output_tokens: Option<u32>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Message {
    role: Role,
    tool: String,
    text: String,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    #[default]
    User,
    Tool,
    Context,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Response {
    text: String,
    thinking: String,
    tool_calls: Vec<ToolCall>,
    usage: Usage,
    truncated: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct ToolCall {
    name: String,
    #[serde(default)]
    args: Map<String, Value>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Usage {
    input_tokens: u64,
    output_tokens: u64,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Event {
    kind: String,
    status: String,
    seam: String,
    verdict: String,
    name: String,
    message: String,
    tool: String,
    rules: Vec<String>,
    rule_ids: Vec<String>,
    reasons: Vec<String>,
}

pub(super) fn time(text: &str) -> Result<DateTime<Utc>, &'static str> {
    time_or_day(text).ok_or("write a time like 2026-03-01T09:30:00Z, or a day like 2026-03-01")
}

impl Line {
    pub(super) fn arguments(&self) -> &str {
        self.args.as_ref().map_or("{}", |args| args.get())
    }

    pub(super) fn now(&self) -> Result<Option<DateTime<Utc>>, String> {
        self.now.as_deref().map(time).transpose().map_err(|remedy| format!("`now` is not a time; {remedy}"))
    }

    /// `model` is the name that the model seams see, unless the line gives one.
    pub(super) fn trial(&self, model: &str) -> Result<Trial, String> {
        let model = json!({"name": self.model.as_deref().unwrap_or(model)});
        let is_about_a_tool =
            self.args.is_some() || self.cwd.is_some() || self.result.is_some() || !self.lookups.is_empty();
        let (seam, trial) = match (&self.tool, &self.request, &self.response, &self.event) {
            (Some(_), None, None, None) => match &self.result {
                Some(result) => (Seam::AfterTool, Trial::Result(tool_result(result)?)),
                None => (Seam::BeforeTool, Trial::Call),
            },
            (None, ..) if is_about_a_tool => return Err("missing field `tool`".into()),
            (None, Some(request), None, None) => (
                Seam::BeforeModel,
                Trial::Fields(Seam::BeforeModel, json!({"model": model, "request": request})),
            ),
            (None, None, Some(response), None) => (
                Seam::AfterModel,
                Trial::Fields(Seam::AfterModel, json!({"model": model, "response": response})),
            ),
            (None, None, None, Some(event)) => {
                (Seam::OnEvent, Trial::Fields(Seam::OnEvent, json!({"event": event})))
            }
            _ => return Err("it needs exactly one of `tool`, `request`, `response` and `event`".into()),
        };
        match self.seam.filter(|named| *named != seam) {
            None => Ok(trial),
            Some(named) => {
                Err(format!("its keys are those of {seam}; a line for {named} has {}", keys_of(named)))
            }
        }
    }

    pub(super) fn request(&self, principal: Principal) -> CallRequest {
        let request = CallRequest::new(principal, self.tool.clone().unwrap_or_default(), self.arguments())
            .in_folder(self.cwd.clone())
            .with_lookups(self.lookups.clone())
            .by_agent(self.agent.clone());
        match &self.session {
            Some(session) => request.session(session.id.as_deref().unwrap_or("eval")),
            None => request,
        }
    }

    pub(super) fn past(&self) -> AssumedState {
        let object = |value: Value| value.as_object().cloned().unwrap_or_default();
        let session = self.session.as_ref();
        AssumedState {
            session_state: object(json::of(&session.map(|session| &session.state))),
            session_tools: object(json::of(&session.map(|session| &session.tools))),
            tenant_state: object(json::of(&self.state)),
        }
    }
}

fn keys_of(seam: Seam) -> &'static str {
    match seam {
        Seam::BeforeModel => "`request`",
        Seam::AfterModel => "`response`",
        Seam::BeforeTool => "`tool` and no `result`",
        Seam::AfterTool => "`tool` and `result`",
        Seam::OnEvent => "`event`",
    }
}

fn tool_result(written: &Value) -> Result<ToolResult, String> {
    const SHAPE: &str =
        r#"`result` is text, or like {"text": "…", "is_error": true} or {"json": {"total": 80}}"#;
    if let Value::String(text) = written {
        return Ok(ToolResult::new(text));
    }
    let WrittenResult { text, json, is_error } =
        WrittenResult::deserialize(written).map_err(|error| format!("{error}; {SHAPE}"))?;
    let text = text.or(json.map(|json| json.to_string())).unwrap_or_default();
    Ok(ToolResult { is_error, ..ToolResult::new(text) })
}
