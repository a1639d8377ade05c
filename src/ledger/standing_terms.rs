//! The limits that an approver sets when they offer a standing approval.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::exact;
use crate::contract::text::clipped;
use crate::contract::{Error, Result, duration};

/// How far an approver lets later calls pass without asking again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct StandingTerms {
    #[serde(rename = "for", with = "duration")]
    pub(crate) lasts: Duration,
    #[serde(default)]
    pub(crate) max: BTreeMap<String, Number>,
}

impl StandingTerms {
    /// For as long as `lasts`, from the moment that the request is approved.
    pub fn new(lasts: Duration) -> Self {
        Self { lasts, max: BTreeMap::new() }
    }

    /// Only for calls in which `argument` is a number from 0 to `most`. Dots lead into nested arguments.
    pub fn max(mut self, argument: impl Into<String>, most: impl Into<Number>) -> Self {
        self.max.insert(argument.into(), most.into());
        self
    }

    /// The terms that someone has written as `for` and `max`, if they wrote any.
    pub(crate) fn read(lasts: Option<&str>, max: BTreeMap<String, Number>) -> Result<Option<Self>, String> {
        match lasts {
            Some(lasts) => Ok(Some(Self {
                lasts: duration::parse(lasts).map_err(|problem| format!("`for`: {problem}"))?,
                max,
            })),
            None if max.is_empty() => Ok(None),
            None => Err("`max` limits a standing approval, so it needs `for`".into()),
        }
    }

    /// Refuses a maximum that would restrict nothing, or that no call could stay within.
    pub(crate) fn check_against(&self, args: &Value) -> Result<()> {
        for (path, most) in &self.max {
            let name = clipped(path, 80);
            if !argument(args, path).is_some_and(Value::is_number) {
                return Err(Error::usage(format!(
                    "this call has no argument `{name}` that is a number, so that cannot have a maximum"
                )));
            }
            exact(&most.clone().into())
                .map_err(|problem| Error::usage(format!("the maximum of `{name}` {problem}")))?;
        }
        Ok(())
    }
}

/// The argument at a dotted `path`. Returns `None` if the path is ambiguous, because it names both a nested
/// argument and a key that contains a dot.
pub(super) fn argument<'a>(args: &'a Value, path: &str) -> Option<&'a Value> {
    let nested = path.split('.').try_fold(args, |value, name| match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        _ => value.get(name),
    });
    if path.contains('.') { nested.xor(args.get(path)) } else { nested }
}
