//! The route to which Slack sends each press of a button. Slack's signature takes the place of a token.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::routing::post;
use axum::{Extension, Router};

use super::Server;
use super::lanes::{Lane, holder};
use super::problem::{ApiResult, Code, Problem};
use super::rate::Peer;
use crate::contract::Principal;
use crate::contract::fair::Holder;
use crate::contract::limits::SLACK_REQUEST_BYTES;
use crate::gate::Gate;

pub(super) fn router(server: &Arc<Server>) -> Router {
    Router::new().route("/slack/actions", post(receive)).with_state(Arc::clone(server))
}

/// Slack shows an error unless it gets an empty 200 within three seconds. A correctly signed press therefore
/// gets a 200 even if its answer is refused, and the user is told the reason in a Slack message.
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
    let timestamp = header("x-slack-request-timestamp");
    let signature = header("x-slack-signature");
    let sender = Holder::new(Lane::Credentials, peer);
    let (body, _memory) = server.body_reader.read_unauthenticated(sender, body, SLACK_REQUEST_BYTES).await?;

    let checker = app.clone();
    let check = move |gate: &Gate| {
        checker.receive(gate, &timestamp, &signature, &body).map_err(|error| match Problem::from(error) {
            Problem { code: Code::Forbidden, message, .. } => Code::Unauthenticated.because(message),
            problem => problem,
        })
    };
    let checked =
        server.rate_limits.authenticate(peer, server.lanes.run(Lane::Credentials, sender, check)).await;
    let Some(press) = checked.inspect_err(|problem| server.note_detail(problem))? else { return Ok(()) };

    let press = Arc::new(press);
    let slack = holder(&Principal::new("Slack"));
    let answerer = app.clone();
    let pressed = Arc::clone(&press);
    let answer = move |gate: &Gate| Ok(answerer.answer(gate, &pressed)?);
    if let Err(problem) = server.lanes.run(Lane::Control, slack, answer).await {
        server.note_detail(&problem);
        server.tasks.clone().spawn(async move {
            let sent = app.explain(&press, &problem.message).await;
            sent.unwrap_or_else(|cause| {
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
