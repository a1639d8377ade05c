//! Fitting tools' names and schemas to what providers accept. The gate still knows each tool by its
//! declared name, and checks arguments against its declared schema.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use crate::contract::{Reply, ToolSpec};

const NAME_CHARS: usize = 64;
const DIGEST_CHARS: usize = 8;
const ALTERNATIVES: [&str; 2] = ["anyOf", "oneOf"];
/// The keywords, besides `$ref`, that some provider rejects at the top level of a schema.
const NOT_AT_THE_TOP: [&str; 9] = ["anyOf", "oneOf", "allOf", "not", "enum", "const", "if", "then", "else"];
/// How many references and combinators are followed in one schema.
const MERGED_PARTS: usize = 256;

/// The tool name that the provider gets. It does not depend on the other tools, so it stays the same
/// throughout a session's history.
pub(super) fn sent_name(name: &str) -> Cow<'_, str> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    if name.is_empty() {
        return "unnamed".into();
    }
    if name.len() <= NAME_CHARS && name.chars().all(is_allowed) {
        return name.into();
    }
    let readable = name.chars().map(|letter| if is_allowed(letter) { letter } else { '_' });
    let digest = blake3::hash(name.as_bytes()).to_hex();
    readable
        .take(NAME_CHARS - DIGEST_CHARS - 1)
        .chain(['_'])
        .chain(digest.chars().take(DIGEST_CHARS))
        .collect()
}

pub(super) fn restore_names(reply: &mut Reply, tools: &[ToolSpec]) {
    for call in reply.calls.iter_mut().filter(|call| tools.iter().all(|tool| tool.name != call.name)) {
        if let Some(tool) = tools.iter().find(|tool| sent_name(&tool.name) == call.name) {
            call.name.clone_from(&tool.name);
        }
    }
}

/// The schema that the provider gets: always an object with properties. Keywords that had to be removed are
/// quoted in its description.
pub(super) fn sent_schema(tool: &ToolSpec) -> Value {
    let declared = tool.parameters.clone().unwrap_or_default();
    let mut schema = declared.as_object().cloned().unwrap_or_default();
    let removed: Map<_, _> = NOT_AT_THE_TOP.into_iter().filter_map(|key| schema.remove_entry(key)).collect();
    if schema.remove("$ref").is_some() || !removed.is_empty() {
        let (properties, required) = merged(&declared, &declared, &mut { MERGED_PARTS });
        schema.insert("properties".into(), properties.into());
        schema.insert("required".into(), required.into());
    }
    if !removed.is_empty() {
        let described = schema.get("description").and_then(Value::as_str).unwrap_or_default();
        let described = format!("{described} The arguments must also satisfy: {}", Value::Object(removed));
        schema.insert("description".into(), described.trim_start().into());
    }
    schema.insert("type".into(), json!("object"));
    schema.entry("properties").or_insert(json!({}));
    let mut schema = Value::Object(schema);
    give_arrays_items(&mut schema);
    schema
}

/// The properties that `schema` has in any of its parts, and those that it always requires.
fn merged(root: &Value, schema: &Value, parts_left: &mut usize) -> (Map<String, Value>, Vec<Value>) {
    let list = |key: &str| schema.get(key).and_then(Value::as_array).into_iter().flatten();
    let mut properties = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut required: Vec<_> = list("required").cloned().collect();
    let mut follow = |part: &Value| {
        *parts_left = parts_left.checked_sub(1)?;
        Some(merged(root, part, parts_left))
    };
    let referred = schema.get("$ref").and_then(|to| root.pointer(to.as_str()?.strip_prefix('#')?));
    for (more, needed) in referred.into_iter().chain(list("allOf")).filter_map(&mut follow) {
        properties = more.into_iter().chain(properties).collect();
        required.extend(needed.into_iter().filter(|name| !required.contains(name)).collect::<Vec<_>>());
    }
    let mut choices: Map<String, Value> = Map::new();
    for (more, _) in ALTERNATIVES.into_iter().flat_map(list).filter_map(follow) {
        for (name, property) in more {
            match choices.get_mut(&name) {
                Some(earlier) if *earlier != property => {
                    *earlier = json!({"anyOf": [earlier.take(), property]})
                }
                _ => drop(choices.insert(name, property)),
            }
        }
    }
    (choices.into_iter().chain(properties).collect(), required)
}

/// OpenAI refuses an array whose items are not described.
fn give_arrays_items(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            let kinds = fields
                .get("type")
                .map(|kind| kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice));
            if kinds.is_some_and(|kinds| kinds.iter().any(|kind| kind == "array")) {
                fields.entry("items").or_insert(json!({}));
            }
            let is_value = |key: &str| ["const", "default", "enum", "examples"].contains(&key);
            fields
                .iter_mut()
                .filter(|(key, _)| !is_value(key))
                .for_each(|(_, inner)| give_arrays_items(inner));
        }
        Value::Array(schemas) => schemas.iter_mut().for_each(give_arrays_items),
        _ => {}
    }
}
