//! Looking a key up in a value.

use anyhow::{Result, bail, ensure};
use regorus::Value;

use super::messages::{MISCALLED, kind};

/// `value[key]`, as Rego means it.
pub(super) fn child(value: &Value, key: &Value) -> Value {
    let found = match value {
        Value::Object(fields) => fields.get(key),
        Value::Array(items) => key.as_u32().ok().and_then(|index| items.get(index as usize)),
        Value::Set(elements) => elements.contains(key).then_some(key),
        _ => None,
    };
    found.cloned().unwrap_or(Value::Undefined)
}

/// `value[key]`, where the number 7 also finds the key "7": state and data files have only text keys.
pub(super) fn entry(value: &Value, key: &Value) -> Value {
    match child(value, key) {
        Value::Undefined if matches!((value, key), (Value::Object(_), Value::Number(_))) => {
            child(value, &key_text(key).into())
        }
        found => found,
    }
}

/// Each key of a collection with its value, in the order in which Rego iterates. `None` for any other value.
pub(super) fn entries(collection: &Value) -> Option<Box<dyn Iterator<Item = (Value, Value)> + '_>> {
    Some(match collection {
        Value::Array(items) => {
            Box::new(items.iter().enumerate().map(|(index, item)| (index.into(), item.clone())))
        }
        Value::Set(elements) => {
            Box::new(elements.iter_sorted().map(|element| (element.clone(), element.clone())))
        }
        Value::Object(fields) => {
            Box::new(fields.iter_sorted().map(|(key, field)| (key.clone(), field.clone())))
        }
        _ => return None,
    })
}

pub(super) fn is_key(value: &Value) -> bool {
    matches!(value, Value::String(_) | Value::Number(_))
}

pub(super) fn key_text(key: &Value) -> String {
    key.as_string().map_or_else(|_| key.to_string(), ToString::to_string)
}

pub(super) fn looked_up(arguments: Vec<Value>) -> Result<Value> {
    let [holder, key] = arguments.as_slice() else { bail!(MISCALLED) };
    Ok(entry(holder, key))
}

/// The keys that `object.get` follows: one, or an array of them.
pub(super) fn keys(key: &Value) -> Vec<&Value> {
    key.as_array().map_or_else(|_| vec![key], |keys| keys.iter().collect())
}

/// `object.get`, by way of [`entry`].
pub(super) fn object_get(arguments: &[Value]) -> Result<Value> {
    let [object, key, default] = arguments else { bail!(MISCALLED) };
    ensure!(matches!(object, Value::Object(_)), "expected an object, not {}", kind(object));
    Ok(match keys(key).into_iter().fold(object.clone(), |value, key| entry(&value, key)) {
        Value::Undefined => default.clone(),
        found => found,
    })
}
