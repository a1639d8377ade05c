//! Using a second core while a project loads.

/// Does `aside` on another thread while this one does `work`, or afterwards if no thread can be had.
pub(crate) fn alongside<A: Send, W>(aside: impl Fn() -> A + Sync, work: impl FnOnce() -> W) -> (A, W) {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, &aside);
        let worked = work();
        (thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(&aside), worked)
    })
}
