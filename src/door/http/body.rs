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
use super::problem::Code;
use super::room::{Room, Share};
use super::table::Answer;
use crate::contract::bulk::parsed_bytes;
use crate::contract::fair::Holder;
use crate::contract::limits::{BODY_BYTES, DOCUMENT_BULK, NAME_BYTES, SMALL_BODY_BYTES};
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

/// Reads bodies, of which only so many are in memory at once.
pub(super) struct Bodies {
    patience: Duration,
    arriving: Room,
    parsed: Room,
}

/// Each lane counts as another tenant, so that a settlement never queues behind its sender's new calls.
pub(super) fn memory_holder(caller: &Caller, lane: Lane) -> Holder {
    Holder::new((&caller.principal.tenant, lane), &caller.principal.id)
}

impl Bodies {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, arriving: Room::default(), parsed: Room::default() }
    }

    /// The share is to be kept for as long as the request is worked on.
    pub(super) async fn json<T: DeserializeOwned>(
        &self,
        caller: &Caller,
        lane: Lane,
        body: Body,
    ) -> Answer<(T, Share)> {
        let (bytes, share) = self.bytes(memory_holder(caller, lane), body, BODY_BYTES).await?;
        let text = match bytes.trim_ascii_start() {
            [] => b"{}",
            text @ [b'{', ..] => text,
            _ => return Err(Code::BadRequest.because("the body must be a JSON object")),
        };
        let too_much = |held| Code::TooLarge.because(format!("the body holds {held}; send less"));
        DOCUMENT_BULK.check(text).map_err(too_much)?;
        let input = serde_json::from_slice(text).map_err(|error| {
            Code::BadRequest.because(format!("the body is not valid: {}", clipped(&error.to_string(), 300)))
        })?;
        Ok((input, share))
    }

    pub(super) async fn bytes(&self, holder: Holder, body: Body, limit: usize) -> Answer<(Vec<u8>, Share)> {
        let too_large =
            || Code::TooLarge.because(format!("the body is larger than {limit} bytes; send less"));
        let declared = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        if declared.is_some_and(|length| length > limit) {
            return Err(too_large());
        }
        let (mut bytes, mut chunks) = (Vec::new(), body.into_data_stream());
        if !self.read_past(SMALL_BODY_BYTES, &mut chunks, &mut bytes).await? {
            return Ok((bytes, Share::default()));
        }
        if bytes.len() > limit {
            return Err(too_large());
        }
        let _arriving = self.arriving.take(holder, declared.unwrap_or(limit), self.patience).await?;
        bytes.reserve_exact(declared.unwrap_or(0).saturating_sub(bytes.len()));
        if self.read_past(limit, &mut chunks, &mut bytes).await? {
            return Err(too_large());
        }
        let share = self.parsed.take(holder, parsed_bytes(&bytes), self.patience).await?;
        Ok((bytes, share))
    }

    /// Reads until there are more than `most` bytes. False if the body ends first.
    async fn read_past(&self, most: usize, chunks: &mut BodyDataStream, bytes: &mut Vec<u8>) -> Answer<bool> {
        let read = async {
            while bytes.len() <= most {
                let Some(chunk) = chunks.next().await else { return Ok(false) };
                bytes
                    .extend_from_slice(&chunk.map_err(|_| Code::BadRequest.because("the body was cut off"))?);
            }
            Ok(true)
        };
        let late = |_| Code::Timeout.because(format!("the body did not arrive within {:?}", self.patience));
        tokio::time::timeout(self.patience, read).await.map_err(late)?
    }
}
