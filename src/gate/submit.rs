//! Submitting a command to the writer, and preparing it again for as long as it comes back stale.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::judge::Evaluation;
use super::lookup_cache::CachedLookup;
use super::writer::{Written, apply_alone};
use super::{Gate, Scope, Trace};
use crate::audit::{Kind, Record};
use crate::contract::{Error, Result, Seam};
use crate::ledger::Loaded;
use crate::machine::{Actor, Command, Context, Event, Interrupt, Log, Stale, View};
use crate::store::Tx;

/// A limit on retries, in addition to the deadline for the lock.
const MAX_TRIES: usize = 512;

impl Gate {
    /// Commits the command that `prepare` makes. Policies run only inside `prepare`, with no lock held.
    pub(crate) fn decide<C: Command>(
        &self,
        actor: &Arc<Actor>,
        prepare: impl FnMut(&mut Evaluation<'_>) -> Result<C>,
    ) -> Result<(C::Reply, Trace)> {
        self.try_to_decide(actor, prepare)?.ok_or_else(kept_changing)
    }

    /// Like [`Self::decide`], but returns `None` if the command is still stale at the deadline for the lock.
    pub(super) fn try_to_decide<C: Command>(
        &self,
        actor: &Arc<Actor>,
        mut prepare: impl FnMut(&mut Evaluation<'_>) -> Result<C>,
    ) -> Result<Option<(C::Reply, Trace)>> {
        actor.require_own_tenant()?;
        let mut gate = self.with_frozen_rules();
        let turns = &self.shared.turns;
        let session = actor.session.as_deref();
        if let Some(session) = session {
            turns.wait(session, gate.store().deadline());
        }
        let mut context = gate.context(actor);
        let (mut edit, mut deadline, mut turn): (Option<Value>, _, _) = (None, None, None);
        let mut cached_lookups = Vec::new();
        for _ in 0..MAX_TRIES {
            cached_lookups.retain(CachedLookup::is_fresh);
            let mut evaluation = Evaluation { cached_lookups, ..Evaluation::new(&gate, actor, edit.clone()) };
            let command = Arc::new(prepare(&mut evaluation)?);
            cached_lookups = evaluation.cached_lookups;
            let deadline = *deadline.get_or_insert_with(|| gate.store().deadline());
            match gate.commit(&command, &mut context, deadline)? {
                Ok(reply) => return Ok(Some(reply)),
                Err(_) if Instant::now() >= deadline => break,
                Err(Stale::Arguments(wanted)) => edit = wanted,
                Err(Stale::Session) => {
                    turn = turns.take(session.unwrap_or_default(), turn, deadline);
                    // `on_event` may have read the session too.
                    context = gate.context(actor);
                }
                Err(Stale::TenantState(part)) => {
                    turn = turns.take(&part.0, turn, deadline);
                    context = gate.context(actor);
                }
                Err(Stale::Policies) => {
                    self.load_published_policies()?;
                    gate = Self { frozen_rules: None, ..gate }.with_frozen_rules();
                    context = gate.context(actor);
                }
                // The answers of `on_event` are kept, since asking for them may be what took the time.
                Err(Stale::Time | Stale::Events(_)) => {}
            }
        }
        Ok(None)
    }

    /// Commits a command that does not depend on any policy's findings.
    pub(crate) fn submit<C: Command>(&self, actor: &Arc<Actor>, command: C) -> Result<(C::Reply, Trace)> {
        let gate = self.with_frozen_rules();
        let committed = gate.commit(&Arc::new(command), &mut gate.context(actor), gate.store().deadline())?;
        committed.map_err(|_| kept_changing())
    }

    fn commit<C: Command>(
        &self,
        command: &Arc<C>,
        context: &mut Context,
        deadline: Instant,
    ) -> Result<Result<(C::Reply, Trace), Stale>> {
        let is_first_try = context.answered_events.as_ref().is_some_and(Vec::is_empty);
        let mut unanswered = if is_first_try { command.likely_events() } else { Vec::new() };
        for _ in 0..MAX_TRIES {
            self.answer_events(context, unanswered)?;
            let started = Instant::now();
            let Written { outcome, records } =
                self.shared.writer.write(Arc::clone(command), context.clone(), deadline)?;
            unanswered = match outcome {
                Ok((reply, trace)) => {
                    self.note_commit(&records, &trace, started);
                    return Ok(Ok((reply, trace)));
                }
                Err(Interrupt::Stale(Stale::Events(events))) => events,
                Err(Interrupt::Stale(stale)) => return Ok(Err(stale)),
                Err(Interrupt::Refused(error)) => return Err(error),
                Err(Interrupt::Need(_)) => break,
            };
        }
        Err(kept_changing())
    }

    /// What a command would reply. It reads a snapshot, takes no lock, and changes nothing.
    pub(super) fn dry_run<C: Command>(&self, actor: &Arc<Actor>, command: &C) -> Result<C::Reply> {
        let context = Context { answered_events: None, ..self.context(actor) };
        self.store().read(|tx| {
            match apply_alone(tx, &mut View::new(tx.now, 0, Loaded::default()), command, &context)? {
                Ok((reply, _)) => Ok(reply),
                Err(Interrupt::Refused(error)) => Err(error),
                Err(_) => Err(kept_changing()),
            }
        })
    }

    /// Runs `work` as the store's only writer, for rows that the state machine does not keep, such as a
    /// session's messages. If this returns `Ok`, the work has been committed.
    ///
    /// `work` is rolled back and done again if it causes an event that `on_event` has yet to be asked about.
    pub(crate) fn transact<T>(
        &self,
        scope: &Scope,
        mut work: impl FnMut(&Transaction<'_>) -> Result<T>,
    ) -> Result<(T, Trace)> {
        let gate = &self.with_frozen_rules();
        let actor = self.actor(scope);
        actor.require_own_tenant()?;
        let mut context = gate.context(&actor);
        for _ in 0..MAX_TRIES {
            let applied = RefCell::default();
            let started = Instant::now();
            let done = gate
                .store()
                .write(|tx| work(&Transaction { tx, actor: &actor, context: &context, applied: &applied }));
            let Applied { trace, records, unanswered } = applied.into_inner();
            if unanswered.is_empty() {
                return done
                    .inspect(|_| gate.note_commit(&records, &trace, started))
                    .map(|value| (value, trace));
            }
            gate.answer_events(&mut context, unanswered)?;
        }
        Err(kept_changing())
    }

    fn context(&self, actor: &Arc<Actor>) -> Context {
        let rules = self.rules();
        Context {
            actor: Arc::clone(actor),
            config: Arc::clone(&self.shared.config),
            bundle: Arc::clone(&rules.bundle),
            policy_source: rules.source.clone(),
            answered_events: rules.chain.watches(Seam::OnEvent).then(Vec::new),
        }
    }

    fn answer_events(&self, context: &mut Context, events: Vec<Event>) -> Result<()> {
        for event in events {
            let owner = event.owner.as_ref().map(|owner| {
                Arc::new(Actor::new(owner.clone(), self.pseudonyms(), self.confined_to.clone()))
            });
            let alerts =
                Evaluation::new(self, owner.as_ref().unwrap_or(&context.actor), None).alerts(&event)?;
            context.answered_events.get_or_insert_default().push((event, alerts));
        }
        Ok(())
    }
}

fn kept_changing() -> Error {
    Error::outage(
        "the state, the arguments or the clock kept changing while the policies were asked; try again",
    )
}

/// The store's lock, held for one caller.
pub(crate) struct Transaction<'a> {
    pub tx: &'a Tx<'a>,
    pub actor: &'a Actor,
    context: &'a Context,
    applied: &'a RefCell<Applied>,
}

#[derive(Default)]
struct Applied {
    trace: Trace,
    records: Vec<Record>,
    unanswered: Vec<Event>,
}

impl Transaction<'_> {
    /// Applies a command, whose changes commit with the rest of the transaction. The caller must propagate
    /// its error.
    pub(crate) fn apply<C: Command>(&self, command: &C) -> Result<C::Reply> {
        let mut view = View::new(self.tx.now, self.tx.log_size()?, Loaded::default());
        let outcome = apply_alone(self.tx, &mut view, command, self.context)?;
        let applied = &mut *self.applied.borrow_mut();
        match outcome {
            Ok((reply, trace)) => {
                applied.records.extend(self.tx.save(view.changes, &view.loaded)?);
                applied.trace.alerts.extend(trace.alerts);
                Ok(reply)
            }
            Err(Interrupt::Refused(error)) => Err(error),
            Err(Interrupt::Stale(Stale::Events(events))) => {
                applied.unanswered = events;
                Err(kept_changing())
            }
            Err(_) => Err(kept_changing()),
        }
    }

    /// Appends a record by the actor.
    pub(crate) fn record(&self, kind: Kind, status: &str, payload: Value) -> Result<()> {
        self.apply(&Log::record(self.actor.entry(kind, Some(status)), payload))
    }
}
