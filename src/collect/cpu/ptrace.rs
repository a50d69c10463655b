//! The system calls that stop, inspect and resume a thread.
//!
//! A traced thread can be killed at any moment. Requests then fail, and its end is reported next.

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::{c_int, c_uint};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::stops;

/// What the kernel turns into a restart, or into `EINTR` if a signal handler runs.
const ERESTARTNOHAND: i64 = 514;

/// The code segment of 64-bit programs.
pub(crate) const CODE_SEGMENT_64: u64 = 0x33;
/// What `PTRACE_O_TRACESYSGOOD` makes of a stop at a system call.
const SYSTEM_CALL: c_int = libc::SIGTRAP | 0x80;

/// Why a thread wants attention.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    /// It was interrupted, or is new.
    Paused,
    /// Job control has stopped it.
    Suspended,
    Signal(c_int),
    Spawned,
    Executed,
    Exiting,
    /// It is entering or leaving one.
    SystemCall,
    Gone,
}

impl Stop {
    /// The signal that the thread is due, or 0.
    pub(crate) fn signal(self) -> c_int {
        match self {
            Stop::Signal(signal) => signal,
            _ => 0,
        }
    }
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

    /// The stop is counted first, so that no wait after it can be seen without it.
    fn end_stop(self, request: c_uint, signal: c_int) {
        stops::add(self.0);
        let _ = self.request(request, signal as usize);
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

    /// Traces it and the threads that it starts. The child of a `fork` stops once, and that of a
    /// `vfork` is never traced.
    ///
    /// The request waits for an `exec`, which waits for the tracer to see the other threads end. No
    /// signal makes the request fail, so in that deadlock one ends the tracer.
    pub(crate) fn seize_process(self) -> io::Result<()> {
        let options = libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEEXEC
            | libc::PTRACE_O_TRACEEXIT
            | libc::PTRACE_O_TRACESYSGOOD;
        const PATIENCE_SECONDS: c_uint = 3;
        die_after(PATIENCE_SECONDS);
        let outcome = self.request(libc::PTRACE_SEIZE, options as usize);
        die_after(0);
        outcome
    }

    pub(crate) fn detach(self, signal: c_int) {
        self.end_stop(libc::PTRACE_DETACH, signal);
    }

    pub(crate) fn resume_to_system_call(self) {
        self.end_stop(libc::PTRACE_SYSCALL, 0);
    }

    /// The signal at which it has stopped.
    pub(crate) fn signal(self) -> Option<libc::siginfo_t> {
        // SAFETY: the struct is plain data, for which all zeros is a value.
        let mut signal: libc::siginfo_t = unsafe { std::mem::zeroed() };
        self.request(libc::PTRACE_GETSIGINFO, &raw mut signal as usize)
            .ok()?;
        Some(signal)
    }

    /// Takes that signal from it, even should the tracer be killed before it goes on.
    pub(crate) fn swallow(self) {
        wait(Some(self), libc::WSTOPPED | libc::WNOHANG);
    }

    /// Where that signal is a fault that names the instruction at `from`, names `to` instead.
    pub(crate) fn move_fault(self, from: u64, to: u64) {
        const ADDRESS_WORD: usize = 2;
        let mut words = [0_u64; size_of::<libc::siginfo_t>() / 8];
        let is_read = self
            .request(libc::PTRACE_GETSIGINFO, &raw mut words as usize)
            .is_ok();
        let is_fault = [libc::SIGFPE, libc::SIGILL, libc::SIGTRAP].contains(&(words[0] as c_int));
        if is_read && is_fault && words[ADDRESS_WORD] == from {
            words[ADDRESS_WORD] = to;
            let _ = self.request(libc::PTRACE_SETSIGINFO, &raw const words as usize);
        }
    }

    /// Waits for its next stop, which [`next_stop`] will still give unless the thread is resumed.
    pub(crate) fn await_stop(self) -> Option<Stop> {
        // A leader's end is reported only after the other threads', which nobody takes meanwhile.
        for attempt in 0.. {
            if let Some((_, stop)) = wait(Some(self), PEEK) {
                return Some(stop);
            } else if attempt < 2000 {
                std::thread::yield_now();
            } else if super::procfs::Stat::of(self.0)?.state == 'Z' {
                break;
            } else {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        None
    }

    pub(crate) fn set_registers(self, registers: &libc::user_regs_struct) {
        let _ = self.request(libc::PTRACE_SETREGS, std::ptr::from_ref(registers) as usize);
    }

    pub(crate) fn interrupt(self) -> bool {
        self.request(libc::PTRACE_INTERRUPT, 0).is_ok()
    }

    /// Lets it go on, with a signal or with 0.
    pub(crate) fn resume(self, signal: c_int) {
        self.end_stop(libc::PTRACE_CONT, signal);
    }

    /// Leaves it stopped until it gets SIGCONT.
    pub(crate) fn stay_suspended(self) {
        let _ = self.request(libc::PTRACE_LISTEN, 0);
    }

    /// After an `exec`, the tid that it had before.
    pub(crate) fn former_tid(self) -> Option<u32> {
        self.tid_of_event()
    }

    /// The thread or process that it has just started.
    pub(crate) fn spawned(self) -> Option<Tracee> {
        self.tid_of_event().map(Tracee)
    }

    fn tid_of_event(self) -> Option<u32> {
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
            self.set_registers(&registers);
        }
    }
}

/// With 0, calls that off.
fn die_after(seconds: c_uint) {
    // SAFETY: the set is initialised before use, and the pointers are valid for the calls.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGALRM);
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
        libc::alarm(seconds);
    }
}

const PEEK: c_int = libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT;

/// A thread that wants attention, if there is one. A signal is left with the kernel until the
/// thread is resumed, or it would be lost if the tracer were killed meanwhile.
pub(crate) fn next_stop() -> Option<(Tracee, Stop)> {
    let (tracee, stop) = wait(None, PEEK)?;
    match stop {
        Stop::Signal(_) => {}
        Stop::Gone => {
            stops::forget(tracee.0);
            wait(Some(tracee), libc::WEXITED | libc::WNOHANG);
        }
        _ => tracee.swallow(),
    }
    Some((tracee, stop))
}

fn wait(tracee: Option<Tracee>, options: c_int) -> Option<(Tracee, Stop)> {
    let (kind, id) = tracee.map_or((libc::P_ALL, 0), |it| (libc::P_PID, it.0));
    // SAFETY: all zeros is a value of the struct, which the call fills in for a child or leaves.
    let (tid, code, status) = unsafe {
        let mut report: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(kind, id, &mut report, options | libc::__WALL);
        (report.si_pid(), report.si_code, report.si_status())
    };
    let stop = match (status >> 8, status & 0xff) {
        _ if code != libc::CLD_TRAPPED => Stop::Gone,
        (0, SYSTEM_CALL) => Stop::SystemCall,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Paused,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        (libc::PTRACE_EVENT_EXIT, _) => Stop::Exiting,
        _ => Stop::Spawned,
    };
    (tid > 0).then_some((Tracee(tid as u32), stop))
}

/// The SIGCHLD that announces stops, as a descriptor.
pub(crate) struct ChildSignal(OwnedFd);

impl ChildSignal {
    /// To be made before any thread. It blocks all signals, so that only SIGKILL ends a tracer
    /// before it has let the program go.
    pub(crate) fn block() -> io::Result<ChildSignal> {
        // SAFETY: the set is initialised before use, the pointers are valid for the calls, and
        // nothing else owns the new descriptor.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigfillset(&mut set);
            libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGCHLD);
            match libc::signalfd(-1, &set, libc::SFD_NONBLOCK) {
                ..0 => Err(io::Error::last_os_error()),
                descriptor => Ok(ChildSignal(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    /// Returns at a stop, after `limit`, or when `other` can be read.
    pub(crate) fn wait(&self, limit: Option<Duration>, other: Option<&UnixStream>) {
        let descriptors = [Some(self.0.as_fd()), other.map(AsFd::as_fd)]
            .into_iter()
            .flatten();
        let mut waits =
            Vec::from_iter(descriptors.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
        let _ = poll(
            &mut waits,
            limit.and_then(|it| Timespec::try_from(it).ok()).as_ref(),
        );
        let _ = rustix::io::read(&self.0, &mut [0; size_of::<libc::signalfd_siginfo>()]);
    }
}
