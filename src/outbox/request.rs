//! Linking to and reading a request for approval, for both webhooks and Slack.

use crate::gate::Gate;
use crate::ledger::Approval;

/// The console's path for a request. It must never change, because links to it are kept in people's mail.
pub(crate) fn request_path(id: &str) -> String {
    format!("/console/requests/{id}")
}

pub(super) fn request_url(console: Option<&String>, id: &str) -> Option<String> {
    console.map(|origin| format!("{origin}{}", request_path(id)))
}

/// `None` if the request has been erased.
pub(super) async fn read_approval(gate: &Gate, id: &str) -> Result<Option<Approval>, String> {
    let id = id.to_owned();
    let read = gate.blocking(move |gate| gate.store().read_once(|tx| tx.approval(&id)));
    read.await.flatten().map_err(|error| error.to_string())
}
