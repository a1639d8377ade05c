//! Answering a request for approval.
//!
//! To confirm, the user picks a choice and then presses Enter. So that typing ahead cannot confirm anything,
//! keys count only after a short time without input while the request is on the screen. The user must also
//! have scrolled to its end.

use std::path::Path;
use std::time::{Duration, Instant};

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use serde_json::Value;

use super::editor::Editor;
use super::request;
use super::text::Row;
use crate::chain::EditLimit;
use crate::contract::{Seam, duration, json};
use crate::ledger::{Approval, StandingTerms};

pub(super) const QUIET_PERIOD: Duration = Duration::from_millis(700);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Confirm,
    /// Confirms, and gives a standing approval for the session.
    ConfirmLikeCalls,
    Edit,
    Reject,
}

pub(super) enum Answer {
    /// With the arguments that were shown.
    Confirm(Option<String>, Option<StandingTerms>),
    Reject(String),
    /// The run stays paused.
    Later,
}

pub(super) struct Pause {
    pub approval: Approval,
    /// The arguments as shown, including any edit.
    args: Value,
    pub chosen: Option<Choice>,
    /// The arguments or the reason, while one is being typed.
    pub form: Option<(Choice, Editor)>,
    pub problem: Option<String>,
    /// When the request was first drawn, or when the last unrelated key was pressed.
    quiet_since: Option<Instant>,
    laid_out: Option<(usize, Vec<Row>)>,
    top: usize,
    /// How many rows lie below the view.
    pub below: usize,
    seen_to_end: bool,
}

impl Pause {
    pub(super) fn new(approval: Approval) -> Self {
        Self {
            args: approval.edited_args.as_ref().unwrap_or(&approval.args).clone(),
            approval,
            chosen: None,
            form: None,
            problem: None,
            quiet_since: None,
            laid_out: None,
            top: 0,
            below: 0,
            seen_to_end: false,
        }
    }

    /// Whether the request still lacks the requester's own confirmation.
    pub(super) fn is_confirmable(approval: &Approval) -> bool {
        approval.unmet().any(|demand| demand.confirm)
            && !approval.votes.iter().any(|vote| vote.by.is(&approval.principal))
    }

    /// What the requester may do, each with its key and label.
    pub(super) fn choices(&self) -> Vec<(Choice, char, String)> {
        let own = Self::is_confirmable(&self.approval);
        let others = self.approval.needs_another_person();
        let editable = own && !others && self.approval.edit_limit() != EditLimit::None;
        let for_session = |terms: StandingTerms| {
            let label = format!("also like calls in this session, for {}", duration::in_words(terms.lasts));
            (Choice::ConfirmLikeCalls, 'a', label)
        };
        let choices = [
            own.then(|| (Choice::Confirm, 'y', "confirm".into())),
            self.standing().filter(|_| own).map(for_session),
            editable.then(|| (Choice::Edit, 'e', "edit".into())),
            Some(if own {
                (Choice::Reject, 'n', "reject".into())
            } else {
                (Choice::Reject, 'w', "withdraw".into())
            }),
        ];
        choices.into_iter().flatten().collect()
    }

    /// The longest standing approval that the requester can give.
    fn standing(&self) -> Option<StandingTerms> {
        let may_give = self.approval.may_give_standing(&self.approval.principal);
        self.approval.longest_standing().filter(|_| may_give).map(StandingTerms::new)
    }

    pub(super) fn is_listening(&self, at: Instant) -> bool {
        self.quiet_since.is_some_and(|since| at >= since + QUIET_PERIOD)
    }

    /// Handles a key that was pressed at the time `at`. Keys that were not meant for the request go to
    /// `draft`.
    pub(super) fn press(&mut self, key: KeyEvent, at: Instant, draft: &mut Editor) -> Option<Answer> {
        self.problem = None;
        if self.form.is_some() {
            return self.fill_in(key);
        }
        let choices = self.choices();
        let plain = self.is_listening(at) && key.modifiers.difference(KeyModifiers::SHIFT).is_empty();
        let named = choices.iter().find(|(_, letter, _)| key.code == KeyCode::Char(*letter));
        match (key.code, named) {
            (KeyCode::Esc, _) => return Some(Answer::Later),
            (KeyCode::Up, _) => self.scroll(-1),
            (KeyCode::Down, _) => self.scroll(1),
            (KeyCode::Home, _) => self.top = 0,
            (KeyCode::End, _) => self.top = usize::MAX,
            (_, Some((choice, ..))) if plain => self.chosen = Some(*choice),
            (KeyCode::Left | KeyCode::Right | KeyCode::Tab, _) if plain => {
                let step = if key.code == KeyCode::Left { choices.len() - 1 } else { 1 };
                let own = choices.iter().position(|(choice, ..)| Some(*choice) == self.chosen);
                self.chosen =
                    choices.get(own.map_or(0, |own| (own + step) % choices.len())).map(|next| next.0);
            }
            (KeyCode::Enter, _) if plain => return self.take_choice(),
            _ => {
                draft.press(key);
                self.restart_quiet_period(at);
            }
        }
        None
    }

    /// Records input that was not meant for the request. This clears the choice, and restarts the delay
    /// before keys count.
    pub(super) fn restart_quiet_period(&mut self, at: Instant) {
        self.chosen = None;
        self.quiet_since = self.quiet_since.map(|since| since.max(at));
    }

    fn take_choice(&mut self) -> Option<Answer> {
        match self.chosen? {
            Choice::Confirm | Choice::ConfirmLikeCalls if !self.seen_to_end => {
                self.problem = Some("Scroll to the end first.".into())
            }
            choice @ (Choice::Confirm | Choice::ConfirmLikeCalls) => {
                return Some(Answer::Confirm(
                    (self.approval.seam == Seam::BeforeTool).then(|| self.args.to_string()),
                    self.standing().filter(|_| choice == Choice::ConfirmLikeCalls),
                ));
            }
            Choice::Edit => self.form = Some((Choice::Edit, Editor::holding(format!("{:#}", self.args)))),
            Choice::Reject => self.form = Some((Choice::Reject, Editor::default())),
        }
        self.chosen = None;
        None
    }

    fn fill_in(&mut self, key: KeyEvent) -> Option<Answer> {
        let (choice, editor) = self.form.as_mut()?;
        if key.code == KeyCode::Esc {
            self.form = None;
        } else if editor.press(key) {
            if *choice == Choice::Reject {
                return Some(Answer::Reject(editor.text().trim().into()));
            }
            match json::parse(editor.text()) {
                // The edit is shown, and confirmed, like any other arguments.
                Ok(args) => {
                    *self = Self { args, quiet_since: self.quiet_since, ..Self::new(self.approval.clone()) }
                }
                Err(error) => self.problem = Some(format!("That is not JSON: {error}")),
            }
        }
        None
    }

    pub(super) fn overflows(&self) -> bool {
        self.top > 0 || self.below > 0
    }

    pub(super) fn scroll(&mut self, rows: isize) {
        self.top = self.top.saturating_add_signed(rows);
    }

    /// Returns at most `height` rows of the request, and records that the user has seen them.
    pub(super) fn view(&mut self, workspace: &Path, width: usize, height: usize) -> Vec<Row> {
        self.laid_out.take_if(|(made_for, _)| *made_for != width);
        let lay_out = || (width, request::rows(&self.approval, &self.args, workspace, width));
        let (_, rows) = self.laid_out.get_or_insert_with(lay_out);
        let last_page = rows.len().saturating_sub(height);
        self.top = self.top.min(last_page);
        self.below = last_page - self.top;
        self.seen_to_end |= self.below == 0 && height > 0;
        self.quiet_since.get_or_insert_with(Instant::now);
        rows.iter().skip(self.top).take(height).cloned().collect()
    }
}
