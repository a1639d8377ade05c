//! `read`, `write` and `edit`.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use super::ConfinedDir;
use crate::contract::limits::{FILE_BYTES, SHOWN_BYTES, SHOWN_LINE_CHARS, SHOWN_LINES};
use crate::contract::text::{clipped, counted, without_bom};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Read {
    /// From the workspace's root.
    path: String,
    /// The first line to show, from 1.
    offset: Option<NonZeroUsize>,
    /// How many lines to show.
    limit: Option<NonZeroUsize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Write {
    /// From the workspace's root.
    path: String,
    content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Edit {
    /// From the workspace's root.
    path: String,
    /// The exact text to replace, with its indentation and without line numbers.
    old: String,
    new: String,
}

pub(super) fn read(jail: &ConfinedDir, Read { path, offset, limit }: Read) -> Result<String, String> {
    read_lines(jail, &path, offset, limit)
}

pub(crate) fn read_lines(
    jail: &ConfinedDir,
    path: &str,
    offset: Option<NonZeroUsize>,
    limit: Option<NonZeroUsize>,
) -> Result<String, String> {
    let text = jail.text(&jail.readable(path)?).map_err(|error| format!("cannot read {path}: {error}"))?;
    let lines = without_bom(&text).lines();
    let total = lines.clone().count();
    let first = offset.map_or(1, usize::from);
    if total == 0 {
        return Ok("[The file is empty.]".into());
    }
    if first > total {
        return Err(format!("{path} has only {}; give a lower `offset`", counted(total, "line")));
    }
    let mut shown = String::new();
    let mut last = first;
    let limit = limit.map_or(SHOWN_LINES, usize::from).min(SHOWN_LINES);
    for (number, line) in (1..).zip(lines).skip(first - 1).take(limit) {
        let cut = if line.chars().nth(SHOWN_LINE_CHARS).is_some() { " [line cut]" } else { "" };
        let line = format!("{number}\t{}{cut}\n", clipped(line, SHOWN_LINE_CHARS));
        if shown.len() + line.len() > SHOWN_BYTES {
            break;
        }
        shown += &line;
        last = number;
    }
    shown.pop();
    if last < total {
        shown += &format!("\n[Lines {first} to {last} of {total}. Go on with offset {}.]", last + 1);
    }
    Ok(shown)
}

pub(super) fn write(jail: &ConfinedDir, Write { path, content }: Write) -> Result<String, String> {
    jail.replace(&jail.writable(&path)?, &content)
        .map_err(|error| format!("cannot write {path}: {error}"))?;
    Ok(format!("Wrote {} to {path}.", counted(content.len(), "byte")))
}

pub(super) fn edit(jail: &ConfinedDir, Edit { path, old, new }: Edit) -> Result<String, String> {
    let failed = |cause: &dyn std::fmt::Display| format!("cannot edit {path}: {cause}");
    let file = jail.writable(&path)?;
    let text = jail.text(&file).map_err(|error| failed(&error))?;
    let (text, line) = replace_once(&text, &old, &new).map_err(|why| failed(&why))?;
    jail.replace(&file, &text).map_err(|error| failed(&error))?;
    Ok(format!("Edited {path} at line {line}."))
}

/// Returns the edited text, and the line number of the change. LF and CRLF match each other.
fn replace_once(text: &str, old: &str, new: &str) -> Result<(String, usize), String> {
    let [plain, old, new] = [text, old, new].map(|text| text.replace("\r\n", "\n"));
    let Some(initial) = old.chars().next() else {
        return Err("`old` is empty; to make a file, use `write`".into());
    };
    if old == new {
        return Err("`old` and `new` are the same".into());
    }
    let line_at = |at: usize| plain.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1;
    let start = plain.find(&old).ok_or_else(|| not_found(&plain, &old))?;
    // Search again from the next character, so that an overlapping match also counts.
    let next = start + initial.len_utf8();
    if let Some(again) = plain.get(next..).and_then(|rest| rest.find(&old)) {
        return Err(format!(
            "`old` occurs more than once, first at lines {} and {}; include more of the text around it",
            line_at(start),
            line_at(next + again)
        ));
    }
    let in_text = |at: usize| {
        let breaks = text.split_inclusive('\n').take(line_at(at) - 1);
        at + breaks.filter(|line| line.ends_with("\r\n")).count()
    };
    let (before, rest) = text.split_at(in_text(start));
    let after = text.get(in_text(start + old.len())..).unwrap_or_default();
    let nearest = rest.find('\n').map(|at| before.len() + at).or_else(|| before.rfind('\n'));
    let crlf = nearest.and_then(|at| text.get(..at)).is_some_and(|line| line.ends_with('\r'));
    let edited = [before, &if crlf { new.replace('\n', "\r\n") } else { new }, after].concat();
    if edited.len() > FILE_BYTES {
        return Err(format!("it would be larger than {FILE_BYTES} bytes"));
    }
    Ok((edited, line_at(start)))
}

fn not_found(text: &str, old: &str) -> String {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let first = old.lines().map(str::trim).find(|line| !line.is_empty());
    let hint = match text.lines().position(|line| Some(line.trim()) == first) {
        _ if first.is_some() && squeezed(text).contains(&squeezed(old)) => {
            ", though it is with other white space".into()
        }
        Some(index) => format!(", though its first line is at line {}", index + 1),
        None => String::new(),
    };
    format!("`old` is not in the file{hint}; read the file again, and copy the text exactly")
}
