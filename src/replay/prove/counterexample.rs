//! Turning the solver's candidate into a small counterexample that the real gate confirms.

use serde_json::{Map, Value, json};

use crate::contract::{Principal, ToolResult, json};
use crate::policy::prove::Situation;

pub(super) type Example = Map<String, Value>;

/// How many simpler examples are tried.
const MAX_SIMPLIFICATIONS: usize = 60;
/// The solver chooses an argument and its facts independently, so its text may not parse. These texts are
/// tried in its place.
const PARSED_TEXTS: [&str; 9] = [
    "SELECT 1",
    "DELETE FROM t",
    "DROP TABLE t",
    "ls",
    "rm -rf /",
    "git push --force",
    "file.txt",
    "/etc/passwd",
    "https://example.com/",
];

/// Confirms `candidate`, and then simplifies it. `check` returns what the gate does with an example, or why
/// that is not a counterexample.
pub(super) fn confirm<T>(
    mut candidate: Example,
    situation: &Situation<'_>,
    declared: &[Principal],
    check: impl Fn(&Example) -> Result<T, String>,
) -> Result<(Example, T), String> {
    let facts = candidate.remove("facts").unwrap_or_default();
    let mut example = completed(candidate, situation);
    let mut account = match check(&example) {
        Ok(account) => account,
        Err(problem) => {
            let parsed = facts.as_object().into_iter().flat_map(Map::keys);
            // The solver gives null for an array element that the claim does not constrain.
            let without_nulls = with_lists(&example, &|items| items.retain(|item| !item.is_null()));
            let texts =
                parsed.flat_map(|name| PARSED_TEXTS.map(|text| with_argument(&without_nulls, name, text)));
            let mut variants = [without_nulls.clone()].into_iter().chain(texts);
            let (variant, account) = variants
                .find_map(|variant| check(&variant).ok().map(|account| (variant, account)))
                .ok_or(problem)?;
            example = variant;
            account
        }
    };

    let mut adopt = |example: &mut Example, simpler: Example| {
        check(&simpler).map(|new_account| (*example, account) = (simpler, new_account)).is_ok()
    };
    let shorter = [1, 2, 3, 5, 10].map(|most| with_lists(&example, &|items| items.truncate(most)));
    for simpler in shorter {
        if simpler == example || adopt(&mut example, simpler) {
            break;
        }
    }
    if let Some(legible) = with_legible_text(&example) {
        adopt(&mut example, legible);
    }
    for name in ["now", "agent", "session", "state", "run", "provenance"] {
        let mut simpler = example.clone();
        if simpler.remove(name).is_some() {
            adopt(&mut example, simpler);
        }
    }
    // `policy eval` takes a principal's name, so a declared one makes the example easy to repeat.
    for principal in declared.iter().take(MAX_SIMPLIFICATIONS) {
        let mut simpler = example.clone();
        simpler.insert("principal".into(), json::of(principal));
        if adopt(&mut example, simpler) {
            example.insert("principal".into(), principal.id.as_str().into());
            break;
        }
    }
    example.retain(|name, value| name != "lookups" || *value != json!({}));
    Ok((example, account))
}

/// Fills in the parts of `candidate` that the gate requires.
fn completed(mut candidate: Example, situation: &Situation<'_>) -> Example {
    if let Some(tool) = situation.tool {
        let undeclared = || candidate.get("tool")?.get("name").cloned();
        let name = tool.name.as_deref().map(Value::from).or_else(undeclared);
        candidate.insert("tool".into(), name.unwrap_or_default());
    }
    candidate.entry("principal").or_insert_with(|| json::of(&Principal::new("someone")));
    // A result's text and its JSON must agree.
    if let Some(Value::Object(result)) = candidate.get_mut("result") {
        let structured = result.get("json").filter(|json| {
            json.as_object().is_some_and(|fields| !fields.is_empty())
                || json.as_array().is_some_and(|items| !items.is_empty())
        });
        let text = structured
            .map(Value::to_string)
            .or_else(|| Some(result.get("text")?.as_str()?.into()))
            .unwrap_or_default();
        result.insert("json".into(), ToolResult::new(&text).json);
        result.insert("text".into(), text.into());
    }
    candidate
}

/// To make strings differ, z3 uses the last code points of its range, which no font has. This replaces them
/// with letters, which usually work as well.
fn with_legible_text(example: &Example) -> Option<Example> {
    let letter =
        |character: char| ('\u{2ffe6}'..='\u{2ffff}').zip('a'..='z').find(|(odd, _)| *odd == character);
    let text = json!(example).to_string();
    let legible: String = text.chars().map(|own| letter(own).map_or(own, |(_, letter)| letter)).collect();
    serde_json::from_str(&legible).ok().filter(|_| legible != text)
}

/// `example` with `change` made to each array in it.
fn with_lists(example: &Example, change: &dyn Fn(&mut Vec<Value>)) -> Example {
    fn visit(value: &mut Value, change: &dyn Fn(&mut Vec<Value>)) {
        match value {
            Value::Array(items) => {
                change(items);
                items.iter_mut().for_each(|item| visit(item, change));
            }
            Value::Object(fields) => fields.values_mut().for_each(|field| visit(field, change)),
            _ => {}
        }
    }
    let mut changed = example.clone();
    changed.values_mut().for_each(|part| visit(part, change));
    changed
}

fn with_argument(example: &Example, name: &str, text: &str) -> Example {
    let mut changed = example.clone();
    changed.get_mut("args").and_then(Value::as_object_mut).map(|args| args.insert(name.into(), text.into()));
    changed
}
