use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;

use crate::net;
use crate::tool::{CommandTool, Secrets};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// Where requests for approval, alerts or checkpoints are sent. A delivery may take ten seconds.
#[derive(Clone)]
#[must_use]
pub struct Sink(Target);

#[derive(Clone)]
enum Target {
    Webhook { url: String, headers: BTreeMap<String, String> },
    Command(CommandTool),
}

impl Sink {
    /// Posts each message. `${NAME}` in the URL or a header is that environment variable.
    pub fn webhook(url: impl Into<String>, headers: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(Target::Webhook { url: url.into(), headers: headers.into_iter().collect() })
    }

    /// Runs a program with each message on its stdin.
    pub fn command(command: CommandTool) -> Self {
        Self(Target::Command(command))
    }

    pub(super) async fn send(&self, message: &str, content_type: &str) -> Result<(), String> {
        let sending = async {
            match &self.0 {
                Target::Command(command) => {
                    command.run(message, None).await.map(drop).map_err(|error| error.message)
                }
                Target::Webhook { url, headers } => post(url, headers, message, content_type).await,
            }
        };
        tokio::time::timeout(TIMEOUT, sending)
            .await
            .unwrap_or_else(|_| Err(format!("no answer within {TIMEOUT:?}")))
    }
}

/// A webhook's URL and headers are often its secret.
impl std::fmt::Debug for Sink {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Sink").finish_non_exhaustive()
    }
}

async fn post(
    url: &str,
    headers: &BTreeMap<String, String>,
    message: &str,
    content_type: &str,
) -> Result<(), String> {
    let mut secrets = Secrets::default();
    let mut expand = |template| secrets.expand(template).map_err(|error| error.message);
    let mut request = net::client()
        .map_err(|error| error.to_string())?
        .post(expand(url)?)
        .header(CONTENT_TYPE, content_type);
    for (name, value) in headers {
        request = request.header(name, expand(value)?);
    }
    let status = request.body(message.to_owned()).send().await.map_err(net::cause)?.status();
    if status.is_success() { Ok(()) } else { Err(format!("the webhook answered HTTP {status}")) }
}
