//! Finding the transcripts in a file: one on each line, all in one JSON document, or a session's log.

use std::io::{BufRead, Read};

use serde::de::IgnoredAny;
use serde_json::Value;

use super::Transcript;
use super::formats::{self, SHAPE};
use super::session_log::SessionLog;
use crate::contract::limits::TRANSCRIPT_BYTES;
use crate::contract::text::clipped;
use crate::contract::{Error, Result, json};

/// Hands each transcript in the file called `name` to `visit`, or else what is wrong with it.
/// Only one transcript is in memory at a time. An error means that the rest cannot be read.
pub(crate) fn read(name: &str, input: impl BufRead, mut visit: impl FnMut(Result<Transcript>)) -> Result<()> {
    let mut lines = Lines { name, input, number: 0 };
    let Some(first) = lines.next()? else {
        return Err(Error::usage(format!("{name} holds no transcripts; {SHAPE}")));
    };
    let mut log = SessionLog::new(name);
    let read = read_from(first, &mut lines, &mut log, &mut visit);
    log.finish(&mut visit);
    read
}

fn read_from(
    first: Text,
    lines: &mut Lines<'_, impl BufRead>,
    log: &mut SessionLog<'_>,
    visit: &mut impl FnMut(Result<Transcript>),
) -> Result<()> {
    let name = lines.name;
    let mut second = None;
    if serde_json::from_slice::<IgnoredAny>(&first.bytes).is_err_and(|error| error.is_eof()) {
        second = lines.next()?;
        if let Some(second) = second.take_if(|second| !first.was_cut_off_before(second)) {
            return lines.gather(first, second)?.transcripts(name, log, visit);
        }
    }
    [first].into_iter().chain(second).try_for_each(|line| line.transcripts(name, log, visit))?;
    while let Some(line) = lines.next()? {
        line.transcripts(name, log, visit)?;
    }
    Ok(())
}

struct Lines<'a, R> {
    name: &'a str,
    input: R,
    number: usize,
}

/// JSON text, and the line that it starts on.
struct Text {
    line: usize,
    bytes: Vec<u8>,
}

impl<R: BufRead> Lines<'_, R> {
    /// The next line that is not blank.
    fn next(&mut self) -> Result<Option<Text>> {
        loop {
            let name = self.name;
            let mut bytes = Vec::new();
            self.number += 1;
            let read = self.input.by_ref().take(TRANSCRIPT_BYTES as u64 + 1).read_until(b'\n', &mut bytes);
            match read.map_err(|error| Error::usage(format!("cannot read {name}: {error}")))? {
                0 => return Ok(None),
                length if length > TRANSCRIPT_BYTES => return Err(self.too_large()),
                _ => {}
            }
            if self.number == 1 && (bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff")) {
                return Err(Error::usage(format!("{name} is UTF-16 text; save it again as UTF-8")));
            }
            // Strip a byte-order mark from any line, since concatenated files have them after the first line
            // too.
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_end();
            if !bytes.is_empty() {
                return Ok(Some(Text { line: self.number, bytes: bytes.into() }));
            }
        }
    }

    /// Joins the rest of the file into one text. Blank lines are kept, so that errors have the right line
    /// numbers.
    fn gather(&mut self, mut whole: Text, second: Text) -> Result<Text> {
        let mut last = whole.line;
        let mut next = Some(second);
        while let Some(Text { line, bytes }) = next {
            if whole.bytes.len() + (line - last) + bytes.len() > TRANSCRIPT_BYTES {
                return Err(self.too_large());
            }
            whole.bytes.extend(std::iter::repeat_n(b'\n', line - last).chain(bytes));
            (last, next) = (line, self.next()?);
        }
        Ok(whole)
    }

    fn too_large(&self) -> Error {
        Error::usage(format!(
            "{}:{}: more than {TRANSCRIPT_BYTES} bytes in one JSON value; put each transcript on a line of its own",
            self.name, self.number
        ))
    }
}

impl Text {
    /// Whether this unfinished line is damaged, rather than the start of a document.
    fn was_cut_off_before(&self, next: &Self) -> bool {
        !self.bytes.ends_with(b"[")
            && next.bytes.starts_with(b"{")
            && serde_json::from_slice::<IgnoredAny>(&next.bytes).is_ok()
    }

    fn transcripts(
        self,
        name: &str,
        log: &mut SessionLog<'_>,
        visit: &mut impl FnMut(Result<Transcript>),
    ) -> Result<()> {
        let place = format!("{name}:{}", self.line);
        match self.parse(name) {
            Ok(entry) if formats::is_log_entry(&entry) => return log.add(self.line, &entry, visit),
            Ok(Value::Array(items)) if items.first().is_some_and(formats::is_transcript) => {
                for (index, item) in items.iter().enumerate() {
                    visit(transcript(&format!("{place}[{index}]"), item));
                }
            }
            parsed => visit(parsed.and_then(|value| transcript(&place, &value))),
        }
        Ok(())
    }

    fn parse(&self, name: &str) -> Result<Value> {
        let text = str::from_utf8(&self.bytes).map_err(|_| {
            Error::usage(format!("{name}:{}: this is not UTF-8 text; save it again as UTF-8", self.line))
        })?;
        json::parse_rounding(&json::whole_characters(text)).map_err(|error| {
            let line = self.line + error.line().saturating_sub(1);
            let column = error.column();
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
            let hint = if error.is_eof() { "; was it cut off?" } else { "" };
            Error::usage(format!("{name}:{line}:{column}: not valid JSON: {}{hint}", clipped(cause, 200)))
        })
    }
}

/// A transcript with no id is named after its `place` in the file.
fn transcript(place: &str, value: &Value) -> Result<Transcript> {
    let id = match value.get("id") {
        Some(Value::String(id)) => id.clone(),
        Some(Value::Number(id)) => id.to_string(),
        _ => place.into(),
    };
    let messages = formats::messages(value).map_err(|problem| Error::usage(format!("{place}: {problem}")))?;
    let mut events = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let found = formats::events(message)
            .map_err(|problem| Error::usage(format!("{place}: message {index}: {problem}")))?;
        events.extend(found.into_iter().map(|event| (index, event)));
    }
    if events.is_empty()
        && !messages.is_empty()
        && messages.iter().all(|entry| formats::is_of_unknown_kind(entry))
    {
        return Err(Error::usage(format!("{place}: {}", formats::NOTHING_KNOWN)));
    }
    Ok(Transcript { id, events })
}
