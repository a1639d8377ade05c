//! Asking a requester for their own confirmation, while `run --wait` waits on a terminal.

use std::io::{self, IsTerminal};

use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};

use super::output::{BOLD, WAIT, diagnose, paint, write_stderr};
use super::{Context, approvals};
use crate::contract::{Principal, Result, duration};
use crate::gate::{Approving, Gate};
use crate::ledger::{Approval, StandingTerms};

/// A question that is on the screen.
pub(super) struct Question {
    approval: Approval,
    requester: Principal,
    standing: Option<StandingTerms>,
}

/// Whether the user can be asked on the terminal. A background job cannot ask, because reading the terminal
/// would stop it.
pub(super) fn can_ask(context: &Context) -> bool {
    let is_in_foreground = || tcgetpgrp(io::stdin()).is_ok_and(|group| group == rustix::process::getpgrp());
    !context.json
        && !context.in_demo
        && io::stdout().is_terminal()
        && io::stderr().is_terminal()
        && is_in_foreground()
}

impl Question {
    /// Shows the request and asks, if it waits for the confirmation of `user`.
    pub(super) fn ask(
        context: &Context,
        gate: &Gate,
        approval: &Approval,
        user: &Principal,
    ) -> Result<Option<Self>> {
        let may_answer = gate.settings().approvals.check_identity(user).is_ok();
        if !(may_answer && user.is(&approval.principal) && approval.awaits(user)) {
            return Ok(None);
        }
        approvals::show(context, gate, approval)?;
        let standing = approval.longest_standing().filter(|_| approval.may_give_standing(user));
        let question = Self {
            approval: approval.clone(),
            requester: user.clone(),
            standing: standing.map(StandingTerms::new),
        };
        question.prompt();
        Ok(Some(question))
    }

    pub(super) fn id(&self) -> &str {
        &self.approval.id
    }

    fn prompt(&self) {
        // Discard anything typed before the request was shown, so that it cannot count as an answer.
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        let like_calls = self.standing.as_ref().map(|terms| {
            format!(", [a] also like calls in this session for {}", duration::in_words(terms.lasts))
        });
        write_stderr(paint(BOLD, format!("Confirm? [y] yes{}, [n] no: ", like_calls.unwrap_or_default())));
    }

    /// Records the answer, if a line has been typed. Returns true once the question has been answered.
    pub(super) fn take_answer(&self, gate: &Gate) -> bool {
        let mut line = String::new();
        if !rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
            || io::stdin().read_line(&mut line).is_err()
        {
            return false;
        }
        let is_as_seen = |now: &Approval| now.edited_args == self.approval.edited_args;
        let approve = |standing| {
            let approving = Approving { standing, is_as_seen: Some(&is_as_seen), ..Approving::default() };
            gate.give_approval(self.id(), &self.requester, approving)
        };
        let answered = match line.trim().to_lowercase().as_str() {
            "y" | "yes" => approve(None),
            "a" if self.standing.is_some() => approve(self.standing.clone()),
            "n" | "no" => gate.reject(self.id(), &self.requester, ""),
            _ => {
                self.prompt();
                return false;
            }
        };
        answered.err().into_iter().for_each(|error| diagnose(WAIT, "warning", error));
        true
    }
}
