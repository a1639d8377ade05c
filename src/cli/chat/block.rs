//! The blocks that make up a conversation, and how each is drawn.

use ratatui::style::Style;
use serde_json::Value;

use super::markdown;
use super::text::{
    BAD, BOLD, DIM, GOOD, NAME, PLAIN, Piece, Row, WAIT, cells, marked, piece, shown, wrap_hanging,
};
use crate::chain::{Claim, Decision};
use crate::cli::edit_diff;
use crate::contract::text::{clipped, counted};
use crate::contract::{Seam, Verdict};

/// How many rows of a result or of thinking are shown, until the user expands them.
const BRIEF_ROWS: usize = 4;
const BRIEF_DIFF_LINES: usize = 16;
/// Arguments up to this size keep their order.
const SHORT_ARGUMENT_BYTES: usize = 32;

pub(super) enum Block {
    User(String),
    Reply(String),
    Thinking(String),
    Call(Call),
    Note(Style, String),
    /// Terms and what they mean.
    List(Vec<(String, String)>),
}

pub(super) struct Call {
    pub tool: String,
    pub args: Value,
    pub verdicts: Vec<Vec<Piece>>,
    pub result: Option<(Style, String)>,
}

impl Block {
    pub(super) fn rows(&self, width: usize, expanded: bool) -> Vec<Row> {
        match self {
            Self::User(text) => marked(piece(NAME.bold(), "› "), &[piece(BOLD, text)], width),
            // Indented, so that a reply cannot pose as the user, a call or a note.
            Self::Reply(text) => {
                let mut rows = markdown::render(text, width.saturating_sub(2));
                rows.iter_mut().for_each(|row| row.spans.insert(0, piece(PLAIN, "  ")));
                rows
            }
            Self::Thinking(text) => {
                let mut rows = marked(piece(DIM, "  "), &[piece(DIM.italic(), text.trim())], width);
                // Show the last rows, because that is where new text streams in.
                let hidden = if expanded { 0 } else { rows.len().saturating_sub(BRIEF_ROWS) };
                let heading = if hidden > 0 { "∴ thinking (Ctrl-O shows all)" } else { "∴ thinking" };
                rows.splice(..hidden, [piece(DIM, heading).into()]);
                rows
            }
            Self::Call(call) => call.rows(width, expanded),
            Self::Note(style, text) => marked(piece(*style, "◆ "), &[piece(*style, text)], width),
            Self::List(items) => list(items, width),
        }
    }
}

impl Call {
    pub(super) fn new(tool: String, args: Value) -> Self {
        Self { tool, args, verdicts: Vec::new(), result: None }
    }

    /// The arguments, shortest first, so that a path is not pushed out of view by a file's content.
    fn arguments(&self) -> String {
        let Some(args) = self.args.as_object() else { return self.args.to_string() };
        let mut pairs: Vec<_> = args.iter().map(|(name, value)| format!("{name}={value}")).collect();
        pairs.sort_by_key(|pair| pair.len().max(SHORT_ARGUMENT_BYTES));
        pairs.join(" ").replace('\n', "\\n")
    }

    fn rows(&self, width: usize, expanded: bool) -> Vec<Row> {
        let limit = if expanded { usize::MAX } else { width * 2 };
        let diff = edit_diff::lines(&self.tool, &self.args);
        let path = self.args.get("path").and_then(Value::as_str).filter(|_| diff.is_some());
        let args = clipped(&path.map_or_else(|| self.arguments(), String::from), limit);
        let heading = [piece(NAME.bold(), clipped(&self.tool, 80)), piece(PLAIN, format!(" {args}"))];
        let mut rows = marked(piece(NAME, "● "), &heading, width);
        let diff = diff.unwrap_or_default();
        let lines_shown = if expanded { usize::MAX } else { BRIEF_DIFF_LINES };
        for (sign, line) in diff.iter().take(lines_shown) {
            let style = match sign {
                '-' => BAD,
                '+' => GOOD,
                _ => DIM,
            };
            rows.extend(marked(
                piece(style, format!("  {sign} ")),
                &[piece(style, clipped(line, limit))],
                width,
            ));
        }
        if diff.len() > lines_shown {
            rows.extend(marked(
                piece(DIM, "  "),
                &[piece(DIM, format!("… {} in all (Ctrl-O)", counted(diff.len(), "line")))],
                width,
            ));
        }
        for verdict in &self.verdicts {
            rows.extend(marked(piece(PLAIN, "  "), verdict, width));
        }
        if let Some((style, text)) = self.result.as_ref().filter(|(_, text)| !text.trim().is_empty()) {
            let bar = [piece(DIM, "  │ ")];
            // When collapsed, lay out only enough text to know that it overflows. A result can be megabytes
            // long.
            let limit = if expanded { usize::MAX } else { width * (BRIEF_ROWS + 2) };
            let mut result =
                wrap_hanging(&bar, &bar, &[piece(*style, clipped(text.trim_end(), limit))], width);
            if !expanded && result.len() > BRIEF_ROWS + 1 {
                result.truncate(BRIEF_ROWS);
                let more = format!("… {} in all (Ctrl-O)", counted(text.lines().count(), "line"));
                result.extend(wrap_hanging(&bar, &bar, &[piece(DIM, more)], width));
            }
            rows.extend(result);
        }
        rows
    }
}

/// A decision's verdict and rules, and what went wrong or was not enforced: one line for each.
pub(super) fn verdicts(decision: &Decision) -> Vec<Vec<Piece>> {
    let mut lines = Vec::new();
    let at_call = decision.seam == Seam::BeforeTool;
    if at_call || decision.verdict != Verdict::Allow || !decision.rules.is_empty() {
        let style = match decision.verdict {
            Verdict::Allow => GOOD,
            Verdict::Pause => WAIT,
            Verdict::Deny => BAD,
        };
        let seam = if at_call { String::new() } else { format!(" at {}", decision.seam) };
        let rules = match (decision.rule_labels().as_slice(), decision.verdict) {
            ([], Verdict::Allow) => String::new(),
            ([], _) => ": no rule grants it".into(),
            (rules, _) => format!(" by {}", rules.join(", ")),
        };
        lines.push(vec![piece(style.bold(), decision.verdict.to_string()), piece(DIM, seam + &rules)]);
    }
    for finding in &decision.findings {
        let (style, label) = match finding.claim {
            Claim::Deny { .. } | Claim::Pause(_) | Claim::Fault { .. } if finding.shadow => {
                (DIM, "not enforced")
            }
            Claim::Fault { .. } => (BAD, "fault"),
            _ => continue,
        };
        let said = clipped(&finding.claim.text(), 1000);
        let rule =
            if said.starts_with(&finding.rule) { String::new() } else { format!(" ({})", finding.label()) };
        lines.push(vec![piece(style, format!("{label}: {said}{rule}"))]);
    }
    lines
}

/// Lays out a list in two columns, if the screen is wide enough.
fn list(items: &[(String, String)], width: usize) -> Vec<Row> {
    let column = items.iter().map(|(term, _)| cells(term)).max().unwrap_or(0) + 2;
    let rows = items.iter().flat_map(|(term, meaning)| {
        if column + 24 > width {
            let pieces = [piece(NAME, term), piece(PLAIN, format!(" {meaning}"))];
            return marked(piece(DIM, "· "), &pieces, width);
        }
        let mark = format!("  {}{}", shown(term), " ".repeat(column - cells(term)));
        marked(piece(NAME, mark), &[piece(PLAIN, meaning)], width)
    });
    rows.collect()
}
