//! A multi-line input with history. The cursor moves by grapheme.

use std::ops::Range;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use unicode_segmentation::UnicodeSegmentation;

use super::text::{breaks, cells, shown};

/// The most rows that are shown.
const HEIGHT: usize = 8;

#[derive(Default)]
pub(super) struct Editor {
    text: String,
    /// In bytes.
    cursor: usize,
    /// The width at which the editor was last drawn.
    width: usize,
    killed: String,
    history: Vec<String>,
    /// The entry of the history that is shown, and the draft that it replaced.
    recalled: Option<(usize, String)>,
}

/// The rows around the cursor, and where it is in them.
pub(super) struct View {
    pub rows: Vec<String>,
    pub row: usize,
    pub column: usize,
}

impl Editor {
    pub(super) fn holding(text: String) -> Self {
        Self { cursor: text.len(), text, ..Self::default() }
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn set(&mut self, text: String) {
        (self.cursor, self.text) = (text.len(), text);
    }

    pub(super) fn remember(&mut self, text: &str) {
        if !text.is_empty() && self.history.last().is_none_or(|last| last != text) {
            self.history.push(text.into());
        }
    }

    /// Moves the text into the history.
    pub(super) fn clear(&mut self) {
        let text = std::mem::take(&mut self.text);
        self.remember(&text);
        (self.cursor, self.recalled) = (0, None);
    }

    pub(super) fn is_recalling(&self) -> bool {
        self.recalled.is_some()
    }

    pub(super) fn insert(&mut self, text: &str) {
        // Terminals paste line ends as carriage returns.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        self.text.insert_str(self.cursor, &text);
        self.cursor += text.len();
    }

    /// Applies a key. True for an Enter that submits.
    pub(super) fn press(&mut self, key: KeyEvent) -> bool {
        use KeyCode::{Backspace, Char, Delete, Down, End, Enter, Home, Left, Right, Up};
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let alt = key.modifiers.contains(KeyModifiers::ALT);
        match (key.code, control, alt) {
            (Enter, ..) if key.modifiers.is_empty() => {
                if !self.before().ends_with('\\') {
                    return true;
                }
                self.remove(self.cursor - 1);
                self.insert("\n");
            }
            (Enter, ..) | (Char('j'), true, _) => self.insert("\n"),
            (Left, false, false) | (Char('b'), true, _) => self.cursor = self.previous(),
            (Right, false, false) | (Char('f'), true, _) => self.cursor = self.next(),
            (Left, ..) | (Char('b'), _, true) => self.cursor = self.word_start(),
            (Right, ..) | (Char('f'), _, true) => self.cursor = self.word_end(),
            (Home, ..) | (Char('a'), true, _) => self.cursor = self.line_start(0),
            (End, ..) | (Char('e'), true, _) => self.cursor = self.line_end(0),
            (Up, ..) | (Char('p'), true, _) => self.step(-1),
            (Down, ..) | (Char('n'), true, _) => self.step(1),
            (Backspace, false, false) | (Char('h'), true, _) => drop(self.remove(self.previous())),
            (Delete, ..) | (Char('d'), true, _) => drop(self.remove(self.next())),
            (Backspace, ..) | (Char('w'), true, _) => self.killed = self.remove(self.word_start()),
            (Char('d'), _, true) => self.killed = self.remove(self.word_end()),
            (Char('u'), true, _) => self.killed = self.remove(self.line_start(0)),
            (Char('k'), true, _) => self.killed = self.remove(self.line_end(0).max(self.next())),
            (Char('y'), true, _) => self.insert(&self.killed.clone()),
            (Char(character), false, false) => self.insert(character.encode_utf8(&mut [0; 4])),
            _ => {}
        }
        false
    }

    pub(super) fn view(&mut self, width: usize, height: usize) -> View {
        // Reserve the last cell of each row for the cursor.
        self.width = width.saturating_sub(1).max(1);
        let (rows, row) = self.rows();
        let height = height.clamp(1, HEIGHT);
        let first = row.saturating_sub(height / 2).min(rows.len().saturating_sub(height));
        View {
            column: rows.get(row).map_or(0, |own| cells(self.part(own.start..self.cursor))),
            row: row - first,
            rows: rows.into_iter().skip(first).take(height).map(|row| shown(self.part(row))).collect(),
        }
    }

    /// The rows of the lines near the cursor, and which of them it is in.
    fn rows(&self) -> (Vec<Range<usize>>, usize) {
        let start = self.line_start(HEIGHT);
        let width = if self.width == 0 { usize::MAX / 2 } else { self.width };
        let rows = breaks(self.part(start..self.line_end(HEIGHT)), width);
        let rows: Vec<_> = rows.into_iter().map(|row| start + row.start..start + row.end).collect();
        let own = rows.iter().rposition(|row| row.start <= self.cursor).unwrap_or(0);
        (rows, own)
    }

    /// Moves a row up or down, and from the first or last row through the history.
    fn step(&mut self, by: isize) {
        let (rows, own) = self.rows();
        let Some(target) = own.checked_add_signed(by).and_then(|row| rows.get(row)) else {
            return self.recall(by);
        };
        let column = rows.get(own).map_or(0, |row| cells(self.part(row.start..self.cursor)));
        let mut used = 0;
        let mut graphemes = self.part(target.clone()).grapheme_indices(true);
        let at = graphemes.find(|(_, grapheme)| {
            used += cells(grapheme);
            used > column
        });
        self.cursor = at.map_or(target.end, |(at, _)| target.start + at);
    }

    fn recall(&mut self, by: isize) {
        let current = self.recalled.as_ref().map_or(self.history.len(), |(index, _)| *index);
        let Some(index) = current.checked_add_signed(by) else { return };
        let draft = self.recalled.take().map_or_else(|| self.text.clone(), |(_, draft)| draft);
        match self.history.get(index).cloned() {
            Some(entry) => {
                self.recalled = Some((index, draft));
                self.set(entry);
            }
            None => self.set(draft),
        }
    }

    /// Removes what lies between the cursor and `to`.
    fn remove(&mut self, to: usize) -> String {
        let range = self.cursor.min(to)..self.cursor.max(to);
        self.cursor = range.start;
        self.text.drain(range).collect()
    }

    fn part(&self, range: Range<usize>) -> &str {
        self.text.get(range).unwrap_or_default()
    }

    fn before(&self) -> &str {
        self.part(0..self.cursor)
    }

    fn after(&self) -> &str {
        self.part(self.cursor..self.text.len())
    }

    fn previous(&self) -> usize {
        self.cursor - self.before().graphemes(true).next_back().map_or(0, str::len)
    }

    fn next(&self) -> usize {
        self.cursor + self.after().graphemes(true).next().map_or(0, str::len)
    }

    fn word_start(&self) -> usize {
        self.before().unicode_word_indices().next_back().map_or(0, |(at, _)| at)
    }

    fn word_end(&self) -> usize {
        let word = self.after().unicode_word_indices().next();
        word.map_or(self.text.len(), |(at, word)| self.cursor + at + word.len())
    }

    fn line_start(&self, lines_up: usize) -> usize {
        self.before().rmatch_indices('\n').nth(lines_up).map_or(0, |(at, _)| at + 1)
    }

    fn line_end(&self, lines_down: usize) -> usize {
        self.after().match_indices('\n').nth(lines_down).map_or(self.text.len(), |(at, _)| self.cursor + at)
    }
}
