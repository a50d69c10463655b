//! Stops a thread, but only while it runs in user mode.
//!
//! `PTRACE_INTERRUPT` would also reach it inside a system call, which then fails or returns short.
//! Here a timer that ignores the kernel sends it a signal, and the tracer swallows that. The signal
//! is one that the thread ignores, so that it does nothing even if the tracer has just been killed.

use std::io;

use libc::c_int;

use crate::collect::cpu::perf::Counter;
use crate::collect::cpu::procfs::Status;
use crate::collect::cpu::records::Task;

/// The `si_code` of an event's last overflow.
const POLL_HUP: c_int = 6;
const IGNORED: [c_int; 2] = [libc::SIGURG, libc::SIGWINCH];

pub struct Alarm {
    pub task: Task,
    signal: c_int,
    timer: Option<Counter>,
}

fn has(status: &Status, set: &str, signal: c_int) -> bool {
    let bits = status
        .field(set)
        .and_then(|it| u64::from_str_radix(it, 16).ok());
    bits.is_some_and(|bits| bits >> (signal - 1) & 1 == 1)
}

impl Alarm {
    /// A thread that blocks or handles both gets SIGSTOP, which would discard a waiting SIGCONT.
    pub fn set(task: Task, status: &Status) -> io::Result<Alarm> {
        let is_free = |&it: &c_int| !has(status, "SigBlk", it) && !has(status, "SigCgt", it);
        let is_waiting = ["SigPnd", "ShdPnd"].map(|set| has(status, set, libc::SIGCONT));
        let stop = (is_waiting == [false; 2]).then_some(libc::SIGSTOP);
        let signal = IGNORED.into_iter().find(is_free).or(stop);
        let signal = signal.ok_or(io::ErrorKind::ResourceBusy)?;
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
        let is_ours = IGNORED.contains(&signal.si_signo) || signal.si_signo == libc::SIGSTOP;
        is_ours && signal.si_code == POLL_HUP
    }
}
