//! Records as CSV that is safe to open in a spreadsheet.

use std::io::{self, Write};

use super::{CallStory, ParsedRecord};
use crate::contract::field::as_text;
use crate::contract::json;
use crate::contract::text::{clipped, printable};

const RECORD_COLUMNS: [&str; 15] = [
    "seq",
    "time",
    "kind",
    "seam",
    "verdict",
    "status",
    "principal",
    "pseudonym",
    "run",
    "tool",
    "call",
    "approval",
    "rules",
    "summary",
    "identity",
];
const CALL_COLUMNS: [&str; 16] = [
    "seq",
    "time",
    "call",
    "tool",
    "tenant",
    "requester",
    "amount",
    "currency",
    "arguments",
    "outcome",
    "approvers",
    "approval",
    "asked",
    "rules",
    "reasons",
    "values",
];

/// Excel holds 32,767 UTF-16 units in a cell, and spills the rest into others. A character takes up to two.
const CELL_CHARS: usize = 16_000;

pub(crate) struct CsvWriter<W: Write>(csv::Writer<W>);

impl<W: Write> CsvWriter<W> {
    pub(crate) fn of_records(out: W) -> io::Result<Self> {
        Self::new(out, &RECORD_COLUMNS)
    }

    pub(crate) fn of_calls(out: W) -> io::Result<Self> {
        Self::new(out, &CALL_COLUMNS)
    }

    fn new(out: W, columns: &[&str]) -> io::Result<Self> {
        let mut builder = csv::WriterBuilder::new();
        builder.quote_style(csv::QuoteStyle::Always).terminator(csv::Terminator::CRLF);
        let mut sheet = Self(builder.from_writer(out));
        sheet.row(columns).map(|()| sheet)
    }

    pub(crate) fn add(&mut self, parsed: &ParsedRecord) -> io::Result<()> {
        let entry = &parsed.record.entry;
        self.row(&[
            &parsed.record.seq.to_string(),
            &parsed.record.time,
            &json::word(&entry.kind),
            entry.seam.map_or("", |seam| seam.name()),
            &entry.verdict.map(|verdict| verdict.to_string()).unwrap_or_default(),
            entry.status.as_deref().unwrap_or_default(),
            parsed.actor().unwrap_or_default(),
            entry.principal.as_deref().unwrap_or_default(),
            entry.run.as_deref().unwrap_or_default(),
            parsed.tool().unwrap_or_default(),
            entry.call.as_deref().unwrap_or_default(),
            entry.approval.as_deref().unwrap_or_default(),
            &entry.rules.join(", "),
            &parsed.sentence(),
            &json::word(&entry.identity),
        ])
    }

    pub(crate) fn add_call(&mut self, story: &CallStory) -> io::Result<()> {
        let or_empty =
            |value: &serde_json::Value| if value.is_null() { String::new() } else { value.to_string() };
        self.row(&[
            &story.seq.to_string(),
            &story
                .time
                .map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true))
                .unwrap_or_default(),
            story.call.as_deref().unwrap_or_default(),
            &story.tool,
            story.tenant.as_deref().unwrap_or_default(),
            &story.requester.label(),
            &story.args.get("amount").map(as_text).unwrap_or_default(),
            &story.args.get("currency").map(as_text).unwrap_or_default(),
            &or_empty(&story.args),
            story.outcome_in_words(),
            &story.approvers_in_words(),
            &Vec::from_iter(story.requests.iter().map(|request| request.id.as_str())).join(", "),
            &story.asked_before_edit().map(or_empty).unwrap_or_default(),
            &Vec::from_iter(story.rules.iter().map(|rule| rule.label.as_str())).join(", "),
            &story.all_reasons().join("; "),
            &json::word(&story.values),
        ])
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }

    fn row(&mut self, cells: &[&str]) -> io::Result<()> {
        self.0.write_record(cells.iter().map(|cell| escape_cell(cell))).map_err(|error| {
            match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            }
        })
    }
}

/// Escapes `text` against formula injection: puts it on one line, and adds an apostrophe wherever a formula
/// could start. That includes after a semicolon, where spreadsheets in many locales split cells.
fn escape_cell(text: &str) -> String {
    let one_line = printable(text).replace(['\n', '\u{2028}', '\u{2029}'], "\\n").replace('\t', "\\t");
    let mut cell = String::new();
    let mut at_start = true;
    for character in one_line.chars() {
        if at_start && "=+-@＝＋－＠".contains(character) {
            cell.push('\'');
        }
        let is_skipped = character.is_whitespace() || matches!(character, '"' | '\u{feff}');
        at_start = character == ';' || (at_start && is_skipped);
        cell.push(character);
    }
    clipped(&cell, CELL_CHARS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_starts_a_formula_or_a_line() {
        for (text, cell) in [
            ("=1+1", "'=1+1"),
            ("+1", "'+1"),
            ("-1", "'-1"),
            ("@SUM(A1)", "'@SUM(A1)"),
            ("＝1", "'＝1"),
            ("  =1", "  '=1"),
            ("\t=1", "\\t=1"),
            ("\r=1", "\\u{d}=1"),
            ("a\r\n=1", "a\\n=1"),
            ("a;\"=1", "a;\"'=1"),
            ("INV-1 = a@b; fine", "INV-1 = a@b; fine"),
        ] {
            assert_eq!(escape_cell(text), cell);
        }
        assert!(escape_cell(&"😀".repeat(40_000)).encode_utf16().count() <= 32_767);
    }
}
