//! Using a second core while a project loads.

/// Runs `background` on another thread while this thread runs `work`. If that thread cannot be started or
/// panics, `background` runs on this thread afterwards.
pub(crate) fn alongside<A: Send, W>(background: impl Fn() -> A + Sync, work: impl FnOnce() -> W) -> (A, W) {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, &background);
        let worked = work();
        (thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(&background), worked)
    })
}
