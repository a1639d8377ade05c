//! Getting the most from threads at the start of a process.

/// Does `aside` on another thread while this one does `work`, or afterwards if no thread can be had.
pub(crate) fn alongside<A: Send, W>(aside: impl Fn() -> A + Sync, work: impl FnOnce() -> W) -> (A, W) {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, &aside);
        let worked = work();
        (thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(&aside), worked)
    })
}

/// glibc opens a new thread's heap a page at a time, with a system call for each. This opens 4 MiB
/// in a few steps, and leaves it untouched.
pub(crate) fn open_heap() {
    // Below the size from which a block is mapped on its own.
    const BLOCK_BYTES: usize = 100 << 10;
    std::hint::black_box([(); 40].map(|()| Vec::<u8>::with_capacity(BLOCK_BYTES)));
}
