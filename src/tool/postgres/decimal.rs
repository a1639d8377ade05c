//! Reading JSON without rounding: a number that a double cannot carry becomes a string.

use serde_json::{Number, Value};

use crate::contract::json;

/// 2^53. Up to here, every whole number is a double.
const WHOLE_UP_TO: f64 = 9_007_199_254_740_992.0;

/// Parses `text` as JSON. Returns it as a string if it is too deep, too large, or has a duplicate key.
pub(super) fn exact_json(text: &str) -> Value {
    // A cell is three levels down in a result, and those count towards the limit on nesting.
    let parsed = json::parse_result(&format!("[[[{}]]]", with_exact_numbers(text))).ok();
    parsed.and_then(|mut value| value.pointer_mut("/0/0/0").map(Value::take)).unwrap_or_else(|| text.into())
}

fn with_exact_numbers(json: &str) -> String {
    let mut exact = String::new();
    let mut characters = json.chars().peekable();
    let (mut quoted, mut escaped) = (false, false);
    while let Some(character) = characters.next() {
        match character {
            _ if escaped => escaped = false,
            '\\' => escaped = quoted,
            '"' => quoted = !quoted,
            '-' | '0'..='9' if !quoted => {
                let mut decimal = String::from(character);
                let is_part = |next: &char| matches!(next, '0'..='9' | '.' | 'e' | 'E' | '+' | '-');
                decimal.extend(std::iter::from_fn(|| characters.next_if(is_part)));
                exact +=
                    &number(&decimal).map_or_else(|| format!("\"{decimal}\""), |number| number.to_string());
                continue;
            }
            _ => {}
        }
        exact.push(character);
    }
    exact
}

/// Returns `decimal` as a JSON number, if it survives a round trip through a double.
fn number(decimal: &str) -> Option<Number> {
    let double = decimal.parse::<f64>().ok()?;
    let wanted = significant(decimal)?;
    let is_same = |printed: String| significant(&printed).as_ref() == Some(&wanted);
    let number = Number::from_f64(double).filter(|number| is_same(number.to_string()))?;
    match double.fract() == 0.0 {
        false => Some(number),
        true if double.abs() <= WHOLE_UP_TO => Some((double as i64).into()),
        // Some readers print every digit of a large double and others the shortest form, so both must match.
        true => is_same(format!("{double:.0}")).then_some(number),
    }
}

/// Returns the significant digits, and the power of ten of the last one. The sign is ignored.
fn significant(decimal: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = decimal.split_once(['e', 'E']).unwrap_or((decimal, "0"));
    let mantissa = mantissa.trim_start_matches('-');
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{fraction}");
    let digits = all.trim_end_matches('0');
    let shift = (all.len() - digits.len()) as i64 - fraction.len() as i64;
    let power = if digits.is_empty() { 0 } else { exponent.parse::<i64>().ok()?.checked_add(shift)? };
    Some((digits.trim_start_matches('0').into(), power))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_decimal_is_a_number_only_if_a_double_gives_it_back() {
        for (text, number) in [
            ("19.90", json!(19.9)),
            ("-0.1", json!(-0.1)),
            ("1200.00", json!(1200)),
            ("0.000", json!(0)),
            ("0.00000012", json!(1.2e-7)),
            ("9007199254740992", json!(9_007_199_254_740_992_i64)),
            ("100000000000000000000", json!(1e20)),
        ] {
            assert_eq!(exact_json(text), number, "{text}");
        }
        for text in [
            "9007199254740993",
            "1234567890123456800",
            "0.10000000000000001",
            "-12345678901234567.89",
            "1e400",
            "1e-400",
            "1e-99999999999999999999",
        ] {
            assert_eq!(exact_json(text), json!(text));
        }
    }

    #[test]
    fn only_numbers_change_inside_a_document() {
        let text = r#"{"a\"1.0": [1.50, 0.10000000000000001, "2.0\\", true, -3]}"#;
        assert_eq!(exact_json(text), json!({"a\"1.0": [1.5, "0.10000000000000001", "2.0\\", true, -3]}));
        for unread in [r#"{"a": 1, "a": 2}"#.to_owned(), "[".repeat(62) + &"]".repeat(62)] {
            assert_eq!(exact_json(&unread), json!(unread));
        }
    }
}
