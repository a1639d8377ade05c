//! A Slack app: one message for each request for approval, which is kept up to date.

mod buttons;
mod message;

use std::collections::BTreeMap;

#[cfg(feature = "server")]
pub(crate) use buttons::Press;
#[cfg(all(fuzzing, seamgate_targets))]
pub(crate) use buttons::fuzzing;
pub(super) use message::{Request, alert};
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::read_approval;
use super::sink::TIMEOUT;
use crate::audit::Record;
use crate::contract::Principal;
use crate::contract::limits::SLACK_ANSWER_BYTES;
use crate::contract::text::clipped;
use crate::gate::Gate;
use crate::ledger::{ApprovalEvent, ApprovalStatus};
use crate::net;
use crate::tool::Secrets;

#[derive(Debug, Clone)]
pub(crate) struct App {
    pub api_url: String,
    /// The environment variables that hold the bot's token and the app's signing secret.
    pub token_variable: String,
    pub signing_secret_variable: String,
    /// Each tenant's channel. The requests of other tenants are not posted.
    pub channels: BTreeMap<String, String>,
    /// The principal for each Slack user id.
    pub users: BTreeMap<String, Principal>,
}

/// Slack answers 200 for most failures too.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    ok: bool,
    error: String,
    channel: String,
    ts: String,
}

impl App {
    /// Posts or updates the message for the request that `record` is about, so that it shows the request's
    /// current state.
    pub(super) async fn show(
        &self,
        gate: &Gate,
        record: &Record,
        console: Option<&String>,
    ) -> Result<(), String> {
        let id = record.entry.approval.clone().unwrap_or_default();
        let Some(approval) = read_approval(gate, &id).await? else { return Ok(()) };
        let Some(channel) = self.channels.get(&approval.principal.tenant) else { return Ok(()) };
        let request = Request::new(&approval, console).with_buttons().with_outcome(gate).await?;
        let is_pending = approval.status == ApprovalStatus::Pending;

        let read = gate.blocking(move |gate| gate.store().read_once(|tx| tx.slack_message(&id)));
        let Some((channel, ts)) = read.await.flatten().map_err(|error| error.to_string())? else {
            if !is_pending {
                return Ok(());
            }
            let posted = self
                .call("chat.postMessage", request.message(), json!({"channel": channel}))
                .await?
                .success()?;
            let id = approval.id.clone();
            let message = (posted.channel, posted.ts);
            let save =
                gate.blocking(move |gate| gate.store().write(|tx| tx.save_slack_message(&id, &message)));
            return save.await.flatten().map_err(|error| error.to_string());
        };
        let updated =
            self.call("chat.update", request.message(), json!({"channel": channel, "ts": ts})).await?;
        // Someone has deleted the message, so a retry could never succeed.
        if updated.error == "message_not_found" {
            return Ok(());
        }
        updated.success()?;
        // Editing an old message notifies nobody, so an escalation is also posted as a reply.
        if is_pending && ApprovalEvent::of(&record.entry) == Some(ApprovalEvent::Escalated) {
            let place = json!({"channel": channel, "thread_ts": ts, "reply_broadcast": true});
            self.call("chat.postMessage", request.escalation(), place).await?.success()?;
        }
        Ok(())
    }

    /// Tells only the user who pressed a button why it did nothing.
    #[cfg(feature = "server")]
    pub(crate) async fn explain(&self, press: &Press, problem: &str) -> Result<(), String> {
        let place = json!({"channel": press.channel, "user": press.user});
        self.call("chat.postEphemeral", message::notice("That was not recorded", problem), place)
            .await?
            .success()
            .map(drop)
    }

    async fn call(&self, method: &str, mut message: Value, place: Value) -> Result<Reply, String> {
        if let (Value::Object(fields), Value::Object(place)) = (&mut message, place) {
            fields.extend(place);
        }
        let token = Secrets::default().read(&self.token_variable).map_err(|error| error.message)?;
        let request = net::client()
            .map_err(|error| error.to_string())?
            .post(format!("{}/{method}", self.api_url.trim_end_matches('/')))
            .timeout(TIMEOUT)
            .bearer_auth(token.trim())
            .header(CONTENT_TYPE, "application/json; charset=utf-8");
        let response = request.body(message.to_string()).send().await.map_err(net::cause)?;
        if !response.status().is_success() {
            return Err(format!("Slack answered HTTP {}", response.status()));
        }
        let body = net::body_within(response, SLACK_ANSWER_BYTES).await?;
        serde_json::from_slice(&body)
            .map_err(|_| "the answer is not Slack's; check `approvals.slack.api_url`".into())
    }
}

impl Reply {
    fn success(self) -> Result<Self, String> {
        let remedy = match self.error.as_str() {
            _ if self.ok => return Ok(self),
            "channel_not_found" | "not_in_channel" => "; check the channel's id, and invite the app to it",
            "invalid_auth" | "not_authed" | "token_revoked" => "; check the bot's token",
            "missing_scope" => "; give the app the scope `chat:write`",
            _ => "",
        };
        Err(format!("Slack answered {:?}{remedy}", clipped(&self.error, 80)))
    }
}
