//! Splitting a result into its fields. A string is always a leaf, even if it contains structured text.

use std::collections::BTreeSet;

use serde_json::Value;

use super::python;
use crate::contract::limits::{STRUCTURED_BYTES, YAML_BRACKETS};
use crate::contract::{ResultFormat, json};

/// A string, number, boolean or key, as text.
pub(super) struct Leaf<'a> {
    /// The path to the leaf. For a key, it is the path of the key's object.
    pub path: &'a [String],
    pub text: &'a str,
    pub is_key: bool,
}

impl Leaf<'_> {
    /// The number of segments in the dotted `pattern`, if it matches this leaf or one of its ancestors.
    pub(super) fn depth_under(&self, pattern: &str) -> Option<usize> {
        let mut path = self.path.iter();
        let fits =
            pattern.split('.').all(|wanted| path.next().is_some_and(|step| wanted == "*" || wanted == step));
        fits.then(|| self.path.len() - path.len())
    }

    pub(super) fn is_at(&self, pattern: &str) -> bool {
        !self.is_key && self.depth_under(pattern) == Some(self.path.len())
    }
}

pub(super) fn each_leaf(value: &Value, visit: &mut impl FnMut(Leaf<'_>)) {
    walk(value, &mut Vec::new(), visit);
}

fn walk(value: &Value, path: &mut Vec<String>, visit: &mut impl FnMut(Leaf<'_>)) {
    let mut leaf = |text: &str| visit(Leaf { path, text, is_key: false });
    match value {
        Value::Null => {}
        Value::String(text) => leaf(text),
        Value::Bool(flag) => leaf(&flag.to_string()),
        // Drop the ".0", so that 7.0 matches 7.
        Value::Number(number) => leaf(number.to_string().trim_end_matches(".0")),
        Value::Array(items) => {
            for (place, item) in items.iter().enumerate() {
                path.push(place.to_string());
                walk(item, path, visit);
                path.pop();
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                visit(Leaf { path, text: name, is_key: true });
                path.push(name.clone());
                walk(field, path, visit);
                path.pop();
            }
        }
    }
}

/// `None` unless all of `text` is a collection in `format`, with no key given twice.
pub(super) fn parse(format: ResultFormat, text: &str) -> Option<Value> {
    let parsed = match format {
        _ if text.len() > STRUCTURED_BYTES => None,
        ResultFormat::Json => json::parse_rounding(text).ok(),
        ResultFormat::Yaml => yaml(text),
        ResultFormat::Python => python::parse(text),
        ResultFormat::Text => Some(text.lines().collect()),
    };
    parsed.filter(|value| value.is_array() || value.is_object())
}

/// Parses YAML, but refuses aliases, which can expand exponentially, and too many brackets, which take the
/// parser quadratic time.
fn yaml(text: &str) -> Option<Value> {
    let names = |sign| -> BTreeSet<&str> {
        let ends = |letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter);
        text.split(sign)
            .skip(1)
            .filter_map(|rest| rest.split(ends).next())
            .filter(|name| !name.is_empty())
            .collect()
    };
    let brackets = text.split(['[', '{']).skip(1).filter(|rest| !rest.starts_with([']', '}'])).count();
    if brackets > YAML_BRACKETS || !names('&').is_disjoint(&names('*')) {
        return None;
    }
    serde_json::to_value(yaml_serde::from_str::<yaml_serde::Value>(text).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_that_is_ambiguous_or_costly_has_no_fields() {
        assert!(parse(ResultFormat::Yaml, "- to: a & b *c*\n  cc: []").is_some());
        for text in
            ["to: a\nto: b", "a: &x [1]\nb: *x", "just words", "a: 1\n---\nb: 2", &"[".repeat(500_000)]
        {
            assert_eq!(parse(ResultFormat::Yaml, text), None);
        }
    }
}
