//! The conversation so far. Only the blocks in view are laid out, and each only when it changes.

use std::collections::BTreeMap;

use ratatui::style::Style;

use super::block::{Block, Call, verdicts};
use super::text::{BAD, DIM, PLAIN, Row, WAIT};
use crate::agent::Event;
use crate::contract::{EntryContent, Message, SessionEntry, json};
use crate::gate::CallStatus;

/// The index of a block, and of a row within it.
type Place = (usize, usize);
/// A block's cached rows, with the width and the `expanded` flag that they were laid out for.
type Layout = ((usize, bool), Vec<Row>);

#[derive(Default)]
pub(super) struct Transcript {
    blocks: Vec<(Block, Option<Layout>)>,
    /// The blocks of the latest reply's calls, by position.
    calls: BTreeMap<usize, usize>,
    /// The blocks that the reply in progress is written to.
    text: Option<usize>,
    thinking: Option<usize>,
    /// The first row in view, or `None` to follow the end.
    top: Option<Place>,
    width: usize,
    height: usize,
    pub expanded: bool,
}

impl Transcript {
    pub(super) fn push(&mut self, block: Block) -> usize {
        self.blocks.push((block, None));
        self.blocks.len() - 1
    }

    pub(super) fn note(&mut self, style: Style, text: impl ToString) {
        self.push(Block::Note(style, text.to_string()));
    }

    /// Adds the session's earlier messages, from before the chat opened it.
    pub(super) fn recall(&mut self, branch: &[&SessionEntry]) {
        let mut answered = 0;
        for entry in branch {
            match &entry.content {
                EntryContent::Summary { .. } => self.note(DIM, "The conversation so far was summarised."),
                EntryContent::Message { message: Message::User { text } } => {
                    self.push(Block::User(text.clone()));
                }
                EntryContent::Message { message: Message::Assistant(reply) } => {
                    self.start_reply();
                    self.stream(true, &reply.thinking);
                    self.stream(false, &reply.text);
                    for (position, call) in reply.calls.iter().enumerate() {
                        let args =
                            json::parse(&call.arguments).unwrap_or_else(|_| call.arguments.as_str().into());
                        self.open_call(position, Call::new(call.name.clone(), args));
                    }
                    answered = 0;
                }
                EntryContent::Message { message: Message::Tool { text, is_error, .. } } => {
                    if let Some(call) = self.call(answered) {
                        call.result = Some((if *is_error { BAD } else { DIM }, text.clone()));
                    }
                    answered += 1;
                }
            }
        }
    }

    pub(super) fn add_event(&mut self, event: &Event) {
        match event {
            Event::RunStart { .. } => (self.text, self.thinking) = (None, None),
            Event::StepStart { .. } => self.start_reply(),
            Event::TextDelta { text } => self.stream(false, text),
            Event::ThinkingDelta { text } => self.stream(true, text),
            Event::Reply { truncated, .. } => {
                self.start_reply();
                if *truncated {
                    self.note(WAIT, "The reply was cut off.");
                }
            }
            // A resumed run announces its open calls again.
            Event::ToolCall { position, tool, args, .. } => match self.call(*position) {
                Some(call) => call.result = None,
                None => self.open_call(*position, Call::new(tool.clone(), args.clone())),
            },
            Event::Decision { position, decision, .. } => {
                let lines = verdicts(decision);
                if let Some(call) = position.and_then(|position| self.call(position)) {
                    let new: Vec<_> =
                        lines.into_iter().filter(|line| !call.verdicts.contains(line)).collect();
                    return call.verdicts.extend(new);
                }
                for line in lines {
                    let style = line.first().map_or(PLAIN, |verdict| verdict.style);
                    self.note(style, line.into_iter().map(|piece| piece.content).collect::<String>());
                }
            }
            Event::ToolResult { position, status, text, repeat, .. } => {
                let Some(call) = self.call(*position) else { return };
                call.result = match status {
                    CallStatus::Paused => None,
                    _ if *repeat => Some((DIM, format!("(already done, so not sent again)\n{text}"))),
                    CallStatus::Done => Some((DIM, text.clone())),
                    CallStatus::Unknown => Some((WAIT, text.clone())),
                    CallStatus::Failed | CallStatus::Denied => Some((BAD, text.clone())),
                };
            }
            Event::Compacted { before, after } => {
                self.note(
                    DIM,
                    format!("The conversation was summarised, from about {before} tokens to {after}."),
                );
            }
            Event::Alert(alert) => self.note(WAIT, format!("Alert: {} ({})", alert.message, alert.label())),
            Event::Warning { message } => self.note(WAIT, format!("Warning: {message}")),
            Event::RunEnd(_) => {}
        }
    }

    fn start_reply(&mut self) {
        (self.text, self.thinking) = (None, None);
        self.calls.clear();
    }

    fn stream(&mut self, thinking: bool, more: &str) {
        let open = if thinking { self.thinking } else { self.text };
        match open.and_then(|index| self.change(index)) {
            Some(Block::Reply(text) | Block::Thinking(text)) => text.push_str(more),
            _ if more.is_empty() => {}
            _ if thinking => self.thinking = Some(self.push(Block::Thinking(more.into()))),
            _ => self.text = Some(self.push(Block::Reply(more.into()))),
        }
    }

    fn open_call(&mut self, position: usize, call: Call) {
        let index = self.push(Block::Call(call));
        self.calls.insert(position, index);
    }

    fn call(&mut self, position: usize) -> Option<&mut Call> {
        match self.change(*self.calls.get(&position)?)? {
            Block::Call(call) => Some(call),
            _ => None,
        }
    }

    fn change(&mut self, index: usize) -> Option<&mut Block> {
        let (block, laid_out) = self.blocks.get_mut(index)?;
        *laid_out = None;
        Some(block)
    }

    pub(super) fn is_scrolled(&self) -> bool {
        self.top.is_some()
    }

    pub(super) fn follow(&mut self) {
        self.top = None;
    }

    pub(super) fn rewind(&mut self) {
        self.top = Some((0, 0));
    }

    pub(super) fn scroll(&mut self, rows: isize) {
        let (block, row) = self.top.unwrap_or_else(|| self.last_page());
        self.top = Some(match row.checked_add_signed(rows) {
            Some(row) => self.normalize((block, row)),
            None => self.back(block, rows.unsigned_abs() - row),
        });
    }

    pub(super) fn view(&mut self, width: usize, height: usize) -> Vec<Row> {
        (self.width, self.height) = (width, height);
        let last_page = self.last_page();
        self.top = self.top.map(|top| self.normalize(top)).filter(|top| *top < last_page);
        let (first, mut skipped) = self.top.unwrap_or(last_page);
        let mut view = Vec::new();
        for index in first..self.blocks.len() {
            let room = height - view.len();
            if room == 0 {
                break;
            }
            view.extend(self.rows(index).iter().skip(std::mem::take(&mut skipped)).take(room).cloned());
        }
        view
    }

    fn last_page(&mut self) -> Place {
        self.back(self.blocks.len(), self.height)
    }

    /// The place that is `rows` before the start of `block`.
    fn back(&mut self, block: usize, mut rows: usize) -> Place {
        for index in (0..block).rev() {
            let size = self.rows(index).len();
            if size >= rows {
                return (index, size - rows);
            }
            rows -= size;
        }
        (0, 0)
    }

    /// Normalises a place whose row is past the end of its block.
    fn normalize(&mut self, (mut block, mut row): Place) -> Place {
        while block < self.blocks.len() && row >= self.rows(block).len() {
            row -= self.rows(block).len();
            block += 1;
        }
        (block, row)
    }

    fn rows(&mut self, index: usize) -> &[Row] {
        let form = (self.width, self.expanded);
        let Some((block, laid_out)) = self.blocks.get_mut(index) else { return &[] };
        laid_out.take_if(|(made_for, _)| *made_for != form);
        let lay_out = || (form, block.rows(form.0, form.1).into_iter().chain([Row::default()]).collect());
        &laid_out.get_or_insert_with(lay_out).1
    }

    #[cfg(test)]
    pub(super) fn blocks_laid_out(&self) -> usize {
        self.blocks.iter().filter(|(_, rows)| rows.is_some()).count()
    }
}
