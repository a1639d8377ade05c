//! Parsing a scenario file's document into scenarios. Anything that could make a scenario pass by mistake is
//! refused.

use std::collections::BTreeMap;
use std::path::PathBuf;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Map, Value, json};

use super::Stage;
use super::expect::{Expect, Subject};
use super::fields::{Fields, listed, one_of};
use crate::contract::text::did_you_mean;
use crate::contract::{Message, Principal, Reply, ToolCall, ToolError, ToolResult, Usage};
use crate::gate::{CallRequest, Catalog};
use crate::ledger::StandingTerms;

/// Monday 5 January 2026, 12:00 UTC.
const DEFAULT_NOW: i64 = 1_767_614_400;

const NOBODY: &str = "say who acts, with `as` on the step, the scenario or the file";

/// The key that names each kind of step, and then the others that it takes.
const STEPS: [(&str, &[&str]); 7] = [
    ("call", &["args", "as", "session", "cwd", "agent", "lookups", "returns", "outcome", "expect"]),
    ("user", &["as", "session"]),
    ("prompt", &["from", "as", "session", "expect"]),
    ("reply", &["calls", "usage", "as", "session", "expect"]),
    ("approve", &["args", "for", "max", "reason", "expect"]),
    ("reject", &["reason", "expect"]),
    ("wait", &[]),
];

pub(crate) struct Scenario {
    pub name: String,
    pub(super) now: DateTime<Utc>,
    pub(super) steps: Vec<Step>,
}

pub(super) struct Step {
    /// The step in a few words, for reports.
    pub title: String,
    pub who: Principal,
    pub session: String,
    pub action: Action,
    pub expect: Expect,
}

pub(super) enum Action {
    Call { request: Box<CallRequest>, outcome: Result<ToolResult, ToolError> },
    User(String),
    Prompt(Message),
    Reply(Reply),
    Approve { args: Option<String>, reason: String, standing: Option<StandingTerms> },
    Reject { reason: String },
    Wait(TimeDelta),
}

/// The defaults that a scenario inherits from its file, and a step from its scenario.
#[derive(Clone)]
struct Defaults<'a> {
    budgets: &'a [&'a str],
    principals: &'a BTreeMap<String, Principal>,
    who: Option<Principal>,
    now: DateTime<Utc>,
    catalog: &'a Catalog,
    agent: Option<String>,
    /// The result of each look-up, by its name.
    lookups: Map<String, Value>,
}

impl Stage {
    /// The error names the scenario and the step, but not the file.
    pub(crate) fn read(&self, document: Value) -> Result<Vec<Scenario>, String> {
        let mut fields =
            Fields::new(document, &["scenarios", "principals", "as", "now", "agent", "lookups"])?;
        let mut principals = self.principals.clone();
        let added = fields
            .take::<Map<_, _>>("principals", "names with their roles, like {sam: {roles: [intern]}}")?;
        for (name, written) in added.unwrap_or_default() {
            let principal = principal(&name, written).map_err(within(format!("principal `{name}`")))?;
            if principals.insert(name.clone(), principal).is_some() {
                return Err(format!("the configuration declares `{name}` too; choose another name here"));
            }
        }
        let budgets: Vec<_> = self.settings.budgets.keys().map(String::as_str).collect();
        let who = principals.is_empty().then(|| Principal::new("tester"));
        let now = DateTime::from_timestamp(DEFAULT_NOW, 0).unwrap_or_default();
        let catalog = self.rules.catalog();
        let agent = None;
        let lookups = Map::new();
        let defaults =
            Defaults { budgets: &budgets, principals: &principals, who, now, catalog, agent, lookups }
                .narrowed(&mut fields)?;

        let mut scenarios = BTreeMap::new();
        for (written, number) in list(&mut fields, "scenarios")?.into_iter().zip(1..) {
            let place = match written.get("name") {
                Some(name @ Value::String(_)) => format!("scenario {name}"),
                _ => format!("scenario {number}"),
            };
            let scenario = defaults.scenario(written).map_err(within(&place))?;
            if scenarios.insert(scenario.name.clone(), (number, scenario)).is_some() {
                return Err(format!("{place}: another has the same name; rename one"));
            }
        }
        Ok(scenarios.into_values().collect::<BTreeMap<usize, _>>().into_values().collect())
    }
}

impl Defaults<'_> {
    fn narrowed(&self, fields: &mut Fields) -> Result<Self, String> {
        let who = fields.text("as")?.map(|name| self.principal(&name)).transpose()?;
        let now = fields.take("now", "a time with its zone, like 2026-03-02T09:00:00Z")?;
        let agent = fields.text("agent")?.or_else(|| self.agent.clone());
        let given: Map<_, _> = fields
            .take("lookups", "names with their results, like {order: {paid: 100}}")?
            .unwrap_or_default();
        given.keys().try_for_each(|name| one_of("look-up", name, &self.catalog.all_lookup_names()))?;
        let lookups = self.lookups.clone().into_iter().chain(given).collect();
        let who = who.or_else(|| self.who.clone());
        let now = now.unwrap_or(self.now);
        Ok(Self { who, now, agent, lookups, ..self.clone() })
    }

    fn call(&self, tool: &str, fields: &mut Fields) -> Result<Action, String> {
        let who = self.who.clone().ok_or(NOBODY)?;
        if let Some(name) =
            self.catalog.lookup_names(tool).into_iter().find(|name| !self.lookups.contains_key(*name))
        {
            return Err(format!(
                "`{tool}` has the look-up `{name}`, and no tool runs in a test; give its result under `lookups`"
            ));
        }
        let request = CallRequest::new(who, tool, arguments(fields).unwrap_or_default())
            .in_folder(fields.text("cwd")?.map(PathBuf::from))
            .with_lookups(self.lookups.clone())
            .by_agent(self.agent.clone());
        Ok(Action::Call { request: request.into(), outcome: outcome(fields)? })
    }

    /// Refuses an unknown name. A misspelt one would have no roles, so every expected denial would pass for
    /// the wrong reason.
    fn principal(&self, name: &str) -> Result<Principal, String> {
        let known = self.principals.get(name).cloned();
        known.or_else(|| self.principals.is_empty().then(|| Principal::new(name))).ok_or_else(|| {
            let hint = did_you_mean(name, self.principals.keys().map(String::as_str));
            format!("`{name}` is in neither the configuration's nor this file's `principals`{hint}")
        })
    }

    fn scenario(&self, written: Value) -> Result<Scenario, String> {
        let mut fields = Fields::new(written, &["name", "steps", "as", "now", "agent", "lookups"])?;
        let name = fields.text("name")?.filter(|name| !name.trim().is_empty()).ok_or("it needs a `name`")?;
        let defaults = self.narrowed(&mut fields)?;
        let step = |(step, number): (_, usize)| defaults.step(step).map_err(within(format!("step {number}")));
        let steps: Vec<_> =
            list(&mut fields, "steps")?.into_iter().zip(1..).map(step).collect::<Result<_, _>>()?;
        if !steps.iter().any(|step| step.expect.is_stated()) {
            return Err("it expects nothing; give a step an `expect`".into());
        }
        Ok(Scenario { name, now: defaults.now, steps })
    }

    fn step(&self, written: Value) -> Result<Step, String> {
        let (kind, keys) = kind_of(&written)?;
        let mut fields = Fields::new(written, &[&[kind], keys].concat())?;
        let named = match kind {
            "wait" => fields.take(kind, "a length of time, like 90m or 2days")?,
            _ => fields.text(kind)?,
        };
        let named = named.unwrap_or_default();
        let reason = fields.text("reason")?.unwrap_or_default();
        let defaults = self.narrowed(&mut fields)?;
        let (action, subject) = match kind {
            "call" => (defaults.call(&named, &mut fields)?, Some(Subject::Call)),
            "prompt" => {
                let message = match fields.text("from")? {
                    Some(tool) => Message::tool(&ToolCall::new("", tool, ""), &named, false),
                    None => Message::user(&named),
                };
                (Action::Prompt(message), Some(Subject::Prompt))
            }
            "reply" => (Action::Reply(reply(&named, &mut fields)?), Some(Subject::Reply)),
            "approve" => {
                let max = fields
                    .take("max", "a number for each argument, like `{amount: 500}`")?
                    .unwrap_or_default();
                let standing = StandingTerms::read(fields.text("for")?.as_deref(), max)?;
                (Action::Approve { args: arguments(&mut fields), reason, standing }, Some(Subject::Answer))
            }
            "reject" => (Action::Reject { reason }, Some(Subject::Answer)),
            "user" => (Action::User(named.clone()), None),
            _ => (Action::Wait(length(&named)?), None),
        };
        let (who, title) = match action {
            Action::Wait(_) => (Principal::new(""), format!("wait {named}")),
            // Approvers are authenticated. Otherwise no scenario could approve under
            // `approvals.allow_asserted = false`.
            Action::Approve { .. } | Action::Reject { .. } => {
                (self.principal(&named)?.authenticated(), format!("{kind} as {named}"))
            }
            _ => {
                let who = defaults.who.ok_or(NOBODY)?;
                let what = if kind == "call" { format!("call {named}") } else { kind.into() };
                let title = format!("{what} as {}", who.id);
                (who, title)
            }
        };
        let expect = fields.value("expect").zip(subject);
        let expect = expect.map(|(written, subject)| Expect::read(written, subject, self.budgets));
        let expect = expect.transpose().map_err(within("`expect`"))?.unwrap_or_default();
        let session = fields.text("session")?.unwrap_or_else(|| "test".into());
        Ok(Step { title, who, session, action, expect })
    }
}

fn kind_of(step: &Value) -> Result<(&'static str, &'static [&'static str]), String> {
    let mut present = STEPS.into_iter().filter(|(kind, _)| step.get(kind).is_some());
    match (present.next(), present.next()) {
        (Some(only), None) => Ok(only),
        (Some((first, _)), Some((second, _))) => {
            Err(format!("it has both `{first}` and `{second}`; start each step with its own `-`"))
        }
        (None, _) => {
            let kinds = STEPS.map(|(kind, _)| kind);
            let keys = step.as_object().into_iter().flat_map(Map::keys);
            keys.filter(|key| !STEPS.iter().any(|(_, others)| others.contains(&key.as_str())))
                .try_for_each(|key| one_of("key", key, &kinds))?;
            Err(format!("it needs one of the keys {}", listed(&kinds)))
        }
    }
}

fn principal(name: &str, written: Value) -> Result<Principal, String> {
    let mut fields = Fields::new(written, &["roles", "tenant", "attrs", "authenticated"])?;
    let mut principal = Principal::new(name);
    principal.roles = fields.texts("roles")?.unwrap_or_default();
    principal.attrs = fields.take("attrs", "keys with values")?.unwrap_or_default();
    principal.tenant = fields.text("tenant")?.unwrap_or(principal.tenant);
    let authenticated = fields.take("authenticated", "true or false")?.unwrap_or(false);
    Ok(if authenticated { principal.authenticated() } else { principal })
}

/// Text goes to the gate as it is, so that malformed arguments can be tested too.
fn arguments(fields: &mut Fields) -> Option<String> {
    fields.value("args").map(|args| args.as_str().map_or_else(|| args.to_string(), String::from))
}

fn outcome(fields: &mut Fields) -> Result<Result<ToolResult, ToolError>, String> {
    let result = ToolResult::from(fields.value("returns").unwrap_or(json!("")));
    Ok(match fields.word("outcome", &["done", "error", "did_not_happen", "unknown"])?.as_deref() {
        Some("error") => Ok(ToolResult::error(result.text)),
        Some("did_not_happen") => Err(ToolError::did_not_happen(result.text)),
        Some("unknown") => Err(ToolError::unknown(result.text)),
        _ => Ok(result),
    })
}

fn reply(text: &str, fields: &mut Fields) -> Result<Reply, String> {
    let call = |written| {
        let mut fields = Fields::new(written, &["tool", "args"])?;
        let tool = fields.text("tool")?.ok_or("each needs a `tool`")?;
        Ok(ToolCall::new("", tool, arguments(&mut fields).unwrap_or_else(|| "{}".into())))
    };
    let usage = |written| {
        let mut fields = Fields::new(written, &["input_tokens", "output_tokens"])?;
        let mut tokens = |key| fields.take(key, "a whole number").map(Option::unwrap_or_default);
        Ok(Usage::new(tokens("input_tokens")?, tokens("output_tokens")?))
    };
    let calls: Vec<Value> = fields.take("calls", "a list")?.unwrap_or_default();
    Ok(Reply {
        calls: calls.into_iter().map(call).collect::<Result<_, _>>().map_err(within("`calls`"))?,
        usage: fields.value("usage").map(usage).transpose().map_err(within("`usage`"))?.unwrap_or_default(),
        ..Reply::new(text)
    })
}

fn length(text: &str) -> Result<TimeDelta, String> {
    let parsed = humantime::parse_duration(text).ok().and_then(|length| TimeDelta::from_std(length).ok());
    parsed.ok_or_else(|| "`wait` must be a length of time, like 90m or 2days".into())
}

fn list(fields: &mut Fields, key: &str) -> Result<Vec<Value>, String> {
    let items = fields.take::<Vec<_>>(key, "a list; start each item with `-`")?;
    items.filter(|items| !items.is_empty()).ok_or_else(|| format!("it has no `{key}`"))
}

fn within(place: impl std::fmt::Display) -> impl FnOnce(String) -> String {
    move |problem| format!("{place}: {problem}")
}
