//! Wording that is shared by the errors of guards, builtins and arithmetic.

use regorus::Value;

/// The error for a wrong call of an internal function. Hardening makes none, so a policy's author wrote it.
pub(super) const MISCALLED: &str = "names that start with `__` are reserved";

/// The name of a value's type. Two values have the same type if these names are equal.
pub(super) fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null | Value::Undefined => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Set(_) => "a set",
        Value::Object(_) => "an object",
    }
}
