//! A process of cyclemap's own, to trace the program.
//!
//! A thread would not do: its tracees' stops would be reported to the `wait` for the program's exit.

use std::io;
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{self, PTracer, Pid, WaitOptions};

/// Dropping it waits for its end.
pub(super) struct Child(Option<Pid>);

impl Child {
    /// It leaves the terminal, and has only the descriptors that are `kept`.
    pub(super) fn fork(kept: &[RawFd], work: impl FnOnce()) -> io::Result<Child> {
        super::stops::share();
        // SAFETY: the child uses only the allocator, which glibc keeps usable across `fork`, and
        // state of its own. It takes no lock that another thread may have held, and never returns.
        match unsafe { libc::fork() } {
            0 => {
                leave_parent(kept);
                let _ = catch_unwind(AssertUnwindSafe(work));
                // SAFETY: it ends this process without running the parent's destructors.
                unsafe { libc::_exit(0) }
            }
            ..0 => Err(io::Error::last_os_error()),
            pid => Ok(Child(Pid::from_raw(pid))),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = rustix::io::retry_on_intr(|| process::waitpid(self.0, WaitOptions::empty()));
    }
}

/// In the program, before its `exec`. Yama lets only a process's ancestors trace it unless it consents.
pub(super) fn consent_to_tracing() {
    let _ = process::set_ptracer(process::getppid().map_or(PTracer::None, PTracer::ProcessID));
}

fn leave_parent(kept: &[RawFd]) {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
    let open = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let _ = process::setsid();
    for descriptor in Vec::from_iter(open.filter(|it| !kept.contains(it))) {
        // SAFETY: its owner is never used or dropped in this process. One is closed already, which
        // rustix does not allow.
        unsafe { libc::close(descriptor) };
    }
    // Its descriptors must not take the numbers to which a panic would write.
    (0..3).for_each(|_| std::mem::forget(std::fs::File::open("/dev/null")));
}
