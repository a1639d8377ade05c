//! The rules that the chain reads, and what their values must look like.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::chain::{Change, Claim, Edit, Finding, Pause, Phase};
use crate::contract::{Seam, json};

/// Where an object keeps its reason. The later names are those of Gatekeeper and Conftest policies.
pub(super) const REASON_KEYS: [&str; 3] = ["reason", "msg", "message"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Output {
    Allow,
    Deny,
    Pause,
    Charge,
    Remember,
    Alert,
    Mask,
    Remove,
    Cap,
    Set,
}

pub(super) enum Produced {
    Finding(Finding),
    Edit(Edit),
}

impl Output {
    pub(super) const ALL: [Self; 10] = [
        Self::Allow,
        Self::Deny,
        Self::Pause,
        Self::Charge,
        Self::Remember,
        Self::Alert,
        Self::Mask,
        Self::Remove,
        Self::Cap,
        Self::Set,
    ];

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|output| output.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        self.example().split(' ').next().unwrap_or_default()
    }

    pub(super) fn example(self) -> &'static str {
        match self {
            Self::Allow => "allow if { … }",
            Self::Deny => r#"deny contains "the reason" if { … }"#,
            Self::Pause => r#"pause contains "the reason" if { … }"#,
            Self::Charge => r#"charge contains {"budget": "name", "amount": 1} if { … }"#,
            Self::Remember => {
                r#"remember contains {"collection": "orders", "key": id, "value": order} if { … }"#
            }
            Self::Alert => r#"alert contains "the message" if { … }"#,
            Self::Mask => r#"mask contains {"path": "result.text", "pattern": `sk-\w+`} if { … }"#,
            Self::Remove => r#"remove contains "result.json.ssn" if { … }"#,
            Self::Cap => r#"cap contains {"path": "args.limit", "max": 100} if { … }"#,
            Self::Set => r#"set contains {"path": "args.dry_run", "value": true} if { … }"#,
        }
    }

    pub(super) fn phase(self) -> Phase {
        match self {
            Self::Mask | Self::Remove | Self::Cap | Self::Set => Phase::Rewrite,
            _ => Phase::Judge,
        }
    }

    pub(super) fn fits(self, seam: Seam) -> bool {
        match self {
            Self::Allow | Self::Charge => seam == Seam::BeforeTool,
            Self::Alert => seam == Seam::OnEvent,
            _ => seam != Seam::OnEvent,
        }
    }

    pub(super) fn where_it_fits(self) -> &'static str {
        match self {
            Self::Allow => "only before_tool needs a grant, so use `deny` here",
            Self::Charge => "charges are made at before_tool",
            Self::Alert => "alerts are raised at on_event",
            _ => "on_event has no vote, and can only `alert`",
        }
    }

    /// Reads one element of the rule's set, or for `allow` its value.
    pub(super) fn read(self, value: Value) -> Result<Option<Produced>, String> {
        let finding = match (self, value) {
            (Self::Allow, Value::Bool(granted)) => {
                return Ok(granted.then(|| Produced::Finding(Finding::allow())));
            }
            (Self::Deny, Value::String(reason)) => Finding::deny(reason),
            (Self::Pause, Value::String(reason)) => Finding::pause(reason),
            (Self::Alert, Value::String(message)) => Finding::alert(message),
            // Other keys cannot make a denial any weaker, so they are ignored.
            (Self::Deny, Value::Object(mut fields)) => {
                Finding { id: take_id(&mut fields), ..Finding::deny(self.take_reason(&mut fields)?) }
            }
            // Here an unknown key is an error: a misspelt `quorum` would ask for fewer people.
            (Self::Pause, Value::Object(mut fields)) => {
                let id = take_id(&mut fields);
                let reason = self.take_reason(&mut fields)?;
                fields.insert("reason".into(), reason.into());
                Finding { id, ..Finding::pause(self.fields::<Pause>(fields.into())?) }
            }
            (Self::Charge, value @ Value::Object(_)) => {
                // A limit of null must deny, so it cannot be read as no limit.
                let limit = value.get("limit").cloned();
                let Charge { budget, amount, key, .. } = self.fields(value)?;
                Claim::Charge { budget, amount, key: key.map(Key::text), limit }.into()
            }
            (Self::Remember, value @ Value::Object(_)) => {
                let Remember { collection, key, value, scope, lifetime } = self.fields(value)?;
                match (scope, lifetime.as_deref().map(read_lifetime).transpose()?) {
                    (StateScope::Session, None) => Finding::remember(collection, key.text(), value),
                    (StateScope::Session, Some(_)) => return Err(FOR_NEEDS_TENANT.into()),
                    (StateScope::Tenant, lifetime) => {
                        Finding::remember_for_tenant(collection, key.text(), value, lifetime)
                    }
                }
            }
            (_, value) => return self.edit(value).map(|edit| Some(Produced::Edit(edit))),
        };
        Ok(Some(Produced::Finding(finding)))
    }

    fn take_reason(self, fields: &mut Map<String, Value>) -> Result<String, String> {
        match REASON_KEYS.iter().find_map(|key| fields.remove(*key)) {
            Some(Value::String(reason)) => Ok(reason),
            Some(other) => Err(self.misshapen(format!("its reason is {}", json::type_name(&other)))),
            None => Err(self.misshapen("missing field `reason`")),
        }
    }

    /// Whether an object that this rule gives may have `key`, beside the keys of its own shape.
    pub(super) fn also_takes(self, key: &str) -> bool {
        self == Self::Deny || (self == Self::Pause && REASON_KEYS.contains(&key))
    }

    fn edit(self, value: Value) -> Result<Edit, String> {
        let (path, change) = match (self, value) {
            (Self::Mask, path @ (Value::String(_) | Value::Array(_))) => {
                (self.fields(path)?, Change::MaskAll)
            }
            (Self::Remove, path @ (Value::String(_) | Value::Array(_))) => {
                (self.fields(path)?, Change::Remove)
            }
            (Self::Mask, value @ Value::Object(_)) => match self.fields(value)? {
                Mask { path, text: None, pattern: None } => (path, Change::MaskAll),
                Mask { path, text: Some(text), pattern: None } => (path, Change::MaskText(text)),
                Mask { path, text: None, pattern: Some(pattern) } => (path, Change::MaskPattern(pattern)),
                Mask { .. } => return Err(self.misshapen("give `text` or `pattern`, not both")),
            },
            (Self::Cap, value @ Value::Object(_)) => {
                self.fields(value).map(|Cap { path, max }| (path, Change::Cap(max)))?
            }
            (Self::Set, value @ Value::Object(_)) => {
                self.fields(value).map(|Set { path, value }| (path, Change::Set(value)))?
            }
            (_, value) => return Err(self.misshapen(format!("it gave {}", json::type_name(&value)))),
        };
        let parts = match path {
            Path::Dotted(path) => path.split('.').map(String::from).collect(),
            Path::Parts(parts) => parts.into_iter().map(Key::text).collect(),
        };
        Ok(Edit::new(parts, change))
    }

    fn fields<T: DeserializeOwned>(self, value: Value) -> Result<T, String> {
        // A null in a list of names comes from the data, and advice on the rule's shape would mislead.
        let has_null = |field: &Value| field.as_array().is_some_and(|items| items.contains(&Value::Null));
        let with_null =
            ["approvers", "exclude", "roles"].into_iter().find(|name| value.get(name).is_some_and(has_null));
        serde_json::from_value(value).map_err(|error| match with_null {
            Some(name) => format!(
                "`{name}` in a `{}` has null in place of a name; check the data that it is read from",
                self.name()
            ),
            None => self.misshapen(error),
        })
    }

    fn misshapen(self, cause: impl std::fmt::Display) -> String {
        format!("`{}` has the wrong shape ({cause}); write `{}`", self.name(), self.example())
    }
}

fn take_id(fields: &mut Map<String, Value>) -> Option<String> {
    fields.remove("id")?.as_str().map(String::from)
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a key is a string or a whole number")]
enum Key {
    Text(String),
    Number(i64),
}

impl Key {
    fn text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a path is a dotted string or an array of keys")]
enum Path {
    Dotted(String),
    Parts(Vec<Key>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Charge {
    budget: String,
    amount: Value,
    /// Keeps two equal charges apart in the rule's set.
    #[serde(default, rename = "item")]
    _item: Value,
    key: Option<Key>,
    #[serde(default, rename = "limit")]
    _limit: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Remember {
    collection: String,
    key: Key,
    value: Value,
    #[serde(default)]
    scope: StateScope,
    #[serde(rename = "for")]
    lifetime: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StateScope {
    #[default]
    Session,
    Tenant,
}

pub(super) const FOR_NEEDS_TENANT: &str =
    r#"`for` needs `"scope": "tenant"`; a session's state lasts as long as the session"#;

pub(super) fn read_lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = humantime::parse_duration(text).ok().filter(|lifetime| !lifetime.is_zero());
    lifetime.ok_or_else(|| r#"`for` must be a length of time, like "90m" or "7d""#.into())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Mask {
    path: Path,
    text: Option<String>,
    pattern: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cap {
    path: Path,
    max: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Set {
    path: Path,
    value: Value,
}
