//! Converts a server's result into one text for `after_tool` to judge, and the released text back into a
//! result.
//!
//! A result whose parts all hold the same text becomes that text. Any other becomes a JSON object, with the
//! fields of `structuredContent` at the top and everything else under `_mcp`.

use serde_json::{Map, Value, json};

use super::binary;
use crate::contract::ToolResult;
use crate::validation::Schema;

const REST: &str = "_mcp";
const STRUCTURED: &str = "structuredContent";
const FIELDS: [&str; 6] = ["content", STRUCTURED, "contents", "messages", "description", "completion"];
const EDIT_NOTE: &str = "An approver changed the arguments to ";

/// A server's answer. Policies judge only `text`, so the original is passed on only if `text` is unchanged.
pub(crate) struct Answer {
    /// The result, without `_meta`, or the JSON-RPC error.
    sent: Value,
    text: String,
    form: Form,
    /// `_meta`, or an error's `data`. It is not part of `text`, and must be judged on its own.
    pub extra: Option<Value>,
}

/// How to rebuild a result from its text.
#[derive(Clone, PartialEq)]
enum Form {
    Text,
    /// `structuredContent` is the text, parsed.
    Parsed,
    /// `structuredContent` has only this field, which holds the text. The flag says whether it is parsed as
    /// JSON.
    Wrapped(String, bool),
    Resource,
    /// The text is a JSON document. Holds the binary parts that were extracted from it.
    Document(Vec<Value>),
    Failure,
}

impl Answer {
    pub(super) fn failure(error: Value) -> Self {
        let text = error.get("message").and_then(Value::as_str).unwrap_or_default().into();
        Self { extra: error.get("data").cloned(), sent: error, text, form: Form::Failure }
    }

    /// Returns `None` if `result` is not the usual kind of result for `method`, for example if it is a task.
    pub(super) fn of(method: &str, params: &Value, result: Value) -> Option<Self> {
        let Value::Object(mut sent) = result else { return None };
        let field = match method {
            "tools/call" => "content",
            "resources/read" => "contents",
            "prompts/get" => "messages",
            _ => "completion",
        };
        if sent.remove("resultType").is_some_and(|kind| kind != "complete") || !sent.contains_key(field) {
            return None;
        }
        // This also drops cache hints: what one principal was allowed to read must not be cached for another.
        sent.retain(|name, _| {
            FIELDS.contains(&name.as_str()) || ["isError", "_meta"].contains(&name.as_str())
        });
        let mut extra = sent.remove("_meta").and_then(|meta| meta.as_object().cloned()).unwrap_or_default();
        extra.retain(|name, _| !name.starts_with("io.modelcontextprotocol/"));
        let simple = match method {
            "tools/call" => one_text(&sent),
            "resources/read" => one_resource(&sent, params),
            _ => None,
        };
        let (text, form) = simple.unwrap_or_else(|| document(sent.clone()));
        Some(Self { sent: sent.into(), text, form, extra: (!extra.is_empty()).then(|| extra.into()) })
    }

    pub(super) fn result(&self) -> ToolResult {
        let is_error = self.form == Form::Failure || self.sent.get("isError") == Some(&true.into());
        ToolResult { is_error, ..ToolResult::new(&self.text) }
    }

    /// The code, if this is a JSON-RPC error.
    pub(crate) fn error_code(&self) -> Option<i32> {
        self.sent.get("code").filter(|_| self.form == Form::Failure)?.as_i64()?.try_into().ok()
    }

    /// Whether `released` is this answer's text unchanged, perhaps after a note from the gate.
    pub(crate) fn survives_in(&self, released: &str) -> bool {
        released.ends_with(&self.text)
    }
}

fn has_only(value: &Value, names: &[&str]) -> bool {
    value.as_object().is_some_and(|fields| fields.keys().all(|name| names.contains(&name.as_str())))
}

fn one_text(sent: &Map<String, Value>) -> Option<(String, Form)> {
    if sent.keys().any(|name| !["content", STRUCTURED, "isError"].contains(&name.as_str())) {
        return None;
    }
    let blocks = sent.get("content")?.as_array()?.iter();
    let texts = blocks.map(|block| {
        let is_plain = has_only(block, &["type", "text"]) && block.get("type")? == "text";
        block.get("text")?.as_str().filter(|_| is_plain)
    });
    let text = texts.collect::<Option<Vec<_>>>()?.join("\n");
    let Some(structured) = sent.get(STRUCTURED) else { return Some((text, Form::Text)) };
    let is_a_word = |name: &&String| ["result", "content"].contains(&name.as_str());
    let wrapper = structured.as_object().and_then(|fields| fields.keys().next()).filter(is_a_word);
    let form = forms(wrapper).find(|form| form.structured(&text).as_ref() == Some(structured))?;
    Some((text, form))
}

fn forms(wrapper: Option<&String>) -> impl Iterator<Item = Form> {
    let wrapped =
        wrapper.into_iter().flat_map(|name| [false, true].map(|parsed| Form::Wrapped(name.clone(), parsed)));
    [Form::Parsed].into_iter().chain(wrapped)
}

fn one_resource(sent: &Map<String, Value>, params: &Value) -> Option<(String, Form)> {
    let [only] = sent.get("contents")?.as_array()?.as_slice() else { return None };
    let is_a_type = |kind: &str| {
        kind.len() <= 40
            && kind.contains('/')
            && kind.chars().all(|c| c.is_ascii_lowercase() || "/+-.".contains(c))
    };
    let is_plain = sent.len() == 1
        && has_only(only, &["uri", "mimeType", "text"])
        && only.get("uri") == params.get("uri")
        && only.get("mimeType").is_none_or(|kind| kind.as_str().is_some_and(is_a_type));
    Some((only.get("text")?.as_str().filter(|_| is_plain)?.into(), Form::Resource))
}

fn document(mut rest: Map<String, Value>) -> (String, Form) {
    rest.remove("isError");
    let lifted = rest.get(STRUCTURED).and_then(Value::as_object);
    let lifted = lifted.filter(|fields| !fields.is_empty() && !fields.contains_key(REST)).cloned();
    if lifted.is_some() {
        rest.remove(STRUCTURED);
    }
    let mut document: Value = lifted.into_iter().flatten().chain([(REST.into(), rest.into())]).collect();
    let parts = binary::extract(&mut document);
    (document.to_string(), Form::Document(parts))
}

impl Form {
    fn structured(&self, text: &str) -> Option<Value> {
        let parsed = || crate::contract::json::parse_rounding(text).ok();
        match self {
            Self::Parsed => parsed(),
            Self::Wrapped(name, true) => Some(json!({name: parsed()?})),
            Self::Wrapped(name, false) => Some(json!({name: text})),
            _ => None,
        }
    }
}

fn block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// The result for the client, given the text that the gate has `released`.
///
/// There is no `answer` when the text comes from the store, because the result waited for approval or the
/// call is a repeat.
pub(crate) fn rebuild(
    definition: &super::Definition,
    params: &Value,
    released: &str,
    failed: bool,
    answer: Option<&Answer>,
) -> Value {
    let is_noted = released.starts_with(EDIT_NOTE) && answer.is_none_or(|answer| answer.text != released);
    let (note, text) = released.split_once('\n').filter(|_| is_noted).unwrap_or(("", released));
    let mut result = match answer {
        Some(answer) if answer.text == text && answer.form != Form::Failure => answer.sent.clone(),
        _ if definition.role == super::Role::Tool => tool_result(text, failed, answer, &definition.listed),
        _ => from_document(text, answer).map(Value::Object).unwrap_or_else(|| {
            let kind = answer.filter(|answer| answer.form == Form::Resource);
            let kind = kind.and_then(|answer| answer.sent.pointer("/contents/0/mimeType"));
            json!({"contents": [{"uri": params.get("uri"), "mimeType": kind, "text": text}]})
        }),
    };
    if let Some(Value::Array(blocks)) = result.get_mut("content").filter(|_| !note.is_empty()) {
        match blocks.first_mut().and_then(|first| first.get_mut("text")) {
            Some(Value::String(first)) => first.insert_str(0, &format!("{note}\n")),
            _ => blocks.insert(0, block(note)),
        }
    }
    result
}

fn tool_result(text: &str, failed: bool, answer: Option<&Answer>, listed: &Value) -> Value {
    let schema = listed.get("outputSchema");
    let validator = schema.and_then(|schema| Schema::new(schema).ok());
    let fits = |structured: &Value| validator.as_ref().is_some_and(|validator| validator.accepts(structured));
    let is_readable = |result: &Map<_, _>| {
        serde_json::from_value::<rmcp::model::CallToolResult>(result.clone().into()).is_ok()
    };
    let mut result = from_document(text, answer).filter(is_readable).unwrap_or_else(|| {
        let structured = match answer {
            Some(answer) => answer.form.structured(text),
            None => {
                let wrapper = schema.and_then(|schema| schema.get("properties")?.as_object()?.keys().next());
                forms(wrapper).filter_map(|form| form.structured(text)).find(fits)
            }
        };
        let structured = structured.map(|structured| (STRUCTURED.into(), structured));
        [("content".into(), json!([block(text)]))].into_iter().chain(structured).collect()
    });
    // A client throws away a successful result that does not fit the schema.
    let misfit = !failed && validator.is_some() && !result.get(STRUCTURED).is_some_and(fits);
    if misfit {
        result.remove(STRUCTURED);
        append(
            &mut result,
            "The tool ran. Its result, as policy released it, does not fit its output schema.",
        );
    }
    result.insert("isError".into(), (failed || misfit).into());
    result.into()
}

fn append(result: &mut Map<String, Value>, note: &str) {
    if let Some(Value::Array(blocks)) = result.get_mut("content") {
        blocks.push(block(note));
    }
}

fn from_document(text: &str, answer: Option<&Answer>) -> Option<Map<String, Value>> {
    let parts = match answer.map(|answer| &answer.form) {
        Some(Form::Document(parts)) => parts.as_slice(),
        Some(_) => return None,
        None => &[],
    };
    let mut document: Value = serde_json::from_str(text).ok()?;
    let mut shown = document.as_object()?.clone();
    let whole = binary::restore(&mut document, parts);
    let Value::Object(mut result) = document.as_object_mut()?.remove(REST)? else { return None };
    // A stored text may merely resemble our document, so drop fields that would make it another kind of
    // result.
    result.retain(|name, _| FIELDS.contains(&name.as_str()));
    shown.remove(REST);
    if !shown.is_empty() {
        result.insert(STRUCTURED.into(), document);
    }
    let is_edited = result.get(STRUCTURED) != answer.and_then(|answer| answer.sent.get(STRUCTURED));
    let retold = result.get(STRUCTURED).map(|all| if shown.is_empty() { all.clone() } else { shown.into() });
    if let Some(Value::Array(blocks)) = result.get_mut("content") {
        // Text blocks may repeat what a policy removed from the structured content, so replace them with the
        // edited content.
        if is_edited {
            blocks.retain(|block| block.get("type").is_none_or(|kind| kind != "text"));
            blocks.insert(0, block(&retold.unwrap_or_else(|| json!({})).to_string()));
        }
        blocks.retain(|block| whole || block.get("data").is_none_or(|data| data != ""));
    }
    if !whole {
        append(&mut result, "The binary parts of this result are not available.");
    }
    Some(result)
}
