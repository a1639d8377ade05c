//! The screen: the conversation, then the input or a request, then the status line.

use std::time::Instant;

use ratatui::Frame;
use ratatui::style::Style;
use ratatui::widgets::Paragraph;

use super::editor::Editor;
use super::pause::{Choice, Pause};
use super::state::{Activity, Chat};
use super::text::{BAD, BOLD, DIM, NAME, PLAIN, Row, WAIT, cells, fitted, piece, wrap_hanging};
use crate::contract::text::{clipped, counted};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const COMPLETIONS_SHOWN: usize = 6;

/// What lies below the conversation.
#[derive(Default)]
struct Footer {
    rows: Vec<Row>,
    /// The cursor's column and row.
    cursor: Option<(usize, usize)>,
}

impl Footer {
    fn input(&mut self, editor: &mut Editor, width: usize, height: usize) {
        let view = editor.view(width.saturating_sub(2), height / 3);
        self.cursor = Some((view.column + 2, self.rows.len() + view.row));
        for (index, row) in view.rows.into_iter().enumerate() {
            self.rows.push(
                vec![piece(NAME.bold(), if index == 0 { "› " } else { "  " }), piece(PLAIN, row)].into(),
            );
        }
    }

    fn say(&mut self, style: Style, text: &str, width: usize) {
        self.rows.extend(wrap_hanging(&[], &[], &[piece(style, clipped(text, width * 3))], width));
    }
}

impl Chat {
    pub(super) fn draw(&mut self, frame: &mut Frame<'_>) {
        let area = frame.area();
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        let mut footer = self.request(width, height).unwrap_or_else(|| self.prompt(width, height));
        footer.rows.push(self.status(width));
        let above = height.saturating_sub(footer.rows.len());
        if !self.pause().is_some_and(|pause| pause.overflows()) {
            self.page = above.saturating_sub(2).max(1).cast_signed();
        }
        let mut rows = self.transcript.view(width, above);
        rows.resize(above, Row::default());
        if let Some(last) = rows.last_mut().filter(|_| self.transcript.is_scrolled()) {
            *last = Row::from(piece(WAIT, "↓ more below (PgDn)")).right_aligned();
        }
        rows.extend(footer.rows);
        frame.render_widget(Paragraph::new(rows), area);
        if let Some((column, row)) = footer.cursor {
            let within = |at: usize, size: u16| u16::try_from(at).unwrap_or(size).min(size.saturating_sub(1));
            frame.set_cursor_position((within(column, area.width), within(above + row, area.height)));
        }
    }

    fn prompt(&mut self, width: usize, height: usize) -> Footer {
        let title = match &self.activity {
            Activity::Running { since, cancelled, .. } => {
                let elapsed = since.elapsed();
                let spinner = SPINNER.get((elapsed.as_millis() / 100 % 10) as usize).unwrap_or(&"");
                let doing = if *cancelled {
                    "cancelling".into()
                } else {
                    format!("{}s · Esc cancels", elapsed.as_secs())
                };
                format!("{spinner} {doing}")
            }
            _ if self.is_planning => "plan mode".into(),
            _ => String::new(),
        };
        let mut footer = Footer { rows: vec![rule(DIM, NAME, &title, width)], cursor: None };
        footer.input(&mut self.draft, width, height);
        footer.rows.push(rule(DIM, DIM, "", width));
        let completions = self.completions();
        let column = completions.iter().map(|(name, _)| cells(name)).max().unwrap_or(0).min(width / 2);
        let first = (self.completion + 1).saturating_sub(COMPLETIONS_SHOWN);
        for (index, (name, about)) in completions.iter().enumerate().skip(first).take(COMPLETIONS_SHOWN) {
            let style = if index == self.completion { NAME.reversed() } else { NAME };
            let padding = " ".repeat(column.saturating_sub(cells(name)) + 2);
            let about = padding + &fitted(about, width.saturating_sub(column + 4));
            footer
                .rows
                .push(vec![piece(PLAIN, "  "), piece(style, fitted(name, column)), piece(DIM, about)].into());
        }
        if let Some(hint) = &self.hint {
            footer.say(WAIT, hint, width);
        }
        footer
    }

    fn request(&mut self, width: usize, height: usize) -> Option<Footer> {
        let Activity::Paused { pause: Some(pause), open, .. } = &mut self.activity else { return None };
        let title = match (Pause::is_confirmable(&pause.approval), pause.approval.needs_another_person()) {
            (true, false) => "Your confirmation is needed",
            (true, true) => "Confirm, then someone else approves",
            (false, _) => "Waiting for someone else",
        };
        let title =
            if open.len() > 1 { format!("{title} ({} more after it)", open.len() - 1) } else { title.into() };
        let controls = controls(pause, width, height);
        let room = height.saturating_sub(controls.rows.len() + 3);
        self.page = room.saturating_sub(1).max(1).cast_signed();
        let mut rows = vec![rule(WAIT, WAIT.bold(), &title, width)];
        rows.extend(pause.view(&self.workspace, width, room));
        let more = if pause.below == 0 {
            String::new()
        } else {
            format!("↓ {} (PgDn)", counted(pause.below, "more row"))
        };
        rows.push(rule(WAIT, WAIT.bold(), &more, width));
        let cursor = controls.cursor.map(|(column, row)| (column, rows.len() + row));
        rows.extend(controls.rows);
        Some(Footer { rows, cursor })
    }

    /// The status line. On a narrow screen, the session's name is dropped first, and then the token count.
    fn status(&self, width: usize) -> Row {
        let tokens = match self.usage.total() {
            few @ ..10_000 => counted(few, "token"),
            many @ ..1_000_000 => format!("{}k tokens", many / 1000),
            most => format!("{:.1}M tokens", most as f64 / 1e6),
        };
        let brief = self.budget.clone().unwrap_or_else(|| tokens.clone());
        let full = self.budget.as_ref().map_or(tokens.clone(), |budget| format!("{tokens} · {budget}"));
        let figures =
            fitted(if cells(&full) + cells(&self.model) + 2 <= width { &full } else { &brief }, width);
        let room = width.saturating_sub(cells(&figures));
        let names = match room.saturating_sub(2) {
            ..4 => String::new(),
            room if room < cells(&self.model) + 10 => fitted(&self.model, room),
            room => fitted(&format!("{} · {}", self.model, self.session.id()), room),
        };
        let gap = " ".repeat(room.saturating_sub(cells(&names)));
        piece(DIM, format!("{names}{gap}{figures}")).into()
    }
}

fn controls(pause: &mut Pause, width: usize, height: usize) -> Footer {
    let mut footer = Footer::default();
    if let Some((choice, editor)) = &mut pause.form {
        let (asked, keys) = match choice {
            Choice::Edit => ("The arguments, as JSON", "Enter reviews · Ctrl-J new line · Esc back"),
            _ => ("A reason for the model, if you like", "Enter sends · Esc back"),
        };
        footer.say(BOLD, asked, width);
        footer.input(editor, width, height);
        footer.say(DIM, keys, width);
    } else {
        let listening = pause.is_listening(Instant::now());
        let choices = pause.choices().into_iter().flat_map(|(choice, key, label)| {
            let style = if listening { BOLD } else { DIM };
            let style = if pause.chosen == Some(choice) { style.reversed() } else { style };
            [piece(style, format!("[{key}] {label}")), piece(PLAIN, "  ")]
        });
        footer.rows.extend(wrap_hanging(&[], &[], &choices.collect::<Vec<_>>(), width));
        let keys = match pause.chosen {
            _ if !listening => "Keys count once typing stops",
            Some(_) => "Enter to go ahead · Esc later",
            None => "Choose, then Enter · Esc later",
        };
        footer.say(DIM, keys, width);
    }
    if let Some(problem) = &pause.problem {
        footer.say(BAD, problem, width);
    }
    footer
}

fn rule(line: Style, style: Style, title: &str, width: usize) -> Row {
    let title = if title.is_empty() {
        String::new()
    } else {
        format!(" {} ", fitted(title, width.saturating_sub(3)))
    };
    let rest = "─".repeat(width.saturating_sub(cells(&title) + 1));
    vec![piece(line, "─"), piece(style, title), piece(line, rest)].into()
}
