//! The link between a call in flight and the client that made it.

use std::sync::{Arc, Mutex};

use serde_json::{Map, Value};
use tokio::sync::{mpsc, oneshot};

use super::Answer;
use crate::contract::{Principal, lock};

/// Progress and log messages past this many unread are dropped.
const MAX_QUEUED_MESSAGES: usize = 256;

type Inputs = Map<String, Value>;

/// A message that a server sends during a call, other than its result. No policy has judged it.
pub(crate) enum ServerMessage {
    Progress(Value),
    Log(Value),
    /// Elicitation requests by key, and the channel for their answers.
    Ask(Inputs, oneshot::Sender<Result<Inputs, String>>),
}

/// The client behind a call. It receives the server's messages during the call, and the full answer.
pub(crate) struct Caller {
    pub(super) principal: Principal,
    /// Distinguishes the principal's clients from each other.
    pub(super) client: String,
    /// The `_meta` that describes the client in each request of the stateless protocol.
    pub(super) meta: Inputs,
    messages: mpsc::Sender<ServerMessage>,
    answer: Mutex<Option<Answer>>,
}

impl Caller {
    pub(crate) fn new(
        principal: Principal,
        client: String,
        meta: Inputs,
    ) -> (Arc<Self>, mpsc::Receiver<ServerMessage>) {
        let (messages, receiver) = mpsc::channel(MAX_QUEUED_MESSAGES);
        (Arc::new(Self { principal, client, meta, messages, answer: Mutex::default() }), receiver)
    }

    /// What the server answered, before any policy has seen it.
    pub(crate) fn take_answer(&self) -> Option<Answer> {
        lock(&self.answer).take()
    }

    pub(super) fn set_answer(&self, answer: Answer) {
        *lock(&self.answer) = Some(answer);
    }

    pub(super) fn notify(&self, aside: ServerMessage) {
        let _ = self.messages.try_send(aside);
    }

    pub(super) async fn ask(caller: Option<&Self>, requests: Inputs) -> Result<Inputs, String> {
        if requests
            .values()
            .any(|request| request.get("method").is_none_or(|name| name != "elicitation/create"))
        {
            return Err("seamgate passes on only elicitation; it cannot govern sampling or roots".into());
        }
        let nobody = || "there is no one client to put the question to".to_owned();
        let (reply, replied) = oneshot::channel();
        caller
            .ok_or_else(nobody)?
            .messages
            .send(ServerMessage::Ask(requests, reply))
            .await
            .map_err(|_| nobody())?;
        replied.await.map_err(|_| nobody())?
    }
}
