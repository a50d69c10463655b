//! What the threads of one address space share, under one lock.

use core::ops::{Deref, DerefMut};

use crate::base::lock::{Guard, Lock};
use crate::base::sys::{self, Outcome};
use crate::base::text::Text;
use crate::base::{heap, processor};
use crate::layout::{header, reason};
use crate::ledger::{self, Ledger};
use crate::thread::{Thread, Threads};
use crate::translate::{Cache, Obstacle};
use crate::{signals, switch, syscalls};

pub struct Process {
    pub cache: Cache,
    pub threads: Threads,
    /// What `/proc/self/exe` would lead to.
    pub executable: Text,
    /// The counter's own file.
    pub counter: Text,
    /// Set once the process has been let go, to run its own code.
    pub is_native: bool,
    /// Set once a thread has asked for `READ_IMPLIES_EXEC`. The kernel then makes memory
    /// executable unasked, so the regions no longer tell what is.
    pub data_may_execute: bool,
}

static PROCESS: Lock<Option<Process>> = Lock::new(None);

pub struct Locked(Guard<'static, Option<Process>>);

pub fn lock() -> Locked {
    Locked(PROCESS.lock())
}

/// # Safety
/// Only for the child of a `fork` that was made under the lock.
pub unsafe fn inherit_lock() -> Locked {
    // SAFETY: the guard that the parent holds is on a stack that the child has left.
    Locked(unsafe { PROCESS.inherit() })
}

/// Sets up the process and its first thread.
pub fn start(folder: &[u8], counter: &[u8]) -> Outcome<&'static mut Thread> {
    processor::detect();
    heap::reserve()?;
    let mut ledger = Ledger::create(folder)?;
    let mut threads = Threads::new()?;
    let thread = threads.acquire(&mut ledger)?;
    thread.install();
    *PROCESS.lock() = Some(Process {
        cache: Cache::new(ledger, syscalls::INTERCEPTED)?,
        threads,
        executable: Text::new(b""),
        counter: Text::new(counter),
        is_native: false,
        data_may_execute: false,
    });
    Ok(thread)
}

/// Ends the process after a fault of the counter's own, and leaves word of it.
pub fn fail() -> ! {
    const SOFTWARE_ERROR: u8 = 70;
    ledger::set_header(header::FAILED, 1);
    sys::exit(SOFTWARE_ERROR)
}

/// The first three methods take the program to an address, and return where to resume for that.
impl Process {
    pub fn enter(&mut self, thread: &mut Thread, target: u64) -> u64 {
        self.go(thread, target, |cache, thread| cache.enter(thread, target))
    }

    pub fn enter_indirectly(&mut self, thread: &mut Thread, target: u64) -> u64 {
        self.go(thread, target, |cache, thread| {
            cache.enter_indirectly(thread, target)
        })
    }

    pub fn follow(&mut self, thread: &mut Thread, exit: u32) -> u64 {
        let target = self.cache.exit(exit).target;
        self.go(thread, target, |cache, thread| cache.follow(thread, exit))
    }

    fn go(
        &mut self,
        thread: &mut Thread,
        target: u64,
        translation: impl FnOnce(&mut Cache, &mut Thread) -> Result<u64, Obstacle>,
    ) -> u64 {
        match translation(&mut self.cache, thread) {
            Ok(resume) => return resume,
            Err(_) if self.is_native => {}
            Err(Obstacle::NotExecutable(_)) if self.data_may_execute => {
                self.let_go(thread, reason::EXECUTES_DATA, target)
            }
            Err(Obstacle::NotExecutable(address)) => {
                thread.signals.failed_fetch = signals::FailedFetch {
                    rip: target,
                    address,
                };
                return switch::fetch_fault_address();
            }
            Err(Obstacle::UnknownInstruction) => {
                self.let_go(thread, reason::UNKNOWN_INSTRUCTION, target)
            }
            Err(Obstacle::UsesGs) => self.let_go(thread, reason::USES_GS, target),
            Err(Obstacle::Closed) => self.let_go(thread, reason::TOO_MUCH_CODE, target),
        }
        target
    }

    /// Stops counting. Each thread goes on in the program's own code when it leaves its trace.
    pub fn let_go(&mut self, thread: &mut Thread, reason: u8, address: u64) {
        if !core::mem::replace(&mut self.is_native, true) {
            let place = self.cache.regions.describe(address, &self.executable);
            self.cache.ledger.notice(reason, place.as_bytes());
            self.cache.close();
            thread.actions().hand_back();
        }
    }
}

impl Deref for Locked {
    type Target = Process;

    fn deref(&self) -> &Process {
        self.0.as_ref().expect("the process has started")
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Process {
        self.0.as_mut().expect("the process has started")
    }
}
