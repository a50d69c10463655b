//! Counts how often cyclemap has stopped each thread.
//!
//! Linux counts each stop by a tracer as a time that the thread blocked. The tracer is another process
//! than the one that counts the program's waits, so they share a table in memory.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// Threads that share a slot lose a few waits from their counts.
type Table = [AtomicU32; 1 << 16];

static TABLE: LazyLock<Option<&Table>> = LazyLock::new(|| {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new and never removed, and all zeros is a value of the table.
    unsafe {
        let start = mmap_anonymous(
            std::ptr::null_mut(),
            size_of::<Table>(),
            access,
            MapFlags::SHARED,
        );
        start.ok()?.cast::<Table>().as_ref()
    }
});

/// Before a tracer is forked.
pub(super) fn share() {
    LazyLock::force(&TABLE);
}

fn slot(tid: u32) -> Option<&'static AtomicU32> {
    TABLE.map(|table| &table[tid as usize % table.len()])
}

pub(super) fn add(tid: u32) {
    slot(tid).map(|it| it.fetch_add(1, Relaxed));
}

/// Once the thread has ended.
pub(super) fn forget(tid: u32) {
    slot(tid).inspect(|it| it.store(0, Relaxed));
}

pub(super) fn of(tid: u32) -> u32 {
    slot(tid).map_or(0, |it| it.load(Relaxed))
}
