//! A request for approval, in full: nothing that is approved is shortened or invisible.

use std::path::Path;

use serde_json::{Map, Value};
use similar::{ChangeTag, TextDiff};

use super::text::{BAD, BOLD, DIM, GOOD, NAME, PLAIN, Row, WAIT, fitted, marked, piece, wrap_hanging};
use crate::cli::approvals::provenance_fields;
use crate::cli::edit_diff::DIFF_TIME;
use crate::contract::Seam;
use crate::contract::limits::ARGUMENT_BYTES;
use crate::ledger::Approval;

pub(super) fn rows(approval: &Approval, args: &Value, workspace: &Path, width: usize) -> Vec<Row> {
    let field = |label: &str, style, text: String| {
        marked(piece(DIM, format!("{label:<9}")), &[piece(style, text)], width)
    };
    let mut rows = Vec::new();
    if let Some(tool) = &approval.tool {
        let edited = if *args == approval.args { "" } else { " (edited)" };
        rows.extend(wrap_hanging(&[], &[], &[piece(NAME.bold(), tool), piece(WAIT, edited)], width));
        match args.as_object() {
            Some(args) => rows.extend(arguments(tool, args, workspace, width)),
            None => rows.extend(argument("args", args, width)),
        }
    }
    if approval.seam != Seam::BeforeTool {
        rows.extend(argument(&format!("held at {}", approval.seam), &approval.held, width));
    }
    for (name, result) in &approval.lookups {
        rows.extend(argument(&format!("looked up {name}"), result, width));
    }
    rows.push(Row::default());
    // The provenance was traced for the original arguments, so it is hidden after an edit.
    for (label, text) in
        approval.provenance.iter().filter(|_| *args == approval.args).flat_map(provenance_fields)
    {
        rows.extend(field(label, if text.contains("UNTRUSTED") { WAIT } else { PLAIN }, text));
    }
    for demand in &approval.demands {
        rows.extend(field("why", PLAIN, format!("{} ({})", demand.reason, demand.label())));
    }
    for vote in &approval.votes {
        rows.extend(field("approved", GOOD, format!("by {}", vote.by.id)));
    }
    if approval.unmet().any(|demand| !demand.confirm) {
        rows.extend(field("needs", WAIT, approval.needs()));
        rows.extend(field("they run", BOLD, format!("seamgate approvals approve {} --as NAME", approval.id)));
    }
    rows
}

fn arguments(tool: &str, args: &Map<String, Value>, workspace: &Path, width: usize) -> Vec<Row> {
    let text = |name: &str| args.get(name).and_then(Value::as_str);
    let (in_diff, change): (&[&str], _) =
        match (tool, text("path"), text("old").zip(text("new")), text("content")) {
            ("edit", Some(_), Some((old, new)), _) => (&["old", "new"], diff(old, new, false, width)),
            ("write", Some(path), _, Some(content)) => {
                let present = present_text(workspace, path);
                let mut rows = diff(present.as_deref().unwrap_or_default(), content, true, width);
                if present.is_none() {
                    rows.splice(
                        ..0,
                        marked(piece(DIM, "  "), &[piece(DIM, "the whole file becomes:")], width),
                    );
                }
                (&["content"], rows)
            }
            _ => (&[], Vec::new()),
        };
    let others = args.iter().filter(|(name, _)| !in_diff.contains(&name.as_str()));
    others.flat_map(|(name, value)| argument(name, value, width)).chain(change).collect()
}

fn argument(name: &str, value: &Value, width: usize) -> Vec<Row> {
    let name = piece(DIM, format!("{}: ", visible(name).replace('\n', "\\n")));
    let indent = [piece(PLAIN, "  ")];
    let bar = [piece(DIM, "  │ ")];
    let text = match value {
        Value::String(text) if text.contains('\n') => visible(text),
        Value::Array(_) | Value::Object(_) if value.to_string().len() > width => {
            visible(&format!("{value:#}"))
        }
        _ => {
            return wrap_hanging(
                &indent,
                &[piece(DIM, "↪ ")],
                &[name, piece(PLAIN, visible(&value.to_string()))],
                width,
            );
        }
    };
    let mut rows = wrap_hanging(&indent, &indent, &[name], width);
    rows.extend(wrap_hanging(&bar, &bar, &[piece(PLAIN, text)], width));
    rows
}

/// Every line of both texts, with no context left out.
fn diff(old: &str, new: &str, whole_file: bool, width: usize) -> Vec<Row> {
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old, new);
    let ends_differ = old.ends_with('\n') != new.ends_with('\n') && !(whole_file && old.is_empty());
    let mut rows = Vec::new();
    for change in diff.iter_all_changes() {
        let (style, sign) = match change.tag() {
            ChangeTag::Delete => (BAD, "- "),
            ChangeTag::Insert => (GOOD, "+ "),
            ChangeTag::Equal => (PLAIN, "  "),
        };
        let line = change.value().strip_suffix('\n');
        let remark = if line.is_none() && ends_differ { " (no line end)" } else { "" };
        let pieces = [piece(style, visible(line.unwrap_or(change.value()))), piece(DIM, remark)];
        rows.extend(wrap_hanging(&[piece(style, sign)], &[piece(DIM, "↪ ")], &pieces, width));
    }
    rows
}

/// What a `write` would replace, if that is a text file inside the workspace.
fn present_text(workspace: &Path, path: &str) -> Option<String> {
    let file = workspace.join(path).canonicalize().ok()?;
    let about = file.metadata().ok()?;
    let fit = file.starts_with(workspace.canonicalize().ok()?)
        && about.is_file()
        && about.len() <= ARGUMENT_BYTES as u64;
    std::fs::read_to_string(fit.then_some(file)?).ok()
}

/// Escapes characters that would be invisible inside another character's cell: joiners, variation selectors
/// and tags.
fn visible(text: &str) -> String {
    let mut spelt = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\r'
            | '\u{34f}'
            | '\u{200c}'
            | '\u{200d}'
            | '\u{fe00}'..='\u{fe0f}'
            | '\u{e0000}'..='\u{e0fff}' => {
                spelt.extend(character.escape_unicode());
            }
            _ => spelt.push(character),
        }
    }
    spelt
}

/// A short name for the request, for use in notes.
pub(super) fn subject(approval: &Approval) -> String {
    approval.tool.as_ref().map_or_else(|| format!("the pause at {}", approval.seam), |tool| fitted(tool, 80))
}
