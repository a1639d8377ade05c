//! The one writer of a store. It takes the lock, loads the rows that a batch of commands reads, applies
//! each command in memory, commits once, and only then replies.
//!
//! There is no timer. A caller who finds the writer idle runs a batch of one on its own thread, and
//! the commands that arrive meanwhile form the next batch, which a writer thread runs.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::audit::Record;
use crate::contract::{Error, Result, lock};
use crate::ledger::{Key, Loaded};
use crate::machine::{self, Command, Context, Interrupt, Step, Trace, View};
use crate::store::{Store, Tx};

/// More commands than this are refused, unless they are urgent.
const QUEUE_LENGTH: usize = 8192;
const BATCH_LENGTH: usize = 256;
/// Once a batch has this much to write, it takes only small commands.
const BATCH_BYTES: usize = 256 * 1024;
const SMALL_BYTES: usize = 16 * 1024;
/// How often a caller whose deadline has passed checks whether its command is back in the queue.
const OVERDUE_POLL: Duration = Duration::from_millis(50);

pub(super) struct Writer {
    queue: Arc<Queue>,
}

/// A command's outcome, and the records that it added.
pub(super) struct Written<Reply> {
    pub outcome: Step<(Reply, Trace)>,
    pub records: Vec<Record>,
}

struct Queue {
    store: Arc<Store>,
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<Arc<Job>>,
    is_busy: bool,
    is_closed: bool,
    /// Started when a command first has to wait.
    thread: Option<JoinHandle<()>>,
}

/// Applies a command and keeps its outcome, unless it needs more rows.
type Apply = dyn Fn(&mut View) -> Result<(), Vec<Key>> + Send + Sync;

struct Job {
    apply: Box<Apply>,
    keys: Vec<Key>,
    principal: String,
    is_urgent: bool,
    bytes: usize,
    /// When its caller stops waiting for the lock.
    deadline: Instant,
    committed: Mutex<Option<Result<Vec<Record>>>>,
    is_committed: Condvar,
}

impl Writer {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { queue: Arc::new(Queue { store, state: Mutex::default(), has_work: Condvar::new() }) }
    }

    /// Returns once the command's batch has committed. An error means that it has not.
    pub(super) fn write<C: Command>(
        &self,
        command: Arc<C>,
        context: Context,
        deadline: Instant,
    ) -> Result<Written<C::Reply>> {
        let outcome = Arc::new(Mutex::new(None));
        let job = Job {
            keys: command.keys(&context),
            principal: context.actor.principal.clone(),
            is_urgent: C::IS_URGENT,
            bytes: command.bytes(),
            deadline,
            committed: Mutex::default(),
            is_committed: Condvar::new(),
            apply: Box::new({
                let outcome = Arc::clone(&outcome);
                move |view| {
                    *lock(&outcome) = match machine::step(&*command, &context, view) {
                        Err(Interrupt::Need(keys)) => return Err(keys),
                        settled => Some(settled),
                    };
                    Ok(())
                }
            }),
        };
        let records = self.queue.run(&Arc::new(job))?;
        let outcome = lock(&outcome).take().ok_or_else(|| Error::failed("the writer skipped a command"))?;
        Ok(Written { outcome, records })
    }
}

impl Drop for Writer {
    /// Waits for the thread, so that the store closes with the last gate.
    fn drop(&mut self) {
        let mut state = lock(&self.queue.state);
        state.is_closed = true;
        let thread = state.thread.take();
        drop(state);
        self.queue.has_work.notify_one();
        let _ = thread.map(JoinHandle::join);
    }
}

impl Queue {
    fn run(self: &Arc<Self>, job: &Arc<Job>) -> Result<Vec<Record>> {
        let mut state = lock(&self.state);
        if state.waiting.len() >= QUEUE_LENGTH && !job.is_urgent {
            return Err(Error::outage(format!(
                "{QUEUE_LENGTH} decisions are waiting for the store already; try again"
            )));
        }
        if state.is_busy || !state.waiting.is_empty() {
            if state.thread.is_none() {
                let queue = Arc::clone(self);
                let thread = std::thread::Builder::new().name("seamgate-writer".into());
                let started = thread.spawn(move || queue.serve());
                state.thread =
                    Some(started.map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?);
            }
            state.waiting.push(Arc::clone(job));
            drop(state);
        } else {
            state.is_busy = true;
            drop(state);
            self.run_batch(vec![Arc::clone(job)]);
            let mut state = lock(&self.state);
            state.is_busy = false;
            if !state.waiting.is_empty() {
                self.has_work.notify_one();
            }
        }
        self.wait_for(job)
    }

    fn wait_for(&self, job: &Arc<Job>) -> Result<Vec<Record>> {
        loop {
            let left = job.deadline.saturating_duration_since(Instant::now()).max(OVERDUE_POLL);
            let waited =
                job.is_committed.wait_timeout_while(lock(&job.committed), left, |done| done.is_none());
            if let Some(committed) = waited.unwrap_or_else(PoisonError::into_inner).0.take() {
                return committed;
            }
            // Only a queued command can time out. One that is already in a batch must wait for that batch.
            let waiting = &mut lock(&self.state).waiting;
            if let Some(place) = waiting.iter().position(|queued| Arc::ptr_eq(queued, job)) {
                waiting.remove(place);
                return Err(self.store.lock_timeout());
            }
        }
    }

    /// The writer thread.
    fn serve(&self) {
        let mut state = lock(&self.state);
        loop {
            let is_idle = |state: &mut State| !state.is_closed && (state.is_busy || state.waiting.is_empty());
            state = self.has_work.wait_while(state, is_idle).unwrap_or_else(PoisonError::into_inner);
            if state.is_closed {
                return;
            }
            state.is_busy = true;
            let batch = take_batch(&mut state.waiting);
            drop(state);
            self.run_batch(batch);
            state = lock(&self.state);
            state.is_busy = false;
        }
    }

    /// Commits one batch. If that fails, every command in the batch fails closed.
    fn run_batch(&self, batch: Vec<Arc<Job>>) {
        let Some(deadline) = batch.iter().map(|job| job.deadline).min() else { return };
        let keys = batch.iter().flat_map(|job| &job.keys).cloned().collect();
        let mut was_locked = false;
        let commit = || {
            self.store.lock_and_load(deadline, keys, |tx, loaded| {
                was_locked = true;
                apply_and_save(tx, loaded, &batch)
            })
        };
        match catch_unwind(AssertUnwindSafe(commit))
            .unwrap_or_else(|_| Err(Error::failed("the writer panicked")))
        {
            Ok(records) => batch.iter().zip(records).for_each(|(job, records)| job.finish(Ok(records))),
            Err(error) => {
                // The wait for the lock ended at the earliest deadline in the batch. Commands with later
                // deadlines go back into the queue.
                let now = Instant::now();
                let waits_on = |job: &Arc<Job>| !was_locked && deadline <= now && now < job.deadline;
                let (later, failed): (Vec<_>, Vec<_>) = batch.into_iter().partition(waits_on);
                lock(&self.state).waiting.splice(..0, later);
                failed.iter().for_each(|job| job.finish(Err(error.clone())));
            }
        }
    }
}

impl Job {
    fn finish(&self, committed: Result<Vec<Record>>) {
        *lock(&self.committed) = Some(committed);
        self.is_committed.notify_one();
    }
}

/// Urgent commands go first. Then each principal's first command goes before anyone's second.
fn take_batch(waiting: &mut Vec<Arc<Job>>) -> Vec<Arc<Job>> {
    if waiting.len() <= BATCH_LENGTH && waiting.iter().all(|job| job.bytes <= SMALL_BYTES) {
        let mut batch = std::mem::take(waiting);
        batch.sort_by_key(|job| !job.is_urgent);
        return batch;
    }
    let mut counts = HashMap::new();
    let turn = |(place, job): (usize, &Arc<Job>)| {
        let earlier = counts.entry((job.principal.clone(), job.is_urgent)).or_insert(0_usize);
        *earlier += 1;
        (!job.is_urgent, *earlier, place)
    };
    let mut order: Vec<_> = waiting.iter().enumerate().map(turn).collect();
    order.sort_unstable();

    let mut queued: Vec<_> = waiting.drain(..).map(Some).collect();
    let mut batch = Vec::new();
    let mut bytes = 0;
    for (_, _, place) in order {
        let fits = |job: &mut Arc<Job>| {
            batch.len() < BATCH_LENGTH && (bytes < BATCH_BYTES || job.bytes <= SMALL_BYTES)
        };
        if let Some(job) = queued.get_mut(place).and_then(|job| job.take_if(fits)) {
            bytes += if job.bytes <= SMALL_BYTES { 0 } else { job.bytes };
            batch.push(job);
        }
    }
    waiting.extend(queued.into_iter().flatten());
    batch
}

/// Applies the batch and saves its changes. Returns the records that each job added.
fn apply_and_save(tx: &Tx<'_>, loaded: Loaded, batch: &[Arc<Job>]) -> Result<Vec<Vec<Record>>> {
    let mut view = View::new(tx.now, tx.log_size()?, loaded);
    // The jobs in the order in which they were applied, each with how many records it added.
    let mut applied = Vec::new();
    let mut left = batch.iter().enumerate().collect::<Vec<_>>();
    while !left.is_empty() {
        let mut missing = Vec::new();
        left.retain(|(place, job)| {
            let before = view.changes.records.len();
            let needs = (job.apply)(&mut view).err();
            applied.extend(needs.is_none().then(|| (*place, view.changes.records.len() - before)));
            needs.map(|keys| missing.extend(keys)).is_some()
        });
        tx.load(missing, &mut view.loaded)?;
    }
    let (mut records, mut of_each) =
        (tx.save(view.changes, &view.loaded)?.into_iter(), vec![Vec::new(); batch.len()]);
    for (place, count) in applied {
        of_each.get_mut(place).into_iter().for_each(|own| own.extend(records.by_ref().take(count)));
    }
    Ok(of_each)
}

/// Applies one command to `view` by itself, and loads what it reads as it goes.
pub(super) fn apply_alone<C: Command>(
    tx: &Tx<'_>,
    view: &mut View,
    command: &C,
    context: &Context,
) -> Result<Step<(C::Reply, Trace)>> {
    let mut missing = command.keys(context);
    loop {
        tx.load(missing, &mut view.loaded)?;
        missing = match machine::step(command, context, view) {
            Err(Interrupt::Need(keys)) => keys,
            outcome => return Ok(outcome),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(principal: &str, is_urgent: bool, bytes: usize) -> Arc<Job> {
        Arc::new(Job {
            apply: Box::new(|_| Ok(())),
            keys: Vec::new(),
            principal: principal.into(),
            is_urgent,
            bytes,
            deadline: Instant::now(),
            committed: Mutex::default(),
            is_committed: Condvar::new(),
        })
    }

    fn principals(jobs: &[Arc<Job>]) -> Vec<&str> {
        jobs.iter().map(|job| job.principal.as_str()).collect()
    }

    #[test]
    fn a_flood_from_one_principal_delays_neither_a_halt_nor_another_principal() {
        let mut waiting: Vec<_> = (0..1000).map(|_| job("flood", false, 1)).collect();
        waiting.extend([job("other", false, 1), job("operator", true, 0)]);
        let batch = take_batch(&mut waiting);
        assert_eq!(principals(&batch[..4]), ["operator", "flood", "other", "flood"]);
        assert_eq!((batch.len(), waiting.len()), (BATCH_LENGTH, 1002 - BATCH_LENGTH));
    }

    #[test]
    fn large_commands_go_one_to_a_batch_and_small_ones_pass_them() {
        let large = |principal| job(principal, false, BATCH_BYTES);
        let mut waiting = vec![large("first"), large("second"), job("small", false, 1)];
        assert_eq!(principals(&take_batch(&mut waiting)), ["first", "small"]);
        assert_eq!(principals(&take_batch(&mut waiting)), ["second"]);
    }
}
