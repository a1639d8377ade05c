//! A failed policy test, as text.

use serde_json::Value;

use crate::cli::output::one_line;
use crate::harness::testing::Test;
use crate::scenario::{Failure, Mismatch};

/// Longer values are shortened. `--json` prints them in full.
pub(super) const VALUE_CHARS: usize = 1000;

/// A failure as plain lines, the first of which says where.
pub(super) fn describe(test: &Test, failure: &Failure) -> String {
    let Failure { step, message, mismatches, rules, notes } = failure;
    let mut lines = vec![match (step, test.line) {
        (Some(step), _) => format!("{}, step {step}: {message}", test.file),
        (None, Some(line)) => format!("{}:{line}: {message}", test.file),
        (None, None) => message.clone(),
    }];
    let shown = |value: &Value| if value.is_null() { "none".into() } else { one_line(value, VALUE_CHARS) };
    for Mismatch { key, expected, got } in mismatches {
        let found = if ["contains", "lacks"].contains(key) { "message" } else { key };
        lines.push(format!("expected  {key}: {}", shown(expected)));
        lines.push(format!("     got  {found}: {}", shown(got)));
    }
    lines.extend(rules.iter().map(|rule| format!(" decided  {rule}")));
    lines.extend(notes.iter().map(|note| format!(" because  {}", one_line(note, VALUE_CHARS))));
    lines.join("\n")
}
