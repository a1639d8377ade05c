//! Laying out text as rows of terminal cells. All text on the screen is escaped by [`shown`].

use std::borrow::Cow;
use std::ops::Range;

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::contract::text::printable;

pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dim();
pub(super) const GOOD: Style = Style::new().fg(Color::Green);
pub(super) const WAIT: Style = Style::new().fg(Color::Yellow);
pub(super) const BAD: Style = Style::new().fg(Color::Red);
pub(super) const NAME: Style = Style::new().fg(Color::Cyan);

pub(super) type Row = Line<'static>;
pub(super) type Piece = Span<'static>;

pub(super) fn piece(style: Style, text: impl Into<String>) -> Piece {
    Span::styled(text.into(), style)
}

/// One grapheme as it is drawn. Control and zero-width characters are escaped.
fn shown_grapheme(grapheme: &str) -> Cow<'_, str> {
    match grapheme.as_bytes() {
        [b' '..=b'~'] => grapheme.into(),
        b"\t" => "    ".into(),
        b"\n" | b"\r\n" => " ".into(),
        _ if grapheme.width() == 0 => grapheme.escape_unicode().to_string().into(),
        _ => printable(grapheme).into(),
    }
}

/// `text` as it is drawn on one row.
pub(super) fn shown(text: &str) -> String {
    text.graphemes(true).map(shown_grapheme).collect()
}

pub(super) fn cells(text: &str) -> usize {
    text.graphemes(true).map(|grapheme| shown_grapheme(grapheme).width()).sum()
}

/// The bytes of each row of `text`, broken at line ends and, where possible, after a space. One
/// space may hang past `width`.
pub(super) fn breaks(text: &str, width: usize) -> Vec<Range<usize>> {
    let mut rows = Vec::new();
    let mut start = 0;
    let mut used = 0;
    // Where the current word starts, and the cells before it.
    let mut word: Option<(usize, usize)> = None;
    let mut indenting = true;
    for (at, grapheme) in text.grapheme_indices(true) {
        if grapheme.ends_with('\n') {
            rows.push(start..at);
            (start, used, word, indenting) = (at + grapheme.len(), 0, None, true);
            continue;
        }
        let size = shown_grapheme(grapheme).width();
        let space = grapheme == " ";
        while used + size > width + usize::from(space) && start < at {
            let (end, before) = word.take().unwrap_or((at, used));
            rows.push(start..end);
            (start, used) = (end, used - before);
        }
        used += size;
        indenting &= space;
        // Scripts of wide characters have no spaces, and break anywhere.
        if (space && !indenting) || (size == 2 && !grapheme.is_ascii()) {
            word = Some((at + grapheme.len(), used));
        }
    }
    rows.push(start..text.len());
    rows
}

/// Wraps `pieces` to `width` with a hanging indent. The first row starts with `first`, and later rows with
/// `rest`, which must be as wide.
pub(super) fn wrap_hanging(first: &[Piece], rest: &[Piece], pieces: &[Piece], width: usize) -> Vec<Row> {
    let whole: String = pieces.iter().map(|piece| piece.content.as_ref()).collect();
    let room = width.saturating_sub(first.iter().map(Span::width).sum()).max(1);
    let mut pieces = pieces.iter().peekable();
    let mut offset = 0;
    let mut rows = Vec::new();
    for range in breaks(&whole, room) {
        let mut row = if rows.is_empty() { first } else { rest }.to_vec();
        while let Some(next) = pieces.peek() {
            let end = offset + next.content.len();
            let part = whole.get(offset.max(range.start)..end.min(range.end));
            row.extend(part.map(|part| piece(next.style, shown(part))));
            if end > range.end {
                break;
            }
            offset = end;
            pieces.next();
        }
        rows.push(Line::from(row));
    }
    rows
}

/// Wraps `pieces` after the prefix `mark`. Later rows are indented, so that their text cannot imitate a
/// prefix.
pub(super) fn marked(mark: Piece, pieces: &[Piece], width: usize) -> Vec<Row> {
    let indent = piece(PLAIN, " ".repeat(mark.width()));
    wrap_hanging(&[mark], &[indent], pieces, width)
}

/// `text` on one row of at most `width` cells.
pub(super) fn fitted(text: &str, width: usize) -> String {
    let mut kept = String::new();
    let mut used = 0;
    let room = if cells(text) <= width { width } else { width.saturating_sub(1) };
    for grapheme in text.graphemes(true).map(shown_grapheme) {
        used += grapheme.width();
        if used > room {
            return kept + "…";
        }
        kept += &grapheme;
    }
    kept
}
