//! Reading another system's CSV, as spreadsheets save it.

use std::collections::BTreeSet;
use std::path::Path;

use crate::auditor::files::{cannot, read_up_to};
use crate::contract::limits::{STATEMENT_BYTES, STATEMENT_TITLE_ROWS};
use crate::contract::text::{clipped, did_you_mean};
use crate::contract::{Error, Result};
use crate::regular_file;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The labels that mark the last row as a row of totals.
const TOTALS: [&str; 5] = ["total", "totals", "sum", "summe", "grand total"];

/// The wanted columns of a statement.
pub(super) struct Statement {
    pub name: String,
    pub rows: Vec<Row>,
    /// A last row that only adds up the others.
    pub total: Option<Row>,
}

pub(super) struct Row {
    pub line: u64,
    pub cells: Vec<String>,
}

impl Statement {
    pub(super) fn read(path: &Path, columns: &[&str]) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = regular_file::open(path).and_then(|file| read_up_to(file, STATEMENT_BYTES));
        let bytes = bytes.map_err(|error| Error::usage(cannot("read", path)(error)))?;
        Self::parse(&bytes, columns)
            .map(|(rows, total)| Self { name: name.clone(), rows, total })
            .map_err(|problem| Error::usage(format!("{name}: {problem}")))
    }

    pub(super) fn parse(bytes: &[u8], columns: &[&str]) -> Result<(Vec<Row>, Option<Row>), String> {
        if bytes.len() > STATEMENT_BYTES {
            return Err(format!("it is larger than {} MiB; split it by period", STATEMENT_BYTES >> 20));
        }
        // The decoder honours a byte-order mark, so it also reads Excel's "Unicode text", which is UTF-16.
        let text = encoding_rs::UTF_8.decode(bytes).0;
        if text.starts_with("PK\u{3}") || text.contains('\0') {
            return Err("it is not text, and may be a workbook; save it as CSV in UTF-8".into());
        }
        // The parser counts lines by LF alone.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let found = DELIMITERS.into_iter().find_map(|delimiter| {
            let mut records = records(&text, delimiter);
            let header = records
                .by_ref()
                .take(STATEMENT_TITLE_ROWS)
                .find(|(_, cells)| places(cells, columns).is_some())?;
            Some((header.1, records))
        });
        let (header, records) = found.ok_or_else(|| no_header(&text, columns))?;
        if let Some(column) =
            columns.iter().find(|column| header.iter().filter(|name| is_named(name, column)).count() > 1)
        {
            return Err(format!("two columns are called `{column}`; rename one"));
        }
        let places = places(&header, columns).unwrap_or_default();

        let mut rows = Vec::new();
        let mut is_total = false;
        for (line, cells) in records {
            if has_unclosed_quote(&text, &cells) {
                return Err(format!(
                    "line {line} opens a quote that it never closes, which would hide later rows; remove the quote"
                ));
            }
            let wanted: Vec<_> =
                places.iter().map(|place| cells.get(*place).map_or("", |cell| cleaned(cell))).collect();
            let is_header_again = wanted.iter().zip(columns).all(|(cell, column)| is_named(cell, column));
            if wanted.iter().all(|cell| cell.is_empty()) || is_header_again {
                continue;
            }
            if cells.iter().skip(header.len()).any(|cell| !cell.trim().is_empty()) {
                return Err(format!(
                    "line {line} has more cells than the header, so its columns cannot be told apart; put a value that has the delimiter in quotes"
                ));
            }
            if wanted.iter().any(|cell| cell.contains('\u{fffd}')) {
                return Err(format!("line {line} is not UTF-8; save the file as CSV in UTF-8"));
            }
            let first = cells.iter().map(cleaned).find(|cell| !cell.is_empty()).unwrap_or_default();
            is_total = TOTALS.contains(&first.trim_end_matches(':').to_lowercase().as_str());
            rows.push(Row { line, cells: wanted.into_iter().map(String::from).collect() });
        }
        let total = rows.pop_if(|_| is_total);
        Ok((rows, total))
    }
}

/// Whether a cell of several lines is not properly quoted in `text`. The parser accepts such a cell.
fn has_unclosed_quote(text: &str, cells: &csv::StringRecord) -> bool {
    let start = cells.position().map_or(0, |place| place.byte() as usize);
    let row = text.get(start..).unwrap_or_default().trim_start_matches('\n');
    let longest = cells.iter().map(|cell| 2 * cell.len() + 3).sum();
    let row = row.get(..row.floor_char_boundary(longest)).unwrap_or_default();
    let mut multiline = cells.iter().filter(|cell| cell.contains('\n'));
    multiline.any(|cell| !row.contains(&format!("\"{}\"", cell.replace('"', "\"\""))))
}

/// Each row, with the line that it starts on.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, csv::StringRecord)> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // Parsing cannot fail, because the text is in memory and rows may have any length.
    reader.into_records().map_while(Result::ok).map(|cells| {
        // The parser reports the position where the previous row ended, so add any blank lines after that.
        let (line, start) = cells.position().map_or((0, 0), |place| (place.line(), place.byte() as usize));
        let blank = text.get(start..).unwrap_or_default().bytes().take_while(|byte| *byte == b'\n').count();
        (line + blank as u64, cells)
    })
}

/// A cell without its padding, and without the `="…"` or `'` that makes a spreadsheet treat it as text.
fn cleaned(cell: &str) -> &str {
    let cell = cell.trim_matches(|it: char| it.is_whitespace() || matches!(it, '\u{200b}' | '\u{feff}'));
    let quoted =
        cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.or(cell.strip_prefix('\'')).unwrap_or(cell)
}

fn is_named(cell: &str, column: &str) -> bool {
    let words = |name: &str| -> Vec<String> {
        name.split(|it: char| it.is_whitespace() || it == '_')
            .filter(|word| !word.is_empty())
            .map(str::to_lowercase)
            .collect()
    };
    cell.len() <= 4 * column.len() + 64 && words(cleaned(cell)) == words(column)
}

fn places(header: &csv::StringRecord, columns: &[&str]) -> Option<Vec<usize>> {
    columns.iter().map(|column| header.iter().position(|name| is_named(name, column))).collect()
}

/// Describes the row that comes nearest to being the header.
fn no_header(text: &str, columns: &[&str]) -> String {
    let rows =
        DELIMITERS.into_iter().flat_map(|delimiter| records(text, delimiter).take(STATEMENT_TITLE_ROWS));
    let has = |cells: &csv::StringRecord, column: &str| cells.iter().any(|name| is_named(name, column));
    let likeness = |(line, cells): &(u64, csv::StringRecord)| {
        (columns.iter().filter(|column| has(cells, column)).count(), cells.len(), std::cmp::Reverse(*line))
    };
    let Some((line, cells)) = rows.max_by_key(likeness) else { return "it is empty".into() };
    let names: BTreeSet<_> = cells.iter().map(cleaned).filter(|name| !name.is_empty()).collect();
    let missing = columns.iter().find(|column| !has(&cells, column)).copied().unwrap_or_default();
    let hint = match names.iter().any(|name| name.contains('\u{fffd}')) {
        true => "; the file is not UTF-8, so save it as CSV in UTF-8".into(),
        false => did_you_mean(missing, names.iter().copied()),
    };
    let names = clipped(&Vec::from_iter(names).join(", "), 300);
    format!("it has no column `{missing}`; line {line} has {names}{hint}")
}
