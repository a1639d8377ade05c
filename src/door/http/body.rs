//! Reading a request's body, within limits of size and time.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::problem::{Code, Problem};
use crate::contract::limits::{BODY_BYTES, NAME_BYTES};
use crate::contract::text::clipped;

/// JSON as it was sent, so that the gate is the only one to parse it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Raw(#[schemars(with = "Value")] Box<RawValue>);

/// An id or a name of the client's choosing.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct Name(pub String);

impl Raw {
    /// `text` itself if it is JSON, and otherwise a string that holds it.
    pub(super) fn of(text: String) -> Option<Self> {
        let raw = serde_json::from_str(&text).or_else(|_| serde_json::value::to_raw_value(&text));
        raw.ok().map(Self)
    }

    pub(super) fn json(&self) -> &str {
        self.0.get()
    }

    /// What a string holds, or the JSON text of anything else.
    pub(super) fn text(&self) -> String {
        serde_json::from_str(self.json()).unwrap_or_else(|_| self.json().into())
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match (1..=NAME_BYTES).contains(&name.len()) {
            true => Ok(Self(name)),
            false => Err(format!("a name or an id must have 1 to {NAME_BYTES} bytes")),
        }
    }
}

pub(super) async fn read<T: DeserializeOwned>(body: Body, patience: Duration) -> Result<T, Problem> {
    let bytes = bytes(body, BODY_BYTES, patience).await?;
    let text = match bytes.trim_ascii_start() {
        [] => b"{}",
        text @ [b'{', ..] => text,
        _ => return Err(Code::BadRequest.because("the body must be a JSON object")),
    };
    serde_json::from_slice(text).map_err(|error| {
        Code::BadRequest.because(format!("the body is not valid: {}", clipped(&error.to_string(), 300)))
    })
}

pub(super) async fn bytes(body: Body, limit: usize, patience: Duration) -> Result<Vec<u8>, Problem> {
    let late = |_| Code::Timeout.because(format!("the body did not arrive within {patience:?}"));
    tokio::time::timeout(patience, collect(body, limit)).await.map_err(late)?
}

async fn collect(body: Body, limit: usize) -> Result<Vec<u8>, Problem> {
    let too_large = || Code::TooLarge.because(format!("the body is larger than {limit} bytes; send less"));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let (mut bytes, mut chunks) = (Vec::new(), body.into_data_stream());
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| Code::BadRequest.because("the body was cut off"))?;
        if bytes.len() + chunk.len() > limit {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}
