//! The `pattern` keyword, with its search bounded by the meter.

use jsonschema::error::ValidationErrorKind;
use jsonschema::json::Node;
use jsonschema::paths::Location;
use jsonschema::{Keyword, ValidationError, Validator};
use serde_json::{Map, Value, json};

use super::instance::{Instance, Metered};
use super::meter::{self, Stopped};
use super::pattern::Pattern;

/// The `pattern` keyword: the validator's own, after a dry run.
struct PatternKeyword {
    pattern: Pattern,
    builtin: Validator,
}

pub(super) fn keyword<'a>(
    _: &'a Map<String, Value>,
    source: &'a Value,
    _: Location,
) -> Result<Box<dyn for<'i> Keyword<'i, Metered>>, ValidationError<'a>> {
    let builtin = jsonschema::validator_for(&json!({"pattern": source}))?;
    Ok(Box::new(PatternKeyword { pattern: Pattern::new(source.as_str().unwrap_or_default()), builtin }))
}

impl<'i> Keyword<'i, Metered> for PatternKeyword {
    fn validate(&self, instance: Instance<'i>) -> Result<(), ValidationError<'i>> {
        let Some(text) = instance.as_string() else { return Ok(()) };
        self.pattern.dry_run(&text);
        self.builtin.validate(instance.value).inspect_err(|error| {
            // Under `not`, taking an unfinished search for a mismatch would let the value through.
            if matches!(error.kind(), ValidationErrorKind::BacktrackLimitExceeded { .. }) {
                meter::stop(Stopped::Backtracking);
            }
        })
    }

    fn is_valid(&self, instance: Instance<'i>) -> bool {
        self.validate(instance).is_ok()
    }
}
