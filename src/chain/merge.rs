//! Applies every policy's edits at once, so that their order cannot matter: sets first, then the
//! union of the masks, the lowest cap, and removals.

use std::ops::Range;

use std::sync::Arc;

use regex::Regex;
use serde_json::Value;

use super::{Change, Edit, Finding};
use crate::contract::{ToolResult, json, pattern};

const MASK: &str = "[masked]";

/// An edit with the part of its path that is still to be followed.
#[derive(Clone, Copy)]
struct PendingEdit<'a> {
    edit: &'a Edit,
    rest: &'a [String],
    finder: Option<&'a Regex>,
}

impl PendingEdit<'_> {
    fn is_in_result(&self, form: &str) -> bool {
        matches!(self.rest, [root, part, ..] if root == "result" && part == form)
    }
}

pub(super) fn apply(document: &Value, edits: &[Edit]) -> Result<Value, Vec<Finding>> {
    let mut merge = Merge::default();
    let finders: Vec<_> = edits.iter().map(|edit| merge.finder(edit)).collect();
    let all = edits.iter().zip(&finders).map(|(edit, finder)| PendingEdit {
        edit,
        rest: &edit.path,
        finder: finder.as_deref(),
    });

    // A structured result appears twice, as `json` and as `text`, and the two must not disagree.
    let (mut in_json, elsewhere): (Vec<_>, Vec<_>) = all.partition(|edit| edit.is_in_result("json"));
    // A mask of the text is applied to the JSON values too. That keeps the JSON valid, and finds matches that
    // escapes would hide.
    let json_path = ["result".to_owned(), "json".to_owned()];
    let text_masks = elsewhere.iter().filter(|edit| edit.finder.is_some() && edit.is_in_result("text"));
    in_json.extend(text_masks.map(|edit| PendingEdit { rest: &json_path, ..*edit }));

    let mut edited = document.clone();
    merge.visit(&mut edited, &in_json);
    if let Some(structured) = changed(document, &edited, "/result/json") {
        put(&mut edited, "/result/text", structured.to_string().into());
    }
    merge.visit(&mut edited, &elsewhere);
    if let Some(Value::String(text)) = changed(document, &edited, "/result/text") {
        put(&mut edited, "/result/json", ToolResult::new(text).json);
    }
    if merge.faults.is_empty() { Ok(edited) } else { Err(merge.faults) }
}

fn changed(before: &Value, after: &Value, pointer: &str) -> Option<Value> {
    (before.pointer(pointer) != after.pointer(pointer))
        .then(|| after.pointer(pointer).cloned().unwrap_or_default())
}

fn put(document: &mut Value, pointer: &str, value: Value) {
    if let Some(place) = document.pointer_mut(pointer) {
        *place = value;
    }
}

#[derive(Default)]
struct Merge {
    faults: Vec<Finding>,
}

impl Merge {
    fn fault(&mut self, edit: &Edit, detail: impl std::fmt::Display) {
        let detail = format!("its edit of `{}` failed: {detail}", edit.path.join("."));
        self.faults.push(Finding::fault(detail).rule(&edit.rule).signed(&edit.policy));
    }

    fn finder(&mut self, edit: &Edit) -> Option<Arc<Regex>> {
        let compiled = match &edit.change {
            Change::MaskText(text) => pattern::compile(&regex::escape(text)),
            Change::MaskPattern(text) => pattern::compile(text),
            _ => return None,
        };
        compiled.map_err(|error| self.fault(edit, error)).ok()
    }

    /// Edits `value` in place, and says whether it stays in its parent.
    fn visit(&mut self, value: &mut Value, edits: &[PendingEdit<'_>]) -> bool {
        if edits.is_empty() {
            return true;
        }
        let here = || edits.iter().filter(|edit| edit.rest.is_empty());
        if !self.set(value, edits) {
            return true;
        }
        if here().any(|edit| edit.edit.change == Change::Remove) {
            return false;
        }
        match value {
            Value::Object(fields) => {
                let mut created = Vec::new();
                for name in edits.iter().filter(|edit| is_set(edit)).filter_map(|edit| edit.rest.first()) {
                    if name != "*" && !fields.contains_key(name) {
                        created.push(name.clone());
                    }
                }
                fields.extend(created.into_iter().map(|name| (name, Value::Object(Default::default()))));
                fields.retain(|name, field| self.visit(field, &below(edits, name)));
            }
            Value::Array(items) => {
                let mut indexes = 0_usize..;
                items.retain_mut(|item| {
                    self.visit(item, &below(edits, &indexes.next().unwrap_or_default().to_string()))
                });
            }
            _ => {
                for edit in edits.iter().filter(|edit| is_set(edit) && !edit.rest.is_empty()) {
                    self.fault(edit.edit, format!("the path goes through {}", json::type_name(value)));
                }
                mask(value, &here().collect::<Vec<_>>());
            }
        }
        for edit in here() {
            if let Change::Cap(max) = edit.edit.change
                && let Err(problem) = cap(value, max)
            {
                self.fault(edit.edit, problem);
            }
        }
        true
    }

    /// Applies a `set` whose path ends at `value`. Returns false if edits conflict here.
    fn set(&mut self, value: &mut Value, edits: &[PendingEdit<'_>]) -> bool {
        let structural: Vec<_> =
            edits.iter().filter(|edit| is_set(edit) || edit.edit.change == Change::Remove).collect();
        let Some(whole) = structural.iter().find(|edit| edit.rest.is_empty()) else { return true };
        if !structural.iter().any(|edit| is_set(edit)) {
            return true;
        }
        if structural.iter().any(|edit| !edit.rest.is_empty() || edit.edit.change != whole.edit.change) {
            structural.iter().for_each(|edit| self.fault(edit.edit, "it conflicts with another rule's"));
            return false;
        }
        if let Change::Set(new) = &whole.edit.change {
            value.clone_from(new);
        }
        true
    }
}

fn is_set(edit: &PendingEdit<'_>) -> bool {
    matches!(edit.edit.change, Change::Set(_))
}

/// The edits that reach the child called `name`. A mask also applies to everything below the end of its path.
fn below<'a>(edits: &[PendingEdit<'a>], name: &str) -> Vec<PendingEdit<'a>> {
    let reach = |edit: &PendingEdit<'a>| match edit.rest.split_first() {
        Some((next, rest)) => (next == name || next == "*").then_some(PendingEdit { rest, ..*edit }),
        None => (edit.finder.is_some() || edit.edit.change == Change::MaskAll).then_some(*edit),
    };
    edits.iter().filter_map(reach).collect()
}

fn mask(value: &mut Value, edits: &[&PendingEdit<'_>]) {
    let text = match &*value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => return,
    };
    if edits.iter().any(|edit| edit.edit.change == Change::MaskAll) {
        *value = MASK.into();
        return;
    }
    let matches = edits.iter().filter_map(|edit| edit.finder).flat_map(|finder| finder.find_iter(&text));
    let mut ranges: Vec<Range<usize>> =
        matches.filter(|found| !found.is_empty()).map(|found| found.range()).collect();
    if ranges.is_empty() {
        return;
    }
    ranges.sort_by_key(|range| range.start);
    let mut masked = String::new();
    let mut done = 0;
    for range in ranges {
        if range.start > done || masked.is_empty() {
            masked.push_str(text.get(done..range.start).unwrap_or_default());
            masked.push_str(MASK);
        }
        done = done.max(range.end);
    }
    masked.push_str(text.get(done..).unwrap_or_default());
    *value = masked.into();
}

fn cap(value: &mut Value, max: f64) -> Result<(), String> {
    let limit = if max.fract() == 0.0 { Value::from(max as i64) } else { Value::from(max) };
    match value {
        _ if !max.is_finite() => return Err("the cap is not a number".into()),
        Value::Number(number) if number.as_f64().is_some_and(|number| number <= max) => {}
        // Null is how an input says "no limit".
        Value::Number(_) | Value::Null => *value = limit,
        Value::String(text) => *text = text.chars().take(max as usize).collect(),
        Value::Array(items) => items.truncate(max as usize),
        other => return Err(format!("{} cannot be capped", json::type_name(other))),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn result(text: &str) -> Value {
        json!({"result": ToolResult::new(text)})
    }

    #[test]
    fn overlapping_masks_join_and_the_lowest_cap_wins() {
        let document = json!({"args": {"note": "key abcdef end", "amount": 900, "to": ["a", "b", "c"]}});
        let edits = [
            Edit::mask_text("args", "abcd"),
            Edit::mask_pattern("args.note", "c[a-z]+"),
            Edit::cap("args.amount", 500),
            Edit::cap("args.amount", 100),
            Edit::remove("args.to.0"),
            Edit::remove("args.to.1"),
            Edit::set("args.options.dry_run", true),
        ];
        let expected =
            json!({"note": "key [masked] end", "amount": 100, "to": ["c"], "options": {"dry_run": true}});
        assert_eq!(apply(&document, &edits).unwrap()["args"], expected);
    }

    #[test]
    fn edits_that_disagree_fault_both_rules() {
        let document = json!({"args": {"a": {"b": 1}}});
        for other in [
            Edit::set("args.a.b", 3),
            Edit::remove("args.a"),
            Edit::set("args.a", 1),
            Edit::remove("args.*.b"),
        ] {
            assert_eq!(apply(&document, &[Edit::set("args.a.b", 2), other]).unwrap_err().len(), 2);
        }
    }

    #[test]
    fn both_forms_of_a_structured_result_are_edited() {
        let document = result(r#"{"rows": [{"ssn": "1", "key": "sk-123"}]}"#);
        let edits = [Edit::remove("result.json.rows.*.ssn"), Edit::mask_pattern("result.text", r"sk-\d+")];
        assert_eq!(apply(&document, &edits).unwrap(), result(r#"{"rows":[{"key":"[masked]"}]}"#));
    }

    #[test]
    fn a_mask_of_the_text_finds_what_json_escapes_hide() {
        let document = result(r#"{"key": "sk\u002d123", "card": 4111}"#);
        let edits = [Edit::mask_pattern("result.text", r"sk-\d+|4111")];
        assert_eq!(apply(&document, &edits).unwrap(), result(r#"{"card":"[masked]","key":"[masked]"}"#));
    }
}
