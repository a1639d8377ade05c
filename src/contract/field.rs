//! Values inside JSON, as people name and compare them: by a dotted path, and with `420` the same as `"420.00"`.

use std::borrow::Cow;

use rust_decimal::Decimal;
use serde_json::Value;

/// The values at a dotted `path` below `root`. A list stands for each of its items, unless an index follows it.
pub(crate) fn values_at<'a>(root: &'a Value, path: &str) -> Vec<&'a Value> {
    let mut found = vec![root];
    for name in path.split('.').filter(|name| !name.is_empty()) {
        let step = |value: &'a Value| -> Vec<&'a Value> {
            match (value, name.parse::<usize>()) {
                (Value::Object(fields), _) if name == "*" => fields.values().collect(),
                (Value::Array(items), _) if name == "*" => items.iter().collect(),
                (Value::Array(items), Ok(index)) => items.get(index).into_iter().collect(),
                (Value::Array(items), Err(_)) => items.iter().filter_map(|item| item.get(name)).collect(),
                _ => value.get(name).into_iter().collect(),
            }
        };
        found = found.into_iter().flat_map(step).collect();
    }
    let items = |value: &'a Value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    found.into_iter().flat_map(items).collect()
}

/// A copy of `root` with nothing but the values at `paths`.
pub(crate) fn pruned(root: &Value, paths: &[&str]) -> Value {
    let below = |name: &str| -> Vec<&str> {
        let split = paths.iter().map(|path| path.split_once('.').unwrap_or((path, "")));
        split.filter(|(first, _)| *first == name || *first == "*").map(|(_, rest)| rest).collect()
    };
    match root {
        _ if paths.contains(&"") => root.clone(),
        Value::Object(fields) => {
            let wanted = fields.iter().map(|(name, field)| (name, field, below(name)));
            let wanted = wanted.filter(|(_, _, below)| !below.is_empty());
            wanted.map(|(name, field, below)| (name.clone(), pruned(field, &below))).collect()
        }
        Value::Array(items) => {
            let names_an_item =
                |path: &&str| path.starts_with(|first: char| first == '*' || first.is_ascii_digit());
            let of_every_item: Vec<_> = paths.iter().copied().filter(|path| !names_an_item(path)).collect();
            let item = |(index, item): (usize, _)| {
                pruned(item, &[below(&index.to_string()), of_every_item.clone()].concat())
            };
            items.iter().enumerate().map(item).collect()
        }
        _ => Value::Null,
    }
}

/// Each string, number and boolean inside `root`.
pub(crate) fn scalars(root: &Value) -> impl Iterator<Item = &Value> {
    let mut waiting = vec![root];
    std::iter::from_fn(move || {
        loop {
            match waiting.pop()? {
                Value::Array(items) => waiting.extend(items),
                Value::Object(fields) => waiting.extend(fields.values()),
                Value::Null => {}
                scalar => return Some(scalar),
            }
        }
    })
}

/// A string without its quotes, and anything else as JSON.
pub(crate) fn as_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::from)
}

/// A number, or text that is written as one. Text with a leading zero, such as `007`, is an id.
pub(crate) fn decimal(value: &Value) -> Option<Decimal> {
    match value {
        Value::Number(number) => {
            let text = number.to_string();
            Decimal::from_str_exact(&text).or_else(|_| Decimal::from_scientific(&text)).ok()
        }
        Value::String(text) => decimal_in(text),
        _ => None,
    }
}

pub(crate) fn decimal_in(text: &str) -> Option<Decimal> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    let are_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_plain = are_digits(whole) && are_digits(fraction) && (whole == "0" || !whole.starts_with('0'));
    is_plain.then(|| Decimal::from_str_exact(text).ok()).flatten()
}

/// The normalised text of a value, which is the same for equal values such as `420` and `"420.00"`.
pub(crate) fn normalized(value: &Value) -> Cow<'_, str> {
    decimal(value).map_or_else(|| as_text(value), |number| number.normalize().to_string().into())
}

/// Like [`normalized`], for text that a person typed.
pub(crate) fn normalized_text(text: &str) -> String {
    normalized(&text.into()).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_goes_through_lists() {
        let order = json!({"lines": [{"sku": "a", "tags": [1, 2]}, {"sku": "b"}]});
        for (path, found) in [
            ("lines.sku", json!(["a", "b"])),
            ("lines.*.sku", json!(["a", "b"])),
            ("lines.1.sku", json!(["b"])),
            ("lines.tags", json!([1, 2])),
            ("lines.price", json!([])),
        ] {
            assert_eq!(json!(values_at(&order, path)), found, "{path}");
        }
    }

    #[test]
    fn pruning_keeps_only_what_the_paths_name() {
        let args =
            json!({"amount": 5, "name": "Ada", "lines": [{"sum": 2, "note": "x"}, "loose"], "to": "Bo"});
        assert_eq!(
            pruned(&args, &["amount", "lines.sum", "to.city", "missing"]),
            json!({"amount": 5, "lines": [{"sum": 2}, null], "to": null})
        );
    }

    #[test]
    fn numbers_have_one_spelling_and_ids_keep_theirs() {
        let values = [json!(420), json!(420.0), json!("420.00"), json!("0420"), json!("4_20"), json!(1e21)];
        let spelt = values.each_ref().map(normalized);
        assert_eq!(spelt, ["420", "420", "420", "0420", "4_20", "1000000000000000000000"]);
    }
}
