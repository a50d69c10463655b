//! Being a guest in the user's process: panics, `fork`, our thread, and the clock.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use crate::common::lock;
use crate::session::Session;
use crate::units::Nanos;
use crate::warning::Warning;

pub const TICK: Duration = Duration::from_millis(20);
const POLL: Duration = Duration::from_micros(200);

/// Set after a panic, and in the child of a `fork`, where our locks may be held for ever and
/// CUDA does not work anyway.
static ABANDONED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` for a caller outside Rust. No panic gets out, and nothing is printed.
pub fn shielded<T>(work: impl FnOnce() -> T) -> Option<T> {
    static PREPARED: Once = Once::new();
    if ABANDONED.load(Ordering::Relaxed) {
        return None;
    }
    PREPARED.call_once(prepare);
    let was_inside = INSIDE.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    INSIDE.set(was_inside);
    outcome.ok()
}

/// Whether this thread is within [`shielded`], so that a CUDA call is the agent's own.
pub fn inside_agent() -> bool {
    INSIDE.get()
}

fn prepare() {
    extern "C" fn abandon() {
        ABANDONED.store(true, Ordering::Relaxed);
    }
    // The hook belongs to this library's copy of the standard library, not to the program's.
    panic::set_hook(Box::new(|panic| {
        abandon();
        let message = format!(
            "Later kernels were not observed, because cyclemap's CUDA agent {panic}. \
             Please report this bug."
        );
        if let Some(session) = Session::get() {
            session.warn(Warning::new("gpu-agent-failed", message.replace('\n', " ")));
        }
    }));
    // SAFETY: the handler only stores to an atomic.
    unsafe { libc::pthread_atfork(None, None, Some(abandon)) };
}

/// While it lives, signals go to other threads or wait, so no handler runs under this one's locks.
pub struct SignalsHeld(libc::sigset_t);

impl SignalsHeld {
    pub fn begin() -> Self {
        // SAFETY: a signal set is plain data, and the calls get valid pointers.
        unsafe {
            let (mut all, mut before) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            SignalsHeld(before)
        }
    }
}

impl Drop for SignalsHeld {
    fn drop(&mut self) {
        // SAFETY: the pointer is valid for the call.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let _inherited = SignalsHeld::begin();
    let thread = std::thread::Builder::new().name("cyclemap".into());
    thread.spawn(work).map(drop)
}

/// Polls `done` for a limited time, and returns whether it came true. It is async-signal-safe.
pub fn wait_until(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    let mut start = None;
    while !done() {
        if now().since(*start.get_or_insert_with(now)) > patience.into() {
            return false;
        }
        std::thread::sleep(POLL);
    }
    true
}

/// `CLOCK_MONOTONIC`, the clock of every recording.
pub fn now() -> Nanos {
    let mut time = libc::timespec::default();
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
