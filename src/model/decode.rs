//! From the bytes of a response to a reply, without I/O.
//!
//! We parse the framing ourselves because servers deviate from server-sent events: they leave out blank
//! lines, stop without a final one, or send a plain JSON body instead.

use std::mem::take;

use serde_json::Value;

use super::DeltaSink;
use super::fault::Fault;
use super::fields::Fields;
use crate::contract::Reply;
use crate::contract::limits::{DOCUMENT_BULK, STREAM_BYTES};
use crate::contract::text::without_bom;

/// Builds a reply from one provider's events.
pub(super) trait Assembler: Default + Send {
    /// Takes one event, and its name if it has one.
    fn event(&mut self, name: &str, event: &Fields<'_>, sink: &DeltaSink<'_>) -> Result<(), Fault>;

    /// Takes a body that was not streamed. Returns false if it is not a reply in this provider's format.
    fn whole(&mut self, body: &Fields<'_>, sink: &DeltaSink<'_>) -> Result<bool, Fault>;

    /// Whether the provider has said that no more will come.
    fn has_ended(&self) -> bool {
        false
    }

    /// Returns the reply. `closed` is true if the server marked the end of the response.
    fn finish(self, closed: bool) -> Reply;
}

#[derive(Default)]
pub(super) struct Decoder<A> {
    assembler: A,
    received: usize,
    line: Vec<u8>,
    after_carriage_return: bool,
    name: String,
    data: String,
    /// Whether any line so far belonged to an event stream.
    is_stream: bool,
    /// The lines of a body that is not an event stream.
    plain: String,
    closed: bool,
}

impl<A: Assembler> Decoder<A> {
    /// Takes the next bytes, which may end in the middle of a line or a character.
    pub(super) fn feed(&mut self, bytes: &[u8], sink: &DeltaSink<'_>) -> Result<(), Fault> {
        self.received = self.received.saturating_add(bytes.len());
        if self.received > STREAM_BYTES {
            return Err(Fault::TooLong);
        }
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let completes_crlf = take(&mut self.after_carriage_return) && piece == b"\n";
            match piece {
                _ if completes_crlf || self.has_ended() => {}
                [rest @ .., end @ (b'\n' | b'\r')] => {
                    self.after_carriage_return = *end == b'\r';
                    self.line.extend_from_slice(rest);
                    self.end_line(sink)?;
                }
                _ => self.line.extend_from_slice(piece),
            }
        }
        Ok(())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.closed || self.assembler.has_ended()
    }

    /// The reply, once no more bytes will come.
    pub(super) fn finish(mut self, sink: &DeltaSink<'_>) -> Result<Reply, Fault> {
        match self.end_line(sink).and_then(|()| self.end_event(sink)) {
            // The last event was cut short. The assembler can tell from earlier events whether the reply is
            // complete.
            Err(Fault::Unreadable(_)) if self.is_stream => {}
            other => other?,
        }
        if !self.is_stream && !self.plain.is_empty() {
            if !self.assembler.whole(&parse_event(&self.plain)?, sink)? {
                return Err(Fault::Unreadable(self.plain));
            }
            self.closed = true;
        }
        let reply = self.assembler.finish(self.closed);
        let is_blank = reply.text.is_empty() && reply.thinking.is_empty() && reply.calls.is_empty();
        if is_blank && reply.truncated && reply.refusal.is_none() && reply.usage.output_tokens == 0 {
            return Err(Fault::Empty);
        }
        Ok(reply)
    }

    fn end_line(&mut self, sink: &DeltaSink<'_>) -> Result<(), Fault> {
        let line = String::from_utf8(take(&mut self.line))
            .map_err(|_| Fault::Unreadable("bytes that are not UTF-8".into()))?;
        let line = without_bom(&line);
        match line.split_once(':') {
            _ if line.is_empty() => return self.end_event(sink),
            Some(("data", data)) => {
                self.is_stream = true;
                let is_first = self.data.is_empty();
                self.data.extend([data, "\n"]);
                if is_first && (data.trim() == "[DONE]" || super::calls::is_json(data)) {
                    return self.end_event(sink);
                }
            }
            Some(("event", name)) => self.name = name.trim().to_owned(),
            Some(("error", error)) => return Err(Fault::reported(error.trim())),
            Some(("" | "id" | "retry", _)) => {}
            // A proxy that fails midway may write a bare error object into the stream.
            _ if self.is_stream && Fields::of(line).raw("error").is_some() => {
                return Err(Fault::reported(line));
            }
            _ => self.plain.extend([line, "\n"]),
        }
        Ok(())
    }

    fn end_event(&mut self, sink: &DeltaSink<'_>) -> Result<(), Fault> {
        let name = take(&mut self.name);
        let data = take(&mut self.data);
        match (name.as_str(), data.trim()) {
            (_, "") | ("ping", _) => {}
            ("error", data) => return Err(Fault::reported(data)),
            (_, "[DONE]") => self.closed = true,
            (name, data) => self.assembler.event(name, &parse_event(data)?, sink)?,
        }
        Ok(())
    }
}

/// Parses an event, and fails if it is malformed or reports an error. Skipping a malformed event could drop
/// the middle of a call's arguments and still leave valid JSON.
fn parse_event(data: &str) -> Result<Fields<'_>, Fault> {
    DOCUMENT_BULK
        .check(data.as_bytes())
        .map_err(|excess| Fault::Unreadable(format!("an event of {excess}")))?;
    let value: Value = serde_json::from_str(data).map_err(|_| Fault::Unreadable(data.to_owned()))?;
    let is_error = ["type", "object"].iter().any(|key| value.get(key).is_some_and(|kind| kind == "error"));
    let has_error = match value.get("error") {
        Some(Value::Object(error)) => !error.is_empty(),
        Some(Value::String(error)) => !error.is_empty(),
        _ => false,
    };
    if is_error || has_error { Err(Fault::reported(data)) } else { Ok(Fields::of(data)) }
}
