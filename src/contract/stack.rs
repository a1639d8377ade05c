//! Large stacks for parsers and interpreters that recurse.

use std::cell::Cell;

const KIB: usize = 1024;
const LEAST_BYTES: usize = 64 * KIB * KIB;
const MOST_BYTES: usize = 256 * KIB * KIB;

thread_local! {
    static STACK_BYTES: Cell<usize> = const { Cell::new(MOST_BYTES) };
}

/// Runs `work`, which reads `text_bytes` of text, on a thread with a large stack, and waits for it. Returns
/// `None` if it panicked or the thread could not be started. Only the pages that are touched are allocated,
/// but a process's memory limit counts the whole stack, so a short text gets a smaller one.
pub(crate) fn on_stack_for<T: Send>(text_bytes: usize, work: impl FnOnce() -> T + Send) -> Option<T> {
    let size = text_bytes.saturating_mul(KIB).clamp(LEAST_BYTES, MOST_BYTES);
    let work = move || {
        STACK_BYTES.set(size);
        work()
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(size).spawn_scoped(scope, work).ok()?.join().ok()
    })
}

/// Whether this thread's stack is large enough for a further text of this size.
pub(crate) fn has_room_for(text_bytes: usize) -> bool {
    text_bytes <= STACK_BYTES.get() / KIB
}

#[cfg(test)]
pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    on_stack_for(usize::MAX, work)
}
