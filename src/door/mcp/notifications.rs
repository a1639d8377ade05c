//! Turning changes into notifications for a client.

use rmcp::model::ServerNotification;
use serde_json::json;
use tokio::sync::broadcast::{self, error::RecvError};

use crate::tool::mcp::Change;

/// The next notification for a client that has subscribed to the resources that `wants` accepts.
pub(super) async fn next(
    client_changes: &mut broadcast::Receiver<Change>,
    wants: impl Fn(&str) -> bool,
) -> Option<ServerNotification> {
    let notification = loop {
        break match client_changes.recv().await {
            Ok(Change::Tools) | Err(RecvError::Lagged(_)) => {
                json!({"method": "notifications/tools/list_changed"})
            }
            Ok(Change::Prompts) => json!({"method": "notifications/prompts/list_changed"}),
            Ok(Change::Resources) => json!({"method": "notifications/resources/list_changed"}),
            Ok(Change::Resource(uri)) if wants(&uri) => {
                json!({"method": "notifications/resources/updated", "params": {"uri": uri}})
            }
            Ok(Change::Resource(_)) => continue,
            Err(RecvError::Closed) => return None,
        };
    };
    serde_json::from_value(notification).ok()
}
