//! A loopback stand-in for a provider, which plays back prepared responses.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::http::{HeaderMap, Response, Uri};
use futures_util::{StreamExt, stream};
use seamgate::{Anthropic, Delta, Message, Model, ModelError, ModelRequest, OpenAi, Reply};
use serde_json::Value;

pub(crate) const KEY: &str = "sk-not-a-real-key";

pub(crate) struct Mock {
    pub(crate) url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

#[derive(Clone)]
pub(crate) struct Seen {
    pub(crate) uri: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Value,
}

impl Mock {
    pub(crate) async fn start(responses: impl IntoIterator<Item = Response<Body>>) -> Self {
        let responses = Arc::new(Mutex::new(VecDeque::from_iter(responses)));
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let app =
            axum::Router::new().fallback(move |uri: Uri, headers: HeaderMap, body: String| async move {
                let body = serde_json::from_str(&body).unwrap();
                log.lock().unwrap().push(Seen { uri: uri.to_string(), headers, body });
                responses
                    .lock()
                    .unwrap()
                    .pop_front()
                    .unwrap_or_else(|| status(418, &[], "one request too many"))
            });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async { axum::serve(listener, app).await });
        Self { url, seen }
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub(crate) fn openai(&self) -> OpenAi {
        OpenAi::new("m").base_url(format!("{}/v1", self.url)).api_key(KEY)
    }

    pub(crate) fn anthropic(&self) -> Anthropic {
        Anthropic::new("m").base_url(&self.url).api_key(KEY)
    }
}

pub(crate) fn status(code: u16, headers: &[(&str, &str)], body: &str) -> Response<Body> {
    let response =
        headers.iter().fold(Response::builder(), |response, (name, value)| response.header(*name, *value));
    response.status(code).body(body.to_owned().into()).unwrap()
}

pub(crate) fn sse(events: &[Value]) -> Response<Body> {
    let body: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    status(200, &[("content-type", "text/event-stream")], &body)
}

/// One event, and then the connection drops.
pub(crate) fn broken(event: Value) -> Response<Body> {
    let failure = stream::once(async {
        // The server flushes what it has only when the body makes it wait.
        tokio::task::yield_now().await;
        Err(std::io::Error::other("dropped"))
    });
    Response::new(Body::from_stream(stream::iter([Ok(format!("data: {event}\n\n"))]).chain(failure)))
}

/// A plain body that says "hi" on either API.
pub(crate) fn hi() -> Response<Body> {
    status(
        200,
        &[],
        r#"{"choices": [{"message": {"content": "hi"}}], "content": [{"type": "text", "text": "hi"}]}"#,
    )
}

pub(crate) fn request(messages: &[Message]) -> ModelRequest<'_> {
    let mut request = ModelRequest::default();
    request.messages = messages;
    request
}

/// Asks, and checks that the reply's text is what was streamed.
pub(crate) async fn ask(model: &dyn Model, request: &ModelRequest<'_>) -> Result<Reply, ModelError> {
    let shown = Mutex::new(String::new());
    let sink = |delta: Delta<'_>| {
        if let Delta::Text(text) = delta {
            shown.lock().unwrap().push_str(text);
        }
    };
    let reply = model.reply(request, &sink).await?;
    assert_eq!(*shown.lock().unwrap(), reply.text);
    Ok(reply)
}

pub(crate) async fn greet(model: &dyn Model) -> Result<Reply, ModelError> {
    ask(model, &request(&[Message::user("hello")])).await
}
