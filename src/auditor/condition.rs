//! Conditions on the values of a call, such as `args.amount>500`.

use std::cmp::Ordering;
use std::str::FromStr;

use serde_json::Value;

use crate::contract::field::{as_text, decimal, decimal_in, normalized, normalized_text, scalars, values_at};
use crate::contract::text::clipped;

/// The operators are tried in order, so `<=` must come before its prefix `<`.
const OPERATORS: [(&str, &[Ordering]); 7] = [
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("==", &[Ordering::Equal]),
    ("=", &[Ordering::Equal]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
];

/// A call's values, as found in one record or in the call's story. A missing value is null.
#[derive(Clone, Copy)]
pub(crate) struct CallFields<'a> {
    pub args: &'a Value,
    /// What an approver changed the arguments to.
    pub edited_args: &'a Value,
    pub lookups: &'a Value,
    /// The result's JSON, or else its text.
    pub result: &'a Value,
    pub principal: &'a Value,
}

/// A dotted path that starts with `args`, `lookups`, `result` or `principal`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FieldPath(String);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Condition {
    path: FieldPath,
    accepted: &'static [Ordering],
    value: String,
}

impl<'a> CallFields<'a> {
    /// Every scalar in the arguments, the look-ups and the result.
    pub(super) fn values(self) -> impl Iterator<Item = &'a Value> {
        [self.args, self.edited_args, self.lookups, self.result].into_iter().flat_map(scalars)
    }

    pub(super) fn has_value(self, wanted: &str) -> bool {
        let wanted = normalized_text(wanted);
        self.values().any(|value| normalized(value) == wanted)
    }

    pub(crate) fn at(self, path: &FieldPath) -> Vec<&'a Value> {
        let (root, below) = path.parts();
        let roots = match root {
            "args" => vec![self.args, self.edited_args],
            "lookups" => vec![self.lookups],
            "result" => vec![self.result],
            _ => vec![self.principal],
        };
        roots.into_iter().flat_map(|root| values_at(root, below)).filter(|value| !value.is_null()).collect()
    }
}

impl FieldPath {
    /// Parses a path. One that does not start with a known root is taken to be inside `args`.
    pub(crate) fn or_argument(text: &str) -> Self {
        text.parse().unwrap_or_else(|_| Self(format!("args.{text}")))
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('.').unwrap_or((&self.0, ""))
    }
}

impl std::fmt::Display for FieldPath {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl FromStr for FieldPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = Self(text.trim().into());
        match path.parts() {
            ("args" | "lookups" | "principal", below) if !below.is_empty() => Ok(path),
            ("result", _) => Ok(path),
            _ => Err(format!(
                "`{}` is not a path that starts with `args.`, `lookups.`, `result` or `principal.`, such as `args.amount`",
                clipped(&path.0, 80)
            )),
        }
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed =
            || "write a path, one of = != < <= > >= and a value, in quotes: 'args.amount>500'".to_owned();
        let (path, rest) = text.split_at(text.find(['=', '!', '<', '>']).ok_or_else(malformed)?);
        let split = |(operator, accepted): (&str, _)| Some((accepted, rest.strip_prefix(operator)?.trim()));
        let (accepted, value) = OPERATORS.into_iter().find_map(split).ok_or_else(malformed)?;
        let unquoted =
            ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
        let condition = Self { path: path.parse()?, accepted, value: unquoted.unwrap_or(value).into() };
        // Refuse `1,000` and `$500`. They would be compared as text, match no amount, and silently find
        // nothing.
        let is_date = value.get(..10).is_some_and(|day| day.parse::<chrono::NaiveDate>().is_ok());
        if condition.compares_order() && unquoted.is_none() && !is_date && decimal_in(value).is_none() {
            return Err(format!(
                "`{}` is not a plain number like 1500.50, or a day like 2027-03-01; to compare text, put it in double quotes",
                clipped(value, 80)
            ));
        }
        Ok(condition)
    }
}

impl Condition {
    fn compares_order(&self) -> bool {
        self.accepted.contains(&Ordering::Less) != self.accepted.contains(&Ordering::Greater)
    }

    /// If this is an equality on the arguments or the result, the value that it requires. The index can look
    /// that up.
    pub(super) fn exact_value(&self) -> Option<&str> {
        let is_indexed = matches!(self.path.parts().0, "args" | "result");
        (is_indexed && self.accepted == [Ordering::Equal]).then_some(&self.value)
    }

    pub(crate) fn path(&self) -> &FieldPath {
        &self.path
    }

    /// Whether any value at the path meets the condition. A call with no value there meets no condition, not
    /// even `!=`.
    pub(crate) fn holds(&self, fields: CallFields<'_>) -> bool {
        let number = decimal_in(&self.value);
        let meets = |value: &Value| match (decimal(value), number) {
            (Some(own), Some(number)) => self.accepted.contains(&own.cmp(&number)),
            (own, number) if self.compares_order() && own.or(number).is_some() => false,
            _ => self.accepted.contains(&as_text(value).as_ref().cmp(&self.value)),
        };
        fields.at(&self.path).into_iter().filter(|value| !value.is_object() && !value.is_array()).any(meets)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_compare_as_numbers_and_a_missing_value_meets_nothing() {
        let args = json!({"amount": "500.10", "id": "007", "due": "2027-03-01", "to": ["a", "b"], "n": 9});
        let none = &Value::Null;
        let result = &json!({"id": "re_1"});
        let fields = CallFields { args: &args, edited_args: none, lookups: none, result, principal: none };
        for (condition, holds) in [
            ("args.amount>500", true),
            ("args.amount = 500.1", true),
            ("args.amount<=500", false),
            ("args.n<10", true),
            ("args.id=7", false),
            ("args.id='007'", true),
            ("args.id>1", false),
            ("args.due>=2027-02-28", true),
            ("args.to=b", true),
            ("args.other!=1", false),
            ("result.id==re_1", true),
        ] {
            assert_eq!(condition.parse::<Condition>().unwrap().holds(fields), holds, "{condition}");
        }
        for bad in
            ["amount>5", "args.amount", "args.amount>1,000", "args.amount>$5", "args.amount>", "args.a!5"]
        {
            assert!(bad.parse::<Condition>().is_err(), "{bad}");
        }
    }
}
