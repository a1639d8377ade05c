//! The route to which Slack sends each press of a button. Slack's signature takes the place of a token.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::routing::post;
use axum::{Extension, Router};

use super::Server;
use super::lanes::{Lane, holder};
use super::problem::{Code, Problem};
use super::rate::Peer;
use super::table::ApiResult;
use crate::contract::Principal;
use crate::contract::fair::Holder;
use crate::contract::limits::SLACK_REQUEST_BYTES;
use crate::gate::Gate;

pub(super) fn router(server: &Arc<Server>) -> Router {
    Router::new().route("/slack/actions", post(receive)).with_state(Arc::clone(server))
}

/// Slack shows an error unless it has an empty 200 within three seconds. So a press that is genuine gets
/// that even if it is refused, and its user is then told why in a message.
async fn receive(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> ApiResult<()> {
    let app = server.harness.slack().cloned();
    let app = app.ok_or_else(|| Code::NotFound.because("this server has no `[approvals.slack]`"))?;
    let (parts, body) = request.into_parts();
    let header =
        |name| parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned();
    let (timestamp, signature) = (header("x-slack-request-timestamp"), header("x-slack-signature"));
    let sender = Holder::new(Lane::Credentials, peer);
    let (body, _memory) = server.body_reader.read_from_stranger(sender, body, SLACK_REQUEST_BYTES).await?;

    let checker = app.clone();
    let check = move |gate: &Gate| {
        checker.receive(gate, &timestamp, &signature, &body).map_err(|error| match Problem::from(error) {
            Problem { code: Code::Forbidden, message, .. } => Code::Unauthenticated.because(message),
            problem => problem,
        })
    };
    let checked = server.rates.authenticate(peer, server.lanes.run(Lane::Credentials, sender, check)).await;
    let Some(press) = checked.inspect_err(|problem| server.note_detail(problem))? else { return Ok(()) };

    let (press, slack) = (Arc::new(press), holder(&Principal::new("Slack")));
    let (answerer, pressed) = (app.clone(), Arc::clone(&press));
    let answer = move |gate: &Gate| Ok(answerer.answer(gate, &pressed)?);
    if let Err(problem) = server.lanes.run(Lane::Control, slack, answer).await {
        server.note_detail(&problem);
        server.tasks.clone().spawn(async move {
            let told = app.explain(&press, &problem.message).await;
            told.unwrap_or_else(|cause| {
                server.warn(format!("a Slack user could not be told of a refusal: {cause}"))
            });
        });
    }
    Ok(())
}

impl Server {
    fn note_detail(&self, problem: &Problem) {
        problem.detail.iter().for_each(|detail| self.warn(format!("POST /slack/actions: {detail}")));
    }
}
