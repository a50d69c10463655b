//! The system calls that stop, inspect and resume a thread.
//!
//! A traced thread can be killed at any moment. Requests then fail, and its end is reported next.

use std::io;
use std::time::Duration;

use libc::{c_int, c_uint};
use rustix::process::{WaitOptions, wait};

/// What the kernel turns into a restart, or into `EINTR` if a signal handler runs.
const ERESTARTNOHAND: i64 = 514;

/// Why a thread wants attention.
pub(crate) enum Stop {
    /// It was interrupted, or is new.
    Paused,
    /// Job control has stopped it.
    Suspended,
    Signal(c_int),
    Spawned,
    Executed,
    Exiting,
    Gone,
}

#[derive(Clone, Copy)]
pub(crate) struct Tracee(pub u32);

impl Tracee {
    fn request(self, request: c_uint, data: usize) -> io::Result<()> {
        // SAFETY: callers pass in `data` a number, or a pointer to what the request expects.
        match unsafe { libc::ptrace(request, self.0, 0usize, data) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Traces it and all its descendants, without stopping it. If the tracer ends in any way,
    /// the kernel lets them run on.
    pub(crate) fn seize(self) -> io::Result<()> {
        let options = libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACEEXEC
            | libc::PTRACE_O_TRACEEXIT;
        self.request(libc::PTRACE_SEIZE, options as usize)
    }

    pub(crate) fn interrupt(self) -> bool {
        self.request(libc::PTRACE_INTERRUPT, 0).is_ok()
    }

    /// Lets it go on, with a signal or with 0.
    pub(crate) fn resume(self, signal: c_int) {
        let _ = self.request(libc::PTRACE_CONT, signal as usize);
    }

    /// Leaves it stopped until it gets SIGCONT.
    pub(crate) fn stay_suspended(self) {
        let _ = self.request(libc::PTRACE_LISTEN, 0);
    }

    /// After an `exec`, the tid that it had before.
    pub(crate) fn former_tid(self) -> Option<u32> {
        let mut tid = 0u64;
        self.request(libc::PTRACE_GETEVENTMSG, &raw mut tid as usize)
            .ok()?;
        Some(tid as u32)
    }

    pub(crate) fn registers(self) -> Option<libc::user_regs_struct> {
        // SAFETY: the struct is plain data, for which all zeros is a value.
        let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
        self.request(libc::PTRACE_GETREGS, &raw mut registers as usize)
            .ok()?;
        Some(registers)
    }

    /// A stop fails calls such as `epoll_wait` with `EINTR`, though the program gets no signal.
    /// This has the kernel restart them, as it does most calls by itself.
    pub(crate) fn hide_interruption(self, mut registers: libc::user_regs_struct) {
        let call = registers.orig_rax as i64;
        let repeatable = call >= 0 && call != libc::SYS_close && call != libc::SYS_connect;
        if repeatable && registers.rax as i64 == -i64::from(libc::EINTR) {
            registers.rax = -ERESTARTNOHAND as u64;
            let _ = self.request(libc::PTRACE_SETREGS, &raw const registers as usize);
        }
    }
}

/// A thread that wants attention, if there is one.
pub(crate) fn next_stop() -> Option<(Tracee, Stop)> {
    let threads_too = WaitOptions::from_bits_retain(libc::__WALL as u32);
    let (tid, status) = wait(threads_too | WaitOptions::NOHANG).ok()??;
    let (tracee, status) = (Tracee(tid.as_raw_pid() as u32), status.as_raw());
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Gone,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Paused,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        (libc::PTRACE_EVENT_EXIT, _) => Stop::Exiting,
        _ => Stop::Spawned,
    };
    Some((tracee, stop))
}

/// The SIGCHLD that announces stops, blocked so that it can be waited for.
pub(crate) struct ChildSignal(libc::sigset_t);

impl ChildSignal {
    /// To be made before any thread, since each must block the signal.
    pub(crate) fn block() -> ChildSignal {
        // SAFETY: the set is initialised before use, and the pointers are valid for the calls.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGCHLD);
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            ChildSignal(set)
        }
    }

    pub(crate) fn wait(&self, limit: Duration) {
        let limit = libc::timespec {
            tv_sec: limit.as_secs() as i64,
            tv_nsec: limit.subsec_nanos().into(),
        };
        // SAFETY: the pointers are valid for the call.
        unsafe { libc::sigtimedwait(&self.0, std::ptr::null_mut(), &limit) };
    }
}
