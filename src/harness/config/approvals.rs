//! `[approvals]`: who may answer requests, and where requests are announced.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Project;
use super::sink::SinkSection;
use super::time::Expiry;
use crate::contract::Result;
use crate::contract::text::did_you_mean;
use crate::harness::HarnessBuilder;
use crate::ledger::{ApprovalEvent, ApprovalRules};
use crate::outbox::slack;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ApprovalsSection {
    pub roles: Vec<String>,
    pub expires_after: Option<Expiry>,
    pub allow_asserted: Option<bool>,
    pub max_pending: Option<u32>,
    pub visible_to: Visibility,
    pub notify: Option<SinkSection>,
    pub slack: Option<SlackSection>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Visibility {
    #[default]
    Tenant,
    Concerned,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SlackSection {
    pub token_env: String,
    pub signing_secret_env: String,
    pub channels: BTreeMap<String, String>,
    #[serde(default)]
    pub users: BTreeMap<String, String>,
    pub api_url: Option<String>,
}

impl Project {
    pub(super) fn add_approvals(&self, mut builder: HarnessBuilder) -> Result<HarnessBuilder> {
        let section = &self.config.approvals;
        let defaults = ApprovalRules::default();
        builder.settings.approvals = ApprovalRules {
            roles: section.roles.clone(),
            expires_after: section.expires_after.map_or(defaults.expires_after, |expiry| expiry.0),
            allow_asserted: section.allow_asserted.unwrap_or(defaults.allow_asserted),
            max_pending: section.max_pending.unwrap_or(defaults.max_pending),
            shows_only_to_concerned: section.visible_to == Visibility::Concerned,
        };
        builder.outbox.slack = section.slack.as_ref().map(|slack| self.slack_app(slack)).transpose()?;
        builder.settings.subscriptions.slack = section.slack.is_some();
        let Some(notify) = &section.notify else { return Ok(builder) };
        let events = notify.events.clone().unwrap_or_else(|| vec![ApprovalEvent::Requested]);
        Ok(builder.announce_approval_events(self.sink("approvals.notify", notify)?, events))
    }

    fn slack_app(&self, section: &SlackSection) -> Result<slack::App> {
        let is_id =
            |id: &str| !id.is_empty() && id.chars().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit());
        if let Some(name) = section.channels.values().chain(section.users.keys()).find(|name| !is_id(name)) {
            let problem = format!(
                "`{name}` is not one of Slack's ids, such as C0123ABCD or U0123ABCD; names can change hands"
            );
            return Err(self.error_at("approvals.slack", problem));
        }
        if section.channels.is_empty() {
            return Err(self.error_at(
                "approvals.slack",
                r#"give a channel for each tenant, as `channels.default = "C0123ABCD"`"#,
            ));
        }
        let principal = |(user, name): (&String, &String)| match self.config.principals.contains_key(name) {
            // Slack has authenticated the user, and signs each request.
            true => Ok((user.clone(), self.principal(name).authenticated())),
            false => {
                let hint = did_you_mean(name, self.principal_names());
                Err(self
                    .error_at("approvals.slack.users", format!("`{name}` is not in `[principals]`{hint}")))
            }
        };
        Ok(slack::App {
            api_url: section.api_url.clone().unwrap_or_else(|| "https://slack.com/api".into()),
            token_variable: section.token_env.clone(),
            signing_secret_variable: section.signing_secret_env.clone(),
            channels: section.channels.clone(),
            users: section.users.iter().map(principal).collect::<Result<_>>()?,
        })
    }
}
