//! Rendering Markdown, which may be only partly streamed, as styled rows.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use ratatui::style::Style;

use super::text::{BOLD, DIM, NAME, PLAIN, Piece, Row, cells, piece, wrap_hanging};

/// Deeper lists and quotes are indented no further.
const DEPTH: usize = 6;

#[derive(Default)]
struct Page {
    width: usize,
    rows: Vec<Row>,
    /// The paragraph or cell that is being read.
    pieces: Vec<Piece>,
    styles: Vec<Style>,
    /// For each enclosing list item or quote, the prefix of the next row and the prefix of later rows.
    margins: Vec<(String, String)>,
    /// The next number of each enclosing list.
    lists: Vec<Option<u64>>,
    links: Vec<String>,
    table: Vec<Vec<Vec<Piece>>>,
    /// Whether a blank row is due.
    gap: bool,
}

pub(super) fn render(source: &str, width: usize) -> Vec<Row> {
    let mut page = Page { width, ..Page::default() };
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    for event in Parser::new_ext(source, options) {
        match event {
            Event::Start(tag) => page.start(tag),
            Event::End(tag) => page.end(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => page.say(PLAIN, &text),
            Event::Code(text) => page.say(NAME, &text),
            // Keep single line breaks, because models write them on purpose.
            Event::SoftBreak | Event::HardBreak => page.say(PLAIN, "\n"),
            Event::TaskListMarker(done) => page.say(DIM, if done { "[x] " } else { "[ ] " }),
            Event::Rule => {
                page.flush();
                page.say(DIM, "───");
                page.end_block();
            }
            _ => {}
        }
    }
    page.flush();
    page.rows
}

impl Page {
    fn start(&mut self, tag: Tag<'_>) {
        let style = match tag {
            Tag::Heading { .. } | Tag::Strong | Tag::TableHead => BOLD,
            Tag::Emphasis => PLAIN.italic(),
            Tag::Strikethrough => PLAIN.crossed_out(),
            Tag::Link { .. } | Tag::Image { .. } => PLAIN.underlined(),
            Tag::CodeBlock(_) => NAME,
            _ => PLAIN,
        };
        self.styles.push(self.style().patch(style));
        match tag {
            Tag::Paragraph | Tag::Heading { .. } | Tag::HtmlBlock | Tag::Table(_) => self.flush(),
            Tag::BlockQuote(_) => self.indent("│ ".into(), "│ ".into()),
            Tag::CodeBlock(_) => self.indent("  ".into(), "  ".into()),
            Tag::List(first) => {
                self.flush();
                self.lists.push(first);
            }
            Tag::Item => {
                let mark = match self.lists.last_mut() {
                    Some(Some(next)) => format!("{}. ", std::mem::replace(next, *next + 1)),
                    _ => "• ".into(),
                };
                let rest = " ".repeat(cells(&mark));
                self.indent(mark, rest);
            }
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => self.links.push(dest_url.to_string()),
            Tag::TableHead | Tag::TableRow => self.table.push(Vec::new()),
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        self.styles.pop();
        match tag {
            TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::HtmlBlock => self.end_block(),
            TagEnd::BlockQuote(_) | TagEnd::CodeBlock => {
                self.end_block();
                self.margins.pop();
            }
            TagEnd::Item => {
                self.flush();
                self.margins.pop();
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.gap |= self.lists.is_empty();
            }
            // Always show a link's target, so that its label cannot mislead.
            TagEnd::Link | TagEnd::Image => {
                let target = self.links.pop().unwrap_or_default();
                if self.pieces.last().is_none_or(|label| label.content != target) {
                    self.say(DIM, &format!(" ({target})"));
                }
            }
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.pieces);
                if let Some(row) = self.table.last_mut() {
                    row.push(cell);
                }
            }
            TagEnd::Table => self.end_table(),
            _ => {}
        }
    }

    /// Columns line up if they fit. Otherwise each row wraps like a paragraph.
    fn end_table(&mut self) {
        let table = std::mem::take(&mut self.table);
        let size = |cell: &Vec<Piece>| cell.iter().map(|piece| cells(&piece.content)).sum::<usize>();
        let widths: Vec<usize> = (0..table.first().map_or(0, Vec::len))
            .map(|column| table.iter().filter_map(|row| row.get(column)).map(size).max().unwrap_or(0))
            .collect();
        let fits = widths.iter().map(|width| width + 3).sum::<usize>() <= self.width + 3;
        for row in table {
            for (column, (cell, width)) in row.into_iter().zip(&widths).enumerate() {
                if column > 0 {
                    self.say(DIM, " │ ");
                }
                let padding = if fits { width - size(&cell) } else { 0 };
                self.pieces.extend(cell);
                self.say(PLAIN, &" ".repeat(padding));
            }
            self.flush();
        }
        self.gap = true;
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    fn say(&mut self, style: Style, text: &str) {
        self.pieces.push(piece(self.style().patch(style), text));
    }

    fn indent(&mut self, first: String, rest: String) {
        self.flush();
        self.margins.push((first, rest));
    }

    fn end_block(&mut self) {
        self.flush();
        self.gap = true;
    }

    fn flush(&mut self) {
        let mut pieces = std::mem::take(&mut self.pieces);
        let Some(last) = pieces.last_mut() else { return };
        last.content = last.content.trim_end_matches('\n').to_owned().into();
        if std::mem::take(&mut self.gap) && !self.rows.is_empty() {
            self.rows.push(Row::default());
        }
        let mut first = String::new();
        let mut rest = String::new();
        for (next, later) in self.margins.iter_mut().take(DEPTH) {
            first += &std::mem::replace(next, later.clone());
            rest += later;
        }
        self.rows.extend(wrap_hanging(&[piece(DIM, first)], &[piece(DIM, rest)], &pieces, self.width));
    }
}
