//! The keys that say where messages are sent, which `[approvals]`, `[alerts]` and `[audit]` share.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Project;
use crate::contract::Result;
use crate::outbox::Sink;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SinkSection {
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub command: Option<Vec<String>>,
    pub secrets: Vec<String>,
    pub secret_env: Option<String>,
    pub format: SinkFormat,
    pub events: Option<Vec<crate::ledger::ApprovalEvent>>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SinkFormat {
    #[default]
    Json,
    Slack,
}

impl Project {
    pub(super) fn sink(&self, key: &str, sink: &SinkSection) -> Result<Sink> {
        match (&sink.url, &sink.command) {
            (Some(_), None) if !sink.secrets.is_empty() => {
                Err(self.error_at(key, "`secrets` needs a `command`; a `url` takes ${NAME} in its `headers`"))
            }
            (None, Some(_)) if !sink.headers.is_empty() => Err(self.error_at(key, "`headers` needs a `url`")),
            (None, Some(_)) if sink.secret_env.is_some() => {
                Err(self.error_at(key, "`secret_env` needs a `url`"))
            }
            (Some(url), None) => {
                Ok(sink.secret_env.iter().fold(Sink::webhook(url, sink.headers.clone()), Sink::signed_with))
            }
            (None, Some(argv)) => Ok(Sink::command(
                self.command(argv, &sink.secrets).map_err(|error| self.error_at(key, error))?,
            )),
            _ => Err(self.error_at(key, "give either `url` or `command`")),
        }
        .map(|made| if sink.format == SinkFormat::Slack { made.for_slack() } else { made })
    }
}
