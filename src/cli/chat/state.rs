//! The chat's state, and its calls to the harness.

use std::path::PathBuf;
use std::time::Instant;

use super::block::Block;
use super::editor::Editor;
use super::pause::{Answer, Pause};
use super::request::subject;
use super::text::{BAD, DIM, GOOD, WAIT};
use super::transcript::Transcript;
use crate::agent::{Event, Run, RunResult, Session, StopReason, Task};
use crate::contract::{EntryContent, ErrorKind, Message, Principal, Result, Usage, json};
use crate::gate::{Approving, Scope};
use crate::harness::Harness;
use crate::harness::prompts::PromptTemplates;
use crate::ledger::{Approval, ApprovalStatus};
use crate::store::new_id;

pub(super) enum Activity {
    Idle,
    Running {
        run: Box<Run>,
        since: Instant,
        cancelled: bool,
        replied: bool,
    },
    /// `open` holds the requests that were pending when last read, and `pause` shows one of them.
    Paused {
        run: String,
        open: Vec<String>,
        pause: Option<Box<Pause>>,
    },
}

pub(super) struct Chat {
    pub harness: Harness,
    pub principal: Principal,
    pub templates: PromptTemplates,
    pub workspace: PathBuf,
    pub model: String,
    /// The model that the user has chosen in place of the configured one.
    pub chosen_model: Option<String>,
    pub is_planning: bool,
    pub session: Session,
    /// Whether the session is in the store.
    pub is_stored: bool,
    pub activity: Activity,
    pub transcript: Transcript,
    pub draft: Editor,
    /// The highlighted completion.
    pub completion: usize,
    /// Shown until the next key.
    pub hint: Option<String>,
    pub usage: Usage,
    /// The budget that is nearest to its limit, in words.
    pub budget: Option<String>,
    /// How many rows a page key scrolls.
    pub page: isize,
    pub quitting: bool,
    budget_is_stale: bool,
}

impl Chat {
    pub(super) fn new(
        harness: Harness,
        principal: Principal,
        templates: PromptTemplates,
        workspace: PathBuf,
        session: Option<String>,
    ) -> Result<Self> {
        let id = session.map_or_else(|| new_id("session"), Ok)?;
        let mut chat = Self {
            model: harness.model_name(None)?,
            chosen_model: None,
            is_planning: false,
            session: harness.session(principal.clone(), &id),
            harness,
            principal,
            templates,
            workspace,
            is_stored: false,
            activity: Activity::Idle,
            transcript: Transcript::default(),
            draft: Editor::default(),
            completion: 0,
            hint: None,
            usage: Usage::default(),
            budget: None,
            page: 1,
            quitting: false,
            budget_is_stale: true,
        };
        chat.open(&id)?;
        if chat.templates.iter().any(|(name, _)| name == "plan") {
            chat.transcript.note(
                WAIT,
                "/plan is this project's template, and enforces nothing. `chat --plan` starts plan mode.",
            );
        }
        chat.refresh()?;
        Ok(chat)
    }

    /// Shows the session called `id`, which need not exist yet.
    pub(super) fn open(&mut self, id: &str) -> Result<()> {
        let session = self.harness.session(self.principal.clone(), id);
        let tree = match session.load() {
            Err(error) if error.kind() == ErrorKind::Usage => None,
            loaded => Some(loaded?),
        };
        self.is_planning = session.is_planning()?;
        (self.session, self.is_stored, self.budget_is_stale) = (session, tree.is_some(), true);
        (self.transcript, self.usage) = Default::default();
        let greeting = if self.is_stored { "Continuing" } else { "Starting" };
        self.transcript.note(
            DIM,
            format!("{greeting} {id} as {}. /help lists the commands and keys.", self.principal.id),
        );
        let Some(tree) = tree else { return Ok(()) };
        let branch = tree.branch();
        self.transcript.recall(&branch);
        for entry in branch {
            match &entry.content {
                EntryContent::Message { message: Message::User { text } } => self.draft.remember(text),
                EntryContent::Message { message: Message::Assistant(reply) } => self.usage += reply.usage,
                _ => {}
            }
        }
        if tree.unfinished_run.is_some() {
            self.transcript
                .note(WAIT, "The last run is unfinished. /resume carries it on; a new message ends it.");
        }
        Ok(())
    }

    pub(super) fn say(&mut self, text: String) -> Result<()> {
        let task =
            Task::new(self.principal.clone(), &text).session(self.session.id()).plan_mode(self.is_planning);
        self.follow(self.harness.run(Task { model: self.chosen_model.clone(), ..task })?);
        self.transcript.push(Block::User(text));
        Ok(())
    }

    pub(super) fn use_model(&mut self, name: &str) -> Result<()> {
        self.model = self.harness.model_name(Some(name))?;
        self.chosen_model = Some(name.into());
        Ok(())
    }

    pub(super) fn start_planning(&mut self) {
        self.is_planning = true;
        self.transcript
            .note(WAIT, "Plan mode: the agent may only read. /accept ends it, and has the plan carried out.");
    }

    pub(super) fn follow(&mut self, run: Run) {
        self.activity =
            Activity::Running { run: Box::new(run), since: Instant::now(), cancelled: false, replied: false };
    }

    /// The run's next event. If no run is active, the future stays pending.
    pub(super) async fn next_event(&mut self) -> Option<Event> {
        match &mut self.activity {
            Activity::Running { run, .. } => run.next_event().await,
            _ => std::future::pending().await,
        }
    }

    pub(super) fn handle_event(&mut self, event: Option<Event>) {
        let Some(event) = event else {
            self.activity = Activity::Idle;
            return self.transcript.note(BAD, "The run ended without a result. /resume carries it on.");
        };
        self.transcript.add_event(&event);
        match event {
            Event::Reply { usage, .. } => {
                self.usage += usage;
                (self.is_stored, self.budget_is_stale) = (true, true);
                if let Activity::Running { replied, .. } = &mut self.activity {
                    *replied = true;
                }
            }
            Event::ToolResult { .. } => self.budget_is_stale = true,
            Event::RunEnd(result) => self.end(*result),
            _ => {}
        }
    }

    fn end(&mut self, result: RunResult) {
        let ended = std::mem::replace(&mut self.activity, Activity::Idle);
        for call in &result.unknown {
            let remedy = format!("seamgate effects resolve {call} --happened (or --did-not-happen)");
            self.transcript.note(WAIT, format!("A call's outcome is unknown. Find out, then run: {remedy}"));
        }
        let why = result.message.unwrap_or_default();
        match result.stop_reason {
            // No reply was streamed, because another process finished the run, or the run only compacted the
            // session.
            StopReason::Finished if matches!(ended, Activity::Running { replied: false, .. }) => {
                let answer = result.answer.filter(|answer| !answer.is_empty());
                answer.into_iter().for_each(|answer| _ = self.transcript.push(Block::Reply(answer)));
            }
            StopReason::Finished if result.plan_mode => {
                self.transcript.note(WAIT, "/accept has this plan carried out. Or say what to change.");
            }
            StopReason::Finished => {}
            StopReason::Paused if !result.approvals.is_empty() => {
                self.is_stored = true;
                self.activity = Activity::Paused { run: result.run, open: result.approvals, pause: None };
            }
            StopReason::Aborted if matches!(ended, Activity::Running { cancelled: true, .. }) => {
                self.transcript.note(WAIT, "Cancelled. /resume carries on.");
            }
            StopReason::Failed if result.refusal.is_some() => {
                self.transcript.note(BAD, format!("Stopped: {why}"))
            }
            StopReason::Failed | StopReason::Paused => {
                self.transcript.note(BAD, format!("Stopped: {why}\n/resume tries again."))
            }
            _ => self.transcript.note(BAD, format!("Stopped: {why}")),
        }
    }

    pub(super) fn pause(&mut self) -> Option<&mut Pause> {
        match &mut self.activity {
            Activity::Paused { pause, .. } => pause.as_deref_mut(),
            _ => None,
        }
    }

    pub(super) fn answer(&mut self, answer: Answer) -> Result<()> {
        let Some(id) = self.pause().map(|pause| pause.approval.id.clone()) else { return Ok(()) };
        let gate = self.harness.gate();
        match answer {
            Answer::Confirm(args, standing) => gate.give_approval(
                &id,
                &self.principal,
                Approving { edit: args.as_deref(), standing, ..Approving::default() },
            )?,
            Answer::Reject(reason) => gate.reject(&id, &self.principal, &reason)?,
            Answer::Later => {
                self.activity = Activity::Idle;
                self.transcript
                    .note(WAIT, format!("{id} still waits. /resume returns to it; a new message closes it."));
                return Ok(());
            }
        };
        self.refresh()
    }

    /// Whether time passing changes nothing on the screen.
    pub(super) fn needs_no_refresh(&self) -> bool {
        matches!(self.activity, Activity::Idle) && !self.budget_is_stale
    }

    /// Reads what changes without an event: the budgets, and other people's answers.
    pub(super) fn refresh(&mut self) -> Result<()> {
        if std::mem::take(&mut self.budget_is_stale) {
            self.read_budget()?;
        }
        let Activity::Paused { run, open, pause } = &mut self.activity else { return Ok(()) };
        let read = open.iter().map(|id| self.harness.gate().approval(id)).collect::<Result<Vec<_>>>()?;
        let (pending, settled): (Vec<_>, _) =
            read.into_iter().partition(|approval| approval.status == ApprovalStatus::Pending);
        for approval in &settled {
            let style = if approval.status == ApprovalStatus::Approved { GOOD } else { WAIT };
            self.transcript.note(style, outcome(approval));
        }
        *open = pending.iter().map(|approval| approval.id.clone()).collect();
        match pending.into_iter().min_by_key(|approval| !Pause::is_confirmable(approval)) {
            Some(next) if pause.as_ref().is_some_and(|shown| shown.approval == next) => {}
            Some(next) => *pause = Some(Box::new(Pause::new(next))),
            None => {
                let resumed = self.harness.resume(run, self.principal.clone());
                self.activity = Activity::Idle;
                self.follow(resumed?);
            }
        }
        Ok(())
    }

    fn read_budget(&mut self) -> Result<()> {
        let run = match &self.activity {
            Activity::Running { run, .. } => Some(run.id().into()),
            Activity::Paused { run, .. } => Some(run.clone()),
            Activity::Idle => None,
        };
        let scope =
            Scope { session: Some(self.session.id().into()), run, ..Scope::of(self.principal.clone()) };
        let tightest = self.harness.gate().tightest_budget(&scope)?;
        self.budget = tightest.map(|(name, left)| format!("{name}: {} left", left.round_dp(4).normalize()));
        Ok(())
    }

    /// Shows an error beside the request or the input. No such error ends the chat.
    pub(super) fn report(&mut self, outcome: Result<()>) {
        let Err(error) = outcome else { return };
        match self.pause() {
            Some(pause) => pause.problem = Some(error.to_string()),
            None => self.hint = Some(error.to_string()),
        }
    }
}

fn outcome(approval: &Approval) -> String {
    let subject = subject(approval);
    let voters: Vec<_> = approval.votes.iter().map(|vote| vote.by.id.as_str()).collect();
    match (&approval.rejection, approval.status) {
        (Some(vote), _) => {
            let withdrew = approval.is_withdrawn();
            let reason = if vote.reason.is_empty() { ".".into() } else { format!(": {}", vote.reason) };
            format!("{} {} {subject}{reason}", vote.by.id, if withdrew { "withdrew" } else { "rejected" })
        }
        (None, ApprovalStatus::Approved) => {
            let own = approval.votes.iter().all(|vote| vote.by.is(&approval.principal));
            let edit = approval
                .edited_args
                .as_ref()
                .map_or_else(|| ".".into(), |args| format!(", edited to {args}"));
            format!("{} {} {subject}{edit}", voters.join(" and "), if own { "confirmed" } else { "approved" })
        }
        (None, _) if approval.covered_by.is_some() => format!("A standing approval covers {subject}."),
        (None, status) => format!("The request for {subject} is {}.", json::word(&status)),
    }
}
