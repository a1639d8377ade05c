//! JSON-RPC 2.0, one message to a line.

use std::io::{BufRead, Read};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::contract::limits::BODY_BYTES;
use crate::contract::text::{clipped, without_bom};
use crate::contract::{Error, ErrorDetail, ErrorKind, json};

#[derive(Clone, Copy)]
pub(super) enum Code {
    Parse = -32700,
    InvalidRequest = -32600,
    UnknownMethod = -32601,
    InvalidParams = -32602,
    Failed = -32000,
    Missing = -32001,
    Forbidden = -32002,
    Conflict = -32003,
    Busy = -32004,
    Aborted = -32005,
}

pub(super) struct Fault {
    code: Code,
    message: String,
}

pub(super) type Answer<T = Value> = Result<T, Fault>;

impl Code {
    pub(super) fn because(self, message: impl ToString) -> Fault {
        // A parser's message may quote all that it was given.
        Fault { code: self, message: clipped(&message.to_string(), 2000) }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match (error.nuance(), error.kind()) {
            (Some(ErrorDetail::Missing), _) => Code::Missing,
            (Some(ErrorDetail::Conflict), _) => Code::Conflict,
            (None, ErrorKind::Usage) => Code::InvalidParams,
            (None, ErrorKind::Forbidden) => Code::Forbidden,
            (None, ErrorKind::Config | ErrorKind::Failed) => Code::Failed,
        };
        code.because(error)
    }
}

pub(super) struct Request {
    /// `None` for a notification, which gets no response.
    pub id: Option<Value>,
    pub method: String,
    params: Value,
}

impl Request {
    /// Parses a request. An `Err` holds the error response to send.
    pub(super) fn read(message: Value) -> Result<Self, Value> {
        let invalid = |id: Option<&Value>, why| {
            Err(response(id.unwrap_or(&Value::Null), Err(Code::InvalidRequest.because(why))))
        };
        let Value::Object(mut fields) = message else { return invalid(None, "a request must be an object") };
        let id = fields.remove("id");
        if !matches!(id, None | Some(Value::Null | Value::String(_) | Value::Number(_))) {
            return invalid(None, "`id` must be a string or a number");
        }
        if fields.get("jsonrpc").and_then(Value::as_str) != Some("2.0") {
            return invalid(id.as_ref(), r#"a request needs "jsonrpc": "2.0""#);
        }
        let Some(Value::String(method)) = fields.remove("method") else {
            return invalid(id.as_ref(), "a request needs a `method`, as a string");
        };
        let params = fields.remove("params").filter(|params| !params.is_null());
        Ok(Self { id, method, params: params.unwrap_or_else(|| Map::new().into()) })
    }

    pub(super) fn params<T: DeserializeOwned>(&self) -> Answer<T> {
        if !self.params.is_object() {
            return Err(Code::InvalidParams.because("`params` must be an object, with each by its name"));
        }
        T::deserialize(&self.params).map_err(|error| {
            Code::InvalidParams.because(format!("in the `params` of {}: {error}", self.method))
        })
    }
}

pub(super) fn response(id: &Value, answer: Answer) -> Value {
    match answer {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(Fault { code, message }) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code as i32, "message": message}})
        }
    }
}

pub(super) fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

/// Passes each line's JSON or parse error to `take`, until the input ends or `take` returns false.
pub(super) fn read_lines(mut input: impl BufRead, take: impl Fn(Answer) -> bool) -> std::io::Result<()> {
    loop {
        let mut line = Vec::new();
        if input.by_ref().take(BODY_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let is_too_long = line.len() > BODY_BYTES && !line.ends_with(b"\n");
        let message = match str::from_utf8(&line).map(without_bom) {
            _ if is_too_long => {
                Err(Code::InvalidRequest.because(format!("the line is over {BODY_BYTES} bytes; send less")))
            }
            Ok(text) if text.trim().is_empty() => continue,
            Ok(text) => json::parse(text)
                .map_err(|error| Code::Parse.because(format!("each line must be one JSON value: {error}"))),
            Err(_) => Err(Code::Parse.because("the line is not UTF-8 text")),
        };
        if !take(message) {
            return Ok(());
        }
        if is_too_long {
            input.skip_until(b'\n')?;
        }
    }
}
