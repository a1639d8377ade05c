//! JSON Schema validation, with a bound on its time and memory.
//!
//! The `jsonschema` crate has no limits of its own, but it reads the value only through a trait.
//! [`instance`] implements that trait so that every read is counted by the [`meter`], which ends
//! the validation once it is past a limit. All of this happens on the caller's thread.

mod formats;
mod instance;
mod meter;
mod pattern;
mod pattern_keyword;
#[cfg(test)]
mod tests;
mod unique;

use std::collections::BTreeSet;
use std::time::Duration;

use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use crate::contract::limits::{MISMATCH_BYTES, REGEX_ARGUMENT_BYTES, VALIDATION_BYTES, VALIDATION_TIME};
use crate::contract::text::clipped;
use instance::{Instance, Metered, footprint};
use meter::{Budget, Stopped};
use pattern::Pattern;

/// How many mismatches are described. More would only bury the first ones.
const MISMATCHES_SHOWN: usize = 5;
/// What one error of the validator takes, apart from its copies of the value and the schema.
const ERROR_BYTES: usize = 512;

/// A compiled JSON Schema.
pub(crate) struct Schema {
    validator: Validator<Metered>,
    /// The keys of every `patternProperties` in it.
    name_patterns: Vec<Pattern>,
    /// The most that one error can take, apart from its copy of the value.
    error_bytes: usize,
}

/// Why a value is not accepted.
#[derive(Debug, PartialEq)]
pub(crate) enum Rejection {
    /// The value does not match. This holds the first mismatches, or none if even one costs too much to
    /// describe.
    Mismatches(Vec<String>),
    /// Whether it matches is not known. The text completes "checking it against the schema …".
    Undecided(String),
}

impl Schema {
    pub(crate) fn new(schema: &Value) -> Result<Self, ValidationError<'static>> {
        let options = jsonschema::options_for::<Metered>()
            .with_keyword("pattern", pattern_keyword::keyword)
            .with_format("regex", formats::is_regex)
            .with_content_media_type("application/json", formats::is_json);
        let validator = options.build(schema)?;
        let mut survey = Survey::default();
        survey.visit(schema);
        Ok(Self {
            validator,
            name_patterns: survey.name_patterns.into_iter().map(Pattern::new).collect(),
            error_bytes: ERROR_BYTES + survey.largest_quoted,
        })
    }

    /// Whether `value` is known to match.
    #[cfg(feature = "mcp")]
    pub(crate) fn accepts(&self, value: &Value) -> bool {
        self.decide(value, VALIDATION_TIME) == Ok(true)
    }

    /// `root` is the name that messages use for the whole value. Messages never quote the value's strings.
    pub(crate) fn check(&self, value: &Value, root: &str) -> Result<(), Rejection> {
        self.check_within(value, root, VALIDATION_TIME)
    }

    fn check_within(&self, value: &Value, root: &str, time: Duration) -> Result<(), Rejection> {
        // Validity is decided first, because that is far cheaper than building errors, which nest as the
        // schema does.
        match self.decide(value, time) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Rejection::Mismatches(self.mismatches(value, root, time / 4))),
            Err(stopped) => Err(Rejection::Undecided(match stopped {
                Stopped::Time => format!("took more than {}", humantime::format_duration(time)),
                Stopped::Memory => format!("needed more than {} MiB", VALIDATION_BYTES >> 20),
                Stopped::Backtracking => "made a `pattern` backtrack too often".into(),
                Stopped::LongRegex => {
                    format!("met a regular expression of more than {} KiB", REGEX_ARGUMENT_BYTES >> 10)
                }
                Stopped::Panic => "made the validator fail".into(),
            })),
        }
    }

    fn decide(&self, value: &Value, time: Duration) -> Result<bool, Stopped> {
        let budget = Budget { time, bytes: VALIDATION_BYTES, error_bytes: self.error_bytes };
        meter::run(budget, || self.validator.is_valid(self.instance(value)))
    }

    fn mismatches(&self, value: &Value, root: &str, time: Duration) -> Vec<String> {
        let budget = Budget { time, bytes: MISMATCH_BYTES, error_bytes: self.error_bytes };
        let describe = |error: ValidationError<'_>| {
            let path = error.instance_path().to_string();
            let subject =
                if path.is_empty() { root.into() } else { format!("`{}`", path.trim_start_matches('/')) };
            clipped(&error.masked_with(subject).to_string(), 300)
        };
        // The validator builds every error before it yields the first.
        let several = || {
            self.validator.iter_errors(self.instance(value)).take(MISMATCHES_SHOWN).map(describe).collect()
        };
        let first =
            || self.validator.validate(self.instance(value)).err().into_iter().map(describe).collect();
        meter::run(budget, several).or_else(|_| meter::run(budget, first)).unwrap_or_default()
    }

    fn instance<'a>(&'a self, value: &'a Value) -> Instance<'a> {
        Instance::root(value, &self.name_patterns)
    }
}

/// Collects the parts of a schema whose cost the meter cannot see from the validator's reads. A `$ref` can
/// make any object a subschema, so every object is treated as one.
#[derive(Default)]
struct Survey<'a> {
    name_patterns: BTreeSet<&'a str>,
    /// The size of the largest part of the schema that an error copies.
    largest_quoted: usize,
}

impl<'a> Survey<'a> {
    fn visit(&mut self, schema: &'a Value) {
        match schema {
            Value::Array(items) => items.iter().for_each(|item| self.visit(item)),
            Value::Object(keywords) => {
                if let Some(Value::Object(patterns)) = keywords.get("patternProperties") {
                    self.name_patterns.extend(patterns.keys().map(String::as_str));
                }
                let quoted = ["not", "pattern", "required"].into_iter().filter_map(|name| keywords.get(name));
                self.largest_quoted = quoted.map(footprint).fold(self.largest_quoted, usize::max);
                keywords.values().for_each(|inner| self.visit(inner));
            }
            _ => {}
        }
    }
}
