//! Reading a request's body, within limits of size and time.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::auth::Caller;
use super::lanes::Lane;
use super::memory::{MemoryLimiter, Reservation};
use super::problem::{ApiResult, Code, Problem};
use crate::contract::bulk::parsed_bytes;
use crate::contract::fair::Holder;
use crate::contract::limits::{BODY_BYTES, DOCUMENT_BULK, SIGN_IN_BYTES, SMALL_BODY_BYTES};
use crate::contract::text::clipped;

/// JSON as it was sent, so that the gate is the only one to parse it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct RawJson(#[schemars(with = "Value")] Box<RawValue>);

impl RawJson {
    /// `text` itself if it is JSON, and otherwise a string that holds it.
    pub(super) fn of(text: String) -> Option<Self> {
        let raw = serde_json::from_str(&text).or_else(|_| serde_json::value::to_raw_value(&text));
        raw.ok().map(Self)
    }

    pub(super) fn json(&self) -> &str {
        self.0.get()
    }

    /// The contents if the value is a string, and otherwise its JSON text.
    pub(super) fn text(&self) -> String {
        serde_json::from_str(self.json()).unwrap_or_else(|_| self.json().into())
    }
}

/// Reads request bodies, and limits how much memory they take in total.
pub(super) struct BodyReader {
    timeout: Duration,
    memory: MemoryLimiter,
}

impl BodyReader {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, memory: MemoryLimiter::new(timeout) }
    }

    /// Reads a whole body. The caller must keep the reservation until it has finished with the request.
    pub(super) async fn read(
        &self,
        caller: &Caller,
        lane: Lane,
        body: Body,
    ) -> ApiResult<(Vec<u8>, Reservation)> {
        // Each lane counts as another tenant, so that a settlement never queues behind new calls.
        let holder = Holder::new((&caller.principal.tenant, lane), &caller.principal.id);
        let declared = declared_length(&body, BODY_BYTES)?;
        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        let mut _arriving = None;
        if self.read_past(SMALL_BODY_BYTES, &mut chunks, &mut bytes).await? {
            _arriving = Some(self.memory.reserve_arriving(holder, declared.unwrap_or(BODY_BYTES)).await?);
            bytes.reserve_exact(declared.unwrap_or(0).saturating_sub(bytes.len()));
            if self.read_past(BODY_BYTES, &mut chunks, &mut bytes).await? {
                return Err(too_large(BODY_BYTES));
            }
        }
        let reservation = self.memory.reserve_parsed(holder, parsed_bytes(&bytes)).await?;
        Ok((bytes, reservation))
    }

    /// Reads a sign-in form. Its sender is not authenticated, so it has a small size limit instead of a
    /// memory reservation.
    pub(super) async fn read_sign_in(&self, body: Body) -> ApiResult<Vec<u8>> {
        declared_length(&body, SIGN_IN_BYTES)?;
        let mut bytes = Vec::new();
        match self.read_past(SIGN_IN_BYTES, &mut body.into_data_stream(), &mut bytes).await? {
            true => Err(too_large(SIGN_IN_BYTES)),
            false => Ok(bytes),
        }
    }

    /// Reads a body whose sender can be authenticated only after all of it has arrived, as with a signed
    /// webhook.
    pub(super) async fn read_unauthenticated(
        &self,
        sender: Holder,
        body: Body,
        limit: usize,
    ) -> ApiResult<(Vec<u8>, impl Send + use<>)> {
        let reservation =
            self.memory.reserve_arriving(sender, declared_length(&body, limit)?.unwrap_or(limit)).await?;
        let mut bytes = Vec::new();
        match self.read_past(limit, &mut body.into_data_stream(), &mut bytes).await? {
            true => Err(too_large(limit)),
            false => Ok((bytes, reservation)),
        }
    }

    /// Reads until `bytes` is longer than `most`. Returns false if the body ends first.
    async fn read_past(
        &self,
        most: usize,
        chunks: &mut BodyDataStream,
        bytes: &mut Vec<u8>,
    ) -> ApiResult<bool> {
        let read = async {
            while bytes.len() <= most {
                let Some(chunk) = chunks.next().await else { return Ok(false) };
                bytes
                    .extend_from_slice(&chunk.map_err(|_| Code::BadRequest.because("the body was cut off"))?);
            }
            Ok(true)
        };
        let late = |_| Code::Timeout.because(format!("the body did not arrive within {:?}", self.timeout));
        tokio::time::timeout(self.timeout, read).await.map_err(late)?
    }
}

pub(super) fn parse_json<T: DeserializeOwned>(bytes: Vec<u8>) -> ApiResult<T> {
    let text = match bytes.trim_ascii_start() {
        [] => b"{}",
        text @ [b'{', ..] => text,
        _ => return Err(Code::BadRequest.because("the body must be a JSON object")),
    };
    let too_much = |contents| Code::TooLarge.because(format!("the body holds {contents}; send less"));
    DOCUMENT_BULK.check(text).map_err(too_much)?;
    serde_json::from_slice(text).map_err(|error| {
        Code::BadRequest.because(format!("the body is not valid: {}", clipped(&error.to_string(), 300)))
    })
}

/// The body's declared length. A length over `limit` is refused before any of the body is read.
fn declared_length(body: &Body, limit: usize) -> ApiResult<Option<usize>> {
    match body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX)) {
        Some(length) if length > limit => Err(too_large(limit)),
        length => Ok(length),
    }
}

fn too_large(limit: usize) -> Problem {
    Code::TooLarge.because(format!("the body is larger than {limit} bytes; send less"))
}
