//! Room for parsers and interpreters that recurse.

/// Only what is touched is ever allocated.
const DEEP_STACK_BYTES: usize = 256 * 1024 * 1024;

/// Runs `work` on a deep stack, and waits for it. `None` if it panicked, or no thread could be had.
pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(DEEP_STACK_BYTES).spawn_scoped(scope, work).ok()?.join().ok()
    })
}
