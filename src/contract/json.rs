//! Strict JSON: text that two parsers could read differently is refused.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::{Map, Number, Value};

use super::limits::{Bulk, DOCUMENT_BULK, JSON_DEPTH, MESSAGE_BULK};

/// 2^63. Past it, a whole number may already have been rounded by the parser.
const INEXACT_FROM: f64 = 9_223_372_036_854_775_808.0;

/// Parses `text`, refusing duplicate keys, deep nesting, too many values, and numbers that would be rounded.
pub(crate) fn parse(text: &str) -> Result<Value, serde_json::Error> {
    read(text, MESSAGE_BULK, Strict { depth: 0, exact: true })
}

/// Like [`parse`], for values that are inspected but not forwarded, where rounding does no harm.
pub(crate) fn parse_rounding(text: &str) -> Result<Value, serde_json::Error> {
    read(text, DOCUMENT_BULK, Strict { depth: 0, exact: false })
}

/// Like [`parse_rounding`], for a tool's result.
pub(crate) fn parse_result(text: &str) -> Result<Value, serde_json::Error> {
    read(&whole_characters(text), MESSAGE_BULK, Strict { depth: 0, exact: false })
}

/// Replaces each escaped lone surrogate in JSON text with U+FFFD. JavaScript produces one when it truncates a
/// string in the middle of a surrogate pair.
pub(crate) fn whole_characters(text: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"(?i)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})|\\.").ok()
    });
    let mended = |found: &regex::Captures<'_>| {
        found.get(1).map_or(found.get_match().as_str(), |_| "\u{fffd}").to_owned()
    };
    match (text.contains(r"\ud") || text.contains(r"\uD")).then(|| ESCAPE.as_ref()).flatten() {
        Some(escape) => escape.replace_all(text, mended),
        None => text.into(),
    }
}

fn read(text: &str, most: Bulk, strict: Strict) -> Result<Value, serde_json::Error> {
    most.check(text.as_bytes()).map_err(serde_json::Error::custom)?;
    let mut parser = serde_json::Deserializer::from_str(text);
    let value = strict.deserialize(&mut parser)?;
    parser.end()?;
    Ok(value)
}

/// The JSON form of one of our own types. They have string keys only, so this cannot fail.
pub(crate) fn of(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

/// Like [`of`], but returns JSON text.
pub(crate) fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// `value` as one line of JSON, with a line ending. Characters that a terminal would interpret, or that a
/// reader would take for a line break, are escaped.
pub(crate) fn line(value: &Value) -> String {
    let mut line = String::new();
    for character in value.to_string().chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                line += &format!("\\u{:04x}", u32::from(character));
            }
            _ => line.push(character),
        }
    }
    line + "\n"
}

/// The JSON Schema of a type, in one piece, since not every provider follows a `$ref`.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::default()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The word that a plain enum is written as, such as `in_flight`.
pub(crate) fn word(value: &impl Serialize) -> String {
    of(value).as_str().unwrap_or_default().into()
}

/// The canonical text of a value: sorted keys, no spaces, and `1.0` as `1`.
pub(crate) fn canonical(value: &Value) -> String {
    text(&Canonical(value))
}

/// The canonical text of `value`, without those of its own fields that are in `names`.
pub(crate) fn canonical_without(value: &Value, names: &[String]) -> String {
    match value {
        Value::Object(fields) => canonical_object(fields.iter().filter(|(name, _)| !names.contains(name))),
        _ => canonical(value),
    }
}

/// The canonical text of an object with these fields.
pub(crate) fn canonical_object<'a>(fields: impl Iterator<Item = (&'a String, &'a Value)>) -> String {
    text(&fields.map(|(name, field)| (name, Canonical(field))).collect::<std::collections::BTreeMap<_, _>>())
}

struct Canonical<'a>(&'a Value);

impl Serialize for Canonical<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Number(number) => match number.as_f64() {
                Some(float) if number.is_f64() && float.fract() == 0.0 && float.abs() < INEXACT_FROM => {
                    serializer.serialize_i64(float as i64)
                }
                _ => number.serialize(serializer),
            },
            Value::Array(items) => serializer.collect_seq(items.iter().map(Self)),
            Value::Object(fields) => {
                // Another crate in the user's build may turn on serde_json's `preserve_order`.
                let mut sorted: Vec<_> = fields.iter().collect();
                sorted.sort_by_key(|(key, _)| *key);
                serializer.collect_map(sorted.into_iter().map(|(key, field)| (key, Self(field))))
            }
            other => other.serialize(serializer),
        }
    }
}

/// The name of a value's type, with its article, for messages.
pub(crate) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}

#[derive(Clone, Copy)]
struct Strict {
    depth: usize,
    exact: bool,
}

impl Strict {
    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth >= JSON_DEPTH {
            return Err(E::custom(format!("nested deeper than {JSON_DEPTH} levels")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Strict {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Value, E> {
        Number::from_f64(value)
            .filter(|_| !self.exact || value.abs() < INEXACT_FROM)
            .map(Value::Number)
            .ok_or_else(|| E::custom("a number is too large to be exact (send it as a string)"))
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            if fields.contains_key(&key) {
                return Err(A::Error::custom(format!("duplicate key {key:?}")));
            }
            fields.insert(key, access.next_value_seed(inner)?);
        }
        Ok(Value::Object(fields))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ambiguous_text_is_refused() {
        let deep = format!("{}{}", "[".repeat(65), "]".repeat(65));
        for (text, cause) in [
            (r#"{"a":{"b":1,"\u0062":2}}"#, "duplicate key"),
            ("123456789012345678901234567890", "too large"),
            ("{} {}", "trailing"),
            (deep.as_str(), "nested deeper"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn equal_values_have_one_spelling() {
        let value = parse(r#"{ "b": [4200.0, 0.1], "a": 1e2 }"#).unwrap();
        assert_eq!(canonical(&value), r#"{"a":100,"b":[4200,0.1]}"#);
    }
}
