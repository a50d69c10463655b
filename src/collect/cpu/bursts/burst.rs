//! A *burst*: for about half a millisecond, one thread runs in the counting copy.
//!
//! It stops at each system call, which it makes from the program's own code, and at each address
//! that has not been translated. Anything else ends the burst.

use libc::user_regs_struct as Registers;

use super::process::Process;
use crate::collect::cpu::ptrace::Tracee;
use crate::collect::cpu::records::Task;
use crate::collect::host::monotonic_now;
use crate::units::Nanos;

const RUNNING: Nanos = Nanos(500_000);
/// The most that it may take with its stops, and for how long it waits for a system call.
const LONGEST: Nanos = Nanos(4_000_000);
const LONGEST_WAIT: Nanos = Nanos(20_000_000);
/// About what it takes for a thread to wake, stop again and be noticed.
const ROUND_TRIP: Nanos = Nanos(40_000);
/// The results with which the kernel is about to make a system call again.
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;

pub struct Burst {
    pub task: Task,
    began: Nanos,
    /// When the thread last went on.
    resumed: Nanos,
    /// The time in the copy, and in the program's system calls.
    pub running: Nanos,
    waiting: Nanos,
    position: Position,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    Copy,
    /// In the copy, and told to leave.
    CalledBack,
    /// Between the two stops of the exit's system call.
    Exit,
    /// Between those of one of the program's.
    SystemCall,
}

impl Burst {
    /// Moves a stopped thread into the copy, and lets it go on. `began` is when it stopped.
    pub fn begin(
        process: &mut Process,
        task: Task,
        registers: Registers,
        began: Nanos,
    ) -> Option<Burst> {
        let mut burst = Burst {
            task,
            began,
            resumed: began,
            running: Nanos(0),
            waiting: Nanos(0),
            position: Position::Copy,
        };
        process.cache.as_ref()?.set_occupied(&process.code, true)?;
        if burst.enter(process, registers).is_none() {
            process.cache.as_ref()?.set_occupied(&process.code, false);
            return None;
        }
        Some(burst)
    }

    fn enter(&mut self, process: &mut Process, registers: Registers) -> Option<()> {
        let cache = process.cache.as_mut()?;
        let rip = cache.enter(&mut process.code, self.task, registers.rip)?;
        Tracee(self.task.tid).set_registers(&Registers { rip, ..registers });
        self.resume(Position::Copy);
        Some(())
    }

    fn resume(&mut self, position: Position) {
        (self.position, self.resumed) = (position, monotonic_now());
        Tracee(self.task.tid).resume_to_system_call();
    }

    /// The time for which it has held up its thread.
    pub fn cost(&self, now: Nanos) -> Nanos {
        let waits = if self.position == Position::SystemCall {
            now.since(self.resumed)
        } else {
            Nanos(0)
        };
        now.since(self.began).since(self.waiting).since(waits)
    }

    /// When [`Burst::expire`] is due.
    pub fn deadline(&self) -> Option<Nanos> {
        let left = RUNNING
            .since(self.running)
            .min(LONGEST.since(self.cost(self.resumed)));
        match self.position {
            Position::Copy => Some(Nanos(self.resumed.0 + ROUND_TRIP.0 + left.0)),
            Position::SystemCall => {
                Some(Nanos(self.resumed.0 + LONGEST_WAIT.since(self.waiting).0))
            }
            Position::CalledBack | Position::Exit => None,
        }
    }

    /// Ends it as soon as can be. Tells whether it is over, or the thread has yet to leave the copy.
    pub fn expire(&mut self, process: &Process) -> bool {
        process
            .cache
            .as_ref()
            .inspect(|it| it.call_back(&process.code));
        if self.position == Position::Copy {
            self.position = Position::CalledBack;
        }
        self.position == Position::SystemCall
    }

    /// Takes a stop at a system call. If it gives `None`, the burst is over and the thread stopped.
    pub fn stopped(&mut self, process: &mut Process) -> Option<()> {
        let (tracee, now) = (Tracee(self.task.tid), monotonic_now());
        let (registers, elapsed) = (tracee.registers()?, now.since(self.resumed));
        let is_exit = process.cache.as_ref()?.is_exit(registers.rip);
        match self.position {
            Position::Copy | Position::CalledBack => {
                self.running.0 += elapsed.since(ROUND_TRIP).0;
                if !is_exit && changes_code(process, &registers) {
                    return None;
                }
                self.resume(if is_exit {
                    Position::Exit
                } else {
                    Position::SystemCall
                });
                return Some(());
            }
            Position::SystemCall => {
                self.waiting.0 += elapsed.since(ROUND_TRIP).0;
                self.position = Position::Copy;
                if RESTARTS.contains(&(registers.rax as i64)) {
                    return None;
                } else if registers.orig_rax == libc::SYS_futex as u64 {
                    // It may have waited for a thread that was unloading a library.
                    process.refresh(self.task);
                }
            }
            Position::Exit => {}
        }
        let registers = process.bring_home(tracee)?;
        // A trace that is there already sends a thread out only to end the burst.
        let was_sent_out = is_exit && process.cache.as_ref()?.has(registers.rip);
        let has_time = self.running < RUNNING && self.cost(now) < LONGEST;
        (has_time && !was_sent_out && !process.is_released)
            .then(|| self.enter(process, registers))?
    }
}

/// Whether a system call may change what code has been copied, or what may be done to the thread.
fn changes_code(process: &Process, call: &Registers) -> bool {
    let range = call.rdi..call.rdi.saturating_add(call.rsi);
    match call.orig_rax as i64 {
        libc::SYS_mmap | libc::SYS_munmap | libc::SYS_mremap | libc::SYS_madvise => {
            process.code.has_read(&range)
        }
        libc::SYS_mprotect | libc::SYS_pkey_mprotect => process.code.has_read(&range),
        libc::SYS_seccomp | libc::SYS_prctl | libc::SYS_arch_prctl | libc::SYS_rt_sigreturn => true,
        _ => false,
    }
}
