//! Passing on what a server says during a call, once `after_tool` has seen it.

#![expect(deprecated, reason = "log messages are deprecated, and servers still send them")]

use rmcp::RoleServer;
use rmcp::model::{LoggingLevel, ServerNotification, ServerRequest};
use rmcp::service::RequestContext;
use serde_json::{Map, Value, json};

use super::flight::Flight;
use super::{Requester, Stage};
use crate::contract::{Error, Result, json};
use crate::gate::CallRequest;

/// The client, for the length of one request.
pub(super) struct Client {
    pub context: RequestContext<RoleServer>,
    pub requester: Requester,
    /// Tells it from other clients.
    pub key: String,
    /// The least severe log message that it wants, if it wants any.
    pub log_level: Option<LoggingLevel>,
}

impl Stage {
    /// What may be shown of `value`. A string is judged as itself, and all else as JSON text.
    pub(super) async fn screen(&self, request: &CallRequest, value: &Value) -> Result<Value> {
        let (request, text) =
            (request.clone(), value.as_str().map_or_else(|| value.to_string(), String::from));
        let shown = self.harness.gate().blocking(move |gate| gate.screen_aside(&request, text)).await??;
        if value.is_string() {
            return Ok(shown.into());
        }
        serde_json::from_str(&shown).map_err(|_| Error::forbidden("a policy has rewritten it beyond use"))
    }
}

impl Flight {
    pub(super) async fn screen_json(&self, value: &Value) -> Result<Value> {
        self.stage.screen(&self.request, value).await
    }
}

/// The fields of `value` that have these `names`.
fn pick(value: &Value, names: &[&str]) -> Map<String, Value> {
    names.iter().filter_map(|name| Some(((*name).into(), value.get(name)?.clone()))).collect()
}

impl Client {
    pub(super) fn is_stateless(&self) -> bool {
        self.context.protocol_version().is_some_and(|version| !version.has_initialize())
    }

    fn elicitation(&self) -> Option<Value> {
        self.context.client_capabilities()?.elicitation.as_ref().map(json::of)
    }

    /// What a server of the stateless era is told of this client. Nothing else of `_meta` is passed on.
    pub(super) fn upstream_meta(&self) -> Map<String, Value> {
        let capabilities: Value =
            self.elicitation().map(|modes| ("elicitation", modes)).into_iter().collect();
        let level = self.log_level.map(|level| ("logLevel", json::of(&level)));
        let fields = [("clientCapabilities", capabilities)].into_iter().chain(level);
        fields.map(|(name, value)| (format!("io.modelcontextprotocol/{name}"), value)).collect()
    }

    async fn notify(&self, method: &str, params: Map<String, Value>) {
        if let Ok(notification) =
            serde_json::from_value::<ServerNotification>(json!({"method": method, "params": params}))
        {
            let _ = self.context.peer.send_notification(notification).await;
        }
    }

    pub(super) async fn progress(&self, flight: &Flight, sent: Value) {
        let Some(token) = self.context.meta.get_progress_token() else { return };
        let mut params = pick(&sent, &["progress", "total"]);
        params.insert("progressToken".into(), json::of(&token));
        if let Some(message) = sent.get("message") {
            params.extend(flight.screen_json(message).await.ok().map(|shown| ("message".into(), shown)));
        }
        self.notify("notifications/progress", params).await;
    }

    pub(super) async fn log(&self, flight: &Flight, sent: Value) {
        let level =
            sent.get("level").and_then(|level| serde_json::from_value::<LoggingLevel>(level.clone()).ok());
        if level.zip(self.log_level).is_none_or(|(level, wanted)| (level as u8) < wanted as u8) {
            return;
        }
        if let Ok(Value::Object(mut params)) =
            flight.screen_json(&pick(&sent, &["logger", "data"]).into()).await
        {
            params.extend(pick(&sent, &["level"]));
            self.notify("notifications/message", params).await;
        }
    }

    /// The error goes to the server, so it gives no policy's reasons.
    pub(super) async fn screen_questions(
        &self,
        flight: &Flight,
        questions: Map<String, Value>,
    ) -> Result<Map<String, Value>, String> {
        let modes = self.elicitation().ok_or("the client does not take elicitations")?;
        let mut screened = Map::new();
        for (key, question) in questions {
            let params = question.get("params").unwrap_or(&Value::Null);
            let takes = match params.get("mode").and_then(Value::as_str) {
                Some("url") => modes.get("url").is_some(),
                _ => modes.get("form").is_some() || modes.get("url").is_none(),
            };
            if !takes {
                return Err("the client does not take that mode of elicitation".into());
            }
            let params = pick(params, &["mode", "message", "requestedSchema", "url", "elicitationId"]).into();
            let shown = flight.screen_json(&params).await.map_err(|_| "policy withheld the question")?;
            screened.insert(key, json!({"method": "elicitation/create", "params": shown}));
        }
        Ok(screened)
    }

    /// Puts each question to a client of the handshake era.
    pub(super) async fn ask(
        &self,
        flight: &Flight,
        questions: Map<String, Value>,
    ) -> Result<Map<String, Value>, String> {
        let mut answers = Map::new();
        for (key, question) in questions {
            let question: ServerRequest =
                serde_json::from_value(question).map_err(|_| "the question is malformed")?;
            let answered = flight.ended.run_until_cancelled(self.context.peer.send_request(question));
            let answer = self.context.ct.run_until_cancelled(answered).await.flatten().and_then(Result::ok);
            answers.insert(key, json::of(&answer.ok_or("the client gave no answer")?));
        }
        Ok(answers)
    }
}
