//! Erasing payloads and rows from the store, and logging that it was done.
//!
//! The log is read with no lock held, and the erasure is then done in short transactions, so that calls can
//! continue.

mod payloads;
mod restate;
mod retention;
mod rows;
mod selection;
mod target;

use std::ops::Range;
use std::time::{Duration, Instant};

pub(super) use payloads::abandon_unfinished;
pub(crate) use retention::Retention;
use selection::{AGE_ERASED_BEFORE, Selection, count};
use serde::Serialize;
use serde_json::{Value, json};
pub(crate) use target::{Hold, Target};

use crate::audit::{Entry, Kind};
use crate::contract::{Error, Principal, Result};
use crate::gate::{Gate, Scope, Transaction};
use crate::machine::Log;
use crate::store::Tx;

/// The lease that allows only one erasure at a time, across all processes.
const LEASE: &str = "erase";
/// Keeps an erasure's record well under the size limit of a record.
const STRETCHES_PER_RECORD: usize = 4096;
const RESTATED_CALLS_PER_STEP: usize = 16;
/// A small erasure takes no more steps than this, and does not pause.
const STEPS_WITHOUT_PAUSE: u32 = 8;
/// Long enough for another process, which polls for the lock, to take it.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

/// How to erase.
#[derive(Clone, Copy)]
pub(crate) struct Erasure<'a> {
    pub by: &'a Principal,
    pub reason: &'a str,
    /// Whether to erase evidence records too. Erasing a principal always includes the evidence that names
    /// them.
    pub includes_evidence: bool,
    pub is_dry_run: bool,
    /// Whether to rewrite the store's files afterwards, however large they are.
    pub compacts: bool,
    pub is_stopped: &'a dyn Fn() -> bool,
}

#[derive(Default, Serialize)]
pub(crate) struct Erased {
    /// The records that concern the target, whether or not they still had a payload.
    pub records: u64,
    pub payloads: u64,
    pub sessions: usize,
    pub calls: usize,
    pub approvals: usize,
    /// The payloads that were old enough, and that a legal hold keeps.
    pub held: u64,
    /// How many of the calls have an unknown outcome. They are harder to resolve once erased.
    pub unresolved: usize,
    pub dry_run: bool,
    /// Whether the database's files may still have old copies of the rows.
    pub old_copies: bool,
}

impl<'a> Erasure<'a> {
    pub(crate) fn new(by: &'a Principal, reason: &'a str) -> Self {
        Self {
            by,
            reason,
            includes_evidence: false,
            is_dry_run: false,
            compacts: false,
            is_stopped: &|| false,
        }
    }
}

impl Erased {
    fn of(selection: &Selection, held: u64) -> Self {
        let records = selection.records;
        let rows = &selection.rows;
        let sessions = rows.sessions.len();
        let calls = rows.calls.len();
        let approvals = rows.approvals.len();
        Self {
            records,
            payloads: count(&selection.payloads),
            sessions,
            calls,
            approvals,
            held,
            ..Self::default()
        }
    }

    /// Adds the counts of a `later` erasure. Its cut-off is later too, so its other counts already include
    /// this one's.
    fn and(self, later: Self) -> Self {
        Self {
            payloads: self.payloads + later.payloads,
            sessions: self.sessions + later.sessions,
            calls: self.calls + later.calls,
            approvals: self.approvals + later.approvals,
            old_copies: self.old_copies || later.old_copies,
            ..later
        }
    }
}

pub(crate) fn erase(gate: &Gate, target: &Target, how: &Erasure<'_>) -> Result<Erased> {
    let store = gate.store();
    let scope = Scope::of(how.by.clone());
    gate.actor(&scope).require_whole_deployment("an erasure")?;
    target.check(gate)?;
    if how.is_dry_run {
        let plan = Plan::new(gate, target, how)?;
        return plan.require_no_hold().map(|()| Erased { dry_run: true, ..plan.erased() });
    }
    let _turn = store
        .try_lease(LEASE)?
        .ok_or_else(|| Error::failed("another erasure is under way; try again later"))?;
    let mut steps = Steps::new(gate, how.is_stopped);
    let has_resumed = payloads::finish(&mut steps)?;
    let mut erased = Plan::new(gate, target, how)?.carry_out(&mut steps, &scope, how)?;
    payloads::finish(&mut steps)?;
    if let Target::Age { before } = target {
        retention::delete_old_charges(&mut steps, *before)?;
        store.write(|tx| tx.set_meta(AGE_ERASED_BEFORE, &before.to_rfc3339()))?;
        if erased.payloads == 0 && !has_resumed && !how.compacts {
            return Ok(erased);
        }
    }
    erased.old_copies = !scrub(gate, how.compacts)?;
    Ok(erased)
}

/// How many payloads a legal hold on `target` protects, not counting those of the holds' own records.
pub(crate) fn count_held(gate: &Gate, target: &Target) -> Result<u64> {
    Selection::of(gate, target, true).map(|held| count(&held.payloads) - held.hold_payloads)
}

/// Whether the store's files are now free of old copies.
fn scrub(gate: &Gate, compacts: bool) -> Result<bool> {
    gate.store().scrub(compacts).map_err(|cause| {
        Error::failed(format!(
            "it is erased from the tables, but old copies may remain in the store's files: {cause}. Run the command again"
        ))
    })
}

/// What is to be erased, and what the legal holds keep.
struct Plan {
    selection: Selection,
    holds: Vec<Hold>,
    held: Vec<Selection>,
    spared_payloads: u64,
    unresolved: usize,
}

impl Plan {
    fn new(gate: &Gate, target: &Target, how: &Erasure<'_>) -> Result<Self> {
        let holds: Vec<Hold> = gate.store().read(|tx| tx.holds())?;
        let select = |hold: &Hold| {
            hold.target
                .check(gate)
                .map_err(|error| error.about(format!("cannot tell what {} keeps", hold.id)))?;
            Selection::of(gate, &hold.target, true)
        };
        let mut held = holds.iter().map(select).collect::<Result<Vec<_>>>()?;
        let mut selection = Selection::of(gate, target, how.includes_evidence)?;
        held.iter_mut().try_for_each(|held| held.read_most(gate.store()))?;
        if matches!(target, Target::Session { .. }) && selection.rows.sessions.len() > 1 {
            return Err(Error::usage(format!(
                "several principals have {target}; say whose with --principal"
            )));
        }
        // An erasure by age skips whatever is under a legal hold. Any other erasure is refused if it overlaps
        // one.
        let mut spared_payloads = 0;
        if matches!(target, Target::Age { .. }) {
            spared_payloads = held.drain(..).map(|held| selection.leave_out(&held)).sum();
        }
        let unsettled = gate.store().read(|tx| tx.unsettled_calls())?;
        let unresolved = unsettled.iter().filter(|call| selection.rows.calls.contains(&call.id)).count();
        Ok(Self { selection, holds, held, spared_payloads, unresolved })
    }

    fn erased(&self) -> Erased {
        Erased { unresolved: self.unresolved, ..Erased::of(&self.selection, self.spared_payloads) }
    }

    fn require_no_hold(&self) -> Result<()> {
        let keeper = self.holds.iter().zip(&self.held).find(|(_, held)| self.selection.overlaps(held));
        keeper.map_or(Ok(()), |(Hold { id, .. }, _)| {
            Err(Error::failed(format!(
                "the legal hold {id} keeps some of it, so nothing was erased; `seamgate audit hold --list` says why"
            )))
        })
    }

    /// Erases the rows, and logs which payloads are to go.
    fn carry_out(mut self, steps: &mut Steps<'_>, scope: &Scope, how: &Erasure<'_>) -> Result<Erased> {
        let store = steps.gate.store();
        let is_by_age = matches!(self.selection.target, Target::Age { .. });
        self.require_no_hold()?;
        if !is_by_age {
            self.selection.rows.require_idle_sessions(store)?;
        }
        let mut restated = self.selection.restatements.take(store.pseudonyms());
        restated.retain(|(decision, _)| payloads::includes(&self.selection.payloads, *decision));
        for calls in restated.chunks(RESTATED_CALLS_PER_STEP) {
            let records = || calls.iter().flat_map(|(_, records)| records).cloned();
            steps.transact(scope, &mut |work| {
                records().try_for_each(|(entry, body)| work.apply(&Log::record(entry, body)))
            })?;
        }

        let mut logged = None;
        let mut erased = Erased::default();
        while logged.is_none() || !self.selection.rows.is_empty() {
            let mut done = Default::default();
            let mut records = 0..0;
            if logged.is_none() || is_by_age {
                self.selection.read_most(store)?;
            }
            steps.transact(scope, &mut |work| {
                if work.tx.holds::<Hold>()?.iter().any(|hold| !self.holds.contains(hold)) {
                    return Err(payloads::stopped_by_hold());
                }
                // Catch up with the log under the lock. For an erasure by age, do so at every step, since a
                // row that has been used again is no longer old.
                if logged.is_none() || is_by_age {
                    self.selection.read_rest(work.tx)?;
                }
                if logged.is_none() {
                    self.held.iter_mut().try_for_each(|held| held.read_rest(work.tx))?;
                    self.require_no_hold()?;
                    self.selection.rows.require_idle_calls(work)?;
                    erased = self.erased();
                }
                done = self.selection.rows.next_step();
                done.erase(work, &self.selection.target)?;
                records = logged.clone().map_or_else(|| self.log(work, how), Ok)?;
                Ok(())
            })?;
            self.selection.rows.remove(&done);
            logged = Some(records);
        }
        // Only now may the payloads be erased. If the erasure had failed earlier, a retry would have needed
        // them to find the rows.
        if let Some(records) = logged.filter(|records| !records.is_empty()) {
            steps.write(&|tx| match tx.holds::<Hold>()?.iter().all(|hold| self.holds.contains(hold)) {
                true => payloads::note_unfinished(tx, &records),
                false => Err(payloads::stopped_by_hold()),
            })?;
        }
        Ok(erased)
    }

    /// Writes the erasure's records, and returns their `seq`s.
    fn log(&self, work: &Transaction<'_>, how: &Erasure<'_>) -> Result<Range<u64>> {
        let target = &self.selection.target;
        rows::erase_traces(work.tx, &self.selection)?;
        let payload = match target {
            // When someone erases their own data, the erasure's record must not name them again.
            _ if target.person().is_some_and(|person| person.is_exactly(how.by)) => Value::Null,
            Target::Age { before } => json!({"by": how.by, "reason": how.reason, "before": before}),
            _ => json!({"by": how.by, "reason": how.reason}),
        };
        let run = if let Target::Run { id } = target { Some(id.clone()) } else { None };
        let first = work.tx.log_size()?;
        for stretches in self.selection.payloads.chunks(STRETCHES_PER_RECORD) {
            let entry = work.actor.entry(Kind::Erasure, Some(target.scope()));
            let entry = Entry { run: run.clone(), erased: stretches.into(), ..entry };
            work.apply(&Log::record(entry, payload.clone()))?;
        }
        Ok(first..work.tx.log_size()?)
    }
}

/// Runs an erasure's transactions, and sleeps between them so that other writers can take the store's lock.
struct Steps<'a> {
    gate: &'a Gate,
    is_stopped: &'a dyn Fn() -> bool,
    taken: u32,
}

impl<'a> Steps<'a> {
    fn new(gate: &'a Gate, is_stopped: &'a dyn Fn() -> bool) -> Self {
        Self { gate, is_stopped, taken: 0 }
    }

    fn write(&mut self, work: &dyn Fn(&Tx<'_>) -> Result<()>) -> Result<()> {
        let gate = self.gate;
        self.take(&mut || gate.store().write(work))
    }

    fn transact(
        &mut self,
        scope: &Scope,
        work: &mut dyn FnMut(&Transaction<'_>) -> Result<()>,
    ) -> Result<()> {
        let gate = self.gate;
        self.take(&mut || gate.transact(scope, &mut *work).map(drop))
    }

    fn take(&mut self, step: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        if (self.is_stopped)() {
            return Err(Error::failed("the erasure was stopped before it had finished; run it again"));
        }
        let started = Instant::now();
        step()?;
        self.taken = self.taken.saturating_add(1);
        if self.taken > STEPS_WITHOUT_PAUSE {
            std::thread::sleep(started.elapsed().clamp(SHORTEST_PAUSE, 50 * SHORTEST_PAUSE));
        }
        Ok(())
    }
}
