//! Base64 in a result. Encoded text is decoded, so that policies can judge it. Binary data is extracted, and
//! restored afterwards.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use serde_json::{Map, Value, json};

/// Visits each field that the protocol fills with base64.
fn each_encoded(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_encoded(item, visit)),
        Value::Object(fields) => {
            let encoded = encoded_field(fields);
            for (name, field) in fields {
                if Some(name.as_str()) == encoded { visit(field) } else { each_encoded(field, visit) }
            }
        }
        _ => {}
    }
}

fn encoded_field(fields: &Map<String, Value>) -> Option<&'static str> {
    match fields.get("type").and_then(Value::as_str) {
        Some("image" | "audio" | "blob") => Some("data"),
        _ => fields.contains_key("uri").then_some("blob"),
    }
}

/// Replaces each base64 field with `{"decoded"}` for text or `{"part", "bytes"}` for binary data, and returns
/// the binary parts.
pub(super) fn extract(document: &mut Value) -> Vec<Value> {
    let mut parts = Vec::new();
    each_encoded(document, &mut |field| {
        // Base64 often has line breaks, which must not stop it from being decoded.
        let packed = field.as_str().map(|text| text.split_ascii_whitespace().collect::<String>());
        let Some(Ok(bytes)) = packed.map(|text| STANDARD_PAD_INDIFFERENT.decode(text)) else { return };
        let size = bytes.len();
        match String::from_utf8(bytes) {
            Ok(text) => *field = json!({"decoded": text}),
            Err(_) => parts.push(std::mem::replace(field, json!({"part": parts.len(), "bytes": size}))),
        }
    });
    parts
}

/// Undoes [`extract`]. Returns false if a part is no longer available, in which case its field is left
/// empty.
pub(super) fn restore(document: &mut Value, parts: &[Value]) -> bool {
    let mut whole = true;
    each_encoded(document, &mut |field| {
        if let Some(text) = field.get("decoded").and_then(Value::as_str) {
            *field = STANDARD.encode(text).into();
        } else if let Some(place) = field.get("part") {
            let part = place.as_u64().and_then(|place| parts.get(usize::try_from(place).ok()?));
            whole &= part.is_some();
            *field = part.cloned().unwrap_or_else(|| "".into());
        }
    });
    whole
}
