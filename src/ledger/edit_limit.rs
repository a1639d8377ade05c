//! Whether an approver's edit stays within what the pausing rules allow.

use serde_json::Value;

use super::exact;
use crate::chain::EditLimit;
use crate::contract::text::clipped;

/// Why `asked` may not be changed to `edited`, if it may not.
pub(super) fn objection(limit: EditLimit, asked: &Value, edited: &Value) -> Option<String> {
    match limit {
        EditLimit::Any => None,
        EditLimit::None => Some("its rules allow no edits".into()),
        EditLimit::Lower => first_other_change(asked, edited).map(|mut path| {
            path.reverse();
            let place = match path.is_empty() {
                true => "adds or removes an argument".into(),
                false => format!("raises or replaces `{}`", clipped(&path.join("."), 80)),
            };
            format!("its rules only allow numbers to be lowered, as far as 0, and this edit {place}")
        }),
    }
}

/// The path, innermost name first, of a difference that is not a lowered number.
fn first_other_change(asked: &Value, edited: &Value) -> Option<Vec<String>> {
    let within =
        |name: String, asked, edited| Some([first_other_change(asked, edited)?, vec![name]].concat());
    match (asked, edited) {
        _ if asked == edited => None,
        (Value::Object(asked), Value::Object(edited)) if asked.len() == edited.len() => {
            asked.iter().find_map(|(name, value)| match edited.get(name) {
                Some(edited) => within(name.clone(), value, edited),
                None => Some(vec![name.clone()]),
            })
        }
        (Value::Array(asked), Value::Array(edited)) if asked.len() == edited.len() => {
            let mut pairs = asked.iter().zip(edited).enumerate();
            pairs.find_map(|(index, (asked, edited))| within(index.to_string(), asked, edited))
        }
        _ => match (exact(asked), exact(edited)) {
            (Ok(asked), Ok(edited)) if edited <= asked => None,
            _ => Some(Vec::new()),
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_numbers_go_and_only_downwards() {
        let asked = json!({"to": "acme", "fee": -1, "lines": [{"amount": 15.5}], "note": null});
        let with = |pointer: &str, value: Value| {
            let mut edited = asked.clone();
            *edited.pointer_mut(pointer).unwrap() = value;
            objection(EditLimit::Lower, &asked, &edited)
        };
        for lower in [json!(15.49), json!(15), json!(0)] {
            assert_eq!(with("/lines/0/amount", lower), None);
        }
        for other in [json!(15.51), json!(-1), json!("1"), json!(null)] {
            assert!(with("/lines/0/amount", other).unwrap().contains("`lines.0.amount`"));
        }
        assert!(with("/to", json!("acm")).is_some());
        assert!(with("/fee", json!(-2)).is_some());
        assert!(with("/lines", json!([])).is_some());
        assert!(
            with("", json!({"to": "acme", "fee": -1, "lines": [{"amount": 1}], "other": null})).is_some()
        );
    }
}
