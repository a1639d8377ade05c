//! Room for a new thread that is about to allocate much.

/// glibc opens a new thread's heap a page at a time, with a system call for each. This opens 4 MiB
/// in a few steps, and leaves it untouched.
pub(crate) fn open_heap() {
    // Below the size from which a block is mapped on its own.
    const BLOCK_BYTES: usize = 100 << 10;
    std::hint::black_box([(); 40].map(|()| Vec::<u8>::with_capacity(BLOCK_BYTES)));
}
