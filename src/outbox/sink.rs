//! Delivering a message to a webhook or to a program.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::signature;
use crate::net;
use crate::tool::{CommandTool, Secrets};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// Where requests for approval, alerts or checkpoints are sent. A delivery may take ten seconds.
#[derive(Clone)]
#[must_use]
pub struct Sink {
    target: Target,
    /// The environment variable that holds the secret for signing.
    secret_variable: Option<String>,
    is_for_slack: bool,
}

#[derive(Clone)]
enum Target {
    Webhook { url: String, headers: BTreeMap<String, String> },
    Command(CommandTool),
}

impl Sink {
    /// Posts each message. `${NAME}` in the URL or a header is that environment variable.
    pub fn webhook(url: impl Into<String>, headers: impl IntoIterator<Item = (String, String)>) -> Self {
        Self::to(Target::Webhook { url: url.into(), headers: headers.into_iter().collect() })
    }

    /// Runs a program with each message on its stdin.
    pub fn command(command: CommandTool) -> Self {
        Self::to(Target::Command(command))
    }

    fn to(target: Target) -> Self {
        Self { target, secret_variable: None, is_for_slack: false }
    }

    /// Signs what a webhook posts about approvals and alerts, as Standard Webhooks does. The environment
    /// variable holds the secret: `whsec_`, and at least 24 bytes in base64.
    pub fn signed_with(self, secret_variable: impl Into<String>) -> Self {
        Self { secret_variable: Some(secret_variable.into()), ..self }
    }

    /// Sends approvals and alerts as messages for one of Slack's incoming webhooks.
    pub fn for_slack(self) -> Self {
        Self { is_for_slack: true, ..self }
    }

    pub(super) fn is_for_slack(&self) -> bool {
        self.is_for_slack
    }

    /// `id` identifies the message, and must be the same for each retry.
    pub(super) async fn send_json(&self, id: &str, message: &Value) -> Result<(), String> {
        let text = format!("{message}\n");
        let mut signed = Vec::new();
        if let Some(variable) = &self.secret_variable {
            let secret = Secrets::default().read(variable).map_err(|error| error.message)?;
            signed.extend(signature::headers(&secret, id, &text).ok_or_else(|| {
                format!("{variable} must hold `whsec_` and at least 24 bytes in base64, as from `openssl rand -base64 32`")
            })?);
        }
        self.send_with(&text, "application/json", &signed).await
    }

    pub(super) async fn send(&self, message: &str, content_type: &str) -> Result<(), String> {
        self.send_with(message, content_type, &[]).await
    }

    async fn send_with(
        &self,
        message: &str,
        content_type: &str,
        signed: &[(&str, String)],
    ) -> Result<(), String> {
        let sending = async {
            match &self.target {
                Target::Command(command) => {
                    command.run(message, None).await.map(drop).map_err(|error| error.message)
                }
                Target::Webhook { url, headers } => {
                    post(url, headers, message.into(), content_type, signed).await
                }
            }
        };
        in_time(sending).await
    }

    /// Sends a binary message, which only a webhook can receive.
    pub(super) async fn send_bytes(&self, message: Vec<u8>, content_type: &str) -> Result<(), String> {
        let Target::Webhook { url, headers } = &self.target else { return Err("it has no URL".into()) };
        in_time(post(url, headers, message, content_type, &[])).await
    }
}

async fn in_time(sending: impl Future<Output = Result<(), String>>) -> Result<(), String> {
    tokio::time::timeout(TIMEOUT, sending)
        .await
        .unwrap_or_else(|_| Err(format!("no answer within {TIMEOUT:?}")))
}

/// Prints no fields, because a webhook's URL and headers often contain secrets.
impl std::fmt::Debug for Sink {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Sink").finish_non_exhaustive()
    }
}

async fn post(
    url: &str,
    headers: &BTreeMap<String, String>,
    message: Vec<u8>,
    content_type: &str,
    signed: &[(&str, String)],
) -> Result<(), String> {
    let mut secrets = Secrets::default();
    let mut expand = |template| secrets.expand(template).map_err(|error| error.message);
    // Each header takes the place of an earlier one with its name.
    let mut all = HeaderMap::new();
    let mut set = |name: &str, value: &str| {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        header
            .map(|(name, value)| drop(all.insert(name, value)))
            .ok_or(format!("the header {name:?} is not valid"))
    };
    set(CONTENT_TYPE.as_str(), content_type)?;
    headers.iter().try_for_each(|(name, value)| set(name, &expand(value)?))?;
    signed.iter().try_for_each(|(name, value)| set(name, value))?;
    let request = net::client().map_err(|error| error.to_string())?.post(expand(url)?).headers(all);
    let status = request.body(message).send().await.map_err(net::cause)?.status();
    if status.is_success() { Ok(()) } else { Err(format!("the webhook answered HTTP {status}")) }
}
