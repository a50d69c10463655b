//! A *burst*: for some tenths of a millisecond, one thread runs in the counting copy.
//!
//! It stops at each system call, which it makes from the program's own code, and at each address
//! that has not been translated. Anything else ends the burst. Its length goes by CPU time, so that
//! a busy machine does not cut it short. If a log is due, it first runs in the logging copy until
//! that is full.

use libc::user_regs_struct as Registers;

use super::cache::{Cache, Kind};
use super::log::Logs;
use super::process::Process;
use super::remainder::is_cut_short;
use super::strides::Sighting;
use crate::collect::cpu::procfs;
use crate::collect::cpu::ptrace::Tracee;
use crate::collect::cpu::records::Task;
use crate::collect::host::{monotonic_now, thread_cpu_time};
use crate::units::Nanos;

/// The time in the copy, and the most that it may take with its stops.
const RUNNING: Nanos = Nanos(300_000);
const LONGEST: Nanos = Nanos(3_000_000);
/// For how long it waits for a system call, or for a log to fill.
const LONGEST_WAIT: Nanos = Nanos(20_000_000);
/// About what stopping and going on take of a thread's CPU time, and of the time that it is held up.
const STOP_CPU: Nanos = Nanos(15_000);
const STOP_DELAY: Nanos = Nanos(10_000);
/// The results with which the kernel is about to make a system call again.
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;
/// A system call that takes longer may have slept.
const SHORTEST_SLEEP: Nanos = Nanos(200_000);

const MANY_SYSTEM_CALLS: u32 = 8;
/// A burst begins anywhere between two system calls. If it ends at one, the code next to that is
/// off by half an execution, which only so many calls make up for.
const CALLS_TO_END_AT: u32 = 16;

pub struct Burst {
    pub task: Task,
    /// The thread when it began, and when it was last at an address of the program's.
    pub ends: [Sighting; 2],
    /// The helper's CPU time when it began.
    helper_cpu: Nanos,
    /// When the thread last went on, and its CPU time then.
    resumed: (Nanos, Nanos),
    pub running: Nanos,
    stops: u64,
    system_calls: u32,
    /// The stops at which the counting copy lacked code.
    translations: u32,
    /// Of the copy that it is in.
    kind: Kind,
    /// Its time in the logging copy, and its cost there, if it has been there.
    pub logged: Option<(Nanos, Nanos)>,
    position: Position,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    Copy,
    /// In the copy, and told to leave.
    CalledBack,
    /// Between the two stops of the exit's system call, with whether it was told to leave.
    Exit(bool),
    /// Between those of one of the program's.
    SystemCall,
}

impl Burst {
    /// Moves a stopped thread into the copy, and lets it go on. `helper_cpu` is from when it stopped.
    pub fn begin(
        process: &mut Process,
        task: Task,
        registers: Registers,
        helper_cpu: Nanos,
    ) -> Option<Burst> {
        let sighting = Sighting::new(&registers, monotonic_now(), procfs::cpu_time(task)?);
        let logging = process.caches[Kind::Logging as usize].as_ref();
        let log = logging
            .and_then(Cache::log)
            .filter(|_| process.logs.is_due());
        let log = log.and_then(|it| it.rewind(&process.code));
        let mut burst = Burst {
            task,
            ends: [sighting; 2],
            helper_cpu,
            resumed: (sighting.time, sighting.cpu),
            running: Nanos(0),
            stops: 0,
            system_calls: 0,
            translations: 0,
            kind: log.map_or(Kind::Counting, |()| Kind::Logging),
            logged: log.map(|()| Default::default()),
            position: Position::Copy,
        };
        burst.enter(process, registers).map(|()| burst)
    }

    fn cache<'p>(&self, process: &'p Process) -> Option<&'p Cache> {
        process.caches[self.kind as usize].as_ref()
    }

    /// Its time in the counting copy.
    fn counted(&self) -> Nanos {
        self.running.since(self.logged.unwrap_or_default().0)
    }

    fn enter(&mut self, process: &mut Process, registers: Registers) -> Option<()> {
        let cache = process.caches[self.kind as usize].as_mut()?;
        let is_new = self.stops > 0 && !cache.has(registers.rip);
        self.translations += u32::from(is_new && self.kind == Kind::Counting);
        let rip = cache.enter(&mut process.code, self.task, registers.rip)?;
        cache.set_occupied(&process.code, true)?;
        Tracee(self.task.tid).set_registers(&Registers { rip, ..registers });
        self.resume(Position::Copy);
        Some(())
    }

    fn resume(&mut self, position: Position) {
        (self.position, self.resumed.0) = (position, monotonic_now());
        Tracee(self.task.tid).resume_to_system_call();
    }

    /// About the time for which it has held up its thread, on a machine with a core to spare.
    fn cost(&self) -> Nanos {
        let stops = self.stops * (STOP_CPU.0 + STOP_DELAY.0);
        Nanos(thread_cpu_time().since(self.helper_cpu).0 + self.running.0 + stops)
    }

    /// What of that is made up for by the next pause. Translating is done once, so it counts less.
    /// So does a burst of many system calls, which sees so few requests that a service needs more.
    pub fn debt(&self) -> Nanos {
        let (cost, usual) = (self.cost().0, 3 * RUNNING.0);
        Nanos(match self.translations > 0 {
            _ if self.system_calls >= MANY_SYSTEM_CALLS => cost / 3,
            true => cost.min(usual) + cost.saturating_sub(usual) / 4,
            false => cost,
        })
    }

    pub fn pay_for_log(&self, logs: &mut Logs) {
        let of_log = match self.kind {
            Kind::Logging => self.cost(),
            Kind::Counting => self.logged.unwrap_or_default().1,
        };
        logs.pay(self.cost(), of_log, self.translations);
    }

    /// When [`Burst::expire`] is due.
    pub fn deadline(&self) -> Option<Nanos> {
        match self.position {
            Position::Copy if self.kind == Kind::Logging => Some(LONGEST_WAIT.0),
            Position::Copy => Some(RUNNING.since(self.counted()).0 + STOP_CPU.0),
            Position::SystemCall => Some(LONGEST_WAIT.0),
            Position::CalledBack | Position::Exit(_) => None,
        }
        .map(|left| Nanos(self.resumed.0.0 + left))
    }

    /// Tells whether it is over, or the thread has yet to leave the copy.
    pub fn expire(&mut self, process: &Process) -> bool {
        self.cache(process)
            .inspect(|it| it.call_back(&process.code));
        if self.position == Position::Copy {
            self.position = Position::CalledBack;
        }
        self.position == Position::SystemCall
    }

    /// Takes a stop at a system call. If it gives `None`, the burst is over and the thread stopped.
    pub fn stopped(&mut self, process: &mut Process) -> Option<()> {
        let tracee = Tracee(self.task.tid);
        let (registers, cpu) = (tracee.registers()?, procfs::cpu_time(self.task)?);
        let elapsed = cpu.since(std::mem::replace(&mut self.resumed.1, cpu));
        self.stops += 1;
        match self.position {
            Position::Copy | Position::CalledBack => {
                self.running.0 += elapsed.since(STOP_CPU).0;
                let position = match self.cache(process)?.is_exit(registers.rip) {
                    true => Position::Exit(self.position == Position::CalledBack),
                    false if changes_code(process, &registers) => return None,
                    false => Position::SystemCall,
                };
                self.system_calls += u32::from(position == Position::SystemCall);
                self.resume(position);
                return Some(());
            }
            Position::SystemCall
                if is_interrupted(&registers) || is_cut_short(self.task, &registers) =>
            {
                return None;
            }
            // It may have waited for a thread that was unloading a library.
            Position::SystemCall
                if registers.orig_rax == libc::SYS_futex as u64
                    || monotonic_now().since(self.resumed.0) > SHORTEST_SLEEP =>
            {
                process.refresh(self.task)
            }
            Position::SystemCall | Position::Exit(_) => {}
        }
        let registers = process.bring_home(tracee)?;
        self.ends[1] = Sighting::new(&registers, monotonic_now(), cpu);
        // A trace that is there already sends a thread out by itself only when its counter or its log is full.
        let is_full =
            self.position == Position::Exit(false) && self.cache(process)?.has(registers.rip);
        let may_end = self.position != Position::SystemCall || self.system_calls >= CALLS_TO_END_AT;
        let is_over = match self.kind {
            Kind::Counting => is_full || (may_end && 2 * self.counted().0 >= RUNNING.0),
            Kind::Logging => {
                self.logged = Some((self.running, self.cost()));
                self.kind = if is_full { Kind::Counting } else { self.kind };
                false
            }
        };
        (!is_over && self.cost() < LONGEST && !process.is_released)
            .then(|| self.enter(process, registers))?
    }
}

/// Such a call can be made again only if the signal finds the thread right behind it.
fn is_interrupted(call: &Registers) -> bool {
    let result = call.rax as i64;
    RESTARTS.contains(&result) || result == -i64::from(libc::EINTR)
}

/// Whether a system call may change what code has been copied, or what may be done to the thread.
fn changes_code(process: &Process, call: &Registers) -> bool {
    use libc::{SYS_madvise, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_pkey_mprotect};
    let (number, range) = (
        call.orig_rax as i64,
        call.rdi..call.rdi.saturating_add(call.rsi),
    );
    let on_memory = [
        SYS_mmap,
        SYS_munmap,
        SYS_mremap,
        SYS_madvise,
        SYS_mprotect,
        SYS_pkey_mprotect,
    ];
    let on_thread = [
        libc::SYS_seccomp,
        libc::SYS_prctl,
        libc::SYS_arch_prctl,
        libc::SYS_rt_sigreturn,
    ];
    let moves_over = number == SYS_mremap && call.r10 & libc::MREMAP_FIXED as u64 != 0;
    on_thread.contains(&number)
        || moves_over
        || (on_memory.contains(&number) && process.code.relies_on(&range))
}
