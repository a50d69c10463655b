//! Ctrl-C and its kin stop the program, while cyclemap lives on to save what it has recorded. When
//! no program runs, they end cyclemap, once it has tidied up.
//!
//! The terminal sends its signals to the program too. One that a process sends to cyclemap is
//! passed on.

use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, Once};
use std::time::Duration;

use rustix::thread::futex;

use crate::common::lock;

const SIGNALS: [libc::c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// Values of [`PROGRAM`] that are no process: nothing is being observed, or something that is not
/// cyclemap's to signal.
const OVER: i32 = -1;
const UNNAMED: i32 = 0;
/// A command that is nearly done finishes instead, which leaves the user less to do.
const TIME_TO_FINISH: Duration = Duration::from_millis(300);

static RECEIVED: AtomicI32 = AtomicI32::new(0);
static PROGRAM: AtomicI32 = AtomicI32::new(OVER);
static SHIELDS: AtomicU32 = AtomicU32::new(0);
/// A futex, which becomes 1 when a signal is meant for cyclemap itself.
static QUITTING: AtomicU32 = AtomicU32::new(0);
static TIDYING: Mutex<Vec<Box<dyn FnOnce() + Send>>> = Mutex::new(Vec::new());

/// The signal that asked cyclemap to stop, if one has.
pub(crate) fn received() -> Option<u8> {
    Some(RECEIVED.load(SeqCst) as u8).filter(|&signal| signal != 0)
}

/// Has `tidy` called, on another thread, before a signal ends cyclemap. The latest comes first.
pub(crate) fn before_quitting(tidy: impl FnOnce() + Send + 'static) {
    static QUITTER: Once = Once::new();
    let mut tidying = lock(&TIDYING);
    tidying.push(Box::new(tidy));
    QUITTER.call_once(|| {
        if std::thread::Builder::new().spawn(quit_when_asked).is_ok() {
            catch_signals();
        }
    });
}

fn quit_when_asked() {
    while QUITTING.load(SeqCst) == 0 {
        let _ = futex::wait(&QUITTING, futex::Flags::PRIVATE, 0, None);
    }
    std::thread::sleep(TIME_TO_FINISH);
    while SHIELDS.load(SeqCst) > 0 {
        std::thread::sleep(Duration::from_millis(5));
    }
    let mut tidying = lock(&TIDYING);
    tidying.drain(..).rev().for_each(|tidy| tidy());
    // SAFETY: the call takes no pointer.
    unsafe { libc::_exit(128 + RECEIVED.load(SeqCst)) }
}

/// Returns the actions that were replaced.
fn catch_signals() -> Vec<(libc::c_int, libc::sigaction)> {
    let mut previous = Vec::new();
    for signal in SIGNALS {
        // SAFETY: all zeros is a valid `sigaction`, and `note` is async-signal-safe.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            // Under `nohup` the program must inherit the ignored signal.
            if action.sa_sigaction != libc::SIG_IGN {
                previous.push((signal, action));
                action.sa_sigaction = note as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
    previous
}

/// While this lives, the signals are noted and do not end cyclemap.
pub(crate) struct Shield {
    previous: Vec<(libc::c_int, libc::sigaction)>,
}

impl Shield {
    pub(crate) fn raise() -> Self {
        SHIELDS.fetch_add(1, SeqCst);
        PROGRAM.store(UNNAMED, SeqCst);
        Shield {
            previous: catch_signals(),
        }
    }

    /// Names the process that signals are passed on to, or with `None`, that it is gone.
    pub(crate) fn forward_to(&self, pid: Option<u32>) {
        PROGRAM.store(pid.map_or(OVER, |pid| pid as i32), SeqCst);
    }
}

impl Drop for Shield {
    fn drop(&mut self) {
        self.forward_to(None);
        for (signal, action) in &self.previous {
            // SAFETY: `action` is what the kernel reported for this signal.
            unsafe { libc::sigaction(*signal, action, std::ptr::null_mut()) };
        }
        SHIELDS.fetch_sub(1, SeqCst);
    }
}

extern "C" fn note(signal: libc::c_int, info: &libc::siginfo_t, _context: *mut libc::c_void) {
    RECEIVED.store(signal, SeqCst);
    // SAFETY: the calls are async-signal-safe, and the interrupted code gets its `errno` back.
    unsafe {
        let errno = *libc::__errno_location();
        match PROGRAM.load(SeqCst) {
            OVER => {
                QUITTING.store(1, SeqCst);
                let _ = futex::wake(&QUITTING, futex::Flags::PRIVATE, 1);
            }
            program @ 1.. if info.si_code != libc::SI_KERNEL => _ = libc::kill(program, signal),
            _ => {}
        }
        *libc::__errno_location() = errno;
    }
}
