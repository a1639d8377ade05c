//! Reading an export's files in bounded memory, ignoring CRLF line endings and byte-order marks.

use std::io::{self, BufRead, Read};

/// The size limit of one record.
pub(crate) const RECORD_BYTES: usize = 1 << 20;
/// The size limit of one payload, or one policy bundle.
pub(crate) const PAYLOAD_BYTES: usize = 256 << 20;
/// The size limit of a checkpoint, a manifest or a key file.
pub(crate) const DOCUMENT_BYTES: usize = 1 << 20;

const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Line<'a> {
    /// Without its line ending.
    Whole(&'a [u8]),
    /// The file ends before the line does.
    Unfinished,
    TooLong,
}

pub(crate) struct Lines<R> {
    reader: R,
    limit: usize,
    buffer: Vec<u8>,
    started: bool,
    converted: bool,
}

impl<R: BufRead> Lines<R> {
    pub(crate) fn new(reader: R, limit: usize) -> Self {
        Self { reader, limit, buffer: Vec::new(), started: false, converted: false }
    }

    /// Whether a byte-order mark or a CRLF has been dropped.
    pub(crate) fn converted(&self) -> bool {
        self.converted
    }

    pub(crate) fn read(&mut self) -> io::Result<Option<Line<'_>>> {
        self.buffer.clear();
        let most = self.limit + BOM.len() + "\r\n".len();
        self.reader.by_ref().take(most as u64).read_until(b'\n', &mut self.buffer)?;
        let mut line = self.buffer.as_slice();
        if !std::mem::replace(&mut self.started, true)
            && let Some(rest) = line.strip_prefix(BOM)
        {
            (line, self.converted) = (rest, true);
        }
        let whole = line.strip_suffix(b"\r\n").inspect(|_| self.converted = true);
        Ok(match whole.or_else(|| line.strip_suffix(b"\n")) {
            Some(line) if line.len() <= self.limit => Some(Line::Whole(line)),
            _ if line.len() > self.limit => Some(Line::TooLong),
            _ if line.is_empty() => None,
            _ => Some(Line::Unfinished),
        })
    }
}

/// A whole file without its byte-order mark, and with LF for CRLF.
pub(crate) fn as_written(bytes: &[u8]) -> Vec<u8> {
    let mut written = Vec::with_capacity(bytes.len());
    for line in bytes.strip_prefix(BOM).unwrap_or(bytes).split_inclusive(|byte| *byte == b'\n') {
        match line.strip_suffix(b"\r\n") {
            Some(text) => written.extend(text.iter().chain(b"\n")),
            None => written.extend(line),
        }
    }
    written
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_line_is_refused() {
        let mut lines = Lines::new(io::BufReader::new(io::repeat(b'x')), 100);
        assert_eq!(lines.read().unwrap(), Some(Line::TooLong));
    }

    #[test]
    fn the_limit_leaves_out_what_windows_adds() {
        let mut lines = Lines::new("\u{feff}abc\r\nabcd\n".as_bytes(), 3);
        assert_eq!(lines.read().unwrap(), Some(Line::Whole(b"abc")));
        assert_eq!(lines.read().unwrap(), Some(Line::TooLong));
    }
}
