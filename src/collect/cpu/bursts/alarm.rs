//! Stops a thread, but only while it runs in user mode.
//!
//! `PTRACE_INTERRUPT` would also reach it inside a system call, which then fails or returns short.
//! Here a timer that ignores the kernel sends it a signal, and the tracer swallows that. If the
//! thread ignores a signal, it is that one, which does nothing even if the tracer has just been killed.

use std::io;

use libc::c_int;

use crate::collect::cpu::perf::Counter;
use crate::collect::cpu::procfs::Status;
use crate::collect::cpu::records::Task;

/// The `si_code` of an event's last overflow.
const POLL_HUP: c_int = 6;
const IGNORED: [c_int; 2] = [libc::SIGURG, libc::SIGWINCH];
/// The C library's own. It lets no thread block it, and its handler ignores other senders.
const SIGSETXID: c_int = 33;

pub struct Alarm {
    pub task: Task,
    signal: c_int,
    timer: Option<Counter>,
}

pub fn has(status: &Status, set: &str, signal: c_int) -> bool {
    let bits = status
        .field(set)
        .and_then(|it| u64::from_str_radix(it, 16).ok());
    bits.is_some_and(|bits| bits >> (signal - 1) & 1 == 1)
}

/// The kernel sends SIGIO in place of a real-time signal that it cannot queue.
fn has_room_in_queue(status: &Status) -> Option<bool> {
    let (queued, limit) = status.field("SigQ")?.split_once('/')?;
    Some(queued.parse::<u64>().ok()? < limit.parse::<u64>().ok()? / 2)
}

/// The signal that would do the least harm if it got through.
fn mildest_signal(status: &Status) -> Option<c_int> {
    let is_open = |signal| !has(status, "SigBlk", signal);
    let is_handled = |signal| has(status, "SigCgt", signal);
    let is_ignored = |&it: &c_int| is_open(it) && !is_handled(it);
    let is_dropped =
        is_open(SIGSETXID) && is_handled(SIGSETXID) && has_room_in_queue(status) == Some(true);
    // SIGSTOP would discard it.
    let has_sigcont = has(status, "SigPnd", libc::SIGCONT) || has(status, "ShdPnd", libc::SIGCONT);
    (IGNORED.into_iter().find(is_ignored))
        .or(is_dropped.then_some(SIGSETXID))
        .or(is_open(libc::SIGWINCH).then_some(libc::SIGWINCH))
        .or((!has_sigcont).then_some(libc::SIGSTOP))
}

impl Alarm {
    pub fn set(task: Task, status: &Status) -> io::Result<Alarm> {
        let signal = mildest_signal(status).ok_or(io::ErrorKind::ResourceBusy)?;
        Ok(Alarm {
            task,
            signal,
            timer: Some(Counter::signal_once(task.tid, signal)?),
        })
    }

    /// Tells whether it has already gone off, and its signal is still on the way.
    pub fn cancel(&mut self) -> bool {
        self.timer = None;
        let status = Status::of(self.task.tid);
        let is_due =
            |it: Status| has(&it, "SigPnd", self.signal) && !has(&it, "SigBlk", self.signal);
        status.is_some_and(is_due)
    }

    pub fn has_sent(signal: &libc::siginfo_t) -> bool {
        let is_ours = |it| IGNORED.contains(&it) || [SIGSETXID, libc::SIGSTOP].contains(&it);
        is_ours(signal.si_signo) && signal.si_code == POLL_HUP
    }
}
