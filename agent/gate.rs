//! Holds the program's other threads back from the driver for a moment.
//!
//! CUPTI can deadlock when its sampler is stopped while another thread is inside the driver.
//! Following every call costs time, so it begins only when the gate is closed.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use crate::exits;
use crate::launch::calls;
use crate::launch::streams::PATIENCE;
use crate::process::{self, lock};

/// For calls that began before they were followed.
const GRACE: Duration = Duration::from_millis(30);
/// No thread is held for longer, whatever becomes of the one that closed the gate. It outlasts
/// the wait for a full buffer of samples.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

static CLOSED: AtomicBool = AtomicBool::new(false);
/// Whether every call is followed, and not only those that cause events.
static FOLLOWING: AtomicBool = AtomicBool::new(false);
/// The threads that are inside the driver.
static INSIDE: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The driver's calls that this thread is in. One may make another.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// Runs `work` once the other threads have left the driver, or have had the time to.
/// `once` is for a gate that will not close again soon, so that calls regain their speed.
pub fn closed<T>(once: bool, work: impl FnOnce() -> T) -> T {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = lock(&ALONE);
    CLOSED.store(true, SeqCst);
    let was_following = FOLLOWING.swap(true, SeqCst);
    if !was_following {
        calls::follow_others(true);
        std::thread::sleep(GRACE);
    }
    // A thread that a fatal signal has stopped stays where it is.
    let staying = DEPTH.get().min(1) + u32::from(exits::is_dying());
    process::wait_until(PATIENCE, || INSIDE.load(SeqCst) <= staying);
    let result = work();
    // A thread that is still inside must be seen to leave.
    if once && !was_following && INSIDE.load(SeqCst) <= staying {
        FOLLOWING.store(false, SeqCst);
        calls::follow_others(false);
    }
    CLOSED.store(false, SeqCst);
    result
}

/// This thread is about to enter the driver, in a call that may be one that `causes_events`.
pub fn enter(causes_events: bool) {
    if DEPTH.replace(DEPTH.get() + 1) > 0 {
        return;
    }
    let passes = || {
        INSIDE.fetch_add(1, SeqCst);
        let open = !CLOSED.load(SeqCst);
        if !open {
            INSIDE.fetch_sub(1, SeqCst);
        }
        open
    };
    if !process::wait_until(LONGEST_HOLD, passes) {
        INSIDE.fetch_add(1, SeqCst);
    }
    if !causes_events && !FOLLOWING.load(SeqCst) {
        // Its exit may not be reported.
        leave();
    }
}

/// This thread has left a call, whose entry may not have been seen.
pub fn leave() {
    if DEPTH.replace(DEPTH.get().saturating_sub(1)) == 1 {
        INSIDE.fetch_sub(1, SeqCst);
    }
}
