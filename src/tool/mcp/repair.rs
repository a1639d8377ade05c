//! Repairs two defects in messages from real clients and servers, which rmcp would otherwise drop or reject.

use std::borrow::Cow;
use std::sync::LazyLock;

use futures_util::FutureExt;
use regex::Regex;
use rmcp::transport::async_rw::DEFAULT_MAX_LINE_LENGTH;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

use crate::contract::json;
use crate::tool::task;

const BUFFER_BYTES: usize = 64 * 1024;

/// Returns `message` without unpaired surrogates, and without `"arguments": null`.
pub(crate) fn repaired(message: &str) -> Cow<'_, str> {
    static NULL: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#""arguments"\s*:\s*null"#).ok());
    let message = json::whole_characters(message);
    let without_null = || {
        let mut request = json::parse_rounding(&message).ok()?;
        request.get_mut("params")?.as_object_mut()?.remove("arguments").filter(Value::is_null)?;
        Some(format!("{request}\n"))
    };
    let may_have_null = NULL.as_ref().is_some_and(|null| null.is_match(&message));
    may_have_null.then(without_null).flatten().map_or(message, Cow::Owned)
}

pub(crate) fn repaired_lines(lines: impl AsyncRead + Unpin + Send + 'static) -> DuplexStream {
    let (mut sink, source) = tokio::io::duplex(BUFFER_BYTES);
    let copy = async move {
        let mut lines = BufReader::with_capacity(BUFFER_BYTES, lines);
        loop {
            let mut line = Vec::new();
            if (&mut lines).take(DEFAULT_MAX_LINE_LENGTH as u64).read_until(b'\n', &mut line).await? == 0 {
                return std::io::Result::Ok(());
            }
            match str::from_utf8(&line) {
                Ok(text) => sink.write_all(repaired(text).as_bytes()).await?,
                Err(_) => sink.write_all(&line).await?,
            }
        }
    };
    // If copying fails, the reader just sees the end of the stream.
    task::spawn(copy.map(drop));
    source
}
