//! Counting the work of the validation on this thread, and ending it when it is past its budget.
//!
//! The validator and the regex engine give their callbacks no way to fail, so the meter ends them
//! by unwinding. `resume_unwind` does that without running the panic hook, and so prints nothing.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

/// A step is about one read of a value. Ordinary arguments take fewer steps than this, and so never read the
/// clock.
const STEPS_PER_CLOCK_READ: usize = 4096;
const BYTES_PER_STEP: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub time: Duration,
    /// The total that may be allocated. Memory that is freed is not credited back.
    pub bytes: usize,
    /// What each error is charged, apart from its copy of the value.
    pub error_bytes: usize,
}

/// Why a validation did not finish.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Stopped {
    Time,
    Memory,
    Backtracking,
    LongRegex,
    Panic,
}

thread_local! {
    static STEPS_LEFT: Cell<usize> = const { Cell::new(0) };
    /// The current budget, whose `bytes` counts down as memory is allocated.
    static BUDGET: Cell<Budget> = const { Cell::new(Budget { time: Duration::ZERO, bytes: 0, error_bytes: 0 }) };
    /// When the clock was first read.
    static STARTED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Runs `work` under `budget`. The other functions here may be called only from inside `work`.
pub(super) fn run<T>(budget: Budget, work: impl FnOnce() -> T) -> Result<T, Stopped> {
    STEPS_LEFT.set(STEPS_PER_CLOCK_READ);
    BUDGET.set(budget);
    STARTED.set(None);
    // A validation changes only its own state, which unwinding drops, so it is unwind-safe.
    catch_unwind(AssertUnwindSafe(work)).map_err(|cause| cause.downcast().map_or(Stopped::Panic, |why| *why))
}

pub(super) fn stop(why: Stopped) -> ! {
    resume_unwind(Box::new(why))
}

pub(super) fn step(steps: usize) {
    match STEPS_LEFT.get().checked_sub(steps) {
        Some(left) => STEPS_LEFT.set(left),
        None => check_time(),
    }
}

/// Counts one pass over `bytes` bytes.
pub(super) fn scan(bytes: usize) {
    step(1 + bytes / BYTES_PER_STEP);
}

/// Reads the clock, and stops the validation if its time is up. Call this before work whose cost is not
/// known.
#[cold]
pub(super) fn check_time() {
    STEPS_LEFT.set(STEPS_PER_CLOCK_READ);
    let now = Instant::now();
    let started = STARTED.get().unwrap_or(now);
    STARTED.set(Some(started));
    if now.duration_since(started) >= BUDGET.get().time {
        stop(Stopped::Time);
    }
}

pub(super) fn allocate(bytes: usize) {
    let budget = BUDGET.get();
    let Some(left) = budget.bytes.checked_sub(bytes) else { stop(Stopped::Memory) };
    BUDGET.set(Budget { bytes: left, ..budget });
    scan(bytes);
}

/// Counts an error that holds `bytes` of the value.
pub(super) fn allocate_error(bytes: usize) {
    allocate(BUDGET.get().error_bytes.saturating_add(bytes));
}
