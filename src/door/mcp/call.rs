//! A governed call that is under way, and the MCP response that is made from its result.

use std::sync::Arc;

use rmcp::ErrorData;
use rmcp::model::ErrorCode;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Snapshot;
use crate::contract::Result;
use crate::gate::{CallRequest, CallResult, CallStatus};
use crate::tool::mcp::{Caller, Definition, ServerMessage, rebuild};

/// The error code for a denial or a pause in methods whose result has no `isError`. It is outside the
/// reserved range.
pub(super) const REFUSED: ErrorCode = ErrorCode(-31000);

/// A client's request, expressed as a tool call.
pub(super) struct ClientRequest {
    pub tool: String,
    pub args: Value,
    pub is_tool_call: bool,
    /// The `requestState` and `inputResponses` of a request that answers an elicitation.
    pub state: Option<String>,
    pub answers: Value,
}

pub(super) struct GovernedCall {
    pub snapshot: Arc<Snapshot>,
    pub request: CallRequest,
    /// Cancelled once the call has ended.
    pub ended: CancellationToken,
    pub definition: Option<Definition>,
    pub caller: Arc<Caller>,
    pub server_messages: mpsc::Receiver<ServerMessage>,
    pub task: JoinHandle<CallResult>,
    pub _cancels: DropGuard,
}

impl GovernedCall {
    pub(super) async fn screen_json(&self, value: &Value) -> Result<Value> {
        self.snapshot.screen(&self.request, value).await
    }

    pub(super) async fn answer(
        &self,
        incoming: &ClientRequest,
        result: CallResult,
    ) -> Result<Value, ErrorData> {
        let CallResult { status, message, .. } = result;
        let failed = status != CallStatus::Done;
        let is_released = matches!(status, CallStatus::Done | CallStatus::Failed);
        let answer = self.caller.take_answer().filter(|_| is_released);
        let extra = match answer.as_ref().filter(|answer| answer.survives_in(&message)) {
            Some(crate::tool::mcp::Answer { extra: Some(extra), .. }) => self.screen_json(extra).await.ok(),
            _ => None,
        };
        if let Some(code) = answer.as_ref().and_then(|answer| answer.error_code()) {
            return Err(ErrorData::new(ErrorCode(code), message, extra));
        }
        match self.definition.as_ref().filter(|_| is_released) {
            _ if failed && !incoming.is_tool_call => Err(ErrorData::new(REFUSED, message, None)),
            None => Ok(json!({"content": [{"type": "text", "text": message}], "isError": failed})),
            Some(definition) => {
                let mut result = rebuild(definition, &incoming.args, &message, failed, answer.as_ref());
                if let (Some(fields), Some(meta @ Value::Object(_))) = (result.as_object_mut(), extra) {
                    fields.insert("_meta".into(), meta);
                }
                Ok(result)
            }
        }
    }
}
