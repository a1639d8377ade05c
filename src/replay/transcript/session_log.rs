//! A conversation that has one message or entry on each line, as the coding agents write theirs.

use std::collections::HashSet;

use serde_json::Value;

use super::{Event, Transcript, claude_code, codex, formats, gemini};
use crate::contract::limits::TRANSCRIPT_BYTES;
use crate::contract::{Error, Result};

/// The session that is being read.
pub(super) struct SessionLog<'a> {
    file: &'a str,
    /// `None` before its first entry.
    first_line: Option<usize>,
    id: Option<String>,
    events: Vec<(usize, Event)>,
    bytes: usize,
    has_known_entry: bool,
    /// The calls of a Gemini CLI session that have their results, which later entries repeat.
    ended_calls: HashSet<String>,
}

impl<'a> SessionLog<'a> {
    pub(super) fn new(file: &'a str) -> Self {
        Self {
            file,
            first_line: None,
            id: None,
            events: Vec::new(),
            bytes: 0,
            has_known_entry: false,
            ended_calls: HashSet::new(),
        }
    }

    /// Adds one entry. An entry with another session's id starts a new session, so files may be concatenated.
    /// An error means that the session is too large.
    pub(super) fn add(
        &mut self,
        line: usize,
        entry: &Value,
        visit: &mut impl FnMut(Result<Transcript>),
    ) -> Result<()> {
        if let Some(id) = codex::session_id(entry).or_else(|| claude_code::session_id(entry)) {
            if self.id.as_ref().is_some_and(|own| own != id) {
                self.finish(visit);
            }
            self.id = Some(id.into());
        }
        let place = |problem: &str| Error::usage(format!("{}:{line}: {problem}", self.file));
        let mut events = match formats::events(entry) {
            Ok(events) => events,
            Err(problem) => {
                visit(Err(place(&problem)));
                return Ok(());
            }
        };
        if gemini::is_entry(entry) {
            events.retain(|event| match event {
                Event::Call { call, .. } => !self.ended_calls.contains(&call.id),
                Event::Result { call_id: Some(id), .. } => self.ended_calls.insert(id.clone()),
                _ => true,
            });
        }
        self.bytes += events.iter().map(bytes).sum::<usize>();
        if self.bytes > TRANSCRIPT_BYTES {
            return Err(place(&format!(
                "the session has more than {TRANSCRIPT_BYTES} bytes of text; split the file"
            )));
        }
        self.first_line.get_or_insert(line);
        self.has_known_entry |= !events.is_empty() || !formats::is_of_unknown_kind(entry);
        self.events.extend(events.into_iter().map(|event| (line.saturating_sub(1), event)));
        Ok(())
    }

    pub(super) fn finish(&mut self, visit: &mut impl FnMut(Result<Transcript>)) {
        let Self { file, first_line, id, events, has_known_entry, .. } =
            std::mem::replace(self, Self::new(self.file));
        if let Some(line) = first_line {
            visit(match has_known_entry {
                true => Ok(Transcript { id: id.unwrap_or_else(|| format!("{file}:{line}")), events }),
                false => Err(Error::usage(format!("{file}:{line}: {}", formats::NOTHING_KNOWN))),
            });
        }
    }
}

/// About how much memory an event takes.
fn bytes(event: &Event) -> usize {
    let text = match event {
        Event::UserSaid(text) => text.len(),
        Event::Call { call, .. } => call.id.len() + call.name.len() + call.arguments.len(),
        Event::HostedCall => 0,
        Event::Result { result, .. } => result.text.len(),
    };
    size_of::<Event>() + text
}
