//! Extracting the text that policies read from a tool's output, and putting edited text back into the host's
//! format.
//!
//! Claude Code shows the original output if a replacement does not fit the tool's own schema.

use serde_json::{Value, json};

use crate::contract::json;

/// Fields that a schema is likely to restrict to a few words.
const TAGS: [&str; 8] =
    ["type", "mode", "status", "kind", "media_type", "retrieval_status", "cell_type", "edit_mode"];
/// Fields that the model is likely to be shown.
const BODIES: [&str; 5] = ["stdout", "content", "result", "output", "text"];

pub(super) struct Output {
    response: Value,
    /// JSON pointers to the strings that make up the output. If there are none, the output is the whole
    /// response as JSON.
    text_pointers: Vec<String>,
}

impl Output {
    pub(super) fn new(tool: &str, response: Value) -> Self {
        Self { text_pointers: text_pointers(tool, &response).unwrap_or_default(), response }
    }

    pub(super) fn is_error(&self) -> bool {
        let flagged = self.response.get("isError").is_some_and(|flag| flag == true);
        let gemini_error = self.response.get("llmContent").and(self.response.get("error"));
        flagged || gemini_error.is_some_and(|error| !error.is_null())
    }

    pub(super) fn text(&self) -> String {
        if self.text_pointers.is_empty() { self.response.to_string() } else { self.parts().join("\n") }
    }

    fn parts(&self) -> Vec<&str> {
        self.text_pointers.iter().filter_map(|place| self.response.pointer(place)?.as_str()).collect()
    }

    /// The response with its text replaced by `text`. `None` if that would change the response's structure.
    pub(super) fn with_text(&self, text: &str) -> Option<Value> {
        if self.text_pointers.is_empty() {
            return json::parse_rounding(text).ok().filter(|edited| same_shape(&self.response, edited));
        }
        // Each string gets back as many lines as it had. If the number of lines has changed, the first string
        // gets them all.
        let counts: Vec<_> = self.parts().iter().map(|part| part.split('\n').count()).collect();
        let mut lines = text.split('\n');
        let aligned = lines.clone().count() == counts.iter().sum::<usize>();
        let mut response = self.response.clone();
        for (place, count) in self.text_pointers.iter().zip(counts) {
            let own: Vec<_> = lines.by_ref().take(if aligned { count } else { usize::MAX }).collect();
            *response.pointer_mut(place)? = own.join("\n").into();
        }
        Some(response)
    }
}

fn text_pointers(tool: &str, response: &Value) -> Option<Vec<String>> {
    let has_text = |place: &str| response.pointer(place).is_some_and(Value::is_string);
    match response {
        Value::String(_) => Some(vec![String::new()]),
        Value::Array(blocks) => {
            let is_plain = |block: &Value| {
                block.get("text").is_some_and(Value::is_string)
                    && block.get("type").is_some_and(|kind| kind == "text")
                    && block.as_object().is_some_and(|fields| fields.len() == 2)
            };
            blocks.iter().all(is_plain).then(|| (0..blocks.len()).map(|at| format!("/{at}/text")).collect())
        }
        Value::Object(fields) if tool == "Bash" && has_text("/stdout") => {
            let is_nested = |field: &Value| field.is_object() || field.is_array();
            let others = fields.iter().filter(|(name, field)| {
                *name != "stdout" && field.as_str().is_some_and(|text| !text.is_empty())
            });
            let others = others.map(|(name, _)| format!("/{}", name.replace('~', "~0").replace('/', "~1")));
            (!fields.values().any(is_nested)).then(|| ["/stdout".into()].into_iter().chain(others).collect())
        }
        _ if tool == "Read" && has_text("/file/content") => Some(vec!["/file/content".into()]),
        _ if has_text("/llmContent")
            && response.get("returnDisplay").is_some()
            && !tool.starts_with("mcp__") =>
        {
            response.get("error").is_none_or(Value::is_null).then(|| vec!["/llmContent".into()])
        }
        _ => None,
    }
}

fn same_shape(original: &Value, edited: &Value) -> bool {
    match (original, edited) {
        (Value::Object(original), Value::Object(edited)) => {
            let is_kept = |(name, field): (&String, &Value)| {
                edited.get(name).is_some_and(|edited| {
                    same_shape(field, edited) && (!is_tag(name, field) || field == edited)
                })
            };
            original.len() == edited.len() && original.iter().all(is_kept)
        }
        (Value::Array(original), Value::Array(edited)) => {
            edited.len() <= original.len() && original.iter().zip(edited).all(|(a, b)| same_shape(a, b))
        }
        _ => json::type_name(original) == json::type_name(edited),
    }
}

fn is_tag(name: &str, field: &Value) -> bool {
    let is_word = |text: &str| {
        text.len() <= 24 && text.chars().all(|letter| letter.is_ascii_lowercase() || "_-/".contains(letter))
    };
    TAGS.contains(&name) && field.as_str().is_some_and(is_word)
}

/// A response in `tool`'s output format that contains only `message`. `None` if the format is not known.
pub(super) fn withheld(tool: &str, response: Option<Value>, message: &str) -> Option<Value> {
    Some(match (tool, response) {
        (_, Some(Value::String(_))) => message.into(),
        ("Bash", _) => json!({"stdout": message, "stderr": "", "interrupted": false}),
        ("Read", _) => {
            let lines = message.lines().count();
            let file = json!({"filePath": "", "content": message, "numLines": lines, "startLine": 1, "totalLines": lines});
            json!({"type": "text", "file": file})
        }
        (_, Some(Value::Array(_))) => json!([{"type": "text", "text": message}]),
        _ if tool.starts_with("mcp__") => json!([{"type": "text", "text": message}]),
        (_, response) => emptied("", response?, message),
    })
}

fn emptied(name: &str, value: Value, message: &str) -> Value {
    match value {
        _ if is_tag(name, &value) => value,
        Value::String(_) => if BODIES.contains(&name) { message } else { "" }.into(),
        Value::Number(_) => 0.into(),
        Value::Array(_) => json!([]),
        Value::Object(fields) => {
            let field = |(name, field): (String, Value)| (name.clone(), emptied(&name, field, message));
            Value::Object(fields.into_iter().map(field).collect())
        }
        Value::Null | Value::Bool(_) => value,
    }
}
