//! What keys, pastes and the mouse wheel do.

use std::time::Instant;

use ratatui::crossterm::event::{
    Event as Input, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseEventKind,
};

use super::state::{Activity, Chat};
use crate::contract::limits::TASK_BYTES;
use crate::contract::{Error, Result};

const WHEEL_ROWS: isize = 3;
const AGAIN: &str = "Press Ctrl-C again to leave.";

impl Chat {
    /// Handles terminal input that was read at the time `at`.
    pub(super) fn take(&mut self, input: Input, at: Instant) {
        let outcome = match input {
            Input::Key(key) if key.kind != KeyEventKind::Release => self.press(key, at),
            Input::Paste(text) => self.paste(&text, at),
            Input::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollUp => return self.scroll(-WHEEL_ROWS),
            Input::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollDown => {
                return self.scroll(WHEEL_ROWS);
            }
            _ => Ok(()),
        };
        self.report(outcome);
    }

    fn paste(&mut self, text: &str, at: Instant) -> Result<()> {
        let mut editor = &mut self.draft;
        if let Activity::Paused { pause: Some(pause), .. } = &mut self.activity {
            pause.restart_quiet_period(at);
            if let Some((_, form)) = &mut pause.form {
                editor = form;
            }
        }
        if editor.text().len() + text.len() > TASK_BYTES {
            return Err(Error::usage(format!(
                "that is more than {TASK_BYTES} bytes; let a tool read it instead"
            )));
        }
        editor.insert(text);
        Ok(())
    }

    fn press(&mut self, mut key: KeyEvent, at: Instant) -> Result<()> {
        let warned = self.hint.take().is_some_and(|hint| hint == AGAIN);
        let idle = matches!(self.activity, Activity::Idle);
        let empty = self.draft.text().is_empty();
        let in_form = self.pause().is_some_and(|pause| pause.form.is_some());
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::PageUp, _) => self.scroll(-self.page),
            (KeyCode::PageDown, _) => self.scroll(self.page),
            (KeyCode::Home, true) => self.transcript.rewind(),
            (KeyCode::End, true) => self.transcript.follow(),
            (KeyCode::Char('o'), true) => self.transcript.expanded ^= true,
            (KeyCode::Char('d'), true) if empty && !in_form => self.quitting = true,
            (KeyCode::Char('c'), true) if idle && !empty => self.draft.clear(),
            (KeyCode::Char('c'), true) if idle && warned => self.quitting = true,
            (KeyCode::Char('c'), true) if idle => self.hint = Some(AGAIN.into()),
            (code, control) => {
                if control && code == KeyCode::Char('c') {
                    key = KeyCode::Esc.into();
                }
                return self.pass_on(key, at);
            }
        }
        Ok(())
    }

    fn pass_on(&mut self, key: KeyEvent, at: Instant) -> Result<()> {
        match &mut self.activity {
            Activity::Paused { pause: Some(pause), .. } => {
                return pause.press(key, at, &mut self.draft).map_or(Ok(()), |answer| self.answer(answer));
            }
            Activity::Paused { .. } if key.code == KeyCode::Esc => self.activity = Activity::Idle,
            Activity::Running { run, cancelled, .. } if key.code == KeyCode::Esc => {
                run.abort_handle().abort();
                *cancelled = true;
            }
            _ if key.code == KeyCode::Esc => self.transcript.follow(),
            _ => return self.edit(key),
        }
        Ok(())
    }

    fn edit(&mut self, key: KeyEvent) -> Result<()> {
        let completions = self.completions();
        let count = completions.len();
        let own = std::mem::take(&mut self.completion);
        match (key.code, completions.into_iter().nth(own)) {
            (KeyCode::Up, Some(_)) => self.completion = (own + count - 1) % count,
            (KeyCode::Down, Some(_)) => self.completion = (own + 1) % count,
            (KeyCode::Tab | KeyCode::Enter, Some((name, _)))
                if key.code == KeyCode::Tab || name != self.draft.text() =>
            {
                self.draft.set(name + " ");
            }
            _ if self.draft.press(key) => return self.submit(),
            _ => {}
        }
        Ok(())
    }

    /// Scrolls a request that does not fit, and otherwise the conversation.
    fn scroll(&mut self, rows: isize) {
        match self.pause().filter(|pause| pause.overflows()) {
            Some(pause) => pause.scroll(rows),
            None => self.transcript.scroll(rows),
        }
    }
}
