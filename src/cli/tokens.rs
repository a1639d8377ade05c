//! `seamgate tokens`.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use clap::builder::{NonEmptyStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use serde_json::json;

use super::Context;
use super::context::{flush, note_roleless};
use super::help::examples;
use super::output::{DIM, Exit, NAME, PLAIN, WAIT, diagnose, moment, one_line, paint, say, say_json};
use crate::admin::tokens;
use crate::contract::text::did_you_mean;
use crate::contract::{Error, Result, json};
use crate::harness::config::Project;
use crate::ledger::{Token, TokenScope};
use crate::store::new_id;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a token, and print it. Only its hash is kept
    #[command(after_help = examples!("tokens create alice", "tokens create maria --scope approve,audit --expires 90d"))]
    Create(Create),
    /// List the tokens, without their secrets
    List,
    /// Stop a token from working, at once and in every server
    Revoke {
        /// The token's id, from `tokens list`
        id: String,
    },
}

#[derive(clap::Args)]
pub(super) struct Create {
    /// The principal whose token it is. Its roles come from `[principals]`
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    /// What it may do. Repeat it for more
    #[arg(long, value_delimiter = ',', default_value = "agent", value_parser = scopes())]
    scope: Vec<TokenScope>,
    /// Another principal that this agent may act for. Repeat it for more
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    acts_for: Vec<String>,
    /// The agent that its calls are made as, in policies, halts and the log [default: the one in `[agent]`]
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// The tenant of a principal that is not in `[principals]` [default: default]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    tenant: Option<String>,
    /// How long it lasts, like 90d [default: until it is revoked]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    expires: Option<Duration>,
}

fn scopes() -> impl TypedValueParser<Value = TokenScope> {
    let scopes = [
        ("agent", "Make governed calls"),
        ("delegate", "Act for any name in its tenant"),
        ("vouch", "Do that, and say what roles and attributes they have"),
        ("run", "Start and follow runs of Seamgate's own agent"),
        ("approve", "Answer requests for approval"),
        ("audit", "Read the log"),
        ("operate", "Resolve unknown outcomes, and set halts"),
        ("deployment", "Reach beyond its own tenant"),
    ];
    PossibleValuesParser::new(scopes.map(|(name, help)| PossibleValue::new(name).help(help)))
        .try_map(|word| word.parse::<TokenScope>())
}

pub(super) fn run(context: &Context, command: Command) -> Result<Exit> {
    let (project, harness) = context.operate()?;
    let gate = harness.gate();
    match command {
        Command::Create(create) => {
            let token = create.token(&project, gate.store().now())?;
            let secret = tokens::issue(gate, &token, &context.principal(&project)?)?;
            let settings = gate.settings();
            if let Some(id) = token
                .agent
                .as_ref()
                .filter(|id| **id != settings.agent && !settings.delegates.contains_key(*id))
            {
                let hint = did_you_mean(id, settings.delegates.keys().map(String::as_str));
                diagnose(
                    WAIT,
                    "note",
                    format!("`{id}` is not in `[agents]`, and so has the profile in `[agent]`{hint}"),
                );
            }
            if context.json {
                let mut shown = json::of(&token);
                shown.as_object_mut().map(|fields| fields.insert("token".into(), secret.into()));
                say_json(&shown);
            } else {
                say(secret);
                diagnose(
                    DIM,
                    "note",
                    format!("{} is for {}. It is not shown again", token.id, describe(&token)),
                );
            }
        }
        Command::List => {
            let tokens = tokens::list(gate)?;
            if tokens.is_empty() && !context.json {
                say("There are no tokens. `seamgate tokens create NAME` makes one.");
            }
            for token in tokens {
                match context.json {
                    true => say_json(&token),
                    false => say(format!("{}  {}", paint(NAME, &token.id), paint(PLAIN, describe(&token)))),
                }
            }
            return Ok(Exit::Success);
        }
        Command::Revoke { id } => {
            tokens::revoke(gate, &id, &context.principal(&project)?)?;
            match context.json {
                true => say_json(&json!({"id": id, "revoked": true})),
                false => say(format!("{} is revoked.", paint(NAME, &id))),
            }
        }
    }
    flush(&harness)?;
    Ok(Exit::Success)
}

impl Create {
    fn token(self, project: &Project, now: DateTime<Utc>) -> Result<Token> {
        let tenant = self.tenant.unwrap_or_else(|| project.principal(&self.name).tenant);
        for name in self.acts_for.iter().chain([&self.name]) {
            if !project.principal_names().any(|known| known == name) {
                note_roleless(project, name);
            } else if project.principal(name).tenant != tenant {
                return Err(Error::usage(format!("`{name}` is not of the token's tenant, `{tenant}`")));
            }
        }
        let end = |length| {
            let end = TimeDelta::from_std(length).ok().and_then(|length| now.checked_add_signed(length));
            end.ok_or_else(|| Error::usage("--expires is too far away; leave it out instead"))
        };
        Ok(Token {
            id: new_id("tok")?,
            principal: self.name,
            tenant,
            scopes: self.scope.into_iter().collect(),
            acts_for: self.acts_for.into_iter().collect(),
            created: now,
            expires: self.expires.map(end).transpose()?,
            agent: self.agent,
        })
    }
}

fn describe(token: &Token) -> String {
    let scopes: Vec<_> = token.scopes.iter().map(json::word).collect();
    let others: Vec<_> = token.acts_for.iter().map(String::as_str).collect();
    let others = if others.is_empty() { String::new() } else { format!("; acts for {}", others.join(", ")) };
    let until = token.expires.map(|end| format!("; until {}", moment(end))).unwrap_or_default();
    let agent = token.agent.as_ref().map(|id| format!("; as the agent {id}")).unwrap_or_default();
    one_line(
        format!("{} (tenant {}): {}{agent}{others}{until}", token.principal, token.tenant, scopes.join(", ")),
        400,
    )
}
