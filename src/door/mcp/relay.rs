//! Passing on what a server says during a call, once `after_tool` has seen it.

#![expect(deprecated, reason = "log messages are deprecated, and servers still send them")]

use rmcp::RoleServer;
use rmcp::model::{LoggingLevel, ServerNotification, ServerRequest};
use rmcp::service::RequestContext;
use serde_json::{Map, Value, json};

use super::Requester;
use super::call::GovernedCall;
use crate::contract::{Result, json};

/// The client, for the length of one request.
pub(super) struct Client {
    pub context: RequestContext<RoleServer>,
    pub requester: Requester,
    /// Distinguishes this client from the others.
    pub key: String,
    /// The least severe log message that it wants, if it wants any.
    pub log_level: Option<LoggingLevel>,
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

    /// The `_meta` that describes this client to a server that uses the stateless protocol. No other part of
    /// the client's `_meta` is forwarded.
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

    pub(super) async fn progress(&self, call: &GovernedCall, sent: Value) {
        let Some(token) = self.context.meta.get_progress_token() else { return };
        let mut params = pick(&sent, &["progress", "total"]);
        params.insert("progressToken".into(), json::of(&token));
        if let Some(message) = sent.get("message") {
            params.extend(call.screen_json(message).await.ok().map(|shown| ("message".into(), shown)));
        }
        self.notify("notifications/progress", params).await;
    }

    pub(super) async fn log(&self, call: &GovernedCall, sent: Value) {
        let level =
            sent.get("level").and_then(|level| serde_json::from_value::<LoggingLevel>(level.clone()).ok());
        if level.zip(self.log_level).is_none_or(|(level, wanted)| (level as u8) < wanted as u8) {
            return;
        }
        if let Ok(Value::Object(mut params)) =
            call.screen_json(&pick(&sent, &["logger", "data"]).into()).await
        {
            params.extend(pick(&sent, &["level"]));
            self.notify("notifications/message", params).await;
        }
    }

    /// Passes a server's elicitations through the policies. An error is sent to the server, so it never
    /// includes a policy's reasons.
    pub(super) async fn screen_questions(
        &self,
        call: &GovernedCall,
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
            let shown = call.screen_json(&params).await.map_err(|_| "policy withheld the question")?;
            screened.insert(key, json!({"method": "elicitation/create", "params": shown}));
        }
        Ok(screened)
    }

    /// Sends each elicitation to a client that uses the handshake protocol, and collects the answers.
    pub(super) async fn ask(
        &self,
        call: &GovernedCall,
        questions: Map<String, Value>,
    ) -> Result<Map<String, Value>, String> {
        let mut answers = Map::new();
        for (key, question) in questions {
            let question: ServerRequest =
                serde_json::from_value(question).map_err(|_| "the question is malformed")?;
            let answered = call.ended.run_until_cancelled(self.context.peer.send_request(question));
            let answer = self.context.ct.run_until_cancelled(answered).await.flatten().and_then(Result::ok);
            answers.insert(key, json::of(&answer.ok_or("the client gave no answer")?));
        }
        Ok(answers)
    }
}
